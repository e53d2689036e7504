"""When tables may move: hours on the lab's wall clock, turned into spans of UTC seconds."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from ...common.errors import InputError
from ...common.times import parse_zone, readings

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_GROUPS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
DAY_MIN = 24 * 60
_TIME = r"(\d{1,2})(?:[:.h]?(\d\d)(?::00)?|h)?\s*(am|pm)?"
_DASH = r"\s*(?:[-\u2010-\u2015]|\bto\b)\s*"
_WINDOW = re.compile(rf"(\D*){_TIME}{_DASH}{_TIME}(\D*)")

Span = tuple[float, float]


@dataclass(frozen=True)
class Window:
    opens_min: int  # after the midnight that begins one of `days`
    closes_min: int  # after the same midnight, so over 24 h for a night
    days: tuple[int, ...]  # Monday is 0

    def __str__(self) -> str:
        names = [DAYS[day][:3] for day in self.days]
        unbroken = len(names) > 2 and self.days[-1] - self.days[0] == len(names) - 1
        days = (
            ""
            if len(names) == len(DAYS)
            else f"{names[0]}-{names[-1]} "
            if unbroken
            else f"{','.join(names)} "
        )
        closes_min = self.closes_min - DAY_MIN if self.closes_min > DAY_MIN else self.closes_min
        return days + "-".join(f"{m // 60:02}:{m % 60:02}" for m in (self.opens_min, closes_min))

    def span_on(self, day: date, zone: ZoneInfo) -> Span:
        """An hour that daylight saving repeats or skips has two readings; take the shorter window."""

        def readings(minutes: int) -> list[float]:
            local = datetime(day.year, day.month, day.day, tzinfo=zone) + timedelta(minutes=minutes)
            return [local.replace(fold=fold).timestamp() for fold in (0, 1)]

        return max(readings(self.opens_min)), min(readings(self.closes_min))


@dataclass(frozen=True)
class Timetable:
    """With no windows, it is always open."""

    windows: tuple[Window, ...]
    zone: ZoneInfo

    def span_at(self, now_s: float) -> Span:
        """The rest of the span that is open at `now_s`, or else the next. Windows that touch are one span."""
        if not self.windows:
            return now_s, math.inf
        spans = sorted(span for span in self._spans_near(now_s) if span[1] > max(now_s, span[0]))
        opens_s, closes_s = spans[0]
        for start_s, end_s in spans[1:]:
            if start_s <= closes_s:
                closes_s = max(closes_s, end_s)
        opens_s = max(opens_s, now_s)
        return opens_s, math.inf if closes_s - opens_s > 8 * 86400 else closes_s

    def _spans_near(self, now_s: float) -> Iterator[Span]:
        today = datetime.fromtimestamp(now_s, self.zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, 16)):
            yield from (
                window.span_on(day, self.zone) for window in self.windows if day.weekday() in window.days
            )

    @property
    def longest_s(self) -> float:
        """Of the spans in a week with no change of the clocks."""
        plain = Timetable(self.windows, ZoneInfo("UTC"))
        spans = (plain.span_at(hour * 3600) for hour in range(8 * 24))
        return max(closes_s - opens_s for opens_s, closes_s in spans)

    def left_s(self, now_s: float) -> float:
        """Until the open span closes; 0 if none is open."""
        opens_s, closes_s = self.span_at(now_s)
        return closes_s - now_s if opens_s <= now_s else 0

    def stamp(self, time_s: float) -> str:
        return f"{datetime.fromtimestamp(time_s, self.zone):%a %d %b %Y %H:%M %Z}"


def parse_window(text: str, days: str = "") -> Window:
    """Reads "22:00-06:00" or "mon-fri 10pm-6am". It opens on its own days, or else on `days`."""
    if len(text) > 200 or not (match := _WINDOW.fullmatch(text.strip().lower())):
        raise InputError(f"--window {text!r}: write it as 22:00-06:00, or with days as 'mon-fri 22:00-06:00'")
    before, *times, after = match.groups("")
    if bool(times[2]) != bool(times[5]):
        raise InputError(f"--window {text!r}: give am or pm for both times, or use the 24-hour clock")
    opens_min, closes_min = _minutes(text, *times[:3]) % DAY_MIN, _minutes(text, *times[3:])
    if opens_min == closes_min:
        raise InputError(f"--window {text!r}: it opens and closes at once; a whole day is 00:00-24:00")
    closes_min += DAY_MIN if closes_min < opens_min else 0
    return Window(opens_min, closes_min, _parse_days(f"{before} {after}".strip() or days.strip() or "daily"))


def _minutes(text: str, hour: str, minute: str, half: str) -> int:
    minutes = (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) * 60 + int(minute or 0)
    if minutes > DAY_MIN or int(minute or 0) > 59 or (half and int(hour) > 12):
        raise InputError(f"--window {text!r}: {hour}:{minute or '00'}{half} is not a time of day")
    return minutes


def _parse_days(text: str) -> tuple[int, ...]:
    def number(name: str) -> int:
        for day, full_name in enumerate(DAYS):
            if len(name) >= 2 and full_name.startswith(name):
                return day
        raise InputError(f"days {text!r}: {name!r} is not a day; write them as mon-fri or sat,sun")

    days: set[int] = set()
    for part in re.split(r"[\s,;]+", re.sub(_DASH, "-", text.lower()).strip(",; ")):
        first, dash, last = DAY_GROUPS.get(part, part).partition("-")
        start, end = number(first), number(last if dash else first)
        days.update((start + offset) % 7 for offset in range((end - start) % 7 + 1))
    return tuple(sorted(days))


def parse_timetable(windows: Sequence[str], days: str = "", zone: str | None = None) -> Timetable:
    windows = windows or (["00:00-24:00"] if days else [])
    return Timetable(tuple(parse_window(text, days) for text in windows), parse_zone(zone))


def parse_start(text: str, zone: ZoneInfo, now_s: float) -> float:
    """A date and time in `zone`, or a time alone for its next occurrence."""
    today = datetime.fromtimestamp(now_s, zone).date()
    for day in (today, today + timedelta(days=1)):
        (reading,) = readings("--start", text, zone, [day])
        if reading.end_ns > now_s * 1e9:
            return reading.start_ns / 1e9
    raise InputError(f"--start {text!r}: that is in the past")
