"""What the engine needs from an XY table.

Every operation is split into a start and a wait, so that one thread runs all tables at once.
Positions are table coordinates in mm: (0, 0) is where homing leaves the carriage.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, TypeVar, runtime_checkable

from pydantic import Field

from ..common.arrays import XY
from ..common.errors import DeviceError
from ..common.settings import Settings

T = TypeVar("T")
Steps = Generator[None, None, T]  # work that yields whenever it has started a move, and returns its result
Travel = Annotated[float, Field(ge=10, le=100_000)]


class TableLink(Settings):
    """The keys of a rig file's `[[tables]]` that its driver reads."""

    name: str = Field(min_length=1, max_length=64)
    port: str = ""
    driver: str = "grbl"
    baud: int = Field(default=115_200, gt=0)
    travel_mm: tuple[Travel, Travel] = (1250, 1250)
    homing: Literal["switches", "manual"] = "switches"
    steps_per_mm: float | None = Field(default=None, gt=0)  # a board that says otherwise is refused
    options: dict[str, Any] = {}  # for drivers that plug in


@dataclass(frozen=True)
class TableFacts:
    """What a connected table says of itself."""

    speed_mm_s: float
    acceleration_mm_s2: float
    resolution_mm: float
    settings: dict[str, str]  # stored with each dataset: firmware, version and settings, but no secrets
    x_limits: tuple[float, float] | None = None  # speed and acceleration, where x allows more than y
    touches_switches: bool = True  # False if this table's driver measures slips, but cannot on this board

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

    def start_homing(self, at_mm: XY = (0, 0)) -> None:
        """Seek the switches or, with manual homing, take the present position as `at_mm`."""
        ...

    def start_move(self, target_mm: XY, speed_mm_s: float | None = None) -> None:
        """Start a straight move, by default at full speed. A target past the travel is refused."""
        ...

    def wait_for_stop(self) -> None:
        """Return once the homing or the move has ended."""
        ...

    def request_position(self) -> None: ...

    def read_position(self) -> XY:
        """The requested read-back, if the table is at rest on its target with no alarm since homing."""
        ...

    def start_stopping(self) -> None:
        """Begin to brake. Safe at any moment, also after an interrupted call; never raises."""
        ...

    def stop(self) -> XY | None:
        """Come to rest and drop what is queued. Gives the position if it still holds; never raises."""
        ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class MotionReport:
    """Where the step counters were at some moment between two readings of clock.monotonic_ns."""

    asked_ns: int
    received_ns: int
    position_mm: XY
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

    def measure_slip_mm(self) -> XY | None:
        """The carriage minus its counter. Goes straight to (0, 0) and ends there.

        None, without moving, if it cannot. Infinite, and back where it began, if the slip is past its range.
        """
        ...


@runtime_checkable
class CreepsToSwitches(Protocol):
    """Optional: a table that measures with its limit switches, while the other tables do so too."""

    def creep_to_switches(self, *, play: bool = False) -> Steps[XY | None]:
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
