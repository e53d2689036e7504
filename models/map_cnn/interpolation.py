"""The channel between the places where it was measured.

Over the floor, a channel holds no detail finer than half a wavelength. Kriging with that spectrum restores it
between the points of a coarse pass, and some way into holes.
"""

import numpy as np

from ...common.arrays import Array
from ..core.nearest_points import NearestPoints, by_square
from ..core.vectors import unit
from .front_end import FrontEnd

# Lengths are in wavelengths.
KNOWN_SPACING = 1 / 6  # closer samples add little
BLOCK = 0.6  # targets in one such square share their neighbours
NEIGHBOURS = 64
FARTHEST = 2.2
NUGGET = 0.01


def likeness(distances: Array) -> Array:
    """The correlation of a channel at two places, when waves leave in all directions."""
    return np.sinc(2 * distances)


def _kernel(first: Array, second: Array) -> Array:
    return likeness(np.linalg.norm(first[:, None] - second, axis=-1))


def _coherent_gains(features: Array, precision: Array) -> Array:
    """Undoes each sample's own phase and gain: the phases are those that make the field smoothest."""
    roughness = precision * (features.conj() @ features.T)
    smoothest = np.linalg.eigh(roughness)[1][:, 0]
    return np.exp(1j * np.angle(smoothest * smoothest[0].conj()))


def interpolate(front_end: FrontEnd, shapes: Array, places: Array, targets: Array) -> Array:
    """Shapes at `targets`, from `shapes` at `places`. Places are (count, 2), in wavelengths."""
    mixed = shapes.reshape(len(shapes), -1) @ front_end.mixing
    centres, members = by_square(targets, BLOCK)
    distances, nearest = NearestPoints(places).several(centres, NEIGHBOURS)
    found = np.empty((len(targets), *shapes.shape[1:]), np.complex64)
    for group in front_end.groups:
        levels = np.maximum(np.linalg.norm(mixed[:, group.features], axis=1, keepdims=True), 1e-3)
        features, flat = (
            mixed[:, group.features] / levels,
            shapes[:, group.antennas].reshape(len(shapes), -1) / levels,
        )
        for own, distance, near in zip(members, distances, nearest, strict=True):
            near = near[distance <= max(FARTHEST, distance[0])]
            precision = np.linalg.inv(_kernel(places[near], places[near]) + NUGGET * np.eye(len(near)))
            weights = (
                _kernel(targets[own], places[near]) @ precision * _coherent_gains(features[near], precision)
            )
            values = unit(weights.astype(np.complex64) @ flat[near])
            found[np.ix_(own, group.antennas)] = values.reshape(len(own), len(group.antennas), -1)
    return unit(found)
