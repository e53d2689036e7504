"""How a dataset's positions lie: at separate places, on a grid, in a volume, or along a path.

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
LEAST_RISE_MM = 0.5  # between heights that were meant to differ
TURN_MM = 180 / np.pi  # on a circle of this radius, a degree counts as a mm
LONGEST_STEP = 0.05  # between a path's samples, as a share of the floor's size
RETURNS = 1.5  # visits to the average position, from which a path is a plan that was repeated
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
    """The first position in each square that holds any, and each position's square, by x and then y.

    With more columns they are cubes.
    """
    keys = np.zeros(len(xy_mm), np.int64)
    for axis, along_mm in enumerate(xy_mm.T):
        if axis > 1:  # only two fit into one key
            keys[:] = distinct(keys)[1]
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
    """A number for each of (samples, axes) positions, equal at one place, from 0 in order of first visit."""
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


def stacked_mm(positions_mm: Array) -> float:
    """The usual step in height, if most of (samples, 3) have others straight above or below; else infinite.

    The height of a radio that is carried or driven varies too, but not like that.
    """
    if not np.ptp(np.nan_to_num(positions_mm[:, 2]) if len(positions_mm) else 0) > LEAST_RISE_MM:
        return np.inf
    positions_mm = np.nan_to_num(positions_mm, posinf=0, neginf=0)
    first, column = squares(positions_mm[:, :2], SAME_MM, SAME_MM / 2)
    order = np.lexsort((positions_mm[:, 2], column))
    rises_mm = np.diff(positions_mm[order, 2])
    steps = (np.diff(column[order]) == 0) & (rises_mm > LEAST_RISE_MM)
    is_stacked = np.zeros(len(first), bool)
    is_stacked[column[order[1:][steps]]] = True
    return float(np.median(rises_mm[steps])) if is_stacked[column].mean() > 0.5 else np.inf


def height_step_mm(labels: Array) -> float:
    """Between the nearest heights that a gantry was sent to, or else as `stacked_mm`."""
    least_mm = np.inf
    for table in np.unique(labels["table"][np.isfinite(labels["commanded_z_mm"])]).tolist():
        rises_mm = np.diff(np.unique(labels["commanded_z_mm"][labels["table"] == table]))
        least_mm = min(least_mm, float(rises_mm[rises_mm > SAME_MM].min(initial=np.inf)))
    return least_mm if least_mm < np.inf else stacked_mm(labels["position_mm"])


def turned(labels: Array) -> bool:
    """Whether a turntable took any user to more than one angle."""
    tables, angles_deg = labels["table"], labels["commanded_deg"]
    return any(np.ptp(angles_deg[tables == each]) > 0 for each in np.unique(tables[np.isfinite(angles_deg)]))


def on_circle_mm(angles_deg: Array) -> Array:
    """(...) to (..., 2): angles as points, whose distances know that 360 degrees is 0."""
    return TURN_MM * np.stack([np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))], -1)


def is_path(xy_mm: Array, time_ns: Array) -> bool:
    """Whether the radio was moving all the time, as when it is carried or driven, and not over a grid."""
    if len(np.unique(time_ns)) < max(10, len(time_ns) / 8):
        return False
    xy_mm = np.nan_to_num(xy_mm[np.argsort(time_ns, kind="stable")])
    places = place_numbers(xy_mm)
    if np.mean(np.diff(places) == 0) > 0.8 and places.max() < len(places) / 5:  # it stood at each place
        return False
    exact = squares(xy_mm, SAME_MM, SAME_MM / 2)[1]
    if np.count_nonzero(np.diff(exact)) > RETURNS * (exact.max() + 1):  # only a stage returns so exactly
        return False
    places_mm = xy_mm[distinct(places)[0]]
    step_mm = np.median(np.linalg.norm(np.diff(xy_mm, axis=0), axis=1))
    is_grid = spacing_mm(places_mm, 3) < GRID_EVENNESS * spacing_mm(places_mm)
    return bool(step_mm < LONGEST_STEP * np.ptp(xy_mm, axis=0).max() and not is_grid)
