"""A station made of Wi-Fi receivers, each of which is read all the time so that nothing queues up here."""

import logging
import threading
from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...common import clock
from ...common.errors import DeviceError, InputError
from ...common.wifi.cleaning import choose, describe_changes
from ...common.wifi.packets import Kind, parse_addresses, show_address, show_dropped
from ...common.wifi.rates import EVENED
from ..radio import StationFacts
from ..station.protocol import Measurement, as_pairs
from .radios import Radio, WifiOptions
from .receiver import Heard, Receiver

SURVEY_S = 1.5  # for which it notes who is on the air, once packets come steadily
POLL_S = 0.002
REOPEN_S = 0.5
TWIN_ADDRESSES = 0x02_74_77_69_6E_00  # those of the twin's senders begin so; no maker's does
_log = logging.getLogger(__name__)


class WifiSource:
    """Returns once it has heard its users. Each radio's antennas are one clock group."""

    def __init__(self, options: WifiOptions) -> None:
        self._options, self._radios = options, options.radios()
        named = parse_addresses(options.user)
        self._receivers = [Receiver(radio.new_decoder, radio.byte_ns) for radio in self._radios]
        self._latency_ns = round(options.latency_s * 1e9)
        self._lock, self._closing = threading.Lock(), threading.Event()
        with ExitStack() as stack:
            for radio, receiver in zip(self._radios, self._receivers, strict=True):
                self._start_reading(radio, receiver, stack)
            self.users, self.kind = self._survey(named)
            self._facts = self._described()
            self._restarts_before = self._restarts()
            self.close = stack.pop_all().close

    def describe(self) -> StationFacts:
        return self._facts

    def clock(self) -> int:
        return clock.monotonic_ns()

    def capture(self, context: dict[str, Any]) -> Measurement:
        """From packets that were surely heard after this call began."""
        asked_ns = self.clock()
        wanted = [(user, number) for user in self.users for number in range(len(self._receivers))]
        while True:
            with self._lock:
                heard = [self._receivers[number].latest.get(user) for user, number in wanted]
                fresh = [each for each in heard if each and each.due_ns - self._latency_ns > asked_ns]
                if len(fresh) == len(wanted):
                    return self._measurement(fresh)
                if self.clock() - asked_ns > self._options.timeout_s * 1e9:
                    ages = [each.due_ns if each else -np.inf for each in heard]
                    raise DeviceError(self._why_nothing(*wanted[int(np.argmin(ages))]))
            clock.sleep(POLL_S)

    def summary(self) -> str:
        users = ", ".join(f"user {user} is {show_address(each)}" for user, each in enumerate(self.users))
        return (
            f"Keeping packets of the kind `{self.kind.name}`; {users}.\n"
            f"The rig file needs carrier_hz = {self._centre_hz() / 1e6:g}e6, "
            f"and rows x columns = {self._facts.antennas} in [array]."
        )

    def losses(self) -> str:
        with self._lock:
            dropped = sum((receiver.dropped for receiver in self._receivers), Counter[str]())
        return f"Packets dropped: {show_dropped(dropped) or 'none'}."

    def _measurement(self, heard: list[Heard]) -> Measurement:
        csi = np.array([each.csi for each in heard]).reshape(self._facts.shape)
        earliest_ns = min(each.due_ns for each in heard) - self._latency_ns
        return Measurement(
            as_pairs(csi),
            earliest_ns + (self._facts.time_uncertainty_ns or 0),
            seq=heard[0].radio_us,
            radio_restarts=self._restarts() - self._restarts_before,
        )

    def _restarts(self) -> int:
        return sum(receiver.clock.restarts for receiver in self._receivers)

    def _centre_hz(self) -> float:
        return self.kind.centre_or(self._options.carrier_hz)

    def _described(self) -> StationFacts:
        options, kind, radios = self._options, self.kind, len(self._radios)
        facts = options.radio_facts(radios * kind.antennas)
        if radios > 1:
            facts["clock_groups"] = tuple(
                map(tuple, np.arange(radios * kind.antennas).reshape(radios, -1).tolist())
            )
        if any(user >> 8 == TWIN_ADDRESSES >> 8 for user in self.users):
            facts["source"] = "simulated"
        changes = describe_changes(kind, has_power=self._receivers[0].has_power[kind])
        return StationFacts(
            len(self.users),
            radios * kind.antennas,
            np.tile(kind.frequencies_hz(self._centre_hz()), (len(self.users), 1)),
            # Several users or radios are heard at different moments, of which a frame has the earliest.
            time_uncertainty_ns=self._latency_ns // 2 if radios == len(self.users) == 1 else None,
            settings={
                "bridge": self._radios[0].name,
                "latency_s": options.latency_s,
                "changes": changes + [EVENED] * kind.names_rate,
            },
            antenna_step_deg=kind.step_deg,
            **facts,
        )

    def _survey(self, named: tuple[int, ...]) -> tuple[tuple[int, ...], Kind]:
        """Only packets that every radio hears count."""
        deadline_s, steady_s = clock.monotonic() + self._options.listen_s, np.inf
        while True:
            clock.sleep(0.05)
            with self._lock:
                tallies, now_s = [receiver.tally for receiver in self._receivers], clock.monotonic()
                heard = {key: count for key in tallies[0] if (count := min(tally[key] for tally in tallies))}
                steady_s = min(steady_s, now_s) if heard else steady_s
                all_heard = set(named) <= {sender for sender, _ in heard}
                if heard and (now_s > deadline_s or (all_heard and now_s - steady_s > SURVEY_S)):
                    users, kind = choose(heard, named, self._options.packets)
                    for receiver in self._receivers:
                        receiver.keep(users, kind)
                    return users, kind
                if now_s > deadline_s or any(receiver.problem for receiver in self._receivers):
                    if all(tallies):
                        raise DeviceError("the boards hear no packets in common; put all on one channel")
                    raise DeviceError(
                        self._why_nothing(None, [bool(tally) for tally in tallies].index(False))
                    )

    def _why_nothing(self, user: int | None, number: int) -> str:
        radio = self._radios[number]
        return f"{radio.link.name}: {self._receivers[number].why_nothing(self.clock(), user, radio.advice)}"

    def _start_reading(self, radio: Radio, receiver: Receiver, stack: ExitStack) -> None:
        radio.link.open()
        stack.callback(radio.link.close)
        reader = threading.Thread(target=self._read, args=(radio, receiver), name="wifi", daemon=True)
        reader.start()
        stack.callback(reader.join)
        stack.callback(self._closing.set)

    def _read(self, radio: Radio, receiver: Receiver) -> None:
        link, is_open = radio.link, True
        while not self._closing.is_set():
            try:
                if not is_open:
                    link.open()
                    is_open = True
                if (piece := link.read()).data:
                    with self._lock:
                        receiver.take(piece)
            except (OSError, InputError) as error:
                if is_open:
                    _log.warning("%s: %s", link.name, error)
                    link.close()
                with self._lock:
                    receiver.lose_link(str(error))
                is_open = False
                self._closing.wait(REOPEN_S)
