"""Where a table's antenna truly is, in table coordinates. The board only knows the steps that it sent."""

import math
import random
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ....common.arrays import XY
from .spec import TwinTableSpec
from .stroke import Stroke

PULL_OFF_MM = 5.0  # from the switches to table (0, 0)
OVERTRAVEL_MM = 8.0  # from each end of the travel to the frame
REMEMBERED_STROKES = 64


class Leg(NamedTuple):
    stroke: Stroke
    motor_mm: XY  # at its start
    belt_mm: XY  # likewise: the motor's position plus the play that is taken up
    powered: XY = (1, 1)  # 0 for a motor that does not turn


class Carriage:
    def __init__(self, spec: TwinTableSpec, scatter: random.Random) -> None:
        self._spec = spec
        self._scatter = scatter
        self.homings = 0
        self.watch: Callable[[XY], None] | None = None  # told each end of each straight move
        self._closed = ""
        self.powered: XY = (1, 1)
        self.pulls: list[tuple[XY, float, XY]] = []  # a spot, its radius, and how far the mast bends there
        self.switch_mm = spec.backlash_mm - PULL_OFF_MM  # that much of the pull-off moves nothing
        start_mm = spec.start_mm or ((5.0, 3.5) if spec.homing == "switches" else (0.0, 0.0))
        self._legs = deque([Leg(Stroke(0, (0, 0), 1, 1), start_mm, start_mm)], REMEMBERED_STROKES)
        self._slips = deque([(-math.inf, 0.0, 0.0)], REMEMBERED_STROKES)  # since when, and the net slip

    def _driven_mm(self, leg: Leg, time_s: float) -> tuple[XY, XY]:
        """The motor, and the belt, which follows it at once outwards and after the backlash inwards."""
        (dx, dy), play_mm = leg.stroke.shift_mm(time_s), self._spec.backlash_mm
        x, y = leg.motor_mm[0] + dx * leg.powered[0], leg.motor_mm[1] + dy * leg.powered[1]
        return (x, y), (min(max(leg.belt_mm[0], x), x + play_mm), min(max(leg.belt_mm[1], y), y + play_mm))

    def follow(self, stroke: Stroke) -> None:
        start_mm = self._driven_mm(self._legs[-1], stroke.phases[0].start_s)
        self._legs.append(Leg(stroke, *start_mm, self.powered))
        self._tell_watch(stroke.phases[0].start_s)

    def _tell_watch(self, time_s: float) -> None:
        if self.watch:
            self.watch(self.steady_mm(time_s))

    def slip(self, time_s: float, x_mm: float, y_mm: float) -> None:
        _, net_x_mm, net_y_mm = self._slips[-1]
        self._slips.append((time_s, net_x_mm + x_mm, net_y_mm + y_mm))

    def unbounded_mm(self, time_s: float) -> XY:
        leg = next(
            (leg for leg in reversed(self._legs) if leg.stroke.phases[0].start_s <= time_s), self._legs[0]
        )
        _, x_mm, y_mm = next((slip for slip in reversed(self._slips) if slip[0] <= time_s), self._slips[0])
        belt_mm = self._driven_mm(leg, time_s)[1]
        return belt_mm[0] + x_mm, belt_mm[1] + y_mm

    def steady_mm(self, time_s: float) -> XY:
        """Without lag and ringing."""
        (x_mm, y_mm), (x_travel_mm, y_travel_mm) = self.unbounded_mm(time_s), self._spec.travel_mm
        return (
            min(max(x_mm, -OVERTRAVEL_MM), x_travel_mm + OVERTRAVEL_MM),
            min(max(y_mm, -OVERTRAVEL_MM), y_travel_mm + OVERTRAVEL_MM),
        )

    def place(self, time_s: float, at_mm: XY) -> None:
        now_mm = self.unbounded_mm(time_s)
        if now_mm != at_mm:
            self.slip(time_s, at_mm[0] - now_mm[0], at_mm[1] - now_mm[1])

    def come_to_rest(self, time_s: float) -> None:
        """Steps made against the frame are lost."""
        self.place(time_s, self.steady_mm(time_s))
        self._tell_watch(time_s)

    def finish_homing(self, time_s: float) -> None:
        self.homings += 1
        motor_mm = self._driven_mm(self._legs[-1], time_s)[0]  # the pull-off has taken up the play
        self._legs.append(Leg(Stroke(time_s, (0, 0), 1, 1), motor_mm, motor_mm))
        scatter_mm = self._spec.homing_scatter_mm
        self.place(time_s, (self._scatter.gauss(0, scatter_mm), self._scatter.gauss(0, scatter_mm)))

    def closed_switches(self, time_s: float) -> str:
        if self._spec.homing == "manual":
            return ""
        self._closed = "".join(
            axis
            for axis, at_mm in zip("XY", self.steady_mm(time_s), strict=True)
            if at_mm <= self.switch_mm + self._spec.switch_hysteresis_mm * (axis in self._closed)
        )
        return self._closed

    def pulled_mm(self, at_mm: XY) -> XY:
        """Where the antenna is when the carriage is there. The switches feel nothing of it."""
        for spot_mm, radius_mm, (x_mm, y_mm) in self.pulls:
            if math.dist(at_mm, spot_mm) <= radius_mm:
                return at_mm[0] + x_mm, at_mm[1] + y_mm
        return at_mm

    def swaying_mm(self, time_s: float) -> XY:
        """With the belt's lag, and the antenna's response to each recent change of acceleration."""
        time_s -= self._spec.belt_lag_s
        x_mm, y_mm = self.steady_mm(time_s)
        natural = 2 * math.pi * self._spec.ringing_hz
        decay = natural * self._spec.ringing_damping
        ringing = math.sqrt(natural**2 - decay**2)
        for leg in reversed(self._legs):
            if decay * (time_s - leg.stroke.end_s) > 12:
                break
            sway_mm = before_mm_s2 = 0.0
            for phase in leg.stroke.phases:
                if (age_s := time_s - phase.start_s) < 0:
                    break
                swing = math.cos(ringing * age_s) + decay / ringing * math.sin(ringing * age_s)
                step_mm = (phase.acceleration_mm_s2 - before_mm_s2) / natural**2
                sway_mm -= step_mm * (1 - math.exp(-decay * age_s) * swing)
                before_mm_s2 = phase.acceleration_mm_s2
            x_mm += sway_mm * leg.stroke.heading[0] * leg.powered[0]
            y_mm += sway_mm * leg.stroke.heading[1] * leg.powered[1]
        return x_mm, y_mm
