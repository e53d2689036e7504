"""The log of the Linux 802.11n CSI Tool, for the Intel 5300."""

from functools import cache

import numpy as np

from ..arrays import Array
from .packets import DAMAGED, HEADS, Kind, Packets, by_value
from .records import Found, RecordDecoder, fields_at, layout, rows_at
from .tones import sender_turns

CSI_CODE, PAYLOAD_CODE = 187, 193
GROUPS = 30  # tones that it reports
TONES = {20: (*range(-28, -1, 2), -1, *range(1, 28, 2), 28), 40: tuple(range(-58, 59, 4))}
RSSI_OFFSET_DB = 44
WIDE_FLAG = 1 << 11
_POWERS = np.append(0, 10 ** (np.arange(1, 256) / 10))  # by an RSSI, which is 0 for an unused antenna
HEAD = layout(
    23,
    length=(0, ">u2"),
    clock_us=(3, "<u4"),
    chains=(11, "u1"),
    streams=(12, "u1"),
    rssi=(13, "3u1"),
    agc=(17, "u1"),
    order=(18, "u1"),
    size=(19, "<u2"),
    rate=(21, "<u2"),
)


def _csi_bytes(antennas: Array) -> Array:
    return (GROUPS * (16 * antennas + 3) + 7) // 8


class _Framing:
    head_bytes = HEAD.itemsize

    def find(self, data: Array) -> tuple[Array, Array]:
        starts = np.flatnonzero(data[2 : max(len(data) - HEAD.itemsize + 3, 0)] == CSI_CODE)
        head = fields_at(data, starts, HEAD)
        chains, streams, lengths = head["chains"], head["streams"], head["length"].astype(int) + 2
        sound = (chains >= 1) & (chains <= 3) & (streams >= 1) & (streams <= 3)
        sound &= head["size"] == _csi_bytes(chains.astype(int) * streams)
        sound &= lengths - head["size"] == HEAD.itemsize
        return starts[sound], lengths[sound]

    def length(self, start: bytes) -> int | None:
        if len(start) < 3:
            return 3
        return int.from_bytes(start[:2]) + 2 if start[2] in (CSI_CODE, PAYLOAD_CODE) else None


@cache
def _kind(socket_bits: int, streams: int, width_mhz: int) -> Kind:
    tones, sockets = TONES[width_mhz], [name for bit, name in enumerate("ABC") if socket_bits >> bit & 1]
    return Kind(
        f"HT{width_mhz}, {len(sockets)} x {streams}, sockets {''.join(sockets)}",
        width_mhz,
        None,
        tones,
        tuple(range(GROUPS)),
        sender_turns(tones, width_mhz),
        len(sockets),
        streams,
        jump_deg=90,
        notes=("The chains are put in the order of the card's antenna sockets.",),
    )


@cache
def _places(chains: int, streams: int) -> tuple[Array, Array]:
    """The 16-bit word in which each value begins, by chain, stream and tone; and at which bit, by word."""
    chain, stream, tone = np.indices((chains, streams, GROUPS)).reshape(3, -1)
    words, bits = np.divmod(3 * (tone + 1) + 16 * ((tone * chains + chain) * streams + stream), 16)
    shifts = np.zeros(words.max() + 2, np.uint16)
    shifts[words] = bits
    return words, shifts


def _unpacked(data: Array, starts: Array, kind: Kind, sockets: Array) -> Array:
    """Each tone is 3 spare bits and then its values, so most values straddle two words."""
    places, shifts = _places(kind.chains, kind.streams)
    words = rows_at(data, starts, 2 * len(shifts)).view("<u2")
    high = np.roll(words, -1)
    # Multiplying is quicker than shifting by a different count in each column.
    high *= (1 << 16 - shifts.astype(int)).astype(np.uint16)
    words >>= shifts
    words |= high
    by_chain = words.take(places, axis=1, mode="clip").reshape(len(words) * kind.chains, -1)
    ranks = (sockets[:, None] > sockets).sum(axis=1)  # (chains, packets)
    rows, firsts = np.empty(len(by_chain), int), kind.chains * np.arange(len(words))
    rows[firsts + ranks] = firsts + np.arange(kind.chains)[:, None]
    return by_chain.take(rows, axis=0).view(np.int8).reshape(-1, kind.chains, kind.streams, GROUPS, 2)


class Intel5300Decoder(RecordDecoder):
    """The log names no sender, so all packets have the address 0."""

    def __init__(self) -> None:
        super().__init__(_Framing())

    def _decode(self, found: Found) -> list[Packets]:
        head = fields_at(found.data, found.starts, HEAD)
        sockets = head["order"] >> np.array([[0], [2], [4]]) & 3  # (chains, packets)
        used = ((np.arange(3)[:, None] < head["chains"]) << sockets).sum(axis=0)
        total = _POWERS.take(head["rssi"].T).sum(axis=0)
        power_dbm = 10 * np.log10(total.clip(1)) - RSSI_OFFSET_DB - head["agc"]
        sound = (total > 0) & (power_dbm < 20) & (used < 8) & (np.bitwise_count(used) == head["chains"])
        self.dropped[DAMAGED] += int(np.sum(~sound))
        heads = np.zeros(len(head), HEADS)
        heads["offset"] = found.offset + found.starts
        heads["mark"] = heads["clock_us"] = head["clock_us"]
        heads["rate"] = head["rate"] & 255
        batches: list[Packets] = []
        for key, rows in by_value(sound * (used + 8 * head["streams"] + (head["rate"] & WIDE_FLAG))):
            if key:
                kind = _kind(key & 7, key >> 3 & 3, 40 if key & WIDE_FLAG else 20)
                starts = found.starts[rows] + HEAD.itemsize
                pairs = _unpacked(found.data, starts, kind, sockets[: kind.chains, rows])
                batches.append(Packets(kind, heads[rows], pairs, power_dbm[rows, None]))
        return batches
