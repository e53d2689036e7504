"""The page's answer to "What do I do now?". Unlike the report's, it knows the live run and the queue."""

import shlex

from ...labelling.curation.judgement import Judgement
from ...labelling.curation.wording import listed, sentence
from ..engine.control import RunStatus
from ..monitoring.overview import HUNG_S
from ..monitoring.rendering import duration
from ..queue.outlook import Outlook
from .runs import ListedRun


def steps(run: ListedRun, judgement: Judgement) -> list[str]:
    if run.live:
        return _while_live(run, run.live, judgement)
    if run.queued and not judgement.inputs.damage:
        # The queue finishes this dataset, so nobody should start it by hand.
        own = [step.sentence for step in judgement.steps if step.topic not in ("clear", "finish")]
        return [*own, *_for_job(run.queued)]
    refused = [f"The last run did not start: {sentence(run.refusal)}"] if run.refusal else []
    return [*refused, *judgement.next_steps]


def _while_live(run: ListedRun, live: RunStatus, judgement: Judgement) -> list[str]:
    if run.order == "stop":
        return ["Keep clear until it has ended: the tables may still visit a reference point, and park."]
    if run.order == "pause":
        return ["Keep clear until it says Paused: the tables are finishing their move."]
    found: list[str] = []
    if live.state == "paused":
        found.append("The tables stand still. Press Resume when nobody is near them.")
    elif live.state == "room-changed":
        found.append(
            "Put the room back as it was, and the run carries on by itself. "
            "Or press Accept the change, and later samples form a new epoch."
        )
    elif live.stalled_s > HUNG_S:
        found.append(f"It has made no progress for {duration(live.stalled_s)}. Press Stop.")
    elif live.phase == "waiting for the operator":
        found.append("It waits for a key in the terminal that started it.")
    if lost := [table.name for table in live.tables if table.lost]:
        rig = judgement.inputs.files.get("rig.toml")
        test = f", and test the rig: `csirig doctor --rig {shlex.quote(rig)}`" if rig else "."
        found.append(f"Let the other tables finish, or press Stop. Then repair {listed(lost)}{test}")
    if live.scenario:
        return found or ["Follow what its terminal says."]
    return found or ["Nothing. Keep out of the room while it records."]


def _for_job(queued: Outlook) -> list[str]:
    job = queued.job
    release = f"press Carry on, or run: `csirig queue release {job.id}`"
    needs_release = job.state in ("held", "failed", "cancelled")
    if queued.latch:
        then = f"Then {release}" if needs_release else f"Job {job.id} then carries on by itself."
        return [f"Inspect the rig, then clear its safety stop: `{queued.latch.command}`", then]
    if job.safety_stop:
        return [f"The safety stop has been cleared. When nobody is near the tables, {release}"]
    if job.state == "failed":
        return [f"Job {job.id} has failed: {sentence(job.message)}", f"Mend that, and {release}"]
    if needs_release:
        when = "When nobody is near the tables" if not job.recorded else "To finish it"
        return [f"Job {job.id} is {job.state}. {when}, {release}"]
    if job.state == "running" and not job.recorded:
        return [f"Keep clear of the tables: job {job.id} is starting or ending."]
    return [f"Job {job.id} carries on by itself: {sentence(queued.text)}"]
