"""Counting one user's samples in cells, and drawing those: squares on a table, or a ring round a turntable.

A volume is also cut into slices by height, and a turntable that travels by angle.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.geometry import Placement, rotation
from ...labelling.records import Setup

CELLS = 64  # along an area
SIDE = CELLS + 1
SPOT_MM = 1  # a user whose samples lie within this stood still
MOST_SLICES, MOST_SLICES_IN_ALL = 8, 32
RAIL_WIDTH, RING_WIDTH = 0.125, 0.25  # as they are drawn: of the length, and of the radius
WIDEST_RAIL_MM = 30
LEAST_RADIUS_MM = 20  # so that an antenna on a turntable's axis still has a ring
USUAL_STEP_DEG = 5


@dataclass(frozen=True)
class Slices:
    """Runs of the values that one column of the labels takes."""

    column: str
    runs: list[Array]  # each is sorted

    @classmethod
    def of(cls, column: str, values: Array, most: int) -> "Slices":
        distinct = np.unique(values[np.isfinite(values)].round(3))
        return cls(column, np.array_split(distinct, max(min(most, len(distinct)), 1)))

    def numbers(self, values: Array) -> Array:
        """Of the nearest run."""
        return np.searchsorted([(a[-1] + b[0]) / 2 for a, b in pairwise(self.runs)], values)


def span(values: Array, unit: str) -> str:
    low, high = (f"{round(float(end), 1):g}" for end in (values.min(), values.max()))
    return f"{low}{unit}" if low == high else f"{low} to {high}{unit}"


class Cells:
    """Squares, along a table's own axes if it has a `frame_mm`, and else along the room's.

    The frame's rows are its origin in the room, and the directions of its x and y.
    """

    def __init__(
        self,
        box_mm: Array,
        step_mm: float | None,
        frame_mm: Array | None = None,
        slices: Slices | None = None,
    ) -> None:
        self.column, self.slices = "position_mm" if frame_mm is None else "commanded_mm", slices
        self.slice_names: list[str] = []
        frame_mm = np.eye(3, 2, -1) if frame_mm is None else frame_mm
        low_mm, high_mm = box_mm if len(box_mm) else np.zeros((2, 2))
        self.extent_mm: Array = high_mm - low_mm
        side_mm = float(self.extent_mm.max())
        step_mm = step_mm or max(side_mm, SPOT_MM) / CELLS
        self._size: float = step_mm * max(1, math.ceil(side_mm / CELLS / step_mm - 1e-6))
        self._low: Array = low_mm - step_mm / 2
        filled_mm = ((high_mm - self._low) // self._size + 1) * self._size
        corners_mm = self._low + filled_mm * [(0, 0), (1, 0), (1, 1), (0, 1)]
        self.unit_mm: Array = frame_mm[1:] * self._size  # in the room, of one along each axis of a path
        self.corners_mm: Array = frame_mm[0] + corners_mm @ frame_mm[1:] if len(box_mm) else np.empty((0, 2))
        self.size = "{:g} \u00d7 {:g} mm".format(*self.extent_mm.round(1))

    @property
    def anchor_mm(self) -> Array:
        """Where a path's (0, 0) is in the room."""
        return self.corners_mm[0]

    def count(self, points: Array, across: Array | None = None) -> Array:
        """(slices, rows, columns), of the points in each cell. Those outside all cells are left out."""
        cells = (points[:, :2] - self._low) / self._size
        inside = ((cells >= 0) & (cells < SIDE)).all(1)
        column, row = cells[inside].astype(int).T
        if self.slices and across is not None:
            row += SIDE * self.slices.numbers(across[inside])
        depth = len(self.slices.runs) if self.slices else 1
        return np.bincount(row * SIDE + column, minlength=depth * SIDE**2).reshape(depth, SIDE, SIDE)

    def count_labels(self, labels: Array, own: Array) -> Array:
        """Of those that the mask `own` picks."""
        return self.count(labels[self.column][own], self.slices and labels[self.slices.column][own])

    def cover(self, cells: Array) -> str:
        """A path that covers the true cells."""
        return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, _, end in _rows(cells))

    def dots(self, cells: Array) -> str:
        """A path through the centres of the true cells. Dashed once a cell, it puts a dot on each."""
        return "".join(f"M{start}.5 {row}.5H{end}" for row, start, _, end in _rows(cells))


class Strip(Cells):
    """A rail's one row, drawn wide enough to be seen."""

    def __init__(self, box_mm: Array, step_mm: float | None, frame_mm: Array, slices: Slices | None) -> None:
        super().__init__(box_mm, step_mm, frame_mm, slices)
        length_mm = float(self.extent_mm[0])
        self.unit_mm[1] *= max(min(RAIL_WIDTH * length_mm, WIDEST_RAIL_MM) / self._size, 1)
        if len(box_mm):
            ends_mm = frame_mm[0] + np.outer((self.corners_mm - frame_mm[0]) @ frame_mm[1], frame_mm[1])
            self.corners_mm = ends_mm + np.outer((-0.5, -0.5, 0.5, 0.5), self.unit_mm[1])
        self.size = f"{round(length_mm, 1):g} mm"


class Ring(Cells):
    """A turntable's angles, where its arm takes the antenna. Further turns lie on the first."""

    def __init__(self, angles_deg: Array, placement: Placement, offset_mm: tuple[float, ...]) -> None:
        points = self._points(angles_deg)
        super().__init__(box(points), pitch(points) or USUAL_STEP_DEG)
        self.column, self.size = "commanded_deg", span(angles_deg, "\u00b0") if len(points) else ""
        self._placement, self._lead_deg = placement, math.degrees(math.atan2(offset_mm[1], offset_mm[0]))
        radius_mm = max(math.hypot(*offset_mm[:2]), LEAST_RADIUS_MM)
        unit_mm = radius_mm * min(math.radians(self._size), RING_WIDTH)
        self.radius, self.unit_mm = radius_mm / unit_mm, np.eye(2) * unit_mm
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * radius_mm * (1 + RING_WIDTH / 2)
        self.corners_mm = self.anchor_mm + corners

    @property
    def anchor_mm(self) -> Array:
        return np.array(self._placement.origin_mm[:2])

    @staticmethod
    def _points(angles_deg: Array) -> Array:
        return np.outer(angles_deg.round(6) % 360, (1, 0))

    def count(self, points: Array, across: Array | None = None) -> Array:
        """`points` are angles."""
        return super().count(self._points(points))

    def _along(self, columns: Array, radius: float) -> list[str]:
        heading_deg = self._placement.heading_deg(self._low[0] + columns * self._size) + self._lead_deg
        return [
            f"{x:.2f} {y:.2f}" for x, y in (rotation(heading_deg)[..., 0] * radius * self.radius).tolist()
        ]

    def cover(self, cells: Array) -> str:
        path = ""
        for _, start, _, end in _rows(cells):
            columns = np.linspace(start, end, math.ceil((end - start) * self._size / 4) + 1)
            edge = self._along(columns, 1 + RING_WIDTH / 2) + self._along(columns[::-1], 1 - RING_WIDTH / 2)
            path += f"M{'L'.join(edge)}z"
        return path

    def dots(self, cells: Array) -> str:
        return "".join(f"M{centre}h.1" for centre in self._along(np.flatnonzero(cells[0]) + 0.5, 1))


def planned_cells(setup: Setup, rider: int, plan: dict[str, Array]) -> tuple[Cells, Array]:
    """Its cells, and how many samples the plan has in each."""
    own = setup.tables[rider]
    name = own.follows or own.name
    places_mm = plan["targets_mm"][plan["wanted"][:, rider], rider]
    keys: dict[str, Any] = setup.identity.get("tables", {}).get(name, {})
    given = {key: keys[key] for key in keys.keys() & Placement.model_fields}
    placement = Placement.model_validate({"origin_mm": (0, 0, 0)} | given)
    most = max(1, min(MOST_SLICES, MOST_SLICES_IN_ALL // len(setup.tables)))
    slices, across, names = None, None, list[str]()
    if "angle" in own.axes:
        across = places_mm[:, 3] / plan["mm_per_deg"][rider]
        if "x" not in own.axes:
            ring = Ring(across, placement, own.offset_mm)
            return ring, ring.count(across)
        slices = Slices.of("commanded_deg", across, most)
        names = [span(run, "\u00b0") for run in slices.runs if len(run)]
        origin_mm, edges_mm = np.array(placement.origin_mm[:2]), placement.matrix.T
    else:
        outline_mm = np.array(own.outline_mm)
        origin_mm, edges_mm = outline_mm[0], outline_mm[[1, 3]] - outline_mm[0]
    if "z" in own.axes:
        across, home_mm = places_mm[:, 2], placement.origin_mm[2] + own.offset_mm[2]
        slices = Slices.of("commanded_z_mm", across, most)
        names = ["z " + span(home_mm + run * placement.rise, " mm") for run in slices.runs if len(run)]
    if "y" not in own.axes:
        edges_mm = np.array([edges_mm[0], edges_mm[0] @ rotation(-90)])
    frame_mm = np.vstack([origin_mm, edges_mm / np.linalg.norm(edges_mm, axis=1, keepdims=True)])
    ground_mm, kind = places_mm[:, :2], Cells if "y" in own.axes else Strip
    cells = kind(box(ground_mm), setup.step_mm or pitch(ground_mm), frame_mm, slices)
    cells.slice_names = names
    return cells, cells.count(ground_mm, across)


def box(points_mm: Array) -> Array:
    """The low and the high corner; none if there is no point."""
    x_mm, y_mm = points_mm[np.isfinite(points_mm[:, 0] + points_mm[:, 1])].T
    return np.array([(end(x_mm), end(y_mm)) for end in (np.min, np.max) if len(x_mm)]).reshape(-1, 2)


def pitch(points_mm: Array) -> float | None:
    """Of points on a square grid that nobody has declared, as in an import. None if they are not."""
    gaps_mm: Array = np.concatenate([np.diff(np.unique(each.round(2))) for each in points_mm.T])
    return float(gaps_mm.mean()) if len(gaps_mm) > 2 and gaps_mm.max() - gaps_mm.min() < 0.02 else None


def _rows(cells: Array) -> list[list[int]]:
    """For each run of true cells along a row: the row, its start, the row again, and its end."""
    return np.argwhere(np.diff(cells, prepend=False, append=False)).reshape(-1, 4).tolist()
