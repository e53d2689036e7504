"""Kriging: the best weighted sum of samples for a place between them, given how alike two places are.

The channel map and the default model both fill gaps this way. Distances are in wavelengths.
"""

from typing import Any

import numpy as np
import scipy.linalg

from ...common.arrays import Array
from .local_fit import SMOOTHNESS

linalg: Any = scipy.linalg  # unlike NumPy's, it keeps single precision


def likeness(distances: Array) -> Array:
    """The correlation of a channel at two places, when waves leave in all directions."""
    return np.sinc(2 * distances)


def likeness_of_shapes(distances: Array) -> Array:
    """The same for what is left of a channel without its phase: the local fit's bump, on a steady mean."""
    return (1 + np.exp(-((distances / SMOOTHNESS) ** 2) / 2)) / 2


def coherent_gains(features: Array, precision: Array) -> Array:
    """Undoes each sample's own phase and gain: the phases are those that make the field smoothest."""
    roughness = precision * (features.conj() @ features.T)
    smoothest = linalg.eigh(roughness, subset_by_index=[0, 0], check_finite=False)[1][:, 0]
    return np.exp(1j * np.angle(smoothest * smoothest[0].conj()))
