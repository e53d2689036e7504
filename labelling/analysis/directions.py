"""The direction of a wave, from one complex value at each antenna of a panel. No label has a part in it.

Indoors a wave is still curved at the array, so its curvature, one over the source's distance, is fitted too.
A coarse search finds the peaks, and Gauss-Newton steps refine them.

The floor's echo comes about a nanosecond after the direct path and within a beam's width of it. No filter
parts the two, and it would pull the elevation by a degree. So the last steps allow for one mirror image of
the source, straight below or above it. They average over its possible heights, each by its likelihood: the
best one alone would fit the antennas' own errors.
"""

from typing import cast

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, unit_phasors
from .panels import WIDEST_STEP_DEG, Panel, require_searchable, unit_vectors

NEAREST_WAVELENGTHS = 8  # of the coarse search; the steps go nearer
CURVATURE_STEP_RAD = 2  # at the outermost antenna
CANDIDATES = 8  # a grating lobe can beat the true direction on the coarse grid
LEAST_PEAK = 0.6  # of the highest
BROADSIDE_POWER = 0.03  # of two lobes that fit alike, the one that a flat panel faces more wins
STEPS, ECHO_STEPS = 4, 3
# Powers against the direct path's.
ECHO_POWER = 0.05
UNEXPLAINED_POWER = 0.002  # of further echoes and wrong offsets, as it shows in one beam
STEEPER_DEG = np.arange(6, 55, 4)  # a mirror image is seen at a steeper angle than its source


class DirectionFinder:
    """Directions are unit vectors (samples, 3), and curvatures are per mm."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._rad_per_mm = panel, 2 * np.pi / panel.wavelength_mm
        self._most_curvature = 1 / max(panel.reach_mm / 2, NEAREST_WAVELENGTHS * panel.wavelength_mm)
        count = int(np.ceil(panel.curving_rad_mm * self._most_curvature / CURVATURE_STEP_RAD))
        self._curvatures = (np.arange(count) + 0.5) / count * self._most_curvature
        azimuth_deg, elevation_deg = (
            panel.azimuths_deg(min(panel.half_beam_deg, WIDEST_STEP_DEG)),
            panel.elevation_deg,
        )
        require_searchable(count * len(azimuth_deg) * len(elevation_deg) * len(panel.antennas))
        self._grid = unit_vectors(azimuth_deg[:, None], elevation_deg)
        self._weights = [
            panel.weights(self._grid, curvature).reshape(-1, len(panel.antennas)).T
            for curvature in self._curvatures
        ]

    def strongest(self, values: Array) -> tuple[Array, Array]:
        """The direction and curvature of the one wave that best fits (samples, antennas), none all zero."""
        samples, directions, curvatures = self._peaks(values)
        for _ in range(STEPS):
            directions, curvatures = self._step(values[samples], directions, curvatures, with_echo=False)
        fit = np.abs(np.vecdot(self._panel.weights(directions, curvatures).conj(), values[samples])) ** 2
        if self._panel.front.any():
            fit = fit * (directions @ self._panel.front).clip(0.05) ** BROADSIDE_POWER
        order = np.lexsort((-fit, samples))
        best = order[np.unique(samples[order], return_index=True)[1]]
        return directions[best], curvatures[best]

    def beside_an_echo(self, values: Array, directions: Array, curvatures: Array) -> Array:
        """Better directions, from what `strongest` gave."""
        for _ in range(ECHO_STEPS):
            directions, curvatures = self._step(values, directions, curvatures, with_echo=True)
        return directions

    def _peaks(self, values: Array) -> tuple[Array, Array, Array]:
        """The sample, direction and curvature of each local maximum that is nearly the sample's highest."""
        level = np.zeros((len(values), self._grid.size // 3), np.float32)
        curved = np.zeros(level.shape, np.int16)
        for number, weights in enumerate(self._weights):
            own = np.abs(values @ weights)
            np.putmask(curved, own > level, number)
            np.maximum(level, own, out=level)
        samples, points = np.nonzero(level >= LEAST_PEAK**0.5 * level.max(1, keepdims=True))
        shape, is_peak = self._grid.shape[:2], np.ones(len(points), bool)
        at, heights = np.array(np.unravel_index(points, shape)), level[samples, points]
        for shift in np.indices((3, 3)).reshape(2, -1).T - 1:
            beside = np.ravel_multi_index(tuple(at + shift[:, None]), shape, mode="clip")
            is_peak &= heights >= level[samples, beside]
        order = np.flatnonzero(is_peak)[np.lexsort((-heights[is_peak], samples[is_peak]))]
        kept = order[np.arange(len(order)) - np.searchsorted(samples[order], samples[order]) < CANDIDATES]
        samples, points = samples[kept], points[kept]
        return samples, self._grid.reshape(-1, 3)[points], self._curvatures[curved[samples, points]]

    def _step(
        self, values: Array, directions: Array, curvatures: Array, *, with_echo: bool
    ) -> tuple[Array, Array]:
        offsets_mm, count = self._panel.offsets_mm, values.shape[1]
        farther_mm = self._panel.farther_mm(directions, curvatures)
        spreading = (1 + farther_mm * curvatures[:, None]).clip(0.1)
        # With the wave divided out, what is left of a perfect fit is 1 at every antenna.
        undoing = unit_phasors(self._rad_per_mm * farther_mm)
        left = values * undoing * spreading
        left = left / (left.mean(1, keepdims=True) + TINY) - 1
        # (samples, 4, antennas): how the phases follow the direction, and the curvature against its most.
        across_mm = offsets_mm.T - directions[:, :, None] * (directions @ offsets_mm.T)[:, None]
        curving_mm = (farther_mm**2 - (offsets_mm**2).sum(1)) * self._most_curvature / 2
        slopes = np.concatenate([across_mm, curving_mm[:, None]], 1) * (self._rad_per_mm / spreading[:, None])
        slopes -= slopes.mean(2, keepdims=True)
        inverse = cast(Array, np.linalg.inv(slopes @ slopes.mT + UNEXPLAINED_POWER * count * np.eye(4)))
        change = (inverse @ (slopes @ left.imag[..., None]))[..., 0]
        if with_echo:
            echoes = self._echoes(directions, curvatures, farther_mm)
            change -= _pull_of_echo(left - 1j * (change[:, None] @ slopes)[:, 0], echoes, slopes, inverse)
        directions = directions + change[:, :3]
        directions = self._panel.in_front(directions / np.linalg.norm(directions, axis=1, keepdims=True))
        return directions, (curvatures + change[:, 3] * self._most_curvature).clip(0)

    def _echoes(self, directions: Array, curvatures: Array, farther_mm: Array) -> Array:
        """(samples, images, antennas): the waves of the source's possible mirror images, over its own."""
        level = np.hypot(*directions.T[:2])[:, None].clip(1e-9)
        steep_deg = (np.degrees(np.arccos(level.clip(max=1))) + STEEPER_DEG).clip(max=90)
        elevation_deg = steep_deg if self._panel.is_line else np.hstack([steep_deg, -steep_deg])
        images = unit_vectors(np.degrees(np.arctan2(directions[:, 1:2], directions[:, :1])), elevation_deg)
        own_mm = self._panel.farther_mm(images, curvatures[:, None] * np.hypot(*images.T[:2]).T / level)
        return unit_phasors(self._rad_per_mm * (farther_mm[:, None] - own_mm))


def _pull_of_echo(left: Array, echoes: Array, slopes: Array, inverse: Array) -> Array:
    """(samples, 4): the share of a step that is due to one of these echoes, given what the step `left`.

    Each echo has a complex Gaussian amplitude. The step has absorbed the part that looks like a change of
    direction, so only the rest tells of it.
    """
    count = left.shape[1]
    echoes -= echoes.mean(2, keepdims=True)
    along, seen = (
        echoes @ slopes.mT.astype(np.complex64),
        np.vecdot(echoes, left[:, None].astype(np.complex64)),
    )
    # Each pair is of the amplitude's real and imaginary part. Their 2 x 2 equations are solved by hand.
    absorbed, (by_real, by_imaginary) = (along.imag, along.real), (seen.real, seen.imag)
    pulls = [each @ inverse for each in absorbed]
    power = np.vecdot(echoes, echoes).real + count * UNEXPLAINED_POWER / ECHO_POWER
    first, second = (power - np.vecdot(*pair) for pair in zip(pulls, absorbed, strict=True))
    mixed = np.vecdot(pulls[0], absorbed[1])
    determinant = first * second - mixed**2
    real = (second * by_real + mixed * by_imaginary) / determinant
    imaginary = (first * by_imaginary + mixed * by_real) / determinant
    log_odds = (real * by_real + imaginary * by_imaginary) / (count * UNEXPLAINED_POWER)
    odds = np.exp(log_odds - log_odds.max(1, keepdims=True)) / np.sqrt(determinant)
    odds /= odds.sum(1, keepdims=True)
    return ((odds * real)[:, None] @ pulls[0] + (odds * imaginary)[:, None] @ pulls[1])[:, 0]
