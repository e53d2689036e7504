"""The twin's tables, served from one thread."""

import select
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....common import clock
from ....common.arrays import Array
from .faults import inject_table_fault
from .pty import PtyWire, SerialWire, SocketWire
from .spec import TwinTableSpec
from .table import TwinTable

LONGEST_SLEEP_S = 1.0


def carriages_mm(tables: Sequence[TwinTable], monotonic_ns: int) -> Array:
    """(tables, axes): each one's true own numbers. Zeros fill the row of one with fewer axes."""
    places = [table.carriage_mm(monotonic_ns / 1e9) for table in tables]
    axes = max(map(len, places), default=2)
    return np.array([place + (0.0,) * (axes - len(place)) for place in places])


class TwinTables:
    """Any thread may call any method."""

    def __init__(self, specs: Sequence[TwinTableSpec], realtime: bool = True, seed: int = 0) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="csirig-twin-")
        self.tables = [
            TwinTable(spec, self._wire(spec, index), realtime, f"{seed} {index}", clock.monotonic())
            for index, spec in enumerate(specs)
        ]
        self.ports = [table.wire.name for table in self.tables]
        self._lock = threading.Lock()
        self._bell, self._rope = socket.socketpair()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="twin tables", daemon=True)
        self._thread.start()

    def _wire(self, spec: TwinTableSpec, index: int) -> SerialWire:
        if spec.link == "socket" or sys.platform == "win32":
            return SocketWire()
        return PtyWire(Path(self._folder.name, f"table-{index + 1}"))

    def _serve(self) -> None:
        bell = self._bell.fileno()
        ready: list[int] = []
        while not self._closing:
            now_s = clock.monotonic()
            wake_s, descriptors = now_s + LONGEST_SLEEP_S, [bell]
            if bell in ready:
                self._bell.recv(4096)
            with self._lock:
                for table in self.tables:
                    for descriptor in table.wire.descriptors():
                        if descriptor in ready:
                            table.take(table.wire.read(descriptor), now_s)
                for table in self.tables:
                    if table.next_event_s <= now_s:
                        table.serve(now_s)
                for table in self.tables:
                    wake_s = min(wake_s, table.next_event_s)
                    descriptors += table.wire.descriptors()
            try:
                ready = select.select(descriptors, [], [], max(wake_s - clock.monotonic(), 0))[0]
            except OSError:  # an injected fault has just closed one of them
                ready = []

    def carriages_mm(self, monotonic_ns: int) -> Array:
        """With instant moves there is only the present."""
        with self._lock:
            return carriages_mm(self.tables, monotonic_ns)

    @property
    def skipped_s(self) -> float:
        """How much longer all this would have taken in real time."""
        return max((table.skipped_s for table in self.tables), default=0)

    def inject(self, kind: str, table_index: int, **parameters: Any) -> None:
        """See TABLE_FAULTS."""
        with self._lock:
            table = self.tables[table_index]
            table.serve(clock.monotonic())
            inject_table_fault(kind, table, self.tables, parameters)
            for table in self.tables:
                table.serve(clock.monotonic())
        self._rope.send(b"!")

    def close(self) -> None:
        if self._closing:
            return
        self._closing = True
        self._rope.send(b"!")
        self._thread.join()
        for closable in (self._bell, self._rope, *(table.wire for table in self.tables)):
            closable.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
