"""CSI against delay. A tap is the delay that a band can resolve: one over its width.

Each clock group's timing may be new in every sample, so delays count from the group's strongest arrival.
"""

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import TINY, AntennaSets, squared
from ..radio_traits import RadioTraits
from .source import per_radio

LEAST_TONES = 8
MOST_UNEVEN_TONES = 4096  # filling their gaps costs the cube
LEAST_FILLED = 2 / 3  # of the even tones that span an uneven band
# Shares of the range within which delays can be told apart, which is one over the tones' spacing.
EVEN_REACH = (-1 / 4, 3 / 4)
UNEVEN_REACH = (-1 / 8, 3 / 8)  # the other half is given up, to fill the gaps


def why_no_delays(radio: RadioTraits) -> str | None:
    tones_hz = radio.frequencies_hz
    if not radio.has_phase:
        return "this radio gives amplitudes alone, and delays need its phase"
    if len(tones_hz) < LEAST_TONES:
        return f"delays need at least {LEAST_TONES} subcarriers, and this radio has {len(tones_hz)}"
    if len(tones_hz) < LEAST_FILLED * _even_count(tones_hz):
        return "the gaps in this band are too wide to show delays; select one part of it in the xarray view"
    if len(tones_hz) > MOST_UNEVEN_TONES and not _is_even(tones_hz):
        return f"delays are limited to {MOST_UNEVEN_TONES:,} subcarriers if these are unevenly spaced"
    return None


def _even_count(tones_hz: Array) -> int:
    return round(np.ptp(tones_hz) / (np.median(np.diff(tones_hz)) + TINY)) + 1


def _is_even(tones_hz: Array) -> bool:
    return np.allclose(np.diff(tones_hz), tones_hz[1] - tones_hz[0], rtol=1e-3)


def _hann(offsets_hz: Array, step_hz: float) -> Array:
    """Keeps a strong path's side lobes, at -31 dB and falling, from passing for echoes."""
    return np.cos(np.pi * offsets_hz / (np.ptp(offsets_hz) + step_hz)) ** 2


class DelayDomain:
    def __init__(self, radio: RadioTraits, points_per_tap: int = 4) -> None:
        if reason := why_no_delays(radio):
            raise InputError(reason)
        tones_hz, self.groups = radio.frequencies_hz, AntennaSets(radio.clock_groups)
        count, even = _even_count(tones_hz), _is_even(tones_hz)
        self._offsets_hz: Array = tones_hz - (tones_hz[0] + tones_hz[-1]) / 2
        self._step_hz = float(np.ptp(tones_hz) / (count - 1))
        self.tap_ns = 1e9 / (count * self._step_hz)
        even_hz = (np.arange(count) - (count - 1) / 2) * self._step_hz
        window = _hann(even_hz, self._step_hz)
        self._window = (window / window.sum()).astype(np.float32)
        self.noise_share = float((self._window**2).sum())  # of one tone's noise, at each delay
        self._filling = None if even else self._filling_matrix(even_hz)
        self._length = count * points_per_tap
        self._points = np.arange(
            *(round(end * self._length) for end in (EVEN_REACH if even else UNEVEN_REACH))
        )
        self.delay_ns = self._points * self.tap_ns / points_per_tap
        self.single_path = squared(np.fft.ifft(self._window, self._length, norm="forward")[self._points])

    def _filling_matrix(self, even_hz: Array) -> Array:
        """(tones, even tones): the best linear estimate, for paths anywhere within the reach."""
        early, late = UNEVEN_REACH

        def covariance(to_hz: Array) -> Array:
            steps = (to_hz - self._offsets_hz[:, None]) / self._step_hz
            return np.sinc((late - early) * steps) * np.exp(-1j * np.pi * (late + early) * steps)

        known = covariance(self._offsets_hz) + 1e-3 * np.eye(len(self._offsets_hz))
        return np.linalg.solve(known, covariance(even_hz)).astype(np.complex64)

    def strongest_arrival_ns(self, csi: Array) -> Array:
        """(samples, groups), on the radio's own timing, within half the range of delays either way."""
        per_step = 1 if self._filling is None else 4  # uneven tones take the nearest slot of a finer comb
        slots = np.rint((self._offsets_hz - self._offsets_hz[0]) * per_step / self._step_hz).astype(int)
        points = 2 * len(self._window)
        comb = np.zeros((*csi.shape[:2], points * per_step), np.complex64)
        comb[..., slots] = csi * _hann(self._offsets_hz, self._step_hz).astype(np.float32)
        around = np.arange(-points // 2 - 1, points // 2 + 1)
        power = self.groups.sum(squared(np.fft.ifft(comb)), 1)[..., around]
        peak = power[..., 1:-1].argmax(-1)[..., None]
        before, top, after = np.moveaxis(
            np.log(np.take_along_axis(power, peak + np.arange(3), -1) + TINY), -1, 0
        )
        between = (before - after) / np.minimum(2 * (before - 2 * top + after), -1e-9)
        return (around[1 + peak[..., 0]] + between.clip(-1, 1)) * self.tap_ns / 2

    def responses(self, csi: Array, arrival_ns: Array) -> Array:
        """(samples, antennas, delays), after each group's arrival. A lone path keeps its amplitude."""
        turns = np.exp(2e-9j * np.pi * arrival_ns[..., None] * self._offsets_hz).astype(np.complex64)
        csi = csi * (turns if self.groups.count == 1 else turns[:, self.groups.of_antenna])
        even = csi if self._filling is None else csi @ self._filling
        return np.fft.ifft(even * self._window, self._length, norm="forward")[..., self._points]

    def profiles(self, csi: Array, arrival_ns: Array) -> Array:
        """(samples, delays): the power, as a mean over the antennas."""
        return squared(self.responses(csi, arrival_ns)).mean(1)


domain_of = per_radio(DelayDomain)
