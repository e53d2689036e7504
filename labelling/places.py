"""How a dataset's positions lie on the floor: at separate places, on a grid, or along a path.

A radio that stands still gives many samples whose labels differ only by jitter. They are one place.
"""

from typing import Any

import numpy as np

from ..common.arrays import Array

# Positions this near are joined, unless the chain of them grows into a path or a fine grid. What is left is
# tried at the next distance.
JOINED_MM = (3.0, 0.3)
WIDEST_PLACE = 5  # times the joining distance
SAME_MM = 0.03
PROBES = 2000
LONGEST_STEP = 0.05  # between a path's samples, as a share of the floor's size
GRID_EVENNESS = 1.2  # on a grid, the third nearest place is about as near as the nearest


def tree_of(points: Array) -> Any:
    from scipy.spatial import KDTree  # late, as opening a dataset needs no SciPy

    return KDTree(points, balanced_tree=False)


def _cells(xy_mm: Array, size_mm: float) -> tuple[Array, Array]:
    """One position from each square of this size that holds any, and each position's square."""
    _, first, cell = np.unique(np.round(xy_mm / size_mm) @ [1, 1j], return_index=True, return_inverse=True)
    return xy_mm[first], cell


def _clusters(xy_mm: Array, joined_mm: float) -> tuple[Array, Array]:
    """Each position's cluster, and whether that is small enough to be one place."""
    from scipy.sparse import coo_array, csgraph

    points_mm, cell = _cells(xy_mm, joined_mm / 3)
    pairs = tree_of(points_mm).query_pairs(joined_mm, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(points_mm),) * 2)
    search: Any = csgraph
    count, cluster = search.connected_components(links, directed=False)
    low_mm, high_mm = np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.minimum.at(low_mm, cluster, points_mm)
    np.maximum.at(high_mm, cluster, points_mm)
    is_small = (high_mm - low_mm).max(axis=1) <= WIDEST_PLACE * joined_mm
    return cluster[cell], is_small[cluster[cell]]


def place_numbers(xy_mm: Array) -> Array:
    """A number for each of (samples, 2) positions, equal at one place, from 0 in order of first visit."""
    xy_mm = np.nan_to_num(xy_mm)
    numbers, left = np.zeros(len(xy_mm), np.int64), np.arange(len(xy_mm))
    for joined_mm in JOINED_MM:
        if len(left):
            cluster, is_place = _clusters(xy_mm[left], joined_mm)
            numbers[left] = numbers.max() + 1 + cluster
            left = left[~is_place]
    numbers[left] = numbers.max(initial=0) + 1 + _cells(xy_mm[left], SAME_MM)[1]
    _, first, place = np.unique(numbers, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[place]


def spacing_mm(places_mm: Array, rank: int = 1) -> float:
    """The usual distance from one of these distinct places to the nearest, or the `rank`th nearest."""
    probes_mm = places_mm[:: len(places_mm) // PROBES + 1]
    return float(np.median(tree_of(places_mm).query(probes_mm, [rank + 1])[0]))


def is_path(xy_mm: Array, time_ns: Array) -> bool:
    """Whether the radio was moving all the time, as when it is carried or driven, and not over a grid."""
    if len(np.unique(time_ns)) < max(10, len(time_ns) / 8):
        return False
    xy_mm = np.nan_to_num(xy_mm[np.argsort(time_ns, kind="stable")])
    places = place_numbers(xy_mm)
    if np.mean(np.diff(places) == 0) > 0.8 and places.max() < len(places) / 5:  # it stood at each place
        return False
    places_mm = xy_mm[np.unique(places, return_index=True)[1]]
    step_mm = np.median(np.linalg.norm(np.diff(xy_mm, axis=0), axis=1))
    is_grid = spacing_mm(places_mm, 3) < GRID_EVENNESS * spacing_mm(places_mm)
    return bool(step_mm < LONGEST_STEP * np.ptp(xy_mm, axis=0).max() and not is_grid)
