"""The controller's side of the station link.

Freshness does not rest on an estimate of the clock. Once the tables have settled we read the station's
clock, and accept only a frame stamped later than that reading: true for any epoch, drift or resolution.
The same readings keep the estimate that turns a frame's stamp into our own time.
"""

from typing import Any, NoReturn

from ...common import clock
from ...common.clock import sleep_until
from ..radio import Frame, StationError, StationFacts, StationLink, StationRestartedError
from .clock import ClockTracker
from .protocol import Measurement, Message, ProtocolError, read_clock, read_facts, read_measurement
from .wire import Wire

_FIRST_READINGS = 8
_LONGEST_TICK_S = 2.5
_FINE_TICK_NS = 10_000  # shorter than any round trip, so a capture never shares a tick with a reading
_MAX_RATE_ERROR = 2  # a clock is refused if it runs this many times too fast or too slowly


class ZmqStation:
    def __init__(self, link: StationLink) -> None:
        self.clock = ClockTracker()
        self.discarded = 0  # frames that were stale or repeated
        self._link = link
        self._wire = Wire(link.endpoint, link.keys)
        self._facts: StationFacts | None = None
        self._boot_id: Any = None
        self._seq: int | None = None
        self._restart = ""

    def connect(self) -> StationFacts:
        self.close()
        self.clock, self._boot_id, self._seq, self._restart = ClockTracker(), None, None, ""
        try:
            facts = read_facts(self._ask({"op": "describe"})[0])
            self._synchronise()
        except StationError as error:
            raise self._named(error) from error
        self._facts = facts
        return facts

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> Frame:
        try:
            if self._restart:
                self._restarted(self._restart)
            if self._facts is None:
                raise StationError("not connected")
            sleep_until(not_before_ns)
            return self._fresh_frame(self._facts, not_before_ns, context)
        except StationError as error:
            raise self._named(error) from error

    def close(self) -> None:
        self._wire.close()
        self._facts = None

    def read_clock(self) -> tuple[int, int]:
        """When we asked, on our clock, and what the station's clock showed."""
        sent_ns = clock.monotonic_ns()
        reply, _ = self._ask({"op": "clock"})
        received_ns = clock.monotonic_ns()
        reading_ns = read_clock(reply)
        if self.clock.reading_ns is not None and reading_ns < self.clock.reading_ns:
            self._restarted(f"its clock fell by {(self.clock.reading_ns - reading_ns) / 1e9:.6f} s")
        self.clock.observe(sent_ns, reading_ns, received_ns)
        return sent_ns, reading_ns

    def _synchronise(self) -> None:
        """Watch the clock tick, and refuse one that does not count nanoseconds."""
        began_ns, first_ns = self.read_clock()
        answered_ns = clock.monotonic_ns()
        for _ in range(_FIRST_READINGS):
            self.read_clock()
        sent_ns, last_ns = self._await_reading(first_ns)
        if self.clock.tick_ns > _FINE_TICK_NS:
            sent_ns, last_ns = self._await_reading(last_ns)
        counted_ns, tick_ns = last_ns - first_ns, self.clock.least_step_ns
        least_ns, most_ns = sent_ns - answered_ns, clock.monotonic_ns() - began_ns + 20_000_000
        if (
            counted_ns + tick_ns < least_ns / _MAX_RATE_ERROR
            or counted_ns - tick_ns > most_ns * _MAX_RATE_ERROR
        ):
            raise ProtocolError(f"its clock counted {counted_ns:,} in {least_ns:,} ns; time_ns must be in ns")

    def _await_reading(self, after_ns: int) -> tuple[int, int]:
        deadline_s = clock.monotonic() + _LONGEST_TICK_S
        while True:
            overdue = clock.monotonic() > deadline_s
            sent_ns, reading_ns = self.read_clock()
            if reading_ns > after_ns:
                return sent_ns, reading_ns
            if overdue:
                raise StationError(f"its clock stands still at {reading_ns}, so no frame can be shown fresh")
            clock.sleep(max(self.clock.tick_ns / 32e9, 1e-4))

    def _fresh_after_ns(self, not_before_ns: int, doubt_ns: int) -> int:
        """The stamp that a fresh frame must pass. Returns once a frame begun from now on would pass it."""
        sent_ns, reading_ns = self.read_clock()
        # If settling ended a while ago, the clock has surely run on since then.
        run_on_ns = (sent_ns - not_before_ns) // _MAX_RATE_ERROR - self.clock.least_step_ns
        threshold_ns = reading_ns - max(run_on_ns, 0) + doubt_ns
        # An honest stamp may itself be early by the doubt.
        if (ahead_ns := threshold_ns + doubt_ns - reading_ns) >= 0:
            sleep_until(clock.monotonic_ns() + ahead_ns + ahead_ns // 500)
            if self.clock.tick_ns > _FINE_TICK_NS:
                self._await_reading(threshold_ns + doubt_ns)
        return threshold_ns

    def _fresh_frame(self, facts: StationFacts, not_before_ns: int, context: Message | None) -> Frame:
        doubt_ns = facts.time_uncertainty_ns or 0
        threshold_ns = self._fresh_after_ns(not_before_ns, doubt_ns)
        request: Message = {"op": "capture", "context": context} if context else {"op": "capture"}
        duration_s = (facts.capture_ns or 0) / 1e9
        deadline_s = clock.monotonic() + self._link.timeout_s + duration_s
        while True:
            got = read_measurement(*self._ask(request, duration_s), facts)
            if self._is_new(got):
                if got.time_ns > threshold_ns:
                    return self._frame(got, not_before_ns, doubt_ns)
                fault = f"began {(threshold_ns - got.time_ns) / 1e6:.3f} ms too early"
            else:
                fault = "repeated the one before it"
                clock.sleep(0.001)  # the next pilot is not there yet
            self.discarded += 1
            if clock.monotonic() > deadline_s:
                raise StationError(
                    f"no fresh frame in {self._link.timeout_s:g} s: the last (seq {got.seq}) {fault}. Check "
                    "that the radio is running, that seq rises, and that capture and clock use one clock"
                )

    def _is_new(self, got: Measurement) -> bool:
        previous, self._seq = self._seq, got.seq
        if previous is not None and got.seq is not None and got.seq < previous:
            self._restarted(f"its seq fell from {previous} to {got.seq}")
        return got.seq != previous

    def _frame(self, got: Measurement, not_before_ns: int, doubt_ns: int) -> Frame:
        began_ns, now_ns = self.clock.to_monotonic_ns(got.time_ns), clock.monotonic_ns()
        # A stamp from another clock, or from the future, would make every frame look fresh.
        if began_ns > now_ns + self.clock.uncertainty_ns + doubt_ns:
            ahead_ns = got.time_ns - self.read_clock()[1]
            if ahead_ns > doubt_ns + self.clock.least_step_ns + 1_000_000:
                raise ProtocolError(
                    f"a frame is stamped {ahead_ns / 1e9:.3f} s in the future; capture and clock "
                    "must use one clock"
                )
            began_ns = self.clock.to_monotonic_ns(got.time_ns)
        return Frame(
            raw=got.raw,
            scale=got.scale,
            seq=got.seq or 0,
            station_time_ns=got.time_ns,
            monotonic_ns=max(min(began_ns, now_ns), not_before_ns),
            gain_db=got.gain_db,
            overload=got.overload,
            locked=got.locked,
            uncertainty_ns=self.clock.uncertainty_ns + doubt_ns,
        )

    def _ask(self, request: Message, extra_s: float = 0) -> tuple[Message, list[memoryview]]:
        reply, payload = self._wire.ask(request, self._link.timeout_s + extra_s)
        boot_id = reply.get("boot_id", self._boot_id)
        if self._boot_id is not None and boot_id != self._boot_id:
            self._restarted("its boot_id changed")
        self._boot_id = boot_id
        if reply.get("error"):  # LabVIEW sends every field of a cluster, so an empty text is no error
            raise StationError(f"{request['op']} failed: {reply['error']!r:.500}")
        return reply, payload

    def _restarted(self, evidence: str) -> NoReturn:
        self._restart = evidence
        raise StationRestartedError(f"it has restarted: {evidence}")

    def _named(self, error: StationError) -> StationError:
        return type(error)(f"station {self._link.endpoint}: {error}")
