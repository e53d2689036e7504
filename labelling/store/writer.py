"""The store that a run writes to."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sqlalchemy import Connection, update
from sqlalchemy.exc import SQLAlchemyError

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from ..evidence import Claim
from ..poses import POSE_COLUMNS
from ..radio_traits import missing_antennas
from ..records import LABELS, LIVE, Samples, Setup, State
from . import database, disk, folder_state, journal, layout, schema
from .committer import IDS_AHEAD, Append, Barrier, Change, Committer, insert_rows, write_failure
from .connection import revision_of
from .lock import holding
from .metadata import LISTED, Metadata, id_list
from .occupancy import MAX_POINTS, Occupancy
from .reader import SampleReader
from .run_records import Notes, storable
from .sample_index import join_labels
from .sealer import Sealer, list_file, write_file

QUEUE_BYTES = 32 * 2**20  # past this, `append` waits for the disk


class Store(Notes):
    """Use it from one thread. Calls take effect in order, and most return before the disk has them.

    After a kill the store is as it was after some call, no earlier than the last `flush`. A failure to write
    raises StoreError from the next call.
    """

    def __init__(self, folder: Path, setup: Setup | None) -> None:
        self.folder = folder
        self._occupancy: Occupancy | None = None
        self._queued_bytes = 0
        self._next_id: int = 0
        self._closed = False
        self._before_change = cache(lambda: folder_state.withdraw_report(folder))  # once
        folder_state.prepare_folder(folder)
        with ExitStack() as resources:
            try:
                resources.enter_context(holding(folder))
                self._load(setup)
            except (OSError, SQLAlchemyError) as error:
                raise write_failure(folder, error) from error
            self._sealer = Sealer(self.metadata)
            self._committer = Committer(folder, self.setup, self._next_id, self._sealer.notice_change)
            resources.callback(self._committer.close)
            resources.callback(self._sealer.close)
            self._committer.submit(update(schema.dataset).values(is_mirror=False))
            if len(damaged := folder_state.damaged_in_journal(self.metadata)):
                self.reject(damaged, "damaged on the disk")
            self._committer.wait(Barrier(reserve_id=self._next_id + IDS_AHEAD))
            self._sealer.start(self._committer)
            self._resources = resources.pop_all()

    @classmethod
    def open(cls, folder: Path | str, setup: Setup) -> Self:
        """Creates the dataset, or continues it if it has this set-up."""
        return cls(Path(folder), setup)

    @classmethod
    def open_existing(cls, folder: Path | str) -> Self:
        revision_of(Path(folder))
        return cls(Path(folder), None)

    def _load(self, setup: Setup | None) -> None:
        if setup and not (self.folder / layout.DATABASE).exists():
            database.create(self.folder, setup)
        self.metadata = Metadata(self.folder)
        if setup and (differences := layout.setup_differences(self.metadata.setup, setup)):
            if self.metadata.query("SELECT 1 FROM samples LIMIT 1"):
                raise InputError(
                    f"{self.folder}: was recorded with another set-up: {'; '.join(differences[:6])}. "
                    "Restore that set-up to continue it, or give a new folder."
                )
            database.start_over(self.folder, setup)  # as after a refusal, whose fix changed the rig file
            self.metadata = Metadata(self.folder)
        self.setup = self.metadata.setup
        if self.metadata.revision != layout.REVISIONS[-1]:
            database.upgrade(self.folder)
            self.metadata = Metadata(self.folder)
        database.add_label_columns(self.folder)
        ((self._next_id, self._next_epoch),) = self.metadata.query(
            "SELECT unused_id, (SELECT coalesce(max(epoch) + 1, 0) FROM epochs) FROM dataset"
        )
        folder_state.clear_leftovers(self.metadata, self._next_id)
        stale = {shard.id for shard, ids in self.metadata.stale_shards() if len(ids) == shard.samples}
        for shard in self.metadata.shards() if setup else ():  # a run must not count lost samples as done
            if shard.id not in stale and (
                problem := folder_state.file_problem(self.folder, shard, quick=True)
            ):
                raise StoreError(f"{self.folder}: {problem}")
        self._records = {dtype: journal.record_type(self.setup, dtype) for dtype in (np.int16, np.float32)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(*([StoreError] if kind else [])):  # the first failure is the one to tell
            self.close()

    def _require_sound(self) -> None:
        if self._closed:
            raise StoreError(f"{self.folder}: the store is closed")
        if failure := self._committer.failure or self._sealer.failure:
            raise failure

    def _submit(self, change: Change) -> None:
        self._require_sound()
        self._before_change()
        self._committer.submit(change)

    def flush(self) -> None:
        """Returns when every earlier call is durable."""
        self._require_sound()
        self._committer.wait()

    def _take_occupancy(self) -> Occupancy:
        """The caller hands it back once done. If it is interrupted, the next one reads the database."""
        occupancy, self._occupancy = self._occupancy, None
        if not occupancy:
            self.flush()
            occupancy = Occupancy(self.setup, self.metadata.label_blocks(*LIVE))
        return occupancy

    def append(self, samples: Samples, state: State = State.PROVISIONAL, reason: str = "") -> Array:
        """Copies the samples, and gives their ids. A point takes one sample that is not rejected."""
        self._require_sound()
        count = len(samples.labels)
        if not count:
            return np.empty(0, np.int64)
        samples = self._checked(samples)
        records, scale = journal.pack(samples, self._records[samples.raw.dtype.type]), samples.scale
        side_channels = _side_channels(samples)
        self._reserve(count)
        if self._queued_bytes - self._committer.written_bytes > QUEUE_BYTES:
            self.flush()
        occupancy = self._take_occupancy()
        if state != State.REJECTED:
            occupancy.claim(samples.labels)
        self._next_id += count
        ids = np.arange(self._next_id - count, self._next_id, dtype=np.int64)
        records["labels"]["sample_id"] = ids
        self._queued_bytes += records.nbytes
        self._before_change()
        self._committer.submit(
            Append(records, scale, state, storable(reason), side_channels, self._queued_bytes)
        )
        self._occupancy = occupancy
        return ids

    def _reserve(self, count: int) -> None:
        if self._next_id + count > self._committer.reserved_id:
            self._committer.wait(Barrier(reserve_id=self._next_id + count + IDS_AHEAD))

    def take_ids(self, count: int) -> Array:
        """For the labels of `add_shard`."""
        self._require_sound()
        self._reserve(count)
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id, dtype=np.int64)

    def add_shard(self, pieces: Sequence[Samples], reasons: Sequence[str] = ()) -> None:
        """Stores final samples as one shard, without the journal. They are confirmed, or have `reasons`.

        The pieces share one dtype and scale. Their labels have rising ids from `take_ids`.
        """
        self._require_sound()
        pieces, state = list(map(self._checked, pieces)), State.REJECTED if reasons else State.CONFIRMED
        labels = join_labels([piece.labels for piece in pieces])
        with_sensors = any(piece.side_channels for piece in pieces)
        others = {
            "state": [int(state)],
            "reason": list(map(storable, reasons)) or [""],
            "side_channels": [*chain.from_iterable(map(_side_channels, pieces))] if with_sensors else [None],
        }
        occupancy = self._take_occupancy()
        if state != State.REJECTED:
            occupancy.claim(labels)
        try:
            file = write_file(
                self.metadata, state, labels, pieces, (pieces[0].raw.dtype.name, pieces[0].scale)
            )
        except OSError as error:
            raise write_failure(self.folder, error) from error

        def commit(connection: Connection) -> None:
            insert_rows(connection, labels, others | {"shard": [list_file(connection, file)]})

        self.flush()  # so that the rows of only one shard wait, while the next is written
        self._submit(commit)
        self._committer.hurry()
        self._occupancy = occupancy

    def _checked(self, samples: Samples) -> Samples:
        labels, raw, scale = samples.labels, samples.raw, float(samples.scale)
        record = self._records.get(raw.dtype.type)
        if record is None or labels.dtype != LABELS or raw.shape != (len(labels), *record["csi"].shape):
            wanted = (len(labels), *self._records[np.int16]["csi"].shape)
            raise ValueError(f"expected LABELS, and int16 or float32 {wanted}; got {raw.dtype} {raw.shape}")
        if not math.isfinite(scale):
            raise ValueError(f"the scale is {scale}")
        limits = {"table": len(self.setup.tables), "scenario": len(self.setup.scenarios), "point": MAX_POINTS}
        for name, limit in limits.items():
            if labels[name].min() < 0 or labels[name].max() >= limit:
                raise ValueError(f"a label's {name} is outside 0 to {limit - 1}")
        if raw.dtype.kind == "f" and scale != 1:  # so that float32 on disk never needs a scale
            raw, scale = journal.as_float32(raw, scale), 1.0
        return replace(samples, raw=raw, scale=scale)

    def confirm(
        self, ids: ArrayLike, *, evidence: Claim | int = 0, uncertainty_mm: ArrayLike | None = None
    ) -> None:
        """Shows provisional samples to readers, in one step with what is now known about their labels.

        `evidence` is added to what each has. `uncertainty_mm`, one value or one for each id, replaces theirs.
        The labels are then final: a sample that is already confirmed, or rejected, stays as it is.
        """
        ids = np.asarray(ids, np.int64).ravel()
        change = f"UPDATE samples SET state = {State.CONFIRMED:d}, evidence = evidence | {int(evidence)}"
        provisional = f"+state = {State.PROVISIONAL:d}"  # the + has SQLite search by id, not by state
        if uncertainty_mm is None:
            sql, rows = f"{change} WHERE {LISTED} AND {provisional}", [(id_list(ids),)]
        else:
            values_mm = np.broadcast_to(np.asarray(uncertainty_mm, np.float32), ids.shape)
            if (values_mm < 0).any():
                raise ValueError("an uncertainty is negative")
            distinct_mm, group = np.unique(values_mm, return_inverse=True)
            groups = np.split(ids[np.argsort(group)], np.cumsum(np.bincount(group))[:-1])
            sql = f"{change}, uncertainty_mm = ? WHERE {LISTED} AND {provisional}"
            rows = list(zip(distinct_mm.tolist(), map(id_list, groups), strict=False))

        def commit(connection: Connection) -> None:
            connection.exec_driver_sql(sql, rows)

        if len(ids):
            self._submit(commit)

    def relabel(self, labels: Array) -> None:
        """Gives provisional samples the poses in these LABELS. A tracker's are final only after a take."""
        names = [name for name, column in layout.SQL_COLUMNS.items() if column.name in POSE_COLUMNS]
        changes = ", ".join(f"{name} = ?" for name in names)
        sql = f"UPDATE samples SET {changes} WHERE sample_id = ? AND +state = {State.PROVISIONAL:d}"
        rows = np.ascontiguousarray(labels).view(layout.SQL_LABELS)[[*names, "sample_id"]].tolist()

        def commit(connection: Connection) -> None:
            connection.exec_driver_sql(sql, rows)

        if rows:
            self._submit(commit)

    def reject(self, ids: ArrayLike, reason: str) -> None:
        """Frees their points for a retake. Their shards are rewritten in the background."""
        self.flush()
        labels, states = self.metadata.lookup(ids)
        live = labels[states != State.REJECTED]
        verdict = {"state": State.REJECTED, "reason": storable(reason)}
        occupancy = self._take_occupancy()
        self._submit(update(schema.samples).where(database.among(live["sample_id"])).values(verdict))
        occupancy.mark(live, False)
        self._occupancy = occupancy

    def labels(
        self, state: State | None = None, table: int | None = None, sample_ids: ArrayLike | None = None
    ) -> Array:
        """LABELS in sample_id order. With `sample_ids`, its cost does not grow with the dataset."""
        self.flush()
        if sample_ids is None:
            return self.metadata.labels(state, table)
        labels, states = self.metadata.lookup(sample_ids)
        labels = labels if state is None else labels[states == state]
        return labels if table is None else labels[labels["table"] == table]

    def done(self, scenario: int = 0) -> list[Array]:
        """For each table, the points that are provisional or confirmed, ascending."""
        self._occupancy = self._take_occupancy()
        return self._occupancy.points(scenario)

    def read_csi(self, ids: ArrayLike) -> Array:
        """complex64 (samples, antennas, subcarriers), of samples in any state, for the checks.

        A station that is missing from a sample has zeros, which carry no weight.
        """
        self.flush()
        ids = np.asarray(ids, np.int64).ravel()
        csi = SampleReader.of(self.metadata, ids).csi(ids)
        if self.setup.stations:
            labels = self.metadata.lookup(ids)[0]
            csi[missing_antennas(labels[labels["sample_id"].searchsorted(ids)], self.setup.stations)] = 0
        return csi

    def free_bytes(self) -> int:
        return disk.free_bytes(self.folder)

    def seal(self) -> None:
        """Returns when every confirmed sample is in a shard, and no rejected one is."""
        self._require_sound()
        self._committer.wait(Barrier(end_segment=True))
        self._sealer.seal_all(self._next_id)

    def close(self) -> None:
        """Seals, and frees the folder. Provisional samples stay in the journal."""
        if self._closed:
            return
        with self._resources:
            try:
                self.seal()
                self._committer.submit(update(schema.dataset).values(unused_id=self._next_id))
                self.flush()
            finally:
                self._closed = True


def _side_channels(samples: Samples) -> list[str | None]:
    count, channels = len(samples.labels), samples.side_channels
    if not channels:
        return [None] * count
    columns = [np.full(count, values, float).tolist() for values in channels.values()]
    return [layout.to_json(dict(zip(channels, row, strict=True))) for row in zip(*columns, strict=True)]
