"""The lab as it runs in a process of its own, which ends with the command that started it."""

import shutil
import sys
import threading
from contextlib import ExitStack

from ...common import clock
from ...common.arrays import Array
from .esp32_lab import Esp32Lab
from .lab import Lab
from .lab_spec import Layout


class RunningLab:
    def __init__(self, layout: Layout) -> None:
        sys.setswitchinterval(0.0005)  # the boards' thread must not wait long for the station's
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, layout.scratch, ignore_errors=True)
            self._lab = Esp32Lab(layout) if layout.settings.esp32 else Lab(layout)
            stack.callback(self._lab.close)
            done = threading.Event()
            for station in self._lab.stations:
                thread = threading.Thread(
                    target=station.serve, args=(done,), name="twin station", daemon=True
                )
                thread.start()
                stack.callback(thread.join)
                stack.callback(done.set)
            self.close = stack.pop_all().close
        self.inject, self.mend, self.misuses = self._lab.inject, self._lab.mend, self._lab.misuses

    def links(self) -> tuple[list[str], list[str]]:
        """The tables' ports and the stations' endpoints."""
        return list(self._lab.tables.ports), [station.endpoint for station in self._lab.stations]

    def tracker_address(self) -> str:
        return self._lab.tracker.address if self._lab.tracker else ""

    def carriages_mm(self) -> Array:
        return self._lab.carriages_mm(clock.monotonic_ns())
