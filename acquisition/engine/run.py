"""One run into one dataset: the rig, the store and the operator, as campaigns and sessions both need them."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from ...common import clock
from ...common.awake import staying_awake
from ...common.errors import CsirigError, DeviceError, SafetyStopError, StoreError
from ...labelling.records import Setup
from ...labelling.store.writer import Store
from ..devices.hooks import HookError, Hooks
from ..devices.open_rig import Hardware, open_hardware
from ..followers.slots import SlotCheck
from ..planning.campaign_file import Checks
from ..rig_file import RigFile
from .control import Outcome, RunStatus, TableStatus
from .disk_space import require_room
from .events import Event
from .instrument import Instrument, Supervision
from .provenance import record_provenance
from .run_log import RunLog
from .status_thread import StatusThread, WindDown

HOMING_MM_S = 500 / 60  # GRBL's default, and slower than most tables home
PICTURE_SIDE = 64


@dataclass(frozen=True)
class RunOptions:
    time_left_s: Callable[[], float] = lambda: math.inf
    on_status: Callable[[RunStatus], None] | None = None
    wall_ns: Callable[[], int] = clock.time_ns


class Run:
    """Joins the instrument, which measures, to the log, which stores, and to the operator."""

    def __init__(
        self,
        hardware: Hardware,
        store: Store,
        watch: StatusThread,
        hooks: Hooks,
        checks: Checks,
        options: RunOptions,
    ) -> None:
        self.hardware, self.store, self.watch, self.hooks, self.checks = hardware, store, watch, hooks, checks
        self.rig, self.fleet = hardware.rig, hardware.tables
        self.log = RunLog(store, watch.status, self.rig)
        supervision = Supervision(
            self.checkpoint,
            watch.sleep,
            self.log,
            options.wall_ns,
            checks.recovery_s,
            checks.limit_mm,
        )
        self.instrument = Instrument(hardware, hooks, supervision)
        self.follows_tables = self.instrument.follows_tables
        self.slots = SlotCheck(self.instrument) if self.rig.users else None
        self.on_disturbance: Callable[[], None] = lambda: None  # raises if it is not the room that changed
        self._table_of = self.rig.table_of
        self._lost_users: dict[int, str] = {}  # followers that were given up alone, and why
        self.fleet.on_retry = lambda table, error: self.log(Event.TABLE_FAULT, str(error), table)
        watch.reserve_s = 3 * self.fleet.crossing_s() + 5  # a last move, a reference, and the way home
        watch.refreshers.append(self._refresh)

    @property
    def epoch(self) -> int:
        return self.log.epoch

    @property
    def recording(self) -> list[int]:
        """The riders that have not been given up, by themselves or with their table."""
        lost = self.fleet.lost
        return [r for r, table in enumerate(self._table_of) if not (table in lost or r in self._lost_users)]

    def name_of(self, table: int) -> str:
        return self.rig.riders[table].name

    def start_epoch(self, reason: str, stations: Sequence[int] = ()) -> None:
        """For all stations, unless some are named."""
        everyone = self.instrument.stations
        self.log.start_epoch(reason, self.hardware.radio.settings, stations or range(len(everyone)))
        self.log.missed_an_epoch = {station.index for station in everyone if not station.in_use}
        self.instrument.restart_radio()

    def home(self, tables: Sequence[int]) -> None:
        fleet = self.fleet
        seek_mm = max(
            (100 if t in fleet.homed else max(self.instrument.mounts[t].stage.travel_mm) for t in tables),
            default=0,
        )
        self.checkpoint(seek_mm / HOMING_MM_S)
        with self.watch.phase("homing"):
            fleet.home(tables)
        self.log(Event.HOMED, f"homed {', '.join(map(self.name_of, tables))}")

    def park(self) -> None:
        """At the end, if there is time. A fault on the way spoils nothing that was recorded."""
        with suppress(DeviceError), self.watch.phase("parking"):
            if self.watch.has_time(self.fleet.crossing_s()):
                self.fleet.park()

    def give_up(self, rider: int, reason: str) -> None:
        """A table's own user takes its table along, and with that its followers."""
        if own := rider < len(self.rig.tables):
            self.fleet.give_up(rider, reason)
        else:
            self._lost_users[rider] = reason
        message = f"{'table' if own else 'user'} {self.name_of(rider)} is given up: {reason}"
        self.log(Event.TABLE_LOST, message, rider)

    def causes_of_loss(self) -> str:
        return "; ".join(
            f"{self.name_of(r)}: {reason}" for r, reason in (self.fleet.lost | self._lost_users).items()
        )

    def checkpoint(self, needed_s: float = 0) -> None:
        """Before a move: sits out a pause, and raises WindDown if the run should end."""
        if self.watch.pause_asked:
            with self.paused("paused", "paused on request"):
                while self.watch.pause_asked:
                    self.watch.sleep(0.1)
        self.watch.end_if_due(needed_s)

    @contextmanager
    def paused(self, state: Literal["paused", "room-changed"], message: str) -> Generator[None]:
        self.log(Event.PAUSED if state == "paused" else Event.ROOM_CHANGED, message)
        self.store.flush()
        self.watch.status.state = state
        self.tell_hook("on_pause", message)
        try:
            with self.watch.phase("paused"):
                yield
        except WindDown as ending:
            ending.may_move = False  # someone may be standing among the tables
            raise
        finally:
            self.watch.status.state = "running"
        self.hooks.call("on_resume")
        self.log(Event.RESUMED, "resumed")

    def tell_hook(self, moment: str, *arguments: object) -> None:
        """For moments at which a failing hook must not hide what is really going on."""
        try:
            self.hooks.call(moment, *arguments)
        except HookError as error:
            with suppress(StoreError):
                self.log(Event.HOOK_FAULT, str(error))

    def _refresh(self, status: RunStatus) -> None:
        for table, (x_mm, y_mm, _) in enumerate(self.log.labeller.to_room(self.fleet.readback_mm).tolist()):
            status.tables[table].position_mm = None if math.isnan(x_mm) else (x_mm, y_mm)
            status.tables[table].lost = self._lost_users.get(table) or self.fleet.lost.get(
                self._table_of[table]
            )
        if (csi := self.instrument.latest_csi) is not None:
            power = np.nan_to_num(np.abs(csi).astype(float) ** 2, posinf=0).clip(min=1e-30)
            antennas, subcarriers = (math.ceil(count / PICTURE_SIDE) for count in power.shape[1:])
            status.antenna_level_db = (10 * np.log10(power.mean((0, 2)))).round(1).tolist()
            status.csi_db = np.rint(10 * np.log10(power[:, ::antennas, ::subcarriers])).astype(int).tolist()


def run_job(
    rig: RigFile,
    out: Path,
    describe: Callable[[Hardware], Setup],
    work: Callable[[Run], Outcome],
    *,
    files: Mapping[str, Path | None],
    settings: dict[str, Any],
    checks: Checks,
    options: RunOptions,
) -> Outcome:
    """Opens everything, does `work`, and however that ends brakes the tables and stores why."""
    hooks = Hooks(rig.hooks)
    try:
        with open_hardware(rig) as hardware, ExitStack() as stack:
            stack.enter_context(
                threadpool_limits(1, "blas")
            )  # its threads stall small sums on a busy computer
            stack.enter_context(staying_awake())
            setup = describe(hardware)
            require_room(out, setup)
            store = stack.enter_context(Store.open(out, setup))
            tables = [TableStatus(name=table.name, planned=table.planned) for table in setup.tables]
            status = RunStatus(
                name=setup.name, rig=rig.name, simulated=setup.source == "simulated", tables=tables
            )
            watch = StatusThread(out, status, options.time_left_s, options.on_status)
            stack.callback(watch.close)
            record_provenance(store, rig, hardware, settings, files)
            return _work_to_the_end(Run(hardware, store, watch, hooks, checks, options), work)
    except KeyboardInterrupt:
        return Outcome("stopped", "interrupted")


def _work_to_the_end(run: Run, work: Callable[[Run], Outcome]) -> Outcome:
    status = run.watch.status
    try:
        try:
            run.log(Event.STARTED, f"started on rig {run.rig.name}")
            outcome = work(run)
        finally:
            run.fleet.stop()
            with suppress(StoreError):
                before_s: dict[str, float] = run.store.fact("time_spent_s") or {}
                spent_s = {phase: s + before_s.get(phase, 0) for phase, s in run.watch.spent_s.items()}
                run.store.set_fact("time_spent_s", before_s | spent_s)
        run.store.seal()
    except KeyboardInterrupt:
        outcome = Outcome("stopped", "interrupted; the tables are stopped")
    except Exception as error:
        message = str(error) if isinstance(error, CsirigError) else repr(error)
        with suppress(StoreError):
            run.log(Event.SAFETY_STOP if isinstance(error, SafetyStopError) else Event.FAILED, message)
        status.state, status.message = "failed", message
        run.tell_hook("on_failure", message)
        raise
    run.log(Event.ENDED, outcome.message, state=outcome.state, missing=outcome.missing)
    status.state, status.ending, status.time_left_s = "ended", outcome.state, None
    run.tell_hook(
        {"complete": "on_complete", "incomplete": "on_failure"}.get(outcome.state, "on_pause"),
        outcome.message,
    )
    return outcome
