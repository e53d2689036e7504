"""One of the twin's stations on ZeroMQ: its radio, and the faults that it has been told of."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from ...common import clock
from ..radio import StationFacts
from ..station.protocol import Measurement
from ..station.server import StationServer
from .fault_schedule import FaultSchedule, Spell
from .faults import Fault
from .lab_spec import Layout
from .station import TwinRadio

TICK_S = 0.02  # how late a fault that is due at a time may start


class LabStation:
    """One thread calls `serve`; any other may call `expect` and `end_faults`. It counts its own captures."""

    def __init__(self, layout: Layout, lab_time_s: Callable[[int], float]) -> None:
        self._layout, self._lab_time_s = layout, lab_time_s
        self._lock = threading.RLock()
        self._schedule = FaultSchedule()
        self._captures: int = 0
        self._last_spells: Sequence[Spell] = ()

    def open(self, radio: TwinRadio, stack: ExitStack) -> None:
        self._open_radio(radio, stack)
        server = StationServer(self, "tcp://127.0.0.1:*", reply_delays_s=self._reply_delays_s)
        self.server = stack.enter_context(server)

    @property
    def endpoint(self) -> str:
        """Empty if the station is not the twin's own."""
        return self.server.endpoint

    def serve(self, until: threading.Event) -> None:
        while not until.is_set():
            self.server.serve_once(TICK_S)
            self.start_due()

    def expect(self, fault: Fault) -> None:
        with self._lock:
            self._schedule.add(fault)
            self.start_due()

    def end_faults(self, kind: str | None) -> None:
        with self._lock:
            self._schedule.end(kind)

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

    def _open_radio(self, radio: TwinRadio, stack: ExitStack) -> None:
        self._radio = radio
        stack.callback(radio.close)

    def _spells(self) -> list[Spell]:
        with self._lock:
            return list(self._schedule.in_force(self._lab_time_s(clock.monotonic_ns()), self._captures))

    def start_due(self, capture: int = -1) -> None:
        with self._lock:
            time_s = self._lab_time_s(clock.monotonic_ns())
            for fault in self._schedule.take_due(time_s, capture):
                self._start(fault, time_s)

    def _start(self, fault: Fault, time_s: float) -> None:
        user = self._layout.moved_users[self._layout.table_index(fault)]
        self._begin(self._schedule.begin(fault, user, time_s, self._captures), time_s)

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
