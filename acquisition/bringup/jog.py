"""Moving and zeroing one table by keyboard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Place
from ...common.errors import InputError
from ...rig.table import TableError, as_text
from ..devices.carriage import STEP_INTO_ZONE, why_it_cannot_home
from ..devices.fleet import Fleet, TablesFailedError
from ..devices.interlock import Interlock
from ..devices.open_rig import open_tables
from ..rig_file import RigFile, TableEntry

DIRECTIONS = {
    "left": ("x", -1),
    "right": ("x", 1),
    "down": ("y", -1),
    "up": ("y", 1),
    # In the room, at whichever end z homes.
    **dict.fromkeys(("d", "pagedown"), ("z", -1)),
    **dict.fromkeys(("u", "pageup"), ("z", 1)),
    **dict.fromkeys(",<", ("angle", -1)),
    **dict.fromkeys(".>", ("angle", 1)),
}
STEPS_MM = {"1": 0.1, "2": 1.0, "3": 10.0, "4": 100.0}  # or degrees
LONGEST_FREE_STEP_MM = 10.0
SPEED_MM_S = 40.0


def _units(entry: TableEntry) -> str:
    return " or ".join(["mm"] * bool(entry.travel_mm) + ["degrees"] * bool(entry.travel_deg))


def _home(entry: TableEntry) -> str:
    return as_text((0,) * len(entry.axes))


def _keys(entry: TableEntry) -> str:
    moves = {
        "x": ("arrows", "move: right is +x" + ", up is +y" * ("y" in entry.axes)),
        "z": ("u d", "raise, lower"),
        "angle": (", .", "turn back, turn on"),
    }
    rows = [
        *(row for axis, row in moves.items() if axis in entry.axes),
        ("1 2 3 4", f"step: 0.1, 1, 10, 100 {_units(entry)}"),
        ("h", "home on the switches"),
        ("0", f"go to {_home(entry)}"),
        ("z", f"take this place as {_home(entry)}"),
        ("f", "forget the position, and move freely"),
        ("q", "quit; Ctrl-C brakes first"),
    ]
    return "\n".join(f"{keys:9}{action}" for keys, action in rows)


@dataclass
class Jog:
    """A table whose position is unknown moves freely: only the person watching keeps it on its rails."""

    fleet: Fleet
    table: int
    step_mm: float = 1.0

    def __post_init__(self) -> None:
        self._entry = self.fleet.entries[self.table]
        self._carriage = self.fleet.carriages[self.table]
        self._stage, self._manual = self._carriage.stage, self._carriage.manual

    @property
    def position_mm(self) -> Place | None:
        return self.fleet.target_mm[self.table] if self.table in self.fleet.homed else None

    def status(self) -> str:
        at_mm = self.position_mm
        unguarded = "on its rails" + " or out of keep-out zones" * (self._carriage.reckoned_mm is None)
        unknown = f"position unknown: nothing keeps it {unguarded}" if self._manual else "not homed"
        own = zip(self._entry.axes, self._stage.own(at_mm), strict=True) if at_mm else ()
        parts = [f"{axis} {at:.1f}" for axis, at in own]
        linear = len(self._entry.travel_mm)
        places = ["  ".join(parts[:linear]) + " mm"] * bool(linear) + [f"{p} degrees" for p in parts[linear:]]
        place = "  ".join(places) if at_mm else unknown
        return f"{self._entry.name}: {place}; step {self.step_mm:g} {_units(self._entry)}"

    def press(self, key: str) -> str | None:
        """Gives what to tell the person, if anything."""
        if key in STEPS_MM:
            self.step_mm = STEPS_MM[key]
            return None
        actions = {"h": self._home, "0": self._return, "z": self._zero, "f": self._forget}
        try:
            if key in DIRECTIONS:
                return self._step(*DIRECTIONS[key])
            return actions[key]() if key in actions else None
        except InputError as error:  # such as no way round the zones
            return f"{error}."
        except (TableError, TablesFailedError) as error:
            self.fleet.connect(self.table)
            return f"{error}. It is connected again, and its position is unknown."

    def _step(self, axis: str, sign: int) -> str | None:
        entry, stage = self._entry, self._stage
        if axis not in entry.axes:
            return f"It has no {axis} axis."
        if axis == "z" and entry.z_homes_at == "top":
            sign = -sign
        direction = sign * np.equal(entry.axes, axis)
        if at_mm := self.position_mm:
            own = (stage.own(at_mm) + self.step_mm * direction).round(3).clip(0, entry.travel)
            target_mm = tuple(stage.place(own).tolist())
            if self.fleet.floors[self.table].blocks(np.array(at_mm), np.array(target_mm)):
                raise InputError(STEP_INTO_ZONE)
            self.fleet.move({self.table: target_mm}, speed_mm_s=SPEED_MM_S)
            end = "That is the end of its travel." + " To go past it, press f." * self._manual
            return end if target_mm == at_mm else None
        if not self._manual:
            return "Press h to home it first."
        self.step_mm = min(self.step_mm, LONGEST_FREE_STEP_MM, min(entry.travel) / 2)
        self._carriage.release()
        self._carriage.step_unhomed(tuple(stage.place(self.step_mm * direction).tolist()), SPEED_MM_S)
        return None

    def _home(self) -> str | None:
        if self._manual:
            return f"It does not home here. Bring it to {_home(self._entry)} and press z."
        self.fleet.home([self.table])
        return None

    def _return(self) -> str | None:
        if not self.position_mm:
            return "Its position is unknown."
        self.fleet.move({self.table: self._stage.home_mm}, speed_mm_s=SPEED_MM_S)
        return None

    def _zero(self) -> str:
        if not self._manual:
            return "Its switches set its zero: press h."
        self.fleet.forget_position(self.table)
        self.fleet.interlock.mark_zeroed(self._entry.name)
        self.fleet.home([self.table])
        return f"This is now {_home(self._entry)}."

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
    users = tuple(user for user in rig.users if rig.twin or user.on == entry.name)
    with open_tables(rig.model_copy(update={"tables": tables, "users": users})) as fleet:
        jog = Jog(fleet, tables.index(driven))
        if driven.homing == "manual" and not free and not fleet.needs_person(jog.table):
            fleet.home([jog.table])  # moves nothing: it takes up the position where it was left
        show(jog.status(), _keys(entry))
        while (key := read_key(1)) != "q":
            if key:
                message = jog.press(key)
                quits = read_key(0) == "q"  # drops what was typed during the move
                show(jog.status(), message)
                if quits:
                    break
