"""The lattice over a floor or in a volume, on which the default network keeps a filter for each node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ..core.nearest_points import NearestPoints, sorted_rows

PATCH = 5
SHEET_STEPS = 2**24  # along x between sheets, so that no node of one is near a node of another


def steps_around(axes: int, side: int = PATCH) -> Array:
    """(side ** axes, axes): from the middle of a square or cube of nodes to each."""
    return np.array(list(np.ndindex((side,) * axes))) - side // 2


@dataclass(frozen=True)
class Lattice:
    """Samples whose channels disagree at the same places, as of two rooms, lie on separate sheets."""

    step_mm: float
    nodes: Array  # integer (nodes, axes), in steps, with the sheets side by side

    @classmethod
    def around(cls, places_mm: Array, step_mm: float, reach_mm: float) -> "Lattice":
        """The corners of every square that holds a place, and all nodes within `reach_mm` of one."""
        squares = _distinct(np.floor(places_mm / step_mm))
        corners = _distinct(squares[:, None] + list(np.ndindex((2,) * places_mm.shape[1])))
        rings = int(reach_mm / step_mm) + 1
        near = _distinct(corners[:, None] + steps_around(places_mm.shape[1], 2 * rings + 1))
        distances_mm = NearestPoints(places_mm).nearest(near * step_mm)[0]
        return cls(step_mm, _distinct(np.vstack([corners, near[distances_mm < reach_mm]])))

    def joined(self, other: "Lattice") -> "Lattice":
        return Lattice(self.step_mm, _distinct(np.vstack([self.nodes, other.nodes])))

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def axes(self) -> int:
        return self.nodes.shape[1]

    @cached_property
    def _places(self) -> NearestPoints:
        return NearestPoints(self.nodes)

    @property
    def places_mm(self) -> Array:
        return self.nodes * self.step_mm

    @cached_property
    def room_mm(self) -> Array:
        """In the room, whatever the sheet."""
        return ((self.nodes + SHEET_STEPS // 2) % SHEET_STEPS - SHEET_STEPS // 2) * self.step_mm

    def nearest(self, places_mm: Array) -> Array:
        return self._places.nearest(places_mm / self.step_mm)[1]

    def patches(self, side: int = PATCH) -> tuple[Array, Array]:
        """For each node, those round it (nodes, side ** axes), and whether each of these exists."""
        distances, nearest = self._places.nearest(self.nodes[:, None] + steps_around(self.axes, side))
        return nearest.astype(np.int32), distances == 0


def on_sheets(positions_mm: Array, sheets: Array, step_mm: float) -> Array:
    return positions_mm + np.outer(sheets, SHEET_STEPS * step_mm * np.eye(positions_mm.shape[1])[0])


def _distinct(nodes: Array) -> Array:
    order, starts = sorted_rows(nodes := nodes.reshape(-1, nodes.shape[-1]))
    return nodes[order[starts]].astype(np.int64)
