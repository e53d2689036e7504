"""What the list and the page say of a job is true at the moment of asking."""

import pytest
from staged_runs import StagedRun, staged_job
from typer.testing import CliRunner

from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.queue.outlook import outlooks
from csirig.acquisition.rig_file import load_rig
from csirig.cli.bringup import app


def now():
    return outlooks(JobQueue().jobs(ended=9), now_s=0)


@pytest.mark.parametrize("state", ["paused", "room-changed"])
def test_no_job_has_a_finish_time_while_its_rig_is_paused(tmp_path, state):
    run = StagedRun(tmp_path / "a", state=state)
    staged_job(run.folder, state="running")
    staged_job(tmp_path / "b")
    staged_job(tmp_path / "c", rig="other")
    assert [(each.standing, bool(each.expected), "finish" in each.text) for each in now()] == [
        ("paused", False, False),
        ("waiting", False, False),
        ("waiting", True, True),
    ]
    run.show()
    assert now()[0].standing == "running" and all(each.expected for each in now())


def test_a_job_waits_for_a_plain_run_on_its_rig(tmp_path):
    run = StagedRun(tmp_path / "by hand", time_left_s=500)
    staged_job(tmp_path / "a")
    assert "busy with by hand" in now()[0].text and now()[0].expected.finishes_s == 500 + 3600
    run.end()
    assert "busy" not in now()[0].text and now()[0].expected.finishes_s == 3600


def test_a_safety_stop_is_told_until_it_is_cleared_by_the_rigs_name(tmp_path, monkeypatch):
    staged_job(tmp_path / "a", state="held", safety_stop=True)
    monkeypatch.chdir(staged_job(tmp_path / "b").files)
    Interlock(load_rig("rig.toml")).latch("the door opened")
    monkeypatch.chdir(tmp_path)
    assert [(each.standing, each.expected) for each in now()] == [("safety stop", None), ("waiting", None)]
    command = f"`csirig clear --rig {tmp_path / 'b-files' / 'rig.toml'}`"
    assert all(command in each.text and "the door opened" in each.text for each in now())

    said = CliRunner().invoke(app, ["clear", "--rig", "bench"]).output
    assert "Cleared: the door opened" in said
    assert "`csirig queue release 1`" in said and "Job 2, b, waits for this rig. Stand clear" in said
    first, second = now()
    assert first.standing == "held" and "has been cleared" in first.text and second.expected
    assert "door" not in first.text + second.text
    JobQueue().release(1)
    assert "cleared" not in now()[0].text
