import os
import signal
import threading
import time

import pytest
from night_helpers import small_twin, until, write_campaign, write_rig
from store_data import make_setup, write_dataset

from csirig.acquisition.devices import interlock
from csirig.acquisition.engine.control import RunStatus, announce_run, publish_status
from csirig.acquisition.queue import scheduler, worker
from csirig.acquisition.queue.jobs import Job, JobQueue, only_server
from csirig.acquisition.queue.submit import Order, submit
from csirig.acquisition.queue.tasks import Result, TimeLeft, do_chores
from csirig.acquisition.queue.windows import parse_timetable
from csirig.common.errors import InputError, StoreError
from csirig.labelling.store.writer import Store

HOUR = 3600


class Bench:
    """A scheduler whose workers are only objects, and end when and how the test says."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.queue, self.now_s = folder, JobQueue(), 23 * HOUR
        self.nights, self.sent = [], []
        self.chores_result = Result(state="complete")
        monkeypatch.setattr(scheduler, "Worker", self.start)
        self.scheduler = scheduler.Scheduler(self.queue, self, lambda: self.now_s)

    def send(self, kind, text):
        self.sent.append((kind, text))

    def start(self, job, task, _):
        started = ScriptedWorker(job, task, self.chores_result if task == "chores" else None)
        self.nights += [started] if task == "record" else []
        return started

    def add(self, name, rig_name="rig", **fields):
        paths = {"files": self.folder / f"{name}-files", "out": self.folder / name}
        self.queue.add(Job(name=name, rig_name=rig_name, windows=("22:00-06:00",), **paths, **fields))

    def states(self):
        for _ in range(4):
            self.scheduler.tick()
        return [job.state for job in sorted(self.queue.jobs(ended=9), key=lambda job: job.id)]

    def end(self, state, message="why"):
        self.nights[-1].result = Result(state=state, message=message)
        return self.states()


class ScriptedWorker:
    pid, told_to_end = 2**22 + 1, False

    def __init__(self, job, task, result):
        self.job, self.task, self.result = job, task, result

    def ask(self):
        self.told_to_end, self.result = True, Result(state="stopped")

    def poll(self):
        return self.result


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def test_a_rig_takes_one_job_at_a_time_by_priority(bench):
    bench.add("low")
    bench.add("high", priority=1)
    bench.add("elsewhere", rig_name="other")
    bench.add("later", rig_name="third", start_s=25 * HOUR)
    assert bench.states() == ["waiting", "running", "running", "waiting"]
    bench.nights.reverse()
    assert bench.end("complete") == ["running", "done", "running", "waiting"]


def test_a_failing_job_has_three_tries_and_blocks_nobody(bench):
    bench.add("failing")
    bench.add("next")
    assert bench.states() == ["running", "waiting"]
    assert bench.end("failed") == ["waiting", "running"]
    assert bench.end("complete") == ["waiting", "done"]
    for expected in ("waiting", "failed"):
        bench.now_s += 900
        assert bench.states() == ["running", "done"]
        assert bench.end("incomplete") == [expected, "done"]
    assert [kind for kind, _ in bench.sent] == ["warning", "complete", "warning", "failed"]


def test_a_clock_set_far_back_stalls_no_retry(bench):
    bench.now_s += 365 * 24 * HOUR
    bench.add("a")
    bench.states()
    assert bench.end("failed") == ["waiting"]
    bench.now_s -= 365 * 24 * HOUR
    assert bench.states() == ["running"]


def test_a_safety_stop_is_never_retried_and_bars_the_rig(bench):
    bench.add("a")
    bench.add("b")
    bench.states()
    interlock.latch("rig", "the door opened")
    assert bench.end("latched") == ["held", "waiting"]
    bench.now_s += 24 * HOUR
    assert bench.states() == ["held", "waiting"] and len(bench.nights) == 1
    assert "the door opened" in bench.queue.get(2).message
    interlock.clear("rig")
    assert bench.states() == ["held", "running"]


def test_a_plain_run_keeps_the_rig_at_no_cost_in_tries(bench, tmp_path):
    entry = announce_run(tmp_path)
    publish_status(tmp_path, RunStatus(name="by hand", rig="rig"))
    bench.add("a")
    assert bench.states() == ["waiting"] and "busy with by hand" in bench.queue.get(1).message
    entry.unlink()
    assert bench.states() == ["running"]
    assert bench.end("busy") == ["waiting"] and bench.queue.get(1).failures == 0


@pytest.mark.parametrize(("order", "state"), [("hold", "held"), ("cancel", "cancelled")])
def test_holding_or_cancelling_ends_the_night(bench, order, state):
    bench.add("a")
    bench.states()
    getattr(bench.queue, order)(1)
    assert bench.states() == [state] and bench.nights[0].told_to_end


def test_what_a_person_stopped_or_paused_only_a_person_starts(bench, tmp_path):
    bench.add("a")
    bench.states()
    assert bench.end("stopped") == ["held"]
    bench.queue.release(1)
    assert bench.states() == ["running"]
    with Store.open(tmp_path / "a", make_setup()) as store:
        store.log("paused", "paused on request")
    assert bench.end("paused") == ["held"]


def test_failing_chores_are_retried_without_the_rig_or_a_window(bench):
    bench.add("a")
    bench.states()
    bench.now_s, bench.chores_result = 36 * HOUR, Result(state="failed", message="not mirrored")
    assert bench.end("complete") == ["waiting"]
    bench.now_s, bench.chores_result = 37 * HOUR, Result(state="complete")
    assert bench.states() == ["done"] and len(bench.nights) == 1


def test_chores_go_on_without_the_mirror_but_not_with_a_damaged_dataset(tmp_path):
    (tmp_path / "file").touch()
    out, export = write_dataset(tmp_path / "data"), tmp_path / "export"
    job = Job(
        name="a", rig_name="rig", files=tmp_path, out=out, state="running", recorded=True, export=export
    )
    assert (
        "not mirrored" in do_chores(job.model_copy(update={"mirror": tmp_path / "file" / "mirror"})).message
    )
    assert (out / "report.html").exists() and (export / "SHA256SUMS").exists()
    assert do_chores(job).state == "complete"
    next(out.glob("shards/*.h5")).unlink()
    with pytest.raises(StoreError, match="does not verify"):
        do_chores(job)


def test_a_clock_step_never_lengthens_a_night():
    wall_s, monotonic_s = [29 * HOUR], [0]
    time_left_s = TimeLeft(parse_timetable(["22-6"], zone="UTC"), lambda: wall_s[0], lambda: monotonic_s[0])
    for wall_s[0], monotonic_s[0], expected_s in [
        (29 * HOUR, 0, HOUR),
        (24 * HOUR, 600, 3000),
        (21 * HOUR, 600, 0),
    ]:
        assert time_left_s() == expected_s
    wall_s[0] = 47 * HOUR  # inside the next window
    assert time_left_s() < 0


def test_one_server_works_a_queue():
    with only_server(), pytest.raises(InputError, match="another `csirig serve`"), only_server():
        pass


@pytest.mark.skipif(os.name == "nt", reason="needs SIGSTOP")
def test_a_hung_worker_is_asked_then_terminated_then_killed(tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(
        f"import os, pathlib\ndef on_start(_):\n pathlib.Path({str(tmp_path)!r}, 'hung').touch()\n"
        f" os.kill(os.getpid(), {signal.SIGSTOP:d})"
    )
    rig = write_rig(tmp_path / "rig.toml", small_twin(), hooks="hooks.py")
    job = submit(JobQueue(), Order(write_campaign(tmp_path / "a.toml"), rig, tmp_path / "a"), time.time())
    hung = worker.Worker(job, "record", time.time)
    until(lambda: hung.poll() or (tmp_path / "hung").exists())
    assert not hung.told_to_end
    for name in ("HUNG_S", "ASK_S", "TERMINATE_S"):
        monkeypatch.setattr(worker, name, 0.2)
    result = until(hung.poll)
    assert result.state == "failed" and "no progress" in result.message


def test_a_job_left_running_by_a_dead_server_waits_again(bench, monkeypatch):
    bench.add("a", state="running")
    bench.now_s, stop = 12 * HOUR, threading.Event()
    bench.beat = stop.set
    monkeypatch.setattr(scheduler, "TICK_S", 0)
    bench.scheduler.run(stop)
    assert bench.queue.get(1).state == "waiting" and "server had died" in bench.sent[0][1]
