"""A snapshot of a dataset whose labels wait on the disk, for work whose memory must not grow with it."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from ...common.arrays import Array
from ..records import LABELS, OPAQUE_LABELS, Setup
from ..store.reader import SampleReader
from ..store.sample_index import CsiFile, SampleIndex
from .dataset import Dataset, listing_of

BLOCK_ROWS = 2**14
_ENTRY = np.dtype([("labels", OPAQUE_LABELS), ("file", "<i4"), ("row", "<i4")])


class DiskSnapshot:
    """Rows are in sample_id order, as in a Dataset. Safe to share between threads."""

    def __init__(
        self,
        path: Path,
        setup: Setup,
        uid: str,
        contents: Iterable[tuple[Array, SampleIndex]],
        scratch: Path | None,
    ) -> None:
        self.path, self.setup, self.uid, self._scratch = path, setup, uid, scratch
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        numbers: dict[CsiFile, int] = {}
        for labels, places in contents:
            own = np.array([numbers.setdefault(file, len(numbers)) for file in places.files], np.int32)
            entries = np.empty(len(labels), _ENTRY)
            entries["labels"] = labels.view(OPAQUE_LABELS)
            entries["file"], entries["row"] = own[places.file], places.row
            self._file.write(entries.view(np.uint8).data)
        self._file.flush()
        self._files, self._count = tuple(numbers), self._file.tell() // _ENTRY.itemsize

    @classmethod
    def open(cls, path: Path, scratch: Path | None = None) -> Self:
        """Takes what `open_dataset` does. Its nameless file is in `scratch`, or the temporary folder."""
        listing = listing_of(path)
        return cls(path, listing.setup, listing.uid, listing.confirmed_blocks(), scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._count

    def blocks(self) -> Iterator[Array]:
        """LABELS, some thousands at a time."""
        return (_labels(self._block(start)) for start in range(0, len(self), BLOCK_ROWS))

    def scan(self, work: Callable[[Array], Array]) -> Array:
        """What `work` gives for each block of LABELS, joined."""
        return np.concatenate(
            [work(np.empty(0, LABELS)), *(np.array(work(block)) for block in self.blocks())]
        )

    def labels_at(self, rows: Array) -> Array:
        return _labels(self._entries(rows))

    def subset(self, rows: Array) -> Dataset:
        """These samples, in this order."""
        distinct, again = np.unique(rows, return_inverse=True)
        labels, places = self._unpack(self._entries(distinct))
        folder = self.path if self.path.is_dir() else self.path.parent
        return Dataset(self.path, labels[again], SampleReader(folder, self.setup, self.uid, places))

    def keeping(self, mask: Array) -> "DiskSnapshot":
        starts = range(0, len(self), BLOCK_ROWS)
        kept = (self._unpack(self._block(start)[mask[start : start + BLOCK_ROWS]]) for start in starts)
        return DiskSnapshot(self.path, self.setup, self.uid, kept, self._scratch)

    def _block(self, start: int) -> Array:
        count = min(BLOCK_ROWS, len(self) - start)
        return np.asarray(np.memmap(self._file, _ENTRY, "r", start * _ENTRY.itemsize, count))

    def _entries(self, rows: Array) -> Array:
        entries, order = np.empty(len(rows), _ENTRY), np.argsort(rows, kind="stable")
        blocks, firsts = np.unique(rows[order] // BLOCK_ROWS, return_index=True)
        for start, targets in zip((blocks * BLOCK_ROWS).tolist(), np.split(order, firsts[1:]), strict=False):
            entries[targets] = self._block(start)[rows[targets] - start]
        return entries

    def _unpack(self, entries: Array) -> tuple[Array, SampleIndex]:
        labels = _labels(entries)
        return labels, SampleIndex(
            self._files, labels["sample_id"].copy(), entries["file"].copy(), entries["row"].copy()
        )


def _labels(entries: Array) -> Array:
    return entries["labels"].copy().view(LABELS)
