"""What the user says about a tracker's file: whose rows, on which clock, and in which frame."""

import math
from dataclasses import dataclass
from datetime import UTC, tzinfo
from pathlib import Path

from ...common.errors import InputError
from .columns import Axis
from .row_times import UNIX_S

XYZ = tuple[float, float, float]


@dataclass(frozen=True)
class TrackerOptions:
    zone: tzinfo = UTC  # of times that name none
    offset_s: float | None = None  # added to the tracker's times to give the recorder's
    start: str | None = None  # what times count from: a time, or a named moment
    clock_error_s: float | None = None  # how far the two clocks may still differ
    body: str | None = None
    unit: str | None = None  # of lengths whose file does not say
    up: Axis | None = None  # the tracker's upward axis, if not its format's usual one
    rotation_deg: float = 0  # then turned counter-clockwise about the room's z
    origin_mm: XYZ = (0, 0, 0)  # the tracker's origin, in the room
    room_points: Path | None = None  # points known in both frames, in place of the last three
    lever_mm: XYZ = (0, 0, 0)  # from the body's origin to the antenna, along the body's axes
    keep_frozen: bool = False  # a position that repeats exactly is a body at rest

    def __post_init__(self) -> None:
        if not abs(self.offset_s or 0) < UNIX_S[1]:
            raise InputError(f"--offset-s cannot be {self.offset_s:g}; give seconds")
        if not 0 <= (self.clock_error_s or 0) <= 60:
            raise InputError(f"--clock-error-s cannot be {self.clock_error_s:g}; give seconds, from 0 to 60")
        if not all(map(math.isfinite, (self.rotation_deg, *self.origin_mm, *self.lever_mm))):
            raise InputError("--rotation-deg, --origin-mm and --lever-mm take finite numbers")
        if self.room_points and (self.up or self.rotation_deg or any(self.origin_mm)):
            raise InputError(
                "--room-points gives the whole transform; leave out --up, --rotation-deg and --origin-mm"
            )
