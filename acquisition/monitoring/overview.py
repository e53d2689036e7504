"""What the page and the report show of a dataset: its judgement, and pictures of its labels and events."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.curation import remarks
from ...labelling.curation.claims import Check
from ...labelling.curation.history import INCIDENTS
from ...labelling.curation.judgement import Verdict, judge
from ...labelling.curation.wording import capitalised, table_named_once
from ...labelling.evidence import TITLES
from ...labelling.records import LIVE, Setup
from ...labelling.store.metadata import Metadata
from ..engine.control import RunStatus
from ..engine.events import Event
from .chart_points import ChartPoints
from .charts import Timeline, chart, heat_maps
from .room_map import RoomMap

WEAK_DB, DEAD_DB = -15, -25  # against the median antenna
HUNG_S = 900  # far longer than a homing or the closing of a store
LEAST_OFFSET_AXIS_MM = 0.5  # so that noise does not look like drift
KILLED, STOPPED = "killed", "stopped"  # a run cannot store the first, and stores the second as its ending
EVENT_TONES: dict[str, str] = {
    **dict.fromkeys((*INCIDENTS, Event.ODDITY), "warn"),
    **dict.fromkeys((Event.TABLE_LOST, Event.SAFETY_STOP, Event.FAILED, KILLED), "bad"),
}
# What a run is doing, how it broke off, or else its dataset's verdict: the word on the page, and its tone.
STANDINGS = {
    "running": ("Recording", "good"),
    "paused": ("Paused", "warn"),
    "room-changed": ("The room has changed", "warn"),
    "safety-stop": ("Safety stop", "bad"),
    "failed": ("Failed", "bad"),
    "died": ("Interrupted", "bad"),
    "complete-with-warnings": ("Complete, with warnings", "warn"),
    Verdict.COMPLETE: ("Complete", "good"),
    Verdict.INCOMPLETE: ("Incomplete", "bad"),
    Verdict.UNAUDITED: ("Not audited", "bad"),
    Verdict.SUSPECT: ("Suspect", "bad"),
    Verdict.DAMAGED: ("Damaged", "bad"),
}
_BROKEN_OFF = {"safety-stop": "safety-stop", "failed": "failed", "killed": "died"}


@dataclass(frozen=True)
class Visits:
    """To the reference points, by what each showed."""

    in_place: int
    cannot_tell: int
    moved: int  # a slip, or a change in the room


class Overview:
    def __init__(self, folder: Path) -> None:
        self.metadata = metadata = Metadata(folder)
        self.setup = setup = metadata.setup
        self.judgement = judgement = judge(metadata)
        totals, points, references = (
            judgement.totals,
            ChartPoints(metadata),
            _without_repeats(metadata.references()),
        )
        self.is_import = judgement.inputs.origin == "import"
        suspect_ids = [each for audit in judgement.inputs.audits.values() for each in audit["suspect_ids"]]
        self.room = RoomMap(
            setup,
            lambda: metadata.label_blocks(*LIVE),
            totals.rejected,
            totals.retaken,
            metadata.arrays("plan"),
            {"unconfirmed": totals.unconfirmed["sample_id"], "suspect": suspect_ids},
        )
        self.incidents = [(text, EVENT_TONES[kind]) for kind, text in judgement.incidents.items()]

        self.sample_times_ns = points.times_ns  # of an even selection
        self._times_ns = np.concatenate([points.times_ns, references["time_ns"]])
        timeline, errors = Timeline(self._times_ns), points.errors
        self.error_mm, self.predicted = points.mean_error_mm(), int(errors["samples"].sum())
        self.validation = metadata.fact("validation")
        self.errors_mm = [points.mean_error_mm(table) for table in range(len(setup.tables))]
        self.error_chart = chart(timeline, errors["time_ns"], errors["error_mm"], errors["table"])

        # The first release also stored "in place" where it could not tell, with an infinite sigma.
        in_place = (references["verdict"] == "in place") & np.isfinite(references["sigma_mm"])
        moved = ~np.isin(references["verdict"], ("in place", "cannot tell"))
        self.visits = Visits(int(in_place.sum()), int((~in_place & ~moved).sum()), int(moved.sum()))
        measured = (in_place | moved) & np.isfinite(references["sigma_mm"])
        offsets_mm = np.where(measured, offsets_at_mm(references, setup), np.nan)
        self.drift_chart = chart(
            timeline, references["time_ns"], offsets_mm, references["table"], moved, LEAST_OFFSET_AXIS_MM
        )

    def standing(self, status: RunStatus | None) -> str:
        """A key of STANDINGS."""
        judgement = self.judgement
        if status and status.alive:
            return status.state
        if judgement.complete:
            return "complete-with-warnings" if judgement.warnings else Verdict.COMPLETE
        if judgement.runs and judgement.runs[-1].released:
            return judgement.verdict
        ending = judgement.runs[-1].ending if judgement.runs else ""
        if status and status.state == "failed" and ending != "safety-stop":  # a full disk stores no event
            return "failed"
        return _BROKEN_OFF.get(ending, judgement.verdict)

    def checks(self) -> dict[str, Check]:
        """By title."""
        claims = {TITLES[claim]: check for claim, check in self.judgement.claims.items()}
        return claims | {"Audit": self.judgement.audit}

    def unchecked(self) -> list[str]:
        """The faults that this rig could not have shown, although their check passed."""
        return [fault for check in self.judgement.claims.values() for fault in check.unchecked]

    def troubles(self, live: RunStatus | None) -> list[tuple[str, str]]:
        """Tones and sentences, causes first. What a live run has yet to do is no trouble."""
        judgement, topics = self.judgement, ("fault",) if live else ("fault", "progress")
        tone = "bad" if live else judgement.tone
        problems = list(remarks.problems(judgement))
        found = [(tone, each.sentence) for topic in topics for each in problems if each.topic == topic]
        # The status is seconds old, and the judgement may be minutes old.
        for now, judged in zip(live.tables, judgement.tables, strict=False) if live else ():
            if now.lost and not judged.lost:
                found.append(("bad", capitalised(table_named_once(f"table {now.name} is lost: {now.lost}"))))
        if live and live.state == "room-changed":
            found.append(("warn", "The room has changed, so the run waits."))
        elif live and live.stalled_s > HUNG_S:
            found.append(("bad", f"The run has made no progress for {live.stalled_s / 60:.0f} minutes."))
        return found + [
            ("warn", each.sentence) for each in remarks.warnings(judgement) if each.topic == "fault"
        ]

    def history(self) -> tuple[list[dict[str, Any]], list[tuple[str, float]]]:
        """Every event, and the rig's time by phase. A killed run stores neither its end nor its time."""
        events, runs = self.metadata.events(), self.judgement.runs
        spent_s = defaultdict[str, float](float, self.metadata.fact("time_spent_s") or {})
        for event in events:
            if event["kind"] == Event.ENDED and event["details"].get("state") == STOPPED:
                event["kind"] = STOPPED
        signs_of_life_ns = np.append(self._times_ns, [event["time_ns"] for event in events]).astype(np.int64)
        for run, following in zip(runs, [*runs[1:], None], strict=False):
            if run.ending == "killed":
                last_ns = _last_before(signs_of_life_ns, following and following.started_ns, run.started_ns)
                spent_s["killed runs"] += (last_ns - run.started_ns) / 1e9
                killed = {
                    "time_ns": last_ns,
                    "kind": KILLED,
                    "message": "the run was killed after this moment",
                }
                later = (
                    n for n, event in enumerate(events) if following and event.get("id") == following.event_id
                )
                events.insert(next(later, len(events)), killed)
        return events, sorted(spent_s.items(), key=lambda item: -item[1])


def offsets_at_mm(references: Array, setup: Setup) -> Array:
    """Over all axes. An angle counts as the arc of its table's own user, and a degree as a mm at least."""
    radii_mm = np.array([np.hypot(*table.offset_mm[:2]) for table in setup.tables])
    arcs_mm = references["displacement_deg"] * np.radians(radii_mm).clip(min=1)[references["table"]]
    parts_mm = np.column_stack([references["displacement_mm"], references["displacement_z_mm"], arcs_mm])
    return np.where(np.isnan(parts_mm).all(1), np.nan, np.sqrt(np.nansum(parts_mm**2, axis=1)))


def _without_repeats(references: Array) -> Array:
    """A run that waits for a changed room looks again and again. For each table, that is one finding."""
    order = np.argsort(references["table"], kind="stable")
    changed, tables = references["verdict"][order] == "changed", references["table"][order]
    repeats = changed[1:] & changed[:-1] & (tables[1:] == tables[:-1])
    return np.delete(references, order[1:][repeats])


def _last_before(times_ns: Array, end_ns: int | None, start_ns: int) -> int:
    return int((times_ns if end_ns is None else times_ns[times_ns < end_ns]).max(initial=start_ns))


def radio_view(status: RunStatus | None, flagged: Collection[int] = ()) -> dict[str, Any] | None:
    """The antennas' levels and the CSI of a run's latest frame. `flagged` antennas failed at some time."""
    if not status or not status.antenna_level_db or not status.csi_db:
        return None
    levels_db: list[float] = (np.array(status.antenna_level_db) - np.median(status.antenna_level_db)).tolist()
    pictures, low_db, high_db = heat_maps(np.array(status.csi_db))
    paths = dict.fromkeys(("good", "warn", "bad"), "")
    for antenna, db in enumerate(levels_db):
        tone = "bad" if db < DEAD_DB else "warn" if db < WEAK_DB or antenna in flagged else "good"
        paths[tone] += f"M{antenna} 40h.72v-{min(max(db + 30, 2), 40):.1f}h-.72z"
    return {
        "count": len(levels_db),
        "paths": paths,
        "weak": [antenna for antenna, db in enumerate(levels_db) if db < WEAK_DB],
        "flagged": sorted(flagged),
        "spread_db": (min(levels_db), max(levels_db)),
        "pictures": list(zip((table.name for table in status.tables), pictures, strict=False)),
        "scale_db": (low_db, high_db),
    }
