"""Several stations in one band as one: all are asked at once, and their antennas are joined in order.

A station that fails is *away*. The others go on, its antennas hold NaN, and it is asked in the background
until it answers again. It is used again only when the caller takes it back, as it must first be checked.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np

from ...common import clock
from ..radio import Frame, Station, StationError, StationFacts, StationLink, StationRestartedError
from .protocol import read_clock_groups

PROBE = {"probe": True}  # uses up no frame of a replay
SAME_TONE = 1e-7  # of its frequency, which allows for float32
QUICK_S = 0.5  # a capture that fails so soon is tried once more
PROBE_EVERY_S = 0.5
# A station that fails again within STEADY_S of being taken back stays away for longer each time.
STEADY_S, FIRST_REST_S, LONGEST_REST_S = 600, 10, 1800


class Member:
    """One station. All calls to it are made by one thread of its own."""

    def __init__(self, name: str, link: StationLink, station: Station) -> None:
        self.name, self.link, self.station = name, link, station
        self.facts: StationFacts  # once connected
        self.away = ""  # why, if it is
        self.restarted = False  # since it was last in use
        self.job: Future[Any] | None = None
        self.thread = ThreadPoolExecutor(1, f"station-{name}")
        self.exchanges_s = deque[float](maxlen=15)
        self._taken_back_s, self._rest_s, self._rest_ends_s, self._probed_s = -np.inf, 0.0, 0.0, 0.0
        self._answers = self._described = False

    def describe(self) -> StationFacts:
        facts = self.station.connect()
        given = self.link.clock_groups
        groups = facts.clock_groups if given is None else read_clock_groups(given, facts.antennas)
        return replace(facts, clock_groups=groups or (tuple(range(facts.antennas)),))

    def capture(self, not_before_ns: int, context: dict[str, Any] | None) -> Frame:
        began_s = max(not_before_ns / 1e9, clock.monotonic())
        try:
            frame = self._locked_frame(not_before_ns, context)
        except StationError as error:
            if isinstance(error, StationRestartedError) or clock.monotonic() - began_s > QUICK_S:
                raise
            frame = self._locked_frame(not_before_ns, context)
        self.exchanges_s.append(clock.monotonic() - began_s)
        return frame

    def leave(self, reason: str, least_rest_s: float = 0) -> None:
        now_s = clock.monotonic()
        again = now_s - self._taken_back_s < STEADY_S
        self._rest_s = min(max(2 * self._rest_s, FIRST_REST_S) * again, LONGEST_REST_S)
        self._rest_s = max(self._rest_s, least_rest_s)
        self.away, self._answers, self._rest_ends_s = reason, False, now_s + self._rest_s
        self._described = not self.restarted

    def is_back(self, *, rested: bool) -> bool:
        """Of one that is away. Never waits."""
        if self.job and self.job.done():
            job, self.job = self.job, None
            try:
                self._answers = job.result() is True  # else it is a capture that came too late
            except StationError as error:
                self.away = str(error)
                if isinstance(error, StationRestartedError):
                    self.restarted, self._described = True, False
        if not (self._answers or self.job) and clock.monotonic() > self._probed_s + PROBE_EVERY_S:
            self._probed_s, self.job = clock.monotonic(), self.thread.submit(self._probe)
        return self._answers and (not rested or clock.monotonic() >= self._rest_ends_s)

    def rejoin(self) -> None:
        self.away, self.restarted, self._taken_back_s = "", False, clock.monotonic()

    def _locked_frame(self, not_before_ns: int, context: dict[str, Any] | None) -> Frame:
        frame = self.station.capture(not_before_ns, context)
        if not frame.locked:
            raise StationError("it reports that it is not locked")
        return frame

    def _probe(self) -> bool:
        if not self._described:
            if (facts := self.describe()).differs_from(self.facts):
                raise StationError("it restarted with other users, antennas, clocks, tones or source")
            self.facts, self._described = facts, True
        self._locked_frame(0, PROBE)
        return True


class StationGroup:
    """A `Station`. Its `capture` fails only if no station gives a frame."""

    def __init__(self, stations: Mapping[str, tuple[StationLink, Station]]) -> None:
        self.members = [Member(name, *each) for name, each in stations.items()]
        self.returns = 0  # how often a station has been taken back
        self.on_leaving: Callable[[Member], None] = lambda member: None
        # While captures are due at set moments: by how much a station may be later than usual. One that is
        # later, or fails, is then missing from that frame alone.
        self.most_late_s: float | None = None

    @property
    def missing(self) -> int:
        """A bit for each station that is away."""
        return sum(1 << index for index, member in enumerate(self.members) if member.away)

    def connect(self) -> StationFacts:
        """Every station must answer, and they must be alike enough to be joined."""
        jobs = [member.thread.submit(member.describe) for member in self.members]
        for member, job in zip(self.members, jobs, strict=True):
            try:
                member.facts = job.result()
            except StationError as error:
                raise StationError(f"{member.name}: {error}") from error
            member.away, member.restarted, member.job = "", False, None
            if difference := _misfit(self.members[0], member):
                raise StationError(difference)
        return self.facts

    @property
    def facts(self) -> StationFacts:
        each = [member.facts for member in self.members]
        users, firsts = min(facts.users for facts in each), np.cumsum([0, *(f.antennas for f in each)])
        settings: dict[str, Any] = {"stations": {m.name: m.facts.settings for m in self.members}}
        if changes := [change for facts in each for change in np.ravel(facts.settings.get("changes", []))]:
            settings["changes"] = list(dict.fromkeys(map(str, changes)))
        return replace(
            each[0],
            users=users,
            antennas=int(firsts[-1]),
            frequencies_hz=each[0].frequencies_hz[:users],
            capture_ns=_longest([facts.capture_ns for facts in each]),
            time_uncertainty_ns=_longest([facts.time_uncertainty_ns for facts in each]),
            settings=settings,
            antenna_step_deg=max(facts.antenna_step_deg for facts in each),
            clock_groups=tuple(
                tuple(first + antenna for antenna in group)
                for first, facts in zip(firsts.tolist(), each, strict=False)
                for group in facts.clock_groups
            ),
        )

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> Frame:
        self.returning()
        for member in self.members:  # a frame that came too late, or whose wait was interrupted, is dropped
            if member.job and not member.away:
                self._collect(member, None if self.most_late_s is None else 0)
        asked = [member for member in self.members if not (member.away or member.job)]
        began_s = max(not_before_ns / 1e9, clock.monotonic())
        for member in asked:
            member.job = member.thread.submit(member.capture, not_before_ns, context)
        frames = {member: self._collect(member, self._patience_s(member, began_s)) for member in asked}
        for member in asked:
            if member.job and not any(frames.values()):
                frames[member] = self._collect(member, None)
        if not (began_ns := [frame.monotonic_ns for frame in frames.values() if frame]):
            causes = (f"{each.name}: {each.away or 'no frame in time'}" for each in self.members)
            raise StationError(f"no station gave a frame ({'; '.join(causes)})")
        last_ns = np.inf if self.most_late_s is None else min(began_ns) + self.most_late_s * 1e9
        on_time = {
            member: frame for member, frame in frames.items() if frame and frame.monotonic_ns <= last_ns
        }
        return self.join([on_time.get(member) for member in self.members])

    def join(self, parts: Sequence[Frame | None]) -> Frame:
        """Its stamp and its count are those of the first station that is there."""
        there = [part for part in parts if part]
        users, sizes = min(m.facts.users for m in self.members), [m.facts.antennas for m in self.members]
        as_given = len(there) == len(parts) and len({(part.raw.dtype, part.scale) for part in there}) == 1
        raws, gains_db = list[Any](), list[Any]()
        for part, size in zip(parts, sizes, strict=True):
            if not part:
                raws.append(np.full((users, size, *there[0].raw.shape[2:]), np.nan, np.float32))
            else:
                raws.append(part.raw[:users] if as_given else part.raw[:users] * np.float32(part.scale))
            gains_db.append(part.gain_db if part and part.gain_db is not None else np.full(size, np.nan))
        first_ns = there[0].monotonic_ns
        return replace(
            there[0],
            raw=np.concatenate(raws, axis=1),
            scale=there[0].scale if as_given else 1.0,
            gain_db=np.concatenate(gains_db) if any(part.gain_db is not None for part in there) else None,
            overload=any(part.overload for part in there),
            uncertainty_ns=max(part.uncertainty_ns + abs(part.monotonic_ns - first_ns) for part in there),
            parts=tuple(parts),
            missing_antennas=None if all(parts) else np.repeat([not part for part in parts], sizes),
        )

    def set_aside(self, member: Member, reason: str, least_rest_s: float = 0) -> None:
        member.leave(reason, least_rest_s)
        self.on_leaving(member)

    def returning(self, *, rested: bool = True) -> list[Member]:
        """Those that are away, and answer again. Without `rested`, also those that have failed often."""
        return [member for member in self.members if member.away and member.is_back(rested=rested)]

    def take_back(self, member: Member) -> None:
        member.rejoin()
        self.returns += 1

    def close(self) -> None:
        jobs = [member.thread.submit(member.station.close) for member in self.members]
        for member in self.members:
            member.thread.shutdown()
        for job in jobs:
            job.result()

    def _patience_s(self, member: Member, began_s: float) -> float | None:
        if self.most_late_s is None or not member.exchanges_s:
            return None
        return max(began_s + median_low(member.exchanges_s.copy()) + self.most_late_s - clock.monotonic(), 0)

    def _collect(self, member: Member, patience_s: float | None) -> Frame | None:
        """Leaves `member.job` as it is if that has not ended by then."""
        assert member.job
        with suppress(TimeoutError):
            member.job.exception(patience_s)
        if not member.job.done():
            return None
        job, member.job = member.job, None
        try:
            return job.result()
        except StationError as error:
            member.restarted = isinstance(error, StationRestartedError)
            if member.restarted or self.most_late_s is None:
                self.set_aside(member, str(error))
            return None


def _longest(times_ns: list[int | None]) -> int | None:
    return max((each for each in times_ns if each is not None), default=None)


def _misfit(first: Member, other: Member) -> str:
    """Why two stations cannot be one dataset, if they cannot."""
    ours, theirs, both = first.facts, other.facts, f"{first.name} and {other.name}"
    users = min(ours.users, theirs.users)
    tones_hz = ours.frequencies_hz[:users], theirs.frequencies_hz[:users]
    if tones_hz[0].shape != tones_hz[1].shape or not np.allclose(*tones_hz, rtol=SAME_TONE, atol=0):
        bands = [f"{hz.shape[1]} from {hz.min() / 1e6:.9g} to {hz.max() / 1e6:.9g} MHz" for hz in tones_hz]
        return (
            f"{both} measure different tones ({bands[0]}, and {bands[1]}). Set them alike, "
            "or record each as a campaign of its own"
        )
    if ours.has_phase != theirs.has_phase:
        return f"only one of {both} measures phase; record each as a campaign of its own"
    if ours.source != theirs.source:
        return f"the CSI of {both} is {ours.source} and {theirs.source}; a dataset has one source"
    return ""
