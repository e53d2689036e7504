"""The lines that an ESP32 prints, with Espressif's esp-csi or with Hernandez's ESP32-CSI-Tool.

The header is printed only at boot, and its names vary, so a line's layout is known by its count of fields.
Lines come among log messages, and a serial port loses bytes.
"""

import re
from collections import Counter, defaultdict
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array
from .number_lines import read_number_lines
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
    "mac": ":".join(["[0-9a-fA-F][0-9a-fA-F]"] * 6),
    "role": r"\w+",
    "real_timestamp": r"[0-9]++(?:[.,][0-9]++)?(?:[eE]\+?[0-9][0-9])?",
    "secondary_channel": "[012]",
    "sig_mode": "[013]",
    "bandwidth": "[01]",
    "stbc": "[0-3]",
    "ant": "[01]",
    "first_word": "[01]",
}
_TRAITS = ("mac", "len", "channel", "secondary_channel", "sig_mode", "bandwidth", "stbc", "ant")
_VARYING = ("listed", "rssi", "local_timestamp", "logged", "real_timestamp")
_BOOT = re.compile(rb"rst:0x|2nd stage bootloader")
_SEPARATOR = re.compile(rb'"?([,;\t])')


@cache
def _line_pattern(separator: bytes, count: int, loose: bool) -> re.Pattern[bytes] | None:
    """For what follows the tag. Its groups are the same in every layout, and empty if it lacks the field.

    `loose` allows quotes and spaces round the fields, which is slower.
    """
    names = next((names.split() for names in _FIELDS if len(names.split()) == count), None)
    if not names:
        return None
    wanted, quote = (*_TRAITS, "rssi", "local_timestamp", "real_timestamp"), '[ "]*+' * loose
    forms = {name: _PATTERNS.get(name, "-?+[0-9]{1,10}+" if name in wanted else "[-0-9]++") for name in names}
    fields = [f"(?P<{name}>{form})" if name in wanted else form for name, form in forms.items()]
    head = quote + "".join(f"{separator.decode()}{quote}{field}{quote}" for field in fields)
    absent = "".join(f"(?P<{name}>)" for name in wanted if name not in names)
    # ESP32-CSI-Tool's serial_append_time.py adds the computer's time. People add columns of their own.
    ending = r'"?(?:[,;\t]"?(?P<logged>[0-9]{10}[.,][0-9]+)"?)?(?:[,;\t \x1b][^]\r\n]*+)?[\r\n]+'
    return re.compile(rf'{head}{separator.decode()} ?"?\[(?P<listed>[^\]]*+)\]{ending}{absent}'.encode())


def _match(text: bytes) -> re.Match[bytes] | None:
    head, separator = text.partition(b"[")[0], _SEPARATOR.match(text)
    pattern = separator and _line_pattern(
        separator[1], head.count(separator[1]) - 1, head[:-1] != head[:-1].translate(None, b' "')
    )
    return pattern and pattern.match(text)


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


def _unix_ns(text: bytes) -> int:
    """0 for a board's time that was never set, or that has lost its decimals."""
    unix_s = float(text.replace(b",", b"."))
    return round(unix_s * 1e6) * 1000 if 1e9 < unix_s < 9e9 and unix_s % 1 else 0


class Esp32Decoder:
    def __init__(self) -> None:
        self.dropped = Counter[str]()
        self._held, self._offset, self._boots = b"", 0, 0
        self._pattern = re.compile(b"(?!)")  # that of the latest line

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

    def _lines(self, stream: bytes, offset: int) -> tuple[list[re.Match[bytes]], list[int], list[int]]:
        """Those whose fields are sound, their offsets, and the boots before each."""
        lines, offsets, boots = list[re.Match[bytes]](), list[int](), list[int]()
        chatter, *texts = stream.split(TAG)  # a line that was cut runs on into the next
        self._boots += len(_BOOT.findall(chatter))
        offset += len(chatter)
        for text in texts:
            if line := self._pattern.match(text) or _match(text):
                self._pattern = line.re
                lines.append(line)
                offsets.append(offset)
                boots.append(self._boots)
            elif _SEPARATOR.match(text):  # else it was the last word of ESP32-CSI-Tool's header
                self.dropped[DAMAGED] += 1
            if not line or line.end() < len(text):
                self._boots += len(_BOOT.findall(text))
            offset += len(TAG) + len(text)
        return lines, offsets, boots

    def _decode(self, stream: bytes, offset: int) -> list[Packets]:
        lines, offsets, boots = self._lines(stream, offset)
        if not lines:
            return []
        columns = zip(*[line.group(*_VARYING) for line in lines], strict=True)
        lists, rssi, stamps, logged, own_times = columns
        numbers, firsts, counts = read_number_lines(list(map(bytes.rstrip, lists)))
        heads = np.zeros(len(lines), HEADS)
        heads["offset"], heads["boots"] = offsets, boots
        if any(logged) or max(map(len, own_times)) > 11:
            heads["unix_ns"] = [
                _unix_ns(one or other or b"0") for one, other in zip(logged, own_times, strict=True)
            ]
        clock_us, rssi_dbm = np.fromiter(map(int, stamps), int), np.fromiter(map(int, rssi), float)
        heads["mark"] = heads["clock_us"] = clock_us % CLOCK_WRAP_US  # esp-csi prints it with a sign
        counts[(rssi_dbm < -128) | (rssi_dbm >= 20) | (clock_us < -(2**31)) | (clock_us >= 2**32)] = 0
        alike = defaultdict[tuple[int, tuple[bytes, ...]], list[int]](list)
        for row, (count, line) in enumerate(zip(counts.tolist(), lines, strict=True)):
            alike[count, line.group(*_TRAITS)].append(row)
        parts = defaultdict[tuple[Kind, int], list[tuple[Array, Array]]](list)
        for (count, (mac, length, *traits)), listed_rows in alike.items():
            rows, from_tool = np.array(listed_rows), bool(own_times[listed_rows[0]])
            # ESP32-CSI-Tool may print only the first 128 values. esp-csi may scale its values beyond a byte.
            if not count or count % 2 or count not in (int(length), 128 * from_tool):
                self.dropped[DAMAGED] += len(rows)
                continue
            heads["sender"][rows] = int(mac.replace(b":", b""), 16)
            values, limit = sliding_window_view(numbers, count)[firsts[rows]], 2**7 if from_tool else 2**15
            left = (values + limit).view(np.uint32).max(axis=1) < 2 * limit
            self.dropped[DAMAGED] += int(np.sum(~left))
            for kind, empty in _kinds(count // 2, *(int(trait) for trait in traits if trait)):
                fitting = left & ~values.reshape(len(rows), -1, 2)[:, empty].any(axis=(1, 2))
                left &= ~fitting
                if fitting.any():
                    parts[kind, count].append((rows[fitting], values if fitting.all() else values[fitting]))
            self.dropped["in a layout that csirig does not know"] += int(left.sum())
        return [_packets(kind, each, heads, rssi_dbm) for (kind, _), each in parts.items()]


def _kinds(pairs: int, channel: int, *traits: int) -> list[tuple[Kind, Array]]:
    if not traits:
        return _newer_kinds(pairs, channel)
    return [(kind, np.empty(0, int))] if (kind := _older_kind(pairs, channel, *traits)) else []


def _packets(kind: Kind, parts: list[tuple[Array, Array]], heads: Array, rssi_dbm: Array) -> Packets:
    rows, numbers = map(np.concatenate, zip(*parts, strict=True))
    order = rows.argsort() if len(parts) > 1 else slice(None)
    numbers = numbers[order, None, None]
    values = as_complex(numbers).conj()
    values *= 1j  # the imaginary part is printed first
    return Packets(kind, heads[rows[order]], values, rssi_dbm[rows[order], None])
