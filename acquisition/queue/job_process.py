"""A job's process, from the inside.

It brakes its tables and ends when the server hangs up or dies, when its window closes, and when a person
stopped the job before its run could hear of it. None of that needs the server to be working.
"""

import _thread
import logging
import os
import signal
import threading
from typing import Any, Literal

import filelock

from ...common import clock
from ...common.child_process import parent_gone
from ...common.errors import CsirigError
from .jobs import Job
from .tasks import Result, TimeLeft, do_chores, record

log = logging.getLogger(__name__)

Task = Literal["record", "chores"]
BRAKING_S = 30  # and closing the store
POLL_S = 0.05
INTERRUPTED = Result(state="stopped", message="interrupted")


def life_lock(job: Job) -> filelock.BaseFileLock:
    """Held for as long as the job's process works. Its id alone proves nothing after a reboot."""
    return filelock.FileLock(job.files / "worker.lock")


class JobProcess:
    def __init__(self, job: Job, task: Task) -> None:
        self._job, self._task = job, task
        self._time_left_s: TimeLeft | None = None
        self._cut_short = False  # Python can swallow an interrupt, so the engine is also left no time
        self._done = threading.Event()

    def run(self, servers_clock: clock.Clock) -> Result:
        with clock.using(servers_clock):
            self._time_left_s = TimeLeft(self._job.timetable) if self._task == "record" else None
            result = self._attempt()
            if self._cut_short and result.state in ("stopped", "paused"):
                closed = Result(state="paused", message="paused: the window has closed")
                return closed if self._window_closed() else INTERRUPTED
            return result

    def _attempt(self) -> Result:
        try:
            _on_signals(signal.default_int_handler)
            try:
                with life_lock(self._job).acquire(timeout=BRAKING_S):
                    return self._work()
            finally:
                _on_signals(signal.SIG_IGN)
                self._done.set()
        except KeyboardInterrupt:
            return INTERRUPTED
        except (CsirigError, OSError) as error:
            return Result(state="failed", message=str(error))
        except Exception as error:
            log.exception("job %d failed", self._job.id)
            return Result(state="failed", message=repr(error))

    def _work(self) -> Result:
        if self._must_end():
            self._cut_short = True
            return INTERRUPTED
        threading.Thread(target=self._interrupt_when_due, name="deadline", daemon=True).start()
        if time_left_s := self._time_left_s:
            return record(self._job, lambda: 0 if self._cut_short else time_left_s())
        return do_chores(self._job)

    def _window_closed(self) -> bool:
        return self._time_left_s is not None and self._time_left_s() <= 0

    def _must_end(self) -> bool:
        hold = self._job.pending_hold() if self._task == "record" else None
        return parent_gone.is_set() or self._window_closed() or bool(hold and hold.pid != os.getpid())

    def _interrupt_when_due(self) -> None:
        while not self._must_end():
            if self._done.wait(POLL_S):
                return
        self._cut_short = True
        if os.name == "nt":  # there, a signal to oneself is a kill
            _thread.interrupt_main()
        else:
            os.kill(os.getpid(), signal.SIGTERM)
        if not self._done.wait(BRAKING_S):
            os._exit(1)


def _on_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
