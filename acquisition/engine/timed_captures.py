"""Captures that are due at a set moment: a crossing in flight, or a walk-through's slot.

A station begins a capture some time after it is asked. That time is its lead, and so early it must be asked.
"""

import gc
import math
import sys
from collections import deque
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...rig.radio import Frame, StationError, StationRestartedError
from .events import Event
from .instrument import Instrument

SWITCH_S = 0.0001
LEADS_REMEMBERED = 31


@dataclass(frozen=True)
class StationPace:
    lead_s: float  # from asking for a capture to its start
    jitter_s: float  # by how much that varies either way
    exchange_s: float  # from asking to having the frame, for most captures


class TimedCaptures:
    def __init__(
        self, instrument: Instrument, report: Callable[[Event, str], None] = lambda kind, message: None
    ) -> None:
        self._instrument, self._report = instrument, report
        self._leads_s = deque[float](maxlen=LEADS_REMEMBERED)
        self._exchanges_s = deque[float](maxlen=LEADS_REMEMBERED)
        self._failing = False
        self.failures = 0

    @property
    def lead_s(self) -> float:
        """As the latest captures show it."""
        return median_low(self._leads_s or [0.0])

    @property
    def exchange_s(self) -> float:
        """Likewise, from asking to having the frame."""
        return median_low(self._exchanges_s or [math.inf])

    def measure_pace(self, probes: int) -> StationPace:
        leads_s, exchanges_s = self._instrument.time_station(probes)
        self._leads_s = deque(leads_s.tolist(), LEADS_REMEMBERED)
        self._exchanges_s = deque(exchanges_s.tolist(), LEADS_REMEMBERED)
        soon_s, late_s = np.quantile(leads_s, [0.1, 0.8]).tolist()
        return StationPace(self.lead_s, (late_s - soon_s) / 1.4, float(np.quantile(exchanges_s, 0.8)))

    @contextmanager
    def on_time(self, most_late_s: float) -> Generator[None]:
        """Of several stations, one that is later than usual by this much is left out, and not waited for."""
        if group := self._instrument.hardware.group:
            group.most_late_s = most_late_s
        try:
            yield
        finally:
            if group:
                group.most_late_s = None

    def capture(self, ask_ns: int, context: dict[str, Any] | None = None) -> tuple[Frame, Array] | None:
        """None if the station fails: the moment has passed, and the next must not wait for a recovery."""
        asked_ns = max(ask_ns, clock.monotonic_ns())
        try:
            frame, csi = self._instrument.capture(ask_ns, context)
        except StationRestartedError:
            raise  # its antennas' phases are new
        except StationError as error:
            if not self._failing:
                self._report(Event.STATION_FAULT, str(error))
            self._failing, self.failures = True, self.failures + 1
            return None
        self._failing = False
        self._leads_s.append((frame.monotonic_ns - asked_ns) / 1e9)
        self._exchanges_s.append((clock.monotonic_ns() - asked_ns) / 1e9)
        return frame, csi


@contextmanager
def punctual() -> Generator[None]:
    """Keeps the interpreter free: a store's thread may hold it for 5 ms, and garbage collection for 40."""
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_s)
