"""A file that gives each sample's position, in the samples' order."""

import math
from pathlib import Path

from ....common.arrays import Array
from .kuleuven_folder import read_positions


def read_labels(path: Path) -> tuple[Array, Array | None]:
    """(rows, 2 or 3) in mm, NaN where a row has none; and the rows' Unix times in ns, if it has them."""
    if path.suffix.lower() == ".npy":
        return read_positions(path), None
    from ....common.spreadsheet import read_sheet

    sheet = read_sheet(path, ("x_mm", "y_mm"), ("z_mm",))
    return sheet.numbers(*("x_mm", "y_mm", "z_mm")[: 2 + sheet.has("z_mm")], blank=math.nan), None
