"""How strongly a user's antenna sends each way. Its frame has x where it faces, y to its left and z up."""

from typing import Literal

import numpy as np

from ....common.arrays import Array

PatternName = Literal["isotropic", "dipole", "whip", "patch"]
BACK_LOBE = 0.3  # of a patch, in amplitude
CROSS_POLAR = 0.15  # what still arrives in a null
WHIP_RIPPLE = 0.05  # in amplitude: its cable and its mast make it a little uneven all round


def patch_gain(cosines: Array) -> Array:
    """By the angle from where it faces."""
    return BACK_LOBE + (1 - BACK_LOBE) * ((1 + cosines) / 2) ** 2


class Pattern:
    """Of users at `orientations`, (users, 4) quaternions. The station's antennas are polarised upright."""

    def __init__(self, name: PatternName, orientations: Array) -> None:
        self._name = name
        x, y, z, w = orientations.T.astype(np.float32)
        self._ahead = np.array([1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)])
        self._up = np.array([2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)])

    def gains(self, rays: Array) -> Array:
        """Amplitudes (users, ...) along `rays` (3, users, ...), which leave the users and have any length."""
        ways = rays / np.sqrt(np.sum(rays**2, axis=0) + 1e-6)
        ahead, up = (np.einsum("iu,iu...->u...", axis, ways) for axis in (self._ahead, self._up))
        upright = self._up[2].reshape(-1, *[1] * (up.ndim - 1))
        polarised = (upright - up * ways[2]) / np.sqrt(np.maximum(1 - ways[2] ** 2, 1e-4))
        gains = CROSS_POLAR + (1 - CROSS_POLAR) * polarised
        if self._name == "whip":
            return gains * (1 + WHIP_RIPPLE * (ahead + 2 * ahead**2 - 1))
        return gains * patch_gain(ahead) if self._name == "patch" else gains
