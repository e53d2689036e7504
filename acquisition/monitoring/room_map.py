"""The room from above: what is measured on each table, and where samples are flagged, suspect or rejected.

Each table's ground is divided into square cells. An area that is small in the room also gets a close-up.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from rich.cells import cell_len

from ...common.arrays import XY, Array
from ...labelling.records import Setup
from .charts import round_up
from .rendering import shortened

WIDTH, MOST_HEIGHT, MARGIN = 1000, 700, 50  # in the picture's own units, as all that has no unit here
LETTER_WIDTH, LINE_HEIGHT = 22, 36  # of a table's name, on a phone
FEWEST_LETTERS = 9  # that a name is shortened to; below this the tables are numbered
SMALL = 450  # an area of less than this gets a close-up
SPOT_MM = 1  # a user whose samples lie within this stood still
CELLS = 64  # along an area
# A cell that lacks even one sample is plainly paler than a full one.
SHARES, OPACITIES = (1e-9, 0.2, 0.6, 1), (0.22, 0.38, 0.58, 0.92)
MARKS = ("unconfirmed", "flagged", "retaken", "rejected", "suspect")  # each is drawn over those before it


@dataclass(frozen=True)
class Area:
    """The cells of one table. Its paths count in cells."""

    transform: str  # from cells to the picture
    planned: str
    layers: list[tuple[float, str]]  # opacity, path
    marks: dict[str, str]  # paths, by name in MARKS
    view_box: str  # the part of the picture that it takes
    size_mm: XY  # from its first point to its last
    is_small: bool
    is_whole: bool


@dataclass(frozen=True)
class TableMap:
    name: str
    outline: str
    label: tuple[str, float, float] | None  # its text, x and y
    area: Area | None
    spot: XY | None  # in place of an area, where the user stood still


class _Cells:
    """Of one table: in its own coordinates if it has a plan and an outline, and else in the room's."""

    def __init__(self, box_mm: Array, step_mm: float | None, outline_mm: Array | None) -> None:
        self.column = "position_mm" if outline_mm is None else "commanded_mm"
        self._origin_mm, self.axes = np.zeros(2), np.eye(2)
        if outline_mm is not None:
            edges_mm = outline_mm[[1, 3]] - outline_mm[0]
            self._origin_mm = outline_mm[0]
            self.axes = edges_mm / np.linalg.norm(edges_mm, axis=1, keepdims=True)
        low_mm, high_mm = box_mm if len(box_mm) else np.zeros((2, 2))
        self.extent_mm: Array = high_mm - low_mm
        side_mm = float(self.extent_mm.max())
        step_mm = step_mm or max(side_mm, SPOT_MM) / CELLS
        self.size_mm: float = step_mm * max(1, math.ceil(side_mm / CELLS / step_mm - 1e-6))
        self._low_mm: Array = low_mm - step_mm / 2
        filled_mm = ((high_mm - self._low_mm) // self.size_mm + 1) * self.size_mm
        corners_mm = self._low_mm + filled_mm * [(0, 0), (1, 0), (1, 1), (0, 1)]
        self.corners_mm = self.in_room(corners_mm) if len(box_mm) else np.empty((0, 2))
        self.counts = {name: self.count(np.empty((0, 2))) for name in ("measured", *MARKS)}

    def in_room(self, own_mm: Array) -> Array:
        return self._origin_mm + own_mm @ self.axes

    def count(self, points_mm: Array) -> Array:
        """Of the points in each cell. Those outside all cells are left out."""
        side, cells = CELLS + 1, (points_mm[:, :2] - self._low_mm) / self.size_mm
        column, row = cells[((cells >= 0) & (cells < side)).all(1)].astype(int).T
        return np.bincount(row * side + column, minlength=side**2).reshape(side, side)


class RoomMap:
    def __init__(
        self,
        setup: Setup,
        live: Callable[[], Iterable[Array]],
        rejected: Array,
        retaken: Array,
        plan: dict[str, Array] | None,
        marked_ids: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Each call of `live` gives LABELS in blocks, and `retaken` is a mask of the `rejected` LABELS.

        `plan` holds a Plan's `targets_mm` and `wanted`. Without it, only what was measured is drawn.
        `marked_ids` has the "unconfirmed" and the "suspect" samples.
        """
        outlines_mm = [np.reshape(table.outline_mm, (-1, 2)) for table in setup.tables]
        tables = range(len(outlines_mm))
        if plan and all(map(len, outlines_mm)):
            planned_mm = [plan["targets_mm"][plan["wanted"][:, table], table] for table in tables]
            cells = [
                _Cells(_box(planned_mm[t]), setup.step_mm or _pitch_mm(planned_mm[t]), outlines_mm[t])
                for t in tables
            ]
            planned = [cells[table].count(planned_mm[table]) for table in tables]
        else:
            cells = _cells_around(live(), setup)
            planned = [each.counts["measured"] for each in cells]
        for labels in live():
            _count(cells, "measured", labels)
            _count(cells, "flagged", labels[labels["flags"] > 0])
            for mark, ids in (marked_ids or {}).items():
                _count(cells, mark, labels[np.isin(labels["sample_id"], ids)])
        _count(cells, "retaken", rejected[retaken])
        _count(cells, "rejected", rejected[~retaken])

        made_up = not setup.antennas_known
        antennas_mm = np.empty((0, 2)) if made_up else setup.antenna_positions_mm[:, :2]
        walks_mm = {each.name: np.array(each.path_mm) for each in setup.scenarios if each.path_mm}
        self._fit(np.vstack([antennas_mm, *outlines_mm, *walks_mm.values(), *(c.corners_mm for c in cells)]))
        self.antennas = self._distinct(antennas_mm, 4)
        self.walks = {name: self._points(path_mm) for name, path_mm in walks_mm.items()}
        names = [table.name for table in setup.tables]
        grounds = [self.place(np.vstack([outlines_mm[t], cells[t].corners_mm])) for t in tables]
        texts = _fitting(names, grounds)
        self.numbered = texts is None  # the tables carry numbers from 1, as their names do not fit
        labels = _set_apart(texts or [str(table + 1) for table in tables], grounds, inside=self.numbered)
        self.tables = [
            TableMap(names[t], self._points(outlines_mm[t]), labels[t], *self._measured(cells[t], planned[t]))
            for t in tables
        ]

    @property
    def areas(self) -> list[Area]:
        return [table.area for table in self.tables if table.area]

    @property
    def close_ups(self) -> list[tuple[int, TableMap]]:
        """With each table's index. All areas have one if any is small."""
        needed = any(area.is_small for area in self.areas)
        return [(index, table) for index, table in enumerate(self.tables) if needed and table.area]

    @property
    def marks(self) -> list[str]:
        return [mark for mark in MARKS if any(mark in area.marks for area in self.areas)]

    @property
    def has_partial_cells(self) -> bool:
        return any(opacity < OPACITIES[-1] for area in self.areas for opacity, _ in area.layers)

    def _fit(self, points_mm: Array) -> None:
        points_mm = points_mm[np.isfinite(points_mm).all(1)]
        low, high = (points_mm.min(0), points_mm.max(0)) if len(points_mm) else np.zeros((2, 2))
        width_mm, depth_mm = np.maximum(high - low, 10).tolist()
        self._zoom: float = min((WIDTH - 2 * MARGIN) / width_mm, MOST_HEIGHT / depth_mm)
        self.height = round(max(depth_mm * self._zoom, 0.2 * WIDTH) + 2 * MARGIN)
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

    def _measured(self, cells: _Cells, planned: Array) -> tuple[Area | None, XY | None]:
        if not planned.any():
            return None, None
        corners = self.place(cells.corners_mm)
        if cells.column == "position_mm" and cells.extent_mm.max() < SPOT_MM:
            return None, tuple(corners.mean(0).round(1).tolist())
        level = np.searchsorted(SHARES, cells.counts["measured"] / planned.clip(min=1), "right")
        matrix = [*(cells.axes * cells.size_mm * (self._zoom, -self._zoom)).ravel(), *corners[0]]
        size = np.ptp(corners, axis=0)
        area = Area(
            transform=f"matrix({_numbers(matrix)})",
            planned=_runs(planned > 0),
            layers=[(o, path) for index, o in enumerate(OPACITIES, 1) if (path := _runs(level == index))],
            marks={
                mark: path
                for mark in MARKS
                if (path := (_dots if mark == "retaken" else _runs)(cells.counts[mark] > 0))
            },
            view_box=_numbers([*corners.min(0), *size]),
            size_mm=tuple(cells.extent_mm.round(1).tolist()),
            is_small=bool(size.max() < SMALL),
            is_whole=bool((cells.counts["measured"] >= planned).all()),
        )
        return area, None


def _count(cells: list[_Cells], name: str, labels: Array) -> None:
    tables = labels["table"].copy()
    for table in np.flatnonzero(np.bincount(tables)).tolist():
        own = cells[table]
        own.counts[name] += own.count(labels[own.column][tables == table])


def _box(points_mm: Array) -> Array:
    """The low and the high corner; none if there is no point."""
    x_mm, y_mm = points_mm[np.isfinite(points_mm[:, 0] + points_mm[:, 1])].T
    return np.array([(end(x_mm), end(y_mm)) for end in (np.min, np.max) if len(x_mm)]).reshape(-1, 2)


def _pitch_mm(points_mm: Array) -> float | None:
    """Of points on a square grid that nobody has declared, as in an import. None if they are not."""
    gaps_mm: Array = np.concatenate([np.diff(np.unique(each.round(2))) for each in points_mm.T])
    return float(gaps_mm.mean()) if len(gaps_mm) > 2 and gaps_mm.max() - gaps_mm.min() < 0.02 else None


def _cells_around(blocks: Iterable[Array], setup: Setup) -> list[_Cells]:
    """For each table, in the room's coordinates."""
    tables = range(len(setup.tables))
    boxes_mm, steps_mm = [np.empty((0, 2)) for _ in tables], [setup.step_mm for _ in tables]
    for labels in blocks:
        for table in tables:
            own_mm = labels["position_mm"][labels["table"] == table, :2]
            if not len(boxes_mm[table]):
                steps_mm[table] = setup.step_mm or _pitch_mm(own_mm)
            boxes_mm[table] = _box(np.vstack([boxes_mm[table], own_mm]))
    return [_Cells(boxes_mm[table], steps_mm[table], None) for table in tables]


def _fitting(names: list[str], grounds: list[Array]) -> list[str] | None:
    """The names, each no wider than its table. None if that leaves too little of them to tell them by."""
    room = [max(3, int(np.ptp(each[:, 0]) / LETTER_WIDTH)) if len(each) else WIDTH for each in grounds]
    if any(letters < min(cell_len(name), FEWEST_LETTERS) for name, letters in zip(names, room, strict=True)):
        return None
    texts = list(map(shortened, names, room))
    return texts if len(set(texts)) == len(texts) else None


def _set_apart(
    texts: list[str], grounds: list[Array], *, inside: bool
) -> list[tuple[str, float, float] | None]:
    """Each label at its table's top left corner, and lower where another label is there already."""
    labels: list[tuple[str, float, float] | None] = []
    for text, ground in zip(texts, grounds, strict=True):
        if not len(ground):
            labels.append(None)
            continue
        x, y = (ground.min(0) + ((5, LINE_HEIGHT - 6) if inside else (0, -10))).round().tolist()
        while any(
            abs(y - other_y) < LINE_HEIGHT
            and -cell_len(text) * LETTER_WIDTH < x - other_x < cell_len(other) * LETTER_WIDTH
            for other, other_x, other_y in filter(None, labels)
        ):
            y += LINE_HEIGHT
        labels.append((text, x, y))
    return labels


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _rows(cells: Array) -> list[list[int]]:
    """For each run of true cells along a row: the row, its start, the row again, and its end."""
    return np.argwhere(np.diff(cells, prepend=False, append=False)).reshape(-1, 4).tolist()


def _runs(cells: Array) -> str:
    """A path that covers the true cells."""
    return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, _, end in _rows(cells))


def _dots(cells: Array) -> str:
    """A path through the centres of the true cells. Dashed once a cell, it puts a dot on each."""
    return "".join(f"M{start}.5 {row}.5H{end}" for row, start, _, end in _rows(cells))
