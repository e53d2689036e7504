"""What an upright screen leaves of a ray, by Fresnel diffraction round its sides and over its top.

Points are (3, ...) arrays in mm and broadcast against each other.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ....common.arrays import XY, Array

PERSON_WIDTH_MM = 420.0
PERSON_HEIGHT_MM = 1800.0
_REACH = 16.0  # of the table, in the Fresnel parameter
_ENTRIES = 2**16


@cache
def _fresnel_table() -> Array:
    """The share of the field that passes below v: 0 far to one side, 1 far to the other."""
    step = _REACH / (_ENTRIES // 2)
    v = (np.arange(_ENTRIES // 2) + 0.5) * step
    rising = np.exp(-0.5j * np.pi * v**2) * step * (1 + 1j) / 2
    half = np.cumsum(rising) - rising / 2
    half = 0.5 + (half - 0.5) * np.clip(2 - 2 * v / v[-1], 0, 1)  # the ripple fades out by the table's end
    return (0.5 + np.concatenate([-half[::-1], half])).astype(np.complex64)


def _below(v: Array) -> Array:
    index = np.clip(v * (_ENTRIES / 2 / _REACH) + _ENTRIES / 2, 0, _ENTRIES - 1)
    return _fresnel_table().take(index.astype(np.intp))


def _past_screen(
    share: Array, sides_mm: tuple[Array, Array], top_mm: Array, length_mm: Array, wavelength_mm: float
) -> Array:
    """The screen stands at `share` of the ray's length; its edges are given as distances from the ray."""
    between = share * (1 - share)
    per_mm = np.sqrt(2 / wavelength_mm / np.maximum(between * length_mm, 1e-3))
    covered = (_below(sides_mm[1] * per_mm) - _below(sides_mm[0] * per_mm)) * _below(top_mm * per_mm)
    return 1 - covered * (between > 0)


@dataclass(frozen=True)
class Person:
    """A screen that always stands square to the ray."""

    position_mm: XY

    def passed(self, start: Array, end: Array, wavelength_mm: float) -> Array:
        x, y, z = end - start
        to_x, to_y = self.position_mm[0] - start[0], self.position_mm[1] - start[1]
        ground = np.maximum(x * x + y * y, 1)
        share = (to_x * x + to_y * y) / ground
        aside = (to_x * y - to_y * x) / np.sqrt(ground)
        sides = (aside - PERSON_WIDTH_MM / 2, aside + PERSON_WIDTH_MM / 2)
        top = PERSON_HEIGHT_MM - start[2] - share * z
        return _past_screen(share, sides, top, np.sqrt(ground + z * z), wavelength_mm)


@dataclass(frozen=True)
class Plate:
    """A metal blocker that stands on the floor."""

    centre_mm: XY
    normal: XY
    width_mm: float
    top_mm: float

    def passed(self, start: Array, end: Array, wavelength_mm: float) -> Array:
        x, y, z = end - start
        to_x, to_y = self.centre_mm[0] - start[0], self.centre_mm[1] - start[1]
        normal_x, normal_y = self.normal
        ahead = x * normal_x + y * normal_y
        share = (to_x * normal_x + to_y * normal_y) / np.where(np.abs(ahead) < 1e-3, 1e-3, ahead)
        aside = (to_x - share * x) * normal_y - (to_y - share * y) * normal_x
        length = np.sqrt(x * x + y * y + z * z + 1e-6)
        slant = np.abs(ahead) / length
        sides = ((aside - self.width_mm / 2) * slant, (aside + self.width_mm / 2) * slant)
        return _past_screen(share, sides, self.top_mm - start[2] - share * z, length, wavelength_mm)

    def mirror(self, points: Array) -> Array:
        """(3, points) as they appear in the plate."""
        normal, centre = np.array([*self.normal, 0])[:, None], np.array([*self.centre_mm, 0])[:, None]
        return (points - 2 * normal * (normal * (points - centre)).sum(0)).astype(points.dtype)


Obstacle = Person | Plate
