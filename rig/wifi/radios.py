"""Each radio's options, and the links and decoders that they make."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pydantic import Field

from ...common.errors import InputError
from ...common.wifi.esp32 import Esp32Decoder
from ...common.wifi.feitcsi import FeitCsiDecoder
from ...common.wifi.nexmon import Chip, NexmonUdpDecoder
from ...common.wifi.packets import Decoder
from ...common.wifi.pcap import FILE_HEADER_BYTES, NexmonPcapDecoder
from ...common.wifi.tones import stated_centre_hz
from ..bridges.options import BridgeOptions
from .links import FileLink, Link, SerialLink, UdpLink

BITS_PER_BYTE = 10  # on a serial line
MAX_BOARDS = 32


@dataclass(frozen=True)
class Radio:
    """What the bridge needs to know of one receiver."""

    name: str
    link: Link
    new_decoder: Callable[[], Decoder]
    advice: str  # for bytes that hold no CSI
    byte_ns: float = 0


class WifiOptions(BridgeOptions):
    user: tuple[str, ...] = Field(default=(), max_length=32)
    packets: str | None = None  # a part of the name of the kind to keep
    latency_s: float = Field(default=0.03, ge=0, le=60)
    listen_s: float = Field(default=20, gt=0, le=3600)
    carrier_hz: float | None = None

    def radios(self) -> list[Radio]:
        raise NotImplementedError


class Esp32Options(WifiOptions):
    ports: tuple[str, ...] = Field(min_length=1, max_length=MAX_BOARDS)
    baud: int = Field(default=921_600, ge=9600, le=100_000_000)

    def radios(self) -> list[Radio]:
        if len(set(self.ports)) < len(self.ports):
            raise InputError("a port is given twice; each board has its own")
        advice = "check --baud, that this board is the receiver, and that the sender is on"
        byte_ns = BITS_PER_BYTE * 1e9 / self.baud
        return [
            Radio("esp32", SerialLink(port, self.baud), Esp32Decoder, advice, byte_ns) for port in self.ports
        ]


class NexmonOptions(WifiOptions):
    stream: str = Field(min_length=1)
    chip: Chip | None = None

    def radios(self) -> list[Radio]:
        if address := _udp_address(self.stream):
            link, decoder = UdpLink(*address, with_lengths=True), NexmonUdpDecoder
        else:
            link, decoder = FileLink(self.stream, FILE_HEADER_BYTES), NexmonPcapDecoder
        return [Radio("nexmon", link, partial(decoder, self.chip), "check --chip, and tcpdump's filter")]


class FeitCsiOptions(WifiOptions):
    stream: str = Field(min_length=1)
    command: str | None = Field(default=None, max_length=1000)

    def radios(self) -> list[Radio]:
        stated_centre_hz(self.carrier_hz, 20)  # a missing one is better told before listening
        if address := _udp_address(self.stream):
            # FeitCSI reads a request as a whole command line, from the program's name on.
            request = f"feitcsi {self.command.removeprefix('feitcsi ')}" if self.command else ""
            link = UdpLink(*address, request.encode())
        elif self.command:
            raise InputError("--command starts a FeitCSI that listens on UDP; give its address, such as 8008")
        else:
            link = FileLink(self.stream, 0)
        return [Radio("feitcsi", link, FeitCsiDecoder, "is this FeitCSI's output?")]


def _udp_address(text: str) -> tuple[str, int] | None:
    """Of PORT or HOST:PORT. A port alone is this computer's loopback."""
    if not (found := re.fullmatch(r"(?:udp://)?(?:([\w.-]*):)?(\d+)", text)):
        return None
    if not 0 < int(found[2]) < 2**16:
        raise InputError(f"{text}: a UDP port is a number from 1 to 65535")
    return found[1] or "127.0.0.1", int(found[2])
