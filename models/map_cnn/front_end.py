"""CSI reduced to about a hundred complex numbers, free of the radio's gain and timing offset.

A room fills only a few shapes across the band, and the array sees only so many directions. Both sets are
learned from the training samples. Weak directions are raised towards the strong ones, or the direct path,
which changes slowly from place to place, would hide the echoes that tell places apart. Each clock
group is reduced on its own, as nothing ties its phase to another's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import Band
from ...labelling.radio_traits import RadioTraits
from ..core.vectors import principal, unit

LEAST_SHAPE_SHARE = 2e-4
MOST_SHAPES = 8  # more with few antennas, up to VALUES in all
VALUES = 512
FEATURES = 112
LEAST_GROUP_FEATURES = 32


@dataclass(frozen=True)
class ClockGroup:
    antennas: Array
    features: slice


@dataclass(frozen=True)
class FrontEnd:
    radio: RadioTraits
    basis: Array  # complex (subcarriers, shapes)
    mixing: Array  # complex (antennas x shapes, features); each clock group has as many features of its own

    @classmethod
    def fit(cls, csi: Array, radio: RadioTraits, floor: float | None) -> "FrontEnd":
        """Directions with more than the share `floor` of the energy are levelled; with None, none are."""
        _, antennas, subcarriers = csi.shape
        with np.errstate(invalid="ignore"):
            aligned = unit(Band.of_radio(radio).untilted(csi))
        responses = aligned.reshape(-1, subcarriers)
        basis, shares = principal(
            responses[:: len(responses) // 20_000 | 1], max(MOST_SHAPES, VALUES // antennas)
        )
        basis = basis[:, : max(1, int((shares > LEAST_SHAPE_SHARE).sum()))]
        shapes, groups = aligned @ basis, radio.clock_groups
        each = max(FEATURES // len(groups), LEAST_GROUP_FEATURES)
        each = min(each, max(map(len, groups)) * basis.shape[1], len(csi))
        mixing = np.zeros((antennas, basis.shape[1], len(groups), each), np.complex64)
        for index, group in enumerate(groups):
            own, shares = principal(unit(shapes[:, group]).reshape(len(csi), -1), each)
            own = own if floor is None else own / np.sqrt(shares + floor)
            mixing[list(group), :, index, : len(shares)] = own.reshape(len(group), -1, len(shares))
        return cls(radio, basis, mixing.reshape(-1, len(groups) * each))

    @cached_property
    def _band(self) -> Band:
        return Band.of_radio(self.radio)

    @cached_property
    def groups(self) -> list[ClockGroup]:
        each = self.mixing.shape[1] // len(self.radio.clock_groups)
        return [
            ClockGroup(np.array(antennas), slice(index * each, (index + 1) * each))
            for index, antennas in enumerate(self.radio.clock_groups)
        ]

    def shapes(self, csi: Array) -> Array:
        """(samples, antennas, subcarriers) to (samples, antennas, shapes), of length 1."""
        with np.errstate(invalid="ignore", over="ignore"):
            if len(self.groups) == 1 and self.radio.has_phase:  # the same, in half the time
                return unit(csi @ (self._band.untilting(csi)[:, :, None] * self.basis))
            shapes = unit(self._band.untilted(csi) @ self.basis)
        for group in self.groups:  # each may have its own gain control
            shapes[:, group.antennas] = unit(shapes[:, group.antennas])
        return unit(shapes)

    def features(self, shapes: Array) -> Array:
        """complex64 (samples, features), of length 1, which the clock groups share equally.

        Each group's common phase remains, which no later step sees.
        """
        mixed = shapes.reshape(len(shapes), len(self.mixing)) @ self.mixing
        by_group = mixed.reshape(-1, mixed.shape[1] // len(self.groups))
        return unit(by_group).reshape(mixed.shape) * np.float32(len(self.groups) ** -0.5)

    def likeness(self, first: Array, second: Array) -> Array:
        """Of two samples' features, row by row: 1 for the same channel."""
        return np.sum(
            [np.abs(np.vecdot(first[:, g.features], second[:, g.features])) for g in self.groups], axis=0
        )

    def unmixed(self, features: Array) -> Array:
        """The shapes that give these features."""
        shapes = features @ np.linalg.pinv(self.mixing, rtol=1e-4)
        return shapes.reshape(len(features), self.radio.antennas, -1)

    def arrays(self) -> dict[str, Array]:
        return {"frequencies_hz": self.radio.frequencies_hz, "basis": self.basis, "mixing": self.mixing}
