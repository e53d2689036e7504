"""Ways to turn CSI into a fingerprint: a short vector that is free of the radio's phase and timing.

No one way suits every radio, so training tries all that the radio allows:

- aligned: each clock group is turned and delayed to match one fixed reference, and its level is kept.
- correlation: a clock group's phase is left in, and is taken out anew for each pair that is compared. This
  suits arrays, whose channel is too varied for one reference.
- amplitudes: their shape across the band and the array, and their level.
- bare amplitudes: as the amplitude neighbour sees them.

Each view covers a few antennas, so that a person who stands in one link spoils only that link's view.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, Band
from ...labelling.radio_traits import RadioTraits
from ..core.baselines import amplitudes, bin_starts
from ..core.card import part_of
from ..core.vectors import as_pairs, is_usable, principal, unit

ALIGNED, CORRELATION, AMPLITUDES, BARE = "aligned", "correlation", "amplitudes", "bare amplitudes"
MOST_VIEWS = 8  # of one kind; more clock groups than this share views
VALUES, MOST_VALUES = 384, 96  # of all views of one kind, and of one view
LEAST_TONES = 8  # for one antenna's amplitudes to be a view of their own
LEVEL_WEIGHT = 0.2  # of the level's logarithm, beside a shape of length 1
LEVEL_RANGE = 5.0  # a lost link must not outweigh all else


@dataclass(frozen=True)
class View:
    kind: str
    antennas: Array
    radio: RadioTraits  # of those antennas
    level: float  # the usual length of a sample
    reference: Array  # complex (antennas, subcarriers); only ALIGNED uses it
    axes: Array  # (values, features): the directions that are kept

    @classmethod
    def fit(cls, kind: str, antennas: Array, radio: RadioTraits, csi: Array, features: int) -> "View":
        own, radio = csi[:, antennas], part_of(radio, antennas.tolist())
        lengths = np.linalg.norm(own, axis=(1, 2))
        level, band = float(np.median(lengths)) or 1.0, Band.of_radio(radio)
        reference = unit(own[[lengths.argmax()]])[0]
        for _ in range(3 if kind == ALIGNED else 0):
            reference = band.aligned(unit(own), band.untilted(reference[None])[0]).mean(axis=0)
        view = cls(kind, antennas, radio, level, reference, np.empty(0))
        values = view._values(csi)
        axes = np.eye(values.shape[1], dtype=np.float32) if kind == BARE else principal(values, features)[0]
        return replace(view, axes=axes)

    @classmethod
    def load(cls, arrays: dict[str, Array], radio: RadioTraits) -> "View":
        antennas = arrays["antennas"]
        own = part_of(radio, antennas.tolist())
        return cls(
            str(arrays["kind"]), antennas, own, float(arrays["level"]), arrays["reference"], arrays["axes"]
        )

    def arrays(self) -> dict[str, Array]:
        return {
            name: np.asarray(getattr(self, name))
            for name in ("kind", "antennas", "level", "reference", "axes")
        }

    @cached_property
    def _band(self) -> Band:
        return Band.of_radio(self.radio)

    def _values(self, csi: Array) -> Array:
        own = csi[:, self.antennas] / np.float32(self.level)
        if self.kind == BARE:
            return amplitudes(own)
        size = own.shape[1] * own.shape[2]
        if self.kind == CORRELATION:
            return unit(self._band.untilted(own)).reshape(-1, size)
        levels = np.log(np.linalg.norm(own, axis=(1, 2)) + TINY).clip(-LEVEL_RANGE, LEVEL_RANGE)
        shapes = self._band.aligned(unit(own), self.reference) if self.kind == ALIGNED else np.abs(unit(own))
        return np.column_stack([as_pairs(shapes.reshape(-1, size)), LEVEL_WEIGHT * levels])

    def features(self, csi: Array) -> Array:
        """(samples, features) of finite CSI: complex64 for CORRELATION, and otherwise float32."""
        return self._values(csi) @ self.axes

    def csi_of(self, features: Array) -> Array:
        """(samples, antennas, subcarriers), as far as the features hold it."""
        values, shape = features @ self.axes.conj().T, (len(features), *self.reference.shape)
        if self.kind == BARE:
            runs = np.diff(bin_starts(*shape[1:]), append=shape[2])
            return self.level * values.reshape(*shape[:2], -1).repeat(runs, axis=2)
        if self.kind == CORRELATION:
            return self.level * values.reshape(shape)
        shapes = values[:, :-1] * (self.level * np.exp(values[:, -1:] / LEVEL_WEIGHT))
        return (shapes[:, ::2] + 1j * shapes[:, 1::2] if self.kind == ALIGNED else shapes).reshape(shape)


def fit_views(csi: Array, radio: RadioTraits) -> list[View]:
    """Every view that this radio allows."""
    csi, tones, everything = csi[is_usable(csi)], len(radio.frequencies_hz), [np.arange(radio.antennas)]
    groups: list[Array] = [np.array(group) for group in radio.clock_groups]
    shares = np.array_split(np.arange(len(groups)), min(len(groups), MOST_VIEWS))
    links: list[Array] = [np.concatenate([groups[int(index)] for index in share]) for share in shares]
    antennas_of: dict[str, list[Array]] = {BARE: everything, AMPLITUDES: links}
    if tones < LEAST_TONES:
        antennas_of[AMPLITUDES] = everything
    elif radio.antennas <= MOST_VIEWS:
        antennas_of[AMPLITUDES] = np.split(everything[0], radio.antennas)
    if radio.has_phase and (tones > 2 or len(groups) < radio.antennas):
        antennas_of[ALIGNED] = links
        if len(groups) <= MOST_VIEWS:
            antennas_of[CORRELATION] = groups
    return [
        View.fit(kind, antennas, radio, csi, min(MOST_VALUES, VALUES // len(sets)))
        for kind, sets in antennas_of.items()
        for antennas in sets
    ]
