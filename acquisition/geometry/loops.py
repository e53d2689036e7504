"""The ways along which a table is tested. Each ends where it began.

`places_mm` is what the table is told. The rest is in the two coordinates of the part that is tested.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array
from ...labelling.geometry import rotation
from ..stage import X, Y

STEPS = 8  # along each side
STRETCH = 1.5  # a line counts as a rectangle whose sides are so many times shorter
SECTOR_DEG = 120  # over which a directional antenna's direct path stays strong
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])


@dataclass(frozen=True)
class Loop:
    """A rectangle on two axes. On one it is a line, whose way back stops between the stops of the way out."""

    low_mm: Array  # a place
    lengths_mm: Array  # along each of `axes`
    steps: int = STEPS
    axes: tuple[int, ...] = (X, Y)

    @property
    def is_line(self) -> bool:
        return len(self.axes) == 1

    @property
    def places_mm(self) -> Array:
        """(4 * steps + 1, width): along the first axis first, and back to the start."""
        along = np.arange(4 * self.steps + 1) / self.steps
        if self.is_line:
            shares = np.where(along <= 2, along, (4 - along + 0.5 / self.steps) * (along < 4))[:, None] / 2
        else:
            shares = np.column_stack([np.interp(along, range(5), CORNERS[:, axis]) for axis in range(2)])
        places_mm = np.tile(self.low_mm.astype(float), (len(along), 1))
        places_mm[:, self.axes] += shares * self.lengths_mm
        return places_mm

    @property
    def centre_mm(self) -> Array:
        """(2,)."""
        return self.directions @ (self.low_mm[list(self.axes)] + self.lengths_mm / 2)

    @property
    def directions(self) -> Array:
        """(2, slopes): those along which a wave's slopes show."""
        return np.eye(2, len(self.axes))

    @property
    def points_mm(self) -> Array:
        """(4 * steps, slopes): the stops, from the centre along `directions`."""
        return self.places_mm[:-1, self.axes] - self.centre_mm @ self.directions

    @property
    def sides_mm(self) -> Array:
        """(slopes,): the extent of `points_mm`."""
        return self.lengths_mm

    @property
    def size_mm(self) -> float:
        """The longest side of the rectangle that it counts as."""
        return float(self.sides_mm.max()) / (STRETCH if self.is_line else 1)

    @property
    def spacing_mm(self) -> Array:
        """Between neighbouring stops, along each axis."""
        return self.lengths_mm / self.steps / (4 if self.is_line else 1)

    @property
    def runs(self) -> list[tuple[list[int], float]]:
        """For each axis: the stops from which `steps` even steps go straight along it, and their length."""
        steps, steps_mm = self.steps, (self.lengths_mm / self.steps).tolist()
        if self.is_line:
            return [([0, steps, 2 * steps + 1, 3 * steps - 1], steps_mm[0] / 2)]
        return [([axis * steps, (axis + 2) * steps], step_mm) for axis, step_mm in enumerate(steps_mm)]

    def bending_mm(self) -> Array:
        """(slopes,): the error of a slope times the distance to the antennas, as a wave is not quite flat."""
        return np.zeros(len(self.axes))  # symmetry cancels it


@dataclass(frozen=True)
class Arc(Loop):
    """A line along a turntable's angle. Its slopes are along the chord, and across it."""

    radius_mm: float = 0
    mm_per_deg: float = 1

    @property
    def centre_mm(self) -> Array:
        return self._tips_mm.mean(0)

    @property
    def directions(self) -> Array:
        return rotation(float(self.low_mm[self.axes[0]] + self.lengths_mm[0] / 2) / self.mm_per_deg + 90)

    @property
    def points_mm(self) -> Array:
        return (self._tips_mm - self.centre_mm) @ self.directions

    @property
    def sides_mm(self) -> Array:
        return np.ptp(self.points_mm, axis=0)

    @property
    def spacing_mm(self) -> Array:
        return np.full(2, np.linalg.norm(self._tips_mm[1] - self._tips_mm[0]) / 2)

    @property
    def runs(self) -> list[tuple[list[int], float]]:
        """None: an antenna's pattern turns with it, and may change the power faster than any echo."""
        return []

    def bending_mm(self) -> Array:
        points_mm = self.points_mm
        return np.abs(np.linalg.lstsq(points_mm, points_mm**2 / 2)[0]).sum(1)

    def pattern(self, powers: Array) -> Array:
        """A directional antenna's amplitude at each stop: the smooth part of the power there."""
        angles_rad = np.radians(self.places_mm[:, self.axes[0]] / self.mm_per_deg)
        design = np.column_stack([np.ones(len(powers)), np.cos(angles_rad), np.sin(angles_rad)])
        return np.exp(design @ np.linalg.lstsq(design, np.log(powers + 1e-9))[0] / 2)

    def loudest_sector(self, powers: Array) -> "Arc | None":
        """Where a directional antenna faces the array, by the power at each stop. None in a short arc."""
        length_mm, angles_mm = SECTOR_DEG * self.mm_per_deg, self.places_mm[:, self.axes[0]]
        if self.lengths_mm[0] < 1.4 * length_mm:
            return None
        first_mm = float(angles_mm.min())
        starts_mm: Array = np.linspace(first_mm, float(angles_mm.max()) - length_mm, 4 * STEPS)[:, None]
        inside = (angles_mm >= starts_mm) & (angles_mm <= starts_mm + length_mm)
        low_mm = self.low_mm.copy()
        low_mm[self.axes[0]] = starts_mm[(inside @ powers / inside.sum(1)).argmax(), 0]
        return replace(self, low_mm=low_mm, lengths_mm=np.array([length_mm - 1e-6]))

    @property
    def _tips_mm(self) -> Array:
        return rotation(self.places_mm[:-1, self.axes[0]] / self.mm_per_deg)[..., 0] * self.radius_mm
