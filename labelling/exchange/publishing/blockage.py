"""A walk-through's blockage, as a table and a picture that go out with its export."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....common.arrays import Array
from ...analysis.fading import Blockage
from ...analysis.source import is_still
from ...drawing import colour, new_figure, plain
from ..additions import part_source
from ..parts import Part
from ..tables import as_text, cells_of, write_csv

BLOCKAGE = "blockage.csv"
COLUMNS = {
    "sample_id": "As in the index.",
    "dataset": "The session.",
    "scenario": "Who moved in the room.",
    "table": "The table that carried the user.",
    "time_s": "From the start of the take.",
    "level_db": "Each antenna's power over its usual one, averaged. Below 0 the signal is weaker.",
    "faded_share": "The share of antennas that are 3 dB or more below their usual power.",
    "blocked_share": "The share of direct paths that the walker stands in; empty where no tracker says.",
}
MOST_TAKES_DRAWN, MOST_SLOTS_DRAWN = 8, 2000


@dataclass(frozen=True)
class Trace:
    """Of one take, for the picture. Where there are many slots, each entry is the worst of several."""

    slots_per_entry: int
    level_db: Array  # (tables, entries)
    blocked_share: Array


def _rows(part: Part, traces: dict[int, Trace]) -> Iterator[tuple[Any, ...]]:
    """Fills in `traces` as it goes."""
    setup, source = part.setup, partial(part_source, part, without_gains=True)
    antennas_mm = setup.antenna_positions_mm if part.data.setup.antennas_known else None
    blockage = Blockage(part.column("table"), is_still(setup, part.column("scenario")), source, antennas_mm)
    tables = np.array([as_text(table.name) for table in setup.tables], object)
    scenarios = np.array([as_text(scenario.name) for scenario in setup.scenarios], object)
    for rows, labels in part.numbered_blocks():
        found = blockage.over(source(rows))
        for scenario, trace in traces.items():
            own = labels["scenario"] == scenario
            entries = labels["table"][own], labels["point"][own] // trace.slots_per_entry
            np.fmin.at(trace.level_db, entries, found.level_db[own])
            np.fmax.at(trace.blocked_share, entries, found.blocked_share[own])
        yield from zip(
            labels["sample_id"].tolist(),
            [part.name] * len(labels),
            scenarios[labels["scenario"]],
            tables[labels["table"]],
            cells_of(found.time_s, ".9g"),
            cells_of(found.level_db, ".2f"),
            cells_of(found.faded_share, ".3g"),
            cells_of(found.blocked_share, ".3g"),
            strict=True,
        )


def _blank_traces(part: Part) -> dict[int, Trace]:
    slots = int(part.ends("point")[1]) + 1
    each = -(-slots // MOST_SLOTS_DRAWN)
    shape = len(part.setup.tables), -(-slots // each)
    drawn = list(part.counts("scenario"))[:MOST_TAKES_DRAWN]
    return {scenario: Trace(each, np.full(shape, np.nan), np.full(shape, np.nan)) for scenario in drawn}


def write_blockage(folder: Path, parts: list[Part]) -> dict[str, str]:
    """Gives the picture of each session, by its name. Without a session it writes nothing."""
    sessions = [(part, _blank_traces(part)) for part in parts if part.setup.is_walk_through]
    if sessions:
        write_csv(
            folder / BLOCKAGE, COLUMNS, (row for part, traces in sessions for row in _rows(part, traces))
        )
    pictures = {part.name: f"{part.name}.blockage.png" for part, _ in sessions}
    for part, traces in sessions:
        draw_blockage(folder / pictures[part.name], part, traces)
    return pictures


def draw_blockage(path: Path, part: Part, traces: dict[int, Trace]) -> None:
    setup = part.setup
    figure, panels = new_figure(
        len(traces), 1, size_in=(10, 1.2 + 1.5 * len(traces)), sharex=True, sharey=True
    )
    panels = np.ravel(panels).tolist()
    simulated = " (simulated)" if setup.source == "simulated" else ""
    tracked = any(np.isfinite(trace.blocked_share).any() for trace in traces.values())
    dots = ". Dots: the walker stands in most direct paths" if tracked else ""
    figure.suptitle(plain(f"Level of each user in {part.name}{simulated}{dots}"))
    for axes, (scenario, trace) in zip(panels, traces.items(), strict=True):
        entries: int = trace.level_db.shape[1]
        times_s = np.arange(entries) * trace.slots_per_entry * (setup.interval_s or 1)
        for table in part.counts("table"):
            levels_db, inside = trace.level_db[table], trace.blocked_share[table] > 0.5
            name = plain(setup.tables[table].name) if axes is panels[0] else None
            axes.plot(times_s, levels_db, color=colour(table), linewidth=1, label=name)
            axes.plot(times_s[inside], levels_db[inside], "o", color=colour(table), markersize=4)
        axes.set(ylabel="dB from usual")
        axes.set_title(plain(setup.scenarios[scenario].name), loc="left", fontsize=10)
    panels[-1].set(xlabel="time (s)" if setup.interval_s else "slot")
    figure.legend(loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(path, dpi=100)
