"""A job's process, as the server sees it: started, watched for signs of life, asked to end, and made to."""

import logging
import math
from contextlib import suppress

import filelock
import psutil

from ...common import clock
from ...common.child_process import ChildProcess
from ...common.errors import CsirigError
from ..engine.control import RunStatus, read_status, request
from ..monitoring.overview import HUNG_S
from .job_process import BRAKING_S, INTERRUPTED, JobProcess, Task, life_lock
from .jobs import Job
from .tasks import Result

log = logging.getLogger(__name__)

ASK_S = 120  # for a last reference, parking and closing the store


class Worker:
    def __init__(self, job: Job, task: Task) -> None:
        self.job, self.task = job, task
        self.told_to_end = False  # by the server, as opposed to by a person or of itself
        self._hung = False
        self._child = ChildProcess(f"{JobProcess.__module__}:JobProcess", job, task, grace_s=BRAKING_S)
        self._answer = self._child.call("run", clock.current())
        self.pid = self._child.process.pid
        self._sign_of_life: float = 0
        self._lively_s = clock.monotonic()
        self._terminate_s = self._kill_s = math.inf

    def ask(self) -> None:
        """To finish its checks and park."""
        if self.told_to_end:
            return
        self.told_to_end, self._terminate_s = True, clock.monotonic() + ASK_S
        with suppress(CsirigError, OSError):
            if self._status():
                request(self.job.out, "stop", by_person=False)
                return
        self.terminate()

    def terminate(self) -> None:
        """To brake at once."""
        self.told_to_end = True
        self._hang_up()

    def poll(self) -> Result | None:
        """Escalates as it falls due. Gives the result once the process has gone."""
        if self._child.process.poll() is not None:
            self._child.close()
            return self._result()
        now_s = clock.monotonic()
        if self._answer.done() or now_s >= self._terminate_s:
            self._hang_up()
        elif not self.told_to_end and self._idle_s(now_s) > HUNG_S:
            log.warning("job %d hangs, and is being ended", self.job.id)
            self._hung = True
            self.ask()
        if now_s >= self._kill_s:
            self._child.process.kill()
        return None

    def _hang_up(self) -> None:
        self._child.hang_up()
        self._kill_s = min(self._kill_s, clock.monotonic() + BRAKING_S)

    def _result(self) -> Result:
        try:
            result: Result = self._answer.result(timeout=0)
        except Exception as error:
            reason = str(error) or "its process died"
            result = INTERRUPTED if self.told_to_end else Result(state="failed", message=reason)
        if self._hung and result.state == "stopped":
            return Result(state="failed", message=f"it made no progress for {HUNG_S / 60:.0f} minutes")
        return result

    def _idle_s(self, now_s: float) -> float:
        """A recording shows life by coming round its loop; chores, by using the processor."""
        if self.task == "chores":
            with suppress(psutil.Error):
                if (used_s := int(sum(psutil.Process(self.pid).cpu_times()[:2]))) != self._sign_of_life:
                    self._sign_of_life, self._lively_s = used_s, now_s
        elif (status := self._status()) and status.published_s != self._sign_of_life:
            self._sign_of_life, self._lively_s = status.published_s, now_s - status.stalled_s
        return now_s - self._lively_s

    def _status(self) -> RunStatus | None:
        status = read_status(self.job.out)
        return status if status and status.pid == self.pid else None


def outlive_orphan(job: Job) -> None:
    """Waits for a dead server's worker to end, and kills it if it will not."""
    try:
        with life_lock(job).acquire(timeout=BRAKING_S):
            return
    except filelock.Timeout:
        if job.worker_pid:
            with suppress(psutil.Error):
                psutil.Process(job.worker_pid).kill()
