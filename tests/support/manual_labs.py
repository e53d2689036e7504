"""The labs of docs/small-labs.md, as the page gives them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[2] / "docs" / "small-labs.md"


class SmallLab(NamedTuple):
    rig: str  # the shipped files' names
    campaign: str
    commands: list[list[str]]  # the arguments of each `csirig`


def _labs():
    for section in PAGE.read_text(encoding="utf-8").split("\n## "):
        if block := re.search(r"```sh\n(.*?)```", section, re.DOTALL):
            names = re.search(r"shipped\s+files\s+are\s+`(\S+)`\s+and\s+`(\S+)`", section).groups()
            yield SmallLab(*names, [shlex.split(line)[1:] for line in block[1].splitlines()])


LABS = list(_labs())
