"""The lines that an ESP32 prints, with Espressif's esp-csi or with Hernandez's ESP32-CSI-Tool.

The header is printed only at boot, and its names vary, so a line's layout is known by its count of fields.
Lines come among log messages, and a serial port loses bytes.
"""

import re
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .packets import CLOCK_WRAP_US, DAMAGED, HEADS, Kind, Packets, as_complex
from .tones import HT, LEGACY, Tones, bonded_centre_hz, channel_hz, copies, sender_turns, without

MAX_LINE_BYTES = 16_384
TAG = b"CSI_DATA"
_RECEPTION = (
    "mac rssi rate sig_mode mcs bandwidth smoothing not_sounding aggregation stbc fec_coding sgi noise_floor "
    "ampdu_cnt channel secondary_channel local_timestamp ant sig_len rx_state"
)
_FIELDS = (  # between the tag and the values
    f"id {_RECEPTION} len first_word",
    f"role {_RECEPTION} real_time_set real_timestamp len",
    "id mac rssi rate noise_floor fft_gain agc_gain channel local_timestamp sig_len rx_state len first_word",
)
_PATTERNS = {
    "mac": r"[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}",
    "role": r"\w+",
    "real_timestamp": r"\d+(?:[.,]\d+)?(?:[eE]\+?\d\d)?",
    "secondary_channel": "[012]",
    "sig_mode": "[013]",
    "bandwidth": "[01]",
    "stbc": "[0-3]",
    "ant": "[01]",
    "first_word": "[01]",
}
_NUMBER = rb"(?:-?[1-9]\d{0,4}+|0)"
_VALUES = re.compile(rb"%s(?:, ?%s)++|(?:%s )++%s?" % (_NUMBER, _NUMBER, _NUMBER, _NUMBER))
# ESP32-CSI-Tool's serial_append_time.py adds the computer's time. Its monitor may add a colour code.
_ENDING = re.compile(rb'"?(?:[,;\t]"?(\d{10}[.,]\d+)"?)?[,;\s]*(?:\x1b\[0m\s*)?')
_BOOT = re.compile(rb"rst:0x|2nd stage bootloader")


@cache
def _head_pattern(separator: bytes, count: int) -> re.Pattern[bytes] | None:
    names = next((names.split() for names in _FIELDS if len(names.split()) == count), None)
    if not names:
        return None
    fields = [f'"?(?P<{name}>{_PATTERNS.get(name, "-?[0-9]{1,10}")})"?' for name in names]
    return re.compile(separator.join(field.encode() for field in ['"?', *fields, '"?']))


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


class _Line(NamedTuple):
    kind: Kind
    head: tuple[int, ...]
    pairs: Array
    rssi_dbm: int


class Esp32Decoder:
    def __init__(self) -> None:
        self.dropped = Counter[str]()
        self._held, self._offset, self._boots = b"", 0, 0

    def feed(self, data: bytes) -> list[Packets]:
        stream, offset = self._held + data, self._offset
        ended = max(stream.rfind(b"\n"), stream.rfind(b"\r")) + 1
        used = max(ended, len(stream) - MAX_LINE_BYTES)
        self._held, self._offset = stream[used:], offset + used
        return self._decode(stream[:ended], offset)

    def finish(self) -> list[Packets]:
        # With no end of line, a time after the values may have lost digits.
        stream, self._held = self._held[: self._held.rfind(b"]") + 1] or self._held, b""
        return self._decode(stream, self._offset)

    def _decode(self, stream: bytes, offset: int) -> list[Packets]:
        found = defaultdict[tuple[int, int], list[_Line]](list)
        for text in stream.splitlines(keepends=True):
            at = text.rfind(TAG)  # a line that was cut runs on into the next
            line = self._line(text[at + len(TAG) :], offset + at) if at >= 0 else None
            if line:
                found[id(line.kind), len(line.pairs)].append(line)
            if at != 0:
                self._boots += bool(_BOOT.search(text))
                self.dropped[DAMAGED] += (
                    text.count(TAG, 0, at) if at > 0 else b"]" in text[-4:] and len(text) > 200
                )
            offset += len(text)
        return [
            Packets(
                lines[0].kind,
                np.array([line.head for line in lines], HEADS),
                as_complex(np.array([line.pairs for line in lines])[..., ::-1]).reshape(len(lines), 1, 1, -1),
                np.array([[line.rssi_dbm] for line in lines], float),
            )
            for lines in found.values()
        ]

    def _line(self, text: bytes, offset: int) -> _Line | None:
        """From what follows the tag."""
        before, _, rest = text.partition(b"[")
        listed, closed, after = rest.partition(b"]")
        separator = before.lstrip(b'"')[:1]
        if separator not in (b",", b";", b"\t"):  # the last word of ESP32-CSI-Tool's header
            return None
        pattern = _head_pattern(separator, before.count(separator) - 1)
        head, ending = pattern and pattern.fullmatch(before), closed and _ENDING.fullmatch(after)
        if not (head and ending and _VALUES.fullmatch(listed)):
            return self._drop(DAMAGED)
        fields, numbers = (
            head.groupdict(),
            np.fromstring(listed, np.int32, sep="," if b"," in listed else " "),
        )
        from_tool, rssi_dbm, clock_us = "role" in fields, int(head["rssi"]), int(head["local_timestamp"])
        # ESP32-CSI-Tool may print only the first 128 values. esp-csi may scale its values beyond a byte.
        counts, limit = ((int(head["len"]), 128), 2**7) if from_tool else ((int(head["len"]),), 2**15)
        sound = len(numbers) in counts and len(numbers) % 2 == 0 and -128 <= rssi_dbm < 20
        if not (sound and -(2**31) <= clock_us < 2**32 and -limit <= numbers.min() and numbers.max() < limit):
            return self._drop(DAMAGED)
        pairs, channel = numbers.reshape(-1, 2), int(head["channel"])
        if "sig_mode" in fields:
            traits = map(int, head.group("secondary_channel", "sig_mode", "bandwidth", "stbc", "ant"))
            kind = _older_kind(len(pairs), channel, *traits)
        else:
            kind = next(
                (kind for kind, empty in _newer_kinds(len(pairs), channel) if not pairs[empty].any()), None
            )
        if kind is None:
            return self._drop("in a layout that csirig does not know")
        unix_s = float((ending[1] or fields.get("real_timestamp", b"0")).replace(b",", b"."))
        unix_ns = round(unix_s * 1e6) * 1000 if 1e9 < unix_s < 9e9 and unix_s % 1 else 0
        sender, clock_us = int(head["mac"].replace(b":", b""), 16), clock_us % CLOCK_WRAP_US
        return _Line(kind, (offset, sender, clock_us, clock_us, unix_ns, self._boots), pairs, rssi_dbm)

    def _drop(self, reason: str) -> None:
        self.dropped[reason] += 1
