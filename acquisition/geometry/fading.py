"""How fast the received power changes along each axis. This needs no geometry, and no phase.

Two waves beat fastest when they come from opposite sides, and then the power repeats every half wavelength.
No room can make it change faster, so a table on which it does moves farther than it is told.
"""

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


def noise_of(powers: Array) -> float:
    """The variance of a place's mean power: among its captures, or else between the loop's two ends."""
    if (captures := int(powers.shape[1])) > 1:
        return float(powers.var(1, ddof=1).mean()) / captures
    return float(squared(powers[0] - powers[-1]).mean()) / 2


def excess(
    loop: Loop, powers: Array, noise: float, wavenumbers: Array, earlier: Array | None = None
) -> Array:
    """(2,): how many times more the power changes than waves of these radians per mm, and noise, allow.

    Only the powers of an `earlier` walk round the loop show someone who passed by in mid-loop.
    """
    means, earlier = powers.mean(1), powers if earlier is None else earlier
    changes, in_both = means - earlier.mean(1), noise * (1 + powers.shape[1] / earlier.shape[1])
    found, steps = np.zeros(2), loop.steps
    for axis, (starts, step_mm) in enumerate(loop.runs):
        places = np.add.outer(starts, np.arange(steps + 1))
        sides: Array = means[places]
        play = float(squared(np.diff(sides, axis=1)).mean()) * (BACKLASH_MM / step_mm) ** 2
        radians: Array = np.linspace(-1, 1, 41) * 2 * MARGIN * wavenumbers[axis] * step_mm
        waves = np.exp(1j * np.outer(np.arange(steps + 1), radians))
        # Shapes along a side, the least like any wave first. The constant keeps the mean power out of those.
        shapes = np.linalg.eigh(np.real(waves @ waves.conj().T) + 1e4)[1].T
        for count in range(2, steps - 1):
            rare = shapes[:count]
            allowed: float = squared(sides - 1).mean() * squared(rare @ waves).sum(0).max()
            allowed += play * squared(rare[:, 0]).sum() + count * (noise + FLOOR)
            # The room's drift changes much between two walks, but smoothly, and so not in these shapes.
            allowed += max(squared(rare @ changes[places]).sum(1).mean() - count * in_both, 0) / 2
            found[axis] = max(found[axis], np.mean([_unexplained(rare, side) for side in sides]) / allowed)
    return found


def _unexplained(rare: Array, side: Array) -> float:
    """The power in the rare shapes, less what a receiver's automatic gain could have put there."""
    form: Array = rare.T @ rare * (side @ side.T) / side.shape[1]
    ridge = GAIN_RIDGE * np.eye(len(side)) + 1  # the ones keep the mean gain as it is
    gains = 1 - np.asarray(np.linalg.solve(form + ridge, form.sum(1)), float)
    return float(gains @ form @ gains)
