"""The paper's Experiment II: how far a walking person moves each user's estimate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.reading.dataset import Dataset
from ...labelling.reading.selection import indices_of
from ...labelling.records import Scenario
from ...labelling.takes import Mark, read_takes, walker_positions_mm
from ...labelling.walker.sight_lines import blocked, places_along
from ..core.sample_pool import Progress, quietly
from ..model import Estimates, Model

STILL_NAMES = ("reference", "static", "still")
PLACES_AT_ONCE = 4096


@dataclass(frozen=True)
class Series:
    """One user in one scenario."""

    rows: Array  # into the dataset, by slot
    elapsed_s: Array
    crossed: bool | None  # whether the walk crosses a direct path; None if the geometry is unknown
    most_blocked: float | None  # the largest share of the antennas that the walker hides at once
    blocked: Array  # by sample, where a tracker says so


@dataclass(frozen=True)
class Walks:
    data: Dataset
    model: Model
    estimates: Estimates
    deviation_mm: Array  # by sample
    walker_mm: Array  # by sample
    reference: int
    users: dict[int, str]
    scenarios: dict[int, str]  # the reference first
    series: dict[tuple[int, int], Series]  # by user and scenario
    marks: dict[int, list[Mark]]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        def mean_mm(crossed: bool) -> float | None:
            rows = [
                s.rows for (_, i), s in self.series.items() if i != self.reference and s.crossed is crossed
            ]
            return _mean(self.deviation_mm[np.concatenate(rows)]) if rows else None

        return {
            "session": self.data.setup.name,
            "folder": self.data.path,
            "model": self.model.path,
            "robust": self.model.card.robust,
            "simulated": self.model.card.simulated or self.data.setup.source == "simulated",
            "users": list(self.users.values()),
            "scenarios": list(self.scenarios.values()),
            "entries": [
                {"user": self.users[user], "scenario": self.scenarios[scenario]}
                | {"crossed": series.crossed, "most_blocked": series.most_blocked}
                | self._figures(series.rows)
                for (user, scenario), series in self.series.items()
            ],
            "walks": self._figures(np.flatnonzero(self.data.scenario != self.reference)),
            "crossing_mm": mean_mm(True),
            "clear_mm": mean_mm(False),
            "notes": self.notes,
        }

    def _figures(self, rows: Array) -> dict[str, Any]:
        deviation_mm, trusted = self.deviation_mm[rows], self.estimates.trusted[rows]
        placed_mm = deviation_mm[np.isfinite(deviation_mm)]
        return {
            "samples": len(placed_mm),
            "mean_mm": _mean(placed_mm),
            "p95_mm": float(np.quantile(placed_mm, 0.95)) if len(placed_mm) else None,
            "trusted_share": None if self.model.tolerance_mm is None else _mean(trusted),
            "trusted_mean_mm": _mean(deviation_mm[trusted]),
        }


def _mean(values: Array) -> float | None:
    return float(finite.mean()) if len(finite := values[np.isfinite(values)]) else None


def analyse_walks(
    model: Model,
    data: Dataset,
    *,
    reference: str | None = None,
    paths: Sequence[Scenario] = (),
    progress: Progress = quietly,
) -> Walks:
    """`paths` gives those of a session that does not hold its own, by the scenarios' names."""
    if data.setup.kind != "nomadic":
        raise InputError(f"{data.path}: not a session; `csirig evaluate` scores a model on a campaign")
    if not data.setup.is_walk_through:
        raise InputError(f"{data.path}: its users were carried; `csirig evaluate` scores a model on it")
    scenarios = _with_paths(data, paths)
    still = _reference(data, scenarios, reference)
    order = [still, *(index for index in np.unique(data.scenario).tolist() if index != still)]
    estimates, users, walker_mm = (
        model.estimate_dataset(data, progress),
        _users(data),
        walker_positions_mm(data),
    )
    deviation_mm, notes = np.full(len(data), np.nan), list[str]()
    series: dict[tuple[int, int], Series] = {}
    for user, name in users.items():
        own = data.user == user
        at_rest = own & (data.scenario == still) & np.isfinite(estimates.xy_mm).all(axis=1)
        if not at_rest.any():
            notes.append(f"{name} has no estimate in the reference scenario, and so no deviation.")
            continue
        rest_mm = estimates.xy_mm[at_rest].mean(axis=0, dtype=float)
        deviation_mm[own] = np.linalg.norm(estimates.xy_mm[own] - rest_mm, axis=1)
        error_mm = np.linalg.norm(rest_mm - data.positions_mm[at_rest][0, :2])
        if error_mm > wavelength_mm(data.setup.carrier_hz):
            notes.append(
                f"The model misplaces {name} by {error_mm:.0f} mm at rest: it does not fit this room."
            )
        for index in order:
            if len(rows := np.flatnonzero(own & (data.scenario == index))):
                series[user, index] = _series(data, rows, scenarios[index], walker_mm)
    if any(each.crossed is None for (_, index), each in series.items() if index != still):
        notes.append(
            "Where a scenario has no path, or the antennas' places are unknown, nothing is bold. "
            "--paths SESSION gives paths."
        )
    names = {index: scenarios[index].name for index in order}
    marks = {take.scenario: take.marks for take in read_takes(data)}
    return Walks(data, model, estimates, deviation_mm, walker_mm, still, users, names, series, marks, notes)


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _with_paths(data: Dataset, paths: Sequence[Scenario]) -> list[Scenario]:
    given = {_key(scenario.name): scenario.path_mm for scenario in paths if scenario.path_mm}
    if paths and not given.keys() & set(map(_key, data.scenario_names)):
        raise InputError(f"--paths: names none of these scenarios: {', '.join(data.scenario_names)}")
    return [Scenario(s.name, s.path_mm or given.get(_key(s.name), ())) for s in data.setup.scenarios]


def _reference(data: Dataset, scenarios: list[Scenario], typed: str | None) -> int:
    if typed is not None:
        found = indices_of(typed, data.scenario_names, "scenario")
    else:
        pathless = [index for index, scenario in enumerate(scenarios) if not scenario.path_mm]
        found = [i for i in pathless if _key(scenarios[i].name.rpartition("/")[2]) in STILL_NAMES] or pathless
    if len(found) != 1:
        names = ", ".join(data.scenario_names)
        raise InputError(f"{data.path}: say with --reference in which scenario nobody moves: {names}")
    if found[0] not in data.scenario:
        raise InputError(f"{data.path}: has no sample of {scenarios[found[0]].name}; resume the session")
    return found[0]


def _users(data: Dataset) -> dict[int, str]:
    """By their tables' names, unless an import has put several on one."""
    users, first = np.unique(data.user, return_index=True)
    tables: list[int] = data.table[first].tolist()
    names = [data.setup.tables[table].name for table in tables]
    return {u: n if names.count(n) == 1 else f"user {u}" for u, n in zip(users.tolist(), names, strict=True)}


def _series(data: Dataset, rows: Array, scenario: Scenario, walker_mm: Array) -> Series:
    rows = rows[np.argsort(data.point[rows], kind="stable")]
    if data.setup.interval_s:
        elapsed_s = data.point[rows] * data.setup.interval_s
    else:
        elapsed_s = (data.time_ns[rows] - data.time_ns[rows].min()) / 1e9
    tracked, hidden = np.isfinite(walker_mm[rows, 0]), np.zeros(len(rows), bool)
    if not data.setup.antennas_known or not (scenario.path_mm or tracked.any()):
        return Series(rows, elapsed_s, None, None, hidden)

    def shares(places_mm: Array) -> Array:
        parts = np.split(places_mm, range(PLACES_AT_ONCE, len(places_mm), PLACES_AT_ONCE))
        link_mm = data.setup.link_mm(data.labels[rows[0]])
        return np.concatenate([blocked(part, *link_mm).mean(1) for part in parts])

    seen = shares(walker_mm[rows[tracked], :2])
    hidden[tracked] = seen > 0
    most = float((shares(places_along(np.array(scenario.path_mm))) if scenario.path_mm else seen).max())
    return Series(rows, elapsed_s, most > 0, most, hidden)
