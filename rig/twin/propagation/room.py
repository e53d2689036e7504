"""The twin's rooms: walls, furniture, a door and the metal blocker. Points are (3, ...) arrays in mm."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ....common.arrays import Array
from .diffraction import Plate

RoomName = Literal["boardroom", "lab-los", "lab-nlos", "anechoic", "traced"]
LIGHT_MM_S = 299_792_458e3
CLEARANCE_MM = 500.0  # the walls move out to leave this much round a rig
BLOCKER_DISTANCE_MM = 600.0
BLOCKER_OVERHANG_MM = 750.0  # past the outermost antennas
BLOCKER_HEADROOM_MM = 250.0
BLOCKER_LOSS_DB = 5.0  # of SNR, once the operator has raised the users' power
DOOR_WIDTH_MM = 900.0


@dataclass(frozen=True)
class Design:
    low_mm: tuple[float, float, float]
    high_mm: tuple[float, float, float]
    reflection: tuple[tuple[float, float], ...]  # amplitude, at the low and the high wall of each axis
    scatterers: int
    strength_mm: float  # RMS of a scatterer's amplitude at 1 mm, which is sqrt(cross-section / 4 pi)
    seed: int


BOARDROOM = Design((-3050, -600, 0), (3100, 6500, 2700), ((0.4, 0.5), (0.45, 0.6), (0.3, 0.25)), 96, 150, 11)
LAB = Design((-3400, -900, 0), (3650, 5650, 3000), ((0.5, 0.55), (0.5, 0.85), (0.3, 0.35)), 224, 190, 12)
ANECHOIC = Design(LAB.low_mm, LAB.high_mm, ((0.003, 0.003),) * 3, 0, 0, 13)  # its absorbers give -50 dB
TRACED = replace(LAB, scatterers=0)  # a ray tracer gives its echoes
DESIGNS = {"boardroom": BOARDROOM, "anechoic": ANECHOIC, "traced": TRACED}


@dataclass(frozen=True)
class Scatterers:
    """Each takes the user's wave at `entry_mm` and, after `detour_mm`, sends it on from `exit_mm`."""

    entry_mm: Array  # (3, scatterers)
    exit_mm: Array
    detour_mm: Array
    strength_mm: Array  # complex


class Room:
    """The same for a name on every run. It grows if `extent_mm` (points, 3) does not fit."""

    def __init__(self, name: RoomName, antennas_mm: Array, extent_mm: Array) -> None:
        self.design = DESIGNS.get(name, LAB)
        inside = np.vstack([antennas_mm, extent_mm])
        margin = np.array([CLEARANCE_MM, CLEARANCE_MM, 0])
        self.low_mm = np.minimum(self.design.low_mm, inside.min(0) - margin)
        self.high_mm = np.maximum(self.design.high_mm, inside.max(0) + CLEARANCE_MM)
        self.centre_mm = (self.low_mm + self.high_mm) / 2
        panels = _panels(antennas_mm)
        self.facing = np.hstack([np.tile(self._facing(panel)[:, None], len(panel)) for panel in panels])
        self.blockers = [self._blocker(panel) for panel in panels if name == "lab-nlos"]

    def images(self) -> tuple[Array, Array, Array]:
        """Up to two reflections, the direct path first: an image is at sign * point + shift.

        Gives signs (3, images), shifts (3, images) and amplitudes (images,).
        """
        orders = [n for n in itertools.product(range(-2, 3), repeat=3) if sum(map(abs, n)) <= 2]
        order = np.array(sorted(orders, key=lambda n: sum(map(abs, n))))
        odd = order % 2 == 1
        shifts = order * (self.high_mm - self.low_mm) + odd * (self.high_mm + self.low_mm)
        low, high = -np.array(self.design.reflection).T
        factors = np.select([order == 0, order == -1, order == 1], [1.0, low, high], low * high)
        return np.where(odd, -1, 1).T, shifts.T, factors.prod(1)

    def furniture(self, count: int, stream: int) -> Scatterers:
        """Things along the walls and under the ceiling. Every third passes the wave on to another."""
        rng = np.random.default_rng([self.design.seed, stream])
        entry, other = self._near_walls(rng, count), self._near_walls(rng, count)
        twice = np.arange(count) % 3 == 0
        leaving = np.where(twice, other, entry)
        detour = np.linalg.norm(leaving - entry, axis=0) + rng.exponential(1200, count).clip(max=6000)
        strength = (rng.normal(size=count) + 1j * rng.normal(size=count)) * np.exp(-detour / 9000)
        return Scatterers(entry, leaving, detour, strength * self.design.strength_mm / np.sqrt(2))

    def door_mm(self, opened: float) -> Array:
        """Points on a door in the wall at high x, which swings a quarter turn into the room."""
        angle = opened * np.pi / 2
        along = np.array([0.35, 0.65, 1.0]) * DOOR_WIDTH_MM
        x, y = self.high_mm[0] - along * np.sin(angle), self.centre_mm[1] + along * np.cos(angle)
        return np.array([x, y, self.low_mm[2] + np.array([500, 1600, 1050])])

    def _near_walls(self, rng: np.random.Generator, count: int) -> Array:
        points = rng.uniform(self.low_mm, self.high_mm, (count, 3))
        wall = rng.integers(5, size=count)  # the four sides and the ceiling
        axis, depth = wall // 2, rng.uniform(0, 0.8 * CLEARANCE_MM, count)
        points[np.arange(count), axis] = np.where(
            wall % 2, self.low_mm[axis] + depth, self.high_mm[axis] - depth
        )
        return points.T

    def _facing(self, panel: Array) -> Array:
        """A flat panel looks along its normal into the room; any other looks at the room's centre."""
        ground = panel[:, :2] - panel[:, :2].mean(0)
        inward = self.centre_mm[:2] - panel[:, :2].mean(0) + [0, 1e-6]
        spread, axes = np.linalg.eigh(ground.T @ ground)
        if spread[0] < 0.01 * spread[1]:
            return axes[:, 0] * (1 if axes[:, 0] @ inward >= 0 else -1)
        return inward / np.linalg.norm(inward)

    def _blocker(self, panel: Array) -> Plate:
        x, y = self._facing(panel).tolist()
        centre = panel[:, :2].mean(0) + BLOCKER_DISTANCE_MM * np.array([x, y])
        width = float(np.ptp(panel[:, :2] @ [y, -x])) + 2 * BLOCKER_OVERHANG_MM
        return Plate(tuple(centre.tolist()), (x, y), width, float(panel[:, 2].max()) + BLOCKER_HEADROOM_MM)


def _panels(antennas_mm: Array) -> list[Array]:
    """Runs of consecutive antennas that stand together."""
    gaps = np.linalg.norm(np.diff(antennas_mm, axis=0), axis=1)
    reach = 3 * np.median(gaps) if len(gaps) else 0
    starts = [
        index
        for index in np.flatnonzero(gaps > reach) + 1
        if np.linalg.norm(antennas_mm[:index] - antennas_mm[index], axis=1).min()
        > reach  # not just a new row
    ]
    return np.split(antennas_mm, starts)
