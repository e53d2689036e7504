"""Measuring with the limit switches, by creeping up to them.

Where they close now shows the net slip since homing, which homing itself would erase. Where they open again
shows the play of each axis. A measurement yields during each move, so that all tables creep at once.
"""

import math
from collections.abc import Callable

from ...common.arrays import XY
from ..table import Steps

TOO_FAR_MM: XY = (math.inf, math.inf)
CREEP_PAST_MM = 5.0
APPROACH_MM = 50.0  # within this of home, a slipped carriage may already be at a switch
APPROACH_STEP_MM = 2.5  # less than a switch may be pushed
COARSE_MM = 0.5
FINE_MM = 0.05
BACK_OFF_MM = 2.0  # more than a switch's hysteresis


class SwitchCreep:
    def __init__(
        self, closed_at: Callable[[XY], Steps[str]], pull_off_mm: float, resolution_mm: float
    ) -> None:
        """`closed_at` goes to a place, and gives the letters of the switches that are closed there."""
        self._closed_at, self._pull_off_mm = closed_at, pull_off_mm
        self._fine_mm = max(FINE_MM, resolution_mm)

    def measure_mm(self, here_mm: XY, *, play: bool) -> Steps[XY]:
        """The carriage minus its counter; or with `play`, backlash plus the switch's hysteresis.

        It ends at (0, 0), or else gives TOO_FAR_MM and ends where it began.
        """
        readings_mm: list[float] = []
        for axis in "XY" if (yield from self._approach(here_mm)) else "":
            if (closes_mm := (yield from self._closing_point_mm(axis))) is None:
                break
            slip_mm = -self._pull_off_mm - closes_mm - self._fine_mm / 2
            if (reading_mm := (yield from self._play_mm(axis, closes_mm)) if play else slip_mm) is None:
                break
            readings_mm.append(reading_mm)
            yield from self._closed_at((0, 0))
        if len(readings_mm) < 2:
            yield from self._closed_at(here_mm)
            return TOO_FAR_MM
        return readings_mm[0], readings_mm[1]

    def _approach(self, here_mm: XY) -> Steps[bool]:
        """Towards (0, 0) in short steps. False if a switch closes on the way."""
        away_mm = max(here_mm)
        for count in range(math.ceil(min(away_mm, APPROACH_MM) / APPROACH_STEP_MM) - 1, 0, -1):
            share = count * APPROACH_STEP_MM / away_mm
            closed = yield from self._closed_at((share * here_mm[0], share * here_mm[1]))
            if "X" in closed or "Y" in closed:
                return False
        return True

    def _is_closed(self, axis: str, at_mm: float) -> Steps[bool]:
        return axis in (yield from self._closed_at((at_mm, 0) if axis == "X" else (0, at_mm)))

    def _closing_point_mm(self, axis: str) -> Steps[float | None]:
        start_mm = CREEP_PAST_MM if (yield from self._is_closed(axis, 0)) else 0
        near_mm = yield from self._creep(axis, start_mm, -self._pull_off_mm - CREEP_PAST_MM, COARSE_MM)
        if near_mm is None:
            return None
        yield from self._is_closed(axis, near_mm + BACK_OFF_MM)  # homing met the switch from this side too
        start_mm = near_mm + COARSE_MM + self._fine_mm
        return (yield from self._creep(axis, start_mm, near_mm - COARSE_MM, self._fine_mm))

    def _creep(self, axis: str, start_mm: float, end_mm: float, step_mm: float) -> Steps[float | None]:
        for count in range(int((start_mm - end_mm) / step_mm) + 1):
            if (yield from self._is_closed(axis, at_mm := start_mm - count * step_mm)):
                return at_mm if count else None
        return None

    def _play_mm(self, axis: str, closes_mm: float) -> Steps[float | None]:
        for count in range(1, int(CREEP_PAST_MM / self._fine_mm)):
            if not (yield from self._is_closed(axis, closes_mm + count * self._fine_mm)):
                return count * self._fine_mm
        return None
