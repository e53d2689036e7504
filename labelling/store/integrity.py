"""Whether a shard is still the file that was written."""

from pathlib import Path

from ...common.files import sha256_of
from .sample_index import Shard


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
