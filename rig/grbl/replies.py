"""What a board says, parsed without I/O. A line that is not exactly a known reply is Noise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...common.arrays import Place

MAX_LINE_BYTES = 512
BOARD_AXES = "XYZABC"  # in the order of a report, of the bits of a mask, and of $100 to $105


@dataclass(frozen=True, slots=True)
class Answer:
    """`ok` (error 0) or `error:N`: one for each line sent."""

    error: int = 0


@dataclass(frozen=True, slots=True)
class Alarm:
    code: int


@dataclass(frozen=True, slots=True)
class Banner:
    """The board has just started, or been reset."""

    text: str


@dataclass(slots=True)
class Status:
    """A report, cut to the axes of one table. Nothing in it says whether its lengths are mm or inches."""

    state: str
    substate: int | None
    position: Place
    in_work_frame: bool
    work_offset: Place | None
    pins: str
    size_bytes: int

    def machine_position(self, work_offset: Place) -> Place:
        if not self.in_work_frame:
            return self.position
        return tuple(at + offset for at, offset in zip(self.position, work_offset, strict=True))


@dataclass(frozen=True, slots=True)
class Info:
    """`$key=value`, `[key:value]`, or the echo of a startup line, whose key is ">"."""

    key: str
    value: str


@dataclass(frozen=True, slots=True)
class Noise:
    text: str


Reply = Answer | Alarm | Banner | Status | Info | Noise
OK = Answer()

_NUMBER = r"-?\d{1,7}\.\d{3,6}"
_AXES = rf"({_NUMBER}(?:,{_NUMBER})+)"
_STATES = "Idle|Run|Hold|Home|Alarm|Jog|Door|Check|Sleep|Tool|Starting"
_STATUS = re.compile(rf"<({_STATES})(?::(\d+))?\|([MW])Pos:{_AXES}((?:\|[^|<>]+)*)>")
_WORK_OFFSET = re.compile(rf"\|WCO:{_AXES}(?:\||$)")
_PINS = re.compile(r"\|Pn:([^|]*)")
_CODE = re.compile(r"(error|ALARM):([1-9]\d{0,2})")
# A board that starts in mid-reply, or prints its bootloader's chatter first, puts junk before these two.
_BANNER = re.compile(r"Grbl(?:HAL)? \d.*")
_ALARM = re.compile(r"ALARM:([1-9]\d{0,2})$")
_INFO = re.compile(r"(\$\w+)=([ -~]*)|\[([\w.' ]+):([ -~]*)\]|(>)([ -~]*:(?:ok|error:\d+))")


def _lengths(text: str, columns: Sequence[int]) -> Place | None:
    numbers = text.split(",")
    return tuple([float(numbers[column]) for column in columns]) if max(columns) < len(numbers) else None


def _status(match: re.Match[str], columns: Sequence[int]) -> Status | Noise:
    state, substate, frame, lengths, fields = match.groups()
    position, work_offset, pins = _lengths(lengths, columns), None, ""
    if "WCO" in fields and (found := _WORK_OFFSET.search(fields)):
        work_offset = _lengths(found[1], columns)
    if not position or ("WCO" in fields and not work_offset):
        return Noise(match.string)
    if "Pn" in fields and (found := _PINS.search(fields)):
        pins = found[1]
    level = int(substate) if substate else None
    return Status(state, level, position, frame == "W", work_offset, pins, match.end() + 2)


def parse_line(line: str, columns: Sequence[int] = (0, 1)) -> Reply:
    """`columns` are the board's axes to keep of a report, as places in BOARD_AXES."""
    if line == "ok":
        return OK
    if match := _STATUS.fullmatch(line):
        return _status(match, columns)
    if match := _CODE.fullmatch(line):
        return Answer(int(match[2])) if match[1] == "error" else Alarm(int(match[2]))
    if match := _INFO.fullmatch(line):
        return Info(*(part for part in match.groups() if part is not None))
    if match := _BANNER.search(line):
        return Banner(match[0])
    if match := _ALARM.search(line):
        return Alarm(int(match[1]))
    return Noise(line)


class ReplyParser:
    """Bytes in, replies out, however the bytes are cut."""

    def __init__(self) -> None:
        self.columns: Sequence[int] = (0, 1)  # every board reports these
        self._unfinished = ""

    def feed(self, data: bytes) -> list[Reply]:
        *lines, rest = (self._unfinished + data.decode("latin-1")).replace("\r", "\n").split("\n")
        self._unfinished = rest[: MAX_LINE_BYTES + 1]
        return [
            parse_line(line, self.columns) if len(line) <= MAX_LINE_BYTES else Noise(line[:MAX_LINE_BYTES])
            for line in lines
            if line
        ]
