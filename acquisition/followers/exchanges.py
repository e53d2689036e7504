"""Have two users changed slots since the dataset began? To a table's checks, that is only a changed room.

At each antenna, one user's channel times the conjugate of another's does not depend on the antenna's phase,
which a restart may have changed. It turns into its own conjugate if the two are exchanged.
"""

from itertools import combinations

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import Band
from ..engine.run import Run
from .anchors import STORED
from .listening import change, listen

NEARER = 4  # times, that it must be to the exchanged one; the room may have changed as well
LEAST_APART = 0.02  # share of the power


def refuse_if_exchanged(run: Run) -> None:
    """Goes to the stored reference points, until one shows no exchange."""
    if not (stored := run.store.arrays(STORED)):
        return
    pairs, band = list(combinations(run.recording, 2)), run.instrument.bands[0]
    for places_mm, then in zip(stored["places_mm"][:, 0], stored["csi"][:, 0], strict=True):
        now = listen(run.instrument, run.fleet.everyone(places_mm), []).csi
        shared = then.any((0, 2)) & now.any((0, 2))
        both = np.array([then, now]) * shared[:, None]
        if not (pairs := [pair for pair in pairs if _exchanged(band, *both[:, pair])]):
            return
    first, second = (f"user {run.rig.riders[each].user} ({run.name_of(each)})" for each in pairs[0])
    raise run.rig.error(
        f"{run.rig.key_of(pairs[0][1])}.user",
        f"{first} and {second} have changed slots since this dataset began; put that back as it was",
    )


def _exchanged(band: Band, then: Array, now: Array) -> bool:
    """Of two users' (2, antennas, subcarriers)."""
    if band.has_phase:
        then, now = (csi.conj() * csi[::-1] for csi in (then, now))
    same, exchanged = (change(band, before, now).sum() for before in (then, then[::-1]))
    return bool(same > max(NEARER * exchanged, LEAST_APART))
