"""A picture of a plan: the room from above, and each table's area from close by."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Polygon

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.drawing import ALARM, INK, new_figure, plain
from ...labelling.fonts import families_for
from ..rig_file import RigFile, TableEntry
from .campaign_file import CampaignFile
from .plan import Plan, choose_references

CLOSE_UPS = 4
DOTS = 2500  # more points than this on a table are drawn as an image
IMAGE_SIDE = 400
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
ORDER = Normalize(0, 1)
ZONE: dict[str, Any] = {"facecolor": "#f6ddd0", "edgecolor": ALARM, "hatch": "///", "zorder": 2}
HOME: dict[str, Any] = {"marker": "o", "color": ALARM, "fillstyle": "none", "ms": 9, "ls": "", "zorder": 4}
REFERENCE: dict[str, Any] = {"marker": "D", "mfc": "white", "mec": INK, "ms": 4, "ls": "", "zorder": 4}


def draw_plan(campaign: CampaignFile, rig: RigFile, plan: Plan, path: Path) -> None:
    shown: list[int] = np.flatnonzero(plan.wanted.any(0))[:CLOSE_UPS].tolist()
    rows = min(len(shown), 2)
    columns = math.ceil(len(shown) / rows)
    figure, room = new_figure(size_in=(6.5 + 5 * columns / rows, 5.6))
    grid = figure.add_gridspec(1, 2, width_ratios=(5, 5 * columns / rows))
    room.set_subplotspec(grid[0])
    _draw_room(room, rig, plan)
    references, cells = choose_references(plan), grid[1].subgridspec(rows, columns)
    for number, table in enumerate(shown):
        axes = figure.add_subplot(cells[divmod(number, columns)])
        _draw_close_up(
            axes, plan, table, references, None if campaign.grid.points else campaign.grid.steps_mm[0]
        )
        axes.set_title(**_text("label", rig.tables[table].name, f"table {table + 1}"), fontsize=10)
        axes.set_xlabel("x on the table (mm)" * (number + columns >= len(shown)), fontsize=9)
        axes.set_ylabel("y on the table (mm)" * (number % columns == 0), fontsize=9)
    bar = figure.colorbar(ScalarMappable(ORDER), ax=figure.axes[1:], shrink=0.6, label="When it is measured")
    bar.set_ticks([0, 1], labels=["first", "last"])
    room.plot([], [], **REFERENCE, label="reference point")
    handles, labels = room.get_legend_handles_labels()
    key = dict(zip(labels, handles, strict=True))
    figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key), frameon=False)
    figure.suptitle(**_text("t", f"{campaign.name} on {rig.name}", "The plan"))
    try:
        figure.savefig(path, dpi=100)
    except ValueError as error:
        raise InputError(f"{path}: {error}; name a .png") from error


def _text(argument: str, text: str, substitute: str) -> dict[str, Any]:
    """The substitute stands in where no font of this computer has the letters."""
    text = " ".join(text.split())
    families = families_for(text)
    return {argument: plain(text), "fontfamily": families} if families else {argument: substitute}


def _in_room(table: TableEntry, low_mm: Array, high_mm: Array) -> Array:
    return table.to_room(low_mm + CORNERS * (high_mm - low_mm))[:, :2]


def _draw_room(axes: Axes, rig: RigFile, plan: Plan) -> None:
    x_mm, y_mm, _ = rig.array.positions_mm().T
    axes.plot(x_mm, y_mm, "v", color=INK, markersize=4, label="antenna")
    for index, (table, floor) in enumerate(zip(rig.tables, plan.floors, strict=True)):
        outline_mm = np.array(table.outline_mm(table.travel_mm))
        axes.add_patch(Polygon(outline_mm, fill=False, edgecolor=INK, linewidth=0.8, zorder=3))
        axes.plot(*outline_mm[0], **HOME, label="home")
        if len(points_mm := plan.targets_mm[plan.wanted[:, index], index]):
            area_mm = _in_room(table, points_mm.min(0), points_mm.max(0))
            axes.add_patch(Polygon(area_mm, color="#21918c", alpha=0.6, label="area"))
        for low_mm, high_mm in floor.zones_mm.clip(0, table.travel_mm):
            axes.add_patch(Polygon(_in_room(table, low_mm, high_mm), **ZONE, label="keep-out zone"))
        top_mm = outline_mm[:, 0].mean(), outline_mm[:, 1].max()
        name = _text("text", table.name, f"table {index + 1}")
        axes.annotate(**name, xy=top_mm, xytext=(0, 3), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlabel="x in the room (mm)", ylabel="y in the room (mm)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()


def _draw_close_up(axes: Axes, plan: Plan, table: int, references: list[int], step_mm: float | None) -> None:
    points = np.flatnonzero(plan.wanted[:, table])
    points_mm, order = plan.targets_mm[points, table], points / max(len(plan) - 1, 1)
    low_mm, high_mm = points_mm.min(0), points_mm.max(0)
    side_mm = max(float((high_mm - low_mm).max()), 10)
    if len(points) <= DOTS or plan.growth:  # an image would lose some of its thin rows
        across = side_mm / step_mm + 1 if step_mm else math.sqrt(len(points))
        axes.scatter(*points_mm.T, c=order, norm=ORDER, s=min(max(110 / across, 1.5), 6) ** 2, lw=0, zorder=3)
    else:
        cell_mm = max(step_mm or 0, side_mm / IMAGE_SIDE)
        columns, rows = np.rint((points_mm - low_mm) / cell_mm).astype(int).T
        image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
        image[rows, columns] = order
        (left, bottom), (right, top) = low_mm - cell_mm / 2, high_mm + cell_mm / 2
        axes.imshow(
            image, norm=ORDER, origin="lower", extent=(left, right, bottom, top), interpolation="nearest"
        )
    for low_zone_mm, high_zone_mm in plan.floors[table].zones_mm:
        axes.add_patch(Polygon(low_zone_mm + CORNERS * (high_zone_mm - low_zone_mm), **ZONE))
    axes.plot(0, 0, **HOME)
    axes.plot(*plan.targets_mm[references, table].T, **REFERENCE)
    (left, bottom), (right, top) = ((low_mm + high_mm) / 2 + sign * 0.56 * side_mm for sign in (-1, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    axes.tick_params(labelsize=8, colors=INK)
