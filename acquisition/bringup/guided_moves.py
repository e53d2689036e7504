"""Moves for a person who stands by: round each table's edge, and to the points of a survey."""

import csv
from collections.abc import Callable, Sequence
from itertools import chain, groupby, pairwise, product
from pathlib import Path

import numpy as np

from ...common.arrays import Place
from ...common.errors import InputError
from ..devices.keep_out import CLEARANCE_MM, FreeArea
from ..devices.open_rig import open_tables
from ..rig_file import RigFile
from ..stage import ANGLE, Stage, stages
from .fit_placement import HEIGHT, IN_ROOM, ON_TABLE

SURVEY_SHARES = ((0, 0), (0.5, 0), (1, 0), (1, 0.5), (0.5, 0.5), (0, 0.5), (0, 1), (0.5, 1), (1, 1))
# A turntable on linear axes adds to what must be found, and takes three more points.
MORE_SHARES = ((0.75, 0.75), (0.25, 0.25), (0.75, 0.25))
# Out of step with x and y and with each other, so that a fit can tell all axes apart.
Z_SHARES = (0, 0.5, 1, 0, 1, 0.5, 1, 0.5, 0, 1, 0, 0.5)
ANGLE_SHARES = (0, 0.62, 0.24, 0.86, 0.47, 0.09, 0.71, 0.33, 1, 0.55, 0.17, 0.8)
REHEARSED_ERROR_MM = 0.2
SURVEY_MARGIN_MM = 4  # room to arrive from below, which takes up the backlash


def _chosen(rig: RigFile, names: list[str]) -> list[int]:
    rig.require_tables()
    if problem := rig.unknown_table(names):
        raise rig.error("tables", problem)
    return [index for index, table in enumerate(rig.tables) if not names or table.name in names]


def run_round_edges(
    rig: RigFile, names: list[str], speed_mm_s: float, say: Callable[[str], None], wait: Callable[[str], None]
) -> None:
    """One table at a time, so that one person can watch."""
    tables = _chosen(rig, names)
    with open_tables(rig) as fleet:
        for table in tables:
            entry = rig.tables[table]
            wait(f"Table {entry.name} will home, then go round its edge. Stand by the emergency stop.")
            fleet.home([table])
            for point_mm in _edge_points_mm(fleet.floors[table]):
                say(f"  to {fleet.stages[table].named(point_mm)}")
                fleet.move({table: point_mm}, speed_mm_s=speed_mm_s)


def _edge_points_mm(area: FreeArea) -> list[Place]:
    """The corners, and the places where the edge meets a keep-out zone. The way between those is a detour.

    It goes round in x and y at each end of z and of the angle, where a cable is at its tightest.
    """
    width_mm, depth_mm, *other_mm = area.travel_mm
    ring_mm = [(0, 0), (width_mm, 0), (width_mm, depth_mm), (0, depth_mm), (0, 0)]
    corners_mm = [(*xy, *ends) for ends in product(*(sorted({0, mm}) for mm in other_mm)) for xy in ring_mm]
    points_mm: list[Place] = []
    for start, end in pairwise([*corners_mm, area.home_mm]):
        moves = np.not_equal(start, end)
        if moves.sum() != 1:
            points_mm += [end] * int(moves.any())
            continue
        along = int(moves.argmax())
        marks_mm = {end[along]}
        for low, high in area.zones_mm:
            if (((low <= start) & (start <= high)) | moves).all():
                marks_mm |= {float(low[along] - CLEARANCE_MM), float(high[along] + CLEARANCE_MM)}
        for mark_mm in sorted(marks_mm, reverse=end < start):
            points_mm.append((*start[:along], mark_mm, *start[along + 1 :]))
    return [point_mm for point_mm, _ in groupby(filter(area.reaches, points_mm))]


def visit_survey_points(
    rig: RigFile, names: list[str], sheet: Path, wait: Callable[[str], None], *, rehearse: bool = False
) -> None:
    """Writes the sheet to fill in, unless it exists, and takes the tables to each of its points.

    To `rehearse` on a twin, the sheet comes filled in with simulated measurements.
    """
    tables, stage_of = _chosen(rig, names), stages(rig)
    places_mm = {table: _survey_points_mm(stage_of[table]) for table in tables}
    points = [
        {table: each[number] for table, each in places_mm.items() if number < len(each)}
        for number in range(max(map(len, places_mm.values())))
    ]
    if rehearse and (not rig.twin or sheet.exists()):
        raise InputError("--rehearse invents measurements; give it a rig file with [twin], and a new sheet")
    if not sheet.exists():
        measure = _simulated_tape(rig) if rehearse else None
        axes = [axis for axis in ON_TABLE if any(axis in rig.tables[table].axes for table in tables)]
        rows: list[Sequence[object]] = [("table", *(ON_TABLE[axis] for axis in axes), *IN_ROOM, HEIGHT)]
        for table, place_mm in chain.from_iterable(point.items() for point in points):
            entry = rig.tables[table]
            own = dict(zip(entry.axes, (f"{at:.10g}" for at in stage_of[table].own(place_mm)), strict=True))
            measured = measure(table, place_mm) if measure else ("", "", "")
            rows.append((_as_text(entry.name), *(own.get(axis, "") for axis in axes), *measured))
        with sheet.open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    with open_tables(rig) as fleet:
        fleet.home(tables)
        for number, point in enumerate(points, 1):
            fleet.move(point, one_sided=True)
            places = ", ".join(f"{rig.tables[t].name} at {stage_of[t].named(at)}" for t, at in point.items())
            wait(f"Point {number} of {len(points)}: {places}. Measure each antenna, then stand clear.")
            fleet.check_still()
        fleet.park()


def _simulated_tape(rig: RigFile) -> Callable[[int, Place], list[float]]:
    """Measures where a twin's table truly puts its antenna, which need not be where the rig file says."""
    from ...rig.twin.placement import TablePlacement
    from ..twin_rig import lab_layout

    layout, noise = lab_layout(rig, Path()), np.random.default_rng(0)

    def measure(table: int, at_mm: Place) -> list[float]:
        true_mm = TablePlacement([layout.tables[table].stand]).users_mm(stages(rig)[table].own([at_mm]))[0]
        return (true_mm + noise.normal(0, REHEARSED_ERROR_MM, 3)).round(1).tolist()

    return measure


def _as_text(name: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return name if name[0].isalnum() else f"'{name}"


def _survey_points_mm(stage: Stage) -> list[Place]:
    entry, area = stage.entry, FreeArea.of(stage)
    xy = np.array(SURVEY_SHARES + MORE_SHARES * bool(entry.travel_mm and entry.travel_deg))
    shares = np.column_stack([xy, Z_SHARES[: len(xy)], ANGLE_SHARES[: len(xy)]])[:, stage.axes]
    if len(entry.travel_mm) == 1:
        shares[:, 0] = np.linspace(0, 1, len(xy))
    if not entry.travel_mm:
        shares.sort(axis=0)
    spans = np.array([*entry.travel_mm, *[min(entry.travel_deg or 0, 360)] * (ANGLE in stage.axes)])
    margins = np.minimum(SURVEY_MARGIN_MM, 0.4 * spans)
    places_mm = map(tuple, stage.place((margins + shares * (spans - 2 * margins)).round()).tolist())
    return [area.nearest(place_mm, SURVEY_MARGIN_MM) if area.zones else place_mm for place_mm in places_mm]
