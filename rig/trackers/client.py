"""The driver for a VRPN server.

It reads in a thread, for two reasons: the moment at which a pose arrives is what relates the two clocks, and
a server whose client does not read comes to a halt.
"""

import socket
import threading
from collections import deque
from contextlib import suppress
from urllib.parse import urlsplit

from ...common import clock
from ...common.errors import InputError
from .tracker import PoseReport, TrackerError, TrackerLink
from .vrpn import GREETING, PORT, VrpnStream

MOST_UNREAD = 100_000  # reports; older ones are dropped, as during a pause
RETRY_S = 0.2
CHUNK_BYTES = 65_536


def host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address.strip().removeprefix('tcp://')}")
        if parts.hostname and not (parts.username or parts.path or parts.query):
            return parts.hostname, parts.port or PORT
    raise InputError(f"cannot be {address!r}; give the VRPN server as HOST or HOST:PORT, with no body's name")


class VrpnTracker:
    def __init__(self, link: TrackerLink) -> None:
        self._link = link
        self._reports = deque[PoseReport](maxlen=MOST_UNREAD)
        self._socket: socket.socket | None = None
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def connect(self) -> None:
        self.close()
        self._closing.clear()
        try:
            opened = self._open()
        except (OSError, UnicodeError, TrackerError) as error:
            self.close()
            raise TrackerError(
                f"no VRPN server answers at {self._link.address} ({error}); switch on VRPN streaming in the "
                "tracker's program, and let its port through that computer's firewall"
            ) from error
        self._thread = threading.Thread(target=self._follow, args=opened, name="tracker", daemon=True)
        self._thread.start()

    def read(self) -> list[PoseReport]:
        return [self._reports.popleft() for _ in range(len(self._reports))]

    def close(self) -> None:
        self._closing.set()
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
        if self._thread:
            self._thread.join()
        if self._socket:
            self._socket.close()
        self._socket = self._thread = None

    def _open(self) -> tuple[socket.socket, VrpnStream]:
        if self._socket:
            self._socket.close()
        self._socket = link = socket.create_connection(
            host_and_port(self._link.address), self._link.timeout_s
        )
        link.sendall(GREETING)
        stream = VrpnStream()
        while not stream.greeted:
            self._receive(link, stream)
        return link, stream

    def _receive(self, link: socket.socket, stream: VrpnStream) -> None:
        if not (data := link.recv(CHUNK_BYTES)):
            raise TrackerError("it closed the connection")
        self._reports.extend(stream.feed(data, clock.monotonic_ns()))

    def _follow(self, link: socket.socket, stream: VrpnStream) -> None:
        """Silence reopens the link too, since a server that has lost its power never closes it."""
        lost = False
        while not self._closing.wait(RETRY_S * lost):
            try:
                if lost:
                    link, stream = self._open()
                else:
                    self._receive(link, stream)
                lost = False
            except (OSError, TrackerError):
                lost = True
