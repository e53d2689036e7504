"""Tests that a driver's author can run: `assert table_problems(link) == []`.

Each goes through the entry point, as a rig file does, and gives one sentence for each broken promise.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import numpy as np

from ..common import clock
from ..common.arrays import XY
from ..common.errors import CsirigError, InputError
from .drivers import open_station, open_table, open_tracker
from .motion import move_time_s
from .radio import Frame, Station, StationFacts, StationLink
from .table import Table, TableError, TableLink
from .trackers.tracker import Tracker, TrackerLink

REACH_MM = 10.0  # the least travel that a table may have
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


def table_problems(link: TableLink, true_mm: Callable[[], XY] | None = None) -> list[str]:
    """Homes the table and moves it within 10 mm of (0, 0). `true_mm` is an independent measure of it."""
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


class _TableTrial:
    def __init__(self, table: Table, link: TableLink, true_mm: Callable[[], XY] | None) -> None:
        self._table, self._link, self._true_mm = table, link, true_mm
        self._tolerance_mm = 0.01

    def problems(self) -> Iterator[str]:
        table = self._table
        table.start_stopping()
        if table.stop() is not None:
            yield "stop() gave a position before connect()"
        facts = table.connect()
        if not all(
            0 < f < math.inf for f in (facts.speed_mm_s, facts.acceleration_mm_s2, facts.resolution_mm)
        ):
            yield "connect() must give a positive speed, acceleration and resolution"
            return
        self._tolerance_mm += facts.resolution_mm
        if not _raises(TableError, lambda: table.start_move((0, 0))):
            yield "a move before homing must raise PositionLostError"
            return
        yield from self._homing((0, 0))
        for target_mm in ((REACH_MM, 0), (REACH_MM, REACH_MM / 3), (REACH_MM, REACH_MM / 3), (0, 0)):
            yield from self._visit(target_mm)
        # Only just past the travel, in case the driver goes there.
        for target_mm in ((-0.1, 0), (0, -0.1), (math.nan, 0)):
            if not _raises(InputError, lambda target_mm=target_mm: table.start_move(target_mm)):
                yield f"a move to {target_mm} must raise InputError"
                return
        yield from self._stopping(float(move_time_s(REACH_MM, SLOW_MM_S, facts.acceleration_mm_s2)))
        yield from self._visit((1, 1))
        table.close()
        table.connect()
        yield from self._homing((1, 1) if self._link.homing == "manual" else (0, 0))
        yield from self._visit((0, 0))

    def _homing(self, at_mm: XY) -> Iterator[str]:
        self._table.start_homing(at_mm)
        self._table.wait_for_stop()
        yield from self._stands_at(at_mm, "after homing")

    def _visit(self, target_mm: XY) -> Iterator[str]:
        self._table.start_move(target_mm)
        self._table.wait_for_stop()
        yield from self._stands_at(target_mm, "after wait_for_stop()")

    def _stands_at(self, target_mm: XY, when: str) -> Iterator[str]:
        if self._true_mm and math.dist(true_mm := self._true_mm(), target_mm) > 0.1 + self._tolerance_mm:
            yield f"{when} the carriage is at {true_mm}, not {target_mm}"
        for _ in range(2):  # before and after a capture
            self._table.request_position()
            if not math.dist(read_mm := self._table.read_position(), target_mm) <= self._tolerance_mm:
                yield f"{when} read_position() gives {read_mm}, not {target_mm}"
                return

    def _stopping(self, whole_move_s: float) -> Iterator[str]:
        table, began_s = self._table, clock.monotonic()
        table.start_move((REACH_MM, 0), SLOW_MM_S)
        if clock.monotonic() - began_s > 0.9 * whole_move_s:
            yield "start_move() waits for the move, so tables would move one after another"
        table.start_stopping()
        stopped_mm = table.stop()
        if stopped_mm is None:
            yield "stop() lost the position, so an interrupted manual table would need a person"
            table.connect()
            yield from self._homing((0, 0))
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
