"""The path straight from a user to each antenna."""

import numpy as np

from ...common.arrays import Array
from ..dsp.local_fit import LIGHT_MM_S


def direct_path_csi(users_mm: Array, antennas_mm: Array, frequencies_hz: Array) -> Array:
    """(users, antennas, subcarriers) in free space, from (users, 3) and (antennas, 3) in the room."""
    lengths_mm = np.linalg.norm(users_mm[:, None] - antennas_mm, axis=-1).clip(min=1)[..., None]
    return np.exp(-2j * np.pi * lengths_mm * frequencies_hz / LIGHT_MM_S) * lengths_mm.min() / lengths_mm
