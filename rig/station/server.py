"""The station's side of the link, for any source of CSI."""

import heapq
import ipaddress
import itertools
import logging
import math
import signal
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, Self, cast

import zmq

from ...common import clock
from ...common.errors import CsirigError, InputError
from ..radio import StationFacts
from .keys import secured_server
from .protocol import (
    MAX_HEADER_BYTES,
    Measurement,
    Message,
    ProtocolError,
    decode,
    encode,
    read_facts,
    write_facts,
    write_measurement,
)
from .wire import SEND_MORE, receive_parts

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
_log = logging.getLogger(__name__)


class Source(Protocol):
    """A radio. Whatever it raises goes to the controller as an error, and serving goes on."""

    def describe(self) -> StationFacts: ...

    def clock(self) -> int:
        """Nanoseconds, on the clock that stamps the measurements."""
        ...

    def capture(self, context: dict[str, Any]) -> Measurement: ...


def _at_once(op: str) -> Sequence[float]:
    return (0.0,)


class StationServer:
    """Binds at once. Call `serve_forever`, `in_background`, or `serve_once` from a loop of your own.

    `reply_delays_s(op)` stands for the network: a copy of the reply is sent after each delay that it
    gives, so `()` loses the reply and `(0, 0)` repeats it.
    """

    def __init__(
        self,
        source: Source,
        endpoint: str = DEFAULT_ENDPOINT,
        keys: Path | None = None,
        *,
        reply_delays_s: Callable[[str], Sequence[float]] = _at_once,
    ) -> None:
        self._source = source
        self._reply_delays_s = reply_delays_s
        self._delayed: list[tuple[float, int, list[Any]]] = []
        self._order = itertools.count()
        self._stopping = threading.Event()
        self._radio_restarts = 0
        self.restart()
        self._describe()
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            self.socket: zmq.Socket[bytes] = stack.enter_context(context.socket(zmq.ROUTER))
            if keys is not None:
                stack.enter_context(secured_server(self.socket, keys))
            self.endpoint = _bind(self.socket, endpoint, keyed=keys is not None)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def restart(self) -> None:
        """Tell controllers that the radio has started anew, so that its phases may have changed."""
        self.boot_id = uuid.uuid4().hex
        self._seq = itertools.count()

    def stop(self) -> None:
        """End `serve_forever`, from any thread."""
        self._stopping.set()

    def serve_forever(self) -> None:
        while not self._stopping.is_set():
            self.serve_once(0.05)

    @contextmanager
    def in_background(self) -> Generator[Self]:
        """Serve from a thread, and close on leaving."""
        thread = threading.Thread(target=self.serve_forever, name="station", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self.stop()
            thread.join()
            self.close()

    def serve_once(self, timeout_s: float = 0) -> None:
        """Answer a request if one comes in time, and send the delayed replies that are due."""
        if self._delayed:
            timeout_s = max(0, min(timeout_s, self._delayed[0][0] - clock.monotonic()))
        self.socket.set(zmq.RCVTIMEO, math.ceil(timeout_s * 1000))
        try:
            parts = [part.bytes for part in receive_parts(self.socket)]
        except zmq.Again:
            pass
        else:
            self._answer(parts)
        while self._delayed and self._delayed[0][0] <= clock.monotonic():
            *leading, last = heapq.heappop(self._delayed)[2]
            for part in leading:
                self.socket.send(part, SEND_MORE)
            self.socket.send(last)

    def _answer(self, parts: list[bytes]) -> None:
        split = parts.index(b"") + 1 if b"" in parts else 1
        envelope, request = parts[:split], Message()
        try:
            if len(parts) != split + 1 or split == 1:
                raise ProtocolError("a request is an empty delimiter frame, then one frame of JSON")
            request = decode(parts[split])
            if type(request.get("id")) is not int:
                request.pop("id", None)
                raise ProtocolError("a request needs an integer id")
            reply, *payload = self._perform(request)
        except Exception as error:
            text = str(error) if isinstance(error, CsirigError) else f"{type(error).__name__}: {error}"
            _log.warning("request failed: %s", text, exc_info=not isinstance(error, CsirigError))
            reply, payload = {"error": text}, []
        header = encode({"id": request.get("id"), "boot_id": self.boot_id, **reply})
        for delay_s in self._reply_delays_s(str(request.get("op"))):
            due_s = clock.monotonic() + delay_s
            heapq.heappush(self._delayed, (due_s, next(self._order), [*envelope, header, *payload]))

    def _perform(self, request: Message) -> tuple[Message] | tuple[Message, Any]:
        match request.get("op"):
            case "clock":
                return ({"time_ns": self._source.clock()},)
            case "capture":
                context = request.get("context")
                got = self._source.capture(cast(Message, context) if isinstance(context, dict) else {})
                if got.radio_restarts != self._radio_restarts:
                    self._radio_restarts = got.radio_restarts
                    self.restart()
                return write_measurement(got, next(self._seq) if got.seq is None else got.seq)
            case "describe":
                return (self._describe(),)
            case other:
                raise ProtocolError(f"unknown op {other!r:.40}; the ops are describe, clock and capture")

    def _describe(self) -> Message:
        reply = write_facts(self._source.describe())
        read_facts(decode(encode(reply)))  # a mistake is better found here than by the controller
        return reply


def serve(source: Source, endpoint: str = DEFAULT_ENDPOINT, keys: Path | None = None) -> None:
    """Say where the station is, and serve until Ctrl-C or SIGTERM."""
    with StationServer(source, endpoint, keys) as server, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, frame: server.stop())
            stack.callback(signal.signal, signal.SIGTERM, before)
        shape = "{} users x {} antennas x {} subcarriers".format(*source.describe().shape)
        print(f"Serving {shape} on {server.endpoint}{' with keys' if keys else ''}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def is_local(endpoint: str) -> bool:
    """Whether only this computer can reach it."""
    transport, _, address = endpoint.partition("://")
    host = address.rpartition(":")[0].strip("[]")
    try:
        return transport == "ipc" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bind(socket: zmq.Socket[bytes], endpoint: str, *, keyed: bool) -> str:
    if not endpoint.startswith(("tcp://", "ipc://")):
        raise InputError(f"{endpoint}: not an endpoint; write it like {DEFAULT_ENDPOINT}")
    if not keyed and not is_local(endpoint):
        raise InputError(
            f"{endpoint}: other computers could reach it, so it needs keys. Make them with "
            f"`csirig station keys DIR` and give --keys DIR/station, or bind to {DEFAULT_ENDPOINT}"
        )
    socket.linger = 0
    socket.maxmsgsize = 2 * MAX_HEADER_BYTES  # beyond this ZeroMQ drops the peer unread
    socket.rcvhwm = 8
    socket.sndhwm = 64
    socket.ipv6 = "[" in endpoint
    try:
        socket.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
    except zmq.ZMQError as error:
        fix = "stop the station that has it, or choose another port"
        raise InputError(
            f"{endpoint}: {zmq.strerror(error.errno or 0)}; "
            + (fix if error.errno == zmq.EADDRINUSE else "give a port and an IP address of this computer")
        ) from error
    return socket.get_string(zmq.LAST_ENDPOINT)
