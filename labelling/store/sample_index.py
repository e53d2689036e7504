"""Which file holds each sample, and at which row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from ...common.arrays import Array
from ..records import LABELS, OPAQUE_LABELS


@dataclass(frozen=True)
class Shard:
    """A row of the shards table."""

    id: int
    name: str  # from the dataset's folder, with forward slashes
    kind: Literal["confirmed", "rejected", "lost"]
    generation: int
    last_id: int
    samples: int
    dtype: str
    scale: float
    csi_offset: int
    size_bytes: int
    sha256: str

    @property
    def first_id(self) -> int:
        return int(self.name.rpartition("/")[2].partition("-")[0])


@dataclass(frozen=True)
class CsiFile:
    """A shard or a segment of the journal, as far as reading CSI goes."""

    name: str
    rows: int
    dtype: str
    scale: float
    offset: int | None  # None if compressed
    is_journal: bool = False
    label_layout: str | None = None  # of a segment


@dataclass(frozen=True)
class SampleIndex:
    files: tuple[CsiFile, ...]
    sample_id: Array  # ascending
    file: Array  # index into `files`
    row: Array

    @classmethod
    def of(cls, contents: Sequence[tuple[CsiFile, Array, Array]]) -> Self:
        """From each file with the ids and rows of its samples."""
        none = np.empty(0, np.int32)
        ids = np.concatenate([none, *(ids for _, ids, _ in contents)], dtype=np.int64)
        row = np.concatenate([none, *(rows for _, _, rows in contents)], dtype=np.int32)
        file = np.repeat(np.arange(len(contents), dtype=np.int32), [len(ids) for _, ids, _ in contents])
        order = id_order(ids)
        return cls(tuple(file for file, _, _ in contents), ids[order], file[order], row[order])

    def index_of(self, ids: Array) -> Array:
        """Of samples that are here. Ids mostly come in long runs, and a search among those stays in cache."""
        starts, first_ids = self._runs
        run = first_ids.searchsorted(ids, "right") - 1
        return starts[run] + (ids - first_ids[run])

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        starts = np.flatnonzero(np.diff(self.sample_id, prepend=-2) != 1)
        return starts, self.sample_id[starts]

    def only(self, ids: Array) -> "SampleIndex":
        index = np.unique(self.index_of(ids))
        used, file = np.unique(self.file[index], return_inverse=True)
        return SampleIndex(self.files_at(used), self.sample_id[index], file, self.row[index])

    def files_at(self, indices: Array) -> tuple[CsiFile, ...]:
        """Each of them once."""
        return tuple(self.files[int(index)] for index in np.unique(indices))

    def moved(self, now: "SampleIndex") -> "SampleIndex":
        """These places, with those of some of the samples replaced."""
        index = self.index_of(now.sample_id)
        file, row = self.file.copy(), self.row.copy()
        file[index], row[index] = now.file + len(self.files), now.row
        return SampleIndex(self.files + now.files, self.sample_id, file, row)


class Content(NamedTuple):
    """Samples of one file."""

    first_id: int  # none of them is below it
    file: CsiFile
    labels: Array
    rows: Array


def joined(contents: Sequence[Content]) -> tuple[Array, SampleIndex]:
    """Their LABELS in sample_id order, and their places."""
    places = SampleIndex.of([(each.file, each.labels["sample_id"], each.rows) for each in contents])
    return join_labels([each.labels for each in contents]), places


def joined_blocks(contents: Iterable[Content]) -> Iterator[tuple[Array, SampleIndex]]:
    """`joined`, a file at a time; or several, where their samples interleave. They come by `first_id`."""
    group, last_id = list[Content](), -1
    for content in contents:
        if group and content.first_id > last_id:
            yield joined(group)
            group = []
        group.append(content)
        last_id = content.labels["sample_id"].max(initial=last_id)
    yield joined(group)


def id_order(ids: Array) -> Array | slice:
    """The index that sorts `ids`. They mostly are sorted, and then it copies nothing."""
    return slice(None) if (ids[1:] >= ids[:-1]).all() else np.argsort(ids, kind="stable")


def join_labels(parts: Sequence[Array]) -> Array:
    """LABELS arrays as one, in sample_id order."""
    whole = np.concatenate([np.empty(0, OPAQUE_LABELS), *(part.view(OPAQUE_LABELS) for part in parts)])
    return whole[id_order(whole.view(LABELS)["sample_id"])].view(LABELS)
