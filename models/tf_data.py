# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false, reportMissingModuleSource=false
"""A dataset as a tf.data pipeline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..common.arrays import Array
from ..labelling.reading.dataset import Dataset
from .core.installed import require_tensorflow


def to_tf_dataset(
    data: Dataset,
    batch_size: int = 256,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    drop_last: bool = False,
    as_pairs: bool = False,
) -> Any:
    """Batches of complex64 (batch, antennas, subcarriers) and float32 positions (batch, 3) in mm.

    Each pass is shuffled anew, over the whole dataset. `as_pairs` gives the CSI as float32 with a last axis
    of real and imaginary part, which is what Keras layers take.
    """
    require_tensorflow()
    import tensorflow as tf

    seeds = np.random.default_rng(seed)
    batch = batch_size if drop_last else None
    csi_shape = (batch, *data.csi.shape[1:], 2) if as_pairs else (batch, *data.csi.shape[1:])
    kinds = (tf.float32 if as_pairs else tf.complex64, tf.float32)

    def one_pass() -> Iterator[Array]:
        pass_seed = int(seeds.integers(2**63))
        yield from data.batch_indices(batch_size, shuffle=shuffle, seed=pass_seed, drop_last=drop_last)

    def read(indices: Array) -> tuple[Array, Array]:
        csi, positions_mm = data[indices]
        return csi[..., None].view(np.float32) if as_pairs else csi, positions_mm.astype(np.float32)

    def load(indices: Any) -> tuple[Any, Any]:
        csi, positions_mm = tf.numpy_function(read, [indices], kinds, stateful=False)
        return tf.ensure_shape(csi, csi_shape), tf.ensure_shape(positions_mm, (batch, 3))

    count = len(data.batch_indices(batch_size, drop_last=drop_last))
    indices: Any = tf.data.Dataset.from_generator(one_pass, output_signature=tf.TensorSpec([batch], tf.int64))
    return indices.apply(tf.data.experimental.assert_cardinality(count)).map(load).prefetch(2)
