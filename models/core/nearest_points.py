"""Points on the floor or in a volume: the nearest of them, and the squares or cubes that they fall in."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ...common.arrays import Array


class NearestPoints:
    def __init__(self, points: Array) -> None:
        self._tree: Any = KDTree(points)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The distance from each of (..., axes) points to the nearest place, and that one's index."""
        return self._tree.query(points)

    def several(self, points: Array, count: int) -> tuple[Array, Array]:
        """As `nearest`, with a last axis of `count`. Where there are too few places, the distance is inf."""
        distances, indices = self._tree.query(points, range(1, count + 1))
        return distances, np.minimum(indices, self._tree.n - 1)


def sorted_rows(rows: Array) -> tuple[Array, Array]:
    """The order that sorts them, and where in it each distinct row begins. `np.unique` is far slower."""
    order = np.lexsort(rows.T[::-1])
    return order, np.flatnonzero(np.diff(rows[order], axis=0, prepend=np.nan).any(axis=1))


def by_square(points: Array, size: float) -> tuple[Array, list[Array]]:
    """The centres of the squares that hold a point, and the indices of each one's points."""
    order, starts = sorted_rows(squares := np.floor(points / size))
    return (squares[order[starts]] + 0.5) * size, np.split(order, starts[1:])


def thinned(points: Array, spacing: float) -> Array:
    """Ascending indices of one point in each square of this size."""
    order, starts = sorted_rows(np.round(points / spacing))
    return np.sort(order[starts])
