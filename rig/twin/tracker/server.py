"""The twin's VRPN server, on loopback, in a thread of its own."""

import select
import socket
import threading

from ....common import clock
from .cameras import Cameras

LONGEST_WAIT_S = 0.05
STALLED_S = 2  # a client that takes nothing for so long is dropped


class VrpnServer:
    def __init__(self, cameras: Cameras) -> None:
        self._cameras = cameras
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._clients: dict[socket.socket, bytes] = {}  # and how each has begun
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="twin tracker", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        for each in (self._listener, *self._clients):
            each.close()

    def _serve(self) -> None:
        cameras = self._cameras
        while not self._closing.is_set():
            wait_s = min(max(cameras.next_event_s - clock.monotonic(), 0), LONGEST_WAIT_S)
            ready = select.select([self._listener, *self._clients], [], [], wait_s)[0]
            if self._listener in ready:
                client = self._listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.settimeout(STALLED_S)
                self._clients[client] = b""
            data = b"".join(part for _, part in cameras.due(clock.monotonic()))
            for client in list(self._clients):
                try:
                    stays = not cameras.is_down(clock.monotonic()) and self._talk(
                        client, client in ready, data
                    )
                except OSError:
                    stays = False
                if not stays:
                    del self._clients[client]
                    client.close()

    def _talk(self, client: socket.socket, has_spoken: bool, data: bytes) -> bool:
        """As VRPN does, it serves only a client that has greeted it."""
        was_greeted = len(self._clients[client]) == 24
        if has_spoken:
            if not (heard := client.recv(4096)):
                return False
            self._clients[client] = (self._clients[client] + heard)[:24]
        if len(greeting := self._clients[client]) < 24:
            return True
        if not greeting.startswith(b"vrpn: ver. 07.") or greeting[18] not in b"0123":
            return False
        client.sendall(data if was_greeted else self._cameras.greeting())
        return True
