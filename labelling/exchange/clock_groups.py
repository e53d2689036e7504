"""Which antennas share a clock, found from labelled CSI.

Two samples taken at nearly one place have nearly one channel, but each clock gives its antennas a new
phase and delay in every sample. Between antennas on one clock these cancel, so the pair's relative phase
repeats from one sample to the other. Between antennas on different clocks it is random.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ...common.arrays import Array
from ...common.number_lists import show_numbers
from ..places import tree_of
from ..radio_traits import ClockGroups

MOST_PAIRS, FEWEST_PAIRS = 200, 12
MOST_BYTES = 200_000_000  # of CSI that is read for this
CANDIDATES = 2000  # samples whose neighbours are looked up
NEIGHBOURS = 16
NEAR_WAVELENGTHS = 1 / 8  # so near that the move itself turns no relative phase by over 90 degrees
# The mean cosine of the change in relative phase is 1 on one clock at one place, and 0 on two clocks.
# It is lower between samples that are far apart, and with too few tones to average over the fades.
SHARED, WEAKLY_SHARED, MANY_TONES = 0.6, 0.3, 8
SIGMAS, SIGMAS_OF_ALL = 5, 2.5  # for any two antennas of many, and for every group at once
SMOOTH = 0.6  # 1 for a signal. Noise on a dozen tones or more stays below this


@dataclass(frozen=True)
class FoundGroups:
    groups: ClockGroups  # antennas that were shown to share a clock
    conclusive: bool  # False if the groups are only the likeliest


def find_clock_groups(
    read_rows: Callable[[Array], Array], labels: Array, shape: tuple[int, int], wavelength_mm: float
) -> FoundGroups:
    """`read_rows` gives complex (rows, *shape) for rising rows of `labels`. Unusable labels are NaN."""
    from scipy.sparse import csgraph

    antennas, subcarriers = shape
    if antennas == 1:
        return FoundGroups(((0,),), conclusive=True)
    most = int(np.clip(MOST_BYTES // (16 * antennas * subcarriers), FEWEST_PAIRS, MOST_PAIRS))
    usable = np.flatnonzero(np.isfinite(labels["position_mm"]).all(axis=1))

    def compare(among: Array) -> tuple[Array, Array, Array, bool]:
        pairs, near = _pairs(labels, among, NEAR_WAVELENGTHS * wavelength_mm, most)
        rows, where = np.unique(pairs, return_inverse=True)
        csi = read_rows(rows) if len(rows) else np.empty((0, *shape), np.complex64)
        return *_agreement(csi, where.reshape(-1, 2)), near

    agreement, used, silent, near = compare(usable)
    if used.max() < FEWEST_PAIRS:  # a place's samples may be copies of one packet
        moved = np.diff(labels["position_mm"][usable], axis=0, prepend=np.inf).any(axis=1)
        agreement, used, silent, near = compare(usable[moved])
    by_chance = SIGMAS / np.sqrt(2 * np.maximum(used, 1))
    least = SHARED if near and subcarriers >= MANY_TONES else WEAKLY_SHARED
    shared = agreement > np.clip(by_chance, least, 0.95)
    shared &= used >= FEWEST_PAIRS
    graphs: Any = csgraph
    owner: Array = graphs.connected_components(shared, directed=False)[1]
    sizes = np.bincount(owner)
    if sizes.max() > 1:  # a dead antenna is no sign of another clock
        owner[silent & (sizes[owner] == 1)] = sizes.argmax()
    groups = tuple(sorted(tuple(np.flatnonzero(owner == n).tolist()) for n in np.unique(owner)))
    if len(groups) == 1:
        return FoundGroups(groups, conclusive=True)
    across = owner[:, None] != owner
    # Few pairs of samples may show nothing for any two antennas, and yet much for all of them together.
    with_others = min(np.median(agreement[np.ix_(owner == n, owner != n)]) for n in np.unique(owner))
    if used.max() >= FEWEST_PAIRS and with_others > max(least, by_chance.min() * SIGMAS_OF_ALL / SIGMAS):
        return FoundGroups((tuple(range(antennas)),), conclusive=False)
    partly = (agreement > np.maximum(by_chance, WEAKLY_SHARED))[across].any()
    partly |= agreement[across].mean() > WEAKLY_SHARED / 2
    return FoundGroups(groups, bool(near and used.max() >= FEWEST_PAIRS and not partly))


def _pairs(labels: Array, rows: Array, near_mm: float, most: int) -> tuple[Array, bool]:
    """(pairs, 2) rows of one user's neighbouring samples, and whether they are within `near_mm`."""
    if len(rows) < 2:
        return np.empty((0, 2), int), False
    # Another user or epoch is as good as another place.
    places = np.column_stack([labels["position_mm"], labels["table"] * 1e7, labels["epoch"] * 1e7])[rows]
    asked = np.unique(np.linspace(0, len(rows) - 1, CANDIDATES).astype(int))
    found = tree_of(places).query(places[asked], min(NEIGHBOURS, len(rows)))
    apart_mm: Array = np.where(found[1] == asked[:, None], np.inf, found[0])
    # Free clocks can stay together for a moment, so of the near samples take the one furthest in time.
    later: Array = np.where(apart_mm <= near_mm / 2, np.abs(found[1] - asked[:, None]), 0)
    partner = cast(Array, np.where(later.any(axis=1), later.argmax(axis=1), apart_mm.argmin(axis=1)))
    chosen = np.arange(len(asked)), partner
    pairs, first = np.unique(np.sort([asked, found[1][chosen]], axis=0).T, axis=0, return_index=True)
    apart_mm = apart_mm[chosen][first]
    near = bool(np.sum(apart_mm <= near_mm) >= FEWEST_PAIRS)
    pairs = pairs[apart_mm <= (near_mm if near else 1e6)]
    return rows[pairs[:: len(pairs) // most + 1]], near


def _agreement(csi: Array, pairs: Array) -> tuple[Array, Array, Array]:
    """For each two antennas: the mean cosine of their relative phase's change, and over how many pairs.

    Also which antennas hear only noise: their change is not smooth across the band.
    """
    total, used = np.zeros((2, csi.shape[1], csi.shape[1]))
    smooth, size = np.zeros((2, csi.shape[1]))
    for first, second in pairs:
        if np.array_equal(csi[first], csi[second]):  # one packet, logged twice
            continue
        change = np.nan_to_num(csi[first].astype(complex) * csi[second].conj(), posinf=0, neginf=0)
        relative = change @ change.conj().T
        heard = relative != 0
        total[heard] += np.cos(np.angle(relative[heard]))
        used += heard
        steps = change[:, 1:] * change[:, :-1].conj()
        smooth, size = smooth + np.abs(steps.sum(axis=1)), size + np.abs(steps).sum(axis=1)
    return total / np.maximum(used, 1), used, (smooth < SMOOTH * size) | ~used.any(axis=1)


def describe_groups(groups: ClockGroups) -> str:
    antennas = sum(map(len, groups))
    if len(groups) == 1:
        return f"all {antennas} antennas share one clock"
    if len(groups) == antennas:
        return f"each of the {antennas} antennas has its own clock"
    shown = " / ".join(show_numbers(group) for group in groups[:16]) + (" / ..." if groups[16:] else "")
    return f"the antennas are on {len(groups)} clocks ({shown})"
