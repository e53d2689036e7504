"""Jobs in real processes: stopped by a person, hung, added by the first release, or a session."""

import os
import signal
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from browser import csirig_serve
from memory_lab import memory_lab
from night_helpers import small_twin, until, write_campaign, write_rig
from random_stops import stop_at_random

from csirig.acquisition.queue import worker
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.queue.steering import steer
from csirig.acquisition.queue.submit import Order, submit
from csirig.acquisition.queue.tasks import record
from csirig.labelling import open_dataset


def job_with_hooks(tmp_path, hooks):
    (tmp_path / "hooks.py").write_text(hooks)
    rig = write_rig(tmp_path / "rig.toml", small_twin(), hooks="hooks.py")
    return submit(JobQueue(), Order(write_campaign(tmp_path / "a.toml", side_mm=200), rig, tmp_path / "a"))


@pytest.mark.timeout(900)
def test_no_motion_follows_stops_at_random_moments(tmp_path):
    tried, faults = stop_at_random(tmp_path, stops=4, seed=1)
    assert not faults and tried["stop, server: lives"] and tried["stop, server: kill"]


def test_a_process_that_is_slow_to_end_was_not_told_to_end_by_the_server(tmp_path):
    gate = tmp_path / "gate"
    job = job_with_hooks(
        tmp_path,
        "import atexit, os, pathlib, signal, time\n"
        f"def linger():\n gate = pathlib.Path({str(gate)!r}); gate.touch()\n"
        " while gate.exists(): time.sleep(0.01)\n"
        "def on_start(_):\n atexit.register(linger); signal.raise_signal(signal.SIGINT)",
    )
    slow = worker.Worker(job, "record")
    until(lambda: slow.poll() or gate.exists())
    assert slow.poll() is None
    gate.unlink()
    assert until(slow.poll).state == "stopped" and not slow.told_to_end


def test_a_job_stopped_while_its_process_starts_never_opens_the_rig(tmp_path):
    job = job_with_hooks(tmp_path, "")
    steer(job.out, "stop")
    assert until(worker.Worker(job, "record").poll).state == "stopped" and not job.out.exists()


@pytest.mark.skipif(os.name == "nt", reason="needs SIGSTOP")
def test_a_hung_worker_is_asked_then_terminated_then_killed(tmp_path, monkeypatch):
    job = job_with_hooks(
        tmp_path,
        f"import os, pathlib\ndef on_start(_):\n pathlib.Path({str(tmp_path)!r}, 'hung').touch()\n"
        f" os.kill(os.getpid(), {signal.SIGSTOP:d})",
    )
    hung = worker.Worker(job, "record")
    until(lambda: hung.poll() or (tmp_path / "hung").exists())
    assert not hung.told_to_end
    for name in ("HUNG_S", "ASK_S", "BRAKING_S"):
        monkeypatch.setattr(worker, name, 0.2)
    result = until(hung.poll)
    assert result.state == "failed" and "no progress" in result.message


def test_a_queue_of_the_first_release_opens_and_resumes_even_in_another_folder(tmp_path, monkeypatch):
    """Its server was killed in the middle of the first job. A person had held the second."""
    with zipfile.ZipFile(Path(__file__).with_name("first_release_queue.zip")) as frozen:
        frozen.extractall(tmp_path)
    monkeypatch.setenv("CSIRIG_HOME", str(tmp_path / "home"))
    with closing(sqlite3.connect(tmp_path / "home/queue/queue.sqlite")) as database, database:
        for key, name in (("out", "killed"), ("export", "export")):
            change = f"UPDATE jobs SET job = json_set(job, '$.{key}', ?) WHERE id = 1"
            database.execute(change, (str(tmp_path / name),))
    with open_dataset(tmp_path / "killed") as data:
        before = set(data.labels["sample_id"].tolist())
    queue = JobQueue()
    held = queue.get(2)
    assert (held.note, held.priority, held.zone, held.state) == ("café", -1, "Europe/Brussels", "held")
    with csirig_serve():
        job = until(lambda: ((job := queue.get(1)).ended or job.failures) and job)
    assert job.state == "done" and job.message.startswith("Complete"), job.message
    assert queue.get(2) == held and (held.files / "job.toml").exists()
    with open_dataset(tmp_path / "killed") as data, open_dataset(tmp_path / "export") as export:
        assert len(data) == len(export) == 13**2
        assert before and before < set(data.labels["sample_id"].tolist())


def test_a_still_session_is_recorded(tmp_path):
    keys = "interval_s = 0.25\nduration_s = 1\ncountdown_s = 0\n[checks]\nwarm_up_s = 0"
    (session := tmp_path / "still.toml").write_text(f'name = "still"\n{keys}')
    with memory_lab(small_twin()) as (rig, _):  # where no slot is ever late
        job = submit(JobQueue(), Order(session, write_rig(tmp_path / "rig.toml", rig), tmp_path / "out"))
        assert record(job, lambda: 3600).state == "complete"
    with open_dataset(job.out) as data:
        assert len(data) == job.samples == 8
