"""One table's carriage: what is known of its place, and the way that it takes to a target.

Every move of every command passes through `Carriage`, which refuses one that would touch a keep-out zone.
So does homing, and the creep up to the switches.

    DISCONNECTED -connect-> UNHOMED -start_homing-> HOMING -arrive-> AT_REST <-arrive, start_move-> MOVING

A fault that loses the position leads back to UNHOMED, and GIVEN_UP is final. Each call only starts an
exchange or ends one, so that a fleet can run all its tables at once on one thread.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import InputError, SafetyStopError
from ...rig.table import (
    CreepsToSwitches,
    MeasuresSlip,
    PositionLostError,
    Steps,
    StrayedError,
    Table,
    TableError,
    TableFacts,
    WatchesStop,
)
from ..rig_file import TableEntry
from .interlock import Interlock, Whereabouts
from .keep_out import FreeArea

MOVE_TRIES = 4
RUN_UP_MM = 0.5  # of a one-sided approach, on top of the known backlash
HOMING_START_MM = 50  # a slipped table is not sent nearer to its switches at full speed
SWITCH_CORNER_MM = (10.0, 10.0)  # creeping up to the switches stays between this and them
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
    def __init__(self, entry: TableEntry, driver: Table, interlock: Interlock) -> None:
        self.entry, self.driver, self._interlock = entry, driver, interlock
        self.area = FreeArea.of(entry)
        self.state = CarriageState.DISCONNECTED
        self.facts: TableFacts | None = None
        self.homings = 0
        self.given_up_for = ""
        self.target_mm: XY = (0, 0)
        self.readback_mm: XY = (np.nan, np.nan)
        self.read_s = 0.0  # when the read-back was taken
        backlash_mm = entry.backlash_mm * entry.one_sided
        self.backlash_mm: XY = (backlash_mm, backlash_mm)  # what approaches take up
        self.play_mm: Array = np.zeros(2)  # how far the carriage stands beyond its motor
        self.error: TableError | None = None  # kept, so that the other tables finish what they have begun
        self.goal: tuple[XY, bool] | None = None  # of the last move, and whether it was one-sided
        self.reading_mm: XY | None = None  # of the last measurement at the switches
        self.reckoned_mm: XY | None = None  # while a person steps it unhomed
        self._way: list[XY] = []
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
        facts = self.driver.connect()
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
        return bool(self.facts and self.facts.touches_switches) and not self.area.blocks_homing(
            SWITCH_CORNER_MM
        )

    def measure_at_switches(self, *, play: bool) -> Steps[None]:
        """Leaves its result in `reading_mm`. Step it through `ask`."""
        self.reading_mm = self.goal = None
        if self.area.blocks_homing(self.target_mm):
            raise self._zone_error("its switches")
        self._note_whereabouts(self.target_mm)
        if isinstance(self.driver, CreepsToSwitches):
            self.reading_mm = yield from self.driver.creep_to_switches(play=play)
        elif isinstance(self.driver, MeasuresSlip) and not play:
            self.reading_mm = self.driver.measure_slip_mm()
        if self.reading_mm and np.isfinite(self.reading_mm).all():  # it came back to (0, 0) from below
            self.target_mm, self.readback_mm, self.play_mm = (0, 0), (np.nan, np.nan), np.zeros(2)
            self.request_position()
            self.read_position()

    def lose_position(self) -> None:
        if self.homed or self.state is CarriageState.HOMING:
            self.state = CarriageState.UNHOMED
        self.readback_mm, self.goal, self._way = (np.nan, np.nan), None, []
        self.reckoned_mm = None

    def forget_position(self) -> None:
        """For later commands too: it may be anywhere."""
        self.lose_position()
        self._interlock.note(self.entry.name, Whereabouts())

    def release(self) -> None:
        """Hands it to a person, who may then step it past its travel."""
        at_mm = self.target_mm if self.homed else self._interlock.whereabouts(self.entry.name).at_mm
        at_mm = at_mm or self.reckoned_mm
        self.forget_position()
        self.reckoned_mm = at_mm

    def needs_person(self) -> str | None:
        return None if self.homed else why_it_cannot_home(self.entry, self.area, self._interlock)

    def homing_start_mm(self) -> XY:
        x_mm, y_mm = (min(axis_mm, HOMING_START_MM) for axis_mm in self.target_mm)
        return (0, 0) if self.area.blocks_homing((x_mm, y_mm)) else (x_mm, y_mm)

    def start_homing(self) -> None:
        """A table without switches takes up the position at which it was left."""
        if reason := self.needs_person():
            raise InputError(reason)
        if self.homed and not self.manual and self.area.blocks_homing(self.target_mm):
            raise self._zone_error("its switches")
        self.lose_position()
        left_mm = self._interlock.whereabouts(self.entry.name).at_mm if self.manual else None
        self.target_mm, self.play_mm = left_mm or (0, 0), np.zeros(2)
        self._note_whereabouts(self.target_mm)
        self.state, self.homings = CarriageState.HOMING, self.homings + 1
        self.ask(lambda driver: driver.start_homing(self.target_mm))

    def way_to(self, target_mm: XY, one_sided: bool) -> list[XY]:
        """Round the zones, and with a run-up on each axis that has backlash to take up."""
        area, start_mm = self.area, self.target_mm
        if not one_sided and not any(self.backlash_mm):
            return area.route(start_mm, target_mm)
        reverses = self.play_mm - np.subtract(target_mm, start_mm) > 1e-9
        slack = one_sided | (reverses & np.greater(self.backlash_mm, 0))
        run_up = (target_mm - slack * np.add(self.backlash_mm, RUN_UP_MM)).clip(min=0)
        run_up_mm = (float(run_up[0]), float(run_up[1]))
        if run_up_mm == target_mm or area.blocks(run_up, np.array(target_mm)):
            return area.route(start_mm, target_mm)
        return [*area.route(start_mm, run_up_mm), target_mm]

    def start_move(self, way_mm: list[XY], speed_mm_s: float | None, *, one_sided: bool = False) -> None:
        if not self.homed:
            self.error = PositionLostError(f"table {self.entry.name}: it must be homed first")
            return
        self._way, self._speed_mm_s, self._failures = way_mm, speed_mm_s, 0
        self._start_segment()
        self.goal = way_mm[-1], one_sided

    def prepare_for(self, end_mm: XY) -> None:
        """Does the slow part of starting a straight move, which is a write to the disk."""
        if not self.area.zones:
            return
        if self.area.blocks(np.array(self.target_mm), np.array(end_mm)):
            raise self._zone_error(f"{end_mm} mm")
        self._note_whereabouts(end_mm)

    def step_unhomed(self, shift_mm: XY, speed_mm_s: float) -> None:
        """For a person who steers a table without switches to its zero, and keeps it on its rails.

        The zones still bind it, as long as its steps can be counted on from a known place.
        """
        end_mm = None
        if start_mm := self.reckoned_mm:
            end_mm = start_mm[0] + shift_mm[0], start_mm[1] + shift_mm[1]
            in_zone, touches = self.area.blocks(np.array(start_mm), np.array([start_mm, end_mm]))
            if touches and not in_zone:  # a zone that was drawn round it may be left
                raise InputError(STEP_INTO_ZONE)
        self.forget_position()
        x_mm, y_mm = (travel_mm / 2 for travel_mm in self.entry.travel_mm)  # so that it may go either way
        self.driver.start_homing((x_mm, y_mm))
        self.driver.wait_for_stop()
        self.driver.start_move((x_mm + shift_mm[0], y_mm + shift_mm[1]), speed_mm_s)
        self.driver.wait_for_stop()
        self.reckoned_mm = end_mm

    def wait(self) -> None:
        self.ask(lambda driver: driver.wait_for_stop())

    def request_position(self) -> None:
        self.ask(lambda driver: driver.request_position())

    def read_position(self) -> None:
        before_mm, self.read_s = self.readback_mm, clock.monotonic()
        self.readback_mm = self.ask(lambda driver: driver.read_position()) or before_mm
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
        return InputError(
            f"table {self.entry.name}: going from {self.target_mm} to {goal} touches a keep-out zone"
        )

    def _may_retry(self, error: TableError) -> bool:
        self._failures += 1
        return not isinstance(error, PositionLostError) and self._failures < MOVE_TRIES

    def _route_again(self) -> None:
        """A damaged move may have ended anywhere, so the same straight line is no longer known to be free."""
        if not self.area.zones:
            return
        self._interlock.note(self.entry.name, Whereabouts())
        if (at_mm := self.driver.stop()) is None:
            self.error = PositionLostError(f"table {self.entry.name}: a move went astray")
        elif self.area.blocks(np.array(at_mm), np.array(at_mm)):
            self.lose_position()
            raise SafetyStopError(f"table {self.entry.name}: a damaged move ended in a keep-out zone")
        else:
            self.target_mm, self._way = at_mm, [*self.area.route(at_mm, self._way[0]), *self._way[1:]]

    def _start_segment(self) -> None:
        end_mm = self._way[0]
        self.prepare_for(end_mm)
        self.ask(lambda driver: driver.start_move(end_mm, self._speed_mm_s))
        if any(self.backlash_mm):
            self.play_mm = (self.play_mm - np.subtract(end_mm, self.target_mm)).clip(0, self.backlash_mm)
        self.state, self.target_mm = CarriageState.MOVING, end_mm

    def _note_whereabouts(self, end_mm: XY) -> None:
        """Before a move: if this process died during it, could the next one home the table?"""
        clear = not self.area.blocks_homing(self.target_mm, end_mm)
        self._interlock.note(self.entry.name, Whereabouts(home_clear_of=self.area.zones if clear else ()))


def why_it_cannot_home(entry: TableEntry, area: FreeArea, interlock: Interlock) -> str | None:
    """Why a table that is not homed cannot find its zero alone, with the fix. None if it can."""
    left = interlock.whereabouts(entry.name)
    by_hand = f"bring it to (0, 0) and run `{interlock.command('clear')} --zeroed {entry.name}`"
    by_keys = f"`{interlock.command('jog')} --table {entry.name}`"
    if entry.homing == "manual":
        if left.at_mm:
            return None
        return (
            f"table {entry.name} has no switches, and its position is not known; {by_hand}, or use {by_keys}"
        )
    if entry.way_home_clear or set(area.zones) <= set(left.home_clear_of):
        return None
    if left.at_mm and not area.blocks_homing(left.at_mm):
        return None
    place = "stands at ({:.0f}, {:.0f})".format(*left.at_mm) if left.at_mm else "is in an unknown place"
    return (
        f"table {entry.name} {place}, and homing from there could cross a keep-out zone; {by_hand}, "
        f"or use {by_keys}"
    )
