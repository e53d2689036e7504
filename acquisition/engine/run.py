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
from ...common.arrays import XY, Array
from ...common.errors import CsirigError, DeviceError, SafetyStopError, StoreError
from ...labelling.checks.checker import NEVER_THE_CHANNEL, Finding, SampleChecker
from ...labelling.dsp.fingerprint import average
from ...labelling.records import Setup, State
from ...labelling.store.writer import Store
from ...rig.radio import Frame, StationError
from ..devices.hooks import HookError, Hooks
from ..devices.open_rig import Hardware, open_hardware
from ..planning.campaign_file import Checks
from ..rig_file import RigFile
from .control import Outcome, RunStatus, TableStatus
from .disk_space import require_room
from .events import Event
from .labeller import Labeller, Shot
from .provenance import record_provenance
from .status_thread import StatusThread, WindDown

HOMING_MM_S = 500 / 60  # GRBL's default, and slower than most tables home
PICTURE_SIDE = 64


@dataclass(frozen=True)
class RunOptions:
    time_left_s: Callable[[], float] = lambda: math.inf
    on_status: Callable[[RunStatus], None] | None = None
    wall_ns: Callable[[], int] = clock.time_ns


class UnusableCsiError(DeviceError):
    """Retakes did not help: these tables' users are silent, frozen or not finite."""

    def __init__(self, findings: dict[int, Finding]) -> None:
        super().__init__(", ".join(sorted({finding.describe() for finding in findings.values()})))
        self.findings = findings


class Run:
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
        self.follows_tables = hardware.radio.source != "replayed"
        self.labeller = Labeller(self.rig)
        self.settle_s = 0.1
        self.epoch = 0
        self.users_proved = False
        self.wall_ns = options.wall_ns
        self._latest_csi: Array | None = None
        self._uncertainty_mm = np.array([self.fleet.uncertainty_mm(table) for table in self.fleet.active])
        self._sanity = SampleChecker(len(self.rig.tables), follows_tables=False, still_room=False)
        self.fleet.on_retry = lambda table, error: self.log(Event.TABLE_FAULT, str(error), table)
        watch.reserve_s = 3 * self.fleet.crossing_s() + 5  # a last move, a reference, and the way home
        watch.refreshers.append(self._refresh)

    def name_of(self, table: int) -> str:
        return self.rig.tables[table].name

    def frequencies_hz(self, table: int) -> Array:
        return self.hardware.radio.frequencies_hz[self.labeller.users[table]]

    def log(self, kind: Event, message: str, table: int | None = None, **details: Any) -> None:
        self.watch.status.message = message
        self.store.log(kind.value, message, table, **details)

    def start_epoch(self, reason: str) -> None:
        self.epoch = self.store.start_epoch(reason, settings=self.hardware.radio.settings)
        self.users_proved = False
        self._sanity.restart_radio()

    def home(self, tables: Sequence[int]) -> None:
        fleet = self.fleet
        seek_mm = max(
            (100 if t in fleet.homed else max(fleet.entries[t].travel_mm) for t in tables), default=0
        )
        self.checkpoint(seek_mm / HOMING_MM_S)
        with self.watch.phase("homing"):
            fleet.home(tables)
        self.log(Event.HOMED, f"homed {', '.join(map(self.name_of, tables))}")

    def give_up(self, table: int, reason: str) -> None:
        self.fleet.give_up(table, reason)
        self.log(Event.TABLE_LOST, f"table {self.name_of(table)} is given up: {reason}", table)

    def causes_of_loss(self) -> str:
        return "; ".join(f"{self.name_of(table)}: {reason}" for table, reason in self.fleet.lost.items())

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

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> tuple[Frame, Array]:
        """A fresh frame, and its CSI by table."""
        frame = self.hardware.station.capture(not_before_ns, context)
        if not frame.locked:
            raise StationError("the station reports that it is not locked")
        self._latest_csi = frame.csi(self.labeller.users)
        return frame, self._latest_csi

    def settled_ns(self) -> int:
        if not self.hooks.has("after_move"):
            return self.fleet.stopped_ns + round(self.settle_s * 1e9)
        self.hooks.call("after_move", {self.name_of(t): self.fleet.target_mm[t] for t in self.fleet.active})
        return max(self.fleet.stopped_ns + round(self.settle_s * 1e9), clock.monotonic_ns())

    def shoot(self, point: int, not_before_ns: int, context: dict[str, Any] | None = None) -> Shot:
        """A capture with the tables at rest, read back once more after it."""
        return self._read_back(point, *self.capture(not_before_ns, context))

    def _read_back(self, point: int, frame: Frame, csi: Array) -> Shot:
        self.fleet.check_still()
        return self.shot_at_rest(point, frame, csi)

    def shot_at_rest(self, point: int, frame: Frame, csi: Array) -> Shot:
        fleet = self.fleet
        positions_mm = np.array(fleet.target_mm), fleet.readback_mm.copy(), fleet.carriages_mm()
        return Shot(
            point, frame, csi, self.utc_ns(frame), *positions_mm, self._uncertainty_mm, self.side_channels()
        )

    def utc_ns(self, frame: Frame) -> int:
        return self.wall_ns() - (clock.monotonic_ns() - frame.monotonic_ns)

    def side_channels(self) -> dict[str, float]:
        try:
            values: Mapping[str, float] = self.hooks.call("side_channels") or {}
            return {str(name): float(value) for name, value in values.items()}
        except (
            HookError,
            AttributeError,
            TypeError,
            ValueError,
        ) as error:  # a thermometer must not end a night
            if self.watch.status.message != (message := f"no side channels: {error}"):
                self.log(Event.HOOK_FAULT, message)
            return {}

    def observe(self, targets_mm: Mapping[int, XY], *, one_sided: bool = True, captures: int = 1) -> Shot:
        """Goes there and takes a shot that is no sample. Its CSI is the mean of so many usable captures."""
        self.checkpoint()
        self.fleet.move(targets_mm, one_sided=one_sided)
        not_before_ns = self.settled_ns()
        frames = [self._usable_capture(not_before_ns) for _ in range(captures)]
        frame, csi = frames[0]
        if captures > 1:
            stack = np.stack([csi for _, csi in frames], axis=1)
            for table in self.fleet.active:
                csi[table] = average(stack[table], self.frequencies_hz(table))
        return self._read_back(-1, frame, csi)

    def _usable_capture(self, not_before_ns: int) -> tuple[Frame, Array]:
        findings: dict[int, Finding] = {}
        for _ in self.attempts(self.checks.recovery_s):
            frame, csi = self.capture(not_before_ns)
            judged = self._sanity.judge(csi, self.fleet.readback_mm)
            if not (findings := {t: judged[t] for t in self.fleet.active if judged[t] & NEVER_THE_CHANNEL}):
                return frame, csi
        raise UnusableCsiError(findings)

    def attempts(self, limit_s: float) -> Generator[int]:
        """Counts tries, with growing waits between them, until `limit_s` is over; at least three."""
        began_s, attempt = clock.monotonic(), 0
        while attempt < 3 or clock.monotonic() - began_s < limit_s:
            if attempt:
                self.watch.sleep(min(0.02 + (clock.monotonic() - began_s) / 10, 2))
            yield attempt
            attempt += 1

    def save(
        self,
        shot: Shot,
        tables: Sequence[int],
        state: State,
        *,
        reason: str = "",
        flags: Sequence[int] = (0,),
        scenario: int = 0,
    ) -> list[int]:
        samples = self.labeller.samples(shot, tables, self.epoch, scenario, flags)
        return np.asarray(self.store.append(samples, state, reason)).tolist()

    def _refresh(self, status: RunStatus) -> None:
        for table, (x_mm, y_mm, _) in enumerate(self.labeller.to_room(self.fleet.readback_mm).tolist()):
            status.tables[table].position_mm = None if math.isnan(x_mm) else (x_mm, y_mm)
            status.tables[table].lost = self.fleet.lost.get(table)
        if self._latest_csi is not None:
            power = np.nan_to_num(np.abs(self._latest_csi).astype(float) ** 2, posinf=0).clip(min=1e-30)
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
