"""The samples that the map draws, in the order in which the page asks for their values.

Reading all the CSI of a large dataset takes seconds. So a few places from all over the room come first, and
each stands in for its neighbours until they have their own value.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.analysis.source import some_of
from ...labelling.reading.dataset import Dataset

MOST_PLACES = 400_000  # a phone draws so many at once
FIRST_PLACES = 5000
SPACING_PROBES = 32
SAME_PLACE_MM = 0.01


@dataclass(frozen=True)
class Places:
    rows: Array  # into the dataset
    stand_ins: Array  # an earlier place for each, or itself
    first: int  # so many cover all the ground
    size_mm: float  # of the ground that one place stands for
    on_grid: bool
    thinned: bool = False  # there were too many places, or slots, to draw each


def places_of(data: Dataset) -> Places:
    known = np.flatnonzero(np.isfinite(data.positions_mm[:, :2]).all(1))
    return _slots(data, known) if data.setup.kind == "nomadic" else _ground(data, known)


def _slots(data: Dataset, rows: Array) -> Places:
    """Take by take, and slot by slot."""
    stride = -(-len(rows) // MOST_PLACES)
    rows = rows[data.point[rows] % stride == 0]
    rows = rows[np.lexsort((data.table[rows], data.point[rows], data.scenario[rows]))]
    return Places(rows, np.arange(len(rows)), len(rows), 0, False, stride > 1)


def _ground(data: Dataset, rows: Array) -> Places:
    """Of several samples above one another or at one place, the first scenario's lowest is drawn."""
    floor_mm = np.ascontiguousarray(data.positions_mm[:, :2].T)
    size_mm, on_grid = (data.setup.step_mm, True) if data.setup.step_mm else _spacing(floor_mm[:, rows])
    rows = rows[np.lexsort((data.positions_mm[rows, 2].round(), data.scenario[rows]))]
    # Half a step, so that no two points of a turned grid fall into one cell.
    rows, thinned = np.sort(_one_in_each(floor_mm, rows, size_mm / 2)[0]), False
    while len(rows) > MOST_PLACES:
        size_mm, thinned = 2 * size_mm, True
        rows = np.sort(_one_in_each(floor_mm, rows, size_mm)[0])

    stand_ins, rounds = np.arange(len(data)), np.zeros(len(data), int)
    kept, cell_mm = rows, 4 * size_mm
    while len(kept) > FIRST_PLACES:
        chosen, cells = _one_in_each(floor_mm, kept, cell_mm)
        stand_ins[kept] = chosen[cells]
        rounds[chosen] -= 1
        kept, cell_mm = chosen, 2 * cell_mm
    rows = rows[np.argsort(rounds[rows], kind="stable")]  # within a round, as they lie on the disk
    place_of = np.zeros(len(data), int)
    place_of[rows] = np.arange(len(rows))
    return Places(rows, place_of[stand_ins[rows]], len(kept), size_mm, on_grid, thinned)


def _one_in_each(floor_mm: Array, rows: Array, cell_mm: float) -> tuple[Array, Array]:
    """The first of the rows in each square, and each row's square."""
    own_mm = floor_mm[:, rows]
    across, along = ((own_mm - own_mm.min(1, keepdims=True)) / cell_mm + 0.25).astype(np.int64)
    _, firsts, cells = np.unique(along * (across.max() + 1) + across, return_index=True, return_inverse=True)
    return rows[firsts], cells


def _spacing(floor_mm: Array) -> tuple[float, bool]:
    """The usual distance to the nearest other place, and whether all have that distance."""
    nearest_mm: list[float] = []
    for probe in some_of(floor_mm.shape[1], SPACING_PROBES):
        squares = ((floor_mm - floor_mm[:, probe, None]) ** 2).sum(0)
        nearest_mm.append(np.sqrt(squares.min(where=squares > SAME_PLACE_MM**2, initial=np.inf)))
    usual_mm = float(np.median(nearest_mm))
    return (usual_mm, bool(np.ptp(nearest_mm) < 0.05 * usual_mm)) if np.isfinite(usual_mm) else (1.0, False)


def rows_at(data: Dataset, places: Places, place: int) -> Array:
    """Every sample that this place stands for, the one that is drawn first."""
    row = places.rows[place]
    near = np.ones(len(data), bool)
    for axis_mm in data.positions_mm.T[:2]:
        near &= np.abs(axis_mm - axis_mm[row]) < places.size_mm * (1 if places.thinned else 0.5)
    near[row] = False
    return np.append(row, np.flatnonzero(near))
