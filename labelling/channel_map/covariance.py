"""How alike two samples are expected to be, and learning that from a dataset.

A sample is the channel, plus drift, plus noise. Drift is as smooth as the channel, but shared only by samples
that were taken at about the same time. Both are given as shares of the channel's power.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, spatial

from ...common.arrays import Array
from ..dsp.kriging import likeness, likeness_of_shapes, linalg

_optimize: Any = optimize
_spatial: Any = spatial
BOUNDS = ((1e-5, 3.0), (1e-6, 3.0), (1.0, 300.0))  # of noise, drift and drift_s; slower drift is the channel
STRETCHES = (1, 2, 4, 10)
TABLE_STEP = 1 / 2048  # wavelengths
DISTANCES = np.arange(0, 8, TABLE_STEP)


@dataclass(frozen=True)
class Spots:
    """Where and when some samples were taken."""

    places: Array  # (samples, 3), in the band's shortest wavelength
    times_s: Array


def of_waves(frequencies_hz: Array) -> "Covariance":
    """The mean over the band."""
    shares = np.quantile(frequencies_hz, np.linspace(0, 1, 17)) / frequencies_hz.max()
    return Covariance(likeness(DISTANCES[:, None] * shares).mean(1))


def of_shapes() -> list["Covariance"]:
    """For CSI whose phase is not to be had. The fewer echoes a room has, the farther that stays alike."""
    return [Covariance(likeness_of_shapes(DISTANCES / stretch)) for stretch in STRETCHES]


@dataclass(frozen=True)
class Covariance:
    table: Array  # how alike the channel is at each of DISTANCES
    noise: float = 3e-3
    drift: float = 3e-3
    drift_s: float = 30  # over which drift changes

    def between(self, first: Array, second: Array) -> Array:
        """Of the channel alone, at two sets of places."""
        steps = (_spatial.distance.cdist(first, second) / TABLE_STEP).clip(max=len(self.table) - 2)
        below = steps.astype(int)
        return self.table[below] + (steps - below) * np.diff(self.table)[below]

    def of_samples(self, alike: Array, apart_s: Array) -> Array:
        covariance = alike * (1 + self.drift * np.exp(apart_s / -self.drift_s))
        covariance[np.diag_indices(len(alike))] += self.noise
        return covariance

    def pairs(self, spots: Spots) -> tuple[Array, Array]:
        """What `of_samples` takes."""
        return self.between(spots.places, spots.places), np.abs(spots.times_s[:, None] - spots.times_s)

    def precisions(self, spots: Spots, more_noises: Sequence[float] = ()) -> list[Array]:
        """The covariance's inverse, with each of these noises added and last with none."""
        covariance, identity = self.of_samples(*self.pairs(spots)), np.eye(len(spots.places))
        return [_inverse(covariance + noise * identity)[0] for noise in (*more_noises, 0)]

    def learned(self, examples: Sequence[tuple[Spots, Array]]) -> tuple["Covariance", float]:
        """The likeliest for these spots and their samples' inner products, and how unlikely it is."""
        pairs = [(self.pairs(spots), products) for spots, products in examples]
        count = sum(len(products) for _, products in examples)

        def changed(logs: Array) -> Covariance:
            noise, drift, drift_s = np.exp(logs).tolist()
            return replace(self, noise=noise, drift=drift, drift_s=drift_s)

        def cost(logs: Array) -> tuple[float, Array]:
            tried, total, slopes = changed(logs), 0.0, np.zeros(3)
            for (alike, apart_s), products in pairs:
                precision, log_determinant = _inverse(tried.of_samples(alike, apart_s))
                total += log_determinant + float(np.vdot(precision, products))
                excess = precision - precision @ products @ precision
                by_drift = excess * alike * tried.drift * np.exp(apart_s / -tried.drift_s)
                slopes += (
                    tried.noise * excess.trace(),
                    by_drift.sum(),
                    np.vdot(by_drift, apart_s) / tried.drift_s,
                )
            return total / count, slopes / count

        start = np.log([self.noise, self.drift, self.drift_s])
        found = _optimize.minimize(
            cost, start, jac=True, bounds=np.log(BOUNDS), options={"gtol": 5e-4, "maxfun": 25}
        )
        return changed(found.x), float(found.fun)


def _inverse(covariance: Array) -> tuple[Array, float]:
    """With the log of the determinant."""
    factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    lower = linalg.lapack.dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T, 2 * float(np.log(factor.diagonal()).sum())
