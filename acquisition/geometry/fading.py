"""How fast the received power changes along each axis. This needs no geometry, and no phase.

Two waves beat fastest when they come from opposite sides, and then the power repeats every half wavelength.
No room can make it change faster, so a table on which it does moves farther than it is told.
"""

from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, squared
from .loops import Loop

BLOCKS = 4  # of neighbouring subcarriers, whose power is averaged
FLOOR = 5e-5  # of the mean square: what moving gantries and cables add, and no wave explains
BACKLASH_MM = 0.7  # allowed for; three times as much still falls short of a refusal
GAIN_RIDGE = 1e-3
MARGIN = 1.1  # on the wavenumber, for a scale that is a little off


def block_powers(csi: Array) -> Array:
    """(places, captures, antennas, subcarriers) to (places, captures, channels), with means of about 1."""
    blocks = np.array_split(squared(csi).astype(float), min(BLOCKS, csi.shape[-1]), axis=-1)
    powers = np.stack([block.mean(-1) for block in blocks], axis=-1).reshape(*csi.shape[:2], -1)
    levels = powers.mean((0, 1))
    return powers / (np.maximum(levels, np.median(levels)) + TINY)


def noise_of(powers: Array, earlier: Array | None) -> float:
    """The variance of a place's mean power: the most that any repetition shows."""
    means, captures = powers.mean(1), powers.shape[1]
    found: list[Any] = [np.mean((means[0] - means[-1]) ** 2) / 2]
    if captures > 1:
        found.append(powers.var(1, ddof=1).mean() / captures)
    if earlier is not None:  # this alone shows someone who passed by in mid-loop
        found.append(np.mean((means - earlier.mean(1)) ** 2) / (1 + captures / earlier.shape[1]))
    return float(max(found))


def excess(loop: Loop, powers: Array, noise: float, wavenumbers: Array) -> Array:
    """(2,): how many times more the power changes than waves of these radians per mm, and noise, allow."""
    found, steps = np.zeros(2), loop.steps
    for axis, (starts, step_mm) in enumerate(loop.runs):
        sides = np.array([powers[start:][: steps + 1].mean(1) for start in starts])
        play = float(np.mean(np.diff(sides, axis=1) ** 2)) * (BACKLASH_MM / step_mm) ** 2
        found[axis] = _excess(sides, 2 * MARGIN * wavenumbers[axis] * step_mm, noise, play)
    return found


def _excess(sides: Array, fastest: float, noise: float, play: float) -> float:
    """Of (sides, places, channels), with `fastest` in radians per step. Backlash adds `play` at one end."""
    places = int(sides.shape[1])
    waves = np.exp(1j * np.outer(np.arange(places), np.linspace(-fastest, fastest, 41)))
    # Shapes along a side, the least like any wave first. The constant keeps the mean power out of those.
    shapes = np.linalg.eigh(np.real(waves @ waves.conj().T) + 1e4)[1].T
    variance, ratios = float(np.mean((sides - 1) ** 2)), [0.0]
    for count in range(2, places - 2):
        rare = shapes[:count]
        found = float(np.mean([_unexplained(rare, side) for side in sides]))
        allowed = variance * squared(rare @ waves).sum(0).max() + play * squared(rare[:, 0]).sum()
        ratios.append(found / (allowed + count * (noise + FLOOR)))
    return max(ratios)


def _unexplained(rare: Array, side: Array) -> float:
    """The power in the rare shapes, less what a receiver's automatic gain could have put there."""
    form: Array = rare.T @ rare * (side @ side.T) / side.shape[1]
    ridge = GAIN_RIDGE * np.eye(len(side)) + 1  # the ones keep the mean gain as it is
    gains = 1 - np.asarray(np.linalg.solve(form + ridge, form.sum(1)), float)
    return float(gains @ form @ gains)
