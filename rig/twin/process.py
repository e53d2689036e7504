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
            station = threading.Thread(target=self._lab.serve, args=(done,), name="twin station", daemon=True)
            station.start()
            stack.callback(station.join)
            stack.callback(done.set)
            self.close = stack.pop_all().close
        self.inject, self.mend = self._lab.inject, self._lab.mend

    def links(self) -> tuple[list[str], str]:
        """The tables' ports and the station's endpoint."""
        return list(self._lab.tables.ports), self._lab.endpoint

    def tracker_address(self) -> str:
        return self._lab.tracker.address if self._lab.tracker else ""

    def carriages_mm(self) -> Array:
        return self._lab.carriages_mm(clock.monotonic_ns())
