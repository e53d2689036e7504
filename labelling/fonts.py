"""Fonts for users' names in pictures. matplotlib's own has Greek and Cyrillic, but no Chinese."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager

OWN_FAMILY = "DejaVu Sans"


def families_for(text: str) -> list[str] | None:
    """A `fontfamily` that has all its letters, or None if this computer's fonts lack one."""
    found = [_family_with(letter) for letter in dict.fromkeys(text)]
    return None if None in found else list(dict.fromkeys([OWN_FAMILY, *filter(None, found)]))


@cache
def _family_with(letter: str) -> str | None:
    fonts = font_manager.fontManager.ttflist
    for font in sorted(fonts, key=lambda font: (font.name != OWN_FAMILY, "Sans" not in font.name, font.name)):
        if font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # the list outlives fonts that have been removed
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return None
