"""Nexmon CSI's datagrams, from Broadcom chips such as the Raspberry Pi's.

The chip sends one datagram for each of its chains and each of a packet's streams. It always gives the whole
width that it is tuned to, and does not say what kind of packet it heard: only the values show that.
"""

from collections import Counter
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Array
from .packets import (
    CLOCK_WRAP_US,
    DAMAGED,
    HEADS,
    NO_CLOCK,
    SPACING_HZ,
    Kind,
    Packets,
    addresses,
    as_complex,
    by_value,
)
from .records import fields_at, layout, rows_in_place
from .tones import HT, HT_PILOTS, LEGACY, channel_hz, sender_turns, without

Chip = Literal["4339", "43455c0", "4358", "4366c0"]
CHIPS: dict[int, Chip] = {0x1: "4339", 0x65: "43455c0", 0x3: "4358", 0xDEAD: "4358", 0x6A: "4366c0"}
FLOATS = {"4358": (8, 5), "4366c0": (11, 6)}  # bits of each magnitude, and of their shared exponent
MAGIC = 0x11
HEAD = layout(
    18,
    magic=(0, "<u2"),
    rssi=(2, "i1"),
    frame=(3, "u1"),
    sender=(4, "6u1"),
    sequence=(10, "<u2"),
    slot=(12, "u1"),
    chanspec=(14, "<u2"),
    chip=(16, "<u2"),
)
DATAGRAM_BYTES = tuple(HEAD.itemsize + 4 * bins for bins in (64, 128, 256))
FRAMES = {0x80: "beacons", 0x08: "data", 0x88: "QoS data", 0x94: "block acknowledgements"}
ONE_PACKET_NS = 20_000_000  # its datagrams are logged within so long
FILLED = 0.02  # a 20 MHz part with less of the strongest part's power holds no signal
SMOOTH = 0.4  # noise is less alike from one bin to the next
SENT = 0.15  # tones with less of their neighbours' power were not sent
PART_BINS = 64
ROWS_IN_CACHE = 256


class Datagrams(NamedTuple):
    data: Array  # bytes
    starts: Array
    sizes: Array
    offsets: Array  # in the stream
    unix_ns: Array


def _floats(words: Array, magnitude_bits: int, exponent_bits: int) -> Array:
    """From the top: sign and magnitude of the real part, the same of the imaginary, a signed exponent."""
    half, values = 1 << exponent_bits - 1, np.empty(words.shape, np.complex64)
    spare, part = 15 - magnitude_bits, (1 << magnitude_bits + 1) - 1 << 15 - magnitude_bits
    for start in range(0, len(words), ROWS_IN_CACHE):
        some, out = words[start : start + ROWS_IN_CACHE], values[start : start + ROWS_IN_CACHE]
        # Each part goes to the top of an int16 of its own, so that NumPy treats both at once.
        both = some >> exponent_bits + magnitude_bits + 1 - spare & part
        both |= some << 16 + spare - exponent_bits & part << 16
        parts = both.view(np.int16)
        signs = parts >> 15
        parts &= 2**15 - 1
        parts ^= signs
        parts -= signs
        out.view(np.float32)[...] = parts
        scales = (some + half & 2 * half - 1) + (127 - half - spare) << 23  # the bits of a float32
        out *= scales.astype("<u8").view("<c8")
    return values.view(np.float32)


def _pairs(words: Array, chip: str) -> tuple[Array, Array]:
    """Of (datagrams, bins); and whether each datagram's spare bits are as the chip leaves them."""
    tones = np.s_[:, 3:28] if words.shape[1] == PART_BINS else np.s_[:, 3:]  # the firmware overwrites others
    if chip in FLOATS:
        magnitude_bits, exponent_bits = FLOATS[chip]
        limit = 1 << 2 * magnitude_bits + 2 + exponent_bits
        return _floats(words, magnitude_bits, exponent_bits), _are_within(words[tones], limit)
    return words.view("<i2"), _are_within(words[tones].view("<i2"), 2**13)


def _are_within(values: Array, limit: int) -> Array:
    """For each row. Nearly always all are, which is quicker to see."""
    if values.max() < limit and (values.dtype.kind == "u" or values.min() >= -limit):
        return np.ones(len(values), bool)
    return (values.max(axis=1) < limit) & (values.min(axis=1) >= -limit)


def _centre(chanspec: int, width_mhz: int) -> int:
    """The middle bin of a packet so wide. Every packet covers the chip's primary 20 MHz."""
    tuned_parts, parts = 1 << (chanspec >> 11 & 7) - 2, width_mhz // 20
    first = (chanspec >> 8 & 7) % tuned_parts // parts * parts
    return (2 * first + parts - tuned_parts) * PART_BINS // 2


def _were_sent(pairs: Array, bins: list[int], beside: list[int]) -> Array:
    """For each packet: whether anything was sent on these bins, as it was on those beside them."""
    values = pairs.view(f"u{2 * pairs.itemsize}")[:, :, [*bins, *beside], 0].copy().view(pairs.dtype)
    weights = np.repeat([1 / len(bins), -SENT / len(beside)], [2 * len(bins), 2 * len(beside)])
    squares = np.square(values.reshape(len(pairs), -1), dtype=np.float32)
    return squares @ np.tile(weights, pairs.shape[1]).astype(np.float32) > 0


def _widths_mhz(pairs: Array, chanspec: int) -> Array:
    """Of each of (packets, antennas, bins, 2), or 0 for a legacy packet.

    A legacy packet has fewer tones. If it is repeated in several 20 MHz parts, the middle of each is empty.
    """
    primary, bins = _centre(chanspec, 20), pairs.shape[2]
    edges, inside = ([primary - tone, primary + tone] for tone in (27, 26))
    if bins == PART_BINS:
        return 20 * _were_sent(pairs, edges, inside)
    by_part = as_complex(pairs.reshape(*pairs.shape[:2], -1, PART_BINS, 2)[..., 16:48, :])
    parts = by_part.view(np.float32)
    power = np.vecdot(parts, parts).T.copy().sum(axis=1)  # (parts, packets)
    alike = np.abs(np.vecdot(by_part[..., 1:], by_part[..., :-1])).T.copy().sum(axis=1)
    filled = (power > FILLED * power.max(axis=0)) & (alike > SMOOTH * power)
    widths_mhz, undecided = np.zeros(len(pairs), int), np.ones(len(pairs), bool)
    for width_mhz in (80, 40)[-(bins // 128) :]:
        reach, centre = (width_mhz - 20) * 8 // 5, _centre(chanspec, width_mhz)
        middles = list(range(centre - reach, centre + reach + 1, PART_BINS))
        if (wide := undecided & filled[[middle // PART_BINS for middle in middles]].all(axis=0)).any():
            beside = [middle + step for middle in middles for step in (-1, 1)]
            widths_mhz = np.where(wide, width_mhz * _were_sent(pairs, middles, beside), widths_mhz)
            undecided &= ~wide
    return widths_mhz + undecided * 20 * _were_sent(pairs, edges, inside) if undecided.any() else widths_mhz


@cache
def _kind(chanspec: int, ht_mhz: int, slots: tuple[int, ...], frame: int | None) -> Kind:
    tuned_mhz, width_mhz = 5 << (chanspec >> 11 & 7), ht_mhz or 20
    bins, chains, streams = tuned_mhz * 16 // 5, *(len({slot >> by & 7 for slot in slots}) for by in (3, 0))
    centre = _centre(chanspec, width_mhz)
    # Of a repeated legacy packet only the primary copy is kept: a Raspberry Pi delays the other by 450 ns.
    name, tones = {0: "legacy", 80: "VHT80"}.get(ht_mhz, f"HT{ht_mhz}"), HT[ht_mhz] if ht_mhz else LEGACY
    if ht_mhz and slots[-1] & 7:  # VHT sends its pilots on one stream, so they do not show each one's channel
        tones = without(tones, HT_PILOTS[width_mhz])
    # The firmware writes its status over three bins.
    tones = without(tones, [tone - centre for tone in ((28,) if tuned_mhz == 20 else (0, 1, 2))])
    centre_hz = (channel_hz(chanspec & 255) or 0) + centre * SPACING_HZ
    heard = "" if frame is None else ", " + FRAMES.get(frame, f"frames of type {frame:#04x}")
    note = f"The chip was tuned to {tuned_mhz} MHz, of which {width_mhz} show the channel of these packets."
    return Kind(
        f"{name} at {centre_hz / 1e6:g} MHz, {chains} x {streams}{heard}",
        width_mhz,
        centre_hz,
        tones,
        tuple((tone + centre) % bins for tone in tones),
        sender_turns(tones, width_mhz),
        chains,
        streams,
        names_rate=False,
        notes=(note,) if width_mhz < tuned_mhz else (),
    )


class NexmonAssembler:
    """Joins each packet's datagrams. The last packet is held until the next begins."""

    def __init__(self, chip: str | None, dropped: Counter[str]) -> None:
        self._chip = chip
        self._dropped = dropped
        self._held: Datagrams | None = None

    def add(self, new: Datagrams, *, last: bool) -> list[Packets]:
        found = new if self._held is None else _joined(self._held, new)
        head = fields_at(found.data, found.starts, HEAD)
        slots = (head["slot"] & 7) << 3 | head["slot"] >> 3 & 7  # chain, then stream: the order of sending
        begins = np.ones(len(head), bool)
        begins[1:] = (slots[1:] <= slots[:-1]) | (np.abs(np.diff(found.unix_ns)) > ONE_PACKET_NS)
        for same in (addresses(head["sender"]), head["sequence"], head["chanspec"], found.sizes):
            begins[1:] |= same[1:] != same[:-1]
        firsts, stop, self._held = np.flatnonzero(begins), len(head), None
        if stop and not last:
            firsts, stop = firsts[:-1], int(firsts[-1])
            self._held = _from(found, stop)
        if not stop:
            return []
        slot_bits = np.add.reduceat(1 << slots[:stop].astype(np.int64), firsts)
        keys = head["chanspec"][firsts] | head["chip"][firsts].astype(int) << 16 | found.sizes[firsts] << 32
        return [
            batch
            for _, alike in by_value(keys)
            for bits, rows in by_value(slot_bits[alike])
            for batch in self._packets(found, head, firsts[alike][rows], bits)
        ]

    def _packets(self, found: Datagrams, head: Array, firsts: Array, slot_bits: int) -> list[Packets]:
        slots, lead = tuple(slot for slot in range(64) if slot_bits >> slot & 1), head.take(firsts)
        chanspec, number, size = int(lead["chanspec"][0]), int(lead["chip"][0]), int(found.sizes[firsts[0]])
        if not (chip := self._chip or CHIPS.get(number)):
            self._dropped[f"from a chip that calls itself {number:#06x}, which --chip must name"] += len(lead)
            return []
        chains, streams = ({slot >> by & 7 for slot in slots} for by in (3, 0))
        bins = (size - HEAD.itemsize) // 4
        fitting = bins == 16 << (chanspec >> 11 & 7) and len(chains) * len(streams) == len(slots)
        if not (fitting and channel_hz(chanspec & 255)):
            self._dropped[DAMAGED] += len(lead)
            return []
        rows = (firsts[:, None] + np.arange(len(slots))).ravel()
        words = rows_in_place(found.data, found.starts[rows] + HEAD.itemsize, 4 * bins).view("<u4")
        pairs, sound = _pairs(words, chip)
        pairs = pairs.reshape(len(lead), len(slots), bins, 2)
        old = (lead["rssi"] == MAGIC) & (lead["frame"] == MAGIC)  # early firmware has neither field
        sound = sound.reshape(len(lead), -1).all(axis=1) & (old | (lead["rssi"] < 0))
        with np.errstate(over="ignore", invalid="ignore"):
            widths_mhz = _widths_mhz(pairs, chanspec)
        self._dropped[DAMAGED] += int(np.sum(~sound))
        heads = np.zeros(len(lead), HEADS)
        heads["offset"], heads["sender"] = found.offsets[firsts], addresses(lead["sender"])
        heads["mark"] = np.einsum("ij->i", words[:: len(slots), 6:26]).astype(int) << 16 | lead["sequence"]
        heads["unix_ns"] = unix_ns = found.unix_ns[firsts]
        heads["clock_us"] = np.where(unix_ns, unix_ns // 1000 % CLOCK_WRAP_US, NO_CLOCK)
        batches: list[Packets] = []
        frames = np.where(old, 1, lead["frame"] & 0xFC).astype(int)
        for key, alike in by_value(np.where(sound, widths_mhz | frames << 8, -1)):
            if key >= 0:
                kind = _kind(chanspec, key & 255, slots, None if key >> 8 == 1 else key >> 8)
                shaped = pairs[alike].reshape(-1, kind.chains, kind.streams, bins, 2)
                power_dbm = None if key >> 8 == 1 else lead["rssi"][alike, None].astype(float)
                batches.append(Packets(kind, heads[alike], shaped, power_dbm))
        return batches


def _from(found: Datagrams, first: int) -> Datagrams:
    """Those from one on, in bytes of their own."""
    starts, sizes = found.starts[first:], found.sizes[first:]
    data = np.concatenate(
        [found.data[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    )
    return Datagrams(data, np.cumsum(sizes) - sizes, sizes, found.offsets[first:], found.unix_ns[first:])


def _joined(earlier: Datagrams, later: Datagrams) -> Datagrams:
    later = later._replace(starts=later.starts + len(earlier.data))
    return Datagrams(*map(np.concatenate, zip(earlier, later, strict=True)))


class NexmonUdpDecoder:
    """Each call of `feed` takes whole datagrams, each after two bytes that give its length."""

    def __init__(self, chip: str | None = None) -> None:
        self.dropped = Counter[str]()
        self._assembler = NexmonAssembler(chip, self.dropped)
        self._offset = 0

    def feed(self, data: bytes) -> list[Packets]:
        at, rows = 0, list[tuple[int, int, int, int]]()
        while at < len(data):
            start, length = at + 2, int.from_bytes(data[at : at + 2])
            at = start + length
            size = length if length in DATAGRAM_BYTES else length - 4  # a Raspberry Pi may add four bytes
            if size in DATAGRAM_BYTES and at <= len(data) and data[start] == data[start + 1] == MAGIC:
                rows.append((start, size, self._offset + start, 0))
            else:
                self.dropped[DAMAGED] += 1
        self._offset += len(data)
        found = Datagrams(np.frombuffer(data, np.uint8), *np.array(rows, int).reshape(-1, 4).T)
        return self._assembler.add(found, last=False)

    def finish(self) -> list[Packets]:
        return self._assembler.add(Datagrams(np.empty(0, np.uint8), *np.empty((4, 0), int)), last=True)
