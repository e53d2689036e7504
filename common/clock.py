"""The one clock that deadlines, waits and time stamps use. A test can put a simulated one in its place."""

import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Protocol

_SHORTEST_SLEEP_NS = 50_000  # waking up takes longer than this, and far longer on a busy computer


class Clock(Protocol):
    def monotonic_ns(self) -> int: ...

    def time_ns(self) -> int: ...

    def sleep(self, duration_s: float, /) -> None: ...


_clock: Clock = time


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


def sleep(duration_s: float) -> None:
    _clock.sleep(duration_s)


def sleep_until(deadline_ns: int) -> None:
    """Until that `monotonic_ns`."""
    while (left_ns := deadline_ns - monotonic_ns()) > 0:
        if left_ns > _SHORTEST_SLEEP_NS:
            sleep(left_ns / 1e9)
