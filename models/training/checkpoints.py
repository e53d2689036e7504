"""A training's state in a file beside the model, which only the same training takes up again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.arrays import Array
from ...common.errors import InputError
from ..core.card import numbered
from ..core.model_file import read_arrays, write_arrays


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    training: dict[str, str]  # all that decides the result, by a name to show

    def read(self) -> tuple[dict[str, Any], list[Array], list[Array]] | None:
        """How far it was, the weights with the optimiser's state, and the best weights."""
        if not self.path.exists():
            return None
        try:
            header, arrays = read_arrays(self.path)
        except InputError as error:
            raise InputError(f"{self.path}: a damaged checkpoint; delete it to start again") from error
        earlier = header.get("training", {})
        if differing := [name for name, value in self.training.items() if earlier.get(name) != value]:
            raise InputError(
                f"{self.path}: an unfinished training that differs in its {', '.join(differing)}. "
                "Repeat its command to finish it, or delete this file to start anew"
            )
        state, best = (
            [arrays[key] for key in arrays if key.startswith(name)] for name in ("state/", "best/")
        )
        return header["loop"], state, best

    def write(self, loop: dict[str, Any], state: list[Array], best: list[Array]) -> None:
        header = json.dumps({"training": self.training, "loop": loop})
        write_arrays(self.path, header, numbered("state", state) | numbered("best", best))
