"""Compares the strongest wave with the direct path that a table's place in the room would give.

A rig file's origin and rotation are only rough, so each comparison may move and turn the table a little.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, AntennaSets, squared
from .mistakes import Mistake
from .parts import Part
from .wave import Wave

USABLE_SHARE = 0.35  # of an antenna's power, below which its strongest wave may be any echo
PATTERNS = 3
CAUTION = 1.3  # echoes do not come evenly from all sides, as the errors assume
# An echo from the floor runs beside the direct path, and bends it alike at every antenna.
MEAN_ERROR = 0.03  # of the wavenumber
FLOOR_ECHO = 0.04  # of the wavenumber, at each antenna, for echoes as strong as the direct path
# Such an echo hides in the wave, so a room that shows any echoes is taken to have the usual share of them.
NO_ECHOES, USUAL_ECHOES = 0.015, 0.25
BEARING_ERROR = 0.04  # of the differences between antennas
# How rough a right rig file may be: x, y and z in mm, the rotation in radians, and the array's size as a
# share. The cost rises with the fourth power, so these cost little, and twice as much is ruled out.
ROUGH = np.array([300, 300, 150, np.radians(7), 0.06])
ITERATIONS = 5


@dataclass(frozen=True)
class Bearings:
    """One loop's slopes, summed over the antennas in a few patterns that the geometry can change."""

    wave: Wave
    sets: AntennaSets  # whose slopes share an unknown offset
    weights: Array  # (antennas,)
    patterns: Array  # (patterns, antennas)
    relative: Array  # bool (patterns,): whether it compares antennas with each other
    slopes: Array  # (patterns, the loop's directions), in wavenumbers
    sigmas: Array
    aside_mm: Array  # as Part.aside_mm
    centre_mm: Array  # these two as the loop's
    directions: Array


def _less_mean(values: Array, weights: Array, sets: AntennaSets) -> Array:
    means = sets.sum(weights[:, None] * values, 0) / (sets.sum(weights)[:, None] + TINY)
    return values - means[sets.of_antenna]


def bearings_of(
    wave: Wave, part: Part, antennas_mm: Array, groups: AntennaSets, wavenumber: float
) -> Bearings | None:
    errors, sides_mm = squared(wave.misfits).sum(1), wave.loop.sides_mm
    usable = wave.shares > USABLE_SHARE
    if not usable.any():
        return None
    weights = usable / (errors + np.median(errors[usable]) + TINY)
    sets = AntennaSets((tuple(range(len(errors))),)) if wave.locked else groups
    rays = antennas_mm - part.user_mm(wave.loop)
    distances_mm = np.linalg.norm(rays, axis=1, keepdims=True) + TINY
    spread = _less_mean(rays / distances_mm, weights, sets)
    roots = np.sqrt(weights / weights.sum())
    shapes, sizes, _ = np.linalg.svd(spread * roots[:, None], full_matrices=False)
    kept = sizes > max(0.1 * sizes[0], 1e-4)
    patterns = np.vstack([(shapes[:, kept].T * roots)[:PATTERNS], *[roots**2] * wave.locked])
    if not len(patterns):
        return None
    relative = np.arange(len(patterns)) < len(patterns) - wave.locked

    # Antennas hear the same echoes, which may make a pattern's error larger than independent ones would.
    misfit = np.maximum(squared(patterns @ wave.misfits).sum(1), patterns**2 @ errors)
    tilts = _less_mean(wave.level_slopes, weights, sets)
    tilted = np.maximum((patterns @ wave.level_slopes) ** 2, patterns**2 @ tilts**2)
    tilted = np.maximum(tilted, (tilted @ sides_mm**2)[:, None] / len(sides_mm) / sides_mm.max() ** 2)
    variances = np.maximum(np.outer(misfit, wave.error_per_mm**2), tilted) * (CAUTION / wavenumber) ** 2
    echoes = 1 - float(np.median(wave.shares[usable]))
    echoes = echoes if echoes < NO_ECHOES else max(echoes, USUAL_ECHOES)
    bent = FLOOR_ECHO**2 * echoes * squared(patterns).sum(1) * min(1, 15 / wavenumber / sides_mm.max()) ** 2
    floors = bent + np.where(relative, BEARING_ERROR * sizes[0], MEAN_ERROR) ** 2
    curved = np.outer(np.where(relative, sizes[0], 1), wave.loop.bending_mm()) / distances_mm.mean()
    slopes, sigmas = patterns @ wave.slopes / wavenumber, np.sqrt(variances + floors[:, None] + curved**2)
    where = part.aside_mm(wave.loop), wave.loop.centre_mm, wave.loop.directions
    return Bearings(wave, sets, weights, patterns, relative, slopes, sigmas, *where)


@dataclass(frozen=True)
class Stands:
    """Many ways in which a table might stand, on the leading axes."""

    origins_mm: Array  # (..., 3)
    axes: Array  # (..., 3, 2): from a part's coordinates to the room
    array_sizes: Array  # (...): as a share of what the rig file says

    @classmethod
    def near(cls, part: Part, homes_mm: Array, matrices: Array, shifts: Array) -> "Stands":
        """(..., 2) homes and (..., 2, 2) matrices are in the part's coordinates. `shifts` is as ROUGH."""
        cos, sin, none = np.cos(shifts[..., 3]), np.sin(shifts[..., 3]), 0 * shifts[..., 3]
        turns = np.stack([cos, -sin, none, sin, cos, none, none, none, none + 1], -1).reshape(
            *cos.shape, 3, 3
        )
        origins_mm = homes_mm @ part.frame.T + part.origin_mm + shifts[..., :3]
        return cls(origins_mm, turns @ part.frame @ matrices, 1 + shifts[..., 4])

    def slopes(self, heard: Bearings, antennas_mm: Array, patterns: Array) -> Array:
        """(..., patterns, directions): the direct path's, in wavenumbers. Summing early spares the rays."""
        users_mm = self.origins_mm + heard.aside_mm + self.axes @ heard.centre_mm
        squares = squared(users_mm).sum(-1, keepdims=True) + squared(antennas_mm).sum(1)
        nearness = 1 / np.sqrt((squares - 2 * users_mm @ antennas_mm.T).clip(min=1))
        towards = [
            nearness @ (patterns * antennas_mm[:, axis]).T - nearness @ patterns.T * users_mm[..., axis, None]
            for axis in range(3)
        ]
        return np.stack(towards, -1) @ (self.axes @ heard.directions)


@dataclass(frozen=True)
class TableFit:
    """What was heard of one part of a table, and what the rig file says."""

    part: Part
    antennas_mm: Array
    wavenumber: float
    heard: Sequence[Bearings]

    @property
    def readings(self) -> int:
        return sum(each.slopes.size for each in self.heard)

    @property
    def locked(self) -> bool:
        return any(each.wave.locked for each in self.heard)

    def misses(self, stands: Stands) -> Array:
        """(..., readings), in sigmas."""
        found: list[Array] = []
        for each in self.heard:
            slopes = stands.slopes(each, self.antennas_mm, each.patterns)
            slopes *= np.where(each.relative, stands.array_sizes[..., None], 1)[..., None]
            found.append(((slopes - each.slopes) / each.sigmas).reshape(*slopes.shape[:-2], -1))
        return np.concatenate(found, -1)

    def costs(self, mistakes: Sequence[Mistake]) -> tuple[Array, Array]:
        """The least chi-squared of each, with that of the rig file's roughness, and the shifts for it."""
        homes_mm = np.array([mistake.home_mm(self.part.stage.entry) for mistake in mistakes])[:, None]
        matrices = np.array([mistake.matrix for mistake in mistakes])[:, None]

        def residuals(shares: Array) -> Array:
            squares = shares**2
            squares[..., :2] = squares[..., :2].sum(-1, keepdims=True)  # one distance, whichever way
            misses = self.misses(Stands.near(self.part, homes_mm, matrices, shares * ROUGH))
            return np.concatenate([misses, shares * np.sqrt(0.5 + squares)], -1)

        shares, costs, _ = least_squares(residuals, np.zeros((len(mistakes), len(ROUGH))), ITERATIONS)
        return costs, shares * ROUGH

    def direct_share(self, mistake: Mistake, shifts: Array) -> float:
        """How much of the power the direct path of such a table has, at the median antenna.

        Each antenna's own strongest wave would flatter it: in any room, some wave is the strongest.
        """
        stands = Stands.near(self.part, mistake.home_mm(self.part.stage.entry), mistake.matrix, shifts)
        latest, every = self.heard[-1], np.eye(len(self.antennas_mm))
        wave, sets = latest.wave, latest.sets
        slopes = self.wavenumber * stands.slopes(latest, self.antennas_mm, every)
        slopes = wave.slopes - _less_mean(wave.slopes - slopes, latest.weights, sets)
        return float(np.median(wave.shares_at(slopes)[wave.locked | (sets.sizes[sets.of_antenna] > 1)]))


def least_squares(
    residuals: Callable[[Array], Array], start: Array, iterations: int
) -> tuple[Array, Array, Array]:
    """Many small problems at once, whose unknowns are of about size 1; SciPy would take them one by one.

    `residuals` maps (problems, trials, unknowns) to (problems, trials, residuals). Gives the best unknowns,
    their sum of squares, and their covariance.
    """
    nudges = 1e-4 * np.eye(start.shape[1] + 1, start.shape[1], -1)
    best, tried, least = start, start, np.full(len(start), np.inf)
    curvature = np.zeros((*start.shape, start.shape[1]))
    for _ in range(iterations):
        values = residuals(tried[:, None] + nudges)
        slopes, costs = (values[:, 1:] - values[:, :1]) / 1e-4, squared(values[:, 0]).sum(1)
        normal, better = slopes @ slopes.swapaxes(1, 2), costs < least
        steps = -np.linalg.solve(normal, slopes @ values[:, 0, :, None])[..., 0]
        steps /= (np.abs(steps).max(1, keepdims=True) / 1.5).clip(min=1)
        best, least = np.where(better[:, None], tried, best), np.minimum(costs, least)
        curvature[better] = normal[better]
        tried = np.where(better[:, None], tried + steps, (tried + best) / 2)
    return best, least, np.linalg.inv(curvature)
