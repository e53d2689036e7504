"""FeitCSI's records, from the Intel AX200 and AX210. Its file and its datagrams hold the same bytes."""

from functools import cache

import numpy as np

from ..arrays import Array
from .packets import DAMAGED, HEADS, SPACING_HZ, Kind, Packets, addresses, by_value
from .records import Found, RecordDecoder, fields_at, layout, rows_in_place
from .tones import HE, HE_PILOTS, HT, HT_PILOTS, LEGACY, sender_turns, without

HEADER_BYTES = 272
HEAD = layout(
    96,
    size=(0, "<u4"),
    chains=(46, "u1"),
    streams=(47, "u1"),
    tones=(52, "<u4"),
    rssi=(60, "(2,)<u4"),
    sender=(68, "6u1"),
    clock_us=(88, "<u4"),
    rate=(92, "<u4"),
)
FORMATS = {1: "legacy", 2: "HT", 3: "VHT", 4: "HE"}
MAX_CSI_BYTES = 4 * 2 * 2 * 2048
GAIN_STEP_DEG = 8  # a recording shows 6 between the chains, whenever a packet is 6 dB stronger
UNKNOWN = "of a format that csirig does not know"


class _Framing:
    head_bytes = HEAD.itemsize

    def find(self, data: Array) -> tuple[Array, Array]:
        places = max(len(data) - HEAD.itemsize + 1, 0)
        one_or_two = data[46 : 47 + places] - 1 < 2  # chains, and then streams
        starts = np.flatnonzero(one_or_two[:-1] & one_or_two[1:])
        head = fields_at(data, starts, HEAD)
        sound = (head["size"] == 4 * head["tones"].astype(int) * head["chains"] * head["streams"]) & (
            (head["tones"] >= len(LEGACY)) & (head["size"] <= MAX_CSI_BYTES)
        )
        return starts[sound], HEADER_BYTES + head["size"][sound].astype(int)

    def length(self, start: bytes) -> int | None:
        size = int.from_bytes(start[:4], "little")
        return HEADER_BYTES + size if size <= MAX_CSI_BYTES and size % 8 == 0 else None


@cache
def _kind(rate_bits: int, count: int, chains: int, streams: int) -> Kind | None:
    name, width_mhz = FORMATS.get(rate_bits & 7), 20 << (rate_bits >> 3)
    every, pilots = (HE, HE_PILOTS) if name == "HE" else ({20: LEGACY} if name == "legacy" else HT, HT_PILOTS)
    if not name or len(reported := every.get(width_mhz, ())) != count:
        return None
    tones = without(reported, pilots[width_mhz])  # the card gives zeros for them
    return Kind(
        f"{name}{width_mhz}, {chains} x {streams}",
        width_mhz,
        None,
        tones,
        tuple(np.searchsorted(reported, tones).tolist()),
        () if name == "HE" else sender_turns(tones, width_mhz),
        chains,
        streams,
        SPACING_HZ / 4 if name == "HE" else SPACING_HZ,
        conjugated=True,
        jump_deg=180,
        step_deg=GAIN_STEP_DEG,
    )


class FeitCsiDecoder(RecordDecoder):
    def __init__(self) -> None:
        super().__init__(_Framing())

    def _decode(self, found: Found) -> list[Packets]:
        head = fields_at(found.data, found.starts, HEAD)
        heads = np.zeros(len(head), HEADS)
        heads["offset"], heads["sender"] = found.offset + found.starts, addresses(head["sender"])
        heads["mark"] = heads["clock_us"] = head["clock_us"]
        heads["rate"] = head["rate"] & 15
        keys = (
            head["rate"] >> 8 & 63
            | head["chains"] << 6
            | head["size"] << 8
            | head["streams"] * np.int64(2**32)
        )
        batches: list[Packets] = []
        for key, rows in by_value(keys):
            first = head[rows][0]
            kind = _kind(key & 63, int(first["tones"]), int(first["chains"]), int(first["streams"]))
            if kind is None:
                self.dropped[UNKNOWN] += len(heads[rows])
                continue
            pairs = rows_in_place(found.data, found.starts[rows] + HEADER_BYTES, int(first["size"]))
            pairs = pairs.view("<i2").reshape(len(pairs), kind.chains, kind.streams, -1, 2)
            power_dbm = -head["rssi"][rows, : kind.chains].astype(float)
            sound = np.all((power_dbm < 0) & (power_dbm > -128), axis=1)
            self.dropped[DAMAGED] += int(np.sum(~sound))
            batches.append(Packets(kind, heads[rows], pairs, power_dbm).only(sound))
        return batches
