"""Samples as vectors: scaling them, and finding the few directions that hold most of them."""

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, squared

SPARE_DIRECTIONS = 16


def unit(values: Array) -> Array:
    """Each sample scaled to length 1. One that is empty or not finite comes out as zeros."""
    flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(np.vecdot(flat, flat).real)
        scaled = flat * scale[:, None]
    scaled[~(np.isfinite(scale) & (scale > 0))] = 0
    return scaled.reshape(values.shape)


def principal(rows: Array, count: int) -> tuple[Array, Array]:
    """The strongest directions (columns, count) of real or complex rows, and their shares of the energy."""
    count = min(count, *rows.shape)
    sketch = (
        np.random.default_rng(0).normal(size=(rows.shape[1], count + SPARE_DIRECTIONS)).astype(rows.dtype)
    )
    for _ in range(3):
        sketch = np.linalg.qr(((rows @ sketch).conj().T @ rows).conj().T)[0]
    seen = (rows @ sketch).astype(np.result_type(rows, float))
    energies, axes = np.linalg.eigh(seen.conj().T @ seen)
    directions = sketch @ axes[:, ::-1][:, :count]
    # Their phases are free. Hosts that train together must choose the same.
    directions *= np.sign(directions.sum(axis=0) + TINY).conj()
    return directions.astype(rows.dtype), energies[::-1][:count].clip(0) / (squared(rows).sum() or 1)


def as_pairs(values: Array) -> Array:
    """float32, with each complex number as its real and imaginary part in turn. Real values stay single."""
    kind = np.complex64 if np.iscomplexobj(values) else np.float32
    return np.ascontiguousarray(values, kind).view(np.float32)


def is_usable(csi: Array) -> Array:
    """Which samples are finite and not empty."""
    return np.asarray(np.isfinite(csi).all(axis=(1, 2)) & csi.any(axis=(1, 2)))
