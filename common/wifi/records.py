"""Finding whole binary records in a stream that may have lost or gained bytes.

None of the formats has a checksum. A record that was cut short seems whole, since the next one fills it up.
So a record counts only if the next begins just where it ends.
"""

from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array
from .packets import DAMAGED, Packets

MAX_HELD_BYTES = 1 << 20  # a record is given up if no other follows within so much


class Framing(Protocol):
    head_bytes: int

    def find(self, data: Array) -> tuple[Array, Array]:
        """Where each sound header of a CSI record begins, and the length of its record."""
        ...

    def length(self, start: bytes) -> int | None:
        """Of a record of any type that begins so, or None if none does. `start` may be cut short."""
        ...


class Found(NamedTuple):
    data: Array  # bytes
    starts: Array  # of the whole records in it
    offset: int  # of `data` in the stream


def rows_at(data: Array, starts: Array, length: int) -> Array:
    """A copy of the `length` bytes at each start."""
    return np.ndarray((max(len(data) - length + 1, 0), length), np.uint8, data, strides=(1, 1))[starts]


def rows_in_place(data: Array, starts: Array, length: int) -> Array:
    """As `rows_at`, but with no copy if they are evenly spaced."""
    if len(starts) > 1 and (np.diff(starts) == (step := starts[1] - starts[0])).all():
        return np.ndarray((len(starts), length), np.uint8, data, starts[0], (step, 1))
    return rows_at(data, starts, length)


def fields_at(data: Array, starts: Array, fields: np.dtype[np.void]) -> Array:
    return rows_at(data, starts, fields.itemsize).view(fields)[:, 0]


def layout(size: int, /, **fields: tuple[int, str]) -> np.dtype[np.void]:
    """A header of `size` bytes, from each field's offset and type."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


class Records:
    def __init__(self, framing: Framing, dropped: Counter[str], offset: int = 0) -> None:
        self._framing, self._dropped = framing, dropped
        self._held, self._offset = b"", offset

    def split(self, more: bytes, *, last: bool) -> Found:
        stream, offset = self._held + more, self._offset
        data = np.frombuffer(stream, np.uint8)
        starts, lengths = self._framing.find(data)
        if last:
            used = len(stream)
        elif len(starts) and len(stream) - starts[-1] < MAX_HELD_BYTES:
            used, starts, lengths = int(starts[-1]), starts[:-1], lengths[:-1]
        else:
            used = max(len(stream) - self._framing.head_bytes, 0)
        ends, following = starts + lengths, np.append(starts, used)[1:]
        whole = ends == following
        for row in np.flatnonzero(ends < following).tolist():
            whole[row] = self._leads_to(stream, int(ends[row]), int(following[row]))
        self._dropped[DAMAGED] += int(np.sum(~whole))
        self._held, self._offset = stream[used:], offset + used
        return Found(data, starts[whole], offset)

    def _leads_to(self, stream: bytes, at: int, goal: int) -> bool:
        """Whether records of other types fill the gap. The stream may end within one."""
        while at < goal:
            if (length := self._framing.length(stream[at : at + self._framing.head_bytes])) is None:
                return False
            at += length
        return at == goal or goal == len(stream)


class RecordDecoder(ABC):
    """Of a stream that is only records, with no header of its own."""

    def __init__(self, framing: Framing) -> None:
        self.dropped = Counter[str]()
        self._records = Records(framing, self.dropped)

    def feed(self, data: bytes) -> list[Packets]:
        return self._decode(self._records.split(data, last=False))

    def finish(self) -> list[Packets]:
        return self._decode(self._records.split(b"", last=True))

    @abstractmethod
    def _decode(self, found: Found) -> list[Packets]: ...
