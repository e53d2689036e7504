"""A campaign's own list of points, from a CSV file."""

from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from ..devices.keep_out import FreeArea
from ..rig_file import RigFile

# Columns that would ask for a move which no table can make.
OTHER_AXES = {
    "z_mm": ("height", "h"),
    "angle_deg": ("angle", "rotation", "rotation_deg", "yaw", "yaw_deg", "azimuth", "azimuth_deg", "theta"),
}


def read_points(path: Path, rig: RigFile) -> list[Array]:
    """For each table, its points in the file's order, (points, 2). A row that names no table is for all."""
    sheet = read_sheet(path, ("x_mm", "y_mm"), ("table", *OTHER_AXES), OTHER_AXES)
    points_mm = sheet.numbers("x_mm", "y_mm")
    numbers = {table.name.casefold(): number for number, table in enumerate(rig.tables)} | {"": -1}
    names = sheet.text("table") if sheet.has("table") else [""] * len(points_mm)
    owners = np.array([numbers.get(name.casefold(), -2) for name in names])
    for row in np.flatnonzero(owners == -2)[:1]:
        raise _error(sheet, row, rig.unknown_table([names[int(row)]]))
    other = {column: sheet.numbers(column, blank=0)[:, 0] for column in OTHER_AXES if sheet.has(column)}
    own_rows = [np.flatnonzero((owners == -1) | (owners == number)) for number in range(len(rig.tables))]
    for table, rows in zip(rig.tables, own_rows, strict=True):
        for row in rows[~FreeArea(table.travel_mm).allows(points_mm[rows])][:1]:
            travel = f"table {table.name}'s travel of {list(table.travel_mm)} mm"
            raise _error(sheet, row, f"{points_mm[row].tolist()} is past {travel}")
        for column, values in other.items():
            as_it_stands = table.origin_mm[2] if column == "z_mm" else 0
            rest = np.isclose(values[rows], as_it_stands).all()
            for row in rows[(values[rows] != 0) & ~rest][:1]:
                raise _error(
                    sheet,
                    row,
                    f"{column} is {values[row]:g}, but table {table.name} moves only in x and y; delete that "
                    "column, and record each height or angle as a campaign with a rig file of its own",
                )
    return [points_mm[rows] for rows in own_rows]


def _error(sheet: Sheet, row: int, problem: str | None) -> InputError:
    return InputError(f"{sheet.path}, line {sheet.lines[row]}: {problem}")
