"""One radio's stream, as the latest channel of each user and when it was measured. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.wifi.cleaning import OTHER_KIND, OTHER_SENDER, REPEATED, Cleaner
from ...common.wifi.packets import NO_CLOCK, Decoder, Kind, Packets, by_value, show_address, show_dropped
from ...common.wifi.rates import RateLeveller
from .arrivals import JUMP_NS, RadioClock

PIECES_REMEMBERED = 4096
SILENCE_NS = 10**9


class Piece(NamedTuple):
    """Bytes from a link."""

    data: bytes
    arrived_ns: int
    empty_ns: int = 0  # before them, when the link last had nothing waiting; 0 if it cannot tell


class Heard(NamedTuple):
    csi: Array  # (antennas, tones)
    due_ns: int  # as RadioClock.due_ns
    radio_us: int | None


class Receiver:
    """Until `keep` is called it only counts what it hears. `byte_ns` is a byte's time on a serial line."""

    def __init__(self, new_decoder: Callable[[], Decoder], byte_ns: float = 0) -> None:
        self.clock = RadioClock()
        self.tally = Counter[tuple[int, Kind]]()  # of packets whose age is known
        self.has_power: dict[Kind, bool] = {}
        self.latest: dict[int, Heard] = {}  # by sender
        self.problem = ""  # of the link
        self._new_decoder, self._byte_ns = new_decoder, byte_ns
        self._kind: Kind | None = None
        self._cleaners: dict[int, Cleaner] = {}
        self._rates = defaultdict[tuple[int, Kind], Counter[int]](Counter)  # of what is in the tally
        self._levellers: dict[int, RateLeveller] = {}
        self._dropped = Counter[str]()
        self._arrived_ns = self._decoded_ns = -SILENCE_NS
        self._begin_stream()

    def _begin_stream(self) -> None:
        self._decoder, self._bytes, self._boots = self._new_decoder(), 0, 0
        self._pieces = deque[tuple[int, int, int]](maxlen=PIECES_REMEMBERED)  # offset, arrived, empty

    @property
    def dropped(self) -> Counter[str]:
        return self._dropped + self._decoder.dropped

    def keep(self, users: tuple[int, ...], kind: Kind) -> None:
        self._kind, self._cleaners = kind, {user: Cleaner(kind) for user in users}
        if kind.names_rate:
            usual = {user: self._rates[user, kind].most_common(1)[0][0] for user in users}
            self._levellers = {user: RateLeveller(rate) for user, rate in usual.items()}

    def lose_link(self, problem: str) -> None:
        """The radio may start anew before it is back."""
        self.problem, self._dropped = problem, self.dropped
        self.latest.clear()
        self.clock.restart()
        self._begin_stream()

    def take(self, piece: Piece) -> None:
        self.problem, self._arrived_ns = "", piece.arrived_ns
        self._pieces.append((self._bytes, piece.arrived_ns, piece.empty_ns))
        self._bytes += len(piece.data)
        if not (batches := self._decoder.feed(piece.data)):
            return
        self._decoded_ns, restarts = piece.arrived_ns, self.clock.restarts
        heads = np.concatenate([batch.heads for batch in batches])[["offset", "clock_us", "boots"]]
        times = {head[0]: self._time(*head) for head in sorted(heads.tolist())}
        if restarts != self.clock.restarts:
            self.latest.clear()
            return
        for batch in batches:
            for sender, rows in by_value(batch.heads["sender"]):
                self._hear(sender, batch.only(rows), times)

    def _time(self, offset: int, clock_us: int, boots: int) -> tuple[int, int | None] | None:
        """When the packet was due, and its stamp."""
        if boots != self._boots:
            self._boots = boots
            self.clock.restart()
        while len(self._pieces) > 1 and self._pieces[1][0] <= offset:
            self._pieces.popleft()
        begins, arrived_ns, empty_ns = self._pieces[0]
        if begins > offset:
            return None
        if clock_us == NO_CLOCK:
            return empty_ns, None
        due_ns = self.clock.due_ns(clock_us, arrived_ns, offset * self._byte_ns)
        return None if due_ns is None else (due_ns, self.clock.radio_us)

    def _hear(self, sender: int, packets: Packets, times: dict[int, tuple[int, int | None] | None]) -> None:
        if self._kind is None:
            if timed := sum(times[offset] is not None for offset in packets.heads["offset"].tolist()):
                self.tally[sender, packets.kind] += timed
                self._rates[sender, packets.kind].update(packets.heads["rate"].tolist())
                self.has_power[packets.kind] = packets.power_dbm is not None
        elif sender not in self._cleaners or packets.kind != self._kind:
            self._dropped[OTHER_KIND if sender in self._cleaners else OTHER_SENDER] += len(packets)
        else:
            cleaner = self._cleaners[sender]
            new = packets.only(cleaner.are_new(packets))
            self._dropped[REPEATED] += len(packets) - len(new)
            csi = cleaner.csi(new)  # of all, since phase jumps are followed from each to the next
            if len(new) and (leveller := self._levellers.get(sender)):
                leveller.follow(csi, new.heads)
                leveller.level(csi[-1:], new.heads["rate"][-1:])
            if len(new) and (time := times[int(new.heads["offset"][-1])]):
                self.latest[sender] = Heard(csi[-1], *time)

    def why_nothing(self, now_ns: int, user: int | None, advice: str) -> str:
        """`advice` is for bytes that hold no CSI."""
        dropped = f" (dropped so far: {text})" if (text := show_dropped(self.dropped)) else ""
        if self.problem:
            return self.problem
        if now_ns - self._arrived_ns > SILENCE_NS:
            return "nothing arrives; is the sender on, and the receiver running on the same channel?"
        if now_ns - self._decoded_ns > SILENCE_NS:
            return f"bytes arrive, but no CSI{dropped}; {advice}"
        if self.clock.line_is_full:
            return (
                "packets come as fast as the serial line can carry them, so they queue for an unknown time. "
                "Have the senders send 50 a second or fewer in all"
            )
        if self.clock.late_ns > JUMP_NS:
            return f"packets arrive {self.clock.late_ns / 1e9:.1f} s late; send fewer, and restart the bridge"
        if user is None:
            return "the packets' stamps do not keep pace with their arrival, so their age is unknown"
        return f"no fresh packet from {show_address(user)}{dropped}"
