"""How a still room's channel wanders, learned so that it can be told from a shift.

Over minutes the echoes of a room change by as much as a shift of a millimetre changes them, and a part of
that change looks exactly like a shift. But the things that wander stay where they are, so the array sees the
same few patterns wherever the user stands. A fit that discounts those patterns is several times more precise.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
from collections import deque

import numpy as np

from ...common.arrays import Array
from .features import TINY, Band, squared

MOST_DRIFT = 4e-3  # share of the power to allow for in a still room,
DRIFT_LEFT = 2.5e-4  # and once its patterns are learned
PATTERNS = 96
MEMORY = 512  # changes
LEAST_CHANGES = 16
MOST_ANTENNAS = 256  # for completing the changes, whose cost grows with their cube
COMPLETIONS = 4
DELAY_SPREAD = 1.5  # radians across the band by which a pattern's delay varies with the user's place


class RoomDrift:
    """Learns from changes that were seen with the user in place. All must share the antennas' phases."""

    def __init__(self, changes: Array | None = None) -> None:
        self._changes: deque[Array] = deque(() if changes is None else changes, maxlen=MEMORY)
        self._unused = len(self._changes)
        self._patterns: Array | None = None

    @property
    def changes(self) -> Array:
        """All that it knows, to store and to start another from."""
        return np.array(self._changes)

    @property
    def left(self) -> float:
        """The share of the power to allow for beyond the patterns, which a few changes do not all show."""
        return DRIFT_LEFT + MOST_DRIFT * (LEAST_CHANGES / max(len(self._changes), LEAST_CHANGES)) ** 2

    def learn(self, change: Array) -> None:
        """(2, shapes, antennas): a sample's unit shapes, and how it differed from what was expected."""
        self._changes.append(change)
        self._unused += 1

    def patterns(self, band: Band) -> Array | None:
        """(patterns, shapes, antennas), whose outer products sum to the drift's covariance."""
        count = len(self._changes)
        if count >= LEAST_CHANGES and self._unused > count / 4:
            self._unused = 0
            units, changes = self.changes.swapaxes(0, 1)
            whole = _complete(units, changes) if units.shape[-1] <= MOST_ANTENNAS else changes
            delayed = DELAY_SPREAD * band.delay_operator @ whole
            self._patterns = _principal(np.concatenate([whole, delayed])) / np.float32(np.sqrt(count))
        return self._patterns


def _complete(units: Array, changes: Array) -> Array:
    """Restores the part of each change that passed for antenna gains, from what the others have in common."""
    antennas = units.shape[-1]
    overlaps = units.conj().swapaxes(1, 2) @ units
    identity = np.eye(antennas, dtype=np.complex64)
    whole = changes
    for _ in range(COMPLETIONS):
        flat = whole.reshape(-1, antennas)
        mean_energy = float(squared(flat).sum()) / antennas + TINY
        precision = np.linalg.inv(flat.T @ flat.conj() / mean_energy + 0.01 * identity)
        pull = (units.conj() * (changes @ precision.T)).sum(1)
        gains = np.linalg.solve(precision * overlaps + 1e-4 * identity, pull[..., None])
        whole = changes - units * gains.swapaxes(1, 2)
    return whole


def _principal(vectors: Array) -> Array:
    flat = vectors.reshape(len(vectors), -1)
    if len(flat) > flat.shape[1]:
        energies, axes = np.linalg.eigh(flat.T @ flat.conj())
        strongest = (axes * np.sqrt(energies.clip(min=0))).T[-PATTERNS:]
    else:
        strongest = np.linalg.eigh(flat.conj() @ flat.T)[1].T[-PATTERNS:] @ flat
    return strongest.reshape(-1, *vectors.shape[1:])
