"""Is a moving user's CSI from the moments that its stamps say?

Captures come in bursts: a few close together, and then a pause. The user moves far more in a pause than
within a burst, and so must the CSI. A station that queues frames shows the great change within a burst, and
one that has frozen shows none. Bursts must vary in length, or a queue of whole bursts would pass.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from ...common.arrays import Array
from .track import Track

RUN = 7  # bursts that are judged together
FARTHER = 3  # a pause tells if the user moved this many times as far as within the burst
LEAST_CONTRAST = 0.3  # the logarithm of the change in a pause over that within a burst
MOST_REVERSED = 0.25  # share of all bursts in which the great change may lie within
SPREADS, RUN_SPREADS = 5, 3.5
LEAST_SPREAD = 0.5  # a short take may not have shown how much fading varies them


def judge_bursts(
    track: Track, time_s: Array, changes: Array, is_first: Array, wavelength_mm: float
) -> tuple[Array, Array]:
    """For each burst: whether it is in doubt, and whether it could have shown a queue.

    The arrays are by capture. `changes` are squared distances from the CSI of the capture before.
    """
    starts = np.flatnonzero(is_first)
    moved_mm = np.append(np.nan, np.linalg.norm(np.diff(track.positions_at(time_s), axis=0), axis=1))
    with np.errstate(divide="ignore"):
        levels = np.log(changes).clip(-100)
    within, within_mm = (np.fmax.reduceat(np.where(is_first, np.nan, x), starts) for x in (levels, moved_mm))
    across, across_mm = levels[starts], moved_mm[starts]
    doubted = np.zeros(len(starts), bool)
    if (far := np.isfinite(across) & (across_mm > wavelength_mm / 4)).any():
        doubted[far] = _widened(_far_below(across[far]), 1)
    tells = (across_mm > np.maximum(wavelength_mm / 8, FARTHER * within_mm)) & (within_mm < wavelength_mm / 4)
    if (tells := tells & np.isfinite(across - within)).sum() < RUN:
        return doubted, np.zeros(len(starts), bool)
    contrast = (across - within)[tells]
    if contrast.mean() < 0 or np.mean(contrast < -1) > MOST_REVERSED:
        return np.ones(len(starts), bool), tells
    usual, spread = _usual(contrast)
    if (limit := min(usual / 2, usual - RUN_SPREADS * spread / np.sqrt(RUN))) < LEAST_CONTRAST:
        return doubted, np.zeros(len(starts), bool)  # as with one antenna, whose fades are as great a change
    filters: Any = ndimage
    in_a_run = filters.uniform_filter1d(contrast, RUN, mode="constant", cval=usual) < limit
    doubted[tells] |= _widened(in_a_run, RUN - 2) | _widened(_far_below(contrast), 1)
    # One that cannot tell is as doubtful as those around it.
    return doubted | (np.interp(np.arange(len(starts)), np.flatnonzero(tells), doubted[tells]) > 0), tells


def _usual(values: Array) -> tuple[float, float]:
    """The median and a standard deviation, from the upper half, which faults leave alone."""
    usual, high = np.quantile(values, [0.5, 0.84]).tolist()
    return usual, max(high - usual, LEAST_SPREAD)


def _far_below(values: Array) -> Array:
    usual, spread = _usual(values)
    return values < usual - SPREADS * spread


def _widened(mask: Array, by: int) -> Array:
    return np.convolve(mask, np.ones(2 * by + 1))[by:-by] > 0
