"""Samples from GNU Radio's ZeroMQ sinks, and when they were taken.

Samples carry no time, and wait in buffers of unknown depth. But they are taken at a known rate, so the
ones that arrive soonest for their number show where the count stands on our clock. A backlog arrives
late for its numbers, and is passed over however recently it came.
"""

import math
import struct
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import zmq

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ..station.protocol import MAX_CSI_BYTES

# With Pass Tags on, a message begins with a magic number, a version, its first item's number and its tags.
_MAGIC = b"\xf0\x5f\x01"
_HEADER = struct.Struct("<3sQQ")
_WINDOW_S = 0.5
_STEADY_S = 0.01  # the lag moves less than this from one window to the next
_MAX_DRIFT = 2e-4
_SILENCE_S = 2.0
_KEPT_S = 0.1
_KEPT_BYTES = 64 << 20


class Samples(NamedTuple):
    first: int  # the first item's number
    values: Array  # (antennas, count)
    restarts: int  # before these samples; at each, their timing and phase may have changed


class Pace:
    """The time on our clock by which item 0 had been taken, as the quickest arrivals show it."""

    def __init__(self, rate_hz: float) -> None:
        self.origin_s: float | None = None  # unknown until the stream has run steadily
        self.seen_rate_hz: float | None = None
        self._rate_hz = rate_hz
        self._window: tuple[float, int] | None = None
        self._least_lag_s = self._last_least_lag_s = math.inf
        self._caught_up = False

    def arrived(self, now_s: float, end: int, *, waited: bool) -> None:
        """Items up to `end` are here. `waited` says that the queue had run empty."""
        lag_s = now_s - end / self._rate_hz
        self._least_lag_s = min(self._least_lag_s, lag_s)
        self._caught_up |= waited
        if self.origin_s is not None:
            self.origin_s = min(self.origin_s, lag_s)
        began_s, first = self._window = self._window or (now_s, end)
        if now_s - began_s < _WINDOW_S:
            return
        self.seen_rate_hz = (end - first) / (now_s - began_s)
        # A backlog grows or shrinks. A lag that holds while we wait for data means samples were dropped.
        if self._caught_up and abs(self._least_lag_s - self._last_least_lag_s) < _STEADY_S:
            self.origin_s = min(self._least_lag_s, self._last_least_lag_s)
        elif self.origin_s is not None:
            self.origin_s += _MAX_DRIFT * (now_s - began_s)
        self._last_least_lag_s, self._least_lag_s = self._least_lag_s, math.inf
        self._window, self._caught_up = (now_s, end), False


class Feed:
    """The newest unbroken run of one sink's items."""

    def __init__(self, endpoint: str, width: int, rate_hz: float, needed: int) -> None:
        self.endpoint = endpoint
        self.pace = Pace(rate_hz)
        self.end = 0
        self.numbered = False
        self.restarts = 0
        self.problem = "nothing arrives; is the flowgraph running, and is --sink its kind of sink?"
        self._width = width
        self._rate_hz = rate_hz
        self._keep = needed + min(int(rate_hz * _KEPT_S), _KEPT_BYTES // (8 * width))
        self._blocks: deque[tuple[int, Array]] = deque()
        self._arrival_s = math.inf

    def add(self, message: memoryview, now_s: float, *, waited: bool) -> None:
        first = self.end
        if numbered := len(message) >= _HEADER.size and bytes(message[:3]) == _MAGIC:
            _, first, tags = _HEADER.unpack_from(message)
            # A radio tags the sample after an overflow or a retuning. The numbers do not skip what was lost.
            if tags:
                self.restarts += 1
                self._break("every message has stream tags; put a Tag Gate before the sink")
                return
            message = message[_HEADER.size :]
        if not len(message) or len(message) % (8 * self._width):
            self._break(
                f"a message of {len(message)} bytes is not whole vectors of {self._width} complex float32; "
                "check --antennas against the sink's vector length"
            )
            return
        # Without numbers, a long silence is the only sign of a restart.
        if first < self.end or (not numbered and now_s - self._arrival_s > _SILENCE_S):
            self.restarts += 1
            self.pace = Pace(self._rate_hz)
            self._blocks.clear()
        elif first > self.end:
            self._blocks.clear()
        block = np.frombuffer(message, "<c8").reshape(-1, self._width)
        self._blocks.append((first, block))
        self.end, self.numbered, self._arrival_s, self.problem = first + len(block), numbered, now_s, ""
        while len(self._blocks) > 1 and self.end - self._blocks[1][0] >= self._keep:
            self._blocks.popleft()
        self.pace.arrived(now_s, self.end, waited=waited)

    def items(self, first: int, end: int) -> Array | None:
        """(items, width), if they are all here."""
        if not self._blocks or first < self._blocks[0][0]:
            return None
        wanted = [(at, block) for at, block in self._blocks if at < end and at + len(block) > first]
        return np.concatenate([block[max(first - at, 0) : end - at] for at, block in wanted])

    def why_not_fresh(self) -> str:
        if self.problem:
            return self.problem
        if clock.monotonic() - self._arrival_s > 1:
            return "the samples have stopped; is the flowgraph running?"
        seen_hz = self.pace.seen_rate_hz or self._rate_hz
        if abs(seen_hz / self._rate_hz - 1) > _STEADY_S / _WINDOW_S:
            return (
                f"{seen_hz:,.0f} samples a second arrive for each antenna, not {self._rate_hz:,.0f}, so "
                "their age is unknown. Check --sample-rate-hz and --antennas, or lower the rate"
            )
        return "no unbroken run of fresh samples; check --antennas, and that all sinks are of one flowgraph"

    def _break(self, problem: str) -> None:
        self._blocks.clear()
        self.problem = problem


class IqStream:
    """Reads all the time, so that nothing queues up between captures."""

    def __init__(
        self, endpoints: Sequence[str], sink: str, antennas: int, rate_hz: float, count: int
    ) -> None:
        self._rate_hz = rate_hz
        self._count = count
        self._feeds = [Feed(endpoint, antennas // len(endpoints), rate_hz, count) for endpoint in endpoints]
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._sockets = {self._connect(feed.endpoint, sink): feed for feed in self._feeds}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._reader = threading.Thread(target=self._read, name="iq", daemon=True)
        self._reader.start()

    def close(self) -> None:
        self._closing.set()
        self._reader.join()
        self._context.destroy(linger=0)

    def taken_after(self, time_s: float, timeout_s: float) -> Samples:
        """Samples that were due here after that `clock.monotonic()`."""
        deadline_s = clock.monotonic() + timeout_s
        while clock.monotonic() < deadline_s:
            clock.sleep(max(time_s - clock.monotonic(), 0.002))
            with self._lock:
                if found := self._newest(time_s):
                    return found
        feed = min(self._feeds, key=lambda feed: (not feed.problem, feed.end))
        raise DeviceError(f"{feed.endpoint}: {feed.why_not_fresh()}")

    def _newest(self, time_s: float) -> Samples | None:
        end = min(feed.end for feed in self._feeds)
        first = end - self._count
        runs: list[Array] = []
        for feed in self._feeds:
            if feed.end and not feed.numbered and len(self._feeds) > 1:
                raise DeviceError(f"{feed.endpoint}: to line up several sinks, set Pass Tags to Yes on each")
            if feed.pace.origin_s is None or feed.pace.origin_s + first / self._rate_hz <= time_s:
                return None
            if (run := feed.items(first, end)) is None:
                return None
            runs.append(run.T)
        return Samples(first, np.concatenate(runs), sum(feed.restarts for feed in self._feeds))

    def _connect(self, endpoint: str, sink: str) -> zmq.Socket[bytes]:
        socket = self._context.socket(zmq.SUB if sink == "pub" else zmq.PULL)
        socket.maxmsgsize = MAX_CSI_BYTES
        socket.rcvhwm = 100
        if sink == "pub":
            socket.subscribe(b"")
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise InputError(
                f"{endpoint}: not an endpoint; write the sink's address as tcp://HOST:PORT"
            ) from error
        return socket

    def _read(self) -> None:
        poller = zmq.Poller()
        for socket in self._sockets:
            poller.register(socket, zmq.POLLIN)
        while not self._closing.is_set():
            waited = not (ready := poller.poll(0))
            for socket, _ in ready or poller.poll(50):
                message = socket.recv_multipart(copy=False)[-1]  # after the sink's key, if it has one
                with self._lock:
                    self._sockets[socket].add(message.buffer, clock.monotonic(), waited=waited)
