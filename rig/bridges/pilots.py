"""The uplink pilot, and the channels that it reveals. No I/O.

All users send one OFDM symbol together, then fall silent, over and over. Each has every (users + 1)th
subcarrier. The comb's spare tooth holds the receiver's DC spike, and shows the noise.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft

from ...common.arrays import Array
from ...common.errors import DeviceError

PEAK = 0.7  # of a converter's full scale
_LEAST_POWER_RATIO = 2.0  # of a user's subcarriers to the spare ones: an SNR of 0 dB
_SURE_POWER_RATIO = 4.0


@dataclass(frozen=True)
class ChannelEstimate:
    csi: Array  # complex (users, antennas, subcarriers)
    start: int  # the sample, modulo the period, at which a path of no delay begins


class Pilot:
    def __init__(self, users: int, subcarriers: int) -> None:
        teeth = users + 1
        # A fifth of the band stays empty, for the radio's filters.
        self.fft_size = 16 * int(scipy.fft.next_fast_len(max(math.ceil(teeth * subcarriers / 12.8), 8)) or 0)
        self.prefix = self.fft_size // 8
        self.period = 2 * self.fft_size
        spare = teeth * (np.arange(subcarriers) - subcarriers // 2)
        self.bins: Array = spare + np.arange(1, teeth)[:, None]  # (users, subcarriers), from the carrier
        self._spare_bins = np.append(spare[spare != 0], spare[-1] + teeth)
        # A chirp's envelope is nearly flat. Each user's begins at another time, so that they do not pile up.
        # It does not depend on the count of subcarriers, so a bridge told a near count is still right.
        length = self.fft_size / teeth
        shifted = spare / teeth + np.arange(users)[:, None] * length / users
        spectrum = np.zeros((users, self.fft_size), complex)
        np.put_along_axis(spectrum, self.bins, np.exp(-1j * np.pi * shifted**2 / length), axis=1)
        symbol = np.fft.ifft(spectrum)
        symbol *= PEAK / np.abs(symbol).max()
        self.waveforms: Array = np.zeros((users, self.period), np.complex64)
        self.waveforms[:, : self.prefix + self.fft_size] = np.hstack([symbol[:, -self.prefix :], symbol])
        self.symbols: Array = np.take_along_axis(np.fft.fft(symbol), self.bins, axis=1)
        self._matched = np.fft.fft(self.waveforms).conj().astype(np.complex64)

    def frequencies_hz(self, carrier_hz: float, sample_rate_hz: float) -> Array:
        return carrier_hz + self.bins * sample_rate_hz / self.fft_size

    def estimate(self, samples: Array, expected_start: int | None = None) -> ChannelEstimate:
        """Least squares, from (antennas, 2 periods) of samples.

        The strongest path is given no delay, unless it lies near `expected_start`: keeping that reference
        keeps the CSI smooth while paths fade in and out.
        """
        if not np.isfinite(samples).all():
            raise DeviceError("the samples are not finite numbers; the sink's type must be complex float32")
        profiles = self._delay_profiles(samples[:, : self.period])
        start = int(profiles.sum(axis=0).argmax())
        if expected_start is not None and abs(self._offset(start, expected_start)) <= self.prefix // 8:
            start = expected_start % self.period
        # Opening the window early leaves room for paths that come before the reference.
        early = self.prefix // 4
        first = (start + self.prefix - early) % self.period
        spectrum = np.fft.fft(samples[:, first : first + self.fft_size].astype(complex))
        received = spectrum[:, self.bins].transpose(1, 0, 2)
        self._require_pilots(received, spectrum[:, self._spare_bins], profiles, start)
        sent = self.symbols * np.exp(-2j * np.pi * self.bins * early / self.fft_size)
        return ChannelEstimate(received / sent[:, None], start)

    def _delay_profiles(self, period: Array) -> Array:
        """(users, period): each user's power at each delay, over all antennas."""
        spectrum = np.fft.fft(period)
        spectrum[:, 0] = 0
        return np.array([(np.abs(np.fft.ifft(spectrum * user)) ** 2).sum(axis=0) for user in self._matched])

    def _offset(self, sample: int, reference: int) -> int:
        return (sample - reference + self.period // 2) % self.period - self.period // 2

    def _require_pilots(self, received: Array, spare: Array, profiles: Array, start: int) -> None:
        """One silent user is for the sample checks to report. No pilot at all, or a smeared one, is ours."""
        powers, noise = np.mean(np.abs(received) ** 2, axis=(1, 2)), np.mean(np.abs(spare) ** 2)
        if powers.max() <= _LEAST_POWER_RATIO * noise:
            raise DeviceError(
                "no pilot in the samples. Check that the users transmit, on the receiver's frequency "
                "reference, and that --users, --subcarriers and --antennas are right"
            )
        for user in np.flatnonzero(powers > _SURE_POWER_RATIO * noise):
            late = self._offset(int(profiles[user].argmax()), start)
            if not -self.prefix // 4 <= late <= self.prefix * 3 // 4:
                raise DeviceError(
                    f"user {user}'s pilot is {late:+} samples from the others', outside the prefix of "
                    f"{self.prefix}; start all transmitters on one PPS edge"
                )
