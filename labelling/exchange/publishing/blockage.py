"""How much a person took from each user's signal, slot by slot, in a walk-through. It needs no model.

The CSI gives each antenna's level against the same antenna's usual one. Where a tracker followed the walker,
geometry gives the direct paths that they stood in.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ....common.arrays import Array
from ...drawing import colour, new_figure, plain
from ...dsp.features import TINY, squared
from ...records import Samples
from ...walker.sight_lines import blocked
from ..encoding import as_complex
from ..parts import Part
from ..tables import as_text, cells_of, walker_mm, write_csv
from .propagation import antennas_known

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
FADED_DB = -3
USUAL_SAMPLES = 200  # of each table
MOST_TAKES_DRAWN, MOST_SLOTS_DRAWN = 8, 2000


@dataclass(frozen=True)
class Trace:
    """Of one take, for the picture. Where there are many slots, each entry is the worst of several."""

    slots_per_entry: int
    level_db: Array  # (tables, entries)
    blocked_share: Array


def _power(piece: Samples) -> Array:
    """(samples, antennas), without the receiver's own gain where the station reported it."""
    power = squared(as_complex(piece)).mean(axis=-1)
    return power if piece.gain_db is None else power / 10 ** (np.nan_to_num(piece.gain_db) / 10)


def _usual_power(part: Part) -> Array:
    """(tables, antennas): the median while nobody moved, or over all takes if somebody always did."""
    tables, scenarios = part.column("table"), part.column("scenario")
    still = np.isin(scenarios, [n for n, scenario in enumerate(part.setup.scenarios) if not scenario.path_mm])
    usual = np.full((len(part.setup.tables), len(part.antennas)), np.nan)
    for table in np.unique(tables).tolist():
        own = tables == table
        rows = part.some_rows(USUAL_SAMPLES, np.flatnonzero(own & still if (own & still).any() else own))
        usual[table] = np.median(np.concatenate([_power(piece) for piece in part.pieces(rows)]), axis=0)
    return usual


def _blocked_share(part: Part, labels: Array) -> Array:
    shares, people_mm = np.full(len(labels), np.nan), walker_mm(part, labels)[:, :2]
    if antennas_known(part):
        for table in np.unique(labels["table"]).tolist():
            if len(rows := np.flatnonzero((labels["table"] == table) & np.isfinite(people_mm).all(axis=1))):
                user_mm = labels["position_mm"][rows[0]]
                shares[rows] = blocked(people_mm[rows], user_mm, part.setup.antenna_positions_mm).mean(axis=1)
    return shares


def _rows(part: Part, traces: dict[int, Trace]) -> Iterator[tuple[Any, ...]]:
    """Fills in `traces` as it goes."""
    usual, setup = _usual_power(part), part.setup
    tables = np.array([as_text(table.name) for table in setup.tables], object)
    scenarios = np.array([as_text(scenario.name) for scenario in setup.scenarios], object)
    for rows, _ in part.numbered_blocks():
        for piece in part.pieces(rows):
            labels = piece.labels
            ratios = (_power(piece) + TINY) / (usual[labels["table"]] + TINY)
            level_db, share = 10 * np.log10(ratios.mean(axis=1)), _blocked_share(part, labels)
            for scenario, trace in traces.items():
                own = labels["scenario"] == scenario
                entries = labels["table"][own], labels["point"][own] // trace.slots_per_entry
                np.fmin.at(trace.level_db, entries, level_db[own])
                np.fmax.at(trace.blocked_share, entries, share[own])
            yield from zip(
                labels["sample_id"].tolist(),
                [part.name] * len(labels),
                scenarios[labels["scenario"]],
                tables[labels["table"]],
                cells_of(labels["point"] * (setup.interval_s or np.nan), ".9g"),
                cells_of(level_db, ".2f"),
                cells_of((ratios <= 10 ** (FADED_DB / 10)).mean(axis=1), ".3g"),
                cells_of(share, ".3g"),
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
    sessions = [(part, _blank_traces(part)) for part in parts if part.setup.kind == "nomadic"]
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
