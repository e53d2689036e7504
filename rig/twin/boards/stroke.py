"""One straight move of a table's motors, as phases of constant acceleration."""

import math
from typing import NamedTuple

from ....common.arrays import Place


class Phase(NamedTuple):
    start_s: float
    covered_mm: float
    speed_mm_s: float
    acceleration_mm_s2: float


class Stroke:
    """From rest to rest. The last phase is the rest at its end."""

    def __init__(self, start_s: float, shift_mm: Place, speed_mm_s: float, acceleration_mm_s2: float) -> None:
        length_mm = math.hypot(*shift_mm)
        self.heading = [along_mm / (length_mm or 1) for along_mm in shift_mm]
        self._acceleration_mm_s2 = acceleration_mm_s2
        peak_mm_s = min(speed_mm_s, math.sqrt(length_mm * acceleration_mm_s2))
        ramp_s = peak_mm_s / acceleration_mm_s2
        braking_at_s = start_s + (length_mm / peak_mm_s if length_mm else 0)
        ramp_mm = peak_mm_s * ramp_s / 2
        self.phases = [
            Phase(start_s, 0, 0, acceleration_mm_s2),
            Phase(start_s + ramp_s, ramp_mm, peak_mm_s, 0),
            Phase(braking_at_s, length_mm - ramp_mm, peak_mm_s, -acceleration_mm_s2),
            Phase(braking_at_s + ramp_s, length_mm, 0, 0),
        ]

    @property
    def end_s(self) -> float:
        return self.phases[-1].start_s

    def progress(self, time_s: float) -> tuple[float, float]:
        """The distance covered, and the speed."""
        for start_s, covered_mm, speed_mm_s, acceleration_mm_s2 in reversed(self.phases):
            if (elapsed_s := time_s - start_s) >= 0:
                gained_mm_s = acceleration_mm_s2 * elapsed_s
                return covered_mm + (speed_mm_s + gained_mm_s / 2) * elapsed_s, speed_mm_s + gained_mm_s
        return 0, 0

    def time_at(self, covered_mm: float) -> float:
        phase = next(phase for phase in reversed(self.phases[:-1]) if phase.covered_mm <= covered_mm)
        left_mm = covered_mm - phase.covered_mm
        speed_mm_s = math.sqrt(max(phase.speed_mm_s**2 + 2 * phase.acceleration_mm_s2 * left_mm, 0))
        return phase.start_s + (2 * left_mm / (phase.speed_mm_s + speed_mm_s) if left_mm else 0)

    def cut(self, time_s: float, *, gently: bool) -> None:
        """Brake from `time_s` on, or stop dead."""
        if time_s >= self.end_s:
            return
        covered_mm, speed_mm_s = self.progress(time_s)
        braking_s = speed_mm_s / self._acceleration_mm_s2 if gently else 0
        self.phases = [
            *(phase for phase in self.phases if phase.start_s <= time_s),
            Phase(time_s, covered_mm, speed_mm_s, -self._acceleration_mm_s2),
            Phase(time_s + braking_s, covered_mm + speed_mm_s * braking_s / 2, 0, 0),
        ]
