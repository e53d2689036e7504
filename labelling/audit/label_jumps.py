"""Labels that leave the user's path: a typo, a tracker that lost a marker, a stretch with a wrong offset.

The local fit follows a shift of only a small part of a wavelength, and with few antennas a larger one just
spoils the fits around it. But such labels show as a jump in an otherwise steady path. Each jump suggests
where the samples behind it would lie without it, and the CSI decides between the two: samples that are nearer
to each other are more alike.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter, uniform_filter1d

from ...common.arrays import Array
from .neighbours import REACH, Neighbourhoods, Track, first_wanted
from .position_estimates import Placer
from .shifted_runs import LONGEST_RUN

LEAST_JUMP = 0.05  # wavelengths
JUMP_OVER_JITTER = 5
STEADY_STEPS = 3  # on either side of a jump, which give the step that was to be expected
SLOW_STEPS = 5  # over which a jump may be spread
QUICKEST_JUMP_NS = 10**8  # nothing that carries an antenna steps aside and stops in less
SMOOTH_CSI = 5  # times the change over the steps around; a larger one at a jump shows a real jump
MOST_JUMPS = 256  # that are tried
PROBES, LINKS = 12, 8  # samples of a stretch that are tested, and neighbours of each for either place
LEAST_LINKS = 4
# In wavelengths: noise and drift make samples differ like the first distance, and beyond the second they
# differ no further.
NEAR, FAR = 0.04, 0.3
# The share of the labels' misfit that may be left once a stretch is moved back. A jump that is undone by an
# opposite one is suspect in itself, so it takes less.
LEFT_BETWEEN_JUMPS, LEFT_AFTER_A_JUMP = 0.92, 0.7


@dataclass(frozen=True)
class Misplaced:
    rows: Array
    shift_mm: Array  # (3,): from the labels to where the samples belong


class LabelJumps:
    """It counts in visits, so that repeated samples make no difference."""

    def __init__(self, track: Track, trusted: Array, placer: Placer) -> None:
        self._track, self._placer, self._rows = track, placer, track.visit_starts
        self._trusted, self._readable = trusted.copy(), trusted[self._rows]
        self._paused = track.paused[self._rows[1:] - 1]
        self._intervals_ns = np.diff(track.time_ns[self._rows]).astype(float)

    def misplaced(self) -> Iterator[Misplaced]:
        if len(self._rows) < 2 * STEADY_STEPS + 2:
            return
        steps_mm = np.diff(self._track.positions_mm[self._rows], axis=0)
        jumps_mm, is_jump = self._jumps(steps_mm)
        long = np.linalg.norm(steps_mm, axis=1) > REACH * self._track.wavelength_mm
        # A cut k lies between visits k and k + 1.
        cuts = np.concatenate([[-1], np.flatnonzero(is_jump | long | self._paused), [len(steps_mm)]])
        doubted = self._unseen_by_csi(np.flatnonzero(is_jump))
        around = Neighbourhoods(self._track, self._trusted) if len(doubted) else None
        closed = -1
        for cut in doubted.tolist():
            if cut <= closed or around is None:
                continue
            at, jump_mm = int(np.searchsorted(cuts, cut)), jumps_mm[cut]
            before = self._stretch(int(cuts[at - 1]), cut, jump_mm)
            after = self._stretch(cut, int(cuts[at + 1]), -jump_mm)
            between = self._up_to_opposite_jump(cut, cuts[at + 1 : at + 4], jumps_mm, is_jump)
            between = between or self._up_to_slow_return(cuts[at - 1 : at + 2], jump_mm, steps_mm)
            if between and min(self._left(around, between, True), self._left_at_ends(between)) < 1:
                found = between
            else:
                left = [self._left(around, option, False) for option in (after, before)]
                if min(left) >= 1:
                    continue
                found = (after, before)[int(np.argmin(left))]
            closed = max(cut, int(self._track.visit[found.rows[-1]]))
            self._trusted[found.rows] = False
            yield found

    def _up_to_opposite_jump(
        self, cut: int, ends: Array, jumps_mm: Array, is_jump: Array
    ) -> Misplaced | None:
        """`ends` are the next few cuts, since a tracker's jitter may cut the stretch in between."""
        for end in ends.tolist():
            if end == len(jumps_mm) or self._paused[end]:
                break
            if is_jump[end] and _is_opposite(jumps_mm[end], jumps_mm[cut]):
                return self._stretch(cut, end, (jumps_mm[end] - jumps_mm[cut]) / 2)
        return None

    def _up_to_slow_return(self, cuts: Array, jump_mm: Array, steps_mm: Array) -> Misplaced | None:
        """A jump in a pause between a tracker's rows is spread over several labels, and looks like none.

        `cuts` are the jump's own, between the one before and the one after.
        """
        first, cut, stop = cuts.tolist()
        steps = np.arange(max(first + 1, cut - LONGEST_RUN), min(stop, cut + LONGEST_RUN))
        beyond_mm = steps_mm[steps] - median_filter(steps_mm[steps], (3 * SLOW_STEPS, 1), mode="nearest")
        returned_mm = uniform_filter1d(beyond_mm, SLOW_STEPS, axis=0, mode="constant") * SLOW_STEPS
        if not (fitting := (np.abs(steps - cut) > SLOW_STEPS) & _is_opposite(returned_mm, jump_mm)).any():
            return None
        end = int(steps[fitting][np.linalg.norm(returned_mm[fitting] + jump_mm, axis=1).argmin()])
        return self._stretch(cut, end, -jump_mm) if end > cut else self._stretch(end, cut, jump_mm)

    def _jumps(self, steps_mm: Array) -> tuple[Array, Array]:
        """What each step has beyond the steps around it, and whether it stands out among steady ones."""
        padded = np.pad(steps_mm.astype(np.float32), [(STEADY_STEPS,) * 2, (0, 0)], mode="reflect")
        windows = sliding_window_view(padded, 2 * STEADY_STEPS + 1, axis=0)
        usual_mm = np.median(windows, axis=-1)
        beyond_mm = steps_mm - usual_mm
        sizes_mm = np.linalg.norm(beyond_mm, axis=1)
        # Labels that are interpolated between a tracker's rows may take two or three steps for one jump.
        # The largest of them stands for the whole.
        jumps_mm, is_largest = beyond_mm.copy(), np.ones(len(steps_mm), bool)
        padded_mm = np.pad(beyond_mm, [(1, 1), (0, 0)])
        for beside_mm, is_over in ((padded_mm[:-2], np.greater), (padded_mm[2:], np.greater_equal)):
            along_mm2 = np.vecdot(beside_mm, beyond_mm)
            is_part = along_mm2 > 0.15 * sizes_mm**2
            jumps_mm += beside_mm * is_part[:, None]
            is_largest &= ~is_part | is_over(sizes_mm, np.linalg.norm(beside_mm, axis=1))
        whole_mm = np.linalg.norm(jumps_mm, axis=1)
        least_mm = max(LEAST_JUMP * self._track.wavelength_mm, JUMP_OVER_JITTER * float(np.median(sizes_mm)))
        steady = np.linalg.norm(windows - usual_mm[..., None], axis=1) < 0.3 * whole_mm[:, None]
        near = np.linalg.norm(usual_mm, axis=1) < REACH * self._track.wavelength_mm
        stands_out = is_largest & (whole_mm > least_mm) & (steady.sum(1) > STEADY_STEPS)
        return jumps_mm, stands_out & near & ~self._paused & ~self._took_their_time(usual_mm, jumps_mm)

    def _took_their_time(self, usual_mm: Array, jumps_mm: Array) -> Array:
        """Whether a step is longer because more time passed, as where packets were lost."""
        intervals_ns = self._intervals_ns
        usual_ns = median_filter(intervals_ns, 2 * STEADY_STEPS + 1, mode="mirror")
        more = np.divide(intervals_ns - usual_ns, usual_ns, out=np.zeros(len(usual_ns)), where=usual_ns > 0)
        return _is_opposite(-more[:, None] * usual_mm, jumps_mm)

    def _unseen_by_csi(self, cuts: Array) -> Array:
        """Those across which the CSI changes about as little as over the steps around."""
        cuts = cuts[self._readable[cuts] & self._readable[cuts + 1]]
        ratios = np.zeros(len(cuts))
        for start in range(0, len(cuts), MOST_JUMPS):
            steps = (cuts[start : start + MOST_JUMPS, None] + [0, -2, -1, 1, 2]).clip(0, len(self._rows) - 2)
            changes = self._placer.changes(self._rows[steps.ravel()], self._rows[steps.reshape(-1, 1) + 1])
            changes = changes.reshape(steps.shape)
            ratios[start : start + MOST_JUMPS] = changes[:, 0] / (changes[:, 1:].mean(1) + 1e-9)
        order = np.argsort(ratios)[:MOST_JUMPS]
        return np.sort(cuts[order[ratios[order] < SMOOTH_CSI]])

    def _stretch(self, after_cut: int, up_to_cut: int, shift_mm: Array) -> Misplaced:
        first, stop = np.searchsorted(self._track.visit, [after_cut + 1, up_to_cut + 1]).tolist()
        return Misplaced(np.arange(first, stop), shift_mm)

    def _left(self, around: Neighbourhoods, stretch: Misplaced, between_jumps: bool) -> float:
        """The misfit that moving the stretch leaves, over what may be left. Under 1, it belongs there."""
        rows = np.intersect1d(stretch.rows, self._rows[self._readable])
        rows = rows[self._trusted[rows]]
        if not len(rows):
            return np.inf
        # The ends say most, as they meet the rest of their own pass.
        picked = np.append(np.linspace(0, len(rows) - 1, PROBES - 2).round(), [1, len(rows) - 2])
        picked = np.unique(picked.astype(int).clip(0, len(rows) - 1))
        probes, places_mm = rows[picked], self._track.positions_mm

        def outside(shift_mm: Array | float) -> Array:
            found = around.around(places_mm[probes] + shift_mm, 3 * LINKS)[1]
            wanted = (found >= 0) & self._trusted[found] & ((found < rows[0]) | (found > stretch.rows[-1]))
            return first_wanted(found, wanted, LINKS)

        here, there = outside(0), outside(stretch.shift_mm)
        there[(there[..., None] == here[:, None]).any(-1)] = -1
        others = np.hstack([here, there])
        linked = (others >= 0).any(1)
        if (others >= 0).sum() < LEAST_LINKS or not (between_jumps or linked.mean() > 0.7):
            return np.inf
        beside = picked[:, None] + [-2, -1, 1, 2]
        own = np.where((beside >= 0) & (beside < len(rows)), rows[beside.clip(0, len(rows) - 1)], -1)
        links, probes = np.hstack([own, others])[linked], probes[linked]
        apart_mm = places_mm[probes, None] - places_mm[links]
        moved_mm = apart_mm + (np.arange(links.shape[1]) >= own.shape[1])[:, None] * stretch.shift_mm
        left = self._share_left(self._placer.changes(probes, links), links >= 0, apart_mm, moved_mm)
        return left / (LEFT_BETWEEN_JUMPS if between_jumps else LEFT_AFTER_A_JUMP)

    def _left_at_ends(self, stretch: Misplaced) -> float:
        """Likewise, for a path that runs on steadily at both ends. It needs no other pass.

        With few antennas that is weak evidence, so it counts only where there was no time for a real jump.
        """
        cuts: Array = self._track.visit[stretch.rows[[0, -1]]] - [1, 0]
        if not ((self._intervals_ns[cuts] > 0) & (self._intervals_ns[cuts] < QUICKEST_JUMP_NS)).all():
            return np.inf
        around: Array = cuts[:, None] + np.arange(-STEADY_STEPS, STEADY_STEPS + 2)
        visits: Array = around.clip(0, len(self._rows) - 1)
        first, second = np.triu_indices(visits.shape[1], 1)
        earlier, later = (visits[:, at[second - first <= STEADY_STEPS]] for at in (first, second))
        one, other, places_mm = self._rows[earlier], self._rows[later], self._track.positions_mm
        used = (one != other) & self._trusted[one] & self._trusted[other]
        if not used.any(1).all():
            return np.inf
        usual_mm = np.median(np.diff(places_mm[self._rows[visits]], axis=1), axis=1, keepdims=True)
        changes = self._placer.changes(one.ravel(), other.reshape(-1, 1)).reshape(one.shape)
        steady_mm = (later - earlier)[..., None] * usual_mm
        return (
            self._share_left(changes, used, places_mm[other] - places_mm[one], steady_mm) / LEFT_BETWEEN_JUMPS
        )

    def _share_left(self, changes: Array, used: Array, labelled_mm: Array, instead_mm: Array) -> float:
        """Of the misfit between the changes of CSI and the labels' offsets, with other offsets instead."""
        logs = np.log(changes + 1e-9)
        labelled, instead = (
            _scatter(logs - self._expected_logs(mm), used) for mm in (labelled_mm, instead_mm)
        )
        # They must also beat the idea that the CSI does not follow position at all.
        return instead / (min(labelled, _scatter(logs, used)) + 1e-9)

    def _expected_logs(self, apart_mm: Array) -> Array:
        """Of the change of CSI over these offsets, but for a constant."""
        squared = (apart_mm**2).sum(-1) / self._track.wavelength_mm**2 + NEAR**2
        return np.log(squared / (squared + FAR**2))


def _is_opposite(others_mm: Array, jump_mm: Array) -> Array:
    return np.linalg.norm(others_mm + jump_mm, axis=-1) < 0.4 * np.linalg.norm(jump_mm, axis=-1)


def _scatter(values: Array, used: Array) -> float:
    """The sum of squares about each row's own mean, as the channel is steeper at some places than others."""
    means = (values * used).sum(1, keepdims=True) / used.sum(1, keepdims=True)
    return float((((values - means) * used) ** 2).sum())
