"""The templates that the page and the report share. Everything put into them is escaped."""

import re
import shlex
from datetime import datetime
from typing import Any, cast

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from ...labelling.curation.wording import capitalised, counted, in_words, millimetres, on_antennas


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def percent(part: float, whole: float) -> str:
    """Rounded down, so that only a whole job shows 100%."""
    return "100%" if part >= whole else f"{int(1000 * part / whole) / 10}%"


def _count(number: int) -> str:
    return f"{number:,}"


def _millimetres(length_mm: float | None) -> str:
    return "\u2013" if length_mm is None else millimetres(length_mm)


def shortened(name: str, letters: int = 24) -> str:
    """In the middle, as long names tend to differ at their ends. A Chinese character counts as two."""
    if cell_len(name) <= letters:
        return name
    start = set_cell_size(name, (letters - 1) // 2).rstrip()
    end = set_cell_size(name[::-1], letters - 1 - cell_len(start)).rstrip()[::-1]
    return f"{start}\u2026{end}"


def _with_code(text: str) -> Markup:
    """Commands stand between backticks. One that ends its text, after a colon, gets a line of its own."""
    parts = re.split(r"`([^`]+)`", text)
    last_stands_alone = len(parts) > 1 and not parts[-1] and parts[-3].endswith(": ")
    return Markup().join(
        _code(part, alone=last_stands_alone and n == len(parts) - 2) if n % 2 else part
        for n, part in enumerate(parts)
    )


def _code(command: str, *, alone: bool) -> Markup:
    """Options are marked, so that no line breaks within their hyphens."""
    words = (Markup("<kbd>%s</kbd>") % word if word.startswith("--") else word for word in command.split(" "))
    return Markup('<code class="command">%s</code>' if alone else "<code>%s</code>") % Markup(" ").join(words)


def _shell_word(value: object) -> str:
    return shlex.quote(str(value))


def _stamp(time_ns: int, spelling: str = "%a %d %b %H:%M") -> str:
    return datetime.fromtimestamp(time_ns / 1e9).astimezone().strftime(spelling)


templates = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
cast(dict[str, Any], templates.filters).update(
    duration=duration,
    percent=percent,
    n=_count,
    mm=_millimetres,
    stamp=_stamp,
    short=shortened,
    shell=_shell_word,
    counted=counted,
    capitalised=capitalised,
    on_antennas=on_antennas,
    code=_with_code,
    in_words=in_words,
)


def render(template: str, **values: Any) -> str:
    return templates.get_template(template).render(values)


def panel(name: str, *values: Any) -> str:
    """One macro of panels.html."""
    return getattr(templates.get_template("panels.html").module, name)(*values)
