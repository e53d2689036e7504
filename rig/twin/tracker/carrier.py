"""A person who carries a user, and who walks or waves it as the recorder's context asks.

A state is the antenna's x, y and z, the heading in radians, and the x and y of the person's body.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import interpolate, ndimage

from ....common.arrays import XY, Array
from .spec import TrackerTruth

Motion = Callable[[Array], Array]  # from (times,) since its start to (times, 6)
STEP_S, SPAN_S = 0.04, 400  # a motion is a spline through so much; it then runs backwards
TIMES_S = np.arange(0, SPAN_S, STEP_S)
CHANGE_S = 1.0  # from one motion to the next
ARM_MM = 450
STEPS_HZ, BOB_MM, SURGE_MM, SWAY_MM = 1.8, 18, 10, 15
WAVE_HZ, WAVE_MM = 0.7, 200


def _smoothed(values: Array, over_s: float) -> Array:
    filters: Any = ndimage
    return filters.gaussian_filter1d(values, over_s / STEP_S, axis=0, mode="nearest")


def _motion(states: Array) -> Motion:
    spline: Any = interpolate.CubicSpline(TIMES_S, states)
    end_s = TIMES_S[-1]
    return lambda time_s: spline(end_s - np.abs(end_s - time_s.clip(min=0) % (2 * end_s)))


def _state(antenna: Array, height_mm: Array, heading: Array, body: Array) -> Array:
    """Places on the floor are x + jy."""
    return np.column_stack(
        [np.real(antenna), np.imag(antenna), height_mm, heading, np.real(body), np.imag(body)]
    )


class Carrier:
    def __init__(self, truth: TrackerTruth, seed: Sequence[int]) -> None:
        self._truth, self._rng = truth, np.random.default_rng(seed)
        place, heading = self._anywhere(1), np.array([-np.pi / 2])
        standing = _state(place, np.array([truth.height_mm]), heading, place + 1j * ARM_MM)
        self._motions: list[tuple[float, Motion]] = [(-1e9, lambda time_s: standing.repeat(len(time_s), 0))]
        self._doing: object = None

    def heed(self, context: dict[str, Any], now_s: float) -> None:
        doing = context.get("activity") or context.get("scenario")
        if doing and doing != self._doing:
            self._doing, state = doing, self.states(np.array([now_s]))[0]
            waving = context.get("activity") == "wave"
            motion = self._wave(state) if waving else self._walk(state, context.get("path_mm") or ())
            self._motions = [*self._motions[-2:], (now_s, motion)]

    def states(self, time_s: Array) -> Array:
        """(times, 6), at times on the monotonic clock."""
        states = np.zeros((len(time_s), 6))
        left = np.ones((len(time_s), 1))  # the share that is still to come from earlier motions
        for began_s, motion in reversed(self._motions):
            share = (1 - np.cos(np.pi * ((time_s - began_s) / CHANGE_S).clip(0, 1)))[:, None] / 2
            states += left * share * motion(time_s - began_s)
            if not (left := left * (1 - share)).any():
                break
        return states

    def _anywhere(self, count: int) -> Array:
        return self._rng.uniform(*self._truth.area_mm, (count, 2)) @ np.array([1, 1j])

    def _wandering(self, over_s: float) -> Array:
        """Smooth, with a standard deviation of 1."""
        values = _smoothed(self._rng.normal(size=len(TIMES_S) + 1000), over_s)[500:-500]
        return values / values.std()

    def _walk(self, start: Array, path_mm: Sequence[XY]) -> Motion:
        path = np.array([complex(*corner) for corner in path_mm])
        laps = np.resize(np.append(path, path[-2:0:-1]), 2000) if len(path) else self._anywhere(2000)
        corners = np.append(complex(*start[:2]), laps)
        reached_mm = np.append(0, np.abs(np.diff(corners)).cumsum())
        along_mm = self._truth.speed_mm_s * (TIMES_S.clip(CHANGE_S, SPAN_S - 2 * CHANGE_S) - CHANGE_S)
        place = _smoothed(np.interp(along_mm, reached_mm, corners), 0.15)
        bearings = np.unwrap(np.append(start[3], np.angle(np.diff(corners))))
        heading = _smoothed(bearings[np.searchsorted(reached_mm, along_mm).clip(max=len(laps))], 0.4)
        pace = (np.abs(np.gradient(place, STEP_S)) / 1000).clip(max=1)
        gait = 2 * np.pi * STEPS_HZ * TIMES_S + self._wandering(3)
        ahead = np.exp(1j * heading)
        antenna = place + pace * ahead * (SURGE_MM * np.sin(gait) + 1j * SWAY_MM * np.sin(gait / 2))
        height_mm = self._truth.height_mm + pace * BOB_MM * np.cos(gait) + 15 * self._wandering(4)
        return _motion(_state(antenna, height_mm, heading, place - ARM_MM * ahead))

    def _wave(self, start: Array) -> Motion:
        """From side to side. A hand never retraces its way, and goes out higher than it comes back."""
        wobble_mm = self._truth.wobble_mm
        phase = 2 * np.pi * WAVE_HZ * TIMES_S + 0.7 * self._wandering(1)
        swing = (1 + 0.15 * self._wandering(1)) * np.sin(phase)
        off_the_line_mm = wobble_mm * self._wandering(0.3) + 1j * WAVE_MM * swing
        antenna = complex(*start[:2]) + np.exp(1j * start[3]) * off_the_line_mm
        height_mm = start[2] + wobble_mm * (self._wandering(0.3) + np.cos(phase) / 2)
        body = complex(*start[4:]) + 5 * (self._wandering(1) + 1j * self._wandering(1))
        return _motion(_state(antenna, height_mm, start[3] + 0.2 * swing, body))
