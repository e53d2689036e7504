"""Checks of the radio: they hold whether or not the room is still."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Band, squared
from ..findings import GOOD, Finding
from .adaptive_limits import Learned

FRAMES_REMEMBERED = 256
VALUES_TO_BE_FROZEN = 64  # fewer quantised values than this can repeat by chance
VALUES_AT_THE_RAIL = 12
SILENT_SNR = 0.25
LEAST_SNR = 2.0
AT_THE_NOISE = 3.5  # an antenna with less than this many times the noise's energy shows no signal
WELL_ABOVE = 30.0
LONGEST_FADE = 6  # samples for which a working antenna may stay at the noise
BEST_SNR = 1e5  # what the probes see beyond this is the signal's own leakage


class Capture(NamedTuple):
    """One user's CSI, reduced to what the checks look at."""

    shapes: Array  # complex64 (shapes, antennas)
    antenna_energy: Array  # (antennas,), in the shapes
    energy: float  # their sum
    least_energy: float
    noise: float  # energy per value; 0 if unknown
    power: float  # per value of the raw CSI
    values: int
    clipped: bool
    digest: int

    @property
    def snr(self) -> float:
        return self.power / self.noise - 1 if self.noise else math.inf


def _piles_up(parts: Array, lowest: float, highest: float) -> bool:
    """Noise thins the values out towards the largest; a converter's rail gathers them there."""
    peak = max(highest, -lowest)
    at_peak = sum(np.count_nonzero(parts == end) for end in {lowest, highest} if abs(end) == peak)
    if at_peak < VALUES_AT_THE_RAIL or at_peak == parts.size:
        return False
    next_levels = np.unique(np.abs(parts), return_counts=True)[1][-4:-1]
    return bool(at_peak > 8 * next_levels.mean())


def reduce_frame(csi: Array, band: Band, overload: bool) -> list[Capture]:
    """Of contiguous complex64 (users, antennas, subcarriers)."""
    parts = csi.reshape(len(csi), -1).view(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        powers = np.vecdot(parts, parts) / csi[0].size
        shapes, noise = band.project(csi)
        antenna_energy = squared(shapes).sum(1)
        energies, noises = antenna_energy.sum(1).tolist(), (noise.sum(1) / csi.shape[1]).tolist()
    lowest, highest, least = parts.min(1).tolist(), parts.max(1).tolist(), antenna_energy.min(1).tolist()
    return [
        Capture(
            shapes[user],
            antenna_energy[user],
            energies[user],
            least[user],
            noises[user],
            power,
            parts.shape[1] // 2,
            overload or (math.isfinite(power) and _piles_up(parts[user], lowest[user], highest[user])),
            hash((power, parts[user, :: max(1, parts.shape[1] // 251)].tobytes())),
        )
        for user, power in enumerate(powers.tolist())
    ]


def _db(power: float) -> float:
    return 10 * math.log10(max(power, TINY))


class SignalChecks:
    """For one user. `in_order` says that each capture is a new measurement of the same radio."""

    def __init__(self, in_order: bool, still_room: bool) -> None:
        self._in_order = in_order
        self._still_room = still_room
        self._digests: deque[int] = deque(maxlen=FRAMES_REMEMBERED)
        self.restart()

    def restart(self) -> None:
        self.standing = GOOD  # oddities that were accepted and have not gone away
        self._noise_db = Learned(least_margin=4, prior_spread=1)
        self._weakness_db = Learned(least_margin=12, prior_spread=4)
        self._usual_energy: Array | None = None  # (antennas,)
        self._last_energy: Array | None = None
        self._quiet_for: Array | int = 0  # samples, by antenna
        self._lasting = GOOD
        self.died: list[int] = []  # the antennas of the latest DEAD_ANTENNA finding

    def unusable(self, capture: Capture) -> Finding:
        if not math.isfinite(capture.power + capture.energy):
            return Finding.NON_FINITE
        if not capture.power and capture.values > 2:  # one or two values can be zero in a fade
            return Finding.EMPTY
        if self._in_order:
            seen = capture.digest in self._digests
            self._digests.append(capture.digest)
            if seen and self._frozen(capture):
                return Finding.FROZEN
        return Finding.SILENT if self._silent(capture) else GOOD

    def _frozen(self, capture: Capture) -> bool:
        if capture.values >= VALUES_TO_BE_FROZEN:
            return True
        latest = list(self._digests)[-1 - VALUES_TO_BE_FROZEN // capture.values :]
        return len(set(latest)) == 1 and len(latest) * capture.values > VALUES_TO_BE_FROZEN

    @staticmethod
    def _silent(capture: Capture) -> bool:
        """The shapes hold no more than their share of white noise, give or take chance."""
        share = capture.power * capture.shapes.size
        chance = 1 + SILENT_SNR + 6 / math.sqrt(capture.shapes.size)
        return capture.noise > 0 and capture.energy < chance * share and capture.snr < LEAST_SNR

    def oddities(self, capture: Capture) -> Finding:
        """Those that are new."""
        found = Finding.CLIPPED if capture.clipped else GOOD
        if self._low_snr(capture):
            found |= Finding.LOW_SNR
        self._lasting = found
        if found:
            found &= ~self.standing
        if (dead := self._at_the_noise(capture)) is not None:
            self._lasting |= Finding.DEAD_ANTENNA
            if died := self._newly_dead(capture, dead):
                found |= Finding.DEAD_ANTENNA
                self.died = died
        return found

    def _low_snr(self, capture: Capture) -> bool:
        if capture.snr < LEAST_SNR:
            return True
        if not self._in_order:
            return False
        if self._still_room and self._weakness_db.exceeded_by(-_db(capture.power)):
            return True
        # More gain raises the noise with the signal, and does no harm.
        gain_db = max(0.0, _db(capture.power) + self._weakness_db.mean)
        return self._noise_db.exceeded_by(_db(capture.noise + capture.power / BEST_SNR) - gain_db)

    @staticmethod
    def _at_the_noise(capture: Capture) -> Array | None:
        """Which antennas show no signal, if any. A few quantised values can all be zero in a fade."""
        floor = AT_THE_NOISE * len(capture.shapes) * capture.noise
        if len(capture.shapes) < 4 or capture.least_energy > floor:
            return None
        return capture.antenna_energy <= floor

    def _newly_dead(self, capture: Capture, dead: Array) -> list[int]:
        """A fade comes gradually and passes."""
        if self._usual_energy is None or self._last_energy is None:
            expected = np.median(capture.antenna_energy)
        else:
            recent = np.minimum(self._usual_energy, 3 * self._last_energy)
            expected = np.where(self._quiet_for >= LONGEST_FADE, self._usual_energy, recent)
        was_heard = expected > WELL_ABOVE * AT_THE_NOISE * len(capture.shapes) * capture.noise
        return np.flatnonzero(dead & was_heard).tolist()

    def learn(self, capture: Capture, accepted: Finding) -> None:
        if self.standing or accepted:  # seldom, and operations on flags are slow
            self.standing = (self.standing | accepted) & self._lasting
        self._noise_db.learn(_db(capture.noise + capture.power / BEST_SNR))
        self._weakness_db.learn(-_db(capture.power))
        if self._usual_energy is None:
            self._usual_energy = capture.antenna_energy.copy()
        self._usual_energy += 0.1 * (capture.antenna_energy - self._usual_energy)
        self._last_energy = capture.antenna_energy
        quiet = self._at_the_noise(capture)
        self._quiet_for = 0 if quiet is None else (self._quiet_for + 1) * quiet
        if quiet is not None and self.standing & Finding.DEAD_ANTENNA:
            self._usual_energy[quiet] = 0
