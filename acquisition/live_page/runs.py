"""Every run that this computer knows of, and the word that says how each stands."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...labelling.store import layout
from ..engine.control import KnownRun, RunStatus, known_runs, read_status, run_key
from ..engine.holds import Order, read_hold
from ..monitoring.overview import HUNG_S, STANDINGS, Overview
from ..queue.outlook import Outlook, live_runs


class Standing(NamedTuple):
    word: str
    tone: str
    line: str = ""  # for the list of runs
    loss: str = ""  # in place of the word, where there is no room for both


@dataclass(frozen=True)
class ListedRun:
    key: str
    folder: Path
    label: str  # tells it from the others
    started_ns: int
    refusal: str  # why the last run did not start
    live: RunStatus | None
    queued: Outlook | None  # the job that is to finish its dataset
    stamp: tuple[int, ...]  # changes with its files; empty if it has no dataset

    @property
    def order(self) -> Order | None:
        """A stop or a pause that the run has been given, and has not carried out yet."""
        if not self.live:
            return None
        hold, job = read_hold(self.folder), self.queued and self.queued.job
        if job and job.worker_pid == self.live.pid and job.state != "running":
            return "stop"
        if hold and hold.pid == self.live.pid and (hold.order == "stop" or self.live.state == "running"):
            return hold.order
        return None

    @property
    def under_way(self) -> bool:
        return bool(self.live or (self.queued and not self.queued.job.ended))

    @property
    def database_bytes(self) -> int:
        return self.stamp[0] if self.stamp else 0


def list_runs(queue: Sequence[Outlook]) -> list[ListedRun]:
    """Those that are recording come first, then those of open jobs, and then the latest."""
    live, queued = live_runs(), {each.job.out: each for each in reversed(queue)}
    known = {run.folder: run for run in known_runs()}
    for folder in {*live, *queued} - known.keys():  # the first release kept no list
        with suppress(OSError):
            known[folder] = KnownRun(run_key(folder), folder, (folder / layout.DATABASE).stat().st_mtime_ns)
    names = Counter(folder.name for folder in known)
    runs = [
        ListedRun(
            run.key,
            folder,
            folder.name if names[folder.name] == 1 else f"{folder.parent.name}/{folder.name}",
            run.started_ns,
            run.refusal,
            live.get(folder),
            _in_charge(queued.get(folder)),
            _stamp(folder),
        )
        for folder, run in known.items()
    ]
    return sorted(runs, key=lambda run: (not run.live, not run.under_way, -run.started_ns))


def _in_charge(queued: Outlook | None) -> Outlook | None:
    """Not if the job is done, or has ended and a person has finished its dataset by hand."""
    if not queued or queued.job.state == "done":
        return None
    job = queued.job
    status = read_status(job.out) if job.ended and not job.recorded else None
    return None if status and status.ending == "complete" else queued


def _stamp(folder: Path) -> tuple[int, ...]:
    try:
        database = (folder / layout.DATABASE).stat()
    except OSError:
        return ()
    stamp = [database.st_size, database.st_mtime_ns]
    for name in (layout.SHARDS, layout.REPORT, "live/status.json"):
        with suppress(OSError):
            stamp.append((folder / name).stat().st_mtime_ns)
    return tuple(stamp)


def live_standing(run: ListedRun, live: RunStatus) -> Standing:
    lost = [table.name for table in live.tables if table.lost]
    word, tone = STANDINGS[live.state]
    if order := run.order:
        word, tone = {"stop": "Stopping", "pause": "Pausing"}[order], "warn"
    elif live.stalled_s > HUNG_S:
        word, tone = "No progress", "bad"
    loss = ""
    if lost and tone == "good":
        loss, tone = "Table lost" if len(lost) == 1 else f"{len(lost)} tables lost", "bad"
    return Standing(word, tone, f"{live.recorded:,} of {live.planned:,} samples, on rig {live.rig}.", loss)


def judged_standing(overview: Overview, status: RunStatus | None) -> Standing:
    """Of a run that has ended."""
    judgement, key = overview.judgement, overview.standing(status)
    word, tone = STANDINGS[key]
    if word == judgement.title:
        tone = judgement.tone
    return Standing(word, tone, judgement.line)


def ended_standing(run: ListedRun, judged: Standing | None) -> Standing:
    """What happened after its dataset was last written goes before that dataset's judgement."""
    if run.refusal:
        return Standing("Did not start", "bad", run.refusal)
    if not run.stamp:
        return Standing("Gone", "calm", "Its folder was moved or deleted, or its disk is away.")
    judged = judged or Standing("Being read", "calm")
    if run.queued and run.queued.standing == "safety stop":
        return Standing(*STANDINGS["safety-stop"], judged.line)
    return judged
