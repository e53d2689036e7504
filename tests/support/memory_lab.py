"""The twin in this process, on a simulated clock.

The real GRBL driver and the real station client talk to it, through wires that are only buffers. Moves,
settling, lag and sway are those of the real-time twin, but a wait costs nothing and no result depends on how
busy the computer is. `lab.clock.elapsed_s` is the rig time.

    with memory_lab(small_rig(tables=2, antennas=4, drift_sources=512)) as (rig, lab):
        run_campaign(small_campaign(), rig, out)
        assert_whole(out, lab.truth())
"""

import os
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import serial

from csirig.acquisition.rig_file import RigFile
from csirig.acquisition.twin_rig import lab_layout, wired_rig, with_twin
from csirig.common import clock
from csirig.rig.radio import StationError
from csirig.rig.station.protocol import decode, encode
from csirig.rig.twin.boards.faults import inject_table_fault
from csirig.rig.twin.boards.server import carriages_mm
from csirig.rig.twin.boards.table import TwinTable
from csirig.rig.twin.lab import Lab
from csirig.rig.twin.truth import read_truth

READING_NS = 2000  # what a look at the clock costs, so that a loop which only looks comes to an end
ONE_WAY_S = 0.0001  # to the station


class SimulatedClock:
    """Only the thread that made it moves it. Others see its time, and really sleep, briefly."""

    def __init__(self):
        self._now_ns = self._began_ns = 10**12
        self._utc_ns = time.time_ns() - self._now_ns
        self._owner = threading.get_ident()

    @property
    def elapsed_s(self):
        return (self._now_ns - self._began_ns) / 1e9

    def monotonic_ns(self):
        if threading.get_ident() == self._owner:
            self._now_ns += READING_NS
        return self._now_ns

    def time_ns(self):
        return self._utc_ns + self._now_ns

    def sleep(self, duration_s):
        if threading.get_ident() == self._owner:
            self._now_ns += max(round(duration_s * 1e9), 0)
        else:
            time.sleep(min(duration_s, 0.01))

    def step_utc(self, step_s):
        self._utc_ns += round(step_s * 1e9)


class _SimulatedThread:
    """In place of a pool of one thread. A job runs at once, and the clock is then put back to its start."""

    def __init__(self, *_):
        self._free_ns = 0

    def submit(self, work, *arguments):
        simulated, job = clock.current(), _SimulatedJob()
        began_ns = simulated._now_ns
        simulated._now_ns = max(began_ns, self._free_ns)
        try:
            job.value = work(*arguments)
        except Exception as error:
            job.error = error
        job.ends_ns = self._free_ns = simulated._now_ns
        simulated._now_ns = began_ns
        return job

    def shutdown(self):
        pass


class _SimulatedJob:
    value = error = None

    def done(self):
        return clock.monotonic_ns() >= self.ends_ns

    def exception(self, timeout=None):
        left_s = max(self.ends_ns - clock.monotonic_ns(), 0) / 1e9
        clock.sleep(left_s if timeout is None else min(left_s, timeout))
        if not self.done():
            raise TimeoutError
        return self.error

    def result(self):
        if self.exception():
            raise self.error
        return self.value


class _Cable:
    """The board's end is a SerialWire."""

    def __init__(self, name):
        self.name, self.to_host, self.plugged, self.blocked, self.pluggings = name, b"", True, False, 0

    def write(self, data):
        self.to_host += data

    def block(self, blocked):
        self.blocked = blocked

    def plug(self):
        self.plugged = True

    def unplug(self):
        self.plugged, self.to_host, self.pluggings = False, b"", self.pluggings + 1


def _serve_until(table, now_s):
    while (event_s := table.next_event_s) <= now_s:
        table.serve(max(event_s, table.now_s))
    return event_s


class _Serial:
    """The host's end, as much of pyserial as the driver uses."""

    out_waiting = 0

    def __init__(self, tables, port, timeout):
        self.port, self.timeout, self.write_timeout = port, timeout, None
        tables.catch_up()
        self._table = next(table for table in tables.tables if table.wire.name == port)
        self._cable = self._table.wire
        self._pluggings = self._cable.pluggings
        self._catch_up(clock.monotonic())
        self._cable.to_host = b""
        self._table.take(None, clock.monotonic())

    def _catch_up(self, now_s):
        """Gives the time of the board's next event."""
        event_s = _serve_until(self._table, now_s)
        cable = self._table.wire
        if cable is not self._cable or not cable.plugged or cable.pluggings != self._pluggings:
            raise serial.SerialException("the device is gone")
        return event_s

    def fileno(self):
        return self  # for `_select`

    def is_readable(self, wait_s):
        now_s = clock.monotonic()
        until_s, event_s = now_s + wait_s, self._catch_up(now_s)
        while not self._cable.to_host and now_s < until_s:
            clock.sleep(min(event_s, until_s) - now_s)
            now_s = clock.monotonic()
            event_s = self._catch_up(now_s)
        return bool(self._cable.to_host)

    def is_writable(self, wait_s):
        self._catch_up(clock.monotonic())
        if self._cable.blocked:
            clock.sleep(wait_s)
        return not self._cable.blocked

    def read(self, size):
        data, self._cable.to_host = self._cable.to_host[:size], self._cable.to_host[size:]
        return data

    def write(self, data):
        self._table.take(bytes(data), clock.monotonic())
        return len(data)

    def reset_input_buffer(self):
        self._cable.to_host = b""

    def close(self):
        pass


def _select(readers, writers, _, wait_s):
    """As `select.select`, of one port."""
    readable = [port for port in readers if port.is_readable(wait_s)]
    return readable, [port for port in writers if port.is_writable(wait_s)], []


class _Tables:
    """In place of TwinTables, with no thread: the boards catch up whenever someone looks."""

    skipped_s = 0.0

    def __init__(self, specs, realtime, seed):
        self.ports = [f"memory://table-{index + 1}" for index in range(len(specs))]
        self.tables = [
            TwinTable(spec, _Cable(port), True, f"{seed} {index}", clock.monotonic())
            for index, (spec, port) in enumerate(zip(specs, self.ports, strict=True))
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def catch_up(self):
        now_s = clock.monotonic()
        for table in self.tables:
            _serve_until(table, now_s)

    def carriages_mm(self, monotonic_ns):
        self.catch_up()
        return carriages_mm(self.tables, monotonic_ns)

    def inject(self, kind, table_index, **parameters):
        self._serve()
        inject_table_fault(kind, self.tables[table_index], self.tables, parameters)
        self._serve()

    def _serve(self):
        self.catch_up()
        for table in self.tables:
            table.serve(clock.monotonic())


class _StationWire:
    def __init__(self, lab, station):
        self._lab, self._station, self._id = lab, station, 0

    def ask(self, request, timeout_s):
        self._id += 1
        server = self._station.server
        clock.sleep(ONE_WAY_S)
        for station in self._lab.stations:
            station.start_due()
        server._answer([b"host", b"", encode({**request, "id": self._id})])
        replies, server._delayed = server._delayed, []
        if not replies or (wait_s := replies[0][0] - clock.monotonic() + ONE_WAY_S) > timeout_s:
            clock.sleep(timeout_s)
            raise StationError(f"no reply to {request['op']} in {timeout_s:.3g} s")
        clock.sleep(wait_s)
        _, _, header, *payload = replies[0][2]
        return decode(header), [memoryview(bytes(memoryview(part))) for part in payload]

    def close(self):
        pass


class MemoryLab:
    """What TwinHandle offers, and the clock and the boards themselves."""

    def __init__(self, lab, layout, simulated):
        self._lab, self.layout, self.clock, self.tables = lab, layout, simulated, lab.tables.tables
        self.floor = layout.floor()
        self.misuses = lab.misuses
        self.mend = lambda kind=None: lab.mend(kind)

    def inject(self, fault):
        self.layout.check(fault)
        self._lab.inject(fault)

    def carriages_mm(self):
        return self._lab.carriages_mm(clock.monotonic_ns())

    def truth(self, station=0):
        return read_truth(self.layout.truth_log(station))


@contextmanager
def memory_lab(rig, **twin_keys):
    """As `running_twin`: gives the rig as if it were hardware, and a handle on the lab."""
    rig, simulated = with_twin(rig, **twin_keys | {"realtime": True}), SimulatedClock()
    with ExitStack() as stack:
        layout = lab_layout(rig, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(mock.patch.dict(os.environ, CSIRIG_SHARED=str(layout.scratch / "shared")))
        stack.enter_context(clock.using(simulated))
        with mock.patch("csirig.rig.twin.lab.TwinTables", _Tables):
            lab = stack.enter_context(closing(Lab(layout)))

        stations = {f"tcp://memory:{n + 1}": station for n, station in enumerate(lab.stations)}

        def open_wire(endpoint, *_):
            return _StationWire(lab, stations.get(endpoint, lab))

        def open_port(url, *_, timeout=0, **__):
            return _Serial(lab.tables, url, timeout)

        stack.enter_context(mock.patch("serial.serial_for_url", open_port))
        stack.enter_context(mock.patch("csirig.rig.grbl.port.select", SimpleNamespace(select=_select)))
        stack.enter_context(mock.patch("csirig.rig.station.client.Wire", open_wire))
        stack.enter_context(mock.patch("csirig.rig.station.group.ThreadPoolExecutor", _SimulatedThread))
        yield wired_rig(rig, layout, lab.tables.ports, list(stations)), MemoryLab(lab, layout, simulated)


def small_rig(tables=2, antennas=64, *, travel_mm=(400, 400), table=(), users=(), stations=1, **twin_keys):
    """Tables before a square array, in the paper's places. `table` holds keys for every table.

    A turntable is `travel_mm=(), table={"travel_deg": 350, "arm_mm": 100}`. `users` is `[[users]]`. With
    several `stations`, named a, b and so on, each has such an array; `twin_stations` is `[twin.stations]`.
    """
    side = round(antennas**0.5)
    arrays = [
        {"rows": side, "columns": antennas // side, "centre_mm": centre_mm}
        for centre_mm in [(70, 0, 1035), (-1900, 100, 1400), (1800, -200, 800)][:stations]
    ]
    several = [{"name": "abc"[n], "carrier_hz": 2.61e9, "array": array} for n, array in enumerate(arrays)]
    radios = (
        {"stations": several} if stations > 1 else {"station": {"carrier_hz": 2.61e9}, "array": arrays[0]}
    )
    twin_keys = {key.removeprefix("twin_"): value for key, value in twin_keys.items()}
    origins_mm = [(-1437, 1155, 400), (107, 1155, 400), (-1437, 2779, 400), (107, 2779, 400)]
    return RigFile(
        name="memory",
        **radios,
        **({"users": users} if users else {}),
        tables=[
            {
                "name": f"t{n + 1}",
                "user": n,
                "origin_mm": origins_mm[n],
                "travel_mm": travel_mm,
                **dict(table),
            }
            for n in range(tables)
        ],
        twin={"powered_s": 3600, **twin_keys},
    )
