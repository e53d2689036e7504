# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
"""The paper's CNN as a list of arrays, and its authors' .h5 files.

Those files also hold the network's structure, with Python bytecode in it. Only the arrays are read.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from .card import Card, Saved, numbered

CARRIER_HZ = 2.61e9
SHAPE = (64, 100)
PLANES = 6
KERNEL = (1, 9)
BLOCKS = ((16, 5), (16, 2), (4, 1), (4, 5))  # filters, and pooling along the subcarriers
DENSE = (256, 64, 32, 2)
_NORMALISATION = ("gamma", "beta", "moving_mean", "moving_variance")


def _layers() -> list[tuple[str, dict[str, tuple[int, ...]]]]:
    """Each layer's kind and the shapes of its weights, from input to output."""
    layers: list[tuple[str, dict[str, tuple[int, ...]]]] = []
    planes, width = PLANES, SHAPE[1]
    for filters, pooling in BLOCKS:
        for inputs in (planes, filters, 2 * filters, 3 * filters):
            layers.append(("conv2d", {"kernel": (*KERNEL, inputs, filters), "bias": (filters,)}))
        layers.append(("batch_normalization", dict.fromkeys(_NORMALISATION, (filters,))))
        planes, width = filters, width // pooling
    for inputs, units in zip((SHAPE[0] * width * planes, *DENSE), DENSE, strict=False):
        layers.append(("dense", {"kernel": (inputs, units), "bias": (units,)}))
    return layers


def is_keras_file(path: Path) -> bool:
    return h5py.is_hdf5(path)


def _weights(file: Any) -> list[Array]:
    found: dict[str, dict[int, Any]] = {kind: {} for kind, _ in _layers()}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            kind, number = name.split("/")[-2].rsplit("_", 1)
            found[kind][int(number)] = item.parent

    file.get("model_weights", file).visititems(note)
    in_order = {kind: [groups[number] for number in sorted(groups)] for kind, groups in found.items()}
    weights: list[Array] = []
    for kind, shapes in _layers():
        layer = in_order[kind].pop(0)
        for name, shape in shapes.items():
            stored = layer[f"{name}:0"]
            if stored.shape != shape or stored.external or not np.isfinite(stored[()]).all():
                raise ValueError(stored.name)
            weights.append(stored[()].astype(np.float32))
    if any(in_order.values()):
        raise ValueError("more layers than the paper's")
    return weights


def read_paper_weights(path: Path) -> Saved:
    try:
        with h5py.File(path, "r", locking=False) as file:
            weights = _weights(file)
    except (OSError, KeyError, IndexError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path}: damaged, or an HDF5 file without the weights of the paper's CNN. "
            "Give one of its authors' .h5 files, or a model from `csirig train`"
        ) from error
    antennas, subcarriers = (list(range(count)) for count in SHAPE)
    card = Card(kind="paper", carrier_hz=CARRIER_HZ, shape=SHAPE, antennas=antennas, subcarriers=subcarriers)
    return Saved(card, numbered("weights", weights))
