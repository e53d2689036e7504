"""Where one carriage may go: its travel, less the keep-out zones, and the ways round or over those.

Points are places, as `acquisition/stage.py` defines them. A zone holds along every axis that it leaves out.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from ...common.arrays import Array, Place
from ...common.errors import InputError
from ..stage import ANGLE, Stage, Z
from ..zones import Corners, Zone

CLEARANCE_MM = 1.0  # that a way keeps from a zone where it can, for backlash and a slip not yet found
GRAZING_COST_MM = 1e6  # more than any way is long
SWITCH_CORNER_MM = 10.0  # creeping up to the switches stays within this of them, on each axis


class FreeArea:
    def __init__(self, travel_mm: Place, zones_mm: Sequence[Corners] = ()) -> None:
        self.travel_mm = travel_mm
        self.home_mm: Place = (0,) * len(travel_mm)
        self.zones = tuple(dict.fromkeys((tuple(low), tuple(high)) for low, high in zones_mm))
        self.zones_mm = np.tile([[-np.inf], [np.inf]], (len(self.zones), 1, len(travel_mm)))
        for zone_mm, corners in zip(self.zones_mm, self.zones, strict=True):
            zone_mm[:, : len(corners[0])] = corners
        self._has_height = any(travel_mm[Z:ANGLE])

    @classmethod
    def of(cls, stage: Stage, more_zones: Sequence[Zone] = ()) -> "FreeArea":
        """With the rig file's zones."""
        zones = [*stage.entry.keep_out, *more_zones]
        return cls(stage.travel_mm, [zone.for_carriage(stage.radius_mm) for zone in zones])

    def with_zones(self, zones_mm: Sequence[Corners]) -> "FreeArea":
        return FreeArea(self.travel_mm, [*self.zones, *zones_mm])

    def allows(self, points_mm: Array) -> Array:
        """(..., width) to bool (...)."""
        allowed = np.asarray(((points_mm >= 0) & (points_mm <= self.travel_mm)).all(-1))
        for low, high in self.zones_mm:
            allowed &= ~((points_mm >= low) & (points_mm <= high)).all(-1)
        return allowed

    def blocks(self, starts_mm: Array, ends_mm: Array) -> Array:
        """Whether each straight move touches a zone."""
        return _touches(self.zones_mm, starts_mm, ends_mm)

    def blocks_corner(self, place_mm: Place) -> bool:
        """Whether a zone reaches into the box between this place and home."""
        return bool((self.zones_mm[:, 0] - 1e-9 <= place_mm).all(-1).any())

    @property
    def blocks_switches(self) -> bool:
        """Whether a zone is too near to them for creeping up to them."""
        return self.blocks_corner((SWITCH_CORNER_MM,) * len(self.travel_mm))

    def blocks_homing(self, from_mm: Place, to_mm: Place | None = None) -> bool:
        """Whether homing from this point, or from anywhere on the line to the other, could touch a zone.

        A gantry homes z first. Boards then home x and y at once or in either order, so at the height of home,
        all between the carriage and (0, 0) must be free.
        """
        barred_mm = self.zones_mm.copy()
        barred_mm[:, 1, Z:] = np.inf
        at_home_height = (barred_mm[:, 0, Z:] <= 0).all(-1)
        barred_mm[at_home_height, 1], barred_mm[at_home_height, 0, Z:] = np.inf, -np.inf
        return bool(_touches(barred_mm, np.array(from_mm), np.array(to_mm or from_mm)))

    def route(self, start_mm: Place, end_mm: Place) -> list[Place]:
        """The corners of a short way that keeps its distance from the zones, and then its end."""
        if not self.zones:
            return [end_mm]
        columns = ANGLE if self._has_height else Z
        start, end = np.array(start_mm[:columns], float), np.array(end_mm[:columns], float)
        if self._cost_mm(start, end) < GRAZING_COST_MM:
            return [end_mm]
        corners = (self._corners_in_space if self._has_height else self._corners_in_plane)(start, end)
        if corners is None:
            raise InputError(f"no way from {start_mm} to {end_mm} mm stays out of the keep-out zones")
        return [*((*corner, *end_mm[columns:]) for corner in corners.tolist()), end_mm]

    def reaches(self, point_mm: Place) -> bool:
        """Whether a carriage may go there, and has a way from home."""
        try:
            return bool(self.allows(np.array(point_mm)) and self.route(self.home_mm, point_mm))
        except InputError:
            return False

    def nearest(self, point_mm: Place, margin_mm: float = CLEARANCE_MM) -> Place:
        """The nearest place, perhaps the point itself, that can be reached and is so far from every zone."""
        grown = self._grown_mm(margin_mm)
        lines = [np.unique([mm, *grown[:, :, axis].flat]) for axis, mm in enumerate(point_mm)]
        places = np.stack(np.meshgrid(*(line[np.isfinite(line)] for line in lines)), -1)
        places = places.reshape(-1, len(point_mm))
        for low, high in grown:
            places = places[~((places > low) & (places < high)).all(-1)]
        by_distance = places[np.linalg.norm(places - point_mm, axis=1).argsort(kind="stable")]
        return next(filter(self.reaches, (tuple(place.tolist()) for place in by_distance)), self.home_mm)

    def _grown_mm(self, margin_mm: float) -> Array:
        return self.zones_mm + np.array([[-margin_mm], [margin_mm]])

    def _cost_mm(self, starts_mm: Array, ends_mm: Array) -> Array:
        """Of straight moves: their lengths, far more if they come near a zone, and infinite if they touch."""
        grazes = _touches(self._grown_mm(0.999 * CLEARANCE_MM), starts_mm, ends_mm)
        cost_mm = np.linalg.norm(ends_mm - starts_mm, axis=-1) + GRAZING_COST_MM * grazes
        return np.where(self.blocks(starts_mm, ends_mm), np.inf, cost_mm) if grazes.any() else cost_mm

    def _corners_in_plane(self, start: Array, end: Array) -> Array | None:
        """In a plane, the shortest way bends only at the zones' corners."""
        corners, between_mm, previous = self._corner_ways
        straight_mm = self._cost_mm(start, end)
        total_mm = self._cost_mm(start, corners)[:, None] + between_mm + self._cost_mm(end, corners)
        if np.isfinite(straight_mm) and straight_mm <= total_mm.min() + 1e-6:
            return corners[:0]
        if not np.isfinite(total_mm).any():
            return None
        first, last = divmod(int(total_mm.argmin()), len(corners))
        return corners[_way(previous[first], first, last)]

    @cached_property
    def _corner_ways(self) -> tuple[Array, Array, Array]:
        from scipy.sparse import csgraph

        grown = self._grown_mm(CLEARANCE_MM)
        corners = np.concatenate([np.c_[grown[:, i, 0], grown[:, j, 1]] for i in (0, 1) for j in (0, 1)])
        corners = np.unique(corners.clip(0, self.travel_mm[:Z]), axis=0)
        costs_mm = self._cost_mm(corners[:, None], corners[None])
        ways = cast(tuple[Array, Array], csgraph.shortest_path(costs_mm, return_predecessors=True))
        return corners, *ways

    def _corners_in_space(self, start: Array, end: Array) -> Array | None:
        """Heeds only the zones that prove to be in the way: the work grows with their number cubed."""
        heeded, corners = list[Corners](), np.empty((0, ANGLE))
        while corners is not None:
            way = np.vstack([start, corners, end])
            near = zip(self.zones, self._grown_mm(0.999 * CLEARANCE_MM)[:, None], strict=True)
            met = [zone for zone, mm in near if zone not in heeded and _touches(mm, way[:-1], way[1:]).any()]
            if not met:
                break
            heeded += met
            corners = FreeArea(self.travel_mm, heeded)._corners_on_lattice(start, end)
        return corners

    def _corners_on_lattice(self, start: Array, end: Array) -> Array | None:
        """In space, a way may bend anywhere along the zones' edges, so their corners would miss some ways.

        The way is sought on a lattice of lines beside the zones' faces, and then pulled straight.
        """
        faces_mm = self._grown_mm(CLEARANCE_MM).clip(0, self.travel_mm)
        lines = [np.unique([start[axis], end[axis], *faces_mm[:, :, axis].flat]) for axis in range(ANGLE)]
        points = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, ANGLE)
        first, last = (int((points == point).all(1).argmax()) for point in (start, end))
        costs_mm, previous = _ways_from(first, self._lattice(lines))
        if not np.isfinite(costs_mm[last]) or self.blocks(start, start):
            return None
        points = points[_way(previous, first, last)]
        # Each bend costs a little, so that points in line are left out. A graze counts by its length.
        along_mm = self._cost_mm(points[:, None], points[None])
        grazes = along_mm >= GRAZING_COST_MM
        along_mm[grazes] += GRAZING_COST_MM * (along_mm[grazes] - GRAZING_COST_MM) / 1000
        _, previous = _ways_from(0, along_mm + CLEARANCE_MM)
        return points[_way(previous, 0, len(points) - 1)[1:-1]]

    def _lattice(self, lines: list[Array]) -> Array:
        """The costs, as a sparse matrix, of the moves between neighbouring crossings of these lines."""
        from scipy import sparse

        nodes = np.arange(np.prod([len(line) for line in lines])).reshape([len(line) for line in lines])
        edges: list[Array] = []
        for axis, line in enumerate(lines):
            starts, ends = np.delete(nodes, -1, axis), np.delete(nodes, 0, axis)
            spans = [(own[:-1], own[1:]) if own is line else (own, own) for own in lines]
            weights = np.ones(starts.shape)
            for margin_mm, weight in (0.999 * CLEARANCE_MM, GRAZING_COST_MM), (1e-9, np.inf):
                for low, high in self._grown_mm(margin_mm):
                    inside = [(b >= low[own]) & (a <= high[own]) for own, (a, b) in enumerate(spans)]
                    weights[np.ix_(*inside)] = weight
            costs_mm = np.moveaxis(np.moveaxis(weights, axis, -1) * np.diff(line), -1, axis)
            edges.append(np.stack([costs_mm, starts, ends])[:, np.isfinite(costs_mm)])
        costs_mm, *pairs = np.hstack(edges)
        return cast(Array, sparse.csr_array((costs_mm, tuple(np.array(pairs, int))), (nodes.size,) * 2))


def _ways_from(first: int, costs: Array) -> tuple[Array, Array]:
    """The least cost of reaching each node of a graph, and the node before it."""
    from scipy.sparse import csgraph

    return cast(tuple[Array, Array], csgraph.dijkstra(costs, False, first, return_predecessors=True))


def _way(previous: Array, first: int, last: int) -> list[int]:
    way = [last]
    while way[-1] != first:
        way.append(previous[way[-1]])
    return way[::-1]


def _touches(zones_mm: Array, starts_mm: Array, ends_mm: Array) -> Array:
    span = ends_mm - starts_mm
    span = np.where(span == 0, 1e-12, span)
    touched = np.zeros(span.shape[:-1], bool)
    for low, high in zones_mm[..., : span.shape[-1]]:
        at_low, at_high = (low - 1e-9 - starts_mm) / span, (high + 1e-9 - starts_mm) / span
        enters = np.minimum(at_low, at_high).max(-1).clip(min=0)
        leaves = np.maximum(at_low, at_high).min(-1).clip(max=1)
        touched |= enters <= leaves
    return touched
