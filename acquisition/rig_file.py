"""The rig file: what the hardware is and where it stands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ..common.arrays import XY
from ..common.settings import LocalPath, Settings, SettingsFile, load_settings
from ..labelling.geometry import AntennaArray, Placement
from ..rig.radio import StationLink
from ..rig.table import TableLink
from ..rig.twin.settings import TwinSettings

MAX_TABLES = 32
MAX_ZONES = 50


def _ordered(area: tuple[XY, XY]) -> tuple[XY, XY]:
    if area[0][0] > area[1][0] or area[0][1] > area[1][1]:
        raise ValueError("write [[x_min, y_min], [x_max, y_max]]")
    return area


Area = Annotated[tuple[XY, XY], AfterValidator(_ordered)]


class Zone(Settings):
    """A keep-out zone: a rectangle that the carriage never enters."""

    area_mm: Area  # table coordinates, edges included


class TableEntry(TableLink, Placement):
    user: int = Field(ge=0)
    # For estimates before any board is connected; a run uses the board's own figures.
    speed_mm_s: float = Field(default=5000 / 60, gt=0)
    acceleration_mm_s2: float = Field(default=500, gt=0)
    keep_out: tuple[Zone, ...] = Field(default=(), max_length=MAX_ZONES)
    way_home_clear: bool = False  # homing can hit nothing, wherever it starts

    @model_validator(mode="after")
    def _zones_fit(self) -> Self:
        for index, zone in enumerate(self.keep_out):
            low, high = zone.area_mm
            if any(a > travel or b < 0 for a, b, travel in zip(low, high, self.travel_mm, strict=True)):
                raise ValueError(
                    f"keep_out[{index}] lies outside travel_mm, so it protects nothing; give it in the "
                    "table's coordinates, not the room's"
                )
            if max(low) <= 0:
                raise ValueError(f"keep_out[{index}] covers (0, 0), where homing ends; keep that corner free")
        return self


class RigFile(SettingsFile):
    name: str = Field(min_length=1, max_length=100)
    station: StationLink
    array: AntennaArray = Field(default_factory=AntennaArray)
    tables: tuple[TableEntry, ...] = Field(min_length=1, max_length=MAX_TABLES)
    hooks: LocalPath | None = None  # a Python file of the lab's own
    twin: TwinSettings | None = None  # if present, csirig starts a twin in place of the hardware

    @model_validator(mode="after")
    def _tables_are_distinct(self) -> Self:
        for key in ("name", "user") if self.twin else ("name", "user", "port"):
            values = [getattr(table, key) for table in self.tables]
            for index, value in enumerate(values):
                if value == "":
                    raise ValueError(f"tables[{index}].{key}: missing; `csirig init` lists the serial ports")
                if value in values[:index]:
                    raise ValueError(
                        f"tables[{index}].{key}: {value!r} is used twice; each table needs its own"
                    )
        return self

    def unknown_table(self, names: Iterable[str]) -> str | None:
        """What to tell someone who gave these names, if one is no table's."""
        known = [table.name for table in self.tables]
        unknown = next((name for name in names if name not in known), None)
        return None if unknown is None else f"no table {unknown!r}; the rig has {', '.join(known)}"

    def table_named(self, name: str) -> TableEntry:
        if problem := self.unknown_table([name]):
            raise self.error("tables", problem)
        return next(table for table in self.tables if table.name == name)


def load_rig(name: str | Path) -> RigFile:
    return load_settings(RigFile, name)
