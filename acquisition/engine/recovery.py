"""Getting the links back after a fault, within bounds."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ...common.arrays import Array
from ...common.errors import DeviceError, InputError, SafetyStopError
from ...labelling.findings import Finding
from ...labelling.records import State
from ...rig.radio import StationError, StationRestartedError
from ...rig.table import LimitAlarmError, TableError
from ..devices.fleet import TablesFailedError
from ..geometry.check import prove_geometry
from ..slips.provisional import Provisional
from ..stations.absence import require_a_station, take_back
from .errors import StationBehindError, SwappedUsersError, UnusableCsiError
from .events import Event
from .run import Run
from .startup_checks import prove_users, wait_until_warm
from .status_thread import WindDown

LIMIT_ALARMS = 3  # on one table with no progress between them: something is in the way
TABLE_FAULTS = 8
FIRST_WAIT_S = 0.05
ROUNDS = 40  # of any recovery with no progress


class Recovery:
    def __init__(
        self,
        run: Run,
        progress: Callable[[], int],
        ground: Array | None = None,
        samples: Provisional | None = None,
    ) -> None:
        """`progress` counts what is safely recorded. Faults add up only while it stands still.

        `ground` is (points, tables, 2): the places that the job visits, beyond which no check moves a table.
        `samples` are those that are to be retaken if they prove to be spoilt.
        """
        self._ground_mm, self._samples = ground, samples
        if ground is not None:
            run.instrument.reach_mm = np.maximum(ground.max(0), run.instrument.wavelength_mm / 4)
        self._run, self._progress = run, progress
        self._progress_seen = 0
        self._alarms: Counter[int] = Counter()
        self._faults: Counter[int] = Counter()
        self._rounds = 0
        self._warm_epoch: int | None = None
        self._checked_epoch: int | None = None  # in which the user check passed
        self._returns = 0  # of stations that were away, by then
        self._geometry_proved = False

    def persist(self, work: Callable[[], bool]) -> None:
        """Calls `work` on a homed and proved rig, and again after each fault, until it gives True."""
        run = self._run
        while run.fleet.active or run.rig.carried:
            self._rounds += 1
            if self._rounds > ROUNDS:
                raise DeviceError(
                    f"{ROUNDS} tries in a row confirmed no sample. Last: {run.watch.status.message}"
                )
            try:
                run.fleet.finish_move()
                self._prepare()
                if self._attempt(work):
                    return
            except TablesFailedError as failure:
                with run.watch.phase("recovering"):
                    for table, error in failure.errors.items():
                        self._reconnect_table(table, error)
            except StationError as error:
                with run.watch.phase("recovering"):
                    self._reconnect_station(error)
            except UnusableCsiError as error:
                if isinstance(error, SwappedUsersError):  # since some time after the last check
                    self._reject_unconfirmed(list(error.findings))
                    in_use = run.instrument.stations_in_use
                    prove_users(run)  # which names the key to correct, if this radio can tell
                    if in_use != run.instrument.stations_in_use:  # the fault was one station's
                        continue
                for table in error.findings:
                    run.give_up(table, error.reason(table))
            except StationBehindError as error:
                raise WindDown("incomplete", str(error)) from error

    def _reject_unconfirmed(self, tables: list[int]) -> None:
        store, reason = self._run.store, Finding.LEAKED.describe()
        if self._samples:
            for table in tables:
                self._samples.reject(table, 0, reason)
        else:
            labels = store.labels(State.PROVISIONAL)
            store.reject(labels["sample_id"][np.isin(labels["table"], tables)], reason)

    def _attempt(self, work: Callable[[], bool]) -> bool:
        try:
            return work()
        finally:
            if self._progress_seen != self._progress():
                self._progress_seen, self._rounds = self._progress(), 0
                self._alarms.clear()
                self._faults.clear()

    def _prepare(self) -> None:
        run = self._run
        if run.rig.carried:  # each take has checks of its own
            return
        take_back(run)
        if run.hardware.group and run.hardware.group.returns != self._returns:
            self._returns, self._checked_epoch = run.hardware.group.returns, None
        if unhomed := [table for table in run.fleet.active if table not in run.fleet.homed]:
            run.home(unhomed)
        if run.follows_tables and self._checked_epoch != run.epoch:
            with run.watch.phase("checking users"):
                if self._warm_epoch == run.epoch:
                    prove_users(run)
                else:
                    wait_until_warm(run, meanwhile=lambda: prove_users(run))
            self._checked_epoch = self._warm_epoch = run.epoch
        if not self._geometry_proved:
            prove_geometry(run, self._ground_mm)
            self._geometry_proved = True

    def _reconnect_table(self, table: int, error: TableError) -> None:
        run = self._run
        run.log(Event.TABLE_FAULT, str(error), table)
        self._faults[table] += 1
        self._alarms[table] += isinstance(error, LimitAlarmError)
        if self._alarms[table] >= LIMIT_ALARMS:
            raise SafetyStopError(
                f"table {run.name_of(table)} hit a limit {LIMIT_ALARMS} times in a row; it may be snagged"
            )
        if self._faults[table] >= TABLE_FAULTS:
            return run.give_up(table, f"{TABLE_FAULTS} faults in a row. Last: {error}")
        if reason := run.fleet.needs_person(table):
            return run.give_up(table, reason)
        self._checked_epoch = None  # the port may come back as another board
        run.watch.sleep(FIRST_WAIT_S * 2 ** self._faults[table])
        reason = ""
        for _ in run.instrument.attempts(run.checks.recovery_s):
            try:
                return run.fleet.connect(table)
            except TableError as again:
                reason = str(again)
            except InputError as changed:
                return run.give_up(table, str(changed))
        return run.give_up(table, reason)

    def _reconnect_station(self, error: StationError) -> None:
        run, station = self._run, self._run.hardware.station
        run.log(Event.STATION_FAULT, str(error))
        if run.hardware.group:
            return require_a_station(run)
        restarted = False
        for _ in run.instrument.attempts(run.checks.recovery_s):
            try:
                if isinstance(error, StationRestartedError):
                    restarted = True
                    self._describe_again()
                if run.follows_tables:  # a replay has no frame to spare
                    run.instrument.capture(0)
                else:
                    station.connect()
            except StationError as again:
                error = again
                continue
            return run.start_epoch("radio-restarted") if restarted else None
        raise DeviceError(f"the station did not come back within {run.checks.recovery_s:g} s: {error}")

    def _describe_again(self) -> None:
        hardware = self._run.hardware
        before, now = hardware.radio, hardware.station.connect()
        if now.differs_from(before):
            raise DeviceError(
                "the station restarted with other users, antennas, clocks, tones or source; set it as it was"
            )
        hardware.radio = now
