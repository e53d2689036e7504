"""A body's pose at any time, from a tracker's rows.

A tracker loses its markers, hangs while it says that all is well, and delivers rows in bursts. A pose is
given only between two good rows that are close together; every other moment is in a tracking gap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ..poses import Poses
from ..takes import WALKER, Tracking

USUAL_PERIODS = 1.5  # the longest interval that is interpolated across, within the next two limits
SHORTEST_GAP_S, LONGEST_BRIDGED_S = 0.25, 2.0
ROUNDING_S = 1e-6  # of Unix times as floats
FINEST_MM = 0.01
FEWEST_BURSTS = 5
FASTEST_MM_S, JUMP_MM = 20_000, 100  # a step beyond these is another marker, or a reflection
TURN_S = 1.0  # unseen between two rows, a body may change its velocity by all its speed in this time
GAPS = {  # why a sample is rejected
    Tracking.STALE: "tracking gap: the tracker's time stood still",
    Tracking.FROZEN: "tracking gap: the tracker repeated one position",
    Tracking.LOST: "tracking gap: the tracker had lost the body",
    Tracking.ABSENT: "tracking gap: the tracker gave no row near it",
}


def longest_interval_s(usual_s: float, shortest_gap_s: float = SHORTEST_GAP_S) -> float:
    """Between two good rows. A longer one is a gap."""
    return float(np.clip(USUAL_PERIODS * usual_s, shortest_gap_s, LONGEST_BRIDGED_S))


def burst_pause_s(time_s: Array) -> float | None:
    """The usual pause between bursts, if most of the time passes in pauses of about one length."""
    intervals_s = np.diff(time_s)
    intervals_s = np.sort(intervals_s[intervals_s <= LONGEST_BRIDGED_S])
    if not (total_s := intervals_s.sum()):
        return None
    pause_s = float(intervals_s[np.searchsorted(intervals_s.cumsum(), total_s / 2)])
    alike_s = intervals_s[np.abs(intervals_s - pause_s) <= 0.3 * pause_s]
    regular = len(alike_s) >= FEWEST_BURSTS and alike_s.sum() >= total_s / 2
    return pause_s if regular and pause_s > 3 * intervals_s[(len(intervals_s) - 1) // 2] else None


def undo_late_delivery(time_s: Array, positions_mm: Array) -> tuple[Array, float]:
    """Spreads out bursts of rows that were measured evenly, but stamped when they arrived together.

    Such a body moves no further across a pause than between two rows of a burst. Also gives how far the
    new times may be off; 0 if nothing was changed.
    """
    pause_s = burst_pause_s(time_s)
    if pause_s is None or pause_s > 0.9:  # whole seconds are a coarse clock, and no burst
        return time_s, 0.0
    intervals_s, steps_mm = np.diff(time_s), np.nan_to_num(np.diff(positions_mm, axis=0))
    inside, lengths_mm = intervals_s < pause_s / 3, np.linalg.norm(steps_mm, axis=1)
    across = np.abs(intervals_s - pause_s) <= 0.3 * pause_s
    forwards = np.vecdot(steps_mm[1:], steps_mm[:-1])  # noise turns back, and motion goes on
    moving = np.sum(forwards > 0) > 2 * np.sum(forwards < 0)
    if not moving or lengths_mm[across].mean() > 1.5 * lengths_mm[inside].mean():
        return time_s, 0.0
    burst = np.concatenate([[0], np.cumsum(~inside)])
    last = np.flatnonzero(np.append(~inside, True))
    sizes, spans_s = np.diff(last, prepend=-1), np.diff(time_s[last], prepend=-np.inf)
    steady = spans_s <= 2 * pause_s + np.median(spans_s[1:])
    period_s = float(spans_s[steady].sum() / sizes[steady].sum())
    periods_s = np.minimum(period_s, spans_s / sizes)
    spread_s = time_s[last][burst] - (last[burst] - np.arange(len(time_s))) * periods_s[burst]
    return spread_s, period_s if intervals_s[inside].any() else pause_s


def judge_rows(time_s: Array, positions_mm: Array, lost: Array, keep_frozen: bool = False) -> Array:
    """Each row's Tracking. By value, since a tracker that has hung may go on saying that all is well."""
    tracking, rows = np.full(len(time_s), Tracking.LOST, np.uint8), np.flatnonzero(~lost)
    same_time = np.diff(time_s[rows], prepend=-np.inf) == 0
    same_place = ~np.diff(np.nan_to_num(positions_mm[rows]), axis=0, prepend=np.inf).any(axis=1)
    # Of rows with one time and several places, not even the first can be dated.
    undated = np.isin(time_s[rows], time_s[rows][same_time & ~same_place])
    frozen = same_place & (not keep_frozen)
    tracking[rows] = np.select([same_time | undated, frozen], [Tracking.STALE, Tracking.FROZEN])
    good = np.flatnonzero(tracking == Tracking.TRACKED)
    if len(good) > 4:
        tracking[good[2:-2][_lone_outliers(time_s[good], positions_mm[good])]] = Tracking.LOST
    return tracking


def _off_line_mm(time_s: Array, positions_mm: Array) -> Array:
    """(rows - 2, 3): how far each row but the first and last lies from the line between its neighbours."""
    known_mm = np.nan_to_num(positions_mm)
    share = ((time_s[1:-1] - time_s[:-2]) / (time_s[2:] - time_s[:-2]))[:, None]
    return known_mm[:-2] + share * (known_mm[2:] - known_mm[:-2]) - known_mm[1:-1]


def _lone_outliers(time_s: Array, positions_mm: Array) -> Array:
    """For rows[2:-2]: a reflection or a wrong stamp, unlike a corner, leaves a smooth path when taken out."""
    off_mm, known_mm = np.linalg.norm(_off_line_mm(time_s, positions_mm), axis=1), np.nan_to_num(positions_mm)
    velocities_mm_s = np.diff(known_mm, axis=0) / np.diff(time_s)[:, None]
    span_s = time_s[3:-1] - time_s[1:-3]
    without_mm_s = (known_mm[3:-1] - known_mm[1:-3]) / span_s[:, None]
    bend_mm_s = sum(
        np.linalg.norm(v - without_mm_s, axis=1) for v in (velocities_mm_s[:-3], velocities_mm_s[3:])
    )
    return (off_mm[1:-1] > 1 + 10 * np.median(off_mm) + bend_mm_s * span_s) & (span_s <= LONGEST_BRIDGED_S)


def _jumps(time_s: Array, positions_mm: Array) -> Array:
    lengths_mm = np.linalg.norm(np.nan_to_num(np.diff(positions_mm, axis=0)), axis=1)
    intervals_s = np.diff(time_s)
    return lengths_mm > JUMP_MM + 10 * np.median(lengths_mm) + FASTEST_MM_S * intervals_s


@dataclass(frozen=True)
class Track:
    """A tracker's rows in the order of time, with at least two good ones."""

    lines: Array  # in the file
    time_s: Array  # on the recorder's clock, from a moment that the caller chose
    positions_mm: Array  # (rows, 3), in the room; z is NaN if the tracker has none
    tracking: Array
    orientations: Array | None = None  # (rows, 4); NaN where unknown
    time_error_s: Array | float = 0.0  # of the rows' times among themselves; one for all, or for each
    shortest_gap_s: float = SHORTEST_GAP_S

    @cached_property
    def _good(self) -> Array:
        return self.tracking == Tracking.TRACKED

    @cached_property
    def _known_s(self) -> Array:
        return self.time_s[self._good]

    @cached_property
    def _known_mm(self) -> Array:
        return np.asfortranarray(self.positions_mm[self._good])

    @cached_property
    def gap_s(self) -> float:
        """Two good rows that are further apart have a gap between them."""
        usual_s = max(float(np.median(np.diff(self._known_s))), burst_pause_s(self.time_s) or 0)
        return longest_interval_s(usual_s, self.shortest_gap_s)

    @cached_property
    def _bridged(self) -> Array:
        """For each interval between good rows."""
        return (np.diff(self._known_s) <= self.gap_s + ROUNDING_S) & ~_jumps(self._known_s, self._known_mm)

    def _interval(self, time_s: Array) -> Array:
        return (np.searchsorted(self._known_s, time_s) - 1).clip(0, len(self._bridged) - 1)

    def _line_mm(self, time_s: Array) -> Array:
        """Straight between good rows, across gaps too."""
        axes_mm: list[Array] = [np.interp(time_s, self._known_s, axis) for axis in self._known_mm.T]
        return np.stack(axes_mm, axis=-1)

    def covers(self, time_s: Array) -> Array:
        """Whether each time is outside every gap. The good row at the edge of a gap is outside it."""
        inside = (time_s >= self._known_s[0] - ROUNDING_S) & (time_s <= self._known_s[-1] + ROUNDING_S)
        before, after = (self._bridged[self._interval(time_s + side * ROUNDING_S)] for side in (-1, 1))
        return inside & (before | after)

    def positions_at(self, time_s: Array) -> Array:
        """(..., 3), NaN in a gap."""
        return np.where(self.covers(time_s)[..., None], self._line_mm(time_s), np.nan)

    def at(self, time_s: Array) -> Array:
        """WALKER: the position, or why there is none."""
        walker = np.zeros(len(time_s), WALKER)
        walker["position_mm"] = self.positions_at(time_s)
        # The cause is the row before, or else the one after.
        following = np.searchsorted(self.time_s, time_s, "right")
        before = self.tracking[(following - 1).clip(0)]
        after = self.tracking[following.clip(max=len(self.time_s) - 1)]
        causes = np.where(before, before, np.where(after, after, Tracking.ABSENT))
        beyond = (following == 0) | ((following == len(self.time_s)) & (before != Tracking.STALE))
        causes = np.where(beyond, Tracking.ABSENT, causes)
        walker["tracking"] = np.where(self.covers(time_s), Tracking.TRACKED, causes)
        return walker

    def _between(self, time_s: Array) -> tuple[Array, Array, Array]:
        """Each time's interval, that interval's length, and the share of it that has passed."""
        interval = self._interval(time_s)
        length_s = self._known_s[interval + 1] - self._known_s[interval]
        return interval, length_s, ((time_s - self._known_s[interval]) / length_s).clip(0, 1)

    def orientations_at(self, time_s: Array) -> Array:
        """(times, 4), NaN where unknown."""
        if self.orientations is None:
            return np.full((len(time_s), 4), np.nan)
        interval, _, share = self._between(time_s)
        known = self.orientations[self._good]
        before, after = known[interval], known[interval + 1]
        after = after * np.where(np.vecdot(before, after) < 0, -1, 1)[:, None]  # q and -q are one rotation
        blend = before + share[:, None] * (after - before)
        blend /= np.linalg.norm(blend, axis=1, keepdims=True)
        return np.where(self.covers(time_s)[:, None], blend, np.nan)

    def _stretch_s(self, interval: Array) -> tuple[Array, Array]:
        """When the tracking that holds each interval began and ended."""
        gaps = np.flatnonzero(~self._bridged)
        stretch = np.searchsorted(gaps, interval)
        return self._known_s[np.append(0, gaps + 1)[stretch]], self._known_s[np.append(gaps, -1)[stretch]]

    def _velocities_mm_s(self, time_s: Array, length_s: Array, stretch_s: tuple[Array, Array]) -> Array:
        """The mean over `length_s` from `time_s`, as far as the stretch reaches; NaN outside it."""
        begin_s, end_s = time_s.clip(*stretch_s), (time_s + length_s).clip(*stretch_s)
        moved_mm = np.nan_to_num(self._line_mm(end_s) - self._line_mm(begin_s))
        return moved_mm / np.where(end_s - begin_s > length_s / 4, end_s - begin_s, np.nan)[:, None]

    def poses_at(self, time_s: Array, clock_error_s: Array | float, off_mm: float = 0) -> Poses:
        """NaN in a gap. `off_mm` is how far off the tracker may be in a way that its rows cannot show."""
        uncertainty_mm = np.hypot(self.uncertainty_mm(time_s, clock_error_s), off_mm)
        speed_mm_s = np.where(self.covers(time_s), self._speed_mm_s(time_s, clock_error_s), np.nan)
        return Poses(self.positions_at(time_s), self.orientations_at(time_s), uncertainty_mm, speed_mm_s)

    def _speed_mm_s(self, time_s: Array, clock_error_s: Array | float) -> Array:
        """Over a tenth of a second, so that the scatter of quick rows does not pass for speed."""
        interval, length_s, _ = self._between(time_s)
        stretch_s, window_s = (
            self._stretch_s(interval),
            np.maximum(length_s, np.maximum(0.1, 2 * clock_error_s)),
        )
        around = self._velocities_mm_s(time_s - window_s / 2, window_s, stretch_s)
        during = self._velocities_mm_s(self._known_s[interval], length_s, stretch_s)
        return np.linalg.norm(np.where(np.isnan(around), during, around), axis=1)

    def uncertainty_mm(self, time_s: Array, clock_error_s: Array | float) -> Array:
        """95%, from the rows' scatter, the bend between two rows, and the way made in the clocks' error."""
        interval, length_s, share = self._between(time_s)
        stretch_s, begin_s = self._stretch_s(interval), self._known_s[interval]
        before, during, after = (
            self._velocities_mm_s(begin_s + step * length_s, length_s, stretch_s) for step in (-1, 0, 1)
        )
        speed_mm_s = self._speed_mm_s(time_s, clock_error_s)
        change_mm_s = np.fmax(np.linalg.norm(during - before, axis=1), np.linalg.norm(after - during, axis=1))
        # A steady change of velocity bends the path by half of this, and a sudden one by all of it.
        bend_mm = np.fmax(change_mm_s, speed_mm_s * length_s / TURN_S / 2) * length_s * share * (1 - share)
        of_rows_s = np.broadcast_to(self.time_error_s, self.time_s.shape)
        error_s = np.hypot(clock_error_s, np.interp(time_s, self.time_s, of_rows_s))
        late_mm = speed_mm_s * error_s
        for other_s in (time_s - error_s, time_s + error_s):
            moved_mm = np.nan_to_num(self._line_mm(other_s.clip(*stretch_s)) - self._line_mm(time_s))
            late_mm = np.maximum(late_mm, np.linalg.norm(moved_mm, axis=1))
        total_mm = np.sqrt(self._scatter_mm**2 + bend_mm**2 + late_mm**2)
        return np.where(self.covers(time_s), total_mm, np.nan)

    @cached_property
    def _scatter_mm(self) -> float:
        """Within which 95% of the rows lie, from how far each is off the line between its neighbours."""
        off_mm = _off_line_mm(self._known_s, self._known_mm)[self._bridged[1:] & self._bridged[:-1]]
        if len(off_mm) < 2:
            return FINEST_MM
        # The neighbours scatter too. On a slow tracker the path's bend is in it, but not in its change.
        with_bend, without = off_mm / np.sqrt(1.5), np.diff(off_mm, axis=0) / np.sqrt(5)
        typical_mm = min(float(np.median(np.linalg.norm(each, axis=1))) for each in (with_bend, without))
        return max(FINEST_MM, 2 * typical_mm)


def count_states(tracking: Array) -> dict[str, int]:
    return {state.name.lower(): int(np.sum(tracking == state)) for state in Tracking}


def show_states(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
