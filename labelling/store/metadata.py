"""Reading a dataset's database, also while it is being recorded."""

import io
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from ..records import LABELS, PREDICTIONS, REFERENCES, State, as_labels
from . import layout
from .connection import reading, revision_of
from .journal import Segment
from .sample_index import Content, CsiFile, SampleIndex, Shard, join_labels, joined, joined_blocks

_SHARD = ", ".join(field.name for field in fields(Shard))
_ONE_LOAD = threading.Lock()  # NumPy reads headers with `ast`, which is not thread-safe before Python 3.11.8
LISTED = "sample_id IN (SELECT value FROM json_each(?))"
# The + has SQLite search by id, not by state.
IN_JOURNAL = "FROM samples WHERE sample_id >= ? AND sample_id < ? AND shard IS NULL AND +state = ?"


def id_list(ids: ArrayLike) -> str:
    """Any number of ids as one SQL parameter."""
    return json.dumps(np.asarray(ids, np.int64).ravel().tolist())


class Metadata:
    """Each call reads the state of that moment, and holds nothing open afterwards."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.revision = revision_of(self.folder)
        ((uid, created_ns, is_mirror, setup),) = self.query(
            "SELECT uid, created_ns, is_mirror, setup FROM dataset"
        )
        self.uid: str = uid
        self.created_ns: int = created_ns
        self.is_mirror = bool(is_mirror)
        try:
            self.setup = layout.setup_from_json(setup)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(
                f"{self.folder / layout.DATABASE}: damaged set-up ({error!r}); restore it from a mirror"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with reading(self.folder) as connection:
            return connection.execute(sql, parameters).fetchall()

    def label_blocks(self, *states: State, after: int = -1) -> Iterator[Array]:
        """The LABELS in these states (or in all) at one moment, for passes that keep memory flat.

        The states come in turn: the confirmed about a shard at a time, and each other one as one block.
        """
        with reading(self.folder) as connection:
            for state in states or State:
                if state == State.CONFIRMED:
                    yield from (content.labels for content in self._confirmed(connection, after))
                else:
                    where = "FROM samples WHERE state = ? AND sample_id > ?"
                    yield label_rows(connection, where, state, after)

    def labels(self, state: State | None = None, table: int | None = None, after: int = -1) -> Array:
        """LABELS in sample_id order, of the samples whose id is above `after`."""
        blocks = self.label_blocks(*([] if state is None else [state]), after=int(after))
        return join_labels([block if table is None else block[block["table"] == table] for block in blocks])

    def confirmed(self) -> tuple[Array, SampleIndex]:
        """The labels of the confirmed samples, and where their CSI is."""
        with reading(self.folder) as connection:
            return joined(list(self._confirmed(connection)))

    def confirmed_blocks(self) -> Iterator[tuple[Array, SampleIndex]]:
        """As `confirmed`, about a shard at a time."""
        with reading(self.folder) as connection:
            yield from joined_blocks(self._confirmed(connection))

    def _confirmed(self, connection: sqlite3.Connection, after: int = -1) -> Iterator[Content]:
        withdrawn = _withdrawn(connection)
        for stored in sorted([*_shards(connection), *_segments(connection)], key=lambda file: file.first_id):
            if isinstance(stored, Segment):
                first_id = max(stored.first_id, after + 1)
                labels = label_rows(connection, IN_JOURNAL, first_id, stored.end_id, State.CONFIRMED)
                yield Content(
                    stored.first_id, _file_of(stored), labels, labels["sample_id"] - stored.first_id
                )
            elif stored.kind == "confirmed" and stored.last_id > after:
                labels, rows = packed_labels(connection, stored), np.arange(stored.samples, dtype=np.int32)
                if stored.id in withdrawn or stored.first_id <= after:
                    ids = labels["sample_id"]
                    rows = rows[(ids > after) & ~np.isin(ids, withdrawn.get(stored.id, []))]
                    labels = labels[rows]
                yield Content(stored.first_id, _file_of(stored), labels, rows)

    def locate(self, ids: ArrayLike) -> SampleIndex:
        """Where the CSI of samples in any state is now."""
        wanted, contents = np.unique(np.asarray(ids, np.int64)), list[tuple[CsiFile, Array, Array]]()
        with reading(self.folder) as connection:
            sql = f"SELECT sample_id, coalesce(shard, -1) FROM samples WHERE {LISTED} ORDER BY sample_id"
            found = np.array(connection.execute(sql, [id_list(wanted)]).fetchall(), np.int64).reshape(-1, 2)
            self._require_all(wanted, found[:, 0])
            for shard in _shards(connection, np.unique(found[:, 1])):
                inside = wanted[found[:, 1] == shard.id]
                if shard.kind == "lost":
                    raise StoreError(f"{self.folder}: the CSI of sample {inside[0]} was in a damaged shard")
                rows = np.searchsorted(packed_labels(connection, shard)["sample_id"], inside)
                contents.append((_file_of(shard), inside, rows))
            for segment in _segments(connection):
                inside = wanted[(found[:, 1] < 0) & (wanted >= segment.first_id) & (wanted < segment.end_id)]
                contents.append((_file_of(segment), inside, inside - segment.first_id))
        return SampleIndex.of(contents)

    def lookup(self, ids: ArrayLike) -> tuple[Array, Array]:
        """The LABELS and the states of these samples, in sample_id order."""
        wanted = np.unique(np.asarray(ids, np.int64))
        where, listed = f"FROM samples WHERE {LISTED} ORDER BY sample_id", id_list(wanted)
        with reading(self.folder) as connection:
            labels = label_rows(connection, where, listed)
            states = np.array(connection.execute(f"SELECT state {where}", [listed]).fetchall(), int).ravel()
        self._require_all(wanted, labels["sample_id"])
        return labels, states

    def _require_all(self, wanted: Array, found: Array) -> None:
        if len(found) < len(wanted):
            raise InputError(f"{self.folder}: there is no sample {np.setdiff1d(wanted, found)[0]}")

    def side_channels(self, ids: Array) -> dict[str, Array]:
        """Each sensor's readings for these samples, NaN where there was none."""
        sql = f"SELECT sample_id, side_channels FROM samples WHERE {LISTED} AND side_channels IS NOT NULL"
        read = {sample_id: json.loads(text) for sample_id, text in self.query(sql, id_list(ids))}
        names = sorted({name for values in read.values() for name in values})
        return {name: np.array([read.get(i, {}).get(name) for i in ids.tolist()], float) for name in names}

    def rejected(self) -> tuple[Array, list[str]]:
        """LABELS, and a reason for each."""
        labels = self.labels(State.REJECTED)
        return labels, self.reasons(labels["sample_id"])

    def reasons(self, ids: ArrayLike) -> list[str]:
        """Why each of these samples was rejected, in sample_id order."""
        rows = self.query(f"SELECT reason FROM samples WHERE {LISTED} ORDER BY sample_id", id_list(ids))
        return [reason for (reason,) in rows]

    def counts(self) -> dict[State, Array]:
        """How many samples each table has in each state."""
        tables = len(self.setup.tables)
        counts = {state: np.zeros(tables, np.int64) for state in State}
        with reading(self.folder) as connection:
            for content in self._confirmed(connection):
                counts[State.CONFIRMED] += np.bincount(content.labels["table"], minlength=tables)
            for state in (State.PROVISIONAL, State.REJECTED):
                sql = "SELECT table_index, count(*) FROM samples WHERE state = ? GROUP BY 1"
                for table, count in connection.execute(sql, [state]):
                    counts[state][table] = count
        return counts

    def stored_count(self) -> int:
        """About how many samples there are, in all states. Unlike `counts`, it reads no labels."""
        sql = "SELECT total(samples) FROM (SELECT samples FROM shards UNION ALL SELECT samples FROM segments)"
        return int(self.query(sql)[0][0])

    def events(
        self, after: int = 0, limit: int | None = None, kinds: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Those whose `id` is above `after`, oldest first. With a limit, the newest of them."""
        sql = "SELECT id, time_ns, kind, message, table_ref, details FROM events WHERE id > ?"
        if kinds:
            sql += f" AND kind IN ({', '.join('?' * len(kinds))})"
        rows = self.query(f"{sql} ORDER BY id DESC LIMIT ?", after, *kinds, -1 if limit is None else limit)
        names = ("id", "time_ns", "kind", "message", "table", "details")
        return [dict(zip(names, (*row[:4], *map(json.loads, row[4:])), strict=True)) for row in rows[::-1]]

    def event_counts(self) -> dict[str, int]:
        """By kind."""
        return dict(self.query("SELECT kind, count(*) FROM events GROUP BY kind"))

    def references(self) -> Array:
        """REFERENCES, oldest first."""
        later = (
            "NULL, NULL" if self.revision == layout.REVISIONS[0] else "displacement_z_mm, displacement_deg"
        )
        rows = self.query(
            "SELECT time_ns, epoch, table_index, point, displacement_x_mm, displacement_y_mm, sigma_mm,"
            f" mismatch, verdict, {later} FROM reference_visits ORDER BY id"
        )
        return np.array([(*row[:4], row[4:6], *row[6:]) for row in rows], REFERENCES)

    def predictions(self) -> Array:
        """`predicted_mm` as PREDICTIONS, of the samples that have an estimate."""
        by_id = self.predicted_mm()
        ids = np.flatnonzero(np.isfinite(by_id[:, 0]))
        return np.asarray(np.rec.fromarrays([ids, by_id[ids]], PREDICTIONS))

    def predicted_mm(self) -> Array:
        """The latest estimate at each sample_id, NaN where there is none. Its last row is always NaN."""
        with reading(self.folder) as connection:
            (ids,) = connection.execute("SELECT unused_id FROM dataset").fetchone()
            by_id = np.full((ids + 1, 2), np.nan, np.float32)
            for (packed,) in connection.execute("SELECT packed FROM predictions ORDER BY id"):
                added = np.frombuffer(packed, PREDICTIONS)
                by_id[added["sample_id"]] = added["xy_mm"]
        return by_id

    def epochs(self) -> list[dict[str, Any]]:
        """Each with epoch, time_ns, reason, details and corrections (complex per antenna, or None)."""
        rows = self.query("SELECT epoch, time_ns, reason, details, corrections FROM epochs ORDER BY epoch")
        return [
            {"epoch": epoch, "time_ns": time_ns, "reason": reason, "details": json.loads(details)}
            | {"corrections": None if corrections is None else np.frombuffer(corrections, "<c8")}
            for epoch, time_ns, reason, details, corrections in rows
        ]

    def fact(self, name: str) -> Any:
        """None if it was never set."""
        rows = self.query("SELECT content FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(content) for name, content in self.query("SELECT name, content FROM facts")}

    def arrays(self, name: str) -> dict[str, Array] | None:
        rows = self.query("SELECT npz FROM arrays WHERE name = ?", name)
        with _ONE_LOAD:
            return dict(np.load(io.BytesIO(rows[0][0]))) if rows else None

    def attachments(self) -> dict[str, bytes]:
        return dict(self.query("SELECT name, content FROM attachments ORDER BY name"))

    def provenance(self) -> list[dict[str, Any]]:
        """One entry a run, oldest first, with its `time_ns` and `versions`."""
        rows = self.query("SELECT time_ns, content FROM provenance ORDER BY id")
        return [{"time_ns": time_ns} | json.loads(content) for time_ns, content in rows]

    def shards(self) -> list[Shard]:
        """Those that hold confirmed samples."""
        return [shard for shard in self.files()[0] if shard.kind == "confirmed"]

    def shard_labels(self, shard: Shard) -> Array:
        with reading(self.folder) as connection:
            return packed_labels(connection, shard)

    def segments(self) -> list[Segment]:
        with reading(self.folder) as connection:
            return _segments(connection)

    def files(self) -> tuple[list[Shard], list[Segment]]:
        """Every file that holds CSI."""
        with reading(self.folder) as connection:
            return [shard for shard in _shards(connection) if shard.kind != "lost"], _segments(connection)

    def stale_shards(self) -> list[tuple[Shard, list[int]]]:
        """Shards that await their next generation, each with its samples that have been rejected."""
        with reading(self.folder) as connection:
            withdrawn = _withdrawn(connection)
            return [(shard, withdrawn[shard.id]) for shard in _shards(connection, list(withdrawn))]

    def snapshot(self, path: Path) -> None:
        """Copies the database to one file that needs no log beside it."""
        with reading(self.folder) as connection, closing(sqlite3.connect(path)) as copy:
            connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")


def sample_columns(connection: sqlite3.Connection) -> tuple[str, ...]:
    return tuple(column[0] for column in connection.execute("SELECT * FROM samples LIMIT 0").description)


@cache
def _label_terms(present: tuple[str, ...]) -> str:
    """Readers never upgrade a database, so they supply the columns that it lacks."""
    return ", ".join(name if name in present else layout.sql_fill(name) for name in layout.SQL_COLUMNS)


def label_rows(connection: sqlite3.Connection, source: str, *parameters: Any) -> Array:
    rows = connection.execute(f"SELECT {_label_terms(sample_columns(connection))} {source}", parameters)
    return np.fromiter(rows, layout.SQL_LABELS).view(LABELS)  # SQLite's NULL is NaN


def packed_labels(connection: sqlite3.Connection, shard: Shard) -> Array:
    row = connection.execute("SELECT * FROM shard_labels WHERE shard = ?", [shard.id]).fetchone()
    try:
        stored = layout.stored_label_type(
            row[2] if len(row) > 2 else None
        )  # the first release had two columns
        return as_labels(np.frombuffer(row[1], stored).reshape(shard.samples))
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(f"the labels of {shard.name} are damaged") from error


def _shards(connection: sqlite3.Connection, ids: ArrayLike | None = None) -> list[Shard]:
    if ids is None:
        return [Shard(*row) for row in connection.execute(f"SELECT {_SHARD} FROM shards ORDER BY name")]
    sql = f"SELECT {_SHARD} FROM shards WHERE id IN (SELECT value FROM json_each(?))"
    return [Shard(*row) for row in connection.execute(sql, [id_list(ids)])]


def _segments(connection: sqlite3.Connection) -> list[Segment]:
    return [Segment(*row) for row in connection.execute("SELECT * FROM segments ORDER BY first_id")]


def _withdrawn(connection: sqlite3.Connection) -> dict[int, list[int]]:
    rows = connection.execute(
        "SELECT shard, json_group_array(sample_id) FROM samples CROSS JOIN shards ON shard = id"
        " WHERE state = ? AND kind = 'confirmed' GROUP BY shard",
        [State.REJECTED],
    )
    return {shard: json.loads(ids) for shard, ids in rows}


def _file_of(stored: Shard | Segment) -> CsiFile:
    if isinstance(stored, Shard):
        return CsiFile(stored.name, stored.samples, stored.dtype, stored.scale, stored.csi_offset)
    return CsiFile(stored.name, stored.samples, stored.dtype, stored.scale, 0, True, stored.label_layout)
