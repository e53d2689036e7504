"""The campaign file: which points to measure, and how."""

import math
import reprlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...common.arrays import Place
from ...common.settings import LocalPath, Settings, SettingsFile, beside_file, load_settings
from ..zones import MAX_ZONES, Box, Zone, as_list

DEFAULT_SLIP_MM = 0.5
MOST_SLIP_MM = 100
LEAST_STEP_MM = 0.1
MAX_PLANES = 1000
MAX_REPEATS = 1000


class KeepOut(Zone):
    tables: tuple[str, ...] = ()  # all, if empty


class Grid(Settings):
    step_mm: float | Place = 5  # for all linear axes, or for each
    area_mm: Box | None = None  # each table's whole travel, if absent
    table_areas_mm: dict[str, Box] = {}
    z_mm: Place = Field(default=(), max_length=MAX_PLANES)  # a gantry's planes, in place of steps along z
    range_deg: tuple[float, float] | None = None  # a turntable's travel, if absent, but less than a turn
    step_deg: float | None = Field(default=None, ge=0.01)
    repeats: int = Field(default=1, ge=1, le=MAX_REPEATS)  # samples at each point
    order: Literal["coarse-to-fine", "serpentine"] = "coarse-to-fine"
    points: LocalPath | None = None  # a CSV, in place of a grid
    keep_out: tuple[KeepOut, ...] = Field(default=(), max_length=MAX_ZONES)
    until_db: float | None = Field(default=None, ge=-60, le=-10)  # the channel map's error at which to end

    @field_validator("step_mm", mode="before")
    @classmethod
    def _one_or_one_for_each_axis(cls, given: object) -> float | Place:
        with suppress(ValueError):
            steps_mm = [float(str(step)) for step in as_list(given)]
            if 1 <= len(steps_mm) <= 3 and all(LEAST_STEP_MM <= step < math.inf for step in steps_mm):
                return tuple(steps_mm) if len(steps_mm) > 1 else steps_mm[0]
        raise ValueError(
            f"is {reprlib.repr(given)}; write a plain number from {LEAST_STEP_MM} up, or one for each axis"
        )

    @field_validator("z_mm", mode="before")
    @classmethod
    def _one_plane_or_several(cls, given: object) -> object:
        return as_list(given)

    @field_validator("z_mm")
    @classmethod
    def _each_plane_once(cls, z_mm: Place) -> Place:
        if len(set(z_mm)) < len(z_mm):
            raise ValueError("lists a plane twice; for more samples at each point, give repeats")
        return tuple(sorted(z_mm))

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.points and (self.area_mm or self.table_areas_mm):
            raise ValueError("give either points or an area, not both")
        if self.points and (self.z_mm or self.range_deg or self.step_deg):
            raise ValueError("with points, heights and angles go in the list's columns z_mm and angle_deg")
        if self.range_deg and self.range_deg[0] > self.range_deg[1]:
            raise ValueError("range_deg: write [lowest, highest]")
        if self.until_db is not None and (self.points or self.order == "serpentine"):
            raise ValueError(
                'until_db chooses the rows itself, so it goes with neither points nor "serpentine"'
            )
        if self.until_db is not None and self.repeats > 1:
            raise ValueError("until_db takes one sample at each point; leave out repeats")
        return self

    @property
    def steps_mm(self) -> Place:
        """Along x, y and z."""
        given = self.step_mm if isinstance(self.step_mm, tuple) else (self.step_mm,)
        return (*given, given[-1], given[-1])[:3]

    def identity(self) -> dict[str, Any]:
        """The keys that name a difference between two plans. Those of other axes than x and y, if given."""
        unused = {"step_mm", "order"} if self.points else set[str]()
        unused |= {"z_mm", "range_deg", "step_deg", "repeats"} - set(self.model_dump(exclude_defaults=True))
        keys = self.model_dump(mode="json", exclude={"points", "until_db", *unused})
        return keys if self.until_db is None else keys | {"until_db": "given"}  # its value may change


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
