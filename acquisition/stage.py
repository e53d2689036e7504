"""A table's axes as the engine counts them, and where a place on them lies in the room.

Inside the engine a *place* has the columns x, y, z and angle, cut to the rig's `width`: 2, 3 with a gantry,
4 with a turntable. An axis that a table lacks has no travel, and stays 0. The angle is counted in mm of arc
at the user who is furthest from the axis, so that one tolerance and one way of finding slips serve all axes.
Files, drivers and people have a table's *own* numbers instead: one for each of its axes, in mm or degrees.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Place
from ..labelling.geometry import rotation
from ..rig.table import AXES
from .rig_file import RigFile, TableEntry

X, Y, Z, ANGLE = range(len(AXES))


@dataclass(frozen=True)
class Stage:
    entry: TableEntry
    width: int
    mm_per_deg: float

    @cached_property
    def axes(self) -> list[int]:
        """The columns of a place that it moves in."""
        return [AXES.index(name) for name in self.entry.axes]

    @cached_property
    def travel_mm(self) -> Place:
        return tuple(self.place(self.entry.travel).tolist())

    @property
    def home_mm(self) -> Place:
        return (0,) * self.width

    def place(self, own: ArrayLike) -> Array:
        """(..., its axes) to (..., width)."""
        own = np.asarray(own, float)
        place_mm = np.zeros((*own.shape[:-1], self.width))
        place_mm[..., self.axes] = own * self._mm_per_unit
        return place_mm

    def own(self, place_mm: ArrayLike) -> Array:
        """(..., width) to (..., its axes)."""
        return np.asarray(place_mm, float)[..., self.axes] / self._mm_per_unit

    def heading_deg(self, place_mm: Array) -> Array:
        """Where the carriage's x axis, and so a turntable's arm, points: from the room's x towards its y."""
        turned_deg = place_mm[..., ANGLE] / self.mm_per_deg if ANGLE in self.axes else 0 * place_mm[..., X]
        return self.entry.rotation_deg + (-turned_deg if self.entry.clockwise else turned_deg)

    def to_room(self, place_mm: Array, offset_mm: Place | None = None) -> Array:
        """(..., width) to (..., 3), for its own user or for one at `offset_mm` along the carriage's axes."""
        entry = self.entry
        room_mm = entry.to_room(place_mm[..., :Z])
        if Z in self.axes:
            room_mm[..., 2] += place_mm[..., Z] * (-1 if entry.z_homes_at == "top" else 1)
        offset_mm = offset_mm or (entry.arm_mm, 0, 0)
        if any(offset_mm):
            turned = rotation(self.heading_deg(place_mm))
            room_mm[..., :2] += turned[..., 0] * offset_mm[0] + turned[..., 1] * offset_mm[1]
            room_mm[..., 2] += offset_mm[2]
        return room_mm

    @cached_property
    def _mm_per_unit(self) -> Array:
        return np.array([self.mm_per_deg if axis == ANGLE else 1 for axis in self.axes])


def stages(rig: RigFile) -> tuple[Stage, ...]:
    """One for each table."""
    width = max([2, *(AXES.index(table.axes[-1]) + 1 for table in rig.tables)])
    # A degree counts as a mm at least, or an antenna on the axis could point anywhere.
    return tuple(Stage(table, width, max(math.radians(table.arm_mm), 1)) for table in rig.tables)
