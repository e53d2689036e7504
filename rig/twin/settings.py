"""A rig file's `[twin]`: what the simulated lab is really like."""

from typing import Literal

from pydantic import Field

from ...common.arrays import Place
from ...common.settings import LocalPath, Settings
from .boards.spec import TwinTableOptions
from .esp32 import Esp32Settings
from .faults import Fault
from .propagation.channel import DRIFT_SOURCES
from .propagation.pattern import PatternName
from .propagation.receiver import DEFAULT_SNR_DB
from .propagation.room import RoomName
from .tracker.spec import TrackerTruth


class TableTruth(TwinTableOptions):
    """Where one table differs from what the rig file says of it, or from `[twin.table]`."""

    origin_mm: tuple[float, float, float] | None = None
    rotation_deg: float | None = None
    mirrored: bool | None = None
    scale: Place | None = Field(default=None, min_length=2, max_length=3)
    skew_deg: float | None = None
    user: int | None = Field(default=None, ge=0)
    travel_mm: Place | None = None
    travel_deg: float | None = Field(default=None, gt=0)
    arm_mm: float | None = Field(default=None, ge=0)
    arm_deg: float | None = None
    clockwise: bool | None = None
    facing_deg: float | None = None
    speed_mm_s: float | None = Field(default=None, gt=0)
    acceleration_mm_s2: float | None = Field(default=None, gt=0)
    speed_deg_s: float | None = Field(default=None, gt=0)
    acceleration_deg_s2: float | None = Field(default=None, gt=0)
    # For a board outside the twin, on the rig file's own port: its carriage's true place, as float64.
    position_file: LocalPath | None = None


class UserTruth(Settings):
    """Where one user's antenna differs from what the rig file says of it."""

    user: int | None = Field(default=None, ge=0)
    on: str | None = None
    offset_mm: tuple[float, float, float] | None = None
    position_mm: tuple[float, float, float] | None = None
    facing_deg: float | None = None
    tilt_deg: float | None = None
    roll_deg: float | None = None


class RadioSettings(Settings):
    """What may differ from one station to the next."""

    bandwidth_hz: float = Field(default=40e6, ge=1e3, le=50e9)
    subcarriers: int = Field(default=100, ge=1, le=4096)
    snr_db: float = Field(default=DEFAULT_SNR_DB, ge=-10, le=60)
    synchronised: bool = True
    clock_groups: tuple[tuple[int, ...], ...] | Literal["each"] = ()  # antennas on one clock; empty: all
    has_phase: bool = True
    dtype: Literal["int16", "float32"] = "int16"
    gain_db: float = Field(default=0, ge=-200, le=200)  # of the signal and the noise alike
    swept: bool = False  # the subcarriers are measured in turn, as by a network analyser
    radio_boot: int = Field(default=0, ge=0)  # the same number gives the same antenna phases
    powered_s: float = Field(default=0, ge=0)  # how long the radio has been warming up
    capture_s: float = Field(default=0.001, ge=0, le=60)
    readout_s: float = Field(default=0.002, ge=0, le=60)  # from the capture's end to the reply
    time_uncertainty_s: float = Field(default=10e-6, ge=0, le=1)
    clock_offset_s: float = Field(default=1e6, ge=-4e9, le=4e9)
    clock_drift_ppm: float = Field(default=20, ge=-500, le=500)

    def groups_of(self, antennas: int) -> tuple[tuple[int, ...], ...]:
        return tuple((n,) for n in range(antennas)) if self.clock_groups == "each" else self.clock_groups


class TwinSettings(RadioSettings):
    room: RoomName = "lab-los"
    seed: int = Field(default=0, ge=0)
    realtime: bool = True
    drift_sources: int = Field(default=DRIFT_SOURCES, ge=0, le=4096)  # they share the same total power
    user_pattern: PatternName = "isotropic"
    esp32: Esp32Settings | None = None  # if present, the radio is ESP32 boards behind the Wi-Fi bridge
    table: TwinTableOptions = Field(default_factory=TwinTableOptions)  # for every table
    tables: dict[str, TableTruth] = {}  # by name
    users: dict[str, UserTruth] = {}
    stations: dict[str, RadioSettings] = {}
    tracker: TrackerTruth = Field(default_factory=TrackerTruth)
    faults: tuple[Fault, ...] = ()
    truth_log: LocalPath | None = None
    path_log: LocalPath | None = None
