"""Rejecting samples by hand, so that the next run retakes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.number_lists import parse_ranges
from ...common.times import parse_zone, readings, show_time
from ..reading.selection import inside, matching
from ..records import LIVE
from ..store.metadata import Metadata
from ..store.sample_index import join_labels

MINUTE_NS = 60 * 10**9
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"


@dataclass(frozen=True)
class Choice:
    """Conditions as they were typed. A sample has to meet all of them."""

    since: str | None = None
    until: str | None = None
    zone: str | None = None
    tables: Sequence[str] = ()
    scenarios: Sequence[str] = ()
    area: str | None = None  # in the room
    table_area: str | None = None  # in table coordinates
    ids: Sequence[str] = ()
    shard: str | None = None
    flagged: bool = False
    angles: str | None = None  # of a turntable


def reject_samples(folder: Path, choice: Choice, reason: str, *, dry_run: bool = False) -> dict[str, Any]:
    """Gives how many samples of each table were chosen, and when they were taken."""
    if not reason.strip():
        raise InputError("--reason: empty; say why, as it is kept with the data")
    if dry_run:
        metadata = Metadata(folder)
        return _describe(metadata, choose(metadata, choice), choice)
    from ..store.writer import Store

    with Store.open_existing(folder) as store:
        store.flush()
        labels = choose(store.metadata, choice)
        store.reject(labels["sample_id"], reason.strip())
        store.log(
            "rejected", f"{len(labels):,} samples rejected by hand: {reason.strip()}", samples=len(labels)
        )
    return _describe(store.metadata, labels, choice)


def describe_rejection(result: dict[str, Any], *, dry_run: bool) -> str:
    tables = ", ".join(f"{name}: {count:,}" for name, count in result["tables"].items())
    chosen = f"{result['samples']:,} samples ({tables}), taken from {result['first']} to {result['last']}"
    return f"{'Would reject' if dry_run else 'Rejected'} {chosen}."


def _describe(metadata: Metadata, labels: Array, choice: Choice) -> dict[str, Any]:
    zone, tables = parse_zone(choice.zone), metadata.setup.tables
    counts = np.bincount(labels["table"], minlength=len(tables)).tolist()
    return {
        "samples": len(labels),
        "tables": {table.name: count for table, count in zip(tables, counts, strict=True) if count},
        "first": show_time(int(labels["time_ns"].min()), zone),
        "last": show_time(int(labels["time_ns"].max()), zone),
    }


def choose(metadata: Metadata, choice: Choice) -> Array:
    """The LABELS of the chosen samples that are not yet rejected. There is at least one."""
    if not any(value for name, value in vars(choice).items() if name != "zone"):
        raise InputError(
            "say which samples: give --from, --until, --table, --scenario, --area, --id or --flagged"
        )
    labels = join_labels(list(metadata.label_blocks(*LIVE)))
    if not len(labels):
        raise InputError(f"{metadata.folder}: has no samples to reject")
    tables, scenarios = list(choice.tables) or None, list(choice.scenarios) or None
    mask = matching(labels, metadata.setup, table=tables, scenario=scenarios)
    if tables:  # whatever was wrong with a table was wrong for all that move with it
        named = {
            table.name for index, table in enumerate(metadata.setup.tables) if index in labels["table"][mask]
        }
        mates = [table.name for table in metadata.setup.tables if table.follows in named and table.moves]
        mask = matching(labels, metadata.setup, table=[*tables, *mates], scenario=scenarios)
    zone = parse_zone(choice.zone)
    if choice.since is not None or choice.until is not None:
        start_ns, end_ns = time_span(choice.since, choice.until, zone, labels["time_ns"])
        mask &= (labels["time_ns"] >= start_ns) & (labels["time_ns"] < end_ns)
    if choice.area is not None:
        mask &= inside(labels["position_mm"], parse_area("--area", choice.area))
    if choice.table_area is not None:
        commanded_mm = np.column_stack([labels["commanded_mm"], labels["commanded_z_mm"]])
        mask &= inside(commanded_mm, parse_area("--table-area", choice.table_area))
    if choice.angles is not None:
        low_deg, high_deg = parse_angles(choice.angles)
        mask &= (labels["commanded_deg"] >= low_deg - 1e-6) & (labels["commanded_deg"] <= high_deg + 1e-6)
    if choice.ids:
        mask &= _among_ids(metadata, labels["sample_id"], " ".join(choice.ids))
    if choice.shard is not None:
        mask &= np.isin(labels["sample_id"], _ids_in_shard(metadata, choice.shard))
    if choice.flagged:
        mask &= labels["flags"] > 0
    if not mask.any():
        whole = _describe(metadata, labels, choice)
        (left, near), (right, far) = (
            reduce(labels["position_mm"][:, :2], axis=0) for reduce in (np.min, np.max)
        )
        raise InputError(
            f"{metadata.folder}: no recorded sample matches. They were taken from {whole['first']} to "
            f"{whole['last']}, at x {left:g} to {right:g} mm and y {near:g} to {far:g} mm in the room."
        )
    return labels[mask]


def parse_area(option: str, text: str) -> Array:
    if len(numbers := _numbers(text, "mm")) not in (4, 6):
        raise InputError(
            f"{option} {text!r}: give two opposite corners in mm as x,y,x,y, with decimal points; "
            "or as x,y,z,x,y,z"
        )
    return np.reshape(numbers, (2, -1))


def parse_angles(text: str) -> list[float]:
    if len(numbers := _numbers(text, "deg")) != 2:
        raise InputError(f"--angles {text!r}: give two angles in degrees as from,to, with decimal points")
    return sorted(numbers)


def _numbers(text: str, unit: str) -> list[float]:
    """Empty if the text holds anything else, or decimal commas."""
    numbers = re.findall(NUMBER, text := text.replace("\N{MINUS SIGN}", "-"))
    listed = rf"[\s\[(]*{NUMBER}(?:(?:\s*{unit})?[\s,;\[\]()]+{NUMBER})*(?:[\s\])]|{unit})*"
    decimal_commas = re.search(r"\d,\d", text) and ";" in text
    return list(map(float, numbers)) if re.fullmatch(listed, text) and not decimal_commas else []


def _among_ids(metadata: Metadata, ids: Array, text: str) -> Array:
    mask, singles = np.zeros(len(ids), bool), list[int]()
    if re.search(r"\d,0\d", text):
        raise InputError(f"--id {text!r}: write ids without thousands separators")
    for numbers in parse_ranges("--id", text):
        if len(numbers) == 1:
            singles.append(numbers.start)
        else:
            within = slice(*np.searchsorted(ids, (numbers.start, numbers.stop)))
            mask[within] |= (ids[within] - numbers.start) % numbers.step == 0
    metadata.lookup(singles)  # refuses one that never was
    return mask | np.isin(ids, singles)


def _ids_in_shard(metadata: Metadata, name: str) -> Array:
    for shard in metadata.shards():
        if Path(shard.name).name == Path(name).name:
            return metadata.shard_labels(shard)["sample_id"]
    raise InputError(f"--shard {name!r}: {metadata.folder} has no such shard")


def time_span(since: str | None, until: str | None, zone: tzinfo, times_ns: Array) -> tuple[int, int]:
    """From and up to when. A time without a date is taken on the one day on which it fits the recording."""
    first_ns, last_ns = int(times_ns.min()), int(times_ns.max())
    hours = np.unique(times_ns // (60 * MINUTE_NS)).tolist()
    recorded = {datetime.fromtimestamp(3600 * hour, zone).date() for hour in hours}
    days = {day + timedelta(days=shift) for day in recorded for shift in (-1, 0, 1)}
    starts = [] if since is None else [r.start_ns for r in readings("--from", since, zone, days)]
    ends = [] if until is None else [r.end_ns for r in readings("--until", until, zone, days)]
    if not ends:
        spans = [
            (start, last_ns + 1) for start in starts if len(starts) == 1 or start >= first_ns - MINUTE_NS
        ]
    elif not starts:
        spans = [(first_ns, end) for end in ends if len(ends) == 1 or end <= last_ns + MINUTE_NS]
    else:  # each start with the end that follows it most closely
        pairs = pairwise(sorted([(start, 1) for start in starts] + [(end, 0) for end in ends]))
        spans = [(start, end) for (start, opens), (end, opens_again) in pairs if opens and not opens_again]
        if not spans:
            raise InputError(f"--until {until!r} is not after --from {since!r}")
    spans = [(start, end) for start, end in spans if ((times_ns >= start) & (times_ns < end)).any()]
    if len(spans) > 1:
        meanings = " or ".join(
            f"{show_time(start, zone)} to {show_time(end, zone)}" for start, end in spans[:3]
        )
        raise InputError(f"that time may mean {meanings}; add the date")
    return spans[0] if spans else (0, 0)
