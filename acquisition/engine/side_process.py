"""A worker in a spawned process. Slow or dead, it never holds up the thread that records."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil

_worker: Any = None


class SideProcess:
    """Builds `module.name(*arguments)` in a process of its own, and calls its `step` method there."""

    def __init__(self, module: str, name: str, *arguments: object) -> None:
        self._build = (module, name, arguments)
        self._pool: ProcessPoolExecutor | None = None
        self._pid: Future[int] | None = None

    def step(self, *arguments: object) -> Future[Any]:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _detach)
            self._pid = self._pool.submit(os.getpid)
        try:
            return self._pool.submit(_step, self._build, arguments)
        except RuntimeError as error:  # it died while idle
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def close(self) -> None:
        """Ends the process at once. A later `step` starts a new one."""
        if self._pool and self._pid:
            self._pid.add_done_callback(_kill)
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._pool = None


def _kill(pid: Future[int]) -> None:
    with suppress(Exception):  # it never started, or has died already
        psutil.Process(pid.result()).kill()


def _detach() -> None:
    """Leave Ctrl-C to the parent, yield the processor to it, and die with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", None) or min(19, process.nice() + 10))
    parent = multiprocessing.parent_process()
    assert parent

    def follow() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def _step(build: tuple[str, str, tuple[object, ...]], arguments: tuple[object, ...]) -> Any:
    global _worker
    if _worker is None:
        factory: Callable[..., Any] = getattr(import_module(build[0]), build[1])
        _worker = factory(*build[2])
    return _worker.step(*arguments)
