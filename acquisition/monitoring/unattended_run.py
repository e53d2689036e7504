"""Alerts, a heartbeat and a report for a run that nobody is watching."""

import logging
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import CsirigError, InputError
from ...labelling.store.metadata import Metadata
from ..engine.control import Ending, Outcome, read_status
from ..engine.events import Event
from .alerts import Alerts, Channels, Kind, load_channels

log = logging.getLogger(__name__)

HUNG_S = 900  # far longer than a homing or the closing of a store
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
    status = read_status(folder)
    return f" ({status.recorded:,} of {status.planned:,} samples)" if status else ""


def try_report(folder: Path) -> Path | None:
    """A report that cannot be written must not change how its run ended."""
    try:
        from .report import write_report

        return write_report(folder)
    except Exception as error:
        log.warning("%s: no report was written: %s", folder, error)
        return None


@dataclass
class Escort:
    outcome: Outcome | None = None  # for the block to set
    report: Path | None = None  # set once the block has ended


@contextmanager
def escorted(folder: Path, name: str) -> Generator[Escort]:
    """Wraps a run. It works in threads of its own, and no failure of its own reaches the run."""
    try:
        channels = load_channels()
    except InputError as error:
        log.warning("no alerts will be sent: %s", error)
        channels = Channels()
    escort, ended = Escort(), threading.Event()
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

        follower = threading.Thread(target=follow, name="escort", daemon=True)
        if channels.urls or channels.heartbeat_url:
            follower.start()
        failure: Exception | None = None
        try:
            yield escort
        except Exception as error:
            failure = error
            raise
        finally:
            ended.set()
            if follower.is_alive():
                follower.join()
            events.look()
            if escort.outcome:
                alerts.send(
                    ENDINGS[escort.outcome.state], f"{name}: {escort.outcome.message}{progress(folder)}"
                )
            elif failure and (events.run_began or not isinstance(failure, InputError)):  # a typo wakes nobody
                alerts.send("failed", f"{name}: {failure}")
            if events.run_began:
                escort.report = try_report(folder)
