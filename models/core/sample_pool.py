"""The samples of one or more datasets as one list, streamed from their shards."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from ...common.ahead import computed_ahead
from ...common.arrays import Array
from ...labelling.reading.dataset import Dataset
from ...labelling.store import layout
from ...labelling.store.metadata import Metadata
from .poses import Axes, poses_of

Result = TypeVar("Result")
PIECE_BYTES = 8 * 2**20
FIT_BYTES = 100 * 2**20
DIGEST_VALUES = 128


class Progress(Protocol):
    def __call__(self, task: str, done: float, total: float, note: str = "") -> None: ...


def quietly(task: str, done: float, total: float, note: str = "") -> None:
    """The Progress that shows nothing."""


def some_of(rows: Array, most: int, seed: int = 0) -> Array:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def _corrections(data: Dataset) -> dict[int, Array]:
    if not (data.path / layout.DATABASE).exists():
        return {}
    with Metadata(data.path) as metadata:
        return {e["epoch"]: e["corrections"] for e in metadata.epochs() if e["corrections"] is not None}


class Pool:
    """Rows run through the datasets in turn. All must have CSI of one shape."""

    def __init__(
        self, datasets: Sequence[Dataset], progress: Progress = quietly, gains: Array | None = None
    ) -> None:
        """`gains` (antennas,) carry every sample over to the radio that a model was trained on."""
        self.datasets, self.progress, self._gains = list(datasets), progress, gains
        self.source = np.repeat(np.arange(len(datasets)), [len(data) for data in datasets])
        self._poses_mm: dict[Axes, Array] = {}
        self.sample_id = np.concatenate([data.sample_id for data in datasets])
        self.epoch = np.concatenate([data.epoch for data in datasets])
        self.rows = np.arange(len(self.source))
        self._corrections = [_corrections(data) for data in datasets]
        self._shape = datasets[0].csi.shape[1:]
        self.piece = max(1, PIECE_BYTES // (8 * self._shape[0] * self._shape[1]))

    def poses_mm(self, axes: Axes) -> Array:
        """Of every row."""
        if axes not in self._poses_mm:
            self._poses_mm[axes] = np.concatenate([poses_of(data.labels, axes) for data in self.datasets])
        return self._poses_mm[axes]

    def raw(self, rows: Array) -> Array:
        """complex64 (rows, antennas, subcarriers), as stored."""
        if len(self.datasets) == 1:
            return self.datasets[0].csi[rows]
        csi = np.empty((len(rows), *self._shape), np.complex64)
        for index, data in enumerate(self.datasets):
            own = self.source[rows] == index
            csi[own] = data.csi[rows[own] - np.searchsorted(self.source, index)]
        return csi

    def csi(self, rows: Array) -> Array:
        """As `raw`, with the antenna gains that a restart of the radio changed put back."""
        csi = self.raw(rows)
        for index, corrections in enumerate(self._corrections):
            for epoch, gains in corrections.items():
                own = (self.source[rows] == index) & (self.epoch[rows] == epoch)
                if own.all():
                    csi *= gains[:, None]
                elif own.any():
                    csi[own] *= gains[:, None]
        return csi if self._gains is None else csi * self._gains[:, None]

    def some_csi(self, rows: Array) -> Array:
        """That of a random choice of the rows: enough to learn the radio's main directions from."""
        return self.csi(some_of(rows, max(64, FIT_BYTES // (8 * self._shape[0] * self._shape[1]))))

    def stream(
        self, task: str, rows: Array, work: Callable[[Array], Result], piece: int | None = None
    ) -> Iterator[tuple[slice, Result]]:
        """`work` on a few of the rows at a time, with the place of those in `rows`."""
        piece = piece or self.piece
        places = [slice(start, start + piece) for start in range(0, len(rows), piece)]
        for place, result in zip(
            places, computed_ahead(work, (rows[each] for each in places), 2), strict=True
        ):
            yield place, result
            self.progress(task, min(place.stop, len(rows)), len(rows))

    def digests(self, rows: Array) -> Array:
        """64 bits of each sample's CSI, by which it is known again in a copy with other ids."""
        size = self._shape[0] * self._shape[1]
        values = np.unique(np.linspace(0, size - 1, DIGEST_VALUES, dtype=np.int64))
        factors = np.cumprod(np.full(2 * len(values), 0x9E3779B97F4A7C15, np.uint64))

        def digest(part: Array) -> Array:
            picked = self.raw(part).reshape(len(part), size).take(values, axis=1) + 0  # no -0.0
            return picked.view(np.uint32).astype(np.uint64) @ factors

        parts = [part for _, part in self.stream("Identifying samples", rows, digest)]
        return np.concatenate([np.empty(0, np.uint64), *parts])
