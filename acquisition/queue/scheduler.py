"""Works the queue. All that it must remember is in the queue, so it may die at any moment."""

import logging
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...common import clock
from ...common.awake import staying_awake
from ...common.errors import CsirigError
from ..engine.control import RunStatus, read_status
from ..engine.holds import Order, read_hold
from ..monitoring.aftermath import newly_killed
from ..monitoring.alerts import Alerts, Kind
from ..monitoring.report import try_report
from ..monitoring.unattended_run import LOOK_S, EventAlerts, left_paused, progress
from .job_process import Task
from .jobs import Job, JobQueue
from .outlook import latch_of, live_runs, rival_of
from .tasks import Result
from .worker import Worker, outlive_orphan

log = logging.getLogger(__name__)

TICK_S = 1.0
RETRY_AFTER_S = (60, 900)  # so a job has three tries
BUSY_RETRY_S = 30
LONGEST_WAIT_S = 3600  # a retry that is further off than this was timed by a clock that has since gone back


class Scheduler:
    def __init__(self, queue: JobQueue, alerts: Alerts) -> None:
        self._queue, self._alerts = queue, alerts
        self._workers: dict[int, Worker] = {}
        self._events: dict[int, EventAlerts] = {}
        self._obstacles: dict[int, str] = {}  # that were last told, by job
        self._next_events_s = 0.0
        self._awake: ExitStack | None = None

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Then its jobs brake, and wait for the next server."""
        trouble = ""
        try:
            self._recover()
            while not stop.is_set():
                try:
                    self.tick()
                    # Also while a job waits: a computer that sleeps at six does not wake at ten.
                    self._stay_awake(any(job.state in ("waiting", "running") for job in self._queue.jobs()))
                    self._alerts.beat()
                    trouble = ""
                except (CsirigError, OSError) as error:  # such as a full disk under the queue
                    if trouble != (trouble := f"the queue cannot be worked: {error}"):
                        self._tell("warning", trouble)
                clock.sleep(TICK_S)  # not stop.wait(), whose lock a signal handler's stop.set() may need
        finally:
            for worker in self._workers.values():
                worker.terminate()
            while self._workers:
                self._reap()
                clock.sleep(0.05)
            self._stay_awake(False)

    def _stay_awake(self, wanted: bool) -> None:
        if wanted and not self._awake:
            self._awake = ExitStack()
            self._awake.enter_context(staying_awake())
        elif self._awake and not wanted:
            self._awake.close()
            self._awake = None

    def _recover(self) -> None:
        for job in self._queue.jobs():
            if job.worker_pid or job.state == "running":
                outlive_orphan(job)
                if job.state == "running" and job.needs_rig and left_paused(job.out):
                    self._hold_rig(job, "pause")
                self._obey_person(job)
                self._queue.update(job.id, worker_pid=None)
                if self._advance(job, state="waiting", message="interrupted with its server; it carries on"):
                    self._tell("warning", f"{job.name}: the server had died or the computer restarted")

    def tick(self) -> None:
        self._tell_of_killed_runs()
        self._reap()
        other_runs = self._other_runs()
        for job in self._queue.jobs():
            worker = self._workers.get(job.id)
            if worker and worker.job.state == "running" and job.state != "running":
                worker.ask()
            if not (worker and worker.task == "record") and job.out not in other_runs:
                self._obey_person(job)
            if job.state == "waiting" and job.needs_rig:
                self._follow_other_run(job, other_runs)
        if clock.monotonic() >= self._next_events_s:
            self._next_events_s = clock.monotonic() + LOOK_S
            for events in self._events.values():
                events.look()
        for job in self._queue.jobs():
            if not (worker := self._workers.get(job.id)):
                self._start_if_due(job, other_runs)
            elif worker.task == "chores" and self._may_record(job, other_runs):
                worker.terminate()  # or a later job would take its turn; they are done after its next night

    def _other_runs(self) -> dict[Path, RunStatus]:
        """Those that are recording outside the queue."""
        ours = {worker.pid for worker in self._workers.values()}
        return {folder: status for folder, status in live_runs().items() if status.pid not in ours}

    def _tell_of_killed_runs(self) -> None:
        """Outside the queue. Nobody else is left to send their alert, or to write their report."""
        queued = {job.out for job in self._queue.jobs() if job.chores_due}
        for folder, status in newly_killed().items():
            if folder.resolve() not in queued:
                try_report(folder)
                self._tell("failed", f"{status.name}: the run was killed{progress(folder)}")

    def _obey_person(self, job: Job) -> None:
        if hold := job.pending_hold():
            self._hold_rig(job, hold.order)
            job.clear_pending_hold()

    def _hold_rig(self, job: Job, order: Order) -> None:
        self._tell_held(self._queue.hold_rig(job.rig_name, job.name, order, job.id))

    def _tell_held(self, jobs: list[Job]) -> None:
        if jobs:
            first = min(jobs, key=lambda job: job.held_with_rig)
            more = f". {len(jobs)} jobs on rig {first.rig_name} are held" if len(jobs) > 1 else ""
            self._tell("paused", f"{first.name} is held: {first.message}{more}{progress(first.out)}")

    def _follow_other_run(self, job: Job, other_runs: dict[Path, RunStatus]) -> None:
        """A job that is next in line must not start when a person stops the run before it."""
        if job.waits_for and job.waits_for not in other_runs:
            status, hold = read_status(job.waits_for), read_hold(job.waits_for)
            if status and (status.ending == "stopped" or (hold and hold.pid == status.pid)):
                self._tell_held(
                    self._queue.hold_rig(job.rig_name, status.name, hold.order if hold else "stop")
                )
                return
        folder = next((folder for folder, run in other_runs.items() if run.rig == job.rig_name), None)
        if (folder := folder if folder and _is_its_time(job) else None) != job.waits_for:
            self._queue.advance(job.id, "waiting", waits_for=folder)

    def _start_if_due(self, job: Job, other_runs: dict[Path, RunStatus]) -> None:
        if _is_due(job) and job.recorded:
            self._start(
                self._queue.advance(job.id, "waiting", state="running", message=_chores(job)), "chores"
            )
        elif self._may_record(job, other_runs):
            self._start(
                self._queue.advance(job.id, "waiting", state="running", message="", chores_due=True), "record"
            )
        elif job.chores_due:
            self._start(job, "chores")

    def _may_record(self, job: Job, other_runs: dict[Path, RunStatus]) -> bool:
        return _is_due(job) and job.needs_rig and _is_its_time(job) and self._rig_is_free(job, other_runs)

    def _rig_is_free(self, job: Job, other_runs: dict[Path, RunStatus]) -> bool:
        for each in self._workers.values():
            # Chores that were told to end make way for their job's next night.
            if each.job.rig_name == job.rig_name and (each.task == "record" or each.told_to_end):
                return False
        obstacle = str(latch_of(job) or rival_of(job, other_runs.values()))
        if obstacle and obstacle != self._obstacles.get(job.id):
            self._tell("warning", f"{job.name} cannot start: {obstacle}")
        self._obstacles[job.id] = obstacle
        return not obstacle

    def _start(self, job: Job | None, task: Task) -> None:
        if not job:
            return
        try:
            if task == "record":
                log.info("job %d, %s: recording", job.id, job.name)
                self._events[job.id] = EventAlerts(job.out, job.name, self._alerts)
            worker = self._workers[job.id] = Worker(job, task)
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
        self._obey_person(job)
        if self._queue.get(job.id).state == "running" and result.state != "complete":
            if result.state == "stopped" and not told_to_end:  # a signal to the job's own process
                self._hold_rig(job, "stop")
            elif left_paused(job.out):
                self._hold_rig(job, "pause")
        now_s, text = clock.utc_s(), f"{job.name}: {result.message}"
        match result.state:
            case "complete":
                self._advance(job, state="waiting", message=result.message, failures=0, retry_s=0)
            case "paused":
                # What is left of the window is too little for it; do not home again.
                retry_s = now_s + min(job.timetable.left_s(now_s), LONGEST_WAIT_S)
                if self._advance(job, state="waiting", message=result.message, failures=0, retry_s=retry_s):
                    self._tell("paused", f"{text}{progress(job.out)}")
            case "stopped":
                if self._advance(job, state="waiting", message="interrupted with its server; it carries on"):
                    self._tell("paused", f"{job.name}: the server was stopped{progress(job.out)}")
            case "latched":
                self._advance(job, state="held", message="a safety stop ended its night", safety_stop=True)
                release = f"The job is held until `csirig queue release {job.id}`"
                self._tell("safety-stop", f"{text}. {release}{progress(job.out)}")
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
        elif self._advance(job, state="done", message=result.message):
            shutil.rmtree(job.files, ignore_errors=True)
            kind = "complete" if result.state == "complete" else "warning"
            self._tell(kind, f"{job.name}: {result.message} It is verified, and in {job.out}")

    def _fail(self, job: Job, reason: str) -> None:
        if job.failures >= len(RETRY_AFTER_S):
            if self._advance(job, state="failed", message=reason, failures=job.failures + 1):
                self._tell(
                    "failed",
                    f"{job.name}: given up after {job.failures + 1} tries: {reason}{progress(job.out)}",
                )
            return
        retry_s = clock.utc_s() + RETRY_AFTER_S[job.failures]
        message = f"try {job.failures + 1} failed: {reason}"
        if self._advance(job, state="waiting", message=message, failures=job.failures + 1, retry_s=retry_s):
            self._tell("warning", f"{job.name}: {reason}. It will be tried again")

    def _advance(self, job: Job, **changes: Any) -> Job | None:
        return self._queue.advance(job.id, "running", **changes)

    def _tell(self, kind: Kind, text: str) -> None:
        log.info("%s", text)
        self._alerts.send(kind, text)


def _is_due(job: Job) -> bool:
    return job.state == "waiting" and not 0 < job.retry_s - clock.utc_s() <= LONGEST_WAIT_S


def _is_its_time(job: Job) -> bool:
    now_s = clock.utc_s()
    return now_s >= job.start_s and job.timetable.left_s(now_s) >= job.shortest_night_s


def _chores(job: Job) -> str:
    chores = {"verifying": True, "mirroring": job.mirror, "exporting": job.export, "training": job.train}
    return "recorded; " + ", ".join(name for name, wanted in chores.items() if wanted)
