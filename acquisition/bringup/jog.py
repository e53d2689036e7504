"""Moving and zeroing one table by keyboard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...common.arrays import XY
from ...common.errors import InputError
from ...rig.table import TableError
from ..devices.carriage import STEP_INTO_ZONE, why_it_cannot_home
from ..devices.fleet import Fleet, TablesFailedError
from ..devices.interlock import Interlock
from ..devices.open_rig import open_tables
from ..rig_file import RigFile

DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "down": (0, -1), "up": (0, 1)}
STEPS_MM = {"1": 0.1, "2": 1.0, "3": 10.0, "4": 100.0}
LONGEST_FREE_STEP_MM = 10.0
SPEED_MM_S = 40.0
KEYS = """\
arrows   move: right is +x, up is +y      1 2 3 4   step: 0.1, 1, 10, 100 mm
h        home on the switches             0         go to (0, 0)
z        take this place as (0, 0)        f         forget the position, and move freely
q        quit                             Ctrl-C    brake and quit"""


@dataclass
class Jog:
    """A table whose position is unknown moves freely: only the person watching keeps it on its rails."""

    fleet: Fleet
    table: int
    step_mm: float = 1.0

    def __post_init__(self) -> None:
        self._entry = self.fleet.entries[self.table]
        self._carriage = self.fleet.carriages[self.table]
        self._manual = self._carriage.manual

    @property
    def position_mm(self) -> XY | None:
        return self.fleet.target_mm[self.table] if self.table in self.fleet.homed else None

    def status(self) -> str:
        at_mm = self.position_mm
        unguarded = "on its rails" + " or out of keep-out zones" * (self._carriage.reckoned_mm is None)
        unknown = f"position unknown: nothing keeps it {unguarded}" if self._manual else "not homed"
        place = f"x {at_mm[0]:.1f}  y {at_mm[1]:.1f} mm" if at_mm else unknown
        return f"{self._entry.name}: {place}; step {self.step_mm:g} mm"

    def press(self, key: str) -> str | None:
        """Gives what to tell the person, if anything."""
        if key in STEPS_MM:
            self.step_mm = STEPS_MM[key]
            return None
        actions = {"h": self._home, "0": self._return, "z": self._zero, "f": self._forget}
        try:
            if key in DIRECTIONS:
                return self._step(DIRECTIONS[key])
            return actions[key]() if key in actions else None
        except InputError as error:  # such as no way round the zones
            return f"{error}."
        except (TableError, TablesFailedError) as error:
            self.fleet.connect(self.table)
            return f"{error}. It is connected again, and its position is unknown."

    def _step(self, direction: XY) -> str | None:
        if at_mm := self.position_mm:
            x_mm, y_mm = (
                min(max(round(at + sign * self.step_mm, 3), 0), travel_mm)
                for at, sign, travel_mm in zip(at_mm, direction, self._entry.travel_mm, strict=True)
            )
            if self.fleet.floors[self.table].blocks(np.array(at_mm), np.array((x_mm, y_mm))):
                raise InputError(STEP_INTO_ZONE)
            self.fleet.move({self.table: (x_mm, y_mm)}, speed_mm_s=SPEED_MM_S)
            end = "That is the end of its travel." + " To go past it, press f." * self._manual
            return end if (x_mm, y_mm) == at_mm else None
        if not self._manual:
            return "Press h to home it first."
        step_mm = self.step_mm = min(self.step_mm, LONGEST_FREE_STEP_MM, min(self._entry.travel_mm) / 2)
        self._carriage.release()
        self._carriage.step_unhomed((direction[0] * step_mm, direction[1] * step_mm), SPEED_MM_S)
        return None

    def _home(self) -> str | None:
        if self._manual:
            return "It does not home here. Bring it to (0, 0) and press z."
        self.fleet.home([self.table])
        return None

    def _return(self) -> str | None:
        if not self.position_mm:
            return "Its position is unknown."
        self.fleet.move({self.table: (0, 0)}, speed_mm_s=SPEED_MM_S)
        return None

    def _zero(self) -> str:
        if not self._manual:
            return "Its switches set its zero: press h."
        self.fleet.forget_position(self.table)
        self.fleet.interlock.mark_zeroed(self._entry.name)
        self.fleet.home([self.table])
        return "This is now (0, 0)."

    def _forget(self) -> str | None:
        if not self._manual:
            return "To move it without homing, quit and add --free."
        self._carriage.release()
        return None


def jog_table(
    rig: RigFile,
    name: str | None,
    free: bool,
    read_key: Callable[[float], str | None],
    show: Callable[[str, str | None], None],
) -> None:
    """`show` gets the status line and any message. Only this table's port is opened."""
    rig.require_tables()
    if name is None and len(rig.tables) > 1:
        raise InputError(f"say which table with --table: {', '.join(table.name for table in rig.tables)}")
    entry = rig.table_named(name or next(table.name for table in rig.tables))
    stranded = not rig.twin and why_it_cannot_home(entry, Interlock(rig))
    driven = entry.model_copy(update={"homing": "manual"}) if free or stranded else entry
    if stranded and entry.homing != "manual":
        show("", "Homing could cross a keep-out zone, so it is driven as a table without switches.")
    # A twin's faults and options name its other tables.
    tables = tuple(driven if table is entry else table for table in rig.tables if rig.twin or table is entry)
    with open_tables(rig.model_copy(update={"tables": tables})) as fleet:
        jog = Jog(fleet, tables.index(driven))
        if driven.homing == "manual" and not free and not fleet.needs_person(jog.table):
            fleet.home([jog.table])  # moves nothing: it takes up the position where it was left
        show(jog.status(), KEYS)
        while (key := read_key(1)) != "q":
            if key:
                message = jog.press(key)
                quits = read_key(0) == "q"  # drops what was typed during the move
                show(jog.status(), message)
                if quits:
                    break
