"""How far the antennas' gains move away from those in a map.

Drift that all samples share looks like the channel, so a map cannot be rid of it. But its pace shows wherever
samples lie side by side that were taken long apart: a steady change of each antenna's gain makes them rough.
A map is used after its samples were taken. So its error counts the change at that pace, until as much time
has passed again as they took.
"""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, AntennaSets, squared
from ..dsp.kriging import linalg
from .clocks import weighted
from .covariance import Spots

PAUSE_S = 600
LEAST_APART = 0.05  # of the whole time: how much the times of samples side by side must differ
AHEAD = 1.5  # of the whole time: from its middle, where the map's gains hold, until that moment
STANDARD_ERRORS = 2  # that the drift must exceed, to count as seen


def stretches_of(times_s: Array, epochs: Array) -> tuple[Array, float]:
    """Each sample's stretch of recording, and the longest one's time. A change between two has no pace."""
    order = np.lexsort((times_s, epochs))
    breaks = (np.diff(times_s[order]) > PAUSE_S) | (np.diff(epochs[order]) != 0)
    stretches = np.empty(len(order), int)
    stretches[order] = np.cumsum(np.append(0, breaks))
    return stretches, max(
        float(np.ptp(each)) for each in np.split(times_s[order], np.flatnonzero(breaks) + 1)
    )


def times_apart(spots: Spots, stretches: Array, whole_s: float) -> Array | None:
    """(2, samples): their times as shares of `whole_s`, and those less what is smooth from place to place.

    A smooth change may as well be the channel's own. None if little else is left.
    """
    places = spots.places - spots.places.mean(0)
    squares = (places[:, :, None] * places[:, None]).reshape(len(places), -1)
    member = stretches[:, None] == np.unique(stretches)
    smooth, middles_s = np.hstack([places, squares, member]), spots.times_s @ member / member.sum(0)
    times = (spots.times_s - member @ middles_s) / (whole_s + TINY)
    apart: Array = times - smooth @ linalg.lstsq(smooth, times, cond=1e-4)[0]
    return np.array([times, apart], np.float32) if apart.std() > LEAST_APART else None


def gain_changes(values: Array, precision: Array, times: Array, groups: AntennaSets) -> tuple[Array, float]:
    """Of one patch, (samples, antennas, tones): each antenna's change over the whole time, and their weight.

    What the antennas of one clock share is left out. The changes are scaled by the antennas' levels, so that
    their squares add up to a share of the power.
    """
    changing, roughly_changing = values * times[:, :, None, None]
    pulled = weighted(precision, roughly_changing).conj()
    pull, stiffness = ((pulled * each).sum((0, 2)) for each in (values, changing))
    changes, powers = pull / (stiffness.real + TINY), squared(values).sum((0, 2)) + TINY
    changes -= groups.total(changes * powers) / groups.total(powers)
    return changes * np.sqrt(powers / powers.sum()), float(stiffness.real.sum() / powers.sum())


def slow_drift(patches: Sequence[tuple[Array, float]]) -> float:
    """As a share of the power, from `gain_changes`; 0 if none shows.

    Noise differs from patch to patch, so only the products of different patches count.
    """
    if len(patches) < 2:
        return 0
    changes, weights = map(np.array, zip(*patches, strict=True))
    pairs = np.triu(np.outer(weights, weights), 1)
    products: Array = np.real(changes[:, None].conj() * changes) * pairs[..., None] / (pairs.sum() + TINY)
    drift, by_chance = products.sum(), np.sqrt((products**2).sum())
    return AHEAD**2 * float(drift) if drift > STANDARD_ERRORS * by_chance else 0
