"""The rig as one measuring instrument: move, wait for the sway to die down, capture, read back.

It stores nothing, so runs, the doctor and the pilot all measure through it. Its arrays are by table, and
hold each table's own user; a frame has the other users too.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array, Place
from ...labelling.checks.channel_distance import Signature
from ...labelling.checks.freshness import CLEARLY
from ...labelling.checks.leaks import LeakCheck
from ...labelling.dsp.features import Band
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.findings import NEVER_THE_CHANNEL, Finding
from ...rig.radio import Frame, StationError
from ...rig.station.group import PROBE, Member
from ..devices.hooks import HookError, Hooks
from ..devices.open_rig import Hardware
from ..mount import mounts
from ..stage import stages
from ..stations.freshness import FreshStations
from ..stations.part import StationPart, station_parts
from ..stations.sample_checks import StationsChecker
from .errors import SwappedUsersError, UnusableCsiError
from .events import Event
from .labeller import Measurement
from .station_traits import radio_traits
from .utc_stamps import UtcStamps

FAULTY_ATTEMPTS = 30  # some seconds
FLUSHES = 8  # captures
LONGEST_FLUSH_NS = 100_000_000


@dataclass(frozen=True)
class Supervision:
    """How a run keeps control while the instrument works. Without a run, the defaults do."""

    before_move: Callable[[], None] = lambda: None  # may wait, or raise
    sleep: Callable[[float], None] = clock.sleep
    report: Callable[[Event, str], None] = lambda kind, message: None
    wall_ns: Callable[[], int] = clock.time_ns
    patience_s: float = 0  # for CSI that is unusable
    tolerance_mm: float = 0.5  # how far off a label may be


class Instrument:
    def __init__(
        self, hardware: Hardware, hooks: Hooks | None = None, supervision: Supervision | None = None
    ) -> None:
        self.hardware, self.rig, self.fleet = hardware, hardware.rig, hardware.tables
        self.users = np.array([leader.user for leader in self.rig.leaders])
        self.radios = [radio_traits(self.rig, hardware.radio, leader.user) for leader in self.rig.leaders]
        self._users_in_order = self.users.tolist() == list(range(len(self.users)))
        self._slots = slice(len(self.users)) if self._users_in_order else self.users  # a slice saves a copy
        self.mounts = mounts(self.rig)  # by rider
        self.bands = [Band.of_radio(radio) for radio in self.radios]
        self.follows_tables = hardware.radio.source != "replayed"
        self.settle_s = 0.1
        self.latest_csi: Array | None = None  # (tables, antennas, subcarriers)
        self._hooks, self._supervision = hooks or Hooks(None), supervision or Supervision()
        self._stamps = UtcStamps(self._supervision.wall_ns, self._report_clock_step)
        self._uncertainty_mm = np.array([self.fleet.uncertainty_mm(table) for table in self.fleet.active])
        self.stations = station_parts(self.radios[0], hardware.group)
        if hardware.group:
            hardware.group.on_leaving = self._report_leaving
        self._checker = StationsChecker(
            self.stations, len(self.users), follows_tables=False, still_room=False
        )
        self._side_channel_fault = ""
        self.wavelength_mm = wavelength_mm(self.rig.station.carrier_hz)
        # The checks' own moves stay between home and this corner of each table.
        self.reach_mm = np.array([stage.travel_mm for stage in stages(self.rig)], float)
        self.diagonals = [way[: self.fleet.width] for way in ((1, 1, 1, 1), (1, -1, 1, -1))]
        self._measured: tuple[int, list[Place]] = -1, []  # the last point, and where
        self.move_s = 0.0  # from the last capture before the latest move until the tables stopped
        self._captured_ns, self._capture_ns = clock.monotonic_ns(), 0
        self._leaks = {station: LeakCheck(station.band, self.users) for station in self.stations}
        self._listening_to: StationPart | None = None
        self._leaked: dict[StationPart, dict[int, Finding]] = {}
        self.fresh = FreshStations(self, self._supervision.report, self._supervision.tolerance_mm)

    @property
    def stations_in_use(self) -> list[StationPart]:
        return [station for station in self.stations if station.in_use]

    @property
    def antennas_heard(self) -> Array:
        """A mask of those whose station is in use, and is being listened to."""
        heard = np.zeros(self.radios[0].antennas, bool)
        for station in self.stations_in_use:
            heard[station.antennas] = self._listening_to in (None, station)
        return heard

    @contextmanager
    def listening_to(self, station: StationPart) -> Generator[None]:
        """For a check of that station alone, which ends early if the station leaves."""
        self._listening_to = station
        try:
            with self.fresh.checking(station, one_sided=True):
                yield
        finally:
            self._listening_to = None

    def restart_radio(self) -> None:
        """In a new epoch the levels may differ."""
        self._checker.restart_radio()

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> tuple[Frame, Array]:
        """A frame that began after that moment, and its CSI by table."""
        asked_ns = max(not_before_ns, clock.monotonic_ns())
        frame = self.hardware.station.capture(not_before_ns, context)
        if self.fleet.stopped_ns > self._captured_ns:
            self.move_s = (self.fleet.stopped_ns - self._captured_ns) / 1e9
        self._captured_ns = clock.monotonic_ns()
        self._capture_ns = max(self._captured_ns - asked_ns, 1)
        if not frame.locked:
            raise StationError("the station reports that it is not locked")
        self.latest_csi = frame.csi(self._slots)
        return frame, self.latest_csi

    def settled_ns(self) -> int:
        """When the antennas will be still after the last move. Calls the `after_move` hook."""
        settled_ns = self.fleet.stopped_ns + round(self.settle_s * 1e9)
        if not self._hooks.has("after_move"):
            return settled_ns
        own = {t: self.mounts[t].stage.own(self.fleet.target_mm[t]).tolist() for t in self.fleet.active}
        self._hooks.call("after_move", {self.rig.tables[table].name: tuple(own[table]) for table in own})
        return max(settled_ns, clock.monotonic_ns())

    def measure(self, point: int, *, before_flight: bool = False) -> Measurement:
        """A sample's capture where the tables have stopped, read back once more after it.

        Any doubt that it is fresh is settled `before_flight`, or it would hold for the whole row.
        """
        last_point, last_mm = self._measured
        self._measured = point, self.fleet.target_mm
        repeat = point != last_point and last_mm == self._measured[1]
        while True:  # twice at most
            frame, csi, just_before = self._settled_capture(repeat)
            self.fleet.check_still()
            if self.fresh.accepts(csi, just_before=just_before, insist=before_flight):
                return self.at_rest(point, frame, csi)

    def in_flight(self, measurement: Measurement) -> Measurement | None:
        """A flown measurement with its freshness, or None if that is in doubt. Give all of them, in order."""
        if not self.fresh.accepts_in_flight(measurement.carriages_mm, measurement.csi):
            return None
        return replace(measurement, fresh=self.fresh.fresh)

    def check_on_time(self) -> bool:
        """Moves aside and back, arriving from below. False if it had to wait for a late station."""
        lapses = self.fresh.lapses
        if self.fresh.started and self.fresh.sees_moves[self.fleet.active].any():
            self.fresh.check(one_sided=True)
        return lapses == self.fresh.lapses

    def leaked(self, frame: Frame, csi: Array) -> dict[StationPart, dict[int, Finding]]:
        """By station, the tables whose users' slots hold another user's pilot. Give each frame once."""
        if not self.follows_tables:
            return {}
        in_order = len(frame.raw) == len(csi) and self._users_in_order
        everyone = csi if in_order else frame.csi()
        self._leaked = {
            station: dict.fromkeys(tables, Finding.LEAKED)
            for station, check in self._leaks.items()
            if station.own_frame(frame) and (tables := check.leaked(everyone[:, station.antennas]))
        }
        return self._leaked

    def dismiss_false_leaks(self, findings: Mapping[int, Finding]) -> None:
        """With few antennas and a narrow band, a fade looks like a leak. But a fade follows its own table."""
        for station, tables in self._leaked.items() if self.fresh.started else ():
            with self.fresh.checking(station, one_sided=True):
                self._dismiss_leaks_of(
                    station, [t for t in findings if t in tables and findings[t] == Finding.LEAKED]
                )

    def _dismiss_leaks_of(self, station: StationPart, tables: list[int]) -> None:
        distance, fleet = self.fresh.of[station].distance, self.fleet
        for table in tables:
            here_mm, seen = fleet.target_mm[table], list[Signature]()
            for place_mm in (here_mm, self.beside(table, self.diagonals, self.wavelength_mm / 4), here_mm):
                self._supervision.before_move()
                fleet.move({table: place_mm}, one_sided=True)
                seen.append(distance.signature(self.capture(self.settled_ns())[1]))
            moved, by_itself = distance.between(seen[0], seen[1]), distance.between(seen[0], seen[2])
            # What leaks in changes only as much as its source does, and with more noise.
            if moved[table] > max(CLEARLY, 4 * by_itself[table], *np.delete(moved, table)):
                self._leaks[station].forget_level(table)

    def beside(self, table: int, directions: Sequence[Place], distance_mm: float) -> Place:
        """A free place so far from the table, with or against one of these directions; else a nearer one.

        Their parts along axes that it lacks are left out.
        """
        floor, here_mm = self.fleet.floors[table], np.array(self.fleet.target_mm[table])
        width, has_axis = len(here_mm), np.array(self.mounts[table].stage.travel_mm) > 0
        ways = np.array([(direction, np.negative(direction)) for direction in directions]).reshape(-1, width)
        if not len(ways := (ways * has_axis)[(ways * has_axis).any(1)]):
            return tuple(here_mm.tolist())
        lengths_mm = float(np.clip(distance_mm, 2, 200)) * np.append(0.8 ** np.arange(30), 0)
        places_mm = (here_mm + lengths_mm[:, None, None] * ways).reshape(-1, width).round(3)
        free = floor.allows(places_mm) & ~floor.blocks(here_mm, places_mm)
        free &= (places_mm <= np.maximum(self.reach_mm[table], here_mm) + 1e-3).all(1)
        return tuple((places_mm[free.argmax()] if free.any() else here_mm).tolist())

    def at_rest(self, point: int, frame: Frame, csi: Array) -> Measurement:
        """Joins a capture to where the tables were last read back."""
        fleet = self.fleet
        positions_mm = np.array(fleet.target_mm), fleet.readback_mm.copy(), fleet.carriages_mm()
        time_ns = self.utc_ns(frame.monotonic_ns)
        return Measurement(
            point,
            frame,
            csi,
            time_ns,
            *positions_mm,
            self._uncertainty_mm,
            self.side_channels(),
            fresh=self.fresh.fresh,
        )

    def utc_ns(self, monotonic_ns: int) -> int:
        return self._stamps.at(monotonic_ns)

    def burst(self, targets_mm: Mapping[int, Place], captures: int, *, one_sided: bool = True) -> Array:
        """Goes there, and gives so many usable captures: (captures, tables, antennas, subcarriers)."""
        return np.array([csi for _, csi in self._burst(targets_mm, captures, one_sided)])

    def observe(
        self, targets_mm: Mapping[int, Place], *, one_sided: bool = True, captures: int = 1
    ) -> Measurement:
        """Goes there, for a measurement that is no sample. Its CSI is the mean of so many usable captures."""
        taken = self._burst(targets_mm, captures, one_sided)
        if swapped := self.fresh.swapped():
            raise SwappedUsersError(swapped)
        frame, csi = taken[0]
        if captures > 1:
            stack = np.stack([csi for _, csi in taken], axis=1)
            for table in self.fleet.active:
                csi[table] = self.bands[table].aligned(stack[table], stack[table, 0]).mean(0)
        return self.at_rest(-1, frame, csi)

    def time_station(self, probes: int) -> tuple[Array, Array]:
        """Seconds from asking for each capture until it began, and until it had come.

        Asks at uneven moments, so that a station with a fixed pilot period shows its worst.
        """
        spans_s = [(0.0, 0.0)]
        for share in np.linspace(0, 1, probes).tolist():
            self._supervision.before_move()
            asked_ns = clock.monotonic_ns() + round(1e9 * share * spans_s[-1][1])
            frame, _ = self.capture(asked_ns, PROBE)
            spans_s.append(((frame.monotonic_ns - asked_ns) / 1e9, (clock.monotonic_ns() - asked_ns) / 1e9))
        began_s, came_s = np.transpose(spans_s[1:])
        return began_s, came_s

    def attempts(self, limit_s: float | None = None, least: int = 3) -> Generator[int]:
        """Counts `least` tries, with growing waits between them, and more until `limit_s` is over."""
        limit_s = self._supervision.patience_s if limit_s is None else limit_s
        began_s, attempt = clock.monotonic(), 0
        while attempt < least or clock.monotonic() - began_s < limit_s:
            if attempt:
                self._supervision.sleep(min(0.02 + (clock.monotonic() - began_s) / 10, 2))
            yield attempt
            attempt += 1

    def attempts_without(self, faulty: Callable[[], Mapping[StationPart, Finding]]) -> Generator[int]:
        """As `attempts`. Stations that stay `faulty` beside a sound one are set aside, and it begins anew."""
        while True:
            for attempt in self.attempts():
                yield attempt
                if attempt >= FAULTY_ATTEMPTS and faulty():
                    break
            blamed = [each.set_aside(f"it gives {found.describe()}") for each, found in faulty().items()]
            if not any(blamed):
                return

    def unchecked_burst(
        self, targets_mm: Mapping[int, Place], captures: int, one_sided: bool = False, spread_s: float = 0
    ) -> list[tuple[Frame, Array]]:
        """Goes there, and takes usable captures over `spread_s`, without asking whether they are fresh."""
        self._supervision.before_move()
        self.fleet.move(targets_mm, one_sided=one_sided)
        first_ns = max(self.settled_ns(), clock.monotonic_ns())
        moments_ns = first_ns + np.linspace(0, spread_s * 1e9, captures).astype(int)
        taken = [self._usable_capture(moment_ns) for moment_ns in moments_ns.tolist()]
        self.fleet.check_still()
        return taken

    def _burst(
        self, targets_mm: Mapping[int, Place], captures: int, one_sided: bool
    ) -> list[tuple[Frame, Array]]:
        while True:  # twice at most
            taken = self.unchecked_burst(targets_mm, captures, one_sided)
            if self.fresh.accepts(taken[0][1], one_sided):
                return taken

    def _settled_capture(self, repeat: bool) -> tuple[Frame, Array, Array | None]:
        """The capture, and the CSI of one from halfway through the wait, if there is time for that.

        Where a stale frame might not show, as in a `repeat` at one place, several come first, which
        empties a short queue.
        """
        settled_ns, half_ns = self.settled_ns(), round(self.settle_s * 1e9 / 2)
        has_time = self.fresh.started and 2 * self._capture_ns < half_ns
        just_before = self.capture(settled_ns - half_ns)[1] if has_time else None
        if not (self.fresh.started and (repeat or self.fresh.may_miss_a_stale_frame)):
            return *self.capture(settled_ns), just_before
        for _ in range(min(LONGEST_FLUSH_NS // self._capture_ns, FLUSHES) - 1):
            self.capture(settled_ns - half_ns)
        _, before = self.capture(settled_ns - half_ns)
        frozen: dict[StationPart, list[int]] = {}

        def faulty() -> dict[StationPart, Finding]:
            return dict.fromkeys(frozen if len(frozen) < len(self.stations_in_use) else (), Finding.STALE)

        for _ in self.attempts_without(faulty):
            frame, csi = self.capture(settled_ns)
            if not (frozen := self.fresh.frozen(before, csi)):
                return frame, csi, just_before
        raise UnusableCsiError({table: Finding.STALE for tables in frozen.values() for table in tables})

    def _usable_capture(self, not_before_ns: int) -> tuple[Frame, Array]:
        findings: dict[int, Finding] = {}
        for attempt in self.attempts_without(lambda: self._checker.at_fault(self.fleet.active)):
            if attempt == 2:
                self.dismiss_false_leaks(findings)
            frame, csi = self.capture(not_before_ns)
            self._checker.judge(csi, self.fleet.readback_mm, frame, heed_overload=False)
            self._checker.add(self.leaked(frame, csi), self.fleet.active)
            judged = self._checker.findings
            if not (findings := {t: judged[t] for t in self.fleet.active if judged[t] & NEVER_THE_CHANNEL}):
                return frame, csi
        raise UnusableCsiError(findings)

    def side_channels(self) -> dict[str, float]:
        try:
            values: Mapping[str, float] = self._hooks.call("side_channels") or {}
            return {str(name): float(value) for name, value in values.items()}
        except (HookError, AttributeError, TypeError, ValueError) as error:
            # A thermometer must not end a night.
            if self._side_channel_fault != str(error):
                self._side_channel_fault = str(error)
                self._supervision.report(Event.HOOK_FAULT, f"no side channels: {error}")
            return {}

    def _report_leaving(self, station: Member) -> None:
        self._supervision.report(Event.STATION_FAULT, f"station {station.name} is away: {station.away}")

    def _report_clock_step(self, message: str) -> None:
        self._supervision.report(Event.CLOCK_STEPPED, message)
