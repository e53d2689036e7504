"""What a session holds beside its samples: when each take began, its marks, its gaps and the walker."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ..common.arrays import Array
from ..common.errors import InputError
from .reading.dataset import Dataset, open_dataset
from .records import Setup, State
from .store import layout
from .store.metadata import Metadata

if TYPE_CHECKING:  # loading SQLAlchemy would add 0.2 s to `csirig info`
    from .store.run_records import Notes

EXPORTED_TAKES = "takes.json"
MAX_SLOTS = 1_000_000  # of one take

# One row per slot. The position is NaN unless `tracking` is TRACKED; so is z where a tracker has none.
WALKER = np.dtype([("position_mm", "<f8", 3), ("tracking", "u1")])


class Tracking(IntEnum):
    TRACKED = 0
    STALE = 1  # the tracker's time stood still
    FROZEN = 2  # its time went on, and its position stood exactly still
    LOST = 3  # it gave no position
    ABSENT = 4  # the tracker gave no row near this moment


class Mark(BaseModel):
    key: str
    elapsed_s: float  # from the take's start


class TakeRecord(BaseModel):
    start_ns: int  # UTC of slot 0
    slots: int = Field(ge=1, le=MAX_SLOTS)
    samples: int  # when it was kept
    late_p99_s: float | None = None  # by how much captures were off their deadlines
    marks: list[Mark] = []


@dataclass(frozen=True)
class Take:
    scenario: int
    name: str
    record: TakeRecord
    time_ns: Array  # (slots,) UTC; the deadline where nothing was captured
    gaps: dict[str, Array]  # by table, the slots that have no sample
    walker: Array | None = None  # WALKER (slots,)

    @property
    def marks(self) -> list[Mark]:
        return self.record.marks

    @property
    def gap_count(self) -> int:
        return sum(map(len, self.gaps.values()))

    @property
    def whole(self) -> bool:
        """False once samples have been rejected from it. A slot cannot be measured again alone."""
        return self.record.slots * len(self.gaps) - self.gap_count == self.record.samples

    def summary(self) -> dict[str, Any]:
        tracked = None if self.walker is None else int(np.sum(self.walker["tracking"] == Tracking.TRACKED))
        gaps = {table: slots.tolist() for table, slots in self.gaps.items()}
        found = {"gaps": gaps, "gap_count": self.gap_count, "tracked_slots": tracked}
        return {"scenario": self.name, **self.record.model_dump(), **found}


class _Exported(TakeRecord):
    scenario: str
    walker_mm: list[tuple[float | None, float | None, float | None]] | None = None
    tracking: list[Tracking] | None = None


def save_record(store: "Notes", scenario: int, record: TakeRecord | None) -> None:
    store.set_fact(f"take/{scenario}", record and record.model_dump())


def save_walker(store: "Notes", record: TakeRecord, walker: Array) -> None:
    """Kept under the take's start, so that a take that is redone has none."""
    store.put_arrays(f"walker/{record.start_ns}", {"walker": walker})


def stored_takes(metadata: Metadata) -> list[Take]:
    """The takes that were kept."""
    if metadata.setup.kind != "nomadic":
        return []
    takes, labels = list[Take](), metadata.labels(State.CONFIRMED)
    for scenario in range(len(metadata.setup.scenarios)):
        if fact := metadata.fact(f"take/{scenario}"):
            record = TakeRecord.model_validate(fact)
            walker = (metadata.arrays(f"walker/{record.start_ns}") or {}).get("walker")
            takes.append(replace(_take(metadata.setup, labels, scenario, record), walker=walker))
    return takes


def read_takes(data: Dataset) -> list[Take]:
    """Of a session or its export, in the order of the scenarios. Other people's datasets have none."""
    if (data.path / layout.DATABASE).exists():
        return stored_takes(Metadata(data.path))
    if data.setup.interval_s is None:
        return []
    with open_dataset(data.path, partial=True) as whole:  # `data` may be a selection
        return exported_takes(data.path, whole.setup, whole.labels)


def _take(setup: Setup, labels: Array, scenario: int, record: TakeRecord) -> Take:
    own = labels[(labels["scenario"] == scenario) & (labels["point"] < record.slots)]
    time_ns = record.start_ns + np.rint(np.arange(record.slots) * (setup.interval_s or 0) * 1e9).astype("i8")
    time_ns[own["point"]] = own["time_ns"]
    gaps = {
        table.name: np.setdiff1d(np.arange(record.slots), own["point"][own["table"] == index])
        for index, table in enumerate(setup.tables)
        if index in own["table"]  # an export may have left a table out
    }
    return Take(scenario, setup.scenarios[scenario].name, record, time_ns, gaps)


def exported(take: Take, name: str) -> dict[str, Any]:
    """An entry of an export's takes.json. Its gaps show in the samples themselves."""
    entry = {"scenario": name, **take.record.model_dump()}
    if take.walker is None:
        return entry
    positions_mm = [
        [None if math.isnan(mm) else mm for mm in row] for row in take.walker["position_mm"].tolist()
    ]
    return entry | {"walker_mm": positions_mm, "tracking": take.walker["tracking"].tolist()}


def exported_takes(source: Path, setup: Setup, labels: Array) -> list[Take]:
    """From the export that `source` is or lies in. A take is known by the times of its samples."""
    source = source.absolute()
    path = next(
        (p / EXPORTED_TAKES for p in (source, *source.parents[:3]) if (p / EXPORTED_TAKES).is_file()), None
    )
    if path is None or not setup.interval_s:
        return []
    try:
        entries = TypeAdapter(list[_Exported]).validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path}: damaged; fetch it again, or remove it") from error
    takes: list[Take] = []
    for scenario, first in zip(*np.unique(labels["scenario"], return_index=True), strict=True):
        start_ns = int(labels["time_ns"][first]) - labels["point"][first] * setup.interval_s * 1e9
        for entry in [e for e in entries if abs(start_ns - e.start_ns) < setup.interval_s * 1e9][:1]:
            take = _take(setup, labels, int(scenario), TakeRecord.model_validate(entry.model_dump()))
            takes.append(replace(take, walker=_walker(entry)))
    return takes


def _walker(entry: _Exported) -> Array | None:
    if not entry.walker_mm or not entry.tracking:
        return None
    walker = np.empty(entry.slots, WALKER)
    walker["position_mm"], walker["tracking"] = np.array(entry.walker_mm, float), entry.tracking
    return walker


def excused(takes: list[Take], table: str) -> int:
    """How many of a table's planned samples are gaps in takes that stand, and so are not missing."""
    return sum(len(take.gaps.get(table, ())) for take in takes if take.whole)


def walker_positions_mm(data: Dataset) -> Array:
    """(samples, 3): where the walker was at each sample, NaN where no tracker says."""
    return walker_at(read_takes(data), data.labels)


def walker_at(takes: list[Take], labels: Array) -> Array:
    positions_mm = np.full((len(labels), 3), np.nan)
    for take in takes:
        if take.walker is not None:
            own = (labels["scenario"] == take.scenario) & (labels["point"] < len(take.walker))
            positions_mm[own] = take.walker["position_mm"][labels["point"][own]]
    return positions_mm
