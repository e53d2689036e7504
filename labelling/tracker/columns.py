"""What every reader of a tracker's file gives: one body's rows, under the same column names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from ...common.errors import InputError
from ...common.spreadsheet import Sheet

Axis = Literal["x", "y", "z"]
POSITION = ("x_mm", "y_mm", "z_mm")
QUATERNION = ("qx", "qy", "qz", "qw")
ANGLES = ("rx", "ry", "rz")  # in radians, by a convention that the file does not state
MATRIX = tuple(f"r{row}{column}" for row in "123" for column in "123")
Found = TypeVar("Found")


@dataclass(frozen=True)
class TrackerRows:
    sheet: Sheet  # its times are in a column of `row_times.TIME_COLUMNS`, or in `frame`
    format: str
    body: str = ""
    mm_per_unit: float | None = 1.0  # still to be applied; None if the file does not say
    up: Axis = "z"
    frame_rate_hz: float | None = None
    started: str | None = None  # when the times were 0, if the header says
    notes: tuple[str, ...] = ()  # what a user should know of it, in sentences


def choose_body(
    path: Path, bodies: Mapping[str, Found], wanted: str | None, preferred: list[str] | None = None
) -> tuple[str, Found]:
    """`wanted` may leave out a `subject:` prefix. Without it, one body must be the only preferred one."""
    if not bodies:
        raise InputError(f"{path}: holds no positions; export rigid bodies or markers")
    if wanted is None:
        fitting = preferred or list(bodies)
    else:
        key = wanted.strip().casefold()
        fitting = [name for name in bodies if name.casefold() == key] or [
            name for name in bodies if key in name.casefold().split(":")
        ]
    if len(fitting) == 1:
        return fitting[0], bodies[fitting[0]]
    names = fitting or list(bodies)
    listing = ", ".join(name[:60] for name in names[:20]) + (", ..." if names[20:] else "")
    if not fitting:
        raise InputError(f"{path}: follows no {wanted!r}; --body takes one of {listing}")
    raise InputError(f"{path}: follows {len(names)} bodies or tags, {listing}; choose one with --body")
