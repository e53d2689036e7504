"""The place of a source among several panels on one clock, which gives each of them a better direction.

A line of antennas cannot tell the floor's echo from the direct path, and the echo pulls its direction by a
degree or two. The panels' directions still cross within half a wavelength of the source. From there, their
phases against each other place it to a few mm.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ..dsp.antenna_offsets import over_direct_path
from ..dsp.features import TINY, squared, unit_phasors
from ..radio_traits import RadioTraits
from .calibration import first_arrivals
from .panels import Panel

FEWEST_PANELS = 5  # the phases of fewer now and then fit a wrong place best
LEAST_SHARE = 0.7  # of the power that the first arrivals would give if they were all in phase
USUAL_MISS_DEG, MOST_MISS_DEG = 0.5, 2  # of a panel alone
SHARE_PER_SURPRISE = 0.015
CROSSING_STEPS, PHASE_STEPS = 3, 5
NUDGE_MM = 1.0  # for the slopes
START_BELOW_MM = 500  # level lines see no height from their own
RISES_MM = np.arange(-600, 601, 200)  # and little from any other, so these further ones are tried
STEP_MM = 1000  # costs as much as a miss of a degree, or a radian of phase, where the panels see little


class Crossing:
    def __init__(self, panels: Sequence[Panel], antennas_mm: Array, frequencies_hz: Array) -> None:
        self._panels, self._antennas = panels, np.concatenate([panel.antennas for panel in panels])
        self._antennas_mm = antennas_mm[self._antennas]
        self._radio = RadioTraits.on_one_clock(len(self._antennas), frequencies_hz)

    def improve(self, csi: Array, directions: Array) -> Array:
        """The first panel's directions, from calibrated CSI and all panels' own (panels, samples, 3).

        It keeps its own where no one source explains the CSI, or where that lies outside its beam.
        """
        csi, samples = np.nan_to_num(csi[:, self._antennas], posinf=0, neginf=0), np.arange(len(csi))
        # Each try leaves out a panel, which may be the one that is furthest off, or has no line of sight.
        tries_mm, upwards = self._crossings_mm(directions, 1 - np.eye(len(self._panels)))
        best = self._likeliest(*self._by_phases(csi, tries_mm), directions), samples
        tries_mm, shares = self._by_phases(csi, tries_mm[best] + RISES_MM[:, None, None] * upwards[best])
        first, best = self._panels[0], (self._likeliest(tries_mm, shares, directions), samples)
        misses_deg = self._misses_deg(tries_mm, directions)[:, *best]
        agreed = ((misses_deg < MOST_MISS_DEG).sum(0) >= FEWEST_PANELS) & (shares[best] >= LEAST_SHARE)
        agreed &= misses_deg[0] < first.half_beam_deg
        return np.where(agreed[:, None], first.directions_to(tries_mm[best]), directions[0])

    def _misses_deg(self, tries_mm: Array, directions: Array) -> Array:
        """(panels, tries, samples)."""
        seen = np.array([panel.directions_to(tries_mm) for panel in self._panels])
        return np.degrees(np.linalg.norm(seen - directions[:, None], axis=-1))

    def _likeliest(self, tries_mm: Array, shares: Array, directions: Array) -> Array:
        """The phases may fit a second place almost as well, and then the panels' own directions decide."""
        surprise = np.log1p((self._misses_deg(tries_mm, directions) / USUAL_MISS_DEG) ** 2)
        return (shares - SHARE_PER_SURPRISE * np.nansum(surprise, axis=0)).argmax(0)

    def _crossings_mm(self, directions: Array, used: Array) -> tuple[Array, Array]:
        """(tries, samples, 3), each of the panels in a row of `used`; and how it would move, if 1 mm up."""
        weights = used[:, :, None] * np.isfinite(directions).all(2)
        directions = np.nan_to_num(directions)
        centres_mm = np.array([panel.centre_mm for panel in self._panels])
        across = np.eye(3) - directions[..., None] * directions[..., None, :]
        places_mm = _solve(
            np.einsum("tpn,pnij->tnij", weights, across),
            np.einsum("tpn,pnij,pj->tni", weights, across, centres_mm, optimize=True),
        )
        places_mm[..., 2] -= START_BELOW_MM * all(panel.is_line for panel in self._panels)
        nudges_mm = NUDGE_MM * np.eye(4, 3, -1)
        firmness = least_firmness = np.radians(1 / STEP_MM) ** 2 * np.eye(3)
        for _ in range(CROSSING_STEPS):
            firmness, pull = least_firmness, np.zeros(3)
            for panel, own, weight in zip(self._panels, directions, weights.swapaxes(0, 1), strict=True):
                seen = panel.directions_to(places_mm[:, :, None] + nudges_mm)
                slopes = (seen[:, :, 1:] - seen[:, :, :1]) / NUDGE_MM * weight[..., None, None]
                firmness = firmness + slopes @ slopes.mT
                pull = pull + np.vecdot(slopes, (own - seen[:, :, 0])[:, :, None])
            places_mm += _solve(firmness, pull)
        upwards = _solve(firmness, np.eye(3)[2])
        return places_mm, upwards / upwards[..., 2:]

    def _by_phases(self, csi: Array, places_mm: Array) -> tuple[Array, Array]:
        """The nearest places at which the first arrivals add up, and the share of the most they can give."""
        middle_mm, rad_per_mm = np.median(places_mm, axis=0), 2 * np.pi / self._panels[0].wavelength_mm
        aligned = over_direct_path(csi, middle_mm, self._antennas_mm, self._radio.frequencies_hz)
        values = first_arrivals(aligned, self._radio)
        from_middle_mm = np.linalg.norm(middle_mm[:, None] - self._antennas_mm, axis=-1)

        def left_at(places_mm: Array) -> tuple[Array, Array]:
            """The values, less the wave from there; and how their phases follow the place."""
            rays_mm = places_mm[:, :, None] - self._antennas_mm
            lengths_mm = np.linalg.norm(rays_mm, axis=-1)
            left = values * unit_phasors(rad_per_mm * (lengths_mm - from_middle_mm))
            return left, -rad_per_mm * rays_mm / (lengths_mm[..., None] + TINY)

        weights = np.abs(values) / (np.abs(values).mean(1, keepdims=True) + TINY)
        for _ in range(PHASE_STEPS):
            left, slopes = left_at(places_mm)
            misses = np.sin(np.angle(left * left.mean(2, keepdims=True).conj()))
            slopes -= weights[:, None] @ slopes / weights.shape[1]
            weighted = (slopes * weights[..., None]).mT
            firmness = weighted @ slopes + weights.shape[1] / STEP_MM**2 * np.eye(3)
            places_mm = places_mm + _solve(firmness, np.vecdot(weighted, misses[:, :, None]))
        return places_mm, squared(left_at(places_mm)[0].sum(2) / (np.abs(values).sum(1) + TINY))


def _solve(firmness: Array, pull: Array) -> Array:
    return np.linalg.solve(firmness + 1e-15 * np.eye(3), pull[..., None])[..., 0]
