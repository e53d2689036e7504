"""A campaign's own list of points, from a CSV file."""

import math
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from ..rig_file import RigFile
from ..stage import Stage, Z, stages
from .campaign_file import CampaignFile
from .points import COARSE_POINTS, Points, refuse_if_too_large, side_by_side

COLUMNS = "x_mm", "y_mm", "z_mm", "angle_deg"  # in the order of a place's
ANGLE_WORDS = "angle", "rotation", "yaw", "azimuth", "theta"
ALIASES = {
    "z_mm": ("height", "h"),
    "angle_deg": [word + unit for word in ANGLE_WORDS for unit in ("", "_deg", "_degrees")],
}


def listed_points(campaign: CampaignFile, path: Path, rig: RigFile) -> Points:
    own_mm = read_points(path, rig)
    refuse_if_too_large(campaign, "grid.points", max(map(len, own_mm)), own_mm)
    parts = [
        Points(
            places_mm[:, None],
            np.ones((len(places_mm), 1), bool),
            np.arange(len(places_mm)),
            min(COARSE_POINTS, math.ceil(len(places_mm) / 4)),
        )
        for places_mm in own_mm
    ]
    return side_by_side(parts, [[table] for table in range(len(parts))]).repeated(campaign.grid.repeats)


def read_points(path: Path, rig: RigFile) -> list[Array]:
    """Each table's places in the file's order, (points, width). A row that names no table is for all."""
    all_stages = stages(rig)
    # The header is found by the columns that every table needs. If there is none, some table has x.
    required = [name for axis, name in enumerate(COLUMNS) if all(axis in own.axes for own in all_stages)]
    required = required or ["x_mm"]
    optional = [name for name in ("table", *COLUMNS) if name not in required]
    sheet = read_sheet(path, required, optional, ALIASES)
    values = np.full((len(sheet.lines), len(COLUMNS)), np.nan)
    given = [axis for axis, name in enumerate(COLUMNS) if sheet.has(name)]
    values[:, given] = sheet.numbers(*(COLUMNS[axis] for axis in given), blank=math.nan)
    numbers = {table.name.casefold(): number for number, table in enumerate(rig.tables)} | {"": -1}
    names = sheet.text("table") if sheet.has("table") else [""] * len(values)
    owners = np.array([numbers.get(name.casefold(), -2) for name in names])
    for row in np.flatnonzero(owners == -2)[:1]:
        raise _error(sheet, row, rig.unknown_table([names[int(row)]]))
    return [
        _places_mm(sheet, values, np.flatnonzero((owners == -1) | (owners == number)), stage)
        for number, stage in enumerate(all_stages)
    ]


def _places_mm(sheet: Sheet, values: Array, rows: Array, stage: Stage) -> Array:
    table = stage.entry
    for axis, column in enumerate(COLUMNS):
        cells = values[rows, axis]
        if axis in stage.axes:
            for row in rows[np.isnan(cells)][:1]:
                raise _error(sheet, row, f"{column} has no value, which table {table.name} needs; fill it in")
        elif not (axis == Z and np.isclose(cells, table.origin_mm[Z]).all()):  # the height that it stands at
            for row in rows[np.nan_to_num(cells) != 0][:1]:
                raise _error(
                    sheet,
                    row,
                    f"{column} is {values[row, axis]:g}, but table {table.name} moves only in "
                    f"{', '.join(table.axes)}; leave that cell empty, or name another table in the row",
                )
    own = values[rows][:, stage.axes]
    for at in np.flatnonzero(((own < 0) | (own > table.travel)).any(1))[:1]:
        travel = f"table {table.name}'s travel of {stage.named(stage.travel_mm)}"
        raise _error(sheet, int(rows[at]), f"{stage.named(stage.place(own[at]))} is past {travel}")
    return stage.place(own)


def _error(sheet: Sheet, row: int, problem: str | None) -> InputError:
    return InputError(f"{sheet.path}, line {sheet.lines[row]}: {problem}")
