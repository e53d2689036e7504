"""A result that appears whole or not at all, and overwrites nothing."""

import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...common.errors import InputError
from ...common.files import replace, sync_folder

SPARE_BYTES = 50_000_000


def refuse_existing(out: Path) -> None:
    if os.path.lexists(out) and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists, and nothing is overwritten; name a new folder")


@contextmanager
def new_folder(out: Path, least_bytes: int) -> Generator[Path]:
    """Gives a hidden folder to fill, which takes the name `out` if the block ends well."""
    out = Path(os.path.abspath(out))  # noqa: PTH100 (resolving would follow a link at `out`)
    refuse_existing(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.with_name(f".{out.name}.csirig-draft")
    lock = FileLock(f"{draft}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{out}: another csirig is writing it") from error
    try:
        shutil.rmtree(draft, ignore_errors=True)  # what a killed attempt left
        if (free := shutil.disk_usage(out.parent).free) < least_bytes + SPARE_BYTES:
            needed_gb = (least_bytes + SPARE_BYTES) / 1e9
            raise InputError(f"{out}: needs at least {needed_gb:.2f} GB, and {free / 1e9:.2f} GB are free")
        draft.mkdir()
        yield draft
        refuse_existing(out)
        if out.exists():
            out.rmdir()
        replace(draft, out)
        sync_folder(out.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()
