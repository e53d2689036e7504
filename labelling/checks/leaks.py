"""Does a user's slot hold another user's pilot?

No station keeps its users wholly apart. When a transmitter is off, its slot holds a faint copy of another's
channel. That copy is no noise, repeats on a retake and follows a table, so no other check objects to it.
"""

import math

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Band, squared

WEAKER = 10 ** (-8 / 10)  # than the user usually is, and than the other user
LEAST_VALUES = 8  # fewer are alike by chance
ALIKE = 0.9  # share of the power that the copy must hold, where the noise is unknown
LEAST_RESIDUAL = 1e-3  # share of the power
MANY_ANTENNAS = 16  # on which two users' channels are never copies by chance
LEVEL_MEMORY = 20  # captures


class LeakCheck:
    def __init__(self, band: Band, users: Array) -> None:
        self._band, self._users = band, users
        self._usual_power = np.zeros(len(users))

    def forget_level(self, index: int) -> None:
        """That user's slot has proved to be its own, however faint."""
        self._usual_power[index] = 0

    def leaked(self, raw: Array) -> list[int]:
        """Which of the users, by their index, hold a copy. `raw` is (all users, antennas, subcarriers)."""
        flat = raw.reshape(len(raw), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            power = np.vecdot(flat, flat).real.astype(float)
        power[~np.isfinite(power)] = 0
        own = power[self._users]
        fallen = own < WEAKER * self._usual_power
        self._usual_power = np.where(self._usual_power > 0, self._usual_power, own)
        self._usual_power += (
            ~fallen * (np.minimum(own, 4 * self._usual_power) - self._usual_power) / LEVEL_MEMORY
        )
        if flat.shape[1] < LEAST_VALUES:
            return []
        suspect = fallen & (own > 0)
        if raw.shape[1] >= MANY_ANTENNAS:  # a far user may be no stronger than what leaks into its slot
            for index in np.flatnonzero(~fallen & (own > 0) & (own < WEAKER * power.max())).tolist():
                with np.errstate(invalid="ignore", over="ignore"):
                    overlaps = squared(np.vecdot(flat, flat[self._users[index]])) / (
                        power * own[index] + TINY
                    )
                suspect[index] = (overlaps > 1 / 4).sum() > 1
        return [
            index
            for index in np.flatnonzero(suspect).tolist()
            if self._is_copy(raw[self._users[index]], raw[power * WEAKER > own[index]])
        ]

    def _is_copy(self, csi: Array, stronger: Array) -> bool:
        """Of one stronger user or, with antennas enough to tell, of a mixture of them."""
        sources = [[index] for index in range(len(stronger))]
        if 1 < len(stronger) <= len(csi) / 4:
            sources.append(list(range(len(stronger))))
        for chosen in sources:
            columns = stronger[chosen].reshape(len(chosen), -1).T
            copy = (columns @ np.linalg.lstsq(columns, csi.ravel())[0]).reshape(csi.shape)
            if self._only_noise_is_left(copy, csi - copy):
                return True
        return False

    def _only_noise_is_left(self, copy: Array, rest: Array) -> bool:
        # The rest is judged at the copy's delay: the radio's timing offset is the same in both.
        shapes, noise = self._band.project_like(rest[None], copy[None])
        copied, left, size = float(squared(copy).sum()), float(squared(shapes).sum()), shapes.size
        if not noise.any():
            return copied > ALIKE * (copied + float(squared(rest).sum()) + TINY)
        of_noise = float(squared(rest).mean()) * size * (1.3 + 5 / math.sqrt(size))
        return left <= min(of_noise, 4 * float(noise.mean()) * size) + LEAST_RESIDUAL * copied < copied / 2
