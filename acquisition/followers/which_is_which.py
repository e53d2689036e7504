"""Has each antenna on a carriage, or each that stands still, the user number that the rig file gives it?

Moving a table cannot show that: all on its carriage move alike. Two other things can.

The overlap. Where the carriage can put one antenna where another has just been, both hear one channel
there. That needs no model of the room, works with a single receiving antenna, and proves the offset too.

The direct path. Across an array, two users' phases differ by a pattern that is reversed if they are
exchanged. The antennas' own phases cancel. Echoes disturb it, so it is taken at several places.
"""

from typing import Any

import numpy as np

from ...common.arrays import Array, Place
from ...labelling.checks.direct_path import direct_path_csi
from ...labelling.dsp.features import TINY
from ...labelling.dsp.fingerprint import clock_groups
from ...labelling.evidence import Result
from ..engine.instrument import Instrument
from .listening import CLEAR, LEAST_CHANGE, Heard, change, listen

OVERLAP_WAVELENGTHS = 1 / 32  # by which two antennas may miss each other's place
SAME_CHANNEL = 0.15  # share of the power: two antennas differ in pattern, and each scatters for the other
PLACES = 8
LEAST_ANTENNAS = 8  # on one clock
LEAST_FIT = 0.6
PLAIN_MARGIN = 0.4  # of the fit, which decides at a single place
SIGMAS, LEAST_MARGIN = 6, 0.02


def by_overlap(instrument: Instrument, table: int, mate: int) -> Result | None:
    """FAILED if the mate and the table's own user are exchanged; CANNOT_TELL if their channels differ anyway.

    None if no move tells the one from the other.
    """
    if not (places_mm := _overlapping(instrument, table, mate)):
        return None
    first, second = (listen(instrument, {table: place_mm}, [mate]) for place_mm in places_mm)
    stated, exchanged = change(instrument.bands[0], first.csi[[table, mate]], second.csi[[mate, table]])
    noise = first.noise[table] + second.noise[mate] + LEAST_CHANGE
    nearer, farther = sorted((stated, exchanged))
    if nearer > SAME_CHANNEL + noise:
        return Result.CANNOT_TELL
    if farther < CLEAR * max(nearer, noise):  # as on opposite arms of a turntable, which simply change places
        return None
    return Result.PASSED if stated < exchanged else Result.FAILED


def _overlapping(instrument: Instrument, table: int, mate: int) -> list[Place]:
    """Two places: at the second, the mate is where the table's own user is at the first."""
    from scipy import optimize

    own, other = instrument.mounts[table], instrument.mounts[mate]
    reach_mm = np.minimum(instrument.reach_mm[table], own.stage.travel_mm)

    def places_mm(shares: Array) -> Array:
        return shares.reshape(2, -1) * reach_mm

    def miss_mm(shares: Array) -> Array:
        first_mm, second_mm = places_mm(shares)
        return own.label_mm(first_mm) - other.label_mm(second_mm)

    solver: Any = optimize
    for start in (0.3, 0.7), (0.7, 0.3), (0.05, 0.95), (0.95, 0.05):
        shares: Array = solver.least_squares(miss_mm, np.repeat(start, len(reach_mm)), bounds=(0, 1)).x
        found = [tuple(place) for place in np.minimum(places_mm(shares).round(3), reach_mm).tolist()]
        near = np.linalg.norm(miss_mm(shares)) < OVERLAP_WAVELENGTHS * instrument.wavelength_mm
        if near and all(map(instrument.fleet.floors[table].reaches, found)):
            return found
    return []


class DirectPaths:
    """Of one table's riders. Goes to its places when first asked."""

    def __init__(self, instrument: Instrument, table: int, riders: list[int]) -> None:
        self._instrument, self._table, self._riders = instrument, table, riders
        self._antennas_mm, self._band = instrument.rig.array.positions_mm(), instrument.bands[0]
        self._clocks = clock_groups(self._band, len(self._antennas_mm))
        self._heard: dict[Place, Heard] = {}

    def judge(self, first: int, second: int) -> Result:
        """FAILED if these two riders are exchanged."""
        instrument = self._instrument
        able = self._band.has_phase and self._clocks.sizes.max() >= LEAST_ANTENNAS
        if not (able and instrument.rig.array.line_of_sight):
            return Result.CANNOT_TELL
        self._heard = self._heard or self._visit()
        fits = np.array([self._fits(place, heard, first, second) for place, heard in self._heard.items()])
        margins = fits[:, 0] - fits[:, 1]
        # Only where the echoes are new at each place do the margins' errors average out.
        apart_mm = np.ptp(list(self._heard), axis=0).max()
        spread = (
            instrument.mounts[first].moves and apart_mm > instrument.wavelength_mm and len(fits) == PLACES
        )
        needed = max(SIGMAS * margins.std(ddof=1) / np.sqrt(PLACES), LEAST_MARGIN) if spread else np.inf
        if fits.mean(0).max() < LEAST_FIT or abs(margins.mean()) < min(needed, PLAIN_MARGIN):
            return Result.CANNOT_TELL
        return Result.PASSED if margins.mean() > 0 else Result.FAILED

    def _visit(self) -> dict[Place, Heard]:
        instrument, table = self._instrument, self._table
        floor = instrument.fleet.floors[table]
        reach_mm = np.minimum(instrument.reach_mm[table], floor.travel_mm)
        # Each axis takes each of its eighths once, in an order of its own.
        shares = (np.outer(np.arange(PLACES), (1, 3, 5, 7)[: len(reach_mm)]) % PLACES + 0.5) / PLACES
        places_mm = [tuple(place) for place in (shares * reach_mm).round(3).tolist()]
        places_mm = list(filter(floor.reaches, places_mm)) or [instrument.fleet.target_mm[table]]
        return {place: listen(instrument, {table: place}, self._riders) for place in places_mm}

    def _fits(self, place_mm: Place, heard: Heard, first: int, second: int) -> list[float]:
        """From 0 to 1: how well the two users' phases fit the rig file, and how well its reverse."""
        instrument = self._instrument
        users_mm = np.array(
            [instrument.mounts[rider].seen_mm(np.array(place_mm)) for rider in (first, second)]
        )
        model = direct_path_csi(users_mm, self._antennas_mm, np.array([instrument.rig.station.carrier_hz]))
        expected = np.exp(1j * np.angle(np.vecdot(model[0], model[1])))
        seen = np.vecdot(heard.csi[first], self._band.aligned(heard.csi[[second]], heard.csi[first])[0])
        sums = (self._clocks.sum(seen * pattern) for pattern in (expected.conj(), expected))
        return [float(np.abs(each).sum() / (np.abs(seen).sum() + TINY)) for each in sums]
