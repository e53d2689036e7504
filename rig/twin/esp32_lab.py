"""The simulated laboratory with ESP32 boards for its radio. They print to serial ports, as real ones do,
and the real bridge makes a station of them."""

import select
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ..radio import StationFacts
from ..station.protocol import Measurement
from ..wifi.bridge import WifiSource
from ..wifi.radios import Esp32Options
from .boards.pty import PtyWire, SerialWire, SocketWire
from .esp32 import BINS, NEIGHBOUR, PACKET_NS, SPACING_HZ, TwinEsp32, sender_address
from .fault_schedule import Spell
from .lab import Lab
from .lab_spec import Layout
from .propagation.receiver import NOISE_RMS, SCALE
from .station import TwinRadio
from .tracker.spec import TRACKER_FAULTS

BOARDS_APART_US = 1_234_567  # their clocks
LONGEST_SLEEP_S = 0.05


class Esp32Lab(Lab):
    """The truth has a record for each round of packets. Its `station_time_ns` is the first board's clock."""

    def __init__(self, layout: Layout) -> None:
        assert layout.settings.esp32
        self._esp32 = layout.settings.esp32
        self._channel_number = round(self._esp32.channel(layout.carrier_hz))
        self._bridge: WifiSource | None = None
        self._context: dict[str, Any] = {}
        self._unplugged = False
        every_bin = {
            "bandwidth_hz": BINS * SPACING_HZ,
            "subcarriers": BINS,
            "synchronised": False,
            "dtype": "int16",
            "clock_groups": "each",
            "capture_s": 0,
            "readout_s": 0,
            "time_uncertainty_s": 0,
        }
        own = layout.radios[0].settings.model_copy(update=every_bin)
        radios = [layout.radios[0].model_copy(update={"settings": own})]
        super().__init__(
            layout.model_copy(update={"radios": radios, "carrier_hz": layout.carrier_hz - SPACING_HZ / 2})
        )

    @property
    def endpoint(self) -> str:
        return super().endpoint if self._bridge else ""

    def describe(self) -> StationFacts:
        return self._bridge.describe() if self._bridge else super().describe()

    def clock(self) -> int:
        return clock.monotonic_ns()

    def capture(self, context: dict[str, Any]) -> Measurement:
        assert self._bridge
        with self._lock:
            self.start_due(self._captures)
            self._last_spells, self._context = self._spells(), context
        try:
            return self._bridge.capture(context)
        finally:
            self._captures += 1

    @property
    def next_ns(self) -> float:
        return min(self._round_ns, *(board.next_ns for board in self._boards))

    def play(self) -> None:
        """Everything that is due on the air and on the wires."""
        with self._lock:
            now_ns, spells = clock.monotonic_ns(), self._spells()
            faults = {spell.kind: spell.parameters for spell in spells}
            if self._unplugged != ("unplug" in faults):
                self._unplugged = not self._unplugged
                for wire in self._wires:
                    wire.unplug() if self._unplugged else wire.plug()
                self._reboot()
            if now_ns >= self._round_ns:
                period_ns = 1e9 * self._layout.users / self._esp32.rate_hz
                self._round_ns = max(
                    self._round_ns + period_ns * self._rng.uniform(0.8, 1.2), now_ns + period_ns / 2
                )
                self._send_round(now_ns, spells, period_ns / 1e9)
            for board in self._boards:
                board.delay_ns = round(faults["backlog"].delay_s * 1e9) if "backlog" in faults else 0
                board.cut_share = (
                    faults["cut_lines"].share if "cut_lines" in faults else self._esp32.cut_share
                )
                board.serve(now_ns)

    def _send_round(self, now_ns: int, spells: list[Spell], period_s: float) -> None:
        """A packet from each sender."""
        made = self._radio.capture(self._captures, self._context, spells)
        typical = NOISE_RMS * 10 ** (self._layout.settings.snr_db / 20) / SCALE
        channels: Array = made.raw.astype(np.float32).view(np.complex64)[..., 0] / typical
        silent = {spell.user for spell in spells if spell.kind == "silent_user"}
        packets = [
            (sender_address(user), channels[user]) for user in range(len(channels)) if user not in silent
        ]
        if self._rng.random() < self._esp32.neighbour_hz * period_s:
            packets.append((NEIGHBOUR, np.full(channels.shape[1:], 0.1 + 0j)))
        for order, (sender, channel) in enumerate(packets):
            for number, board in enumerate(self._boards):
                clock_us = (made.time_ns + order * PACKET_NS) // 1000 + number * BOARDS_APART_US
                board.hear(now_ns + order * PACKET_NS, clock_us, sender, channel[number])

    def _open_radio(self, radio: TwinRadio, stack: ExitStack) -> None:
        super()._open_radio(radio, stack)
        self._rng = np.random.default_rng([self._layout.settings.seed, 6])
        count = len(self._layout.antennas_mm)
        links = self._esp32.ports or [self._layout.scratch / f"esp32-{number + 1}" for number in range(count)]
        self._wires: list[SerialWire] = []
        for link in links:
            self._wires.append(_new_wire(link))
            stack.callback(self._wires[-1].close)
        self._boards = [TwinEsp32(self._esp32, self._channel_number, wire, self._rng) for wire in self._wires]
        self._round_ns: float = clock.monotonic_ns()
        self._set_clock(self._esp32.uptime_s)
        self._start_playing(stack)
        if not self._esp32.ports:
            ports, users = (wire.name for wire in self._wires), map(sender_address, range(self._layout.users))
            self._bridge = WifiSource(
                Esp32Options(ports=tuple(ports), user=tuple(users), baud=self._esp32.baud, source="simulated")
            )
            stack.callback(self._bridge.close)

    def _begin(self, spell: Spell, time_s: float) -> None:
        if spell.kind == "restart":  # which the bridge has to notice by itself
            self._reboot()
        elif spell.kind in TRACKER_FAULTS:
            super()._begin(spell, time_s)

    def _reboot(self) -> None:
        self._set_clock(0)
        for board in self._boards:
            board.boot(clock.monotonic_ns())

    def _set_clock(self, uptime_s: float) -> None:
        self._radio.step_clock(uptime_s - self._radio.clock(clock.monotonic_ns()) / 1e9)

    def _start_playing(self, stack: ExitStack) -> None:
        done = threading.Event()

        def play_until_done() -> None:
            while not done.is_set():
                self.play()
                wait_s = min(max(self.next_ns - clock.monotonic_ns(), 0) / 1e9, LONGEST_SLEEP_S)
                wires = {descriptor: wire for wire in self._wires for descriptor in wire.descriptors()}
                for descriptor in select.select(list(wires), [], [], wait_s)[0]:
                    wires[descriptor].read(descriptor)

        thread = threading.Thread(target=play_until_done, name="twin esp32", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)


def _new_wire(link: Path) -> SerialWire:
    if sys.platform == "win32":
        return SocketWire()
    if link.is_symlink() and not link.exists():  # left by a twin that was killed
        link.unlink()
    return PtyWire(link)
