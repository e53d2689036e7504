"""CSI against delay. A tap is the delay that a band can resolve: one over its width.

Each clock group's timing may be new in every sample, so delays count from the group's strongest arrival.
"""

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import TINY, AntennaSets, squared, unit_phasors
from ..radio_traits import RadioTraits
from .source import per_radio

LEAST_TONES = 8
MOST_UNEVEN_TONES = 4096  # filling their gaps costs the cube
LEAST_FILLED = 2 / 3  # of the even tones that span an uneven band
COMB_SLOTS = 4  # to a step. To find the strongest arrival, uneven tones take the nearest slot
# Shares of the range within which delays can be told apart, which is one over the tones' spacing.
EVEN_REACH = (-1 / 4, 3 / 4)
UNEVEN_REACH = (-1 / 8, 3 / 8)  # the other half is given up, to fill the gaps
NOISE_MARGIN_DB = 10  # on a single antenna, noise alone peaks nearly so far above its mean
# A band of tens of megahertz blurs a room's first echoes into the direct path, and they pull its angle by
# degrees. They are weakest on its rising edge. So it is taken there, as low down as noise allows.
EDGE_DB = -15
EDGE_SNR_DB = 35  # of all antennas together
EDGE_TAPS = 8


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
        self._even_hz = even_hz = (np.arange(count) - (count - 1) / 2) * self._step_hz
        window = _hann(even_hz, self._step_hz)
        self._window = (window / window.sum()).astype(np.float32)
        self.noise_share = float((self._window**2).sum())  # of one tone's noise, at each delay
        self._filling = None if even else self._filling_matrix(even_hz)
        self._length = count * points_per_tap
        self._points = np.arange(
            *(round(end * self._length) for end in (EVEN_REACH if even else UNEVEN_REACH))
        )
        self.delay_ns = self._points * self.tap_ns / points_per_tap
        self.single_path = squared(np.fft.ifft(window / window.sum(), self._length, norm="forward"))[
            self._points
        ]

    def _filling_matrix(self, even_hz: Array) -> Array:
        """(tones, even tones): the best linear estimate, for paths anywhere within the reach."""
        early, late = UNEVEN_REACH

        def covariance(to_hz: Array) -> Array:
            steps = (to_hz - self._offsets_hz[:, None]) / self._step_hz
            return np.sinc((late - early) * steps) * np.exp(-1j * np.pi * (late + early) * steps)

        known = covariance(self._offsets_hz) + 1e-3 * np.eye(len(self._offsets_hz))
        return np.linalg.solve(known, covariance(even_hz)).astype(np.complex64)

    def _group_power(self, padded: Array) -> Array:
        """(samples, groups, delays), summed over each group's antennas."""
        parts = _inverse_fft(padded).view(np.float32)
        if self.groups.count == 1:
            sums = np.einsum("nak,nak->nk", parts, parts)[:, None]
        else:
            sums = self.groups.sum(np.square(parts, out=parts), 1)
        return sums[..., ::2] + sums[..., 1::2]

    def _peak_ns(self, power: Array) -> Array:
        """Of `_group_power` at two points a tap."""
        around = np.arange(-len(self._window) - 1, len(self._window) + 1)
        power = power.take(around, -1, mode="wrap")
        peak = power[..., 1:-1].argmax(-1)[..., None]
        before, top, after = np.moveaxis(
            np.log(np.take_along_axis(power, peak + np.arange(3), -1) + TINY), -1, 0
        )
        between = (before - after) / np.minimum(2 * (before - 2 * top + after), -1e-9)
        return (around[1 + peak[..., 0]] + between.clip(-1, 1)) * self.tap_ns / 2

    def strongest_arrival_ns(self, csi: Array) -> Array:
        """(samples, groups), on the radio's own timing, within half the range of delays either way."""
        if self._filling is None:
            return self._peak_ns(self._group_power(self._padded(csi, 2 * len(self._window))))
        slots = np.rint((self._offsets_hz - self._offsets_hz[0]) * COMB_SLOTS / self._step_hz).astype(int)
        unused = np.gcd.reduce(slots, initial=COMB_SLOTS)  # tones that only have gaps need no finer comb
        comb = np.zeros((*csi.shape[:2], 2 * len(self._window) * COMB_SLOTS // unused), np.complex64)
        comb[..., slots // unused] = csi * _hann(self._offsets_hz, self._step_hz).astype(np.float32)
        return self._peak_ns(self._group_power(comb))

    def _padded(self, even: Array, length: int) -> Array:
        padded = np.zeros((*even.shape[:2], length), np.complex64)
        np.multiply(even, self._window * np.float32(length), out=padded[..., : len(self._window)])
        return padded

    def _from_arrival(self, csi: Array, arrival_ns: Array) -> Array:
        """On even tones, with each group's arrival at the delay 0."""
        turns = unit_phasors(2e-9 * np.pi * arrival_ns[..., None] * self._offsets_hz)
        csi = csi * (turns if self.groups.count == 1 else turns[:, self.groups.of_antenna])
        if self._filling is None:
            return csi
        return (csi.reshape(-1, csi.shape[2]) @ self._filling).reshape(*csi.shape[:2], len(self._window))

    def responses(self, csi: Array) -> Array:
        """(samples, antennas, delays), after each group's arrival. A lone path keeps its amplitude."""
        even = self._from_arrival(csi, self.strongest_arrival_ns(csi))
        return _inverse_fft(self._padded(even, self._length))[..., self._points]

    def profiles(self, csi: Array) -> tuple[Array, Array]:
        """The antennas' mean power (samples, delays), and the strongest arrival (samples, groups).

        Two points a tap hold all that there is to know of the power. So it is that which is moved to the
        arrival and interpolated, not each antenna's response.
        """
        points = 2 * len(self._window)
        if self._filling is None:
            power = self._group_power(self._padded(csi, points))
            arrival_ns = shift_ns = self._peak_ns(power)
        else:  # gaps can be filled only once the arrival is known
            arrival_ns = self.strongest_arrival_ns(csi)
            power = self._group_power(self._padded(self._from_arrival(csi, arrival_ns), points))
            power, shift_ns = power.sum(1, keepdims=True), np.zeros((1, 1))
        lags = np.fft.rfft(power.astype(float))
        turns = np.exp(2e-9j * np.pi * self._step_hz * shift_ns)[..., None]
        lags[..., 1:] *= np.cumprod(turns.repeat(lags.shape[2] - 1, -1), -1)  # quicker than an exp for each
        moved = np.fft.irfft(lags.sum(1), self._length)[:, self._points]
        return np.abs(moved) * (self._length / points / csi.shape[1]), arrival_ns

    def first_arrivals(self, csi: Array, noise: Array) -> Array:
        """(samples, antennas) on one clock: the rising edge of the first path. `noise` is one value's."""
        profiles, arrival_ns = self.profiles(csi)
        early = (self.delay_ns <= 0) & (self.delay_ns >= -EDGE_TAPS * self.tap_ns)
        level, delay_ns = np.sqrt(profiles[:, early]), self.delay_ns[early]  # the last is the peak
        margin = max(10 ** (EDGE_SNR_DB / 10) / csi.shape[1], 10 ** (NOISE_MARGIN_DB / 10))
        clear = np.sqrt(noise * self.noise_share * margin)
        least = np.minimum(np.maximum(level[:, -1] * 10 ** (EDGE_DB / 20), clear), level[:, -1])
        above = (level >= least[:, None]).argmax(1).clip(1)
        low, high = np.take_along_axis(level, above[:, None] + (-1, 0), 1).T
        share = ((least - low) / (high - low + TINY)).clip(0, 1)
        edge_ns = delay_ns[above - 1] + share * (delay_ns[1] - delay_ns[0])
        taking = self._window * unit_phasors(2e-9 * np.pi * edge_ns[:, None] * self._even_hz)
        if self._filling is not None:
            taking = taking @ self._filling.T
        taking *= unit_phasors(2e-9 * np.pi * arrival_ns * self._offsets_hz)
        return (csi @ taking[..., None])[..., 0]


def _inverse_fft(padded: Array) -> Array:
    """In place. NumPy takes several times as long if it pads, or with another `norm`."""
    return np.fft.ifft(padded, out=padded)


domain_of = per_radio(DelayDomain)
