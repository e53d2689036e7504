"""What a twin's table is made of. The defaults describe an OpenBuilds ACRO with limit switches."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from ....common.arrays import Place
from ....common.settings import Settings

LETTERS = "XYZABC"
Letters = Annotated[str, Field(pattern=r"^[XYZABC]{1,4}$")]
Play = Annotated[float, Field(ge=0, le=5)]


class Axis(NamedTuple):
    """One motor and what it drives. On a turntable, whatever the twin's boards call mm is degrees."""

    name: str  # "x", "y", "z" or "angle"
    letter: str  # on the board
    travel_mm: float
    steps_per_mm: float
    speed_mm_s: float
    acceleration_mm_s2: float
    backlash_mm: float
    switch_is_positive: bool  # so the board counts down along the travel

    @property
    def number(self) -> int:
        """Its bit in `$23`, and its place in `$100` and in a report."""
        return LETTERS.index(self.letter)


class TwinTableOptions(Settings):
    dialect: Literal["grbl", "grblhal", "fluidnc"] = "grbl"
    fluidnc_version: str = Field(default="3.9.9", pattern=r"^\d+\.\d+\.\d+$")
    corexy: bool = False
    homes_z_first: bool = False  # as GRBL's and grblHAL's stock builds do, with or without a Z switch
    homing_cycles: tuple[Letters, ...] | None = Field(default=None, min_length=1, max_length=4)
    single_axis_homing: bool = False  # a GRBL built to take `$HX`, as the other firmwares do
    letters: Letters | None = (
        None  # the board's, for each of the table's axes; by default X, Y, Z, and A to turn
    )
    z_homes_at: Literal["top", "bottom"] = "top"
    switch_closes_once: bool = False  # or else a turntable's closes in every turn
    cam_deg: float = Field(default=10, ge=1, le=90)  # for so much of it
    z_counts_down: bool = False  # wired against the custom, so that the board's +Z lowers the carriage
    homing_sets_origin: bool = False
    bootloader: Literal["uno", "mega"] = "uno"  # a Mega's stays until it has heard nothing for some seconds
    native_usb: bool = False  # opening the port brings a late banner and no reboot, as on grblHAL
    steps_per_mm: PositiveFloat | tuple[PositiveFloat, ...] = 57.143  # of all linear axes, or of each axis
    steps_per_deg: float = Field(default=88.889, gt=0)
    reports: Literal["machine", "work"] = "machine"
    inches: bool = False
    work_offset_mm: Place = ()
    startup_line: str = ""
    switches: Literal["negative", "positive"] = "negative"  # the end of the board's axes that they are at
    reboots_on_connect: bool = True
    settings: dict[int, float] = Field(default={})  # GRBL's, by number, over all of the above
    start_mm: Place | None = None  # where the carriage is at power-on
    backlash_mm: Play | tuple[Play, ...] = 0.03  # of all linear axes, or of each
    backlash_deg: Play = 0.02
    z_speed_mm_s: float | None = Field(default=None, gt=0)  # if it differs from that of x and y
    z_acceleration_mm_s2: float | None = Field(default=None, gt=0)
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
    travel_mm: Place = (1250, 1250)
    travel_deg: float | None = None
    homing: Literal["switches", "manual"] = "switches"
    speed_mm_s: float = Field(default=5000 / 60, gt=0)
    acceleration_mm_s2: float = Field(default=500, gt=0)
    speed_deg_s: float = Field(default=30, gt=0)
    acceleration_deg_s2: float = Field(default=100, gt=0)

    @model_validator(mode="after")
    def _keys_fit_the_axes(self) -> Self:
        count = len(self.axis_names)
        given = {
            "letters": set(self.letters or ""),
            "start_mm": self.start_mm,
            "work_offset_mm": self.work_offset_mm,
        }
        given["steps_per_mm"] = self.steps_per_mm if isinstance(self.steps_per_mm, tuple) else ()
        for key, values in given.items():
            if values and len(values) != count:
                raise ValueError(f"{key} needs one for each of the axes {', '.join(self.axis_names)}")
        if isinstance(self.backlash_mm, tuple) and len(self.backlash_mm) != len(self.travel_mm):
            raise ValueError("backlash_mm needs one number, or as many as travel_mm")
        if self.dialect == "grbl" and any(axis.number > 2 for axis in self.axes()):
            raise ValueError('GRBL has only the axes X, Y and Z; set dialect = "grblhal" or "fluidnc"')
        return self

    @property
    def axis_names(self) -> tuple[str, ...]:
        return (*"xyz"[: len(self.travel_mm)], *["angle"] * bool(self.travel_deg))

    def axes(self) -> tuple[Axis, ...]:
        letters = self.letters or LETTERS[: len(self.travel_mm)] + "A"
        return tuple(self._axis(index, name, letters[index]) for index, name in enumerate(self.axis_names))

    def _axis(self, index: int, name: str, letter: str) -> Axis:
        positive = self.switches == "positive"
        speed, acceleration = self.speed_mm_s, self.acceleration_mm_s2
        if isinstance(self.steps_per_mm, tuple):
            steps = self.steps_per_mm[index]
        else:
            steps = self.steps_per_deg if name == "angle" else self.steps_per_mm
        if name == "angle":
            motor = steps, self.speed_deg_s, self.acceleration_deg_s2
            return Axis(name, letter, self.travel_deg or 0, *motor, self.backlash_deg, positive)
        if name == "z":
            positive = (self.z_homes_at == "top") != self.z_counts_down
            speed, acceleration = self.z_speed_mm_s or speed, self.z_acceleration_mm_s2 or acceleration
        play_mm = self.backlash_mm[index] if isinstance(self.backlash_mm, tuple) else self.backlash_mm
        return Axis(name, letter, self.travel_mm[index], steps, speed, acceleration, play_mm, positive)
