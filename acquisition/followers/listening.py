"""Every rider's channel at one place, and by how much two such channels differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, Place
from ...labelling.checks.leaks import LEAST_VALUES, WEAKER
from ...labelling.dsp.features import TINY, Band, squared
from ...labelling.findings import Finding
from ..engine.errors import UnusableCsiError
from ..engine.instrument import Instrument
from ..stations.part import StationAwayError

CAPTURES = 8
MOSTLY_NOISE = 0.3  # share of the power
CLEAR = 10  # times the noise
LEAST_CHANGE = 1e-3  # share of the power, that counts as clear on a radio with next to no noise
TRIAL_WAVELENGTHS = (0.25, 0.6)
ALIKE = 0.05  # a move changes a mate's channel by this share of its leader's change, at least


def change(band: Band, before: Array, after: Array) -> Array:
    """(users,): the share of the power in which two (users, antennas, subcarriers) differ, noise included.

    A user's level, and each clock's phase and delay, do not count. Unrelated channels give about 1 or more.
    """
    before = band.aligned(before, before)
    pair = [band.project_like(csi, before)[0] for csi in (before, band.aligned(after, before))]
    first, second = (each / np.sqrt(squared(each).sum((1, 2), keepdims=True) + TINY) for each in pair)
    return squared(first - second).sum((1, 2))


@dataclass(frozen=True)
class Heard:
    csi: Array  # (riders, antennas, subcarriers): the mean of several captures
    noise: Array  # (riders,): the `change` between two such means at rest

    def copies(self, band: Band) -> Array:
        """(riders,): whether a slot holds only what leaks in from a stronger user's."""
        power, copies = squared(self.csi).sum((1, 2)), np.zeros(len(self.csi), bool)
        for source in range(len(self.csi) if self.csi[0].size >= LEAST_VALUES else 0):
            apart = change(band, self.csi[[source] * len(self.csi)], self.csi)
            copies |= (power < WEAKER * power[source]) & (apart < 3 * self.noise + LEAST_CHANGE)
        return copies


def listen(instrument: Instrument, targets_mm: Mapping[int, Place], riders: Sequence[int]) -> Heard:
    """Goes there. Raises UnusableCsiError if one of `riders` stays silent."""
    band, silent = instrument.bands[0], list[int]()
    users = np.array([rider.user for rider in instrument.rig.riders])
    for _ in instrument.attempts():
        taken = instrument.unchecked_burst(targets_mm, CAPTURES, one_sided=True)
        instrument.fresh.remember(taken[-1][1])
        captures = np.nan_to_num([frame.csi(users) for frame, _ in taken], posinf=0, neginf=0)
        if not instrument.antennas_heard.any():
            raise StationAwayError
        captures[:, :, ~instrument.antennas_heard] = 0
        aligned = np.array([band.aligned(csi, captures[0]) for csi in captures])
        noise = change(band, aligned[: CAPTURES // 2].mean(0), aligned[CAPTURES // 2 :].mean(0)) / 2
        heard = (noise < MOSTLY_NOISE) & captures.any((2, 3)).all(0)
        if not (silent := [rider for rider in riders if not heard[rider]]):
            return Heard(aligned.mean(0), noise)
    raise UnusableCsiError(dict.fromkeys(silent, Finding.SILENT))


@dataclass(frozen=True)
class Trial:
    """What moving one table aside and back did. Arrays are by rider."""

    moved: Array  # the `change` by the moves
    clear: Array  # the least that counts, given the noise and what changed by itself
    noise: Array
    copies: Array  # whether a slot held nothing but a faint copy of another's, wherever the table was

    @classmethod
    def of(cls, instrument: Instrument, table: int, riders: Sequence[int]) -> "Trial":
        here_mm, band, wavelength_mm = (
            instrument.fleet.target_mm[table],
            instrument.bands[0],
            instrument.wavelength_mm,
        )
        places_mm = [
            instrument.beside(table, instrument.diagonals, n * wavelength_mm) for n in TRIAL_WAVELENGTHS
        ]
        heard = [listen(instrument, {table: mm}, riders) for mm in (here_mm, *places_mm, here_mm)]
        *moved, by_itself = (change(band, heard[0].csi, later.csi) for later in heard[1:])
        noise = np.mean([each.noise for each in heard], 0)
        copies = np.all([each.copies(band) for each in heard], 0)
        return cls(np.mean(moved, 0), CLEAR * np.maximum(by_itself, noise) + LEAST_CHANGE, noise, copies)

    def follows(self, rider: int, table: int) -> bool | None:
        """Whether a rider's channel changed about as much as the table's own. None if that cannot be told.

        A still user's changes a little too, as the carriage scatters.
        """
        needed = ALIKE * self.moved[table]
        if self.moved[rider] > max(needed, self.clear[rider]):
            return True
        return False if needed > max(self.clear[rider], ALIKE * self.clear[table]) else None
