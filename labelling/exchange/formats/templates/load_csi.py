"""Loads this dataset with NumPy and h5py alone.

from load_csi import POSITION, read_csi, read_index

index = read_index()
test = index[index["split_blocked"] == "test"]
csi = read_csi(test[:100])  # complex64 (100, antennas, subcarriers)
checked = index[index["evidence"] & POSITION > 0]
"""

import csv
from pathlib import Path

import h5py
import numpy as np

HERE = Path(__file__).parent
INTEGERS = ("sample_id", "row", "user", "point", "epoch", "time_ns", "flags", "evidence")
INTEGERS += ("missing_stations", "station", "clock_ns", "seq")
TEXTS = ("dataset", "file", "table", "scenario", "split_random", "split_blocked")
FRESH, POSITION, GEOMETRY, SAME_ROOM = 1, 2, 4, 8  # bits of `evidence`: the checks that a label passed


def read_index(folder=HERE):
    """index.csv as a structured array: one element for each sample, with NaN for an empty number."""
    return _read_table(Path(folder, "index.csv"))


def read_blockage(folder=HERE):
    """blockage.csv likewise. Only walk-throughs have one."""
    return _read_table(Path(folder, "blockage.csv"))


def read_stations(folder=HERE):
    """stations.csv likewise: each station's times and epoch. Only recordings by several stations have one."""
    return _read_table(Path(folder, "stations.csv"))


def _read_table(path):
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    columns = []
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        if name in INTEGERS + TEXTS:
            columns.append(np.array(cells, np.int64 if name in INTEGERS else str))
        else:
            columns.append(np.array([cell or "nan" for cell in cells], float))
    return np.rec.fromarrays(columns, names=names)


def read_csi(samples, folder=HERE, calibrated=False):
    """The CSI of some elements of the index, in their order."""
    samples = np.atleast_1d(samples)
    csi = [None] * len(samples)
    for name in np.unique(samples["file"]):
        with h5py.File(Path(folder, name), "r") as file:
            raw, scale = file["csi"], np.float32(file["csi_scale"][()])
            if calibrated and "antenna_offset" not in file:
                raise ValueError(f"{name} has no calibration")
            for at in np.flatnonzero(samples["file"] == name):
                row = samples["row"][at]
                csi[at] = (raw[row].astype(np.float32) * scale).view(np.complex64)[..., 0]
                if calibrated:
                    csi[at] /= file["antenna_offset"][row].view(np.complex64)
    return np.stack(csi)


if __name__ == "__main__":
    index = read_index()
    print(len(index), "samples; the first is shaped", read_csi(index[0]).shape[1:])
