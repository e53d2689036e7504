"""From a tracker's markers in its own frame to the antenna in the room: right-handed, z up, in mm."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import XY, Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from .columns import ANGLES, MATRIX, QUATERNION, Axis
from .options import XYZ, TrackerOptions

TURN_UPRIGHT_DEG = {"x": (0, -90, 0), "y": (90, 0, 0), "z": (0, 0, 0)}
SAME_ANGLE_DEG = 2
WORST_FIT = 0.02  # of the points' spread; a wrong unit, a mirror or a typo leaves more
IN_TRACKER, IN_ROOM = ([f"{frame}_{axis}_mm" for axis in "xyz"] for frame in ("tracker", "room"))


@dataclass(frozen=True)
class RoomFrame:
    matrix: Array  # (3, 3)
    origin_mm: Array
    up: Array  # the room's z, along the tracker's axes
    residual_mm: float | None = None  # RMS, if it was fitted
    points: int = 0


def _rotations() -> Any:
    from scipy.spatial.transform import Rotation  # late, as it doubles the time that an import takes to start

    return Rotation


def room_frame(options: TrackerOptions, usual_up: Axis) -> RoomFrame:
    if options.room_points:
        return fit_frame(read_sheet(options.room_points, [*IN_TRACKER, *IN_ROOM]))
    return stated_frame(options.up or usual_up, (0, 0), options.rotation_deg, options.origin_mm)


def stated_frame(up: Axis, tilt_deg: XY, rotation_deg: float, origin_mm: XYZ) -> RoomFrame:
    upright = _rotations().from_rotvec(TURN_UPRIGHT_DEG[up], degrees=True)
    turn = _rotations().from_euler("xyz", (*tilt_deg, rotation_deg), degrees=True)
    matrix = (turn * upright).as_matrix().round(15)
    return RoomFrame(matrix, np.array(origin_mm, float), matrix[2])


def frame_keys(frame: RoomFrame) -> dict[str, Any]:
    """What to give `stated_frame` for this frame."""
    up = "xyz"[int(np.abs(frame.up).argmax())]
    turn = (
        _rotations().from_matrix(frame.matrix)
        * _rotations().from_rotvec(TURN_UPRIGHT_DEG[up], degrees=True).inv()
    )
    *tilt_deg, rotation_deg = (turn.as_euler("xyz", degrees=True).round(5) + 0.0).tolist()
    origin_mm = (frame.origin_mm.round(3) + 0.0).tolist()
    return {"up": up, "tilt_deg": tilt_deg, "rotation_deg": rotation_deg, "origin_mm": origin_mm}


def fit_frame(sheet: Sheet) -> RoomFrame:
    """To points that are known in both frames."""
    path = sheet.path
    seen_mm, room_mm = np.split(sheet.numbers(*IN_TRACKER, *IN_ROOM), 2, axis=1)
    seen, room = seen_mm - seen_mm.mean(axis=0), room_mm - room_mm.mean(axis=0)
    spreads = [np.linalg.svd(points, compute_uv=False) for points in (seen, room)]
    if len(seen) < 3 or any(spread[1] <= 0.05 * spread[0] for spread in spreads):
        raise InputError(f"{path}: give at least 3 points that are not in one line, and better 6")
    matrix = _rotations().align_vectors(room, seen)[0].as_matrix()
    misses_mm = np.linalg.norm(seen @ matrix.T - room, axis=1)
    residual_mm = math.sqrt(np.sum(misses_mm**2) / (len(seen) - 2))
    if residual_mm > WORST_FIT * np.linalg.norm(room) / math.sqrt(len(room)):
        raise InputError(
            f"{path}: no turn and shift takes these tracker points to the room's; line "
            f"{sheet.lines[int(misses_mm.argmax())]} misses by {misses_mm.max():,.0f} mm. Check it, the "
            "units "
            "(head them like `tracker_x [m]`), and that both frames are right-handed"
        )
    origin_mm = room_mm.mean(axis=0) - matrix @ seen_mm.mean(axis=0)
    return RoomFrame(matrix, origin_mm, matrix[2], residual_mm, len(seen))


def unit_quaternions(values: Array) -> Array:
    """NaN for a row whose length is far from 1, as zeros are."""
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    return np.divide(values, lengths, out=np.full(values.shape, np.nan), where=np.abs(lengths - 1) < 0.05)


def body_rotations(sheet: Sheet) -> Array:
    """(rows, 4) unit quaternions (x, y, z, w) from the body's axes to the tracker's; NaN where unknown."""
    if all(map(sheet.has, QUATERNION)):
        return unit_quaternions(sheet.numbers(*QUATERNION, blank=math.nan))
    found = np.full((len(sheet.lines), 4), np.nan)
    if all(map(sheet.has, MATRIX)):
        matrices = sheet.numbers(*MATRIX, blank=0).reshape(-1, 3, 3)
        if (known := np.abs(np.linalg.det(matrices) - 1) < 0.05).any():
            found[known] = _rotations().from_matrix(matrices[known]).as_quat()
    elif all(map(sheet.has, ANGLES)):
        # They may be a rotation vector or Euler angles. For a body that stays level, both mean the same.
        angles = sheet.numbers(*ANGLES, blank=math.nan)
        if (known := np.isfinite(angles).all(axis=1)).any():
            one, other = (
                _rotations().from_rotvec(angles[known]),
                _rotations().from_euler("XYZ", angles[known]),
            )
            if np.percentile(np.degrees((one * other.inv()).magnitude()), 99) < SAME_ANGLE_DEG:
                found[known] = one.as_quat()
    return found


def antenna_poses(
    source: Path | str, positions_mm: Array, rotations: Array, frame: RoomFrame, lever_mm: Array
) -> tuple[Array, Array]:
    """Positions and orientations in the room. With a lever arm, a row with no orientation has no position."""
    known = np.isfinite(rotations).all(axis=1)
    orientations, arms_mm = np.full_like(rotations, np.nan), np.zeros_like(positions_mm)
    if known.any():
        in_room = _rotations().from_matrix(frame.matrix) * _rotations().from_quat(rotations[known])
        orientations[known], arms_mm[known] = in_room.as_quat(), in_room.apply(lever_mm)
        arms_mm[~known] = np.nan if lever_mm.any() else 0
    elif np.linalg.norm(np.cross(lever_mm, frame.up)) <= 0.02 * np.linalg.norm(lever_mm):
        arms_mm += frame.matrix @ lever_mm  # straight up or down, whichever way the body faces
    else:
        raise InputError(
            f"{source}: gives no orientation that csirig can use, and a lever arm that is not vertical needs "
            "one; stream or export a rigid body with quaternions"
        )
    flat = np.isnan(positions_mm[:, 2]) & (frame.up[2] == 1)  # a tracker may give x and y alone
    room_mm = np.where(flat[:, None] & [False, False, True], 0, positions_mm) @ frame.matrix.T
    room_mm[flat, 2] = np.nan
    return room_mm + frame.origin_mm + arms_mm, orientations
