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


def distinct(keys: Array) -> tuple[Array, Array]:
    """The index and inverse of `np.unique` in half its memory, which sets how large an export can be."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = np.diff(keys[order]) != 0
    numbers = np.empty(len(keys), np.int32)
    numbers[order] = np.cumsum(is_first, dtype=np.int32) - 1
    return order[is_first], numbers


def squares(xy_mm: Array, size_mm: float, margin_mm: float = 0) -> tuple[Array, Array]:
    """The first position in each square that holds any, and each position's square, by x and then y."""
    keys = np.zeros(len(xy_mm), np.int64)
    for along_mm in xy_mm.T:
        keys *= 2**31
        keys += ((along_mm - along_mm.min(initial=np.inf) + margin_mm) / size_mm).astype(np.int64)
    return distinct(keys)


def _clusters(xy_mm: Array, joined_mm: float) -> tuple[Array, Array]:
    """Each position's cluster, and whether that is small enough to be one place."""
    from scipy.sparse import coo_array, csgraph

    first, square = squares(xy_mm, joined_mm / 3)
    pairs = tree_of(xy_mm[first]).query_pairs(joined_mm, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(first),) * 2)
    search: Any = csgraph
    count, cluster = search.connected_components(links, directed=False)
    cluster, is_small = cluster[square], np.ones(count, bool)
    for along_mm in xy_mm.T:
        low_mm = np.full(count, np.inf)
        np.minimum.at(low_mm, cluster, along_mm)
        low_mm += WIDEST_PLACE * joined_mm
        is_small[cluster[along_mm > low_mm[cluster]]] = False
    return cluster, is_small[cluster]


def place_numbers(xy_mm: Array) -> Array:
    """A number for each of (samples, 2) positions, equal at one place, from 0 in order of first visit."""
    if not len(xy_mm):
        return np.empty(0, np.int32)
    xy_mm = xy_mm if np.isfinite(xy_mm).all() else np.nan_to_num(xy_mm, posinf=0, neginf=0)
    numbers, is_place = _clusters(xy_mm, JOINED_MM[0])
    if len(left := np.flatnonzero(~is_place)):
        finer, is_place = _clusters(xy_mm[left], JOINED_MM[1])
        finer[~is_place] = finer.max() + 1 + squares(xy_mm[left[~is_place]], SAME_MM, SAME_MM / 2)[1]
        numbers[left] = numbers.max() + 1 + finer
    first, place = distinct(numbers)
    return distinct(first)[1][place]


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
    places_mm = xy_mm[distinct(places)[0]]
    step_mm = np.median(np.linalg.norm(np.diff(xy_mm, axis=0), axis=1))
    is_grid = spacing_mm(places_mm, 3) < GRID_EVENNESS * spacing_mm(places_mm)
    return bool(step_mm < LONGEST_STEP * np.ptp(xy_mm, axis=0).max() and not is_grid)
