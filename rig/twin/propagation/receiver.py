"""What a real base station makes of a channel. The figures are those of the KU Leuven recordings."""

from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from ....common.arrays import Array
from .channel import Channel, Scene
from .drift import Drift
from .room import BLOCKER_LOSS_DB, LIGHT_MM_S

SCALE = 1 / 256
NOISE_RMS = 0.017  # complex
DEFAULT_SNR_DB = 25.0
GAIN_SPREAD_DB = 2.2
JITTER_RAD = np.radians(0.46)  # new in each capture, for each user and for each antenna
WARM_UP_S = 120.0  # time constant
UNSYNCHRONISED_TAPS = 1.0  # the timing offset is even within this much either way


@cache
def _normal_quantiles() -> Array:
    """Indexed by fresh random bits, this gives normal noise six times faster than NumPy's generator."""
    quantile = NormalDist().inv_cdf
    return np.array([quantile((index + 0.5) / 2**16) for index in range(2**16)], np.float32)


class Receiver:
    """Gains, filters, drift, jitter, noise and rounding.

    The hardware is the same for every `seed`, which sets noise and drift. Antenna phases follow the boot.
    `snr_db` is the mean in the middle of the room; a blocker lowers it. Each `unit` is a station of its own.
    """

    def __init__(
        self,
        channel: Channel,
        users: int,
        *,
        seed: int = 0,
        snr_db: float = DEFAULT_SNR_DB,
        synchronised: bool = True,
        clock_groups: Sequence[Sequence[int]] = (),
        has_phase: bool = True,
        unit: int = 0,
        rounds: bool = True,
    ) -> None:
        antennas, subcarriers = len(channel.antennas_mm), len(channel.frequencies_hz)
        self._users, self._synchronised = users, synchronised and len(clock_groups) < 2
        self._has_phase, self._groups = has_phase, max(len(clock_groups), 1)
        self._group_of = np.zeros(antennas if self._groups > 1 else 1, int)
        for group, members in enumerate(clock_groups[1:], 1):
            self._group_of[list(members)] = group
        self._unit, self._rounds = unit, rounds
        self._rng = np.random.Generator(np.random.SFC64([seed, 2, unit]))
        self._antenna_phase = Drift(self._rng, antennas, np.radians(0.35), np.radians(2.0))
        self._antenna_level = Drift(self._rng, antennas, 0.002, 0.006)
        self._user_phase = Drift(self._rng, users, np.radians(0.25), np.radians(4.0))
        self._band = np.linspace(-0.5, 0.5, subcarriers)

        hardware = np.random.default_rng([3, 0, unit])
        levels = 10 ** (hardware.normal(0, GAIN_SPREAD_DB, antennas).clip(-5, 5) / 20)
        self._levels = levels / np.sqrt(np.mean(levels**2))
        cable_taps = hardware.normal(0, 0.04, (antennas, 1))
        rms, delay_s = _middle_of_room(channel)
        timing = np.exp(2j * np.pi * (channel.frequencies_hz - channel.frequencies_hz.mean()) * delay_s)
        ripple = 1 + 0.005 * hardware.normal(size=(users, 1, subcarriers, 2)).view(complex)[..., 0]
        roll_off = 1 - 0.17 * np.exp(-(self._band + 0.5) / 0.08)
        snr_db -= BLOCKER_LOSS_DB if channel.room.blockers else 0
        gain = NOISE_RMS * 10 ** (snr_db / 20) / rms / SCALE
        cables = np.exp(-2j * np.pi * cable_taps * self._band)
        self._filters = (gain * timing * roll_off * ripple * cables).astype(np.complex64)
        self.boot(0, time_s=0)

    def boot(self, number: int, time_s: float) -> None:
        """Switch on at `time_s`: the oscillators lock at new phases, and then warm up."""
        rng = self.lock(number)
        self._cold = 0.02 + 1j * np.radians(rng.normal(8, 3, len(self._levels)))  # log of the gain when cold
        self._booted_s = time_s

    def lock(self, number: int) -> np.random.Generator:
        """The oscillators take the phases of that boot. Gives its random numbers, for what else it sets."""
        rng = np.random.default_rng([number, 4, self._unit])
        self._phases = rng.uniform(0, 2 * np.pi, len(self._levels))
        return rng

    def amplify(self, response: Array, time_s: float) -> Array:
        """Turn a channel's response, in place, into a capture before noise, in steps of SCALE."""
        rng, warming = self._rng, np.exp(-(time_s - self._booted_s) / WARM_UP_S)
        phases = self._phases + self._antenna_phase.at(time_s) + rng.normal(0, JITTER_RAD, len(self._phases))
        antennas = self._levels * np.exp(self._antenna_level.at(time_s) + 1j * phases + warming * self._cold)
        users = self._user_phase.at(time_s) + rng.normal(0, JITTER_RAD, self._users)
        response *= self._filters
        response *= np.outer(np.exp(1j * users), antennas).astype(np.complex64)[:, :, None]
        if not self._synchronised:
            turns, taps = rng.uniform(-1, 1, (2, self._users, self._groups, 1))
            clocks = np.exp(2j * np.pi * (turns + UNSYNCHRONISED_TAPS * taps * self._band)).astype("c8")
            response *= clocks[:, self._group_of]
        return response

    def digitise(self, signal: Array, noise_factor: float = 1.0) -> Array:
        """int16 (users, antennas, subcarriers, 2), from what `amplify` gave. Unless it `rounds`, float32."""
        bits = self._rng.bit_generator.random_raw((signal.size + 1) // 2).view(np.uint16)
        values = _normal_quantiles().take(bits[: 2 * signal.size]).reshape(*signal.shape, 2)
        values *= noise_factor * NOISE_RMS / SCALE / 2**0.5
        values += signal[..., None].view(np.float32)
        if not self._has_phase:
            values[..., 0], values[..., 1] = np.hypot(values[..., 0], values[..., 1]), 0
        if not self._rounds:
            return values
        return np.rint(values, out=values).clip(-32767, 32767, out=values).astype(np.int16)


def _middle_of_room(channel: Channel) -> tuple[float, float]:
    """The RMS response and the direct delay, to which an operator sets the station's gain and timing."""
    room = channel.room
    offsets = np.array([(x, y, 0) for x in (-1100, -400, 300, 1000) for y in (-900, -200, 500, 1200)])
    probes = np.array([*room.centre_mm[:2], room.low_mm[2] + 400]) + offsets
    rms = np.sqrt(np.mean(np.abs(channel.response(Scene(probes))) ** 2))
    return float(rms), float(
        np.linalg.norm(probes[:, None] - channel.antennas_mm, axis=2).mean() / LIGHT_MM_S
    )
