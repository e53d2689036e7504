"""Every training sample's shapes, computed once. At half precision they are a twentieth of the shards."""

import tempfile
import weakref

import numpy as np

from ...common.arrays import Array


class ShapeCache:
    """Kept in a nameless temporary file, so that a dataset of any size fits."""

    def __init__(self, antennas: int, shapes: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._row, self._mapped = (antennas, 2 * shapes), None

    def append(self, shapes: Array) -> None:
        self._mapped = None
        self._file.seek(0, 2)
        self._file.write(shapes.view(np.float32).astype(np.float16).tobytes())

    def __getitem__(self, rows: Array) -> Array:
        if self._mapped is None:
            self._file.flush()
            self._mapped = np.asarray(np.memmap(self._file, np.float16, "r")).reshape(-1, *self._row)
        return self._mapped[rows].astype(np.float32).view(np.complex64)
