"""Judges each measurement and stores its samples, the failed ones too."""

from collections.abc import Callable

import numpy as np

from ...labelling.checks.checker import NEVER_THE_CHANNEL, Finding
from ...labelling.curation.wording import on_antennas
from ...labelling.evidence import Claim, Result
from ...labelling.records import State
from ..stations.part import StationPart, without
from ..stations.sample_checks import StationsChecker
from .events import Event
from .labeller import Measurement
from .run import Run

# These are the channel if they repeat. A slip repeats too, so a break needs a reference first.
ODDITIES = ~(NEVER_THE_CHANNEL | Finding.BREAK)
TOO_SMALL_STEPS = (
    "some steps changed the channel too little to show that each frame was new; the station was on time "
    "before and after each batch. Larger steps, more antennas or a better SNR would show it"
)


class Intake:
    def __init__(self, run: Run, *, still_room: bool = True, state: State = State.PROVISIONAL) -> None:
        self._run, self.state = run, state
        self._checker = StationsChecker(
            run.instrument.stations,
            len(run.rig.riders),
            carrier_hz=run.rig.station.carrier_hz,
            follows_tables=run.follows_tables,
            still_room=still_room,
        )
        self._epoch = run.epoch
        self._noted: set[str] = set()
        self._can_retake, self._judged = still_room, list[int]()
        # Is told a point and some riders, just before their samples are kept.
        self.make_room: Callable[[int, list[int]], None] = lambda point, riders: None

    def stations_at_fault(self) -> dict[StationPart, Finding]:
        """Those of several that spoilt the last measurement."""
        return self._checker.at_fault(self._judged)

    def restart(self) -> None:
        """After homing or a new epoch, the last samples are no measure for the next."""
        self._checker.restart_track()
        if self._epoch != self._run.epoch:
            self._epoch = self._run.epoch
            self._checker.restart_radio()

    def take(
        self,
        measurement: Measurement,
        tables: list[int],
        acceptable: Finding | None = None,
        *,
        keep_failures: bool = True,
        scenario: int = 0,
    ) -> tuple[dict[int, int], dict[int, Finding]]:
        """By rider: the ids of what passed, and what failed. An `acceptable` oddity passes if it repeats."""
        run, checker = self._run, self._checker
        places_mm = measurement.poses.position_mm[:, :2] if measurement.poses else measurement.carriages_mm
        table_of = run.log.labeller.table_of
        positions_mm = np.full((len(table_of), places_mm.shape[1]), np.nan)
        positions_mm[tables] = places_mm[table_of[tables]]
        csi, not_own = run.slots.judge(measurement) if run.slots else (measurement.csi, {})
        checker.judge(csi, positions_mm, measurement.frame)
        checker.add(not_own, tables)
        if any(not_own.values()):  # the checker has learned from them, and would call the true one a break
            checker.restart_track()
        checker.add(run.instrument.leaked(measurement.frame, measurement.csi), tables)
        self._judged = tables
        if not self._can_retake and (faulty := self.stations_at_fault()):
            measurement = without(measurement, faulty)
            checker.leave_out(faulty)
        findings = checker.findings
        flags: dict[int, Finding] = {}
        failed: dict[int, Finding] = {}
        for table in tables:
            finding = findings[table]
            if not finding:
                flags[table] = checker.standing(table)
            elif acceptable and finding in acceptable and checker.repeats(table):
                checker.accept(table)
                flags[table] = finding
                self._note_oddity(table, finding)
            else:
                failed[table] = finding
                if keep_failures:
                    run.log.save(
                        measurement, [table], State.REJECTED, reason=finding.describe(), scenario=scenario
                    )
                    run.watch.status.retaken += 1
        if not flags:
            return {}, failed
        fresh = measurement.fresh_by_table
        for table in flags.keys() & range(len(fresh)):
            if not fresh[table] and run.log.result(Claim.FRESH, table) == Result.PASSED:
                run.log.claim(Claim.FRESH, table, Result.CANNOT_TELL, TOO_SMALL_STEPS)
        self.make_room(measurement.point, list(flags))
        sample_ids = run.log.save(
            measurement, list(flags), self.state, flags=list(flags.values()), scenario=scenario
        )
        return dict(zip(flags, sample_ids, strict=True)), failed

    def _note_oddity(self, table: int, finding: Finding) -> None:
        antennas = self._checker.antennas_at_fault(table, finding)
        named = [kind.describe() + on_antennas(antennas.get(kind.describe(), [])) for kind in finding]
        if not self._noted.issuperset(named):
            self._noted.update(named)
            message = f"{', '.join(named)}: it repeats, so such samples are kept and flagged"
            self._run.log(Event.ODDITY, message, table, antennas=antennas)
