"""The station link and the IQ bridge

A station in another process serves 4 x 64 x 100 float32 values, on a clock that drifts by 50 ppm.
"""

import multiprocessing
import time
from contextlib import closing

from harness import benchmark, figure

import numpy as np
import zmq
from station_helpers import (
    ANY_PORT,
    SYSTEM_PYTHON,
    bridge,
    capture_now,
    connected,
    excess_over_bound_db,
    listening,
    succeeds,
)

from csirig.common.clock import sleep_until
from csirig.rig.bridges.iq import PilotOptions, write_pilots
from csirig.rig.bridges.pilots import Pilot
from csirig.rig.radio import StationFacts
from csirig.rig.station.protocol import Measurement
from csirig.rig.station.server import StationServer

RAW = np.ones((4, 64, 100, 2), np.float32)
EPOCH_NS, DRIFT = 10**18, 50e-6


class DriftingRadio:
    def describe(self):
        return StationFacts(4, 64, 2.6e9 + 4e5 * np.arange(100)[None])

    def clock(self):
        return EPOCH_NS + round(time.monotonic_ns() * (1 + DRIFT))

    def capture(self, context):
        return Measurement(RAW, self.clock())


def serve_station(pipe):
    with StationServer(DriftingRadio(), ANY_PORT) as server:
        pipe.send(server.endpoint)
        server.serve_forever()


def serve_bytes(pipe):
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(ANY_PORT)
    pipe.send(socket.last_endpoint.decode())
    while True:
        timed = socket.recv() == b"when"
        socket.send(str(time.monotonic_ns()).encode() if timed else RAW)


def started(target):
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    spawn.Process(target=target, args=(theirs,), daemon=True).start()
    return ours.recv()


def cost(name, action, count):
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    for _ in range(count):
        action()
    figure(f"{name}: wall time", (time.perf_counter() - wall_s) / count * 1e3, "ms")
    figure(f"{name}: the controller's CPU", (time.process_time() - cpu_s) / count * 1e3, "ms")


def time_link(count):
    with (
        closing(zmq.Context.instance().socket(zmq.REQ)) as socket,
        connected(started(serve_station)) as station,
    ):
        socket.connect(started(serve_bytes))
        cost("Bare request and reply", lambda: (socket.send(b"?"), socket.recv(copy=False)), 5 * count)
        cost("Fresh, checked capture", lambda: capture_now(station), 5 * count)
        bare_ms, late_ms, error_ms, bound_ms = [], [], [], []
        for _ in range(count):
            sleep_until(wanted_ns := time.monotonic_ns() + 20_000_000)
            socket.send(b"when")
            bare_ms.append((int(socket.recv()) - wanted_ns) / 1e6)
            wanted_ns = time.monotonic_ns() + 20_000_000
            frame = station.capture(wanted_ns)
            began_ns = (frame.station_time_ns - EPOCH_NS) / (1 + DRIFT)
            late_ms.append((began_ns - wanted_ns) / 1e6)
            error_ms.append(abs(frame.monotonic_ns - began_ns) / 1e6)
            bound_ms.append(frame.uncertainty_ns / 1e6)
    for name, values in (("A timed bare request arrives", bare_ms), ("A timed capture begins", late_ms)):
        figure(f"{name} late by, median", np.median(values), "ms")
        figure(f"{name} late by, 99th percentile", np.percentile(values, 99), "ms")
    figure("Error of a frame's time, worst", max(error_ms), "ms")
    figure("Stated bound on that error, mean", np.mean(bound_ms), "ms")
    figure("Frames outside their bound", np.sum(np.greater(error_ms, bound_ms)))


def time_iq(work, count):
    pilot = Pilot(4, 100)
    samples = np.tile(pilot.waveforms.sum(axis=0), (64, 2))
    cost("Finding and estimating 4 users on 64 antennas", lambda: pilot.estimate(samples), count)
    if not succeeds(SYSTEM_PYTHON, "-c", "import gnuradio"):
        print("GNU Radio is absent")
        return
    write_pilots(work, PilotOptions())
    rate = ["--antennas", 4, "--sample-rate-hz", 250e3]
    with (
        listening(SYSTEM_PYTHON, "gnuradio_rehearsal.py", "--address", ANY_PORT, *rate, cwd=work) as stream,
        bridge("iq", stream, *rate, "--carrier-hz", 2.61e9) as endpoint,
        connected(endpoint) as station,
    ):
        estimates = np.array([capture_now(station).csi() for _ in range(count)])
    excess_db = excess_over_bound_db(estimates, np.load(work / "taps.npy"), pilot, 0.01)
    figure("Error through GNU Radio, over the least-squares bound", excess_db, "dB")


if __name__ == "__main__":
    with benchmark(__doc__) as arguments:
        time_link(50 if arguments.quick else 1000)
        time_iq(arguments.work, 3 if arguments.quick else 30)
