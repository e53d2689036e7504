"""The samples that the map draws, in the order in which the page asks for their values.

Reading all the CSI of a large dataset takes seconds. So a few places from all over the room come first, and
each stands in for its neighbours until they have their own value. Samples that would hide each other, such as
the heights of a volume, are drawn one level at a time.
"""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from ...common.arrays import Array
from ...labelling.analysis.source import some_of
from ...labelling.reading.dataset import Dataset
from ..monitoring.cells import SPOT_MM, Slices, span

MOST_PLACES = 400_000  # a phone draws so many at once
FIRST_PLACES = 5000
SPACING_PROBES = 32
MOST_SQUARES = 2**22
SAME_PLACE_MM = 0.01
SAME_HEIGHT_MM = 1
LEAST_STACKING = 1.5  # heights at one spot, on average
MOST_SLICES = 64  # by height, and by angle


@dataclass(frozen=True)
class Level:
    """A run of places."""

    name: str
    start: int
    first: int  # those before this cover all of its ground
    stop: int


@dataclass(frozen=True)
class Slider:
    """Where no user moves, a slider takes the place of the map's ground."""

    values: Array  # of each place; they rise within a take
    unit: Literal["s", "deg", "slot"]


@dataclass(frozen=True)
class Places:
    rows: Array  # into the dataset
    stand_ins: Array  # an earlier place for each, or itself
    levels: list[Level]
    level_of: Array  # each row of the dataset
    size_mm: float  # of the ground that one place stands for
    on_grid: bool
    thinned: bool = False  # there were too many places, or slots, to draw each
    slider: Slider | None = None


def places_of(data: Dataset) -> Places:
    known = np.flatnonzero(np.isfinite(data.positions_mm[:, :2]).all(1))
    return _slots(data, known) if _nobody_moves(data, known) else _ground(data, known)


def _nobody_moves(data: Dataset, rows: Array) -> bool:
    """As in a walk-through, in a Wi-Fi log from one place, or on a turntable's axis."""
    if data.setup.is_walk_through:
        return True
    for table in range(len(data.setup.tables)):
        own_mm = data.positions_mm[rows[data.table[rows] == table]]
        if (np.abs(own_mm - own_mm[:1]) > SPOT_MM).any():
            return False
    return len(rows) > len(data.setup.tables)


def _slots(data: Dataset, rows: Array) -> Places:
    """Take by take, and slot by slot."""
    stride = -(-len(rows) // MOST_PLACES)
    rows = rows[data.point[rows] % stride == 0]
    if np.isfinite(angles_deg := data.labels["commanded_deg"][rows]).all() and np.ptp(angles_deg):
        along, unit = angles_deg, "deg"
    elif data.setup.interval_s:
        along, unit = data.point[rows] * data.setup.interval_s, "s"
    elif np.ptp(time_ns := data.time_ns[rows]):
        along, unit = (time_ns - time_ns.min()) / 1e9, "s"
    else:
        along, unit = data.point[rows], "slot"
    order = np.lexsort((data.table[rows], along, data.scenario[rows]))
    whole, slider = Level("", 0, len(rows), len(rows)), Slider(along[order], unit)
    return Places(
        rows[order], np.arange(len(rows)), [whole], np.zeros(len(data), int), 0, False, stride > 1, slider
    )


def _ground(data: Dataset, rows: Array) -> Places:
    """Of several samples of one level that hide each other, the first scenario's lowest is drawn."""
    floor_mm = np.ascontiguousarray(data.positions_mm[:, :2].T)
    moving = [table.axes for table in data.setup.tables if table.moves]
    step_mm = data.setup.step_mm if all("x" in axes for axes in moving) else None
    rows = rows[np.lexsort((data.positions_mm[rows, 2].round(), data.scenario[rows]))]
    level_of, named_rows = _levels(data, rows)
    size_mm, on_grid = (step_mm, True) if step_mm else _spacing(floor_mm[:, np.sort(named_rows[0][1])])
    # Half a step, so that no two points of a turned grid fall into one cell.
    drawn, thinned = [np.sort(_one_in_each(floor_mm, own, size_mm / 2)[0]) for _, own in named_rows], False
    while sum(map(len, drawn)) > max(MOST_PLACES, 4 * len(drawn)):
        size_mm, thinned = 2 * size_mm, True
        drawn = [np.sort(_one_in_each(floor_mm, own, size_mm)[0]) for own in drawn]

    stand_ins, rounds, levels = np.arange(len(data)), np.zeros(len(data), np.int8), list[Level]()
    for (name, _), own in zip(named_rows, drawn, strict=True):
        kept, cell_mm, start = own, 4 * size_mm, levels[-1].stop if levels else 0
        while len(kept) > FIRST_PLACES:
            chosen, stand_ins[kept] = _one_in_each(floor_mm, kept, cell_mm)
            rounds[chosen] -= 1
            kept, cell_mm = chosen, 2 * cell_mm
        levels.append(Level(name, start, start + len(kept), start + len(own)))
    # Within a round, as they lie on the disk.
    rows = np.concatenate([own[np.argsort(rounds[own], kind="stable")] for own in drawn])
    place_of = np.zeros(len(data), int)
    place_of[rows] = np.arange(len(rows))
    on_grid &= all("y" in axes for axes in moving)
    return Places(rows, place_of[stand_ins[rows]], levels, level_of, size_mm, on_grid, thinned)


def _levels(data: Dataset, rows: Array) -> tuple[Array, list[tuple[str, Array]]]:
    """The level of every sample, and each level's name and its share of `rows`, in their order.

    A further user on a carriage has levels of its own. A turntable's angles have, if it also travels.
    """
    tables, owners = data.setup.tables, data.table[rows]
    further = np.array([n if table.follows and table.moves else 0 for n, table in enumerate(tables)])
    keys, sliced = further[owners], list[str]()
    for column, axes in ("commanded_z_mm", {"z"}), ("commanded_deg", {"x", "angle"}):
        if (has := np.array([axes <= set(table.axes) for table in tables])).any():
            values = np.where(has[owners], data.labels[column][rows], np.nan)
            slices = Slices.of(column, values, MOST_SLICES)
            keys = keys * MOST_SLICES + slices.numbers(np.nan_to_num(values))
            sliced += [column] * (len(slices.runs) > 1)
    if not sliced and (heights := _stacked_heights(data.positions_mm, rows)) is not None:
        keys, sliced = keys * MOST_SLICES + heights, ["position_mm"]
    level_of = np.zeros(len(data), int)
    if not keys.any():
        return level_of, [("", rows)]
    _, level_of[rows], counts = np.unique(keys, return_inverse=True, return_counts=True)
    named: list[tuple[str, Array]] = []
    for own in np.split(rows[np.argsort(keys, kind="stable")], counts.cumsum()[:-1]):
        riders: list[int] = np.unique(data.table[own])[:3].tolist()
        parts = [", ".join(tables[rider].name for rider in riders)] * bool(further.any())
        for column in sliced:
            if column == "position_mm":
                parts.append("z " + span(data.positions_mm[own, 2], " mm"))
            elif len(with_axis := own[np.isfinite(data.labels[column][own])]):
                heights_mm, angles_deg = data.positions_mm[with_axis, 2], data.labels[column][with_axis]
                parts.append(
                    span(angles_deg, "\u00b0") if "deg" in column else "z " + span(heights_mm, " mm")
                )
        named.append((" \u00b7 ".join(parts), own))
    return level_of, named


def _stacked_heights(positions_mm: Array, rows: Array) -> Array | None:
    """Each row's layer, if layers hide each other though no gantry is named, as in an imported volume."""
    z_mm = np.nan_to_num(positions_mm[rows, 2])
    if np.ptp(z_mm) <= SAME_HEIGHT_MM:
        return None
    distinct_mm = np.unique(z_mm)
    lowest_mm = distinct_mm[np.diff(distinct_mm, prepend=-np.inf) > SAME_HEIGHT_MM]
    layers = cast(Array, np.digitize(z_mm, lowest_mm)) - 1
    spots = np.unique(positions_mm[rows, :2].round() @ (1, 1j), return_inverse=True)[1]
    if len(np.unique(spots * len(lowest_mm) + layers)) < LEAST_STACKING * (spots.max() + 1):
        return None
    return layers * min(MOST_SLICES, len(lowest_mm)) // len(lowest_mm)


def _one_in_each(floor_mm: Array, rows: Array, cell_mm: float) -> tuple[Array, Array]:
    """The first of the rows in each square, and that of each row's square."""
    own_mm = floor_mm.take(rows, 1)
    across, along = ((own_mm - own_mm.min(1, keepdims=True)) / cell_mm + 0.25).astype(np.int64)
    squares = along * (across.max() + 1) + across
    if squares.max() < MOST_SQUARES:  # a table of them all is several times quicker than sorting
        first_in = np.full(squares.max() + 1, len(rows), np.int32)
        np.minimum.at(first_in, squares, np.arange(len(rows), dtype=np.int32))
        firsts = first_in[squares]
    else:
        _, of_square, numbers = np.unique(squares, return_index=True, return_inverse=True)
        firsts = of_square[numbers]
    return rows[firsts == np.arange(len(rows))], rows[firsts]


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
    near = places.level_of == places.level_of[row]
    for axis_mm in data.positions_mm.T[:2]:
        near &= np.abs(axis_mm - axis_mm[row]) < places.size_mm * (1 if places.thinned else 0.5)
    near[row] = False
    return np.append(row, np.flatnonzero(near))
