"""The two simple methods that every error is set beside.

One always guesses the centre of the training positions. The other, the amplitude neighbour, gives the
position of the training sample whose amplitudes are nearest. A model that cannot beat them knows little.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from .card import Card, ErrorComparison, Saved, grouped
from .poses import width
from .sample_pool import Pool, some_of

MOST_AMPLITUDES = 512  # of a sample; a larger radio's are averaged over neighbouring subcarriers
MOST_KEPT = 2**22  # amplitudes in a model's file
KNOWN_AT_ONCE = 2048


def bin_starts(antennas: int, subcarriers: int) -> Array:
    """The first subcarrier of each run that `amplitudes` averages."""
    bins = int(np.clip(MOST_AMPLITUDES // antennas, 1, subcarriers))
    return np.arange(bins) * subcarriers // bins


def amplitudes(csi: Array) -> Array:
    """float32 (samples, values). A sample that is not finite comes out as zeros."""
    _, antennas, subcarriers = csi.shape
    starts = bin_starts(antennas, subcarriers)
    means = np.add.reduceat(np.abs(csi), starts, axis=2) / np.diff(starts, append=subcarriers).astype(
        np.float32
    )
    flat = means.reshape(len(csi), antennas * len(starts))
    return np.where(np.isfinite(flat).all(axis=1, keepdims=True), flat, 0)


def _read(card: Card, pool: Pool, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Amplitudes and positions, a piece at a time."""
    pieces = pool.stream("Reading amplitudes", rows, lambda some: amplitudes(card.chosen(pool.csi(some))))
    return ((values, pool.poses_mm(card.axes)[rows[place]]) for place, values in pieces)


def amplitudes_of(card: Card, pool: Pool, rows: Array) -> Array:
    return np.concatenate([values for values, _ in _read(card, pool, rows)])


def _nearest_mm(wanted: Array, known: Iterable[tuple[Array, Array]], columns: int) -> Array:
    middle = wanted.mean(axis=0)  # taken out, or float32 would lose the small differences
    wanted = wanted - middle
    best, found_mm = np.full(len(wanted), np.inf), np.zeros((len(wanted), columns))
    for values, poses_mm in known:
        for start in range(0, len(values), KNOWN_AT_ONCE):
            some = values[start : start + KNOWN_AT_ONCE] - middle
            distances = np.vecdot(some, some) / 2 - wanted @ some.T
            nearest = distances.argmin(axis=1)
            better = (least := distances[np.arange(len(wanted)), nearest]) < best
            best[better], found_mm[better] = least[better], poses_mm[start + nearest[better]]
    return found_mm


def amplitude_neighbour(card: Card, wanted: Array, known: Pool, rows: Array) -> Array:
    """Poses for the `wanted` amplitudes, by a search of all these rows."""
    return _nearest_mm(wanted, _read(card, known, rows), width(card.axes))


def mean_error_mm(found_mm: Array, true_mm: Array) -> float:
    errors_mm: Array = np.linalg.norm(found_mm - true_mm, axis=1)
    return float(np.nanmean(errors_mm))


@dataclass(frozen=True)
class Baselines:
    """What a model keeps of its training samples, so that it can be compared where those are not at hand."""

    amplitudes: Array  # float32 (samples, values)
    poses_mm: Array
    centre_mm: Array
    training_samples: int  # of which these are all, or a random choice

    @classmethod
    def of(cls, card: Card, pool: Pool, rows: Array) -> "Baselines":
        size = len(card.antennas) * len(bin_starts(len(card.antennas), len(card.subcarriers)))
        kept = some_of(rows, MOST_KEPT // size)
        return cls(
            amplitudes_of(card, pool, kept),
            pool.poses_mm(card.axes)[kept],
            pool.poses_mm(card.axes)[rows].mean(axis=0),
            len(rows),
        )

    @classmethod
    def load(cls, saved: Saved) -> "Baselines | None":
        """None for the authors' files, and for those of version 1."""
        if not (own := saved.group("baselines")):
            return None
        values = own["amplitudes"].astype(np.float32) * np.float32(own["scale"])
        return cls(values, own["xy_mm"], own["centre_mm"], int(own["training_samples"]))

    def arrays(self) -> dict[str, Array]:
        scale = float(self.amplitudes.max()) / 1000 or 1.0
        own = {
            "amplitudes": (self.amplitudes / scale).astype(np.float16),
            "scale": np.array(scale),
            "xy_mm": self.poses_mm,
            "centre_mm": self.centre_mm,
            "training_samples": np.array(self.training_samples),
        }
        return grouped("baselines", own)

    @property
    def is_whole(self) -> bool:
        return len(self.poses_mm) == self.training_samples

    def neighbour_mm(self, wanted: Array) -> Array:
        return _nearest_mm(wanted, [(self.amplitudes, self.poses_mm)], self.poses_mm.shape[1])

    def beside(self, model_mm: float, neighbours_mm: Array, true_mm: Array) -> ErrorComparison:
        return ErrorComparison(
            samples=len(true_mm),
            model_mm=model_mm,
            centre_mm=mean_error_mm(self.centre_mm, true_mm),
            amplitude_neighbour_mm=mean_error_mm(neighbours_mm, true_mm),
        )
