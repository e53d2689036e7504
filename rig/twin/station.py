"""The twin's base station: captures of the room from where the carriages really are."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.clock import sleep_until
from ..radio import StationError, StationFacts
from ..station.protocol import Measurement
from . import radio_faults
from .fault_schedule import Spell
from .lab_spec import Layout
from .placement import TablePlacement
from .propagation.channel import Channel, Scene, subcarrier_frequencies_hz
from .propagation.receiver import SCALE, Receiver
from .propagation.room import CLEARANCE_MM
from .propagation.walker import walker_mm
from .tracker.bodies import Bodies
from .truth import TruthLog

RESTART_CLOCK_FALL_NS = 10**14
PILOT_GAP_NS = 1000  # between the frames that fill a stale buffer


@dataclass(frozen=True)
class _Moment:
    monotonic_ns: int
    carriages_mm: Array
    scene: Scene


@dataclass(frozen=True)
class _Frame:
    moment: _Moment
    measurement: Measurement
    positions_mm: Array  # (users, 3)
    damaged: Array  # (users,)
    signal: Array  # (users, antennas, subcarriers), before noise


class TwinRadio:
    """`carriages_mm` and `lab_time_s` take a time on the monotonic clock."""

    def __init__(
        self,
        layout: Layout,
        carriages_mm: Callable[[int], Array],
        lab_time_s: Callable[[int], float],
        bodies: Bodies,
    ) -> None:
        self._layout, self._settings = layout, layout.settings
        self._carriages_mm, self._lab_time_s = carriages_mm, lab_time_s
        self._users, self._bodies = layout.moved_users, bodies
        self._floor = TablePlacement([table.stand for table in layout.tables])
        settings, seed = layout.settings, layout.settings.seed
        frequencies = subcarrier_frequencies_hz(
            layout.carrier_hz, settings.bandwidth_hz, settings.subcarriers
        )
        antennas_mm = np.array(layout.antennas_mm)
        corners_mm = self._floor.corners_mm() if layout.tables else bodies.corners_mm()
        self._channel = Channel(
            settings.room, antennas_mm, frequencies, corners_mm, seed, settings.drift_sources
        )
        self._clock_groups = settings.groups_of(len(antennas_mm))
        self._receiver = Receiver(
            self._channel,
            len(self._users),
            seed=seed,
            snr_db=settings.snr_db,
            synchronised=settings.synchronised,
            clock_groups=self._clock_groups,
            has_phase=settings.has_phase,
        )
        self._boot = settings.radio_boot
        self._receiver.boot(self._boot, -settings.powered_s)
        self._rng = np.random.default_rng([seed, 5])
        self._offset_ns = round(settings.clock_offset_s * 1e9)
        self._doubt_ns = round(settings.time_uncertainty_s * 1e9) * settings.realtime
        self._seq = 0
        self._last: _Frame | None = None
        self._buffer: deque[_Frame] = deque()
        self._truth = TruthLog(layout.truth_log, layout.users, len(layout.tables))

    def close(self) -> None:
        self._truth.close()

    def describe(self) -> StationFacts:
        kept = {"room", "seed", "realtime", "synchronised", "snr_db", "radio_boot", "drift_sources"}
        return StationFacts(
            self._layout.users,
            len(self._layout.antennas_mm),
            self._channel.frequencies_hz[None],
            "simulated",
            round(self._settings.capture_s * 1e9),
            self._doubt_ns,
            {"twin": self._settings.model_dump(include=kept)},
            self._clock_groups,
            self._settings.has_phase,
        )

    def clock(self, monotonic_ns: int) -> int:
        return self._offset_ns + monotonic_ns + round(monotonic_ns * self._settings.clock_drift_ppm / 1e6)

    def step_clock(self, step_s: float) -> None:
        self._offset_ns += round(step_s * 1e9)

    def relock(self) -> None:
        """New antenna phases, which nothing announces."""
        self._boot += 1
        self._receiver.lock(self._boot)

    def restart(self, time_s: float) -> None:
        self._boot += 1
        self._receiver.boot(self._boot, time_s)
        self._offset_ns -= RESTART_CLOCK_FALL_NS
        self._seq, self._last = 0, None
        self._buffer.clear()

    def capture(self, number: int, context: dict[str, Any], spells: Sequence[Spell]) -> Measurement:
        faults = {spell.kind: spell.parameters for spell in spells}
        if "error_reply" in faults:
            raise StationError("no pilot was received")
        moment = self._observe(context, spells)
        frame = self._held_back(moment, spells, faults)
        self._last = frame
        self._log(number, frame)
        if self._settings.realtime:
            sleep_until(
                moment.monotonic_ns + round((self._settings.capture_s + self._settings.readout_s) * 1e9)
            )
        measurement = frame.measurement
        return replace(measurement, raw=measurement.raw[:, :-1]) if "short_frame" in faults else measurement

    def _observe(self, context: dict[str, Any], spells: Sequence[Spell]) -> _Moment:
        """A capture shows the room as it is halfway through."""
        began_ns = clock.monotonic_ns()
        middle_ns = began_ns + round(self._settings.capture_s / 2 * 1e9) * self._settings.realtime
        sleep_until(middle_ns)
        carriages_mm, time_s = self._carriages_mm(middle_ns), self._lab_time_s(middle_ns)
        self._bodies.heed(context, began_ns / 1e9)
        person_mm, door_opened = None, 0.0
        if context.get("path_mm"):
            person_mm = walker_mm(context["path_mm"], float(context.get("elapsed_s", 0)))
        for spell in spells:
            if spell.kind == "person":
                path_mm = spell.parameters.path_mm or self._across_the_room()
                person_mm = walker_mm(path_mm, time_s - spell.began_s, spell.parameters.speed_mm_s)
            elif spell.kind == "room_door":
                door_opened = spell.parameters.opened
        if not self._layout.tables:
            users_mm, person_mm = self._bodies.carried(middle_ns / 1e9)
            return _Moment(began_ns, np.empty((0, 2)), Scene(users_mm, None, time_s, person_mm, door_opened))
        users_mm, gantries_mm = self._floor.users_mm(carriages_mm), self._floor.gantries_mm(carriages_mm)
        return _Moment(began_ns, carriages_mm, Scene(users_mm, gantries_mm, time_s, person_mm, door_opened))

    def _across_the_room(self) -> tuple[XY, XY]:
        room = self._channel.room
        y_mm = room.centre_mm[1]
        return (room.high_mm[0] - CLEARANCE_MM, y_mm), (room.low_mm[0] + CLEARANCE_MM, y_mm)

    def _held_back(self, moment: _Moment, spells: Sequence[Spell], faults: dict[str, Any]) -> _Frame:
        """The frame that leaves the radio: the one of this moment, unless it is frozen or buffers."""
        stale, frozen, last = faults.get("stale_frames"), faults.get("frozen_frame"), self._last
        if not stale:
            self._buffer.clear()
        if frozen and last:
            return self._restamped(last, moment) if frozen.fresh_stamps else last
        if "frozen_estimate" in faults and last:
            return self._restamped(
                self._digitised(last.moment, last.signal, last.positions_mm, spells), moment
            )
        if not stale or not last:
            return self._measure(moment, spells)
        while len(self._buffer) < stale.behind:
            earlier = (self._buffer[-1] if self._buffer else last).moment
            later = replace(earlier, monotonic_ns=earlier.monotonic_ns + PILOT_GAP_NS)
            self._buffer.append(self._measure(later, spells))
        self._buffer.append(self._measure(moment, spells))
        oldest = self._buffer.popleft()
        return self._restamped(oldest, moment) if stale.fresh_stamps else oldest

    def _measure(self, moment: _Moment, spells: Sequence[Spell]) -> _Frame:
        by_table = self._receiver.amplify(self._channel.response(moment.scene), moment.scene.time_s)
        users = self._users
        for spell in spells:
            if spell.kind == "swapped_users":
                first, second = spell.parameters.users
                users = [{first: second, second: first}.get(user, user) for user in users]
        signal = np.zeros((self._layout.users, *by_table.shape[1:]), np.complex64)
        positions_mm = np.full((self._layout.users, 3), np.nan)
        signal[users], positions_mm[users] = by_table, moment.scene.users_mm
        for spell in spells:
            if spell.kind == "leaked_pilot":
                other = users[(users.index(spell.user) + 1) % len(users)]
                signal[spell.user] = signal[other] * 10 ** (spell.parameters.level_db / 20)
                positions_mm[spell.user] = positions_mm[other]
        return self._restamped(self._digitised(moment, signal, positions_mm, spells), moment)

    def _digitised(
        self, moment: _Moment, signal: Array, positions_mm: Array, spells: Sequence[Spell]
    ) -> _Frame:
        reported = {spell.kind for spell in spells if getattr(spell.parameters, "reported", False)}
        given = signal.copy() if spells else signal  # faults change it in place
        raw, damaged = radio_faults.digitise(given, spells, self._receiver, self._rng)
        measurement = Measurement(
            raw, 0, SCALE, overload="clipping" in reported, locked="lost_lock" not in reported
        )
        return _Frame(moment, measurement, positions_mm, damaged, signal)

    def _restamped(self, frame: _Frame, moment: _Moment) -> _Frame:
        self._seq += 1
        error_ns = int(self._rng.integers(-self._doubt_ns, self._doubt_ns + 1)) if self._doubt_ns else 0
        time_ns = self.clock(moment.monotonic_ns) + error_ns
        return replace(frame, measurement=replace(frame.measurement, time_ns=time_ns, seq=self._seq - 1))

    def _log(self, number: int, frame: _Frame) -> None:
        moment, scene, sent = frame.moment, frame.moment.scene, frame.measurement
        times = (number, sent.seq, sent.time_ns, moment.monotonic_ns, scene.time_s)
        room = (frame.positions_mm, moment.carriages_mm, scene.person_mm or np.nan, scene.door_opened)
        self._truth.write(np.array((*times, *room, frame.damaged), self._truth.dtype))
