"""The ways in which a table can differ grossly from its rig file, and the cure for each."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...common.arrays import XY, Array
from ..rig_file import TableEntry

AXES = "xy"
STEP_SETTINGS = ("$100", "$101")


@dataclass(frozen=True)
class Mistake:
    """Each axis is scaled and perhaps reversed; then the two are perhaps exchanged."""

    scales: XY = (1, 1)
    signs: XY = (1, 1)
    exchanged: bool = False
    in_place: bool = False  # the table covers the ground that was stated, so its home is another corner

    @property
    def turn(self) -> Array:
        return np.diag(self.signs)[:: -1 if self.exchanged else 1]

    @property
    def matrix(self) -> Array:
        return self.turn * self.scales

    @property
    def turned(self) -> bool:
        return self.exchanged or self.signs != (1, 1)

    @property
    def faults(self) -> int:
        """How many things would have to be wrong at once."""
        return (min(self.signs) < 0) + self.exchanged + len(set(self.scales) - {1})

    def home_mm(self, entry: TableEntry) -> Array:
        """Where its home is, in the rig file's table coordinates."""
        return (self.turn.sum(1) < 0) * np.array(entry.travel_mm) * self.in_place

    def describe(self) -> str:
        parts = ["its x and y axes are exchanged"] * self.exchanged
        if mirrored := _axes(self.signs, -1):
            parts.append(_they(mirrored, "is mirrored", "are mirrored"))
        for scale, how_far in (0.5, "half"), (2, "twice"):
            if axes := _axes(self.scales, scale):
                parts.append(f"{_they(axes, 'moves', 'move')} {how_far} as far as told")
        return ", and ".join(parts)

    def cure(self, entry: TableEntry) -> str:
        cures: list[str] = []
        for scale, change in (0.5, "double"), (2, "halve"):
            if axes := _axes(self.scales, scale):
                settings = " and ".join(STEP_SETTINGS[axis] for axis in axes)
                also = ", and steps_per_mm in the rig file" if entry.steps_per_mm else ""
                steps = f"{change} the board's steps per mm ({settings}{also})"
                cures.append(f"correct the microstep jumpers, or else {steps}")
        if self.turned:
            x_axis = (entry.matrix @ self.turn)[:, 0]
            keys = [
                f"rotation_deg = {round(math.degrees(math.atan2(x_axis[1] + 0.0, x_axis[0])), 1) + 0.0:g}",
                f"mirrored = {str(entry.mirrored != (np.linalg.det(self.turn) < 0)).lower()}",
            ]
            if self.in_place:
                keys.append(f"origin_mm = {entry.to_room(self.home_mm(entry)).round().astype(int).tolist()}")
            cures.append(f"set {', '.join(keys[:-1])} and {keys[-1]} for it in the rig file")
        return ", and ".join(cures)


def _axes(values: XY, wanted: float) -> list[int]:
    return [axis for axis, value in enumerate(values) if value == wanted]


def _they(axes: list[int], of_one: str, of_both: str) -> str:
    return f"its {AXES[axes[0]]} axis {of_one}" if len(axes) == 1 else f"both its axes {of_both}"


_SCALES, _SIGNS = list(product((1, 0.5, 2), (1, 0.5, 2))), list(product((1, -1), (1, -1)))
# The first is none at all.
MISTAKES = [Mistake(*each) for each in product(_SCALES, _SIGNS, (False, True))] + [
    Mistake((1, 1), signs, exchanged, in_place=True) for signs in _SIGNS[1:] for exchanged in (False, True)
]
