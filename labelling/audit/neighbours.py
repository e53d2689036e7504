"""Which samples vouch for which.

Samples recorded one after another along a row are a pass. They share the room's drift, so they place each
other precisely, but they also share any slip. Samples of other passes share neither.
"""

# pyright: reportUnknownVariableType=false
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...common.arrays import Array

ACROSS = 10  # neighbours from other passes, in the first columns
ALONG = 4  # from the sample's own pass, in the last
CANDIDATES = 32
REACH = 0.27  # wavelengths
LONGEST_PAUSE_NS = 20 * 10**9


class Neighbourhoods:
    """Of LABELS in the order of recording, among those that are `trusted`."""

    def __init__(self, labels: Array, trusted: Array, wavelength_mm: float) -> None:
        self._positions_mm = np.nan_to_num(labels["position_mm"])
        self._reach_mm = REACH * wavelength_mm
        self._trusted = np.flatnonzero(trusted)
        self._tree: Any = KDTree(self._positions_mm[self._trusted], balanced_tree=False)
        steps_mm = np.linalg.norm(np.diff(self._positions_mm, axis=0), axis=1)
        apart = (np.abs(np.diff(labels["time_ns"])) > LONGEST_PAUSE_NS) | (np.diff(labels["epoch"]) != 0)
        self._travelled_mm = np.cumsum(np.append(0, steps_mm + 2 * self._reach_mm * apart))

    def of(self, samples: Array) -> Array:
        """Indices (samples, ACROSS + ALONG), each part nearest first, with -1 for none."""
        distances_mm, found = self._tree.query(
            self._positions_mm[samples], CANDIDATES, distance_upper_bound=self._reach_mm
        )
        found = np.append(self._trusted, -1)[found]
        others = (found >= 0) & (found != samples[:, None])
        same_pass = (
            np.abs(self._travelled_mm[found] - self._travelled_mm[samples, None]) <= 1.5 * distances_mm
        )
        parts = [(others & ~same_pass, ACROSS), (others & same_pass, ALONG)]
        return np.hstack([_first(found, wanted, count) for wanted, count in parts])

    def offsets_mm(self, samples: Array, nearest: Array) -> Array:
        """(samples, neighbours, 2), zero where there is none."""
        offsets_mm = self._positions_mm[nearest, :2] - self._positions_mm[samples, None, :2]
        return offsets_mm * (nearest >= 0)[..., None]

    def distances_mm(self, samples: Array, nearest: Array) -> Array:
        """A missing neighbour counts as one at the limit of reach."""
        return np.where(nearest >= 0, np.abs(self.offsets_mm(samples, nearest) @ [1, 1j]), self._reach_mm)

    def near(self, samples: Array, radius_mm: float) -> Array:
        """A mask of all that lie within this distance of any of these samples."""
        tree: Any = KDTree(self._positions_mm[samples], balanced_tree=False)
        return np.isfinite(tree.query(self._positions_mm, distance_upper_bound=radius_mm)[0])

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


def _first(found: Array, wanted: Array, count: int) -> Array:
    order = np.argsort(~wanted, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(np.where(wanted, found, -1), order, axis=1)
