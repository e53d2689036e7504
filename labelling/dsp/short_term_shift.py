"""A shift between captures that are seconds apart.

Over minutes the room and the radio drift, and only the shape of each antenna's response can be trusted.
Over seconds they hold, so the antennas' phases and levels count too. That shows a shift in a room with no
echoes, and a much smaller one in any other. What each kind of value is worth is measured from how it scatters
at rest: a radio with a new phase in every capture gets no weight for its phase, and needs no setting for it.
"""

import math

import numpy as np

from ...common.arrays import Array
from .features import TINY, Band
from .fingerprint import SIGMAS_TO_BLAME, Slip, average, clock_groups

LEAST_SCATTER = 1e-5
LOCKED_RAD = 0.3  # a phase that scatters more than this is new in every capture
SIGMAS_TO_USE = 5  # a kind of value that a move changes by less would add only noise
CLEAR_MM = 0.3  # less is within what homing repeats


class ShiftGauge:
    def __init__(self, csi: Array, offsets_mm: Array, band: Band) -> None:
        """From (1 + axes, captures, antennas, subcarriers) at a place and at (axes, axes) offsets from it."""
        self._band, self._base = band, average(csi[0], band)
        self._shapes = band.features(self._base[None])[0]
        self._weights = [self._weight(kind) for kind in zip(*map(self._values, csi), strict=True)]
        self._centre = self._means(csi[0])
        inverse = np.linalg.pinv(offsets_mm)
        self._slopes = inverse @ np.array([self._means(captures) - self._centre for captures in csi[1:]])
        # The slopes' own noise would pass for information.
        values = np.count_nonzero(self._centre)
        noise = inverse @ ((1 + np.eye(len(inverse))) / 2) @ inverse.T
        products = self._slopes @ self._slopes.T
        information, self._axes = np.linalg.eigh(products - values * noise)
        along = self._axes.T @ np.array([noise, products]) @ self._axes
        seen = information > SIGMAS_TO_USE * math.sqrt(2 * values + 2) * along[0].diagonal()
        self._gains = np.divide(1, information, out=np.zeros(len(seen)), where=seen)
        # Along the worst axis first; inf where a move changes nothing.
        self.sigmas_mm: Array = np.where(seen, np.sqrt(along[1].diagonal()) * self._gains, math.inf)

    def along_mm(self, csi: Array) -> Array:
        """The shift of as many captures as it was made from, along the axes of `sigmas_mm`."""
        return self._axes.T @ self._slopes @ (self._means(csi) - self._centre) * self._gains

    def shift_mm(self, csi: Array) -> Array:
        """The same along the table's axes."""
        return self._axes @ self.along_mm(csi)

    def slip(self, csi: Array, doubt: Array) -> Slip:
        """`doubt` widens each of `sigmas_mm`. A clear shift counts whatever the worse axes leave open."""
        along_mm, sigmas_mm = self.along_mm(csi), self.sigmas_mm * doubt
        clear = np.abs(along_mm) > np.maximum(SIGMAS_TO_BLAME * sigmas_mm, CLEAR_MM)
        if clear[1:].any():
            shown = np.abs(along_mm) > 3 * sigmas_mm
            return Slip(self._axes @ (along_mm * shown), float(sigmas_mm[1:][clear[1:]].max()))
        return Slip(self._axes @ along_mm, float(sigmas_mm.max()))

    def _values(self, csi: Array) -> list[Array]:
        """Each kind as (captures, values), scaled so that noise is about even within it."""
        then, now = self._shapes, self._band.features(csi)
        size = np.sqrt(then.energy / (then.energy.mean() + TINY))
        overlap = (then.unit.conj() * now.unit).sum(1)
        shapes = (now.unit * np.exp(-1j * np.angle(overlap))[:, None] - then.unit) * size
        clocks = clock_groups(self._band, len(size))
        common = clocks.sum(overlap * size**2)
        levels = np.log((now.energy + TINY) / (then.energy + TINY)) / 2
        level = (levels @ size**2 / len(size))[:, None]
        return [
            np.hstack([shapes.real, shapes.imag]).reshape(len(csi), -1),
            np.angle(overlap * common.conj()[:, clocks.of_antenna]) * size,
            (levels - level) * size,
            np.angle(common),
            level,
        ]

    def _weight(self, kind: tuple[Array, ...]) -> float:
        """Such that the difference between two places' means has a noise of 1."""
        values = np.array(kind, float)
        places, captures, count = values.shape
        scatter = math.sqrt(values.var(1, ddof=1).mean())
        # Few values show their own scatter only roughly.
        scatter *= 1 + 1 / math.sqrt(places * (captures - 1) * count)
        weight = math.sqrt(captures / 2) / max(scatter, LEAST_SCATTER)
        moved = float(((values[1:].mean(1) - values[0].mean(0)) ** 2).sum(1).max()) * weight**2
        return weight * (scatter < LOCKED_RAD and moved > count + SIGMAS_TO_USE * math.sqrt(2 * count + 2))

    def _means(self, csi: Array) -> Array:
        kinds = zip(self._values(csi), self._weights, strict=True)
        return np.concatenate([values.mean(0, dtype=float) * weight for values, weight in kinds])
