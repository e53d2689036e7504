"""A first rig file, from the USB serial ports of this computer, and a first campaign. No port is opened."""

from dataclasses import dataclass
from pathlib import Path

import tomlkit

from ...common.errors import InputError
from ...rig.grbl.port import lasting_name, usb_ports
from ..rig_file import MAX_TABLES

TABLE_PITCH_MM = 1500

HEAD = """\
# Lengths are in mm. The room is right-handed, with z up; choose its origin yourself.
# Correct every line marked EDIT, then run `csirig doctor --rig` on this file.
name = {name}

[station]
endpoint = "tcp://127.0.0.1:5555"  # EDIT: where your station listens; see `csirig station --help`
carrier_hz = 2.61e9  # EDIT
# keys = "keys/controller"  # for a station on another computer; see `csirig station keys`

[array]  # EDIT
kind = "ura"  # or "ula", or "custom" with positions = "antennas.csv"
rows = 8
columns = 8
spacing_mm = 70
centre_mm = [0, 0, 1000]  # it faces +y; antenna 0 is in the top row at the lowest x
"""
TABLE = """
[[tables]]  # {about}
name = "t{number}"
port = {port}
user = {user}  # EDIT: which of the station's users rides on it; `csirig doctor --move` finds out
origin_mm = [{x_mm}, 1000, 400]  # EDIT: its antenna at table (0, 0), roughly; `csirig calibrate` fits it
rotation_deg = 0  # counter-clockwise
mirrored = false  # true if, from above, its y axis lies clockwise of its x axis
travel_mm = [1250, 1250]  # EDIT: how far it may go from (0, 0)
homing = "switches"  # EDIT: or "manual", for a table without switches
# steps_per_mm = 57.143  # set it, and a board that has lost its settings is refused
# keep_out = [{{ area_mm = [[600, 600], [700, 800]] }}]  # obstacles, in the table's own coordinates
"""
CAMPAIGN = """\
# A first campaign of a few minutes. `csirig plan` shows its points, and `csirig run` records them.
name = "first"

[grid]
step_mm = 5  # `csirig plan` says whether it is fine enough to check each label against its neighbours
area_mm = [[0, 0], [100, 100]]  # in each table's own coordinates; delete this line for the whole table

[motion]
settle_s = 0.1  # the wait after each move; `csirig pilot` measures what your tables need

[scene]  # your own description, kept with the data
condition = "LoS"
"""


@dataclass(frozen=True)
class ListedPort:
    device: str
    port: str  # a name that outlasts replugging
    usb_id: str
    serial_number: str | None
    description: str
    follows: str  # "board", "socket" or "nothing"

    @property
    def about(self) -> str:
        note = {
            "board": f"serial number {self.serial_number}",
            "socket": "no serial number of its own, so keep it in this USB socket",
            "nothing": "its name may change when it is replugged",
        }[self.follows]
        return "".join(
            filter(str.isprintable, f"{self.description} ({self.usb_id}), now {self.device}; {note}")
        )


def list_ports() -> list[ListedPort]:
    ports, listed = usb_ports(), list[ListedPort]()
    for port in ports:
        name, follows = lasting_name(port, ports)
        usb_id = f"{port.vendor:04x}:{port.product:04x}"
        listed.append(ListedPort(port.device, name, usb_id, port.serial_number, port.description, follows))
    return listed


def write_rig_file(path: Path, ports: list[ListedPort]) -> None:
    name = path.absolute().parent.name if path.stem == "rig" else path.stem
    text = HEAD.format(name=tomlkit.string(name[:100] or "rig").as_string())
    tables = [(f"{port.about}. Delete it if it is no table", port.port) for port in ports[:MAX_TABLES]]
    none = 'EDIT: no USB serial port was found. Give one, or "socket://HOST:PORT" or "rfc2217://HOST:PORT"'
    for user, (about, port) in enumerate(tables or [(none, "")]):
        quoted = tomlkit.string(port).as_string()
        text += TABLE.format(about=about, number=user + 1, port=quoted, user=user, x_mm=user * TABLE_PITCH_MM)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: exists already; give another name, or --list to see the ports") from None


def write_campaign_file(rig_path: Path) -> Path | None:
    """Beside the rig file, unless there is one."""
    path = rig_path.with_name("campaign.toml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(CAMPAIGN)
    except FileExistsError:
        return None
    return path
