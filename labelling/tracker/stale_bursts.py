"""Is a moving user's CSI from the moments that its stamps say?

Captures come in bursts: a few close together, and then a pause. The user moves far more in a pause than
within a burst, and so must the CSI. A station that queues frames shows the great change some captures late,
and one that has frozen shows none. Bursts must vary in length, or a queue of whole bursts would pass.

With one antenna a single change says little, so a hidden Markov model weighs them all. Its state is how many
frames the station is behind.
"""

import numpy as np

from ...common.arrays import Array
from .track import Track

SUB_BANDS = 4
MOST_BEHIND = 16  # a longer queue fits some shorter one, or a frozen station, better than none
FALLS_BEHIND, CATCHES_UP = 0.001, 0.1  # the station's chances at each capture
DOUBTED = 0.025  # the chance of being behind at which a burst is given up; with no evidence it is 0.01
FEWEST_BURSTS = 7
CLEARLY = 3.5  # deviations between the two kinds of change, at which a queue of a few bursts would show
MOST_REVERSED = 0.25  # share of all bursts in which the great change may lie within
LEAST_SPREAD = 0.5  # a short take may not have shown how much fading varies them
TAILS = 6  # degrees of freedom of a Student's t, for the odd fade


def sub_band_levels(csi: Array) -> Array:
    """(users, antennas, subcarriers) to (users, features).

    With few antennas a move shows mainly in the level, whose noise averages out and does not grow in a fade.
    """
    bands = np.array_split(np.abs(csi), min(SUB_BANDS, csi.shape[-1]), axis=-1)
    return np.concatenate([band.mean(-1) for band in bands], axis=-1)


def judge_bursts(
    track: Track, time_s: Array, changes: Array, is_first: Array, wavelength_mm: float
) -> tuple[Array, Array]:
    """For each burst: whether it is in doubt, and whether it could have shown a short queue.

    The arrays are by capture. `changes` (captures, kinds) are squared distances from the CSI of the capture
    before. The kind that shows moves best decides, since a radio may scramble any one of them.
    """
    starts = np.flatnonzero(is_first)
    moved_mm = np.append(np.nan, np.linalg.norm(np.diff(track.positions_at(time_s), axis=0), axis=1))
    with np.errstate(divide="ignore"):
        levels = np.log(changes).clip(-100)
    known = np.isfinite(levels).all(1) & np.isfinite(moved_mm)
    far = known & is_first & (moved_mm > wavelength_mm / 8)
    near = known & ~is_first & (moved_mm < wavelength_mm / 4)
    none = np.zeros(len(starts), bool)
    if far.sum() < FEWEST_BURSTS:
        return none, none
    frozen = np.zeros(len(starts), bool)
    frozen[far[starts]] = _widened(np.any([_far_below(kind) for kind in levels[far].T], axis=0))
    near_mm = max(float(np.median(moved_mm[near])), 0.01) if near.sum() >= FEWEST_BURSTS else np.inf
    if (far_mm := min(float(np.median(moved_mm[far])), wavelength_mm / 4)) < 2 * near_mm:
        return frozen, none
    level = max(levels.T, key=lambda kind: abs(_separation(kind[near], kind[far])))
    within = np.fmax.reduceat(np.where(near, level, np.nan), starts)
    tells = far[starts] & np.isfinite(within)
    if not tells.any():
        return frozen, none
    contrast = (level[starts] - within)[tells]
    if np.mean(contrast < -1) > MOST_REVERSED and np.mean(contrast < -2) > MOST_REVERSED / 2:
        return ~none, tells  # so much of it is behind that nothing can be learned from it
    if (separation := _separation(level[near], level[far])) <= 0:
        return frozen, none
    # From 0 for a move as within a burst to 1 for one as in a pause; between them where it is not known.
    size = np.nan_to_num(np.log(moved_mm.clip(near_mm, far_mm) / near_mm) / np.log(far_mm / near_mm), nan=0.5)
    low, high = np.median(level[near]), np.median(level[far])
    behind = _chance_of_being_behind(np.where(known, (level - low) / (high - low), np.nan), size, separation)
    doubted = _widened(np.maximum.reduceat(behind, starts) > DOUBTED)
    return frozen | doubted, tells & (separation >= CLEARLY)


def _chance_of_being_behind(seen: Array, size: Array, separation: float) -> Array:
    """By capture. The states are on time, behind by each number of frames, and frozen."""
    padded = np.append(np.full(MOST_BEHIND, 0.5), size)
    expected = np.lib.stride_tricks.sliding_window_view(padded, MOST_BEHIND + 1)[:, ::-1]
    deviations = np.nan_to_num(separation * (seen[:, None] - np.column_stack([expected, 0 * size])))
    likelihood = (1 + deviations**2 / TAILS) ** (-(TAILS + 1) / 2)
    states = likelihood.shape[1]
    moves = np.diag([1 - FALLS_BEHIND, *[1 - CATCHES_UP] * (states - 1)])
    moves[0, 1:], moves[1:, 0] = FALLS_BEHIND / (states - 1), CATCHES_UP
    forward, backward = np.empty_like(likelihood), np.empty_like(likelihood)
    ahead, after = moves[0], moves[:, 0]
    for capture, own in enumerate(likelihood):
        forward[capture] = ahead * own / (ahead @ own)
        ahead = forward[capture] @ moves
        backward[-1 - capture] = after / after.sum()
        after = moves @ (backward[-1 - capture] * likelihood[-1 - capture])
    chances = forward * backward
    return 1 - chances[:, 0] / chances.sum(1)


def _separation(near: Array, far: Array) -> float:
    """In standard deviations."""
    spreads = [np.subtract(*np.quantile(each, [0.75, 0.25])) / 1.35 for each in (near, far)]
    return float((np.median(far) - np.median(near)) / max(np.mean(spreads), LEAST_SPREAD))


def _far_below(values: Array) -> Array:
    """Judged by the upper half, which faults leave alone."""
    usual, high = np.quantile(values, [0.5, 0.84]).tolist()
    return values < usual - 5 * max(high - usual, LEAST_SPREAD)


def _widened(mask: Array) -> Array:
    return np.convolve(mask, np.ones(3))[1:-1] > 0
