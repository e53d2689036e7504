"""The strongest wave on a loop: how fast its phase turns along each axis, at each antenna.

An antenna's gain and phase are unknown, but they are the same all round the loop, so they change no slope. A
user that is not phase-locked leaves only the differences between the slopes within a clock group.

Echoes are waves too, so they are smooth over a small loop, and would pass for a slope. The fit therefore
whitens the places first, which gives the most weight to the detail that tells one wave from the next.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, AntennaSets, Band, squared
from .loops import STEPS, Loop

SEARCH = np.linspace(-1, 1, 21)
BANDS = (1.05, 2.1)  # in wavenumbers: echoes as they are; or on a doubled axis, or seen from another wave
FLOORS = (0.001, 0.01, 0.1, 1)  # noise, as a share of the echoes
LEAST_FREEDOM = 5  # independent places, with fewer of which any channel looks like one wave
LATE = 0.02  # about a hundredth of a tap
SPARE = 4 * STEPS - 2  # places, after a gain and two slopes

Room = tuple[Array, Array]  # eigenvalues and modes of the places' covariance, for echoes from all sides


class Wave:
    """Of (antennas, places, shapes), and slopes near enough to the strongest wave's."""

    def __init__(self, loop: Loop, shapes: Array, rooms: Sequence[Room], slopes: Array, locked: bool) -> None:
        self.loop, self._shapes = loop, shapes
        self.locked = locked  # if not, each clock group's slopes share an unknown offset
        self._places_mm = loop.points_mm
        self._whitener, self._floor = _whitener(shapes, rooms)
        longest_step = np.pi / loop.sides_mm
        for _ in range(2):  # the second time, the echoes are known without the wave
            for _ in range(2):
                slopes = self._fit(slopes).better(longest_step)
            self._whitener, self._floor = _whitener(self._echoes(slopes, self._fit(slopes)), rooms)
        fit = self._fit(slopes)
        self.slopes = slopes  # (antennas, the loop's directions): radians per commanded mm
        self.shares = self.shares_at(slopes)
        # What the slopes' errors follow from:
        self.misfits = fit.misfits  # (antennas, places): whitened and relative
        spread = np.median(fit.inverse.diagonal(0, 1, 2), 0)
        self.error_per_mm = np.sqrt(spread / (2 * SPARE))  # (axes,): for a misfit of norm 1
        self.level_slopes = np.real(
            fit.steps
        )  # of the log amplitude, which an echo tilts as much as the phase

    def shares_at(self, slopes: Array) -> Array:
        """(antennas,): how much of the power a wave with these slopes has."""
        fit = self._fit(slopes)
        powers, left = squared(fit.gains).sum(1), squared(self._echoes(slopes, fit)).sum(2).mean(1)
        # Much of a slow echo hides in the wave, but the whitened rest shows how strong the echoes are.
        return powers / (powers + np.maximum(fit.unexplained / SPARE * (1 + self._floor), left) + 1e-9)

    def comes_late(self, band: Band, tones: int) -> bool:
        """Whether the echoes arrive before it, as they never do before a direct path."""
        if band.shapes < 2:
            return False
        fit, flat = self._fit(self.slopes), np.ones((1, len(self.slopes), tones), np.complex64)
        delayed = band.project_like(flat * np.exp(-1j * np.linspace(0, 1, tones)), flat)[0][0].T
        later = _tilt(fit.gains) - _tilt(self._echoes(self.slopes, fit))
        return later * np.sign(_tilt(delayed)) > LATE

    def _fit(self, slopes: Array) -> "_Fit":
        return _Fit(self._places_mm, self._whitener @ self._shapes, self._whitener, slopes)

    def _echoes(self, slopes: Array, fit: "_Fit") -> Array:
        return self._shapes - np.exp(1j * slopes @ self._places_mm.T)[..., None] * fit.gains[:, None]


def strongest_wave(
    loop: Loop, csi: Array, band: Band, groups: AntennaSets, wavenumber: float, *, locked: bool
) -> Wave | None:
    """Of (places, antennas, subcarriers), without the return to the start. None if the loop is too small."""
    places_mm = loop.points_mm
    apart_mm = np.linalg.norm(places_mm[:, None] - places_mm, axis=-1)
    rooms = [np.linalg.eigh(np.sinc(apart_mm * each * wavenumber / np.pi)) for each in BANDS]
    if np.sum(rooms[0][0] > FLOORS[1]) < LEAST_FREEDOM:
        return None
    shapes = (band.project_like(csi, csi[:1]) if locked else band.project(csi))[0].transpose(2, 0, 1)
    shapes = shapes / np.sqrt(squared(shapes).mean((1, 2), keepdims=True) + TINY)
    widest = np.minimum(np.pi / loop.spacing_mm, BANDS[-1] * wavenumber)
    grid = np.stack(np.meshgrid(*np.outer(widest, SEARCH)), -1).reshape(-1, len(widest))
    if locked:
        slopes = _search(places_mm, shapes, _whitener(shapes, rooms)[0], grid)
    else:
        shapes, slopes = _relock(places_mm, shapes, groups, grid)
    return Wave(loop, shapes, rooms, slopes, locked)


def _tilt(shapes: Array) -> float:
    """Of (..., shapes): how the phase leans across the band, which is a delay."""
    return float(np.vdot(shapes[..., 0], shapes[..., 1]).imag / (squared(shapes).sum() + TINY))


class _Fit:
    """One flat wave for each antenna, at these slopes, and the Gauss-Newton step to better ones."""

    def __init__(self, places_mm: Array, white: Array, whitener: Array, slopes: Array) -> None:
        flat = np.exp(1j * slopes @ places_mm.T)
        waves = flat @ whitener.T
        norms = squared(waves).sum(1, keepdims=True)
        self.gains = gains = (waves.conj()[:, None] @ white)[:, 0] / norms  # (antennas, shapes)
        powers = squared(gains).sum(1, keepdims=True) + TINY
        self.unexplained = squared(white).sum((1, 2)) - (powers * norms)[:, 0]
        self.misfits = (white @ gains.conj()[..., None])[..., 0] / powers - waves
        tilts = (flat[:, None] * places_mm.T) @ whitener.T  # (antennas, slopes, places)
        tilts -= (tilts @ waves.conj()[..., None]) * (waves / norms)[:, None]
        curvature: Array = tilts.conj() @ tilts.swapaxes(1, 2)
        self.inverse: Array = np.linalg.inv(np.real(curvature))
        self.steps: Array = (self.inverse @ (tilts.conj() @ self.misfits[..., None]))[..., 0]
        self._slopes = slopes

    def better(self, longest_step: Array) -> Array:
        return self._slopes + np.clip(np.imag(self.steps), -longest_step, longest_step)


def _whitener(shapes: Array, rooms: Sequence[Room]) -> tuple[Array, float]:
    """For the likeliest of these rooms, and its likeliest floor of noise."""
    flat = shapes.swapaxes(0, 1).reshape(shapes.shape[1], -1)
    covariance = np.real(flat @ flat.conj().T)
    found: list[tuple[float, Array, float]] = []
    for (powers, modes), floor in product(rooms, FLOORS):
        whitener = modes.T / np.sqrt(powers + floor)[:, None]
        spread = np.sum(whitener @ covariance * whitener) + TINY
        cost = float(np.log(spread) + np.log(powers + floor).mean())
        found.append((cost, whitener.astype(np.complex64), floor))
    return min(found, key=lambda each: each[0])[1:]


def _search(places_mm: Array, shapes: Array, whitener: Array, grid: Array) -> Array:
    waves = np.exp(1j * (grid @ places_mm.T).astype(np.float32)) @ whitener.T
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    heard = (whitener @ shapes).swapaxes(1, 2).reshape(-1, len(places_mm)) @ waves.conj().T
    return grid[squared(heard).reshape(len(shapes), -1, len(grid)).sum(1).argmax(1)]


def _relock(places_mm: Array, shapes: Array, groups: AntennaSets, grid: Array) -> tuple[Array, Array]:
    """Turns each place so that the strongest wave's mean phase in each group stands still.

    It starts from the group's steadiest antenna, since those of a wide array have little in common.
    """
    levels = np.linalg.norm(shapes, axis=2)
    steadiness = levels.mean(1) * (groups.of_antenna == np.arange(groups.count)[:, None])
    phases = shapes[steadiness.argmax(1), :, 0]  # (groups, places)
    plain, slopes = np.eye(len(places_mm), dtype=np.complex64), np.zeros((len(shapes), grid.shape[1]))
    for count in range(4):
        shapes = shapes * np.exp(-1j * np.angle(phases))[groups.of_antenna, :, None].astype(np.complex64)
        if count < 2:
            slopes = _search(places_mm, shapes[..., :1], plain, grid)
        slopes = _Fit(places_mm, shapes, plain, slopes).better(grid[-1] / 8)
        flat = np.exp(-1j * slopes @ places_mm.T)[..., None] * shapes
        phases = groups.sum((flat @ flat.mean(1).conj()[..., None])[..., 0], 0)
        # The group's middle slope is of no use, and would only move the others out of the search.
        middle = groups.sum(slopes, 0) / groups.sizes[:, None]
        phases, slopes = phases * np.exp(1j * middle @ places_mm.T), slopes - middle[groups.of_antenna]
    return shapes * np.exp(-1j * np.angle(phases))[groups.of_antenna, :, None].astype(np.complex64), slopes
