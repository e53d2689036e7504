"""The twin's ESP32 receivers: the lines that they print for a channel, and their serial ports. No I/O.

Their quirks are those of real boards' lines. They are written here from the firmwares' side, and share
nothing with the decoder.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from pydantic import Field

from ...common.arrays import Array
from ...common.settings import LocalPath, Settings

BINS = 128  # of the channel that a board is given, 312.5 kHz apart and rising, with the carrier at bin 64
SPACING_HZ = 312_500.0
MAX_BOARDS = 8
QUEUED_LINES = 128  # esp-csi's receive buffers; packets that find them full are lost
USB_INTERVAL_NS = 16_000_000  # an FTDI adapter passes on what it has so often
BOOT_NS = 700_000_000
PACKET_NS = 400_000  # from one sender's packet to the next one's
TYPICAL_RSSI_DBM = -55
NEIGHBOUR = "f0:9f:c2:12:34:56"
_ROM_AT_ANOTHER_BAUD = b"\x00\x80\x00\x80\x80\xf8\x00x\xfe\x80\x00\x00\xf8x\x00\x80"
_BOOT_LOG = (
    b"\x1b[0;32mI (31) boot: ESP-IDF v5.4 2nd stage bootloader\x1b[0m\r\n"
    b"\x1b[0;32mI (612) wifi:mode : sta\x1b[0m\r\ntype,id,mac,rssi,rate,len,first_word,data\r\n"
)


class Esp32Settings(Settings):
    """A rig file's `[twin.esp32]`: one board for each antenna, and one sender on each table."""

    firmware: Literal["esp-csi", "esp-csi-c6", "csi-tool"] = "esp-csi"
    width_mhz: Literal[20, 40] = 40
    rate_hz: float = Field(default=50, ge=1, le=2000)  # of all senders together
    baud: int = Field(default=921_600, ge=9600)
    uptime_s: float = Field(default=4280, ge=0, lt=2**32 / 1e6)  # so its clock wraps 15 s after the start
    cut_share: float = Field(default=0.01, ge=0, le=1)  # of lines
    neighbour_hz: float = Field(default=0, ge=0, le=1000)  # packets of a foreign sender
    ports: tuple[LocalPath, ...] = ()  # links to the boards, for a bridge of your own in place of the twin's

    def channel(self, carrier_hz: float) -> float:
        """The primary channel. Of 40 MHz it is the upper half, as in esp-csi's examples."""
        return (carrier_hz + (10e6 if self.width_mhz == 40 else 0) - 2407e6) / 5e6

    def misfit(self, carrier_hz: float, antennas: int) -> str | None:
        if self.channel(carrier_hz) not in range(5 if self.width_mhz == 40 else 1, 14):
            return "needs station.carrier_hz at the centre of a 2.4 GHz channel, such as 2452e6"
        if antennas > MAX_BOARDS:
            return (
                f"has a board for each antenna, and at most {MAX_BOARDS}; give [array] fewer rows and columns"
            )
        if self.ports and len(set(self.ports)) != antennas:
            return f"needs as many ports as [array] has antennas, {antennas}"
        return None


class Port(Protocol):
    def write(self, data: bytes) -> None: ...


def sender_address(user: int) -> str:
    return f"02:74:77:69:6e:{user:02x}"


class TwinEsp32:
    """One receiver. Times are on the monotonic clock."""

    def __init__(self, settings: Esp32Settings, channel: int, port: Port, rng: np.random.Generator) -> None:
        self._settings, self._channel, self._port, self._rng = settings, channel, port, rng
        self._lines = deque[tuple[int, bytes]]()  # each with the moment when it may start
        self._in_flight = deque[tuple[int, bytes]]()  # each piece with the moment when it reaches the port
        self._wire_free_ns = self._awake_ns = self._count = 0
        self.delay_ns = 0  # on the way to the port
        self.cut_share = settings.cut_share

    @property
    def next_ns(self) -> float:
        start_ns = max(self._lines[0][0], self._wire_free_ns) if self._lines else math.inf
        return min(start_ns, self._in_flight[0][0] + self.delay_ns if self._in_flight else math.inf)

    def boot(self, now_ns: int) -> None:
        """What it was printing is cut off."""
        self._lines.clear()
        while self._in_flight and self._in_flight[-1][0] > now_ns + USB_INTERVAL_NS:
            self._in_flight.pop()
        self._wire_free_ns, self._awake_ns, self._count = now_ns, now_ns + BOOT_NS, 0
        self._lines.extend([(now_ns, _ROM_AT_ANOTHER_BAUD), (self._awake_ns, _BOOT_LOG)])

    def hear(self, now_ns: int, clock_us: int, sender: str, channel: Array) -> None:
        """`channel` is (BINS,), with a typical power of 1."""
        if now_ns < self._awake_ns or len(self._lines) >= QUEUED_LINES:
            return
        rng, line = self._rng, self._line(clock_us % 2**32, sender, channel)
        self._count += 1
        for _ in range(1 + (rng.random() < 0.05)):  # an aggregate is printed once for each of its frames
            lost = rng.integers(len(line)) + np.array([0, rng.integers(4, 600)])
            cut = line[: lost[0]] + line[lost[1] :] if rng.random() < self.cut_share else line
            self._lines.append((now_ns + int(rng.uniform(0.2e6, 2e6)), cut))
        if rng.random() < 0.01:
            self._lines.append((now_ns, b"\x1b[0;33mW (%d) wifi:m f null\x1b[0m\r\n" % (clock_us // 1000)))

    def serve(self, now_ns: int) -> None:
        byte_ns = 10e9 / self._settings.baud
        while self._lines and (start_ns := max(self._lines[0][0], self._wire_free_ns)) <= now_ns:
            line = self._lines.popleft()[1]
            self._wire_free_ns = start_ns + round(len(line) * byte_ns)
            while line:
                passed_ns = (start_ns // USB_INTERVAL_NS + 1) * USB_INTERVAL_NS
                count = int((passed_ns - start_ns) / byte_ns)
                self._in_flight.append((passed_ns, line[:count]))
                line, start_ns = line[count:], passed_ns
        pieces: list[bytes] = []
        while self._in_flight and self._in_flight[0][0] + self.delay_ns <= now_ns:
            pieces.append(self._in_flight.popleft()[1])
        if data := b"".join(pieces):
            self._port.write(data)

    def _line(self, clock_us: int, sender: str, channel: Array) -> bytes:
        settings, rng, wide = self._settings, self._rng, self._settings.width_mhz == 40
        power = np.mean(np.abs(channel[6:123] if wide else channel[38:91]) ** 2) + 1e-9
        rssi = int(np.clip(round(TYPICAL_RSSI_DBM + 10 * math.log10(power) + rng.normal(0, 0.4)), -100, -1))
        gain_db = round(26 - 10 * math.log10(power) + rng.normal(0, 1.5))  # its automatic gain, in steps
        heard = channel * 10 ** (gain_db / 20) * np.where(wide & (np.arange(BINS) > 64), 1j, 1)
        bins = self._newer_bins(heard) if settings.firmware == "esp-csi-c6" else self._older_bins(heard)
        values = (
            np.rint(np.column_stack([np.imag(bins), np.real(bins)]))
            .clip(-128, 127)
            .astype(int)
            .ravel()
            .tolist()
        )
        signed_us = (clock_us + 2**31) % 2**32 - 2**31
        reception = [sender, rssi, 11, 1, 0, int(wide), 1, 1, 0, 0, 0, 0, -96, 0, self._channel, 2 * wide]
        if settings.firmware == "csi-tool":
            head = ["PASSIVE", *reception, clock_us, 0, 47, 0, 0, f"{clock_us / 1e6:.6f}", len(values)]
            listed = f"[{' '.join(map(str, values[:128]))} ]"
        else:
            newer = [sender, rssi, 11, 159, 0, gain_db, self._channel, signed_us, 47, 0, len(values), 0]
            older = [*reception, signed_us, 0, 47, 0, len(values), 1]
            head = [self._count, *(older if settings.firmware == "esp-csi" else newer)]
            listed = f'"[{",".join(map(str, values))}]"'
        return f"CSI_DATA,{','.join(map(str, head))},{listed}\r\n".encode()

    def _newer_bins(self, heard: Array) -> Array:
        if self._settings.width_mhz == 40:
            return self._only(heard, range(2, 59), 0)
        return self._only(heard[32:96], range(1, 29), 0)

    def _older_bins(self, heard: Array) -> Array:
        """The legacy preamble, and then the HT one."""
        if self._settings.width_mhz == 40:
            legacy, later = self._only(heard[64:], range(1, 27), 0.2), self._only(heard, range(2, 59), 0.05)
            later[[32, 59, 60, 61, 62, 66, 67, 68, 69, 96]] *= 1.6 * np.exp(-0.7j)  # merged with nothing
        else:
            legacy, later = (self._only(heard[32:96], range(1, last + 1), 0.2) for last in (26, 28))
            legacy = np.fft.ifftshift(legacy)
        bins = np.concatenate([legacy, np.fft.ifftshift(later)])
        bins[:2] = -16 + 47j, 2j  # the packet's length, left over
        return bins

    @staticmethod
    def _only(rising: Array, tones: Sequence[int], leak: float) -> Array:
        """The other bins hold a little of their neighbours."""
        sent = np.isin(np.abs(np.arange(len(rising)) - len(rising) // 2), tones)
        return np.where(sent, rising, leak * rising)
