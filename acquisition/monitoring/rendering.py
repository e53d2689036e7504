"""The templates that the page and the report share. Everything put into them is escaped."""

import re
from datetime import datetime
from typing import Any, cast

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...labelling.curation.wording import in_words, millimetres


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


def _shortened(name: str, letters: int = 24) -> str:
    """In the middle, as long names tend to differ at their ends."""
    kept = (letters - 1) // 2
    return name if len(name) <= letters else f"{name[:kept]}\u2026{name[kept + 1 - letters :]}"


def _with_code(text: str) -> Markup:
    """Commands stand between backticks."""
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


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
    short=_shortened,
    code=_with_code,
    in_words=in_words,
)


def render(template: str, **values: Any) -> str:
    return templates.get_template(template).render(values)


def panel(name: str, *values: Any) -> str:
    """One macro of panels.html."""
    return getattr(templates.get_template("panels.html").module, name)(*values)
