"""A label far from all others, whose CSI belongs among them: most likely a typing error.

It has no neighbours to be compared with, so its CSI is looked for in the whole area. Few antennas match
something by chance, so ordinary samples first show how well a sample matches places that are not its own.
"""

from collections.abc import Iterator

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Features, squared
from .label_jumps import Misplaced
from .neighbours import OTHERS, REACH, Neighbourhoods, Track
from .position_estimates import Placer

MOST_LONE, LONE_SHARE = 128, 0.2  # with a larger share, being alone is nothing special
CONTROLS = 48
ANTENNAS = 16  # are enough to know a place by
BATCH = 512
KNOWS_PLACES = 4  # times that a sample is more like its neighbours than like anything else
BEYOND_CHANCE = 0.4


def misplaced_lone(track: Track, trusted: Array, nearest: Array, placer: Placer) -> Iterator[Misplaced]:
    """`nearest` are each sample's neighbours."""
    alone = (nearest[:, OTHERS] < 0).all(1)
    lone, others = np.flatnonzero(trusted & alone), np.flatnonzero(trusted & ~alone)
    if not 0 < len(lone) <= LONE_SHARE * trusted.sum():
        return
    lone, controls = _spread(lone, MOST_LONE), _spread(others, CONTROLS)
    pool = np.intersect1d(Neighbourhoods(track, trusted).serving, others)
    probes, places_mm = np.append(lone, controls), track.positions_mm
    sought = placer.features(probes)
    near, far, match = np.ones(len(probes)), np.ones(len(probes)), np.zeros(len(probes), int)
    for rows in np.split(pool, range(BATCH, len(pool), BATCH)):
        unlike = _unlikeness(sought, placer.features(rows))
        unlike[track.visit[probes, None] == track.visit[rows]] = 1
        apart_mm = np.linalg.norm(places_mm[probes, None] - places_mm[rows], axis=-1)
        is_far = apart_mm > REACH * track.wavelength_mm
        near = np.minimum(near, np.where(is_far, 1, unlike).min(1))
        unlike[~is_far] = 1
        match = np.where(unlike.min(1) < far, rows[unlike.argmin(1)], match)
        far = np.minimum(far, unlike.min(1))
    usual, chance = np.median(near[len(lone) :]), far[len(lone) :]
    if np.median(chance) < KNOWS_PLACES * usual:
        return
    limit = min(BEYOND_CHANCE * np.quantile(chance, 0.1), KNOWS_PLACES * usual)
    for index in np.flatnonzero(far[: len(lone)] < limit).tolist():
        row = lone[index]
        yield Misplaced(
            np.flatnonzero(track.visit == track.visit[row]), places_mm[match[index]] - places_mm[row]
        )


def _spread(rows: Array, most: int) -> Array:
    return rows[:: -(-len(rows) // most)]


def _unlikeness(sought: Features, known: Features) -> Array:
    """(sought, known): the share of the power that no gain of each antenna makes alike."""
    antennas: int = sought.energy.shape[1]
    chosen = _spread(np.arange(antennas), ANTENNAS)
    overlaps = sought.unit[..., chosen].transpose(2, 0, 1).conj() @ known.unit[..., chosen].transpose(2, 1, 0)
    weights = sought.energy[:, chosen] / (sought.energy[:, chosen].sum(1, keepdims=True) + TINY)
    return 1 - (squared(overlaps) * weights.T[..., None]).sum(0)
