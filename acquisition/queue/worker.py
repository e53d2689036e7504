"""A job's process, and the server's hold on it.

They share one pipe. When the server's end closes, on purpose or because the server died, the worker brakes
its tables and ends. It does the same when its window closes, whatever the server is doing.
"""

import _thread
import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Literal

import filelock
import psutil

from ...common.errors import CsirigError
from ..engine.control import RunStatus, read_status, request
from ..monitoring.unattended_run import HUNG_S
from .jobs import Job
from .tasks import Clock, Result, TimeLeft, do_chores, record

log = logging.getLogger(__name__)

Task = Literal["record", "chores"]
ASK_S = 120  # for a last reference, parking and closing the store
TERMINATE_S = 30  # for braking and closing the store
GUARD_S = 0.05
INTERRUPTED = Result(state="stopped", message="interrupted")


class Worker:
    def __init__(self, job: Job, task: Task, clock: Clock) -> None:
        self.job, self.task = job, task
        self.hung = False
        context = multiprocessing.get_context("spawn")
        self._line, far_end = context.Pipe()
        self._process = context.Process(target=_work, args=(job, task, clock, far_end), name=f"job {job.id}")
        self._process.start()
        far_end.close()
        self.pid = self._process.pid
        self._result: Result | None = None
        self._sign_of_life: float = 0
        self._lively_s = time.monotonic()
        self._terminate_s = self._kill_s = float("inf")

    @property
    def told_to_end(self) -> bool:
        return self._kill_s < float("inf")

    def ask(self) -> None:
        """To finish its checks and park."""
        if self.told_to_end:
            return
        self._terminate_s = time.monotonic() + ASK_S
        self._kill_s = self._terminate_s + TERMINATE_S
        with suppress(CsirigError, OSError):
            if self._status():
                request(self.job.out, "stop")
                return
        self.terminate()

    def terminate(self) -> None:
        """To brake at once."""
        self._listen()
        self._line.close()
        self._kill_s = min(self._kill_s, time.monotonic() + TERMINATE_S)

    def poll(self) -> Result | None:
        """Escalates as it falls due. Gives the result once the process has gone."""
        gone, now_s = not self._process.is_alive(), time.monotonic()
        self._listen()
        if gone:
            self._line.close()
            return self._verdict()
        if self._result:
            self._kill_s = min(self._kill_s, now_s + TERMINATE_S)
        elif not self.told_to_end and self._idle_s(now_s) > HUNG_S:
            log.warning("job %d hangs, and is being ended", self.job.id)
            self.hung = True
            self.ask()
        if now_s >= self._terminate_s:
            self.terminate()
        if now_s >= self._kill_s:
            self._process.kill()
        return None

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            if self._line.poll():
                self._result = Result.model_validate_json(self._line.recv_bytes())

    def _verdict(self) -> Result:
        if self._result and self._result.state != "stopped":
            return self._result
        if self.hung:
            return Result(state="failed", message=f"it made no progress for {HUNG_S / 60:.0f} minutes")
        if self._result or self.told_to_end:
            return self._result or INTERRUPTED
        return Result(state="failed", message=f"its process died (exit code {self._process.exitcode})")

    def _idle_s(self, now_s: float) -> float:
        """A recording shows life by coming round its loop; chores, by using the processor."""
        if self.task == "chores":
            with suppress(psutil.Error):
                if (used_s := int(sum(psutil.Process(self.pid).cpu_times()[:2]))) != self._sign_of_life:
                    self._sign_of_life, self._lively_s = used_s, now_s
        elif (status := self._status()) and status.updated_ns != self._sign_of_life:
            self._sign_of_life, self._lively_s = status.updated_ns, now_s - status.stalled_s
        return now_s - self._lively_s

    def _status(self) -> RunStatus | None:
        status = read_status(self.job.out)
        return status if status and status.pid == self.pid else None


def _life_lock(job: Job) -> filelock.BaseFileLock:
    """Held for as long as the job's process lives. Its id alone proves nothing after a reboot."""
    return filelock.FileLock(job.files / "worker.lock")


def outlive_orphan(job: Job) -> None:
    """Waits for a dead server's worker to end, and kills it if it will not."""
    try:
        with _life_lock(job).acquire(timeout=TERMINATE_S):
            return
    except filelock.Timeout:
        if job.worker_pid:
            with suppress(psutil.Error):
                psutil.Process(job.worker_pid).kill()


def _work(job: Job, task: Task, clock: Clock, line: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    time_left_s = TimeLeft(job.timetable, clock) if task == "record" else None
    cut = threading.Event()  # Python can swallow an interrupt, so the engine is also left no time
    try:
        with _life_lock(job).acquire(timeout=TERMINATE_S):
            threading.Thread(target=_guard, args=(line, time_left_s, cut), name="guard", daemon=True).start()
            if time_left_s:
                result = record(job, lambda: 0 if cut.is_set() else time_left_s())
            else:
                result = do_chores(job)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
    except KeyboardInterrupt:
        result = INTERRUPTED
    except (CsirigError, OSError) as error:
        result = Result(state="failed", message=str(error))
    except Exception as error:
        log.exception("job %d failed", job.id)
        result = Result(state="failed", message=repr(error))
    if cut.is_set() and result.state in ("stopped", "paused"):
        closed = time_left_s and time_left_s() <= 0
        result = Result(state="paused", message="paused: the window has closed") if closed else INTERRUPTED
    with suppress(OSError):
        line.send_bytes(result.model_dump_json().encode())


def _guard(line: Connection, time_left_s: TimeLeft | None, cut: threading.Event) -> None:
    with suppress(OSError):  # how Windows reports a closed pipe
        while not line.poll(GUARD_S if time_left_s else None) and time_left_s and time_left_s() > 0:
            pass
    cut.set()
    if os.name == "nt":  # there, a signal to oneself is a kill
        _thread.interrupt_main()
    else:
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(TERMINATE_S)
    os._exit(1)
