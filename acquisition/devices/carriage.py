"""One table's carriage: what is known of its place, and the way that it takes to a target.

Every move of every command passes through `Carriage`, which refuses one that would touch a keep-out zone.
So does homing, and the creep up to the switches. The engine speaks in places and a driver in its table's own
numbers, and this is where the one becomes the other.

    DISCONNECTED -connect-> UNHOMED -start_homing-> HOMING -arrive-> AT_REST <-arrive, start_move-> MOVING

A fault that loses the position leads back to UNHOMED, and GIVEN_UP is final. Each call only starts an
exchange or ends one, so that a fleet can run all its tables at once on one thread.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar, cast

import numpy as np

from ...common import clock
from ...common.arrays import Array, Place
from ...common.errors import InputError, SafetyStopError
from ...rig.motion import move_time_s
from ...rig.table import (
    AXES,
    CreepsToSwitches,
    MeasuresSlip,
    MotionReport,
    PositionLostError,
    ReportsMotion,
    Steps,
    StrayedError,
    Table,
    TableError,
    TableFacts,
    WatchesStop,
)
from ..rig_file import TableEntry
from ..stage import ANGLE, Stage, Z, stage_named
from ..zones import Corners
from .interlock import Interlock, Whereabouts
from .keep_out import FreeArea

MOVE_TRIES = 4
RUN_UP_MM = 0.5  # of a one-sided approach, on top of the known backlash
HOMING_START_MM = 50  # a slipped table is not sent nearer to its switches at full speed
OFF_HOME_MM = 0.5
STILL_MM = 0.1  # between two read-backs at rest, which may come from an encoder
STEP_INTO_ZONE = "That step would enter a keep-out zone"

T = TypeVar("T")


class CarriageState(Enum):
    DISCONNECTED = auto()
    UNHOMED = auto()
    HOMING = auto()
    AT_REST = auto()
    MOVING = auto()
    GIVEN_UP = auto()


class Carriage:
    def __init__(self, stage: Stage, driver: Table, interlock: Interlock) -> None:
        self.stage, self.entry, self.driver, self._interlock = stage, stage.entry, driver, interlock
        self.area = FreeArea.of(stage)
        self._unknown_mm: Place = (np.nan,) * stage.width
        self.state = CarriageState.DISCONNECTED
        self.own_facts: TableFacts | None = None  # as its driver gave them
        self.facts: TableFacts | None = None
        self.homings = 0
        self.given_up_for = ""
        self.target_mm: Place = stage.home_mm
        self.readback_mm: Place = self._unknown_mm
        self.read_s = 0.0  # when the read-back was taken
        backlash_mm = self.entry.backlash_mm * self.entry.one_sided
        # What approaches take up.
        self.backlash_mm: Place = tuple(backlash_mm * (axis in stage.axes) for axis in range(stage.width))
        self.play_mm: Array = np.zeros(stage.width)  # how far the carriage stands beyond its motor
        self.error: TableError | None = None  # kept, so that the other tables finish what they have begun
        self.goal: tuple[Place, bool] | None = None  # of the last move, and whether it was one-sided
        self.reading_mm: Place | None = None  # of the last measurement at the switches
        self.reckoned_mm: Place | None = None  # while a person steps it unhomed
        self._way: list[Place] = []
        self._segment_start = self.target_mm, self.play_mm
        self._speed_mm_s: float | None = None
        self._failures = 0

    @property
    def homed(self) -> bool:
        return self.state in (CarriageState.AT_REST, CarriageState.MOVING)

    @property
    def manual(self) -> bool:
        return self.entry.homing == "manual"

    def ask(self, action: Callable[[Table], T]) -> T | None:
        """Calls the driver, unless it has already failed in this exchange."""
        try:
            return None if self.error else action(self.driver)
        except TableError as error:
            self.error = error
            return None
        except SafetyStopError:
            self.lose_position()
            raise

    def connect(self) -> None:
        self.lose_position()
        self.state = CarriageState.DISCONNECTED
        self.own_facts = self.driver.connect()
        facts = _with_turning(self.own_facts, self.stage)
        able = isinstance(self.driver, MeasuresSlip) and not self.manual
        self.facts, self.error = replace(facts, touches_switches=facts.touches_switches and able), None
        self.state = CarriageState.UNHOMED

    def give_up(self, reason: str) -> None:
        self.lose_position()
        self.state, self.given_up_for = CarriageState.GIVEN_UP, reason
        self.driver.stop()
        if suspicion := self.suspected_stop():  # the other tables must not go on, then
            raise SafetyStopError(suspicion)

    def suspected_stop(self) -> str | None:
        return self.driver.suspected_stop() if isinstance(self.driver, WatchesStop) else None

    @property
    def touches_switches(self) -> bool:
        """Whether it can creep up to its limit switches, to measure its slip or its play."""
        return bool(self.facts and self.facts.touches_switches) and not self.area.blocks_switches

    def crossing_s(self) -> float:
        """From corner to corner; 0 until it is connected."""
        if not (facts := self.facts):
            return 0
        moves = [(max(self.stage.travel_mm), facts.speed_mm_s, facts.acceleration_mm_s2)]
        moves += [(z_mm, *facts.limits("z")[:2]) for z_mm in self.entry.travel_mm[Z:]]
        return max(float(move_time_s(*move)) for move in moves)

    def measure_at_switches(self, *, play: bool) -> Steps[None]:
        """Leaves its result in `reading_mm`. Step it through `ask`."""
        self.reading_mm = self.goal = None
        if self.area.blocks_corner(self.target_mm):
            raise self._zone_error("its switches")
        self._note_whereabouts(self.target_mm)
        if isinstance(self.driver, CreepsToSwitches):
            self.reading_mm = self._place((yield from self.driver.creep_to_switches(play=play)))
        elif isinstance(self.driver, MeasuresSlip) and not play:
            self.reading_mm = self._place(self.driver.measure_slip_mm())
        if self.reading_mm and np.isfinite(self.reading_mm).all():  # it came back home from below
            self.target_mm, self.readback_mm = self.stage.home_mm, self._unknown_mm
            self.play_mm = np.zeros(self.stage.width)
            self.request_position()
            self.read_position()

    def lose_position(self) -> None:
        if self.homed or self.state is CarriageState.HOMING:
            self.state = CarriageState.UNHOMED
        self.readback_mm, self.goal, self._way = self._unknown_mm, None, []
        self.reckoned_mm = None

    def forget_position(self) -> None:
        """For later commands too: it may be anywhere."""
        self.lose_position()
        self._interlock.note(self.entry.name, Whereabouts())

    def release(self) -> None:
        """Hands it to a person, who may then step it past its travel."""
        at_mm = self.target_mm if self.homed else self._left_mm()
        at_mm = at_mm or self.reckoned_mm
        self.forget_position()
        self.reckoned_mm = at_mm

    def needs_person(self) -> str | None:
        return None if self.homed else why_it_cannot_home(self.entry, self._interlock, self.area.zones)

    def homing_start_mm(self) -> Place:
        """Never home itself if that can be helped: a homing that changes no counter must be repeated."""
        least_mm = (self.target_mm == self.stage.home_mm) * np.minimum(self.stage.travel_mm, OFF_HOME_MM)
        near_mm = tuple(np.clip(self.target_mm, least_mm, HOMING_START_MM).tolist())
        return self.stage.home_mm if self.area.blocks_corner(near_mm) else near_mm

    def start_homing(self) -> None:
        """A table without switches takes up the position at which it was left."""
        if reason := self.needs_person():
            raise InputError(reason)
        if self.homed and not self.manual and self.area.blocks_homing(self.target_mm):
            raise self._zone_error("its switches")
        self.lose_position()
        left_mm = self._left_mm() if self.manual else None
        self.target_mm, self.play_mm = left_mm or self.stage.home_mm, np.zeros(self.stage.width)
        self._note_whereabouts(self.target_mm)
        self.state, self.homings = CarriageState.HOMING, self.homings + 1
        self.ask(lambda driver: driver.start_homing(self._own(self.target_mm)))

    def way_to(self, target_mm: Place, one_sided: bool) -> list[Place]:
        """Round the zones, and with a run-up on each axis that has backlash to take up."""
        area, start_mm = self.area, self.target_mm
        self._refuse_past_travel(target_mm)
        if not one_sided and not any(self.backlash_mm):
            return area.route(start_mm, target_mm)
        reverses = self.play_mm - np.subtract(target_mm, start_mm) > 1e-9
        slack = one_sided | (reverses & np.greater(self.backlash_mm, 0))
        run_up = (target_mm - slack * np.add(self.backlash_mm, RUN_UP_MM)).clip(min=0)
        run_up_mm = tuple(run_up.tolist())
        if run_up_mm == target_mm or area.blocks(run_up, np.array(target_mm)):
            return area.route(start_mm, target_mm)
        return [*area.route(start_mm, run_up_mm), target_mm]

    def start_move(self, way_mm: list[Place], speed_mm_s: float | None, *, one_sided: bool = False) -> None:
        if not self.homed:
            self.error = PositionLostError(f"table {self.entry.name}: it must be homed first")
            return
        self._way, self._speed_mm_s, self._failures = way_mm, speed_mm_s, 0
        self._start_segment()
        self.goal = way_mm[-1], one_sided

    def prepare_for(self, end_mm: Place) -> None:
        """Does the slow part of starting a straight move, which is a write to the disk."""
        if not self.area.zones:
            return
        if self.area.blocks(np.array(self.target_mm), np.array(end_mm)):
            raise self._zone_error(self.stage.named(end_mm))
        self._note_whereabouts(end_mm)

    def step_unhomed(self, shift_mm: Place, speed_mm_s: float) -> None:
        """For a person who steers a table without switches to its zero, and keeps it on its rails.

        The zones still bind it, as long as its steps can be counted on from a known place.
        """
        end_mm = None
        if start_mm := self.reckoned_mm:
            end_mm = tuple(np.add(start_mm, shift_mm).tolist())
            in_zone, touches = self.area.blocks(np.array(start_mm), np.array([start_mm, end_mm]))
            if touches and not in_zone:  # a zone that was drawn round it may be left
                raise InputError(STEP_INTO_ZONE)
        self.forget_position()
        middle_mm = np.divide(self.stage.travel_mm, 2)  # so that it may go either way
        self.driver.start_homing(self._own(middle_mm))
        self.driver.wait_for_stop()
        self.driver.start_move(self._own(middle_mm + shift_mm), self._own_speed(speed_mm_s, shift_mm))
        self.driver.wait_for_stop()
        self.reckoned_mm = end_mm

    def wait(self) -> None:
        self.ask(lambda driver: driver.wait_for_stop())

    def poll_motion(self) -> MotionReport | None:
        report = self.ask(lambda driver: cast(ReportsMotion, driver).poll_motion())
        return report and replace(report, position_mm=self._place(report.position_mm))

    def request_position(self) -> None:
        self.ask(lambda driver: driver.request_position())

    def read_position(self) -> None:
        before_mm, self.read_s = self.readback_mm, clock.monotonic()
        self.readback_mm = self._place(self.ask(lambda driver: driver.read_position())) or before_mm
        step_mm = self.facts.resolution_mm if self.facts else 0
        moved = math.dist(before_mm, self.readback_mm) > STILL_MM + 2 * step_mm
        if moved and self.state is CarriageState.AT_REST:
            self.forget_position()
            raise SafetyStopError(
                f"table {self.entry.name}: it has moved unasked; someone may be at the board's own controls"
            )

    def go_on(self, on_retry: Callable[[TableError], None]) -> None:
        """After a read-back: comes to rest, starts the next segment, or sends a failed one again."""
        if not self.error:
            self._way = self._way[1:]
        elif self.state is CarriageState.MOVING and self._may_retry(self.error):
            on_retry(self.error)
            self.error = None
            self._route_again()
        if isinstance(self.error, StrayedError):
            self.forget_position()
        elif self.error:
            self.lose_position()
        elif self._way:
            self._start_segment()
        else:
            self.state = CarriageState.AT_REST

    def stop(self) -> None:
        """Notes where it came to rest, for the next command."""
        position_mm, readback_mm = self.driver.stop(), self.readback_mm
        if self.homed and position_mm:
            self._interlock.note(self.entry.name, Whereabouts(at_mm=position_mm))
        self.lose_position()
        self.readback_mm, self.error = readback_mm, None

    def _zone_error(self, goal: str) -> InputError:
        start = self.stage.named(self.target_mm)
        return InputError(f"table {self.entry.name}: going from {start} to {goal} touches a keep-out zone")

    def _own(self, place_mm: Place | Array) -> Place:
        return tuple(map(float, place_mm) if self.stage.counts_alike else self.stage.own(place_mm).tolist())

    def _place(self, own: Place | None) -> Place | None:
        if own is not None and len(own) != len(self.stage.axes):
            raise InputError(
                f"table {self.entry.name}: its driver gives the position {own}, but the rig file gives it "
                f"the axes {', '.join(self.entry.axes)}; correct travel_mm or travel_deg"
            )
        if own is None:
            return None
        return tuple(map(float, own) if self.stage.counts_alike else self.stage.place(own).tolist())

    def _own_speed(self, speed_mm_s: float | None, shift_mm: Place | Array) -> float | None:
        """A driver counts a degree as a mm."""
        if not (speed_mm_s and any(shift_mm[ANGLE:])):
            return speed_mm_s
        return speed_mm_s * math.hypot(*self._own(shift_mm)) / math.hypot(*shift_mm)

    def _left_mm(self) -> Place | None:
        return self._place(self._interlock.whereabouts(self.entry.name).at_mm)

    def _refuse_past_travel(self, end_mm: Place) -> None:
        """Whatever its driver would do. An axis that it lacks has no travel."""
        if not all(0 <= mm <= most_mm for mm, most_mm in zip(end_mm, self.stage.travel_mm, strict=True)):
            lacking = [AXES[axis] for axis, mm in enumerate(end_mm) if mm and axis not in self.stage.axes]
            past = (
                f"{self.stage.named(end_mm)} is past its travel of {self.stage.named(self.stage.travel_mm)}"
            )
            raise InputError(
                f"table {self.entry.name}: " + (f"it has no {lacking[0]} axis" if lacking else past)
            )

    def _may_retry(self, error: TableError) -> bool:
        self._failures += 1
        return not isinstance(error, PositionLostError) and self._failures < MOVE_TRIES

    def _route_again(self) -> None:
        """A damaged move may have ended anywhere, so neither a free line nor the play is known any more."""
        if not self.area.zones and not any(self.backlash_mm):
            return
        self._interlock.note(self.entry.name, Whereabouts())
        if (at_mm := self._place(self.driver.stop())) is None:
            self.error = PositionLostError(f"table {self.entry.name}: a move went astray")
        elif self.area.blocks(np.array(at_mm), np.array(at_mm)):
            self.lose_position()
            raise SafetyStopError(f"table {self.entry.name}: a damaged move ended in a keep-out zone")
        elif any(self.backlash_mm):
            start_mm, play_mm = self._segment_start
            self.target_mm, self.play_mm = at_mm, self._play_after_mm(play_mm, np.subtract(at_mm, start_mm))
            self._way = self.way_to(self._way[-1], one_sided=bool(self.goal and self.goal[1]))
        else:
            self.target_mm, self._way = at_mm, [*self.area.route(at_mm, self._way[0]), *self._way[1:]]

    def _start_segment(self) -> None:
        end_mm = self._way[0]
        self._refuse_past_travel(end_mm)
        self.prepare_for(end_mm)
        shift_mm = np.subtract(end_mm, self.target_mm)
        self.ask(
            lambda driver: driver.start_move(self._own(end_mm), self._own_speed(self._speed_mm_s, shift_mm))
        )
        if any(self.backlash_mm):
            self._segment_start = self.target_mm, self.play_mm
            self.play_mm = self._play_after_mm(self.play_mm, shift_mm)
        self.state, self.target_mm = CarriageState.MOVING, end_mm

    def _play_after_mm(self, play_mm: Array, shift_mm: Array) -> Array:
        return (play_mm - shift_mm).clip(0, self.backlash_mm)

    def _note_whereabouts(self, end_mm: Place) -> None:
        """Before a move: if this process died during it, could the next one home the table?"""
        clear = not self.area.blocks_homing(self.target_mm, end_mm)
        self._interlock.note(self.entry.name, Whereabouts(home_clear_of=self.area.zones if clear else ()))


def _with_turning(facts: TableFacts, stage: Stage) -> TableFacts:
    """The lowest speed and acceleration, and the coarsest resolution, with the angle counted as arc."""
    if ANGLE not in stage.axes:
        return facts
    if stage.entry.travel_mm and not facts.turning:
        raise InputError("its driver does not say how fast and how finely it turns; see docs/plugins.md")
    linear = facts.speed_mm_s, facts.acceleration_mm_s2, facts.resolution_mm
    arc = [figure * stage.mm_per_deg for figure in facts.limits("angle")]
    speeds, accelerations, resolutions = zip(arc, linear if stage.entry.travel_mm else arc, strict=True)
    return replace(
        facts,
        speed_mm_s=min(speeds),
        acceleration_mm_s2=min(accelerations),
        resolution_mm=max(resolutions),
        x_limits=facts.along_x,
    )


def why_it_cannot_home(
    entry: TableEntry, interlock: Interlock, more_zones: Sequence[Corners] = ()
) -> str | None:
    """Why a table that is not homed cannot find its zero alone, with the fix. None if it can."""
    stage = stage_named(interlock.rig, entry.name)
    area = FreeArea.of(stage).with_zones(more_zones)
    left = interlock.whereabouts(entry.name)
    home = ", ".join("0" * len(stage.axes))
    by_hand = f"bring it to ({home}) and run `{interlock.command('clear')} --zeroed {entry.name}`"
    by_keys = f"`{interlock.command('jog')} --table {entry.name}`"
    if entry.homing == "manual":
        if left.at_mm:
            return None
        return (
            f"table {entry.name} has no switches, and its position is not known; {by_hand}, or use {by_keys}"
        )
    if entry.way_home_clear or set(area.zones) <= set(left.home_clear_of):
        return None
    if left.at_mm and not area.blocks_homing(tuple(stage.place(left.at_mm).tolist())):
        return None
    place = (
        f"stands at ({', '.join(f'{at:.0f}' for at in left.at_mm)})"
        if left.at_mm
        else "is in an unknown place"
    )
    return (
        f"table {entry.name} {place}, and homing from there could cross a keep-out zone; {by_hand}, "
        f"or use {by_keys}"
    )
