"""Where tables and users really are, by arithmetic of the twin's own that can catch the labeller's."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...common.arrays import Array, Place

BEAM_BELOW_ANTENNA_MM = 250.0


@dataclass(frozen=True)
class Stand:
    origin_mm: tuple[float, float, float]
    travel_mm: Place = (1250, 1250)
    rotation_deg: float = 0
    mirrored: bool = False
    scale: Place = (1, 1)
    skew_deg: float = 0
    z_homes_at: Literal["top", "bottom"] = "top"
    travel_deg: float | None = None
    arm_mm: float = 0
    arm_deg: float = 0
    clockwise: bool = False

    def axes(self) -> list[tuple[float, float, float]]:
        """Where one mm along the table's x, y and z leads in the room, whether or not it has them."""
        x_bearing = math.radians(self.rotation_deg)
        y_bearing = x_bearing + math.radians(90 - self.skew_deg) * (-1 if self.mirrored else 1)
        x, y = cmath.rect(self.scale[0], x_bearing), cmath.rect(self.scale[1], y_bearing)
        rise = (self.scale[2] if len(self.scale) > 2 else 1) * {"top": -1, "bottom": 1}[self.z_homes_at]
        return [(x.real, x.imag, 0), (y.real, y.imag, 0), (0, 0, rise)]


@dataclass(frozen=True)
class Mount:
    """One user's antenna: on a table's carriage, along its x, to its left and up; or else in the room."""

    user: int
    table: int | None
    at_mm: tuple[float, float, float]
    facing_deg: float | None = None
    tilt_deg: float = 0
    roll_deg: float = 0


def turned_mm(points_mm: Array, angles_deg: Array | float) -> Array:
    """(..., 3), counter-clockwise about the upright through the origin."""
    ground = (points_mm[..., 0] + 1j * points_mm[..., 1]) * np.exp(1j * np.radians(angles_deg))
    return np.stack([ground.real, ground.imag, points_mm[..., 2]], axis=-1)


def quaternions(facing_deg: Array, tilt_deg: Array | float = 0, roll_deg: Array | float = 0) -> Array:
    """(antennas, 4) as x, y, z, w: each is rolled about its x, tilted upwards, and then turned about z."""
    half = np.radians(np.broadcast_arrays(facing_deg, np.negative(tilt_deg), roll_deg)) / 2
    (cz, cy, cx), (sz, sy, sx) = np.cos(half), np.sin(half)
    return np.column_stack(
        [
            cz * cy * sx - sz * sy * cx,
            cz * sy * cx + sz * cy * sx,
            sz * cy * cx - cz * sy * sx,
            cz * cy * cx + sz * sy * sx,
        ]
    )


class TablePlacement:
    """`carriages_mm` is (tables, axes): each table's own numbers, in mm or degrees, and then zeros.

    Without `mounts`, each table has one user, at the end of its arm.
    """

    def __init__(self, stands: Sequence[Stand], mounts: Sequence[Mount] = ()) -> None:
        self._stands = stands
        self._mounts = mounts or [Mount(n, n, (stand.arm_mm, 0, 0)) for n, stand in enumerate(stands)]
        self.axes = max((len(stand.travel_mm) + bool(stand.travel_deg) for stand in stands), default=2)
        self._origins = np.array([stand.origin_mm for stand in stands], float)
        self._steps = np.zeros((len(stands), self.axes, 3))  # in the room, for one unit of each axis
        self._turns = np.zeros((len(stands), self.axes))  # counter-clockwise degrees, likewise
        self._beams, self._with_beam = np.zeros((2, len(stands), self.axes))
        for table, stand in enumerate(stands):
            linear = len(stand.travel_mm)
            self._steps[table, :linear] = np.array(stand.axes())[:linear]
            self._turns[table, linear:][:1] = bool(stand.travel_deg) * (-1 if stand.clockwise else 1)
            self._beams[table, 0], self._with_beam[table, 1:2] = sum(stand.travel_mm[:1]) / 2, 1
        self._home_deg = np.array([stand.rotation_deg + stand.arm_deg for stand in stands])
        self.tables = np.array([-1 if mount.table is None else mount.table for mount in self._mounts], int)
        self._at_mm = np.array([mount.at_mm for mount in self._mounts], float)
        self._angles_deg = np.array([(m.facing_deg or 0, m.tilt_deg, m.roll_deg) for m in self._mounts]).T
        self._on_axes = self.tables.tolist() == list(range(len(stands))) and not self._at_mm.any()

    def _centres_mm(self, carriages_mm: Array) -> Array:
        return self._origins + (carriages_mm[:, :, None] * self._steps).sum(1)

    def turned_deg(self, carriages_mm: Array) -> Array:
        """(tables,), counter-clockwise from home."""
        return (carriages_mm * self._turns).sum(1)

    def _headings_deg(self, carriages_mm: Array) -> Array:
        return np.append(self._home_deg + self.turned_deg(carriages_mm), 0)[self.tables]

    def users_mm(self, carriages_mm: Array) -> Array:
        """(users, 3) in the room. Each table's own user comes first."""
        centres_mm = self._centres_mm(carriages_mm)
        if self._on_axes:
            return centres_mm
        arms_mm = turned_mm(self._at_mm, self._headings_deg(carriages_mm))
        return np.vstack([centres_mm, (0, 0, 0)])[self.tables] + arms_mm

    def orientations(self, carriages_mm: Array) -> Array:
        """(users, 4). An antenna whose mount does not say faces along its carriage's x, or the room's."""
        facing_deg, tilt_deg, roll_deg = self._angles_deg
        return quaternions(self._headings_deg(carriages_mm) + facing_deg, tilt_deg, roll_deg)

    def carried_mm(self, carriages_mm: Array, at_home_mm: Array) -> Array:
        """Where (points, 3) are that ride on the first table."""
        arms_mm = turned_mm(at_home_mm - self._origins[0], self.turned_deg(carriages_mm)[0])
        return self._centres_mm(carriages_mm)[0] + arms_mm

    def gantries_mm(self, carriages_mm: Array) -> Array:
        """(tables, 2, 3): the end of each carriage's arm, and the middle of the beam, which moves along y."""
        beams = self._centres_mm(self._beams + carriages_mm * self._with_beam)
        beams[:, 2] -= BEAM_BELOW_ANTENNA_MM
        masts_mm = self.users_mm(carriages_mm)[: len(beams)]
        return np.stack([masts_mm, beams], axis=1)

    def corners_mm(self) -> Array:
        """(4 * users, 3), round all that each can reach."""
        return np.array(
            [self._corner_mm(mount, *corner) for corner in np.ndindex(2, 2) for mount in self._mounts]
        )

    def _corner_mm(self, mount: Mount, along_x: int, along_y: int) -> Array:
        if mount.table is None:
            return np.array(mount.at_mm)
        stand = self._stands[mount.table]
        travel_mm, reach_mm = (*stand.travel_mm, 0, 0, 0), math.hypot(*mount.at_mm[:2])
        x_mm, y_mm = (
            far * mm + (2 * far - 1) * reach_mm
            for far, mm in zip((along_x, along_y), travel_mm, strict=False)
        )
        own_mm = np.array([[x_mm], [y_mm], [travel_mm[2] * (along_x != along_y)]])
        return stand.origin_mm + (own_mm * stand.axes()).sum(0) + (0, 0, mount.at_mm[2])
