"""From what a live tracker has reported to a track on this computer's clock.

A report has a stamp from the tracker's clock, and the moment at which it arrived. Stamps are evenly spaced,
but their clock may show any time, drifts, and is sometimes set. Arrivals are on the right clock, but each is
late by another amount. The quickest arrivals join the two. What is then still unknown is one constant: the
tracker's latency.
"""

from typing import cast

import numpy as np
from scipy import ndimage

from ...common.arrays import Array
from ..takes import Tracking
from .options import XYZ
from .room_frame import RoomFrame, antenna_poses, unit_quaternions
from .track import Track, judge_rows, longest_interval_s, undo_late_delivery

# One row per report, in the tracker's frame.
REPORTS = np.dtype(
    [("stamp_ns", "<i8"), ("received_ns", "<i8"), ("position_mm", "<f8", 3), ("orientation", "<f8", 4)]
)
LONGEST_BACKLOG_S = 10
CLOCK_STEP_S, SHORTEST_STEADY_S = 0.01, 0.5
SHORTEST_GAP_S = 0.05  # a hand turns too quickly for the usual limit
FARTHEST_MM = 1e10
HARDEST_MM_S2, LONGEST_DISPLACED_S = 30_000, 3.0


def arrival_times_s(reports: Array, zero_ns: int) -> tuple[Array, Array]:
    """When each report would have come with no delay, counted from `zero_ns`; and how far off that may be.

    The error is infinite for a few reports that lie between two jumps of the tracker's clock.
    """
    stamp_s = (reports["stamp_ns"] - reports["stamp_ns"][0]) / 1e9
    received_s, intervals_s = (reports["received_ns"] - zero_ns) / 1e9, np.diff(stamp_s)
    if not (usual_s := float(np.median(intervals_s))):  # the stamps are too coarse to be of use
        return received_s, np.full(len(reports), np.mean(np.diff(received_s)))
    was_set = (intervals_s < 0) | (intervals_s > np.maximum(usual_s, np.diff(received_s)) + CLOCK_STEP_S)
    window = 1 + round(len(reports) * LONGEST_BACKLOG_S / max(float(np.ptp(received_s)), LONGEST_BACKLOG_S))
    behind_s, doubt_s = received_s - stamp_s, np.zeros(len(reports))
    for rows in np.split(np.arange(len(reports)), np.flatnonzero(was_set) + 1):
        # An opening takes away every peak that is shorter than its window, and keeps a slope.
        behind_s[rows] = ndimage.grey_opening(behind_s[rows], window)
        # What is no steady drift may be the clock's doing or the network's.
        ends = rows[[0, -1]]
        steady_s = cast(Array, np.interp(stamp_s[rows], stamp_s[ends], behind_s[ends]))
        doubt_s[rows] = abs(behind_s[rows] - steady_s)
        if was_set.any() and np.ptp(received_s[rows]) < SHORTEST_STEADY_S:
            doubt_s[rows] = np.inf
    return np.maximum.accumulate(stamp_s + behind_s), doubt_s


def is_seen(reports: Array) -> Array:
    """Trackers send zeros or NaN for a body that they have lost."""
    at_mm = reports["position_mm"]
    return np.asarray((np.abs(at_mm) < FARTHEST_MM).all(axis=1) & at_mm.any(axis=1))


def room_poses(body: str, reports: Array, frame: RoomFrame, lever_mm: XYZ) -> tuple[Array, Array]:
    """The antenna's positions and orientations. NaN where unknown."""
    seen_mm, seen = reports["position_mm"], is_seen(reports)
    positions_mm, orientations = np.full((len(seen), 3), np.nan), np.full((len(seen), 4), np.nan)
    if seen.any():
        rotations = unit_quaternions(reports["orientation"][seen].clip(-2, 2))
        poses = antenna_poses(f"body {body!r}", seen_mm[seen], rotations, frame, np.array(lever_mm, float))
        positions_mm[seen], orientations[seen] = poses
    return positions_mm, orientations


def live_track(
    body: str, reports: Array, frame: RoomFrame, lever_mm: XYZ, zero_ns: int, keep_frozen: bool = False
) -> Track | None:
    """Of REPORTS in the order of their arrival. None if fewer than two can be used."""
    if len(reports) < 2:
        return None
    positions_mm, orientations = room_poses(body, reports, frame, lever_mm)
    time_s, doubt_s = arrival_times_s(reports, zero_ns)
    time_s, spread_s = undo_late_delivery(time_s, positions_mm)
    lost = np.isnan(positions_mm[:, 0]) | np.isinf(doubt_s)
    tracking = judge_rows(time_s, positions_mm.round(9), lost, keep_frozen)
    good = np.flatnonzero(tracking == Tracking.TRACKED)
    if len(good) > 4 and np.ptp(time_s[good]) > 2 * LONGEST_DISPLACED_S:
        tracking[good[_displaced(time_s[good], positions_mm[good])]] = Tracking.LOST
    if np.sum(tracking == Tracking.TRACKED) < 2:
        return None
    rows, error_s = np.arange(len(time_s)), np.hypot(np.where(lost, 0, doubt_s), spread_s)
    return Track(rows, time_s, positions_mm, tracking, orientations, error_s, SHORTEST_GAP_S)


def _displaced(time_s: Array, positions_mm: Array) -> Array:
    """Rows of a short stretch that begins or ends with a step which no body could make.

    The tracker then took a reflection or another marker for one of the body's, or turned the body over.
    """
    intervals_s = np.diff(time_s)
    velocities_mm_s = np.diff(np.nan_to_num(positions_mm), axis=0) / intervals_s[:, None]
    changes_mm_s = np.linalg.norm(np.diff(velocities_mm_s, axis=0), axis=1)
    # A step differs from the intervals on both sides, and a corner from one of them.
    steps_mm = np.fmin(np.append(np.nan, changes_mm_s), np.append(changes_mm_s, np.nan)) * intervals_s
    speeds_mm_s = np.linalg.norm(velocities_mm_s, axis=1)
    beside_mm_s = np.fmin(np.append(np.nan, speeds_mm_s[:-1]), np.append(speeds_mm_s[1:], np.nan))
    possible_mm = HARDEST_MM_S2 * intervals_s**2 + beside_mm_s * np.median(intervals_s)  # as by a late stamp
    sudden = steps_mm > 1 + 10 * np.median(steps_mm) + possible_mm
    parted = sudden | (intervals_s > longest_interval_s(float(np.median(intervals_s))))
    stretch = np.append(0, parted.cumsum())
    first, last = np.flatnonzero(np.append(True, parted)), np.flatnonzero(np.append(parted, True))
    by_a_step = np.append(False, sudden)[first] | np.append(sudden, False)[last]
    return (by_a_step & (time_s[last] - time_s[first] < LONGEST_DISPLACED_S))[stretch]
