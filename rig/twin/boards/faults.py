"""What can go wrong with a twin's table. Each fault is a function, whose arguments are its parameters.

Any fault also takes `during_move = true`, which holds it back until the middle of the next move.
Durations are in real seconds, also with instant moves. An argument that has a number for each axis is given
by the keys in PER_AXIS. `axis` counts the table's own axes from 0.
"""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from ....common.arrays import Place
from .stroke import Stroke
from .table import TwinTable

TABLE_FAULTS: dict[str, Callable[..., None]] = {}
_SHIFTS = {"x": "x_mm", "y": "y_mm", "z": "z_mm", "angle": "angle_deg"}
PER_AXIS = {"by": _SHIFTS, "at": {axis: f"at_{key}" for axis, key in _SHIFTS.items()}}
_WHOLE_PART = re.compile(r"\d+(?=\.)")


def _fault(function: Callable[..., None]) -> Callable[..., None]:
    TABLE_FAULTS[function.__name__] = function
    return function


def _at_moves(table: TwinTable, first: int, every: int, times: float, action: Callable[[], object]) -> None:
    """Act in the middle of the `first` move from now, and again after each `every` moves."""
    moves_left, times_left = first, times

    def watch(stroke: Stroke) -> bool:
        nonlocal moves_left, times_left
        moves_left -= 1
        if moves_left <= 0:
            moves_left, times_left = every, times_left - 1
            table.board.at((table.board.now_s + stroke.end_s) / 2, action)
        return times_left > 0

    table.board.move_watchers.append(watch)


def _damage_replies(table: TwinTable, prefix: str, times: int, damage: Callable[[str], str]) -> None:
    table.reply_damage.extend(
        lambda line: damage(line) if line.startswith(prefix) else None for _ in range(times)
    )


def _damage_move(table: TwinTable, damage: Callable[[str], str]) -> None:
    move = re.compile(rf"[^$]*[{table.board.firmware.wired}][^$]*")
    table.command_damage.append(lambda sent: damage(sent) if move.fullmatch(sent) else None)


def _slip(table: TwinTable, by: Place, share: float = 1) -> None:
    table.board.carriage.slip(table.board.now_s, *(amount * share for amount in by))


@_fault
def slip(table: TwinTable, by: Place = (1,)) -> None:
    """The carriage shifts and the step counter does not."""
    _slip(table, by)


@_fault
def creep(table: TwinTable, by: Place = (1.5,), moves: int = 200) -> None:
    """That much slip in all, spread over the next moves."""
    _at_moves(table, 1, 1, moves, lambda: _slip(table, tuple(amount / max(moves, 1) for amount in by)))


@_fault
def cancelling_slips(table: TwinTable, by: Place = (2,), moves: int = 20) -> None:
    """A slip that is undone some moves later, unless the table was homed in between."""
    _slip(table, by)
    homings = table.board.carriage.homings
    _at_moves(table, moves, 1, 1, lambda: table.board.carriage.homings == homings and _slip(table, by, -1))


@_fault
def snag(table: TwinTable, by: Place = (2,), every: int = 40, times: float = math.inf) -> None:
    """A cable that keeps catching: a slip after every so many moves. Homing is no cure."""
    _at_moves(table, 1, every, times, lambda: _slip(table, by))


@_fault
def pulled_aside(table: TwinTable, at: Place = (20, 20), radius_mm: float = 3, by: Place = (3,)) -> None:
    """A cable bends the mast at one spot, on every visit. No step is lost."""
    table.board.carriage.pulls.append((at, radius_mm, by))


@_fault
def dead_motor(table: TwinTable, axis: int = 1) -> None:
    """The motor of one axis stops for good. The board counts on, and homing finds no switch."""
    powered = table.board.carriage.powered
    powered[min(axis, len(powered) - 1)] = False


@_fault
def reboot(table: TwinTable) -> None:
    table.board.reboot()


@_fault
def silent_reboot(table: TwinTable) -> None:
    """A reboot whose banner is lost."""
    _damage_replies(table, "Grbl", 1, lambda _: "")
    table.board.reboot()


@_fault
def settings_lost(table: TwinTable) -> None:
    """A reboot with error:7 and the factory's 250 steps/mm."""
    table.board.firmware.damaged = True
    table.board.reboot()


@_fault
def alarm(table: TwinTable, code: int = 1, times: int = 1, every: int = 5) -> None:
    """By default a hard limit, far from any switch. Repeats come after every so many moves."""
    table.board.alarm(code)
    if times > 1:
        _at_moves(table, every, every, times - 1, lambda: table.board.alarm(code))


def _press(table: TwinTable, pin: str, duration_s: float) -> None:
    def release() -> None:
        table.board.inputs = table.board.inputs.replace(pin, "", 1)

    table.board.inputs += pin
    table.later(duration_s, release)


@_fault
def door(table: TwinTable, duration_s: float = 1) -> None:
    _press(table, "D", duration_s)
    table.board.hold("Door")


@_fault
def estop(table: TwinTable, duration_s: float = 1) -> None:
    """On grblHAL its own input; elsewhere the reset input."""
    if table.spec.dialect == "grblhal":
        _press(table, "E", duration_s)
        table.board.alarm(10)
    else:
        _press(table, "R", duration_s)
        table.board.reset()


@_fault
def reset_pin(table: TwinTable, duration_s: float = 3) -> None:
    """An emergency stop on the chip's own reset pin. A short one is a brown-out."""
    table.board.hold_reset_pin(True)
    table.later(duration_s, lambda: table.board.hold_reset_pin(False))


@_fault
def stuck_switch(table: TwinTable, axis: int = 0) -> None:
    """The limit switch of one axis reads closed for good, as with a broken wire."""
    table.board.stuck_switches += table.board.firmware.wired[axis]
    if table.board.firmware.settings[21]:
        table.board.alarm(1)


@_fault
def hold(table: TwinTable, duration_s: float = 0.5) -> None:
    """Someone presses feed hold, and later cycle start."""
    table.board.hold("Hold")
    table.later(duration_s, table.board.resume)


@_fault
def failed_homing(table: TwinTable, code: int = 9, times: int = 1) -> None:
    """The next homing ends in an alarm."""
    table.board.homing_failures += [code] * times


@_fault
def lost_reply(table: TwinTable, times: int = 1) -> None:
    """The next `ok` never comes."""
    _damage_replies(table, "ok", times, lambda _: "")


@_fault
def garbled_reply(table: TwinTable, times: int = 1) -> None:
    """The next reply loses a run of its bytes, and gains a bad one."""

    def garble(line: str) -> str:
        start = table.chance.randrange(len(line))
        return line[:start] + chr(table.chance.randrange(256)) + line[start + table.chance.randint(1, 6) :]

    _damage_replies(table, "", times, garble)


@_fault
def wrong_number(table: TwinTable, times: int = 1) -> None:
    """The next report is well formed, with a wrong x."""

    def falsify(line: str) -> str:
        return _WHOLE_PART.sub(lambda whole: str(int(whole[0]) + table.chance.randint(1, 90)), line, 1)

    _damage_replies(table, "<", times, falsify)


@_fault
def spliced_reply(table: TwinTable, times: int = 1) -> None:
    """The next report is cut off and runs into the line after it."""
    _damage_replies(table, "<", times, lambda line: line[: table.chance.randrange(1, len(line) - 2)])


@_fault
def split_replies(table: TwinTable, pause_s: float = 0.3, duration_s: float = 0.5) -> None:
    """Replies pause in mid-line."""
    table.dribbles_until_s, table.dribble_pause_s = table.now_s + duration_s, pause_s


@_fault
def junk(table: TwinTable, size: int = 2000) -> None:
    """A flood of random bytes before the next reply."""
    _damage_replies(table, "", 1, lambda line: table.chance.randbytes(size).decode("latin-1") + line)


@_fault
def false_idle(table: TwinTable) -> None:
    """The next move is answered at once as if finished, with Idle at the old position."""

    def answer_early(sent: str) -> str:
        table.board.say("ok", "ok", table.board.report())
        return sent

    _damage_move(table, answer_early)


@_fault
def frozen_position(table: TwinTable, duration_s: float = 0.5) -> None:
    """Every report repeats the last one."""
    table.frozen_until_s = table.now_s + duration_s


@_fault
def dropped_digit(table: TwinTable, axis: int = 0) -> None:
    """The next move loses the first digit of one number, and is still valid G-code."""
    letter = table.board.firmware.wired[axis]
    _damage_move(table, lambda sent: re.sub(rf"(?<={letter})(-?)\d", r"\1", sent, count=1))


@_fault
def lost_command(table: TwinTable) -> None:
    """The next move never arrives."""
    _damage_move(table, lambda _: "")


@_fault
def mute(table: TwinTable, duration_s: float = 1) -> None:
    """The board obeys and says nothing."""
    table.muted_until_s = table.now_s + duration_s


@_fault
def blocked_writes(table: TwinTable, duration_s: float = 3) -> None:
    table.wire.block(True)
    table.later(duration_s, lambda: table.wire.block(False))


@_fault
def vanish(table: TwinTable, duration_s: float = 0.5) -> None:
    """The board loses power and its port goes, to return as another device."""

    def unplug() -> None:
        table.board.reboot()
        table.wire.unplug()
        table.later(duration_s, table.wire.plug)

    table.later(0, unplug)


@_fault
def dead(table: TwinTable) -> None:
    """The port goes for good."""
    vanish(table, math.inf)


@_fault
def swap_ports(table: TwinTable, other: TwinTable) -> None:
    """Two tables' ports go, and each returns under the other's name. `other` is a table's index."""
    table.wire, other.wire = other.wire, table.wire
    vanish(table, 0.1)
    vanish(other, 0.1)


def check_table_fault(kind: str, parameters: dict[str, Any]) -> None:
    """Raises ValueError, saying what is known."""
    if kind not in TABLE_FAULTS:
        raise ValueError(f"no table fault {kind!r}; there are: {', '.join(TABLE_FAULTS)}")
    arguments = [*list(inspect.signature(TABLE_FAULTS[kind]).parameters)[1:], "during_move"]
    known = [key for name in arguments for key in PER_AXIS.get(name, {name: name}).values()]
    for key, value in parameters.items():
        if key not in known:
            raise ValueError(f"the fault {kind!r} has no parameter {key!r}; it takes {', '.join(known)}")
        if not isinstance(value, int | float) or math.isnan(value):
            raise ValueError(f"{key} of the fault {kind!r} must be a number, not {value!r}")


def check_axes(parameters: dict[str, Any], axes: Sequence[str]) -> None:
    """Raises ValueError if a fault is along an axis that its table lacks."""
    lacking = [key for keys in PER_AXIS.values() for axis, key in keys.items() if axis not in axes]
    for key, value in parameters.items():
        if value not in range(len(axes)) if key == "axis" else value and key in lacking:
            raise ValueError(f"{key} = {value:g}, but the table's axes are {', '.join(axes)}")


def _per_axis(keys: dict[str, str], default: Place, axes: Sequence[str], given: dict[str, Any]) -> Place:
    """The default is along the table's first axes. It gives way to a height or an angle."""
    if keys["z"] in given or keys["angle"] in given:
        default = ()
    return tuple(given.get(keys[axis], (*default, 0, 0, 0, 0)[index]) for index, axis in enumerate(axes))


def inject_table_fault(
    kind: str, table: TwinTable, tables: Sequence[TwinTable], given: dict[str, Any]
) -> None:
    check_table_fault(kind, given)
    parameters = {key: value for key, value in given.items() if key != "during_move"}
    check_axes(given, axes := table.spec.axis_names)
    for name, argument in inspect.signature(TABLE_FAULTS[kind]).parameters.items():
        if keys := PER_AXIS.get(name):
            parameters = {key: value for key, value in parameters.items() if key not in keys.values()}
            parameters[name] = _per_axis(keys, argument.default, axes, given)
    for key in parameters.keys() & {"times", "size", "code", "axis"}:
        parameters[key] = int(parameters[key]) if math.isfinite(parameters[key]) else parameters[key]
    if kind == "swap_ports":
        parameters["other"] = tables[int(parameters.get("other", tables.index(table) + 1)) % len(tables)]
    if given.get("during_move"):
        _at_moves(table, 1, 1, 1, lambda: TABLE_FAULTS[kind](table, **parameters))
    else:
        TABLE_FAULTS[kind](table, **parameters)
