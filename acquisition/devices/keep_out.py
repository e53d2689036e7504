"""Where one carriage may go: its travel, less the keep-out zones, and the ways around those."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from ...common.arrays import XY, Array
from ...common.errors import InputError

CLEARANCE_MM = 1.0  # of a detour from a zone's corner


class FreeArea:
    def __init__(self, travel_mm: XY, zones_mm: Sequence[tuple[XY, XY]] = ()) -> None:
        self.travel_mm = travel_mm
        self.zones_mm = np.array(zones_mm, float).reshape(-1, 2, 2)

    def allows(self, points_mm: Array) -> Array:
        """(..., 2) to bool (...)."""
        allowed = np.asarray(((points_mm >= 0) & (points_mm <= self.travel_mm)).all(-1))
        for low, high in self.zones_mm:
            allowed &= ~((points_mm >= low) & (points_mm <= high)).all(-1)
        return allowed

    def blocks(self, starts_mm: Array, ends_mm: Array) -> Array:
        """Whether each straight move touches a zone."""
        span = ends_mm - starts_mm
        span = np.where(span == 0, 1e-12, span)
        blocked = np.zeros(span.shape[:-1], bool)
        for low, high in self.zones_mm:
            at_low, at_high = (low - 1e-9 - starts_mm) / span, (high + 1e-9 - starts_mm) / span
            enters = np.minimum(at_low, at_high).max(-1).clip(min=0)
            leaves = np.maximum(at_low, at_high).min(-1).clip(max=1)
            blocked |= enters <= leaves
        return blocked

    def blocks_homing(self, from_mm: XY | Array) -> bool:
        """From any of (..., 2). Homing runs both axes at one speed until the first reaches its switch."""
        start = np.asarray(from_mm, float)
        bend = start - start.min(-1, keepdims=True)
        return bool((self.blocks(start, bend) | self.blocks(bend, 0 * bend)).any())

    def route(self, start_mm: XY, end_mm: XY) -> list[XY]:
        """The corners of the shortest way, and then its end."""
        if not len(self.zones_mm) or not self.blocks(np.array(start_mm), np.array(end_mm)):
            return [end_mm]
        corners, between_mm, previous = self._corner_ways
        first_mm, last_mm = (self._sight_mm(np.array(point), corners) for point in (start_mm, end_mm))
        total_mm = first_mm[:, None] + between_mm + last_mm
        if not np.isfinite(total_mm).any():
            raise InputError(f"the keep-out zones leave no way from {start_mm} to {end_mm} mm")
        first, last = divmod(int(total_mm.argmin()), len(corners))
        way = [last]
        while way[-1] != first:
            way.append(previous[first, way[-1]])
        return [*((x, y) for x, y in corners[way[::-1]].tolist()), end_mm]

    def _sight_mm(self, starts_mm: Array, ends_mm: Array) -> Array:
        return np.where(self.blocks(starts_mm, ends_mm), np.inf, np.linalg.norm(ends_mm - starts_mm, axis=-1))

    @cached_property
    def _corner_ways(self) -> tuple[Array, Array, Array]:
        from scipy.sparse import csgraph

        grown = self.zones_mm + np.array([[-CLEARANCE_MM], [CLEARANCE_MM]])
        corners = np.concatenate([np.c_[grown[:, i, 0], grown[:, j, 1]] for i in (0, 1) for j in (0, 1)])
        corners = np.unique(corners.clip(0, self.travel_mm), axis=0)
        sight_mm = self._sight_mm(corners[:, None], corners[None])
        ways = cast(tuple[Array, Array], csgraph.shortest_path(sight_mm, return_predecessors=True))
        return corners, *ways
