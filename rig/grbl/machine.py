"""What a board's settings mean for the axes of one table. A name in mm holds degrees for a turntable."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import mul

from ...common.arrays import Place
from ..table import TableFacts, TableLink
from .replies import BOARD_AXES, Status

# The first of the settings that each axis has.
STEPS, RATE, ACCELERATION, LENGTH = 100, 110, 120, 130
# A change in one of these, or in an axis's steps, moves every label. "VER" holds the name that `$I=` gave.
GEOMETRY = ("$3", "$22", "$23", "$27", "VER")
HOMING_CYCLES = [f"${number}" for number in range(44, 50)]  # grblHAL's
SLOWEST_HOMING_MM_MIN = 300  # assumed where the board does not say
# Only these are stored with a dataset. Firmwares keep network names and keys under many other numbers.
HARMLESS = re.compile(r"VER|OPT|FIRMWARE|\$(N[01]|[0-6]|1[0-3]|2[0-7]|3[0-2]|1[0-3][0-5])")
HARMLESS_ON_GRBLHAL = re.compile(r"\$(14|4[3-9]|481)")


def is_harmless(key: str, firmware: str) -> bool:
    return bool(HARMLESS.fullmatch(key) or (firmware == "grblHAL" and HARMLESS_ON_GRBLHAL.fullmatch(key)))


def is_xy_table(link: TableLink) -> bool:
    return link.axes == ("x", "y")


def homing_fix(firmware: str, link: TableLink) -> str:
    """How to make a board home the axes of this table, and no others."""
    named = " and ".join(link.letters)
    if firmware == "FluidNC":
        return f"give {named} a homing cycle in its YAML, and cycle: 0 to every other axis"
    if firmware == "grblHAL":
        masks = [sum(1 << BOARD_AXES.index(letter) for letter in link.letters), 0]
        if "z" in link.axes:  # first, which clears the work space
            masks = [4, masks[0] - 4]
        return f"set $44={masks[0]} and $45={masks[1]}, and any of $46 to $49 to 0"
    if len(link.letters) == 3:
        return "flash GRBL's stock build, which homes Z and then X and Y"
    if is_xy_table(link):
        return "rebuild it with HOMING_CYCLE_0 set to X and Y, and no other cycle"
    return f'rebuild it with HOMING_SINGLE_AXIS_COMMANDS to home {named} alone, or set homing = "manual"'


@dataclass(frozen=True)
class Machine:
    settings: dict[str, str]  # "$100", "$N0", "VER" and so on
    link: TableLink

    def number(self, key: str, default: float = 0) -> float:
        try:
            value = float(self.settings[key])
        except (KeyError, ValueError):
            return default
        return value if math.isfinite(value) else default

    @cached_property
    def columns(self) -> list[int]:
        """The board's number for each of the table's axes."""
        return [BOARD_AXES.index(letter) for letter in self.link.letters]

    def keys(self, first: int) -> list[str]:
        return [f"${first + column}" for column in self.columns]

    def each(self, first: int) -> Place:
        return tuple(map(self.number, self.keys(first)))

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
    def homing_cycles(self) -> list[str] | None:
        """The axes that `$H` homes, in turn, if the board says."""
        if self.firmware != "grblHAL" or "$44" not in self.settings:
            return None
        axes = list(enumerate(BOARD_AXES))
        return ["".join(letter for bit, letter in axes if self.has_bit(key, bit)) for key in HOMING_CYCLES]

    @property
    def homed_axes(self) -> str | None:
        return None if (cycles := self.homing_cycles) is None else "".join(cycles)

    @property
    def homing_commands(self) -> list[bytes]:
        """GRBL's `$H` homes the axes that it was built for, and it does not say which those are."""
        if self.firmware == "Grbl" and self.built_with("H") and not is_xy_table(self.link):
            return [f"$H{letter}".encode() for letter in "ZXY" if letter in self.link.letters]
        return [b"$H"]

    @property
    def touches_switches(self) -> bool:
        """Whether the carriage may creep up to its switches, with no alarm."""
        return self.number("$27") > 0 and not (self.is_on("$20") or self.is_on("$21"))

    @property
    def soft_limit_margin_mm(self) -> float:
        """How much of `$130` and its like a table cannot use while soft limits are on."""
        return self._switch_inset_mm + (0 if self.built_with("Z") else self.number("$27"))

    @property
    def _switch_inset_mm(self) -> float:
        """With hard limits on, grblHAL keeps its soft limits a pull-off from the switches at both ends."""
        return self.number("$27") if self.firmware == "grblHAL" and self.is_on("$21") else 0

    def inside_soft_limits(self, machine_mm: Place) -> Place:
        """Home is rounded to a step, so a target on the table's edge can lie just past a soft limit."""
        if not self.is_on("$20") or self.firmware == "FluidNC":  # which allows for that itself
            return machine_mm
        inside_mm = list(machine_mm)
        for axis, (at_mm, sign) in enumerate(zip(machine_mm, self.away_from_switches, strict=True)):
            length_mm = self.each(LENGTH)[axis] - self._switch_inset_mm
            low_mm, high_mm = -length_mm, -self._switch_inset_mm
            if self.built_with("Z"):  # homing sets the origin
                low_mm, high_mm = sorted((0, sign * length_mm))
            clipped_mm = min(max(at_mm, low_mm + 0.001), high_mm - 0.001)
            if abs(clipped_mm - at_mm) <= 2 * self.tolerances_mm[axis]:
                inside_mm[axis] = clipped_mm
        return tuple(inside_mm)

    @cached_property
    def mm_per_unit(self) -> Place:
        """Of each axis in a report. A board gives inches for all that it does not know to be rotary."""
        return tuple(
            25.4 if self.is_on("$13") and not self._is_rotary(column) else 1.0 for column in self.columns
        )

    def _is_rotary(self, column: int) -> bool:
        past_z = column - BOARD_AXES.index("A")
        return past_z >= 0 and (self.firmware == "FluidNC" or self.has_bit("$376", past_z))

    def position_mm(self, status: Status, work_offset: Place) -> Place:
        return tuple(map(mul, status.machine_position(work_offset), self.mm_per_unit))

    @cached_property
    def tolerances_mm(self) -> Place:
        """Half a step, the rounding of two printed numbers, and that of the board's 32-bit floats."""
        printing_mm = 0.0001 * 25.4 if self.is_on("$13") else 0.001
        rounding_mm = printing_mm + 0.0005 + 3e-7 * max(self.each(LENGTH))
        return tuple(0.5 / steps + rounding_mm for steps in self.each(STEPS))

    @cached_property
    def away_from_switches(self) -> Place:
        """The board's direction for each table axis. With homing off it is the board's own.

        G-code's Z grows upwards, so a z that is zeroed by hand at the top goes the other way.
        """
        if self.is_on("$22"):
            return tuple(1 if self.has_bit("$23", column) else -1 for column in self.columns)
        return tuple(-1 if axis == "z" and self.link.z_homes_at == "top" else 1 for axis in self.link.axes)

    @property
    def longest_homing_s(self) -> float:
        """Each axis in turn searches 1.5 times its travel, then creeps over 5 times the pull-off."""
        seek_mm_min = self.number("$25") or SLOWEST_HOMING_MM_MIN
        creep_mm_min = self.number("$24") or SLOWEST_HOMING_MM_MIN / 10
        top_mm_min = dict(zip(self.columns, self.each(RATE), strict=True))
        total_min = 0.0
        for column in {0, 1, 2, *self.columns}:  # it may home axes that the table lacks
            top = top_mm_min.get(column, math.inf)
            total_min += 1.5 * self.number(f"${LENGTH + column}") / min(seek_mm_min, top)
            total_min += 5 * self.number("$27", 5) / min(creep_mm_min, top)
        return 60 * total_min + 10

    def facts(self) -> TableFacts:
        kept = {key: value for key, value in self.settings.items() if is_harmless(key, self.firmware)}
        figures = zip(self.link.axes, self.each(RATE), self.each(ACCELERATION), self.each(STEPS), strict=True)
        own = {axis: (rate / 60, acceleration, 1 / steps) for axis, rate, acceleration, steps in figures}
        speeds, accelerations, resolutions = zip(
            *list(own.values())[: len(self.link.travel_mm) or 1], strict=True
        )
        z_end = "bottom" if "z" in own and self.away_from_switches[2] > 0 else "top"
        return TableFacts(
            min(speeds[:2]),
            min(accelerations[:2]),
            max(resolutions),
            {"firmware": self.firmware, **kept},
            x_limits=own["x"][:2] if "x" in own else None,
            touches_switches=self.touches_switches,
            z_homes_at=z_end if "z" in own else None,
            turning=own.get("angle"),
            z_limits=own["z"][:2] if "z" in own else None,
        )

    @property
    def unlock_fix(self) -> str:
        return f'set $22={int(self.number("$22")) & ~0b100}, or homing = "switches"'

    def changes_since(self, first: "Machine") -> Iterator[str]:
        for key in (*self.keys(STEPS), *GEOMETRY):
            before, now = first.settings.get(key), self.settings.get(key)
            if before != now:
                yield f"{key} was {before} and is now {now}; restore it, or check that this is the same board"
