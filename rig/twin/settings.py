"""A rig file's `[twin]`: what the simulated lab is really like."""

from typing import Literal

from pydantic import Field

from ...common.arrays import XY
from ...common.settings import LocalPath, Settings
from .boards.spec import TwinTableOptions
from .esp32 import Esp32Settings
from .faults import Fault
from .propagation.channel import DRIFT_SOURCES
from .propagation.receiver import DEFAULT_SNR_DB
from .propagation.room import RoomName
from .tracker.spec import TrackerTruth


class TableTruth(TwinTableOptions):
    """Where one table differs from what the rig file says of it, or from `[twin.table]`."""

    origin_mm: tuple[float, float, float] | None = None
    rotation_deg: float | None = None
    mirrored: bool | None = None
    scale: XY | None = None
    skew_deg: float | None = None
    user: int | None = Field(default=None, ge=0)
    travel_mm: XY | None = None
    speed_mm_s: float | None = Field(default=None, gt=0)
    acceleration_mm_s2: float | None = Field(default=None, gt=0)
    # For a board outside the twin, on the rig file's own port: two float64, its carriage's true x and y.
    position_file: LocalPath | None = None


class TwinSettings(Settings):
    room: RoomName = "lab-los"
    seed: int = Field(default=0, ge=0)
    realtime: bool = True
    bandwidth_hz: float = Field(default=40e6, ge=1e3, le=2e9)
    subcarriers: int = Field(default=100, ge=1, le=4096)
    snr_db: float = Field(default=DEFAULT_SNR_DB, ge=-10, le=60)
    synchronised: bool = True
    clock_groups: tuple[tuple[int, ...], ...] | Literal["each"] = ()  # antennas on one clock; empty: all
    has_phase: bool = True
    drift_sources: int = Field(default=DRIFT_SOURCES, ge=0, le=4096)  # they share the same total power
    radio_boot: int = Field(default=0, ge=0)  # the same number gives the same antenna phases
    powered_s: float = Field(default=0, ge=0)  # how long the radio has been warming up
    capture_s: float = Field(default=0.001, ge=0, le=60)
    readout_s: float = Field(default=0.002, ge=0, le=60)  # from the capture's end to the reply
    time_uncertainty_s: float = Field(default=10e-6, ge=0, le=1)
    clock_offset_s: float = Field(default=1e6, ge=-4e9, le=4e9)
    clock_drift_ppm: float = Field(default=20, ge=-500, le=500)
    esp32: Esp32Settings | None = None  # if present, the radio is ESP32 boards behind the Wi-Fi bridge
    table: TwinTableOptions = Field(default_factory=TwinTableOptions)  # for every table
    tables: dict[str, TableTruth] = {}  # by name
    tracker: TrackerTruth = Field(default_factory=TrackerTruth)
    faults: tuple[Fault, ...] = ()
    truth_log: LocalPath | None = None
    path_log: LocalPath | None = None

    def groups_of(self, antennas: int) -> tuple[tuple[int, ...], ...]:
        return tuple((n,) for n in range(antennas)) if self.clock_groups == "each" else self.clock_groups
