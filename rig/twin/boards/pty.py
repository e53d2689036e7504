"""The far end of a table's cable: a pty behind a lasting name, or a TCP port where there are no ptys."""

import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

if sys.platform != "win32":
    import fcntl
    import termios
    import tty


class SerialWire(Protocol):
    name: str  # for a rig file's `port`

    def descriptors(self) -> list[int]: ...

    def read(self, descriptor: int) -> bytes | None:
        """None means that a host has just opened the port."""
        ...

    def write(self, data: bytes) -> None: ...

    def block(self, blocked: bool) -> None:
        """Take no more bytes from the host."""
        ...

    def plug(self) -> None: ...

    def unplug(self) -> None: ...

    def close(self) -> None: ...


class PtyWire:
    """Like a link in /dev/serial/by-id, `name` stays while the device behind it comes and goes."""

    def __init__(self, link: Path) -> None:
        self.name = str(link)
        self._ends: tuple[int, int] | None = None
        self.plug()

    def plug(self) -> None:
        if self._ends:
            return
        ours, theirs = self._ends = os.openpty()
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        # A pty has no DTR line. In packet mode it does show the flush with which pyserial opens a port.
        fcntl.ioctl(ours, termios.TIOCPKT, struct.pack("i", 1))
        Path(self.name).symlink_to(os.ttyname(theirs))

    def unplug(self) -> None:
        if self._ends:
            Path(self.name).unlink(missing_ok=True)
            for end in self._ends:
                os.close(end)
            self._ends = None

    close = unplug

    def descriptors(self) -> list[int]:
        return [self._ends[0]] if self._ends else []

    def read(self, descriptor: int) -> bytes | None:
        try:
            packet = os.read(descriptor, 4097)
        except BlockingIOError:
            return b""
        return None if packet and packet[0] & termios.TIOCPKT_FLUSHREAD else packet[1:]

    def write(self, data: bytes) -> None:
        if self._ends:
            with suppress(BlockingIOError):  # nobody reads: the bytes are lost
                os.write(self._ends[0], data)

    def block(self, blocked: bool) -> None:
        if self._ends:
            termios.tcflow(self._ends[1], termios.TCOOFF if blocked else termios.TCOON)


class SocketWire:
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.name = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._host: socket.socket | None = None
        self._plugged, self._blocked = True, False

    def plug(self) -> None:
        self._plugged = True

    def unplug(self) -> None:
        """The listener stays, so that nobody else is given its number."""
        self._plugged = False
        self._hang_up()

    def _hang_up(self) -> None:
        if self._host:
            self._host.close()
            self._host = None

    def close(self) -> None:
        self._hang_up()
        self._listener.close()

    def descriptors(self) -> list[int]:
        return [self._listener.fileno(), *([self._host.fileno()] if self._host and not self._blocked else [])]

    def read(self, descriptor: int) -> bytes | None:
        with suppress(BlockingIOError):
            if descriptor == self._listener.fileno():
                return self._accept()
            with suppress(ConnectionError):
                if self._host and (data := self._host.recv(4096)):
                    return data
            self._hang_up()
        return b""

    def _accept(self) -> bytes | None:
        self._hang_up()
        self._host = self._listener.accept()[0]
        self._host.setblocking(False)
        self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._plugged:
            return None
        self._hang_up()
        return b""

    def write(self, data: bytes) -> None:
        if self._host:
            with suppress(OSError):
                self._host.send(data)

    def block(self, blocked: bool) -> None:
        self._blocked = blocked
