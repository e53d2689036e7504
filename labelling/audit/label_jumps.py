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

from ...common.arrays import Array
from .neighbours import REACH, Neighbourhoods, Track, first_wanted
from .position_estimates import Placer

LEAST_JUMP = 0.05  # wavelengths
JUMP_OVER_JITTER = 5
STEADY_STEPS = 3  # on either side of a jump, which give the step that was to be expected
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
            options = [(after, False), (before, False)]
            for end in cuts[at + 1 : at + 4].tolist():  # a tracker's jitter may cut the stretch in between
                if end == len(steps_mm) or self._paused[end]:
                    break
                if is_jump[end] and np.linalg.norm(jumps_mm[end] + jump_mm) < 0.4 * np.linalg.norm(jump_mm):
                    options = [(self._stretch(cut, end, (jumps_mm[end] - jump_mm) / 2), True), *options]
                    break
            left = [self._left(around, *option) for option in options]
            if min(left) < 1:
                found, _ = options[0 if options[0][1] and left[0] < 1 else int(np.argmin(left))]
                closed = max(cut, int(self._track.visit[found.rows[-1]]))
                self._trusted[found.rows] = False
                yield found

    def _jumps(self, steps_mm: Array) -> tuple[Array, Array]:
        """What each step has beyond the steps around it, and whether it stands out among steady ones."""
        padded = np.pad(steps_mm.astype(np.float32), [(STEADY_STEPS,) * 2, (0, 0)], mode="reflect")
        windows = sliding_window_view(padded, 2 * STEADY_STEPS + 1, axis=0)
        usual_mm = np.median(windows, axis=-1)
        sizes_mm = np.linalg.norm(steps_mm - usual_mm, axis=1)
        least_mm = max(LEAST_JUMP * self._track.wavelength_mm, JUMP_OVER_JITTER * float(np.median(sizes_mm)))
        steady = np.linalg.norm(windows - usual_mm[..., None], axis=1) < 0.3 * sizes_mm[:, None]
        near = np.linalg.norm(usual_mm, axis=1) < REACH * self._track.wavelength_mm
        is_jump = (sizes_mm > least_mm) & (steady.sum(1) > STEADY_STEPS) & near & ~self._paused
        # Labels that are interpolated between a tracker's rows may take two or three steps for one jump.
        beyond_mm = np.pad(steps_mm - usual_mm, [(1, 1), (0, 0)])
        jumps_mm = beyond_mm[1:-1].copy()
        for beside_mm in (beyond_mm[:-2], beyond_mm[2:]):
            jumps_mm += beside_mm * (np.vecdot(beside_mm, beyond_mm[1:-1]) > 0.15 * sizes_mm**2)[:, None]
        return jumps_mm, is_jump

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
        logs = np.log(self._placer.changes(probes, links) + 1e-9)
        apart_mm = places_mm[probes, None] - places_mm[links]
        moved = (np.arange(links.shape[1]) >= own.shape[1])[:, None]
        as_labelled, as_moved = (
            _scatter(logs - self._expected_logs(apart_mm + shift_mm), links >= 0)
            for shift_mm in (0, moved * stretch.shift_mm)
        )
        # It must also beat the idea that the CSI does not follow position at all.
        to_beat = min(as_labelled, _scatter(logs, links >= 0)) + 1e-9
        return as_moved / to_beat / (LEFT_BETWEEN_JUMPS if between_jumps else LEFT_AFTER_A_JUMP)

    def _expected_logs(self, apart_mm: Array) -> Array:
        """Of the change of CSI over these offsets, but for a constant."""
        squared = (apart_mm**2).sum(-1) / self._track.wavelength_mm**2 + NEAR**2
        return np.log(squared / (squared + FAR**2))


def _scatter(values: Array, used: Array) -> float:
    """The sum of squares about each row's own mean, as the channel is steeper at some places than others."""
    means = (values * used).sum(1, keepdims=True) / used.sum(1, keepdims=True)
    return float((((values - means) * used) ** 2).sum())
