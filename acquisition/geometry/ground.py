"""Where the tables go to be tested: round a few loops, the smallest first."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...common.arrays import Array
from ...labelling.geometry import AntennaArray
from ..devices.keep_out import FreeArea
from ..stage import ANGLE, Z
from .loops import STEPS, STRETCH, Loop
from .parts import Part

# The longest sides, in wavelengths. The first's steps can follow the power of a doubled axis, and the
# second's its phase.
FIRST_SIDE, SECOND_SIDE = 1, 1.8
WIDE_SHARE = 1 / 3  # of the distance to the array
GROWTH = 1.4  # a loop that is no larger than this, beside the last, adds too little
SHORTEST_SIDE = 1 / 16  # wavelengths
END_MM = 20  # kept from the end of a travel that no ruler has confirmed yet


@dataclass(frozen=True)
class Ground:
    """What one table may use: a box of places, less the keep-out zones."""

    floor: FreeArea
    low_mm: Array
    high_mm: Array
    changes_height: bool = True  # if not, no label depends on the z axis

    @classmethod
    def around(cls, places_mm: Array, floor: FreeArea, wavelength_mm: float) -> "Ground":
        """Of a job's (points, width). A narrow one widens towards home, over ground that it crosses."""
        high_mm = np.minimum(np.maximum(places_mm.max(0), wavelength_mm / 4), floor.travel_mm)
        low_mm = np.minimum(places_mm.min(0), high_mm - wavelength_mm).clip(min=0)
        return cls(floor, low_mm, high_mm, bool(places_mm[:, Z:ANGLE].any()))

    def largest_loop(self, part: Part, longest_mm: float, shortest_mm: float) -> Loop | None:
        """As near to the low corner as the zones allow."""
        axes = list(part.axes)
        room_mm, longest_mm = (self.high_mm - self.low_mm)[axes], _length_mm(part, longest_mm)
        shrunk = sorted(product(0.7 ** np.arange(6), repeat=len(axes)), key=lambda shares: -np.prod(shares))
        for shares, corner in product(shrunk, product((0, 0.5, 1), repeat=len(axes))):
            lengths_mm, low_mm = _rounded_down(np.minimum(room_mm, longest_mm) * shares), self.low_mm + 0.0
            low_mm[axes] += (room_mm - lengths_mm) * corner
            loop = part.loop(_rounded_down(low_mm), lengths_mm)
            if lengths_mm.min() >= shortest_mm and self._holds(loop.places_mm):
                return loop
        return None

    def _holds(self, places_mm: Array) -> bool:
        if not self.floor.allows(places_mm).all() or self.floor.blocks(places_mm[:-1], places_mm[1:]).any():
            return False
        return self.floor.reaches(tuple(places_mm[0].tolist()))


def _length_mm(part: Part, side_mm: float) -> float:
    """Along each axis, of the loop that counts as a square with these sides. An arc is a turn at most."""
    length_mm = side_mm * (STRETCH if len(part.axes) == 1 else 1)
    if not part.turns:
        return length_mm
    diameter_mm = 2 * part.stage.entry.arm_mm
    turn_deg = 2 * math.degrees(math.asin(length_mm / diameter_mm)) if length_mm < diameter_mm else 350
    return turn_deg * part.stage.mm_per_deg


def far_loops(part: Part, floor: FreeArea, wavelength_mm: float) -> list[Loop]:
    """At the far end of x and of y: bearings from several places give the distance to the array."""
    travel_mm, side_mm = np.array(floor.travel_mm), SECOND_SIDE * wavelength_mm
    lows_mm = np.eye(2, len(travel_mm)) * (travel_mm - side_mm - END_MM).clip(min=0)
    grounds = (Ground(floor, low_mm, np.minimum(low_mm + side_mm, travel_mm)) for low_mm in lows_mm)
    return [loop for each in grounds if (loop := each.largest_loop(part, side_mm, wavelength_mm / 2))]


def _rounded_down(lengths_mm: Array) -> Array:
    """To eighths, which add up exactly, so that no corner falls a hair past the travel."""
    return np.floor(lengths_mm * 8) / 8


def choose_loops(part: Part, ground: Ground, wavelength_mm: float, wide_mm: float | None) -> list[Loop]:
    """Without `wide_mm` there is no wide loop, which only shows the bearing from an array.

    The first lies at home, and would stay on free ground even if its axes went twice as far.
    """
    shortest_mm = SHORTEST_SIDE * wavelength_mm
    at_home = Ground(_grown(ground.floor), np.zeros(len(ground.high_mm)), ground.high_mm / 2)
    loops = [at_home.largest_loop(part, FIRST_SIDE * wavelength_mm, shortest_mm)]
    loops.append(ground.largest_loop(part, SECOND_SIDE * wavelength_mm, shortest_mm))
    if wide_mm:
        loops.append(ground.largest_loop(part, wide_mm, shortest_mm))
    chosen: list[Loop] = []
    for loop in filter(None, loops):
        if not chosen or (loop.lengths_mm > GROWTH * chosen[-1].lengths_mm).any():
            chosen.append(loop)
    return chosen


def _grown(floor: FreeArea) -> FreeArea:
    """With each zone grown to hold the places from which doubled axes would reach it."""
    return FreeArea(floor.travel_mm, [(tuple(mm / 2 for mm in low), high) for low, high in floor.zones])


def widest_side_mm(part: Part, ground: Ground, array: AntennaArray, wavelength_mm: float) -> float:
    """Over which the wave is nearly flat, and the steps can still follow the phases between the antennas."""
    rays_mm = array.positions_mm() - part.user_mm(part.loop(ground.low_mm, np.zeros(len(part.axes))))
    distances_mm = np.linalg.norm(rays_mm, axis=1).clip(min=1)
    directions = rays_mm[:, : 3 if Z in part.axes else 2] / distances_mm[:, None]
    spread = float(np.linalg.norm(directions - directions.mean(0), axis=1).max()) + 1e-9
    return min(WIDE_SHARE * float(distances_mm.mean()), STEPS * wavelength_mm / 5 / spread)
