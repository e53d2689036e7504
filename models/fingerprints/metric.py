"""What makes two fingerprints far apart, learned from how those of one place differ.

Gain steps, timing, drift and noise change a fingerprint in some directions and hardly at all in others. Pairs
of samples from nearly the same place show which. The metric shrinks those directions, and keeps the ones in
which places differ. Some places, such as fades, vary more than others, so each also gets its own scale.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, squared
from ..core.nearest_points import NearestPoints

AROUND = 24  # nearest samples, among which a sample's partners are sought
PARTNERS = 3  # the nearest of all, and as many from other visits
SCALE_NEIGHBOURS = 12
SCALE_PRIOR = 10  # pairs' worth of the usual scale in each place's own
RIDGE = 1e-3
MOST_PAIRS = 20_000
MOST_DIRECTIONS = 32


@dataclass(frozen=True)
class Neighbourhood:
    first: Array  # pairs of samples from nearly one place
    second: Array
    around: Array  # (samples, few): each sample's nearest

    @classmethod
    def of(cls, poses_mm: Array, groups: Array) -> "Neighbourhood":
        """Samples of different `groups` are from different visits, so their pairs show the drift too."""
        rows = np.arange(len(poses_mm))[:, None]
        near = NearestPoints(poses_mm).several(poses_mm, min(AROUND, len(poses_mm)))[1]
        others, revisits = near != rows, groups[near] != groups[rows]
        revisits[:, AROUND // 2 :] &= revisits[:, : AROUND // 2].any(axis=1, keepdims=True)
        paired = np.any([each & (each.cumsum(axis=1) <= PARTNERS) for each in (others, revisits)], axis=0)
        return cls(np.nonzero(paired)[0], near[paired], near[:, :SCALE_NEIGHBOURS])


@dataclass(frozen=True)
class Metric:
    centre: Array  # (features,)
    projection: Array  # (features, directions)
    scales: Array  # for each known sample, the usual squared distance to others from its place

    def __call__(self, features: Array) -> Array:
        return (features - self.centre) @ self.projection


def _differences(first: Array, second: Array) -> Array:
    if np.iscomplexobj(first):
        second = second * np.sign(np.vecdot(second, first))[:, None]
    return first - second


def _covariance(rows: Array) -> Array:
    return (rows.conj().T @ rows).astype(np.result_type(rows, float)) / len(rows)


def _whitening(features: Array, differences: Array) -> Array:
    """Makes the `differences` alike in all directions, then keeps those in which the `features` vary more."""
    within, overall = _covariance(differences), _covariance(features)
    floor = (RIDGE * np.trace(within).real + 1e-7 * np.trace(overall).real) / len(within) + TINY
    spreads, axes = np.linalg.eigh(within)
    whitening = axes / np.sqrt(spreads.clip(0) + floor)
    spreads, axes = np.linalg.eigh(whitening.conj().T @ overall @ whitening)
    # A difference holds the noise of two samples, so noise alone has a spread of a half.
    useful = np.sqrt(np.maximum(1 - 0.5 / np.maximum(spreads, TINY), 1e-3))
    return (whitening @ axes * useful)[:, ::-1][:, :MOST_DIRECTIONS].astype(features.dtype)


def fit_metric(features: Array, near: Neighbourhood, known: Array, *, learned: bool) -> Metric:
    """From the samples of the mask `known` alone. Unless `learned`, it is the plain distance."""
    usable = known[near.first] & known[near.second]
    first, second = near.first[usable], near.second[usable]
    centre = features[known].mean(axis=0) * (not np.iscomplexobj(features))
    projection = np.eye(features.shape[1], dtype=features.dtype)
    if not len(first):
        return Metric(centre, projection, np.ones(int(known.sum()), np.float32))
    some = slice(None, None, len(first) // MOST_PAIRS + 1)
    if learned:
        differences = _differences(features[first[some]], features[second[some]])
        projection = _whitening(features[known] - centre, differences)
    else:
        first, second = first[some], second[some]
    embedded = (features - centre) @ projection if learned else features - centre
    distances = squared(_differences(embedded[first], embedded[second])).sum(axis=1)
    # The floor is what float32 can still resolve, for recordings that repeat exactly.
    usual = max(float(np.median(distances)), 1e-5 * float(squared(embedded[known]).sum(axis=1).mean()), 1e-12)
    sums, counts = (
        np.bincount(first, each, len(known))[near.around[known]].sum(axis=1) * learned
        for each in (distances, None)
    )
    return Metric(
        centre, projection, ((sums + SCALE_PRIOR * usual) / (counts + SCALE_PRIOR)).astype(np.float32)
    )
