"""A shift from the antennas' phases alone, for channels with too little echo to fingerprint.

Phases drift, so this holds only between captures that are seconds apart.
"""

import math

import numpy as np

from ...common.arrays import Array
from .fingerprint import SIGMAS_TO_BLAME, Slip

LEAST_SCATTER_RAD = 1e-4
BLIND_MM = 100
CLEAR_MM = 0.3  # less is within what homing repeats


class PhaseSlopes:
    def __init__(self, csi: Array, offsets_mm: Array) -> None:
        """From (3, captures, antennas, subcarriers) at a place and at (2, 2) offsets from it."""
        self._base = csi[0, 0]
        phases = np.array([self._phases(captures) for captures in csi])
        scatter = np.angle(np.exp(1j * (phases - _mean(phases)[:, None]))) ** 2
        variances = np.append(scatter[..., 0].mean(), np.full(len(self._base), scatter[..., 1:].mean()))
        # Of the difference between two means. An unsynchronised radio's common phase gets no weight.
        self._weights = np.sqrt((csi.shape[1] - 1) / 2 / (variances + LEAST_SCATTER_RAD**2))
        self._weights[0] *= variances[0] < 0.1
        self._centre = _mean(phases[0])
        inverse = np.linalg.pinv(offsets_mm)
        self._slopes = inverse @ np.array([self._change(captures) for captures in csi[1:]])
        # The slopes' own noise would pass for information.
        noise = np.count_nonzero(self._weights) * inverse @ np.array([[1, 0.5], [0.5, 1]]) @ inverse.T
        information, self._axes = np.linalg.eigh(self._slopes @ self._slopes.T - 1.5 * noise)
        self._sigmas_mm = information.clip(min=BLIND_MM**-2) ** -0.5
        self._blind = information <= BLIND_MM**-2

    def scores(self, csi: Array) -> Array:
        """The shift of (captures, antennas, subcarriers) in sigmas, along the worse and the better axis."""
        return self._axes.T @ self._slopes @ self._change(csi) * self._sigmas_mm * ~self._blind

    def shift(self, csi: Array, doubt: Array) -> Slip:
        """`doubt` widens each axis's sigma. A clear shift along the better axis counts alone."""
        along_mm = self.scores(csi) * self._sigmas_mm
        worse_mm, better_mm = np.where(self._blind, math.inf, self._sigmas_mm * doubt).tolist()
        if abs(along_mm[1]) > max(SIGMAS_TO_BLAME * better_mm, CLEAR_MM):
            return Slip(self._axes @ (along_mm * (abs(along_mm[0]) > 3 * worse_mm, 1)), better_mm)
        return Slip(self._axes @ along_mm, max(worse_mm, better_mm))

    def _phases(self, csi: Array) -> Array:
        """(captures, 1 + antennas): the common phase, then each antenna's from that."""
        products = np.vecdot(self._base, csi)
        common = products.sum(1, keepdims=True)
        return np.angle(np.hstack([common, products * common.conj()]))

    def _change(self, csi: Array) -> Array:
        return np.angle(np.exp(1j * (_mean(self._phases(csi)) - self._centre))) * self._weights


def _mean(phases: Array) -> Array:
    return np.angle(np.exp(1j * phases).sum(-2))
