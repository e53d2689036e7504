"""A board's settings, and whether they suit the rig file."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ...common.arrays import XY
from ...common.errors import InputError
from ..table import TableFacts, TableLink
from .replies import Status

NEEDED = ("$100", "$101", "$110", "$111", "$120", "$121", "$130", "$131")
# A change in one of these moves every label. "VER" holds the name that `$I=` gave the board.
GEOMETRY = ("$100", "$101", "$3", "$22", "$23", "$27", "VER")
FACTORY_DEFAULTS = {"$100": 250, "$110": 500, "$120": 10, "$130": 200}
SLOWEST_HOMING_MM_MIN = 300  # assumed where the board does not say
OLDEST_FLUIDNC = (3, 9, 5)  # before it, `G4 P0` does not wait for a move to end
# Only these are stored with a dataset. Firmwares keep network names and keys under many other numbers.
HARMLESS = re.compile(r"VER|OPT|FIRMWARE|\$(N[01]|[0-6]|1[0-3]|2[0-7]|3[0-2]|1[0-3][0-2])")
HARMLESS_ON_GRBLHAL = re.compile(r"\$(14|4[3-9]|481)")


def is_harmless(key: str, firmware: str) -> bool:
    return bool(HARMLESS.fullmatch(key) or (firmware == "grblHAL" and HARMLESS_ON_GRBLHAL.fullmatch(key)))


class BoardRefusedError(InputError):
    def __init__(self, table: str, problems: list[str]) -> None:
        super().__init__(f"{table}: {'. Also, '.join(problems)}")
        self.problems = problems


@dataclass(frozen=True)
class Machine:
    settings: dict[str, str]  # "$100", "$N0", "VER" and so on

    def number(self, key: str, default: float = 0) -> float:
        try:
            value = float(self.settings[key])
        except (KeyError, ValueError):
            return default
        return value if math.isfinite(value) else default

    def pair(self, x_number: int) -> XY:
        return self.number(f"${x_number}"), self.number(f"${x_number + 1}")

    def is_on(self, key: str) -> bool:
        """grblHAL keeps more options in the higher bits."""
        return self.has_bit(key, 0)

    @cached_property
    def firmware(self) -> str:
        if "FluidNC" in self.settings.get("VER", ""):
            return "FluidNC"
        # Built for old G-code senders, grblHAL hides its name. Its version and its buffer still show it.
        hidden = self.settings.get("VER", "").startswith("1.1f.202") and ",1024" in self.settings.get(
            "OPT", ""
        )
        return "grblHAL" if hidden or "FIRMWARE" in self.settings else "Grbl"

    def has_bit(self, key: str, bit: int) -> bool:
        return bool(int(self.number(key)) >> bit & 1)

    def built_with(self, letter: str) -> bool:
        return self.firmware != "FluidNC" and letter in self.settings.get("OPT", "").partition(",")[0]

    @cached_property
    def feed_per_speed(self) -> float:
        """GRBL's CoreXY build applies a feed rate to the motors, which go further than the carriage."""
        return math.sqrt(2) if self.firmware == "Grbl" and self.built_with("C") else 1

    @property
    def homed_axes(self) -> str | None:
        """Which axes `$H` homes, if the board says."""
        if self.firmware != "grblHAL" or "$44" not in self.settings:
            return None
        cycles = [f"${number}" for number in range(44, 50)]
        return "".join(
            axis for bit, axis in enumerate("XYZ") if any(self.has_bit(key, bit) for key in cycles)
        )

    @property
    def touches_switches(self) -> bool:
        """Whether the carriage may creep up to its switches, with no alarm."""
        return self.number("$27") > 0 and not (self.is_on("$20") or self.is_on("$21"))

    @property
    def soft_limit_margin_mm(self) -> float:
        """How much of `$130` and `$131` a table cannot use while soft limits are on."""
        return self._switch_inset_mm + (0 if self.built_with("Z") else self.number("$27"))

    @property
    def _switch_inset_mm(self) -> float:
        """With hard limits on, grblHAL keeps its soft limits a pull-off from the switches at both ends."""
        return self.number("$27") if self.firmware == "grblHAL" and self.is_on("$21") else 0

    def inside_soft_limits(self, machine_mm: XY) -> XY:
        """Home is rounded to a step, so a target on the table's edge can lie just past a soft limit."""
        if not self.is_on("$20") or self.firmware == "FluidNC":  # which allows for that itself
            return machine_mm
        inside_mm = list(machine_mm)
        for axis, (at_mm, sign) in enumerate(zip(machine_mm, self.away_from_switches, strict=True)):
            length_mm = self.pair(130)[axis] - self._switch_inset_mm
            low_mm, high_mm = -length_mm, -self._switch_inset_mm
            if self.built_with("Z"):  # homing sets the origin
                low_mm, high_mm = sorted((0, sign * length_mm))
            clipped_mm = min(max(at_mm, low_mm + 0.001), high_mm - 0.001)
            if abs(clipped_mm - at_mm) <= 2 * self.tolerance_mm:
                inside_mm[axis] = clipped_mm
        return inside_mm[0], inside_mm[1]

    @cached_property
    def mm_per_unit(self) -> float:
        return 25.4 if self.is_on("$13") else 1.0

    def position_mm(self, status: Status, work_offset: XY) -> XY:
        x, y = status.machine_position(work_offset)
        return x * self.mm_per_unit, y * self.mm_per_unit

    @cached_property
    def tolerance_mm(self) -> float:
        """Half a step, the rounding of two printed numbers, and that of the board's 32-bit floats."""
        printing_mm = 0.0001 * 25.4 if self.is_on("$13") else 0.001
        return 0.5 / min(self.pair(100)) + printing_mm + 0.0005 + 3e-7 * max(self.pair(130))

    @property
    def away_from_switches(self) -> XY:
        """The board's direction for each table axis. With homing off it is the board's own."""
        mask = int(self.number("$23")) if self.is_on("$22") else 3
        return (1 if mask & 1 else -1), (1 if mask & 2 else -1)

    @property
    def longest_homing_s(self) -> float:
        """Each axis in turn searches 1.5 times its travel, then creeps over 5 times the pull-off."""
        seek_mm_min = self.number("$25") or SLOWEST_HOMING_MM_MIN
        creep_mm_min = self.number("$24") or SLOWEST_HOMING_MM_MIN / 10
        search_min = 1.5 * (sum(self.pair(130)) + self.number("$132")) / seek_mm_min
        return 60 * (search_min + 3 * 5 * self.number("$27", 5) / creep_mm_min) + 10

    def facts(self) -> TableFacts:
        kept = {key: value for key, value in self.settings.items() if is_harmless(key, self.firmware)}
        settings = {"firmware": self.firmware, **kept}
        limits = min(self.pair(110)) / 60, min(self.pair(120))
        x_limits = self.number("$110") / 60, self.number("$120")
        return TableFacts(*limits, 1 / min(self.pair(100)), settings, x_limits, self.touches_switches)

    def contradictions(self, link: TableLink) -> Iterator[str]:
        """Each reason not to move this table, with its fix."""
        found = re.search(r"FluidNC v(\d+)\.(\d+)\.(\d+)", self.settings.get("VER", ""))
        if found and tuple(map(int, found.groups())) < OLDEST_FLUIDNC:
            yield f"{found[0]} does not say when a move has ended; install v3.9.5 or later"
            return
        if missing := [key for key in NEEDED if self.number(key) <= 0]:
            yield f"the board gives no {', '.join(missing)}; it needs GRBL 1.1, grblHAL or a current FluidNC"
            return
        yield from self._step_contradictions(link)
        for key in ("$N0", "$N1"):
            line = self.settings.get(key, "").upper()
            if re.search(r"[XY]|G28|G30", line) and not re.search(r"G92|G10", line):
                yield f"the startup line {key}={line} moves the table at each reset; clear it with {key}="
        # grblHAL lists `$44` only in the builds whose `$10` has more than GRBL's two bits.
        if self.homed_axes is not None and not self.has_bit("$10", 4):
            yield (
                f"with $10={self.settings.get('$10')} the board reports neither its switches nor its stop "
                f"inputs; set $10={int(self.number('$10')) | 48}"
            )
        if link.homing == "switches":
            yield from self._homing_contradictions(link)
        elif self.is_on("$20"):
            yield 'homing = "manual", but soft limits need a homed board; set $20=0, or homing = "switches"'
        elif self.firmware == "grblHAL" and int(self.number("$22")) & 0b100_0101 == 0b101:
            yield f'homing = "manual", but the board stays locked until it is homed; {self.unlock_fix}'

    @property
    def unlock_fix(self) -> str:
        return f'set $22={int(self.number("$22")) & ~0b100}, or homing = "switches"'

    def _step_contradictions(self, link: TableLink) -> Iterator[str]:
        if link.steps_per_mm is None:
            if all(self.number(key) == value for key, value in FACTORY_DEFAULTS.items()):
                yield "the board has GRBL's factory settings; enter the table's, or confirm with steps_per_mm"
            return
        for key in ("$100", "$101"):
            if abs(self.number(key) - link.steps_per_mm) > 0.001:
                yield (
                    f"steps_per_mm = {link.steps_per_mm:g}, but the board has {key}={self.settings[key]}; "
                    "correct the one that is wrong"
                )

    def _homing_contradictions(self, link: TableLink) -> Iterator[str]:
        if not self.is_on("$22"):
            yield 'homing = "switches", but the board has homing off; set $22=1, or homing = "manual"'
        elif "$23" not in self.settings:
            yield "the board does not say at which end its switches are ($23); update its firmware"
        elif (axes := self.homed_axes) is not None and not axes.startswith("XY"):
            yield "its homing cycles leave out X or Y; set $44=3 and $45=0"
        margin_mm = self.soft_limit_margin_mm if self.is_on("$20") else 0
        for key, travel_mm in zip(("$130", "$131"), link.travel_mm, strict=True):
            if self.number(key) < travel_mm + margin_mm:
                yield (
                    f"travel_mm has {travel_mm:g}, but {key}={self.settings[key]} allows "
                    f"{self.number(key) - margin_mm:g}; lower travel_mm or, if the rails are that long, "
                    f"set {key}={travel_mm + max(margin_mm, self.number('$27')):g}"
                )

    def changes_since(self, first: "Machine") -> Iterator[str]:
        for key in GEOMETRY:
            before, now = first.settings.get(key), self.settings.get(key)
            if before != now:
                yield f"{key} was {before} and is now {now}; restore it, or check that this is the same board"
