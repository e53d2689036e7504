"""What a run measured of each epoch's antennas, against those of its first baseline."""

import numpy as np

from ..common.arrays import Array
from ..common.spreadsheet import read_sheet
from .reading.dataset import Dataset
from .store import layout
from .store.metadata import Metadata

EXPORTED_EPOCHS = "epochs.csv"


def epoch_corrections(data: Dataset) -> dict[int, Array]:
    """By epoch, complex (antennas,): multiply its CSI by them. An epoch that was not measured has none."""
    if (data.path / layout.DATABASE).exists():
        epochs = Metadata(data.path).epochs()
        return {epoch["epoch"]: epoch["corrections"] for epoch in epochs if epoch["corrections"] is not None}
    path = (data.path if data.path.is_dir() else data.path.parent) / EXPORTED_EPOCHS
    if not path.is_file():
        return {}
    columns = ("epoch", "gain_db", "phase_deg")
    epochs, gain_db, phase_deg = read_sheet(path, columns).numbers(*columns).T
    gains = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
    # An export numbers the epochs of all its datasets in one series.
    found = {epoch: 1 / gains[epochs == epoch] for epoch in np.unique(data.epoch).tolist()}
    return {epoch: own for epoch, own in found.items() if len(own) == data.csi.shape[1]}
