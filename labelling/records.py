"""The values that go into a dataset and come out of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from ..common.arrays import XY, Array
from .columns import COLUMNS, Column
from .poses import seen_from_station, turned
from .radio_traits import ClockGroups, RadioTraits, StationSetup


def label_type(columns: Iterable[Column]) -> np.dtype[Any]:
    return np.dtype([(each.name, each.dtype, (len(each.parts),) if each.parts else ()) for each in columns])


LABELS = label_type(COLUMNS)  # one row per sample
# For copying: NumPy copies named fields one at a time, ten times as slowly.
OPAQUE_LABELS = np.dtype((np.void, LABELS.itemsize))

# One row per visit to a reference point.
REFERENCES = np.dtype(
    [
        ("time_ns", "<i8"),
        ("epoch", "<i4"),
        ("table", "<i2"),
        ("point", "<i4"),
        ("displacement_mm", "<f8", 2),
        ("sigma_mm", "<f8"),
        ("mismatch", "<f8"),
        ("verdict", "O"),  # text
        ("displacement_z_mm", "<f8"),  # NaN for an axis that the table lacks
        ("displacement_deg", "<f8"),
    ]
)

PREDICTIONS = np.dtype([("sample_id", "<i8"), ("xy_mm", "<f4", 2)])


# In a scene's list "assumed".
NOMINAL_ANTENNAS = "The antennas' positions are nominal: the source gave none."


class State(IntEnum):
    PROVISIONAL = 0
    CONFIRMED = 1
    REJECTED = 2


LIVE = (State.CONFIRMED, State.PROVISIONAL)


@dataclass(frozen=True)
class Samples:
    """Samples on their way into a store, which fills in `sample_id`."""

    labels: Array  # LABELS (samples,)
    raw: Array  # (samples, antennas, subcarriers, 2), int16 or float32
    scale: float = 1.0
    tables_mm: Array | None = None  # (samples, tables, 2): where every carriage was, NaN if unknown
    gain_db: Array | None = None  # (antennas,) or (samples, antennas), as the station reported it
    side_channels: Mapping[str, float | Array] = field(default_factory=dict[str, float])  # or (samples,)
    # By the name of one of CARRIAGE_COLUMNS or STATION_COLUMNS: (samples, tables) or (samples, stations).
    context: Mapping[str, Array] = field(default_factory=dict[str, Array])


@dataclass(frozen=True)
class TableSetup:
    """One recorded user: a table's own, a further one on its carriage, a still one or a carried one."""

    name: str
    user: int
    planned: int  # samples in a whole dataset, over all scenarios
    outline_mm: tuple[XY, ...] = ()  # corners of the travel, in the room
    absolute_uncertainty_mm: float | None = None  # of the table's place in the room; None if never surveyed
    axes: tuple[str, ...] = ("x", "y")  # of x, y, z and angle: the table's that move its label
    follows: str | None = None  # the table whose stops it shares, if it is not that table's own user
    offset_mm: tuple[float, float, float] = (0, 0, 0)  # of the labelled point, along the carriage's axes
    still_mm: tuple[float, float, float] | None = None  # where the user stands, if it stands still

    @property
    def moves(self) -> bool:
        """If not, all of its labels are one place, which is of no use to an audit, a map or a model."""
        return bool(self.axes)


@dataclass(frozen=True)
class Scenario:
    name: str
    path_mm: tuple[XY, ...] = ()  # where the person walks; empty if nobody moves


@dataclass(frozen=True)
class Setup:
    """What a dataset is. Fixed when it is created."""

    name: str
    kind: Literal["grid", "nomadic"]
    source: Literal["measured", "simulated", "replayed"]
    carrier_hz: float
    frequencies_hz: Array  # (tables, subcarriers): each table's user may have its own
    antenna_positions_mm: Array  # (antennas, 3)
    tables: tuple[TableSetup, ...]
    scenarios: tuple[Scenario, ...] = (Scenario("still"),)
    step_mm: float | None = None  # of a regular grid
    interval_s: float | None = None  # of a session
    coarse_points: int = 0  # points in the first pass, which covers every table
    scene: dict[str, Any] = field(default_factory=dict[str, Any])
    identity: dict[str, Any] = field(
        default_factory=dict[str, Any]
    )  # the plan and geometry; resuming compares it
    clock_groups: ClockGroups = ()  # see RadioTraits; empty if all antennas are on one clock
    has_phase: bool = True
    stations: tuple[StationSetup, ...] = ()  # empty if there is one
    # If the array rides on the table: the label of its pose at home, where `antenna_positions_mm` hold.
    station_home_mm: tuple[float, float, float] | None = None

    @property
    def moving_end(self) -> Literal["user", "station"]:
        """Whose pose the labels give."""
        return "user" if self.station_home_mm is None else "station"

    def link_mm(self, label: Array) -> tuple[Array, Array]:
        """Where one sample's user was in the room, (3,), and the antennas, (antennas, 3)."""
        if self.station_home_mm is None:
            return label["position_mm"], self.antenna_positions_mm
        offsets_mm = turned(self.antenna_positions_mm - self.station_home_mm, label["orientation"])
        return np.array(self.tables[label["table"]].still_mm), label["position_mm"] + offsets_mm

    def users_seen_mm(self, labels: Array) -> Array:
        """(samples, 3): where each user is, relative to an array that stays at `antenna_positions_mm`.

        It gives the direct path's lengths and directions, whichever end moves.
        """
        if self.station_home_mm is None:
            return labels["position_mm"]
        users_mm = np.array([table.still_mm for table in self.tables])[labels["table"]]
        return seen_from_station(users_mm, labels["position_mm"], labels["orientation"], self.station_home_mm)

    @property
    def antennas_known(self) -> bool:
        return NOMINAL_ANTENNAS not in self.scene.get("assumed", ())

    @property
    def is_walk_through(self) -> bool:
        """A session whose users stand still."""
        return self.kind == "nomadic" and "labelled_by" not in self.scene

    def antennas_heard(self, missing_stations: int) -> Array:
        """A mask, for samples with that value in their labels."""
        heard = np.ones(len(self.antenna_positions_mm), bool)
        for number, station in enumerate(self.stations):
            heard[list(station.antennas)] = not missing_stations >> number & 1
        return heard

    def radio(self, table: int = 0) -> RadioTraits:
        groups = self.clock_groups or (tuple(range(len(self.antenna_positions_mm))),)
        stations = tuple(station.antennas for station in self.stations)
        return RadioTraits(self.frequencies_hz[table], groups, self.has_phase, stations)


_BLANK = np.array([tuple(column.fill for column in COLUMNS)], LABELS).view(OPAQUE_LABELS)


def blank_labels(count: int) -> Array:
    """LABELS with nothing known. Start from these: a zero is a measurement."""
    return _BLANK.repeat(count).view(LABELS)


def as_labels(stored: Array) -> Array:
    """LABELS, from labels as any release stored them. Columns that they lack take their fill value."""
    if stored.dtype == LABELS:
        return stored
    labels = blank_labels(len(stored))
    shared = [column.name for column in COLUMNS if column.name in (stored.dtype.names or ())]
    labels[shared] = stored[shared]
    return labels
