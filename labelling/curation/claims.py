"""Whether each claim of a dataset's labels, and its audit, passed, failed or cannot be told.

A run stores two things: bits on each sample for the claims that it showed, and for each table what the
latest check found. A claim has passed only if every sample that readers see has its bit.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..evidence import Claim, Result
from .totals import TableTotals, with_bit
from .wording import capitalised, counted, sentence, some_of

MEANINGS = {
    Claim.FRESH: "Each sample's CSI is its own user's, from the moment of its label.",
    Claim.POSITION: "Each user was where its label says.",
    Claim.GEOMETRY: "Each table stands and moves as the rig file says.",
    Claim.SAME_ROOM: "The room and the radio stayed the same within each epoch.",
}
WORST_FIRST = (Result.FAILED, Result.CANNOT_TELL, Result.PASSED)
NO_SAMPLES = "There are no samples yet."
MOST_DETAILS = 4  # of the tables' own sentences, in one for the dataset


@dataclass(frozen=True)
class Check:
    result: Result
    detail: str  # one or more sentences
    unchecked: tuple[str, ...] = ()  # faults that this rig could not have shown, even where it passed

    def __str__(self) -> str:
        return f"{self.word}. {self.explanation}".strip()

    @property
    def word(self) -> str:
        return self.result.replace("-", " ")

    @property
    def explanation(self) -> str:
        return self.detail + (f" Not checked: {'; '.join(self.unchecked)}." if self.unchecked else "")


def _detail(fact: Mapping[str, Any]) -> str:
    """As a sentence. A first word that may be an axis or a key, such as `x` or `slip_mm`, keeps its case."""
    text = sentence(fact["detail"])
    first = text.partition(" ")[0]
    return capitalised(text) if first == "a" or (first.isalpha() and len(first) > 1) else text


def check_claim(claim: Claim, totals: TableTotals, fact: Mapping[str, Any] | None, no_evidence: str) -> Check:
    """Of one table. `no_evidence` says why samples lack the claim when no check of it is on record."""
    result, detail = (Result(fact["result"]), _detail(fact)) if fact else (None, "")
    shown = with_bit(totals.evidence, claim)
    if result == Result.FAILED:
        return Check(result, detail)
    if not totals.samples:
        return Check(result, detail) if result else Check(Result.CANNOT_TELL, NO_SAMPLES)
    if shown == totals.samples:
        detail = detail if result == Result.PASSED and detail else MEANINGS[claim]
        return Check(Result.PASSED, detail, tuple(fact.get("unchecked", ())) if fact else ())
    why = detail if result == Result.CANNOT_TELL else "" if result else no_evidence
    if shown or not why:
        why = (
            f"{totals.samples - shown:,} of {counted(totals.samples, 'sample')} have no evidence of it. {why}"
        )
    return Check(Result.CANNOT_TELL, why.strip())


def suspects_left(fact: Mapping[str, Any] | None, rejected_ids: Collection[int]) -> int:
    """Those of a table's audit that have not been rejected since."""
    return fact["suspects"] - sum(each in rejected_ids for each in fact["suspect_ids"]) if fact else 0


def is_audited(fact: Mapping[str, Any] | None, totals: TableTotals) -> bool:
    return totals.last_id <= (fact["last_sample_id"] if fact else -1)


def check_audit(fact: Mapping[str, Any] | None, totals: TableTotals, suspects: int, no_audit: str) -> Check:
    """Of one table, from its entry in the fact `audit`."""
    if suspects:
        return Check(Result.FAILED, f"The CSI of the neighbours contradicts {counted(suspects, 'label')}.")
    if not totals.samples:
        return Check(Result.CANNOT_TELL, NO_SAMPLES)
    if not fact:
        return Check(Result.CANNOT_TELL, no_audit)
    if not is_audited(fact, totals):
        return Check(Result.CANNOT_TELL, "Samples have been recorded since the last audit.")
    if fact["result"] != Result.FAILED:
        since = " Some have been rejected since." * (fact.get("samples", 0) > totals.samples)
        return Check(Result(fact["result"]), _detail(fact) + since)
    return Check(Result.CANNOT_TELL, "Its suspects have been rejected, and it has not been run again.")


def worst_of(checks: Mapping[str, Check]) -> Check:
    """One result for a dataset, from its tables' by name. It names the tables where they differ."""
    result = min((check.result for check in checks.values()), key=WORST_FIRST.index)
    names_by_detail: dict[str, list[str]] = {}
    for name, check in checks.items():
        if check.result == result:
            names_by_detail.setdefault(check.detail, []).append(name)
    details = [
        detail if len(names) == len(checks) else f"{some_of(names)}: {detail}"
        for detail, names in names_by_detail.items()
    ]
    more = ["`csirig info --json` has the other tables."] * (len(details) > MOST_DETAILS)
    unchecked = dict.fromkeys(fault for check in checks.values() for fault in check.unchecked)
    return Check(result, " ".join(details[:MOST_DETAILS] + more), tuple(unchecked))
