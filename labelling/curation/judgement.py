"""The one judgement of a dataset: can it be trusted, what went wrong, and what to do now.

A run's last line and exit status, `info`, `verify`, the page, the report, the alerts and the data card all
print this. None of them counts for itself.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import reduce
from operator import add
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from ..evidence import TITLES, Claim, Result
from ..records import Setup
from ..store import layout
from ..store.metadata import Metadata
from ..takes import Take
from . import remarks
from .claims import NO_SAMPLES, Check, check_audit, check_claim, is_audited, suspects_left, worst_of
from .history import INCIDENTS, PastRun
from .inputs import Inputs, read_dataset, read_export
from .steps import Step, steps_for
from .totals import Counts, Totals, Uncertainty, uncertainty_of, with_bit
from .wording import counted, millimetres, on_antennas, printable


class Verdict(StrEnum):
    """The first that applies."""

    DAMAGED = "damaged"  # a file is not as it was written
    SUSPECT = "suspect"  # readers see labels that a check contradicts
    INCOMPLETE = "incomplete"
    UNAUDITED = "unaudited"  # every sample is there, but the run ended before its final audit
    COMPLETE = "complete"


class Method(StrEnum):
    """How the labels came about."""

    STEPPED = "stepped"
    FLOWN = "flown"
    WALK_THROUGH = "walk-through"
    IMPORTED = "imported"
    TRACKED = "tracker-labelled"


@dataclass(frozen=True)
class TableJudgement:
    name: str
    counts: Counts
    claims: dict[Claim, Check]
    audit: Check
    suspects: int
    uncertainty: Uncertainty
    slip_sensitivity_mm: float | None  # the smallest slip that its checks could have shown
    lost: str | None  # why the last run gave it up, if it still lacks samples


@dataclass(frozen=True)
class Judgement:
    """Make one with `judge`."""

    inputs: Inputs = field(repr=False)
    tables: list[TableJudgement]
    counts: Counts
    claims: dict[Claim, Check]
    audit: Check
    uncertainty: Uncertainty
    flags: dict[str, int]  # samples, by kind

    @property
    def setup(self) -> Setup:
        return self.inputs.setup

    @property
    def totals(self) -> Totals:
        return self.inputs.totals

    @property
    def takes(self) -> list[Take]:
        return self.inputs.takes

    @property
    def runs(self) -> list[PastRun]:
        return self.inputs.runs

    @property
    def method(self) -> Method:
        if self.inputs.tracker is not None:
            return Method.TRACKED
        if self.inputs.origin == "import":
            return Method.IMPORTED
        if self.setup.kind == "nomadic":
            return Method.WALK_THROUGH
        return Method.FLOWN if self.moving else Method.STEPPED

    @property
    def moving(self) -> int:
        """Recorded samples that were taken while their user moved."""
        return sum(table.moving for table in self.totals.tables)

    @property
    def incidents(self) -> dict[str, str]:
        """By kind, each with its count, as in "2 slips"."""
        return {kind: counted(count, INCIDENTS[kind]) for kind, count in self.inputs.incidents.items()}

    @property
    def flagged_antennas(self) -> dict[str, list[int]]:
        """By kind of flag, for those that recorded samples carry."""
        return {kind: found for kind, found in self.inputs.flagged_antennas.items() if kind in self.flags}

    @property
    def rejections(self) -> dict[str, int]:
        """Samples by reason, most first."""
        return dict(Counter(self.inputs.reasons).most_common())

    @property
    def in_tracking_gaps(self) -> int:
        """Samples that were rejected as their tracker had no position for them."""
        return sum(reason.startswith("tracking gap") for reason in self.inputs.reasons)

    @property
    def suspects(self) -> int:
        return sum(table.suspects for table in self.tables)

    @property
    def verdict(self) -> Verdict:
        inputs = self.inputs
        if inputs.damage:
            return Verdict.DAMAGED
        # Where a claim fails, a run rejects the samples and leaves their table unfinished.
        finished = [table for table in self.tables if table.counts.recorded and not table.counts.missing]
        failed = any(check.result == Result.FAILED for table in finished for check in table.claims.values())
        if failed or self.suspects or Verdict.SUSPECT in inputs.source_verdicts:
            return Verdict.SUSPECT
        if self.counts.missing or self.owes_map or self.owes_stations:
            return Verdict.INCOMPLETE
        return Verdict.UNAUDITED if self.owes_audit else Verdict.COMPLETE

    @property
    def channel_map(self) -> Check | None:
        """Against `grid.until_db`, if the campaign gave that."""
        own = zip(self.setup.tables, self.totals.tables, strict=True)
        target = self.inputs.map_target
        return target and target.check(
            {table.name: totals.last_id for table, totals in own if not table.follows}
        )

    @property
    def missed_by_station(self) -> dict[str, int]:
        return self.totals.missed_by_station()

    @property
    def owes_stations(self) -> bool:
        """Whether a station missed samples that a run can retake."""
        return bool(self.missed_by_station) and self.method == Method.STEPPED and self.inputs.origin == "run"

    @property
    def owes_map(self) -> bool:
        return bool(self.channel_map and self.channel_map.result != Result.PASSED)

    @property
    def owes_audit(self) -> bool:
        inputs = self.inputs
        own = zip(self.setup.tables, self.totals.tables, strict=True)
        audited = all(
            is_audited(inputs.audits.get(table.name), totals) for table, totals in own if table.moves
        )
        return (inputs.audit_due and not audited) or Verdict.UNAUDITED in inputs.source_verdicts

    @property
    def complete(self) -> bool:
        return self.verdict == Verdict.COMPLETE

    @property
    def problems(self) -> list[str]:
        """Why it is not complete."""
        return [remark.sentence for remark in remarks.problems(self)]

    @property
    def warnings(self) -> list[str]:
        """What a user of the data should know, although it leaves the dataset complete."""
        return [remark.sentence for remark in remarks.warnings(self)]

    @property
    def steps(self) -> list[Step]:
        return list(steps_for(self))

    @property
    def next_steps(self) -> list[str]:
        return [step.sentence for step in self.steps]

    @property
    def tone(self) -> Literal["good", "warn", "bad"]:
        if self.complete:
            return "warn" if self.warnings else "good"
        on_its_way = self.runs and self.runs[-1].ending in ("paused", "stopped", "recording")
        return "warn" if on_its_way and all(r.topic == "progress" for r in remarks.problems(self)) else "bad"

    @property
    def title(self) -> str:
        if self.complete:
            return "Complete, with warnings" if self.warnings else "Complete"
        return "Not audited" if self.verdict == Verdict.UNAUDITED else self.verdict.capitalize()

    @property
    def line(self) -> str:
        counts = self.counts
        held = counted(counts.recorded, "sample")
        if counts.missing:
            held = f"{counts.recorded:,} of {counted(counts.planned, 'sample')}"
        said = remarks.warnings(self) if self.complete else remarks.problems(self)
        briefs = [remark.brief for remark in said] or ["every check passed"]
        if self.complete and self.inputs.map_target:
            briefs.insert(0, self.inputs.map_target.brief)
        return printable(f"{self.title}: {'; '.join([held, *briefs])}.")

    def rows(self) -> list[tuple[str, str]]:
        """The checks, and what else every view states, each as a title and a text."""
        history = f"{counted(len(self.runs), 'run')}; {', '.join(self.incidents.values())}".rstrip("; ")
        return [
            *((TITLES[claim], str(check)) for claim, check in self.claims.items()),
            ("Audit", str(self.audit)),
            *([("Channel map", str(self.channel_map))] if self.channel_map else []),
            ("Uncertainty", self.uncertainty_text),
            ("Flags", self.flags_text),
            ("Counts", str(self.counts)),
            *([("History", history)] if self.runs else []),
        ]

    @property
    def flags_text(self) -> str:
        if not self.flags:
            return (
                "none" if self.quality_checked else "none known; signal quality is checked only in recording"
            )
        return ", ".join(
            f"{kind} in {counted(count, 'sample')}{on_antennas(self.flagged_antennas.get(kind, []))}"
            for kind, count in self.flags.items()
        )

    @property
    def quality_checked(self) -> bool:
        """A run flags samples. So may an import, which also keeps the flags that a run gave its source."""
        recorded = any(with_bit(table.evidence, Claim.FRESH) for table in self.totals.tables)
        return recorded or self.inputs.origin == "run" or self.inputs.checked_on_import

    @property
    def uncertainty_text(self) -> str:
        median_mm, worst_mm, unknown = vars(self.uncertainty).values()
        if median_mm is None:
            return "unknown"
        text = f"median {millimetres(median_mm)}, at worst {millimetres(worst_mm)}"
        if unknown:
            return f"{text}; unknown for {counted(unknown, 'sample')}"
        supported = self.claims[Claim.POSITION].result == Result.PASSED
        return text if supported else f"{text}, as stated: the positions are not all checked"

    def as_json(self) -> dict[str, Any]:
        """Plain values."""

        def named(claims: dict[Claim, Check]) -> dict[str, Any]:
            return {claim.key: asdict(check) for claim, check in claims.items()}

        said = (
            "verdict",
            "complete",
            "title",
            "line",
            "problems",
            "warnings",
            "next_steps",
            "suspects",
            "flags",
            "flagged_antennas",
            "method",
            "missed_by_station",
        )
        return {name: getattr(self, name) for name in said} | {
            "rows": dict(self.rows()),
            "incidents": self.inputs.incidents,
            "counts": asdict(self.counts),
            "claims": named(self.claims),
            "audit": asdict(self.audit),
            "channel_map": self.inputs.map_target and self.inputs.map_target.as_fact(),
            "uncertainty": asdict(self.uncertainty),
            "tables": [asdict(table) | {"claims": named(table.claims)} for table in self.tables],
        }

    def for_export(self) -> dict[str, Any]:
        """What an export's manifest keeps of its source, under `sources`. It holds no user's text."""
        verdicts = {self.verdict, *([Verdict.UNAUDITED] if self.owes_audit else [])}
        return {
            "verdicts": sorted({*verdicts, *self.inputs.source_verdicts}),
            "audit": self.audit.result,
            "unchecked": {claim.key: check.unchecked for claim, check in self.claims.items()},
        }


def judge(dataset: str | PathLike[str] | Metadata, damage: Sequence[str] | None = None) -> Judgement:
    """Of a dataset, which may be recording, or an HDF5 export. It reads every label and no CSI.

    It notices a file that is missing or cut short. `damage`, what `verify` found, replaces that quick look.
    """
    if not isinstance(dataset, Metadata) and (Path(dataset) / layout.DATABASE).exists():
        dataset = Metadata(Path(dataset))
    inputs = (
        read_dataset(dataset, damage) if isinstance(dataset, Metadata) else read_export(Path(dataset), damage)
    )
    rejected_ids = set[int](inputs.totals.rejected["sample_id"].tolist())
    tables = [_judge_table(inputs, index, rejected_ids) for index in range(len(inputs.setup.tables))]
    used = [table for table in tables if table.counts.planned or table.counts.recorded] or tables
    still = {table.name for table in inputs.setup.tables if not table.moves}
    audited = [table for table in used if table.name not in still]
    counts = reduce(add, (table.counts for table in tables))
    claims = {claim: worst_of({table.name: table.claims[claim] for table in used}) for claim in Claim}
    if not counts.recorded:  # a check of the rig may have passed, but it says nothing of any label yet
        passed = [claim for claim, check in claims.items() if check.result == Result.PASSED]
        claims |= dict.fromkeys(passed, Check(Result.CANNOT_TELL, NO_SAMPLES))
    return Judgement(
        inputs,
        tables,
        counts,
        claims,
        worst_of({table.name: table.audit for table in audited or used}),
        uncertainty_of(inputs.totals.tables),
        inputs.totals.flags(),
    )


def _judge_table(inputs: Inputs, index: int, rejected_ids: set[int]) -> TableJudgement:
    name, totals = inputs.setup.tables[index].name, inputs.totals.tables[index]
    counts, audit = inputs.totals.counts(index, inputs.takes), inputs.audits.get(name)
    suspects = suspects_left(audit, rejected_ids)
    follows = inputs.setup.tables[index].follows or name
    leader = next((n for n, table in enumerate(inputs.setup.tables) if table.name == follows), index)
    facts = {claim: found.get(name) or found.get(follows) for claim, found in inputs.claims.items()}
    checks = {claim: check_claim(claim, totals, facts[claim], inputs.no_evidence) for claim in Claim}
    lost = inputs.runs[-1].lost if inputs.runs and counts.missing else {}
    for claim, faults in inputs.source_unchecked.items():
        checks[claim] = replace(checks[claim], unchecked=faults)
    return TableJudgement(
        name,
        counts,
        checks,
        inputs.source_audit or check_audit(audit, totals, suspects, inputs.no_audit),
        suspects,
        uncertainty_of([totals]),
        inputs.slip_sensitivity_mm[leader] if inputs.setup.tables[index].moves else None,
        lost.get(index) or lost.get(leader),
    )
