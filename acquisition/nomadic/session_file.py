"""The session file: where the users stand, how often they are measured, and who walks where."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...common.arrays import Place
from ...common.settings import Settings, SettingsFile, find_file, load_settings, read_text
from ...common.spreadsheet import METRES_BELOW
from ...labelling.records import Scenario
from ...labelling.takes import MAX_SLOTS
from ..planning.campaign_file import CampaignFile, Checks
from ..zones import Area, as_list

Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^\P{Cc}*$")]
Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]


class ScenarioEntry(Settings):
    name: Name
    path_mm: tuple[tuple[Coordinate, Coordinate], ...] = Field(default=(), max_length=1000)  # in the room

    @model_validator(mode="after")
    def _is_in_mm(self) -> Self:
        if len(self.path_mm) > 1 and max(abs(mm) for corner in self.path_mm for mm in corner) < METRES_BELOW:
            raise ValueError("path_mm looks like metres; give millimetres")
        return self


class SessionFile(SettingsFile):
    name: Name
    interval_s: float = Field(default=0.5, ge=0.001)
    duration_s: float = Field(default=120, gt=0, le=1e7)
    countdown_s: int = Field(default=5, ge=0, le=600)
    settle_s: float = Field(default=0.1, ge=0, le=30)
    positions_mm: dict[str, Annotated[Place, BeforeValidator(as_list)]] = {}  # by table; else its centre
    angles_deg: dict[str, float] = {}  # by turntable; else the middle of its travel
    area_mm: Area | None = None  # in the room: what carried users are to cover
    scenarios: tuple[ScenarioEntry, ...] = Field(
        default=(ScenarioEntry(name="reference"),), min_length=1, max_length=200
    )
    scene: dict[str, Any] = {}
    checks: Checks = Field(default_factory=Checks)

    @property
    def slots(self) -> int:
        return int(self.duration_s / self.interval_s + 1e-6)

    @property
    def paths(self) -> tuple[Scenario, ...]:
        return tuple(Scenario(entry.name, entry.path_mm) for entry in self.scenarios)

    @property
    def take_s(self) -> float:
        return self.countdown_s + self.duration_s

    @model_validator(mode="after")
    def _is_recordable(self) -> Self:
        if not 1 <= self.slots <= MAX_SLOTS:
            raise ValueError(
                f"duration_s / interval_s gives {self.slots:,} slots; make it 1 to {MAX_SLOTS:,}"
            )
        if self.area_mm and min(high - low for low, high in zip(*self.area_mm, strict=True)) < METRES_BELOW:
            raise ValueError("area_mm is tiny, or looks like metres; give millimetres")
        names = [scenario.name.casefold() for scenario in self.scenarios]
        if len(set(names)) < len(names):
            raise ValueError(f"scenarios: two are named {max(names, key=names.count)!r}; rename one")
        return self


def is_session(name: str | Path) -> bool:
    """Whether a file has a key that only sessions have. Loading it says what else is wrong with it."""
    with suppress(tomllib.TOMLDecodeError):
        keys = {key.lower() for key in tomllib.loads(read_text(find_file(name)))}
        return bool(
            keys & (SessionFile.model_fields.keys() - CampaignFile.model_fields.keys()) and "grid" not in keys
        )
    return False


def load_session(name: str | Path) -> SessionFile:
    return load_settings(SessionFile, name)
