"""A table's axes as the engine counts them, and where a place on them lies in the room.

Inside the engine a *place* has the columns x, y, z and angle, cut to the rig's `width`: 2, 3 with a gantry,
4 with a turntable. An axis that a table lacks has no travel, and stays 0. The angle is counted in mm of arc
at the user who is furthest from the axis, so that one tolerance and one way of finding slips serve all axes.
Files, drivers and people have a table's *own* numbers instead: one for each of its axes, in mm or degrees.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Place
from ..labelling.geometry import arc_mm_per_deg, rotation
from ..rig.motion import move_time_s
from ..rig.table import AXES
from .rig_file import RigFile, TableEntry

X, Y, Z, ANGLE = range(len(AXES))


@dataclass(frozen=True)
class Stage:
    entry: TableEntry
    width: int
    radius_mm: float = 0  # from a turntable's axis to the furthest antenna on it

    @classmethod
    def alone(cls, table: TableEntry) -> "Stage":
        """As if the rig had no other table, and no further user."""
        return cls(table, _width(table), table.arm_mm * bool(table.travel_deg))

    @cached_property
    def mm_per_deg(self) -> float:
        return arc_mm_per_deg(self.radius_mm)

    @cached_property
    def axes(self) -> list[int]:
        """The columns of a place that it moves in."""
        return [AXES.index(name) for name in self.entry.axes]

    @cached_property
    def counts_alike(self) -> bool:
        """Whether its own numbers are its places, so that a stop need not pay for converting them."""
        return len(self.entry.travel_mm) == self.width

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
        own = np.asarray(place_mm, float)[..., self.axes] / self._mm_per_unit
        if ANGLE in self.axes:  # or the end of the travel could come back as a little past it
            own[..., -1] = own[..., -1].round(9)
        return own

    def named(self, place_mm: ArrayLike) -> str:
        """For people, such as "(10, 20.5) mm and 90 degrees"."""
        own, linear = [f"{number:g}" for number in self.own(place_mm).round(3)], len(self.entry.travel_mm)
        parts = [f"({', '.join(own[:linear])}) mm"] * bool(linear)
        return " and ".join(parts + [f"{angle} degrees" for angle in own[linear:]])

    def move_s(self, steps_mm: ArrayLike) -> Array:
        """Of straight moves by (..., width), at the rig file's speeds."""
        entry, steps_mm = self.entry, np.abs(steps_mm)
        times_s = move_time_s(steps_mm[..., :Z].max(-1), entry.speed_mm_s, entry.acceleration_mm_s2)
        limits = {
            Z: (
                entry.z_speed_mm_s or entry.speed_mm_s,
                entry.z_acceleration_mm_s2 or entry.acceleration_mm_s2,
            ),
            ANGLE: (entry.speed_deg_s * self.mm_per_deg, entry.acceleration_deg_s2 * self.mm_per_deg),
        }
        for axis in limits.keys() & self.axes:
            times_s = np.maximum(times_s, move_time_s(steps_mm[..., axis], *limits[axis]))
        return times_s

    def heading_deg(self, place_mm: Array) -> Array:
        """Where the carriage's x axis, and so a turntable's arm, points: from the room's x towards its y."""
        turned_deg = place_mm[..., ANGLE] / self.mm_per_deg if ANGLE in self.axes else 0 * place_mm[..., X]
        return self.entry.heading_deg(turned_deg)

    def to_room(self, place_mm: Array, offset_mm: Place | None = None) -> Array:
        """(..., width) to (..., 3), for its own user or for one at `offset_mm` along the carriage's axes."""
        entry = self.entry
        room_mm = entry.to_room(place_mm[..., :Z])
        if Z in self.axes:
            room_mm[..., 2] += place_mm[..., Z] * entry.rise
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
    width = max(map(_width, rig.tables), default=2)
    return tuple(
        Stage(table, width, rig.radius_mm(index) if table.travel_deg else 0)
        for index, table in enumerate(rig.tables)
    )


def stage_named(rig: RigFile, name: str) -> Stage:
    return stages(rig)[rig.tables.index(rig.table_named(name))]


def _width(table: TableEntry) -> int:
    return max(2, AXES.index(table.axes[-1]) + 1)
