"""Experiment II as tables, a picture and a CSV."""

import csv
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ...common.errors import InputError
from ...labelling.drawing import ALARM, INK, colour, new_figure, plain
from ...labelling.exchange.parts import file_stem
from ...labelling.exchange.tables import as_text
from ...labelling.reading.dataset import open_dataset
from ...labelling.records import Scenario
from ..core.confidence import TRUSTED
from ..core.sample_pool import Progress, quietly
from ..evaluation.figures import title_of
from ..model import load_model
from .text import aligned, marked
from .walks import Walks, analyse_walks

LEAST_DRAWN_MM = 0.1
ROWS_A_PICTURE = 8
MOST_MARKS_DRAWN = 50


def report_walks(
    folders: Sequence[Path],
    models: Sequence[Path],
    out: Path,
    *,
    reference: str | None = None,
    paths: Sequence[Scenario] = (),
    progress: Progress = quietly,
) -> list[dict[str, Any]]:
    """Sessions and models pair up in order. A single one of either goes with all of the other."""
    count = max(len(folders), len(models))
    if {len(folders), len(models)} - {1, count}:
        raise InputError(f"give one --model, or one for each of the {len(folders)} sessions")
    pairs = [
        (open_dataset(folders[i % len(folders)]), load_model(models[i % len(models)])) for i in range(count)
    ]
    results, taken = list[dict[str, Any]](), set[str]()
    for data, model in pairs:
        with data:
            walks = analyse_walks(model, data, reference=reference, paths=paths, progress=progress)
        out.mkdir(parents=True, exist_ok=True)
        stem = out / file_stem(f"{data.path.resolve().name}-{model.path.stem}", taken)
        result, table = walks.summary(), stem.with_suffix(".md")
        table.write_text(_markdown(result), encoding="utf-8")
        results.append(result | {"files": [table, _write_samples(walks, stem), *_draw(walks, stem)]})
    return results


def _shown(value: float | None, form: str = "{:.2f}") -> str:
    return "-" if value is None else form.format(value)


def _rows(result: dict[str, Any], cell: Callable[[dict[str, Any]], str]) -> list[list[str]]:
    cells = {(entry["user"], entry["scenario"]): cell(entry) for entry in result["entries"]}
    body = [
        [user, *(cells.get((user, name), "-") for name in result["scenarios"])] for user in result["users"]
    ]
    return [["User", *result["scenarios"]], *body]


def _heading(result: dict[str, Any]) -> str:
    return f"Mean deviation in mm: {result['folder']}, by {result['model']}{marked(result['simulated'])}"


def _markdown(result: dict[str, Any]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))

    head, *body = _rows(result, lambda e: _shown(e["mean_mm"], "**{:.2f}**" if e["crossed"] else "{:.2f}"))
    rows = [
        list(map(escaped, head)),
        ["---", *["---:"] * len(head[1:])],
        *([escaped(r[0]), *r[1:]] for r in body),
    ]
    table = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([escaped(_heading(result)), "", *table, "", "Bold: the walk crosses a direct path.", ""])


def describe_walks(results: list[dict[str, Any]]) -> str:
    """With escape codes for bold, which Typer drops where there is no terminal."""
    parts = [_describe(result) for result in results]
    if len(results) > 1:
        rows = [["Over all walks", "Mean (mm)", "Crossing", "Clear", "95th percentile", "Trusted"]]
        for r in results:
            lengths_mm = (r["walks"]["mean_mm"], r["crossing_mm"], r["clear_mm"], r["walks"]["p95_mm"])
            name = f"{r['folder']}, {'robust' if r['robust'] else 'plain'} ({Path(r['model']).name})"
            rows.append([name, *map(_shown, lengths_mm), _shown(r["walks"]["trusted_share"], "{:.0%}")])
        parts.append(aligned(rows))
    lines = ("".join(c if c.isprintable() else " " for c in line) for part in parts for line in ("", *part))
    return re.sub(r"(\d+\.\d\d)\*", "\x1b[1m\\1*\x1b[0m", "\n".join(lines).lstrip())


def _describe(result: dict[str, Any]) -> list[str]:
    walks = result["walks"]
    table = _rows(result, lambda entry: _shown(entry["mean_mm"]) + ("*" if entry["crossed"] else " "))
    table[0][1:] = [f"{name} " for name in table[0][1:]]
    lines = [_heading(result), *aligned(table)]
    if result["crossing_mm"] is not None:
        lines.append(
            f"* The walk crosses a direct path: {result['crossing_mm']:.2f} mm on average, "
            f"against {_shown(result['clear_mm'])} mm where it does not."
        )
    if walks["trusted_share"] is not None:
        lines.append(
            f"During walks the mean is {_shown(walks['mean_mm'])} mm. The model trusts "
            f"{walks['trusted_share']:.0%} of its estimates, whose mean is "
            f"{_shown(walks['trusted_mean_mm'])} mm."
        )
    return [*lines, *result["notes"], f"Files: {', '.join(map(str, result['files']))}"]


def _write_samples(walks: Walks, stem: Path) -> Path:
    data, found, path = walks.data, walks.estimates, stem.with_suffix(".csv")
    names = ["elapsed_s", "x_mm", "y_mm", "deviation_mm", "confidence", "walker_x_mm", "walker_y_mm"]
    values = np.column_stack([found.xy_mm, walks.deviation_mm, found.confidence, walks.walker_mm[:, :2]])
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["scenario", "user", "sample_id", "slot", *names])
        for (user, scenario), series in walks.series.items():
            texts = as_text(walks.scenarios[scenario]), as_text(walks.users[user])
            numbers = np.column_stack([series.elapsed_s, values[series.rows]]).round(3)
            for row, own in zip(series.rows, numbers.tolist(), strict=True):
                writer.writerow(
                    [*texts, data.sample_id[row], data.point[row], *("" if math.isnan(v) else v for v in own)]
                )
    return path


def _draw(walks: Walks, stem: Path) -> list[Path]:
    """Deviation over time: a row for each scenario, and a column for each user."""
    order, paths = list(walks.scenarios), list[Path]()
    top_mm = 2 * np.nanmax(walks.deviation_mm, initial=10)
    for first in range(0, len(order), ROWS_A_PICTURE):
        rows = order[first : first + ROWS_A_PICTURE]
        size_in = (max(7, 1 + 2.9 * len(walks.users)), 1.4 + 1.35 * len(rows))
        figure, grid = new_figure(
            len(rows), len(walks.users), size_in=size_in, sharex=True, sharey=True, squeeze=False
        )
        for scenario, row in zip(rows, grid, strict=True):
            for user, axes in zip(walks.users, row, strict=True):
                _draw_series(axes, walks, user, scenario)
            row[0].set_ylabel(plain(walks.scenarios[scenario]), fontsize=9)
        for name, top, bottom in zip(walks.users.values(), grid[0], grid[-1], strict=True):
            top.set_title(plain(name), fontsize=10)
            bottom.set_xlabel("time (s)")
        # A log scale, drawn by hand: Matplotlib's own takes seconds over so many axes.
        decades = np.arange(math.log10(LEAST_DRAWN_MM), math.log10(top_mm))
        grid[0, 0].set_yticks(decades, [f"{10**decade:g}" for decade in decades])
        grid[0, 0].set_ylim(decades[0] - 0.1, np.log10(top_mm) + 0.3)
        figure.suptitle(title_of(walks.data.setup, f"deviation in mm, by {plain(walks.model.path.name)}"))
        figure.legend(handles=_legend(walks), loc="outside lower center", ncols=4, frameon=False, fontsize=9)
        paths.append(stem.with_name(f"{stem.name}{f'-{len(paths) + 1}' if paths else ''}.png"))
        figure.savefig(paths[-1])
    return paths


def _draw_series(axes: Axes, walks: Walks, user: int, scenario: int) -> None:
    if not (series := walks.series.get((user, scenario))):
        return
    deviation_mm, time_s = walks.deviation_mm[series.rows], series.elapsed_s
    height = np.log10(deviation_mm.clip(LEAST_DRAWN_MM))
    after_gaps = np.flatnonzero(np.diff(walks.data.point[series.rows]) > 1) + 1
    line = (np.insert(values.astype(float), after_gaps, np.nan) for values in (time_s, height))
    axes.plot(*line, ".-", color=colour(0), linewidth=0.6, markersize=1.2)
    doubted = walks.estimates.confidence[series.rows] < TRUSTED
    axes.plot(time_s[doubted], height[doubted], ".", color=ALARM, markersize=3)
    across = axes.get_xaxis_transform()
    axes.vlines(time_s[series.blocked], 0, 0.06, INK, transform=across, linewidth=1)
    for mark in walks.marks.get(scenario, [])[:MOST_MARKS_DRAWN]:
        axes.axvline(mark.elapsed_s, color=colour(2), linewidth=0.8)
        axes.text(mark.elapsed_s, 0.9, f" {plain(mark.key)}", transform=across, color=colour(2), fontsize=8)
    if np.isfinite(deviation_mm).any():
        weight = "bold" if series.crossed else "normal"
        axes.text(
            1,
            1,
            f"mean {np.nanmean(deviation_mm):.1f}",
            transform=axes.transAxes,
            ha="right",
            va="top",
            fontsize=8,
            weight=weight,
        )


def _legend(walks: Walks) -> list[Line2D | Patch]:
    handles: list[Line2D | Patch] = [Patch(alpha=0, label="bold: the walk crosses a direct path")]
    if walks.model.tolerance_mm is not None:
        handles.append(
            Line2D([], [], color=ALARM, marker=".", ls="", label=f"confidence under {TRUSTED:.0%}")
        )
    if any(series.blocked.any() for series in walks.series.values()):
        handles.append(Line2D([], [], color=INK, marker="|", ls="", label="tracked in a direct path"))
    if any(walks.marks.values()):
        handles.append(Line2D([], [], color=colour(2), label="mark"))
    return handles
