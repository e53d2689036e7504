"""The one clock that deadlines, waits and time stamps use. A test can put a simulated one in its place."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Protocol

_SHORTEST_SLEEP_NS = 50_000  # waking up takes longer than this, and far longer on a busy computer
_ALIGNING_NS = 35_000_000  # two of Windows' ticks
_MAX_LEAD_NS = 100_000_000


class Clock(Protocol):
    def monotonic_ns(self) -> int: ...

    def time_ns(self) -> int: ...

    def sleep(self, duration_s: float, /) -> None: ...


class RefinedCounter:
    """Follows a coarse counter, and fills in the time between its ticks from a fine one.

    The fine one alone would not do: plug-ins compare our deadlines with `time.monotonic_ns()`.
    """

    def __init__(self, coarse_ns: Callable[[], int], fine_ns: Callable[[], int]) -> None:
        self._coarse_ns, self._fine_ns = coarse_ns, fine_ns
        self._lock = threading.Lock()
        self._offset_ns = coarse_ns() - fine_ns()
        began_ns = fine_ns()
        while fine_ns() - began_ns < _ALIGNING_NS:  # a reading just after a tick shows the true offset
            self()

    def __call__(self) -> int:
        with self._lock:
            earliest_ns, fine_ns = self._coarse_ns(), self._fine_ns()
            # The two may come from different crystals.
            now_ns = min(max(fine_ns + self._offset_ns, earliest_ns), self._coarse_ns() + _MAX_LEAD_NS)
            self._offset_ns = now_ns - fine_ns
            return now_ns


class SystemClock:
    """The computer's own. On Windows, Python before 3.13 reads clocks that tick only every 15.6 ms."""

    sleep = staticmethod(time.sleep)
    if sys.platform == "win32" and sys.version_info < (3, 13):
        monotonic_ns = RefinedCounter(time.monotonic_ns, time.perf_counter_ns)

        def time_ns(self) -> int:
            since_1601 = ctypes.c_int64()  # in units of 100 ns
            ctypes.windll.kernel32.GetSystemTimePreciseAsFileTime(ctypes.byref(since_1601))
            return (since_1601.value - 116_444_736_000_000_000) * 100
    else:
        monotonic_ns = staticmethod(time.monotonic_ns)
        time_ns = staticmethod(time.time_ns)


_clock: Clock = SystemClock()


def current() -> Clock:
    """To hand to a child process."""
    return _clock


@contextmanager
def using(clock: Clock) -> Generator[None]:
    """Replaces the clock of this whole process."""
    global _clock
    before, _clock = _clock, clock
    try:
        yield
    finally:
        _clock = before


def monotonic_ns() -> int:
    return _clock.monotonic_ns()


def monotonic() -> float:
    """In seconds."""
    return _clock.monotonic_ns() / 1e9


def time_ns() -> int:
    """UTC, since 1970. It may step."""
    return _clock.time_ns()


def utc_s() -> float:
    return _clock.time_ns() / 1e9


def sleep(duration_s: float) -> None:
    _clock.sleep(duration_s)


def sleep_until(deadline_ns: int) -> None:
    """Until that `monotonic_ns`."""
    while (left_ns := deadline_ns - monotonic_ns()) > 0:
        if left_ns > _SHORTEST_SLEEP_NS:
            sleep(left_ns / 1e9)
