"""An object in a process of its own, which ends when its parent does.

Calls go down the child's standard input, and their results come back up its standard output. A pipe closes
however its writer dies, so the child always learns that it is alone. Unlike `multiprocessing`, this never
imports the user's script again, and so needs no `if __name__ == "__main__"` in it.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import IO, Any

import psutil

from .errors import CsirigError

# An environment for a child that shares the cores: BLAS's own threads spin while they wait.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
parent_gone = threading.Event()  # in a child: set once its parent has hung up or died


class ChildEndedError(CsirigError):
    """The process ended before it answered."""


class ChildProcess:
    """Builds `factory(*arguments)` there, where `factory` is "module:name". Nothing but `close` waits.

    Once the parent hangs up or dies, the child has `grace_s` to finish the call that it is in and to run the
    object's `close`, if it has one. Ctrl-C does not reach it, so the parent decides what ends first.
    """

    def __init__(
        self,
        factory: str,
        *arguments: object,
        grace_s: float = 0,
        low_priority: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._grace_s = grace_s
        self._outbox = SimpleQueue[bytes | None]()
        self._outbox.put(pickle.dumps((sys.path, grace_s, low_priority)))
        self._outbox.put(pickle.dumps((factory, arguments)))
        self._pending = deque[Future[Any]]()
        self._lock = threading.Lock()
        self._silent = False
        python, variables = sys.executable, {**os.environ, **(environment or {})}
        if sys.platform == "win32" and sys.prefix != sys.base_prefix:
            # There, a virtual environment's python.exe only starts the real one, whose pid would differ.
            python, variables["__PYVENV_LAUNCHER__"] = vars(sys)["_base_executable"], sys.executable
        self.process = subprocess.Popen(
            [python, "-P", "-c", f"from {__name__} import serve_parent; serve_parent()", factory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._threads = [
            threading.Thread(target=work, name=factory, daemon=True) for work in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    def call(self, method: str, *arguments: object) -> Future[Any]:
        """Calls run in turn. The future gives the result, or raises the child's error or ChildEndedError."""
        message, future = pickle.dumps((method, arguments)), Future[Any]()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._silent:
                future.set_exception(self._ended())
            else:
                self._pending.append(future)
                self._outbox.put(message)
        return future

    def hang_up(self) -> None:
        """Tells the child to end. The call that it is in may still answer."""
        self._outbox.put(None)

    def close(self) -> None:
        """Hangs up, waits for at most `grace_s`, and kills."""
        self.hang_up()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self._grace_s)
        finally:
            self.process.kill()
            self.process.wait()
        for thread in self._threads:
            thread.join(5)  # a process that it forked may hold the pipes open

    def _write(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:
            for message in iter(self._outbox.get, None):
                _send(pipe, message)

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            for message in _messages(pipe):
                future = self._pending.popleft()
                try:
                    result, error = pickle.loads(message)
                except Exception as unreadable:
                    result, error = None, unreadable
                future.set_exception(error) if error else future.set_result(result)
        self.process.wait()
        self.hang_up()
        with self._lock:
            self._silent = True
        while self._pending:
            self._pending.popleft().set_exception(self._ended())

    def _ended(self) -> ChildEndedError:
        return ChildEndedError(f"its process died (exit code {self.process.returncode})")


def yield_processor() -> None:
    """Let a recording go first."""
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", None) or min(19, process.nice() + 10))


def serve_parent() -> None:
    """The child's side."""
    # Whatever it prints or reads from now on cannot disturb the pipes.
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    messages = _messages(calls)
    if not (settings := next(messages, None)):
        return
    sys.path[:], grace_s, low_priority = pickle.loads(settings)
    if low_priority:
        yield_processor()
    inbox = SimpleQueue[bytes | None]()

    def follow_parent() -> None:
        for message in messages:
            inbox.put(message)
        parent_gone.set()
        inbox.put(None)
        time.sleep(grace_s)
        os._exit(1)

    threading.Thread(target=follow_parent, name="parent", daemon=True).start()
    if recipe := inbox.get():
        _answer_calls(recipe, inbox, replies)


def _answer_calls(recipe: bytes, inbox: SimpleQueue[bytes | None], replies: IO[bytes]) -> None:
    target: Any = None
    try:
        while (message := inbox.get()) and not parent_gone.is_set():
            try:
                if target is None:
                    factory, arguments = pickle.loads(recipe)
                    module, name = factory.split(":")
                    target = getattr(import_module(module), name)(*arguments)
                method, arguments = pickle.loads(message)
                reply = pickle.dumps((getattr(target, method)(*arguments), None))
            except Exception as error:
                reply = pickle.dumps((None, _portable(error)))
            with suppress(OSError):
                _send(replies, reply)
    finally:
        with suppress(OSError):
            replies.close()
        if close := getattr(target, "close", None):
            close()


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    if not isinstance(error, CsirigError):
        copy.add_note("".join(traceback.format_exception(error)))
    return copy


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)  # once more, so that a message is read whole before any import that it needs
    pipe.flush()


def _messages(pipe: IO[bytes]) -> Generator[bytes]:
    with suppress(EOFError, OSError, pickle.UnpicklingError):  # its writer died, perhaps in mid-message
        while True:
            yield pickle.load(pipe)
