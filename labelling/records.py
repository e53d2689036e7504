"""The values that go into a dataset and come out of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from ..common.arrays import XY, Array
from .radio_traits import ClockGroups, RadioTraits

# One row per sample. Table coordinates are NaN where a source has none.
LABELS = np.dtype(
    [
        ("sample_id", "<i8"),
        ("table", "<i2"),  # index into Setup.tables
        ("user", "<i2"),
        ("scenario", "<i2"),  # index into Setup.scenarios
        ("point", "<i4"),  # the stop of the plan, or the slot of a session
        ("epoch", "<i4"),
        ("time_ns", "<i8"),  # UTC
        ("station_time_ns", "<i8"),
        ("seq", "<i8"),
        ("position_mm", "<f8", 3),  # in the room
        ("commanded_mm", "<f8", 2),  # on the table
        ("readback_mm", "<f8", 2),  # on the table
        ("uncertainty_mm", "<f4"),  # 95%, relative to the table's other samples
        ("flags", "<u2"),  # oddities that repeated, and so are the channel: bits of checks.Finding
    ]
)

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
    ]
)

PREDICTIONS = np.dtype([("sample_id", "<i8"), ("xy_mm", "<f4", 2)])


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


@dataclass(frozen=True)
class TableSetup:
    name: str
    user: int
    planned: int  # samples in a whole dataset, over all scenarios
    outline_mm: tuple[XY, ...] = ()  # corners of the travel, in the room
    absolute_uncertainty_mm: float | None = None  # of the table's place in the room; None if never surveyed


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
    coarse_points: int = 0  # stops in the first pass, which covers every table
    scene: dict[str, Any] = field(default_factory=dict[str, Any])
    identity: dict[str, Any] = field(
        default_factory=dict[str, Any]
    )  # the plan and geometry; resuming compares it
    clock_groups: ClockGroups = ()  # see RadioTraits; empty if all antennas are on one clock
    has_phase: bool = True

    def radio(self, table: int = 0) -> RadioTraits:
        groups = self.clock_groups or (tuple(range(len(self.antenna_positions_mm))),)
        return RadioTraits(self.frequencies_hz[table], groups, self.has_phase)


def blank_labels(count: int) -> Array:
    """LABELS with every measurement unknown."""
    labels = np.zeros(count, LABELS)
    for name in ("position_mm", "commanded_mm", "readback_mm", "uncertainty_mm"):
        labels[name] = np.nan
    return labels
