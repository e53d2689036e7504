# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
"""An HDF5 shard: CSI with its labels, in plain numbers, explaining itself. docs/format.md has the layout."""

import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from ...common.arrays import Array
from ...common.errors import StoreError
from ..columns import CARRIAGE_COLUMNS, COLUMNS, CONTEXT_COLUMNS, FIRST_RELEASE, STATION_COLUMNS
from ..radio_traits import station_of_antenna
from ..records import LABELS, OPAQUE_LABELS, Samples, Setup, blank_labels
from . import layout

FORMAT = "csirig-shard"
CHUNK_BYTES = 16_000  # of a compressed shard: small, so that reading one sample unpacks little else
COMPRESSION = {"compression": "gzip", "shuffle": True}  # the filters that every HDF5 reader has
SMALL_COLUMN_BYTES = 8000  # compressing less saves less than its chunk index costs

# name: (axes, units, description)
VARIABLES = {
    "csi": ("sample antenna subcarrier part", "1", "real and imaginary part; multiply by `scale`"),
    **{each.name: (f"sample {each.parts}", each.units, each.description) for each in COLUMNS},
    "tables_mm": ("sample carriage xy", "mm", "where every carriage was on its own table; NaN if unknown"),
    **{each.name: ("sample carriage", each.units, each.description) for each in CARRIAGE_COLUMNS.values()},
    **{each.name: ("sample station", each.units, each.description) for each in STATION_COLUMNS},
    "antenna_station": ("antenna", "", "index into the `station_names` attribute"),
    "gain_db": ("sample antenna", "dB", "as the station reported it; not applied to `csi`"),
    "side_channel": ("sample channel", "", "other sensors, named by the `names` attribute"),
    "antenna_position_mm": ("antenna xyz", "mm", "in the room"),
    "frequency_hz": ("subcarrier", "Hz", "absolute; with two axes, one row for each table"),
}


def write_shard(
    path: Path,
    setup: Setup,
    pieces: Iterable[Samples],
    count: int,
    *,
    uid: str,
    compress: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> int | None:
    """Writes `count` samples of one dtype and scale, holding one piece at a time.

    Gives the byte at which the CSI starts, or None if it is compressed.
    """
    pieces = iter(pieces)
    first = next(pieces)
    rest: list[Samples] = []

    def raws() -> Generator[Array]:
        for piece in chain([first], pieces):
            if (piece.raw.dtype, piece.scale) != (first.raw.dtype, first.scale):
                raise ValueError("a shard holds one dtype and one scale")
            rest.append(replace(piece, raw=np.empty(0)))
            yield np.ascontiguousarray(piece.raw)

    # Through a Python file, which HDF5 does not lock, and whose errors keep their errno.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        shape = (count, *first.raw.shape[1:])
        csi = _write_csi(file, shape, first.raw.dtype, raws(), compress)
        csi.attrs["scale"] = float(first.scale)
        columns = _columns(rest, setup)
        if len(columns["sample_id"]) != count:
            raise ValueError(f"{count} samples were promised, and {len(columns['sample_id'])} came")
        options = COMPRESSION if compress else {}
        for name, values in columns.items():
            file.create_dataset(name, data=values, **(options if values.nbytes > SMALL_COLUMN_BYTES else {}))
        if names := _channel_names(rest):
            file["side_channel"].attrs["names"] = names
        _explain(file, setup)
        file.attrs.update({"dataset_uid": uid, "state": "confirmed", **(attributes or {})})
        return csi.id.get_offset()


def _write_csi(file: Any, shape: tuple[int, ...], dtype: Any, raws: Iterable[Array], compress: bool) -> Any:
    rows = min(shape[0], math.ceil(CHUNK_BYTES / (math.prod(shape[1:]) * dtype.itemsize)))
    options = {"chunks": (rows, *shape[1:]), **COMPRESSION} if compress else {}
    csi, start = file.create_dataset("csi", shape, dtype, **options), 0
    for raw in raws:
        csi[start : start + len(raw)] = raw
        start += len(raw)
    return csi


def _channel_names(pieces: list[Samples]) -> list[str]:
    return sorted({name for piece in pieces for name in piece.side_channels})


def _columns(pieces: list[Samples], setup: Setup) -> dict[str, Array]:
    def joined(values: list[Any], *shape: int) -> Array:
        return np.concatenate(
            [
                np.broadcast_to(np.nan if value is None else value, (len(piece.labels), *shape))
                for value, piece in zip(values, pieces, strict=True)
            ]
        )

    labels = np.concatenate([piece.labels.view(OPAQUE_LABELS) for piece in pieces]).view(LABELS)
    columns = {column.name: labels[column.name] for column in COLUMNS}
    columns["tables_mm"] = joined([piece.tables_mm for piece in pieces], len(setup.tables), 2)
    for column, size in layout.context_columns(setup).items():
        values = [piece.context.get(column.name, column.fill) for piece in pieces]
        columns[column.name] = joined(values, size).astype(column.dtype)
    if setup.stations:
        columns["antenna_station"] = station_of_antenna(setup.stations).astype("<i2")
    if any(piece.gain_db is not None and not np.isnan(piece.gain_db).all() for piece in pieces):
        gains = joined([piece.gain_db for piece in pieces], len(setup.antenna_positions_mm))
        columns["gain_db"] = gains.astype(np.float32)
    if names := _channel_names(pieces):
        channels = [joined([piece.side_channels.get(name) for piece in pieces]) for name in names]
        columns["side_channel"] = np.column_stack(channels).astype(float)
    frequencies = np.atleast_2d(setup.frequencies_hz).astype(float)
    columns["frequency_hz"] = frequencies[0] if (frequencies == frequencies[0]).all() else frequencies
    columns["antenna_position_mm"] = np.asarray(setup.antenna_positions_mm, float)
    return columns


def _explain(file: Any, setup: Setup) -> None:
    for name in list(file):
        variable, (axes, units, description) = file[name], VARIABLES[name]
        variable.attrs.update({"description": description} | ({"units": units} if units else {}))
        for index, axis in enumerate(["carriage", *axes.split()][-variable.ndim :]):
            if axis not in file:
                file.create_dataset(axis, data=np.arange(variable.shape[index], dtype="<i4")).make_scale(axis)
            variable.dims[index].attach_scale(file[axis])
    file.attrs.update(
        format=FORMAT,
        format_version=layout.SHARD_VERSION,
        name=setup.name,
        source=setup.source,
        carrier_hz=float(setup.carrier_hz),
        table_names=[table.name for table in setup.tables],
        scenario_names=[scenario.name for scenario in setup.scenarios],
        setup=layout.to_json(setup),
    )
    if setup.stations:
        file.attrs["station_names"] = [station.name for station in setup.stations]


@contextmanager
def open_shard(path: Path) -> Generator[Any]:
    """The h5py file. One that is absent raises FileNotFoundError; any other fault, StoreError."""
    try:
        with path.open("rb") as stream, h5py.File(stream) as opened:  # takes no lock, and minds none
            file = cast(Any, opened)
            if file.attrs.get("format") != FORMAT:
                raise StoreError(f"{path}: not a csirig shard; `csirig import` reads other formats")
            if file.attrs["format_version"] > layout.SHARD_VERSION:
                raise StoreError(f"{path}: written by a newer csirig; upgrade csirig to read it")
            yield file
    except FileNotFoundError:
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise StoreError(f"{path}: damaged, or not a shard ({error}); restore it from a copy") from error


def read_labels(file: Any) -> Array:
    labels = blank_labels(len(file["sample_id"]))
    for column in COLUMNS:
        if column in FIRST_RELEASE or column.name in file:
            labels[column.name] = file[column.name][()]
    return labels


def read_context(file: Any) -> dict[str, Array]:
    """`tables_mm`, and `gain_db`, CONTEXT_COLUMNS and each `side_channel/NAME` if the shard has them."""
    names = ("tables_mm", "gain_db", *(column.name for column in CONTEXT_COLUMNS))
    context = {name: file[name][()] for name in names if name in file}
    if "side_channel" in file:
        for name, values in zip(file["side_channel"].attrs["names"], file["side_channel"][()].T, strict=True):
            context[f"side_channel/{name}"] = values
    return context
