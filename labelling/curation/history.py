"""The runs that recorded a dataset and how each ended, from the events that they stored."""

from dataclasses import dataclass, field
from typing import Any

from ..store.lock import is_held
from ..store.metadata import Metadata

_KINDS = ("started", "ended", "failed", "safety-stop", "table-lost")


@dataclass
class PastRun:
    event_id: int  # of its start
    started_ns: int
    # How a run that closed its dataset ended ("complete", "incomplete", "paused", "stopped"), or "failed" or
    # "safety-stop". One that stored no ending is "recording" or was "killed".
    ending: str = "killed"
    message: str = ""
    lost: dict[int, str] = field(default_factory=dict[int, str])  # why, by table


def runs_of(metadata: Metadata) -> list[PastRun]:
    """Oldest first."""
    runs: list[PastRun] = []
    for event in metadata.events(kinds=_KINDS):
        if event["kind"] == "started":
            runs.append(PastRun(event["id"], event["time_ns"]))
        elif runs:
            _note(runs[-1], event)
    if runs and runs[-1].ending == "killed" and is_held(metadata.folder):
        runs[-1].ending = "recording"
    return runs


def _note(run: PastRun, event: dict[str, Any]) -> None:
    if event["kind"] == "table-lost":
        run.lost[event["table"]] = event["message"]
    else:
        run.ending = event["details"].get("state", "stopped") if event["kind"] == "ended" else event["kind"]
        run.message = event["message"]
