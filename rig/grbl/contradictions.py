"""Whether a board's settings suit the rig file."""

import re
from collections.abc import Iterator

from ...common.errors import InputError
from .machine import ACCELERATION, LENGTH, RATE, STEPS, Machine, homing_fix, is_xy_table

FACTORY_DEFAULTS = {STEPS: 250, RATE: 500, ACCELERATION: 10, LENGTH: 200}
OLDEST_FLUIDNC = (3, 9, 5)  # before it, `G4 P0` does not wait for a move to end
SPARE_DEG = 5  # for a slip, between a turntable's far end and the place where its switch would open again


class BoardRefusedError(InputError):
    def __init__(self, table: str, problems: list[str]) -> None:
        super().__init__(f"{table}: {'. Also, '.join(problems)}")
        self.problems = problems


def contradictions(machine: Machine) -> Iterator[str]:
    """Each reason not to move this table, with its fix."""
    settings, link = machine.settings, machine.link
    found = re.search(r"FluidNC v(\d+)\.(\d+)\.(\d+)", settings.get("VER", ""))
    if found and tuple(map(int, found.groups())) < OLDEST_FLUIDNC:
        yield f"{found[0]} does not say when a move has ended; install v3.9.5 or later"
        return
    if link.travel_deg and "$100" in settings and machine.keys(STEPS)[-1] not in settings:
        spare = " or ".join(f'"{axis}"' for axis in "xyz" if axis not in link.axes)
        fix = (
            f"set turntable_axis to the one that turns it: {spare}" if spare else "it needs a board with four"
        )
        yield f"the board has no {link.letters[-1]} axis for the turntable; {fix}"
        return
    if missing := [
        key for first in FACTORY_DEFAULTS for key in machine.keys(first) if machine.number(key) <= 0
    ]:
        yield f"the board gives no {', '.join(missing)}; it needs GRBL 1.1, grblHAL or a current FluidNC"
        return
    yield from _steps(machine)
    for key in ("$N0", "$N1"):
        line = settings.get(key, "").upper()
        if re.search(rf"[XY{link.letters}]|G28|G30", line) and not re.search(r"G92|G10", line):
            yield f"the startup line {key}={line} moves the table at each reset; clear it with {key}="
    # grblHAL lists `$44` only in the builds whose `$10` has more than GRBL's two bits.
    if machine.homed_axes is not None and not machine.has_bit("$10", 4):
        yield (
            f"with $10={settings.get('$10')} the board reports neither its switches nor its stop "
            f"inputs; set $10={int(machine.number('$10')) | 48}"
        )
    if link.homing == "switches":
        yield from _homing(machine)
        yield from _lengths(machine)
    elif machine.is_on("$20"):
        yield 'homing = "manual", but soft limits need a homed board; set $20=0, or homing = "switches"'
    elif machine.firmware == "grblHAL" and int(machine.number("$22")) & 0b100_0101 == 0b101:
        yield f'homing = "manual", but the board stays locked until it is homed; {machine.unlock_fix}'


def _steps(machine: Machine) -> Iterator[str]:
    link, pinned = machine.link, machine.link.pinned_steps
    for key, steps in zip(machine.keys(STEPS), pinned, strict=False):
        if abs(machine.number(key) - steps) > 0.001:
            yield (
                f"steps_per_mm = {steps:g}, but the board has {key}={machine.settings[key]}; "
                "correct the one that is wrong"
            )
    untouched = [
        link.letters[axis]
        for axis in range(len(pinned), len(link.axes))
        if all(machine.each(first)[axis] == value for first, value in FACTORY_DEFAULTS.items())
    ]
    if untouched:
        yield (
            f"the board has GRBL's factory settings for {' and '.join(untouched)}; enter the table's, or "
            f"confirm them with steps_per_mm = [{', '.join(f'{steps:g}' for steps in machine.each(STEPS))}]"
        )


def _homing(machine: Machine) -> Iterator[str]:
    link, homed = machine.link, machine.homed_axes
    if not machine.is_on("$22"):
        yield 'homing = "switches", but the board has homing off; set $22=1, or homing = "manual"'
    elif "$23" not in machine.settings:
        yield "the board does not say at which end its switches are ($23); update its firmware"
    elif homed is not None:
        fix = homing_fix(machine.firmware, link)
        if left_out := sorted(set(link.letters) - set(homed)):
            yield f"its homing cycles leave out {' and '.join(left_out)}; {fix}"
        # An XY table may be a milling machine, whose Z has a switch and is best out of the way.
        elif (others := sorted(set(homed) - set(link.letters))) and not is_xy_table(link):
            yield f"it also homes {' and '.join(others)}, which this table lacks; {fix}"
        elif "z" in link.axes:
            first = next(cycle for cycle in machine.homing_cycles or () if set(cycle) & set("XYZ"))
            if set(first) & set("XY"):
                yield f"it does not home Z before X and Y, as the way home must go; {fix}"
    most_deg = 360 - SPARE_DEG - machine.number("$27")
    if (link.travel_deg or 0) > most_deg and not link.switch_closes_once:
        yield (
            f"with travel_deg = {link.travel_deg:g} the turntable can pass its switch, so homing "
            f"could end a turn off and wind the cable; lower it to {most_deg:g}, or set "
            'homing = "manual", or switch_closes_once = true if the switch is geared so'
        )


def _lengths(machine: Machine) -> Iterator[str]:
    margin = machine.soft_limit_margin_mm if machine.is_on("$20") else 0
    for axis, key, travel in zip(machine.link.axes, machine.keys(LENGTH), machine.link.travel, strict=True):
        name, able = (
            ("travel_deg", "it turns that far")
            if axis == "angle"
            else ("travel_mm", "the rails are that long")
        )
        if machine.number(key) < travel + margin:
            yield (
                f"{name} has {travel:g}, but {key}={machine.settings[key]} allows "
                f"{machine.number(key) - margin:g}; lower {name} or, if {able}, "
                f"set {key}={travel + max(margin, machine.number('$27')):g}"
            )
