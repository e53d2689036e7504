"""A first rig file, from the USB serial ports of this computer, and a first campaign. No port is opened."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError
from ...rig.grbl.port import lasting_name, usb_ports
from ..rig_file import MAX_TABLES, RigFile
from ..twin_rig import lab_layout
from .first_files import Lab, campaign_text, rig_text

NO_PORT = 'EDIT: no USB serial port was found. Give one, or "socket://HOST:PORT" or "rfc2217://HOST:PORT"'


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


def require_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path}: exists already; give another name, or --list to see the ports")


def write_rig_file(path: Path, ports: list[ListedPort], lab: Lab | None = None) -> None:
    require_new(path)
    lab, name = lab or Lab(), path.absolute().parent.name if path.stem == "rig" else path.stem
    tables = [(f"{port.about}. Delete it if it is no table", port.port) for port in ports[:MAX_TABLES]]
    text = rig_text(lab, name[:100] or "rig", tables or [(NO_PORT, "")])
    if lab.twin:  # refused now if it cannot be simulated
        lab_layout(RigFile.model_validate(tomllib.loads(text)), Path())
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def write_campaign_file(rig_path: Path, lab: Lab) -> Path | None:
    """Beside the rig file, unless there is one."""
    path = rig_path.with_name("campaign.toml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(campaign_text(lab))
    except FileExistsError:
        return None
    return path
