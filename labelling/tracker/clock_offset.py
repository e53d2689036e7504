"""The offset between a tracker's clock and the radio's, from a path that was driven more than once.

The CSI alone says at which two moments the antenna was at one place. At the right offset the tracker agrees.
At a wrong one, each pass is shifted along its own direction of travel by its speed times the error. So
passes in opposite directions show the offset well, and passes at one velocity hardly at all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...common.arrays import Array
from ..radio_traits import RadioTraits
from .track import Track

SEARCHED_S = 2.0  # to either side
MOST_SAMPLES, MOST_BYTES = 20_000, 500_000_000
QUERIES = 2000
MOST_TONES, MOST_VALUES, MOST_FEATURES = 32, 4096, 256
FEWEST_PAIRS, FEWEST_MATCHED = 40, 0.1  # a count, and a share of the pairs
BLOCKS, RESAMPLINGS = 25, 300
WIDEST_ERROR_S = 0.25  # an estimate that is rougher is none
FINEST_S = 0.001
OTHER_WAY_WORTH = 4
SAME_COST = 0.002  # for each pair; offsets that differ by less cannot be told apart


@dataclass(frozen=True)
class ClockOffset:
    offset_s: float  # to add to the track's times
    error_s: float  # 95%
    pairs: int
    scatter_s: float  # 95%: by how much single samples' times may be off, to judge by their pairs

    @property
    def is_clearly_not_zero(self) -> bool:
        return abs(self.offset_s) > 2 * self.error_s


def estimate_offset(
    track: Track, time_s: Array, read_rows: Callable[[Array], Array], radio: RadioTraits, wavelength_mm: float
) -> ClockOffset | None:
    """`read_rows` gives the CSI of rising rows of `time_s`. None if no repeated path shows the offset."""
    rows = _chosen_rows(track, time_s, radio)
    if len(rows) < 2 * FEWEST_PAIRS:
        return None
    features = ClockFreeFeatures(radio)
    blocks = np.array_split(rows, len(rows) * radio.antennas * len(radio.frequencies_hz) // 10**6 + 1)
    found = np.concatenate([features.of(read_rows(block)) for block in blocks])
    return offset_from_features(track, time_s[rows], found, wavelength_mm)


def offset_from_features(
    track: Track, time_s: Array, features: Array, wavelength_mm: float, searched_s: float = SEARCHED_S
) -> ClockOffset | None:
    order = np.argsort(time_s, kind="stable")
    order = order[np.isfinite(features[order]).all(axis=1) & track.covers(time_s[order])]
    if len(order) < 2 * FEWEST_PAIRS:
        return None
    pairs_s, spacing_mm = _same_place_pairs(track, time_s[order], features[order], wavelength_mm)
    return _best_offset(track, pairs_s, max(spacing_mm, wavelength_mm / 4), searched_s)


def _places_mm(track: Track, time_s: Array) -> Array:
    """As `positions_at`, with z at 0 if the tracker has none."""
    places_mm = track.positions_at(time_s)
    places_mm[..., 2][np.isnan(places_mm[..., 2])] = 0
    return places_mm


def _chosen_rows(track: Track, time_s: Array, radio: RadioTraits) -> Array:
    """All tracked samples or, if they are too many, all those in some patches of the floor."""
    xy_mm = track.positions_at(time_s)[:, :2]
    rows = np.flatnonzero(np.isfinite(xy_mm[:, 0]))
    most = min(MOST_SAMPLES, MOST_BYTES // (8 * radio.antennas * len(radio.frequencies_hz)))
    if len(rows) <= most:
        return rows
    side_mm = max(np.ptp(xy_mm[rows], axis=0).max() / 6, 1)
    patch = np.unique(xy_mm[rows] // side_mm, axis=0, return_inverse=True)[1].ravel()
    rank = np.random.default_rng(0).permutation(patch.max() + 1)[patch]
    return np.sort(rows[np.argsort(rank, kind="stable")[:most]])


class ClockFreeFeatures:
    """What no clock changes of the CSI: amplitudes, and phases between antennas on one clock."""

    def __init__(self, radio: RadioTraits) -> None:
        count = min(MOST_TONES, max(1, MOST_VALUES // radio.antennas))
        self._tones = np.unique(np.linspace(0, len(radio.frequencies_hz) - 1, count).astype(int))
        linked = [pair for group in radio.clock_groups for pair in pairwise(group)]
        self._first, self._second = np.array(linked if radio.has_phase else [], int).reshape(-1, 2).T
        width = (radio.antennas + 2 * len(self._first)) * len(self._tones)
        self._mixing = np.random.default_rng(0).standard_normal((width, MOST_FEATURES), np.float32)

    def of(self, csi: Array) -> Array:
        """From (rows, antennas, subcarriers) to (rows, features). Empty CSI gives NaN."""
        csi = csi[..., self._tones]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            if csi[0].size > 2:
                csi = csi / np.sqrt(np.mean(np.abs(csi) ** 2, axis=(1, 2), keepdims=True))
            products = csi[:, self._first] * csi[:, self._second].conj()
            products /= np.sqrt(np.abs(products)) + 1e-20
            parts = [np.abs(csi), np.real(products), np.imag(products)]
            values = np.concatenate(parts, axis=1).reshape(len(csi), -1)
            return values @ self._mixing if len(self._mixing) > MOST_FEATURES else values


def _same_place_pairs(
    track: Track, time_s: Array, features: Array, wavelength_mm: float
) -> tuple[Array, float]:
    """(pairs, 2) times at which the CSI is most alike on different passes; and the samples' spacing."""
    moves_mm = np.diff(_places_mm(track, time_s), axis=0)
    steps_mm = np.linalg.norm(moves_mm, axis=1)
    spacing_mm = float(np.median(steps_mm))
    one_pass_mm = max(2 * wavelength_mm, 10 * spacing_mm)
    travelled_mm: Array = np.append(0, steps_mm.clip(max=one_pass_mm).cumsum())
    # Evenly along the way, so that a long halt does not fill the list.
    asked = np.unique(np.searchsorted(travelled_mm, np.arange(QUERIES) * float(travelled_mm[-1]) / QUERIES))
    features = features - features.mean(axis=0)
    lengths, headings = np.vecdot(features, features), np.vstack([moves_mm, moves_mm[-1:]]).astype(np.float32)
    nearest = np.zeros(len(asked), int)  # 0 for none
    for block in np.array_split(np.arange(len(asked)), len(asked) // 200 + 1):
        rows, each = asked[block], np.arange(len(block))
        distances = lengths[rows, None] + lengths - 2 * features[rows] @ features.T
        distances[np.abs(travelled_mm[rows, None] - travelled_mm) < one_pass_mm] = np.inf
        # A pass in another direction shows the most, so it is taken if it is about as alike.
        distances[headings[rows] @ headings.T > 0] *= OTHER_WAY_WORTH
        best = distances.argmin(axis=1)
        nearest[block] = np.where(np.isfinite(distances[each, best]), best, 0)
    kept = (nearest > 0) & (nearest < len(time_s) - 1)
    asked, nearest = asked[kept], nearest[kept]
    # The same place lies between two samples of the other pass, at the bottom of a parabola.
    before, at, after = (
        np.sum((features[nearest + step] - features[asked]) ** 2, axis=1) for step in (-1, 0, 1)
    )
    share = ((before - after) / np.maximum(2 * (before + after - 2 * at), 1e-20)).clip(-0.5, 0.5)
    interval_s = np.minimum(time_s[nearest + 1] - time_s[nearest], time_s[nearest] - time_s[nearest - 1])
    return np.column_stack([time_s[asked], time_s[nearest] + share * interval_s]), spacing_mm


def _apart_mm(track: Track, pairs_s: Array, offsets_s: Array) -> Array:
    """(offsets, pairs), NaN where either is in a gap."""
    apart_mm = np.empty((len(pairs_s), len(offsets_s)))
    for rows in np.array_split(np.arange(len(pairs_s)), len(pairs_s) // 50 + 1):
        # Times that rise in small steps are looked up several times as fast as scattered ones.
        first_mm, second_mm = _places_mm(track, pairs_s[rows].T[..., None] - offsets_s[::-1])
        between_mm = first_mm - second_mm
        apart_mm[rows] = np.sqrt(np.einsum("...i,...i", between_mm, between_mm))
    return apart_mm.T[::-1]


def _best_offset(track: Track, pairs_s: Array, near_mm: float, searched_s: float) -> ClockOffset | None:
    if len(pairs_s) < FEWEST_PAIRS:
        return None
    offsets_s = np.linspace(-searched_s, searched_s, round(200 * searched_s) + 1)
    costs = _costs(_apart_mm(track, pairs_s, offsets_s), near_mm)
    # In a gap a pair counts as it does on average, so that gaps neither draw nor repel the estimate.
    usual = np.nansum(costs, axis=0) / np.maximum(np.isfinite(costs).sum(axis=0), 1)
    rough_s, error_s = _lowest(offsets_s, np.where(np.isnan(costs), usual, costs))
    if error_s > 2 * WIDEST_ERROR_S or abs(rough_s) >= searched_s:
        return None
    # Then finely, with only those pairs that are one place, and are tracked at all these offsets.
    offsets_s = rough_s + np.linspace(-1, 1, 201) * max(3 * error_s, 0.03)
    apart_mm = _apart_mm(track, pairs_s, offsets_s)
    matched = apart_mm.min(axis=0) < near_mm
    if matched.sum() < max(FEWEST_PAIRS, FEWEST_MATCHED * len(pairs_s)):
        return None
    offset_s, error_s = _lowest(offsets_s, _costs(apart_mm[:, matched], near_mm))
    if error_s > WIDEST_ERROR_S or offset_s in offsets_s[[0, -1]]:
        return None
    left_mm = float(np.median(apart_mm[offsets_s == offset_s][0, matched]))
    both_mm = [_places_mm(track, pairs_s[matched, 0] - s) for s in (offsets_s[0], offsets_s[-1])]
    speed_mm_s = np.median(np.linalg.norm(both_mm[1] - both_mm[0], axis=1)) / np.ptp(offsets_s)
    # However well the pairs agree among themselves, they may share an error of a part of their scatter.
    left_s = left_mm / max(float(speed_mm_s), 1e-6)
    error_s = float(np.hypot(error_s, max(left_s / 4, FINEST_S)))
    return (
        ClockOffset(offset_s, error_s, int(matched.sum()), 2 * left_s) if error_s <= WIDEST_ERROR_S else None
    )


def _costs(apart_mm: Array, near_mm: float) -> Array:
    """They grow slowly, so that a pair which is not one place at all has little say."""
    return np.log1p((8 * apart_mm / near_mm) ** 2)


def _lowest(offsets_s: Array, costs: Array) -> tuple[float, float]:
    """The offset of least cost, and how far it moves (95%) when stretches of the recording are drawn anew."""
    blocks = np.array([block.sum(axis=1) for block in np.array_split(costs, BLOCKS, axis=1)])
    weights = np.random.default_rng(0).multinomial(BLOCKS, np.full(BLOCKS, 1 / BLOCKS), RESAMPLINGS)
    total = blocks.sum(axis=0)
    best_s = float(offsets_s[total.argmin()])
    drawn_s = np.percentile(np.abs(offsets_s[(weights @ blocks).argmin(axis=1)] - best_s), 95)
    level_s = np.abs(offsets_s[total <= total.min() + SAME_COST * costs.shape[1]] - best_s).max()
    return best_s, float(max(drawn_s, level_s))
