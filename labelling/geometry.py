"""Where tables and antennas stand in the room: right-handed, z up, in mm."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..common.arrays import XY, Array, Place
from ..common.errors import InputError
from ..common.settings import LocalPath, Settings

MAX_ANTENNAS = 4096
Scale = Annotated[float, Field(ge=0.8, le=1.25)]


def rotation(angle_deg: float | Array) -> Array:
    """(...) to (..., 2, 2)."""
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2).round(15)


def arc_mm_per_deg(radius_mm: float) -> float:
    """A degree counts as a mm at least, or an antenna on a turntable's axis could point anywhere."""
    return max(math.radians(radius_mm), 1)


class Placement(Settings):
    """From table to room: scale, skew, mirror y, turn counter-clockwise, add the origin."""

    origin_mm: tuple[float, float, float]
    rotation_deg: float = 0
    mirrored: bool = False
    # True mm per commanded mm along x and y, and perhaps z.
    scale: tuple[Scale, ...] = Field(default=(1, 1), min_length=2, max_length=3)
    skew_deg: float = Field(default=0, ge=-10, le=10)  # how far the y axis leans towards +x
    z_homes_at: Literal["top", "bottom"] | None = None  # z counts from there; else the board says
    arm_mm: float = Field(default=0, ge=0, le=10_000)  # from a turntable's axis to the antenna
    arm_deg: float = 0  # where that arm points at home, counter-clockwise from the table's x axis
    clockwise: bool = False  # a turntable's angle grows that way, seen from above
    survey_accuracy_mm: float | None = Field(default=None, ge=0)
    residual_mm: float = Field(default=0, ge=0)  # RMS of the calibration's fit
    backlash_mm: float = Field(default=0, ge=0, le=10)

    @property
    def one_sided(self) -> bool:
        """Whether its backlash is worth approaching every point from one side."""
        return self.backlash_mm >= 0.1

    @property
    def relative_mm(self) -> float:
        """A label's uncertainty among the table's others: the backlash left in, and the fit's residual."""
        return math.hypot(self.backlash_mm * (0.2 if self.one_sided else 1), 2 * self.residual_mm)

    @property
    def absolute_mm(self) -> float | None:
        """A label's uncertainty in the room; None if the table was never surveyed."""
        if self.survey_accuracy_mm is None:
            return None
        return math.hypot(self.survey_accuracy_mm, 2 * self.residual_mm, self.backlash_mm)

    @property
    def matrix(self) -> Array:
        skew = np.radians(self.skew_deg)
        lean = np.array([[1, np.sin(skew)], [0, np.cos(skew)]])
        flip = np.diag([1, -1 if self.mirrored else 1])
        return rotation(self.rotation_deg) @ flip @ lean @ np.diag(self.scale[:2])

    @property
    def rise(self) -> float:
        """The mm by which a gantry's carriage rises in the room for each mm of its own z."""
        return (*self.scale, 1)[2] * (-1 if self.z_homes_at == "top" else 1)

    def heading_deg(self, turned_deg: Array) -> Array:
        """Where the carriage's x axis, and so a turntable's arm, points: from the room's x towards its y."""
        return self.rotation_deg + self.arm_deg + (-turned_deg if self.clockwise else turned_deg)

    def to_room(self, table_mm: Array) -> Array:
        """(..., 2) on the table to (..., 3) in the room."""
        return table_mm @ np.vstack([self.matrix, [0, 0]]).T + self.origin_mm

    def outline_mm(self, travel_mm: Place, travel_deg: float | None = None) -> tuple[XY, ...]:
        """A polygon round all that the antenna can reach, seen from above.

        Without a turntable it has four corners: home, along x, opposite, along y. A rail's has no width. A
        turntable's is the arm's path from home, there and back unless it closes.
        """
        corners_mm = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (*travel_mm, 0, 0)[:2]
        outline_mm = self.to_room(corners_mm)[:, :2]
        if travel_deg and self.arm_mm:
            swept_deg = min(travel_deg, 360)
            turns_deg = np.linspace(0, swept_deg, math.ceil(swept_deg / 5) + 1)
            arms_mm = rotation(self.heading_deg(turns_deg))[..., 0] * self.arm_mm
            if travel_mm:
                from scipy.spatial import ConvexHull

                reach_mm = (outline_mm[:, None] + arms_mm).reshape(-1, 2)
                outline_mm = reach_mm[ConvexHull(reach_mm).vertices]
            else:
                back_mm = arms_mm[-2:0:-1] if swept_deg < 360 else arms_mm[:0]
                outline_mm = outline_mm[0] + np.vstack([arms_mm, back_mm])
        return tuple((x, y) for x, y in outline_mm.tolist())


class AntennaArray(Settings):
    """A rig file's `[array]`. Unturned, it faces +y, with antenna 0 in the top row at the lowest x."""

    kind: Literal["ura", "ula", "custom"] = "ura"
    rows: int | None = Field(default=None, ge=1)
    columns: int | None = Field(default=None, ge=1)
    spacing_mm: float = Field(default=70, ge=0.5)
    centre_mm: tuple[float, float, float] = (0, 0, 1000)
    rotation_deg: float = 0
    positions: LocalPath | None = None  # for "custom": x_mm, y_mm, z_mm in a CSV, or an .npy
    line_of_sight: bool = True  # if not, no table's geometry is judged by its direct path

    @property
    def shape(self) -> tuple[int, int]:
        return (1, self.columns or 64) if self.kind == "ula" else (self.rows or 8, self.columns or 8)

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        if (self.kind == "custom") != (self.positions is not None):
            raise ValueError('kind = "custom" and positions = "FILE" go together')
        if self.kind == "ula" and self.rows not in (None, 1):
            raise ValueError('a "ula" has one row; give its size as columns')
        if self.shape[0] * self.shape[1] > MAX_ANTENNAS:
            raise ValueError(f"more than the limit of {MAX_ANTENNAS} antennas")
        return self

    @cached_property
    def _listed_mm(self) -> tuple[tuple[float, ...], ...]:
        from ..common.spreadsheet import read_sheet

        assert self.positions
        if self.positions.suffix.lower() != ".npy":
            columns = ("x_mm", "y_mm", "z_mm")
            listed = read_sheet(self.positions, columns).numbers(*columns)
        else:
            try:
                listed = np.load(self.positions).astype(float)
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"{self.positions}: not a readable array of numbers: {error}") from error
        if listed.ndim != 2 or listed.shape[1] != 3 or not 0 < len(listed) <= MAX_ANTENNAS:
            raise InputError(f"{self.positions}: shaped {listed.shape}; array.positions needs (antennas, 3)")
        return tuple(map(tuple, listed.tolist()))

    def positions_mm(self) -> Array:
        """(antennas, 3) in the room."""
        if self.kind == "custom":
            return np.array(self._listed_mm)
        rows, columns = self.shape
        row, column = np.divmod(np.arange(rows * columns), columns)
        along = np.outer(column - (columns - 1) / 2, rotation(self.rotation_deg)[:, 0])
        return np.column_stack([along, (rows - 1) / 2 - row]) * self.spacing_mm + self.centre_mm
