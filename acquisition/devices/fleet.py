"""All tables of a rig, moved at once, and what is known of each."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import DeviceError, InputError, SafetyStopError
from ...rig.motion import move_time_s
from ...rig.table import MotionReport, PositionLostError, Table, TableError, TableFacts
from ..rig_file import RigFile
from . import interlock
from .keep_out import FreeArea

MOVE_TRIES = 4
RUN_UP_MM = 0.5  # of a one-sided approach, on top of the known backlash
HOMING_START_MM = 50  # a slipped table is not sent nearer to its switches at full speed


class TablesFailedError(DeviceError):
    """Some tables must be connected and homed again. The others are at rest on their targets."""

    def __init__(self, errors: dict[int, TableError]) -> None:
        super().__init__("; ".join(map(str, errors.values())))
        self.errors = errors


class Fleet:
    def __init__(self, rig: RigFile, drivers: Sequence[Table]) -> None:
        self.entries = rig.tables
        self.drivers = drivers
        self.floors: Sequence[FreeArea] = [FreeArea(entry.travel_mm) for entry in rig.tables]
        self.facts: dict[int, TableFacts] = {}
        self.active = list(range(len(drivers)))
        self.lost: dict[int, str] = {}
        self.homed: set[int] = set()
        self.homings: Counter[int] = Counter()
        self.target_mm: list[XY] = [(0, 0)] * len(drivers)
        self.readback_mm: Array = np.full((len(drivers), 2), np.nan)
        self.stopped_ns = 0  # when the last move ended, on the monotonic clock
        self.on_retry: Callable[[int, TableError], None] = lambda table, error: None
        self.rig = rig
        self._backlash_mm = [entry.backlash_mm * entry.one_sided for entry in rig.tables]
        self._play_mm = np.zeros((len(drivers), 2))  # how far each carriage stands beyond its motor
        self._goal: tuple[Mapping[int, XY], bool] | None = None  # and whether it is one-sided
        self._approached_mm: Mapping[int, XY] | None = None
        self._ways: dict[int, list[XY]] = {}
        self._speed_mm_s: float | None = None
        self._errors: dict[int, TableError] = {}

    def connect(self, table: int) -> None:
        self.homed.discard(table)
        self.facts[table] = self.drivers[table].connect()

    def connect_all(self) -> None:
        for table in self.active:
            try:
                self.connect(table)
            except (InputError, TableError) as error:
                raise self.rig.error(f"tables[{table}]", str(error)) from error

    def give_up(self, table: int, reason: str) -> None:
        self.active.remove(table)
        self.homed.discard(table)
        self.lost[table] = reason
        self.readback_mm[table] = np.nan
        self.drivers[table].stop()

    @property
    def moving(self) -> bool:
        return bool(self._ways)

    def manual(self, table: int) -> bool:
        return self.entries[table].homing == "manual"

    def forget_position(self, table: int) -> None:
        self.homed.discard(table)
        interlock.leave_at(self.rig.name, self.entries[table].name, None)

    def needs_person(self, table: int) -> str | None:
        """Why this table cannot find its zero alone, if it cannot."""
        name = self.entries[table].name
        if table in self.homed or interlock.left_at_mm(self.rig.name, name) is not None:
            return None
        cause = (
            "it has no switches" if self.manual(table) else "homing from there could cross a keep-out zone"
        )
        return (
            f"table {name} has lost its position, and {cause}. Bring it to (0, 0), "
            f"then run `csirig clear --rig RIG --zeroed {name}`, or use `csirig jog`"
        )

    def home(self, tables: Iterable[int] | None = None) -> None:
        """A manual table keeps the position that it knows, or takes the one at which it was left."""
        tables = [
            t for t in (self.active if tables is None else tables) if not (self.manual(t) and t in self.homed)
        ]
        for table in tables:
            if reason := self.needs_person(table):
                raise InputError(reason)
        self.move({table: self._homing_start_mm(table) for table in tables if table in self.homed})
        self.homed -= set(tables)
        self.homings.update(tables)
        for table in tables:
            left_mm = interlock.left_at_mm(self.rig.name, self.entries[table].name)
            self.target_mm[table] = left_mm if left_mm and self.manual(table) else (0, 0)
            self._play_mm[table] = 0
            self._note_if_astray(table, self.target_mm[table])
            self._each([table], methodcaller("start_homing", self.target_mm[table]))
        self._arrive(tables)
        self.homed |= set(tables) - set(self._errors)
        self._raise(self._take_errors())

    def everyone(self, targets_mm: Array) -> dict[int, XY]:
        """A plan's stop, (tables, 2), as the targets of the tables that still work."""
        targets = targets_mm.tolist()
        return {table: (targets[table][0], targets[table][1]) for table in self.active}

    def move(
        self, targets_mm: Mapping[int, XY], *, one_sided: bool = False, speed_mm_s: float | None = None
    ) -> None:
        """Returns when every table has been read back at rest on its target."""
        if one_sided and targets_mm == self._approached_mm:
            return  # waiting for a room to calm down moves nothing
        if (targets_mm, one_sided) != self._goal:
            self.start_move(targets_mm, one_sided=one_sided, speed_mm_s=speed_mm_s)
        self.finish_move()
        self._approached_mm = targets_mm if one_sided else None

    def start_move(
        self, targets_mm: Mapping[int, XY], *, one_sided: bool = False, speed_mm_s: float | None = None
    ) -> None:
        """`one_sided` arrives from below on both axes, whatever the rig file says of backlash."""
        self.finish_move()
        self._goal, self._speed_mm_s, self._approached_mm = (targets_mm, one_sided), speed_mm_s, None
        self._ways = {table: self._way(table, target, one_sided) for table, target in targets_mm.items()}
        self._start_segments()

    def prepare_launch(self, moves: Mapping[int, tuple[XY, float | None]]) -> None:
        """Does beforehand what would delay a `launch` to these targets at these speeds."""
        for table, (_, speed_mm_s) in moves.items():
            if speed_mm_s:  # a move that goes nowhere sets the feed
                self.launch(table, self.target_mm[table], speed_mm_s)
        stopped_ns = self.stopped_ns
        self.finish_move()
        self.stopped_ns = stopped_ns
        for table, (target_mm, _) in moves.items():
            if len(self.floors[table].zones_mm):
                self._note_if_astray(table, target_mm)

    def launch(self, table: int, target_mm: XY, speed_mm_s: float | None) -> None:
        """Starts one table straight there, with no run-up or detour. `finish_move` ends it."""
        self._ways[table], self._speed_mm_s, self._approached_mm = [target_mm], None, None
        self._start_segment(table, target_mm, speed_mm_s)

    def poll_motion(self, table: int) -> MotionReport | None:
        """Of a table that implements ReportsMotion. An error is kept for `finish_move`."""
        return self._each([table], methodcaller("poll_motion")).get(table)

    def finish_move(self) -> None:
        tries: Counter[int] = Counter()
        failed: dict[int, TableError] = {}
        while self._ways:
            self._arrive(list(self._ways))
            errors = self._take_errors()
            for table, way in self._ways.items():
                if table not in errors:
                    way.pop(0)
                    continue
                tries[table] += 1
                if isinstance(errors[table], PositionLostError) or tries[table] == MOVE_TRIES:
                    failed[table] = errors[table]
                else:
                    self.on_retry(table, errors[table])
            self._ways = {table: way for table, way in self._ways.items() if way and table not in failed}
            self._start_segments()
        self._goal = None
        self._raise(failed)

    def check_still(self) -> None:
        """Reads every table back again. One whose reply was only garbled is asked again."""
        asked = [table for table in self.active if table in self.homed]
        for attempt in range(1, MOVE_TRIES + 1):
            self._read_back(asked)
            errors = self._take_errors()
            if (
                not errors
                or attempt == MOVE_TRIES
                or any(isinstance(e, PositionLostError) for e in errors.values())
            ):
                return self._raise(errors)
            for table, error in errors.items():
                self.on_retry(table, error)
        return None

    def measure_slips_mm(self, tables: list[int]) -> Mapping[int, XY | None]:
        """Of tables that implement MeasuresSlip. They end at (0, 0)."""
        self.move(dict.fromkeys(tables, (0, 0)))
        measured_mm = self._each(tables, methodcaller("measure_slip_mm"))
        self._raise(self._take_errors())
        self._play_mm[[table for table in tables if measured_mm[table]]] = 0  # they came back from below
        return measured_mm

    def carriages_mm(self) -> Array:
        """(tables, 2): the read-back, plus any backlash that an edge left no room to take up."""
        return self.readback_mm + self._play_mm

    def uncertainty_mm(self, table: int) -> float:
        """Of a label, relative to the table's others."""
        return math.hypot(self.facts[table].resolution_mm, self.entries[table].relative_mm)

    def crossing_s(self) -> float:
        """The longest that one table needs from corner to corner."""
        return max(
            float(move_time_s(max(self.entries[t].travel_mm), facts.speed_mm_s, facts.acceleration_mm_s2))
            for t, facts in self.facts.items()
        )

    def park(self) -> None:
        self.move({table: (0, 0) for table in self.active if table in self.homed})

    def stop(self) -> None:
        """Brakes every table, and notes where those without switches came to rest."""
        self._ways, self._goal, self._errors = {}, None, {}
        connected = [table for table in self.active if table in self.facts]
        for table in connected:
            self.drivers[table].start_stopping()
        for table in connected:
            position_mm = self.drivers[table].stop()
            if self.manual(table) and table in self.homed:
                interlock.leave_at(self.rig.name, self.entries[table].name, position_mm)
        self.homed.clear()

    def _homing_start_mm(self, table: int) -> XY:
        x_mm, y_mm = (min(axis_mm, HOMING_START_MM) for axis_mm in self.target_mm[table])
        return (0, 0) if self.floors[table].blocks_homing((x_mm, y_mm)) else (x_mm, y_mm)

    def _way(self, table: int, target_mm: XY, one_sided: bool) -> list[XY]:
        floor, start_mm, backlash_mm = self.floors[table], self.target_mm[table], self._backlash_mm[table]
        if not one_sided and not backlash_mm:
            return floor.route(start_mm, target_mm)
        slack = one_sided | (self._play_mm[table] - np.subtract(target_mm, start_mm) > 1e-9)
        run_up = (target_mm - slack * (backlash_mm + RUN_UP_MM)).clip(min=0)
        run_up_mm = (float(run_up[0]), float(run_up[1]))
        if run_up_mm == target_mm or floor.blocks(run_up, np.array(target_mm)):
            return floor.route(start_mm, target_mm)
        return [*floor.route(start_mm, run_up_mm), target_mm]

    def _start_segments(self) -> None:
        for table, way in self._ways.items():
            self._start_segment(table, way[0], self._speed_mm_s)

    def _start_segment(self, table: int, end_mm: XY, speed_mm_s: float | None) -> None:
        if self._backlash_mm[table]:
            moved_mm = np.subtract(end_mm, self.target_mm[table])
            self._play_mm[table] = (self._play_mm[table] - moved_mm).clip(0, self._backlash_mm[table])
        if len(self.floors[table].zones_mm):
            self._note_if_astray(table, end_mm)
        self.target_mm[table] = end_mm
        try:
            self.drivers[table].start_move(end_mm, speed_mm_s)
        except TableError as error:
            self._errors[table] = error

    def _note_if_astray(self, table: int, end_mm: XY) -> None:
        """Before a move: if we died during it, could the next run home this table?"""
        along_mm = np.linspace(self.target_mm[table], end_mm, 9)
        astray = self.manual(table) or self.floors[table].blocks_homing(along_mm)
        interlock.leave_at(self.rig.name, self.entries[table].name, None if astray else (0, 0))

    def _arrive(self, tables: list[int]) -> None:
        self._each(tables, methodcaller("wait_for_stop"))
        self.stopped_ns = clock.monotonic_ns()
        self._read_back(tables)

    def _read_back(self, tables: list[int]) -> None:
        self._each(tables, methodcaller("request_position"))
        for table, position_mm in self._each(tables, methodcaller("read_position")).items():
            self.readback_mm[table] = position_mm

    def _each(self, tables: list[int], action: Callable[[Table], Any]) -> dict[int, Any]:
        """One table's failure is kept for later, so that the others finish what they have begun."""
        results: dict[int, Any] = {}
        for table in tables:
            try:
                if table not in self._errors:
                    results[table] = action(self.drivers[table])
            except TableError as error:
                self._errors[table] = error
            except SafetyStopError:
                self.homed.discard(table)
                raise
        return results

    def _take_errors(self) -> dict[int, TableError]:
        errors, self._errors = self._errors, {}
        return errors

    def _raise(self, errors: dict[int, TableError]) -> None:
        if errors:
            self.homed -= set(errors)
            self.readback_mm[list(errors)] = np.nan
            raise TablesFailedError(errors)
