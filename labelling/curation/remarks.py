"""What a judgement says to people: its problems, its warnings, and what to do next."""

import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..evidence import Result
from ..exchange.outdated import import_fault
from .claims import NO_SAMPLES, TITLES
from .wording import counted, first_sentence, listed, sentence

if TYPE_CHECKING:
    from .judgement import Judgement

MOST_DAMAGE = 5  # files that are named; `csirig verify` names them all
MOST_TABLES = 4
ENDINGS = {
    "killed": "The last run was killed.",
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


def _in_text(title: str) -> str:
    return title[0].lower() + title[1:]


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
            failed = f"check of {_in_text(TITLES[claim])} failed"
            brief = f"the {failed} ({first_sentence(check.detail)})" if check.detail else f"the {failed}"
            yield Remark("fault", brief, f"The {failed}. {check.detail}".strip())
    if counts.missing:
        yield _missing(judgement)
    for table in judgement.tables:
        if table.lost:
            yield Remark(
                "fault", f"table {table.name} is lost", sentence(table.lost[0].upper() + table.lost[1:])
            )
    if judgement.owes_audit and not counts.missing:
        yield Remark(
            "progress", "the final audit has not run", "The final audit has not run, so labels may be wrong."
        )
    last = judgement.runs[-1] if judgement.runs else None
    if last and last.ending in ENDINGS and (counts.missing or judgement.owes_audit):
        ending = ENDINGS[last.ending]
        told = f"{ending} {sentence(last.message)}" if ending.endswith(":") else ending
        topic = "progress" if last.ending in ("stopped", "paused") else "fault"
        yield Remark(topic, _in_text(ending).rstrip(".:"), told)


def _missing(judgement: "Judgement") -> Remark:
    counts = judgement.counts
    waiting = f", of which {counts.unconfirmed:,} not yet confirmed" if counts.unconfirmed else ""
    brief = f"{counts.missing:,} missing{waiting}"
    lacking = [
        f"{each.name} lacks {each.counts.missing:,}" for each in judgement.tables if each.counts.missing
    ]
    if len(lacking) > MOST_TABLES:
        lacking[MOST_TABLES - 1 :] = [f"{len(lacking) - MOST_TABLES + 1} more tables lack some"]
    told = f"{counted(counts.missing, 'sample')} missing{waiting}: {listed(lacking)}."
    if left := counts.rejected - counts.retaken:
        told += f" Rejected and not retaken: {left:,}."
    return Remark("progress", brief, told)


def warnings(judgement: "Judgement") -> Iterator[Remark]:
    inputs, counts = judgement.inputs, judgement.counts
    if fault := import_fault(inputs.setup):
        yield Remark("fault", "imported wrongly by an earlier csirig", fault)
    if counts.gaps:
        gaps = counted(counts.gaps, "gap")
        yield Remark("fault", gaps, f"{gaps}: slots of the walk-through in which a user has no sample.")
    if not counts.recorded:
        return
    unchecked = {
        _in_text(TITLES[claim]): check.detail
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
        kinds = ", ".join(f"{kind} in {count:,}" for kind, count in judgement.flags.items())
        yield Remark("fault", f"{flagged:,} flagged", f"{counted(flagged, 'sample')} flagged: {kinds}.")
    if "incomplete" in inputs.source_verdicts:
        yield Remark(
            "fault", "its source was incomplete", "It was exported from a dataset that lacked samples."
        )


def next_steps(judgement: "Judgement") -> Iterator[str]:
    inputs, counts = judgement.inputs, judgement.counts
    folder, last = shlex.quote(str(inputs.folder)), judgement.runs[-1].ending if judgement.runs else ""
    rig = _file(judgement, "rig.toml")
    if inputs.damage:
        yield f"Run `csirig verify {folder}`: it names each damaged file, and how to restore it."
        return
    if last == "recording":
        return
    if import_fault(inputs.setup):
        yield "Import it again from its source, with `csirig import`."
        return
    if inputs.origin == "export":
        if not judgement.complete:
            yield "Finish or correct the dataset that this was exported from, and export it again."
        return
    if inputs.is_mirror and not judgement.complete:
        yield "This is a mirror. Take these steps on the original, and then mirror it again."
    if last == "safety-stop" and not judgement.complete:
        how = f"`csirig clear --rig {rig}`" if rig else "`csirig clear --rig RIG`, where RIG is the rig file"
        yield f"The rig stays locked until you release it. Inspect it, then run {how}."
    if judgement.suspects:
        yield f"See the suspects with `csirig audit {folder} --picture audit.png`; `--reject` drops them."
    if failed := [
        _in_text(TITLES[c]) for c, check in judgement.claims.items() if check.result == Result.FAILED
    ]:
        yield f"Mend what made the check of {listed(failed)} fail."
    if lost := [table.name for table in judgement.tables if table.lost]:
        yield f"Repair {listed(lost)}; `csirig doctor --rig {rig or 'RIG'}` tests the rig."
    if counts.missing and last == "paused":
        yield f"A queued job carries on in its next window. Otherwise: {_in_text(_how_to_finish(judgement))}"
    elif counts.missing:
        yield _how_to_finish(judgement)
    elif judgement.owes_audit:
        yield f"Run `csirig audit {folder}`, which needs no rig."
    elif not inputs.audits and inputs.can_be_audited:
        yield f"Run `csirig audit {folder}` to check the labels against the CSI."
    if judgement.complete and judgement.flags:
        yield "Flagged samples are kept. To leave them out: `data.subset(data.flags == 0)`."


def _how_to_finish(judgement: "Judgement") -> str:
    if judgement.inputs.origin == "import":
        return "An import cannot retake samples. Use it without them, or mend its source and import it again."
    if judgement.setup.kind == "nomadic":
        command, job, takes = "csirig nomadic", "session.toml", "each unfinished scenario again"
    else:
        command, job, takes = "csirig run", "campaign.toml", "only what is missing"
    job, rig = _file(judgement, job), _file(judgement, "rig.toml")
    if job and rig and not judgement.inputs.is_mirror:
        out = shlex.quote(str(judgement.inputs.folder))
        return f"Run `{command} {job} --rig {rig} --out {out}`: it takes {takes}."
    return f"Repeat the `{command}` command that recorded it: it takes {takes}."


def _file(judgement: "Judgement", name: str) -> str | None:
    """A file of the last run, ready for a command line, if it is still where it was."""
    path = judgement.inputs.files.get(name)
    return shlex.quote(path) if path and os.path.isfile(path) else None  # noqa: PTH113 (no error if unreadable)
