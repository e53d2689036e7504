"""What a twin's table is made of. The defaults describe an OpenBuilds ACRO with limit switches."""

from typing import Literal

from pydantic import Field

from ....common.arrays import XY
from ....common.settings import Settings


class TwinTableOptions(Settings):
    dialect: Literal["grbl", "grblhal", "fluidnc"] = "grbl"
    fluidnc_version: str = Field(default="3.9.9", pattern=r"^\d+\.\d+\.\d+$")
    corexy: bool = False
    homes_z_first: bool = False  # as GRBL's and grblHAL's stock builds do, though there is no Z switch
    homing_sets_origin: bool = False
    bootloader: Literal["uno", "mega"] = "uno"  # a Mega's stays until it has heard nothing for some seconds
    native_usb: bool = False  # opening the port brings a late banner and no reboot, as on grblHAL
    steps_per_mm: float = Field(default=57.143, gt=0)
    reports: Literal["machine", "work"] = "machine"
    inches: bool = False
    work_offset_mm: XY = (0, 0)
    startup_line: str = ""
    switches: Literal["negative", "positive"] = "negative"  # the end of the board's axes that they are at
    reboots_on_connect: bool = True
    settings: dict[int, float] = Field(default={})  # GRBL's, by number, over all of the above
    start_mm: XY | None = None  # where the carriage is at power-on
    backlash_mm: float = Field(default=0.03, ge=0, le=5)
    homing_scatter_mm: float = Field(default=0.003, ge=0, le=1)
    switch_hysteresis_mm: float = Field(default=0, ge=0, le=1.5)
    clock_error_ppm: float = Field(default=0, ge=-20_000, le=20_000)  # every move is this much faster
    belt_lag_s: float = Field(default=0.002, ge=0, le=0.1)
    # The antenna is a damped spring: a change of acceleration a swings it by a / (2 pi ringing_hz)^2.
    ringing_hz: float = Field(default=11, ge=1)
    ringing_damping: float = Field(default=0.2, ge=0.01, lt=1)
    usb_latency_s: float = Field(default=0.0005, ge=0, le=0.1)  # each way
    usb_jitter_s: float = Field(default=0.001, ge=0, le=0.1)  # replies wait up to this much longer
    link: Literal["auto", "socket"] = "auto"  # "auto" is a pty where the system has them


class TwinTableSpec(TwinTableOptions):
    name: str = "table"
    travel_mm: XY = (1250, 1250)
    homing: Literal["switches", "manual"] = "switches"
    speed_mm_s: float = Field(default=5000 / 60, gt=0)
    acceleration_mm_s2: float = Field(default=500, gt=0)
