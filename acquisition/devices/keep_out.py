"""Where one carriage may go: its travel, less the keep-out zones, and the ways around those."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from ...common.arrays import XY, Array
from ...common.errors import InputError
from ..rig_file import TableEntry

CLEARANCE_MM = 1.0  # that a way keeps from a zone where it can, for backlash and a slip not yet found
GRAZING_COST_MM = 1e6  # more than any way is long


class FreeArea:
    def __init__(self, travel_mm: XY, zones_mm: Sequence[tuple[XY, XY]] = ()) -> None:
        self.travel_mm = travel_mm
        self.zones = tuple(dict.fromkeys(((x0, y0), (x1, y1)) for (x0, y0), (x1, y1) in zones_mm))
        self.zones_mm = np.array(self.zones, float).reshape(-1, 2, 2)

    @classmethod
    def of(cls, table: TableEntry, more_zones_mm: Sequence[tuple[XY, XY]] = ()) -> "FreeArea":
        """With the rig file's zones."""
        return cls(table.travel_mm, [*(zone.area_mm for zone in table.keep_out), *more_zones_mm])

    def allows(self, points_mm: Array) -> Array:
        """(..., 2) to bool (...)."""
        allowed = np.asarray(((points_mm >= 0) & (points_mm <= self.travel_mm)).all(-1))
        for low, high in self.zones_mm:
            allowed &= ~((points_mm >= low) & (points_mm <= high)).all(-1)
        return allowed

    def blocks(self, starts_mm: Array, ends_mm: Array) -> Array:
        """Whether each straight move touches a zone."""
        return _touches(self.zones_mm, starts_mm, ends_mm)

    def blocks_homing(self, from_mm: XY, to_mm: XY | None = None) -> bool:
        """Whether homing from this point, or from anywhere on the line to the other, could touch a zone.

        Boards home both axes at once or in either order, so all between the carriage and (0, 0) must be free.
        """
        behind_zones = self.zones_mm + np.array([[0], [np.inf]])
        return bool(_touches(behind_zones, np.array(from_mm), np.array(to_mm or from_mm)))

    def route(self, start_mm: XY, end_mm: XY) -> list[XY]:
        """The corners of the shortest way that keeps its distance from the zones, and then its end."""
        if not self.zones:
            return [end_mm]
        if (straight_mm := self._cost_mm(np.array(start_mm), np.array(end_mm))) < GRAZING_COST_MM:
            return [end_mm]
        corners, between_mm, previous = self._corner_ways
        first_mm, last_mm = (self._cost_mm(np.array(point), corners) for point in (start_mm, end_mm))
        total_mm = first_mm[:, None] + between_mm + last_mm
        if np.isfinite(straight_mm) and straight_mm <= total_mm.min() + 1e-6:
            return [end_mm]
        if not np.isfinite(total_mm).any():
            raise InputError(f"no way from {start_mm} to {end_mm} mm stays out of the keep-out zones")
        first, last = divmod(int(total_mm.argmin()), len(corners))
        way = [last]
        while way[-1] != first:
            way.append(previous[first, way[-1]])
        return [*((x, y) for x, y in corners[way[::-1]].tolist()), end_mm]

    def reaches(self, point_mm: XY) -> bool:
        """Whether a carriage may go there, and has a way from home."""
        try:
            return bool(self.allows(np.array(point_mm)) and self.route((0, 0), point_mm))
        except InputError:
            return False

    def nearest(self, point_mm: XY, margin_mm: float = CLEARANCE_MM) -> XY:
        """The nearest place, perhaps the point itself, that can be reached and is so far from every zone."""
        grown = self._grown_mm(margin_mm)
        xs, ys = (np.unique([point_mm[axis], *grown[:, :, axis].flat]) for axis in (0, 1))
        places = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 1, 2)
        places = places[~((places > grown[:, 0]) & (places < grown[:, 1])).all(-1).any(-1), 0]
        by_distance = places[np.linalg.norm(places - point_mm, axis=1).argsort(kind="stable")].tolist()
        return next(((x, y) for x, y in by_distance if self.reaches((x, y))), (0, 0))

    def _grown_mm(self, margin_mm: float) -> Array:
        return self.zones_mm + np.array([[-margin_mm], [margin_mm]])

    def _cost_mm(self, starts_mm: Array, ends_mm: Array) -> Array:
        """Of straight moves: their lengths, far more if they come near a zone, and infinite if they touch."""
        grazes = _touches(self._grown_mm(0.999 * CLEARANCE_MM), starts_mm, ends_mm)
        cost_mm = np.linalg.norm(ends_mm - starts_mm, axis=-1) + GRAZING_COST_MM * grazes
        return np.where(self.blocks(starts_mm, ends_mm), np.inf, cost_mm) if grazes.any() else cost_mm

    @cached_property
    def _corner_ways(self) -> tuple[Array, Array, Array]:
        from scipy.sparse import csgraph

        grown = self._grown_mm(CLEARANCE_MM)
        corners = np.concatenate([np.c_[grown[:, i, 0], grown[:, j, 1]] for i in (0, 1) for j in (0, 1)])
        corners = np.unique(corners.clip(0, self.travel_mm), axis=0)
        costs_mm = self._cost_mm(corners[:, None], corners[None])
        ways = cast(tuple[Array, Array], csgraph.shortest_path(costs_mm, return_predecessors=True))
        return corners, *ways


def _touches(zones_mm: Array, starts_mm: Array, ends_mm: Array) -> Array:
    span = ends_mm - starts_mm
    span = np.where(span == 0, 1e-12, span)
    touched = np.zeros(span.shape[:-1], bool)
    for low, high in zones_mm:
        at_low, at_high = (low - 1e-9 - starts_mm) / span, (high + 1e-9 - starts_mm) / span
        enters = np.minimum(at_low, at_high).max(-1).clip(min=0)
        leaves = np.maximum(at_low, at_high).min(-1).clip(max=1)
        touched |= enters <= leaves
    return touched
