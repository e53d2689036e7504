"""Numbers, names and other people's text, put into sentences."""

import re
from collections.abc import Sequence
from typing import Any, cast

MOST_NAMES = 4
MOST_ANTENNAS = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def some_of(names: Sequence[str], most: int = MOST_NAMES) -> str:
    """As in "a, b, c and 9 more"."""
    return listed(names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"])


def on_antennas(numbers: Sequence[int]) -> str:
    """As in " (antennas 5 and 9)", to follow a flag. Empty if there are none."""
    named = some_of([str(number) for number in numbers], MOST_ANTENNAS)
    return f" (antenna{'s' * (len(numbers) > 1)} {named})" if numbers else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def in_text(title: str) -> str:
    return title[:1].lower() + title[1:]


def sentence(text: str) -> str:
    """With a full stop."""
    text = text.strip()
    return text if not text or text[-1] in ".!?" else f"{text}."


def first_sentence(text: str) -> str:
    """Without its full stop. In csirig's messages it names the cause, and the rest gives the fix."""
    return text.partition(". ")[0].rstrip(".")


def table_named_once(message: str) -> str:
    """For "table t2 is lost: table t2: ...", as a driver's error begins with its table's name."""
    return re.sub(r"^(table .+)( is [a-z ]+: )\1: ", r"\1\2", message)


def millimetres(length_mm: float) -> str:
    return f"{length_mm:.{2 if length_mm < 1 else 1}f} mm" if length_mm >= 0.005 else "under 0.01 mm"


def in_words(value: Any, *, inner: bool = False) -> str:
    """A value of a TOML file as people write it: no quotes, and brackets only where they group."""
    if isinstance(value, dict):
        parts = [f"{key}: {in_words(item, inner=True)}" for key, item in cast(dict[str, Any], value).items()]
    elif isinstance(value, list):
        parts = [in_words(item, inner=True) for item in cast(list[Any], value)]
    else:
        return str(value).lower() if isinstance(value, bool) else str(value)
    return f"({', '.join(parts)})" if inner else ", ".join(parts)


def printable(line: str) -> str:
    """Names and reasons are users' text: none of it may steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in line).rstrip()
