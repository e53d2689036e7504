"""Where the facts about a table are kept that every account on this computer must see.

A table is known by its port. Several people drive one rig, each from an account and perhaps a rig file of
their own, and the carriage stands where the last of them left it.
"""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import serial

from ...common.errors import InputError
from ...common.files import publish
from ...rig.grbl.port import lasting_name, usb_ports


def shared_folder() -> Path:
    public = {"win32": os.environ.get("PUBLIC", r"C:\Users\Public"), "darwin": "/Users/Shared"}
    folder = Path(os.environ.get("CSIRIG_SHARED") or Path(public.get(sys.platform, "/var/tmp"), "csirig"))
    with suppress(OSError):  # it exists, or is reported below
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(
            f"{folder}: csirig keeps each table's position, safety stop and lock here, and cannot write in "
            "it; let all who use the rig write in it, or give them all another folder in CSIRIG_SHARED"
        )
    return folder


def file_stem(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def device_of(port: str) -> str:
    """What a port leads to now. One device has several names, such as /dev/ttyUSB0 and a link to it."""
    if port.lower().startswith("hwgrep:"):
        with suppress(OSError, ValueError):  # no such device is plugged in
            port = str(serial.serial_for_url(port, do_not_open=True).port)
    if not os.path.exists(port):  # noqa: PTH110 (a URL may be no valid path)
        return port
    device = Path(port).resolve()
    # A pseudo-terminal's number is soon given to another one.
    return f"{device}@{device.stat().st_ctime_ns}" if device.parent == Path("/dev/pts") else str(device)


def lasting_port(port: str) -> str:
    """The name that a USB board keeps after a restart, whichever of its names was given."""
    ports, device = usb_ports(), device_of(port)
    return next((lasting_name(usb, ports)[0] for usb in ports if device_of(usb.device) == device), port)


def write_shared(path: Path, content: bytes) -> None:
    """Whole and durably, under a draft name that another account cannot foresee."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".draft")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    Path(name).chmod(0o644)
    publish(Path(name), path)
