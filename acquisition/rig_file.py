"""The rig file: what the hardware is and where it stands."""

import math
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
from .station_entry import MAX_STATIONS, StationEntry, as_one_station
from .zones import MAX_ZONES, Zone

MAX_TABLES = 32
XYZ = tuple[float, float, float]
Offset = Annotated[float, Field(ge=-10_000, le=10_000)]
BodyName = Annotated[str, Field(min_length=1, max_length=99)]  # as the tracker calls a set of markers


class Facing(Settings):
    """How an antenna is mounted. Its own frame has x where it faces, y to its left and z up."""

    facing_deg: float | None = Field(default=None, ge=-360, le=360)  # counter-clockwise from x
    tilt_deg: float = Field(default=0, ge=-90, le=90)  # upwards
    roll_deg: float = Field(default=0, ge=-360, le=360)  # clockwise, seen from behind

    @model_validator(mode="after")
    def _faces_some_way(self) -> Self:
        if self.facing_deg is None and (self.tilt_deg or self.roll_deg):
            raise ValueError("tilt_deg and roll_deg need facing_deg; give that too, even if it is 0")
        return self


class TableEntry(TableLink, Placement, Facing):
    user: int = Field(ge=0)
    carries: Literal["user", "station"] = "user"
    user_at_mm: XYZ | None = None  # in the room, if it carries the station
    # For estimates before any board is connected; a run uses the board's own figures.
    speed_mm_s: float = Field(default=5000 / 60, gt=0)
    acceleration_mm_s2: float = Field(default=500, gt=0)
    z_speed_mm_s: float | None = Field(default=None, gt=0)  # if z is slower
    z_acceleration_mm_s2: float | None = Field(default=None, gt=0)
    speed_deg_s: float = Field(default=30, gt=0)
    acceleration_deg_s2: float = Field(default=100, gt=0)
    keep_out: tuple[Zone, ...] = Field(default=(), max_length=MAX_ZONES)
    way_home_clear: bool = False  # homing can hit nothing, wherever it starts
    body: BodyName | None = None  # on the carriage, if the tracker watches this table


class UserEntry(Facing):
    """A further user on a table's carriage, or one that stands still."""

    name: str = Field(min_length=1, max_length=64)
    user: int = Field(ge=0)
    on: str | None = None  # a table's name
    offset_mm: tuple[Offset, Offset, Offset] | None = None  # along the carriage's x, to its left, and up
    position_mm: XYZ | None = None  # in the room
    survey_accuracy_mm: float | None = Field(default=None, ge=0)  # of either

    @model_validator(mode="after")
    def _rides_or_stands(self) -> Self:
        given = self.on is not None, self.offset_mm is not None, self.position_mm is None
        if any(given) != all(given):
            raise ValueError(
                'give on = "TABLE" with offset_mm for a user on a carriage, or position_mm alone for one '
                "that stands still"
            )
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
    station: StationLink = Field(default_factory=StationLink.model_construct)
    array: AntennaArray = Field(default_factory=AntennaArray)
    stations: tuple[StationEntry, ...] = Field(default=(), max_length=MAX_STATIONS)  # in place of those two
    tables: tuple[TableEntry, ...] = Field(default=(), max_length=MAX_TABLES)
    users: tuple[UserEntry, ...] = Field(default=(), max_length=MAX_TABLES)  # beside each table's own
    tracker: TrackerEntry | None = None
    carried: tuple[CarriedUser, ...] = Field(default=(), max_length=MAX_TABLES)  # in place of tables
    hooks: LocalPath | None = None  # a Python file of the lab's own
    twin: TwinSettings | None = None  # if present, csirig starts a twin in place of the hardware

    @model_validator(mode="after")
    def _has_a_station(self) -> Self:
        if self.stations:  # the keys stay unset, so that the rig is written out as it was given
            vars(self).update(as_one_station(self.stations, self.model_fields_set, bool(self.twin)))
        elif "station" not in self.model_fields_set:
            raise ValueError("station: missing; add it")
        return self

    @property
    def each_station(self) -> list[Self]:
        """For each station, this rig as if it had no other."""
        alone = [{"station": each, "array": each.array, "stations": ()} for each in self.stations]
        return [self.model_copy(update=keys) for keys in alone] or [self]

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
        if not self.leaders:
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
        names, users = ([getattr(each, key) for each in self.riders] for key in ("name", "user"))
        for what, values in ("body", bodies), ("name", names), ("user", users):
            if len(set(values)) < len(values):
                raise ValueError(
                    f"the {what} {max(values, key=values.count)!r} is used twice; give each its own"
                )
        return self

    @model_validator(mode="after")
    def _users_have_a_table(self) -> Self:
        if self.users and not self.tables:
            raise ValueError("users: are recorded at a table's stops; list carried ones as [[carried]]")
        for index, user in enumerate(self.users):
            if user.on is not None and (problem := self.unknown_table([user.on])):
                raise ValueError(f"users[{index}].on: {problem}")
            if user.on and self.station_moves:
                raise ValueError(
                    f"users[{index}].on: that table carries the station; give position_mm in place of on"
                )
        return self

    @model_validator(mode="after")
    def _one_end_moves(self) -> Self:
        for index, table in enumerate(self.tables):
            if (table.carries == "station") != (table.user_at_mm is not None):
                raise ValueError(
                    f'tables[{index}]: carries = "station" and user_at_mm, where its user stands, go together'
                )
        if not self.station_moves:
            return self
        if self.stations:
            raise ValueError('stations: a table with carries = "station" carries one; write [station]')
        if len(self.tables) > 1:
            raise ValueError("tables: a table that carries the station must be the only one")
        if any(table.facing_deg is not None for table in self.tables):
            raise ValueError("tables[0].facing_deg: is for a user; turn the station with array.rotation_deg")
        if self.array.kind != "custom" and "centre_mm" not in self.array.model_fields_set:
            raise ValueError("array.centre_mm: missing; give where the array is when its table is at home")
        return self

    @model_validator(mode="after")
    def _zones_fit(self) -> Self:
        for index, table in enumerate(self.tables):
            for number, zone in enumerate(table.keep_out):
                if problem := zone.problem(table.travel_mm, self.radius_mm(index) if table.travel_deg else 0):
                    raise ValueError(f"tables[{index}]: keep_out[{number}] {problem}")
        return self

    @property
    def leaders(self) -> tuple[TableEntry, ...] | tuple[CarriedUser, ...]:
        """Each table's own user, or the carried ones: those through whose CSI a position is checked."""
        return self.tables or self.carried

    @property
    def riders(self) -> tuple[TableEntry | CarriedUser | UserEntry, ...]:
        """The users that are recorded. A dataset lists each of them among its tables."""
        return (*self.leaders, *self.users)

    @property
    def table_of(self) -> list[int]:
        """For each rider, the leader whose stops and verdicts it shares. A still user has the first."""
        names = [leader.name for leader in self.leaders]
        return [*range(len(names)), *(names.index(user.on) if user.on else 0 for user in self.users)]

    @property
    def station_moves(self) -> bool:
        """Whether the array rides on the table, while all users stand still."""
        return any(table.carries == "station" for table in self.tables)

    def moving_with(self, table: int) -> list[int]:
        """The riders whose labels and channels follow this table, its own user first."""
        name, first = self.tables[table].name, len(self.tables)
        return [table, *(first + i for i, u in enumerate(self.users) if u.on == name or self.station_moves)]

    def still_mm(self, rider: int) -> XYZ | None:
        """Where a rider stands in the room, if it stands still."""
        entry = self.riders[rider]
        if isinstance(entry, TableEntry):
            return entry.user_at_mm
        return entry.position_mm if isinstance(entry, UserEntry) else None

    def key_of(self, rider: int) -> str:
        """A rider's place in the rig file, for a message."""
        further = rider - len(self.leaders)
        return f"users[{further}]" if further >= 0 else f"{'tables' if self.tables else 'carried'}[{rider}]"

    def radius_mm(self, table: int) -> float:
        """From a turntable's axis to the furthest antenna that it carries."""
        entry = self.tables[table]
        offsets_mm = [user.offset_mm[:2] for user in self.users if user.offset_mm and user.on == entry.name]
        if entry.carries == "station":
            offsets_mm += (self.array.positions_mm() - entry.origin_mm)[:, :2].tolist()
        return max([entry.arm_mm, *(math.hypot(*offset_mm) for offset_mm in offsets_mm)])

    @property
    def bodies(self) -> list[str]:
        """All that the tracker follows."""
        named = (*(each.body for each in self.leaders), self.tracker.walker if self.tracker else None)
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
