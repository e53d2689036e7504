"""All tables of a rig, moved at once. Tables are numbered as in the rig file.

Every position here is a place, as `acquisition/stage.py` defines it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ...common import clock
from ...common.arrays import Array, Place
from ...common.errors import DeviceError, InputError
from ...rig.table import MotionReport, PositionLostError, Table, TableError, TableFacts
from ..rig_file import RigFile
from ..stage import stages
from .carriage import MOVE_TRIES, Carriage, CarriageState
from .interlock import Interlock
from .keep_out import FreeArea

UNWATCHED_S = 1.0  # tables that were not read for longer are read again before they move


class TablesFailedError(DeviceError):
    """Some tables must be connected and homed again. The others are at rest on their targets."""

    def __init__(self, errors: dict[int, TableError]) -> None:
        super().__init__("; ".join(map(str, errors.values())))
        self.errors = errors


class Fleet:
    def __init__(self, rig: RigFile, drivers: Sequence[Table], interlock: Interlock) -> None:
        self.rig, self.entries, self.interlock = rig, rig.tables, interlock
        self.stages = stages(rig)
        self.width = self.stages[0].width if self.stages else 2  # of a place
        self.carriages = [Carriage(*table, interlock) for table in zip(self.stages, drivers, strict=True)]
        self.stopped_ns = 0  # when the last move ended, on the monotonic clock
        self.on_retry: Callable[[int, TableError], None] = lambda table, error: None

    @property
    def active(self) -> list[int]:
        return [t for t, each in enumerate(self.carriages) if each.state is not CarriageState.GIVEN_UP]

    @property
    def lost(self) -> dict[int, str]:
        """Why each table that is not active was given up."""
        return {t: self.carriages[t].given_up_for for t in self._in(CarriageState.GIVEN_UP)}

    @property
    def homed(self) -> frozenset[int]:
        return frozenset(t for t, each in enumerate(self.carriages) if each.homed)

    @property
    def moving(self) -> bool:
        return bool(self._in(CarriageState.MOVING))

    @property
    def homings(self) -> Counter[int]:
        return Counter({t: each.homings for t, each in enumerate(self.carriages)})

    @property
    def facts(self) -> dict[int, TableFacts]:
        """A turntable's figures are counted in, as mm of arc."""
        return {t: each.facts for t, each in enumerate(self.carriages) if each.facts}

    @property
    def target_mm(self) -> list[Place]:
        return [each.target_mm for each in self.carriages]

    @property
    def readback_mm(self) -> Array:
        """(tables, width), NaN where unknown."""
        return np.array([each.readback_mm for each in self.carriages], float)

    @property
    def floors(self) -> Sequence[FreeArea]:
        """Where each table may go."""
        return [each.area for each in self.carriages]

    def add_zones(self, areas: Sequence[FreeArea]) -> None:
        """A campaign's keep-out zones, on top of the rig file's. Call it before homing."""
        for carriage, area in zip(self.carriages, areas, strict=True):
            carriage.area = carriage.area.with_zones(area.zones)

    def carriages_mm(self) -> Array:
        """(tables, width): the read-back, plus any backlash that an edge left no room to take up."""
        return self.readback_mm + [each.play_mm for each in self.carriages]

    def backlash_mm(self, table: int) -> Place:
        """What approaches from below take up, on each axis."""
        return self.carriages[table].backlash_mm

    def assume_backlash(self, table: int, backlash_mm: Place) -> None:
        """In place of the rig file's. Call it after a one-sided move, which leaves no play."""
        carriage = self.carriages[table]
        carriage.backlash_mm, carriage.play_mm = backlash_mm, np.zeros(self.width)

    def uncertainty_mm(self, table: int) -> float:
        """Of a label, relative to the table's others."""
        return math.hypot(self.facts[table].resolution_mm, self.entries[table].relative_mm)

    def crossing_s(self) -> float:
        """The longest that one table needs from corner to corner."""
        return max((each.crossing_s() for each in self.carriages), default=0)

    def manual(self, table: int) -> bool:
        return self.carriages[table].manual

    def connect(self, table: int) -> None:
        self.carriages[table].connect()

    def connect_all(self) -> None:
        for table in self.active:
            try:
                self.connect(table)
            except (InputError, TableError) as error:
                raise self.rig.error(f"tables[{table}]", str(error)) from error

    def give_up(self, table: int, reason: str) -> None:
        self.carriages[table].give_up(reason)

    def forget_position(self, table: int) -> None:
        self.carriages[table].forget_position()

    def needs_person(self, table: int) -> str | None:
        """Why this table cannot find its zero alone, if it cannot."""
        return self.carriages[table].needs_person()

    def home(self, tables: Iterable[int] | None = None) -> None:
        """A manual table keeps the position that it knows, or takes the one at which it was left."""
        asked = {t: self.carriages[t] for t in (self.active if tables is None else tables)}
        chosen = {t: each for t, each in asked.items() if not (each.manual and each.homed)}
        if reasons := list(filter(None, map(self.needs_person, chosen))):
            raise InputError(". Also, ".join(reasons))
        self.finish_move()
        self.move({t: each.homing_start_mm() for t, each in chosen.items() if each.homed})
        for carriage in chosen.values():
            carriage.start_homing()
        self.finish_move()

    def everyone(self, targets_mm: Array) -> dict[int, Place]:
        """A plan's point, (tables, width), as the targets of the tables that still work."""
        targets = targets_mm.tolist()
        return {table: tuple(targets[table]) for table in self.active}

    def move(
        self, targets_mm: Mapping[int, Place], *, one_sided: bool = False, speed_mm_s: float | None = None
    ) -> None:
        """Returns when every table has been read back at rest on its target.

        A move that `start_move` began is not begun again. Nor is a one-sided approach repeated, so that
        waiting for a room to calm down moves nothing.
        """
        begun = all(self.carriages[t].goal == (target_mm, one_sided) for t, target_mm in targets_mm.items())
        if not (begun and (one_sided or self.moving)):
            self.start_move(targets_mm, one_sided=one_sided, speed_mm_s=speed_mm_s)
        self.finish_move()

    def start_move(
        self, targets_mm: Mapping[int, Place], *, one_sided: bool = False, speed_mm_s: float | None = None
    ) -> None:
        """`one_sided` arrives from below on every axis, whatever the rig file says of backlash."""
        self._come_to_known_places()
        ways_mm = {t: self.carriages[t].way_to(target_mm, one_sided) for t, target_mm in targets_mm.items()}
        for table, way_mm in ways_mm.items():
            self.carriages[table].start_move(way_mm, speed_mm_s, one_sided=one_sided)

    def prepare_launch(self, moves: Mapping[int, tuple[Place, float | None]]) -> None:
        """Does beforehand what would delay a `launch` to these targets at these speeds."""
        self._come_to_known_places()
        for table, (_, speed_mm_s) in moves.items():
            if speed_mm_s:  # a move that goes nowhere sets the feed
                self.launch(table, self.carriages[table].target_mm, speed_mm_s)
        stopped_ns = self.stopped_ns
        self.finish_move()
        self.stopped_ns = stopped_ns
        for table, (target_mm, _) in moves.items():
            self.carriages[table].prepare_for(target_mm)

    def launch(self, table: int, target_mm: Place, speed_mm_s: float | None) -> None:
        """Starts one table straight there, with no run-up or detour. `finish_move` ends it."""
        self.carriages[table].start_move([target_mm], speed_mm_s)

    def poll_motion(self, table: int) -> MotionReport | None:
        """Of a table that implements ReportsMotion. An error is kept for `finish_move`."""
        return self.carriages[table].poll_motion()

    def finish_move(self) -> None:
        while under_way := self._in(CarriageState.MOVING, CarriageState.HOMING):
            for table in under_way:
                self.carriages[table].wait()
            self.stopped_ns = clock.monotonic_ns()
            self._read_back(under_way)
            for table in under_way:
                self.carriages[table].go_on(partial(self.on_retry, table))
        self._raise_errors()

    def check_still(self) -> None:
        """Reads every table back again. One whose reply was only garbled is asked again."""
        for attempt in range(1, MOVE_TRIES + 1):
            self._read_back(sorted(self.homed))
            errors = self._errors()
            lost = any(isinstance(error, PositionLostError) for error in errors.values())
            if not errors or lost or attempt == MOVE_TRIES:
                break
            for table, error in errors.items():
                self.carriages[table].error = None
                self.on_retry(table, error)
        self._raise_errors()

    def touches_switches(self, table: int) -> bool:
        return self.carriages[table].touches_switches

    def measure_slips_mm(self, tables: list[int], *, near: bool = False) -> Mapping[int, Place | None]:
        """None for a table that cannot touch its switches, and infinite for a slip of over about 5 mm.

        `near` says that no table has slipped as far as that, which saves a slow approach of some seconds.
        """
        return self._at_switches(tables, near=near, play=False)

    def measure_plays_mm(self, tables: list[int]) -> Mapping[int, Place | None]:
        """An upper bound of each axis's backlash, for tables that were just homed."""
        return self._at_switches(tables, near=True, play=True)

    def park(self) -> None:
        self.move(dict.fromkeys(sorted(self.homed), (0,) * self.width))

    def stop(self) -> None:
        """Brakes every table at once, and notes where each came to rest."""
        connected = [self.carriages[table] for table in self.active if self.carriages[table].facts]
        for carriage in connected:
            carriage.driver.start_stopping()
        for carriage in connected:
            carriage.stop()
        if reason := next(filter(None, (carriage.suspected_stop() for carriage in connected)), None):
            self.interlock.latch(reason)
        if self.interlock.latched():  # the stop may have cut the motors' power under a board that counted on
            for carriage in connected:
                if carriage.manual:
                    carriage.forget_position()

    def _come_to_known_places(self) -> None:
        """During a pause, someone may have pressed a stop, or driven a table by its board's own controls."""
        self.finish_move()
        since_s = clock.monotonic() - UNWATCHED_S
        if any(each.homed and each.read_s < since_s for each in self.carriages):
            self.check_still()

    def _at_switches(self, tables: list[int], *, near: bool, play: bool) -> dict[int, Place | None]:
        able = {table: self.carriages[table] for table in tables if self.touches_switches(table)}
        self.move({t: each.stage.home_mm if near else each.homing_start_mm() for t, each in able.items()})
        measuring = {each: each.measure_at_switches(play=play) for each in able.values()}
        while measuring:
            for carriage, steps in list(measuring.items()):
                if not carriage.ask(lambda _, steps=steps: next(steps, "ended") is None):
                    del measuring[carriage]
            # A board that reboots unheard could be in an emergency stop.
            waiting = [t for t in sorted(self.homed) if self.carriages[t] not in measuring]
            since_s = clock.monotonic() - UNWATCHED_S / 2
            self._read_back([t for t in waiting if self.carriages[t].read_s < since_s])
        self._raise_errors()
        return dict.fromkeys(tables) | {table: each.reading_mm for table, each in able.items()}

    def _in(self, *states: CarriageState) -> list[int]:
        return [table for table, each in enumerate(self.carriages) if each.state in states]

    def _read_back(self, tables: list[int]) -> None:
        for table in tables:
            self.carriages[table].request_position()
        for table in tables:
            self.carriages[table].read_position()

    def _errors(self) -> dict[int, TableError]:
        return {table: each.error for table, each in enumerate(self.carriages) if each.error}

    def _raise_errors(self) -> None:
        if errors := self._errors():
            for table in errors:
                self.carriages[table].error = None
                self.carriages[table].lose_position()
            raise TablesFailedError(errors)
