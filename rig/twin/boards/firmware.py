"""What a twin's board stores, and the words that it prints, in each dialect."""

from operator import sub

from ....common.arrays import XY, Place
from .carriage import PULL_OFF_MM
from .gcode import RefusedError
from .spec import LETTERS, TwinTableSpec

FACTORY: dict[int, float] = {
    **{0: 10, 1: 25, 2: 0, 3: 0, 4: 0, 5: 0, 6: 0, 10: 1, 11: 0.01, 12: 0.002, 13: 0},
    **{20: 0, 21: 0, 22: 0, 23: 0, 24: 25, 25: 500, 26: 250, 27: 1, 30: 1000, 31: 0, 32: 0},
    **{
        first + axis: value
        for first, value in ((100, 250), (110, 500), (120, 10), (130, 200))
        for axis in range(3)
    },
}
BANNERS = {
    "grbl": "Grbl 1.1h ['$' for help]",
    "grblhal": "GrblHAL 1.1f ['$' or '$HELP' for help]",
    "fluidnc": "Grbl {series} [FluidNC v{version} (noradio) '$' for help]",
}
BUILD_INFO = {
    "grbl": ["[VER:1.1h.20190830:]", "[OPT:V{options},15,128]"],
    "grblhal": [
        "[VER:1.1f.20250101:]",
        "[OPT:VNMSL{options},35,1024,{count},0]",
        "[AXS:{count}:{letters}]",
        "[FIRMWARE:grblHAL]",
    ],
    "fluidnc": [
        "[VER:{series} FluidNC v{version} (esp32-noradio) :]",
        "[OPT:PHS]",
        "[MSG: Machine: XY table]",
    ],
}
EXTRA_FIELDS = {"grbl": "", "grblhal": "|WCS:G54|H:1,3", "fluidnc": ""}  # beside the overrides


class Firmware:
    def __init__(self, spec: TwinTableSpec) -> None:
        self.dialect, self._spec = spec.dialect, spec
        self._version = tuple(map(int, spec.fluidnc_version.split(".")))
        axes = spec.axes()
        self.wired = "".join(axis.letter for axis in axes)
        self._numbers = [axis.number for axis in axes]
        self.letters = LETTERS[: max(2, *self._numbers) + 1]  # that the build has
        self.forget()
        self.settings |= {
            **{1: 255, 10: spec.reports == "machine", 13: spec.inches, 22: spec.homing == "switches"},
            **{23: sum(1 << axis.number for axis in axes if not axis.switch_is_positive)},
            **{24: 100, 25: 1000, 27: PULL_OFF_MM},
        }
        for axis in axes:
            values = (
                axis.steps_per_mm,
                60 * axis.speed_mm_s,
                axis.acceleration_mm_s2,
                axis.travel_mm + 2 * PULL_OFF_MM,
            )
            self.settings |= {100 + 10 * row + axis.number: value for row, value in enumerate(values)}
        upright = "".join(axis.letter for axis in axes if axis.name == "z")
        usual = ("Z", "XY") if spec.homes_z_first else (upright, self.wired.replace(upright, ""))
        self._cycles = [letters for letters in spec.homing_cycles or usual if letters]
        if self.dialect == "grblhal":
            self.settings |= {10: self.settings[10] + 48, 46: 0}
            masks = [sum(1 << LETTERS.index(letter) for letter in set(cycle)) for cycle in self._cycles]
            self.settings |= {44: 0, 45: 0} | dict(enumerate(masks, 44))
            self.settings |= {376: 2 ** (len(self.letters) - 3) - 1} if len(self.letters) > 3 else {}
            self.settings[22] += 8 * spec.homing_sets_origin * self.settings[22]
        self.settings |= spec.settings
        self.startup_lines = [spec.startup_line, ""]
        self.stored_offset_mm: Place = spec.work_offset_mm or (0,) * len(axes)
        self.damaged = False
        self.writes = 0  # to the EEPROM
        self.rx_bytes = 1024 if spec.dialect == "grblhal" else 128

    def forget(self) -> None:
        """Back to the factory's settings."""
        further = range(3, len(self.letters))
        self.settings = FACTORY | {
            first + n: FACTORY[first] for first in (100, 110, 120, 130) for n in further
        }

    def words(self, template: str) -> str:
        options = "C" * self._spec.corexy + "Z" * self.sets_origin + "H" * self._spec.single_axis_homing
        version, build = self._spec.fluidnc_version, {"count": len(self.letters), "letters": self.letters}
        return template.format(options=options, version=version, series=version.rpartition(".")[0], **build)

    def is_fluidnc_before(self, *version: int) -> bool:
        return self.dialect == "fluidnc" and self._version < version

    def grblhal_bit(self, number: int, bit: int) -> bool:
        return self.dialect == "grblhal" and bool(int(self.settings.get(number, 0)) >> bit & 1)

    @property
    def sets_origin(self) -> bool:
        return self.grblhal_bit(22, 3) if self.dialect == "grblhal" else self._spec.homing_sets_origin

    def homing_cycles(self, letters: str) -> list[str]:
        """The axes that `$H`, followed by these letters, homes together and in turn."""
        if letters:
            able = self.dialect != "grbl" or (self._spec.single_axis_homing and len(letters) == 1)
            if not able or set(letters) - set(self.letters):
                raise RefusedError(3)
            return [letters]
        if self.dialect != "grblhal":
            return self._cycles
        masks = filter(None, (int(self.settings.get(number, 0)) for number in range(44, 50)))
        return ["".join(letter for bit, letter in enumerate(LETTERS) if mask >> bit & 1) for mask in masks]

    def home_mm(self, letter: str) -> float:
        if self.sets_origin:
            return 0
        axis = LETTERS.index(letter)
        at_negative_end = int(self.settings[23]) >> axis & 1
        pull_off_mm = 0 if self.dialect == "fluidnc" else self.settings[27]  # its range begins at home
        return pull_off_mm - self.settings[130 + axis] if at_negative_end else -pull_off_mm

    def allows(self, letter: str, at_mm: float) -> bool:
        """By the soft limits, which have no tolerance except on FluidNC."""
        axis = LETTERS.index(letter)
        spare_mm = 1 / self.settings[100 + axis] if self.dialect == "fluidnc" else 0
        if self.grblhal_bit(21, 0):
            spare_mm = -self.settings[27]
        far_mm = self.settings[130 + axis] + spare_mm
        if not self.sets_origin:
            return -far_mm <= at_mm <= spare_mm
        return -max(spare_mm, 0) <= (at_mm if int(self.settings[23]) >> axis & 1 else -at_mm) <= far_mm

    def each(self, x_number: int) -> list[float]:
        """A setting of each wired axis."""
        return [self.settings[x_number + number] for number in self._numbers]

    def store(self, line: str) -> None:
        """`$N0=...` or `$100=...`."""
        key, equals, value = line[1:].partition("=")
        if key in ("N0", "N1") and equals:
            self.startup_lines[int(key[1])] = value
        else:
            try:
                number, amount = int(key), float(value)
            except ValueError:
                raise RefusedError(3 if key.isdigit() and not equals else 2) from None
            if number not in self.settings:
                raise RefusedError(3)
            if amount < 0 or (number >= 100 and not amount):
                raise RefusedError(4)
            if number == 20 and amount and not self.settings[22]:
                raise RefusedError(10)
            self.settings[number] = amount
        self.writes += 1

    def listing(self) -> list[str]:
        on_fluidnc = (10, 20, 21, 22, 30, 32, *[23] * (not self.is_fluidnc_before(3, 9, 2)))
        return [
            f"${number}={value:.{3 if number in (11, 12, 24, 25, 27) or 100 <= number < 140 else 0}f}"
            for number, value in self.settings.items()
            if self.dialect != "fluidnc" or number in on_fluidnc or number >= 100
        ]

    def lengths(self, at_mm: Place) -> str:
        """Of all the build's axes. Those without a motor stay at 0."""
        by_number = [0.0] * len(self.letters)
        for number, mm in zip(self._numbers, at_mm, strict=False):
            by_number[number] = mm
        if not self.settings[13]:
            return ",".join([f"{mm:.3f}" for mm in by_number])
        rotary = int(self.settings.get(376, 7)) << 3  # a bit for each axis that is never given in inches
        return ",".join(
            f"{mm:.3f}" if rotary >> n & 1 else f"{mm / 25.4:.4f}" for n, mm in enumerate(by_number)
        )

    def offsets(self, temporary_mm: Place) -> list[str]:
        zero = self.lengths(())
        return [
            f"[G54:{self.lengths(self.stored_offset_mm)}]",
            *(f"[G{code}:{zero}]" for code in (55, 56, 57, 58, 59, 28, 30)),
            f"[G92:{self.lengths(temporary_mm)}]",
            f"[TLO:{zero.partition(',')[0]}]",
            f"[PRB:{zero}:0]",
        ]


class Reporter:
    """Status reports. The work offset and the overrides are only in some of them."""

    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware
        self.until_offset = self._until_overrides = 0

    def report(
        self, state: str, at_mm: Place, offset_mm: Place, speed_mm_s: float, pins: str, free: XY
    ) -> str:
        firmware = self._firmware
        mask = int(firmware.settings[10])
        if mask & 1:
            text = f"<{state}|MPos:{firmware.lengths(at_mm)}"
        else:
            text = f"<{state}|WPos:{firmware.lengths(tuple(map(sub, at_mm, offset_mm)))}"
        if mask & 2:
            text += f"|Bf:{free[0]},{free[1]}"
        text += (
            f"|FS:{60 * speed_mm_s / 25.4:.1f},0" if firmware.settings[13] else f"|FS:{60 * speed_mm_s:.0f},0"
        )
        if pins and (firmware.dialect != "grblhal" or mask & 16):
            text += f"|Pn:{pins}"
        busy = state not in ("Idle", "Alarm")
        self.until_offset -= 1
        if self.until_offset < 0:
            self.until_offset = 29 if busy else 9
            self._until_overrides = self._until_overrides or 1
            text += f"|WCO:{firmware.lengths(offset_mm)}"
        self._until_overrides -= 1
        if self._until_overrides < 0:
            self._until_overrides = 19 if busy else 9
            text += "|Ov:100,100,100" + EXTRA_FIELDS[firmware.dialect]
        return text + ">"
