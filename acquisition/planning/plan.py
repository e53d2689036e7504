"""A plan is a value: where every table stands at every point, in order.

The tables move in step, so a point is one place for each table. The points between two checks of the tables'
positions form a batch.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.audit.outcome import largest_step_mm
from ...labelling.dsp.row_jumps import MANY_ANTENNAS
from ...labelling.store import layout
from ...labelling.store.metadata import Metadata
from ..devices.keep_out import FreeArea
from ..rig_file import RigFile
from ..stage import Stage, stages
from ..zones import covers_home
from . import growth
from .campaign_file import CampaignFile
from .grid import grid_points
from .point_list import listed_points

LEG_STOPS = 250  # between two references; a slip is caught within twice this
LEG_STRETCH = 1.6  # times as long may a leg be, so as to end where a row does
MAX_REFERENCES = 24
FEW_REFERENCES = 6  # the room's drift is learned from several
APART_MM = 40  # closer references share their errors
# From this width and depth, flown rows are checked at one end, which spares the baseline two crossings.
LARGE_AREA_MM = 500
MOST_PAIRED = 4000  # stops in a leg of two such rows
LONG_WAY_S = 8  # home from the last reference; on a longer one, the baseline visits them all again
NEAR_MM = 80  # a reference this close to a leg's end needs no other beside it


@dataclass(frozen=True)
class Plan:
    targets_mm: Array  # (stops, tables, width): places, as `acquisition/stage.py` defines them
    wanted: Array  # bool (stops, tables); a table that is not wanted stands by
    leg_ends: Array  # a leg runs up to, and not including, each of these stops
    coarse_stops: int
    floors: tuple[FreeArea, ...]
    flown: bool = False  # a list of points never is
    paired: bool = False  # its rows are flown out and back between two checks
    growth: "Growth | None" = None  # with `grid.until_db`, where this plan is only the beginning
    sure_stops: int | None = None  # of such a campaign's whole plan: those that it measures in any case
    step_mm: float | None = None  # between neighbours within a plane, if that is the same everywhere
    _detours: dict[int, dict[int, Array]] = field(default_factory=dict[int, dict[int, Array]], init=False)

    def __len__(self) -> int:
        return len(self.targets_mm)

    def digest(self) -> str:
        content = hashlib.sha256()
        for targets_mm in np.array_split(self.targets_mm, 64):
            content.update(np.rint(targets_mm * 1e4).astype("<i8").tobytes())
        content.update(self.wanted.tobytes())
        return content.hexdigest()[:16]

    def detours(self, table: int) -> dict[int, Array]:
        """For each stop that this table cannot reach in a straight line: the whole way, (corners, width)."""
        if table not in self._detours:
            self._detours[table] = self._find_detours(table)
        return self._detours[table]

    def _find_detours(self, table: int) -> dict[int, Array]:
        floor, ends = self.floors[table], self.targets_mm[:, table]
        if not len(floor.zones_mm):
            return {}
        starts = np.vstack([floor.home_mm, ends[:-1]])
        ways: dict[int, Array] = {}
        for stop in np.flatnonzero(floor.blocks(starts, ends)).tolist():
            start_mm, end_mm = tuple(starts[stop].tolist()), tuple(ends[stop].tolist())
            ways[stop] = np.array([start_mm, *floor.route(start_mm, end_mm)])
        return ways


@dataclass(frozen=True)
class Growth:
    whole: Plan  # every point that may come to be measured
    role: Array  # growth.ROLE, for each of them
    until_db: float


def make_plan(campaign: CampaignFile, rig: RigFile) -> Plan:
    # A few antennas tell a slip from the room's drift only between samples that are close in place and time.
    return _make_plan(campaign, rig, single_steps=is_fine_for_few_antennas(campaign, rig))


def plan_for_folder(campaign: CampaignFile, rig: RigFile, out: Path) -> Plan:
    """A dataset's points are numbered in the order that it began in, which may have been a lattice's."""
    if is_fine_for_few_antennas(campaign, rig) and (out / layout.DATABASE).exists():
        with_lattice = _make_plan(campaign, rig, single_steps=False)
        if with_lattice.digest() == Metadata(out).setup.identity.get("plan"):
            return with_lattice
    return make_plan(campaign, rig)


def is_fine_for_few_antennas(campaign: CampaignFile, rig: RigFile) -> bool:
    """Whether a small array stops at each point of a grid that can be audited."""
    step_mm = _even_step_mm(campaign, rig) or math.inf
    fine = campaign.motion.mode == "step" and step_mm <= largest_step_mm(rig.station.carrier_hz)
    return fine and len(rig.array.positions_mm()) < MANY_ANTENNAS


def _make_plan(campaign: CampaignFile, rig: RigFile, *, single_steps: bool) -> Plan:
    rig.require_tables()
    floors, grid = _floors(campaign, rig), campaign.grid
    if grid.points:
        points = listed_points(campaign, grid.points, rig)
    else:
        points = grid_points(campaign, stages(rig), rig.station.carrier_hz, single_steps=single_steps)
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
    if paired := flown and _suits_pairs(targets_mm, rows):
        rows = _pairs(targets_mm, rows)
    leg_ends, coarse = _leg_ends(rows, paired), int(kept[: points.coarse].sum())
    plan = Plan(targets_mm, wanted, leg_ends, coarse, floors, flown, paired)
    plan = replace(plan, step_mm=_even_step_mm(campaign, rig))
    for table, entry in enumerate(rig.tables):
        try:
            plan.detours(table)
        except InputError as error:
            raise _zones_error(campaign, f"on table {entry.name} are in the way: {error}") from error
    if points.role is None or grid.until_db is None:
        return plan
    role = points.role[kept]
    if (
        min(wanted[role["test"] == number].sum(0).min() for number in range(growth.ROUNDS))
        < growth.FEWEST_COUNTED
    ):
        raise _zones_error(campaign, "cover a diagonal of the area, along which until_db tests the map")
    return _beginning(plan, rows, role, grid.until_db)


def _even_step_mm(campaign: CampaignFile, rig: RigFile) -> float | None:
    """With until_db, no check may count on close rows."""
    grid, linear = campaign.grid, [len(table.travel_mm) for table in rig.tables]
    uneven = grid.points or grid.until_db or grid.steps_mm[0] != grid.steps_mm[1] or not any(linear)
    return None if uneven else grid.steps_mm[0]


def _beginning(whole: Plan, rows: Array, role: Array, until_db: float) -> Plan:
    """Its legs end with the first rows, and with their test."""
    sure = int(np.sum((role["test"] <= 0) & (role["halvings"] == 0)))
    starts = np.unique([0, whole.coarse_stops, sure, len(whole)]).tolist()
    ends = np.concatenate(
        [start + _leg_ends(rows[start:end], whole.paired) for start, end in pairwise(starts)]
    )
    whole = replace(whole, leg_ends=ends, sure_stops=sure)
    first = {
        "targets_mm": whole.targets_mm[:sure],
        "wanted": whole.wanted[:sure],
        "leg_ends": ends[ends <= sure],
    }
    return replace(whole, **first, growth=Growth(whole, role, until_db))


def _zones_error(campaign: CampaignFile, problem: str) -> InputError:
    return campaign.error("grid", f"the keep-out zones {problem}; change the area, or leave a gap")


def _floors(campaign: CampaignFile, rig: RigFile) -> tuple[FreeArea, ...]:
    grid = campaign.grid
    in_zones = [name for zone in grid.keep_out for name in zone.tables]
    for key, named in (("table_areas_mm", grid.table_areas_mm), ("keep_out", in_zones)):
        if problem := rig.unknown_table(named):
            raise campaign.error(f"grid.{key}", problem)
    return tuple(_floor(campaign, stage) for stage in stages(rig))


def _floor(campaign: CampaignFile, stage: Stage) -> FreeArea:
    table = stage.entry
    zones = [zone for zone in campaign.grid.keep_out if table.name in (zone.tables or [table.name])]
    for zone in zones:
        if problem := zone.misfit(table.travel_mm):
            cure = "; or name the zone's tables, with tables = [...]" * (not zone.tables)
            raise campaign.error("grid.keep_out", f"on table {table.name}, a zone {problem}{cure}")
    floor = FreeArea.of(stage, zones)
    if not floor.allows(np.zeros(stage.width)):
        raise campaign.error("grid.keep_out", f"a zone {covers_home(stage.radius_mm, table.travel_mm)}")
    return floor


def _suits_pairs(targets_mm: Array, rows: Array) -> bool:
    """Whether the rows are long, and one side of each table's area has room for enough references."""
    roomy = np.ptp(targets_mm[..., :2], axis=0).min() >= LARGE_AREA_MM
    return bool(roomy and 2 * np.bincount(rows).max() <= MOST_PAIRED)


def _at_home_side(targets_mm: Array, stops: Array) -> Array:
    x_mm = targets_mm[..., 0]
    return (x_mm[stops] < (x_mm.min(0) + x_mm.max(0)) / 2).all(1)


def _pairs(targets_mm: Array, rows: Array) -> Array:
    """New numbers, by which each row that ends on the far side is one with the next."""
    last_stops = np.flatnonzero(np.diff(rows))
    return np.searchsorted(last_stops[_at_home_side(targets_mm, last_stops)], np.arange(len(rows)))


def _leg_ends(rows: Array, paired: bool) -> Array:
    """Legs end where rows do, near the references. A small plan has short legs, to show data early."""
    size = min(LEG_STOPS, max(16, len(rows) // 12))
    most = MOST_PAIRED if paired else LEG_STRETCH * LEG_STOPS
    ends = [0]
    for row_end in [*(np.flatnonzero(np.diff(rows)) + 1).tolist(), len(rows)]:
        while row_end - ends[-1] > most:
            ends.append(ends[-1] + LEG_STOPS)
        if row_end - ends[-1] >= 0.8 * size or row_end == len(rows):
            ends.append(row_end)
    return np.array(ends[1:])


def choose_references(plan: Plan) -> list[int]:
    """The ends of legs, thinned so that each is near a reference, in the order of a short tour."""
    ends = plan.leg_ends[plan.leg_ends <= (plan.sure_stops or len(plan))] - 1
    if plan.paired and (near := _at_home_side(plan.targets_mm, ends)).any():
        ends = ends[near]
    ends_mm = plan.targets_mm[ends]
    chosen, distance_mm = [0], np.full(len(ends), np.inf)
    # The way to a reference is a larger share of a flown row. But a few rows do not pay for many references.
    closer = 2 if plan.flown and not (plan.sure_stops or plan.paired) else 1
    while True:
        distance_mm = np.minimum(distance_mm, np.abs(ends_mm - ends_mm[chosen[-1]]).max((1, 2)))
        enough_mm = NEAR_MM / closer if len(chosen) >= FEW_REFERENCES else APART_MM
        if distance_mm.max() <= enough_mm or len(chosen) == closer * MAX_REFERENCES:
            break
        chosen.append(int(distance_mm.argmax()))
    return ends[chosen][nearest_first(ends_mm[chosen], np.zeros(1))].tolist()


def nearest_first(places_mm: Array, here_mm: Array) -> list[int]:
    """A short tour of (places, tables, width): the nearest next, by the table that has furthest to go."""
    left, order = list(range(len(places_mm))), list[int]()
    while left:
        order.append(left.pop(int(((places_mm[left] - here_mm) ** 2).sum(2).max(1).argmin())))
        here_mm = places_mm[order[-1]]
    return order
