"""What `csirig verify` says: whether every file is sound, and then the dataset's judgement."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..store import layout
from ..store.verify import verify
from .judgement import judge
from .summary_text import describe_judgement
from .wording import printable, sentence


@dataclass(frozen=True)
class Verification:
    sound: bool
    complete: bool | None  # None if damage leaves it open
    problems: list[str]  # with its files
    text: str
    judgement: dict[str, Any] | None = None  # None if it is damaged, or in another project's format


def verify_dataset(folder: Path, *, repair: bool = False) -> Verification:
    if repair:
        from ..store.writer import Store

        Store.open_existing(folder).close()
    if problems := verify(folder):
        lines = [f"{folder} is NOT sound:", *(f"  {sentence(problem)}" for problem in problems)]
        return Verification(False, None, problems, "\n".join(map(printable, lines)))
    matches = f"every file matches {layout.CHECKSUMS}"
    if (folder / layout.DATABASE).exists():
        judgements, matches = [judge(folder, damage=())], "every file sound"
    else:
        judgements = [judge(manifest) for manifest in sorted(folder.glob(f"*{layout.MANIFEST}"))]
    if not judgements:
        return Verification(True, True, [], f"{folder} is whole: {matches}.")
    worst = min(judgements, key=lambda judgement: judgement.complete)
    if worst.complete:
        samples = sum(judgement.counts.recorded for judgement in judgements)
        headline = f"{folder} is whole: {samples:,} samples, {matches}."
    else:
        held = f"{worst.counts.recorded:,} of {worst.counts.planned:,} samples"
        headline = f"{folder} is sound, but NOT complete: {held}."
    text = "\n".join([headline, *describe_judgement(worst.as_json())])
    return Verification(True, worst.complete, [], text, worst.as_json())
