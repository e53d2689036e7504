"""The one reader of trackers' files, for `csirig track` and `csirig import --trajectory`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import METRES_BELOW, mm_per_unit
from ...common.times import show_time
from ..store.run_records import MAX_ATTACHMENT_BYTES, Notes
from ..takes import Tracking
from .columns import POSITION, TrackerRows
from .motion_capture import read_motion_capture
from .options import TrackerOptions
from .plain_files import read_plain_file
from .room_frame import RoomFrame, antenna_poses, body_rotations, room_frame
from .ros_bags import read_bag
from .row_times import UNIX_S, nearest_ns, row_times_s, start_ns
from .track import Track, count_states, judge_rows, show_states, undo_late_delivery

NOT_TRACKING = {"0", "0.0", "false", "no", "lost", "invalid", "occluded", "error", "stale"}
MOST_UNNAMED_BODIES = 8


@dataclass(frozen=True)
class TrackFile:
    path: Path
    track: Track  # its times count from `zero_ns`, and include the options' offset
    zero_ns: int
    format: str
    body: str
    frame: RoomFrame
    start_is_rough: bool  # its times count from a moment in its header
    notes: list[str]  # how it was read, in sentences

    def unused_lines(self) -> dict[str, list[int]]:
        track, unused = self.track, (Tracking.STALE, Tracking.FROZEN, Tracking.LOST)
        return {
            state.name.lower(): np.sort(track.lines[track.tracking == state]).tolist() for state in unused
        }

    def describe(self) -> list[str]:
        body = f" of {self.body!r}" if self.body else ""
        lines = [
            f"{self.path.name}: {len(self.track.lines):,} rows{body}, read as {self.format}.",
            *self.notes,
        ]
        for state, at in self.unused_lines().items():
            if at:
                shown = ", ".join(map(str, at[:5])) + (f" and {len(at) - 5:,} more" if at[5:] else "")
                advice = " If the body stood still, add --keep-frozen." if state == "frozen" else ""
                lines.append(f"Not used, as {state}: line{'s' * (len(at) > 1)} {shown}.{advice}")
        return lines

    def no_overlap(self, what: str, options: TrackerOptions) -> InputError:
        first, last = (
            show_time(self.zero_ns + round(s * 1e9), options.zone) for s in self.track.time_s[[0, -1]]
        )
        return InputError(
            f"{self.path}: gives no position during {what}. Its rows "
            f"({show_states(count_states(self.track.tracking))}) run from {first} to {last}, and the "
            "recording "
            f"began at {show_time(self.zero_ns, options.zone)}; check --offset-s, --start and --zone"
        )


def read_track(path: Path, options: TrackerOptions, moments_ns: Mapping[str, int]) -> TrackFile:
    """`moments_ns` are what `--start` may name. The track's times count from the first of them."""
    path, zero_ns = path.expanduser(), next(iter(moments_ns.values()))
    rows = read_bag(path, options.body) or read_motion_capture(path, options.body)
    rows = rows or read_plain_file(path, options.body)
    positions_mm, lost = _positions_mm(rows, options)
    time_s, rough, notes = _times_s(rows, options, moments_ns)
    if wild := np.flatnonzero(np.abs(time_s + zero_ns / 1e9) > UNIX_S[1]).tolist():
        raise InputError(f"{path}, line {rows.sheet.lines[wild[0]]}: its time is not of this century")
    order = np.argsort(time_s, kind="stable")
    time_s, positions_mm, lost = time_s[order], positions_mm[order], lost[order]
    _require_one_body(path, positions_mm[~lost])
    time_s, time_error_s = undo_late_delivery(time_s, np.where(lost[:, None], np.nan, positions_mm))
    if time_error_s:
        notes.append("Its rows were stamped as they arrived, in bursts; their times are spread evenly again.")
    frame = room_frame(options, rows.up)
    if frame.residual_mm is not None:
        notes.append(f"Its frame fits the room's at {frame.points} points to {frame.residual_mm:.2g} mm RMS.")
    elif (up := options.up or rows.up) != "z":
        notes.append(f"Its {up} axis is taken as up; --up says otherwise.")
    rotations, lever_mm = body_rotations(rows.sheet)[order], np.array(options.lever_mm, float)
    room_mm, orientations = antenna_poses(path, positions_mm, rotations, frame, lever_mm)
    tracking = judge_rows(time_s, positions_mm, lost | np.isnan(room_mm[:, 0]), options.keep_frozen)
    if np.sum(tracking == Tracking.TRACKED) < 2:
        raise InputError(
            f"{path}: fewer than two rows can be used ({show_states(count_states(tracking))}). Rows that "
            "share "
            "a time need fractions of a second, and a file must follow one marker"
        )
    track = Track(np.array(rows.sheet.lines)[order], time_s, room_mm, tracking, orientations, time_error_s)
    return TrackFile(path, track, zero_ns, rows.format, rows.body, frame, rough, [*rows.notes, *notes])


def keep_file(store: Notes, file: TrackFile, options: TrackerOptions) -> None:
    """With the options, so that the dataset shows where its positions came from."""
    kept = file.path.is_file() and file.path.stat().st_size <= MAX_ATTACHMENT_BYTES
    if kept:
        store.attach(f"tracker/{file.path.name}", file.path.read_bytes())
    store.log("tracker", f"{'attached' if kept else 'read'} {file.path.name}", **vars(options))


def _positions_mm(rows: TrackerRows, options: TrackerOptions) -> tuple[Array, Array]:
    """In the tracker's frame, and which rows have none."""
    sheet = rows.sheet
    positions = np.full((len(sheet.lines), 3), np.nan)
    axes = POSITION[: 2 + sheet.has("z_mm")]
    positions[:, : len(axes)] = sheet.numbers(*axes, blank=math.nan)
    given = [True, True, bool(np.isfinite(positions[:, 2]).any())]
    # Trackers write blanks or zeros while they cannot see their marker.
    lost = np.asarray(np.isnan(positions[:, given]).any(axis=1) | ~np.nan_to_num(positions).any(axis=1))
    if sheet.has("status"):
        lost |= [word.casefold() in NOT_TRACKING for word in sheet.text("status")]
    return positions * length_factor(sheet.path, positions[~lost], rows.mm_per_unit, options.unit), lost


def length_factor(path: Path, positions: Array, stated: float | None, unit: str | None) -> float:
    """To mm. `stated` is what the file says, if anything, and `unit` what the user does."""
    if unit is not None:
        if stated is not None:
            raise InputError(f"{path}: states its own unit of length; leave out --unit")
        if not (factor := mm_per_unit(unit)):
            raise InputError(f"--unit {unit!r}: give mm, cm, m or in")
        return factor
    known = positions[np.isfinite(positions[:, :2]).all(axis=1), :2]
    if stated is None and len(known) and np.abs(known).max() < METRES_BELOW:
        raise InputError(
            f"{path}: the positions look like metres; say which they are with --unit m or --unit mm"
        )
    return stated or 1.0


def _times_s(
    rows: TrackerRows, options: TrackerOptions, moments_ns: Mapping[str, int]
) -> tuple[Array, bool, list[str]]:
    """From the first moment; whether they count from the header's start; and a note if so."""
    path, zero_ns, offset_s = rows.sheet.path, next(iter(moments_ns.values())), options.offset_s or 0.0
    if rows.frame_rate_hz:
        time_s, dated = (rows.sheet.numbers("frame")[:, 0] - 1) / rows.frame_rate_hz, False
    else:
        time_s, dated = row_times_s(rows.sheet, zero_ns, options.zone)
    if dated and options.start:
        raise InputError(f"{path}: its times are those of a clock; leave out --start")
    if dated:
        return time_s + offset_s, False, []
    notes: list[str] = []
    if options.start:
        begin_ns = start_ns(options.start, moments_ns, zero_ns, options.zone)
    elif zero_ns < UNIX_S[0] * 1e9 or abs(offset_s) > UNIX_S[0]:  # the recorder's times count from 0 too
        begin_ns = 0
    elif rows.started:
        begin_ns = nearest_ns(f"{path}: its start", rows.started, zero_ns, options.zone)
        notes.append(f"Its times count from {show_time(begin_ns, options.zone)}, as its header says.")
    else:
        raise InputError(
            f"{path}: its times are neither dates nor Unix times. If they count from a moment, give --start "
            f"with that time, or with its name: {', '.join(moments_ns)}"
        )
    return time_s + ((begin_ns - zero_ns) / 1e9 + offset_s), bool(notes), notes


def _require_one_body(path: Path, positions_mm: Array) -> None:
    """Rows of several bodies in turn lie further from the next row than from a later one."""
    xy_mm = positions_mm[:100_000, :2]
    apart_mm = [
        float(np.percentile(np.linalg.norm(xy_mm[lag:] - xy_mm[:-lag], axis=1), 60))
        for lag in range(1, MOST_UNNAMED_BODIES + 1)
        if len(xy_mm) > 4 * lag
    ]
    if apart_mm and apart_mm[0] > 20 + 4 * min(apart_mm):
        raise InputError(
            f"{path}: its rows jump to and fro by {apart_mm[0]:,.0f} mm, as if they followed several tags in "
            "turn. Head the column that tells them apart `tag`, and choose one with --body"
        )
