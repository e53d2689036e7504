# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false, reportPrivateImportUsage=false
# pyright: reportCallIssue=false
"""A dataset as xarray over Dask. Each task opens the files itself, so workers need only see the same path."""

import uuid
from typing import TYPE_CHECKING, Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..corrections import epoch_corrections
from ..dsp.features import AntennaSets
from ..radio_traits import station_of_antenna
from ..store.reader import SampleReader
from ..takes import walker_positions_mm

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
    readers = [(reader.only(ids := data.sample_id[chunk]), ids) for chunk in chunks]

    def lazy(read: Any, dtype: Any, *sizes: int) -> Any:
        name = f"{read.__name__}-{uuid.uuid4().hex}"
        tasks = {(name, number, *[0] * len(sizes)): (read, *given) for number, given in enumerate(readers)}
        shape = (tuple(map(len, chunks)), *((size,) for size in sizes))
        return dask.array.Array(tasks, name, shape, meta=np.empty([0] * len(shape), dtype))

    csi = lazy(SampleReader.csi, data.csi.dtype, antennas, subcarriers)
    variables: dict[str, Any] = {"csi": (("sample", "antenna", "subcarrier"), csi)}
    if data.has_gains:
        variables["gain_db"] = (("sample", "antenna"), lazy(_gain_db, np.float32, antennas))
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
    coordinates |= {f"{axis}_mm": ("sample", data.positions_mm[:, n]) for n, axis in enumerate("xyz")}
    coordinates |= _of_stages_and_stations(data)
    attributes = {
        "name": setup.name,
        "source": setup.source,
        "carrier_hz": setup.carrier_hz,
        "interval_s": setup.interval_s or np.nan,
        "has_phase": int(setup.has_phase),  # netCDF has no booleans among its attributes
        "antennas_known": int(setup.antennas_known),
        "moving_end": setup.moving_end,
    }
    return xarray.Dataset(variables, coordinates | _for_analysis(data), attributes)


def _gain_db(reader: SampleReader, ids: Array) -> Array:
    found = reader.gain_db(ids)
    return np.full((len(ids), reader.shape[0]), np.nan, np.float32) if found is None else found


def _of_stages_and_stations(data: "Dataset") -> dict[str, Any]:
    setup = data.setup
    coordinates: dict[str, Any] = {"offset_mm": (("carriage", "xyz"), [t.offset_mm for t in setup.tables])}
    if np.isfinite(angles_deg := data.labels["readback_deg"]).any():
        coordinates["angle_deg"] = ("sample", angles_deg)
    if setup.stations:
        names = np.array([station.name for station in setup.stations])
        coordinates |= {
            "station": names,
            "antenna_station": ("antenna", names[station_of_antenna(setup.stations)]),
        }
        for name, values in data.stations.items():
            coordinates[f"stations_{name}"] = (("sample", "station"), values)
    return coordinates


def _for_analysis(data: "Dataset") -> dict[str, Any]:
    """As coordinates, these follow any selection of samples or antennas."""
    still = np.array([not scenario.path_mm for scenario in data.setup.scenarios])
    coordinates: dict[str, Any] = {
        "clock_group": ("antenna", AntennaSets(data.setup.radio().clock_groups).of_antenna),
        "still": ("sample", still[data.scenario]),
    }
    if data.setup.moving_end == "station":
        coordinates["user_seen_mm"] = (("sample", "xyz"), data.setup.users_seen_mm(data.labels))
    if np.isfinite(walker_mm := walker_positions_mm(data)).any():
        coordinates["walker_mm"] = (("sample", "xyz"), walker_mm)
    if corrections := epoch_corrections(data):
        coordinates["corrected_epoch"] = list(corrections)
        coordinates["correction"] = (("corrected_epoch", "antenna"), np.array(list(corrections.values())))
    return coordinates
