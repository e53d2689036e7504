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
    return Covariance(likeness(DISTANCES[:, None] * shares).mean(1), first_noises=(0.3, 0.01))


def of_shapes() -> list["Covariance"]:
    """For CSI whose phase is not to be had. The fewer echoes a room has, the farther that stays alike."""
    return [Covariance(likeness_of_shapes(DISTANCES / stretch)) for stretch in STRETCHES]


@dataclass(frozen=True)
class Covariance:
    table: Array  # how alike the channel is at each of DISTANCES
    noise: float = 3e-3
    drift: float = 3e-3
    drift_s: float = 30  # over which drift changes
    first_noises: tuple[float, ...] = (0.3,)  # added in turn, while the samples' clocks are searched for

    def between(self, first: Array, second: Array) -> Array:
        """Of the channel alone, at two sets of places."""
        return self._at(_spatial.distance.cdist(first / TABLE_STEP, second / TABLE_STEP))

    def _at(self, steps: Array) -> Array:
        below = steps.astype(int)
        steps -= below
        steps *= np.diff(self.table, append=self.table[-1]).take(below, mode="clip")
        steps += self.table.take(below, mode="clip")
        return steps

    def factors(self, spots: Spots, more_noises: Sequence[float] = ()) -> list[Array]:
        """The covariance's Cholesky factor, with each of these noises added and last with none.

        Single precision is enough for the factor, although not for finding it.
        """
        apart = (
            _spatial.distance.pdist(each) for each in (spots.places / TABLE_STEP, spots.times_s[:, None])
        )
        pairs = self._at(next(apart)) * (1 + self.drift * np.exp(next(apart) / -self.drift_s))
        covariance, factors = _spatial.distance.squareform(pairs), list[Array]()
        for noise in (*more_noises, 0):
            np.fill_diagonal(covariance, self.table[0] * (1 + self.drift) + self.noise + noise)
            factors.append(_factor(covariance).astype(np.float32))
        return factors

    def learned(self, examples: Sequence[tuple[Spots, Array]]) -> tuple["Covariance", float]:
        """The likeliest for these spots and their samples' inner products, and how unlikely it is."""
        pairs = [
            (self.between(at.places, at.places), np.abs(at.times_s[:, None] - at.times_s), products)
            for at, products in examples
        ]
        count = sum(len(products) for _, products in examples)

        def changed(logs: Array) -> Covariance:
            noise, drift, drift_s = np.exp(logs).tolist()
            return replace(self, noise=noise, drift=drift, drift_s=drift_s)

        def cost(logs: Array) -> tuple[float, Array]:
            tried, total, slopes = changed(logs), 0.0, np.zeros(3)
            for alike, apart_s, products in pairs:
                drifting = alike * tried.drift * np.exp(apart_s / -tried.drift_s)
                factor = _factor(alike + drifting + tried.noise * np.eye(len(alike)))
                precision = precision_of(factor)
                total += 2 * float(np.log(factor.diagonal()).sum()) + float(np.vdot(precision, products))
                excess = precision - precision @ products @ precision
                by_drift = excess * drifting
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


def _factor(covariance: Array) -> Array:
    return linalg.cholesky(covariance.T, lower=True, check_finite=False)


def precision_of(factor: Array) -> Array:
    """The covariance's inverse."""
    lower = linalg.get_lapack_funcs("potri", [factor])(factor, lower=True)[0]
    precision = lower + lower.T
    np.fill_diagonal(precision, lower.diagonal())
    return precision.T


def whitened(factor: Array, values: Array) -> Array:
    """Real (samples, columns), mixed so that samples of that covariance are independent and of size 1."""
    return linalg.blas.strsm(1, factor, values.T, side=1, lower=True, trans_a=True).T
