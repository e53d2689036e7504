"""The CSV files of an export."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..radio_traits import heard_by
from ..splits import PART_NAMES
from ..takes import walker_at
from .parts import Part
from .publishing.propagation import antennas_known, stated_facts

INDEX = "index.csv"
CALIBRATION = "calibration.csv"
ALIGNMENT = "epochs.csv"
STATION_STAMPS = "stations.csv"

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
    "point": ("Integer", "The point of the plan, or the time slot of a session."),
    "epoch": ("Integer", "Antenna phases and furniture may differ between epochs."),
    "time_ns": ("Integer", "UTC in ns from 1970. Imported sets may count from their own start, or give 0."),
    "flags": ("Integer", "Bits for findings of signal quality that repeated on a retake; 0 for none."),
    "split_random": (
        "Text",
        "train, validation, test or guard, drawn by places, takes or stretches of time.",
    ),
    "split_blocked": ("Text", "The same, drawn by squares of the floor."),
    "evidence": ("Integer", "Bits for the checks passed: 1 fresh CSI, 2 position, 4 geometry, 8 same room."),
}
# Each of these is there only if some sample has it, and is empty for those that do not.
SPEED = {"speed_mm_s": ("Float", "Of the user during the capture, in mm/s; 0 at rest.")}
ORIENTATION = {
    "qx": ("Float", "The unit quaternion from the user's frame to the room's: x."),
    **{f"q{part}": ("Float", f"Likewise, {part}.") for part in "yzw"},
}
WALKER = {
    "walker_x_mm": (
        "Float",
        "The person who walked, in the room, as a tracker saw them; empty where it did not.",
    ),
    **{f"walker_{axis}_mm": ("Float", "Likewise.") for axis in "yz"},
}
ANGLE = {"angle_deg": ("Float", "Of the turntable, from its home; the quaternion gives it in the room.")}
STATIONS = {
    "missing_stations": (
        "Integer",
        "Bit n: station n of antennas.csv gave no CSI, and its antennas hold NaN.",
    )
}
ALL_COLUMNS = INDEX_COLUMNS | SPEED | ORIENTATION | WALKER | ANGLE | STATIONS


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


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def cells_of(values: Array, style: str) -> list[str]:
    """Empty for NaN."""
    return ["" if math.isnan(value) else format(value, style) for value in values.tolist()]


def has_walker(part: Part) -> bool:
    return any(take.walker is not None for take in part.takes)


def index_columns_in(folder: Path) -> dict[str, tuple[str, str]]:
    """Those of the index that was written there."""
    with (folder / INDEX).open(encoding="utf-8", newline="") as file:
        return {name: ALL_COLUMNS[name] for name in next(csv.reader(file))}


def _column_names(parts: list[Part]) -> list[str]:
    moving = turned = on_turntable = False
    for labels in (labels for part in parts for labels in part.blocks()):
        moving |= bool((labels["speed_mm_s"] > 0).any())
        turned |= bool(np.isfinite(labels["orientation"]).any())
        on_turntable |= bool(np.isfinite(labels["readback_deg"]).any())
    optional = (
        (SPEED, moving),
        (ORIENTATION, turned),
        (WALKER, any(map(has_walker, parts))),
        (ANGLE, on_turntable),
        (STATIONS, any(part.setup.stations for part in parts)),
    )
    return [*INDEX_COLUMNS, *(name for names, present in optional if present for name in names)]


def write_index(folder: Path, parts: list[Part], placements: dict[str, ExportedPlacement]) -> None:
    names = _column_names(parts)
    rows = (row for part in parts for row in _index_rows(part, placements[part.name], names))
    write_csv(folder / INDEX, names, rows)


def _index_rows(part: Part, placement: ExportedPlacement, names: list[str]) -> Iterator[Sequence[Any]]:
    tables = np.array([as_text(table.name) for table in part.setup.tables], object)
    scenarios = np.array([as_text(scenario.name) for scenario in part.setup.scenarios], object)
    splits = np.array([*PART_NAMES, ""], object)
    order = np.argsort(placement.starts)
    files, starts = np.array(placement.files, object)[order], np.array(placement.starts)[order]
    for block, labels in part.numbered_blocks():
        file = np.searchsorted(starts, block, "right") - 1
        may_be_unknown = {
            "uncertainty_mm": labels["uncertainty_mm"],
            "speed_mm_s": labels["speed_mm_s"],
            "angle_deg": labels["readback_deg"],
            **dict(zip(ORIENTATION, labels["orientation"].T, strict=True)),
            **dict(zip(WALKER, walker_at(part.takes, labels).T, strict=True)),
        }
        columns: dict[str, Array] = {
            "dataset": np.full(len(labels), part.name),
            "file": files[file],
            "row": block - starts[file],
            **dict(zip(("x_mm", "y_mm", "z_mm"), labels["position_mm"].T, strict=True)),
            **{
                name: np.array(cells_of(may_be_unknown[name], ".6g"))
                for name in names
                if name in may_be_unknown
            },
            "table": tables[labels["table"]],
            "scenario": scenarios[labels["scenario"]],
            **{name: splits.take(split[block], mode="clip") for name, split in part.splits.items()},
        }
        cells = [(columns[name] if name in columns else labels[name]).tolist() for name in names]
        yield from zip(*cells, strict=True)


def _antenna_rows(part: Part) -> Iterator[Sequence[Any]]:
    facts, count = stated_facts(part), len(part.antennas)
    group_of = {antenna: n for n, group in enumerate(part.setup.radio().clock_groups) for antenna in group}
    azimuths, elevations = (
        cells_of(np.broadcast_to(np.array(angles_deg, float), count), ".6g")
        for angles_deg in (facts.antenna_azimuth_deg, facts.antenna_elevation_deg)
    )
    pattern = as_text(facts.antenna_pattern or "")
    known_mm = part.setup.antenna_positions_mm.tolist() if antennas_known(part) else [["", "", ""]] * count
    stations = part.setup.stations
    station_of = {a: (n, as_text(each.name)) for n, each in enumerate(stations) for a in each.antennas}
    for n, position_mm in enumerate(known_mm):
        about = group_of[n], azimuths[n], elevations[n], pattern, *station_of.get(n, (0, ""))
        yield part.name, n, part.antennas[n], *position_mm, *about


def write_antennas_and_frequencies(folder: Path, parts: list[Part]) -> None:
    header = ("dataset", "antenna", "source_antenna", "x_mm", "y_mm", "z_mm")
    header += ("clock_group", "azimuth_deg", "elevation_deg", "pattern", "station", "station_name")
    write_csv(folder / "antennas.csv", header, (row for part in parts for row in _antenna_rows(part)))
    frequencies = (
        (part.name, as_text(table.name), *numbered)
        for part in parts
        for table, frequencies_hz in zip(part.setup.tables, part.setup.frequencies_hz.tolist(), strict=True)
        for numbered in enumerate(frequencies_hz)
    )
    write_csv(folder / "frequencies.csv", ("dataset", "table", "subcarrier", "frequency_hz"), frequencies)


def write_stations(folder: Path, parts: list[Part]) -> None:
    """With several stations: a row for each sample and station that heard it."""

    def rows(part: Part) -> Iterator[Sequence[int]]:
        for block, labels in part.numbered_blocks():
            samples, stations = np.nonzero(heard_by(labels, part.setup.stations))
            columns = [values[samples, stations] for values in part.station_columns(block).values()]
            yield from np.column_stack([labels["sample_id"][samples], stations, *columns]).tolist()

    if several := [part for part in parts if part.setup.stations]:
        header = ("sample_id", "station", "time_ns", "clock_ns", "seq", "epoch")
        write_csv(folder / STATION_STAMPS, header, (row for part in several for row in rows(part)))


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
            write_csv(folder / file, ("dataset", "epoch", "antenna", "gain_db", "phase_deg"), rows)
