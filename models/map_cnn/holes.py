"""Placing samples inside holes, where nothing was measured.

There the filters have learned only from interpolated samples, and the CNN magnifies what interpolation gets
wrong. Fitting the sample to the interpolated channel itself does not, and is about three times as exact. So a
model keeps that channel on a fine lattice over each hole.

In a volume the CNN is less exact, as it has more to learn, so all of it is treated as a hole. So is a floor
that was measured in rows far apart, where most of what every filter learned was interpolated.
"""

from collections.abc import Callable

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY
from ...labelling.places import spacing_mm
from ..core.nearest_points import NearestPoints, thinned
from ..core.vectors import as_pairs
from .coverage import REACH
from .lattice import Lattice, steps_around

FINER = 3  # than the network's lattice
SMALLEST = 0.15  # wavelengths from a hole's middle to the nearest sample
SPACINGS = 1.5  # the same, in spacings of the samples
MOST_NODES = 60_000
FIT_STEPS = 3


def _parabolas(offsets: Array) -> tuple[Array, Array]:
    """The weights (samples, 3) of values at -1, 0 and 1, for the value at each offset and for its slope."""
    x = offsets.astype(np.float32)[:, None]
    return np.hstack([x * (x - 1) / 2, 1 - x**2, x * (x + 1) / 2]), np.hstack([x - 0.5, -2 * x, x + 0.5])


def _most_are_beside(measured_mm: Array, gaps_mm: Array, coarse: Lattice) -> bool:
    if not len(gaps_mm):
        return False
    return bool(np.median(NearestPoints(gaps_mm).nearest(measured_mm)[0]) < coarse.step_mm / 2)


class HoleMap:
    def __init__(self, lattice: Lattice, channels: Array, groups: int) -> None:
        """`channels` are the features (nodes, features) of a radio with that many clock groups."""
        self._lattice, self._channels = lattice, channels.reshape(len(channels), groups, -1)
        around, present = lattice.patches(3)
        self._around, self._surrounded = around, np.asarray(present.all(axis=1))

    @classmethod
    def over(
        cls,
        coarse: Lattice,
        measured_mm: Array,
        wavelength_mm: float,
        features_at: Callable[[Array], Array],
        groups: int,
    ) -> "HoleMap | None":
        """None if there are no holes, or if they are most of a large floor or volume."""
        step_mm, measured_mm = coarse.step_mm / FINER, measured_mm[thinned(measured_mm, wavelength_mm / 30)]
        nodes = (FINER * coarse.nodes[:, None] + steps_around(coarse.axes, 3)).reshape(-1, coarse.axes)
        apart_mm = NearestPoints(measured_mm).nearest(nodes * step_mm)[0]
        if coarse.axes == 2:
            unmeasured = apart_mm > SPACINGS * spacing_mm(measured_mm)
            inside = nodes[unmeasured & (apart_mm > SMALLEST * wavelength_mm)]
            if len(nodes) <= MOST_NODES and _most_are_beside(
                measured_mm, nodes[unmeasured] * step_mm, coarse
            ):
                inside = nodes
        else:
            inside = nodes[apart_mm < REACH[3] * wavelength_mm]
        if not 0 < len(inside) <= MOST_NODES:
            return None
        to_the_rim = NearestPoints(inside).nearest(nodes)[0] < 3
        lattice = Lattice(step_mm, nodes[to_the_rim])
        return cls(lattice, features_at(lattice.places_mm), groups)

    @classmethod
    def load(cls, arrays: dict[str, Array], groups: int) -> "HoleMap":
        channels = arrays["channels"].astype(np.float32).view(np.complex64)
        return cls(Lattice(float(arrays["step_mm"]), arrays["nodes"]), channels, groups)

    def arrays(self) -> dict[str, Array]:
        channels = as_pairs(self._channels.reshape(len(self._channels), -1)).astype(np.float16)
        return {
            "step_mm": np.array(self._lattice.step_mm),
            "nodes": self._lattice.nodes,
            "channels": channels,
        }

    def moves_mm(self, features: Array, places_mm: Array) -> Array:
        """From first estimates to where the samples fit best; zero outside the holes."""
        lattice, found_mm, rows = self._lattice, places_mm.copy(), np.arange(len(places_mm))
        for _ in range(FIT_STEPS):
            node = lattice.nearest(found_mm[rows])
            offsets = found_mm[rows] / lattice.step_mm - lattice.nodes[node]
            covered = self._surrounded[node] & (np.abs(offsets).max(axis=1) <= 0.5)
            if not len(rows := rows[covered]):
                break
            found_mm[rows] += lattice.step_mm * self._step(features[rows], node[covered], offsets[covered])
        return found_mm - places_mm

    def _step(self, features: Array, node: Array, offsets: Array) -> Array:
        """One of Gauss and Newton's, in lattice steps, with each clock group's gain and phase left free."""
        around = self._channels[self._around[node]]
        around = around * np.sign(np.vecdot(around, self._channels[node, None]))[..., None]
        axes = offsets.shape[1]
        weights = np.ones((len(node), 1 + axes, 1), np.float32)  # for the value, and each axis's slope
        for axis, (along, slope) in enumerate(map(_parabolas, offsets.T)):
            factors = np.stack([slope if kind == 1 + axis else along for kind in range(1 + axes)], 1)
            weights = (weights[..., None] * factors[:, :, None]).reshape(len(node), 1 + axes, -1)
        fields = weights @ around.reshape(len(node), 3**axes, -1)
        channel, slopes = np.split(fields.reshape(len(node), 1 + axes, *around.shape[2:]), [1], axis=1)
        heard, energy = features.reshape(channel.shape), np.vecdot(channel, channel).real + TINY
        slopes = slopes - channel * (np.vecdot(channel, slopes) / energy)[..., None]
        gains = (np.vecdot(channel, heard) / energy)[..., None]
        slopes, heard = (slopes * gains).reshape(len(node), axes, -1), heard.reshape(len(node), -1, 1)
        curvature: Array = (slopes.conj() @ slopes.swapaxes(1, 2)).real + 1e-6 * np.eye(axes)
        pulls: Array = (slopes.conj() @ heard).real
        return np.clip(np.linalg.solve(curvature, pulls)[..., 0], -1, 1)
