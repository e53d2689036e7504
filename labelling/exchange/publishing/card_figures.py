"""The data card's picture of one dataset: set-up, coverage, split and quality."""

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
SPLIT_COLOURS = ("#b9d3e6", colour(1), colour(0), "#bbbbbb")


def draw_part(path: Path, part: Part, survey: QualitySummary) -> None:
    figure, ((room, power), (levels, snr)) = new_figure(2, 2, size_in=(11, 8), height_ratios=(5, 2))
    simulated = " (simulated)" if part.setup.source == "simulated" else ""
    figure.suptitle(plain(part.name + simulated))
    _draw_coverage(room, part)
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
