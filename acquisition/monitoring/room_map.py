"""The room from above: how much of each table is measured, and where samples were rejected."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...common.arrays import XY, Array
from ...labelling.exchange.additions import NOMINAL_ANTENNAS
from ...labelling.records import Setup
from .charts import round_up

WIDTH = 1000
MARGIN = 46
LETTER_WIDTH = 24  # of a table's name, on a phone
CELLS = 50  # along a table
# A cell that lacks even one sample is plainly paler than a full one.
SHARES, OPACITIES = (1e-9, 0.2, 0.6, 1), (0.22, 0.38, 0.58, 0.92)


@dataclass(frozen=True)
class TableMap:
    outline: str
    label_at: XY | None
    label_letters: int  # so many fit along the table
    transform: str  # from cells to the picture
    planned: str
    layers: list[tuple[float, str]]  # opacity, path


@dataclass(frozen=True)
class _Cells:
    """Of one table, in its own coordinates if it has a plan and in the room's if not."""

    label: str  # the one that is in those coordinates
    low_mm: Array
    size_mm: float

    def count(self, points_mm: Array) -> Array:
        side, known_mm = CELLS + 1, points_mm[np.isfinite(points_mm[:, 0] + points_mm[:, 1]), :2]
        column, row = ((known_mm - self.low_mm) / self.size_mm).clip(0, CELLS).astype(int).T
        return np.bincount(row * side + column, minlength=side**2).reshape(side, side)


class RoomMap:
    def __init__(
        self,
        setup: Setup,
        live: Callable[[], Iterable[Array]],
        rejected: Array,
        retaken: Array,
        plan: dict[str, Array] | None,
    ) -> None:
        """Each call of `live` gives LABELS in blocks, and `retaken` is a mask of the `rejected` LABELS.

        `plan` holds a Plan's `targets_mm` and `wanted`.
        """
        self._setup = setup
        walks = [np.array(scenario.path_mm) for scenario in setup.scenarios if scenario.path_mm]
        outlines = [np.reshape(table.outline_mm, (-1, 2)) for table in setup.tables]
        tables = range(len(outlines))
        if not all(map(len, outlines)):
            plan = None
        if plan:
            boxes_mm = [_box(_planned_mm(plan, table)) for table in tables]
        else:  # a session or an import: only what it holds is known
            found_mm = [
                [_box(block["position_mm"][block["table"] == t, :2]) for t in tables] for block in live()
            ]
            boxes_mm = [_box(np.vstack([boxes[table] for boxes in found_mm])) for table in tables]
        made_up = NOMINAL_ANTENNAS in setup.scene.get("assumed", ())
        antennas_mm = np.empty((0, 2)) if made_up else setup.antenna_positions_mm[:, :2]
        self._fit(np.vstack([antennas_mm, *([] if plan else boxes_mm), *outlines, *walks]))
        self.antennas = self._distinct(antennas_mm, 4)
        self.retaken = self._distinct(rejected["position_mm"][retaken, :2], 18)
        self.rejected = self._distinct(rejected["position_mm"][~retaken, :2], 18)
        self.walks = [self._points(walk) for walk in walks]

        cells = [self._cells(box_mm, "commanded_mm" if plan else "position_mm") for box_mm in boxes_mm]
        measured = np.zeros((len(cells), CELLS + 1, CELLS + 1), int)
        for labels in live():
            for table, own in enumerate(cells):
                measured[table] += own.count(labels[own.label][labels["table"] == table])
        planned = [cells[table].count(_planned_mm(plan, table)) for table in tables] if plan else measured
        self.tables = list(map(self._table, outlines, cells, planned, measured))

    def _fit(self, points_mm: Array) -> None:
        points_mm = points_mm[np.isfinite(points_mm).all(1)]
        low, high = (points_mm.min(0), points_mm.max(0)) if len(points_mm) else np.zeros((2, 2))
        width_mm, depth_mm = np.maximum(high - low, 10).tolist()
        self._zoom: float = min((WIDTH - 2 * MARGIN) / width_mm, WIDTH / depth_mm)
        self.height = round(max(depth_mm * self._zoom, 0.3 * WIDTH) + 2 * MARGIN)
        self._centre_mm = (low + high) / 2
        self.ruler_mm = round_up(70 / self._zoom)
        self.ruler = round(self.ruler_mm * self._zoom)

    def place(self, room_mm: Array | XY) -> Array:
        return (room_mm - self._centre_mm) * (self._zoom, -self._zoom) + (WIDTH / 2, self.height / 2)

    def _points(self, room_mm: Array) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in self.place(room_mm).tolist())

    def _distinct(self, room_mm: Array, apart: int) -> list[list[float]]:
        """One of the points in each square of `apart` units."""
        placed = self.place(room_mm[np.isfinite(room_mm).all(1)])
        return placed[np.unique(placed // apart @ (1, WIDTH), return_index=True)[1]].round(1).tolist()

    def _cells(self, box_mm: Array, label: str) -> _Cells:
        low_mm, high_mm = box_mm if len(box_mm) else np.zeros((2, 2))
        step_mm = self._setup.step_mm or 12 / self._zoom
        steps = max(1, math.ceil((high_mm - low_mm).max() / CELLS / step_mm - 1e-6))
        return _Cells(label, low_mm - step_mm / 2, step_mm * steps)

    def _table(self, outline_mm: Array, cells: _Cells, planned: Array, measured: Array) -> TableMap:
        origin_mm, axes = np.zeros(2), np.eye(2)
        if cells.label == "commanded_mm":
            edges_mm = outline_mm[[1, 3]] - outline_mm[0]
            origin_mm, axes = outline_mm[0], edges_mm / np.linalg.norm(edges_mm, axis=1, keepdims=True)
        corners = self.place(outline_mm)
        label_at = (corners[:, 0].min().round(), corners[:, 1].min().round() - 9) if len(corners) else None
        letters = max(3, int(np.ptp(corners[:, 0]) / LETTER_WIDTH)) if len(corners) else 0
        if not planned.any():
            return TableMap(self._points(outline_mm), label_at, letters, "", "", [])
        level = np.searchsorted(SHARES, measured / planned.clip(min=1), "right")
        matrix = [
            *(axes * cells.size_mm * (self._zoom, -self._zoom)).ravel(),
            *self.place(origin_mm + cells.low_mm @ axes),
        ]
        return TableMap(
            self._points(outline_mm),
            label_at,
            letters,
            f"matrix({' '.join(f'{value:.3f}' for value in matrix)})",
            _runs(planned > 0),
            [
                (opacity, path)
                for index, opacity in enumerate(OPACITIES, 1)
                if (path := _runs(level == index))
            ],
        )


def _planned_mm(plan: dict[str, Array], table: int) -> Array:
    return plan["targets_mm"][plan["wanted"][:, table], table]


def _box(points_mm: Array) -> Array:
    """The low and the high corner; none if there is no point."""
    x_mm, y_mm = points_mm[np.isfinite(points_mm[:, 0] + points_mm[:, 1])].T
    return np.array([(end(x_mm), end(y_mm)) for end in (np.min, np.max) if len(x_mm)]).reshape(-1, 2)


def _runs(cells: Array) -> str:
    """A path that covers the true cells, one rectangle for each run along a row."""
    edges: list[list[int]] = np.argwhere(np.diff(cells, prepend=False, append=False)).reshape(-1, 4).tolist()
    return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, _, end in edges)
