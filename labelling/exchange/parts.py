"""The datasets of one export: checked, filtered, and numbered so that no two samples share an id."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from ...common.number_lists import parse_numbers
from ..analysis.source import some_of
from ..columns import STATION_COLUMNS
from ..curation.judgement import Judgement, judge
from ..dsp.antenna_offsets import AntennaOffsets
from ..radio_traits import ClockGroups, StationSetup, heard_by
from ..reading.disk_snapshot import DiskSnapshot
from ..reading.selection import matching
from ..records import Samples, Setup
from ..splits import Draw
from ..store import layout
from ..store.metadata import Metadata
from ..store.verify import verify
from ..takes import Take, exported, read_takes
from .lattice import lattice_of
from .publishing.privacy import public_name, public_setup

LEAST_ID_STRIDE = 10**9
MAX_PARTS = 20


@dataclass(frozen=True)
class Filters:
    tables: Sequence[str | int] = ()
    scenarios: Sequence[str | int] = ()
    area_mm: ArrayLike | None = None  # two opposite corners, in the room
    step_mm: float | None = None  # a multiple of the grid's step
    antennas: Sequence[int] | str = ()  # or as typed, such as "0-7,16" or ":4"
    stations: Sequence[str | int] = ()  # in place of antennas


@dataclass
class Part:
    """One dataset in an export. Its labels carry the export's ids and epochs, and are read as needed."""

    name: str  # safe in a file name
    data: DiskSnapshot  # after the filters
    accepted: int  # before the filters
    setup: Setup  # without what must not leave
    antennas: Array  # their numbers in the source
    metadata: Metadata | None  # an earlier export has none
    takes: list[Take]  # of a session, before the filters
    first_id: int = 0  # the export's id for its sample 0
    first_epoch: int = 0  # the export's number for its epoch 0
    splits: dict[str, Array] = field(default_factory=dict[str, Array])
    draws: dict[str, Draw] = field(default_factory=dict[str, Draw])  # of all parts; a split may be absent
    calibrations: dict[int, AntennaOffsets] = field(default_factory=dict[int, AntennaOffsets])  # by epoch

    def __len__(self) -> int:
        return len(self.data)

    def _renumbered(self, labels: Array) -> Array:
        labels["sample_id"] += self.first_id
        labels["epoch"] += self.first_epoch
        if stations := self.data.setup.stations:
            missing = ~heard_by(labels, stations)[:, self._stations]
            labels["missing_stations"] = missing @ (1 << np.arange(len(self._stations)))
        return labels

    @cached_property
    def _stations(self) -> list[int]:
        return _stations_with(self.data.setup, self.antennas)

    def _own_context(self, context: Mapping[str, Array]) -> dict[str, Array]:
        own = dict(context)
        for name in own.keys() & {column.name for column in STATION_COLUMNS}:
            own[name] = own[name][:, self._stations]
        if (epochs := own.get("stations_epoch")) is not None:
            own["stations_epoch"] = np.where(epochs < 0, epochs, epochs + self.first_epoch)
        return own

    def station_columns(self, rows: Array) -> dict[str, Array]:
        """Each of STATION_COLUMNS. Empty with one station."""
        stored = self.data.subset(rows).stations if self.setup.stations else {}
        return self._own_context({f"stations_{name}": stored[name] for name in stored if name != "heard"})

    def labels(self, rows: Array) -> Array:
        return self._renumbered(self.data.labels_at(rows))

    def blocks(self) -> Iterator[Array]:
        return map(self._renumbered, self.data.blocks())

    def numbered_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Each with its rows."""
        start = 0
        for labels in self.blocks():
            yield start + np.arange(len(labels)), labels
            start += len(labels)

    def column(self, name: str) -> Array:
        return np.concatenate([labels[name].copy() for labels in self.blocks()])

    def ends(self, name: str) -> Array:
        """The least and the largest value of a label."""
        found = np.array([(labels[name].min(axis=0), labels[name].max(axis=0)) for labels in self.blocks()])
        return np.array([found.min(axis=(0, 1)), found.max(axis=(0, 1))])

    def counts(self, name: str) -> dict[int, int]:
        """How many samples have each value of a label, in its order."""
        counts = Counter[int]()
        for labels in self.blocks():
            counts.update(dict(np.transpose(np.unique(labels[name], return_counts=True)).tolist()))
        return dict(sorted(counts.items()))

    @property
    def values_per_sample(self) -> int:
        return len(self.antennas) * self.setup.frequencies_hz.shape[1]

    @cached_property
    def judgement(self) -> Judgement:
        """Of the whole source, before the filters."""
        return judge(self.data.path)

    def public_takes(self) -> list[dict[str, Any]]:
        present = self.counts("scenario") if self.takes else {}
        return [
            {"dataset": self.name, **exported(take, self.setup.scenarios[take.scenario].name)}
            for take in self.takes
            if take.scenario in present
        ]

    def alignments(self) -> dict[int, Array]:
        """By epoch, each antenna's complex gain against the survey of the reference points."""
        epochs, used = self.metadata.epochs() if self.metadata else [], self.counts("epoch")
        return {
            number: 1 / epoch["corrections"][self.antennas]
            for epoch in epochs
            if (number := epoch["epoch"] + self.first_epoch) in used and epoch["corrections"] is not None
        }

    def pieces(self, rows: Array) -> Iterator[Samples]:
        """These samples, a few megabytes at a time."""
        whole = np.array_equal(self.antennas, np.arange(len(self.data.setup.antenna_positions_mm)))
        antennas = slice(None) if whole else self.antennas
        for piece in self.data.subset(rows).pieces():
            yield Samples(
                self._renumbered(piece.labels.copy()),
                piece.raw[:, antennas],
                piece.scale,
                piece.tables_mm,
                None if piece.gain_db is None else piece.gain_db[..., antennas],
                {name: values for name, values in piece.side_channels.items() if public_name(name, "")},
                self._own_context(piece.context),
            )

    def some_rows(self, most: int) -> Array:
        """Of the samples that no station missed, if there are any."""
        whole = np.flatnonzero(self.column("missing_stations") == 0) if self.setup.stations else ()
        return whole[some_of(len(whole), most)] if len(whole) else some_of(len(self), most)


def file_stem(name: str, taken: set[str]) -> str:
    """A name that every file system takes, and that is not yet in `taken`, to which it is added."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = base = re.sub(r"[^\w-]+", "-", letters).strip("-_")[:60] or "dataset"
    number = 1
    while stem.lower() in taken or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem, re.IGNORECASE):
        number += 1
        stem = f"{base}-{number}"
    taken.add(stem.lower())
    return stem


def open_parts(
    folders: Sequence[Path], filters: Filters, names: Sequence[str], stack: ExitStack
) -> list[Part]:
    """They stay open as long as `stack`."""
    if not 1 <= len(folders) <= MAX_PARTS:
        raise InputError(f"an export takes 1 to {MAX_PARTS} datasets, not {len(folders)}")
    if names and len(names) != len(folders):
        raise InputError(f"give --name once for each of the {len(folders)} datasets, or not at all")
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("the same dataset is named twice")
    datasets = [stack.enter_context(DiskSnapshot.open(folder)) for folder in folders]
    _require_known(filters.tables, [[t.name for t in data.setup.tables] for data in datasets], "table")
    _require_known(filters.scenarios, [_scenario_names(data) for data in datasets], "scenario")
    taken = set[str]()
    parts = [
        _part(data, filters, name, taken, stack)
        for data, name in zip(datasets, names or [""] * len(datasets), strict=True)
    ]
    highest = max(int(part.ends("sample_id")[1]) for part in parts)
    stride, epochs = max(LEAST_ID_STRIDE, 10 ** len(str(highest))), 0
    for number, part in enumerate(parts):
        part.first_id, part.first_epoch = number * stride, epochs
        epochs = int(part.ends("epoch")[1]) + 1
    return parts


def require_sound(path: Path) -> None:
    if problems := verify(path):
        more = f" (and {len(problems) - 1} more; see `csirig verify`)" if len(problems) > 1 else ""
        raise StoreError(f"{path}: {problems[0]}{more}")


def _chosen(given: Sequence[str | int], names: Sequence[str]) -> list[int]:
    """By name in any letter case, or else by index. Another dataset may be the one that has it."""
    chosen: list[int] = []
    for one in given:
        text = str(one).strip().casefold()
        named = [i for i, name in enumerate(names) if isinstance(one, str) and name.casefold() == text]
        chosen += named or [index for index in range(len(names)) if str(index) == text]
    return chosen


def _require_known(given: Sequence[str | int], names: Sequence[Sequence[str]], what: str) -> None:
    for one in given:
        if not any(_chosen([one], each) for each in names):
            known = ", ".join(dict.fromkeys(name for each in names for name in each))
            raise InputError(f"there is no {what} {one!r}; the {what}s are {known}")


def _scenario_names(data: DiskSnapshot) -> list[str]:
    return [scenario.name for scenario in data.setup.scenarios]


def _part(data: DiskSnapshot, filters: Filters, name: str, taken: set[str], stack: ExitStack) -> Part:
    if not len(data):
        raise InputError(f"{data.path}: has no recorded samples yet")
    setup = public_setup(data.setup)
    tables = _chosen(filters.tables, [table.name for table in data.setup.tables]) if filters.tables else None
    scenarios = _chosen(filters.scenarios, _scenario_names(data)) if filters.scenarios else None
    kept = data.scan(lambda labels: matching(labels, data.setup, filters.area_mm, tables, scenarios))
    if filters.step_mm is not None and setup.kind == "grid":
        kept &= _on_coarser_grid(data, filters.step_mm)
        setup = replace(setup, step_mm=filters.step_mm)
    antennas = _antennas(data, filters)
    if stations := _stations_with(data.setup, antennas):
        kept &= data.scan(lambda labels: heard_by(labels, data.setup.stations)[:, stations].max(axis=1))
    if not kept.any():
        raise InputError(f"{data.path}: the filters leave none of its {len(data):,} samples")
    chosen = data if kept.all() else stack.enter_context(data.keeping(kept))
    counts = np.sum(
        [np.bincount(b["table"], minlength=len(setup.tables)) for b in chosen.blocks()], 0
    ).tolist()
    setup = replace(
        setup,
        name=name or setup.name,
        antenna_positions_mm=setup.antenna_positions_mm[antennas],
        clock_groups=_groups_among(data.setup, antennas),
        has_phase=data.setup.has_phase,
        stations=tuple(_station_among(data.setup, number, antennas) for number in stations),
        tables=tuple(replace(table, planned=n) for table, n in zip(setup.tables, counts, strict=True)),
    )
    metadata = Metadata(data.path) if (data.path / layout.DATABASE).exists() else None
    stem = file_stem(setup.name, taken)
    return Part(stem, chosen, len(data), setup, antennas, metadata, read_takes(data.subset(np.arange(1))))


def _stations_with(setup: Setup, antennas: Array) -> list[int]:
    return [n for n, station in enumerate(setup.stations) if np.isin(station.antennas, antennas).any()]


def _station_among(setup: Setup, number: int, antennas: Array) -> StationSetup:
    station = setup.stations[number]
    own = np.flatnonzero(np.isin(antennas, station.antennas))
    return StationSetup(public_name(station.name, f"station-{number}"), tuple(own.tolist()))


def _antennas(data: DiskSnapshot, filters: Filters) -> Array:
    count, given = len(data.setup.antenna_positions_mm), filters.antennas
    if filters.stations:
        if len(given) or not data.setup.stations:
            raise InputError(f"{data.path}: --station needs several stations, and no --antennas")
        names = [station.name for station in data.setup.stations]
        _require_known(filters.stations, [names], "station")
        return np.unique(
            [a for n in _chosen(filters.stations, names) for a in data.setup.stations[n].antennas]
        )
    given = parse_numbers("--antennas", given, count) if isinstance(given, str) else given
    if len(set(given)) < len(given) or not all(0 <= antenna < count for antenna in given):
        raise InputError(f"{data.path}: its antennas are 0 to {count - 1}; name each at most once")
    return np.array(given if len(given) else range(count))


def _groups_among(setup: Setup, antennas: Array) -> ClockGroups:
    """With the export's numbers for the chosen antennas."""
    groups = (tuple(np.flatnonzero(np.isin(antennas, group)).tolist()) for group in setup.clock_groups)
    kept = tuple(sorted(filter(None, groups)))
    return kept if len(kept) > 1 else ()


def _on_coarser_grid(data: DiskSnapshot, step_mm: float) -> Array:
    own_mm = data.setup.step_mm
    ratio = step_mm / own_mm if own_mm else 1
    if not 1 <= ratio < 1e9 or abs(ratio - round(ratio)) > 1e-6:
        raise InputError(f"{data.path}: --step-mm must be a multiple of its step, {own_mm:g} mm")
    kept, tables = np.zeros(len(data), bool), data.scan(lambda labels: labels["table"])
    for table in np.unique(tables):
        on_table = np.flatnonzero(tables == table)
        if not (lattice := lattice_of(labels := data.labels_at(on_table), own_mm)):
            raise InputError(
                f"{data.path}: its samples lie on no regular grid, so --step-mm cannot thin them"
            )
        heights_mm = np.nan_to_num(labels["commanded_z_mm"])
        planes = (heights_mm - heights_mm.min()) / (own_mm or 1)
        # Planes that are not a step apart were chosen one by one, and all stay.
        in_a_volume = np.allclose(np.diff(np.unique(planes)), 1, atol=0.01)
        cells = np.column_stack([lattice.cells, np.rint(planes) * in_a_volume])
        kept[on_table] = ~(cells % round(ratio)).any(axis=1)
    return kept
