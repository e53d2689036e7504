"""The panel for whoever carries a user: what is covered, and where to go next."""

from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.records import Setup
from ..engine.control import RunStatus
from ..monitoring.rendering import render
from ..nomadic.coverage import read_coverage
from ..nomadic.wave import WAVE, WAVING

WIDTH, MOST_HEIGHT, MARGIN = 1000, 1000, 30


def carried_panel(folder: Path, setup: Setup, live: RunStatus | None) -> str:
    """Empty unless a session with carried users is recording."""
    if not (live and (coverage := read_coverage(folder))):
        return ""
    mask, low_mm, cell_mm = coverage.grid()
    users_mm = {table.name: table.position_mm for table in live.tables if table.position_mm}
    antennas_mm = setup.antenna_positions_mm[:, :2]
    corners_mm = [low_mm, low_mm + cell_mm * np.array(mask.shape)] if mask.size else []
    shown_mm = np.vstack([antennas_mm, *corners_mm, *users_mm.values()])
    span_mm = np.maximum(np.ptp(shown_mm, axis=0), cell_mm)
    zoom = float(((np.array([WIDTH, MOST_HEIGHT]) - 2 * MARGIN) / span_mm).min())
    height = round(span_mm[1] * zoom + 2 * MARGIN)
    centre_mm = (shown_mm.min(axis=0) + shown_mm.max(axis=0)) / 2

    def place(room_mm: Any) -> Array:
        return ((room_mm - centre_mm) * (zoom, -zoom) + (WIDTH / 2, height / 2)).round(1)

    def squares(cells: Array) -> str:
        side = f"{0.94 * cell_mm * zoom:.1f}"
        corners = place(low_mm + np.argwhere(cells) * cell_mm).tolist()
        return "".join(f"M{x} {y}h{side}v-{side}h-{side}z" for x, y in corners)

    ways = [
        {"name": name, "at": place(here_mm), "to": place(next_mm), "to_m": next_mm / 1000}
        | {"way_m": float(np.linalg.norm(next_mm - here_mm)) / 1000}
        for name, here_mm in users_mm.items()
        if live.phase != WAVING and (next_mm := coverage.next_mm(here_mm)) is not None
    ]
    return render(
        "carried.html",
        height=height,
        covered=squares(mask),
        missing=squares(~mask),
        cells=(int(mask.sum()), mask.size),
        cell_mm=cell_mm,
        has_area=bool(coverage.area_mm),
        antennas=np.unique(place(antennas_mm), axis=0).tolist(),
        users=[place(mm) for mm in users_mm.values()],
        ways=ways,
        instruction=WAVE if live.phase == WAVING else "",
    ).strip()
