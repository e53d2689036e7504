"""Moves for a person who stands by: round each table's edge, and to the points of a survey."""

import csv
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...common.arrays import XY
from ...common.errors import InputError
from ..devices.keep_out import CLEARANCE_MM, FreeArea
from ..devices.open_rig import open_tables
from ..rig_file import RigFile
from ..stage import stages
from .fit_placement import HEIGHT, IN_ROOM, ON_TABLE

SURVEY_SHARES = ((0, 0), (0.5, 0), (1, 0), (1, 0.5), (0.5, 0.5), (0, 0.5), (0, 1), (0.5, 1), (1, 1))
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
            for x_mm, y_mm in _edge_points_mm(fleet.floors[table]):
                say(f"  to ({x_mm:g}, {y_mm:g})")
                fleet.move({table: (x_mm, y_mm)}, speed_mm_s=speed_mm_s)


def _edge_points_mm(area: FreeArea) -> list[XY]:
    """The corners, and the places where the edge meets a keep-out zone. The way between those is a detour."""
    width_mm, depth_mm = area.travel_mm
    points_mm: list[XY] = []
    for start, end in pairwise([(0, 0), (width_mm, 0), (width_mm, depth_mm), (0, depth_mm), (0, 0)]):
        along = int(start[0] == end[0])
        marks_mm = {end[along]}
        for low, high in area.zones:
            if low[1 - along] <= start[1 - along] <= high[1 - along]:
                marks_mm |= {low[along] - CLEARANCE_MM, high[along] + CLEARANCE_MM}
        for mark_mm in sorted(marks_mm, reverse=end < start):
            points_mm.append((start[0], mark_mm) if along else (mark_mm, start[1]))
    return list(filter(area.reaches, points_mm))


def visit_survey_points(
    rig: RigFile, names: list[str], sheet: Path, wait: Callable[[str], None], *, rehearse: bool = False
) -> None:
    """Writes the sheet to fill in, unless it exists, and takes the tables to each of its points.

    To `rehearse` on a twin, the sheet comes filled in with simulated measurements.
    """
    tables = _chosen(rig, names)
    points = [
        {table: _survey_point_mm(FreeArea.of(stages(rig)[table]), shares) for table in tables}
        for shares in SURVEY_SHARES
    ]
    if rehearse and (not rig.twin or sheet.exists()):
        raise InputError("--rehearse invents measurements; give it a rig file with [twin], and a new sheet")
    if not sheet.exists():
        measure = _simulated_tape(rig) if rehearse else None
        rows = [
            (_as_text(rig.tables[t].name), *point[t], *(measure(t, point[t]) if measure else ("", "", "")))
            for point in points
            for t in tables
        ]
        with sheet.open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("table", *ON_TABLE, *IN_ROOM, HEIGHT), *rows])
    with open_tables(rig) as fleet:
        fleet.home(tables)
        for number, point in enumerate(points, 1):
            fleet.move(point, one_sided=True)
            places = ", ".join(f"{rig.tables[t].name} at ({x:g}, {y:g})" for t, (x, y) in point.items())
            wait(f"Point {number} of {len(points)}: {places}. Measure each antenna, then stand clear.")
            fleet.check_still()
        fleet.park()


def _simulated_tape(rig: RigFile) -> Callable[[int, XY], list[float]]:
    """Measures where a twin's table truly puts its antenna, which need not be where the rig file says."""
    from ...rig.twin.placement import TablePlacement
    from ..twin_rig import lab_layout

    layout, noise = lab_layout(rig, Path()), np.random.default_rng(0)

    def measure(table: int, at_mm: XY) -> list[float]:
        true_mm = TablePlacement([layout.tables[table].stand]).users_mm(np.array([at_mm], float))[0]
        return (true_mm + noise.normal(0, REHEARSED_ERROR_MM, 3)).round(1).tolist()

    return measure


def _as_text(name: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return name if name[0].isalnum() else f"'{name}"


def _survey_point_mm(area: FreeArea, shares: XY) -> XY:
    x_mm, y_mm = (
        round(SURVEY_MARGIN_MM + share * (length_mm - 2 * SURVEY_MARGIN_MM))
        for share, length_mm in zip(shares, area.travel_mm, strict=True)
    )
    return area.nearest((x_mm, y_mm), SURVEY_MARGIN_MM) if area.zones else (x_mm, y_mm)
