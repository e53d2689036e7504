"""Nexmon's datagrams in a pcap stream, as tcpdump writes it."""

from collections import Counter
from typing import Literal

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .nexmon import DATAGRAM_BYTES, MAGIC, Datagrams, NexmonAssembler
from .packets import Packets
from .records import Records, fields_at, layout

FILE_HEADER_BYTES, RECORD_HEADER_BYTES, IP_BYTES, UDP_BYTES = 24, 16, 20, 8
NS_PER_TICK = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}  # by the file's first word
PCAPNG = b"\n\r\r\n"
LINK_BYTES = {1: 14, 113: 16, 276: 20, 101: 0, 228: 0}  # Ethernet, two of `tcpdump -i any`, two of bare IP
MAX_RECORD_BYTES = 1 << 18
MAX_TRAILER_BYTES = 8  # some records end in a frame's checksum
UDP = 17


class _Framing:
    def __init__(self, header: bytes) -> None:
        if header.startswith(PCAPNG):
            raise InputError("it is pcapng; save it as pcap, or convert it: editcap -F pcap OLD NEW.pcap")
        self._order: Literal["little", "big"] = "big" if header[0] == 0xA1 else "little"
        self._magic, link = header[:4], self._word(header[20:]) & 0xFFFF
        if self._word(header) not in NS_PER_TICK:
            raise InputError("it is not in the pcap format; record with tcpdump -w")
        if link not in LINK_BYTES:
            raise InputError(f"its link type is {link}; record on the interface that Nexmon broadcasts on")
        self.ns_per_tick = NS_PER_TICK[self._word(header)]
        word, ip = ">u4" if self._order == "big" else "<u4", RECORD_HEADER_BYTES + LINK_BYTES[link]
        self.payload_at = ip + IP_BYTES + UDP_BYTES
        self.head_bytes = self.payload_at + 2
        self.head = layout(
            self.head_bytes,
            seconds=(0, word),
            ticks=(4, word),
            length=(8, word),
            protocol=(ip + 9, "u1"),
            udp_length=(ip + IP_BYTES + 4, ">u2"),
        )

    def find(self, data: Array) -> tuple[Array, Array]:
        even, odd = (
            np.flatnonzero(rest[: len(rest) // 2 * 2].view("u2") == MAGIC * 0x101)  # two such bytes
            for rest in (data[self.payload_at :], data[self.payload_at + 1 :])
        )
        starts = np.sort(np.append(2 * even, 2 * odd + 1), kind="stable")
        head = fields_at(data, starts, self.head)
        lengths, payloads = head["length"].astype(int) + RECORD_HEADER_BYTES, head["udp_length"] - UDP_BYTES
        trailers = lengths - self.payload_at - payloads
        sound = (head["protocol"] == UDP) & np.equal.outer(DATAGRAM_BYTES, payloads).any(axis=0)
        sound &= (
            (trailers >= 0) & (trailers <= MAX_TRAILER_BYTES) & (head["ticks"] < 10**9 // self.ns_per_tick)
        )
        return starts[sound], lengths[sound]

    def length(self, start: bytes) -> int | None:
        if start.startswith(self._magic):  # files that were joined with `cat`
            return FILE_HEADER_BYTES
        if len(start) < RECORD_HEADER_BYTES:
            return RECORD_HEADER_BYTES
        ticks, kept, sent = (self._word(start[at:]) for at in (4, 8, 12))
        sound = ticks * self.ns_per_tick < 10**9 and 0 < kept <= sent <= MAX_RECORD_BYTES
        return RECORD_HEADER_BYTES + kept if sound else None

    def _word(self, data: bytes) -> int:
        return int.from_bytes(data[:4], self._order)


class NexmonPcapDecoder:
    def __init__(self, chip: str | None = None) -> None:
        self.dropped = Counter[str]()
        self._assembler = NexmonAssembler(chip, self.dropped)
        self._start = b""
        self._opened: tuple[_Framing, Records] | None = None

    def feed(self, data: bytes) -> list[Packets]:
        if self._opened is None:
            data = self._start = self._start + data
            if len(data) < FILE_HEADER_BYTES:
                return []
            framing = _Framing(data[:FILE_HEADER_BYTES])
            self._opened, self._start = (framing, Records(framing, self.dropped)), b""
        return self._decode(data, last=False)

    def finish(self) -> list[Packets]:
        return self._decode(b"", last=True)

    def _decode(self, more: bytes, *, last: bool) -> list[Packets]:
        if self._opened is None:
            return []
        framing, records = self._opened
        data, starts, offset = records.split(more, last=last)
        head = fields_at(data, starts, framing.head)
        unix_ns = head["seconds"].astype(np.int64) * 10**9 + head["ticks"].astype(int) * framing.ns_per_tick
        sizes = head["udp_length"].astype(int) - UDP_BYTES
        found = Datagrams(data, starts + framing.payload_at, sizes, offset + starts, unix_ns)
        return self._assembler.add(found, last=last)
