"""A board's planner and step counters, in machine coordinates, driving a carriage."""

import math
from collections import deque
from collections.abc import Iterable
from operator import add, mul, sub

from ....common.arrays import Place
from .carriage import Carriage
from .firmware import Firmware
from .spec import TwinTableSpec
from .stroke import Stroke

PLANNER_SLOTS = 15


class Steppers:
    """Every move starts and ends at rest: corners are not blended. Only wired axes are counted."""

    def __init__(self, spec: TwinTableSpec, firmware: Firmware, carriage: Carriage) -> None:
        self._firmware, self._carriage = firmware, carriage
        self._clock_rate = 1 + spec.clock_error_ppm / 1e6
        # The other firmwares convert the feed.
        self._feeds_motors = spec.corexy and spec.dialect == "grbl" and len(spec.travel_mm) > 1
        self._has_switches = spec.homing == "switches"
        self.outwards = [  # the sign of the board's steps along each axis's travel
            -1 if axis.switch_is_positive and (firmware.settings[22] or axis.name == "z") else 1
            for axis in carriage.axes
        ]
        self._true_per_mm = [
            sign * axis.steps_per_mm for sign, axis in zip(self.outwards, carriage.axes, strict=True)
        ]
        self.queue: deque[tuple[Place, float]] = deque()  # targets and speeds; the first may be under way
        self.stroke: Stroke | None = None
        self._steps = [0] * len(carriage.axes)  # at the start of the stroke

    def _steps_for(self, at_mm: Place) -> list[int]:
        return [round(steps) for steps in map(mul, at_mm, self._firmware.each(100))]

    def _mm_for(self, steps: Iterable[int]) -> list[float]:
        return [count / per_mm for count, per_mm in zip(steps, self._firmware.each(100), strict=False)]

    def _steps_at(self, time_s: float) -> list[int]:
        if not self.stroke:
            return self._steps
        covered_mm, axes = (
            self.stroke.progress(time_s)[0],
            zip(self.stroke.heading, self._true_per_mm, strict=True),
        )
        return list(map(add, self._steps, [round(share * covered_mm * per_mm) for share, per_mm in axes]))

    def position_mm(self, time_s: float) -> Place:
        return tuple(self._mm_for(self._steps_at(time_s)))

    def set_position(self, at_mm: Place) -> None:
        self._steps = self._steps_for(at_mm)

    def start(self, time_s: float, target_mm: Place, speed_mm_s: float) -> Stroke:
        each = self._firmware.each
        steps: list[int] = list(map(sub, self._steps_for(target_mm), self._steps))
        believed_mm = self._mm_for(map(abs, steps))
        length_mm, acceleration_mm_s2 = math.hypot(*believed_mm), math.inf
        if self._feeds_motors:  # each motor turns by x + y or x - y
            believed_mm[:2] = self._mm_for((abs(steps[0] + steps[1]), abs(steps[0] - steps[1])))
            speed_mm_s /= math.sqrt(2 - (math.hypot(*believed_mm[2:]) / (length_mm or 1)) ** 2)
        for along_mm, rate_mm_min, most_mm_s2 in zip(believed_mm, each(110), each(120), strict=True):
            if along_mm:
                speed_mm_s = min(speed_mm_s, rate_mm_min / 60 * length_mm / along_mm)
                acceleration_mm_s2 = min(acceleration_mm_s2, most_mm_s2 * length_mm / along_mm)
        shift_mm = tuple(
            [count * (1 / per_mm) for count, per_mm in zip(steps, self._true_per_mm, strict=True)]
        )
        if length_mm:
            scale = math.hypot(*shift_mm) / length_mm  # 1, unless the board has the wrong steps/mm
            rate = self._clock_rate
            self.stroke = Stroke(
                time_s, shift_mm, speed_mm_s * scale * rate, acceleration_mm_s2 * scale * rate**2
            )
        else:
            self.stroke = Stroke(time_s, self._carriage.zero, 1, 1)
        self._carriage.follow(self.stroke)
        return self.stroke

    def switch_closes_s(self, time_s: float) -> float:
        """When the stroke that starts now will run into a limit switch."""
        stroke = self.stroke
        if not stroke or not self._has_switches:
            return math.inf
        carriage = self._carriage
        ends_mm = carriage.steady_mm(time_s), carriage.unbounded_mm(stroke.end_s)
        switches_mm = map(add, carriage.switch_mm, carriage.homes_mm(time_s))
        overruns_mm = [
            (to_mm - switch_mm) / heading
            for from_mm, to_mm, switch_mm, heading in zip(*ends_mm, switches_mm, stroke.heading, strict=True)
            if heading < 0 and to_mm < switch_mm < from_mm
        ]
        if not overruns_mm:
            return math.inf
        return stroke.time_at(max(stroke.phases[-1].covered_mm - max(overruns_mm), 0))

    def halt(self, time_s: float) -> None:
        """End the stroke here, whether or not it has run its course."""
        if self.stroke:
            self.stroke.cut(time_s, gently=False)
            self._steps, self.stroke = self._steps_at(time_s), None
            self._carriage.come_to_rest(time_s)
