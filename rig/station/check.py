"""Test anyone's station against the protocol, and measure its latency and its clock."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...common import clock
from ..radio import Frame, StationError, StationFacts, StationLink
from .client import ZmqStation
from .protocol import Message, read_clock
from .wire import Wire

Verdict = Literal["ok", "note", "FAIL"]


@dataclass
class StationCheck:
    endpoint: str
    findings: list[dict[str, str]] = field(default_factory=list[dict[str, str]])
    figures: dict[str, Any] = field(default_factory=dict[str, Any])

    @property
    def passed(self) -> bool:
        return all(finding["verdict"] != "FAIL" for finding in self.findings)

    def add(self, verdict: Verdict, subject: str, text: str) -> None:
        self.findings.append({"verdict": verdict, "subject": subject, "text": text})

    def text(self) -> str:
        lines = ["{verdict:<5} {subject:<9} {text}".format(**finding) for finding in self.findings]
        ending = "follows the protocol" if self.passed else "cannot be used yet; see docs/station-protocol.md"
        return "\n".join([*lines, f"{self.endpoint} {ending}"])


def check_station(link: StationLink, captures: int = 20, clock_s: float = 2.0) -> StationCheck:
    check, subject = StationCheck(link.endpoint), "describe"
    with closing(ZmqStation(link)) as station:
        try:
            facts = station.connect()
            _note_facts(check, facts)
            subject = "clock"
            _time_clock(check, station, clock_s)
            subject = "capture"
            _time_captures(check, station, captures)
            subject = "requests"
            _try_odd_requests(check, link)
        except StationError as error:
            check.add("FAIL", subject, str(error))
    return check


def _note_facts(check: StationCheck, facts: StationFacts) -> None:
    users, antennas, subcarriers = facts.shape
    low_hz, high_hz = facts.frequencies_hz.min(), facts.frequencies_hz.max()
    check.figures |= {
        "users": users,
        "antennas": antennas,
        "subcarriers": subcarriers,
        "source": facts.source,
    }
    check.add(
        "ok",
        "describe",
        f"{users} users x {antennas} antennas x {subcarriers} subcarriers, "
        f"{low_hz / 1e6:.3f} to {high_hz / 1e6:.3f} MHz, {facts.source}",
    )
    if facts.capture_ns is None or facts.time_uncertainty_ns is None:
        check.add(
            "note", "describe", "without capture_ns and time_uncertainty_ns, tables can step but not fly"
        )


def _time_clock(check: StationCheck, station: ZmqStation, duration_s: float) -> None:
    trips_ms: list[float] = []
    end_s = clock.monotonic() + duration_s
    while len(trips_ms) < 5 or clock.monotonic() < end_s:
        sent_ns, _ = station.read_clock()
        trips_ms.append((clock.monotonic_ns() - sent_ns) / 1e6)
        clock.sleep(0.002)
    tracker, trip_ms = station.clock, float(np.median(trips_ms))
    slow, fast = tracker.drift_ppm
    check.figures |= {
        "round_trip_ms": trip_ms,
        "clock_tick_ns": tracker.tick_ns,
        "clock_uncertainty_ms": tracker.uncertainty_ns / 1e6,
        "drift_ppm": (slow + fast) / 2,
        "drift_uncertainty_ppm": (fast - slow) / 2,
    }
    check.add(
        "ok",
        "clock",
        f"round trip {trip_ms:.3f} ms; offset known to {tracker.uncertainty_ns / 1e6:.3f} ms; "
        f"drift {(slow + fast) / 2:+.0f} +/- {(fast - slow) / 2:.0f} ppm",
    )
    if tracker.tick_ns > 1_000_000:
        check.add(
            "note", "clock", f"it ticks every {tracker.tick_ns / 1e6:.3g} ms; each capture waits for a tick"
        )


def _time_captures(check: StationCheck, station: ZmqStation, count: int) -> None:
    delays_ms: list[float] = []
    latencies_ms: list[float] = []
    faults: set[tuple[Verdict, str]] = set()
    previous: Frame | None = None
    for _ in range(count):
        asked_ns = clock.monotonic_ns()
        frame = station.capture(asked_ns, {"probe": True})
        latencies_ms.append((clock.monotonic_ns() - asked_ns) / 1e6)
        delays_ms.append((frame.monotonic_ns - asked_ns) / 1e6)
        faults |= _faults(frame, previous)
        previous = frame
    latency_ms, delay_ms = float(np.median(latencies_ms)), float(np.median(delays_ms))
    check.figures |= {
        "capture_ms": latency_ms,
        "slowest_capture_ms": max(latencies_ms),
        "start_delay_ms": delay_ms,
        "discarded_frames": station.discarded,
    }
    check.add(
        "ok",
        "capture",
        f"{count} fresh frames; each begins {delay_ms:.3f} ms after it is wanted and is here in "
        f"{latency_ms:.3f} ms (slowest {max(latencies_ms):.3f} ms)",
    )
    if station.discarded:
        check.add(
            "note", "capture", f"{station.discarded} frames were stale or repeated, and were asked again"
        )
    for verdict, text in sorted(faults):
        check.add(verdict, "CSI", text)


def _faults(frame: Frame, previous: Frame | None) -> set[tuple[Verdict, str]]:
    silent = np.flatnonzero(~frame.raw.any(axis=(1, 2, 3)))
    frozen = previous is not None and np.array_equal(frame.raw, previous.raw)
    tests: list[tuple[bool, Verdict, str]] = [
        (not np.isfinite(frame.raw).all(), "FAIL", "not all numbers are finite; is it little-endian?"),
        (len(silent) == len(frame.raw), "FAIL", "all zeros"),
        (0 < len(silent) < len(frame.raw), "note", f"all zeros for users {silent.tolist()}"),
        (frozen, "note", "two frames were equal bit for bit; from a live radio, a campaign refuses that"),
        (frame.overload, "note", "the station reports overload; lower the gain"),
        (not frame.locked, "note", "the station reports that it is not locked"),
    ]
    return {(verdict, text) for found, verdict, text in tests if found}


def _try_odd_requests(check: StationCheck, link: StationLink) -> None:
    with closing(Wire(link.endpoint, link.keys)) as wire:

        def ask(request: Message) -> Message:
            return wire.ask(request, link.timeout_s)[0]

        if ask({"op": "clock", "later_field": {"id": 0}}).get("error"):
            raise StationError("an unknown field was refused; it must be ignored")
        if not ask({"op": "no-such-op"}).get("error"):
            raise StationError("an unknown op must be answered with an `error` text")
        read_clock(ask({"op": "clock"}))
    check.add(
        "ok", "requests", "an unknown field is ignored, an unknown op gets an error, and serving goes on"
    )
