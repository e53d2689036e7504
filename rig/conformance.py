"""Tests that a driver's author can run: `assert table_problems(link) == []`.

Each goes through the entry point, as a rig file does, and gives one sentence for each broken promise.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import chain

import numpy as np

from ..common import clock
from ..common.arrays import Place
from ..common.errors import CsirigError, InputError
from .drivers import open_station, open_table, open_tracker
from .motion import move_time_s
from .radio import Frame, Station, StationFacts, StationLink
from .table import Table, TableError, TableFacts, TableLink
from .trackers.tracker import Tracker, TrackerLink

REACH_MM = 10.0  # the least travel that a linear axis may have; a turntable turns as many degrees
SLOW_MM_S = 5.0
WAIT_NS = 50_000_000
UNREAD_S = 1.0


def _until_failure(problems: Iterator[str]) -> list[str]:
    found: list[str] = []
    try:
        found.extend(problems)
    except Exception as error:
        kind = "" if isinstance(error, CsirigError) else ", which is no csirig error,"
        found.append(f"it raised {type(error).__name__}{kind} on a sound device: {error}")
    return found


def _raises(kind: type[Exception], action: Callable[[], object]) -> bool:
    try:
        action()
    except kind:
        return True
    return False


def table_problems(link: TableLink, true_mm: Callable[[], Place] | None = None) -> list[str]:
    """Homes the table and moves it within 10 mm or degrees of home. `true_mm` is an independent measure."""
    if getattr(link, "keep_out", ()):
        return [
            "this test knows no keep-out zones; clear the table, and test it with a rig file that has none"
        ]
    with closing(open_table(link)) as table:
        try:
            return _until_failure(_TableTrial(table, link, true_mm).problems())
        finally:
            with suppress(Exception):  # the trial has reported a stop() that raises
                table.start_stopping()
                table.stop()


def _facts_problem(facts: TableFacts, link: TableLink) -> str | None:
    if "angle" in link.axes and not facts.turning:
        return "connect() must give a turntable's speed, acceleration and resolution as `turning`"
    figures = [facts.speed_mm_s, facts.acceleration_mm_s2, facts.resolution_mm]
    if not all(0 < figure < math.inf for figure in (*figures, *chain(*map(facts.limits, link.axes)))):
        return "connect() must give a positive speed, acceleration and resolution"
    if "z" in link.axes and not (facts.z_homes_at or link.z_homes_at):
        return "connect() or the rig file must give z_homes_at, or heights could be upside down"
    return None


class _TableTrial:
    def __init__(self, table: Table, link: TableLink, true_mm: Callable[[], Place] | None) -> None:
        self._table, self._link, self._true_mm = table, link, true_mm
        self._tolerance_mm = 0.01
        self._home_mm: Place = (0,) * len(link.axes)
        self._reach_mm = min(REACH_MM, *link.travel)

    def _along(self, axis: int, at_mm: float) -> Place:
        return tuple(at_mm if other == axis else 0 for other in range(len(self._home_mm)))

    def problems(self) -> Iterator[str]:
        table = self._table
        table.start_stopping()
        if table.stop() is not None:
            yield "stop() gave a position before connect()"
        facts = table.connect()
        if problem := _facts_problem(facts, self._link):
            yield problem
            return
        home_mm, count = self._home_mm, len(self._home_mm)
        self._tolerance_mm += max(facts.limits(axis)[2] for axis in self._link.axes)
        if not _raises(TableError, lambda: table.start_move(home_mm)):
            yield "a move before homing must raise PositionLostError"
            return
        yield from self._homing(home_mm)
        # One more axis with each move, and each by its own length, so that no two can be mixed up.
        far_mm = tuple(self._reach_mm / (2 * axis + 1) for axis in range(count))
        for moved in (*range(1, count + 1), count, 0):
            yield from self._visit(far_mm[:moved] + home_mm[moved:])
        # Only just past the travel, in case the driver goes there.
        for target_mm in (*(self._along(axis, -0.1) for axis in range(count)), self._along(0, math.nan)):
            if not _raises(InputError, lambda target_mm=target_mm: table.start_move(target_mm)):
                yield f"a move to {target_mm} must raise InputError"
                return
        yield from self._stopping(facts.limits(self._link.axes[0])[1])
        yield from self._visit(near_mm := (1,) * count)
        table.close()
        table.connect()
        yield from self._homing(near_mm if self._link.homing == "manual" else home_mm)
        yield from self._visit(home_mm)

    def _homing(self, at_mm: Place) -> Iterator[str]:
        self._table.start_homing(at_mm)
        self._table.wait_for_stop()
        yield from self._stands_at(at_mm, "after homing")

    def _visit(self, target_mm: Place) -> Iterator[str]:
        self._table.start_move(target_mm)
        self._table.wait_for_stop()
        yield from self._stands_at(target_mm, "after wait_for_stop()")

    def _stands_at(self, target_mm: Place, when: str) -> Iterator[str]:
        if self._true_mm and math.dist(true_mm := self._true_mm(), target_mm) > 0.1 + self._tolerance_mm:
            yield f"{when} the carriage is at {true_mm}, not {target_mm}"
        for _ in range(2):  # before and after a capture
            self._table.request_position()
            read_mm = self._table.read_position()
            if not (len(read_mm) == len(target_mm) and math.dist(read_mm, target_mm) <= self._tolerance_mm):
                yield f"{when} read_position() gives {read_mm}, not {target_mm}"
                return

    def _stopping(self, acceleration_mm_s2: float) -> Iterator[str]:
        whole_move_s = float(move_time_s(self._reach_mm, SLOW_MM_S, acceleration_mm_s2))
        table, began_s = self._table, clock.monotonic()
        table.start_move(self._along(0, self._reach_mm), SLOW_MM_S)
        if clock.monotonic() - began_s > 0.9 * whole_move_s:
            yield "start_move() waits for the move, so tables would move one after another"
        table.start_stopping()
        stopped_mm = table.stop()
        if stopped_mm is None:
            yield "stop() lost the position, so an interrupted manual table would need a person"
            table.connect()
            yield from self._homing(self._home_mm)
        elif self._true_mm and math.dist(self._true_mm(), stopped_mm) > 0.1 + self._tolerance_mm:
            yield f"stop() gives {stopped_mm}, and the carriage is at {self._true_mm()}"


def station_problems(link: StationLink) -> list[str]:
    """Takes a few captures, and reconnects once."""
    with closing(open_station(link)) as station:
        return list(dict.fromkeys(_until_failure(_station_trial(station))))


def _station_trial(station: Station) -> Iterator[str]:
    for _ in range(2):
        facts = station.connect()
        frequencies_hz = facts.frequencies_hz
        if frequencies_hz.ndim != 2 or len(frequencies_hz) != facts.users:
            yield f"frequencies_hz is shaped {frequencies_hz.shape}, not (users, subcarriers)"
            return
        if frequencies_hz.min() < 1e6 or (np.diff(frequencies_hz) <= 0).any():
            yield "frequencies_hz must be absolute, in Hz, and ascending"
        earlier: tuple[Frame, bytes] | None = None
        for wait_ns in (0, WAIT_NS, 0):
            not_before_ns = clock.monotonic_ns() + wait_ns
            frame = station.capture(not_before_ns, {"probe": True})
            yield from _frame_problems(frame, facts, not_before_ns)
            if earlier:
                yield from _sequence_problems(frame, *earlier, facts)
            earlier = frame, frame.raw.tobytes()
        station.close()


def _frame_problems(frame: Frame, facts: StationFacts, not_before_ns: int) -> Iterator[str]:
    if frame.monotonic_ns < not_before_ns:
        yield "a frame began before not_before_ns; wait, and drop buffered frames"
    if frame.monotonic_ns - frame.uncertainty_ns > clock.monotonic_ns():
        yield "a frame is stamped in the future; monotonic_ns is when it began, by clock.monotonic_ns()"
    if frame.raw.shape != (*facts.shape, 2) or frame.raw.dtype.name not in ("int16", "float32"):
        yield f"raw is {frame.raw.dtype} {frame.raw.shape}, not int16 or float32 {(*facts.shape, 2)}"
    elif not frame.raw.flags.c_contiguous:
        yield "raw must be in C order"
    elif not (np.isfinite(frame.csi()).all() and frame.csi().any()):
        yield "the CSI is empty or not finite"
    if frame.gain_db is not None and frame.gain_db.shape != (facts.antennas,):
        yield "gain_db must have one value for each antenna"


def _sequence_problems(
    frame: Frame, earlier: Frame, earlier_bytes: bytes, facts: StationFacts
) -> Iterator[str]:
    if frame.seq <= earlier.seq:
        yield "seq must rise with each capture"
    if earlier.raw.tobytes() != earlier_bytes:
        yield "a capture overwrote the frame before it, which may not be stored yet; copy the buffer"
    elif frame.raw.tobytes() == earlier_bytes and facts.source == "measured" and frame.raw.size > 128:
        yield "two measured frames are equal bit for bit"


def tracker_problems(link: TrackerLink) -> list[str]:
    """Listens for a second or so. Some body must be in view."""
    with closing(open_tracker(link)) as tracker:
        return list(dict.fromkeys(_until_failure(_tracker_trial(tracker, link.timeout_s))))


def _tracker_trial(tracker: Tracker, timeout_s: float) -> Iterator[str]:
    began_ns = clock.monotonic_ns()
    tracker.connect()
    while not (earlier := tracker.read()):
        if clock.monotonic_ns() > began_ns + timeout_s * 1e9:
            yield "no report came within timeout_s; bring a body into view"
            return
        clock.sleep(WAIT_NS / 1e9)
    clock.sleep(UNREAD_S)
    asked_ns, later = clock.monotonic_ns(), tracker.read()
    own = [report for report in earlier + later if report.body == earlier[0].body]
    stamps_ns, received_ns = np.transpose([(report.stamp_ns, report.received_ns) for report in own])
    if received_ns.min() < began_ns or received_ns.max() > clock.monotonic_ns():
        yield "received_ns must be by clock.monotonic_ns()"
    elif not later or later[0].received_ns >= asked_ns:
        yield "reports must be kept, and given their received_ns, as they arrive and not when they are read"
    if (np.diff(received_ns) < 0).any() or any(report is earlier[0] for report in later):
        yield "read must give each report once, oldest first"
    if len(own) > 1 and not 0.1 < np.ptp(stamps_ns) / (UNREAD_S * 1e9) < 100:
        yield "stamp_ns must count nanoseconds"
    if (np.abs(np.linalg.norm([report.orientation for report in own], axis=1) - 1) > 0.05).all():
        yield "orientation must be a unit quaternion, or NaN"
