"""The one thread that writes the journal and the database. It commits what has gathered, in order."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from sqlalchemy import Connection, Executable, insert, update

from ...common.arrays import Array
from ...common.errors import StoreError
from ..records import OPAQUE_LABELS, Setup, State
from . import layout, schema
from .database import writing_engine
from .journal import JournalWriter

GATHER_S = 0.1  # one pair of disk syncs serves every stop of this long
DISK_TIMEOUT_S = 600
IDS_AHEAD = 4096  # so many ids are put by in each commit; a kill skips those that were left

_FIELD_STARTS = np.cumsum([0, *(layout.SQL_LABELS[name].itemsize for name in layout.SQL_COLUMNS)])[:-1]
_SAVE_SEGMENT = insert(schema.segments).prefix_with("OR REPLACE")
_UPDATE_DATASET = update(schema.dataset)


@dataclass
class Append:
    records: Array
    scale: float
    state: State
    reason: str
    side_channels: list[str | None]  # JSON, for each sample
    total_bytes: int  # of every append so far


@dataclass
class Barrier:
    """Its caller waits until everything before it is durable."""

    end_segment: bool = False
    reserve_id: int = 0
    last: bool = False
    passed: SimpleQueue[bool] = field(default_factory=SimpleQueue[bool])


Change = Executable | Callable[[Connection], None]
Job = Append | Barrier | Change


def write_failure(folder: Path, error: BaseException) -> StoreError:
    if isinstance(error, StoreError):
        return error
    first = error
    while first.__context__ and not getattr(first, "strerror", None):  # libraries wrap the system's error
        first = first.__context__
    cause = getattr(first, "strerror", None) or getattr(error, "orig", error)
    failure = StoreError(
        f"{folder}: cannot be written ({cause}). What was stored before is safe. "
        "Free some space or check the disk, then give the same command again."
    )
    failure.__cause__ = error
    return failure


class Committer:
    """Callers touch only SimpleQueues, which a KeyboardInterrupt cannot leave half changed."""

    def __init__(self, folder: Path, setup: Setup, unused_id: int, on_commit: Callable[[], None]) -> None:
        self._folder, self._on_commit = folder, on_commit
        self._journal = JournalWriter(folder, setup)
        self._jobs, self._hurry = SimpleQueue[Job](), SimpleQueue[None]()
        self.reserved_id = unused_id  # ids below it may be given out
        self.written_bytes = 0
        self.failure: StoreError | None = None
        self._thread = threading.Thread(target=self._run, name="store-committer", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def hurry(self) -> None:
        """Commits what has gathered, without waiting for more."""
        self._hurry.put(None)

    def wait(self, barrier: Barrier | None = None) -> None:
        barrier = barrier or Barrier()
        self._jobs.put(barrier)
        self.hurry()
        try:
            passed = barrier.passed.get(timeout=DISK_TIMEOUT_S)
        except Empty:
            raise StoreError(f"{self._folder}: the disk has not answered for {DISK_TIMEOUT_S} s") from None
        if not passed and self.failure:
            raise self.failure

    def close(self) -> None:
        self._jobs.put(Barrier(last=True))
        self.hurry()
        self._thread.join(DISK_TIMEOUT_S)

    def _run(self) -> None:
        connection, last = None, False
        while not last:
            jobs = self._gather()
            barriers = [job for job in jobs if isinstance(job, Barrier)]
            last = any(barrier.last for barrier in barriers)
            if not self.failure:  # nothing may follow a gap
                try:
                    connection = connection or writing_engine(self._folder / layout.DATABASE).connect()
                    self._commit(connection, jobs)
                except Exception as error:
                    self.failure = write_failure(self._folder, error)
            for barrier in barriers:
                barrier.passed.put(not self.failure)
            del jobs
        self._journal.close()
        if connection:
            connection.close()

    def _gather(self) -> list[Job]:
        jobs = [self._jobs.get()]
        if not isinstance(jobs[0], Barrier):
            with suppress(Empty):
                self._hurry.get(timeout=GATHER_S)
        while not self._hurry.empty():
            self._hurry.get()
        return jobs + [self._jobs.get() for _ in range(self._jobs.qsize())]

    def _commit(self, connection: Connection, jobs: list[Job]) -> None:
        reserved_id, written_bytes = self.reserved_id, self.written_bytes
        for job in jobs:
            if isinstance(job, Append):
                self._journal.write(job.records, job.scale)
                reserved_id = max(reserved_id, int(job.records["labels"]["sample_id"][-1]) + IDS_AHEAD)
                written_bytes = job.total_bytes
            elif isinstance(job, Barrier):
                reserved_id = max(reserved_id, job.reserve_id)
                if job.end_segment:
                    self._journal.end_segment()
        grown = self._journal.sync()  # the bytes first, then the rows that count them
        changes = [job for job in jobs if not isinstance(job, Barrier)]
        if changes or reserved_id > self.reserved_id:
            with connection.begin():
                if grown:
                    connection.execute(_SAVE_SEGMENT, [vars(segment) for segment in grown])
                if reserved_id > self.reserved_id:
                    connection.execute(_UPDATE_DATASET, {"unused_id": reserved_id})
                _apply(connection, changes)
        self.reserved_id, self.written_bytes = reserved_id, written_bytes
        if len(grown) > 1 or not all(isinstance(job, Append) and not job.state for job in changes):
            self._on_commit()


def _apply(connection: Connection, changes: list[Append | Change]) -> None:
    for are_appends, group in groupby(changes, lambda change: isinstance(change, Append)):
        if are_appends:
            _insert_samples(connection, [change for change in group if isinstance(change, Append)])
            continue
        for change in group:
            if isinstance(change, Executable):
                connection.execute(change)
            elif callable(change):
                change(connection)


def _insert_samples(connection: Connection, appends: list[Append]) -> None:
    labels = np.concatenate([append.records["labels"].view(OPAQUE_LABELS) for append in appends])
    others = {
        "state": [int(append.state) for append in appends for _ in append.side_channels],
        "reason": [append.reason for append in appends for _ in append.side_channels],
        "side_channels": [text for append in appends for text in append.side_channels],
    }
    insert_rows(connection, labels, others)


def insert_rows(connection: Connection, labels: Array, others: Mapping[str, Sequence[Any]]) -> None:
    """Into the samples table. `others` has its further columns, each with one value or one for each row.

    Handing values to SQLite costs most, so a column that is the same in all rows is given once. And there
    are many rows to a statement: executemany would take the GIL back for each one.
    """
    columns, count = _label_columns(labels), len(labels)
    columns |= {name: each[:1] if each.count(each[0]) == len(each) else each for name, each in others.items()}
    varying = {name: each for name, each in columns.items() if len(each) == count}
    shared = {name: each[0] for name, each in columns.items() if name not in varying}
    width, values = len(varying), list[Any]([None]) * (count * len(varying))
    for index, each in enumerate(varying.values()):
        values[index::width] = each
    # OR FAIL spares SQLite a journal for each statement. Any failure undoes the whole transaction.
    head = f"INSERT OR FAIL INTO samples ({', '.join(varying | shared)}) SELECT *{', ?' * len(shared)}"
    row, start = f"({', '.join('?' * width)})", 0
    while start < count:
        size = min(256, 1 << (count - start).bit_length() - 1)  # few sizes, so each is prepared once
        given = (*shared.values(), *values[start * width : (start + size) * width])
        connection.exec_driver_sql(f"{head} FROM (VALUES {', '.join([row] * size)})", given)
        start += size


def _label_columns(labels: Array) -> dict[str, Sequence[Any]]:
    """By SQL column: each row's value, or the one that all have."""
    octets = np.ascontiguousarray(labels.view(OPAQUE_LABELS)).view(np.uint8).reshape(len(labels), -1)
    differs = np.logical_or.reduceat((octets != octets[0]).any(axis=0), _FIELD_STARTS).tolist()
    fields = labels.view(layout.SQL_LABELS)
    return {
        name: fields[name][: None if varies else 1].tolist()
        for name, varies in zip(layout.SQL_COLUMNS, differs, strict=True)
    }
