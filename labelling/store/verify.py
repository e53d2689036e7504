"""Finding damage in a campaign's folder or an export. It changes nothing, and may run during a campaign."""

import os
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from ...common.files import sha256_of
from ..records import LABELS, LIVE, State, as_labels
from . import layout
from .connection import reading
from .export_folder import ExportFolder, listed_checksums, shard_names
from .folder_state import file_problem
from .journal import Segment
from .lock import is_held
from .metadata import IN_JOURNAL, Metadata, label_rows, packed_labels
from .sample_index import Shard
from .shards import open_shard, read_labels

THREADS = min(4, os.cpu_count() or 1)


def verify(folder: Path | str) -> list[str]:
    """One sentence for each problem. Points that are not yet recorded are no problem."""
    folder = Path(folder)
    if not (folder / layout.DATABASE).exists():
        return _export_problems(folder)
    problems: list[str] = []
    try:
        metadata = Metadata(folder)
        shards, segments = metadata.files()
        with ThreadPoolExecutor(THREADS) as pool:  # hashing frees the GIL; the rest mostly needs it
            files = pool.map(partial(file_problem, folder), shards)
            problems += _database_problems(metadata)
            found = {
                shard.name: problem or _shard_problem(metadata, shard)
                for shard, problem in zip(shards, files, strict=True)
            }
        found |= {segment.name: _segment_problem(metadata, segment) for segment in segments}
        current = {file.name for files in metadata.files() for file in files}  # a run retires files meanwhile
        problems += dict.fromkeys(problem for name, problem in found.items() if problem and name in current)
        if not is_held(folder):
            problems += _unfinished_work(metadata)
    except StoreError as error:
        problems.append(str(error))
    return problems


def _database_problems(metadata: Metadata) -> Iterator[str]:
    with reading(metadata.folder) as connection:
        for (text,) in connection.execute("PRAGMA integrity_check(3)"):
            if text != "ok":
                yield f"{layout.DATABASE} is damaged ({' '.join(text.split())}). Restore it from a mirror"
        twice = connection.execute(
            "SELECT table_index, point FROM samples"
            f" WHERE state != {State.REJECTED:d} GROUP BY scenario, point, table_index HAVING count(*) > 1"
        ).fetchone()
        if twice:
            yield f"{layout.DATABASE} has two samples for point {twice[1]} of table {twice[0]}; reject one"
        if unfiled := _rows(connection) - _rows_in_files(connection):
            yield f"{layout.DATABASE} has {unfiled:+,} samples against its shards and its journal"


def _rows(connection: sqlite3.Connection) -> int:
    return connection.execute("SELECT count(*) FROM samples").fetchone()[0]


def _rows_in_files(connection: sqlite3.Connection) -> int:
    return connection.execute(
        "SELECT (SELECT coalesce(sum(samples), 0) FROM shards) + count(*) FROM segments CROSS JOIN samples"
        " ON sample_id >= first_id AND sample_id < first_id + segments.samples WHERE shard IS NULL"
    ).fetchone()[0]


def _same_labels(one: Array, other: Array, *, but: tuple[str, ...] = ()) -> bool:
    names = [name for name in LABELS.names or () if name not in but]
    return all(np.array_equal(one[name], other[name], equal_nan=True) for name in names)


def _shard_problem(metadata: Metadata, shard: Shard) -> str | None:
    allowed = State.REJECTED if shard.kind == "rejected" else State.CONFIRMED
    with reading(metadata.folder) as connection:
        if not connection.execute("SELECT 1 FROM shards WHERE id = ?", [shard.id]).fetchone():
            return None
        packed = packed_labels(connection, shard)
        where = (
            "FROM samples WHERE sample_id BETWEEN ? AND ? AND shard = ? AND +state >= ? ORDER BY sample_id"
        )
        rows = label_rows(connection, where, int(packed["sample_id"][0]), shard.last_id, shard.id, allowed)
    try:
        with open_shard(metadata.folder / shard.name) as file:
            csi, labels = file["csi"], read_labels(file)
            encoding = (csi.dtype.name, csi.attrs["scale"], csi.id.get_offset(), len(csi))
            uid, setup = file.attrs["dataset_uid"], layout.setup_from_json(file.attrs["setup"])
    except (StoreError, FileNotFoundError) as error:
        return f"{shard.name} cannot be read: {error}"
    if changes := layout.setup_changes(setup, metadata.setup) or ["its uid"] * (uid != metadata.uid):
        return (
            f"{layout.DATABASE} and the shards disagree about the dataset: {'; '.join(changes[:3])}. "
            "Restore the database from a mirror"
        )
    described = encoding == (shard.dtype, shard.scale, shard.csi_offset, shard.samples)
    if described and _same_labels(labels, rows) and _same_labels(labels, packed):
        return None
    return (
        f"{shard.name} and {layout.DATABASE} disagree about its samples. Restore the database from a mirror"
    )


def _segment_problem(metadata: Metadata, segment: Segment) -> str | None:
    with reading(metadata.folder) as connection:
        span = (segment.first_id, segment.end_id)
        rows = np.concatenate([label_rows(connection, IN_JOURNAL, *span, state) for state in LIVE])
    damaged = np.isin(rows["sample_id"], segment.damaged_ids(metadata.folder, metadata.setup)).sum()
    if damaged:
        return f"{segment.name} is missing, truncated or altered: the next run retakes {damaged:,} samples"
    if not len(rows):
        return None
    record, path = segment.record_type(metadata.setup), metadata.folder / segment.name
    try:
        labels = np.memmap(path, record, "r", shape=path.stat().st_size // record.itemsize)["labels"]
    except FileNotFoundError:  # sealed just now
        return None
    as_appended = as_labels(labels[rows["sample_id"] - segment.first_id])
    if _same_labels(as_appended, rows, but=("evidence", "uncertainty_mm")):  # confirming sets these
        return None
    return (
        f"{segment.name} and {layout.DATABASE} disagree about its samples. Restore the database from a mirror"
    )


def _unfinished_work(metadata: Metadata) -> Iterator[str]:
    """What a running writer would be about to put right."""
    for shard, ids in metadata.stale_shards():
        yield (
            f"{shard.name} still shows {len(ids):,} rejected samples, as its rewriting was cut short. "
            "csirig's reader hides them, and `csirig verify DIR --repair` removes them"
        )
    listed = {shard.name for shard in metadata.shards()}
    for path in sorted((metadata.folder / layout.SHARDS).glob("[!.]*.h5")):
        if (name := f"{layout.SHARDS}/{path.name}") not in listed:
            yield (
                f"{name} is not part of the dataset. If a run was cut short, `csirig verify DIR --repair` "
                "clears it; otherwise move it away"
            )


def _export_problems(path: Path) -> list[str]:
    folder = path if path.is_dir() else path.parent
    checksums = listed_checksums(folder) if path.exists() else {}
    if not checksums:
        ExportFolder(path)  # says best what this is instead
        raise InputError(f"{folder}: has no {layout.CHECKSUMS} to check against")
    if path.is_file() and path.suffix != ".json":
        checksums = {path.name: checksums.get(path.name, "")}
    with ThreadPoolExecutor(THREADS) as pool:
        problems = list(
            filter(None, pool.map(partial(_listed_problem, folder), checksums, checksums.values()))
        )
    for manifest in [] if problems else sorted(folder.glob(f"*{layout.MANIFEST}")):
        try:
            names = [manifest.name, *shard_names(manifest)] if path.is_dir() else []
            problems += [f"{name} is not in {layout.CHECKSUMS}" for name in names if name not in checksums]
            for _ in ExportFolder(manifest).confirmed_blocks():
                pass
        except StoreError as error:
            problems.append(str(error))
    return problems


def _listed_problem(folder: Path, name: str, sha256: str) -> str | None:
    if not name or PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        return f"{layout.CHECKSUMS} has a line that names no file of the export: {sha256}  {name}"
    if not (folder / name).is_file():
        return f"{name} is missing. Download or copy it again"
    if sha256_of(folder / name) != sha256.lower():
        return f"{name} is truncated or altered (its SHA-256 differs). Download or copy it again"
    return None
