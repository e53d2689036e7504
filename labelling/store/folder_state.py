"""A dataset's folder against its database: files that are lost, altered or left over by a killed run.

A writer takes the folder over in whatever state the last one left it.
"""

import html
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from ...common.files import sha256_of, sync_folder, write_whole
from . import layout
from .disk import require_local
from .metadata import Metadata
from .sample_index import Shard

_OUR_FILE = re.compile(r"(\d{9,})(-g\d+\.h5|\.bin)")
_SYSTEM_FILES = ("lost+found", "Thumbs.db", "desktop.ini")
SUBFOLDERS = (layout.JOURNAL, layout.SHARDS, layout.REJECTED)
_NO_REPORT = """<!doctype html><html lang="en"><meta charset="utf-8"><title>No current report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 36em; margin: 3em auto; padding: 0 1em">
<h1>No current report</h1>
<p>This dataset has changed since its last report. A run is recording it, a run was killed, or a program
changed it. For a report of how it stands now, run:</p>
<code style="overflow-wrap: anywhere">csirig report {folder}</code>
"""


def require_vacant(folder: Path) -> None:
    """Refuses a place that holds anything but hidden files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file. Give a new or empty folder.")
    for path in sorted(folder.glob("*")):
        if not path.name.startswith(".") and path.name not in _SYSTEM_FILES:
            raise InputError(
                f"{folder}: holds {path.name} but no {layout.DATABASE}, so it is not a campaign's folder. "
                "Give a new or empty folder."
            )


def prepare_folder(folder: Path) -> None:
    require_local(folder)
    if not (folder / layout.DATABASE).exists():
        require_vacant(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be made ({error.strerror}). Give another folder.") from error
    for path in (folder, folder / layout.DATABASE):
        if path.exists() and not os.access(path, os.W_OK):
            raise StoreError(f"{path}: read-only. Make it writable, or work on a copy.")


def withdraw_report(folder: Path) -> None:
    """Before a change: a notice takes the report's place, as a kill may keep a new one from being written."""
    notice = _NO_REPORT.format(folder=html.escape(shlex.quote(str(folder.absolute()))))
    with suppress(OSError):  # it has no report, or the disk has no room for the notice
        (folder / layout.REPORT).unlink()
        write_whole(folder / layout.REPORT, notice.encode(errors="replace"))


def unlisted_files(metadata: Metadata) -> list[Path]:
    """Files with names like ours that the database does not know: never committed, or retired."""
    found = [path for name in SUBFOLDERS for path in (metadata.folder / name).glob("*")]
    shards, segments = metadata.files()
    listed = {metadata.folder / file.name for file in (*shards, *segments)}
    return sorted(path for path in found if _OUR_FILE.fullmatch(path.name) and path not in listed)


def clear_leftovers(metadata: Metadata, unused_id: int) -> None:
    folder = metadata.folder
    for name in SUBFOLDERS:
        (folder / name).mkdir(exist_ok=True)
    sync_folder(folder)
    shards, segments = metadata.files()
    leftovers = unlisted_files(metadata)
    lacks_files = not all((folder / file.name).exists() for file in (*shards, *segments))
    for path in leftovers:
        # No crash leaves either of these, and such a file may be the only copy of its samples.
        if lacks_files or int(re.split(r"\D", path.name)[0]) >= unused_id:
            raise StoreError(
                f"{path}: not in {layout.DATABASE}, which seems older than the files beside it. "
                "Put the database back that belongs to them, or move this file away."
            )
    for path in [*leftovers, *(folder / layout.JOURNAL).glob("*.draft")]:
        with suppress(PermissionError):  # Windows, while a reader has it open
            path.unlink()


def damaged_in_journal(metadata: Metadata) -> Array:
    """The samples whose committed records the disk has spoiled. Cut files get their length back."""
    damaged = [np.empty(0, np.int64)]
    for segment in metadata.segments():
        ids = segment.damaged_ids(metadata.folder, metadata.setup)
        if len(ids):
            with (metadata.folder / segment.name).open("ab") as file:
                file.truncate(segment.size_bytes(metadata.setup))
            sql = "SELECT sample_id FROM samples WHERE sample_id BETWEEN ? AND ? AND shard IS NULL"
            damaged.append(np.intersect1d(ids, metadata.query(sql, int(ids[0]), int(ids[-1]))))
    return np.concatenate(damaged)


def file_problem(folder: Path, shard: Shard, *, quick: bool = False) -> str | None:
    """How a shard differs from what was written, if it does. `quick` goes by its size alone."""
    path = folder / shard.name
    try:
        size = path.stat().st_size
        if size < shard.size_bytes:
            fault = f"truncated ({size:,} of {shard.size_bytes:,} bytes)"
        elif size > shard.size_bytes or (not quick and sha256_of(path) != shard.sha256):
            fault = "altered (its SHA-256 differs)"
        else:
            return None
    except FileNotFoundError:
        fault = "missing"
    return (
        f"{shard.name} is {fault}. Restore it from a mirror or a copy, or give its samples up with "
        f"`csirig reject DIR --shard {path.name} --reason damaged`"
    )


def missing_files(metadata: Metadata) -> list[str]:
    """A sentence for each file of live samples that is missing or of the wrong size. It reads none."""
    folder, (shards, segments) = metadata.folder, metadata.files()
    found = {each.name: file_problem(folder, each, quick=True) for each in shards if each.kind == "confirmed"}
    for segment in segments:
        if _size_bytes(folder / segment.name) < segment.size_bytes(metadata.setup):
            found[segment.name] = f"{segment.name} is missing or truncated. The next run retakes its samples"
    current = {file.name for files in metadata.files() for file in files}  # a run retires files meanwhile
    return [problem for name, problem in found.items() if problem and name in current]


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
