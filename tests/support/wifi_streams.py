"""Streams in each Wi-Fi radio's format, written bit by bit from the makers' descriptions."""

import struct
from dataclasses import dataclass

import numpy as np

from csirig.common.wifi.esp32 import Esp32Decoder
from csirig.common.wifi.feitcsi import FeitCsiDecoder
from csirig.common.wifi.intel5300 import Intel5300Decoder
from csirig.common.wifi.pcap import NexmonPcapDecoder

SENDER, OTHER = "1a:00:00:00:00:00", "aa:bb:cc:dd:ee:ff"
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)
UNIX_US = 1_790_000_000 * 10**6


def rippled(rng, shape, peak=100):
    """Whole complex values that change smoothly along the last axis, as a channel does."""
    turns = rng.uniform(0, 1, (2, *shape[:-1], 1)) + np.multiply.outer(
        [0.01, -0.03], np.arange(shape[-1])
    ).reshape(2, *[1] * (len(shape) - 1), -1)
    waves = np.exp(2j * np.pi * turns)
    return np.round(peak * (0.7 * waves[0] + 0.25 * waves[1]))


def esp32_line(values, clock_us, *, sender=SENDER, rssi=-50, firmware="esp-csi", secondary=0, wide=0):
    numbers = np.column_stack([values.imag, values.real]).astype(int).ravel().tolist()
    reception = f"{sender},{rssi},11,1,0,{wide},1,1,0,0,0,0,-93,0,6,{secondary}"
    if firmware == "csi-tool":
        listed = " ".join(map(str, numbers))
        return f"CSI_DATA,STA,{reception},{clock_us % 2**32},0,47,0,0,1.5,384,[{listed} ]\n".encode()
    signed_us, listed = (clock_us + 2**31) % 2**32 - 2**31, ",".join(map(str, numbers))
    if firmware == "esp-csi-c6":
        reception = f"{sender},{rssi},11,159,22,5,6,{signed_us},47,0"
    else:
        reception = f"{reception},{signed_us},0,47,0"
    return f'CSI_DATA,7,{reception},{len(numbers)},1,"[{listed}]"\n'.encode()


def intel_record(values, clock_us, *, order=(0, 1, 2), rssi=(40, 40, 40), agc=30):
    """Of (chains, streams, 30). Chain n was on the socket `order[n]`."""
    chains, streams, _ = values.shape
    bits = count = 0
    for tone in range(30):
        count += 3
        for value in values[list(order[:chains]), :, tone].ravel():
            bits |= (int(value.real) % 256 | int(value.imag) % 256 << 8) << count
            count += 16
    packed, sockets = bits.to_bytes((count + 7) // 8, "little"), sum(s << 2 * n for n, s in enumerate(order))
    head = struct.pack(
        "<IHH5BbBBHH", clock_us % 2**32, 0, 0, chains, streams, *rssi, -90, agc, sockets, len(packed), 0x101
    )
    return struct.pack(">HB", 1 + len(head) + len(packed), 187) + head + packed


def feitcsi_record(values, clock_us, *, sender=SENDER, rssi=(40, 42), rate=0x200):
    """Of (chains, streams, tones)."""
    data = np.stack([values.real, values.imag], axis=-1).astype("<i2").tobytes()
    head = bytearray(272)
    struct.pack_into("<I", head, 0, len(data))
    struct.pack_into("<BB4xI4xII6s", head, 46, *values.shape, *rssi, bytes.fromhex(sender.replace(":", "")))
    struct.pack_into("<II", head, 88, clock_us % 2**32, rate)
    return bytes(head) + data


def nexmon_datagram(values, *, sender=SENDER, sequence=0, chain=0, stream=0, chanspec=0x1006, chip=0x65):
    """Of (bins,), in the FFT's order."""
    if chip == 0x6A:
        real, imag = (
            np.abs(part).astype("u4") | (part < 0).astype("u4") << 11 for part in (values.real, values.imag)
        )
        data = (real << 18 | imag << 6).astype("<u4").tobytes()
    else:
        data = np.column_stack([values.real, values.imag]).astype("<i2").tobytes()
    address, slot = bytes.fromhex(sender.replace(":", "")), chain | stream << 3
    return (
        struct.pack("<HbB6s4H", 0x1111, -55, 0x88, address, sequence % 4096 << 4, slot, chanspec, chip) + data
    )


def with_lengths(*datagrams):
    return b"".join(len(each).to_bytes(2) + each for each in datagrams)


def pcap_record(payload, unix_us):
    ip = struct.pack(">BBHHHBBH4s4s", 0x45, 0, 28 + len(payload), 1, 0, 1, 17, 0, b"\n" * 4, b"\xff" * 4)
    frame = (
        b"\xff" * 6 + b"NEXMON\x08\x00" + ip + struct.pack(">4H", 5500, 5500, 8 + len(payload), 0) + payload
    )
    return struct.pack("<4I", *divmod(unix_us, 10**6), len(frame), len(frame)) + frame


def _nexmon_packet(values, clock_us, **keys):
    return b"".join(
        pcap_record(
            nexmon_datagram(own[0], sequence=clock_us // 1000, chain=chain, **keys), UNIX_US + clock_us
        )
        for chain, own in enumerate(values)
    )


@dataclass(frozen=True)
class Format:
    decoder: type
    shape: tuple  # chains, streams, bins
    write: object
    header: bytes = b""

    def records(self, count, seed=0, first_us=1000, period_us=10_000):
        """The values, and each packet's bytes."""
        values = rippled(np.random.default_rng(seed), (count, *self.shape))
        return values, [self.write(own, first_us + period_us * n) for n, own in enumerate(values)]


FORMATS = {
    "esp-csi": Format(Esp32Decoder, (1, 1, 64), lambda values, us: esp32_line(values[0, 0], us)),
    "csi-tool": Format(Esp32Decoder, (1, 1, 64), lambda v, us: esp32_line(v[0, 0], us, firmware="csi-tool")),
    "intel5300": Format(Intel5300Decoder, (3, 2, 30), lambda v, us: intel_record(v, us, order=(1, 2, 0))),
    "feitcsi": Format(FeitCsiDecoder, (2, 1, 56), feitcsi_record),
    "nexmon-pi": Format(NexmonPcapDecoder, (1, 1, 64), _nexmon_packet, PCAP_HEADER),
    "nexmon-router": Format(
        NexmonPcapDecoder, (2, 1, 64), lambda v, us: _nexmon_packet(v, us, chip=0x6A), PCAP_HEADER
    ),
}


def decode(decoder, *pieces):
    """(kind, head, values) of each packet, in the stream's order."""
    batches = [batch for piece in pieces for batch in decoder.feed(piece)] + decoder.finish()
    packets = [
        (batch.kind, *each) for batch in batches for each in zip(batch.heads, batch.values, strict=True)
    ]
    return sorted(packets, key=lambda packet: packet[1]["offset"])
