"""When a packet was heard, on our clock. No I/O.

A radio pushes its packets through buffers, so one that arrives now may be old. But it stamps each on a clock
of its own, and the packets that arrive soonest after their stamps show how that clock stands to ours.
"""

import math
from dataclasses import dataclass, field

from ...common.wifi.packets import CLOCK_WRAP_US

WINDOW_NS = 500_000_000
WINDOW_PACKETS = 3
STEADY_NS = 15_000_000  # the quickest arrivals differ less than this from one window to the next
JUMP_NS = 100_000_000
MAX_DRIFT = 1e-4
# A serial line that is busy for this share of the time may have a queue that never empties. Beyond it, the
# port is not bound by its baud rate, as a board's own USB is not.
FULL_LINE = (0.8, 1.15)
FULL_WINDOWS = 8  # for which a line that was full still counts as such


@dataclass
class _Window:
    arrived_ns: int
    radio_ns: int
    wire_ns: float
    lags_ns: list[int] = field(default_factory=list[int])


class RadioClock:
    def __init__(self) -> None:
        self.restarts = -1
        self.restart()

    @property
    def line_is_full(self) -> bool:
        return self._full_for > 0

    def restart(self) -> None:
        self.restarts += 1
        self.radio_us: int | None = None  # the latest stamp, counted on past the clock's wrap
        self.late_ns = 0  # the most that the latest packet may have waited
        self._full_for = 0  # windows
        self._lag_ns: int | None = None  # of the quickest; unknown until packets have come steadily
        self._seen_ns = self._silent_ns = 0  # when packets were last that quick; the longest pause since
        self._arrived_ns = 0
        self._window: _Window | None = None
        self._last_lag_ns = math.inf
        self._doubted = False

    def due_ns(self, clock_us: int, arrived_ns: int, wire_ns: float = 0) -> int | None:
        """When this packet would have arrived, had it waited nowhere; never later. None if unknown.

        `wire_ns` is how long all bytes before it kept a serial line busy.
        """
        last_us = clock_us if self.radio_us is None else self.radio_us
        step_us = (clock_us - last_us + CLOCK_WRAP_US // 2) % CLOCK_WRAP_US - CLOCK_WRAP_US // 2
        radio_ns = 1000 * (last_us + step_us)
        lag_ns = arrived_ns - radio_ns
        if 1000 * step_us < -JUMP_NS or (self._lag_ns is not None and lag_ns < self._lag_ns - JUMP_NS):
            if not self._doubted:  # one odd stamp may only have lost a digit
                self._doubted = True
                return None
            self.restart()
            return self.due_ns(clock_us, arrived_ns, wire_ns)
        self.radio_us, self._doubted = last_us + step_us, False
        self._silent_ns = max(self._silent_ns, arrived_ns - self._arrived_ns)
        self._arrived_ns = arrived_ns
        window = self._window = self._window or _Window(arrived_ns, radio_ns, wire_ns)
        window.lags_ns.append(lag_ns)
        if arrived_ns - window.arrived_ns >= WINDOW_NS and len(window.lags_ns) >= WINDOW_PACKETS:
            busy = (wire_ns - window.wire_ns) / max(radio_ns - window.radio_ns, 1)
            self._full_for = FULL_WINDOWS if FULL_LINE[0] < busy < FULL_LINE[1] else self._full_for - 1
            self._learn(sorted(window.lags_ns)[1], arrived_ns)  # the least may be from a damaged stamp
            self._window = None
        if self._lag_ns is None:
            return None
        self.late_ns = max(lag_ns - self._lag_ns, 0) + round(MAX_DRIFT * (arrived_ns - self._seen_ns))
        return arrived_ns - self.late_ns

    def _learn(self, lag_ns: int, now_ns: int) -> None:
        """The lag may fall at once, but rises no faster than clocks drift: a backlog teaches nothing."""
        fall_ns, self._last_lag_ns = self._last_lag_ns - lag_ns, lag_ns
        if self._lag_ns is None:
            if abs(fall_ns) < STEADY_NS and not self.line_is_full:
                self._lag_ns, self._seen_ns, self._silent_ns = lag_ns, now_ns, 0
            return
        drift_ns = round(MAX_DRIFT * (now_ns - self._seen_ns))
        # The clocks may have drifted unseen in a silence, or in a backlog that has just ended.
        unseen_ns = drift_ns if fall_ns > JUMP_NS else MAX_DRIFT * self._silent_ns
        if lag_ns < self._lag_ns + STEADY_NS + unseen_ns:
            self._lag_ns, self._seen_ns, self._silent_ns = min(lag_ns, self._lag_ns + drift_ns), now_ns, 0
