"""A table is tested part by part: x and y or its rail, then its height, then its turntable.

Each part moves the antenna in one plane of the room, in which it has two coordinates. A turntable's are the
x and y of the arm's tip. So one that turns the other way is mirrored, and a wrong arm is a wrong scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.geometry import rotation
from ..stage import ANGLE, Stage, X, Y, Z
from .loops import Arc, Loop
from .mistakes import HEIGHT_MISTAKES, MISTAKES, RAIL_MISTAKES, TURN_MISTAKES, Mistake

PLANE = (X, Y)


@dataclass(frozen=True)
class Part:
    stage: Stage
    axes: tuple[int, ...]  # the columns of a place in which its loops move
    table_frame: Array  # (3, 2): from its coordinates to the room
    mistakes: Sequence[Mistake]  # the first is none at all
    name: str = ""  # for a message, if the table has other parts

    @property
    def turns(self) -> bool:
        return ANGLE in self.axes

    @property
    def origin_mm(self) -> Array:
        """Of the user. Where the station rides instead, it is as if the user moved the other way."""
        return np.array(self.stage.entry.user_at_mm or self.stage.entry.origin_mm)

    @property
    def frame(self) -> Array:
        return self._sense * self.table_frame

    @property
    def _sense(self) -> int:
        return -1 if self.stage.entry.user_at_mm else 1

    def loop(self, low_mm: Array, lengths_mm: Array) -> Loop:
        if not self.turns:
            return Loop(low_mm, lengths_mm, axes=self.axes)
        arm_mm, mm_per_deg = self.stage.entry.arm_mm, self.stage.mm_per_deg
        return Arc(low_mm, lengths_mm, axes=self.axes, radius_mm=arm_mm, mm_per_deg=mm_per_deg)

    def aside_mm(self, loop: Loop) -> Array:
        """(3,): how far from the origin the table's other axes have put this loop's plane."""
        place_mm = loop.low_mm.copy()
        place_mm[list(self.axes)] = 0
        room_mm = self.stage.to_room(place_mm, (0, 0, 0) if self.turns else None)
        return self._sense * (room_mm - self.stage.entry.origin_mm)

    def user_mm(self, loop: Loop) -> Array:
        """In the room, at the loop's centre."""
        return self.origin_mm + self.aside_mm(loop) + self.frame @ loop.centre_mm


def parts_of(stage: Stage) -> list[Part]:
    entry, parts = stage.entry, list[Part]()
    floor = np.vstack([entry.matrix, [0, 0]])
    if Y in stage.axes:
        parts.append(Part(stage, PLANE, floor, MISTAKES))
    elif X in stage.axes:
        parts.append(Part(stage, (X,), floor, RAIL_MISTAKES))
    if Z in stage.axes:
        upright = np.column_stack([floor[:, 0], [0, 0, entry.rise]])
        parts.append(Part(stage, (X, Z), upright, HEIGHT_MISTAKES, "its z axis"))
    if ANGLE in stage.axes:
        platter = rotation(entry.heading_deg(np.zeros(()))) * (1, -1 if entry.clockwise else 1)
        name = "its turntable" * bool(parts)
        parts.append(Part(stage, (ANGLE,), np.vstack([platter, [0, 0]]), TURN_MISTAKES, name))
    return parts


def why_untestable(part: Part) -> str | None:
    """Why no room and no radio could show this part's geometry, if so."""
    entry = part.stage.entry
    if entry.user_at_mm and ANGLE in part.stage.axes:
        return "the radio cannot test a turntable that carries the station"
    if part.turns and not entry.arm_mm:
        return "an antenna on the turntable's axis does not move, so the radio cannot show how it turns"
    return None
