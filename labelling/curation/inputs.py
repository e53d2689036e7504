"""All that a judgement rests on, read from a dataset's database or from an export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..evidence import Claim, Result, claim_fact
from ..reading.dataset import open_dataset
from ..records import Setup, State, blank_labels
from ..store.folder_state import missing_files
from ..store.metadata import Metadata
from ..takes import Take, read_takes, stored_takes
from .claims import WORST_FIRST, Check
from .history import PastRun, incidents_of, runs_of
from .map_target import MAP_FACT, MapTarget
from .totals import Totals

Origin = Literal["run", "import", "export"]
ByTable = dict[str, dict[str, Any]]
# Facts of an import: its usable samples by table, if fewer than its set-up plans; and that it had --check.
USABLE_FACT, CHECKED_FACT = "usable", "quality_checked"

_NO_EVIDENCE: dict[Origin, str] = {
    "run": "No check of it is on record; the first release of csirig stored none.",
    "import": "The labels were imported as their source gave them.",
    "export": "The samples carry no evidence. The export's data card says how they were made.",
}
_SOURCE_AUDITS = {
    Result.PASSED: "The audit of its source found no suspect.",
    Result.FAILED: "The audit of its source found suspects, and they were not rejected.",
    Result.CANNOT_TELL: "Its source was not audited, or could not be.",
}


@dataclass(frozen=True)
class Inputs:
    folder: Path
    uid: str
    setup: Setup
    origin: Origin
    totals: Totals
    takes: list[Take]
    damage: Sequence[str]
    slip_sensitivity_mm: list[float | None]
    claims: dict[Claim, ByTable] = field(default_factory=lambda: {claim: {} for claim in Claim})
    audits: ByTable = field(default_factory=dict[str, dict[str, Any]])
    audit_due: bool = False  # a run began, and did not reach the end of its final audit
    audit_unrecorded: bool = False  # the first release audited it, and stored no result
    reasons: list[str] = field(default_factory=list[str])  # of each rejected sample
    runs: list[PastRun] = field(default_factory=list[PastRun])
    files: dict[str, str] = field(default_factory=dict[str, str])  # the last run's, such as "rig.toml"
    incidents: dict[str, int] = field(default_factory=dict[str, int])
    flagged_antennas: dict[str, list[int]] = field(default_factory=dict[str, list[int]])  # by kind of flag
    rig_name: str = ""  # of the last run
    tracker: dict[str, Any] | None = None  # how a tracker's positions became its labels
    is_mirror: bool = False
    checked_on_import: bool = False
    map_target: MapTarget | None = None  # of a campaign with `grid.until_db`
    source_verdicts: tuple[str, ...] = ()  # of the datasets that an export was made from
    source_audit: Check | None = None
    source_unchecked: dict[Claim, tuple[str, ...]] = field(default_factory=dict[Claim, tuple[str, ...]])

    @property
    def no_evidence(self) -> str:
        if self.setup.source == "replayed":
            return "The CSI was replayed from a recording, and need not belong to these labels."
        return "No check of it is on record." if any(self.claims.values()) else _NO_EVIDENCE[self.origin]

    @property
    def can_be_audited(self) -> bool:
        return self.setup.kind == "grid" and self.setup.source != "replayed"

    @property
    def no_audit(self) -> str:
        if not self.can_be_audited:
            return "The audit does not apply to walk-throughs and replays."
        if self.audit_unrecorded:
            return "The run's audit named no suspect, but did not store how many labels it could check."
        return "The final audit has not run." if self.audit_due else "No audit is on record."


def read_dataset(metadata: Metadata, damage: Sequence[str] | None) -> Inputs:
    setup, facts = metadata.setup, metadata.facts()
    map_target = MapTarget.of_fact(facts[MAP_FACT]) if MAP_FACT in facts else None
    setup = map_target.grown(setup) if map_target else setup
    if USABLE_FACT in facts:  # a sample that its source could not give is not missing
        usable = zip(setup.tables, facts[USABLE_FACT], strict=True)
        setup = replace(setup, tables=tuple(replace(table, planned=count) for table, count in usable))
    blocks = metadata.label_blocks(State.REJECTED, State.PROVISIONAL, State.CONFIRMED)
    totals = Totals(setup, next(blocks), next(blocks), blocks)
    provenance: list[dict[str, Any]] = metadata.provenance() or [{}]
    slips_mm: dict[str, float | None] = facts.get("slip_sensitivity_mm") or {}
    runs, oddities = runs_of(metadata), metadata.events(kinds=["oddity"])
    return Inputs(
        metadata.folder,
        metadata.uid,
        setup,
        "import" if provenance[0].get("command") == "import" else "run",
        totals,
        stored_takes(metadata),
        missing_files(metadata) if damage is None else damage,
        [_finite(slips_mm.get(table.name)) for table in setup.tables],
        claims={claim: facts.get(claim_fact(claim)) or {} for claim in Claim},
        audits=facts.get("audit") or _kept_suspects(metadata, oddities),
        audit_due=facts.get("audited") is False and setup.source != "replayed",
        audit_unrecorded=facts.get("audited") is True,
        reasons=metadata.reasons(totals.rejected["sample_id"]),
        runs=runs,
        incidents=incidents_of(metadata, runs),
        flagged_antennas=_flagged_antennas(oddities),
        rig_name=provenance[-1].get("rig", {}).get("name", ""),
        tracker=facts.get("trajectory"),
        checked_on_import=CHECKED_FACT in facts,
        files=provenance[-1].get("files", {}),
        is_mirror=metadata.is_mirror,
        map_target=map_target,
    )


def _flagged_antennas(oddities: list[dict[str, Any]]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for event in oddities:
        for kind, antennas in event["details"].get("antennas", {}).items():
            found[kind] = sorted({*found.get(kind, ()), *antennas})
    return found


def _kept_suspects(metadata: Metadata, events: list[dict[str, Any]]) -> ByTable:
    """The first release kept labels that its audit doubted in every retake, and named them in an event."""
    labels, _ = metadata.lookup([each for event in events for each in event["details"].get("sample_ids", ())])
    audits: ByTable = {}
    for table in np.unique(labels["table"]).tolist():
        ids = labels["sample_id"][labels["table"] == table].tolist()
        audits[metadata.setup.tables[table].name] = {
            "suspects": len(ids),
            "suspect_ids": ids,
            "last_sample_id": -1,
        }
    return audits


def read_export(path: Path, damage: Sequence[str] | None) -> Inputs:
    from ..store.export_folder import export_sources

    with open_dataset(path, partial=True) as data:
        totals, takes = Totals(data.setup, blank_labels(0), blank_labels(0), [data.labels]), read_takes(data)
    sources = export_sources(path)
    audit = min((Result(source["audit"]) for source in sources), key=WORST_FIRST.index, default=None)
    return Inputs(
        path,
        data.uid,
        data.setup,
        "export",
        totals,
        takes,
        damage or (),
        [None] * len(data.setup.tables),
        source_verdicts=tuple(verdict for source in sources for verdict in source["verdicts"]),
        source_audit=Check(audit, _SOURCE_AUDITS[audit]) if audit else None,
        source_unchecked={claim: _unchecked_in(sources, claim) for claim in Claim},
    )


def _unchecked_in(sources: Sequence[dict[str, Any]], claim: Claim) -> tuple[str, ...]:
    faults = (fault for source in sources for fault in source["unchecked"][claim.key])
    return tuple(dict.fromkeys(faults))


def _finite(length_mm: float | None) -> float | None:
    return length_mm if length_mm is not None and math.isfinite(length_mm) else None
