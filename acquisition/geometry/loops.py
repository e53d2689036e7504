"""Where the tables go to be tested: round a few rectangles, the smallest first."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ...common.arrays import XY, Array
from ...labelling.geometry import AntennaArray
from ..devices.keep_out import FreeArea
from ..rig_file import TableEntry

STEPS = 8  # along each side
# The longest sides, in wavelengths. The first's steps can follow the power of a doubled axis, and the
# second's its phase.
FIRST_SIDE, SECOND_SIDE = 1, 1.8
WIDE_SHARE = 1 / 3  # of the distance to the array
GROWTH = 1.4  # a loop that is no larger than this, beside the last, adds too little
SHORTEST_SIDE = 1 / 16  # wavelengths
END_MM = 20  # kept from the end of a travel that no ruler has confirmed yet
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])


@dataclass(frozen=True)
class Loop:
    """A rectangle in table coordinates."""

    low_mm: Array
    sides_mm: Array
    steps: int = STEPS

    @property
    def centre_mm(self) -> Array:
        return self.low_mm + self.sides_mm / 2

    @property
    def places_mm(self) -> Array:
        """(4 * steps + 1, 2): along x first, and back to the start."""
        along = np.arange(4 * self.steps + 1) / self.steps
        shares = np.column_stack([np.interp(along, range(5), CORNERS[:, axis]) for axis in range(2)])
        return self.low_mm + shares * self.sides_mm

    def lies_in(self, floor: FreeArea) -> bool:
        corners_mm = self.low_mm + CORNERS * self.sides_mm
        if not floor.allows(corners_mm).all() or floor.blocks(corners_mm[:-1], corners_mm[1:]).any():
            return False
        return floor.reaches((float(self.low_mm[0]), float(self.low_mm[1])))


@dataclass(frozen=True)
class Ground:
    """What one table may use: a rectangle, less the keep-out zones."""

    floor: FreeArea
    low_mm: Array
    high_mm: Array

    @classmethod
    def around(cls, places_mm: Array, floor: FreeArea, wavelength_mm: float) -> "Ground":
        """Of a job's (points, 2). A narrow one widens towards home, over ground that the carriage crosses."""
        high_mm = np.minimum(np.maximum(places_mm.max(0), wavelength_mm / 4), floor.travel_mm)
        return cls(floor, np.minimum(places_mm.min(0), high_mm - wavelength_mm).clip(min=0), high_mm)

    def largest_loop(self, longest_mm: float, shortest_mm: float) -> Loop | None:
        """As near to the low corner as the zones allow."""
        room_mm = self.high_mm - self.low_mm
        shrunk = sorted(product(0.7 ** np.arange(6), repeat=2), key=lambda shares: -np.prod(shares))
        for shares, corner in product(shrunk, product((0, 0.5, 1), repeat=2)):
            sides_mm = _rounded_down(np.minimum(room_mm, longest_mm) * shares)
            loop = Loop(_rounded_down(self.low_mm + (room_mm - sides_mm) * corner), sides_mm)
            if sides_mm.min() >= shortest_mm and loop.lies_in(self.floor):
                return loop
        return None


def far_loops(floor: FreeArea, wavelength_mm: float) -> list[Loop]:
    """At the far end of each axis: bearings from several places give the distance to the array."""
    travel_mm, side_mm = np.array(floor.travel_mm), SECOND_SIDE * wavelength_mm
    lows_mm = np.eye(2) * (travel_mm - side_mm - END_MM).clip(min=0)
    grounds = (Ground(floor, low_mm, np.minimum(low_mm + side_mm, travel_mm)) for low_mm in lows_mm)
    return [loop for each in grounds if (loop := each.largest_loop(side_mm, wavelength_mm / 2))]


def _rounded_down(lengths_mm: Array) -> Array:
    """To eighths, which add up exactly, so that no corner falls a hair past the travel."""
    return np.floor(lengths_mm * 8) / 8


def choose_loops(ground: Ground, wavelength_mm: float, wide_mm: float | None) -> list[Loop]:
    """Without `wide_mm` there is no wide loop, which only shows the bearing from an array.

    The first lies at home, and would stay on free ground even if its axes went twice as far.
    """
    shortest_mm = SHORTEST_SIDE * wavelength_mm
    half = FreeArea(ground.floor.travel_mm, _grown(ground.floor))
    at_home = Ground(half, np.zeros(2), np.minimum(ground.high_mm / 2, FIRST_SIDE * wavelength_mm))
    loops = [at_home.largest_loop(np.inf, shortest_mm)]
    loops.append(ground.largest_loop(SECOND_SIDE * wavelength_mm, shortest_mm))
    if wide_mm:
        loops.append(ground.largest_loop(wide_mm, shortest_mm))
    chosen: list[Loop] = []
    for loop in filter(None, loops):
        if not chosen or (loop.sides_mm > GROWTH * chosen[-1].sides_mm).any():
            chosen.append(loop)
    return chosen


def _grown(floor: FreeArea) -> list[tuple[XY, XY]]:
    """Each zone, grown to hold the places from which one or two doubled axes would reach it."""
    return [((x_mm / 2, y_mm / 2), high_mm) for (x_mm, y_mm), high_mm in floor.zones]


def widest_side_mm(entry: TableEntry, ground: Ground, array: AntennaArray, wavelength_mm: float) -> float:
    """Over which the wave is nearly flat, and the steps can still follow the phases between the antennas."""
    rays_mm = array.positions_mm() - entry.to_room(ground.low_mm)
    distances_mm = np.linalg.norm(rays_mm, axis=1).clip(min=1)
    directions = rays_mm[:, :2] / distances_mm[:, None]
    spread = float(np.linalg.norm(directions - directions.mean(0), axis=1).max()) + 1e-9
    return min(WIDE_SHARE * float(distances_mm.mean()), STEPS * wavelength_mm / 5 / spread)
