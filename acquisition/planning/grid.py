"""A campaign's grid: the values that each axis of each table takes, and the order of the points.

A *cell* counts steps along a table's own axes. A *row* is a run of cells along the first of them.
"""

import math
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from ...common.arrays import Array, Place
from ...labelling.dsp.local_fit import wavelength_mm
from ..stage import ANGLE, Stage, X, Y, Z
from ..zones import HOW_TO_WRITE
from . import growth
from .campaign_file import CampaignFile
from .points import COARSE_POINTS, Points, refuse_if_too_large, side_by_side

SWEEPS = 16  # more cover a table more evenly at any moment, but each crosses it once more
FLYING_SWEEPS = 4  # at 15 s a row, each longer change of rows counts
DEFAULT_STEP_DEG = 5

Row = tuple[Array, Array]  # its cell on the other axes, and its cells along the first


@dataclass(frozen=True)
class _Axis:
    """In mm or degrees."""

    low: float
    high: float
    step: float
    listed: Place = ()  # in place of even steps

    @property
    def last(self) -> int:
        return len(self.listed) - 1 if self.listed else math.floor((self.high - self.low) / self.step + 1e-9)

    def at(self, cells: Array) -> Array:
        """A table that a cell is too far for waits at its edge."""
        cells = np.minimum(cells, self.last)
        if self.listed:
            return np.array(self.listed)[cells.astype(int)]
        return np.minimum((self.low + cells * self.step).round(6), self.high)


@dataclass(frozen=True)
class _Kind:
    """Tables with the same axes. They keep in step, so that neighbours see the gantries alike."""

    stages: list[Stage]
    axes: list[list[_Axis]]  # of each

    @property
    def last(self) -> Array:
        """(tables, axes): each one's last cell."""
        return np.array([[axis.last for axis in own] for own in self.axes])

    @property
    def counts(self) -> list[int]:
        return (self.last.max(0) + 1).tolist()

    def points(self, runs: list[Array], coarse: int, role: Array | None = None) -> Points:
        cells = np.concatenate(runs)
        targets_mm = np.empty((len(cells), len(self.stages), self.stages[0].width))
        wanted = np.empty(targets_mm.shape[:2], bool)
        for table, (stage, axes, last) in enumerate(zip(self.stages, self.axes, self.last, strict=True)):
            own = [axis.at(along) for axis, along in zip(axes, cells.T, strict=True)]
            targets_mm[:, table], wanted[:, table] = stage.place(np.column_stack(own)), (cells <= last).all(1)
        rows = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
        return Points(targets_mm, wanted, rows, coarse, role)


def grid_points(
    campaign: CampaignFile, stages: tuple[Stage, ...], carrier_hz: float, *, single_steps: bool
) -> Points:
    """Each kind of table follows a grid of its own. With `single_steps`, the first rows skip no points."""
    _refuse_keys_for_no_axis(campaign, stages)
    members: dict[tuple[int, ...], list[int]] = {}
    for table, stage in enumerate(stages):
        members.setdefault(tuple(stage.axes), []).append(table)
    kinds = [
        _Kind([stages[table] for table in tables], [_axes(campaign, stages[table]) for table in tables])
        for tables in members.values()
    ]
    most = max(math.prod(kind.counts) for kind in kinds)
    refuse_if_too_large(
        campaign, "grid.step_mm" if stages[0].axes != [ANGLE] else "grid.step_deg", most, stages
    )
    if campaign.grid.until_db is not None:
        return _growing(campaign, kinds, carrier_hz)
    return side_by_side([_ordered(campaign, kind, single_steps) for kind in kinds], list(members.values()))


def _refuse_keys_for_no_axis(campaign: CampaignFile, stages: tuple[Stage, ...]) -> None:
    grid, linear = campaign.grid, max(len(stage.entry.travel_mm) for stage in stages)
    turns = any(ANGLE in stage.axes for stage in stages)
    for key, has_axis, axis in (
        ("area_mm", linear, "a linear axis; give a turntable range_deg"),
        ("z_mm", linear > Z, "a z axis"),
        ("range_deg", turns, "a turntable"),
        ("step_deg", turns, "a turntable"),
    ):
        if getattr(grid, key) and not has_axis:
            raise campaign.error(f"grid.{key}", f"does not apply, as no table of this rig has {axis}")
    if isinstance(grid.step_mm, tuple) and len(grid.step_mm) != (stepped := linear - bool(grid.z_mm)):
        raise campaign.error(
            "grid.step_mm",
            f"has {len(grid.step_mm)} numbers for {stepped} stepped axes; give one for each, or one for all",
        )


def _axes(campaign: CampaignFile, stage: Stage) -> list[_Axis]:
    grid, table = campaign.grid, stage.entry
    planes = grid.z_mm if Z in stage.axes else ()
    travel_mm = table.travel_mm[: Z if planes else ANGLE]
    own_area = grid.table_areas_mm.get(table.name)
    key = f"grid.table_areas_mm.{table.name}" if own_area else "grid.area_mm"
    low, high = own_area or (grid.area_mm if travel_mm else None) or ((0,) * len(travel_mm), travel_mm)
    if len(low) != len(travel_mm):
        cure = f"write {HOW_TO_WRITE[len(travel_mm)]}" if travel_mm else "give it range_deg"
        cure += (
            ", as z_mm gives the heights" if planes else ", or list z_mm" * (len(travel_mm) > len(low) == Z)
        )
        cure += ". Tables that differ take table_areas_mm" * (not own_area)
        raise campaign.error(key, f"does not fit table {table.name}'s axes ({', '.join(table.axes)}); {cure}")
    if min(low, default=0) < 0 or np.greater(high, travel_mm).any():
        travel = " x ".join(f"{mm:g}" for mm in travel_mm)
        raise campaign.error(
            key, f"{[list(low), list(high)]} is past table {table.name}'s travel of {travel} mm; shrink it"
        )
    axes = [_Axis(*span) for span in zip(low, high, grid.steps_mm, strict=False)]
    if planes:
        if planes[0] < 0 or planes[-1] > table.travel_mm[Z]:
            problem = f"is past table {table.name}'s travel of {table.travel_mm[Z]:g} mm in z"
            raise campaign.error("grid.z_mm", f"{problem}; count from where it homes, not from the floor")
        axes.append(_Axis(planes[0], planes[-1], math.nan, planes))
    if table.travel_deg:
        # A whole turn would end on the first angle again.
        low_deg, high_deg = grid.range_deg or (0, min(table.travel_deg, 360 - 1e-3))
        if low_deg < 0 or high_deg > table.travel_deg:
            problem = f"is past table {table.name}'s travel of 0 to {table.travel_deg:g} degrees"
            raise campaign.error("grid.range_deg", f"{problem}, and would wind its cable; shrink it")
        axes.append(_Axis(low_deg, high_deg, grid.step_deg or DEFAULT_STEP_DEG))
    return axes


def _ordered(campaign: CampaignFile, kind: _Kind, single_steps: bool) -> Points:
    grid, counts, stepped = campaign.grid, kind.counts, campaign.motion.mode == "step"
    varied = [axis for axis, count in enumerate(counts) if count > 1] or [0]
    if kind.stages[0].axes == [X, Y]:  # whose datasets resume only in the order that they began in
        varied = [X, Y]
    columns, *others = (counts[axis] for axis in varied)
    if grid.order == "serpentine":
        rows = [(row, np.arange(columns)) for row in _snake([np.arange(count) for count in others])]
        coarse = columns * math.ceil(len(rows) / SWEEPS)
    else:
        rows, coarse = _coarse_to_fine(columns, others, stepped, single_steps and varied[0] < Z)
    if not stepped:  # a row is flown to and fro
        rows, coarse = [row for row in rows for _ in range(grid.repeats)], coarse * grid.repeats
    points = kind.points(_runs(rows, varied, len(counts)), coarse)
    if not stepped:
        return points
    return (points if others else points.without_rows()).repeated(grid.repeats)


def _runs(rows: list[Row], axes: list[int], width: int) -> list[Array]:
    """The cells of each row, (points, width), which count along `axes`. Every other is taken backwards."""
    runs = [np.zeros((len(along), width), np.int32) for _, along in rows]
    for number, (run, (across, along)) in enumerate(zip(runs, rows, strict=True)):
        run[:, axes[0]], run[:, axes[1:]] = along[:: -1 if number % 2 else 1], across
    return runs


def _snake(values: list[Array]) -> Array:
    """Every combination, (combinations, axes). The first changes most often, and only ever by one."""
    cells = np.zeros((1, 0), int)
    for own in values:
        to_and_fro = np.resize(np.r_[: len(cells), len(cells) - 1 : -1 : -1], len(own) * len(cells))
        cells = np.column_stack([cells[to_and_fro], own.repeat(len(cells))])
    return cells


def _lattice(counts: list[int]) -> list[Array]:
    """The cells along each axis, with both ends, of an even lattice of about COARSE_POINTS."""
    stride = max(2, math.ceil(math.sqrt(math.prod(counts[:2]) / COARSE_POINTS)))
    while True:
        lattice = [np.unique([*range(0, count, stride), count - 1]) for count in counts]
        if len(counts) <= 2 or math.prod(map(len, lattice)) <= 1.5 * COARSE_POINTS:
            return lattice
        stride += 1


def _coarse_to_fine(
    columns: int, others: list[int], with_lattice: bool, single_steps: bool
) -> tuple[list[Row], int]:
    """A lattice, then sweeps of whole rows, each sweep halving the gaps that are left along one axis.

    Refining a lattice in every direction would lengthen most moves; whole rows keep them one step long.
    """
    left = np.ones((*others, columns), bool)
    rows: list[Row] = []
    if with_lattice:
        along, *across = _lattice([columns, *others])
        if single_steps and list(map(len, across)) != others:  # else the audit would lack a second pass
            along = np.arange(columns)
        rows = [(row, along) for row in _snake(across)]
        left[np.ix_(*across, along)] = False
    coarse = int((~left).sum())
    for sweep, cells in enumerate(_sweeps(others, SWEEPS if with_lattice else FLYING_SWEEPS)):
        downwards = (sweep % 2 == 0) == with_lattice
        for row in cells[:: -1 if downwards else 1]:
            if len(along := np.flatnonzero(left[tuple(row)])):
                rows.append((row, along))
        coarse = coarse or sum(len(along) for _, along in rows)
    return rows, coarse


def _sweeps(counts: list[int], most: int) -> list[Array]:
    """The rows of each. The axes take turns to be halved, as long as a sweep keeps four rows along each."""
    halved: list[int] = []
    for axis in islice(cycle(range(len(counts))), most * len(counts)):
        if 2 ** len(halved) < most and 2 ** (halved.count(axis) + 1) <= counts[axis] // 4:
            halved.append(axis)
    sweeps: list[Array] = []
    for sweep in range(2 ** len(halved)):
        firsts = [0] * len(counts)
        for bit, axis in enumerate(halved):
            firsts[axis] = 2 * firsts[axis] + (sweep >> bit & 1)
        sweeps.append(_snake([np.arange(n)[firsts[a] :: 1 << halved.count(a)] for a, n in enumerate(counts)]))
    return sweeps


def _growing(campaign: CampaignFile, kinds: list[_Kind], carrier_hz: float) -> Points:
    """The first rows and their test; then all other rows, and the other rounds' tests.

    On a rail, each point counts as a row.
    """
    kind, *other_kinds = kinds
    if other_kinds or ANGLE in kind.stages[0].axes or any(kind.last[:, Z:].flat):
        raise campaign.error(
            "grid.until_db",
            "maps a line or one plane, on tables of one kind and with no turntable; leave it out, or record "
            "each plane or kind of table as a campaign of its own",
        )
    width, on_rail = len(kind.counts), kind.stages[0].axes == [X]
    steps_mm = np.array([axis.step for axis in kind.axes[0][:Z]])
    gap_mm = growth.FIRST_GAP * wavelength_mm(carrier_hz)
    if steps_mm.max() > gap_mm:
        raise campaign.error(
            "grid.step_mm",
            f"is too coarse for until_db: at this carrier it must be {math.floor(gap_mm)} or less",
        )
    if not kind.last[:, X].all():
        raise campaign.error("grid.until_db", "needs rows along x, and an area is less than a step wide")
    last = np.column_stack([0 * kind.last, kind.last]) if on_rail else kind.last[:, :Z]
    first = growth.first_rows(last[:, 1].tolist(), int(gap_mm / steps_mm[-1]))
    passes, columns = growth.row_passes(first), np.arange(int(last[:, 0].max()) + 1)
    runs = _runs([(np.array(row), columns) for rows in passes for row in rows], [0, 1], 2)
    halvings = [max(number - 1, 0) for number, rows in enumerate(passes) for _ in rows]
    roles = [growth.roles(first, run[:, 1], own) for run, own in zip(runs, halvings, strict=True)]
    coarse, ends_at_zero = len(first) * len(columns), len(first) % 2 == 0
    for number in range(growth.ROUNDS):
        diagonals = [
            growth.places_to_test(first, own, number, from_zero=ends_at_zero == (number % 2 == 0))
            for own in np.unique(last, axis=0)
        ]
        tests = (np.concatenate(diagonals) * steps_mm).round(1) / steps_mm
        where = len(runs) if number else len(first)
        runs.insert(where, tests)
        roles.insert(where, growth.roles(first, tests[:, 1], test=number))
    runs = [run[:, 1:] if on_rail else np.pad(run, ((0, 0), (0, width - 2))) for run in runs]
    return kind.points(runs, coarse, np.concatenate(roles))
