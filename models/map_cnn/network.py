"""The default network: a bank of matched filters draws a map of the floor, and a small CNN reads its peak.

Each node of a lattice has one complex filter. The size of its response does not depend on the sample's phase;
with several clock groups, the sizes of their responses are added.
The CNN sees the patch round the strongest node, and is the same everywhere, so what it learns on one table
holds on another. In a volume the patch is a cube, whose layers are the channels of one picture.
"""

from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.local_fit import wavelength_mm
from ..core.backend import keras, tf
from ..core.card import Saved, grouped, numbered
from ..core.nearest_points import NearestPoints
from ..core.vectors import as_pairs
from .coverage import COARSEST_DENSE
from .front_end import FrontEnd
from .holes import HoleMap
from .interpolation import interpolate
from .lattice import PATCH, Lattice, steps_around

CHANNELS = 16
RIDGE = 0.01
FIRST_SHARPNESS = 14.0
ABSENT = -30.0  # the logit of a node that the lattice lacks
TARGET_WIDTH = 0.6  # in steps
MAP_VALUES = 2**20  # in one call, so that the maps stay in the processor's cache


def _build(features: int, nodes: int, axes: int) -> Any:
    layers = keras.layers
    channels = CHANNELS * (axes - 1)
    pairs, patch = keras.Input((2 * features,)), keras.Input((PATCH, PATCH, 2 * PATCH ** (axes - 2)))
    bank = layers.Dense(nodes, use_bias=False, kernel_initializer="zeros", name="bank")
    flow = layers.Conv2D(channels, 3, padding="same", activation="gelu")(patch)
    flow = layers.Conv2D(channels, 3, activation="gelu")(flow)
    flow = layers.Dense(PATCH**axes, kernel_initializer="zeros")(layers.Flatten()(flow))
    head = keras.Model(patch, flow, name="head")
    model = keras.Model([pairs, patch], [bank(pairs), head(patch)])
    head.log_sharpness = keras.Variable(np.float32(np.log(FIRST_SHARPNESS)))
    return model


class Resemblance:
    """How much of a sample is a mixture of the `channels` at the nodes `around` (nodes, few) a node."""

    def __init__(self, channels: Array, around: Array, groups: int) -> None:
        by_group = channels.reshape(len(channels), groups, -1).swapaxes(0, 1)
        self._channels, self._around = np.ascontiguousarray(by_group), around
        parts = (self._channels[:, part] for part in np.array_split(around, len(around) // 1024 + 1))
        overlaps = np.concatenate([part.conj() @ part.swapaxes(2, 3) for part in parts], axis=1)
        ridge = RIDGE / groups * np.eye(around.shape[1])
        self._inverses = np.linalg.inv(overlaps + ridge).astype(np.complex64)

    def __call__(self, features: Array, node: Array) -> Array:
        """About 4 for a perfect fit, and 0 for none."""
        groups, _, each = self._channels.shape
        by_group = features.reshape(len(features), groups, 1, each).swapaxes(0, 1)
        amounts = np.vecdot(self._channels[:, self._around[node]], by_group)
        explained = np.vecdot(amounts, (self._inverses[:, node] @ amounts[..., None])[..., 0]).sum(axis=0)
        return -np.log(1 + RIDGE - np.real(explained))


class MapNetwork:
    """`channels` (nodes, features) is what was measured at the nodes.

    The filters are stored divided by `pace`, so Adam moves them that much slower than the rest.
    """

    def __init__(self, front_end: FrontEnd, lattice: Lattice, channels: Array, pace: float) -> None:
        self.front_end, self.lattice, self.channels, self._pace = front_end, lattice, channels, pace
        self.holes: HoleMap | None = None
        features = front_end.mixing.shape[1]
        self.model = _build(features, len(lattice), lattice.axes)
        self._bank, self.head = self.model.get_layer("bank"), self.model.get_layer("head")
        self.batch = int(np.clip(MAP_VALUES // len(lattice), 64, 1024))
        (patches, present), steps = lattice.patches(), steps_around(lattice.axes)
        self._patches, self._present = tf.constant(patches), tf.constant(present, tf.float32)
        self._resemblance = Resemblance(
            channels, patches[:, np.abs(steps).max(axis=1) <= 1], len(front_end.groups)
        )
        self._steps = tf.constant(steps, tf.float32)
        self._read = tf.function(self._read_maps, input_signature=[tf.TensorSpec((None, 2 * features))])

    @classmethod
    def load(cls, saved: Saved) -> "MapNetwork":
        own = saved.group("map")
        lattice = Lattice(float(own["step_mm"]), own["nodes"])
        front_end = FrontEnd(
            saved.card.radio(), saved.arrays["front_end/basis"], saved.arrays["front_end/mixing"]
        )
        network = cls(front_end, lattice, own["channels"], float(own["pace"]))
        network.model.set_weights(list(saved.group("weights").values()))
        if holes := saved.group("holes"):
            network.holes = HoleMap.load(holes, len(front_end.groups))
        return network

    def arrays(self) -> dict[str, Array]:
        own = {
            "step_mm": np.array(self.lattice.step_mm),
            "nodes": self.lattice.nodes,
            "channels": self.channels,
            "pace": np.array(self._pace),
        }
        weights = numbered("weights", self.model.get_weights())
        holes = grouped("holes", self.holes.arrays() if self.holes else {})
        return weights | holes | grouped("map", own) | grouped("front_end", self.front_end.arrays())

    def filters(self) -> Array:
        """complex (nodes, features)."""
        return np.ascontiguousarray(self._bank.kernel.numpy().T * np.float32(self._pace)).view(np.complex64)

    def set_filters(self, filters: Array) -> None:
        self._bank.kernel.assign(as_pairs(filters).T / self._pace)

    def prepare(self, csi: Array) -> Array:
        return as_pairs(self.front_end.features(self.front_end.shapes(csi)))

    def locate(self, inputs: Array) -> tuple[Array, Array]:
        """The evidence: the heights of the peak and of its best rival, and how the channel there fits."""
        node, offset, heights = (part.numpy() for part in self._read(inputs))
        offset_mm = offset * self.lattice.step_mm
        if self.holes:
            offset_mm += self.holes.moves_mm(
                inputs.view(np.complex64), self.lattice.places_mm[node] + offset_mm
            )
        poses_mm = self.lattice.room_mm[node] + offset_mm
        evidence = np.column_stack([heights, self._resemblance(inputs.view(np.complex64), node)])
        return np.where(inputs.any(axis=1, keepdims=True), poses_mm, np.nan), evidence

    def expected_csi(self, poses_mm: Array) -> Array:
        """On a lattice of several sheets, that of the first which covers the place."""
        front_end, lattice = self.front_end, self.lattice
        wavelength = wavelength_mm(float(front_end.radio.frequencies_hz.mean()))
        apart_mm, node = NearestPoints(lattice.room_mm).nearest(poses_mm)
        shapes = front_end.unmixed(self.channels[node])
        if lattice.step_mm <= COARSEST_DENSE * wavelength:
            places_mm = lattice.places_mm[node] + poses_mm - lattice.room_mm[node]
            known = front_end.unmixed(self.channels), lattice.places_mm / wavelength
            shapes = interpolate(front_end, *known, places_mm / wavelength)
        return shapes @ front_end.basis.conj().T * (apart_mm < lattice.step_mm)[:, None, None]

    def losses(self, inputs: Any, node: Any, offset: Any) -> Any:
        """Cross-entropy raises the right part of the map, and the distance in steps tunes the place in it."""
        maps = self._maps(inputs)
        patch, present = self._patch(maps, node)
        distances = tf.reduce_sum(tf.square(self._steps - offset[:, None]), axis=-1)
        wanted = tf.nn.softmax(-distances / (2 * TARGET_WIDTH**2) + ABSENT * (1 - present))
        sharpness = tf.exp(self.head.log_sharpness)
        entropy = tf.reduce_logsumexp(sharpness * maps, 1) - sharpness * tf.reduce_sum(wanted * patch, 1)
        return entropy + tf.sqrt(tf.reduce_sum(tf.square(self._offset(patch, present) - offset), 1) + 1e-5)

    def _maps(self, inputs: Any) -> Any:
        inputs = inputs * self._pace
        real, imaginary = inputs[:, 0::2], inputs[:, 1::2]
        turned = tf.reshape(tf.stack([imaginary, -real], axis=-1), tf.shape(inputs))
        groups = len(self.front_end.groups)
        pieces = tf.split(inputs, groups, 1), tf.split(turned, groups, 1), tf.split(self._bank.kernel, groups)
        return tf.add_n(
            [
                tf.sqrt(tf.square(own @ filters) + tf.square(own_turned @ filters) + 1e-9)
                for own, own_turned, filters in zip(*pieces, strict=True)
            ]
        )

    def _patch(self, maps: Any, node: Any) -> tuple[Any, Any]:
        present = tf.gather(self._present, node)
        return tf.gather(maps, tf.gather(self._patches, node), batch_dims=1) * present, present

    def _offset(self, patch: Any, present: Any) -> Any:
        """From the middle of the patch, in steps."""
        picture = tf.reshape(tf.stack([2 * patch, present], axis=-1), (-1, *self.head.input_shape[1:]))
        logits = tf.exp(self.head.log_sharpness) * patch + self.head(picture) + ABSENT * (1 - present)
        return tf.nn.softmax(logits) @ self._steps

    def _read_maps(self, inputs: Any) -> tuple[Any, Any, Any]:
        maps = self._maps(inputs)
        node = tf.argmax(maps, axis=1, output_type=tf.int32)
        patch, present = self._patch(maps, node)
        around = tf.gather(self._patches, node)
        rows = tf.broadcast_to(tf.range(tf.shape(node)[0])[:, None], tf.shape(around))
        elsewhere = tf.tensor_scatter_nd_update(maps, tf.stack([rows, around], -1), tf.zeros_like(patch))
        heights = tf.stack([tf.reduce_max(patch, 1), tf.reduce_max(elsewhere, 1)], axis=1)
        return node, self._offset(patch, present), heights
