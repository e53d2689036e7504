"""Files that appear whole or not at all."""

import hashlib
import os
import threading
import time
from pathlib import Path

_OPEN_FILES_BLOCK_RENAMES = os.name == "nt"
_RENAME_WAITS_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *[0.1] * 30)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_folder(folder: Path) -> None:
    """Make a rename or a new name in `folder` survive a power cut."""
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def drop_from_cache(path: Path) -> None:
    """So that the next read comes from the drive. Windows and macOS have no such call."""
    if hasattr(os, "posix_fadvise"):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def replace(source: Path, target: Path) -> None:
    """Rename. Windows refuses while a reader or a virus scanner has either open, so wait for them."""
    for wait_s in _RENAME_WAITS_S if _OPEN_FILES_BLOCK_RENAMES else ():
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(wait_s)  # they take real time, whatever clock csirig is on
    source.replace(target)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file its name, durably."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    replace(draft, path)
    sync_folder(path.parent)


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path`, so that a reader sees the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.draft")
    draft.write_bytes(content)
    if durable:
        publish(draft, path)
    else:
        replace(draft, path)
