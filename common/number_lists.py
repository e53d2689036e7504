"""Lists of numbers as people type them, such as `0-7,16`."""

import re

from .errors import InputError

MAX_NUMBERS = 10_000_000
_ITEM = re.compile(
    r"(?P<first>[0-9]{1,18})(?:-(?P<last>[0-9]{1,18}))?(?::(?P<step>[0-9]{1,18}))?|:(?P<every>[0-9]{1,18})"
)


def parse_ranges(option: str, text: str, count: int | None = None) -> list[range]:
    """One range for each item: `5`, `0-7`, `0-15:2` (every second), or `:4` (every fourth of `count`).

    With `count`, the numbers must be below it.
    """
    typed = re.sub(r" ?(?:-|\u2013|\.\.) ?", "-", " ".join(text.split())).strip("[]()")
    ranges: list[range] = []
    for item in filter(None, re.split(r"[,; ]", typed)):
        found = _ITEM.fullmatch(item)
        if found and found["every"] and count is not None:
            first, last, step = 0, count - 1, int(found["every"])
        elif found and found["first"]:
            first, last = int(found["first"]), int(found["last"] or found["first"])
            step = int(found["step"] or 1)
        else:
            first, last, step = 0, 0, 0
        if not step or last < first:
            raise InputError(f"{option}: write it like 0-7,16,24, not {item[:40]!r}")
        if count is not None and last >= count:
            raise InputError(f"{option}: there is no {last}; the numbers run from 0 to {count - 1}")
        ranges.append(range(first, last + 1, step))
    return ranges


def parse_numbers(option: str, text: str, count: int | None = None) -> list[int]:
    """The numbers of `parse_ranges`, each once, in the order typed."""
    ranges = parse_ranges(option, text, count)
    if sum(map(len, ranges)) > MAX_NUMBERS:
        raise InputError(f"{option}: lists more than the limit of {MAX_NUMBERS:,} numbers")
    return list(dict.fromkeys(number for numbers in ranges for number in numbers))


def parse_clock_groups(text: str, antennas: int) -> tuple[tuple[int, ...], ...]:
    """`one`, `each`, or lists such as `0-3/4-7` and `[[0, 1], [2, 3]]`."""
    word = text.strip().lower()
    if word in ("one", "each"):
        return (tuple(range(antennas)),) if word == "one" else tuple((n,) for n in range(antennas))
    lists = (parse_numbers("--clock-groups", part, antennas) for part in re.split(r"[/;|\[\]]", word))
    groups = tuple(tuple(sorted(group)) for group in lists if group)
    if sorted(n for group in groups for n in group) != list(range(antennas)):
        raise InputError(
            f"--clock-groups: put each of the antennas 0 to {antennas - 1} in exactly one group, as in "
            "0-3/4-7; or write one or each"
        )
    return groups


def show_numbers(numbers: list[int] | tuple[int, ...]) -> str:
    """As `parse_numbers` reads them."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
