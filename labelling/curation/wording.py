"""Numbers, names and other people's text, put into sentences."""

from collections.abc import Sequence
from typing import Any, cast


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def sentence(text: str) -> str:
    """With a full stop."""
    text = text.strip()
    return text if not text or text[-1] in ".!?" else f"{text}."


def first_sentence(text: str) -> str:
    """Without its full stop. In csirig's messages it names the cause, and the rest gives the fix."""
    return text.partition(". ")[0].rstrip(".")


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
