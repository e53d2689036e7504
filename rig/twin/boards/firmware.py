"""What a twin's board stores, and the words that it prints, in each dialect."""

from ....common.arrays import XY
from .carriage import PULL_OFF_MM
from .gcode import RefusedError
from .spec import TwinTableSpec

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
        "[OPT:VNMSL{options},35,1024,3,0]",
        "[AXS:3:XYZ]",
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
        per_axis = {100: spec.steps_per_mm, 110: 60 * spec.speed_mm_s, 120: spec.acceleration_mm_s2}
        self.settings: dict[int, float] = {
            **FACTORY,
            **{1: 255, 10: spec.reports == "machine", 13: spec.inches, 22: spec.homing == "switches"},
            **{23: 3 * (spec.switches == "negative"), 24: 100, 25: 1000, 27: PULL_OFF_MM},
            **{first + axis: value for first, value in per_axis.items() for axis in range(2)},
            **{130 + axis: travel_mm + 2 * PULL_OFF_MM for axis, travel_mm in enumerate(spec.travel_mm)},
        }
        if self.dialect == "grblhal":
            self.settings |= {10: self.settings[10] + 48, 46: 0}
            self.settings |= {44: 4, 45: 3} if spec.homes_z_first else {44: 3, 45: 0}
            self.settings[22] += 8 * spec.homing_sets_origin * self.settings[22]
        self.settings |= spec.settings
        self.startup_lines = [spec.startup_line, ""]
        self.stored_offset_mm: XY = spec.work_offset_mm
        self.damaged = False
        self.writes = 0  # to the EEPROM
        self.rx_bytes = 1024 if spec.dialect == "grblhal" else 128

    def words(self, template: str) -> str:
        options = "C" * self._spec.corexy + "Z" * self.sets_origin
        version = self._spec.fluidnc_version
        return template.format(options=options, version=version, series=version.rpartition(".")[0])

    def is_fluidnc_before(self, *version: int) -> bool:
        return self.dialect == "fluidnc" and self._version < version

    def grblhal_bit(self, number: int, bit: int) -> bool:
        return self.dialect == "grblhal" and bool(int(self.settings.get(number, 0)) >> bit & 1)

    @property
    def sets_origin(self) -> bool:
        return self.grblhal_bit(22, 3) if self.dialect == "grblhal" else self._spec.homing_sets_origin

    @property
    def homes_z_first(self) -> bool:
        return self.grblhal_bit(44, 2) if self.dialect == "grblhal" else self._spec.homes_z_first

    def home_mm(self, axis: int) -> float:
        if self.sets_origin:
            return 0
        at_negative_end = int(self.settings[23]) >> axis & 1
        pull_off_mm = 0 if self.dialect == "fluidnc" else self.settings[27]  # its range begins at home
        return pull_off_mm - self.settings[130 + axis] if at_negative_end else -pull_off_mm

    def allows(self, axis: int, at_mm: float) -> bool:
        """By the soft limits, which have no tolerance except on FluidNC."""
        spare_mm = 1 / self.settings[100 + axis] if self.dialect == "fluidnc" else 0
        if self.grblhal_bit(21, 0):
            spare_mm = -self.settings[27]
        far_mm = self.settings[130 + axis] + spare_mm
        if not self.sets_origin:
            return -far_mm <= at_mm <= spare_mm
        return -max(spare_mm, 0) <= (at_mm if int(self.settings[23]) >> axis & 1 else -at_mm) <= far_mm

    def pair(self, x_number: int) -> XY:
        return self.settings[x_number], self.settings[x_number + 1]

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
            f"${number}={value:.{3 if number in (11, 12, 24, 25, 27) or number >= 100 else 0}f}"
            for number, value in self.settings.items()
            if self.dialect != "fluidnc" or number in on_fluidnc or number >= 100
        ]

    def lengths(self, x_mm: float, y_mm: float) -> str:
        if self.settings[13]:
            return f"{x_mm / 25.4:.4f},{y_mm / 25.4:.4f},0.0000"
        return f"{x_mm:.3f},{y_mm:.3f},0.000"

    def offsets(self, temporary_mm: XY) -> list[str]:
        zero = self.lengths(0, 0)
        return [
            f"[G54:{self.lengths(*self.stored_offset_mm)}]",
            *(f"[G{code}:{zero}]" for code in (55, 56, 57, 58, 59, 28, 30)),
            f"[G92:{self.lengths(*temporary_mm)}]",
            f"[TLO:{zero.partition(',')[0]}]",
            f"[PRB:{zero}:0]",
        ]


class Reporter:
    """Status reports. The work offset and the overrides are only in some of them."""

    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware
        self.until_offset = self._until_overrides = 0

    def report(self, state: str, at_mm: XY, offset_mm: XY, speed_mm_s: float, pins: str, free: XY) -> str:
        firmware = self._firmware
        mask = int(firmware.settings[10])
        if mask & 1:
            text = f"<{state}|MPos:{firmware.lengths(*at_mm)}"
        else:
            text = f"<{state}|WPos:{firmware.lengths(at_mm[0] - offset_mm[0], at_mm[1] - offset_mm[1])}"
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
            text += f"|WCO:{firmware.lengths(*offset_mm)}"
        self._until_overrides -= 1
        if self._until_overrides < 0:
            self._until_overrides = 19 if busy else 9
            text += "|Ov:100,100,100" + EXTRA_FIELDS[firmware.dialect]
        return text + ">"
