"""Where a sample was taken, from the CSI and positions of samples taken near it.

The channel changes smoothly over a fraction of a wavelength, so the neighbours' CSI can be interpolated to
any point among them. The fit finds the point where that interpolation best matches the sample. It compares
only the shape of each antenna's response across the band, never its gain or phase, which drift.

It works along any number of axes. Along a direction in which the neighbours do not spread, it cannot tell.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from .differences import Differences, differences
from .features import TINY, Band, Features

LIGHT_MM_S = 299_792_458e3
SMOOTHNESS = 0.2  # wavelengths over which the shapes stay alike
NUGGET = 1e-3  # share of a neighbour's variation that interpolation takes for noise
TREND = 100.0  # weight of the plane through the neighbours, which is all but free
DRIFT = 6e-4  # share of the power by which a still room's shapes wander, as measured at KU Leuven
ECHOES_PER_ANTENNA = 2.7  # what is not noise averages out as if over this many values,
MOST_ECHOES = 100  # up to a room's limit
LINE = 0.15  # neighbours with less width than this, against their length, lie on a line or in a plane
ROUGHER = 3  # a channel with no direct path curves this many times more than SMOOTHNESS says
# Shapes have length 1, so they lie on a sphere. Interpolating between distant ones errs by up to this times
# the square of their difference.
BENDING = 2.0
LONGEST_STEP = 0.3  # of SMOOTHNESS


@dataclass(frozen=True)
class Fit:
    """One row per sample."""

    displacement_mm: Array  # (samples, axes), from the origin of the offsets
    sigma_mm: Array  # in the least certain direction; inf where the CSI says nothing about position
    spread: Array  # (samples, axes, axes): the estimate's covariance, over sigma squared
    mismatch: Array  # what position does not explain, over what noise, drift and interpolation leave
    misfit: Array  # all that differs at the origin, over what noise and drift leave
    blur_mm: Array  # the error of interpolation at the origin, as a distance
    bias_mm: Array  # what the estimate may be off by, always the same way, if the neighbours lie to one side
    chance: Array  # the share of the slopes that the unexplained part would give by itself, were it noise
    on_line: Array  # the neighbours lie on a line or in a plane, so the estimate does, and sigma holds there
    held: Array  # (samples, axes, axes): the projection across that line or plane; else zero
    weights: Array  # (samples, neighbours): each one's share in the interpolation at the origin


def wavelength_mm(carrier_hz: float) -> float:
    return LIGHT_MM_S / carrier_hz


class _Interpolation:
    """Kriging among (samples, neighbours, axes) places, in units of SMOOTHNESS."""

    def __init__(self, places: Array, usable: Array) -> None:
        self._places, self._usable = places, usable
        products = places @ places.swapaxes(1, 2)
        halves = products.diagonal(axis1=1, axis2=2) / 2
        self._bumps = np.exp(products - halves[:, None] - halves[:, :, None])
        kernel = (self._bumps + TREND * (10 + products)) * (usable[:, :, None] & usable[:, None])
        self._inverse = np.linalg.inv(kernel + NUGGET * np.eye(places.shape[1]))

    def at(self, point: Array) -> Array:
        """Weights (samples, neighbours, 1 + axes) for the value and its slopes."""
        towards = self._places - point[:, None]
        bump = np.exp(-np.vecdot(towards, towards)[..., None] / 2)
        value = bump + TREND * (10 + self._places @ point[:, :, None])
        kernel = np.concatenate([value, bump * towards + TREND * self._places], -1)
        return self._inverse @ (kernel * self._usable[..., None])

    def errors(self, point: Array, weights: Array) -> tuple[Array, Array]:
        """What these weights would get wrong at this point of a rougher channel, as distances.

        The first is all of the error. The second is the part that passes for a shift: symmetry makes it zero.
        """
        to_point = np.exp(-ROUGHER / 2 * ((self._places - point[:, None]) ** 2).sum(-1))
        gram = self._bumps**ROUGHER - to_point[:, None] - to_point[:, :, None] + 1
        products = weights.swapaxes(1, 2) @ gram @ weights
        steepest = _eigenvalues(products[:, 1:, 1:])[1] + TINY
        as_shift = np.linalg.norm(products[:, 1:, 0], axis=1) / steepest
        return np.sqrt(np.abs(products[:, 0, 0]) / ROUGHER), as_shift


def _eigenvalues(matrices: Array) -> tuple[Array, Array]:
    """The smallest and the largest, of symmetric (samples, axes, axes)."""
    values = np.linalg.eigvalsh(matrices)
    return values[:, 0], values[:, -1]


def _extent(places: Array, usable: Array) -> tuple[Array, Array, Array]:
    """In how many directions the places spread, the projection across those (or zero), and their centre."""
    share = (usable / np.maximum(usable.sum(1, keepdims=True), 1))[..., None]
    centre = (places * share).sum(1)
    centred = places - centre[:, None]
    widths, ways = np.linalg.eigh((centred * share).swapaxes(1, 2) @ centred)
    thin = widths <= LINE**2 * widths[:, -1:]
    across = (ways * (thin & (widths[:, -1:] > TINY))[:, None]) @ ways.swapaxes(1, 2)
    return np.maximum((~thin).sum(1), 1), across, centre


def solve(
    found: Differences,
    offsets_mm: Array,
    usable: Array,
    carrier_hz: float,
    *,
    drift: float = DRIFT,
    predictors: Array | None = None,
    steps: int = 4,
    change_per_mm2: Array | float = 0,
) -> Fit:
    """Gauss-Newton from the origin. `drift` is what two samples at one place differ by, noise apart.

    With `predictors`, only those say what the CSI at the origin should be, and all give its slopes.
    `change_per_mm2` is how steep the channel is known to be. Where it is steep, the mismatch allows more.
    """
    scale_mm = SMOOTHNESS * wavelength_mm(carrier_hz)
    places = np.where(usable[..., None], offsets_mm, 0) / scale_mm
    directions, held, centre = _extent(places, usable)
    identity = np.eye(places.shape[-1])
    free = identity - held
    point = (held @ centre[..., None])[..., 0]
    interpolation = _Interpolation(places, usable)
    # The neighbours' own noise would pull the estimate towards their middle, where it averages out.
    signal = found.gram - found.noise[:, :, None] * np.eye(usable.shape[1])

    first = interpolation.at(point)
    correction = np.zeros_like(first)
    if predictors is not None:
        correction[..., 0] = (_Interpolation(places, predictors).at(point) - first)[..., 0]
        first += correction
    blur, bias = interpolation.errors(point, first)
    products = first.swapaxes(1, 2) @ signal @ first
    stiffness = free @ products[:, 1:, 1:] @ free
    steepness = np.abs(np.trace(stiffness, axis1=1, axis2=2)) / directions
    stiffness += held * steepness[:, None, None]
    slope_noise = (found.noise[..., None] * (first[..., 1:] @ free) ** 2).sum((1, 2)) / directions
    weakest = _eigenvalues(stiffness)[0]
    informative = weakest > 5 * slope_noise / np.sqrt(found.values) + 1e-6
    weakest = np.where(informative, weakest, 1)
    inverse = np.linalg.inv(np.where(informative[:, None, None], stiffness, identity))

    weights, at_origin = first, products[:, 0, 0] + (found.noise * first[..., 0] ** 2).sum(1)
    for _ in range(steps):
        step = (inverse @ free @ products[:, 1:, :1])[..., 0] * informative[:, None]
        point = point - step.clip(-LONGEST_STEP, LONGEST_STEP)
        weights = interpolation.at(point) + correction
        products = weights.swapaxes(1, 2) @ signal @ weights

    noise = found.own_noise + (found.noise * weights[..., 0] ** 2).sum(1)
    unexplained = np.maximum(products[:, 0, 0] - found.own_noise, 0)
    scatter = noise * (1 + slope_noise / weakest) / found.values
    scatter += unexplained / np.minimum(ECHOES_PER_ANTENNA * found.antennas, MOST_ECHOES)
    # Noise and drift are expected as at the origin, or a wild estimate would excuse any mismatch.
    expected = found.own_noise + drift / 2 + ((found.noise + drift / 2) * first[..., 0] ** 2).sum(1)
    bent = BENDING * (change_per_mm2 * (np.abs(first[..., 0]) * (offsets_mm**2).sum(-1)).sum(1)) ** 2
    as_noise = (unexplained + noise) / (1 + (weights[..., 0] ** 2).sum(1))
    chance = as_noise * ((first[..., 1:] @ free) ** 2).sum((1, 2)) / directions / (steepness + TINY)
    return Fit(
        point * scale_mm,
        np.where(informative, np.sqrt(scatter / weakest) * scale_mm, np.inf),
        inverse * weakest[:, None, None],
        (unexplained + noise) / (expected + blur**2 * steepness + bent),
        at_origin / expected,
        blur * scale_mm,
        bias * scale_mm,
        chance,
        directions < len(identity),
        held,
        first[..., 0],
    )


def fit_positions(
    query: Features, known: Features, nearest: Array, offsets_mm: Array, band: Band, carrier_hz: float
) -> Fit:
    """Places each sample of `query` among its neighbours `known[nearest]`.

    `nearest` is (samples, neighbours), with -1 for none. `offsets_mm` (samples, neighbours, axes) are their
    positions from a first guess, which should be within a twentieth of a wavelength.
    """
    return solve(differences(query, known, nearest, band), offsets_mm, nearest >= 0, carrier_hz)
