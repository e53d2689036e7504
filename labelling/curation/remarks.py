"""What a judgement says to people: its problems and its warnings."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..evidence import TITLES, Result
from ..exchange.outdated import import_fault
from .claims import NO_SAMPLES
from .wording import capitalised, counted, first_sentence, in_text, listed, printable, sentence

if TYPE_CHECKING:
    from .judgement import Judgement

MOST_DAMAGE = 5  # files that are named; `csirig verify` names them all
MOST_TABLES = 2
MOST_LETTERS = 80  # of a reason
ENDINGS = {
    "killed": "The last run was killed.",
    "unknown": "The last run was still recording when it was mirrored, or had been killed.",
    "failed": "The last run failed:",
    "safety-stop": "The last run ended in a safety stop:",
    "stopped": "The last run was stopped.",
    "paused": "The last run reached the end of its time.",
}


class Remark(NamedTuple):
    # "fault": something went wrong. "progress": a run has not got there yet. "limit": nothing could tell.
    topic: Literal["fault", "progress", "limit"]
    brief: str  # for the judgement's one line
    sentence: str


def problems(judgement: "Judgement") -> Iterator[Remark]:
    inputs, counts = judgement.inputs, judgement.counts
    if damage := [sentence(each) for each in inputs.damage]:
        more = [f"And {len(damage) - MOST_DAMAGE:,} more."] * (len(damage) > MOST_DAMAGE)
        yield Remark("fault", first_sentence(damage[0]), " ".join(damage[:MOST_DAMAGE] + more))
    if judgement.suspects:
        doubts = f"the audit doubts {counted(judgement.suspects, 'label')}"
        yield Remark("fault", doubts, f"The audit failed. {judgement.audit.detail}")
    if "suspect" in inputs.source_verdicts:
        yield Remark(
            "fault", "its source had suspect labels", "It was exported from a dataset with suspect labels."
        )
    for claim, check in judgement.claims.items():
        if check.result == Result.FAILED:
            failed = f"check of {in_text(TITLES[claim])} failed"
            brief = f"the {failed} ({first_sentence(check.detail)})" if check.detail else f"the {failed}"
            yield Remark("fault", brief, f"The {failed}. {check.detail}".strip())
    if counts.missing:
        yield _missing(judgement)
    if judgement.owes_stations:
        yield _missed_by_stations(judgement)
    if lost := {table.name: sentence(capitalised(table.lost)) for table in judgement.tables if table.lost}:
        followers = any(table.follows and table.name in lost for table in judgement.setup.tables)
        yield _lost(lost, "user" if followers else "table")
    if inputs.map_target and judgement.channel_map and judgement.owes_map and not counts.missing:
        check, target = judgement.channel_map, inputs.map_target
        brief = target.brief if check.result == Result.FAILED else "the channel map is not yet tested"
        reach = f", which is out of reach ({first_sentence(target.out_of_reach)})" * bool(target.out_of_reach)
        yield Remark("fault" if reach else "progress", brief + reach, check.detail)
    if judgement.owes_audit and not counts.missing:
        yield Remark(
            "progress", "the final audit has not run", "The final audit has not run, so labels may be wrong."
        )
    last = judgement.runs[-1] if judgement.runs else None
    if last and last.ending in ENDINGS and (counts.missing or judgement.owes_audit):
        ending = ENDINGS[last.ending]
        told = f"{ending} {sentence(last.message)}" if ending.endswith(":") else ending
        topic = "progress" if last.ending in ("stopped", "paused", "unknown") else "fault"
        yield Remark(topic, in_text(ending).rstrip(".:"), told)


def _missed_by_stations(judgement: "Judgement") -> Remark:
    missed = judgement.missed_by_station.items()
    brief = listed([f"station {name} is missing from {counted(count, 'sample')}" for name, count in missed])
    kept = "They keep the other stations' CSI, which `open_dataset(DIR, partial=True)` reads."
    return Remark("fault", brief, f"{sentence(capitalised(brief))} {kept}")


def _lost(causes: dict[str, str], kind: str) -> Remark:
    """`causes` are sentences, by table."""
    names, told = list(causes), list(dict.fromkeys(causes.values()))
    if len(names) > MOST_TABLES:
        return Remark("fault", f"{len(names)} {kind}s are lost", f"{len(names)} {kind}s are lost. {told[0]}")
    brief = f"{kind}s {listed(names)} are lost" if names[1:] else f"{kind} {names[0]} is lost"
    return Remark("fault", brief, " ".join(told))


def _missing(judgement: "Judgement") -> Remark:
    counts = judgement.counts
    waiting = f", of which {counts.unconfirmed:,} unconfirmed" if counts.unconfirmed else ""
    lacking = [
        f"{each.name} lacks {each.counts.missing:,}" for each in judgement.tables if each.counts.missing
    ]
    where = f", on {len(lacking)} tables" if len(lacking) > MOST_TABLES else f": {listed(lacking)}"
    told = f"{counted(counts.missing, 'sample')} missing{waiting}{where if judgement.tables[1:] else ''}."
    if counts.rejected > counts.retaken:
        told += f" Rejected and not retaken: {_still_rejected(judgement)}."
    return Remark("progress", f"{counts.missing:,} missing{waiting}", told)


def _still_rejected(judgement: "Judgement") -> str:
    """Their count, and their commonest reason."""
    reasons = Counter(compress(judgement.inputs.reasons, ~judgement.totals.retaken))
    ((reason, _),) = reasons.most_common(1)
    reason = printable(reason if len(reason) <= MOST_LETTERS else f"{reason[:MOST_LETTERS]}...")
    return (
        f"{reasons.total():,} ({'the commonest reason: ' * (len(reasons) > 1)}{reason or 'no reason given'})"
    )


def warnings(judgement: "Judgement") -> Iterator[Remark]:
    inputs, counts = judgement.inputs, judgement.counts
    if fault := import_fault(inputs.setup):
        yield Remark("fault", "imported wrongly by an earlier csirig", fault)
    if counts.gaps:
        gaps = counted(counts.gaps, "gap")
        yield Remark("fault", gaps, f"{gaps}: samples that were missed in their time slot.")
    if judgement.missed_by_station and not judgement.owes_stations:
        yield _missed_by_stations(judgement)
    if inputs.origin == "import" and counts.rejected > counts.retaken and not counts.missing:
        told = f"Samples of the source that the import rejected: {_still_rejected(judgement)}."
        yield Remark("fault", f"{counts.rejected:,} rejected", told)
    if not counts.recorded:
        return
    unchecked = {
        in_text(TITLES[claim]): check.detail
        for claim, check in judgement.claims.items()
        if check.result == Result.CANNOT_TELL and not check.detail.endswith(NO_SAMPLES)
    }
    if unchecked:
        titles_by_detail: dict[str, list[str]] = {}
        for title, detail in unchecked.items():
            titles_by_detail.setdefault(detail, []).append(title)
        told = (f"Unchecked: {listed(titles)}. {detail}" for detail, titles in titles_by_detail.items())
        yield Remark("limit", f"{listed(list(unchecked))} unchecked", " ".join(told))
    if judgement.audit.result == Result.CANNOT_TELL and inputs.can_be_audited and not judgement.owes_audit:
        yield Remark("limit", "the audit cannot tell", f"The audit cannot tell. {judgement.audit.detail}")
    if unknown := judgement.uncertainty.unknown:
        yield Remark(
            "limit", "uncertainty unknown", f"The uncertainty of {counted(unknown, 'label')} is unknown."
        )
    if flagged := judgement.totals.flagged():
        yield Remark("fault", f"{flagged:,} flagged", f"Flagged, and kept: {judgement.flags_text}.")
    if "incomplete" in inputs.source_verdicts:
        yield Remark(
            "fault", "its source was incomplete", "It was exported from a dataset that lacked samples."
        )
