"""A board's planner and step counters, in machine coordinates, driving a carriage."""

import math
from collections import deque

from ....common.arrays import XY
from .carriage import Carriage
from .firmware import Firmware
from .spec import TwinTableSpec
from .stroke import Stroke

PLANNER_SLOTS = 15


class Steppers:
    """Every move starts and ends at rest: corners are not blended."""

    def __init__(self, spec: TwinTableSpec, firmware: Firmware, carriage: Carriage) -> None:
        self._firmware, self._carriage = firmware, carriage
        self._true_steps_per_mm = spec.steps_per_mm
        self._clock_rate = 1 + spec.clock_error_ppm / 1e6
        self._feeds_motors = spec.corexy and spec.dialect == "grbl"  # the other firmwares convert the feed
        self._has_switches = spec.homing == "switches"
        self.outwards = -1 if firmware.settings[22] and spec.switches == "positive" else 1
        self.queue: deque[tuple[XY, float]] = deque()  # targets and speeds; the first may be under way
        self.stroke: Stroke | None = None
        self._steps = (0, 0)  # at the start of the stroke

    def _steps_for(self, at_mm: XY) -> tuple[int, int]:
        x_per_mm, y_per_mm = self._firmware.pair(100)
        return round(at_mm[0] * x_per_mm), round(at_mm[1] * y_per_mm)

    def _steps_at(self, time_s: float) -> tuple[int, int]:
        if not self.stroke:
            return self._steps
        (x_mm, y_mm), per_mm = self.stroke.shift_mm(time_s), self.outwards * self._true_steps_per_mm
        return self._steps[0] + round(x_mm * per_mm), self._steps[1] + round(y_mm * per_mm)

    def position_mm(self, time_s: float) -> XY:
        (x, y), (x_per_mm, y_per_mm) = self._steps_at(time_s), self._firmware.pair(100)
        return x / x_per_mm, y / y_per_mm

    def set_position(self, at_mm: XY) -> None:
        self._steps = self._steps_for(at_mm)

    def start(self, time_s: float, target_mm: XY, speed_mm_s: float) -> Stroke:
        settings, (x, y) = self._firmware.settings, self._steps_for(target_mm)
        dx, dy = x - self._steps[0], y - self._steps[1]
        believed_mm = abs(dx) / settings[100], abs(dy) / settings[101]
        length_mm, acceleration_mm_s2 = math.hypot(*believed_mm), math.inf
        if self._feeds_motors:  # each motor turns by x + y or x - y
            speed_mm_s /= math.sqrt(2)
            believed_mm = abs(dx + dy) / settings[100], abs(dx - dy) / settings[101]
        for axis, along_mm in enumerate(believed_mm):
            if along_mm:
                speed_mm_s = min(speed_mm_s, settings[110 + axis] / 60 * length_mm / along_mm)
                acceleration_mm_s2 = min(acceleration_mm_s2, settings[120 + axis] * length_mm / along_mm)
        per_step_mm = self.outwards / self._true_steps_per_mm
        shift_mm = dx * per_step_mm, dy * per_step_mm
        if length_mm:
            scale = math.hypot(*shift_mm) / length_mm  # 1, unless the board has the wrong steps/mm
            rate = self._clock_rate
            self.stroke = Stroke(
                time_s, shift_mm, speed_mm_s * scale * rate, acceleration_mm_s2 * scale * rate**2
            )
        else:
            self.stroke = Stroke(time_s, (0, 0), 1, 1)
        self._carriage.follow(self.stroke)
        return self.stroke

    def switch_closes_s(self, time_s: float) -> float:
        """When the stroke that starts now will run into a limit switch."""
        stroke = self.stroke
        if not stroke or not self._has_switches:
            return math.inf
        carriage = self._carriage
        axes = zip(
            carriage.steady_mm(time_s), carriage.unbounded_mm(stroke.end_s), stroke.heading, strict=True
        )
        overruns_mm = [
            (to_mm - carriage.switch_mm) / heading
            for from_mm, to_mm, heading in axes
            if heading < 0 and to_mm < carriage.switch_mm < from_mm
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
