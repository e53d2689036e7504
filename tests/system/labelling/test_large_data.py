"""Imports and exports hold little in memory."""

import tracemalloc

import numpy as np
import pytest
from exchange_data import no_pictures  # noqa: F401
from store_data import write_dataset

from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.formats import arrays_import, hdf5_export
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.reading import disk_snapshot as catalogue
from csirig.labelling.records import LABELS


def test_an_export_needs_only_a_few_bytes_of_memory_for_each_further_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_export, "FILE_SAMPLES", 4000)
    monkeypatch.setattr(catalogue, "BLOCK_ROWS", 1000)
    peaks_bytes = []
    for points in (4000, 4000, 16_000):  # the first loads the libraries
        source = write_dataset(tmp_path / f"in-{len(peaks_bytes)}", points=points, shards=points // 1000)
        tracemalloc.start()
        export_datasets([source], tmp_path / f"out-{len(peaks_bytes)}")
        peaks_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks_bytes[2] - peaks_bytes[1]) / 24_000 < LABELS.itemsize / 3


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_file_is_read_in_parts(tmp_path, save, monkeypatch):
    monkeypatch.setattr(arrays_import, "BLOCK_BYTES", 10**6)
    csi = np.ones((2000, 1, 4096), np.complex64)
    save(tmp_path / "a.npz", csi=csi, position_mm=np.arange(4000).reshape(-1, 2))
    tracemalloc.start()
    import_dataset(tmp_path / "a.npz", tmp_path / "in", supplied=Supplied(5.5e9, 20e6))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < csi.nbytes * 0.8
