"""Measuring with the limit switches, by creeping up to them.

Where they close now shows the net slip since homing, which homing itself would erase. Where they open again
shows the play of each axis.
"""

import math
from collections.abc import Callable

from ...common.arrays import XY

TOO_FAR_MM: XY = (math.inf, math.inf)
CREEP_PAST_MM = 5.0
APPROACH_MM = 50.0  # within this of home, a slipped carriage may already be at a switch
APPROACH_STEP_MM = 2.5  # less than a switch may be pushed
COARSE_MM = 0.5
FINE_MM = 0.05
BACK_OFF_MM = 2.0  # more than a switch's hysteresis


class SwitchGauge:
    def __init__(self, closed_at: Callable[[XY], str], pull_off_mm: float, resolution_mm: float) -> None:
        """`closed_at` goes to a place, and gives the letters of the switches that are closed there."""
        self._closed_at, self._pull_off_mm = closed_at, pull_off_mm
        self._fine_mm = max(FINE_MM, resolution_mm)

    def slip_mm(self, here_mm: XY) -> XY:
        """The carriage minus its counter, ending at (0, 0). Or TOO_FAR_MM, ending where it began."""
        return self._each_axis(
            here_mm, lambda _, closes_mm: -self._pull_off_mm - closes_mm - self._fine_mm / 2
        )

    def play_mm(self, here_mm: XY) -> XY:
        """Backlash plus the switch's hysteresis, to the next fine step above. It ends as `slip_mm` does."""

        def opens_after_mm(axis: str, closes_mm: float) -> float:
            for count in range(1, int(CREEP_PAST_MM / self._fine_mm)):
                if not self._is_closed(axis, closes_mm + count * self._fine_mm):
                    return count * self._fine_mm
            return math.inf

        return self._each_axis(here_mm, opens_after_mm)

    def _each_axis(self, here_mm: XY, reading: Callable[[str, float], float]) -> XY:
        readings_mm: list[float] = []
        for axis in "XY" if self._approach(here_mm) else "":
            closes_mm = self._closing_point_mm(axis)
            if closes_mm is None or math.isinf(reading_mm := reading(axis, closes_mm)):
                break
            readings_mm.append(reading_mm)
            self._closed_at((0, 0))
        if len(readings_mm) < 2:
            self._closed_at(here_mm)
            return TOO_FAR_MM
        return readings_mm[0], readings_mm[1]

    def _approach(self, here_mm: XY) -> bool:
        """Towards (0, 0) in short steps. False if a switch closes on the way."""
        away_mm = max(here_mm)
        for count in range(math.ceil(min(away_mm, APPROACH_MM) / APPROACH_STEP_MM) - 1, 0, -1):
            share = count * APPROACH_STEP_MM / away_mm
            closed = self._closed_at((share * here_mm[0], share * here_mm[1]))
            if "X" in closed or "Y" in closed:
                return False
        return True

    def _is_closed(self, axis: str, at_mm: float) -> bool:
        return axis in self._closed_at((at_mm, 0) if axis == "X" else (0, at_mm))

    def _closing_point_mm(self, axis: str) -> float | None:
        start_mm = CREEP_PAST_MM if self._is_closed(axis, 0) else 0
        near_mm = self._creep(axis, start_mm, -self._pull_off_mm - CREEP_PAST_MM, COARSE_MM)
        if near_mm is None:
            return None
        self._is_closed(axis, near_mm + BACK_OFF_MM)  # homing met the switch from this side too
        return self._creep(axis, near_mm + COARSE_MM + self._fine_mm, near_mm - COARSE_MM, self._fine_mm)

    def _creep(self, axis: str, start_mm: float, end_mm: float, step_mm: float) -> float | None:
        for count in range(int((start_mm - end_mm) / step_mm) + 1):
            if self._is_closed(axis, at_mm := start_mm - count * step_mm):
                return at_mm if count else None
        return None
