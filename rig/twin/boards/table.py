"""One twin table: its board, and the time and the damage that bytes take on the way to and from it.

With instant moves the board keeps a clock of its own, which jumps over every wait. So the same board
serves both modes.
"""

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Callable

from ....common.arrays import Place
from .board import Board
from .pty import SerialWire
from .spec import TwinTableSpec

BYTE_S = 10 / 115_200
USB_FRAME_S = 0.001  # requests wait for the next frame; only replies wait for an adapter's latency timer

# Gives what passes in place of a line, or None to leave the line alone and wait for a later one.
Damage = Callable[[str], str | None]


def _damaged(text: str, pending: list[Damage]) -> str:
    for damage in pending:
        if (result := damage(text)) is not None:
            pending.remove(damage)
            return result
    return text


class TwinTable:
    def __init__(
        self, spec: TwinTableSpec, wire: SerialWire, realtime: bool, seed: str, now_s: float
    ) -> None:
        self.spec, self.wire, self._realtime = spec, wire, realtime
        self.chance = random.Random(seed)
        self._jitter = random.Random(f"{seed} jitter")
        self.board = Board(spec, random.Random(f"{seed} homing"), now_s)
        self.now_s = now_s
        self.skipped_s = 0.0
        self.reply_damage: list[Damage] = []
        self.command_damage: list[Damage] = []
        self.muted_until_s = self.frozen_until_s = self.dribbles_until_s = -math.inf
        self.dribble_pause_s = 0.0
        self._last_report = ""
        self._arriving: deque[tuple[float, bytes]] = deque()
        self._leaving: deque[tuple[float, bytes]] = deque()
        self._line_free_s = -math.inf
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self.serve(now_s)

    def later(self, delay_s: float, action: Callable[[], None]) -> None:
        """In real seconds, also with instant moves."""
        heapq.heappush(self._timers, (self.now_s + delay_s, next(self._order), action))

    def carriage_mm(self, time_s: float) -> Place:
        carriage = self.board.carriage
        at_mm = carriage.swaying_mm(time_s) if self._realtime else carriage.steady_mm(self.board.now_s)
        return carriage.pulled_mm(at_mm)

    def take(self, data: bytes | None, now_s: float) -> None:
        if data is None:
            self.serve(now_s)
            self._arriving.clear()
            self._leaving.clear()
            self.board.port_opened()
            return self.serve(now_s)
        if self.command_damage:
            data = _damaged(data.decode("latin-1"), self.command_damage).encode("latin-1")
        if not self._realtime:
            return self._arriving.append((now_s, data))
        time_s = (
            now_s
            + self.spec.usb_latency_s
            + self._jitter.uniform(0, min(self.spec.usb_jitter_s, USB_FRAME_S))
        )
        for line in data.splitlines(keepends=True):
            time_s = max(time_s, self._arriving[-1][0] if self._arriving else 0) + len(line) * BYTE_S
            self._arriving.append((time_s, line))
        return None

    def _advance(self, time_s: float) -> None:
        board = self.board
        board.advance(time_s + self.skipped_s)
        while not self._realtime and (event_s := board.next_event_s) < math.inf:
            self.skipped_s += event_s - board.now_s
            board.advance(event_s)

    def serve(self, now_s: float) -> None:
        """Do all that is due."""
        self.now_s = now_s
        while self._arriving and self._arriving[0][0] <= now_s:
            time_s, data = self._arriving.popleft()
            self._advance(time_s)
            self.board.receive(data)
        self._advance(now_s)
        while self._timers and self._timers[0][0] <= now_s:
            heapq.heappop(self._timers)[2]()
            self._advance(now_s)
        for time_s, line in self.board.said:
            self._post(time_s if self._realtime else now_s, line)
        self.board.said.clear()
        due = b""
        while self._leaving and self._leaving[0][0] <= now_s:
            due += self._leaving.popleft()[1]
        if due:
            self.wire.write(due)

    def _post(self, time_s: float, line: str) -> None:
        if time_s < self.muted_until_s:
            return
        if line.startswith("<"):
            line = self._last_report = self._last_report if time_s < self.frozen_until_s else line
        text = line + "\r\n"
        data = (_damaged(text, self.reply_damage) if self.reply_damage else text).encode("latin-1")
        if self._realtime:
            self._line_free_s = max(self._line_free_s, time_s) + len(data) * BYTE_S
            time_s = (
                self._line_free_s + self.spec.usb_latency_s + self._jitter.uniform(0, self.spec.usb_jitter_s)
            )
        if self.now_s < self.dribbles_until_s:
            cut = self.chance.randrange(len(data) + 1)
            self._leaving.append((time_s, data[:cut]))
            time_s, data = time_s + self.dribble_pause_s, data[cut:]
        self._leaving.append((time_s, data))

    @property
    def next_event_s(self) -> float:
        event_s = self.board.next_event_s
        for queue in (self._arriving, self._leaving, self._timers):
            if queue:
                event_s = min(event_s, queue[0][0])
        return event_s
