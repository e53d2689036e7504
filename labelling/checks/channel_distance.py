"""Do two captures, taken seconds apart, show the same channel?

A move changes the channel's shape across tones and antennas, its level and its phase. A radio may scramble
any of these from one capture to the next, so each has its own limit, learned from captures at rest. One that
is scrambled gets a limit that nothing exceeds, and the others decide.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Band, squared

SHAPES = 3  # the others add more noise than they show of a move
JITTER = 1e-4  # share of the power by which a good radio's captures differ, noise apart
ASSUMED_NOISE = 1e-3  # share of the first capture's power, where the band is too small to measure it
MOSTLY_NOISE = 0.3  # share of the power
PAIRS_REMEMBERED = 96
SPREADS = 6  # the limit lies this many times as far above the median as the 90th percentile does


@dataclass(frozen=True)
class Signature:
    """What is compared of a capture. Indexing takes the leading axes, of which the last is the user."""

    shapes: Array  # complex64 (..., shapes, antennas)
    energy: Array  # (..., groups)
    noise: Array  # (...): its share of the energy

    def __getitem__(self, index: Any) -> "Signature":
        return Signature(self.shapes[index], self.energy[index], self.noise[index])

    @classmethod
    def stack(cls, parts: Sequence["Signature"]) -> "Signature":
        columns = zip(*((each.shapes, each.energy, each.noise) for each in parts), strict=True)
        return cls(*map(np.array, columns))

    @property
    def heard(self) -> Array:
        return (self.energy.sum(-1) > 0) & (self.noise < MOSTLY_NOISE)


class ChannelDistance:
    """For a fixed list of users. Call `learn` before `between`."""

    def __init__(self, band: Band) -> None:
        self._band = band
        self._at_rest: deque[Array] = deque(maxlen=PAIRS_REMEMBERED)  # each (users, 3)
        self._limits: Array | None = None
        self._assumed_noise = 0.0  # an energy, so that its share grows in a fade

    def signature(self, csi: Array) -> Signature:
        """Of (users, antennas, subcarriers)."""
        features = self._band.features(csi)
        shapes = features.shapes()[:, :SHAPES]
        energy = self._by_group(squared(shapes).sum(1))
        total: Array = energy.sum(-1) + TINY
        noise: Array = features.noise.sum(-1) * shapes.shape[1]
        self._assumed_noise = self._assumed_noise or ASSUMED_NOISE * float(energy.sum(-1).max())
        assumed = np.minimum(self._assumed_noise / total, MOSTLY_NOISE / 2)
        return Signature(shapes, energy, np.where(noise > 0, noise / total, assumed))

    def learn(self, at_rest: list[Signature]) -> None:
        """From successive captures between which nothing moved."""
        self._at_rest.extend(map(self._changes, at_rest, at_rest[1:]))
        self._limits = None

    def between(self, first: Signature, second: Signature) -> Array:
        """(..., users): 1 or less if the channel is the same, and growing with the square of a small move."""
        if self._limits is None:
            usual, high = np.quantile(self._at_rest, [0.5, 0.9], axis=0)
            doubt = 1 + 6 / len(self._at_rest)
            self._limits = np.maximum((1.1 * usual + SPREADS * (high - usual)) * doubt, 0.05)
        return (self._changes(first, second) / self._limits).max(-1)

    def _by_group(self, values: Array) -> Array:
        groups = self._band.groups
        return (groups.sum(values) if groups else values.sum(-1, keepdims=True)).astype(
            np.result_type(values, float)
        )

    def _changes(self, first: Signature, second: Signature) -> Array:
        """(..., users, 3): of shape, level and phase, over about what noise and jitter give."""
        overlap = self._by_group(np.vecdot(first.shapes.mT, second.shapes.mT))
        product = first.energy * second.energy + TINY
        weight = product / (first.energy + second.energy + TINY)
        weight = weight / (weight.sum(-1, keepdims=True) + TINY)
        shape = (weight * (1 - squared(overlap) / product)).sum(-1)
        level = (weight * np.log((first.energy + TINY) / (second.energy + TINY)) ** 2).sum(-1) / 4
        phase = (weight * np.angle(overlap) ** 2).sum(-1)
        noise = first.noise + second.noise
        of_one_value = noise / math.prod(first.shapes.shape[-2:]) + JITTER / 10
        return np.stack([shape / (noise + JITTER), level / of_one_value, phase / (of_one_value + JITTER)], -1)
