"""The channel between the places where it was measured.

Over the floor, a channel holds no detail finer than half a wavelength. Kriging with that spectrum restores it
between the points of a coarse pass. A hole needs more: round any one place the waves come from only some
directions, which the samples on the hole's rim show. Kriging with those directions reaches twice as far.
"""

from functools import cache

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, squared
from ...labelling.dsp.kriging import coherent_gains, likeness
from ...labelling.places import spacing_mm
from ..core.nearest_points import NearestPoints, by_square, thinned
from ..core.vectors import unit
from .front_end import FrontEnd

# Lengths are in wavelengths. What differs between a floor and a volume is given by the number of axes.
KNOWN_SPACING = {2: 1 / 6, 3: 1 / 4}  # closer samples add little
BLOCK = {2: 0.6, 3: 0.5}  # targets in one such square share their neighbours
NEIGHBOURS = {2: 64, 3: 160}
FARTHEST = 2.2
NUGGET = 0.01  # the power of a sample's noise, over that of the channel
NUGGETS = (NUGGET, 0.15, 0.4)  # tried on a dataset's own samples
HOLE = 1.2  # times the samples' spacing: a target farther than this from all of them lies in a hole
RIM_SPACING = 0.28  # fewer samples from farther round a hole resolve directions better
RIM_NEIGHBOURS, RIM_FARTHEST = 128, 3.5
LEAST_NUGGET = 1e-3
SPECTRUM_STEPS = 3
# Lengths of the waves' vectors along the floor. Most waves travel nearly level, and so lie close to 1.
WAVE_RINGS = (1.03, 1.0, 0.96, 0.9, 0.8, 0.68, 0.55, 0.4, 0.2)


def _kernel(first: Array, second: Array) -> Array:
    return likeness(np.linalg.norm(first[:, None] - second, axis=-1))


def nugget_of(front_end: FrontEnd, shapes: Array, places: Array) -> float:
    """The nugget with which the samples of each patch (patches, samples, ...) best predict one another."""
    misses = np.zeros(len(NUGGETS))
    for own, at in zip(shapes, places, strict=True):
        mixed = front_end.features(own)
        for index, nugget in enumerate(NUGGETS):
            precision = np.linalg.inv(_kernel(at, at) + nugget * np.eye(len(at)))
            for group in front_end.groups:
                features = mixed[:, group.features]
                left_out = precision @ (features * coherent_gains(features, precision)[:, None])
                misses[index] += np.median(squared(left_out).sum(axis=1) / precision.diagonal() ** 2)
    return NUGGETS[misses.argmin()]


@cache
def _wave_vectors() -> Array:
    """(2, waves), in radians a wavelength."""
    counts = [int(ring * (64 if ring > 0.85 else 38)) for ring in WAVE_RINGS]
    vectors = np.concatenate(
        [ring * np.exp(2j * np.pi * np.arange(n) / n) for ring, n in zip(WAVE_RINGS, counts, strict=True)]
    )
    return 2 * np.pi * np.array([vectors.real, vectors.imag])


def _weights_across_a_hole(features: Array, places: Array, targets: Array) -> Array:
    """Sparse Bayesian learning finds each plane wave's power in the coherent `features`, and the noise."""
    waves, wanted = (
        np.exp(1j * ((each - places[0]) @ _wave_vectors()).astype(np.float32)) for each in (places, targets)
    )
    powers, noise = np.full(waves.shape[1], 1 / waves.shape[1], np.float32), NUGGET

    def precision() -> Array:
        covariance: Array = (waves * powers) @ waves.conj().T
        return np.asarray(np.linalg.inv(covariance + noise * np.eye(len(places), dtype=np.float32)))

    for _ in range(SPECTRUM_STEPS):
        filters = (inverse := precision()) @ waves
        powers *= squared(filters.conj().T @ features).sum(axis=1) / (
            np.vecdot(waves.T, filters.T).real + TINY
        )
        noise *= float(np.sqrt(squared(inverse @ features).sum() / np.trace(inverse).real))
        noise = max(noise, LEAST_NUGGET)
    return (wanted * powers) @ waves.conj().T @ precision()


def interpolate(
    front_end: FrontEnd,
    shapes: Array,
    places: Array,
    targets: Array,
    *,
    holes: bool = False,
    nugget: float = NUGGET,
) -> Array:
    """Shapes at `targets`, from `shapes` at `places`. Places are (count, axes), in wavelengths.

    With `holes`, targets on a floor that are far from any sample get the slower and better method.
    """
    mixed, known = shapes.reshape(len(shapes), -1) @ front_end.mixing, NearestPoints(places)
    axes = places.shape[1]
    centres, members = by_square(targets, BLOCK[axes])
    distances, nearest = known.several(centres, NEIGHBOURS[axes])
    hole = HOLE * max(spacing_mm(places), KNOWN_SPACING[2]) if holes and axes == 2 else np.inf
    in_hole = known.nearest(targets)[0] > hole
    sparser = thinned(places, RIM_SPACING)
    rim_distances, rim = NearestPoints(places[sparser]).several(centres, RIM_NEIGHBOURS)
    found = np.empty((len(targets), *shapes.shape[1:]), np.complex64)
    for group in front_end.groups:
        levels = np.maximum(np.linalg.norm(mixed[:, group.features], axis=1, keepdims=True), 1e-3)
        features = mixed[:, group.features] / levels
        flat = shapes[:, group.antennas].reshape(len(shapes), -1) / levels
        for block, own in enumerate(members):
            is_hole = in_hole[own].any()
            near, distance = (
                (sparser[rim[block]], rim_distances[block]) if is_hole else (nearest[block], distances[block])
            )
            near = near[distance <= max(RIM_FARTHEST if is_hole else FARTHEST, distance[0])]
            precision = np.linalg.inv(_kernel(places[near], places[near]) + nugget * np.eye(len(near)))
            gains = coherent_gains(features[near], precision).astype(np.complex64)
            if is_hole:
                weights = _weights_across_a_hole(features[near] * gains[:, None], places[near], targets[own])
            else:
                weights = _kernel(targets[own], places[near]) @ precision
            values = unit((weights * gains).astype(np.complex64) @ flat[near])
            found[np.ix_(own, group.antennas)] = values.reshape(len(own), len(group.antennas), -1)
    return unit(found)
