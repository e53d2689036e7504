"""Files that give each sample's position or time, in the samples' order."""

import math
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ....common.spreadsheet import NoHeaderError, Sheet, read_sheet
from ...tracker.columns import POSITION
from ...tracker.plain_files import ALIASES
from ...tracker.reading import length_factor
from ...tracker.row_times import TIME_COLUMNS, TIME_UNITS_S, UNIX_S, row_times_s
from .kuleuven_folder import read_array, read_positions

SAMPLE = {"sample": ["sample id", "sample index", "sample number", "index"]}


def read_labels(path: Path, unit: str | None, zone: tzinfo) -> tuple[Array, Array | None]:
    """(samples, 2 or 3) in mm, NaN where a row has none; and their Unix times in ns, if it has them."""
    if path.suffix.lower() == ".npy":
        positions = read_positions(path)
        return positions * length_factor(path, positions, None, unit), None
    sheet = read_sheet(path, POSITION[:2], ("z_mm", *SAMPLE, *TIME_COLUMNS), ALIASES | SAMPLE)
    axes = POSITION[: 2 + (sheet.has("z_mm") and any(sheet.text("z_mm")))]
    positions, order = sheet.numbers(*axes, blank=math.nan), _sample_order(sheet)
    positions *= length_factor(path, positions, 1.0 if sheet.states_unit("x_mm") else None, unit)
    try:
        return positions[order], _unix_ns(sheet, zone)[order]
    except InputError:  # nobody asked for its times
        return positions[order], None


def read_times(path: Path, zone: tzinfo) -> Array:
    """Unix times in ns, from times in any unit from s to ns."""
    if path.suffix.lower() == ".npy":
        times = read_array(path, "iuf").ravel()
        for unit_s in TIME_UNITS_S.values():
            if times.size and ((times * unit_s > UNIX_S[0]) & (times * unit_s < UNIX_S[1])).all():
                return np.asarray(times.astype(np.result_type(times, "i8")) * round(unit_s * 1e9), np.int64)
        raise InputError(f"{path}: not all of these are Unix times, in s, ms, us or ns")
    for column in TIME_COLUMNS[:-1]:
        with suppress(NoHeaderError):
            sheet = read_sheet(path, [column], (*SAMPLE, *TIME_COLUMNS), ALIASES | SAMPLE)
            return _unix_ns(sheet, zone)[_sample_order(sheet)]
    raise InputError(f"{path}: has no column of times; head it `time`")


def _unix_ns(sheet: Sheet, zone: tzinfo) -> Array:
    """A time of day is taken to be on the day when the file was written."""
    zero_ns = min(int(sheet.path.stat().st_mtime), int(UNIX_S[1])) * 10**9
    time_s, dated = row_times_s(sheet, zero_ns, zone)
    if not dated or np.abs(time_s).max() > UNIX_S[1]:
        raise InputError(f"{sheet.path}: its times are neither dates nor Unix times")
    return zero_ns + np.rint(time_s * 1e6).astype(np.int64) * 1000


def _sample_order(sheet: Sheet) -> Array:
    """A spreadsheet may have sorted the rows. Their samples' numbers, from 0 or from 1, put them back."""
    count = len(sheet.lines)
    if not sheet.has("sample") or not all(cell.isdecimal() for cell in sheet.text("sample")):
        return np.arange(count)
    numbers = sheet.numbers("sample")[:, 0]
    if (np.diff(numbers) > 0).all():
        return np.arange(count)
    if numbers.min() > 1 or not np.array_equal(np.sort(numbers), numbers.min() + np.arange(count)):
        raise InputError(
            f"{sheet.path}: its column {sheet.columns['sample'].heading!r} neither rises nor numbers each "
            "sample once; put the rows in the samples' order, and rename that column"
        )
    return np.argsort(numbers)
