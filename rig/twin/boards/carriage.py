"""Where a table's antenna truly is, on each of its axes. The board only knows the steps that it sent."""

import math
import random
from collections import deque
from collections.abc import Callable
from operator import add, sub
from typing import NamedTuple

from ....common.arrays import Place
from .spec import TwinTableSpec
from .stroke import Stroke

PULL_OFF_MM = 5.0  # from the switches to the table's zero
OVERTRAVEL_MM = 8.0  # from each end of the travel to the frame
POWER_ON_MM = (5.0, 3.5, 2.0, 4.0)
CABLE_SLACK_DEG = 0.1
REMEMBERED_STROKES = 64


class Leg(NamedTuple):
    stroke: Stroke
    motor_mm: Place  # at its start
    belt_mm: Place  # likewise: the motor's position plus the play that is taken up
    heading: list[float]  # the stroke's, but 0 for a motor that does not turn


class Carriage:
    def __init__(self, spec: TwinTableSpec, scatter: random.Random) -> None:
        self._spec, self._scatter = spec, scatter
        self.axes = axes = spec.axes()
        self.zero: Place = (0.0,) * len(axes)
        self.homings = 0
        self.watch: Callable[[Place], None] | None = None  # told each end of each straight move
        self.misuses: list[str] = []  # what would have harmed a real table
        self._closed = ""
        self.powered = [True] * len(axes)
        self.pulls: list[
            tuple[Place, float, Place]
        ] = []  # a spot, its radius, and how far the mast bends there
        self._play_mm = [axis.backlash_mm for axis in axes]
        self.switch_mm = [
            play - PULL_OFF_MM for play in self._play_mm
        ]  # that much of the pull-off moves nothing
        self._frame_mm = [  # nothing stops a turntable
            (-math.inf, math.inf)
            if axis.name == "angle"
            else (-OVERTRAVEL_MM, axis.travel_mm + OVERTRAVEL_MM)
            for axis in axes
        ]
        start_mm = spec.start_mm or (POWER_ON_MM[: len(axes)] if spec.homing == "switches" else self.zero)
        self._legs = deque([self._rest(0, start_mm)], REMEMBERED_STROKES)
        self._slips = deque([(-math.inf, self.zero)], REMEMBERED_STROKES)  # since when, and the net slip
        self._slip_when_homed_mm = self.zero

    def _rest(self, time_s: float, at_mm: Place) -> Leg:
        return Leg(Stroke(time_s, self.zero, 1, 1), at_mm, at_mm, list(self.zero))

    def _driven_mm(self, leg: Leg, time_s: float) -> tuple[Place, Place]:
        """The motor, and the belt, which follows it at once outwards and after the backlash inwards."""
        covered_mm = leg.stroke.progress(time_s)[0]
        motors_mm: list[float] = []
        belts_mm: list[float] = []
        for axis, belt_mm in enumerate(leg.belt_mm):
            motor_mm = leg.motor_mm[axis] + leg.heading[axis] * covered_mm
            slack_mm = motor_mm + self._play_mm[axis]
            motors_mm.append(motor_mm)
            belts_mm.append(motor_mm if belt_mm < motor_mm else slack_mm if belt_mm > slack_mm else belt_mm)
        return tuple(motors_mm), tuple(belts_mm)

    def follow(self, stroke: Stroke) -> None:
        start_mm = self._driven_mm(self._legs[-1], stroke.phases[0].start_s)
        heading = [share * powered for share, powered in zip(stroke.heading, self.powered, strict=True)]
        self._legs.append(Leg(stroke, *start_mm, heading))
        self._tell_watch(stroke.phases[0].start_s)

    def _tell_watch(self, time_s: float) -> None:
        if self.watch:
            self.watch(self.steady_mm(time_s))

    def slip(self, time_s: float, *by_mm: float) -> None:
        self._slips.append((time_s, tuple(map(add, self._slips[-1][1], by_mm))))

    def unbounded_mm(self, time_s: float) -> Place:
        leg, slip_mm = self._legs[0], self._slips[0][1]
        for leg in reversed(self._legs):
            if leg.stroke.phases[0].start_s <= time_s:
                break
        for since_s, slip_mm in reversed(self._slips):  # noqa: B007
            if since_s <= time_s:
                break
        return tuple(map(add, self._driven_mm(leg, time_s)[1], slip_mm))

    def steady_mm(self, time_s: float) -> Place:
        """Without lag and ringing."""
        ranges = zip(self.unbounded_mm(time_s), self._frame_mm, strict=True)
        return tuple([low if mm < low else high if mm > high else mm for mm, (low, high) in ranges])

    def place(self, time_s: float, at_mm: Place) -> None:
        now_mm = self.unbounded_mm(time_s)
        if now_mm != at_mm:
            self.slip(time_s, *map(sub, at_mm, now_mm))

    def come_to_rest(self, time_s: float) -> None:
        """Steps made against the frame are lost."""
        self.place(time_s, at_mm := self.steady_mm(time_s))
        self._tell_watch(time_s)
        if self._spec.travel_deg:
            self._mind_cable(at_mm[-1], self._spec.travel_deg)

    def _mind_cable(self, angle_deg: float, travel_deg: float) -> None:
        """A slip since the last homing is excused, if it is small, and so is a search for the switch."""
        slipped_deg = abs(self._slips[-1][1][-1] - self._slip_when_homed_mm[-1])
        spare_deg = CABLE_SLACK_DEG + self._play_mm[-1] + min(slipped_deg, OVERTRAVEL_MM)
        least_deg = -OVERTRAVEL_MM if self._spec.homing == "switches" else 0
        if not least_deg - spare_deg <= angle_deg <= travel_deg + spare_deg:
            self.misuses.append(f"wound to {angle_deg:.2f} degrees, past its travel of {travel_deg:g}")

    def finish_homing(self, time_s: float, letters: str) -> None:
        self.homings += 1
        homed = [axis.letter in letters for axis in self.axes]
        motor_mm, belt_mm = self._driven_mm(self._legs[-1], time_s)
        # The pull-off has taken up the play.
        belt_mm = tuple(motor_mm[axis] if homed[axis] else mm for axis, mm in enumerate(belt_mm))
        self._legs.append(self._rest(time_s, motor_mm)._replace(belt_mm=belt_mm))
        scatter_mm, homes_mm = self._spec.homing_scatter_mm, self.homes_mm(time_s)
        axes = zip(homed, homes_mm, self.steady_mm(time_s), strict=True)
        self.place(
            time_s,
            tuple(self._scatter.gauss(home_mm, scatter_mm) if moved else mm for moved, home_mm, mm in axes),
        )
        self._slip_when_homed_mm = self._slips[-1][1]

    def homes_mm(self, time_s: float) -> Place:
        """Where homing from here ends: a turn too far, if a platter's switch is about to close again."""
        if not self._spec.travel_deg or self._spec.switch_closes_once:
            return self.zero
        turns = (self.steady_mm(time_s)[-1] - self.switch_mm[-1] + self._spec.cam_deg) // 360
        return (*self.zero[1:], 360 * turns)

    def closed_switches(self, time_s: float) -> str:
        if self._spec.homing == "manual":
            return ""
        from_home_mm = map(sub, self.steady_mm(time_s), self.homes_mm(time_s))
        closed = [
            axis.letter
            for axis, at_mm, switch_mm in zip(self.axes, from_home_mm, self.switch_mm, strict=True)
            if at_mm <= switch_mm + self._spec.switch_hysteresis_mm * (axis.letter in self._closed)
        ]
        self._closed = "".join(closed)
        return self._closed

    def pulled_mm(self, at_mm: Place) -> Place:
        """Where the antenna is when the carriage is there. The switches feel nothing of it."""
        for spot_mm, radius_mm, bend_mm in self.pulls:
            if math.dist(at_mm, spot_mm) <= radius_mm:
                return tuple(map(add, at_mm, bend_mm))
        return at_mm

    def swaying_mm(self, time_s: float) -> Place:
        """With the belt's lag, and the antenna's response to each recent change of acceleration."""
        time_s -= self._spec.belt_lag_s
        at_mm = list(self.steady_mm(time_s))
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
            for axis, share in enumerate(leg.heading):
                at_mm[axis] += sway_mm * share
        return tuple(at_mm)
