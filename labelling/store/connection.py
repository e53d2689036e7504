"""Read-only connections to metadata.sqlite.

They use sqlite3 directly: importing SQLAlchemy would take longer than opening a whole campaign does.
"""

import os
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path

from ...common.errors import InputError, StoreError
from . import layout
from .disk import free_bytes, network_drive

BUSY_TIMEOUT_S = 60
SHARING_BYTES = 1_000_000  # a full disk must not keep a dataset from being read


def _mode(path: Path) -> str:
    """How to open the database so that it is read whole, and nothing is left beside it."""
    try:
        log_bytes = path.with_name(f"{path.name}-wal").stat().st_size
    except FileNotFoundError:
        log_bytes = None
    if kind := network_drive(path.parent):
        if log_bytes:
            raise StoreError(
                f"{path.parent}: is being recorded, or was never closed, and SQLite cannot share its log "
                f"over a network ({kind}). Read a copy from `csirig mirror`, or copy it to a local disk."
            )
        return "immutable=1"
    if log_bytes is not None:
        return "mode=ro"
    # SQLite shares a database through two more files. Only a connection that may write removes them again.
    can_write = os.access(path.parent, os.W_OK) and os.access(path, os.W_OK)
    return "mode=rw" if can_write and free_bytes(path.parent) > SHARING_BYTES else "immutable=1"


@contextmanager
def reading(folder: Path) -> Generator[sqlite3.Connection]:
    """One consistent view of the database, whatever the writer does meanwhile."""
    path = folder.absolute() / layout.DATABASE
    uri = f"file://{path.as_uri().removeprefix('file:')}" if path.drive.startswith("\\\\") else path.as_uri()
    try:
        with closing(sqlite3.connect(f"{uri}?{_mode(path)}", timeout=BUSY_TIMEOUT_S, uri=True)) as connection:
            connection.execute("PRAGMA query_only = ON")
            connection.execute("BEGIN")
            yield connection
    except sqlite3.OperationalError as error:
        raise StoreError(f"{path}: cannot be read ({error}); check its permissions and its disk") from error
    except sqlite3.DatabaseError as error:
        raise StoreError(f"{path}: cannot be read ({error}); restore it from a mirror or a copy") from error


def revision_of(folder: Path) -> str:
    """Refuses a folder that is not a dataset, or is from a later release."""
    if not folder.exists():
        raise InputError(f"{folder}: no such folder")
    if not (folder / layout.DATABASE).is_file():
        raise InputError(f"{folder}: not a campaign's folder, as it has no {layout.DATABASE}")
    with reading(folder) as connection:
        if connection.execute("PRAGMA application_id").fetchone()[0] != layout.APPLICATION_ID:
            raise InputError(f"{folder / layout.DATABASE}: not a csirig database")
        (revision,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    if revision not in layout.REVISIONS:
        raise StoreError(
            f"{folder}: written by a newer csirig (layout {revision}; this release knows up to "
            f"{layout.REVISIONS[-1]}). Upgrade csirig to open it."
        )
    return revision
