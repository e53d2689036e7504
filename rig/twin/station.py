"""The twin's base station: captures of the room from where the carriages really are."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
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
from .placement import quaternions
from .propagation.channel import Channel, Scene, subcarrier_frequencies_hz
from .propagation.pattern import Pattern
from .propagation.receiver import SCALE, Receiver
from .propagation.room import CLEARANCE_MM
from .propagation.walker import walker_mm
from .tracker.bodies import Bodies
from .truth import TruthLog

RESTART_CLOCK_FALL_NS = 10**14
PILOT_GAP_NS = 1000  # between the frames that fill a stale buffer
SWEEP_PARTS = 16  # a sweep sees the room at so many moments


@dataclass(frozen=True)
class _Moment:
    monotonic_ns: int
    carriages_mm: Array
    scene: Scene
    orientations: Array | None = None  # (users, 4), if the pattern or the truth needs them
    sweep: tuple[Scene, ...] = ()  # if the room changes during the capture


@dataclass(frozen=True)
class _Frame:
    moment: _Moment
    measurement: Measurement
    sources: Array  # (users,): whose CSI it really is, among the scene's users; -1 is nobody's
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
        unit: int = 0,
    ) -> None:
        radio, lab = layout.radios[unit], layout.settings
        self._layout, self._settings, self._realtime = layout, radio.settings, lab.realtime
        self._carriages_mm, self._lab_time_s = carriages_mm, lab_time_s
        self._users, self._bodies, self._floor = layout.moved_users, bodies, layout.floor()
        settings = radio.settings
        frequencies = subcarrier_frequencies_hz(
            layout.carrier_hz, settings.bandwidth_hz, settings.subcarriers
        )
        self._channel = Channel(
            lab.room,
            np.array(layout.antennas_mm),
            frequencies,
            self._extent_mm(),
            lab.seed,
            lab.drift_sources,
            slice(*radio.antennas),
        )
        self._clock_groups = settings.groups_of(radio.count)
        self._receiver = Receiver(
            self._channel,
            len(self._users),
            seed=lab.seed,
            snr_db=settings.snr_db,
            synchronised=settings.synchronised,
            clock_groups=self._clock_groups,
            has_phase=settings.has_phase,
            unit=unit,
            rounds=settings.dtype == "int16",
        )
        self._boot = settings.radio_boot
        self._receiver.boot(self._boot, -settings.powered_s)
        self._rng = np.random.default_rng([lab.seed, 5, unit])
        self._offset_ns = round(settings.clock_offset_s * 1e9)
        self._doubt_ns = round(settings.time_uncertainty_s * 1e9) * lab.realtime
        self._seq = 0
        self._last: _Frame | None = None
        self._buffer: deque[_Frame] = deque()
        self._logs_poses = layout.has_poses
        axes = self._floor.axes * self._logs_poses
        self._truth = TruthLog(layout.truth_log(unit), layout.users, len(layout.tables), axes)

    def _extent_mm(self) -> Array:
        """What the room has to hold, besides the antennas at home."""
        layout = self._layout
        if not layout.tables:
            return self._bodies.corners_mm()
        if not layout.array_moves:
            return self._floor.corners_mm()
        stand = layout.tables[0].stand
        ends: list[Any] = [(0, mm) for mm in stand.travel_mm]
        ends += [np.linspace(0, min(stand.travel_deg, 360), 17)] if stand.travel_deg else []
        reached_mm = [
            self._floor.carried_mm(np.array([at]), np.array(layout.antennas_mm)) for at in product(*ends)
        ]
        return np.vstack([self._floor.corners_mm(), *reached_mm])

    def close(self) -> None:
        self._truth.close()

    def describe(self) -> StationFacts:
        kept = {"room", "seed", "realtime", "synchronised", "snr_db", "radio_boot", "drift_sources"}
        return StationFacts(
            self._layout.users,
            len(self._channel.antennas_mm),
            self._channel.frequencies_hz[None],
            "simulated",
            round(self._settings.capture_s * 1e9),
            self._doubt_ns,
            {
                "twin": self._layout.settings.model_dump(include=kept)
                | self._settings.model_dump(include=kept)
            },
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
        if self._realtime:
            sleep_until(
                moment.monotonic_ns + round((self._settings.capture_s + self._settings.readout_s) * 1e9)
            )
        measurement = frame.measurement
        return replace(measurement, raw=measurement.raw[:, :-1]) if "short_frame" in faults else measurement

    def _observe(self, context: dict[str, Any], spells: Sequence[Spell]) -> _Moment:
        """A capture shows the room as it is halfway through, and a sweep as it is at each subcarrier."""
        began_ns, parts = clock.monotonic_ns(), SWEEP_PARTS if self._settings.swept and self._realtime else 1
        part_ns = self._settings.capture_s / parts * 1e9 * self._realtime
        moments = [
            self._moment(began_ns, began_ns + round(part_ns * (part + 0.5)), context, spells)
            for part in range(parts)
        ]
        return (
            replace(moments[parts // 2], sweep=tuple(each.scene for each in moments))
            if parts > 1
            else moments[0]
        )

    def _moment(
        self, began_ns: int, middle_ns: int, context: dict[str, Any], spells: Sequence[Spell]
    ) -> _Moment:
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
        floor, name = self._floor, self._layout.settings.user_pattern
        gantries_mm = array = orientations = None
        if not self._layout.tables:
            users_mm, headings_deg, person_mm = self._bodies.carried(middle_ns / 1e9)
            carriages_mm, orientations = np.empty((0, 2)), quaternions(headings_deg)
        else:
            users_mm = floor.users_mm(carriages_mm)
            if self._logs_poses:
                orientations = floor.orientations(carriages_mm)
            if self._layout.array_moves:
                array = (
                    floor.carried_mm(carriages_mm, self._channel.antennas_mm),
                    floor.turned_deg(carriages_mm)[0],
                )
            else:
                gantries_mm = floor.gantries_mm(carriages_mm)
        for spell in spells:
            if spell.kind == "knocked_user":
                users_mm[self._users.index(spell.user)] += spell.parameters.by_mm
        pattern = None if orientations is None or name == "isotropic" else Pattern(name, orientations)
        scene = Scene(users_mm, gantries_mm, time_s, person_mm, door_opened, floor.tables, pattern, array)
        return _Moment(began_ns, carriages_mm, scene, orientations)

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
            return self._restamped(self._digitised(last.moment, last.signal, last.sources, spells), moment)
        if not stale or not last:
            return self._measure(moment, spells)
        while len(self._buffer) < stale.behind:
            earlier = (self._buffer[-1] if self._buffer else last).moment
            later = replace(earlier, monotonic_ns=earlier.monotonic_ns + PILOT_GAP_NS)
            self._buffer.append(self._measure(later, spells))
        self._buffer.append(self._measure(moment, spells))
        oldest = self._buffer.popleft()
        return self._restamped(oldest, moment) if stale.fresh_stamps else oldest

    def _response(self, moment: _Moment) -> Array:
        if not moment.sweep:
            return self._channel.response(moment.scene)
        parts = np.array_split(np.arange(self._settings.subcarriers), len(moment.sweep))
        swept = [
            self._channel.response(scene)[..., part] for scene, part in zip(moment.sweep, parts, strict=True)
        ]
        return np.concatenate(swept, axis=-1)

    def _measure(self, moment: _Moment, spells: Sequence[Spell]) -> _Frame:
        by_table = self._receiver.amplify(self._response(moment), moment.scene.time_s)
        users = self._users
        for spell in spells:
            if spell.kind == "swapped_users":
                first, second = spell.parameters.users
                users = [{first: second, second: first}.get(user, user) for user in users]
        signal = np.zeros((self._layout.users, *by_table.shape[1:]), np.complex64)
        sources = np.full(self._layout.users, -1)
        signal[users], sources[users] = by_table, range(len(users))
        for spell in spells:
            if spell.kind == "leaked_pilot":
                other = users[(users.index(spell.user) + 1) % len(users)]
                signal[spell.user] = signal[other] * 10 ** (spell.parameters.level_db / 20)
                sources[spell.user] = sources[other]
        return self._restamped(self._digitised(moment, signal, sources, spells), moment)

    def _digitised(self, moment: _Moment, signal: Array, sources: Array, spells: Sequence[Spell]) -> _Frame:
        reported = {spell.kind for spell in spells if getattr(spell.parameters, "reported", False)}
        given = signal.copy() if spells else signal  # faults change it in place
        raw, damaged = radio_faults.digitise(given, spells, self._receiver, self._rng)
        scale = SCALE * 10 ** (self._settings.gain_db / 20)
        if raw.dtype != np.int16:
            raw, scale = raw * np.float32(scale), 1.0
        measurement = Measurement(
            raw, 0, scale, overload="clipping" in reported, locked="lost_lock" not in reported
        )
        return _Frame(moment, measurement, sources, damaged, signal)

    def _restamped(self, frame: _Frame, moment: _Moment) -> _Frame:
        self._seq += 1
        error_ns = int(self._rng.integers(-self._doubt_ns, self._doubt_ns + 1)) if self._doubt_ns else 0
        time_ns = self.clock(moment.monotonic_ns) + error_ns
        return replace(frame, measurement=replace(frame.measurement, time_ns=time_ns, seq=self._seq - 1))

    def _log(self, number: int, frame: _Frame) -> None:
        moment, scene, sent = frame.moment, frame.moment.scene, frame.measurement
        times = (number, sent.seq, sent.time_ns, moment.monotonic_ns, scene.time_s)
        positions_mm = _by_user(scene.users_mm, frame.sources)
        room = [
            positions_mm,
            moment.carriages_mm,
            scene.person_mm or np.nan,
            scene.door_opened,
            frame.damaged,
        ]
        if self._logs_poses and moment.orientations is not None:
            antennas_mm, turned_deg = scene.array or (self._channel.antennas_mm, 0)
            room += [_by_user(moment.orientations, frame.sources), antennas_mm.mean(0), turned_deg]
        self._truth.write(np.array((*times, *room), self._truth.dtype))


def _by_user(values: Array, sources: Array) -> Array:
    return np.where(sources[:, None] < 0, np.nan, values[sources])
