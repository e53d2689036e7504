"""Points on the floor: the nearest of them, and the squares that they fall in."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ...common.arrays import Array


class NearestPoints:
    def __init__(self, points: Array) -> None:
        self._tree: Any = KDTree(points)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The distance from each of (..., 2) points to the nearest place, and that one's index."""
        return self._tree.query(points)

    def several(self, points: Array, count: int) -> tuple[Array, Array]:
        """As `nearest`, with a last axis of `count`. Where there are too few places, the distance is inf."""
        distances, indices = self._tree.query(points, range(1, count + 1))
        return distances, np.minimum(indices, self._tree.n - 1)


def by_square(points: Array, size: float) -> tuple[Array, list[Array]]:
    """The centres of the squares that hold a point, and the indices of each one's points."""
    squares, square_of = np.unique(np.floor(points / size) @ [1, 1j], return_inverse=True)
    members = np.split(np.argsort(square_of, kind="stable"), np.cumsum(np.bincount(square_of))[:-1])
    return (np.column_stack([squares.real, squares.imag]) + 0.5) * size, members


def thinned(points: Array, spacing: float) -> Array:
    """Ascending indices of one point in each square of this size."""
    return np.sort(np.unique(np.round(points / spacing) @ [1, 1j], return_index=True)[1])
