"""Moves for a person who stands by: round each table's edge, and to the points of a survey."""

import csv
from collections.abc import Callable
from pathlib import Path

from ..devices.open_rig import open_tables
from ..rig_file import RigFile
from .fit_placement import HEIGHT, IN_ROOM, ON_TABLE

EDGE = ((1, 0), (1, 1), (0, 1), (0, 0))
SURVEY_SHARES = ((0, 0), (0.5, 0), (1, 0), (1, 0.5), (0.5, 0.5), (0, 0.5), (0, 1), (0.5, 1), (1, 1))
SURVEY_MARGIN_MM = 4  # room to arrive from below, which takes up the backlash


def _chosen(rig: RigFile, names: list[str]) -> list[int]:
    known = [table.name for table in rig.tables]
    for name in set(names) - set(known):
        raise rig.error("tables", f"no table {name!r}; the rig has {', '.join(known)}")
    return [index for index, name in enumerate(known) if name in (names or known)]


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
            for along_x, along_y in EDGE:
                x_mm, y_mm = along_x * entry.travel_mm[0], along_y * entry.travel_mm[1]
                say(f"  to ({x_mm:g}, {y_mm:g})")
                fleet.move({table: (x_mm, y_mm)}, speed_mm_s=speed_mm_s)


def visit_survey_points(rig: RigFile, names: list[str], sheet: Path, wait: Callable[[str], None]) -> None:
    """Writes the sheet to fill in, unless it exists, and takes the tables to each of its points."""
    tables = _chosen(rig, names)
    stops = [
        {table: _survey_point_mm(rig.tables[table].travel_mm, shares) for table in tables}
        for shares in SURVEY_SHARES
    ]
    if not sheet.exists():
        rows = [(_as_text(rig.tables[t].name), *stop[t], "", "", "") for stop in stops for t in tables]
        with sheet.open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("table", *ON_TABLE, *IN_ROOM, HEIGHT), *rows])
    with open_tables(rig) as fleet:
        fleet.home(tables)
        for number, stop in enumerate(stops, 1):
            fleet.move(stop, one_sided=True)
            places = ", ".join(f"{rig.tables[t].name} at ({x:g}, {y:g})" for t, (x, y) in stop.items())
            wait(f"Point {number} of {len(stops)}: {places}. Measure each antenna, then stand clear.")
            fleet.check_still()
        fleet.park()


def _as_text(name: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return name if name[0].isalnum() else f"'{name}"


def _survey_point_mm(travel_mm: tuple[float, float], shares: tuple[float, float]) -> tuple[int, int]:
    x_mm, y_mm = (
        round(SURVEY_MARGIN_MM + share * (length_mm - 2 * SURVEY_MARGIN_MM))
        for share, length_mm in zip(shares, travel_mm, strict=True)
    )
    return x_mm, y_mm
