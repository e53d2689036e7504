"""The times of a file's rows, however they are written, on the recorder's clock."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from functools import cache

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet
from ...common.times import readings

UNIX_S = (1e9, 4e9)  # 2001 to 2096
TIME_UNITS_S = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}
TIME_COLUMNS = ("stamp", "time", *TIME_UNITS_S, "sec", "date", "nanosec")  # the first that a file has counts
_NAMES = ("time", "t", "timestamp", "datetime", "unix time", "unix", "epoch", "elapsed")
_UNIT_WORDS = {
    "time_s": ("s", "sec", "secs", "seconds"),
    "time_ms": ("ms", "milliseconds"),
    "time_us": ("us", "microseconds"),
    "time_ns": ("ns", "nanoseconds"),
}
TIME_ALIASES = {
    **{
        column: [f"{name} {unit}" for name in _NAMES for unit in units]
        for column, units in _UNIT_WORDS.items()
    },
    "time": [*_NAMES, "utc", "time utc", "timestamp utc", "seconds"],
    "stamp": ["header stamp", "field header stamp"],  # ROS: when it was measured, not when it arrived
    "sec": ["secs", "stamp sec", "header stamp sec", "header stamp secs"],
    "nanosec": ["nsec", "nsecs", "stamp nanosec", "header stamp nanosec", "header stamp nsecs"],
}
_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[.,](\d+)")


def row_times_s(sheet: Sheet, zero_ns: int, zone: tzinfo) -> tuple[Array, bool]:
    """Seconds after `zero_ns` and True; or, if the times count from an unnamed moment, those and False."""
    if not (column := next(filter(sheet.has, TIME_COLUMNS[:-1]), None)):
        raise InputError(f"{sheet.path}: has no column of times; head it `time`")
    if any(":" in cell for cell in sheet.text(column)):
        return _clock_times_s(sheet, column, zero_ns, zone), True
    numbers = sheet.numbers(column)[:, 0]
    if column == "sec" and sheet.has("nanosec"):
        numbers = numbers + sheet.numbers("nanosec")[:, 0] / 1e9
    # A stated unit may count from a boot, and so look like Unix time in another.
    units_s = [TIME_UNITS_S[column]] if column in TIME_UNITS_S else TIME_UNITS_S.values()
    for unit_s in units_s:
        if UNIX_S[0] < np.median(numbers) * unit_s < UNIX_S[1]:
            return (numbers - zero_ns / 1e9 / unit_s) * unit_s, True
    return numbers * TIME_UNITS_S.get(column, 1), False


def _clock_times_s(sheet: Sheet, column: str, zero_ns: int, zone: tzinfo) -> Array:
    cells = sheet.text(column)
    if column != "date" and sheet.has("date"):
        cells = [f"{day} {time}" for day, time in zip(sheet.text("date"), cells, strict=True)]

    @cache  # parsing is slow, and many rows share a second
    def whole_s(text: str) -> float:
        return (nearest_ns("time", text, zero_ns, zone) - zero_ns) / 1e9

    time_s = np.empty(len(cells))
    for row, cell in enumerate(cells):
        fraction = _FRACTION.search(cell)
        try:
            time_s[row] = whole_s(_FRACTION.sub("", cell)) + (float(f"0.{fraction[1]}") if fraction else 0)
        except InputError as error:
            raise InputError(f"{sheet.path}, line {sheet.lines[row]}: {error}") from error
    return time_s


def nearest_ns(option: str, text: str, near_ns: int, zone: tzinfo) -> int:
    """A time with no date is on the day that brings it nearest."""
    if unix := re.fullmatch(r"([0-9]{10})[.,]([0-9]+)", text.strip()):
        return int(unix[1]) * 10**9 + int(unix[2][:9].ljust(9, "0"))
    day = datetime.fromtimestamp(near_ns / 1e9, zone).date()
    found = readings(option, text, zone, [day + timedelta(days=shift) for shift in (-1, 0, 1)])
    return min((reading.start_ns for reading in found), key=lambda time_ns: abs(time_ns - near_ns))


def start_ns(start: str, moments_ns: Mapping[str, int], near_ns: int, zone: tzinfo) -> int:
    """Of `--start`: a time, or the name of one of `moments_ns`."""
    start = start.strip()
    for name, time_ns in moments_ns.items():
        if name.casefold() == start.casefold():
            return time_ns
    if not re.search(r"\d", start):
        raise InputError(f"--start {start!r}: give a time, or one of {', '.join(moments_ns)}")
    return nearest_ns("--start", start, near_ns, zone)
