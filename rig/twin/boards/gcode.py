"""The part of GRBL's G-code that a table without a tool can use, with GRBL's error codes."""

import re
from dataclasses import dataclass

_WORD = re.compile(r"([A-Z])([-+]?(?:\d+\.?\d*|\.\d+))?|.", re.DOTALL)
_GROUPS = {
    "motion": (0, 1),
    "system": (54,),
    "plane": (17, 18, 19),
    "units": (21, 20),
    "distance": (90, 91),
    "feed_mode": (94,),
    "once": (4, 10, 53, 92),
}
_GROUP_OF = {float(code): group for group, codes in _GROUPS.items() for code in codes}
_TAKES_AXES = (0, 1, 10, 92)
START_MODES = {group: codes[0] for group, codes in _GROUPS.items() if group != "once"}


class RefusedError(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


@dataclass
class Block:
    codes: dict[str, int]  # by modal group
    words: dict[str, float]


def parse_block(line: str, axes: str) -> Block:
    """`line` is in upper case, without spaces and comments. `axes` are the build's letters."""
    codes: dict[str, int] = {}
    words: dict[str, float] = {}
    for letter, number in _WORD.findall(line):
        if not letter:
            raise RefusedError(1)
        if not number:
            raise RefusedError(2)
        value = float(number)
        if letter == "G" and value in _GROUP_OF:
            if value in _TAKES_AXES and any(code in _TAKES_AXES for code in codes.values()):
                raise RefusedError(24)
            if _GROUP_OF[value] in codes:
                raise RefusedError(21)
            codes[_GROUP_OF[value]] = int(value)
        elif letter not in "FLP" + axes:
            raise RefusedError(20)
        elif letter in words:
            raise RefusedError(25)
        elif letter in "FP" and value < 0:
            raise RefusedError(4)
        else:
            words[letter] = value
    needed = {4: "P", 10: "LP"}.get(codes.get("once", 0), "")
    if any(letter not in words for letter in needed):
        raise RefusedError(28)
    if any(letter in words and letter not in needed for letter in "LP"):
        raise RefusedError(36)
    return Block(codes, words)
