"""The data card's picture of one dataset: set-up, coverage, split and quality."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import Patch

from ....common.arrays import Array
from ...analysis.levels import decibels
from ...drawing import colour, draw_room, new_figure, plain
from ...splits import PART_NAMES
from ..additions import NO_SPLIT
from ..parts import Part
from .propagation import antennas_known
from .quality import QualitySummary

CELLS = 600  # along the coverage map: more than it has pixels
MOST_WALKS = 8
MOST_CLOSE_UPS = 4
SMALL_SHARE = 0.2  # of the width of all samples; the areas of tables that take less get close-ups
SPLIT_COLOURS = ("#b9d3e6", colour(1), colour(0), "#bbbbbb")


def draw_part(path: Path, part: Part, survey: QualitySummary) -> None:
    figure, ((room, power), (levels, snr)) = new_figure(2, 2, size_in=(11, 8), height_ratios=(5, 2))
    simulated = " (simulated)" if part.setup.source == "simulated" else ""
    figure.suptitle(plain(part.name + simulated))
    _draw_coverage(room, part)
    if boxes_mm := _small_areas(part):
        _draw_close_ups(power, part, survey, boxes_mm)
    else:
        _draw_power(power, survey)
    levels.plot(decibels(survey.power.mean(axis=0)), "o", markersize=3)
    levels.set(title="Mean power of each antenna", xlabel="antenna", ylabel="dB, arbitrary reference")
    levels.locator_params(axis="x", integer=True)
    snr.hist(survey.snr_db, bins=40, range=_padded(survey.snr_db))
    snr.set(title="SNR of one coefficient", xlabel="dB", ylabel=f"samples, of {len(survey.power):,} examined")
    if not len(survey.snr_db):
        snr.text(0.5, 0.5, "The noise cannot be told from this CSI", ha="center", transform=snr.transAxes)
    figure.savefig(path, dpi=100)


def _padded(values: Any) -> tuple[float, float]:
    return (values.min() - 1, values.max() + 1) if len(values) else (0, 1)


def _dot_area(count: int) -> float:
    return float(np.clip(25_000 / count, 0.5, 30))


def _visible_dots(part: Part) -> Array:
    """The x, the y and the blocked split of one sample in each cell that holds any."""
    low_mm, high_mm = part.ends("position_mm")[:, :2]
    cell_mm, dots = max((high_mm - low_mm).max() / CELLS, 1e-6), np.full((CELLS + 1, CELLS + 1, 3), np.nan)
    for rows, labels in part.numbered_blocks():
        xy_mm = labels["position_mm"][:, :2]
        cells = ((xy_mm - low_mm) / cell_mm).astype(int)
        dots[tuple(cells.T)] = np.column_stack([xy_mm, part.splits["split_blocked"][rows]])
    return dots[np.isfinite(dots[..., 0])].T


def _draw_coverage(axes: Any, part: Part) -> None:
    (x_mm, y_mm, split), size = _visible_dots(part), _dot_area(len(part)) ** 0.5
    for number, shade in {**dict(enumerate(SPLIT_COLOURS)), NO_SPLIT: colour(0)}.items():
        axes.plot(
            x_mm[split == number], y_mm[split == number], "s", color=shade, markersize=size, markeredgewidth=0
        )
    blocked = NO_SPLIT not in split
    axes.margins(0.07)
    if antennas_known(part):
        draw_room(axes, part.setup)
    else:
        axes.set(xlabel="x (mm)", ylabel="y (mm)")
        axes.set_aspect("equal", adjustable="datalim")
    walks = [scenario for scenario in part.setup.scenarios if scenario.path_mm][:MOST_WALKS]
    for number, walk in enumerate(walks):
        label = f"walk: {plain(walk.name)}"
        axes.plot(*np.transpose(walk.path_mm), "--", color=colour(number + 2), label=label)
    handles = axes.get_legend_handles_labels()[0]
    if blocked:
        handles += [Patch(color=c, label=name) for c, name in zip(SPLIT_COLOURS, PART_NAMES, strict=True)]
    if handles:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.1)}
        axes.legend(handles=handles, fontsize=8, ncols=5, frameon=False, **below)
    axes.set_title("Set-up and coverage" + (", with the blocked split" if blocked else ""))


def _draw_power(axes: Any, survey: QualitySummary) -> None:
    x_mm, y_mm, _ = survey.positions_mm.T
    dots = axes.scatter(x_mm, y_mm, _dot_area(len(x_mm)), decibels(survey.power.mean(axis=1)), linewidths=0)
    axes.figure.colorbar(dots, ax=axes, label="dB, arbitrary reference", shrink=0.8)
    axes.set(title="Mean received power", xlabel="x (mm)", ylabel="y (mm)")
    axes.set_aspect("equal", adjustable="datalim")


def _small_areas(part: Part) -> dict[int, Array]:
    """The low and the high corner of the first tables' samples, if they would be specks on one map."""
    ends_mm = defaultdict[int, list[Array]](list)
    for labels in part.blocks():
        for table in np.unique(labels["table"]).tolist():
            own_mm = labels["position_mm"][labels["table"] == table, :2]
            ends_mm[table] += [own_mm.min(axis=0), own_mm.max(axis=0)]
    boxes_mm = {
        table: np.array([np.min(ends, 0), np.max(ends, 0)]) for table, ends in sorted(ends_mm.items())
    }
    widest_mm = max(np.ptp(box_mm, axis=0).max() for box_mm in boxes_mm.values())
    is_small = 1 < widest_mm < SMALL_SHARE * np.ptp(part.ends("position_mm")[:, :2], axis=0).max()
    return dict(list(boxes_mm.items())[:MOST_CLOSE_UPS]) if is_small else {}


def _draw_close_ups(place: Any, part: Part, survey: QualitySummary, boxes_mm: dict[int, Array]) -> None:
    """The mean received power on each of these tables, where the axes `place` were."""
    figure, cells = place.figure, place.get_subplotspec().subgridspec((len(boxes_mm) + 1) // 2, 2)
    place.remove()
    xy_mm, levels_db = survey.positions_mm[:, :2], decibels(survey.power.mean(axis=1))
    for cell, (table, (low_mm, high_mm)) in zip(cells, boxes_mm.items(), strict=False):
        own, axes = ((xy_mm >= low_mm) & (xy_mm <= high_mm)).all(axis=1), figure.add_subplot(cell)
        dots = axes.scatter(*xy_mm[own].T, _dot_area(3 * own.sum() + 1), levels_db[own], marker="s", lw=0)
        figure.colorbar(dots, ax=axes, shrink=0.7).ax.tick_params(labelsize=8)
        axes.set_title(
            f"{plain(part.setup.tables[table].name)}\nmean power (dB), by x and y (mm)", fontsize=9
        )
        axes.set_aspect("equal", adjustable="datalim")
        axes.tick_params(labelsize=8)
