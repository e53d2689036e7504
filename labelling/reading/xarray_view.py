# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false, reportPrivateImportUsage=false
# pyright: reportCallIssue=false
"""A dataset as xarray over Dask. Each task opens the files itself, so workers need only see the same path."""

import uuid
from typing import TYPE_CHECKING, Any

import numpy as np

from ...common.errors import InputError
from ..store.reader import SampleReader

if TYPE_CHECKING:
    from .dataset import Dataset

CHUNK_BYTES = 64 * 2**20
PER_SAMPLE = ("sample_id", "user", "point", "epoch", "uncertainty_mm", "evidence")


def to_xarray(data: "Dataset", reader: SampleReader, chunk_samples: int | None) -> Any:
    try:
        import dask.array
        import xarray
    except ImportError as error:
        raise InputError(
            "to_xarray() needs xarray and Dask: in csirig's clone, pip install '.[xarray]'"
        ) from error
    _, antennas, subcarriers = data.csi.shape
    size = chunk_samples or max(1, CHUNK_BYTES // (antennas * subcarriers * data.csi.dtype.itemsize))
    chunks = data.batch_indices(size) or [np.empty(0, int)]
    name = f"csi-{uuid.uuid4().hex}"
    tasks = {
        (name, number, 0, 0): (reader.only(ids := data.sample_id[chunk]).csi, ids)
        for number, chunk in enumerate(chunks)
    }
    shape = (tuple(map(len, chunks)), (antennas,), (subcarriers,))
    csi = dask.array.Array(tasks, name, shape, meta=np.empty((0, 0, 0), data.csi.dtype))
    setup = data.setup
    table_names = np.array([table.name for table in setup.tables])
    shared = (data.frequencies_hz == data.frequencies_hz[0]).all()
    coordinates = {name: ("sample", getattr(data, name)) for name in PER_SAMPLE} | {
        "table": ("sample", table_names[data.table]),
        "scenario": ("sample", np.array(data.scenario_names)[data.scenario]),
        "time": ("sample", data.time_ns.astype("datetime64[ns]")),
        "position_mm": (("sample", "xyz"), data.positions_mm),
        "orientation": (("sample", "xyzw"), data.orientations),
        "antenna_position_mm": (("antenna", "xyz"), data.antenna_positions_mm),
        "frequency_hz": ("subcarrier", data.frequencies_hz[0])
        if shared
        else (("carriage", "subcarrier"), data.frequencies_hz),
        "xyz": ["x", "y", "z"],
        "xyzw": ["x", "y", "z", "w"],
        "carriage": table_names,
    }
    coordinates |= {f"{axis}_mm": ("sample", data.positions_mm[:, n]) for n, axis in enumerate("xy")}
    attributes = {"name": setup.name, "source": setup.source, "carrier_hz": setup.carrier_hz}
    return xarray.Dataset({"csi": (("sample", "antenna", "subcarrier"), csi)}, coordinates, attributes)
