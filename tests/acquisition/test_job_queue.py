import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.acquisition.queue.forecast import NIGHT_OVERHEAD_S, forecast, in_words
from csirig.acquisition.queue.jobs import Job, JobQueue
from csirig.common.errors import InputError, StoreError

MONDAY_17H = datetime.fromisoformat("2027-01-04 17:00Z").timestamp()


def job(name, **fields):
    return Job(**{"name": name, "rig_name": "rig", "files": Path("files"), "out": Path(name)} | fields)


def test_priority_comes_first_and_then_the_order_of_arrival():
    for name, priority in zip("abcd", (0, 5, 0, 5), strict=True):
        JobQueue().add(job(name, priority=priority))
    assert [job.name for job in JobQueue().jobs()] == list("bdac")


def test_a_moved_job_stands_where_it_was_put():
    queue = JobQueue()
    for name, priority in zip("abcd", (9, 5, 5, 0), strict=True):
        queue.add(job(name, priority=priority))

    @given(st.integers(1, 4), st.integers(1, 4))
    def check(job_id, position):
        expected = [job.id for job in queue.jobs() if job.id != job_id]
        expected.insert(position - 1, job_id)
        queue.move(job_id, position)
        assert [job.id for job in queue.jobs()] == expected

    check()
    with pytest.raises(InputError, match="positions 1 to 4"):
        queue.move(1, 5)


def test_the_server_never_overrules_a_person():
    queue = JobQueue()
    queue.add(job("a"))
    assert queue.hold(1).state == "held"
    assert queue.advance(1, "waiting", state="running") is None
    assert queue.release(1).state == "waiting"
    assert queue.cancel(1).ended and queue.jobs() == [] and len(queue.jobs(ended=5)) == 1
    with pytest.raises(InputError, match="job 1 is cancelled"):
        queue.hold(1)
    with pytest.raises(InputError, match="no job 7"):
        queue.cancel(7)


def test_two_jobs_never_share_a_folder():
    queue = JobQueue()
    queue.add(job("a"))
    with pytest.raises(InputError, match="job 1 writes there"):
        queue.add(job("a"))
    queue.cancel(1)
    queue.add(job("a"))
    with pytest.raises(InputError, match="job 2 writes there"):
        queue.release(1)


def test_a_version_1_row_opens_and_a_later_version_is_refused():
    row = '{"id": 1, "name": "a", "rig_name": "r", "files": "f", "out": "o", "windows": ["22:00-06:00"]}'
    with closing(sqlite3.connect(JobQueue().path, isolation_level=None)) as database:
        database.execute("INSERT INTO jobs VALUES (1, 0, ?)", (row,))
        assert JobQueue().get(1).timetable.left_s(0) == 6 * 3600
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="later csirig"):
        JobQueue()


def test_the_forecast_shares_nights_among_the_jobs_of_a_rig():
    night = {"windows": ("mon-fri 22:00-06:00",)}
    jobs = [
        job("long", id=1, duration_s=10 * 3600, **night),
        job("next", id=2, duration_s=3600, **night),
        job("elsewhere", id=3, duration_s=3600, rig_name="other", **night),
        job("held", id=4, duration_s=3600, state="held", **night),
        job("endless", id=5, duration_s=1e9, **night),
        job("by day", id=6, duration_s=3600),
    ]
    found = forecast(jobs, MONDAY_17H)
    finishes_s = {job_id: expected.finishes_s - MONDAY_17H for job_id, expected in found.items()}
    assert finishes_s == {
        1: 31 * 3600 + NIGHT_OVERHEAD_S,
        2: 32 * 3600 + NIGHT_OVERHEAD_S,
        3: 6 * 3600,
        6: 3600,
    }
    assert in_words(jobs[0], found[1]) == (
        "should finish in the night of Tue 05 Jan, about Wed 06 Jan 2027 00:05 UTC, after 2 nights"
    )
