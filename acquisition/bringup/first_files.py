"""The text of a first rig file and a first campaign, for each kind of lab."""

import math
import re
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Literal, NamedTuple

import tomlkit

from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ..station_entry import MAX_STATIONS

StageKind = Literal["table", "rail", "gantry", "turntable"]
RadioKind = Literal["array", "vna", "sdr", "wifi"]

TABLE_PITCH_MM, STATION_PITCH_MM = 1500, 1200
# A longer step could not be checked against its neighbours. A shorter one would hardly show to a radio with
# few antennas and a random phase, which then needs extra moves to tell that a frame is new.
STEP, STEP_FOR_RANDOM_PHASE = 1 / 20, 1 / 11  # wavelengths
MOST_TRANSMITTERS = 8
ARM_MM, TRAVEL_DEG = 100, 350
FIRST_PORT = 5555


class _Radio(NamedTuple):
    carrier_hz: float
    rows: int
    columns: int
    spacing: float  # of its antennas, in wavelengths
    transmitters: int  # on each carriage
    served_by: str
    twin: str  # keys of `[twin]`


RADIOS: dict[RadioKind, _Radio] = {
    "array": _Radio(2.61e9, 8, 8, 0.61, 1, "csirig station --help", ""),
    "vna": _Radio(
        3.5e9,
        1,
        1,
        0.5,
        1,
        "csirig station vna --help",
        """\
bandwidth_hz = 200e6
subcarriers = 101
snr_db = 45
swept = true
dtype = "float32"
capture_s = 0.1  # one sweep, at an IF bandwidth of 1 kHz
readout_s = 0.02
time_uncertainty_s = 0.005
""",
    ),
    "sdr": _Radio(
        2.45e9,
        1,
        2,
        0.5,
        2,
        "csirig station iq --help",
        """\
bandwidth_hz = 20e6
subcarriers = 52
synchronised = false  # each capture has a random phase and delay
readout_s = 0.05
time_uncertainty_s = 0.005
""",
    ),
    "wifi": _Radio(
        2.452e9, 1, 1, 4, 1, "csirig station esp32 --help", '\n[twin.esp32]\nfirmware = "esp-csi"\n'
    ),
}


@dataclass(frozen=True)
class Lab:
    """What a lab has."""

    stage: StageKind = "table"
    radio: RadioKind = "array"
    receivers: int = 1
    transmitters: int | None = None  # on each carriage; else, like the carrier, what is usual for the radio
    carrier_hz: float | None = None
    twin: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.receivers <= MAX_STATIONS:
            raise InputError(f"give 1 to {MAX_STATIONS} receivers")
        if self.transmitters is not None and not 1 <= self.transmitters <= MOST_TRANSMITTERS:
            raise InputError(f"give 1 to {MOST_TRANSMITTERS} transmitters")
        if self.carrier_hz is not None and not 1e8 <= self.carrier_hz <= 1e12:
            raise InputError("give the carrier in Hz, from 1e8 to 1e12: 2.45 GHz is 2.45e9")

    @property
    def frequency_hz(self) -> float:
        return self.carrier_hz or RADIOS[self.radio].carrier_hz

    @property
    def users(self) -> int:
        return self.transmitters or RADIOS[self.radio].transmitters

    def length_mm(self, wavelengths: float) -> float:
        return max(float(f"{wavelengths * wavelength_mm(self.frequency_hz):.2g}"), 0.5)


HEAD = """\
# Lengths are in mm. The room is right-handed, with z up; choose its origin yourself.
# {advice}
name = {name}
"""
LINK = """\
endpoint = "tcp://127.0.0.1:{port}"  # EDIT: where your station listens; see `{served_by}`
# keys = "keys/controller"  # for a station on another computer; see `csirig station keys`
"""
ARRAY = """\
kind = "ura"  # or "ula", or "custom" with positions = "antennas.csv"
rows = {rows}
columns = {columns}
spacing_mm = {spacing_mm:g}
centre_mm = [{x_mm:g}, 0, 1000]  # it faces +y; antenna 0 is in the top row at the lowest x
"""
TWIN = """
# With this section present, csirig starts a simulated lab and connects to it. docs/twin.md lists its keys.
[twin]
room = "lab-los"
realtime = true  # with false, moves and captures take no time
"""
USER = "user = {user}  # EDIT: which of the station's users rides on it; `csirig doctor --move` finds out\n"
SQUARE = """\
rotation_deg = 0  # counter-clockwise
mirrored = false  # true if, from above, its y axis lies clockwise of its x axis
"""
STAGES: dict[StageKind, str] = {
    "table": f"""\
origin_mm = [{{x_mm}}, 1000, 400]  # EDIT: its antenna at table (0, 0), roughly; `csirig calibrate` fits it
{SQUARE}travel_mm = {{square_mm}}  # EDIT: how far it may go from (0, 0)
""",
    "rail": """\
origin_mm = [{x_mm}, 1500, 1000]  # EDIT: its antenna at home, roughly; `csirig calibrate` fits it
rotation_deg = 60  # EDIT: the way it runs from home, counter-clockwise from the room's x
travel_mm = 500  # EDIT: how far it may go from home
""",
    "gantry": f"""\
origin_mm = [{{x_mm}}, 1000, 900]  # EDIT: its antenna at home, roughly; `csirig calibrate` fits it
{SQUARE}travel_mm = [300, 300, 300]  # EDIT: how far it may go from home along x, y and z
z_homes_at = "top"  # EDIT: or "bottom"; its own z counts from there
""",
    "turntable": f"""\
origin_mm = [{{x_mm}}, 1500, 1000]  # EDIT: its axis, at the antenna's height; `csirig calibrate` fits it
rotation_deg = 0  # EDIT: where its arm points at home, counter-clockwise from the room's x
travel_deg = {TRAVEL_DEG}  # EDIT: how far its cable lets it turn from home
arm_mm = {ARM_MM}  # EDIT: from its axis to the antenna
clockwise = false  # EDIT: true if it turns that way from home, seen from above
turntable_axis = "x"  # EDIT: the board's axis that drives it, whose mm are then degrees
""",
}
HOMING = 'homing = "switches"  # EDIT: or "manual", for a table without switches\n'
STEPS = "steps_per_mm = {steps}  # set it, and a board that has lost its settings is refused\n"
USUAL_STEPS = {"gantry": [57.143] * 3, "turntable": [88.889]}  # where each axis needs its own number
ZONE = "# keep_out = [{ area_mm = [[100, 100], [150, 200]] }]  # obstacles, in the table's own coordinates\n"
FURTHER_USER = """
[[users]]  # another transmit antenna on that carriage
name = "{table}{letter}"
user = {user}
on = "{table}"
offset_mm = {offset_mm}  # EDIT: along the carriage's x, to its left, and up
"""
CAMPAIGN = """\
# A first campaign of a few minutes. `csirig plan` shows its points, and `csirig run` records them.
name = "first"

[grid]
{grid}
[motion]
settle_s = 0.1  # the wait after each move; `csirig pilot` measures what your tables need

[scene]  # your own description, kept with the data
condition = "LoS"
"""


def rig_text(lab: Lab, name: str, ports: list[tuple[str, str]]) -> str:
    """With a table for each port, which is a remark and a name. A twin has one table, and needs no port."""
    advice = "Correct every line marked EDIT, then run `csirig doctor --rig` on this file."
    simulated = "A simulated lab, which needs no hardware: see docs/small-labs.md."
    text = HEAD.format(advice=simulated if lab.twin else advice, name=_quoted(name)) + _stations(lab)
    if lab.twin:
        text += TWIN + RADIOS[lab.radio].twin + _table(lab, 0, "", "")
        return re.sub(r"  # EDIT$|(?<=# )EDIT: ", "", text, flags=re.MULTILINE)
    return text + "".join(
        _table(lab, index, f"  # {remark}", f"port = {_quoted(port)}\n")
        for index, (remark, port) in enumerate(ports)
    )


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()


def _stations(lab: Lab) -> str:
    """One bridge serves all Wi-Fi receivers, so they are the antennas of one station."""
    radio, text = RADIOS[lab.radio], ""
    count, columns = (1, lab.receivers) if lab.radio == "wifi" else (lab.receivers, radio.columns)
    for index in range(count):
        text += f'\n[[stations]]\nname = "rx{index + 1}"\n' if count > 1 else "\n[station]\n"
        text += f"carrier_hz = {lab.frequency_hz / 1e9:.10g}e9  # EDIT\n"
        text += "" if lab.twin else LINK.format(port=FIRST_PORT + index, served_by=radio.served_by)
        text += f"\n[{'stations.' * (count > 1)}array]  # EDIT\n" + ARRAY.format(
            rows=radio.rows,
            columns=columns,
            spacing_mm=lab.length_mm(radio.spacing),
            x_mm=(index - (count - 1) / 2) * STATION_PITCH_MM,
        )
    return text


def _table(lab: Lab, index: int, remark: str, port: str) -> str:
    name, users = f"t{index + 1}", lab.users
    square_mm = [400, 400] if lab.twin else [1250, 1250]
    text = f'\n[[tables]]{remark}\nname = "{name}"\n{port}' + USER.format(user=index * users)
    text += STAGES[lab.stage].format(x_mm=index * TABLE_PITCH_MM, square_mm=square_mm) + HOMING
    text += "# " * (not lab.twin) + STEPS.format(steps=USUAL_STEPS.get(lab.stage, 57.143))
    text += ZONE * (lab.stage in ("table", "gantry"))
    for further in range(1, users):
        apart_mm = f"{further * lab.length_mm(0.5):g}"
        offset_mm = f"[{ARM_MM}, {apart_mm}, 0]" if lab.stage == "turntable" else f"[{apart_mm}, 0, 0]"
        letter, user = ascii_lowercase[further], index * users + further
        text += FURTHER_USER.format(table=name, letter=letter, user=user, offset_mm=offset_mm)
    return text


def campaign_text(lab: Lab) -> str:
    """A small radio needs more time for each point, and so gets fewer."""
    longest_mm = wavelength_mm(lab.frequency_hz) * (
        STEP if lab.radio in ("array", "vna") else STEP_FOR_RANDOM_PHASE
    )
    why = "`csirig plan` says whether it is fine enough to check each label against its neighbours"
    if lab.stage == "turntable":
        step_deg = min(_round_down(math.degrees(longest_mm / ARM_MM)), 5)
        end_deg = 40 * step_deg
        grid = f"step_deg = {step_deg:g}  # {why}\n"
        return CAMPAIGN.format(
            grid=f"{grid}range_deg = [0, {end_deg:g}]  # delete this line for every angle\n"
        )
    step_mm = min(_round_down(longest_mm), 10)
    # Along x it passes a second antenna's offset, which lets a run check that.
    plane = [20, 20] if lab.radio == "array" else [8, 4]
    steps = {"rail": [40], "table": plane, "gantry": [4, 4, 2]}[lab.stage]
    low, high = (", ".join(f"{end * count * step_mm:g}" for count in steps) for end in (0, 1))
    area = (
        f"area_mm = [[{low}], [{high}]]  # in each table's own coordinates; delete this line for all of it\n"
    )
    return CAMPAIGN.format(grid=f"step_mm = {step_mm:g}  # {why}\n{area}")


def _round_down(step: float) -> float:
    """To a round number, and at least the finest step of a grid."""
    power = 10.0 ** math.floor(math.log10(step))
    return max(next(factor * power for factor in (5, 4, 2.5, 2, 1) if factor * power <= step), 0.1)
