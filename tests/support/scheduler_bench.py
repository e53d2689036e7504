"""A real scheduler and queue, whose workers are only objects that end when and how the test says."""

import os
import threading
from contextlib import contextmanager
from unittest import mock

from night_helpers import SetClock

from csirig.acquisition.engine.control import RunStatus, announce_run, publish_status
from csirig.acquisition.queue import scheduler
from csirig.acquisition.queue.jobs import Job, JobQueue
from csirig.acquisition.queue.tasks import Result
from csirig.common import clock

HOUR = 3600


class ScriptedWorker:
    pid, told_to_end = os.getpid(), False

    def __init__(self, job, task, result):
        self.job, self.task, self.result = job, task, result

    def ask(self):
        self.told_to_end, self.result = True, self.result or Result(state="stopped")

    terminate = ask

    def poll(self):
        return self.result


class Bench:
    def __init__(self, folder):
        self.folder, self.queue, self.clock = folder, JobQueue(), SetClock(23 * HOUR)
        self.nights, self.sent, self.awake, self.awake_in_tick = [], [], False, []
        self.chores_result = Result(state="complete")
        self.scheduler = scheduler.Scheduler(self.queue, self)
        self._stop = threading.Event()

    def send(self, kind, text):
        self.sent.append((kind, text))

    def beat(self):
        self.awake_in_tick.append(self.awake)
        self._stop.set()

    @contextmanager
    def staying_awake(self):
        self.awake = True
        yield
        self.awake = False

    def start(self, job, task):
        started = ScriptedWorker(job, task, self.chores_result if task == "chores" else None)
        self.nights += [started] if task == "record" else []
        return started

    def add(self, name, rig_name="rig", **fields):
        paths = {"files": self.folder / f"{name}-files", "out": self.folder / name}
        paths["files"].mkdir()
        return self.queue.add(Job(name=name, rig_name=rig_name, windows=("22:00-06:00",), **paths, **fields))

    def states(self):
        for _ in range(4):
            self.scheduler.tick()
        return [job.state for job in sorted(self.queue.jobs(ended=9), key=lambda job: job.id)]

    def end(self, state, message="why"):
        self.nights[-1].result = Result(state=state, message=message)
        return self.states()

    def publish(self, name, **status):
        """What a run into that job's folder shows to other processes."""
        (self.folder / name).mkdir(exist_ok=True)
        if not (self.folder / name / "live" / "status.json").exists():
            announce_run(self.folder / name)
        publish_status(self.folder / name, RunStatus(name=name, rig="rig", **status))

    def stop_server(self):
        """It ends in good order."""
        self._stop.set()
        with mock.patch.object(self.scheduler, "_recover"):
            self.scheduler.run(self._stop)

    def restart_server(self):
        """The old one is forgotten, as if killed. The new one recovers, ticks once and is stopped."""
        self._stop.clear()
        self.scheduler = scheduler.Scheduler(self.queue, self)
        self.scheduler.run(self._stop)


@contextmanager
def scripted_bench(folder):
    bench = Bench(folder)
    with (
        clock.using(bench.clock),
        mock.patch.multiple(scheduler, Worker=bench.start, staying_awake=bench.staying_awake),
    ):
        yield bench
