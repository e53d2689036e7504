"""A lab's own code, called at fixed moments of a run."""

import runpy
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ...common.errors import CsirigError, InputError

MOMENTS = ("on_start", "after_move", "side_channels", "on_pause", "on_resume", "on_failure", "on_complete")


class HookError(CsirigError):
    """The lab's code raised."""


class Hooks:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        try:
            names = runpy.run_path(str(path)) if path else {}
        except Exception as error:
            raise InputError(f"{path}: the rig file's hooks cannot be loaded: {error!r}") from error
        for name, value in names.items():
            # A misspelt on_failure would leave the transmitters on.
            if (
                callable(value)
                and name not in MOMENTS
                and (meant := get_close_matches(name, MOMENTS, 1, 0.8))
            ):
                raise InputError(f"{path}: {name} is no hook; the nearest is {meant[0]}")
        self._functions: dict[str, Callable[..., Any]] = {
            name: names[name] for name in MOMENTS if name in names
        }

    def has(self, moment: str) -> bool:
        return moment in self._functions

    def call(self, moment: str, *arguments: object) -> Any:
        try:
            return self._functions[moment](*arguments) if self.has(moment) else None
        except Exception as error:
            raise HookError(f"{self._path}: {moment} failed: {error!r}") from error
