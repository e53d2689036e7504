"""Whether a shard is still the file that was written."""

from pathlib import Path

from ...common.files import sha256_of
from .metadata import Metadata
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
