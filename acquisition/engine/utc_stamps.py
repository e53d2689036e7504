"""UTC for samples, from a computer whose clock may be set while it records."""

from collections.abc import Callable

from ...common import clock

STEP_NS = 500_000_000  # slewing moves a clock by far less between two samples


class UtcStamps:
    """Follows the computer's clock, but never backwards: samples keep their order in time.

    A step forwards is followed, since it may be time that the computer spent asleep.
    """

    def __init__(self, wall_ns: Callable[[], int], on_step: Callable[[str], None]) -> None:
        self._wall_ns, self._on_step = wall_ns, on_step
        self._offset_ns = self._read_offset_ns()
        self._ahead_ns = 0  # of the computer's clock

    def at(self, monotonic_ns: int) -> int:
        offset_ns = self._read_offset_ns()
        if abs(step_ns := offset_ns - self._offset_ns) > STEP_NS:
            self._ahead_ns = max(self._ahead_ns - step_ns, 0)
            result = f"stay {self._ahead_ns / 1e9:.1f} s ahead of it" if self._ahead_ns else "follow it"
            self._on_step(f"the computer's clock stepped by {step_ns / 1e9:+.1f} s; samples' times {result}")
        self._offset_ns = offset_ns
        return monotonic_ns + offset_ns + self._ahead_ns

    def _read_offset_ns(self) -> int:
        """The quickest of a few readings, in case this thread is held up within one."""
        readings: list[tuple[int, int]] = []
        for _ in range(2):
            before_ns, wall_ns = clock.monotonic_ns(), self._wall_ns()
            readings.append((clock.monotonic_ns() - before_ns, wall_ns - before_ns))
        return min(readings)[1]
