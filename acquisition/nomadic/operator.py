"""The person who walks. They are away from the keyboard, so a take starts and ends with a bell."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.records import Scenario, Setup
from ...labelling.walker.sight_lines import places_along
from ..engine.run import Run

MAP_ROWS, MAP_COLUMNS = 15, 60


@dataclass(frozen=True)
class Operator:
    say: Callable[[str], None] = lambda text: None
    ring: Callable[[], None] = lambda: None
    read_key: Callable[[float], str | None] | None = None  # waits so many seconds; None without a terminal

    def forget_keys(self) -> None:
        """Those typed ahead are no answer and no mark."""
        if self.read_key:
            self.read_key(0)

    def ask(self, run: Run, question: str, keys: str = "") -> str | None:
        """Waits for one of `keys`, or for any. None if there is nobody to ask."""
        if not self.read_key:
            return None
        self.forget_keys()
        self.say(question)
        with run.watch.phase("waiting for the operator"):
            while not (key := self.read_key(0.2)) or (keys and key not in list(keys)):
                run.checkpoint()
        return key

    def count_down(self, run: Run, seconds: int, what: str) -> None:
        with run.watch.phase("counting down"):
            for left_s in range(seconds, 0, -1):
                self.say(f"{what} in {left_s}")
                self.ring()
                run.watch.sleep(1)


def sketch(setup: Setup, scenario: Scenario, users_mm: Array, *, carried: bool = False) -> str:
    """The room from above, as text."""
    outlines = [np.array([*each.outline_mm, each.outline_mm[0]]) for each in setup.tables if each.outline_mm]
    path_mm = np.array(scenario.path_mm).reshape(-1, 2)
    layers = [
        *((".", places_along(outline)) for outline in outlines),
        ("v", setup.antenna_positions_mm[:, :2]),
        ("*", places_along(path_mm) if len(path_mm) else path_mm),
        ("S", path_mm[:1]),
        ("o", users_mm[:, :2]),
    ]
    paths_mm = [np.reshape(each.path_mm, (-1, 2)) for each in setup.scenarios]  # so that all have one scale
    everything_mm = np.vstack([*paths_mm, *(points for _, points in layers)])
    low_mm, span_mm = everything_mm.min(0), np.ptp(everything_mm, axis=0)
    row_mm = max(2 * span_mm[0] / MAP_COLUMNS, span_mm[1] / MAP_ROWS, 1)
    cell_mm = np.array([row_mm / 2, row_mm])  # letters are tall
    cells = np.full((MAP_ROWS + 1, MAP_COLUMNS + 1), " ")
    for letter, points_mm in layers:
        columns, rows = np.rint((points_mm - low_mm) / cell_mm).astype(int).T
        cells[MAP_ROWS - rows, columns] = letter
    picture = "\n".join(f"  {''.join(row)}".rstrip() for row in cells).lstrip("\n")
    pathless = "Carry the users wherever samples are wanted." if carried else "Nobody moves."
    key = "Walk back and forth along *, from S." if scenario.path_mm else pathless
    return f"{picture}\n  v antennas, o users. {key}"
