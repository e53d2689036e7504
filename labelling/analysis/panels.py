"""A panel is antennas that stand close together on one clock, and so can tell a direction.

An azimuth runs from the room's +x towards +y, and an elevation upwards from the horizontal. A flat panel
cannot tell its front from its back, so it looks to the side where the samples are. A line of antennas tells
only the angle to its own axis, which it gives as the azimuth of a level wave.
"""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import unit_phasors
from .calibration import why_no_array
from .source import Source

WIDEST_GAP_WAVELENGTHS = 2
THINNEST_WAVELENGTHS = 0.1  # an array that is thinner is flat, or a line
WIDEST_STEP_DEG = 10
WIDEST_AZIMUTH_STEP_DEG = 2  # of a spectrum
MOST_STEERING_VALUES = 2**25
CURVATURE_STEP_RAD = 0.5  # at the outermost antenna, between two focal distances that are steered to


def find_panels(source: Source) -> list[list[int]]:
    """The antennas of each, the largest first."""
    antennas_mm, found = _antennas_mm(source), list[list[int]]()
    for group in map(np.array, source.radio.clock_groups):
        apart_mm = np.linalg.norm(antennas_mm[group, None] - antennas_mm[group], axis=-1)
        close = apart_mm <= WIDEST_GAP_WAVELENGTHS * source.wavelength_mm
        # Each takes the lowest number among its neighbours, until every panel has one.
        numbers = np.arange(len(group))
        while ((lowest := np.where(close, numbers, numbers[:, None]).min(1)) < numbers).any():
            numbers = lowest[lowest]
        found += [group[numbers == number].tolist() for number in np.unique(numbers)]
    if not (panels := sorted((panel for panel in found if len(panel) > 1), key=len, reverse=True)):
        raise InputError(
            f"no angles: no two antennas on one clock are within {WIDEST_GAP_WAVELENGTHS} wavelengths"
        )
    return panels


def _antennas_mm(source: Source) -> Array:
    if reason := why_no_array(source):
        raise InputError(f"no angles: {reason}")
    if source.antennas_mm is None:
        raise InputError("no angles: the antennas' positions are unknown. Import them with --antennas")
    return source.antennas_mm


def unit_vectors(azimuth_deg: Array, elevation_deg: Array) -> Array:
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], -1)


def require_searchable(steering_values: int) -> None:
    if steering_values > MOST_STEERING_VALUES:
        raise InputError("this panel is too large to search every direction; give some of its `antennas`")


class Panel:
    def __init__(self, source: Source, antennas: Sequence[int] | None = None) -> None:
        all_mm = _antennas_mm(source)
        self.antennas = find_panels(source)[0] if antennas is None else [int(each) for each in antennas]
        chosen = set(self.antennas)
        if len(chosen) < max(2, len(self.antennas)) or not any(
            map(chosen.issubset, source.radio.clock_groups)
        ):
            raise InputError(f"angles need two or more different antennas on one clock, not {self.antennas}")
        self.centre_mm = all_mm[self.antennas].mean(0)
        self.offsets_mm, self.wavelength_mm = all_mm[self.antennas] - self.centre_mm, source.wavelength_mm
        thinnest_mm = THINNEST_WAVELENGTHS * self.wavelength_mm
        if np.ptp(self.offsets_mm[:, :2], axis=0).max() < thinnest_mm:
            raise InputError("no angles: these antennas stand above each other, and so tell no azimuth")
        axes = np.linalg.eigh(self.offsets_mm.T @ self.offsets_mm)[1].T[::-1]  # the longest first
        spans_mm = np.ptp(self.offsets_mm @ axes.T, axis=0)
        self.is_line = bool(spans_mm[1] < thinnest_mm)
        self._axis, front = axes[0], axes[2] * (spans_mm[2] < thinnest_mm)
        if self.is_line:
            self._level_axis = self._axis * (1, 1, 0) / np.hypot(*self._axis[:2])
            self.offsets_mm = np.outer(self.offsets_mm @ self._axis, self._level_axis)
            front = np.cross(self._level_axis, (0, 0, 1))
        towards_mm = np.nansum(source.labels["seen_mm"] - self.centre_mm, axis=0)
        self.front = front if front @ towards_mm >= 0 else -front  # zero if the array is not flat
        self._is_upright = np.hypot(*self.front[:2]) > 0.99
        self.facing_deg = (
            float(np.degrees(np.arctan2(*self.front[1::-1])) % 360) if self._is_upright else 180.0
        )
        self.reach_mm = float(np.linalg.norm(self.offsets_mm, axis=1).max())
        # Times a wave's curvature, the phase by which that delays it at the outermost antenna.
        self.curving_rad_mm = np.pi * self.reach_mm**2 / self.wavelength_mm
        self.half_beam_deg = float(np.degrees(self.wavelength_mm / (4 * self.reach_mm)))
        self.azimuth_deg = self.azimuths_deg(min(self.half_beam_deg / 2, WIDEST_AZIMUTH_STEP_DEG))
        steps = 2 * round(90 / min(self.half_beam_deg, WIDEST_STEP_DEG))
        self.elevation_deg = np.zeros(1) if self.is_line else np.linspace(-90, 90, steps + 1)
        require_searchable(len(self.azimuth_deg) * len(self.elevation_deg) * len(self.antennas))
        self._steering: dict[int, Array] = {}

    def azimuths_deg(self, step_deg: float) -> Array:
        """All that it can tell apart."""
        half_deg = 90 if self._is_upright else 180
        return self.facing_deg + np.linspace(-half_deg, half_deg, 2 * round(half_deg / step_deg) + 1)

    def farther_mm(self, directions: Array, curvatures: Array | float) -> Array:
        """(..., antennas): how much farther than the centre each is from a source, 1 / curvature mm away."""
        offsets_mm = self.offsets_mm.astype(np.float32)
        curvatures = np.asarray(curvatures, np.float32)[..., None]
        extra = (offsets_mm**2).sum(1) * curvatures - 2 * directions.astype(np.float32) @ offsets_mm.T
        return extra / (np.sqrt((1 + extra * curvatures).clip(0)) + 1)

    def weights(self, directions: Array, curvatures: Array | float) -> Array:
        """(..., antennas). A wave from there keeps its amplitude at one antenna."""
        seen = (directions @ self.front > -1e-9)[..., None] / np.float32(len(self.antennas))
        return unit_phasors(2 * np.pi / self.wavelength_mm * self.farther_mm(directions, curvatures)) * seen

    def grid_weights(self, distance_mm: float) -> Array:
        """(azimuths, elevations, antennas). Distances that curve the wave alike share them."""
        step = round(self.curving_rad_mm / distance_mm / CURVATURE_STEP_RAD)
        if (weights := self._steering.get(step)) is None:
            directions = unit_vectors(self.azimuth_deg[:, None], self.elevation_deg)
            weights = self.weights(directions, step * CURVATURE_STEP_RAD / self.curving_rad_mm)
            if len(self._steering) * weights.size > MOST_STEERING_VALUES / 4:
                self._steering = {}
            self._steering[step] = weights
        return weights

    def distances_mm(self, positions_mm: Array) -> Array:
        """Infinite where a position is unknown."""
        distances_mm = np.linalg.norm(positions_mm - self.centre_mm, axis=-1).clip(self.wavelength_mm)
        return np.nan_to_num(distances_mm, nan=np.inf, posinf=np.inf)

    def angles_deg(self, directions: Array) -> tuple[Array, Array]:
        """The azimuths and elevations of unit vectors. A line tells no elevation."""
        azimuth_deg = np.degrees(np.arctan2(directions[..., 1], directions[..., 0]))
        elevation_deg = np.degrees(np.arcsin(directions[..., 2].clip(-1, 1)))
        lowest_deg = self.facing_deg - 180
        return (azimuth_deg - lowest_deg) % 360 + lowest_deg, elevation_deg * (np.nan if self.is_line else 1)

    def directions_to(self, positions_mm: Array) -> Array:
        """Unit vectors, as this panel sees a direct path from each position."""
        offsets_mm = positions_mm - self.centre_mm
        directions = offsets_mm / np.linalg.norm(offsets_mm, axis=-1, keepdims=True).clip(1e-9)
        if self.is_line:
            along = (directions @ self._axis).clip(-1, 1)[..., None]
            return along * self._level_axis + np.sqrt(1 - along**2) * self.front
        return self.in_front(directions)

    def in_front(self, directions: Array) -> Array:
        """Those behind a flat panel are mirrored."""
        return directions - 2 * (directions @ self.front).clip(max=0)[..., None] * self.front
