"""The regular grid under one table's samples, with its axes turned to follow the room's."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from ...common.arrays import Array

MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class GridIndex:
    cells: Array  # (samples, 2) integers from 0, rising with the room's x and y
    corner_mm: Array  # (2,) of cell (0, 0), in the room
    steps_mm: Array  # (2, 2): one row for each of the lattice's axes

    @property
    def shape(self) -> Array:
        return self.cells.max(axis=0) + 1

    def serpentine(self, cells: Array, fastest: int) -> Array:
        """Each cell's place in a walk along the axis `fastest` that turns at the end of every line."""
        along, line, length = cells[:, fastest], cells[:, 1 - fastest], self.shape[fastest]
        return line * length + np.where(line % 2, length - 1 - along, along)


def lattice_of(labels: Array, step_mm: float | None) -> GridIndex | None:
    """None unless the samples, all of one table, lie on a grid of this step."""
    if not step_mm or not len(labels):
        return None
    room_mm = labels["position_mm"][:, :2]
    planned_mm = labels["commanded_mm"] if np.isfinite(labels["commanded_mm"]).all() else room_mm
    steps = (planned_mm - planned_mm.min(axis=0)) / step_mm
    cells: Array = np.rint(steps).astype(np.int64)
    if np.abs(steps - cells).max() > 0.4 or np.prod(cells.max(axis=0) + 1.0) > MAX_CELLS:
        return None
    axes_mm = cast(Array, np.linalg.lstsq(cells - cells.mean(axis=0), room_mm - room_mm.mean(axis=0))[0])
    if np.abs(axes_mm[::-1]).trace() > np.abs(axes_mm).trace():
        cells, axes_mm = cells[:, ::-1], axes_mm[::-1]
    backwards = axes_mm.diagonal() < 0
    cells = np.where(backwards, cells.max(axis=0) - cells, cells)
    axes_mm = np.where(backwards[:, None], -axes_mm, axes_mm)
    return GridIndex(cells, (room_mm - cells @ axes_mm).mean(axis=0), axes_mm)
