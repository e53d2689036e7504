"""Antennas and subcarriers as people list them: `0-15,32` or `0-99:4`."""

import re

from ...common.errors import InputError

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


def parse_subset(text: str | None, count: int, option: str) -> list[int]:
    """Ascending indices below `count`; all of them if there is no text."""
    if text is None:
        return list(range(count))
    chosen: set[int] = set()
    for item in re.split(r"[,;\s]+", re.sub(r"\s*([-:])\s*", r"\1", text).strip(",; \t\n")):
        if not (match := _RANGE.fullmatch(item)) or int(match[2] or match[1]) < int(match[1]):
            raise InputError(
                f"{option}: cannot read {item!r}; write numbers and ranges, as in 0-15,32 or 0-99:4"
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if last >= count:
            raise InputError(f"{option}: {last} is past the last of this dataset, which has 0 to {count - 1}")
        chosen.update(range(first, last + 1, int(match[3] or 1)))
    return sorted(chosen)
