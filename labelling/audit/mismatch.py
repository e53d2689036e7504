"""How far a sample's CSI may differ from what its neighbours predict.

That depends on the radio and the room, so it is learned from the dataset. It also depends on the place: where
an echo cancels the direct path, the channel changes within millimetres, and no interpolation follows it. Such
a place is rough in every pass that crosses it, whereas a fault belongs to one pass.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from .neighbours import OTHERS
from .position_estimates import NO_CSI, OTHER_PASSES, OWN_PASS

ENOUGH_TO_LEARN, FEWEST_TO_LEARN = 100, 20  # fits
LEAST_LIMIT, MOST_LIMIT = 2.2, 30.0  # of the mismatch; the least is halved where drift is discounted
LEAST_RATIOS, MOST_RATIO = np.array([1.8, 3.5]), 6.0  # of the limit to the usual mismatch, by view
LIMIT_SPREADS, LEAST_SPREADS = 6.0, 4.0
ORDINARY_ROUGHNESS = 1.3  # noise alone makes a place seem this much rougher than usual


class Limits(NamedTuple):
    """Of the mismatch, for each view."""

    usual: Array
    most: Array  # that is not suspect


def roughness(nearest: Array, views: Array, trusted: Array) -> Array:
    """How many times worse than usual the other passes near each sample predict themselves; at least 1."""
    own = np.append(views["mismatch"][:, OWN_PASS] * trusted, np.float32(0))
    usual = np.median(own[own > 0]) if own.any() else 1
    around = np.sort(np.where(own > 0, own / usual, np.nan)[nearest[:, OTHERS]], axis=1)
    # A little above the median: one faulty pass among the neighbours excuses nothing.
    rank = (0.6 * (~np.isnan(around)).sum(1, keepdims=True)).astype(int)
    return np.fmax(np.take_along_axis(around, rank, 1)[:, 0] / ORDINARY_ROUGHNESS, 1)


def mismatch_limits(
    views: Array, trusted: Array, sharp_mm: float, smallness: float, gains_count: bool
) -> Limits:
    """At a place of ordinary roughness. `smallness` is how many times smaller than a large array this is.

    `gains_count` says that the antennas' gains are compared too, which drift by an unknown amount.
    """
    known = trusted[:, None] & (views["mismatch"] > 0)
    # A radio may be noisier from one sample to the next than its band shows. A narrow band shows nothing.
    telling = known & [gains_count or not known[:, OWN_PASS].any(), True]
    medians = [
        np.median(of_view[mask])
        for of_view, mask in zip(views["mismatch"].T, telling.T, strict=True)
        if mask.any()
    ]
    unit = max([1.0, *map(float, medians)])
    usual, limits = np.ones(views.shape), np.full(views.shape, MOST_LIMIT / 3)
    blurred = views["blur_mm"] > sharp_mm
    kinds = 4 * blurred + 2 * views["discounted"] + [OTHER_PASSES, OWN_PASS]
    most_ratio = MOST_RATIO * smallness**0.25
    for kind in np.unique(kinds[known]).tolist():
        logs = np.log(views["mismatch"][known & (kinds == kind)] / unit)
        if len(logs) >= ENOUGH_TO_LEARN:
            low, middle = np.quantile(logs, [0.16, 0.5])  # faults only ever raise it
            ratio = np.clip(np.exp(LIMIT_SPREADS * (middle - low)), LEAST_RATIOS[kind % 2], most_ratio)
            usual[kinds == kind], limits[kinds == kind] = np.exp(middle), np.exp(middle) * ratio
    least = np.where(views["discounted"] & ~blurred, LEAST_LIMIT / 2, LEAST_LIMIT)
    # Noise is predictable. Interpolation's error is not, so where that leads there must be more in hand.
    least = least * np.sqrt(views["misfit"] / (views["mismatch"] + 1e-9)).clip(1, 2)
    limits = np.minimum(np.maximum(limits, least) * (2 + smallness) / 3, MOST_LIMIT * np.sqrt(smallness))
    scatter = _scatters_up_to(views["mismatch"], known & gains_count)
    return Limits(unit * np.minimum(usual, limits / LEAST_RATIOS), np.maximum(unit * limits, scatter))


def _scatters_up_to(mismatch: Array, known: Array) -> Array:
    """For each view. Where the band is too narrow to show the noise, this scatter is the only scale."""
    most = np.zeros(2)
    for view in (OTHER_PASSES, OWN_PASS):
        if len(logs := np.log(mismatch[known[:, view], view])) >= FEWEST_TO_LEARN:
            low, middle = np.quantile(logs, [0.16, 0.5])
            most[view] = np.exp(middle + LEAST_SPREADS * (middle - low))
    return most.clip(max=NO_CSI / 100)
