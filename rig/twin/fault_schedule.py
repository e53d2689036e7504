"""Which faults are due, and which are in force."""

import math
from dataclasses import dataclass
from typing import Any

from .faults import RADIO_FAULTS, Fault


@dataclass(frozen=True)
class Spell:
    """A fault of the radio or the room, while it lasts."""

    kind: str
    parameters: Any
    user: int
    began_s: float
    until_s: float
    until_capture: float


class FaultSchedule:
    def __init__(self) -> None:
        self._by_capture: list[Fault] = []
        self._by_time: list[Fault] = []
        self._spells: list[Spell] = []

    def add(self, fault: Fault) -> None:
        if fault.at_capture is None:
            self._by_time = sorted([*self._by_time, fault], key=lambda waiting: waiting.at_s or 0)
        else:
            self._by_capture = sorted([*self._by_capture, fault], key=lambda waiting: waiting.at_capture or 0)

    def take_due(self, time_s: float, capture: int = -1) -> list[Fault]:
        due: list[Fault] = []
        while self._by_time and (self._by_time[0].at_s or 0) <= time_s:
            due.append(self._by_time.pop(0))
        while self._by_capture and (self._by_capture[0].at_capture or 0) <= capture:
            due.append(self._by_capture.pop(0))
        return due

    def begin(self, fault: Fault, user: int, time_s: float, capture: int) -> Spell:
        """With two durations, the first to run out ends it."""
        seconds, captures = fault.duration_s, fault.duration_captures
        if seconds is None and captures is None:
            seconds = RADIO_FAULTS[fault.kind][1]
            captures = 1 if seconds is None else None
        until_s = math.inf if seconds is None else time_s + seconds
        until_capture = capture + (captures or math.inf)
        self._spells.append(Spell(fault.kind, fault.radio_parameters(), user, time_s, until_s, until_capture))
        return self._spells[-1]

    def in_force(self, time_s: float, capture: int) -> list[Spell]:
        self._spells = [s for s in self._spells if time_s < s.until_s and capture < s.until_capture]
        return self._spells

    def end(self, kind: str | None) -> None:
        self._spells = [spell for spell in self._spells if kind not in (None, spell.kind)]
