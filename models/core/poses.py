"""What a model estimates: x and y, and perhaps z and the angle.

Inside the models these are one row of numbers, a *pose*, all in mm. The angle takes two of them, as a point
on a circle on which a degree is a mm long. So 359 degrees lies beside 0, and an error is one distance.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.places import height_step_mm, on_circle_mm, turned
from ...labelling.reading.dataset import Dataset

Axis = Literal["x", "y", "z", "angle"]
Axes = tuple[Axis, ...]
ALL_AXES: Axes = get_args(Axis)
FLOOR: Axes = ("x", "y")


def parse_axes(text: str) -> Axes:
    """In the order given."""
    known: dict[str, Axis] = {axis: axis for axis in ALL_AXES}
    names = [name.strip().lower() for name in text.split(",")]
    if not known.keys() >= set(names) or len(set(names)) < len(names):
        raise InputError(f"--axes {text}: name some of x, y, z and angle, each once, as in x,y,z")
    return tuple(known[name] for name in names)


def in_order(axes: Iterable[str]) -> Axes:
    """With x and y, which every model estimates."""
    wanted = {*FLOOR, *axes}
    return tuple(axis for axis in ALL_AXES if axis in wanted)


def varied_axes(labels: Array) -> Axes:
    """Those that a stage went through. The height and heading of a carried radio count only on request."""
    return in_order(["z"] * (height_step_mm(labels) < np.inf) + ["angle"] * turned(labels))


def require_labelled(data: Dataset, axes: Axes) -> None:
    if "angle" in axes and not np.isfinite(data.orientations).all():
        raise InputError(
            f"{data.path}: has samples with no orientation, so it can neither teach nor test the angle; "
            "train with --axes x,y or x,y,z"
        )


def linear(axes: Axes) -> int:
    """How many of a pose's columns are its position."""
    return len(axes) - ("angle" in axes)


def width(axes: Axes) -> int:
    return len(axes) + ("angle" in axes)


def headings_deg(orientations: Array) -> Array:
    """Where the user's x axis points, from the room's x towards its y."""
    x, y, z, w = orientations.T.astype(float)
    return np.degrees(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y**2 + z**2)))


def poses_of(labels: Array, axes: Axes) -> Array:
    """(samples, width) of LABELS."""
    angle_mm = [on_circle_mm(headings_deg(labels["orientation"]))] if "angle" in axes else []
    return np.column_stack([labels["position_mm"][:, : linear(axes)], *angle_mm])


def columns_of(poses_mm: Array, axes: Axes, wanted: Sequence[str]) -> Array:
    """(samples, wanted): x, y and z in mm, and the angle from 0 to 360 degrees."""
    columns: dict[str, Array] = dict(zip(axes[: linear(axes)], poses_mm.T, strict=False))
    if "angle" in axes:
        columns["angle"] = np.degrees(np.arctan2(poses_mm[:, -1], poses_mm[:, -2])) % 360
    return np.column_stack([columns[axis] for axis in wanted])


def axis_errors(found_mm: Array, true_mm: Array, axes: Axes) -> dict[str, float]:
    """The mean size of the error along each axis, by names such as "z_mm" and "angle_deg"."""
    misses = columns_of(found_mm, axes, axes) - columns_of(true_mm, axes, axes)
    misses[:, linear(axes) :] = (misses[:, linear(axes) :] + 180) % 360 - 180
    names = ["angle_deg" if axis == "angle" else f"{axis}_mm" for axis in axes]
    return dict(zip(names, np.abs(misses).mean(0).tolist(), strict=True))
