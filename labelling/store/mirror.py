"""A verified second copy of a dataset, on any drive."""

import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import connect

import numpy as np

from ...common import clock
from ...common.errors import InputError, StoreError
from ...common.files import drop_from_cache, publish, sha256_of
from ..records import LIVE
from . import layout
from .folder_state import SUBFOLDERS, file_problem, require_vacant, unlisted_files, withdraw_report
from .journal import Segment
from .lock import holding, is_held
from .metadata import Metadata
from .sample_index import Shard

ATTEMPTS = 20  # each of them ends early only if a running campaign retires a file
REWRITE_WAIT_S = 10  # for a running campaign to clear its shards of samples that it has just rejected
DRAFTS = ".drafts"
MARK = ".mirror"  # holds the dataset's uid, so that a first copy that was cut short can go on


@dataclass
class Mirrored:
    files: int = 0  # in the mirror, beside its database
    copied_files: int = 0
    copied_bytes: int = 0


def mirror(folder: Path | str, target: Path | str) -> Mirrored:
    """Brings `target` up to date with `folder`, which may be recording.

    The database goes last, so that the mirror is whole at every moment, as it was or as it will be.
    """
    source, target, result = Metadata(folder), Path(target), Mirrored()
    _claim(source, target)
    with holding(target), tempfile.TemporaryDirectory(prefix="csirig-mirror-") as scratch:
        for name in SUBFOLDERS:
            (target / name).mkdir(exist_ok=True)
            (target / DRAFTS / name).mkdir(parents=True, exist_ok=True)
        for _ in range(ATTEMPTS):
            snapshot = _snapshot(source, Path(scratch))
            if _copy_files(source, snapshot, target, result):
                break
        else:
            raise StoreError(
                f"{source.folder}: changes faster than it can be copied; try again after the run"
            )
        withdraw_report(target)
        _copy_database(snapshot.folder / layout.DATABASE, target)
        for path in unlisted_files(Metadata(target)):
            path.unlink()
        shutil.rmtree(target / DRAFTS)
    return result


def _claim(source: Metadata, target: Path) -> None:
    """Refuses any place where copying could destroy something."""
    if target.resolve().is_relative_to(source.folder.resolve()):
        raise InputError(f"{target}: inside the dataset itself. Give a folder elsewhere.")
    if (target / layout.DATABASE).exists():
        old = Metadata(target)
        if old.uid != source.uid:
            raise InputError(f"{target}: holds another dataset. Give a new or empty folder.")
        if not old.is_mirror:
            raise InputError(f"{target}: has been written to, so is no mirror. Give a new or empty folder.")
        if _history(old) > _history(source):
            raise InputError(f"{target}: is newer than {source.folder}. Give a new or empty folder.")
    elif not (target / MARK).exists() or (target / MARK).read_text() != source.uid:
        require_vacant(target)
        target.mkdir(parents=True, exist_ok=True)
        (target / MARK).write_text(source.uid)


def _history(metadata: Metadata) -> int:
    """Grows with each sample, and with each change of a sample's state."""
    sql = "SELECT total(state + 1) FROM samples"
    return metadata.query(sql)[0][0]


def _snapshot(source: Metadata, scratch: Path) -> Metadata:
    """On a local disk, where SQLite is safe."""
    path = scratch / layout.DATABASE
    path.unlink(missing_ok=True)
    deadline = clock.monotonic() + REWRITE_WAIT_S
    while source.stale_shards() and is_held(source.folder) and clock.monotonic() < deadline:
        clock.sleep(0.2)
    source.snapshot(path)
    with closing(connect(path)) as connection, connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise StoreError(f"{source.folder / layout.DATABASE}: damaged; the mirror is left as it was")
        connection.execute("UPDATE dataset SET is_mirror = 1")
    return Metadata(scratch)


def _copy_files(source: Metadata, snapshot: Metadata, target: Path, result: Mirrored) -> bool:
    """False if the snapshot has gone out of date."""
    shards, segments = snapshot.files()
    known = set(Metadata(target).files()[0]) if (target / layout.DATABASE).exists() else set[Shard]()
    result.files = len(shards) + len(segments)
    for file in (*segments, *shards):  # the journal first, as it is soonest gone
        if not _fault(snapshot, target, file, quick=isinstance(file, Shard) and file in known):
            continue
        try:
            draft = target / DRAFTS / file.name
            drop_from_cache(shutil.copyfile(source.folder / file.name, draft))
            if _fault(snapshot, target / DRAFTS, file):
                raise _spoiled(target, file.name)
        except (FileNotFoundError, StoreError):
            if all(file.name != now.name for files in source.files() for now in files):
                return False
            if fault := _fault(snapshot, source.folder, file):
                raise StoreError(f"{source.folder}: {fault}. The mirror is left as it was.") from None
            raise
        result.copied_files += 1
        result.copied_bytes += draft.stat().st_size
        drop_from_cache(draft)  # or a large copy would push the dataset itself out
        publish(draft, target / file.name)
    return True


def _fault(snapshot: Metadata, folder: Path, file: Shard | Segment, *, quick: bool = False) -> str | None:
    if isinstance(file, Shard):
        return file_problem(folder, file, quick=quick)
    if not (folder / file.name).exists():
        return f"{file.name} is missing"
    damaged = file.damaged_ids(folder, snapshot.setup)
    is_short = (folder / file.name).stat().st_size < file.size_bytes(snapshot.setup)
    if is_short or np.isin(snapshot.lookup(damaged)[1], LIVE).any():
        return f"{file.name} is truncated or altered"
    return None


def _copy_database(database: Path, target: Path) -> None:
    draft = shutil.copyfile(database, target / DRAFTS / layout.DATABASE)
    drop_from_cache(draft)
    if sha256_of(draft) != sha256_of(database):
        raise _spoiled(target, layout.DATABASE)
    publish(draft, target / layout.DATABASE)


def _spoiled(target: Path, name: str) -> StoreError:
    return StoreError(f"{target}: {name} did not read back as it was written; check that drive")
