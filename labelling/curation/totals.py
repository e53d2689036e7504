"""A dataset's samples, counted in one pass over their labels. Memory does not grow with the dataset."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..findings import Finding
from ..records import Setup
from ..takes import Take, excused
from .wording import counted


@dataclass(frozen=True)
class Counts:
    """`recorded + missing + gaps` is `planned`."""

    planned: int
    recorded: int  # confirmed, and so shown to readers
    missing: int
    unconfirmed: int  # of the missing: stored, and waiting for a check of their table's position
    gaps: int  # slots that a walk-through missed, which cannot be measured again
    rejected: int
    retaken: int  # of the rejected: their point has been measured again since

    def __str__(self) -> str:
        unconfirmed = f" ({self.unconfirmed:,} unconfirmed)" if self.unconfirmed else ""
        gaps = f", {counted(self.gaps, 'gap')}" if self.gaps else ""
        retaken = f" ({self.retaken:,} retaken)" if self.rejected else ""
        held = f"{self.recorded:,} recorded, {self.missing:,} missing{unconfirmed}{gaps}"
        return f"{self.planned:,} planned: {held}; {self.rejected:,} rejected{retaken}"

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Uncertainty:
    """Of the labels' own `uncertainty_mm`. The lengths are None if no label states one."""

    median_mm: float | None
    worst_mm: float | None
    unknown: int  # labels that state none


class TableTotals:
    """Of one table's confirmed samples. Each Counter gives the samples that have each value."""

    def __init__(self) -> None:
        self.samples = self.moving = 0
        self.last_id = -1
        self.evidence, self.flags = Counter[int](), Counter[int]()
        self.uncertainties_mm = Counter[float]()

    @property
    def flagged(self) -> int:
        return self.samples - self.flags[0]

    def add(self, labels: Array, rows: Array) -> None:
        self.samples += len(rows)
        self.moving += int(np.count_nonzero(labels["speed_mm_s"][rows] > 0))
        self.last_id = max(self.last_id, int(labels["sample_id"][rows].max()))
        self.evidence.update(_counted(labels["evidence"][rows]))
        self.flags.update(_counted(labels["flags"][rows]))
        stated_mm = labels["uncertainty_mm"][rows].astype(float)
        self.uncertainties_mm.update(_counted(_three_digits(stated_mm[np.isfinite(stated_mm)])))


class Totals:
    """`confirmed` gives LABELS in blocks; the others are LABELS."""

    def __init__(self, setup: Setup, rejected: Array, provisional: Array, confirmed: Iterable[Array]) -> None:
        self._setup, self.rejected, self.unconfirmed = setup, rejected, provisional
        self.tables = [TableTotals() for _ in setup.tables]
        self.scenarios, self.epochs = Counter[int](), Counter[int]()
        self.missing_stations = Counter[int]()  # samples, by that column's value
        self.span_ns: tuple[int, int] | None = None
        rejected_places, place_of = np.unique(_places(rejected), return_inverse=True)
        refilled = _among(rejected_places, provisional)
        for labels in filter(len, confirmed):
            refilled |= _among(rejected_places, labels)
            self._add(labels)
        newest = np.zeros(len(rejected_places), int)
        np.maximum.at(newest, place_of, np.arange(len(rejected)))
        # A mask of `rejected`. A retake counts even if it was rejected in its turn.
        self.retaken: Array = refilled[place_of] | (np.arange(len(rejected)) < newest[place_of])

    def _add(self, labels: Array) -> None:
        tables = labels["table"].copy()
        for table in _counted(tables):
            self.tables[table].add(labels, np.flatnonzero(tables == table))
        self.scenarios.update(_counted(labels["scenario"]))
        self.epochs.update(_counted(labels["epoch"]))
        if self._setup.stations:
            self.missing_stations.update(_counted(labels["missing_stations"]))
        ends_ns = [int(labels["time_ns"].min()), int(labels["time_ns"].max()), *(self.span_ns or ())]
        self.span_ns = min(ends_ns), max(ends_ns)

    def counts(self, table: int, takes: list[Take]) -> Counts:
        setup, recorded = self._setup.tables[table], self.tables[table].samples
        gaps, rejected = excused(takes, setup.name), self.rejected["table"] == table
        return Counts(
            planned=setup.planned,
            recorded=recorded,
            missing=max(0, setup.planned - recorded - gaps),
            unconfirmed=int(np.count_nonzero(self.unconfirmed["table"] == table)),
            gaps=gaps,
            rejected=int(rejected.sum()),
            retaken=int(self.retaken[rejected].sum()),
        )

    def missed_by_station(self) -> dict[str, int]:
        """Recorded samples that lack each station's CSI, for those that missed any."""
        stations = enumerate(self._setup.stations)
        missed = {station.name: with_bit(self.missing_stations, 1 << number) for number, station in stations}
        return {name: samples for name, samples in missed.items() if samples}

    def flagged(self) -> int:
        return sum(table.flagged for table in self.tables)

    def flags(self) -> dict[str, int]:
        """Samples by kind of flag. One sample may have several."""
        found = {kind: sum(with_bit(table.flags, kind) for table in self.tables) for kind in Finding}
        return {kind.describe(): samples for kind, samples in found.items() if samples}


def with_bit(samples_by_value: Counter[int], bit: int) -> int:
    return sum(samples for value, samples in samples_by_value.items() if value & bit)


def uncertainty_of(tables: Sequence[TableTotals]) -> Uncertainty:
    stated = sum((table.uncertainties_mm for table in tables), Counter[float]())
    unknown = sum(table.samples for table in tables) - stated.total()
    if not stated:
        return Uncertainty(None, None, unknown)
    values_mm = sorted(stated)
    middle = np.searchsorted(np.cumsum([stated[mm] for mm in values_mm]), stated.total() / 2)
    return Uncertainty(values_mm[int(middle)], values_mm[-1], unknown)


def _counted(values: Array) -> dict[Any, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _three_digits(values: Array) -> Array:
    """So that flown and tracked labels, which each have their own uncertainty, share a few thousand."""
    factor = 10.0 ** (2 - np.floor(np.log10(values.clip(min=1e-6))))
    return np.rint(values * factor) / factor


def _places(labels: Array) -> Array:
    """One number for each scenario, table and point."""
    scenario, table, point = (labels[name].astype(np.int64) for name in ("scenario", "table", "point"))
    return scenario << 47 | table << 32 | point


def _among(places: Array, labels: Array) -> Array:
    """A mask of the sorted `places` at which one of these labels is."""
    found = np.zeros(len(places), bool)
    if len(places):
        own = _places(labels)
        nearest = places.searchsorted(own).clip(max=len(places) - 1)
        found[nearest[places[nearest] == own]] = True
    return found
