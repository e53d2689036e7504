"""The DenseNet-style CNN of De Bast and Pollin, layer for layer, and their way of training it."""

from typing import Any

import numpy as np
import scipy.fft

from ..common.arrays import Array
from .core.backend import keras, tf
from .core.card import Card, Saved, numbered
from .core.options import Options
from .core.paper_weights import BLOCKS, DENSE, KERNEL, PLANES
from .core.poses import width
from .core.protocols import Schedule
from .core.sample_pool import Pool

EPOCHS = 150


def _build(antennas: int, subcarriers: int, columns: int) -> Any:
    layers = keras.layers
    flow = planes = keras.Input((antennas, subcarriers, PLANES))
    for filters, pooling in BLOCKS:
        outputs: list[Any] = []
        for _ in range(4):
            if outputs:
                flow = layers.Concatenate()(outputs[:]) if len(outputs) > 1 else outputs[0]
            outputs.append(layers.Conv2D(filters, KERNEL, padding="same", activation="relu")(flow))
        flow = layers.BatchNormalization(epsilon=0.001)(outputs[-1])
        if pooling > 1:  # the padding matters only with other than 100 subcarriers
            flow = layers.AveragePooling2D((1, pooling), padding="same")(flow)
    flow = layers.Flatten()(flow)
    for units in DENSE[:-1]:
        flow = layers.Dense(units, activation="relu")(flow)
    return keras.Model(planes, layers.Dense(columns)(flow))


class PaperNetwork:
    batch = 32

    def __init__(self, card: Card) -> None:
        self.model = _build(len(card.antennas), len(card.subcarriers), width(card.axes))
        self._call = tf.function(self.model, input_signature=[tf.TensorSpec(self.model.input_shape)])

    @classmethod
    def load(cls, saved: Saved) -> "PaperNetwork":
        network = cls(saved.card)
        network.model.set_weights(list(saved.group("weights").values()))
        return network

    def prepare(self, csi: Array) -> Array:
        delays = np.asarray(scipy.fft.ifft(csi))
        planes = [np.real(csi), np.imag(csi), np.abs(csi), np.angle(csi), np.real(delays), np.imag(delays)]
        return np.stack(planes, axis=-1)

    def locate(self, inputs: Array) -> tuple[Array, Array]:
        return self._call(inputs).numpy().astype(float), np.empty((len(inputs), 0))

    def expected_csi(self, poses_mm: Array) -> Array:
        """It holds no channel of any place."""
        return np.zeros((len(poses_mm), *self.model.input_shape[1:3]), np.complex64)

    def arrays(self) -> dict[str, Array]:
        return numbered("weights", self.model.get_weights())


class PaperTrainer:
    """Unscaled CSI to millimetres, with the mean squared error. Every batch comes from the shards."""

    def __init__(
        self, card: Card, pool: Pool, train: Array, validation: Array, parent: Saved | None, options: Options
    ) -> None:
        self._card, self._pool, self._train, self._validation = card, pool, train, validation
        self.size, self._poses_mm = len(train), pool.poses_mm(card.axes)
        self.schedule = Schedule(
            batch=32, epochs=options.epochs or EPOCHS, rate=1e-3, anneals=False, patience=20
        )
        self.network = PaperNetwork(card)
        self.model = self.network.model
        if parent:
            for variable, values in zip(
                self.network.model.weights, parent.group("weights").values(), strict=True
            ):
                if tuple(variable.shape) == values.shape:  # the first dense layer depends on the array
                    variable.assign(values)

    def _inputs(self, rows: Array) -> Array:
        return self.network.prepare(
            self._card.chosen(np.nan_to_num(self._pool.csi(rows), posinf=0, neginf=0))
        )

    def batch(self, indices: Array, rng: np.random.Generator) -> tuple[Array, ...]:
        rows = self._train[np.sort(indices)]  # ascending reads keep the memory flat
        return self._inputs(rows), self._poses_mm[rows].astype(np.float32)

    def losses(self, *batch: Any) -> Any:
        inputs, poses_mm = batch
        return tf.reduce_mean(tf.square(self.network.model(inputs, training=True) - poses_mm), axis=1)

    def validation_error_mm(self) -> float:
        parts = np.array_split(self._validation, -(-len(self._validation) // self.network.batch))
        found_mm = np.vstack([self.network.locate(self._inputs(rows))[0] for rows in parts])
        return float(np.linalg.norm(found_mm - self._poses_mm[self._validation], axis=1).mean())

    def finish(self, centre_mm: float) -> dict[str, Array]:
        return self.network.arrays()
