"""Reading samples by id from shards and the journal, following them when the writer moves them."""

import mmap
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...common.arrays import Array
from ...common.errors import StoreError
from ..columns import CONTEXT_COLUMNS, STATION_COLUMNS
from ..records import Samples, Setup
from . import layout
from .journal import PIECE_BYTES, record_type
from .metadata import Metadata
from .sample_index import CsiFile, SampleIndex

Result = TypeVar("Result")
SIDE = "side_channel/"
CACHE_BYTES = 400_000


def _map_limit() -> int:
    """Each map holds a file descriptor. Half of them are left to the rest of the program."""
    if sys.platform == "win32":
        return 4096
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class SampleReader:
    """Safe to share between threads, and to pickle.

    Shuffled reads keep their files mapped, which is what makes training fast. Reads in ascending order
    unmap them again, so that a pass over a dataset of any size keeps its memory flat.
    """

    def __init__(self, folder: Path, setup: Setup, uid: str, places: SampleIndex) -> None:
        self.folder, self.setup, self.uid, self._places = folder.absolute(), setup, uid, places
        self.shape = (len(setup.antenna_positions_mm), setup.frequencies_hz.shape[-1], 2)
        self._mapped: dict[int, Array] = {}  # by index into the files, which stays as samples move
        self._mapped_encodings: set[tuple[str, float]] = set()
        self._previous_id = -1
        self._context: tuple[CsiFile, dict[str, Array]] | None = None

    @classmethod
    def of(cls, metadata: Metadata, ids: Array) -> "SampleReader":
        """For these samples, in any state."""
        return cls(metadata.folder, metadata.setup, metadata.uid, metadata.locate(ids))

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleReader, (self.folder, self.setup, self.uid, self._places)

    def only(self, ids: Array) -> "SampleReader":
        """A reader of these samples alone, which is small to send to another process."""
        return SampleReader(self.folder, self.setup, self.uid, self._places.only(ids))

    def close(self) -> None:
        self._mapped, self._context = {}, None

    def encoding(self, ids: Array) -> tuple[str, float]:
        """The dtype and scale that hold all of these samples without loss."""
        places = self._places
        used = places.files_at(places.file[places.index_of(ids)])
        encodings = {(file.dtype, file.scale) for file in used}
        return encodings.pop() if len(encodings) == 1 else ("float32", 1.0)

    def csi(self, ids: Array, out: Array | None = None) -> Array:
        """complex64 (samples, antennas, subcarriers)."""
        out = np.empty((len(ids), *self.shape[:2]), np.complex64) if out is None else out
        self._following(lambda places: self._fill(out[..., None].view(np.float32), ids, places))
        return out

    def raw(self, ids: Array, dtype: str) -> Array:
        """(samples, antennas, subcarriers, 2): int16 as stored, or float32 with the scale applied."""
        out = np.empty((len(ids), *self.shape), dtype)
        self._following(lambda places: self._fill(out, ids, places))
        return out

    def samples(self, labels: Array, encoding: tuple[str, float]) -> Samples:
        """Everything that is stored of these samples."""
        ids = labels["sample_id"]
        context = self._following(lambda places: self._read_context(ids, places))
        side = {name.removeprefix(SIDE): values for name, values in context.items() if name.startswith(SIDE)}
        raw = self.raw(ids, encoding[0])
        more = {column.name: context[column.name] for column in CONTEXT_COLUMNS if column.name in context}
        return Samples(labels, raw, encoding[1], context.get("tables_mm"), context.get("gain_db"), side, more)

    def station_columns(self, ids: Array) -> dict[str, Array]:
        """Each of STATION_COLUMNS as (samples, stations). Empty with one station."""
        if not self.setup.stations:
            return {}
        context = self._following(lambda places: self._read_context(ids, places))
        none = np.empty((0, len(self.setup.stations)), int)
        return {column.name: context.get(column.name, none) for column in STATION_COLUMNS}

    def gain_db(self, ids: Array) -> Array | None:
        """(samples, antennas), NaN where the station reported none. None if it did for no sample."""
        return self._following(lambda places: self._read_context(ids, places)).get("gain_db")

    def pieces(self, labels: Array) -> Iterator[Samples]:
        """These samples a few megabytes at a time, all in one dtype and scale."""
        encoding = self.encoding(labels["sample_id"])
        step = max(1, PIECE_BYTES // (int(np.prod(self.shape)) * np.dtype(encoding[0]).itemsize))
        for start in range(0, len(labels), step):
            yield self.samples(labels[start : start + step], encoding)

    def _following(self, read: Callable[[SampleIndex], Result]) -> Result:
        while True:
            places = self._places
            try:
                return read(places)
            except FileNotFoundError as error:
                self._places = self._relocated(places, error)

    def _relocated(self, places: SampleIndex, error: FileNotFoundError) -> SampleIndex:
        gone = [file for file in places.files_at(places.file) if not (self.folder / file.name).exists()]
        if gone and (self.folder / layout.DATABASE).exists():
            metadata = Metadata(self.folder)
            if metadata.uid != self.uid:
                raise StoreError(f"{self.folder}: now holds another dataset; open it again")
            is_gone = np.isin(places.file, [index for index, file in enumerate(places.files) if file in gone])
            now = metadata.locate(places.sample_id[is_gone])
            if {file.name for file in gone} - {file.name for file in now.files_at(now.file)}:
                self.close()  # lets go of the retired files
                return places.moved(now)
        raise StoreError(f"{error.filename}: missing; restore it from a mirror or a copy") from error

    def _fill(self, out: Array, ids: Array, places: SampleIndex) -> None:
        found = places.index_of(ids)
        files, rows = places.file[found], places.row[found]
        if len(ids) == 1:  # only the previous read can tell whether it is one of a pass
            shuffled = ids[0] < self._previous_id or files[0] in self._mapped
            self._previous_id = ids[0]
        else:
            shuffled = bool((ids[1:] < ids[:-1]).any())
        if shuffled and self._fill_from_kept_maps(out, files.tolist(), rows.tolist()):
            return
        for index, targets in _by_file(files):
            if (file := places.files[index]).offset is None:
                self._fill_compressed(out, file, targets, rows[targets])
            else:
                _copy(out, targets, self._csi_of(index, file, keep=shuffled), rows[targets], file.scale)

    def _fill_from_kept_maps(self, out: Array, files: list[int], rows: list[int]) -> bool:
        """A training batch takes a sample or two from each file, so grouping them by file would not pay."""
        mapped = self._mapped
        try:
            samples = [mapped[file][row] for file, row in zip(files, rows, strict=True)]
        except KeyError:
            return False
        (dtype, scale), *others = self._mapped_encodings
        if others:
            return False
        factor, step = out.dtype.type(scale if out.dtype.kind == "f" else 1), 4 * _cached_rows(out)
        for start in range(0, len(out), step):
            # Two long calls, of which only the join holds the interpreter, so that threads take turns.
            gathered = np.frombuffer(
                b"".join(samples[start : start + step]), np.dtype(dtype).newbyteorder("<")
            )
            np.multiply(gathered, factor, out=out[start : start + step].reshape(-1))
        return True

    def _fill_compressed(self, out: Array, file: CsiFile, targets: Array, rows: Array) -> None:
        from .shards import open_shard

        step = 8 * _cached_rows(out)
        with open_shard(self.folder / file.name) as shard:
            csi = shard["csi"]
            for start in range(0, len(rows), step):
                distinct, again = np.unique(rows[start : start + step], return_inverse=True)
                runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
                stored = np.concatenate([csi[run[0] : run[-1] + 1] for run in runs])
                _copy(out, targets[start : start + step], stored, again, file.scale)

    def _csi_of(self, index: int, file: CsiFile, *, keep: bool) -> Array:
        if keep and (stored := self._mapped.get(index)) is not None:
            return stored
        if file.is_journal:
            stored = self._map(file, record_type(self.setup, file.dtype, file.label_layout))["csi"]
        else:
            stored = self._map(file, np.dtype((np.dtype(file.dtype).newbyteorder("<"), self.shape)))
        if keep and len(self._mapped) < _map_limit():
            self._mapped_encodings.add((file.dtype, file.scale))
            self._mapped[index] = stored
        return stored

    def _map(self, file: CsiFile, row: np.dtype[Any]) -> Array:
        path, offset = self.folder / file.name, file.offset or 0
        with path.open("rb") as stream:
            try:
                mapped = mmap.mmap(
                    stream.fileno(), offset + file.rows * row.itemsize, access=mmap.ACCESS_READ
                )
            except ValueError as error:
                raise StoreError(f"{path}: truncated; restore it from a mirror or a copy") from error
        return np.frombuffer(mapped, row, file.rows, offset)

    def _read_context(self, ids: Array, places: SampleIndex) -> dict[str, Array]:
        index = places.index_of(ids)
        context: dict[str, Array] = {}
        for number, targets in _by_file(places.file[index]):
            file = places.files[number]
            for name, values in self._context_of(file, ids[targets], places.row[index[targets]]).items():
                if name not in context:
                    unknown = np.nan if values.dtype.kind == "f" else -1
                    context[name] = np.full((len(ids), *values.shape[1:]), unknown, values.dtype)
                context[name][targets] = values
        return {name: values for name, values in context.items() if not np.isnan(values).all()}

    def _context_of(self, file: CsiFile, ids: Array, rows: Array) -> dict[str, Array]:
        from .shards import open_shard, read_context

        if file.is_journal:
            records = self._map(file, record_type(self.setup, file.dtype, file.label_layout))
            side = Metadata(self.folder).side_channels(ids)
            names = ("tables_mm", "gain_db", *(column.name for column in layout.context_columns(self.setup)))
            context = {name: records[name][rows] for name in names}
            return context | {SIDE + name: values for name, values in side.items()}
        cached = self._context
        if not cached or cached[0] != file:
            with open_shard(self.folder / file.name) as shard:
                cached = self._context = file, read_context(shard)
        return {name: values[rows] for name, values in cached[1].items()}


def _by_file(files: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(files, kind="stable")
    used, starts = np.unique(files[order], return_index=True)
    bounds = pairwise([*starts.tolist(), len(order)])
    for index, (start, stop) in zip(used.tolist(), bounds, strict=True):
        yield index, order[start:stop]


def _cached_rows(out: Array) -> int:
    """So many samples are still in the CPU's cache when their scale is applied."""
    return max(1, CACHE_BYTES // out[0].nbytes)


def _apply_scale(values: Array, scale: float) -> None:
    if scale != 1 and values.dtype.kind == "f":
        values *= np.float32(scale)


def _copy(out: Array, targets: Array, stored: Array, rows: Array, scale: float) -> None:
    step = 4 * _cached_rows(out)  # long calls, so that threads take turns
    to_one_run, from_one_run = (np.diff(targets) == 1).all(), (np.diff(rows) == 1).all()
    for start in range(0, len(rows), step):
        to, source = targets[start : start + step], rows[start : start + step]
        taken = stored[source[0] : source[-1] + 1] if from_one_run else stored[source]
        values = out[to[0] : to[-1] + 1] if to_one_run else np.empty(taken.shape, out.dtype)
        values[...] = taken
        _apply_scale(values, scale)
        if not to_one_run:
            out[to] = values
