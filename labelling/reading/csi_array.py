"""CSI that stays on disk until it is indexed."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ...common.arrays import Array
from ..store.reader import SampleReader

PART_BYTES = 16 * 2**20


class CsiArray:
    """complex64 (samples, antennas, subcarriers). Any NumPy index gives what it gives on an array."""

    dtype = np.dtype(np.complex64)
    ndim = 3

    def __init__(self, reader: SampleReader, ids: Array) -> None:
        self._reader, self._ids = reader, ids
        self.shape = (len(ids), *reader.shape[:2])
        self.size = int(np.prod(self.shape))
        self.nbytes = self.size * self.dtype.itemsize
        self._step = max(1, PART_BYTES // (self.shape[1] * self.shape[2] * self.dtype.itemsize))

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<CSI on disk, complex64 {self.shape}>"

    def __iter__(self) -> Iterator[Array]:
        for start in range(0, len(self), self._step):
            yield from self[start : start + self._step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("CSI on disk cannot become an array without a copy")
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Array:
        parts = cast(tuple[Any, ...], key) if isinstance(key, tuple) else (key,)
        if len(parts) == 1 and np.ndim(parts[0]) <= 1:  # only samples are chosen
            ids = self._ids[parts]
            return self._reader.csi(np.ravel(ids)).reshape(*np.shape(ids), *self.shape[1:])
        if parts and isinstance(parts[0], slice) and all(isinstance(p, int | slice) for p in parts):
            return self._sliced(self._ids[parts[0]], (slice(None), *parts[1:]))
        return self._indexed(parts)

    def _sliced(self, ids: Array, key: tuple[Any, ...]) -> Array:
        """One antenna of every sample takes the memory of one antenna."""
        out = np.empty((len(ids), *self._reader.csi(ids[:0])[key].shape[1:]), self.dtype)
        for start in range(0, len(ids), self._step):
            out[start : start + self._step] = self._reader.csi(ids[start : start + self._step])[key]
        return out

    def _indexed(self, key: tuple[Any, ...]) -> Array:
        """NumPy applies the key to each element's coordinates, so every one of its rules holds."""
        sample = np.broadcast_to(self._ids[:, None, None], self.shape)[key]
        within = np.arange(self.shape[1] * self.shape[2], dtype=np.int32).reshape(self.shape[1:])
        element = np.broadcast_to(within, self.shape)[key]
        # A slice or a new axis repeats each id along whole axes; one of each is enough to sort.
        once = np.asarray(sample)[
            tuple(slice(None if stride else 1) for stride in np.asarray(sample).strides)
        ]
        ids, rows = np.unique(once, return_inverse=True)
        rows = np.broadcast_to(rows.reshape(once.shape), np.shape(sample)).ravel()
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], np.arange(0, len(ids) + self._step, self._step))
        out, element = np.empty(len(rows), self.dtype), np.ravel(element)
        for start, (low, high) in zip(range(0, len(ids), self._step), pairwise(bounds), strict=False):
            csi, chosen = self._reader.csi(ids[start : start + self._step]), order[low:high]
            out[chosen] = csi.reshape(len(csi), -1)[rows[chosen] - start, element[chosen]]
        return out.reshape(np.shape(sample))[()]
