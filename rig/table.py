"""What the engine needs from a table: a rail, an XY table or a gantry, a turntable, or one on the other.

Every operation is split into a start and a wait, so that one thread runs all tables at once.
A position has one number for each of `TableLink.axes`, in mm or degrees. All are 0 where homing leaves the
carriage, and grow along the travel.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, Self, TypeVar, cast, runtime_checkable

from pydantic import Field, PositiveFloat, model_validator

from ..common.arrays import Place
from ..common.errors import DeviceError, InputError
from ..common.settings import Settings

T = TypeVar("T")
Steps = Generator[None, None, T]  # work that yields whenever it has started a move, and returns its result
AXES = ("x", "y", "z", "angle")
Travel = Annotated[float, Field(ge=10, le=100_000)]


def as_text(position: Place, form: str = "g") -> str:
    return f"({', '.join(format(at, form) for at in position)})"


def unit(axis: str) -> str:
    return "deg" if axis == "angle" else "mm"


class TableLink(Settings):
    """The keys of a rig file's `[[tables]]` that its driver reads."""

    name: str = Field(min_length=1, max_length=64)
    port: str = ""
    driver: str = "grbl"
    baud: int = Field(default=115_200, gt=0)
    travel_mm: tuple[Travel, ...] = Field(default=(1250, 1250), max_length=3)  # x, y and z
    travel_deg: float | None = Field(default=None, ge=1, le=3600)  # of a turntable
    homing: Literal["switches", "manual"] = "switches"
    z_homes_at: Literal["top", "bottom"] | None = None  # z counts from there; else as the board says
    turntable_axis: Literal["x", "y", "z", "a", "b", "c"] = "a"  # the board's axis that turns it
    switch_closes_once: bool = False  # in a turntable's whole travel, and not once in each turn
    # A board that says otherwise is refused. One number holds for x and y; a list has one for each axis.
    steps_per_mm: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    options: dict[str, Any] = {}  # for drivers that plug in

    @model_validator(mode="before")
    @classmethod
    def _rail_or_turntable(cls, given: Any) -> Any:
        """One number is a rail. A turntable has no linear axis unless it is given one."""
        if not isinstance(given, dict):
            return given
        keys = cast(dict[str, Any], given)
        typed = {key.lower(): key for key in keys}
        if isinstance(keys.get(key := typed.get("travel_mm", "travel_mm")), int | float):
            return keys | {key: [keys[key]]}
        return {key: ()} | keys if keys.get(typed.get("travel_deg", "")) else keys

    @model_validator(mode="after")
    def _has_an_axis(self) -> Self:
        if not self.axes:
            raise ValueError(
                "travel_mm is empty; give the travel of each axis, or travel_deg for a turntable"
            )
        return self

    @model_validator(mode="after")
    def _keys_suit_the_axes(self) -> Self:
        if len(set(self.letters)) < len(self.axes):
            raise ValueError(
                f"turntable_axis = {self.turntable_axis!r} is taken by travel_mm; name a spare axis"
            )
        if isinstance(self.steps_per_mm, tuple) and len(self.steps_per_mm) != len(self.axes):
            raise ValueError(f"give steps_per_mm one number for each of {', '.join(self.axes)}")
        return self

    @property
    def axes(self) -> tuple[str, ...]:
        return (*AXES[: len(self.travel_mm)], *AXES[3:] * bool(self.travel_deg))

    @property
    def travel(self) -> Place:
        """Along each of `axes`, in mm or degrees."""
        return (*self.travel_mm, self.travel_deg) if self.travel_deg else self.travel_mm

    @property
    def letters(self) -> str:
        """What G-code calls each of `axes`."""
        return "".join(self.turntable_axis if axis == "angle" else axis for axis in self.axes).upper()

    @property
    def pinned_steps(self) -> Place:
        """The steps for a mm or a degree that the rig file states, for the first so many of `axes`."""
        if isinstance(self.steps_per_mm, int | float):
            return (self.steps_per_mm,) * (len(self.travel_mm[:2]) or 1)
        return self.steps_per_mm or ()

    def check_target(self, target: Place) -> None:
        """Raises InputError for a target past the travel."""
        within = (0 <= at <= travel for at, travel in zip(target, self.travel, strict=True))
        if len(target) != len(self.axes) or not all(within):
            limits = [f"travel_mm = {list(self.travel_mm)}"] if self.travel_mm else []
            limits += [f"travel_deg = {self.travel_deg:g}"] if self.travel_deg else []
            raise InputError(f"table {self.name}: {as_text(target)} is past {' or '.join(limits)}")


@dataclass(frozen=True)
class TableFacts:
    """What a connected table says of itself. A lone turntable gives its first three figures in degrees."""

    speed_mm_s: float  # in x and y
    acceleration_mm_s2: float
    resolution_mm: float  # of the coarsest linear axis
    settings: dict[str, str]  # stored with each dataset: firmware, version and settings, but no secrets
    x_limits: tuple[float, float] | None = None  # speed and acceleration, where x allows more than y
    touches_switches: bool = True  # False if this table's driver measures slips, but cannot on this board
    z_homes_at: Literal["top", "bottom"] | None = None  # if it has a z axis, and can tell
    turning: tuple[float, float, float] | None = None  # a turntable's deg/s, deg/s^2 and resolution in deg
    z_limits: tuple[float, float] | None = None  # speed and acceleration, where z has its own

    def limits(self, axis: str) -> tuple[float, float, float]:
        """The speed, acceleration and resolution of one of AXES, in mm or degrees."""
        if axis == "angle" and self.turning:
            return self.turning
        own = {"x": self.x_limits, "z": self.z_limits}.get(axis)
        return (*(own or (self.speed_mm_s, self.acceleration_mm_s2)), self.resolution_mm)

    @property
    def along_x(self) -> tuple[float, float]:
        return self.x_limits or (self.speed_mm_s, self.acceleration_mm_s2)


class TableError(DeviceError):
    """The exchange failed but the position holds: the same move may be sent again."""


class PositionLostError(TableError):
    """The board rebooted, alarmed or went away: connect and home again."""


class LimitAlarmError(PositionLostError):
    """A limit switch tripped. Once may be noise; repeats mean a snag."""


class StrayedError(PositionLostError):
    """A damaged move took the carriage off its course, so it may be anywhere."""


class Table(Protocol):
    """Every wait has a deadline.

    Any method may raise TableError, or SafetyStopError for an emergency stop, an open door or a failed
    homing. After PositionLostError only `connect`, `stop` and `close` are valid.
    """

    def connect(self) -> TableFacts:
        """Open or reopen the link, moving nothing. InputError if the board contradicts the rig file."""
        ...

    def start_homing(self, at_mm: Place = ...) -> None:
        """Seek the switches or, with manual homing, take the present position as `at_mm`.

        A gantry homes z before x and y, since keep-out zones with heights rely on that.
        """
        ...

    def start_move(self, target_mm: Place, speed_mm_s: float | None = None) -> None:
        """Start a straight move, by default at full speed. A target past the travel is refused.

        The speed is along that line, on which a degree counts as a mm.
        """
        ...

    def wait_for_stop(self) -> None:
        """Return once the homing or the move has ended."""
        ...

    def request_position(self) -> None: ...

    def read_position(self) -> Place:
        """The requested read-back, if the table is at rest on its target with no alarm since homing."""
        ...

    def start_stopping(self) -> None:
        """Begin to brake. Safe at any moment, also after an interrupted call; never raises."""
        ...

    def stop(self) -> Place | None:
        """Come to rest and drop what is queued. Gives the position if it still holds; never raises."""
        ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class MotionReport:
    """Where the step counters were at some moment between two readings of clock.monotonic_ns."""

    asked_ns: int
    received_ns: int
    position_mm: Place
    moving: bool
    wire_ns: int = 0  # how long the report's own bytes take at the port's baud rate


@runtime_checkable
class ReportsMotion(Protocol):
    """Optional: a table that can be measured in flight."""

    def poll_motion(self, wait_s: float = 0) -> MotionReport | None:
        """Ask for a report unless one is on its way, and give it if it comes within `wait_s`.

        A report cannot be checked against a target, so a damaged one may hold a wrong number.
        """
        ...


@runtime_checkable
class MeasuresSlip(Protocol):
    """Optional: a table that can find its net slip without homing."""

    def measure_slip_mm(self) -> Place | None:
        """The carriage minus its counter. Goes straight home and ends there.

        None, without moving, if it cannot. Infinite, and back where it began, if the slip is past its range.
        """
        ...


@runtime_checkable
class CreepsToSwitches(Protocol):
    """Optional: a table that measures with its limit switches, while the other tables do so too."""

    def creep_to_switches(self, *, play: bool = False) -> Steps[Place | None]:
        """As `measure_slip_mm`; or with `play`, an upper bound of each axis's backlash."""
        ...


@runtime_checkable
class WatchesStop(Protocol):
    """Optional: a table that can tell of an emergency stop outside its moves."""

    def poll_inputs(self) -> None:
        """Raise what a move would raise now, without moving or waiting. It needs no homing."""
        ...

    def suspected_stop(self) -> str | None:
        """A reason to latch a safety stop that no call has raised, such as one that `stop` met."""
        ...
