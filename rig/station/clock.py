"""Where a station's clock stands against ours, as an interval that holds the truth.

A reading was taken after we asked and before we heard back, which bounds the offset from both sides.
Bounds are carried forward at the least and the greatest drift that earlier ones allow, and intersected.
So the quickest recent trip in each direction decides, and a slow one does no harm.
"""

import math
import time
from typing import NamedTuple

MAX_DRIFT = 1e-3  # assumed until measured; a crystal is within 1e-4
WANDER = 2e-6  # how far the drift may move within a baseline, as a crystal warms
BASELINE_NS = 30 * 10**9
_OUR_TICK_NS = round(time.get_clock_info("perf_counter").resolution * 1e9)


class _Offset(NamedTuple):
    """The station's clock minus ours. Integers, since an epoch of 1e18 ns does not fit a float."""

    at_ns: int
    low_ns: int
    high_ns: int


class ClockTracker:
    def __init__(self) -> None:
        self.reading_ns: int | None = None
        self.least_step_ns = 0  # no tick is longer than this
        self._common_step_ns = 0
        self._repeated = False
        self._offset = _Offset(0, 0, 0)
        self._anchors: list[_Offset] = []
        self._drift = (-MAX_DRIFT, MAX_DRIFT)

    @property
    def tick_ns(self) -> int:
        """The clock's resolution, as far as it shows."""
        return self.least_step_ns if self._repeated else self._common_step_ns

    @property
    def uncertainty_ns(self) -> int:
        """A bound on the error of `to_monotonic_ns` near the last reading."""
        return (self._offset.high_ns - self._offset.low_ns + self.tick_ns + 1) // 2

    @property
    def drift_ppm(self) -> tuple[float, float]:
        """The least and the most by which the station's clock runs fast."""
        return self._drift[0] * 1e6, self._drift[1] * 1e6

    def to_monotonic_ns(self, station_ns: int) -> int:
        middle_ns = (self._offset.low_ns + self._offset.high_ns) // 2
        ours_ns = station_ns + self.tick_ns // 2 - middle_ns
        return ours_ns - round((ours_ns - self._offset.at_ns) * sum(self._drift) / 2)

    def observe(self, sent_ns: int, reading_ns: int, received_ns: int) -> None:
        tick_ns = self.tick_ns
        self._learn_tick(reading_ns)
        low_ns = reading_ns - received_ns - _OUR_TICK_NS
        seen = _Offset(received_ns, low_ns, reading_ns + self.tick_ns - sent_ns)
        carried = self._carried_to(received_ns)
        both = _Offset(received_ns, max(seen.low_ns, carried.low_ns), min(seen.high_ns, carried.high_ns))
        if self._anchors and both.low_ns <= both.high_ns and self.tick_ns <= tick_ns:
            self._offset = both
            self._learn_drift()
        else:  # the first reading, or the clock was stepped or slewed: the past says nothing
            self._offset, self._anchors, self._drift = seen, [seen], (-MAX_DRIFT, MAX_DRIFT)

    def _learn_tick(self, reading_ns: int) -> None:
        if self.reading_ns is not None:
            if step_ns := reading_ns - self.reading_ns:
                self.least_step_ns = min(self.least_step_ns or step_ns, step_ns)
                self._common_step_ns = math.gcd(self._common_step_ns, step_ns)
            else:
                self._repeated = True
        self.reading_ns = reading_ns

    def _carried_to(self, at_ns: int) -> _Offset:
        then_ns, low_ns, high_ns = self._offset
        slow, fast = self._drift
        span_ns = at_ns - then_ns
        return _Offset(at_ns, low_ns + math.floor(slow * span_ns), high_ns + math.ceil(fast * span_ns))

    def _learn_drift(self) -> None:
        now, anchor = self._offset, self._anchors[0]
        span_ns = max(now.at_ns - anchor.at_ns, 1)
        if span_ns < BASELINE_NS / 100 and now.high_ns - now.low_ns < (anchor.high_ns - anchor.low_ns) / 2:
            self._anchors = [now]  # the first trips are the slowest
            return
        slow = (now.low_ns - anchor.high_ns) / span_ns - WANDER
        fast = (now.high_ns - anchor.low_ns) / span_ns + WANDER
        self._drift = (min(max(slow, -MAX_DRIFT), fast), max(min(fast, MAX_DRIFT), slow))
        if now.at_ns - self._anchors[-1].at_ns > BASELINE_NS:
            self._anchors = [self._anchors[-1], now]
