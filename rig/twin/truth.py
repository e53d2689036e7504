"""Logs of what really happened, at each capture and between them. For tests: recording never reads them."""

from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array, Place
from ...common.errors import InputError


def truth_dtype(users: int, tables: int, axes: int = 0) -> np.dtype[Any]:
    """With no `axes`, of a rig with only tables of x and y, each with one user that has no orientation."""
    posed = [
        ("orientation", "<f8", (users, 4)),  # of each user's antenna: x, y, z, w
        ("array_mm", "<f8", 3),  # the mean of this station's antennas
        ("array_turned_deg", "<f8"),  # from home, if it rides on a turntable
    ]
    return np.dtype(
        [
            ("capture", "<i8"),  # as at_capture counts
            ("seq", "<i8"),
            ("station_time_ns", "<i8"),
            ("monotonic_ns", "<i8"),  # when the CSI's measurement really began
            ("lab_time_s", "<f8"),
            (
                "position_mm",
                "<f8",
                (users, 3),
            ),  # where each user's CSI really comes from; NaN without a table
            ("carriage_mm", "<f8", (tables, axes or 2)),
            ("person_mm", "<f8", 2),  # NaN in an empty room
            ("door_opened", "<f8"),
            ("damaged", "?", (users,)),  # by a fault of the radio
            *(posed if axes else []),
        ]
    )


class TruthLog:
    """Four int32: the counts of users, axes and tables, and 0. Then the records. A later twin appends."""

    def __init__(self, path: Path, users: int, tables: int, axes: int) -> None:
        self.dtype = truth_dtype(users, tables, axes)
        header = np.array([users, axes, tables, 0], "<i4").tobytes()
        self._file = path.open("a+b", buffering=0)
        self._file.seek(0)
        if not (found := self._file.read(len(header))):
            self._file.write(header)
        elif found != header:
            self._file.close()
            raise InputError(f"twin.truth_log: {path} is not a truth log of this rig; name a new file")

    def write(self, record: Array) -> None:
        self._file.write(record.tobytes())

    def close(self) -> None:
        self._file.close()


def read_truth(path: Path) -> Array:
    with path.open("rb") as file:
        users, axes, tables, _ = np.frombuffer(file.read(16), "<i4").tolist()
        dtype = truth_dtype(users, tables, axes)
        content = file.read()
    return np.frombuffer(content, dtype, len(content) // dtype.itemsize)


class PathLog:
    """Lines of the table and its own numbers: a carriage went straight from each of its lines to its next."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a", buffering=1, encoding="ascii")

    def write(self, table: int, at_mm: Place) -> None:
        self._file.write(f"{table},{','.join(f'{mm:.4f}' for mm in at_mm)}\n")

    def close(self) -> None:
        self._file.close()
