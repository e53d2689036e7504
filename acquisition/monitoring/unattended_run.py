"""Alerts, a heartbeat and a report for a run that nobody is watching."""

import logging
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import CsirigError, InputError, SafetyStopError
from ...labelling.curation.judgement import judge
from ...labelling.store import layout
from ...labelling.store.metadata import Metadata
from ..engine.control import Ending, Outcome, read_status, remember_run
from ..engine.events import Event
from .alerts import Alerts, Channels, Kind, load_channels
from .overview import HUNG_S
from .report import try_report

log = logging.getLogger(__name__)

LOOK_S = 2
ALERTING_EVENTS: dict[str, Kind] = {
    Event.PAUSED: "paused",
    Event.ROOM_CHANGED: "warning",
    Event.TABLE_LOST: "warning",
}
ENDINGS: dict[Ending, Kind] = {
    "complete": "complete",
    "paused": "paused",
    "stopped": "paused",
    "incomplete": "failed",
}


class EventAlerts:
    """Turns the events that a run stores from now on into alerts."""

    def __init__(self, folder: Path, name: str, alerts: Alerts) -> None:
        self._folder, self._name, self._alerts = folder, name, alerts
        self._seen = 0
        with suppress(CsirigError, OSError, IndexError):  # no dataset yet, or no event
            self._seen = Metadata(folder).events(limit=1)[0]["id"]
        self.run_began = False

    def look(self) -> None:
        with suppress(CsirigError, OSError):
            for event in Metadata(self._folder).events(after=self._seen):
                self._seen, self.run_began = event["id"], True
                if kind := ALERTING_EVENTS.get(event["kind"]):
                    self._alerts.send(kind, f"{self._name}: {event['message']}")


def left_paused(folder: Path) -> bool:
    """Whether the last run ended in a person's pause. That person may still be among the tables."""
    with suppress(CsirigError, OSError):
        for event in reversed(Metadata(folder).events(limit=100)):
            if event["kind"] in (Event.STARTED, Event.PAUSED, Event.RESUMED):
                return event["kind"] == Event.PAUSED
    return False


def progress(folder: Path) -> str:
    """The dataset's judgement, to follow an alert's own words. Empty if there is no dataset to judge."""
    try:
        return f"\n{judge(folder).line}"
    except (CsirigError, OSError):
        return ""


@dataclass
class UnattendedRun:
    outcome: Outcome | None = None  # for the block to set
    report: Path | None = None  # set once the block has ended


@contextmanager
def unattended(folder: Path, name: str) -> Generator[UnattendedRun]:
    """Wraps a run. It works in threads of its own, and no failure of its own reaches the run."""
    try:
        channels = load_channels()
    except InputError as error:
        log.warning("no alerts will be sent: %s", error)
        channels = Channels()
    run, ended = UnattendedRun(), threading.Event()
    with Alerts(channels) as alerts:
        events = EventAlerts(folder, name, alerts)

        def follow() -> None:
            alerts.beat()
            while not ended.wait(LOOK_S):
                events.look()
                status = read_status(folder)
                if status and status.alive and status.stalled_s > HUNG_S:
                    alerts.send("warning", f"{name}: the run makes no progress")
                else:
                    alerts.beat()

        follower = threading.Thread(target=follow, name="alerts-of-run", daemon=True)
        if channels.urls or channels.heartbeat_url:
            follower.start()
        failure: Exception | None = None
        try:
            yield run
        except Exception as error:
            failure = error
            raise
        finally:
            ended.set()
            if follower.is_alive():
                follower.join()
            events.look()
            if outcome := run.outcome:
                judged = progress(folder)
                told = outcome.message + ("" if judged.strip() in outcome.message else judged)
                alerts.send(ENDINGS[outcome.state], f"{name}: {told}")
            elif failure and (events.run_began or not isinstance(failure, InputError)):  # a typo wakes nobody
                kind = "safety-stop" if isinstance(failure, SafetyStopError) else "failed"
                alerts.send(kind, f"{name}: {failure}{progress(folder) if events.run_began else ''}")
            if failure and not events.run_began:
                _list_refusal(folder, failure)
            if events.run_began:
                run.report = try_report(folder)


def _list_refusal(folder: Path, failure: Exception) -> None:
    """Not against a dataset that another run is recording, or that was only named by mistake."""
    status = read_status(folder)
    mistaken = isinstance(failure, InputError) and (folder / layout.DATABASE).exists()
    if not mistaken and not (status and status.alive):
        with suppress(OSError):
            remember_run(folder, refusal=str(failure))
