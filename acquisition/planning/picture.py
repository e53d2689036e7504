"""A picture of a plan: the room from above, and each table's points from close by.

A close-up shows two of a table's axes, so a gantry has one from above and one from the side. A rail or a
turntable has its one axis against the order of the points.
"""

import math
from dataclasses import dataclass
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
from ..rig_file import RigFile
from ..stage import ANGLE, Stage, X, Y, Z, stages
from .campaign_file import CampaignFile
from .grid import DEFAULT_STEP_DEG
from .plan import Plan, choose_references

CLOSE_UPS = 4
DOTS = 2500  # more points than this on a table are drawn as an image
IMAGE_SIDE = 400
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
ORDER = Normalize(0, 1)
AREA: dict[str, Any] = {"color": "#21918c", "alpha": 0.6}
ZONE: dict[str, Any] = {"facecolor": "#f6ddd0", "edgecolor": ALARM, "hatch": "///", "zorder": 2}
HOME: dict[str, Any] = {"marker": "o", "color": ALARM, "fillstyle": "none", "ms": 9, "ls": "", "zorder": 4}
REFERENCE: dict[str, Any] = {"marker": "D", "mfc": "white", "mec": INK, "ms": 4, "ls": "", "zorder": 4}
AXIS_LABELS = "x on the table (mm)", "y on the table (mm)", "z on the table (mm)", "angle (degrees)"


@dataclass(frozen=True)
class _View:
    table: int
    stage: Stage
    axes: list[int]  # one or two columns of a place

    def of(self, places_mm: Array) -> Array:
        """(..., width) to (..., its axes), in mm or degrees."""
        return places_mm[..., self.axes] / [self.stage.mm_per_deg if a == ANGLE else 1 for a in self.axes]


def _views(rig: RigFile, plan: Plan) -> list[_View]:
    """Each table's first before any table's second."""
    views: list[tuple[int, _View]] = []
    for table, stage in enumerate(stages(rig)):
        first, *others = stage.axes
        pairs = [[first, other] for other in others] or [[first]]
        views += enumerate(_View(table, stage, axes) for axes in pairs if plan.wanted[:, table].any())
    shown = sorted(views, key=lambda view: view[0])[:CLOSE_UPS]
    return sorted((view for _, view in shown), key=lambda view: view.table)


def draw_plan(campaign: CampaignFile, rig: RigFile, plan: Plan, path: Path) -> None:
    shown = _views(rig, plan)
    rows = min(len(shown), 2)
    columns = math.ceil(len(shown) / rows)
    figure, room = new_figure(size_in=(6.5 + 5 * columns / rows, 5.6))
    grid = figure.add_gridspec(1, 2, width_ratios=(5, 5 * columns / rows))
    room.set_subplotspec(grid[0])
    _draw_room(room, rig, plan)
    references, cells = choose_references(plan), grid[1].subgridspec(rows, columns)
    alike = all(view.axes == shown[0].axes for view in shown)
    for number, view in enumerate(shown):
        axes = figure.add_subplot(cells[divmod(number, columns)])
        _draw_close_up(axes, campaign, plan, view, references)
        axes.set_title(**_text("label", view.stage.entry.name, f"table {view.table + 1}"), fontsize=10)
        across, up, *_ = *(AXIS_LABELS[axis] for axis in view.axes), "point"
        axes.set_xlabel(across * (not alike or number + columns >= len(shown)), fontsize=9)
        axes.set_ylabel(up * (not alike or number % columns == 0), fontsize=9)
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


def _rectangle(low: Array, high: Array) -> Array:
    return low + CORNERS * (high - low)


def _draw_room(axes: Axes, rig: RigFile, plan: Plan) -> None:
    x_mm, y_mm, _ = rig.array.positions_mm().T
    axes.plot(x_mm, y_mm, "v", color=INK, markersize=4, label="antenna")
    for rider in range(len(rig.riders)):
        if still_mm := rig.still_mm(rider):
            axes.plot(*still_mm[:Z], "s", color=INK, fillstyle="none", label="user that stands still")
    for index, (stage, floor) in enumerate(zip(stages(rig), plan.floors, strict=True)):
        table, points_mm = stage.entry, plan.targets_mm[plan.wanted[:, index], index]
        outline_mm = np.array(table.outline_mm(table.travel_mm, table.travel_deg))
        axes.add_patch(Polygon(outline_mm, fill=False, edgecolor=INK, linewidth=0.8, zorder=3))
        axes.plot(*stage.to_room(np.zeros(stage.width))[:Z], **HOME, label="home")
        if ANGLE in stage.axes or Y not in stage.axes:  # its points fill no rectangle
            some = np.random.default_rng(0).permutation(len(points_mm))[:DOTS]
            axes.plot(*stage.to_room(points_mm[some]).T[:Z], ".", **AREA, ms=5, mew=0, label="points")
        elif len(points_mm):
            area_mm = table.to_room(_rectangle(points_mm.min(0)[:Z], points_mm.max(0)[:Z]))
            axes.add_patch(Polygon(area_mm[:, :Z], **AREA, label="area"))
        for low_mm, high_mm in floor.zones_mm.clip(0, stage.travel_mm)[..., :Z]:
            zone_mm = table.to_room(_rectangle(low_mm, high_mm))
            axes.add_patch(Polygon(zone_mm[:, :Z], **ZONE, label="keep-out zone"))
        top_mm = outline_mm[:, 0].mean(), outline_mm[:, 1].max()
        name = _text("text", table.name, f"table {index + 1}")
        axes.annotate(**name, xy=top_mm, xytext=(0, 3), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlabel="x in the room (mm)", ylabel="y in the room (mm)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()


def _draw_close_up(
    axes: Axes, campaign: CampaignFile, plan: Plan, view: _View, references: list[int]
) -> None:
    def shown(points: Array) -> Array:
        """(points, 2)."""
        return np.column_stack([view.of(plan.targets_mm[points, view.table]), points])[:, :2]

    grid, points = campaign.grid, np.flatnonzero(plan.wanted[:, view.table])[::-1]  # the first end up on top
    dots, order = shown(points), points / max(len(plan) - 1, 1)
    low, high = dots.min(0), dots.max(0)
    to_scale = len(view.axes) == 2 and ANGLE not in view.axes
    sides = np.maximum(np.full(2, (high - low).max()) if to_scale else high - low, 10)
    all_steps = *grid.steps_mm[:Z], 0 if grid.z_mm else grid.steps_mm[Z], grid.step_deg or DEFAULT_STEP_DEG
    steps = np.array([*(all_steps[axis] for axis in view.axes), 0][:2]) * (not grid.points)
    if (
        len(points) <= DOTS or plan.growth or not (grid.points or steps.all())
    ):  # an image would lose thin rows
        across = sides[0] / steps[0] + 1 if steps[0] and len(view.axes) == 2 else math.sqrt(len(points))
        kept = np.sort(len(dots) - 1 - np.unique(dots[::-1], axis=0, return_index=True)[1])
        size = min(max(110 / across, 1.5), 6) ** 2
        axes.scatter(*dots[kept].T, c=order[kept], norm=ORDER, s=size, lw=0, zorder=3)
    else:
        cell = np.maximum(steps, sides / IMAGE_SIDE)
        columns, rows = np.rint((dots - low) / cell).astype(int).T
        image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
        image[rows, columns] = order
        (left, bottom), (right, top) = low - cell / 2, high + cell / 2
        axes.imshow(
            image, norm=ORDER, origin="lower", extent=(left, right, bottom, top), interpolation="nearest"
        )
    limits = np.array([(low + high) / 2 + sign * 0.56 * sides for sign in (-1, 1)])
    for zone in view.of(plan.floors[view.table].zones_mm):
        zone = np.column_stack([zone, limits[:, 1]])[:, :2].clip(*(limits + [[-1], [1]] * sides))
        axes.add_patch(Polygon(_rectangle(*zone), **ZONE))
    axes.plot(0, 0, **HOME)
    axes.plot(*shown(np.array(references)).T, **REFERENCE)
    downwards = view.axes == [X, Z] and view.stage.entry.z_homes_at == "top"
    axes.set(
        xlim=limits[:, 0], ylim=limits[:: -1 if downwards else 1, 1], aspect="equal" if to_scale else "auto"
    )
    axes.tick_params(labelsize=8, colors=INK)
