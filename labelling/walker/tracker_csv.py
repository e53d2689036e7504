"""The walker's position from a tracker's CSV, attached to a session's slots by time."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from ...common.times import readings, show_time
from ..reading.dataset import open_dataset
from ..store.writer import Store
from ..takes import WALKER, Take, Tracking, read_takes, save_walker
from .sight_lines import distances_mm

METRES_BELOW = 50  # no walk stays within so many mm of the origin
LEAST_BRIDGE_S, LONGEST_BRIDGE_S = 0.25, 2.0  # between two rows that a position is interpolated from
TIME_UNITS_S = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}
UNIX_S = (1e9, 4e9)  # 2001 to 2096
NOT_TRACKING = {"0", "false", "no", "lost", "invalid", "occluded", "error", "stale"}
_TIME_NAMES = ("time", "t", "timestamp", "datetime", "unix time", "epoch", "elapsed")
_ALIASES = {
    **{column: [name + column.removeprefix("time") for name in _TIME_NAMES] for column in TIME_UNITS_S},
    "time": [*_TIME_NAMES, "utc", "time utc", "timestamp utc", "seconds"],
    **{f"{a}_mm": [f"pos {a}", f"position {a}", f"{a} pos", f"{a} position"] for a in "xyz"},
    "status": ["valid", "tracked", "tracking"],
}
_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[.,](\d+)")


@dataclass(frozen=True)
class TrackerClock:
    zone: tzinfo  # of times that name none
    offset_s: float = 0  # added to the tracker's times to give the recorder's
    start: str | None = None  # what times count from: a scenario's name, or a time


@dataclass(frozen=True)
class Track:
    """A tracker's rows in the order of time."""

    lines: Array
    time_s: Array  # from the start of the session's first take
    positions_mm: Array  # (rows, 3)
    tracking: Array

    def at(self, time_s: Array) -> Array:
        """WALKER, interpolated between good rows that are close together."""
        good = self.tracking == Tracking.TRACKED
        known_s = self.time_s[good]
        usual_s = np.median(np.diff(known_s))
        bridge_s = np.clip(1.5 * usual_s, LEAST_BRIDGE_S, LONGEST_BRIDGE_S)
        after = np.searchsorted(known_s, time_s).clip(1, len(known_s) - 1)
        usable = (time_s >= known_s[0]) & (time_s <= known_s[-1]) & (np.diff(known_s)[after - 1] <= bridge_s)
        walker = np.zeros(len(time_s), WALKER)
        for axis, values_mm in enumerate(self.positions_mm[good].T):
            walker["position_mm"][:, axis] = np.interp(time_s, known_s, values_mm)
        walker["position_mm"][~usable] = np.nan
        # The cause is the row before, or else the one after.
        following = np.searchsorted(self.time_s, time_s, "right")
        before, after = (
            self.tracking[(following - 1).clip(0)],
            self.tracking[following.clip(max=len(good) - 1)],
        )
        causes = np.where(before, before, np.where(after, after, Tracking.ABSENT))
        beyond = (following == 0) | ((following == len(good)) & (before != Tracking.STALE))
        walker["tracking"] = np.where(usable, Tracking.TRACKED, np.where(beyond, Tracking.ABSENT, causes))
        return walker


def read_track(path: Path, takes: list[Take], clock: TrackerClock) -> Track:
    sheet = read_sheet(path, ["x_mm", "y_mm"], ["z_mm", "time", "date", "status", *TIME_UNITS_S], _ALIASES)
    axes = ["x_mm", "y_mm", "z_mm"][: 2 + sheet.has("z_mm")]
    positions_mm = np.full((len(sheet.lines), 3), np.nan)
    positions_mm[:, : len(axes)] = sheet.numbers(*axes, blank=math.nan)
    # Trackers write blanks or zeros while they cannot see their marker.
    lost = np.asarray(np.isnan(positions_mm[:, :2]).any(axis=1) | ~np.nan_to_num(positions_mm).any(axis=1))
    if sheet.has("status"):
        lost |= [word.casefold() in NOT_TRACKING for word in sheet.text("status")]
    if not lost.all() and np.abs(positions_mm[~lost, :2]).max() < METRES_BELOW:
        raise InputError(f"{path}: the positions look like metres; head their columns x_m, y_m and z_m")
    time_s = _times_s(sheet, takes, clock) + clock.offset_s
    if wild := np.flatnonzero(
        np.abs(time_s + takes[0].record.start_ns / 1e9 - UNIX_S[1] / 2) > UNIX_S[1] / 2
    ).tolist():
        raise InputError(f"{path}, line {sheet.lines[wild[0]]}: its time is not of this century")
    order = np.argsort(time_s, kind="stable")
    tracking = _judge(time_s[order], positions_mm[order], lost[order])
    if np.sum(tracking == Tracking.TRACKED) < 2:
        raise InputError(
            f"{path}: fewer than two rows can be used ({_tally(tracking)}). Rows that share a time need "
            "fractions of a second, and a file must follow one marker"
        )
    return Track(np.array(sheet.lines)[order], time_s[order], positions_mm[order], tracking)


def _judge(time_s: Array, positions_mm: Array, lost: Array) -> Array:
    """By value, since a tracker that has hung may go on saying that all is well."""
    tracking, rows = np.full(len(time_s), Tracking.LOST, np.uint8), np.flatnonzero(~lost)
    same_time = np.diff(time_s[rows], prepend=-np.inf) == 0
    same_place = ~np.diff(np.nan_to_num(positions_mm[rows]), axis=0, prepend=np.inf).any(axis=1)
    # Of rows with one time and several places, not even the first can be dated.
    undated = np.isin(time_s[rows], time_s[rows][same_time & ~same_place])
    tracking[rows] = np.select([same_time | undated, same_place], [Tracking.STALE, Tracking.FROZEN])
    return tracking


def _times_s(sheet: Sheet, takes: list[Take], clock: TrackerClock) -> Array:
    zero_ns = takes[0].record.start_ns
    if not (column := next(filter(sheet.has, ["time", *TIME_UNITS_S, "date"]), None)):
        raise InputError(f"{sheet.path}: has no column of times; head it `time`")
    if any(":" in cell for cell in sheet.text(column)):
        if clock.start:
            raise InputError(f"{sheet.path}: its times are those of a clock; leave out --start")
        return _clock_times_s(sheet, column, zero_ns, clock.zone)
    numbers = sheet.numbers(column)[:, 0]
    if clock.start:
        return numbers * TIME_UNITS_S.get(column, 1) + (_start_ns(clock, takes) - zero_ns) / 1e9
    for unit_s in TIME_UNITS_S.values():
        if UNIX_S[0] < np.median(numbers) * unit_s < UNIX_S[1]:
            return (numbers - zero_ns / 1e9 / unit_s) * unit_s
    raise InputError(
        f"{sheet.path}: its times are neither dates nor Unix times. If they count from a moment, give "
        "--start with that time, or with the scenario whose take began then"
    )


def _clock_times_s(sheet: Sheet, column: str, zero_ns: int, zone: tzinfo) -> Array:
    cells = sheet.text(column)
    if column != "date" and sheet.has("date"):
        cells = [f"{day} {time}" for day, time in zip(sheet.text("date"), cells, strict=True)]

    @cache  # parsing is slow, and many rows share a second
    def whole_s(text: str) -> float:
        return (_nearest_ns("time", text, zero_ns, zone) - zero_ns) / 1e9

    time_s = np.empty(len(cells))
    for row, cell in enumerate(cells):
        fraction = _FRACTION.search(cell)
        try:
            time_s[row] = whole_s(_FRACTION.sub("", cell)) + (float(f"0.{fraction[1]}") if fraction else 0)
        except InputError as error:
            raise InputError(f"{sheet.path}, line {sheet.lines[row]}: {error}") from error
    return time_s


def _nearest_ns(option: str, text: str, near_ns: int, zone: tzinfo) -> int:
    """A time with no date is on the day that brings it nearest."""
    day = datetime.fromtimestamp(near_ns / 1e9, zone).date()
    found = readings(option, text, zone, [day + timedelta(days=shift) for shift in (-1, 0, 1)])
    return min((reading.start_ns for reading in found), key=lambda time_ns: abs(time_ns - near_ns))


def _start_ns(clock: TrackerClock, takes: list[Take]) -> int:
    start = (clock.start or "").strip()
    for take in takes:
        if take.name.casefold() == start.casefold():
            return take.record.start_ns
    if not re.search(r"\d", start):
        raise InputError(f"--start {start!r}: give a time, or one of {', '.join(t.name for t in takes)}")
    return _nearest_ns("--start", start, takes[0].record.start_ns, clock.zone)


def _counts(tracking: Array) -> dict[str, int]:
    return {state.name.lower(): int(np.sum(tracking == state)) for state in Tracking}


def _tally(tracking: Array) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in _counts(tracking).items() if count)


def attach_tracker(folder: Path, path: Path, clock: TrackerClock) -> dict[str, Any]:
    """Replaces the walker of each take that the file covers, and leaves the others."""
    if not abs(clock.offset_s) < UNIX_S[1]:
        raise InputError(f"--offset-s cannot be {clock.offset_s:g}; give seconds")
    with open_dataset(folder) as data:
        if not (takes := read_takes(data)):
            raise InputError(f"{folder}: holds no take of `csirig nomadic`, so there are no times to match")
    track, zero_ns = read_track(path, takes, clock), takes[0].record.start_ns
    walkers = [(take, track.at((take.time_ns - zero_ns) / 1e9)) for take in takes]
    walkers = [(take, walker) for take, walker in walkers if (walker["tracking"] != Tracking.ABSENT).any()]
    if not any((walker["tracking"] == Tracking.TRACKED).any() for _, walker in walkers):
        first, last = (show_time(zero_ns + round(s * 1e9), clock.zone) for s in track.time_s[[0, -1]])
        raise InputError(
            f"{path}: gives no position during any take. Its rows ({_tally(track.tracking)}) run from "
            f"{first} to {last}, and the session began at {show_time(zero_ns, clock.zone)}; check "
            "--offset-s and --zone"
        )
    with Store.open_existing(folder) as store:
        for take, walker in walkers:
            save_walker(store, take.record, walker)
        store.attach(f"tracker/{path.name}", path.read_bytes())
        store.log("tracker", f"attached {path.name}", offset_s=clock.offset_s, start=clock.start)
    unused = (Tracking.STALE, Tracking.FROZEN, Tracking.LOST)
    return {
        "rows": len(track.lines),
        "unused_lines": {s.name.lower(): np.sort(track.lines[track.tracking == s]).tolist() for s in unused},
        "takes": [
            {
                "scenario": take.name,
                "slots": _counts(walker["tracking"]),
                "off_path_mm": _off_path_mm(walker, data.setup.scenarios[take.scenario].path_mm),
            }
            for take, walker in walkers
        ],
    }


def _off_path_mm(walker: Array, path_mm: Any) -> float | None:
    """The median distance from the planned path, which shows a wrong unit, frame or clock."""
    seen_mm = walker["position_mm"][walker["tracking"] == Tracking.TRACKED, :2]
    if not len(seen_mm) or not path_mm:
        return None
    corners_mm = np.array([path_mm[0], *path_mm])
    return float(
        np.median(distances_mm(seen_mm[:: len(seen_mm) // 1000 + 1], corners_mm[:-1], corners_mm[1:]).min(1))
    )


def describe_attachment(result: dict[str, Any]) -> str:
    lines = [f"{result['rows']:,} rows."]
    for state, at in result["unused_lines"].items():
        if at:
            shown = ", ".join(map(str, at[:5])) + (", ..." if at[5:] else "")
            lines.append(f"{len(at):,} are {state}, and not used: lines {shown}")
    for take in result["takes"]:
        slots = ", ".join(f"{count:,} {state}" for state, count in take["slots"].items() if count)
        off = "" if take["off_path_mm"] is None else f"; typically {take['off_path_mm']:.0f} mm off the path"
        lines.append(f"Slots of {take['scenario']}: {slots}{off}")
    return "\n".join(lines)
