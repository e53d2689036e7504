"""The journal: files of fixed-size records, one a sample, each ending in its CRC-32."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...common.arrays import Array
from ...common.files import sync_folder
from ..columns import CONTEXT_COLUMNS
from ..records import Samples, Setup
from . import layout

SEGMENT_BYTES = 64 * 2**20  # and so of a shard, which a later rejection rewrites
SEGMENT_SAMPLES = 8192
PIECE_BYTES = 2 * 2**20  # how much is held in memory at once
SHORT_SEGMENTS = 3  # this many changes of dtype or scale in a row, and float32 takes over


def record_type(setup: Setup, dtype: Any, label_layout: str | None = layout.LABEL_LAYOUT) -> np.dtype[Any]:
    labels = layout.stored_label_type(label_layout)
    antennas, subcarriers = len(setup.antenna_positions_mm), setup.frequencies_hz.shape[-1]
    return np.dtype(
        [
            ("csi", np.dtype(dtype).newbyteorder("<"), (antennas, subcarriers, 2)),
            ("tables_mm", "<f8", (len(setup.tables), 2)),
            *((column.name, column.dtype, (size,)) for column, size in layout.context_columns(setup).items()),
            ("gain_db", "<f4", (antennas,)),
            ("labels", labels),
            ("padding", "u1", (-labels.itemsize % 4,)),  # keeps the next record's CSI aligned
            ("crc32", "<u4"),
        ]
    )


def pack(samples: Samples, record: np.dtype[Any]) -> Array:
    """A copy of `samples` as records, not yet checksummed."""
    records = np.empty(len(samples.labels), record)
    records["csi"] = samples.raw
    records["tables_mm"] = np.nan if samples.tables_mm is None else samples.tables_mm
    records["gain_db"] = np.nan if samples.gain_db is None else samples.gain_db
    for column in CONTEXT_COLUMNS:
        if column.name in (record.names or ()):
            records[column.name] = samples.context.get(column.name, column.fill)
    records["labels"] = samples.labels
    records["padding"] = 0
    return records


def checksums(records: Array) -> Array:
    content = records.view(np.uint8).reshape(len(records), records.itemsize)[:, :-4]
    return np.array([zlib.crc32(row) for row in content], np.uint32)


def as_float32(raw: Array, scale: float) -> Array:
    return np.multiply(raw, np.float32(scale), dtype=np.float32)


@dataclass
class Segment:
    """One file of the journal. Its sample_ids are consecutive. Bytes past `samples` records do not count."""

    first_id: int
    samples: int
    dtype: str
    scale: float
    label_layout: str | None = None

    @property
    def name(self) -> str:
        return f"{layout.JOURNAL}/{self.first_id:09d}.bin"

    @property
    def end_id(self) -> int:
        return self.first_id + self.samples

    def record_type(self, setup: Setup) -> np.dtype[Any]:
        return record_type(setup, self.dtype, self.label_layout)

    def size_bytes(self, setup: Setup) -> int:
        return self.samples * self.record_type(setup).itemsize

    def damaged_ids(self, folder: Path, setup: Setup) -> Array:
        """The samples whose records are altered or cut off."""
        record = self.record_type(setup)
        sound = np.zeros(self.samples, bool)
        step = max(1, PIECE_BYTES // record.itemsize)
        with suppress(FileNotFoundError), (folder / self.name).open("rb") as file:
            for start in range(0, self.samples, step):
                content = file.read(min(step, self.samples - start) * record.itemsize)
                records = np.frombuffer(content, record, len(content) // record.itemsize)
                in_place = records["labels"]["sample_id"] == self.first_id + start + np.arange(len(records))
                sound[start : start + len(records)] = in_place & (checksums(records) == records["crc32"])
        return self.first_id + np.flatnonzero(~sound)


class JournalWriter:
    """Appends to the newest segment. It never reopens one, so a torn tail is never built upon."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        self._folder, self._setup = folder, setup
        self._file: BinaryIO | None = None
        self._segment: Segment | None = None
        self._changes = self._capacity = 0
        self._unsynced: dict[int, Segment] = {}

    def write(self, records: Array, scale: float) -> None:
        encoding = ("int16" if records.dtype["csi"].base.kind == "i" else "float32", scale)
        while len(records):
            segment = self._segment_for(int(records["labels"]["sample_id"][0]), encoding)
            room = self._capacity - segment.samples
            part, records = records[:room], records[room:]
            if encoding != (segment.dtype, segment.scale):
                raw = as_float32(part["csi"], scale)
                context = {column.name: part[column.name] for column in layout.context_columns(self._setup)}
                widened = Samples(part["labels"], raw, 1, part["tables_mm"], part["gain_db"], context=context)
                part = pack(widened, record_type(self._setup, segment.dtype))
            part["crc32"] = checksums(part)
            assert self._file
            self._file.write(part.view(np.uint8).data)
            segment.samples += len(part)
            self._unsynced[segment.first_id] = segment

    def _segment_for(self, first_id: int, encoding: tuple[str, float]) -> Segment:
        segment = self._segment
        if segment and segment.end_id == first_id and segment.samples < self._capacity:
            if encoding == (segment.dtype, segment.scale) or self._changes >= SHORT_SEGMENTS:
                return segment
            self._changes += 1
        else:
            self._changes = 0
        if self._changes >= SHORT_SEGMENTS:
            encoding = ("float32", 1.0)
        self.end_segment()
        record_bytes = record_type(self._setup, encoding[0]).itemsize
        self._capacity = max(1, min(SEGMENT_SAMPLES, SEGMENT_BYTES // record_bytes))
        self._segment = Segment(first_id, 0, *encoding, layout.LABEL_LAYOUT)
        self._file = (self._folder / self._segment.name).open("xb")
        sync_folder(self._folder / layout.JOURNAL)
        return self._segment

    def _sync_file(self) -> None:
        if self._file and self._unsynced:
            self._file.flush()
            os.fsync(self._file.fileno())

    def sync(self) -> list[Segment]:
        """Makes everything written durable, and gives the segments that have grown."""
        self._sync_file()
        grown, self._unsynced = self._unsynced, {}
        return list(grown.values())

    def end_segment(self) -> None:
        self._sync_file()
        self.close()

    def close(self) -> None:
        file, self._file, self._segment = self._file, None, None
        if file:
            with suppress(OSError):  # only bytes that were never committed can still be in its buffer
                file.close()
