"""What a pose source says of users: a table at rest, a table in flight, or a tracker."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array

POSE_COLUMNS = ("position_mm", "orientation", "uncertainty_mm", "speed_mm_s")


@dataclass(frozen=True)
class Poses:
    """The label's columns of these names, NaN where unknown."""

    position_mm: Array  # (poses, 3)
    orientation: Array  # (poses, 4)
    uncertainty_mm: Array
    speed_mm_s: Array

    def label(self, labels: Array, chosen: Array | slice = slice(None)) -> None:
        """Writes the chosen poses into as many LABELS."""
        for column in POSE_COLUMNS:
            labels[column] = getattr(self, column)[chosen]


def quaternions(facing_deg: ArrayLike, tilt_deg: ArrayLike = 0, roll_deg: ArrayLike = 0) -> Array:
    """(..., 4) as x, y, z, w: roll about x, tilt x upwards, then turn counter-clockwise. NaN stays NaN."""
    halves = np.radians(np.broadcast_arrays(facing_deg, np.negative(tilt_deg), roll_deg)) / 2
    (cz, cy, cx), (sz, sy, sx) = np.cos(halves), np.sin(halves)
    parts = (
        cz * cy * sx - sz * sy * cx,
        cz * sy * cx + sz * cy * sx,
        sz * cy * cx - cz * sy * sx,
        cz * cy * cx + sz * sy * sx,
    )
    return np.stack(parts, -1)


def seen_from_station(
    users_mm: ArrayLike, position_mm: Array, orientation: Array, home_mm: ArrayLike
) -> Array:
    """(..., 3): where users would stand if they had moved, and the station had stayed at home."""
    return turned(np.subtract(users_mm, position_mm), orientation * (-1, -1, -1, 1)) + home_mm


def turned(vectors: Array, orientation: Array) -> Array:
    """(..., 3) from a pose's own frame to the room's."""
    axis, cos = orientation[..., :3].astype(float), orientation[..., 3:]
    twice = 2 * np.cross(axis, vectors)
    return vectors + cos * twice + np.cross(axis, twice)
