"""Measuring with the limit switches, by creeping up to them.

Where they close now shows the net slip since homing, which homing itself would erase. Where they open again
shows the play of each axis. A measurement yields during each move, so that all tables creep at once.
On a turntable, the lengths here are degrees.
"""

import math
from collections.abc import Callable

from ...common.arrays import Place
from ..table import Steps
from .machine import STEPS, Machine

CREEP_PAST_MM = 5.0
APPROACH_MM = 50.0  # within this of home, a slipped carriage may already be at a switch
APPROACH_STEP_MM = 2.5  # less than a switch may be pushed
COARSE_MM = 0.5
FINE_MM = 0.05
FINE_DEG = 0.02
USUAL_STEPS = 2  # fine ones, to each side of where the switch should close
BACK_OFF_MM = 2.0  # more than a switch's hysteresis


class SwitchCreep:
    def __init__(self, closed_at: Callable[[Place], Steps[str]], machine: Machine) -> None:
        """`closed_at` goes to a place, and gives the letters of the switches that are closed there."""
        self._closed_at, self._pull_off_mm = closed_at, machine.number("$27")
        self._letters = machine.link.letters
        axes = zip(self._letters, machine.link.axes, machine.each(STEPS), strict=True)
        self._fine_mm = {
            letter: max(FINE_DEG if axis == "angle" else FINE_MM, 1 / steps) for letter, axis, steps in axes
        }

    def measure_mm(self, here_mm: Place, *, play: bool) -> Steps[Place]:
        """The carriage minus its counter; or with `play`, backlash plus the switch's hysteresis.

        It ends at home, or else gives infinities and ends where it began.
        """
        readings_mm: list[float] = []
        for axis in self._letters if (yield from self._approach(here_mm)) else "":
            if (closes_mm := (yield from self._closing_point_mm(axis))) is None:
                break
            slip_mm = -self._pull_off_mm - closes_mm - self._fine_mm[axis] / 2
            if (reading_mm := (yield from self._play_mm(axis, closes_mm)) if play else slip_mm) is None:
                break
            readings_mm.append(reading_mm)
            yield from self._is_closed(axis, 0)
        if len(readings_mm) < len(here_mm):
            yield from self._closed_at(here_mm)
            return (math.inf,) * len(here_mm)
        return tuple(readings_mm)

    def _approach(self, here_mm: Place) -> Steps[bool]:
        """Towards home in short steps. False if a switch closes on the way."""
        away_mm = max(here_mm)
        for count in range(math.ceil(min(away_mm, APPROACH_MM) / APPROACH_STEP_MM) - 1, 0, -1):
            share = count * APPROACH_STEP_MM / away_mm
            closed = yield from self._closed_at(tuple(share * at_mm for at_mm in here_mm))
            if any(axis in closed for axis in self._letters):
                return False
        return True

    def _is_closed(self, axis: str, at_mm: float) -> Steps[bool]:
        return axis in (yield from self._closed_at(tuple(at_mm if a == axis else 0 for a in self._letters)))

    def _closing_point_mm(self, axis: str) -> Steps[float | None]:
        start_mm = CREEP_PAST_MM if (yield from self._is_closed(axis, 0)) else 0
        if not start_mm and (usual_mm := (yield from self._closing_as_usual_mm(axis))) is not None:
            return usual_mm
        near_mm = yield from self._creep(axis, start_mm, -self._pull_off_mm - CREEP_PAST_MM, COARSE_MM)
        if near_mm is None:
            return None
        yield from self._is_closed(axis, near_mm + BACK_OFF_MM)  # homing met the switch from this side too
        start_mm = near_mm + COARSE_MM + self._fine_mm[axis]
        return (yield from self._creep(axis, start_mm, near_mm - COARSE_MM, self._fine_mm[axis]))

    def _closing_as_usual_mm(self, axis: str) -> Steps[float | None]:
        """Most tables have not slipped, and a few fine steps where homing met the switch show that."""
        fine_mm = self._fine_mm[axis]
        start_mm, end_mm = (-self._pull_off_mm + sign * USUAL_STEPS * fine_mm for sign in (1, -1))
        closes_mm = None
        for at_mm in range(-int(APPROACH_STEP_MM), math.floor(start_mm), -int(APPROACH_STEP_MM)):
            if (yield from self._is_closed(axis, at_mm)):
                break
        else:
            closes_mm = yield from self._creep(axis, start_mm, end_mm, fine_mm)
        if closes_mm is None:
            yield from self._is_closed(axis, 0)
        return closes_mm

    def _creep(self, axis: str, start_mm: float, end_mm: float, step_mm: float) -> Steps[float | None]:
        for count in range(int((start_mm - end_mm) / step_mm) + 1):
            if (yield from self._is_closed(axis, at_mm := start_mm - count * step_mm)):
                return at_mm if count else None
        return None

    def _play_mm(self, axis: str, closes_mm: float) -> Steps[float | None]:
        fine_mm = self._fine_mm[axis]
        for count in range(1, int(CREEP_PAST_MM / fine_mm)):
            if not (yield from self._is_closed(axis, closes_mm + count * fine_mm)):
                return count * fine_mm
        return None
