"""Stations for tests: one written from the protocol alone, and commands that serve."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import zmq

from csirig.rig.bridges.iq import PilotOptions, write_pilots
from csirig.rig.radio import StationLink
from csirig.rig.station.client import ZmqStation

ANY_PORT = "tcp://127.0.0.1:*"
EXAMPLES = Path(__file__).parents[2] / "examples"
SYSTEM_PYTHON = "/usr/bin/python3"


class OutsideStation:
    """Sends only the required fields. `began_ns[seq]` is when each frame really began, on our clock."""

    def __init__(self, epoch_ns=0, tick_ns=1, rate=1.0, behind=0, **described):
        self.epoch_ns, self.tick_ns, self.rate, self.behind = epoch_ns, tick_ns, rate, behind
        self.described = {"protocol": 1, "users": 2, "antennas": 3, "frequencies_hz": [1e9, 2e9]} | described
        self.began_ns = [time.monotonic_ns() - 10**9] * behind
        self.alter = lambda op, reply, binary: [(reply, binary)]
        self._zero_ns = time.monotonic_ns()

    def clock_at(self, monotonic_ns):
        return self.epoch_ns + int((monotonic_ns - self._zero_ns) * self.rate) // self.tick_ns * self.tick_ns

    def answer(self, request):
        if request["op"] == "describe":
            return self.described, []
        if request["op"] == "clock":
            return {"time_ns": self.clock_at(time.monotonic_ns())}, []
        if request["op"] != "capture":
            return {"error": "unknown op"}, []
        self.began_ns.append(time.monotonic_ns())
        seq = len(self.began_ns) - 1 - self.behind
        reply = {"seq": seq, "time_ns": self.clock_at(self.began_ns[seq]), "dtype": "int16"}
        return reply, [(seq + np.arange(24)).astype("<i2").tobytes()]

    def _serve(self, socket, stopping):
        while not stopping.is_set():
            if socket.poll(10):
                *envelope, text = socket.recv_multipart()
                request = json.loads(text)
                reply, binary = self.answer(request)
                for sent, frames in self.alter(request["op"], {"id": request["id"], **reply}, binary):
                    header = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
                    socket.send_multipart([*envelope, header, *frames])

    @contextmanager
    def running(self, kind=zmq.ROUTER):
        stopping = threading.Event()
        with zmq.Context() as context, context.socket(kind) as socket:
            socket.linger = 0
            socket.bind(ANY_PORT)
            endpoint = socket.last_endpoint.decode()
            thread = threading.Thread(target=self._serve, args=(socket, stopping))
            thread.start()
            try:
                yield endpoint
            finally:
                stopping.set()
                thread.join()


def link_to(endpoint, timeout_s=30, **keys):
    return StationLink(endpoint=endpoint, carrier_hz=2.61e9, timeout_s=timeout_s, **keys)


@contextmanager
def connected(endpoint, **keys):
    with closing(ZmqStation(link_to(endpoint, **keys))) as station:
        station.facts = station.connect()
        yield station


def capture_now(station):
    return station.capture(time.monotonic_ns())


@contextmanager
def listening(*command, **options):
    """Starts a program that prints its address, and gives that address."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stdout.readline()
            address = re.search(r"(tcp://)?127\.0\.0\.1:\d+", line)
            assert address, line
            yield address[0]
        finally:
            process.kill()


def bridge(*arguments):
    return listening(sys.executable, "-m", "csirig.cli", "station", *arguments, "--endpoint", ANY_PORT)


def succeeds(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextmanager
def gnu_radio_rehearsal(folder, sink="pub"):
    """Gives the arguments of `station iq` for it."""
    if not succeeds(SYSTEM_PYTHON, "-c", "import gnuradio"):
        pytest.skip("needs GNU Radio")
    write_pilots(folder, PilotOptions())
    command = [SYSTEM_PYTHON, "gnuradio_rehearsal.py", "--address", ANY_PORT, "--sample-rate-hz", 1e5]
    with listening(*command, *["--push"] * (sink == "push"), cwd=folder) as stream:
        rates = ["--carrier-hz", 2.61e9, "--sample-rate-hz", 40e6, "--stream-rate-hz", 1e5]
        yield [stream, "--antennas", 4, "--sink", sink, "--latency-s", 0.02, *rates]


@contextmanager
def octave_testbed(folder):
    """Gives the arguments of `station folder` for it."""
    if not succeeds("octave-cli", "--eval", "exit(~usejava('jvm'))"):
        pytest.skip("needs Octave with Java")
    with listening("octave-cli", "--eval", f"octave_testbed('{folder}', 0)", cwd=EXAMPLES) as address:
        counts = ["--users", 4, "--antennas", 64, "--subcarriers", 100]
        yield [folder, "--trigger", address, *counts, "--carrier-hz", 2.61e9, "--bandwidth-hz", 40e6]


def excess_over_bound_db(estimates, taps, pilot, noise_rms):
    """Mean squared error against the least-squares bound. All share one unknown whole delay."""
    delays = np.arange(taps.shape[-1])
    turns = np.exp(-2j * np.pi * pilot.bins[:, None, :] * delays[:, None] / pilot.fft_size)
    truth = np.einsum("uad,udk->uak", taps, turns)
    error = min(np.mean(np.abs(estimates - truth / turns[:, None, delay]) ** 2) for delay in delays)
    # A subcarrier's energy, from the waveform alone.
    symbol = pilot.waveforms[:, pilot.prefix : pilot.prefix + pilot.fft_size]
    energy = np.sum(np.abs(symbol) ** 2, axis=1) / pilot.bins.shape[1]
    return 10 * np.log10(error / np.mean(noise_rms**2 / energy))
