"""A board's serial port: opened by name, and found again by its USB identity."""

import errno
import io
import os
import re
import select
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import serial
from serial.tools import list_ports

from ...common import clock
from ...common.errors import InputError
from ..table import PositionLostError, TableLink

SERIAL_LINKS = Path("/dev/serial")
WRITE_TIMEOUT_S = 2.0
RETURN_WAIT_S = 3.0  # for a port that was unplugged, or that Windows has not yet released
READ_SLICE_S = 0.005  # for ports that cannot be selected on
LINK_ERRORS = (OSError, ValueError)  # SerialException is an OSError


@dataclass(frozen=True)
class UsbPort:
    device: str
    vendor: int
    product: int
    serial_number: str | None
    location: str | None  # the socket of the hub
    description: str

    def is_same_unit(self, other: "UsbPort") -> bool:
        mine = self.vendor, self.product, self.serial_number
        return mine == (other.vendor, other.product, other.serial_number)


def usb_ports() -> list[UsbPort]:
    """The USB serial ports of this computer. None is opened."""
    return [
        UsbPort(port.device, port.vid, port.pid, port.serial_number, port.location, port.description)
        for port in sorted(list_ports.comports(), key=lambda port: port.device)
        if port.vid is not None and port.pid is not None
    ]


def has_own_serial_number(port: UsbPort, ports: list[UsbPort]) -> bool:
    """Cheap adapters have no serial number, or all the same one. Only their socket tells them apart."""
    return bool(port.serial_number) and sum(map(port.is_same_unit, ports)) == 1


def lasting_name(port: UsbPort, ports: list[UsbPort]) -> tuple[str, str]:
    """And what that name follows. Linux has links for this; elsewhere pyserial can search by identity."""
    by_board = has_own_serial_number(port, ports)
    follows = "board" if by_board else "socket"
    for link in sorted((SERIAL_LINKS / ("by-id" if by_board else "by-path")).glob("*")):
        if link.resolve() == Path(port.device).resolve():
            return str(link), follows
    key, value = ("SER", port.serial_number) if by_board else ("LOCATION", port.location)
    if not value:
        return port.device, "nothing"
    pattern = re.escape(value).replace(r"\&", r"\x26")  # pyserial splits its URLs at "&"
    return f"hwgrep://{key}={pattern}( |$)", follows


def opening_fix(code: int | None, error: Exception) -> str:
    if code == errno.EACCES and os.name != "nt":
        return "join the group that owns the port (`sudo usermod -aG dialout $USER`) and reboot"
    if code in (errno.EACCES, errno.EAGAIN, errno.EBUSY) or "PermissionError" in str(error):
        return "close the program that is using it"
    return "check the cable, the power and the name (`csirig init --list` shows the ports)"


class Port:
    def __init__(self, link: TableLink) -> None:
        self._link = link
        self._serial: Any = None
        self._descriptor: int | None = None
        self._was_open = False
        self._usb: UsbPort | None = None
        self._follows_socket = False

    def open(self) -> None:
        self.close()
        deadline = clock.monotonic() + RETURN_WAIT_S
        pause_s = 0.02
        while True:
            try:
                return self._open_once()
            except LINK_ERRORS as error:
                may_return = self._was_open or "PermissionError" in str(error)
                if may_return and clock.monotonic() < deadline:
                    clock.sleep(pause_s := min(2 * pause_s, 0.5))
                    continue
                link = self._link
                kind = PositionLostError if self._was_open else InputError
                code = getattr(error, "errno", None)
                reason = "in use" if code == errno.EAGAIN else os.strerror(code) if code else error
                raise kind(
                    f"table {link.name}: port = {link.port!r}: {reason}; {opening_fix(code, error)}"
                ) from error

    def _open_once(self) -> None:
        name = self._present_name()
        port: Any = serial.serial_for_url(name, self._link.baud, timeout=READ_SLICE_S, exclusive=True)
        self._serial = port
        try:
            self._descriptor = port.fileno()
            port.timeout = port.write_timeout = 0
        except io.UnsupportedOperation:
            self._descriptor = None
            if not name.lower().startswith("rfc2217:"):  # which has a timeout of its own, and refuses ours
                port.write_timeout = WRITE_TIMEOUT_S
        if not self._was_open and "://" not in port.port:
            ports = usb_ports()
            device = Path(port.port).resolve()
            self._usb = next((usb for usb in ports if Path(usb.device).resolve() == device), None)
            self._follows_socket = bool(self._usb) and not has_own_serial_number(self._usb, ports)
        self._was_open = True

    def _present_name(self) -> str:
        """The old name may by now belong to another device, which opening would reboot."""
        if not (known := self._usb):
            return self._link.port
        for port in usb_ports():
            if port.is_same_unit(known) and (port.location == known.location or not self._follows_socket):
                return port.device
        raise OSError("its USB device is no longer plugged in")

    def write(self, data: bytes) -> None:
        try:
            # pyserial's own write timeout also fires after a good write, if this process was held up.
            if (
                self._descriptor is not None
                and not select.select([], [self._descriptor], [], WRITE_TIMEOUT_S)[1]
            ):
                raise OSError("it takes no more bytes")
            if self._opened().write(data) != len(data):
                raise OSError("it took only a part of a command")
        except LINK_ERRORS as error:
            raise self._lost(error) from error

    def read(self, wait_s: float) -> bytes:
        """What has arrived. Waits for a first byte, but no longer than about `wait_s`."""
        try:
            port = self._opened()
            if self._descriptor is not None:
                return port.read(4096) if select.select([self._descriptor], [], [], wait_s)[0] else b""
            return port.read(port.in_waiting or int(wait_s > 0))
        except LINK_ERRORS as error:
            raise self._lost(error) from error

    def _opened(self) -> Any:
        if self._serial is None:
            raise OSError("it is not open")
        return self._serial

    def _lost(self, error: Exception) -> PositionLostError:
        self.close()
        return PositionLostError(f"table {self._link.name}: the port failed ({error}); check its USB cable")

    def close(self) -> None:
        port, self._serial, self._descriptor = self._serial, None, None
        if port is None:
            return
        # Closing waits for unsent bytes, which a blocked port never sends. A vanished port fails in any way.
        with suppress(Exception):
            if "://" not in port.port and port.out_waiting > 1:
                port.reset_output_buffer()
        with suppress(OSError):
            port.close()
