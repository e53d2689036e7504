"""The whole simulated laboratory: tables on serial ports, stations on ZeroMQ, and faults."""

from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from ...common import clock
from ...common.arrays import Array
from .boards.faults import TABLE_FAULTS
from .boards.server import TwinTables
from .fault_schedule import Spell
from .faults import Fault
from .lab_spec import Layout
from .lab_station import LabStation
from .station import TwinRadio
from .tracker.bodies import Bodies
from .tracker.cameras import Cameras
from .tracker.server import VrpnServer
from .tracker.spec import TRACKER_FAULTS
from .truth import PathLog


class Lab(LabStation):
    """It is its own first station, by whose captures the faults of tables and tracker fall due."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, self._time_s)
        settings = layout.settings
        self._started_ns = clock.monotonic_ns()
        self.stations = [self, *(LabStation(layout, self._time_s) for _ in layout.radios[1:])]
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
            for unit, station in enumerate(self.stations):
                station.open(TwinRadio(layout, self.carriages_mm, self._time_s, self.bodies, unit), stack)
            self.cameras = Cameras(layout.tracker, layout.bodies, self.bodies.sight, settings.seed)
            self.tracker = stack.enter_context(closing(VrpnServer(self.cameras))) if layout.bodies else None
            self.close = stack.pop_all().close
        for fault in settings.faults:
            self.inject(fault)

    def inject(self, fault: Fault) -> None:
        for station, own in self._layout.by_station(fault).items():
            self.stations[station].expect(own)

    def mend(self, kind: str | None) -> None:
        for station in self.stations:
            station.end_faults(kind)

    def carriages_mm(self, monotonic_ns: int) -> Array:
        carriages_mm = self.tables.carriages_mm(monotonic_ns)
        for index, table in enumerate(self._layout.tables):
            if table.position_file:
                axes = len(table.spec.axis_names)
                carriages_mm[index, :axes] = np.frombuffer(table.position_file.read_bytes(), count=axes)
        return carriages_mm

    def misuses(self) -> list[str]:
        """Each command along an axis that a table lacks, and each time that one wound its cable too far."""
        return [
            f"{each.spec.name}: {text}" for each in self.tables.tables for text in each.board.carriage.misuses
        ]

    def _time_s(self, monotonic_ns: int) -> float:
        """Instant moves take no time on the wall, but the lab drifts as if they had."""
        return (monotonic_ns - self._started_ns) / 1e9 + self.tables.skipped_s

    def _start(self, fault: Fault, time_s: float) -> None:
        if fault.kind in TABLE_FAULTS:
            self.tables.inject(fault.kind, self._layout.table_index(fault), **fault.table_parameters())
        else:
            super()._start(fault, time_s)

    def _begin(self, spell: Spell, time_s: float) -> None:
        if spell.kind in TRACKER_FAULTS:
            self.cameras.suffer(spell)
        else:
            super()._begin(spell, time_s)
