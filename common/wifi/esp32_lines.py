"""The text that an ESP32 prints, as numbers.

The header is printed only at boot, and its names vary, so a line's layout is known by its count of fields.
Lines come among log messages, and a serial port loses bytes.

A line's *form* is its text without the list of values, and with every digit made 0. A log has few forms. So
only those are parsed, and each shows where its lines have their digits.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .number_lines import NumberLines, read_number_lines
from .records import rows_at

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
    "mac": ":".join(["[0a-fA-F]{2}"] * 6),
    "role": r"\w+",
    "rssi": "-?0{1,3}",
    "local_timestamp": "-?0{1,10}",
    "real_timestamp": r"0++(?:[.,]0++)?(?:[eE]\+?00)?",
    "len": "0{1,4}",
    "channel": "0{1,3}",
    **dict.fromkeys(("secondary_channel", "sig_mode", "bandwidth", "stbc", "ant", "first_word"), "0"),
}
# The fields that are read, each with the most digits that count. The last two are of the time of day.
_DIGITS = (
    {"mac": 12, "rssi": 3, "local_timestamp": 10, "len": 4, "channel": 3, "rate": 2, "mcs": 2}
    | {name: 1 for name, form in _PATTERNS.items() if form == "0"}
    | {"seconds": 10, "decimals": 6}
)
_WEIGHTS = np.zeros((len(_DIGITS), sum(_DIGITS.values())))
_WEIGHTS[np.repeat(np.arange(len(_DIGITS)), list(_DIGITS.values())), np.arange(_WEIGHTS.shape[1])] = [
    (16 if name == "mac" else 10) ** place for name, size in _DIGITS.items() for place in range(size)[::-1]
]
_MARKS = ("is_sound", "is_damaged", "from_tool", "is_older", "rssi_sign", "stamp_sign")  # of a form
_VALUE_OF = bytes(int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else 0 for byte in range(256))
_AS_FORM = bytes.maketrans(b"123456789", b"0" * 9)
_SEPARATOR = re.compile(rb'"?([,;\t])')
_TIME_OF_DAY = re.compile(rb"(0{10})[.,](0{1,6})0*")


class Lines(NamedTuple):
    """Those whose fields are sound."""

    starts: Array  # in the stream
    fields: dict[str, Array]  # 0 where a layout lacks one
    values: NumberLines
    damaged: int  # how many others there were


@cache
def _line_pattern(separator: bytes, count: int) -> re.Pattern[bytes] | None:
    """For a form, after the tag."""
    names = next((names.split() for names in _FIELDS if len(names.split()) == count), None)
    if not names:
        return None
    mark, quote = separator.decode(), '[ "]*+'
    head = "".join(f"{mark}{quote}(?P<{name}>{_PATTERNS.get(name, '[-0]++')}){quote}" for name in names)
    # ESP32-CSI-Tool's serial_append_time.py adds the computer's time. People add columns of their own.
    ending = r'"?(?:[,;\t]"?(?P<logged>0{10}[.,]0+)"?)?(?:[,;\t \x1b][^]\r\n]*+)?[\r\n]'
    return re.compile(rf'{quote}{head}{mark} ?"?\[\]{ending}'.encode())


@lru_cache(1024)
def _parsed(form: bytes) -> Array:
    """Its _MARKS, and then where each of the _DIGITS is. Place 0, a separator, stands for a zero."""
    separator = _SEPARATOR.match(form)  # else the tag was the last word of ESP32-CSI-Tool's header
    pattern = separator and _line_pattern(separator[1], form.partition(b"[")[0].count(separator[1]) - 1)
    if not (line := pattern and pattern.match(form)):
        return np.array([0, bool(separator), *[0] * (len(_MARKS) - 2 + _WEIGHTS.shape[1])])
    texts = line.groupdict()
    places = {name: [n for n in range(*line.span(name)) if form[n] not in b":-"] for name in texts}
    name = "logged" if texts["logged"] or "real_timestamp" not in texts else "real_timestamp"
    if texts[name] and (time := _TIME_OF_DAY.fullmatch(form, *line.span(name))):
        places |= {"seconds": [*range(*time.span(1))], "decimals": [*range(*time.span(2)), *[0] * 6][:6]}
    signs = [-1 if texts[name].startswith(b"-") else 1 for name in ("rssi", "local_timestamp")]
    digits = [n for name, size in _DIGITS.items() for n in [*[0] * size, *places.get(name, ())][-size:]]
    return np.array([1, 0, "role" in texts, "sig_mode" in texts, *signs, *digits])


def _next(places: Array, after: Array, end: int) -> Array:
    return np.append(places, end)[np.searchsorted(places, after)]


def _tags(data: Array) -> Array:
    """Where each begins. Its underscore is quick to find, and rare elsewhere."""
    underscore = TAG.index(b"_")
    starts = np.flatnonzero(data[underscore : max(len(data) - len(TAG) + underscore + 1, 0)] == ord("_"))
    return starts[rows_at(data, starts, len(TAG)).view("u8")[:, 0] == np.frombuffer(TAG, "u8")]


def _value_lists(data: Array, tags: Array) -> tuple[Array, Array]:
    """Where each line's list begins and ends, inside its brackets. A line that was cut has an empty one."""
    opens = _next(np.flatnonzero(data == ord("[")), tags, len(data)) + 1
    closes = _next(np.flatnonzero(data == ord("]")), opens, len(data))
    before_next_tag = closes < np.append(tags, len(data))[1:]
    return np.where(before_next_tag, opens, tags), np.where(before_next_tag, closes, tags)


def _forms(heads: bytes) -> tuple[Array, Array]:
    """Each distinct form, parsed; and which of them each line has."""
    forms = heads.translate(_AS_FORM).split(TAG)[1:]
    numbers = {form: number for number, form in enumerate(set(forms))}
    parsed = np.array([_parsed(form[:MAX_LINE_BYTES]) for form in numbers or [b""]])
    return parsed, np.fromiter(map(numbers.__getitem__, forms), int, len(forms))


def _numbers(heads: bytes, places: Array) -> dict[str, Array]:
    """By field, without signs. `places` are (lines, digits)."""
    digits = np.frombuffer(heads, np.uint8).take(places).tobytes().translate(_VALUE_OF)
    numbers = _WEIGHTS @ np.frombuffer(digits, np.uint8).reshape(places.shape).T.astype(float)
    return dict(zip(_DIGITS, numbers.astype(int), strict=True))


def read_lines(stream: bytes) -> Lines:
    """Of whole lines. One that was cut runs on into the next."""
    data = np.frombuffer(stream, np.uint8)
    tags = _tags(data)
    opens, closes = _value_lists(data, tags)
    outside_lists = zip([0, *closes.tolist()], [*opens.tolist(), len(stream)], strict=True)
    heads = b"".join([stream[start:stop] for start, stop in outside_lists])
    left_out_before = np.cumsum(closes - opens) - (closes - opens)

    parsed, form_of = _forms(heads)
    marks = dict(zip(_MARKS, parsed.T[: len(_MARKS)].take(form_of, axis=1), strict=True))
    sound, damaged = marks["is_sound"] > 0, int(marks["is_damaged"].sum())
    places = parsed[:, len(_MARKS) :].take(form_of[sound], axis=0)
    places += (tags + len(TAG) - left_out_before)[sound, None]
    fields = _numbers(heads, places) | {name: marks[name][sound] for name in marks}
    fields["rssi"] *= fields["rssi_sign"]
    fields["local_timestamp"] *= fields["stamp_sign"]

    opens, closes = opens[sound], closes[sound]
    closes -= data[closes - 1] == ord(" ")  # as ESP32-CSI-Tool ends its list
    lists = [stream[start:stop] for start, stop in zip(opens.tolist(), closes.tolist(), strict=True)]
    return Lines(tags[sound], fields, read_number_lines(lists), damaged)
