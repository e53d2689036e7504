"""One take of one scenario: captures at absolute deadlines. A slot that is missed stays a gap."""

import dataclasses
from typing import Any

import numpy as np

from ...common import clock
from ...labelling.findings import Finding
from ...labelling.records import State
from ...labelling.takes import Mark, TakeRecord
from ..engine.disk_space import require_reserve
from ..engine.events import Event
from ..engine.instrument import Instrument
from ..engine.judge_and_store import ODDITIES, Intake
from ..engine.run import Run
from ..engine.status_thread import POLL_S
from ..engine.timed_captures import TimedCaptures, punctual
from ..stations.part import without
from .frozen_frames import FrozenFrames
from .live_deviation import LiveDeviation
from .operator import Operator
from .session_file import SessionFile
from .users import LATE_SHARE, MOST_FLUSHES, Users

WAKE_EARLY_NS = 3_000_000  # the station link waits out the rest, more precisely
FIRST_SLOT_NS = 50_000_000  # from being ready
USUAL_STALL_S = 0.005  # is borne in short intervals too, while the capture is nearest to its own slot
MOST_EARLY_SHARE = 0.2  # of the interval, by which a capture is asked for ahead of its slot
RATE_PROBES = 9
MOST_FLUSH_SHARE = 0.3  # of the interval
OWN_WORK_S = 0.002  # checking and storing one frame


def check_rate(session: SessionFile, instrument: Instrument) -> None:
    """A station must both finish within a slot and begin early in it."""
    captures = TimedCaptures(instrument)
    captures.measure_pace(RATE_PROBES)
    begins_s, ends_s = captures.lead_s, captures.exchange_s
    if session.interval_s < (needed_s := max(ends_s + OWN_WORK_S, begins_s / LATE_SHARE)):
        raise session.error(
            "interval_s",
            f"is {session.interval_s:g}, but the station takes {ends_s:.3g} s for a capture, which begins "
            f"{begins_s:.2g} s after it is asked for; make it {1.2 * needed_s:.2g} or more",
        )


class Taking:
    def __init__(
        self,
        run: Run,
        intake: Intake,
        users: Users,
        session: SessionFile,
        scenario: int,
        operator: Operator,
        model: LiveDeviation | None,
    ) -> None:
        self._run, self._session, self._scenario = run, session, scenario
        self._operator, self._model = operator, model
        self._intake, self._users = intake, users
        self._everyone = list(range(len(run.rig.riders)))
        self.sample_ids: list[list[int]] = [[] for _ in run.rig.riders]
        self._marks: list[Mark] = []
        self._late_s: list[float] = []
        self._captures = TimedCaptures(run.instrument, run.log)
        walked = run.follows_tables and run.rig.tables and session.scenarios[scenario].path_mm
        watched = run.instrument.fresh.of.items() if walked else ()
        self._frozen = {station: FrozenFrames(fresh.distance) for station, fresh in watched}
        self.start_ns = self._start_utc_ns = 0  # of slot 0, on the monotonic clock and in UTC

    def record(self) -> TakeRecord | None:
        """None if a pause cut it short. The tables are read back before and after, and left alone between."""
        run, session = self._run, self._session
        self._intake.restart()
        run.fleet.check_still()
        self._operator.forget_keys()
        self.start_ns = max(run.instrument.settled_ns(), clock.monotonic_ns()) + FIRST_SLOT_NS
        # The wall clock is read once, so that no step of it can reorder a take.
        self._start_utc_ns = run.instrument.utc_ns(self.start_ns)
        with (
            run.watch.phase("recording"),
            punctual(),
            self._captures.on_time(LATE_SHARE * session.interval_s),
        ):
            for slot in range(session.slots):
                due_ns = self.start_ns + round(slot * session.interval_s * 1e9)
                early_ns = round(1e9 * min(self._captures.lead_s, MOST_EARLY_SHARE * session.interval_s))
                self._flush(slot, due_ns - early_ns)
                self._wait(due_ns - early_ns - WAKE_EARLY_NS)
                if run.watch.pause_asked:
                    return None
                self._capture(slot, due_ns, due_ns - early_ns)
                if slot % 256 == 255:
                    require_reserve(run.watch.folder)
        run.fleet.check_still()
        return TakeRecord(
            start_ns=self._start_utc_ns,
            slots=session.slots,
            samples=sum(map(len, self.sample_ids)),
            late_p99_s=float(np.quantile(self._late_s, 0.99)) if self._late_s else None,
            marks=self._marks,
        )

    def _wait(self, until_ns: int) -> None:
        run, read_key = self._run, self._operator.read_key
        while not run.watch.pause_asked:
            run.watch.end_if_due()
            self._users.keep_up()
            wait_s = min(max(until_ns - clock.monotonic_ns(), 0) / 1e9, POLL_S)
            if not read_key:
                clock.sleep(wait_s)
            elif key := read_key(wait_s):
                self._marks.append(mark := Mark(key=key, elapsed_s=self._elapsed_s(clock.monotonic_ns())))
                run.log(Event.MARK, f"mark {key!r} at {mark.elapsed_s:.1f} s")
            if clock.monotonic_ns() >= until_ns:
                return

    def _elapsed_s(self, monotonic_ns: int) -> float:
        return (monotonic_ns - self.start_ns) / 1e9

    def _context(self, monotonic_ns: int) -> dict[str, Any]:
        entry = self._session.scenarios[self._scenario]
        return {"scenario": entry.name, "path_mm": entry.path_mm, "elapsed_s": self._elapsed_s(monotonic_ns)}

    def _flush(self, slot: int, ask_ns: int) -> None:
        """Nothing moves on command, so a late frame would not show. If there is time, none can be old."""
        exchange_s, flushes = self._captures.exchange_s, self._users.flushes(slot)
        has_time = (MOST_FLUSHES + 1) * exchange_s <= MOST_FLUSH_SHARE * self._session.interval_s
        if not (self._run.follows_tables and has_time):
            return
        begin_ns = ask_ns - round(1e9 * (flushes + 1) * exchange_s)
        self._wait(begin_ns - WAKE_EARLY_NS)
        for _ in range(flushes):
            in_time = clock.monotonic() + self._captures.exchange_s < ask_ns / 1e9
            if in_time and (taken := self._captures.capture(begin_ns, self._context(begin_ns))):
                self._users.note_flush(slot, *taken)

    def _capture(self, slot: int, due_ns: int, ask_ns: int) -> None:
        run, interval_s = self._run, self._session.interval_s
        last_ns = due_ns + 1e9 * max(self._users.late_share * interval_s, min(USUAL_STALL_S, interval_s / 2))
        if clock.monotonic_ns() > last_ns:
            return
        if not (taken := self._captures.capture(ask_ns, self._context(due_ns))):
            return
        frame, csi = taken
        time_ns = self._start_utc_ns + frame.monotonic_ns - self.start_ns
        measurement = dataclasses.replace(self._users.measurement(slot, frame, csi), time_ns=time_ns)
        heard = [station for station in run.instrument.stations if station.own_frame(frame)]
        elapsed_s = self._elapsed_s(due_ns)
        frozen = [each for each in heard if self._frozen and self._frozen[each].repeats(csi, elapsed_s)]
        if 0 < len(frozen) < len(heard):  # the walker may only have left its view, so its CSI is kept too
            reason = frozen[0].prefix + Finding.STALE.describe()
            run.log.save(measurement, self._everyone, State.REJECTED, reason=reason, scenario=self._scenario)
            measurement, frozen = without(measurement, frozen), []
        if frozen or frame.monotonic_ns > last_ns:
            reason = Finding.STALE.describe() if frozen else "too late for its slot"
            run.log.save(measurement, self._everyone, State.REJECTED, reason=reason, scenario=self._scenario)
            return
        passed, _ = self._intake.take(measurement, self._everyone, ODDITIES, scenario=self._scenario)
        self._late_s.append(abs(frame.monotonic_ns - due_ns) / 1e9)
        for table, sample_id in passed.items():
            self.sample_ids[table].append(sample_id)
            run.watch.status.tables[table].recorded += 1
        if self._model and not frame.missing_stations:
            self._model.offer(csi, {table: passed[table] for table in passed if table < len(csi)})
