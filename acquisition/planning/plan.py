"""A plan is a value: where every table stands at every point, in order.

The tables move in step, so a point is one place for each table. The points between two checks of the tables'
positions form a batch.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ..devices.keep_out import FreeArea
from ..rig_file import RigFile
from ..stage import stages
from . import growth
from .campaign_file import CampaignFile
from .point_list import read_points

MAX_POINTS = 4_000_000
MAX_SAMPLES = 16_000_000  # points times tables; so that any plan fits in 2 GB of memory
LATTICE_SIDE = 32  # points along a table in the coarse pass
SWEEPS = 16  # more cover a table more evenly at any moment, but each crosses it once more
FLYING_SWEEPS = 4  # at 15 s a row, each longer change of rows counts
LEG_STOPS = 250  # between two references; a slip is caught within twice this
MAX_REFERENCES = 24
FEW_REFERENCES = 6  # the room's drift is learned from several
APART_MM = 40  # closer references share their errors
NEAR_MM = 80  # a reference this close to a leg's end needs no other beside it


@dataclass(frozen=True)
class Plan:
    targets_mm: Array  # (stops, tables, 2), in table coordinates
    wanted: Array  # bool (stops, tables); a table that is not wanted stands by
    leg_ends: Array  # a leg runs up to, and not including, each of these stops
    coarse_stops: int
    floors: tuple[FreeArea, ...]
    flown: bool = False  # a list of points never is
    growth: "Growth | None" = None  # with `grid.until_db`, where this plan is only the beginning
    sure_stops: int | None = None  # of such a campaign's whole plan: those that it measures in any case

    def __len__(self) -> int:
        return len(self.targets_mm)

    def digest(self) -> str:
        content = hashlib.sha256()
        for targets_mm in np.array_split(self.targets_mm, 64):
            content.update(np.rint(targets_mm * 1e4).astype("<i8").tobytes())
        content.update(self.wanted.tobytes())
        return content.hexdigest()[:16]

    def detours(self, table: int) -> dict[int, Array]:
        """For each stop that this table cannot reach in a straight line: the whole way, (corners, 2)."""
        floor, ends = self.floors[table], self.targets_mm[:, table]
        if not len(floor.zones_mm):
            return {}
        starts = np.vstack([(0, 0), ends[:-1]])
        ways: dict[int, Array] = {}
        for stop in np.flatnonzero(floor.blocks(starts, ends)).tolist():
            (x0, y0), (x1, y1) = starts[stop].tolist(), ends[stop].tolist()
            ways[stop] = np.array([(x0, y0), *floor.route((x0, y0), (x1, y1))])
        return ways


@dataclass(frozen=True)
class Growth:
    whole: Plan  # every point that may come to be measured
    role: Array  # growth.ROLE, for each of them


@dataclass(frozen=True)
class _Points:
    targets_mm: Array
    wanted: Array
    rows: Array  # a number for each run of points that a leg should not divide
    coarse: int
    role: Array | None = None


def make_plan(campaign: CampaignFile, rig: RigFile) -> Plan:
    rig.require_tables()
    floors = _floors(campaign, rig)
    points = (_listed if campaign.grid.points else _grid)(campaign, rig)
    targets_mm, wanted, rows = points.targets_mm, points.wanted, points.rows
    for table, floor in enumerate(floors):
        allowed = floor.allows(targets_mm[:, table])
        wanted[:, table] &= allowed
        if not wanted[:, table].any() and not campaign.grid.points:
            raise _zones_error(campaign, f"leave table {rig.tables[table].name} no point")
        if allowed.all():
            continue
        # A barred table waits at its last allowed point, or at home.
        last_allowed = np.maximum.accumulate(np.where(allowed, np.arange(len(allowed)), -1))
        targets_mm[:, table] = np.where(last_allowed[:, None] < 0, 0, targets_mm[last_allowed, table])
    kept = np.asarray(wanted.any(1))
    if not kept.any():
        raise _zones_error(campaign, "leave no point")
    flown = campaign.motion.mode == "fly" and not campaign.grid.points
    if not kept.all():
        targets_mm, wanted, rows = targets_mm[kept], wanted[kept], rows[kept]
    plan = Plan(targets_mm, wanted, _leg_ends(rows), int(kept[: points.coarse].sum()), floors, flown)
    for table, entry in enumerate(rig.tables):
        try:
            plan.detours(table)
        except InputError as error:
            raise _zones_error(campaign, f"on table {entry.name} are in the way: {error}") from error
    if points.role is None:
        return plan
    role = points.role[kept]
    if (
        min(wanted[role["test"] == number].sum(0).min() for number in range(growth.ROUNDS))
        < growth.FEWEST_COUNTED
    ):
        raise _zones_error(campaign, "cover a diagonal of the area, along which until_db tests the map")
    return _beginning(plan, rows, role)


def _beginning(whole: Plan, rows: Array, role: Array) -> Plan:
    """Its legs end with the first rows, and with their test."""
    sure = int(np.sum((role["test"] <= 0) & (role["halvings"] == 0)))
    starts = np.unique([0, whole.coarse_stops, sure, len(whole)]).tolist()
    ends = np.concatenate([start + _leg_ends(rows[start:end]) for start, end in pairwise(starts)])
    whole = replace(whole, leg_ends=ends, sure_stops=sure)
    first = {
        "targets_mm": whole.targets_mm[:sure],
        "wanted": whole.wanted[:sure],
        "leg_ends": ends[ends <= sure],
    }
    return replace(whole, **first, growth=Growth(whole, role))


def _zones_error(campaign: CampaignFile, problem: str) -> InputError:
    return campaign.error("grid", f"the keep-out zones {problem}; change the area, or leave a gap")


def _floors(campaign: CampaignFile, rig: RigFile) -> tuple[FreeArea, ...]:
    grid, names = campaign.grid, [table.name for table in rig.tables]
    in_zones = [name for zone in grid.keep_out for name in zone.tables]
    for key, named in (("table_areas_mm", grid.table_areas_mm), ("keep_out", in_zones)):
        if problem := rig.unknown_table(named):
            raise campaign.error(f"grid.{key}", problem)
    floors = tuple(
        FreeArea.of(stage, [zone for zone in grid.keep_out if stage.entry.name in (zone.tables or names)])
        for stage in stages(rig)
    )
    if not all(floor.allows(np.zeros(2)) for floor in floors):
        raise campaign.error(
            "grid.keep_out", "a zone covers (0, 0), where homing ends; keep that corner free"
        )
    return floors


def _grid(campaign: CampaignFile, rig: RigFile) -> _Points:
    """Tables keep in step, on the grid of the largest, so that neighbours see the gantries alike."""
    grid = campaign.grid
    areas = np.array(
        [grid.table_areas_mm.get(t.name) or grid.area_mm or ((0, 0), t.travel_mm) for t in rig.tables]
    )
    for table, area in zip(rig.tables, areas, strict=True):
        if not FreeArea(table.travel_mm).allows(area).all():
            key = f"grid.table_areas_mm.{table.name}" if table.name in grid.table_areas_mm else "grid.area_mm"
            travel = "{:g} x {:g} mm".format(*table.travel_mm)
            raise campaign.error(
                key, f"{area.tolist()} is past table {table.name}'s travel of {travel}; shrink it"
            )
    last = np.floor((areas[:, 1] - areas[:, 0]) / grid.step_mm + 1e-9).astype(int)
    columns, rows = map(int, last.max(0) + 1)
    _refuse_if_too_large(campaign, "grid.step_mm", columns * rows, len(areas))
    if grid.until_db is not None:
        return _growing(campaign, rig, areas, last)
    lines: list[tuple[int, Array]]
    if grid.order == "serpentine":
        lines = [(row, np.arange(columns)) for row in range(rows)]
        coarse = columns * math.ceil(rows / SWEEPS)
    else:
        lines, coarse = _coarse_to_fine(columns, rows, with_lattice=campaign.motion.mode == "step")
    runs = _runs(lines)
    return _Points(*_on_tables(np.concatenate(runs), areas, last, grid.step_mm), _numbered(runs), coarse)


def _runs(lines: list[tuple[int, Array]]) -> list[Array]:
    """The column and row, (points, 2), of each line's points. Every other line is taken backwards."""
    return [
        np.column_stack([line, np.full(len(line), row)]).astype(np.int32)[:: -1 if number % 2 else 1]
        for number, (row, line) in enumerate(lines)
    ]


def _numbered(runs: list[Array]) -> Array:
    return np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def _on_tables(cells: Array, areas: Array, last: Array, step_mm: float) -> tuple[Array, Array]:
    """Targets, and which are wanted. A table that a point is too far for waits at its edge."""
    targets_mm, wanted = np.empty((len(cells), len(areas), 2)), np.ones((len(cells), len(areas)), bool)
    for table, axis in np.ndindex(len(areas), 2):
        (low_mm, high_mm), most = areas[table, :, axis], int(last[table, axis])
        along_mm = low_mm + np.minimum(cells[:, axis], most) * step_mm
        targets_mm[:, table, axis] = np.minimum(along_mm.round(6), high_mm)
        wanted[:, table] &= cells[:, axis] <= most
    return targets_mm, wanted


def _growing(campaign: CampaignFile, rig: RigFile, areas: Array, last: Array) -> _Points:
    """The first rows and their test; then all other rows, and the other rounds' tests."""
    step_mm, gap_mm = campaign.grid.step_mm, growth.FIRST_GAP * wavelength_mm(rig.station.carrier_hz)
    if step_mm > gap_mm:
        raise campaign.error(
            "grid.step_mm",
            f"is too coarse for until_db: at this carrier it must be {math.floor(gap_mm)} or less",
        )
    if not last[:, 0].all():
        raise campaign.error("grid.until_db", "needs rows along x, and an area is less than a step wide")
    first = growth.first_rows(last[:, 1].tolist(), int(gap_mm / step_mm))
    passes, columns = growth.row_passes(first), np.arange(int(last[:, 0].max()) + 1)
    runs = _runs([(row, columns) for rows in passes for row in rows])
    halvings = [max(number - 1, 0) for number, rows in enumerate(passes) for _ in rows]
    roles = [growth.roles(first, run[:, 1], own) for run, own in zip(runs, halvings, strict=True)]
    coarse, ends_at_zero = len(first) * len(columns), len(first) % 2 == 0
    for number in range(growth.ROUNDS):
        diagonals = [
            growth.places_to_test(first, own, number, from_zero=ends_at_zero == (number % 2 == 0))
            for own in np.unique(last, axis=0)
        ]
        tests = (np.concatenate(diagonals) * step_mm).round(1) / step_mm
        where = len(runs) if number else len(first)
        runs.insert(where, tests)
        roles.insert(where, growth.roles(first, tests[:, 1], test=number))
    on_tables = _on_tables(np.concatenate(runs), areas, last, step_mm)
    return _Points(*on_tables, _numbered(runs), coarse, np.concatenate(roles))


def _coarse_to_fine(columns: int, rows: int, with_lattice: bool) -> tuple[list[tuple[int, Array]], int]:
    """A lattice, then sweeps of whole rows, each sweep halving the gaps that are left.

    Refining a lattice in both directions would lengthen most moves; whole rows keep them one step long.
    """
    left = np.ones((rows, columns), bool)
    lines: list[tuple[int, Array]] = []
    if with_lattice:
        stride = max(2, math.ceil(math.sqrt(columns * rows) / LATTICE_SIDE))
        lattice_x, lattice_y = (np.unique([*range(0, count, stride), count - 1]) for count in (columns, rows))
        lines = [(row, lattice_x) for row in lattice_y.tolist()]
        left[np.ix_(lattice_y, lattice_x)] = False
    coarse = int((~left).sum())
    bits = int(math.log2(min(SWEEPS if with_lattice else FLYING_SWEEPS, max(1, rows // 4))))
    for sweep in range(2**bits):
        first_row = int(f"{sweep:0{bits}b}"[::-1], 2)
        downwards = (sweep % 2 == 0) == with_lattice
        for row in range(first_row, rows, 2**bits)[:: -1 if downwards else 1]:
            if left[row].any():
                lines.append((row, np.flatnonzero(left[row])))
        coarse = coarse or sum(len(line) for _, line in lines)
    return lines, coarse


def _listed(campaign: CampaignFile, rig: RigFile) -> _Points:
    assert campaign.grid.points
    own_mm = read_points(campaign.grid.points, rig)
    count = max(map(len, own_mm))
    _refuse_if_too_large(campaign, "grid.points", count, len(own_mm))
    targets_mm, wanted = np.zeros((count, len(own_mm), 2)), np.zeros((count, len(own_mm)), bool)
    for table, points_mm in enumerate(own_mm):
        if len(points_mm):  # a table that has finished waits at its last point
            targets_mm[:, table] = points_mm.take(np.arange(count), axis=0, mode="clip")
            wanted[: len(points_mm), table] = True
    return _Points(targets_mm, wanted, np.arange(count), min(LATTICE_SIDE**2, math.ceil(count / 4)))


def _refuse_if_too_large(campaign: CampaignFile, key: str, points: int, tables: int) -> None:
    if points > MAX_POINTS:
        raise campaign.error(key, f"gives {points:,} points, past the limit of {MAX_POINTS:,}; is it in mm?")
    if points * tables > MAX_SAMPLES:
        raise campaign.error(
            key,
            f"gives {points:,} points on each of {tables} tables, past the limit of {MAX_SAMPLES:,} in all; "
            "divide the area among several campaigns",
        )


def _leg_ends(rows: Array) -> Array:
    """Legs end where rows do, near the references. A small plan has short legs, to show data early."""
    size = min(LEG_STOPS, max(16, len(rows) // 12))
    ends = [0]
    for row_end in [*(np.flatnonzero(np.diff(rows)) + 1).tolist(), len(rows)]:
        while row_end - ends[-1] > 1.6 * LEG_STOPS:
            ends.append(ends[-1] + LEG_STOPS)
        if row_end - ends[-1] >= 0.8 * size or row_end == len(rows):
            ends.append(row_end)
    return np.array(ends[1:])


def choose_references(plan: Plan) -> list[int]:
    """The ends of legs, thinned so that each is near a reference, in the order of a short tour."""
    ends = plan.leg_ends[plan.leg_ends <= (plan.sure_stops or len(plan))] - 1
    ends_mm = plan.targets_mm[ends]
    chosen, distance_mm = [0], np.full(len(ends), np.inf)
    # The way to a reference is a larger share of a flown row. But a few rows do not pay for many references.
    closer = 2 if plan.flown and not plan.sure_stops else 1
    while True:
        distance_mm = np.minimum(distance_mm, np.abs(ends_mm - ends_mm[chosen[-1]]).max((1, 2)))
        enough_mm = NEAR_MM / closer if len(chosen) >= FEW_REFERENCES else APART_MM
        if distance_mm.max() <= enough_mm or len(chosen) == closer * MAX_REFERENCES:
            break
        chosen.append(int(distance_mm.argmax()))
    return ends[chosen][nearest_first(ends_mm[chosen], np.zeros(2))].tolist()


def nearest_first(places_mm: Array, here_mm: Array) -> list[int]:
    """A short tour of (places, tables, 2): always the nearest next, by the table that has furthest to go."""
    left, order = list(range(len(places_mm))), list[int]()
    while left:
        order.append(left.pop(int(((places_mm[left] - here_mm) ** 2).sum(2).max(1).argmin())))
        here_mm = places_mm[order[-1]]
    return order
