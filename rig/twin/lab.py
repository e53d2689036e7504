"""The whole simulated laboratory: tables on serial ports, a station on ZeroMQ, and faults."""

import struct
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from ...common import clock
from ...common.arrays import Array
from ..radio import StationFacts
from ..station.protocol import Measurement
from ..station.server import StationServer
from .boards.server import TwinTables
from .fault_schedule import FaultSchedule, Spell
from .faults import RADIO_FAULTS, Fault
from .lab_spec import Layout
from .station import TwinRadio
from .tracker.bodies import Bodies
from .tracker.cameras import Cameras
from .tracker.server import VrpnServer
from .tracker.spec import TRACKER_FAULTS
from .truth import PathLog

TICK_S = 0.02  # how late a fault that is due at a time may start


class Lab:
    """One thread calls `serve`; any other may call `inject` and `mend`."""

    def __init__(self, layout: Layout) -> None:
        self._layout, settings = layout, layout.settings
        self._lock = threading.RLock()
        self._schedule = FaultSchedule()
        self._captures: int = 0
        self._last_spells: Sequence[Spell] = ()
        self._started_ns = clock.monotonic_ns()
        with ExitStack() as stack:
            paths = settings.path_log and stack.enter_context(closing(PathLog(settings.path_log)))
            specs = [table.spec for table in layout.tables]
            self.tables = stack.enter_context(
                TwinTables(specs, realtime=settings.realtime, seed=settings.seed)
            )
            if paths:
                for index, table in enumerate(self.tables.tables):
                    table.board.carriage.watch = partial(paths.write, index)
            self.bodies = Bodies(layout, self.carriages_mm)
            self._open_radio(stack)
            server = StationServer(self, "tcp://127.0.0.1:*", reply_delays_s=self._reply_delays_s)
            self.server = stack.enter_context(server)
            self.cameras = Cameras(layout.tracker, layout.bodies, self.bodies.sight, settings.seed)
            self.tracker = stack.enter_context(closing(VrpnServer(self.cameras))) if layout.bodies else None
            self.close = stack.pop_all().close
        for fault in settings.faults:
            self.inject(fault)

    @property
    def endpoint(self) -> str:
        """Empty if the station is not the twin's own."""
        return self.server.endpoint

    def serve(self, until: threading.Event) -> None:
        while not until.is_set():
            self.server.serve_once(TICK_S)
            self.start_due()

    def inject(self, fault: Fault) -> None:
        with self._lock:
            self._schedule.add(fault)
            self.start_due()

    def mend(self, kind: str | None) -> None:
        with self._lock:
            self._schedule.end(kind)

    def carriages_mm(self, monotonic_ns: int) -> Array:
        carriages_mm = self.tables.carriages_mm(monotonic_ns)
        for index, table in enumerate(self._layout.tables):
            if table.position_file:
                carriages_mm[index] = struct.unpack("2d", table.position_file.read_bytes())
        return carriages_mm

    def describe(self) -> StationFacts:
        return self._radio.describe()

    def clock(self) -> int:
        return self._radio.clock(clock.monotonic_ns())

    def capture(self, context: dict[str, Any]) -> Measurement:
        with self._lock:
            number = self._captures
            self.start_due(number)
            self._last_spells = self._spells()
            self._captures += 1
            return self._radio.capture(number, context, self._last_spells)

    def _open_radio(self, stack: ExitStack) -> None:
        self._radio = TwinRadio(self._layout, self.carriages_mm, self._lab_time_s, self.bodies)
        stack.callback(self._radio.close)

    def _lab_time_s(self, monotonic_ns: int) -> float:
        """Instant moves take no time on the wall, but the lab drifts as if they had."""
        return (monotonic_ns - self._started_ns) / 1e9 + self.tables.skipped_s

    def _spells(self) -> list[Spell]:
        with self._lock:
            return list(self._schedule.in_force(self._lab_time_s(clock.monotonic_ns()), self._captures))

    def start_due(self, capture: int = -1) -> None:
        with self._lock:
            time_s = self._lab_time_s(clock.monotonic_ns())
            for fault in self._schedule.take_due(time_s, capture):
                table = self._layout.table_index(fault)
                if fault.kind not in RADIO_FAULTS:
                    self.tables.inject(fault.kind, table, **fault.table_parameters())
                    continue
                spell = self._schedule.begin(fault, self._layout.moved_users[table], time_s, self._captures)
                if spell.kind in TRACKER_FAULTS:
                    self.cameras.suffer(spell)
                else:
                    self._begin(spell, time_s)

    def _begin(self, spell: Spell, time_s: float) -> None:
        if spell.kind == "clock_step":
            self._radio.step_clock(spell.parameters.step_s)
        elif spell.kind == "new_phases":
            self._radio.relock()
        elif spell.kind == "restart":
            self._radio.restart(time_s)
            if spell.parameters.announced:
                self.server.restart()

    def _reply_delays_s(self, op: str) -> Sequence[float]:
        if any(spell.kind in ("hang", "restart") for spell in self._spells()):
            return ()
        faults = {spell.kind: spell.parameters for spell in self._last_spells if op == "capture"}
        if "drop_reply" in faults:
            return ()
        delay_s = faults["late_reply"].delay_s if "late_reply" in faults else 0
        return (delay_s,) * (2 if "repeat_reply" in faults else 1)
