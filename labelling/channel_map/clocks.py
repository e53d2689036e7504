"""Bringing samples with a phase and a timing of their own onto one clock.

A channel holds no detail finer than half a wavelength, and a wrong phase or timing adds some. So the right
ones are those that make the samples smoothest together.
"""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ..dsp.kriging import coherent_gains, linalg

# The search begins as if the samples were this noisy. That hides their timings, which would mislead it.
FIRST_NOISES = (0.3, 0.01)
FIRST_STEPS, LAST_STEPS = 2, 8
SETTLED = 0.02  # the roughness that a step removes, against what is expected of a sample
DAMPING = 1e-5  # a phase or a delay that all samples share changes nothing, and stays as it is


def weighted(weights: Array, values: Array) -> Array:
    """Real (sums, samples) times complex (samples, ...), at half the cost of a complex product."""
    parts = np.ascontiguousarray(values).reshape(len(values), -1).view(np.float32)
    return (weights.astype(np.float32) @ parts).view(np.complex64).reshape(len(weights), *values.shape[1:])


def products(first: Array, second: Array) -> Array:
    """(samples, samples): the real part of each pair's inner product."""
    left, right = (np.ascontiguousarray(each).reshape(len(each), -1) for each in (first, second))
    return left.view(np.float32) @ right.view(np.float32).T


def on_one_clock(values: Array, precisions: Sequence[Array], offsets: Array | None) -> Array:
    """Of one clock group, (samples, antennas, tones), with a mean energy of 1.

    `precisions` are for FIRST_NOISES and then for the true noise. The tones' `offsets` ask for timing as well
    as phase; it must be right to a fraction of a tap already.
    """
    slopes = np.ones((1, values.shape[-1]), np.float32)
    if offsets is not None:
        slopes = np.vstack([slopes, offsets])
    *first, last = (precision.astype(np.float32) for precision in precisions)
    for precision in first:
        gains = coherent_gains(values.reshape(len(values), -1), precision).astype(np.complex64)
        values = _smoothed(values * gains[:, None, None], precision, slopes, FIRST_STEPS)
    return _smoothed(values, last, slopes, LAST_STEPS)


def _smoothed(values: Array, precision: Array, slopes: Array, steps: int) -> Array:
    """Gauss-Newton. Each sample's tones are turned by a sum of the `slopes`, (kinds, tones)."""
    for _ in range(steps):
        turned = (values * slopes[:, None, None]).reshape(len(slopes) * len(values), -1)
        curvature = products(turned, turned) * np.tile(precision, (len(slopes),) * 2)
        diagonal = curvature.diagonal()
        curvature += DAMPING * np.diag(diagonal + diagonal.mean() / 100 + 1e-12)
        pull = (slopes @ np.imag(values.conj() * weighted(precision, values)).sum(1).T).ravel()
        step = linalg.lu_solve(linalg.lu_factor(curvature, check_finite=False), pull)
        values = values * np.exp(-1j * step.reshape(len(slopes), -1).T @ slopes).astype(np.complex64)[:, None]
        if step @ pull < SETTLED * len(values):
            break
    return values
