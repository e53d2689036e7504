"""Where the twin's tables really stand. The arithmetic is its own, so that it can catch the labeller's."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arrays import XY, Array

BEAM_BELOW_ANTENNA_MM = 250.0


@dataclass(frozen=True)
class Stand:
    origin_mm: tuple[float, float, float]
    travel_mm: XY = (1250, 1250)
    rotation_deg: float = 0
    mirrored: bool = False
    scale: XY = (1, 1)
    skew_deg: float = 0

    def axes(self) -> tuple[complex, complex]:
        """Where one mm along each of the table's axes leads, as x + jy in the room."""
        x_bearing = math.radians(self.rotation_deg)
        y_bearing = x_bearing + math.radians(90 - self.skew_deg) * (-1 if self.mirrored else 1)
        return cmath.rect(self.scale[0], x_bearing), cmath.rect(self.scale[1], y_bearing)


class TablePlacement:
    def __init__(self, stands: Sequence[Stand]) -> None:
        self._origins = np.array([stand.origin_mm for stand in stands], float)
        self._axes = np.array([[(a.real, a.imag, 0) for a in stand.axes()] for stand in stands])
        self._travel = np.array([stand.travel_mm for stand in stands], float)

    def users_mm(self, carriages_mm: Array) -> Array:
        """(tables, 2) on the tables to (tables, 3) in the room."""
        return self._origins + (carriages_mm[:, :, None] * self._axes).sum(1)

    def gantries_mm(self, carriages_mm: Array) -> Array:
        """(tables, 2, 3): the antenna on each carriage, and the middle of the beam, which moves along y."""
        beams = self.users_mm(np.column_stack([self._travel[:, 0] / 2, carriages_mm[:, 1]]))
        beams[:, 2] -= BEAM_BELOW_ANTENNA_MM
        return np.stack([self.users_mm(carriages_mm), beams], axis=1)

    def corners_mm(self) -> Array:
        return np.vstack([self.users_mm(self._travel * corner) for corner in np.ndindex(2, 2)])
