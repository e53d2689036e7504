"""The campaign file: which points to measure, and how."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...common.settings import LocalPath, Settings, SettingsFile, beside_file, load_settings
from ..zones import MAX_ZONES, Area, Zone

DEFAULT_SLIP_MM = 0.5
MOST_SLIP_MM = 100


class KeepOut(Zone):
    tables: tuple[str, ...] = ()  # all, if empty


class Grid(Settings):
    step_mm: float = Field(default=5, ge=0.1)
    area_mm: Area | None = None  # each table's whole travel, if absent
    table_areas_mm: dict[str, Area] = {}
    order: Literal["coarse-to-fine", "serpentine"] = "coarse-to-fine"
    points: LocalPath | None = None  # a CSV, in place of a grid
    keep_out: tuple[KeepOut, ...] = Field(default=(), max_length=MAX_ZONES)
    until_db: float | None = Field(default=None, ge=-60, le=-10)  # the channel map's error at which to end

    @model_validator(mode="after")
    def _grid_or_list(self) -> Self:
        if self.points and (self.area_mm or self.table_areas_mm):
            raise ValueError("give either points or an area, not both")
        if self.until_db is not None and (self.points or self.order == "serpentine"):
            raise ValueError(
                'until_db chooses the rows itself, so it goes with neither points nor "serpentine"'
            )
        return self


class Motion(Settings):
    mode: Literal["step", "fly"] = "step"
    settle_s: float = Field(default=0.1, ge=0, le=30)
    tolerance_mm: float = Field(default=0.3, ge=0.1, le=100)  # the most that flying may add to an uncertainty
    off_grid_mm: float | None = Field(default=None, ge=0.01, le=100)  # a flown sample's from its point


class Validation(Settings):
    model: str = "auto"  # "auto", "none", or a model's path

    @field_validator("model")
    @classmethod
    def _word_or_path(cls, model: str, info: ValidationInfo) -> str:
        word = model.strip().lower()
        return word if word in ("auto", "none") else str(beside_file(Path(model), info))


class Checks(Settings):
    slip_mm: float | Literal["unchecked"] = DEFAULT_SLIP_MM  # the smallest slip that must be caught
    warm_up_s: float = Field(default=900, ge=0)  # the longest wait for the radio's drift to slow down
    recovery_s: float = Field(default=90, ge=0)  # the longest wait for a port, the station or a user
    disturbance_s: float = Field(default=300, ge=0)  # a change that outlasts this pauses the run
    pause_s: float = Field(default=8 * 3600, ge=0)  # such a pause ends the run after this long

    @field_validator("slip_mm", mode="plain")
    @classmethod
    def _millimetres_or_unchecked(cls, given: object) -> float | Literal["unchecked"]:
        if isinstance(given, str) and given.strip().lower() == "unchecked":
            return "unchecked"
        with suppress(ValueError):
            if 0.05 <= (slip_mm := float(str(given))) <= MOST_SLIP_MM:
                return slip_mm
        raise ValueError(f'is {given!r}; give a number from 0.05 to {MOST_SLIP_MM}, or "unchecked"')

    @property
    def unchecked(self) -> bool:
        return self.slip_mm == "unchecked"

    @property
    def limit_mm(self) -> float:
        """A run that asks for no evidence still mends a slip of this size if it sees one."""
        return DEFAULT_SLIP_MM if self.slip_mm == "unchecked" else self.slip_mm


class CampaignFile(SettingsFile):
    name: str = Field(min_length=1, max_length=100)
    grid: Grid = Field(default_factory=Grid)
    motion: Motion = Field(default_factory=Motion)
    scene: dict[str, Any] = {}
    validation: Validation = Field(default_factory=Validation)
    checks: Checks = Field(default_factory=Checks)


def load_campaign(name: str | Path) -> CampaignFile:
    return load_settings(CampaignFile, name)
