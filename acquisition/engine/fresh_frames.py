"""Keeps watch that the station's frames are from this moment, and waits while they are not.

labelling/checks/freshness.py has the method. This module makes the moves that it needs.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from ...common import clock
from ...common.arrays import Array, Place
from ...common.errors import DeviceError
from ...labelling.checks.channel_distance import Signature
from ...labelling.checks.freshness import (
    CLEARLY,
    Doubt,
    Excursion,
    ExcursionTally,
    ExcursionWays,
    FalseDoubts,
    PlaceMemory,
    excursion_directions,
    judge_excursion,
    repeated_users,
)
from ...labelling.checks.swaps import SwapCheck
from ...labelling.findings import Finding
from ..stations.part import PartDistance, StationPart
from .errors import StationBehindError, UnusableCsiError
from .events import Event

if TYPE_CHECKING:
    from .instrument import Instrument

REST_CAPTURES = 24  # of which the first third only empty a queue
BURSTS = (3, 8, 24, 72)  # captures at each place of an excursion, by attempt; more than any queue holds
MOST_ATTEMPTS = 5  # at an excursion, while none has shown a fault
LONG_TRIES = 3  # at the start, for a radio that did not see the first
OLDER_BEYOND = 1 / 16  # wavelengths
LONGEST_DWELL_S = 0.3
FARTHER = 1.25  # a distance between channels has grown by this much
ALWAYS_BEYOND = 5  # times the tolerance: a doubt over so long a step is worth any number of short excursions
FROZEN = "the channel stays as it is when the tables move"
COSTLY = (
    "steps change this radio's channel too little to show that a frame is new, so csirig moves aside and "
    "back to see. Larger steps, more antennas, a better SNR or a larger checks.slip_mm would save that time"
)


class FreshFrames:
    """Of one station. Does nothing until `start`. Arrays are by table."""

    def __init__(
        self,
        instrument: "Instrument",
        station: StationPart,
        report: Callable[[Event, str], None],
        tolerance_mm: float,
    ) -> None:
        """A frame from within `tolerance_mm` of its label does no harm."""
        self.harmless_mm = 0.9 * tolerance_mm
        self._instrument, self._fleet, self._report = instrument, instrument.fleet, report
        self._station, self.distance = station, PartDistance(station)
        self._memory = PlaceMemory(self.distance)
        self._swaps = SwapCheck(self.distance)
        tables = len(instrument.users)
        self.started = self.proved = False  # the latter, once the user check has passed
        self.lapses = 0  # how often frames proved to be stale
        self.own_user = np.ones(tables, bool)  # as the user check found
        directions = [excursion_directions(stage.axes, stage.width) for stage in self._fleet.stages]
        self._ways = ExcursionWays(directions, instrument.wavelength_mm)
        self._unbroken = np.zeros(tables, bool)  # every capture since the last excursion was shown to be new
        self._never_repeats = np.zeros(tables, bool)  # each capture has a new phase
        self._latest: tuple[Array, Signature] | None = None
        self._cost_mentioned = False
        self.forget_doubts()

    @property
    def sees_moves(self) -> Array:
        """Whether an excursion shows in a table's channel."""
        return self._ways.seen

    @property
    def fresh(self) -> Array:
        """Whether the last capture was shown to be its own user's, from that moment."""
        return self._unbroken & self.own_user

    @property
    def in_doubt(self) -> bool:
        """Whether a capture since the last excursion may have been old, and another could tell."""
        return bool((self.sees_moves & ~self._unbroken)[self._fleet.active].any())

    @property
    def may_miss_a_stale_frame(self) -> bool:
        """At the next place."""
        guarded = self._unbroken & (self._ways.short | self._false_doubts.rare[:, Doubt.LAST_PLACE])
        return not guarded[self._fleet.active].all()

    def forget_doubts(self) -> None:
        """After a fault, such as a stalled motor, that may have caused them."""
        self._just_checked = False
        self._false_doubts = FalseDoubts(len(self.own_user))

    def start(self) -> None:
        """Learns how this radio's captures differ at rest, and sees that it is on time."""
        taken = self._instrument.unchecked_burst({}, REST_CAPTURES)[REST_CAPTURES // 3 :]
        at_rest = [csi for _, csi in taken]
        self.distance.learn([self.distance.signature(csi) for csi in at_rest])
        self._never_repeats = np.mean(list(map(self._repeated, at_rest, at_rest[1:])), axis=0) < 0.25
        self.check()
        for _ in range(LONG_TRIES):
            if not self.sees_moves[self._fleet.active].all():
                self.check(longest=True)  # and with more captures, since a long queue also hides a move
        self.started = True

    def accepts(
        self, csi: Array, one_sided: bool = False, just_before: Array | None = None, *, insist: bool = False
    ) -> bool:
        """Judges the first capture at a place. If False, an excursion was made: take it again.

        The tables then stand where they stood, and the station is on time as far as can be told.
        `just_before` was taken at the same place, a little earlier. `insist` spares no excursion.
        """
        if not self.started:
            return True
        places_mm, signature = self._fleet.readback_mm, self.distance.signature(csi)
        doubts = self._doubts(places_mm, signature)
        just_checked, self._just_checked = self._just_checked, False
        if just_checked and self._latest:  # it must show what the excursion ended on
            self._unbroken &= (doubts[:, Doubt.LAST_PLACE] == 0) | ~self._differ(self._latest[1], signature)
        else:
            if just_before is not None:
                doubts[:, Doubt.STILL_MOVING] = self._still_moving(just_before, signature)
            insisted = (
                insist and ((doubts.any(1) | ~self._unbroken) & self.sees_moves)[self._fleet.active].any()
            )
            if insisted or self._follows_up(doubts) or self._can_resume(doubts):
                self._settle(doubts, signature, one_sided)
                self._just_checked = True
                return False
            self._unbroken &= (doubts[:, Doubt.LAST_PLACE] == 0) & (doubts[:, Doubt.STILL_MOVING] == 0)
            self._false_doubts.count(doubts)
        self._keep(places_mm, signature)
        return True

    def accepts_in_flight(self, places_mm: Array, csi: Array) -> bool:
        """As `accepts`, of a capture whose place is passed, so that a doubt cannot be settled."""
        signature = self.distance.signature(csi)
        doubts = self._doubts(places_mm, signature)
        self._unbroken &= doubts[:, Doubt.LAST_PLACE] == 0
        self._keep(places_mm, signature)
        return not doubts[self._fleet.active].any()

    def remember(self, csi: Array) -> None:
        """A later capture at the same place."""
        if self.started:
            self._keep(self._fleet.readback_mm, self.distance.signature(csi))

    def swapped(self) -> list[int]:
        """The tables whose last captures hold each other's channel, as it was at an earlier visit there."""
        return self._swaps.swapped(*self._latest) if self.started and self._latest else []

    def frozen(self, before: Array, after: Array) -> list[int]:
        """The tables whose two captures hold one estimate, on a radio whose phase is new in every capture."""
        if not self._never_repeats.any():
            return []
        frozen = self._never_repeats & self._repeated(before, after)
        return [table for table in self._fleet.active if frozen[table]]

    def holds_still(self, move_s: float) -> bool:
        """Whether the last capture is like one taken a little later. A frame from mid-move is not."""
        if not self.started or not self._latest:
            return True
        places_mm, before = self._latest
        if not np.array_equal(places_mm, self._fleet.readback_mm, equal_nan=True):
            return True
        _, csi = self._instrument.capture(clock.monotonic_ns() + round(min(move_s, LONGEST_DWELL_S) * 1e9))
        return not self._differ(before, self.distance.signature(csi), CLEARLY)[self._fleet.active].any()

    def check(self, one_sided: bool = False, here: Signature | None = None, longest: bool = False) -> bool:
        """Makes excursions until the station is on time. False if that cannot be told, as in a restless room.

        `here` is a capture that was just taken.
        Raises StationBehindError or UnusableCsiError if it stays late or frozen.
        """
        lapses = self.lapses
        ways = deepcopy(self._ways)  # a frozen station must not teach that moves are hard to see
        tally = ExcursionTally(self._ways, self._fleet.active)
        problem: DeviceError | None = None
        for attempt in self._instrument.attempts(least=MOST_ATTEMPTS):
            moves_mm, found = self._excursion(attempt, longest, one_sided, None if attempt else here)
            tally.add(moves_mm, found)
            if tally.steady:
                for table in self._fleet.active:
                    ways.learn(table, moves_mm[table], found)
            if tally.on_time:
                self._ways = ways if self.lapses == lapses else self._ways
                self._unbroken = tally.moved & self.sees_moves
                return True
            if tally.behind:
                problem = StationBehindError(tally.behind)
            elif tally.frozen:
                problem = UnusableCsiError(dict.fromkeys(tally.frozen, Finding.STALE))
            elif problem or attempt + 1 < MOST_ATTEMPTS:  # a fault's end may spoil one excursion
                problem = None
            else:
                break
            if problem and self.lapses == lapses:
                self._note_lapse(str(problem) if tally.behind else FROZEN)
        if problem:
            raise problem
        self._ways = ways if self.lapses == lapses and tally.steady else self._ways
        self._unbroken[:] = False
        self._false_doubts.count(np.ones((len(self.own_user), len(Doubt))))  # so as not to try again at once
        return False

    def _still_moving(self, just_before: Array, now: Signature) -> Array:
        """A slight difference is mostly jitter or sway, and one more capture shows that for less time."""
        before = self.distance.signature(just_before)
        if not (differs := self._differ(before, now)).any():
            return differs
        _, csi = self._instrument.capture(clock.monotonic_ns() + round(self._instrument.settle_s * 1e9 / 2))
        later, so_far = self.distance.signature(csi), self.distance.between(before, now)
        # A braking carriage may add too little to show by itself, but it gets farther from where it was.
        goes_on = self._differ(now, later) | (self.distance.between(before, later) > FARTHER * so_far)
        return differs & (goes_on | (so_far > 4 * CLEARLY))

    def _settle(self, doubts: Array, signature: Signature, one_sided: bool) -> None:
        lapses = self.lapses
        if not self.check(one_sided, signature) or lapses != self.lapses or not self._latest:
            return
        was_elsewhere = doubts[:, : Doubt.STILL_MOVING].any(1)
        if (was_elsewhere & self._differ(signature, self._latest[1], CLEARLY)).any():
            self._note_lapse("the station gave a frame from an earlier place, and has caught up")
            return
        doubts[~self._unbroken, Doubt.LAST_PLACE] = 1  # it did not show, so another would be no better
        self._false_doubts.count(doubts)
        if not self._cost_mentioned and self._false_doubts.usual:
            self._cost_mentioned = True
            self._report(Event.PROVED, COSTLY)

    def _excursion(
        self, attempt: int, longest: bool, one_sided: bool, here: Signature | None
    ) -> tuple[Array, Excursion]:
        """How far each table went, (tables, width), and what that showed. Each attempt stays longer."""
        instrument, tables = self._instrument, self._fleet.active
        here_mm = {table: self._fleet.target_mm[table] for table in tables}
        aside_mm = {table: self._aside_mm(table, attempt, longest) for table in tables}
        moves_mm = np.zeros(np.shape(self._fleet.target_mm))
        for table in tables:
            moves_mm[table] = np.subtract(aside_mm[table], here_mm[table])
        patience = attempt + 2 * longest
        captures = BURSTS[min(patience, len(BURSTS) - 1)] + attempt % 2
        dwell_s = min(instrument.move_s, 1) * min(0.2 + patience / 2, 2)  # a delay may be a time, not a count
        here = here or self._visit({}, captures, dwell_s)[-1]
        aside = self._visit(aside_mm, captures, dwell_s)
        back = self._visit(here_mm, captures, dwell_s, one_sided)
        found = judge_excursion(self.distance, here, aside, back)
        if found.steady[tables].all():
            self.distance.learn(back[-4:])
        return moves_mm, found

    def _aside_mm(self, table: int, attempt: int, longest: bool) -> Place:
        """In the chosen direction, unless the table has next to no room there."""
        ways, length_mm = self._ways.choose(table, attempt, longest)
        directions: list[Place] = [tuple(way) for way in ways.tolist()]
        aside_mm = self._instrument.beside(table, directions[:1], length_mm)
        room_mm = np.abs(np.subtract(aside_mm, self._fleet.target_mm[table])).max()
        if room_mm < min(0.9 * length_mm, self._instrument.wavelength_mm / 8):
            return self._instrument.beside(table, directions, length_mm)
        return aside_mm

    def _visit(
        self, targets_mm: Mapping[int, Place], captures: int, dwell_s: float, one_sided: bool = False
    ) -> list[Signature]:
        taken = self._instrument.unchecked_burst(targets_mm, captures, one_sided, dwell_s)
        signatures = [self.distance.signature(csi) for _, csi in taken]
        self._keep(self._fleet.readback_mm, signatures[-1])
        self._instrument.fresh.see_excursion(self, taken[0][1], taken[-1][1])
        return signatures

    def _keep(self, places_mm: Array, signature: Signature) -> None:
        self._latest = places_mm.copy(), signature
        self._memory.remember(*self._latest)

    def _differ(self, first: Signature, second: Signature, limit: float = CLEARLY / 2) -> Array:
        return (self.distance.between(first, second) > limit) & first.heard & second.heard

    def _repeated(self, before: Array, after: Array) -> Array:
        own = self._station.antennas
        return repeated_users(self._station.band, before[:, own], after[:, own])

    def _doubts(self, places_mm: Array, signature: Signature) -> Array:
        """(tables, kinds of doubt): 0 where there is none."""
        older_mm = max(self.harmless_mm, OLDER_BEYOND * self._instrument.wavelength_mm)
        doubts = np.zeros((len(places_mm), len(Doubt)))
        doubts[:, : Doubt.STILL_MOVING] = self._memory.matches(
            places_mm, signature, self.harmless_mm, older_mm
        )
        return doubts

    def _follows_up(self, doubts: Array) -> bool:
        if not doubts.any():
            return False
        always = self._ways.short & (doubts[:, Doubt.LAST_PLACE] > ALWAYS_BEYOND * self.harmless_mm)
        worth_it = always | ((doubts > 0) & self._false_doubts.rare).any(1)
        return bool((worth_it & self.sees_moves)[self._fleet.active].any())

    def _can_resume(self, doubts: Array) -> bool:
        """Whether a table's steps show again, so that an excursion would let its captures count as fresh."""
        calm = self._false_doubts.none_lately & ~doubts.any(1)
        return bool((calm & self.sees_moves & ~self._unbroken)[self._fleet.active].any())

    def _note_lapse(self, message: str) -> None:
        self.lapses += 1
        self._report(Event.STATION_FAULT, message)
