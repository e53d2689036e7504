"""Where a radio's bytes come from. Each `read` waits briefly, and gives nothing if nothing has come."""

import os
import select
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import serial

from ...common import clock
from ...common.errors import InputError
from ..grbl.port import opening_fix
from .receiver import Piece

WAIT_S = 0.005
READ_BYTES = 1 << 16
RECEIVE_BUFFER_BYTES = 1 << 22
DATAGRAMS_AT_ONCE = 256
ASK_AGAIN_S = 10.0


class Link(Protocol):
    name: str

    def open(self) -> None:
        """Raises InputError. It is called again after `read` has raised OSError."""
        ...

    def read(self) -> Piece: ...

    def close(self) -> None: ...


class SerialLink:
    def __init__(self, port: str, baud: int) -> None:
        self.name, self._baud = port, baud
        self._port: serial.Serial | None = None

    def open(self) -> None:
        try:
            self._port = serial.serial_for_url(self.name, self._baud, timeout=WAIT_S, exclusive=True)
        except (OSError, ValueError) as error:
            fix = opening_fix(getattr(error, "errno", None), error)
            raise InputError(f"cannot open {self.name}; {fix}") from error

    def read(self) -> Piece:
        assert self._port
        return Piece(self._port.read(self._port.in_waiting or 1), clock.monotonic_ns())

    def close(self) -> None:
        if self._port:
            self._port.close()


class UdpLink:
    """Listens at the address; or, with a `request`, sends that there and takes the answers."""

    def __init__(self, host: str, port: int, request: bytes = b"", *, with_lengths: bool = False) -> None:
        self._with_lengths = with_lengths  # two bytes before each datagram
        self.name, self._address, self._request = f"{host}:{port}", (host, port), request
        self._socket: socket.socket | None = None
        self._heard_s, self._empty_ns = 0.0, 0

    def open(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        try:
            if self._request:
                self._socket.connect(self._address)
                self._socket.send(self._request)
            else:
                self._socket.bind(self._address)
        except OSError as error:
            self._socket.close()
            fix = (
                "check the address" if self._request else "give a free port, and an address of this computer"
            )
            raise InputError(f"{self.name}: {error.strerror}; {fix}") from error
        self._heard_s = clock.monotonic()

    def read(self) -> Piece:
        assert self._socket
        parts, wait_s, empty_ns, began_ns = list[bytes](), WAIT_S, self._empty_ns, clock.monotonic_ns()
        while len(parts) < DATAGRAMS_AT_ONCE and select.select([self._socket], [], [], wait_s)[0]:
            datagram, wait_s, self._heard_s = self._socket.recv(READ_BYTES), 0, clock.monotonic()
            parts.append(len(datagram).to_bytes(2) + datagram if self._with_lengths else datagram)
        if len(parts) < DATAGRAMS_AT_ONCE:
            self._empty_ns = began_ns
        if self._request and clock.monotonic() - self._heard_s > ASK_AGAIN_S:
            raise OSError("no answer")  # a program that has restarted has forgotten us
        return Piece(b"".join(parts), clock.monotonic_ns(), empty_ns)

    def close(self) -> None:
        if self._socket:
            if self._request:
                with suppress(OSError):
                    self._socket.send(b"stop")
            self._socket.close()


class FileLink:
    """Standard input as "-", a named pipe, or a file that grows. Of a file's past it reads the header."""

    def __init__(self, name: str, header_bytes: int) -> None:
        self.name, self._header_bytes = "standard input" if name == "-" else name, header_bytes
        self._path = None if name == "-" else Path(name).expanduser()
        self._descriptor: int | None = None
        self._header = b""

    def open(self) -> None:
        if not self._path and os.isatty(0):
            raise InputError("standard input is a terminal; pipe the radio's stream into this command")
        flags = os.O_RDONLY | (os.O_BINARY if sys.platform == "win32" else os.O_NONBLOCK)
        try:
            self._descriptor = os.open(self._path, flags) if self._path else os.dup(0)
            if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                self._header = os.read(self._descriptor, self._header_bytes)
                os.lseek(self._descriptor, 0, os.SEEK_END)
            else:
                os.set_blocking(self._descriptor, False)
        except OSError as error:
            self.close()
            raise InputError(
                f"{self.name}: {error.strerror}; start the program that writes it first"
            ) from error

    def read(self) -> Piece:
        assert self._descriptor is not None
        data, self._header = self._header, b""
        with suppress(BlockingIOError):
            data += os.read(self._descriptor, READ_BYTES)
        if data:
            return Piece(data, clock.monotonic_ns())
        if self._path and stat.S_ISREG((now := self._path.stat()).st_mode):
            shrunk = now.st_size < os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if shrunk or not os.path.samestat(now, os.fstat(self._descriptor)):
                raise OSError("the file was begun anew")
        clock.sleep(WAIT_S)
        return Piece(b"", clock.monotonic_ns())

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
