"""Which squares of the floor have a carried user's sample, and where to go next.

The recorder publishes this beside its status, since reading all labels again would be too slow a guide.
"""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ValidationError
from scipy import ndimage

from ...common.arrays import XY, Array
from ...common.files import write_whole

CELL_MM, FEWEST_CELLS, MOST_CELLS = 250, 8, 80  # along the area's longer side
DEEPEST_CELLS = 3  # a larger hole is no more urgent
DEPTH_PER_CELL = 0.15  # that a hole must have more, to be worth going one cell farther


class Coverage(BaseModel):
    area_mm: tuple[XY, XY] | None = None  # without it, the box around what has been visited
    corner_mm: XY = (0, 0)  # of cell (0, 0)
    cell_mm: float = CELL_MM
    visited: frozenset[tuple[int, int]] = frozenset()

    @classmethod
    def of(cls, area_mm: tuple[XY, XY] | None) -> Self:
        if not area_mm:
            return cls()
        side_mm = float(np.ptp(area_mm, axis=0).max())
        cell_mm = float(np.clip(CELL_MM, side_mm / MOST_CELLS, side_mm / FEWEST_CELLS))
        return cls(area_mm=area_mm, corner_mm=area_mm[0], cell_mm=cell_mm)

    def add(self, positions_mm: Array) -> None:
        cells = np.floor((positions_mm[:, :2] - self.corner_mm) / self.cell_mm).astype(int).tolist()
        if new := {(column, row) for column, row in cells} - self.visited:
            self.visited |= new  # a new set, as another thread may be reading the old one

    def grid(self) -> tuple[Array, Array, float]:
        """A mask (columns, rows) of the visited cells, its low corner, and the side of a cell."""
        cells, low, pooled = np.array(list(self.visited), int).reshape(-1, 2), np.zeros(2, int), 1
        if self.area_mm:
            shape = np.maximum(np.rint(np.ptp(self.area_mm, axis=0) / self.cell_mm).astype(int), 1)
            cells = cells[((cells >= 0) & (cells < shape)).all(axis=1)]
        elif len(cells):
            low, pooled = cells.min(axis=0), int(np.ptp(cells, axis=0).max()) // MOST_CELLS + 1
            cells = (cells - low) // pooled
            shape = cells.max(axis=0) + 1
        else:
            shape = low
        mask = np.zeros(shape, bool)
        mask[*cells.T] = True
        return mask, self.corner_mm + low * self.cell_mm, pooled * self.cell_mm

    def next_mm(self, here_mm: XY) -> Array | None:
        """The middle of a cell in a large hole nearby. None if every cell has been visited."""
        mask, low_mm, cell_mm = self.grid()
        if mask.all():
            return None
        morphology: Any = ndimage
        depth = morphology.distance_transform_edt(np.pad(~mask, 1))[1:-1, 1:-1].clip(max=DEEPEST_CELLS)
        middles_mm = low_mm + (np.argwhere(~mask) + 0.5) * cell_mm
        way = np.linalg.norm(middles_mm - here_mm, axis=1) / cell_mm
        return middles_mm[np.argmax(depth[~mask] - DEPTH_PER_CELL * way)]

    def publish(self, folder: Path) -> None:
        write_whole(folder / "live" / "coverage.json", self.model_dump_json().encode(), durable=False)


def read_coverage(folder: Path) -> Coverage | None:
    try:
        return Coverage.model_validate_json((folder / "live" / "coverage.json").read_bytes())
    except (OSError, ValidationError):
        return None
