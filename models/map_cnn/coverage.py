"""How the training samples cover the floor, which decides the lattice and whether gaps can be filled in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.kriging import likeness
from ..core.nearest_points import NearestPoints, thinned
from ..core.sample_pool import some_of
from .lattice import Lattice

# Lengths are in wavelengths.
COARSEST_DENSE = 0.48  # beyond half a wavelength, samples no longer determine the channel between them
REACH = {2: 0.7, 3: 0.45}  # of interpolation, from the nearest sample; on a floor and in a volume
GAP = 0.1  # places farther than this from any sample get an interpolated one
GAPS_APART = {2: GAP, 3: 0.13}
MOST_NODES = 24_000
AGREEMENT = 0.7  # of the correlation that the distance between two samples leaves


@dataclass(frozen=True)
class Coverage:
    step_mm: float
    dense: bool  # the samples, and the lattice, resolve the channel

    @classmethod
    def of(cls, positions_mm: Array, wavelength_mm: float, finest_step: float) -> "Coverage":
        points_mm = positions_mm[thinned(positions_mm, GAP * wavelength_mm)]
        apart_mm = NearestPoints(points_mm).several(points_mm, 2)[0][:, 1]
        spacing_mm = float(np.median(np.nan_to_num(apart_mm, posinf=0)))
        dense = spacing_mm <= COARSEST_DENSE * wavelength_mm
        coverage = cls(finest_step * wavelength_mm if dense else spacing_mm, dense)
        while len(coverage.lattice(points_mm, wavelength_mm)) > MOST_NODES:
            step_mm = 1.1 * coverage.step_mm
            coverage = cls(step_mm, dense and step_mm <= COARSEST_DENSE * wavelength_mm)
        return coverage

    def lattice(self, places_mm: Array, wavelength_mm: float) -> Lattice:
        return Lattice.around(places_mm, self.step_mm, self.dense * REACH[places_mm.shape[1]] * wavelength_mm)

    def gaps_mm(self, places_mm: Array, wavelength_mm: float) -> Array:
        """Places that have no sample, but are within reach of some."""
        if not self.dense:
            return places_mm[:0]
        squares = self.lattice(places_mm[thinned(places_mm, GAP * wavelength_mm)], wavelength_mm).nodes
        axes = places_mm.shape[1]
        across = round(self.step_mm / (GAPS_APART[axes] * wavelength_mm))
        # Each square has its own shift, or the network would meet only a few places within a square.
        shifts = np.random.default_rng(0).random((len(squares), 1, axes))
        within = (np.array(list(np.ndindex((across,) * axes))) + shifts) / across - 0.5
        gaps_mm = (squares[:, None] + within).reshape(-1, axes) * self.step_mm
        distances = NearestPoints(places_mm).nearest(gaps_mm)[0] / wavelength_mm
        return gaps_mm[(distances > GAP / 2) & (distances < REACH[axes])]


def sort_onto_sheets(groups: Array, places: Array, likeness_of: Callable[[Array, Array], Array]) -> Array:
    """A sheet for each sample. Groups share one unless their channels differ where they meet."""
    sheets = np.full(len(groups), -1)

    def agrees(own: Array, sheet: int) -> bool:
        others = np.flatnonzero(sheets == sheet)
        if not len(others):
            return True
        distances, nearest = NearestPoints(places[others]).nearest(places[own])
        close = some_of(np.flatnonzero(distances <= 0.25), 256)
        alike = likeness_of(own[close], others[nearest[close]])
        return not len(close) or float(np.median(alike / likeness(distances[close]))) > AGREEMENT

    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        sheets[own] = next(sheet for sheet in range(sheets.max() + 2) if agrees(own, sheet))
    return sheets
