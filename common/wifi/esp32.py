"""The CSI that an ESP32 prints, with Espressif's esp-csi or with Hernandez's ESP32-CSI-Tool."""

import re
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from ..arrays import Array
from .esp32_lines import MAX_LINE_BYTES, read_lines
from .packets import CLOCK_WRAP_US, DAMAGED, HEADS, Kind, Packets, by_value
from .records import rows_at
from .tones import HT, LEGACY, Tones, bonded_centre_hz, channel_hz, copies, sender_turns, without

BOOT_MESSAGES = (b"rst:0x", b"2nd stage bootloader")
# What sets a line's kind, with the number of values that each may take.
_TRAITS = {"channel": 1000, "secondary_channel": 3, "sig_mode": 4, "bandwidth": 2, "stbc": 4, "ant": 2}


def _kind(name: str, centre_hz: float, width_mhz: int, tones: Tones, bins: list[int], *notes: str) -> Kind:
    name = f"{name} at {centre_hz / 1e6:g} MHz"
    return Kind(name, width_mhz, centre_hz, tones, tuple(bins), sender_turns(tones, width_mhz), notes=notes)


@cache
def _older_kind(
    pairs: int, channel: int, secondary: int, mode: int, wide: int, stbc: int, ant: int
) -> Kind | None:
    """Of the ESP32, S2, S3 and C3. The first 64 pairs are always from the packet's legacy preamble."""
    name = f"HT{20 << wide}{' STBC' * bool(stbc)}" if mode else "legacy"
    name, primary_hz = name + ", second antenna" * ant, channel_hz(channel)
    if not primary_hz or pairs < 64:
        return None
    if pairs == 192 and mode and wide and secondary and not stbc:
        # Both firmwares have the chip merge the two preambles. Tones that only one has are out of line.
        tones, centre_hz = copies(LEGACY, (-32, 32)), primary_hz + (10e6 if secondary == 1 else -10e6)
        return _kind(name, centre_hz, 40, tones, [64 + tone % 128 for tone in tones])
    name = f"preamble of {name}" if mode else name
    if secondary:
        return _kind(name, primary_hz, 20, LEGACY, [32 + tone for tone in LEGACY])
    tones = without(LEGACY, [1])  # the first two pairs are not CSI
    return _kind(name, primary_hz, 20, tones, [tone % 64 for tone in tones])


@cache
def _newer_kinds(pairs: int, channel: int) -> list[tuple[Kind, Array]]:
    """Of the C5 and C6, whose lines do not name the packet: those it may be, each with its empty pairs."""
    width_mhz, primary_hz = {57: 20, 64: 20, 117: 40, 128: 40}.get(pairs), channel_hz(channel)
    if not width_mhz or not primary_hz:
        return []
    centre_hz, notes, tones = bonded_centre_hz(primary_hz, width_mhz), list[str](), HT[width_mhz]
    if width_mhz == 40 and channel <= 14:
        side, centre_hz = ("below", primary_hz - 10e6) if channel > 4 else ("above", primary_hz + 10e6)
        notes.append(f"The second half of the band is taken to lie {side} channel {channel}.")
    orders = [[pairs // 2 + tone for tone in tones], [tone % pairs for tone in tones]]
    return [
        (_kind(f"HT{width_mhz}", centre_hz, width_mhz, tones, bins, *notes), np.setdiff1d(range(pairs), bins))
        for bins in orders
    ]


class Esp32Decoder:
    def __init__(self) -> None:
        self.dropped = Counter[str]()
        self._held, self._offset, self._boots = b"", 0, 0

    def feed(self, data: bytes) -> list[Packets]:
        stream, offset = self._held + data, self._offset
        ended = max(stream.rfind(b"\n"), stream.rfind(b"\r", -MAX_LINE_BYTES)) + 1
        used = max(ended, len(stream) - MAX_LINE_BYTES)
        self._held, self._offset = stream[used:], offset + used
        return self._decode(stream[:ended], offset)

    def finish(self) -> list[Packets]:
        # With no end of line, a time after the values may have lost digits.
        stream, self._held = self._held[: self._held.rfind(b"]") + 1] or self._held, b""
        return self._decode(stream + b"\n", self._offset)

    def _decode(self, stream: bytes, offset: int) -> list[Packets]:
        starts, fields, (numbers, firsts, counts), damaged = read_lines(stream)
        heads, boots = _heads(fields), _boots(stream)
        heads["offset"], heads["boots"] = offset + starts, self._boots + np.searchsorted(boots, starts)
        self._boots += len(boots)
        sound, keys = _are_possible(fields, counts), _layout_keys(fields, counts)
        self.dropped[DAMAGED] += damaged + int(np.sum(~sound))
        parts = defaultdict[tuple[Kind, int], list[tuple[Array, Array]]](list)
        for _, alike in by_value(keys[sound]):
            rows = np.flatnonzero(sound)[alike]
            first, count = rows[0], int(counts[rows[0]])
            values = rows_at(numbers.view(np.uint8), 2 * firsts[rows], 2 * count).view(np.int16)
            left = np.ones(len(rows), bool)
            # Only esp-csi scales its values beyond a byte.
            if fields["from_tool"][first] and (wide := values != values.astype(np.int8)).any():
                left = ~wide.any(axis=1)
            self.dropped[DAMAGED] += int(np.sum(~left))
            traits = [int(fields[name][first]) for name in _TRAITS]
            for kind, empty in _kinds(count // 2, *traits[: None if fields["is_older"][first] else 1]):
                fitting = left & ~values.view(np.uint32)[:, empty].any(axis=1)
                left &= ~fitting
                if fitting.any():
                    parts[kind, count].append((rows[fitting], values if fitting.all() else values[fitting]))
            self.dropped["in a layout that csirig does not know"] += int(left.sum())
        batches = [_packets(kind, each, heads, fields["rssi"]) for (kind, _), each in parts.items()]
        return sorted(batches, key=lambda batch: batch.heads["offset"][0])


def _heads(fields: dict[str, Array]) -> Array:
    heads, seconds, decimals = np.zeros(len(fields["mac"]), HEADS), fields["seconds"], fields["decimals"]
    heads["mark"] = heads["clock_us"] = fields["local_timestamp"] % CLOCK_WRAP_US  # esp-csi prints a sign
    heads["sender"] = fields["mac"]
    heads["rate"] = np.where(fields["sig_mode"], fields["mcs"], fields["rate"])
    # A board's time may never have been set, or have lost its decimals.
    dated = (seconds > 10**9) & (seconds < 9 * 10**9) & (decimals > 0)
    heads["unix_ns"] = (dated * seconds * 10**6 + dated * decimals) * 1000
    return heads


def _are_possible(fields: dict[str, Array], counts: Array) -> Array:
    """Whether a board could have printed each line. `counts` are of its values."""
    clock_us, rssi_dbm = fields["local_timestamp"], fields["rssi"]
    # ESP32-CSI-Tool may print only the first 128 values.
    whole = (counts == fields["len"]) | (counts == 128 * fields["from_tool"])
    possible = whole & (counts > 0) & (counts % 2 == 0)
    possible &= (rssi_dbm >= -128) & (rssi_dbm < 20) & (clock_us >= -(2**31)) & (clock_us < 2**32)
    possible &= (fields["sig_mode"] != 2) & (fields["first_word"] < 2)
    for name, size in _TRAITS.items():
        possible &= fields[name] < size
    return possible


def _layout_keys(fields: dict[str, Array], counts: Array) -> Array:
    """Equal for lines that can be decoded together."""
    keys = (counts * 2 + fields["from_tool"]) * 2 + fields["is_older"]
    for name, size in _TRAITS.items():
        keys = keys * size + fields[name]
    return keys


def _boots(stream: bytes) -> list[int]:
    """Where the board says that it starts. One byte is far quicker to look for than several."""
    present = [re.escape(message) for message in BOOT_MESSAGES if message[-1] in stream]
    return sorted(found.start() for message in present for found in re.finditer(message, stream))


def _kinds(pairs: int, channel: int, *traits: int) -> list[tuple[Kind, Array]]:
    if not traits:
        return _newer_kinds(pairs, channel)
    return [(kind, np.empty(0, int))] if (kind := _older_kind(pairs, channel, *traits)) else []


def _packets(kind: Kind, parts: list[tuple[Array, Array]], heads: Array, rssi_dbm: Array) -> Packets:
    rows, numbers = map(np.concatenate, zip(*parts, strict=True))
    order = rows.argsort() if len(parts) > 1 else slice(None)
    words = numbers[order].view(np.uint32)
    pairs = (words << 16 | words >> 16).view(np.int16)  # the imaginary part is printed first
    power_dbm = rssi_dbm[rows[order], None].astype(float)
    return Packets(kind, heads[rows[order]], pairs.reshape(len(rows), 1, 1, -1, 2), power_dbm)
