"""The thread that turns the journal into shards, and rewrites shards that hold rejected samples."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import numpy as np
from sqlalchemy import Connection, delete, insert, update

from ...common.arrays import Array
from ...common.errors import StoreError
from ...common.files import publish, sha256_of
from ..records import Samples, State
from . import layout, schema
from .committer import DISK_TIMEOUT_S, Change, Committer, write_failure
from .connection import reading
from .database import among
from .folder_state import file_problem
from .journal import Segment
from .metadata import IN_JOURNAL, Metadata, label_rows
from .reader import SampleReader
from .sample_index import Shard
from .shards import write_shard

YOUNG_SEGMENTS = 2  # the audit mostly rejects recent samples, which costs nothing while they are unsealed
REST_S = 1.0  # between rounds, so that a burst of rejections rewrites a shard once


@dataclass(frozen=True)
class Written:
    """A file that is on the disk, and not yet in the database."""

    row: dict[str, object]
    labels: Array


@dataclass(frozen=True)
class Request:
    """To seal every sample below an id, or with None to do no more."""

    below_id: int | None
    done: SimpleQueue[None] = field(default_factory=SimpleQueue[None])


class Sealer:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata, self._folder = metadata, metadata.folder
        self._requests = SimpleQueue[Request]()
        self._due = True
        self._damaged: dict[str, str] = {}
        self._retired: list[str] = []
        self._progress = 0
        self._thread = threading.Thread(target=self._run, name="store-sealer", daemon=True)
        self.failure: StoreError | None = None

    def start(self, committer: Committer) -> None:
        self._committer = committer
        self._thread.start()

    def notice_change(self) -> None:
        self._due = True

    def seal_all(self, below_id: int) -> None:
        """The segments of those samples must have ended."""
        request = Request(below_id)
        self._requests.put(request)
        while True:  # it may take long, as long as it gets on
            progress = self._progress
            with suppress(Empty):
                request.done.get(timeout=DISK_TIMEOUT_S)
                break
            if progress == self._progress:
                raise StoreError(f"{self._folder}: the disk has not answered for {DISK_TIMEOUT_S} s")
        if self.failure:
            raise self.failure
        if self._damaged:
            raise StoreError(f"{self._folder}: {'; '.join(self._damaged.values())}")

    def close(self) -> None:
        self._requests.put(Request(None))
        if self._thread.is_alive():
            self._thread.join(DISK_TIMEOUT_S)

    def _run(self) -> None:
        while True:
            request = None
            with suppress(Empty):
                request = self._requests.get(timeout=REST_S)
            if request and request.below_id is None:
                return
            if (request or self._due) and not self.failure:
                self._due = False
                try:
                    self._round(request.below_id if request else None)
                except Exception as error:
                    self.failure = write_failure(self._folder, error)
            if request:
                request.done.put(None)

    def _round(self, below_id: int | None) -> None:
        if below_id is not None:
            self._damaged.clear()
        for shard, rejected_ids in self._metadata.stale_shards():
            if shard.name not in self._damaged:
                self._rewrite(shard, rejected_ids)
        segments = self._metadata.segments()
        if below_id is None:
            due = segments[:-YOUNG_SEGMENTS]
        else:
            due = [segment for segment in segments if segment.first_id < below_id]
        for segment in due:
            self._seal(segment, partly=below_id is not None)
        self._remove_retired()

    def _seal(self, segment: Segment, *, partly: bool) -> None:
        span = (segment.first_id, segment.end_id)
        with reading(self._folder) as connection:
            waiting = connection.execute(f"SELECT 1 {IN_JOURNAL}", (*span, State.PROVISIONAL)).fetchone()
            if waiting and not partly:
                return
            confirmed = label_rows(connection, IN_JOURNAL, *span, State.CONFIRMED)
            rejected = label_rows(connection, IN_JOURNAL, *span, State.REJECTED)
        if np.isin(confirmed["sample_id"], segment.damaged_ids(self._folder, self._metadata.setup)).any():
            raise StoreError(
                f"{self._folder / segment.name}: changed on the disk. Check the disk, then give the same "
                "command again: it retakes the damaged samples."
            )
        written = self._write(confirmed, rejected, generation=0)

        def commit(connection: Connection) -> None:
            _record(connection, written)
            if not waiting:
                connection.execute(delete(schema.segments).filter_by(first_id=segment.first_id))

        self._commit(commit, retire=None if waiting else segment.name)

    def _rewrite(self, shard: Shard, rejected_ids: list[int]) -> None:
        labels = self._metadata.shard_labels(shard)
        rejected = np.isin(labels["sample_id"], rejected_ids)
        if problem := file_problem(self._folder, shard):  # a new checksum must not hide the damage
            if rejected.all():
                self._give_up(shard)
            else:
                self._damaged[shard.name] = problem
            return
        written = self._write(labels[~rejected], labels[rejected], shard.generation + 1)

        def commit(connection: Connection) -> None:
            _record(connection, written)
            connection.execute(delete(schema.shards).filter_by(id=shard.id))
            connection.execute(delete(schema.shard_labels).filter_by(shard=shard.id))

        self._commit(commit, retire=shard.name)

    def _give_up(self, shard: Shard) -> None:
        path = self._folder / shard.name
        with suppress(FileNotFoundError):
            path.replace(self._folder / layout.REJECTED / f"{path.name}.damaged")
        self._commit(update(schema.shards).filter_by(id=shard.id).values(kind="lost"), retire=None)

    def _write(self, confirmed: Array, rejected: Array, generation: int) -> list[Written]:
        written: list[Written] = []
        for state, labels in ((State.CONFIRMED, confirmed), (State.REJECTED, rejected)):
            if len(labels):
                reader = SampleReader.of(self._metadata, labels["sample_id"])
                pieces, encoding = reader.pieces(labels), reader.encoding(labels["sample_id"])
                written.append(write_file(self._metadata, state, labels, pieces, encoding, generation))
        return written

    def _commit(self, change: Change, retire: str | None) -> None:
        self._committer.submit(change)
        self._committer.wait()
        self._progress += 1
        if retire:
            self._retired.append(retire)
            self._remove_retired()

    def _remove_retired(self) -> None:
        for name in list(self._retired):
            with suppress(PermissionError):  # Windows, while a reader has it open
                (self._folder / name).unlink(missing_ok=True)
                self._retired.remove(name)


def write_file(
    metadata: Metadata,
    state: State,
    labels: Array,
    pieces: Iterable[Samples],
    encoding: tuple[str, float],
    generation: int = 0,
) -> Written:
    """A shard, durably and under its final name. `encoding` is the dtype and scale of all the pieces."""
    ids, kind, folder = labels["sample_id"], state.name.lower(), metadata.folder
    name = f"{layout.SHARDS if state == State.CONFIRMED else layout.REJECTED}/{ids[0]:09d}-g{generation}.h5"
    draft = folder / layout.JOURNAL / f"{ids[0]:09d}.draft"
    try:
        offset = write_shard(
            draft, metadata.setup, pieces, len(ids), uid=metadata.uid, attributes={"state": kind}
        )
        row: dict[str, object] = {"name": name, "kind": kind, "generation": generation, "samples": len(ids)}
        row.update(last_id=int(ids[-1]), dtype=encoding[0], scale=encoding[1], csi_offset=offset)
        row.update(size_bytes=draft.stat().st_size, sha256=sha256_of(draft))
        publish(draft, folder / name)
    finally:
        draft.unlink(missing_ok=True)
    return Written(row, labels)


def list_file(connection: Connection, file: Written) -> int:
    """Gives its id among the shards."""
    shard = connection.execute(insert(schema.shards), file.row).lastrowid
    packed = {"shard": shard, "labels": file.labels.tobytes(), "label_layout": layout.LABEL_LAYOUT}
    connection.execute(insert(schema.shard_labels), packed)
    return shard


def _record(connection: Connection, written: list[Written]) -> None:
    for file in written:
        shard = list_file(connection, file)
        connection.execute(update(schema.samples).where(among(file.labels["sample_id"])).values(shard=shard))
