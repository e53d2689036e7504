"""Measuring the tracker's latency while the users are waved to and fro.

The CSI says when an antenna was at one place twice, and only at the right latency does the tracker agree.
That also shows that each user's CSI follows its own body, and so must a short run of bursts at the end.
"""

from dataclasses import dataclass

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.tracker.clock_offset import ClockFreeFeatures, ClockOffset, offset_from_features
from ...labelling.tracker.stale_bursts import judge_bursts, sub_band_levels
from ...labelling.tracker.track import Track
from ..engine.run import Run
from ..engine.timed_captures import TimedCaptures
from .users import MOST_FLUSHES

ROUND_S, ROUNDS = 8, 5  # it ends with the first round that is enough
ENOUGH_S = 0.003  # at walking speed, each millisecond is a millimetre
SEARCHED_S, ROUGHEST_S = 0.5, 0.02
CLEARLY = 2  # times as large an error, with any other user's body
SHORTEST_STEP_S = 0.01
BURSTS, PAUSE_STEPS, LONGEST_PAUSE_S = 30, 12, 0.3
SLACK_NS = 10**9  # of reports, around the captures
WAVE = "Wave each antenna from side to side, by about 40 cm, until the bell."
WAVING = "measuring the tracker's latency"  # the phase
CONTEXT = {"activity": "wave"}


def uneven_flushes(burst: int) -> int:
    """In a pattern that never repeats."""
    return MOST_FLUSHES - burst.bit_count() % 2


@dataclass(frozen=True)
class Waved:
    """Of one user."""

    offset: ClockOffset | None
    queued: bool  # the station gave old frames


class Bursts:
    """How much each user's CSI changed from one capture to the next."""

    def __init__(self, features: ClockFreeFeatures) -> None:
        self._features = features
        self.numbers: list[int] = []  # of each capture's burst
        self._times_ns: list[int] = []
        self._changes: list[Array] = []
        self._last: tuple[Array | float, ...] = (np.nan, np.nan)

    def add(self, burst: int, time_ns: int, csi: Array) -> None:
        last, kinds = self._last, (self._features.of(csi), sub_band_levels(csi))
        self._last = kinds
        self.numbers.append(burst)
        self._times_ns.append(time_ns)
        changes = [np.sum((now - before) ** 2, axis=1) for now, before in zip(kinds, last, strict=True)]
        self._changes.append(np.column_stack(changes))

    def judge(self, user: int, track: Track, zero_ns: int, wavelength_mm: float) -> tuple[Array, float]:
        """The bursts that are in doubt, and the share that could have shown a queue.

        `zero_ns` is the moment on the station's stamps at which the track's times are 0.
        """
        if not self.numbers:
            return np.empty(0, int), 0.0
        numbers, time_s = np.array(self.numbers), (np.array(self._times_ns) - zero_ns) / 1e9
        is_first = np.diff(numbers, prepend=-1) > 0
        doubted, tells = judge_bursts(
            track, time_s, np.array(self._changes)[:, user], is_first, wavelength_mm
        )
        return numbers[is_first][doubted], float(tells.mean())


class Wave:
    def __init__(self, run: Run, features: ClockFreeFeatures) -> None:
        assert run.hardware.tracker
        self._run, self._tracker, self._features = run, run.hardware.tracker, features
        self._captures = TimedCaptures(run.instrument, run.log)

    def measure(self) -> list[Waved]:
        """By user. It goes on until each user's offset is known well, or the rounds are over."""
        run, began_ns = self._run, clock.monotonic_ns()
        taken: list[tuple[int, Array]] = []
        offsets: list[ClockOffset | None] = []
        with run.watch.phase(WAVING):
            for _ in range(ROUNDS):
                until_s = clock.monotonic() + ROUND_S
                while clock.monotonic() < until_s:
                    taken += [
                        (at_ns, self._features.of(csi)) for at_ns, csi in self._capture(SHORTEST_STEP_S)
                    ]
                offsets = [self._own_offset(user, taken, began_ns) for user in range(len(run.rig.carried))]
                if all(offset and offset.error_s <= ENOUGH_S for offset in offsets):
                    break
            bursts = self._bursts()
        return [Waved(each, self._queued(user, each, bursts, began_ns)) for user, each in enumerate(offsets)]

    def _capture(self, lasting_s: float) -> list[tuple[int, Array]]:
        """A moment and its CSI, or none."""
        until_ns = clock.monotonic_ns() + round(1e9 * lasting_s)
        self._run.watch.end_if_due()
        taken = self._captures.capture(clock.monotonic_ns(), CONTEXT)
        found = [(middle_ns(self._run, taken[0].monotonic_ns), taken[1])] if taken else []
        clock.sleep_until(until_ns)
        return found

    def _bursts(self) -> Bursts:
        bursts = Bursts(self._features)
        for burst in range(BURSTS):
            for _ in range(uneven_flushes(burst) + 1):
                for time_ns, csi in self._capture(0):
                    bursts.add(burst, time_ns, csi)
            self._run.watch.sleep(min(PAUSE_STEPS * self._captures.exchange_s, LONGEST_PAUSE_S))
        return bursts

    def _track(self, user: int, began_ns: int) -> Track | None:
        entry = self._run.rig.carried[user]
        return self._tracker.track(entry.body, began_ns, entry.lever_mm, began_ns - SLACK_NS)

    def _own_offset(self, user: int, taken: list[tuple[int, Array]], began_ns: int) -> ClockOffset | None:
        """None unless its own body fits best by far. All waves are somewhat alike."""
        if not (own := self._offset(user, user, taken, began_ns)) or own.error_s > ROUGHEST_S:
            return None
        others = (
            self._offset(user, body, taken, began_ns)
            for body in range(len(self._run.rig.carried))
            if body != user
        )
        return None if any(other and other.error_s < CLEARLY * own.error_s for other in others) else own

    def _offset(
        self, user: int, body: int, taken: list[tuple[int, Array]], began_ns: int
    ) -> ClockOffset | None:
        if not taken or not (track := self._track(body, began_ns)):
            return None
        time_s = np.array([time_ns - began_ns for time_ns, _ in taken]) / 1e9
        features = np.array([each[user] for _, each in taken])
        return offset_from_features(track, time_s, features, self._run.instrument.wavelength_mm, SEARCHED_S)

    def _queued(self, user: int, offset: ClockOffset | None, bursts: Bursts, began_ns: int) -> bool:
        if not (offset and (track := self._track(user, began_ns))):
            return False
        zero_ns = began_ns + round(1e9 * offset.offset_s)
        return len(bursts.judge(user, track, zero_ns, self._run.instrument.wavelength_mm)[0]) > BURSTS / 2


def middle_ns(run: Run, began_ns: int) -> int:
    """Of a capture, which is the moment that a moving user's label is for."""
    return began_ns + (run.hardware.radio.capture_ns or 0) // 2
