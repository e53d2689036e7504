"""Which samples a sample is compared with.

Samples recorded one after another along a row are a pass. They share the room's drift, so they place each
other precisely, but they also share any slip. Samples of other passes share neither.

Consecutive samples at one place are a visit. They say nothing about each other's position, so only one of
them serves as a neighbour, and only to other visits.
"""

# pyright: reportUnknownVariableType=false
import math
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...common.arrays import Array
from ..dsp.row_jumps import straight_rows
from .frame import Frame

ACROSS = {2: 10, 3: 16}  # neighbours from other passes, in the first columns; by the frame's axes
ALONG = 4  # from the sample's own pass, in the last
OTHERS = slice(-ALONG)  # the columns of the former
CANDIDATES = {2: 32, 3: 56}
REACH = 0.27  # wavelengths
SAME_PLACE = 0.01  # wavelengths
VISITS_PER_PLACE = 2  # that serve as neighbours; more would crowd out the places around
LONGEST_PAUSE_NS = 20 * 10**9


class Track:
    """The way that a user went, from LABELS in the order of recording."""

    def __init__(self, labels: Array, wavelength_mm: float, frame: Frame | None = None) -> None:
        frame = frame or Frame.of(labels, wavelength_mm)
        self.wavelength_mm, self.axes = wavelength_mm, frame.axes
        self.positions_mm, self.stretch = frame.positions_mm(labels), np.array([1, 1, frame.height_weight])
        self.time_ns: Array = labels["time_ns"]
        # Between each sample and the next.
        self.paused: Array = np.abs(np.diff(labels["time_ns"])) > LONGEST_PAUSE_NS
        self.paused |= np.diff(labels["epoch"]) != 0
        self.visit_starts = self._visit_starts()
        sizes = np.diff(self.visit_starts, append=len(labels))
        self.visit: Array = np.repeat(np.arange(len(sizes)), sizes)
        self.repeats: Array = sizes[self.visit]
        steps_mm = np.linalg.norm(np.diff(self.positions_mm[self.visit_starts], axis=0), axis=1)
        moves_mm = np.where(steps_mm < SAME_PLACE * wavelength_mm, np.inf, steps_mm)  # a retake is no step
        self.step_mm: Array = np.minimum(np.append(moves_mm, np.inf), np.append(np.inf, moves_mm))[self.visit]
        steps_mm += 2 * REACH * wavelength_mm * self.paused[self.visit_starts[1:] - 1]
        self.travelled_mm: Array = np.cumsum(np.append(0, steps_mm))[self.visit]

    def row_numbers(self) -> Array:
        """Of each sample's straight row, or -1 if it is in none."""
        numbers, places_mm = np.full(len(self.visit_starts), -1), self.positions_mm[self.visit_starts]
        for number, visits in enumerate(straight_rows(places_mm, self.wavelength_mm)):
            numbers[visits] = number
        return numbers[self.visit]

    def _visit_starts(self) -> Array:
        places_mm, same_mm = self.positions_mm, SAME_PLACE * self.wavelength_mm
        starts = np.ones(len(places_mm), bool)
        first = 0
        if len(starts) < 2:
            return np.flatnonzero(starts)
        near = np.linalg.norm(np.diff(places_mm, axis=0), axis=1) < same_mm
        for row in (np.flatnonzero(near & ~self.paused) + 1).tolist():
            first = row - 1 if starts[row - 1] else first
            starts[row] = math.dist(places_mm[row].tolist(), places_mm[first].tolist()) >= same_mm
        if starts.mean() > 0.8:  # where repeats are rare, a pair is more likely a wrong label than a visit
            starts[1:] |= starts[:-1] & np.append(starts[2:], True)[: len(starts) - 1]
        return np.flatnonzero(starts)


class Neighbourhoods:
    """Among the samples of a track that are `trusted`."""

    def __init__(self, track: Track, trusted: Array) -> None:
        self._track, self._positions_mm = track, track.positions_mm
        self._reach_mm = REACH * track.wavelength_mm
        self.serving = self._serving(np.flatnonzero(trusted))
        self._tree: Any = KDTree(self._positions_mm[self.serving] * track.stretch, balanced_tree=False)

    def _serving(self, rows: Array) -> Array:
        rows = rows[np.diff(self._track.visit[rows], prepend=-1) > 0]
        cells = np.round(self._positions_mm[rows] / (SAME_PLACE * self._track.wavelength_mm))
        order = np.lexsort(cells.T)
        spare = np.zeros(len(rows), bool)
        spare[order[VISITS_PER_PLACE:]] = (
            cells[order[VISITS_PER_PLACE:]] == cells[order[:-VISITS_PER_PLACE]]
        ).all(1)
        return rows[~spare]

    def around(self, places_mm: Array, count: int) -> tuple[Array, Array]:
        """The distances and indices (places, count) of the samples within reach, with -1 for none."""
        distances_mm, found = self._tree.query(
            places_mm * self._track.stretch, count, distance_upper_bound=self._reach_mm
        )
        found = np.append(self.serving, -1)[found]
        too_high = np.abs(self._positions_mm[found, 2] - places_mm[:, 2:]) > self._reach_mm
        return distances_mm, np.where(too_high, -1, found)

    def of(self, samples: Array) -> Array:
        """Indices (samples, ACROSS + ALONG), each part nearest first, with -1 for none."""
        track = self._track
        found = self.around(self._positions_mm[samples], CANDIDATES[track.axes])[1]
        offsets_mm = self._positions_mm[found] - self._positions_mm[samples, None]
        distances_mm = np.linalg.norm(offsets_mm[..., : track.axes], axis=-1)
        unfitted_mm = np.abs(offsets_mm[..., track.axes :]).sum(-1)
        level = unfitted_mm < 0.2 * distances_mm + SAME_PLACE * track.wavelength_mm
        others = (found >= 0) & level & (track.visit[found] != track.visit[samples, None])
        along_mm = np.abs(track.travelled_mm[found] - track.travelled_mm[samples, None])
        same_pass = along_mm <= 1.5 * distances_mm + SAME_PLACE * track.wavelength_mm
        parts = [(others & ~same_pass, ACROSS[track.axes]), (others & same_pass, ALONG)]
        return np.hstack([first_wanted(found, wanted, count) for wanted, count in parts])

    def offsets_mm(self, samples: Array, nearest: Array) -> Array:
        """(samples, neighbours, axes), zero where there is none."""
        positions_mm = self._positions_mm[:, : self._track.axes]
        return (positions_mm[nearest] - positions_mm[samples, None]) * (nearest >= 0)[..., None]

    def distances_mm(self, samples: Array, nearest: Array) -> Array:
        """With heights weighted. A missing neighbour counts as one at the limit of reach."""
        stretched_mm = self.offsets_mm(samples, nearest) * self._track.stretch[: self._track.axes]
        return np.where(nearest >= 0, np.linalg.norm(stretched_mm, axis=-1), self._reach_mm)

    def near(self, samples: Array, radius_mm: float) -> Array:
        """A mask of all that lie within this distance of any of these samples."""
        positions_mm = self._positions_mm * self._track.stretch.clip(max=1)
        tree: Any = KDTree(positions_mm[samples], balanced_tree=False)
        return np.isfinite(tree.query(positions_mm, distance_upper_bound=radius_mm)[0])

    def tiles(self, samples: Array, size: int) -> list[Array]:
        """The samples in compact groups, which share most of their neighbours."""
        if not len(samples):
            return []
        tree: Any = KDTree(self._positions_mm[samples])
        return np.array_split(samples[tree.indices], 1 << ((len(samples) - 1) // size).bit_length())


def islands(positions_mm: Array, wavelength_mm: float) -> Array:
    """A number for each sample, shared by those that a chain of neighbours could join."""
    cells, cell = np.unique(
        np.nan_to_num(positions_mm[:, :2]) // wavelength_mm @ [1, 1j], return_inverse=True
    )
    tree: Any = KDTree(np.column_stack([np.real(cells), np.imag(cells)]))
    touching = tree.sparse_distance_matrix(tree, 1.5, output_type="coo_matrix")
    numbers: Any = connected_components(touching, directed=False)
    return numbers[1][cell]


def first_wanted(found: Array, wanted: Array, count: int) -> Array:
    """Of each row of `found`, padded with -1."""
    order = np.argsort(~wanted, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(np.where(wanted, found, -1), order, axis=1)
