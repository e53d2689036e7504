"""The ways in which a table can differ grossly from its rig file, and the cure for each."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np

from ...common.arrays import XY, Array
from ..rig_file import TableEntry

STEP_SETTINGS = {"x": "$100", "y": "$101", "z": "$102"}


@dataclass(frozen=True)
class Mistake:
    """Of a table's x and y: each is scaled and perhaps reversed; then the two are perhaps exchanged."""

    AXES: ClassVar[str] = "xy"
    SOUGHT: ClassVar[str] = "mirrored, exchanged, halved and doubled axes"
    RULED_OUT: ClassVar[str] = "no axis is mirrored, exchanged, halved or doubled"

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

    @property
    def like_an_echo(self) -> bool:
        """Whether a wall behind the table would send back such a wave."""
        return self.signs == (-1, -1)

    def home_mm(self, entry: TableEntry) -> Array:
        """Where its home is, in the coordinates that the rig file gives the part."""
        travel_mm = dict(zip(entry.axes, entry.travel, strict=True))
        lengths_mm = np.array([travel_mm.get(axis, 0) for axis in self.AXES])
        return (self.turn.sum(1) < 0) * lengths_mm * self.in_place

    def describe(self) -> str:
        parts = self._describe_turn()
        for scale, how_far in (0.5, "half"), (2, "twice"):
            if axes := self._axes(self.scales, scale):
                parts.append(f"{_they(axes, 'moves', 'move')} {how_far} as far as told")
        return ", and ".join(parts)

    def cure(self, entry: TableEntry) -> str:
        cures: list[str] = []
        for scale, change in (0.5, "double"), (2, "halve"):
            if axes := self._axes(self.scales, scale):
                settings = " and ".join(STEP_SETTINGS[axis] for axis in axes)
                also = ", and steps_per_mm in the rig file" if entry.steps_per_mm else ""
                steps = f"{change} the board's steps per mm ({settings}{also})"
                cures.append(f"correct the microstep jumpers, or else {steps}")
        if self.turned:
            cures.append(self._cure_turn(entry))
        return ", and ".join(cures)

    def _cure_turn(self, entry: TableEntry) -> str:
        return _set(self._keys(entry) + [self._origin_key(entry)] * self.in_place)

    def _origin_key(self, entry: TableEntry) -> str:
        return f"origin_mm = {self._true_origin_mm(entry).round().astype(int).tolist()}"

    def _describe_turn(self) -> list[str]:
        parts = ["its x and y axes are exchanged"] * self.exchanged
        if mirrored := self._axes(self.signs, -1):
            parts.append(_they(mirrored, "is mirrored", "are mirrored"))
        return parts

    def _keys(self, entry: TableEntry) -> list[str]:
        mirrored = entry.mirrored != (np.linalg.det(self.turn) < 0)
        return [
            f"rotation_deg = {_degrees(entry.matrix @ self.turn):g}",
            f"mirrored = {str(mirrored).lower()}",
        ]

    def _true_origin_mm(self, entry: TableEntry) -> Array:
        return entry.to_room(self.home_mm(entry))

    def _axes(self, values: XY, wanted: float) -> list[str]:
        return [axis for axis, value in zip(self.AXES, values, strict=True) if value == wanted]


class _OneAxisMistake(Mistake):
    def _cure_turn(self, entry: TableEntry) -> str:
        """The radio can hardly tell which end origin_mm gives, so a person must."""
        if self.exchanged:
            return _set(self._keys(entry))
        origin = replace(self, in_place=True)._origin_key(entry)
        return f"{_set(self._keys(entry))}; if origin_mm gives the end that is far from home, also {origin}"


class RailMistake(_OneAxisMistake):
    """A rail has no y to mirror, so it can only be turned."""

    SOUGHT = "a rail that is turned round, halved or doubled"
    RULED_OUT = "its rail runs the way that the rig file says, and is not halved or doubled"

    @property
    def faults(self) -> int:
        return self.turned + self.exchanged + (self.scales[0] != 1)

    def _describe_turn(self) -> list[str]:
        way = "across the direction that the rig file gives" if self.exchanged else "the other way"
        return [f"its rail runs {way}"] * self.turned

    def _keys(self, entry: TableEntry) -> list[str]:
        return super()._keys(entry)[:1]


class HeightMistake(_OneAxisMistake):
    """Of a gantry's z, which is tested beside its x."""

    AXES = "xz"
    SOUGHT = "a wrong z_homes_at"
    RULED_OUT = "its z axis is not mirrored, halved or doubled"

    @property
    def like_an_echo(self) -> bool:
        """From the floor."""
        return self.turned

    def _describe_turn(self) -> list[str]:
        return ["its z axis is mirrored, as it homes at the other end"] * self.turned

    def _keys(self, entry: TableEntry) -> list[str]:
        return [f'z_homes_at = "{"bottom" if entry.z_homes_at == "top" else "top"}"']

    def _true_origin_mm(self, entry: TableEntry) -> Array:
        return np.add(entry.origin_mm, (0, 0, entry.rise * self.home_mm(entry)[1]))


class TurnMistake(Mistake):
    """Of a turntable, in the x and y of its arm's tip: x is where the arm points at home."""

    SOUGHT = "a turntable that turns the other way or has a wrong arm"
    RULED_OUT = "its turntable turns the way that the rig file says, and its arm is not half or twice as long"

    @property
    def reversed(self) -> bool:
        return bool(np.linalg.det(self.turn) < 0)

    @property
    def faults(self) -> int:
        return self.reversed + bool(_degrees(self.turn)) + self.exchanged + (self.scales[0] != 1)

    def describe(self) -> str:
        parts = ["its turntable turns the other way"] * self.reversed
        if off_deg := abs(_degrees(self.turn)):
            parts.append(f"at home its arm points about {off_deg:g} degrees from where the rig file says")
        if self.scales[0] != 1:
            parts.append(
                f"its antenna swings about {'half' if self.scales[0] < 1 else 'twice'} as far as told"
            )
        return ", and ".join(parts)

    def cure(self, entry: TableEntry) -> str:
        keys = [f"clockwise = {str(not entry.clockwise).lower()}"] * self.reversed
        if off_deg := _degrees(self.turn) * (-1 if entry.clockwise else 1):
            keys.append(f"arm_deg = {(entry.arm_deg + off_deg) % 360:g}")
        cures = [_set(keys)] if keys else []
        if self.scales[0] != 1:
            cures.append(
                f"measure from the axis to the antenna and set arm_mm, which would be about "
                f"{entry.arm_mm * self.scales[0]:g}; if it is right, correct the board's steps per degree"
            )
        return ", and ".join(cures)


def _degrees(matrix: Array) -> float:
    """Where it turns the x axis to."""
    return round(math.degrees(math.atan2(matrix[1, 0] + 0.0, matrix[0, 0])), 1) + 0.0


def _set(keys: list[str]) -> str:
    return f"set {' and '.join(filter(None, (', '.join(keys[:-1]), keys[-1])))} for it in the rig file"


def _they(axes: list[str], of_one: str, of_both: str) -> str:
    return f"its {axes[0]} axis {of_one}" if len(axes) == 1 else f"both its axes {of_both}"


_SCALES, _SIGNS = (1, 0.5, 2), list(product((1, -1), (1, -1)))
_TURNS = list(product(_SIGNS, (False, True)))
_QUARTER_TURNS = ((1, 1), False), ((-1, -1), False), ((1, -1), True), ((-1, 1), True)
# The first of each is none at all.
MISTAKES = [Mistake(scales, *turn) for scales in product(_SCALES, _SCALES) for turn in _TURNS] + [
    Mistake((1, 1), *turn, in_place=True) for turn in _TURNS[2:]
]
RAIL_MISTAKES = [RailMistake((scale, 1), *turn) for scale in _SCALES for turn in _QUARTER_TURNS] + [
    RailMistake(signs=(-1, -1), in_place=True)
]
HEIGHT_MISTAKES = [HeightMistake((1, scale), (1, sign)) for scale in _SCALES for sign in (1, -1)] + [
    HeightMistake(signs=(1, -1), in_place=True)
]
TURN_MISTAKES = [TurnMistake((scale, scale), *turn) for scale in _SCALES for turn in _TURNS]
