"""The room from above: what is measured on each table, and where samples are flagged, suspect or rejected.

An area that is small in the room also gets a close-up, and a volume one for each slice.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from rich.cells import cell_len

from ...common.arrays import XY, Array
from ...labelling.records import Setup
from .cells import SPOT_MM, Cells, Ring, box, pitch, planned_cells
from .charts import round_up
from .rendering import shortened

WIDTH, MOST_HEIGHT, MARGIN = 1000, 700, 50  # in the picture's own units, as all that has no unit here
LETTER_WIDTH, LINE_HEIGHT = 22, 36  # of a table's name, on a phone
FEWEST_LETTERS = 9  # that a name is shortened to; below this the tables are numbered
SPOT_GROUND = np.array([(-20, -10), (12 * LETTER_WIDTH, -10)])
SMALL = 450  # an area of less than this gets a close-up
# A cell that lacks even one sample is plainly paler than a full one.
SHARES, OPACITIES = (1e-9, 0.2, 0.6, 1), (0.22, 0.38, 0.58, 0.92)
MARKS = ("unconfirmed", "flagged", "retaken", "rejected", "suspect")  # each is drawn over those before it
COUNTED = ("measured", *MARKS)


@dataclass(frozen=True)
class Area:
    """The cells of one table. Its paths count in cells."""

    transform: str  # from cells to the picture
    planned: str
    layers: list[tuple[float, str]]  # opacity, path
    marks: dict[str, str]  # paths, by name in MARKS
    view_box: str  # the part of the picture that it takes
    caption: str  # its size from its first point to its last, or which slice it is
    circle: float | None  # the radius of a ring
    is_small: bool
    is_whole: bool


@dataclass(frozen=True)
class TableMap:
    name: str
    outline: str
    label: tuple[str, float, float] | None  # its text, x and y
    area: Area | None
    slices: list[Area]  # of the area, if it has several
    spot: XY | None  # where the user stood still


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

        `plan` holds the stored arrays of a Plan. Without it, only what was measured is drawn.
        `marked_ids` has the "unconfirmed" and the "suspect" samples.
        """
        outlines_mm = [np.reshape(table.outline_mm, (-1, 2)) for table in setup.tables]
        tables = range(len(outlines_mm))
        if plan and all(map(len, outlines_mm)):
            found = [planned_cells(setup, t, plan) if setup.tables[t].moves else _no_cells() for t in tables]
            cells, planned = [each for each, _ in found], [counts for _, counts in found]
        else:
            cells, planned = _cells_around(live(), setup), None
        counts = [{name: each.count_labels(rejected[:0], retaken[:0]) for name in COUNTED} for each in cells]

        def count(name: str, labels: Array) -> None:
            owners = labels["table"].copy()
            for table in np.flatnonzero(np.bincount(owners)).tolist():
                counts[table][name] += cells[table].count_labels(labels, owners == table)

        for labels in live():
            count("measured", labels)
            count("flagged", labels[labels["flags"] > 0])
            for mark, ids in (marked_ids or {}).items():
                count(mark, labels[np.isin(labels["sample_id"], ids)])
        count("retaken", rejected[retaken])
        count("rejected", rejected[~retaken])
        planned = planned or [each["measured"] for each in counts]

        made_up = not setup.antennas_known
        antennas_mm = np.empty((0, 2)) if made_up else setup.antenna_positions_mm[:, :2]
        walks_mm = {each.name: np.array(each.path_mm) for each in setup.scenarios if each.path_mm}
        still_mm = [np.reshape(table.still_mm or (), (-1, 3))[:, :2] for table in setup.tables]
        drawn_mm = [antennas_mm, *outlines_mm, *still_mm, *walks_mm.values(), *(c.corners_mm for c in cells)]
        self._fit(np.vstack(drawn_mm))
        self.antennas = self._distinct(antennas_mm, 4)
        self.walks = {name: self._points(path_mm) for name, path_mm in walks_mm.items()}
        names = [table.name for table in setup.tables]
        grounds = [self.place(np.vstack([outlines_mm[t], cells[t].corners_mm])) for t in tables]
        for t, table in enumerate(setup.tables):
            if table.still_mm and table.follows:  # its name stands over its spot, with room to be read
                grounds[t] = self.place(still_mm[t]) + SPOT_GROUND
        texts = _fitting(names, grounds)
        self.numbered = texts is None  # the tables carry numbers from 1, as their names do not fit
        labels = _set_apart(texts or [str(table + 1) for table in tables], grounds, inside=self.numbered)
        self.tables: list[TableMap] = []
        for t in tables:
            area, slices, spot = self._measured(cells[t], planned[t], counts[t])
            spot = tuple(self.place(still_mm[t][0]).round(1).tolist()) if len(still_mm[t]) else spot
            self.tables.append(
                TableMap(names[t], self._points(outlines_mm[t]), labels[t], area, slices, spot)
            )
        self.stations = [
            (shortened(each.name, 12), *self.place(antennas_mm[list(each.antennas)]).mean(0).round().tolist())
            for each in setup.stations
            if not made_up
        ]

    @property
    def areas(self) -> list[Area]:
        return [table.area for table in self.tables if table.area]

    @property
    def close_ups(self) -> list[tuple[int, str, Area]]:
        """With each table's index and name. All areas have one if any is small or has slices."""
        needed = any(area.is_small for area in self.areas) or any(table.slices for table in self.tables)
        return [
            (index, table.name, area)
            for index, table in enumerate(self.tables)
            if needed and table.area
            for area in table.slices or [table.area]
        ]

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

    def _measured(
        self, cells: Cells, planned: Array, counts: dict[str, Array]
    ) -> tuple[Area | None, list[Area], XY | None]:
        """The whole area and its slices, or else a spot."""
        if not planned.any():
            return None, [], None
        corners = self.place(cells.corners_mm)
        if cells.column == "position_mm" and cells.extent_mm.max() < SPOT_MM:
            return None, [], tuple(corners.mean(0).round(1).tolist())
        matrix = [*(cells.unit_mm * (self._zoom, -self._zoom)).ravel(), *self.place(cells.anchor_mm)]
        size = np.ptp(corners, axis=0)

        def area(part: slice, caption: str) -> Area:
            wanted, found = planned[part].sum(0), {name: each[part].sum(0) for name, each in counts.items()}
            shares: Array = found["measured"] / wanted.clip(min=1)
            level = np.searchsorted(SHARES, shares, "right")
            return Area(
                transform=f"matrix({_numbers(matrix)})",
                planned=cells.cover(wanted > 0),
                layers=[(o, path) for n, o in enumerate(OPACITIES, 1) if (path := cells.cover(level == n))],
                marks={
                    mark: path
                    for mark in MARKS
                    if (path := (cells.dots if mark == "retaken" else cells.cover)(found[mark] > 0))
                },
                view_box=_numbers([*corners.min(0), *size]),
                caption=caption,
                circle=round(cells.radius, 2) if isinstance(cells, Ring) else None,
                is_small=bool(size.max() < SMALL),
                is_whole=bool((found["measured"] >= wanted).all()),
            )

        names = cells.slice_names
        slices = [area(slice(n, n + 1), name) for n, name in enumerate(names) if len(names) > 1]
        return area(slice(None), cells.size), slices, None


def _no_cells() -> tuple[Cells, Array]:
    cells = Cells(np.empty((0, 2)), None)
    return cells, cells.count(np.empty((0, 2)))


def _cells_around(blocks: Iterable[Array], setup: Setup) -> list[Cells]:
    """For each table, in the room's coordinates."""
    tables = range(len(setup.tables))
    boxes_mm, steps_mm = [np.empty((0, 2)) for _ in tables], [setup.step_mm for _ in tables]
    for labels in blocks:
        for table in tables:
            own_mm = labels["position_mm"][labels["table"] == table, :2]
            if not len(boxes_mm[table]):
                steps_mm[table] = setup.step_mm or pitch(own_mm)
            boxes_mm[table] = box(np.vstack([boxes_mm[table], own_mm]))
    return [Cells(boxes_mm[table], steps_mm[table]) for table in tables]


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
