"""The controller's socket: one request, and the reply that belongs to it."""

import itertools
import math
from pathlib import Path

import zmq

from ...common import clock
from ...common.errors import InputError
from ..radio import StationError
from .keys import secure_client
from .protocol import MAX_CSI_BYTES, Message, ProtocolError, decode, encode

# Plain integers: combining pyzmq's enums costs more than sending a frame.
SEND_MORE, DO_NOT_WAIT = int(zmq.SNDMORE), int(zmq.DONTWAIT)


def receive_parts(socket: zmq.Socket[bytes]) -> list[zmq.Frame]:
    parts = [socket.recv(copy=False)]
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return parts


class Wire:
    def __init__(self, endpoint: str, keys: Path | None = None) -> None:
        self._endpoint = endpoint
        self._keys = keys
        self._ids = itertools.count(1)
        self._socket: zmq.Socket[bytes] | None = None

    def ask(self, request: Message, timeout_s: float) -> tuple[Message, list[memoryview]]:
        """The reply, which may be an error, and the binary frames after it."""
        socket = self._socket = self._socket or self._open()
        request_id, deadline_s = next(self._ids), clock.monotonic() + timeout_s
        unusable = ""
        try:
            socket.send(b"", SEND_MORE | DO_NOT_WAIT)
            socket.send(encode({**request, "id": request_id}), DO_NOT_WAIT)
            while (left_s := deadline_s - clock.monotonic()) > 0:
                socket.set(zmq.RCVTIMEO, math.ceil(left_s * 1000))
                try:
                    reply, payload = _unwrap(receive_parts(socket))
                except ProtocolError as error:
                    unusable = str(error)
                    continue
                if reply.get("id") == request_id:
                    return reply, payload
                unusable = f"the id {reply.get('id')!r:.40} in place of {request_id}"
        except zmq.Again:
            pass
        except BaseException:  # such as Ctrl-C between two frames of a message
            self.close()
            raise
        self.close()  # or a station that returns would be asked for captures that nobody awaits
        raise StationError(f"no reply to {request['op']} in {timeout_s:.3g} s; {self._advice(unusable)}")

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _advice(self, unusable: str) -> str:
        if unusable:
            return f"what came instead had {unusable}"
        keys = "that both sides' keys were made together" if self._keys else "whether it needs station.keys"
        return f"check that it is running, that station.endpoint is right, and {keys}"

    def _open(self) -> zmq.Socket[bytes]:
        socket = zmq.Socket[bytes](zmq.Context.instance(), zmq.DEALER)
        socket.linger = 0
        socket.maxmsgsize = MAX_CSI_BYTES + 1024  # encryption adds a little
        socket.rcvhwm = 8
        socket.ipv6 = "[" in self._endpoint
        try:
            if self._keys:
                secure_client(socket, self._keys)
            socket.connect(self._endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise InputError(
                f"station.endpoint: cannot use {self._endpoint!r} ({error.strerror}); write tcp://HOST:PORT"
            ) from error
        except InputError:
            socket.close()
            raise
        return socket


def _unwrap(parts: list[zmq.Frame]) -> tuple[Message, list[memoryview]]:
    if len(parts) < 2 or len(parts[0]):
        raise ProtocolError("no empty delimiter frame before the JSON")
    try:
        return decode(parts[1].bytes), [part.buffer for part in parts[2:]]
    except ProtocolError as error:
        raise ProtocolError(f"a header that is {error}") from error
