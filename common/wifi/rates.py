"""Evening out what a sender's rate does to its spectrum.

A sender may filter each rate differently, as by lowering the band's edges where it uses more power. That
changes the amplitude of each tone, alike on all receiving antennas, and looks like a change of the channel.
Two packets in quick succession have crossed the same channel, so where their rates differ they show it.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .packets import CLOCK_WRAP_US

NEAR_US = 100_000  # packets so close in time are compared
PAIRS = 64  # the most that are learned from at once, for any two rates; and that are remembered of one rate
FEWEST_STEADY = 4  # pairs of one rate, to know what chance does
STEADY_EVERY = 16  # calls, of which one learns more of that once it is known
CLEAR = 9  # times what chance gives, in power, by which two rates must differ
LEAST_CHANGE = 1e-4  # share of the power
MOST_RATES = 32  # damage can make any number
EVENED = "Where a sender's rate changes its spectrum, each packet is given the spectrum of its usual rate."


@dataclass
class _Switches:
    """Between two rates."""

    spectra: Array  # (2, tones): the sums of each one's
    count: int = 0


def _spectra(csi: Array) -> Array:
    """(..., tones): each tone's share of a packet's power."""
    power = np.square(np.abs(csi), dtype=float).sum(axis=-2) + 1e-30
    return power / power.sum(axis=-1, keepdims=True)


def _change(spectra: Array) -> Array:
    """Between (2, ..., tones), as a share of the power."""
    return np.square(np.sqrt(spectra[0]) - np.sqrt(spectra[1])).sum(axis=-1)


class RateLeveller:
    """For one sender's packets of one kind. Those of the `usual` rate stay as they are."""

    def __init__(self, usual: int) -> None:
        self._usual = usual
        self._steady = deque[float](maxlen=PAIRS)  # changes between packets of one rate
        self._switches: dict[tuple[int, int], _Switches] = {}
        self._rates = [usual]
        self._last: tuple[Array, Array] | None = None  # a packet's CSI and HEADS
        self._calls = 0
        self._gains: dict[int, Array] | None = None

    def follow(self, csi: Array, heads: Array) -> None:
        """As `learn`, of packets that follow those of the last call."""
        self._calls += 1
        last_csi, last_heads = self._last or (csi[:0], heads[:0])
        switched = len({*last_heads["rate"].tolist(), *heads["rate"].tolist()}) > 1
        if switched or len(self._steady) < PAIRS or self._calls % STEADY_EVERY == 0:
            self.learn(np.concatenate([last_csi, csi]), np.concatenate([last_heads, heads]))
        self._last = csi[-1:].copy(), heads[-1:]

    def learn(self, csi: Array, heads: Array, rows: Array | None = None) -> None:
        """From (packets, antennas, tones) and their HEADS, in their order; or from those `rows` of both."""
        rows = np.arange(len(heads)) if rows is None else rows
        pairs = np.array([rows[:-1], rows[1:]])[:, np.diff(heads["clock_us"][rows]) % CLOCK_WRAP_US < NEAR_US]
        rates = heads["rate"][pairs]
        pairs = np.where(rates[0] > rates[1], pairs[::-1], pairs)
        keys = np.where(rates[0] == rates[1], -1, rates.min(axis=0) << 8 | rates.max(axis=0))
        for key in np.unique(keys).tolist():
            alike = pairs[:, keys == key]
            spectra = _spectra(csi[alike[:, :: 1 + alike.shape[1] // PAIRS]])
            if key < 0:
                self._steady.extend(_change(spectra).tolist())
            elif len(known := [*dict.fromkeys([*self._rates, *divmod(key, 256)])]) <= MOST_RATES:
                found = self._switches.setdefault(divmod(key, 256), _Switches(0 * spectra[:, 0]))
                found.spectra += spectra.sum(axis=1)
                found.count += spectra.shape[1]
                self._rates, self._gains = known, None

    def level(self, csi: Array, rates: Array) -> int:
        """In place, and with each packet's power kept. Gives how many it changed."""
        if len(self._steady) < FEWEST_STEADY or (rates == self._usual).all():
            return 0
        self._gains, changed = self._solved() if self._gains is None else self._gains, 0
        for rate, gains in self._gains.items():
            rows = np.flatnonzero(rates == rate)
            for start in range(0, len(rows), 1024):
                some = csi[block := rows[start : start + 1024]]
                kept = np.sqrt(_spectra(some) @ gains**2)
                csi[block] = some * (gains / kept[:, None, None]).astype(np.float32)
            changed += len(rows)
        return changed

    def _solved(self) -> dict[int, Array]:
        """What to multiply each rate's tones by, if anything. Rates may be linked only through others."""
        if not self._switches:
            return {}
        chance = CLEAR * float(np.quantile(self._steady, 0.9))
        links, steps = np.zeros((len(self._switches), len(self._rates))), list[Array]()
        for link, (rates, found) in zip(links, self._switches.items(), strict=True):
            link[[self._rates.index(rate) for rate in rates]] = np.sqrt(found.count) * np.array([-1, 1])
            is_clear = _change(found.spectra / found.count) > chance / found.count + LEAST_CHANGE
            steps.append(is_clear * np.sqrt(found.count) * np.log(found.spectra[0] / found.spectra[1]) / 2)
        logs = np.linalg.lstsq(links[:, 1:], np.array(steps))[0]
        each = zip(self._rates[1:], logs, strict=True)
        return {rate: np.exp(log) for rate, log in each if log.var() > LEAST_CHANGE}
