"""The rig file: what the hardware is and where it stands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..common.arrays import XY
from ..common.settings import LocalPath, Settings, SettingsFile, load_settings
from ..labelling.geometry import AntennaArray, Placement
from ..rig.radio import StationLink
from ..rig.table import TableLink
from ..rig.trackers.tracker import TrackerLink
from ..rig.twin.settings import TwinSettings
from .zones import MAX_ZONES, Zone, check_zones

MAX_TABLES = 32
XYZ = tuple[float, float, float]
BodyName = Annotated[str, Field(min_length=1, max_length=99)]  # as the tracker calls a set of markers


class TableEntry(TableLink, Placement):
    user: int = Field(ge=0)
    # For estimates before any board is connected; a run uses the board's own figures.
    speed_mm_s: float = Field(default=5000 / 60, gt=0)
    acceleration_mm_s2: float = Field(default=500, gt=0)
    speed_deg_s: float = Field(default=30, gt=0)
    acceleration_deg_s2: float = Field(default=100, gt=0)
    keep_out: tuple[Zone, ...] = Field(default=(), max_length=MAX_ZONES)
    way_home_clear: bool = False  # homing can hit nothing, wherever it starts
    body: BodyName | None = None  # on the carriage, if the tracker watches this table

    @model_validator(mode="after")
    def _zones_fit(self) -> Self:
        check_zones(self.keep_out, self.travel_mm, self.arm_mm)
        return self


class TrackerEntry(TrackerLink):
    """From the tracker's frame to the room: stand `up` upright, tilt, turn, and add the origin."""

    accuracy_mm: float = Field(gt=0, le=10_000)  # 95%: how far off it may be, even for a body at rest
    up: Literal["x", "y", "z"] = "z"
    tilt_deg: XY = (0, 0)  # about the room's x, and then its y
    rotation_deg: float = 0
    origin_mm: XYZ = (0, 0, 0)
    residual_mm: float | None = Field(default=None, ge=0)  # RMS of the calibration's fit, if there was one
    keep_frozen: bool = False  # a position that repeats exactly is a body at rest
    walker: BodyName | None = None  # of a walk-through
    latency_s: float | None = Field(default=None, ge=-2, le=2)  # by how much its poses lag; else measured
    latency_error_s: float | None = Field(default=None, gt=0, le=2)  # 95%

    @model_validator(mode="after")
    def _latency_has_an_error(self) -> Self:
        if (self.latency_s is None) != (self.latency_error_s is None):
            raise ValueError("give latency_s with latency_error_s, or leave out both to have it measured")
        return self

    @property
    def off_mm(self) -> float:
        """95%, in the room. A calibration may show that it is worse than was stated."""
        return max(self.accuracy_mm, 2 * (self.residual_mm or 0))


class CarriedUser(Settings):
    """A user that a person or a robot moves, and that the tracker follows."""

    name: str = Field(min_length=1, max_length=64)
    user: int = Field(ge=0)
    body: BodyName
    lever_mm: XYZ = (0, 0, 0)  # from the body's origin to the antenna, along the body's axes


class RigFile(SettingsFile):
    name: str = Field(min_length=1, max_length=100)
    station: StationLink
    array: AntennaArray = Field(default_factory=AntennaArray)
    tables: tuple[TableEntry, ...] = Field(default=(), max_length=MAX_TABLES)
    tracker: TrackerEntry | None = None
    carried: tuple[CarriedUser, ...] = Field(default=(), max_length=MAX_TABLES)  # in place of tables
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

    @model_validator(mode="after")
    def _users_have_a_pose_source(self) -> Self:
        if not self.riders:
            raise ValueError(
                "tables: missing; add [[tables]], or [[carried]] for users that a tracker follows"
            )
        if self.tables and self.carried:
            raise ValueError("give [[tables]] or [[carried]]; one rig cannot have both")
        bodies = self.bodies
        if bodies and not self.tracker:
            raise ValueError(f"tracker: missing; add [tracker], which is to follow {bodies[0]!r}")
        if self.tracker and not bodies:
            raise ValueError(
                "tracker: follows nothing; give it a walker, a table's body, or [[carried]] users"
            )
        if self.tracker and self.tracker.walker and self.carried:
            raise ValueError("tracker.walker: only a walk-through among tables has one; leave it out")
        names, users = ([getattr(each, key) for each in self.carried] for key in ("name", "user"))
        for what, values in ("body", bodies), ("name", names), ("user", users):
            if len(set(values)) < len(values):
                raise ValueError(
                    f"the {what} {max(values, key=values.count)!r} is used twice; give each its own"
                )
        return self

    @property
    def riders(self) -> tuple[TableEntry, ...] | tuple[CarriedUser, ...]:
        """The users that are recorded. A dataset lists a carried one among its tables."""
        return self.tables or self.carried

    @property
    def bodies(self) -> list[str]:
        """All that the tracker follows."""
        named = (*(each.body for each in self.riders), self.tracker.walker if self.tracker else None)
        return [body for body in named if body]

    def require_tables(self) -> None:
        if not self.tables:
            raise self.error("tables", "this needs a table; record carried users with `csirig nomadic`")

    def unknown_table(self, names: Iterable[str]) -> str | None:
        """What to tell someone who gave these names, if one is no table's."""
        known = [table.name for table in self.tables]
        unknown = next((name for name in names if name not in known), None)
        return None if unknown is None else f"no table {unknown!r}; the rig has {', '.join(known) or 'none'}"

    def table_named(self, name: str) -> TableEntry:
        if problem := self.unknown_table([name]):
            raise self.error("tables", problem)
        return next(table for table in self.tables if table.name == name)


def load_rig(name: str | Path) -> RigFile:
    return load_settings(RigFile, name)
