"""The CSV files of an export."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from .additions import SPLIT_NAMES
from .parts import Part

INDEX = "index.csv"
CALIBRATION = "calibration.csv"
ALIGNMENT = "epochs.csv"

# name: (Croissant's type, description)
INDEX_COLUMNS = {
    "sample_id": ("Integer", "Unique in this export."),
    "dataset": ("Text", "The campaign or session."),
    "file": ("Text", "The file that holds the CSI."),
    "row": ("Integer", "The sample's place in that file, from 0."),
    "x_mm": ("Float", "The user's antenna in the room, in mm."),
    "y_mm": ("Float", "Likewise."),
    "z_mm": ("Float", "Likewise; z is up."),
    "uncertainty_mm": ("Float", "95%, relative to the same table's other samples; empty if unknown."),
    "table": ("Text", "The table that carried the user."),
    "user": ("Integer", "The station's number for the user."),
    "scenario": ("Text", "Who moved in the room."),
    "point": ("Integer", "The stop of the plan, or the time slot of a session."),
    "epoch": ("Integer", "Antenna phases and furniture may differ between epochs."),
    "time_ns": ("Integer", "UTC in ns from 1970. Imported sets may count from their own start, or give 0."),
    "flags": ("Integer", "Bits for oddities that repeated on a retake; 0 for none."),
    "split_random": ("Text", "train, validation or test, drawn sample by sample."),
    "split_blocked": ("Text", "The same, drawn by squares of the floor."),
}


@dataclass
class ExportedPlacement:
    """Where a part's samples were written. Each file holds a run of them, in order."""

    files: list[str] = field(default_factory=list[str])
    starts: list[int] = field(default_factory=list[int])  # each file's first sample
    checksums: dict[str, str] = field(default_factory=dict[str, str])  # of files hashed as they were written

    def add(self, file: str, first_sample: int) -> None:
        self.files.append(file)
        self.starts.append(first_sample)


def as_text(text: str) -> str:
    """Keeps a spreadsheet from taking the cell for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1].isspace() else text


def _write(path: Path, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def write_index(folder: Path, parts: list[Part], placements: dict[str, ExportedPlacement]) -> None:
    rows = (row for part in parts for row in _index_rows(part, placements[part.name]))
    _write(folder / INDEX, INDEX_COLUMNS, rows)


def _index_rows(part: Part, placement: ExportedPlacement) -> Iterator[Sequence[Any]]:
    tables = np.array([as_text(table.name) for table in part.setup.tables], object)
    scenarios = np.array([as_text(scenario.name) for scenario in part.setup.scenarios], object)
    splits = np.array([*SPLIT_NAMES, ""], object)
    order = np.argsort(placement.starts)
    files, starts = np.array(placement.files, object)[order], np.array(placement.starts)[order]
    for block, labels in part.numbered_blocks():
        file = np.searchsorted(starts, block, "right") - 1
        uncertainties = labels["uncertainty_mm"].tolist()
        columns: dict[str, Array] = {
            "dataset": np.full(len(labels), part.name),
            "file": files[file],
            "row": block - starts[file],
            **dict(zip(("x_mm", "y_mm", "z_mm"), labels["position_mm"].T, strict=True)),
            "uncertainty_mm": np.array(["" if math.isnan(mm) else f"{mm:.6g}" for mm in uncertainties]),
            "table": tables[labels["table"]],
            "scenario": scenarios[labels["scenario"]],
            **{name: splits.take(split[block], mode="clip") for name, split in part.splits.items()},
        }
        cells = [(columns[name] if name in columns else labels[name]).tolist() for name in INDEX_COLUMNS]
        yield from zip(*cells, strict=True)


def write_antennas_and_frequencies(folder: Path, parts: list[Part]) -> None:
    antennas = (
        (part.name, number, part.antennas[number], *position_mm)
        for part in parts
        for number, position_mm in enumerate(part.setup.antenna_positions_mm.tolist())
    )
    _write(
        folder / "antennas.csv", ("dataset", "antenna", "source_antenna", "x_mm", "y_mm", "z_mm"), antennas
    )
    frequencies = (
        (part.name, as_text(table.name), *numbered)
        for part in parts
        for table, frequencies_hz in zip(part.setup.tables, part.setup.frequencies_hz.tolist(), strict=True)
        for numbered in enumerate(frequencies_hz)
    )
    _write(folder / "frequencies.csv", ("dataset", "table", "subcarrier", "frequency_hz"), frequencies)


def write_offsets(folder: Path, parts: list[Part]) -> None:
    """Each file is written only if it has rows."""
    calibrations = {p.name: {epoch: fit.offsets for epoch, fit in p.calibrations.items()} for p in parts}
    for file, offsets in ((CALIBRATION, calibrations), (ALIGNMENT, {p.name: p.alignments() for p in parts})):
        rows = [
            (name, epoch, antenna, f"{20 * np.log10(abs(gain)):.4f}", f"{np.angle(gain, deg=True):.3f}")
            for name, by_epoch in offsets.items()
            for epoch, gains in by_epoch.items()
            for antenna, gain in enumerate(gains)
        ]
        if rows:
            _write(folder / file, ("dataset", "epoch", "antenna", "gain_db", "phase_deg"), rows)
