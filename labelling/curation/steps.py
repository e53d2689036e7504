"""What to do about a judgement. A step ends with its command, ready to paste."""

import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..evidence import TITLES, Claim, Result
from ..exchange.outdated import import_fault
from .remarks import MOST_TABLES
from .wording import in_text, listed

if TYPE_CHECKING:
    from .judgement import Judgement


class Step(NamedTuple):
    sentence: str
    # For the live page, which has buttons that release a safety stop and that finish a queued job.
    topic: Literal["clear", "finish", "other"] = "other"


def steps_for(judgement: "Judgement") -> Iterator[Step]:
    inputs = judgement.inputs
    if inputs.damage:
        folder = shlex.quote(str(inputs.folder))
        yield Step(f"List each damaged file, and how to restore it: `csirig verify {folder}`")
    elif judgement.runs and judgement.runs[-1].ending == "recording":
        return
    elif import_fault(inputs.setup):
        yield Step("Import it again from its source, with `csirig import`.")
    elif inputs.origin == "export":
        if not judgement.complete:
            yield Step("Finish or correct the dataset that this was exported from, and export it again.")
    else:
        steps = [*_on_the_rig(judgement), *_on_the_dataset(judgement), *_for_better_data(judgement)]
        if inputs.is_mirror and steps:
            yield Step("This is a mirror. Take these steps on the original, and then mirror it again.")
        yield from steps


def _on_the_rig(judgement: "Judgement") -> Iterator[Step]:
    if judgement.runs and judgement.runs[-1].left_latched and not judgement.complete:
        yield Step(f"Inspect the rig, then release its safety stop: {_on_rig(judgement, 'clear')}", "clear")
    if failed := [
        in_text(TITLES[claim]) for claim, check in judgement.claims.items() if check.result == Result.FAILED
    ]:
        yield Step(f"Mend what made the check of {listed(failed)} fail.")
    for name in judgement.missed_by_station if judgement.owes_stations else ():
        yield Step(f"See that station {name} runs, then test the rig: {_on_rig(judgement, 'doctor')}")
    if lost := [table.name for table in judgement.tables if table.lost]:
        named = listed(lost) if len(lost) <= MOST_TABLES else "the lost tables"
        yield Step(f"Repair {named}, then test the rig: {_on_rig(judgement, 'doctor')}")


def _on_the_dataset(judgement: "Judgement") -> Iterator[Step]:
    inputs, audit = judgement.inputs, f"csirig audit {_folder(judgement)}"
    if judgement.suspects:
        yield Step(f"See where the suspects are: `{audit} --picture audit.png`")
        yield Step(f"Reject them: `{audit} --reject`")
    if inputs.map_target and inputs.map_target.out_of_reach and not judgement.counts.missing:
        yield Step(
            "Use it as it is; or raise grid.until_db and repeat the `csirig run`, which moves nothing."
        )
    elif judgement.counts.missing or judgement.owes_map or judgement.owes_stations:
        yield Step(_how_to_finish(judgement), "finish")
    elif judgement.owes_audit:
        yield Step(f"Audit the labels, which needs no rig: `{audit}`")
    elif not inputs.audits and inputs.can_be_audited:
        yield Step(f"Check the labels against the CSI: `{audit}`")


def _for_better_data(judgement: "Judgement") -> Iterator[Step]:
    """What a complete dataset's warnings call for."""
    if not judgement.complete:
        return
    recorded_here = judgement.inputs.origin == "run"
    if judgement.flags:
        yield Step("To leave flagged samples out in Python: `data.subset(data.flags == 0)`")
    if judgement.flags and recorded_here:
        reject = f"csirig reject {_folder(judgement)} --flagged --reason flagged"
        yield Step(f"To retake them, mend the radio, reject them, and run again: `{reject}`")
    followers = {table.name for table in judgement.setup.tables if table.follows}  # a survey is of tables
    geometry = [
        found for name, found in judgement.inputs.claims[Claim.GEOMETRY].items() if name not in followers
    ]
    if recorded_here and any(found["result"] == Result.CANNOT_TELL for found in geometry):
        survey = _on_rig(judgement, "survey survey.csv")
        is_carried = judgement.inputs.tracker is not None
        how = "fit the tracker's frame to the room" if is_carried else "measure where the tables stand"
        yield Step(f"To check the geometry, {how}: {survey}")


def _how_to_finish(judgement: "Judgement") -> str:
    if judgement.inputs.origin == "import":
        return "An import cannot retake samples. Use it without them, or mend its source and import it again."
    if judgement.setup.kind == "nomadic":
        command, job, aim = "csirig nomadic", "session.toml", "Take each unfinished scenario again"
    else:
        command, job, aim = "csirig run", "campaign.toml", "Record what is missing"
    if judgement.runs and judgement.runs[-1].ending == "paused":
        aim = f"A queued job carries on in its next window. Otherwise, {in_text(aim)}"
    job, rig = _file(judgement, job), _file(judgement, "rig.toml")
    if job and rig:
        return f"{aim}: `{command} {job} --rig {rig} --out {_folder(judgement)}`"
    return f"{aim}: repeat the `{command}` command that recorded it."


def _folder(judgement: "Judgement") -> str:
    """A mirror does not know where its original is."""
    return "ORIGINAL" if judgement.inputs.is_mirror else shlex.quote(str(judgement.inputs.folder))


def _on_rig(judgement: "Judgement", verb: str) -> str:
    if rig := _file(judgement, "rig.toml"):
        return f"`csirig {verb} --rig {rig}`"
    return f"`csirig {verb} --rig RIG`, where RIG is the rig file."


def _file(judgement: "Judgement", name: str) -> str | None:
    """A file of the last run, ready for a command line, if it is still where it was."""
    path = judgement.inputs.files.get(name)
    return shlex.quote(path) if path and os.path.isfile(path) else None  # noqa: PTH113 (no error if unreadable)
