"""Works the queue. All that it must remember is in the queue, so it may die at any moment."""

import logging
import shutil
import threading
import time
from typing import Any

from ...common.errors import CsirigError
from ..devices import interlock
from ..engine.control import active_runs, read_status
from ..monitoring.alerts import Alerts, Kind
from ..monitoring.unattended_run import LOOK_S, EventAlerts, left_paused, progress
from .jobs import Job, JobQueue
from .tasks import Clock, Result
from .worker import Task, Worker, outlive_orphan

log = logging.getLogger(__name__)

TICK_S = 1.0
RETRY_AFTER_S = (60, 900)  # so a job has three tries
BUSY_RETRY_S = 30
LONGEST_WAIT_S = 3600  # a retry that is further off than this was timed by a clock that has since gone back


class Scheduler:
    def __init__(self, queue: JobQueue, alerts: Alerts, clock: Clock = time.time) -> None:
        """`clock` is handed to the jobs' processes too."""
        self._queue, self._alerts, self._clock = queue, alerts, clock
        self._workers: dict[int, Worker] = {}
        self._events: dict[int, EventAlerts] = {}
        self._next_look_s = 0.0

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Then its jobs brake, and wait for the next server."""
        trouble = ""
        try:
            self._recover()
            while not stop.is_set():
                try:
                    self.tick()
                    self._alerts.beat()
                    trouble = ""
                except (CsirigError, OSError) as error:  # such as a full disk under the queue
                    if trouble != (trouble := f"the queue cannot be worked: {error}"):
                        self._tell("warning", trouble)
                time.sleep(TICK_S)  # not stop.wait(), whose lock a signal handler's stop.set() may need
        finally:
            for worker in self._workers.values():
                worker.terminate()
            while self._workers:
                self._reap()
                time.sleep(0.05)

    def _recover(self) -> None:
        for job in self._queue.jobs():
            if job.worker_pid or job.state == "running":
                outlive_orphan(job)
                self._queue.update(job.id, worker_pid=None)
                if self._wait_again(job, "interrupted with its server; it carries on"):
                    self._tell("warning", f"{job.name}: the server had died or the computer restarted")

    def tick(self) -> None:
        self._reap()
        jobs = self._queue.jobs()
        for job in jobs:
            worker = self._workers.get(job.id)
            if worker and worker.job.state == "running" and job.state != "running":
                worker.ask()
        if time.monotonic() >= self._next_look_s:
            self._next_look_s = time.monotonic() + LOOK_S
            for events in self._events.values():
                events.look()
        for job in jobs:
            if job.id not in self._workers:
                self._start_if_due(job)

    def _start_if_due(self, job: Job) -> None:
        now_s = self._clock()
        due = job.state == "waiting" and not 0 < job.retry_s - now_s <= LONGEST_WAIT_S
        if due and job.recorded:
            self._start(
                self._queue.advance(job.id, "waiting", state="running", message=_chores(job)), "chores"
            )
        elif (
            due
            and now_s >= job.start_s
            and job.timetable.left_s(now_s) >= job.shortest_night_s
            and self._rig_is_free(job)
        ):
            self._start(
                self._queue.advance(job.id, "waiting", state="running", message="", chores_due=True), "record"
            )
        elif job.chores_due:
            self._start(job, "chores")

    def _rig_is_free(self, job: Job) -> bool:
        if any(
            each.task == "record" and each.job.rig_name == job.rig_name for each in self._workers.values()
        ):
            return False
        obstacle = ""
        if reason := interlock.latched(job.rig_name):
            obstacle = (
                f"rig {job.rig_name} is stopped: {reason}. Inspect it, then run `csirig clear --rig RIG`"
            )
        for status in filter(None, map(read_status, active_runs())):
            if status.rig == job.rig_name:
                obstacle = f"rig {job.rig_name} is busy with {status.name}"
        if obstacle and obstacle != job.message:
            self._queue.advance(job.id, "waiting", message=obstacle)
            self._tell("warning", f"{job.name} cannot start: {obstacle}")
        return not obstacle

    def _start(self, job: Job | None, task: Task) -> None:
        if not job:
            return
        try:
            if task == "record":
                log.info("job %d, %s: recording", job.id, job.name)
                self._events[job.id] = EventAlerts(job.out, job.name, self._alerts)
            worker = self._workers[job.id] = Worker(job, task, self._clock)
        except OSError as error:
            self._fail(job, f"its process did not start: {error}")
            return
        self._queue.update(job.id, worker_pid=worker.pid)

    def _reap(self) -> None:
        for worker in list(self._workers.values()):
            if result := worker.poll():
                job = self._queue.get(worker.job.id)
                if worker.task == "record":
                    self._after_night(job, result, worker.told_to_end)
                else:
                    self._after_chores(worker.job, result)
                self._queue.update(job.id, worker_pid=None)
                del self._workers[job.id]

    def _after_night(self, job: Job, result: Result, told_to_end: bool) -> None:
        if events := self._events.pop(job.id, None):
            events.look()
        status = read_status(job.out)
        measured = status.recorded / status.planned if status and status.planned else job.measured
        self._queue.update(job.id, measured=measured, recorded=result.state == "complete")
        now_s, text = self._clock(), f"{job.name}: {result.message}{progress(job.out)}"
        match result.state:
            case "complete":
                self._advance(job, state="waiting", message=result.message, failures=0, retry_s=0)
            case "paused":
                left_s = min(
                    job.timetable.left_s(now_s), LONGEST_WAIT_S
                )  # too little for it; do not home again
                if self._wait_again(job, result.message, failures=0, retry_s=now_s + left_s):
                    self._tell("paused", text)
            case "stopped" if told_to_end:
                if self._wait_again(job, "interrupted with its server; it carries on"):
                    self._tell("paused", f"{job.name}: the server was stopped{progress(job.out)}")
            case "stopped" | "latched":
                self._advance(job, state="held", message=result.message)
                self._tell("paused" if result.state == "stopped" else "failed", f"{text}. The job is held")
            case "busy":
                self._advance(job, state="waiting", message=result.message, retry_s=now_s + BUSY_RETRY_S)
            case "failed" | "incomplete":
                self._fail(job, result.message)

    def _after_chores(self, job: Job, result: Result) -> None:
        if result.state == "stopped":
            self._advance(job, state="waiting")
            return
        self._queue.update(job.id, chores_due=False)
        if job.state != "running":
            if result.state == "failed":
                self._tell("warning", f"{job.name}: {result.message}")
        elif result.state == "failed":
            self._fail(job, result.message)
        elif self._advance(job, state="done", message=f"{job.samples_measured:,} samples, verified"):
            shutil.rmtree(job.files, ignore_errors=True)
            self._tell(
                "complete",
                f"{job.name}: {job.samples_measured:,} samples are recorded and verified, in {job.out}",
            )

    def _fail(self, job: Job, reason: str) -> None:
        if job.failures >= len(RETRY_AFTER_S):
            if self._advance(job, state="failed", message=reason, failures=job.failures + 1):
                self._tell("failed", f"{job.name}: given up after {job.failures + 1} tries: {reason}")
            return
        retry_s = self._clock() + RETRY_AFTER_S[job.failures]
        if self._wait_again(
            job, f"try {job.failures + 1} failed: {reason}", failures=job.failures + 1, retry_s=retry_s
        ):
            self._tell("warning", f"{job.name}: {reason}. It will be tried again")

    def _wait_again(self, job: Job, message: str, **changes: Any) -> Job | None:
        if not job.recorded and left_paused(job.out):
            return self._advance(job, state="held", message="a person had paused it; release it to carry on")
        return self._advance(job, state="waiting", message=message, **changes)

    def _advance(self, job: Job, **changes: Any) -> Job | None:
        return self._queue.advance(job.id, "running", **changes)

    def _tell(self, kind: Kind, text: str) -> None:
        log.info("%s", text)
        self._alerts.send(kind, text)


def _chores(job: Job) -> str:
    chores = {"verifying": True, "mirroring": job.mirror, "exporting": job.export, "training": job.train}
    return "recorded; " + ", ".join(name for name, wanted in chores.items() if wanted)
