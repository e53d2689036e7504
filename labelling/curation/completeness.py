"""Whether a dataset is whole: undamaged, and with every planned sample."""

from dataclasses import dataclass
from pathlib import Path

from ..records import State
from ..store import layout
from ..store.metadata import Metadata
from ..store.verify import verify
from ..takes import excused, stored_takes
from .summary_text import count_gaps


@dataclass(frozen=True)
class Verdict:
    sound: bool
    complete: bool | None  # None if damage leaves it open
    problems: list[str]
    text: str


def judge_dataset(folder: Path, *, repair: bool = False) -> Verdict:
    if repair:
        from ..store.writer import Store

        Store.open_existing(folder).close()
    if problems := verify(folder):
        lines = [f"{folder} is NOT sound:", *(f"  {problem.rstrip('.')}." for problem in problems)]
        return Verdict(False, None, problems, "\n".join(lines))
    if not (folder / layout.DATABASE).exists():
        return Verdict(True, True, [], f"{folder} is whole: every file matches {layout.CHECKSUMS}.")
    return _completeness(Metadata(folder))


def _completeness(metadata: Metadata) -> Verdict:
    """From counts alone, which keeps memory flat."""
    folder, tables, counts = metadata.folder, metadata.setup.tables, metadata.counts()[State.CONFIRMED]
    takes = stored_takes(metadata)
    gaps = [excused(takes, table.name) for table in tables]
    lacking = [
        f"{table.name} lacks {table.planned - count:,}"
        for table, count in zip(tables, (counts + gaps).tolist(), strict=True)
        if count < table.planned
    ]
    if not lacking:
        held = f"{counts.sum():,} samples" + (f" and {count_gaps(sum(gaps))}" if any(gaps) else "")
        return Verdict(True, True, [], f"{folder} is whole: {held}, every file sound.")
    planned = sum(table.planned for table in tables)
    text = (
        f"{folder} is sound, but NOT complete: {counts.sum():,} of {planned:,} samples "
        f"({', '.join(lacking)}).\nThe command that recorded it takes the rest."
    )
    return Verdict(True, False, [], text)
