"""The reader: a snapshot of a dataset's recorded samples."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...common.ahead import ahead
from ...common.arrays import Array
from ..radio_traits import heard_by
from ..records import Samples, State
from ..splits import Split, splits_of
from ..store import layout
from ..store.metadata import Metadata
from ..store.reader import SampleReader
from .csi_array import CsiArray
from .selection import Names, matching

if TYPE_CHECKING:  # a campaign opens without h5py
    from ..store.export_folder import ExportFolder

# Of a batch. Smaller ones do not pay for a thread, and larger ones lose more to fresh memory than they gain.
READ_AHEAD_BYTES = range(2 * 2**20, 32 * 2**20)


def open_dataset(path: str | PathLike[str], *, partial: bool = False) -> "Dataset":
    """Opens a campaign, finished or running, an HDF5 export, or one shard.

    `partial` also gives the samples that one of several stations missed. Its antennas hold NaN in those.
    """
    path = Path(path).expanduser()
    listing = listing_of(path)
    labels, places = listing.confirmed()
    if listing.setup.stations and not partial:
        labels = labels[labels["missing_stations"] == 0]
    return Dataset(path, labels, SampleReader(listing.folder, listing.setup, listing.uid, places))


def listing_of(path: Path) -> "Metadata | ExportFolder":
    """What tells which samples there are, and where."""
    if (path / layout.DATABASE).exists():
        return Metadata(path)
    from ..store.export_folder import ExportFolder

    return ExportFolder(path)


def open_samples(metadata: Metadata, ids: Array) -> "Dataset":
    """Those of these samples that are accepted now, and whole. Its cost does not grow with the dataset."""
    labels, states = metadata.lookup(ids)
    labels = labels[(states == State.CONFIRMED) & (labels["missing_stations"] == 0)]
    return Dataset(metadata.folder, labels, SampleReader.of(metadata, labels["sample_id"]))


def _column(name: str) -> cached_property[Array]:
    def read(dataset: "Dataset") -> Array:
        return dataset.labels[name].copy()

    return cached_property(read)


class Dataset:
    """Labels are in memory, and CSI is read on demand. It is also a map-style dataset for PyTorch."""

    sample_id = _column("sample_id")
    positions_mm = _column("position_mm")
    uncertainty_mm = _column("uncertainty_mm")
    evidence = _column("evidence")  # bits of evidence.Claim
    orientations = _column("orientation")  # unit quaternions (x, y, z, w); NaN if unknown
    flags = _column("flags")  # bits of findings.Finding
    table = _column("table")
    user = _column("user")
    scenario = _column("scenario")
    point = _column("point")
    epoch = _column("epoch")
    time_ns = _column("time_ns")

    def __init__(self, path: Path, labels: Array, reader: SampleReader) -> None:
        self.path, self.labels, self._reader = path, labels, reader
        self.setup, self.uid = reader.setup, reader.uid
        self.frequencies_hz = self.setup.frequencies_hz  # (tables, subcarriers)
        self.antenna_positions_mm = self.setup.antenna_positions_mm
        self.scenario_names = tuple(scenario.name for scenario in self.setup.scenarios)
        self.csi = CsiArray(reader, labels["sample_id"].copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self.labels, self._reader)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the files. A later read opens them again."""
        self._reader.close()

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Dataset {self.setup.name!r}, {self.setup.source}, CSI {self.csi.shape}>"

    def __getitem__(self, index: Any) -> tuple[Array, Array]:
        """The CSI and the positions of these samples."""
        return self.csi[index], self.positions_mm[index].copy()

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Array, Array]]:
        """How PyTorch's DataLoader fetches a batch."""
        return list(zip(*self[list(indices)], strict=True))

    @cached_property
    def identity(self) -> str:
        """A hash of the samples' ids and positions."""
        return hashlib.sha256(self.sample_id.tobytes() + self.positions_mm.tobytes()).hexdigest()

    @cached_property
    def splits(self) -> dict[str, Split]:
        """The sample ids of the "random" and the "blocked" split. An export gives those it came with."""
        return splits_of(self)

    @cached_property
    def stations(self) -> dict[str, Array]:
        """With several stations, (samples, stations) of `heard`, `time_ns`, `clock_ns`, `seq` and `epoch`."""
        stored = self._reader.station_columns(self.sample_id)
        columns = {name.removeprefix("stations_"): values for name, values in stored.items()}
        return columns and {"heard": heard_by(self.labels, self.setup.stations)} | columns

    def raw(self, index: Any) -> tuple[Array, float]:
        """As stored: (..., antennas, subcarriers, 2) and its scale. Mixed encodings come as float32."""
        ids = self.sample_id[index]
        dtype, scale = self._reader.encoding(np.ravel(ids))
        return self._reader.raw(np.ravel(ids), dtype).reshape(*np.shape(ids), *self._reader.shape), scale

    def samples(self, index: Any) -> Samples:
        """All that is stored of these samples, with every table's position, gains and side channels."""
        labels = np.array(self.labels[index], ndmin=1)  # a copy, so that editing it relabels nothing here
        return self._reader.samples(labels, self._reader.encoding(labels["sample_id"]))

    def gain_db(self, rows: Array) -> Array | None:
        """(samples, antennas) as the station reported it, or None. It is not applied to `csi`."""
        return self._reader.gain_db(self.sample_id[rows])

    @cached_property
    def has_gains(self) -> bool:
        """Whether the station reported its gains at the start, in the middle or at the end."""
        return len(self) > 0 and self.gain_db(np.array([0, len(self) // 2, -1])) is not None

    def pieces(self) -> Iterator[Samples]:
        """Every sample in order, a few megabytes at a time, all in one dtype and scale."""
        return self._reader.pieces(self.labels)

    def subset(self, indices: Any) -> "Dataset":
        """These samples, in this order: a list of indices, a mask or a slice."""
        return Dataset(self.path, np.atleast_1d(self.labels[indices]), self._reader)

    def select(
        self,
        *,
        area_mm: ArrayLike | None = None,
        table: Names | None = None,
        scenario: Names | None = None,
        user: ArrayLike | None = None,
        epoch: ArrayLike | None = None,
        sample_id: ArrayLike | None = None,
        station: Names | None = None,
    ) -> "Dataset":
        """The samples that meet every condition. Each takes one value or several.

        `area_mm` is two opposite corners in the room, edges included, with or without z. Tables, scenarios
        and stations go by name or by index. `station` keeps the samples that all of those stations heard.
        """
        others = {"user": user, "epoch": epoch, "sample_id": sample_id}
        return self.subset(matching(self.labels, self.setup, area_mm, table, scenario, station, **others))

    def batch_indices(
        self, size: int, *, shuffle: bool = False, seed: int | None = None, drop_last: bool = False
    ) -> list[Array]:
        if size < 1:
            raise ValueError(f"a batch needs at least one sample, not {size}")
        order = np.random.default_rng(seed).permutation(len(self)) if shuffle else np.arange(len(self))
        return [order[start : start + size] for start in range(0, len(self) - (size - 1) * drop_last, size)]

    def batches(
        self, size: int = 256, *, shuffle: bool = False, seed: int | None = None, drop_last: bool = False
    ) -> Iterator[tuple[Array, Array]]:
        """One pass, as complex64 (size, antennas, subcarriers) and positions (size, 3) in mm."""
        batches = self.batch_indices(size, shuffle=shuffle, seed=seed, drop_last=drop_last)
        shape, dtype = self.csi.shape[1:], self.csi.dtype
        if not (shuffle and size * shape[0] * shape[1] * dtype.itemsize in READ_AHEAD_BYTES):
            return map(self.__getitem__, batches)
        ids, positions_mm = self.sample_id, self.positions_mm
        # Allocated here: other threads' heaps give large blocks back, and fault them in anew each time.
        jobs = ((rows, np.empty((len(rows), *shape), dtype)) for rows in batches)
        return ahead(lambda job: (self._reader.csi(ids[job[0]], job[1]), positions_mm[job[0]]), jobs, 2)

    def to_xarray(self, chunk_samples: int | None = None) -> Any:
        """An xarray.Dataset whose `csi` is a Dask array. Needs the `xarray` extra."""
        from .xarray_view import to_xarray

        return to_xarray(self, self._reader, chunk_samples)
