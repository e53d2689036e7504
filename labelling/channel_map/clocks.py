"""Bringing samples with a phase and a timing of their own onto one clock.

A channel holds no detail finer than half a wavelength, and a wrong phase or timing adds some. So the right
ones are those that make the samples smoothest together.
"""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ..dsp.kriging import coherent_gains, linalg

FIRST_STEPS, LAST_STEPS = 2, 4
SETTLED = 0.02  # the roughness that a step removes, against what is expected of a sample
# A phase or a delay that all samples share changes nothing, and stays as it is. Rounding may call for more.
DAMPINGS = (1e-5, 1e-3, 0.1)


def parts(values: Array) -> Array:
    """complex64 (samples, ...) as float32 (samples, columns)."""
    return np.ascontiguousarray(values).reshape(len(values), -1).view(np.float32)


def weighted(weights: Array, values: Array) -> Array:
    """float32 (sums, samples) times complex (samples, ...), at half the cost of a complex product."""
    return (weights @ parts(values)).view(np.complex64).reshape(len(weights), *values.shape[1:])


def products(values: Array) -> Array:
    """(samples, samples): the real part of each pair's inner product."""
    columns = parts(values)
    return columns @ columns.T


def on_one_clock(values: Array, precisions: Sequence[Array], offsets: Array | None) -> Array:
    """Of one clock group, (samples, antennas, tones), with a mean energy of 1.

    The last of the `precisions` is the true one. The search begins with the others, as if the samples were
    noisier: that hides their timings, which would mislead it. The tones' `offsets` ask for timing as well as
    phase; it must be right to a fraction of a tap already.
    """
    slopes = np.ones((1, values.shape[-1]), np.float32)
    if offsets is not None:
        slopes = np.vstack([slopes, offsets])
    *first, last = precisions
    for precision in first:
        gains = coherent_gains(values.reshape(len(values), -1), precision).astype(np.complex64)
        values = _smoothed(values * gains[:, None, None], precision, slopes, FIRST_STEPS)
    return _smoothed(values, last, slopes, LAST_STEPS)


def _smoothed(values: Array, precision: Array, slopes: Array, steps: int) -> Array:
    """Gauss-Newton. Each sample's tones are turned by a sum of the `slopes`, (kinds, tones)."""
    for _ in range(steps):
        curvature = products((values * slopes[:, None, None]).reshape(len(slopes) * len(values), -1))
        curvature.reshape((len(slopes), len(values)) * 2)[:] *= precision[:, None]
        pull = (slopes @ np.imag(values.conj() * weighted(precision, values)).sum(1).T).ravel()
        step = _damped_step(curvature, pull)
        values = values * np.exp(-1j * step.reshape(len(slopes), -1).T @ slopes).astype(np.complex64)[:, None]
        if step @ pull < SETTLED * len(values):
            break
    return values


def _damped_step(curvature: Array, pull: Array) -> Array:
    diagonal = curvature.diagonal().copy()
    for damping in DAMPINGS:
        np.fill_diagonal(curvature, diagonal + damping * (diagonal + diagonal.mean() / 100 + 1e-12))
        _, step, failed = linalg.lapack.sposv(curvature.T, pull, lower=True)
        if not failed:
            return step
    return np.zeros_like(pull)
