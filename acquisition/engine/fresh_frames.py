"""Keeps watch that the station's frames are from this moment, and waits while they are not.

labelling/checks/freshness.py has the method. This module makes the moves that it needs.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import DeviceError
from ...labelling.checks.channel_distance import ChannelDistance, Signature
from ...labelling.checks.freshness import (
    CLEARLY,
    Excursion,
    PlaceMemory,
    Timing,
    judge_excursion,
)
from ...labelling.findings import Finding
from .errors import UnusableCsiError
from .events import Event

if TYPE_CHECKING:
    from .instrument import Instrument

REST_CAPTURES = 24  # of which the first third only empty a queue
BURSTS = (3, 8, 24, 48)  # captures at each place of an excursion, by attempt; more than any queue holds
WAYS = [(1, 1), (1, -1), (1, 0), (0, 1)]  # of an excursion
DIRECTIONS = 3  # that must all leave a channel unchanged; in free space, one may be blind
SEEN_WELL = 4 * CLEARLY  # an excursion that changes the channel by this much will show anywhere
OLDER_BEYOND = 1 / 16  # wavelengths
LONGEST_DWELL_S = 0.3
# Doubts about the last place, and about older ones, are followed up while fewer than so many of so many
# captures raised one for nothing. More than that, and the steps are too small for this radio to see.
FALSE_DOUBTS = ((6, 12), (2, 48))
ALWAYS_BEYOND = 5  # times the tolerance: a doubt over so long a step is always followed up


class StationBehindError(DeviceError):
    """The station's frames stayed older than their stamps."""

    def __init__(self, captures: int) -> None:
        super().__init__(
            f"the station runs {captures} capture{'s' * (captures > 1)} behind: after a move, its frames "
            "still show where the tables were. If an antenna is only swaying, raise settle_s; "
            "else make the station drop its queued frames, and measure anew when it is asked"
        )


class FreshFrames:
    """Does nothing until `start`."""

    def __init__(
        self, instrument: "Instrument", report: Callable[[Event, str], None], tolerance_mm: float
    ) -> None:
        """A frame from within `tolerance_mm` of its label does no harm."""
        self._harmless_mm = 0.9 * tolerance_mm
        self._instrument, self._fleet, self._report = instrument, instrument.fleet, report
        self._distance = ChannelDistance(instrument.bands[0])
        self._memory = PlaceMemory(self._distance)
        tables = len(instrument.users)
        self.started = False
        self.lapses = 0  # how often frames proved to be stale
        self.sees_moves = np.zeros(tables, bool)  # whether an excursion shows in a table's channel
        self.fresh = np.zeros(tables, bool)  # whether every capture since the last excursion was shown fresh
        self._aside_mm = instrument.wavelength_mm / 4
        self._noise = np.ones(tables)  # when an excursion last showed
        self._latest: tuple[Array, Signature] | None = None
        self._turn = np.zeros(tables, int)  # the way in which it did
        self._just_checked = self._cost_mentioned = False
        self.forget_doubts()

    def forget_doubts(self) -> None:
        """After a fault, such as a stalled motor, that may have caused them."""
        self._just_checked = False
        self._doubts = [[deque[bool](maxlen=span) for _, span in FALSE_DOUBTS] for _ in self.fresh]

    def start(self) -> None:
        """Learns how this radio's captures differ at rest, and sees that it is on time."""
        self._distance.learn(self._visit({}, REST_CAPTURES)[REST_CAPTURES // 3 :])
        for wavelengths, turn in ((1 / 4, 0), (1, 0), (1, 2), (1, 3)):
            self._aside_mm = wavelengths * self._instrument.wavelength_mm
            self._turn[~self.sees_moves] = turn
            self.check()
            if self.sees_moves[self._fleet.active].all():
                break
        self.started = True

    def accepts(self, csi: Array, one_sided: bool = False) -> bool:
        """Judges the first capture at a place. If False, an excursion was made: take it again.

        The tables then stand where they stood, and the station is on time as far as can be told.
        """
        if not self.started:
            return True
        places_mm, signature = self._fleet.readback_mm, self._distance.signature(csi)
        matches = self._matches(places_mm, signature, 0)
        just_checked, self._just_checked = self._just_checked, False
        if not just_checked and (self._follow_up(matches) or self._can_resume(matches)):
            self._settle_doubt(signature, matches, one_sided)
            self._just_checked = True
            return False
        if not just_checked:
            self.fresh &= matches[:, 0] == 0
            self._count_false(matches)
        elif self._latest:  # it must show what the excursion ended on
            self.fresh &= (matches[:, 0] == 0) | (
                self._distance.between(self._latest[1], signature) <= CLEARLY / 2
            )
        self._keep(places_mm, signature)
        return True

    def _settle_doubt(self, signature: Signature, matches: Array, one_sided: bool) -> None:
        lapses = self.lapses
        if self.check(one_sided, signature) and lapses == self.lapses and self._latest:
            if (matches.any(1) & (self._distance.between(signature, self._latest[1]) > CLEARLY)).any():
                self._note_lapse("the station gave a frame from an earlier place, and has caught up")
            else:
                self._count_false(matches)
                self._mention_cost()

    def _mention_cost(self) -> None:
        most, _ = FALSE_DOUBTS[0]
        if not self._cost_mentioned and any(sum(last) >= most for last, _ in self._doubts):
            self._cost_mentioned = True
            message = (
                "steps change this radio's channel too little to show that a frame is new, so csirig moves "
                "aside and back to see. Larger steps, more antennas or a better SNR would save that time"
            )
            self._report(Event.PROVED, message)

    def accepts_in_flight(self, places_mm: Array, csi: Array, beyond_mm: float) -> bool:
        """As `accepts`, of a capture whose place is passed, so that a doubt cannot be settled."""
        signature = self._distance.signature(csi)
        matches = self._matches(places_mm, signature, beyond_mm)
        doubtful = self._follow_up(matches)
        self.fresh &= matches[:, 0] == 0
        self._count_false(matches)
        self._keep(places_mm, signature)
        return not doubtful

    def remember(self, csi: Array) -> None:
        """A later capture at the same place."""
        if self.started:
            self._keep(self._fleet.readback_mm, self._distance.signature(csi))

    def holds_still(self, move_s: float) -> bool:
        """Whether the last capture is like one taken a little later. A frame from mid-move is not."""
        if not self.started or not self._latest:
            return True
        places_mm, before = self._latest
        if not np.array_equal(places_mm, self._fleet.readback_mm, equal_nan=True):
            return True
        _, csi = self._instrument.capture(clock.monotonic_ns() + round(min(move_s, LONGEST_DWELL_S) * 1e9))
        after = self._distance.signature(csi)
        differs = (self._distance.between(before, after) > CLEARLY) & before.heard & after.heard
        return not differs[self._fleet.active].any()

    def check(self, one_sided: bool = False, here: Signature | None = None) -> bool:
        """Makes excursions until the station is on time. False if the room is too restless to tell.

        `here` is a capture that was just taken.
        Raises StationBehindError or UnusableCsiError if it stays late or frozen.
        """
        problem: DeviceError | None = None
        unchanged = Counter[int]()  # by table, in how many directions
        moved: set[int] = set()
        for attempt in self._instrument.attempts():
            found = self._excursion(attempt, one_sided, None if attempt else here)
            timings = {table: each.timing for table, each in found.items()}
            moved |= {table for table, timing in timings.items() if timing == Timing.ON_TIME}
            unchanged.update(table for table, timing in timings.items() if timing == Timing.UNCHANGED)
            if all(
                table in moved and timings[table] in (Timing.ON_TIME, Timing.UNCHANGED) for table in found
            ):
                self.fresh = self.sees_moves & np.isin(np.arange(len(self.fresh)), list(moved))
                return True
            before, problem = problem, None
            if behind := max(
                (each.behind for each in found.values() if each.timing == Timing.LATE), default=0
            ):
                problem = StationBehindError(behind)
            elif frozen := [
                table for table in found if table not in moved and unchanged[table] >= DIRECTIONS
            ]:
                problem = UnusableCsiError(dict.fromkeys(frozen, Finding.STALE))
            elif attempt >= len(BURSTS) - 1 and Timing.UNSTEADY in timings.values():
                break
            if problem and not before:
                self._note_lapse(
                    str(problem) if behind else "the channel stays as it is when the tables move"
                )
            if behind:
                moved.clear()
        if problem:
            raise problem
        self.fresh[:] = False
        self._count_false(np.array([(True, False)] * len(self.fresh)))  # so as not to try again at once
        return False

    def _excursion(self, attempt: int, one_sided: bool, here: Signature | None) -> dict[int, Excursion]:
        """Of the tables whose channel should show it. Each attempt takes another direction, and longer."""
        instrument, tables = self._instrument, self._fleet.active
        here_mm = {table: self._fleet.target_mm[table] for table in tables}
        turns = (self._turn + attempt) % len(WAYS)
        aside_mm = {
            t: instrument.beside(t, WAYS[turns[t] :] + WAYS[: turns[t]], self._aside_mm) for t in tables
        }
        captures = BURSTS[min(attempt, len(BURSTS) - 1)] + attempt % 2
        dwell_s = min(instrument.move_s, 1) * min(0.2 + attempt / 2, 2)  # a delay may be a time, not a count
        here = here or self._visit({}, captures, dwell_s)[-1]
        aside = self._visit(aside_mm, captures, dwell_s)
        back = self._visit(here_mm, captures, dwell_s, one_sided)
        found = judge_excursion(self._distance, here, aside, back)
        noise = np.maximum(here.noise, aside[-1].noise)
        for table in tables:
            if found[table].timing == Timing.ON_TIME and found[table].change > SEEN_WELL:
                self.sees_moves[table], self._noise[table], self._turn[table] = (
                    True,
                    noise[table],
                    turns[table],
                )
        if all(found[table].timing in (Timing.ON_TIME, Timing.UNCHANGED) for table in tables):
            self._distance.learn(back[-4:])
        # A channel that is faint here, or hardly moves at all, proves nothing by staying as it is.
        telling = self.sees_moves & (noise < 4 * self._noise + 1e-3)
        return {
            table: found[table]
            for table in tables
            if telling[table] or found[table].behind or found[table].change > SEEN_WELL
        }

    def _visit(
        self, targets_mm: Mapping[int, XY], captures: int, dwell_s: float = 0, one_sided: bool = False
    ) -> list[Signature]:
        taken = self._instrument.unchecked_burst(targets_mm, captures, one_sided, dwell_s)
        signatures = [self._distance.signature(csi) for _, csi in taken]
        self._keep(self._fleet.readback_mm, signatures[-1])
        return signatures

    def _keep(self, places_mm: Array, signature: Signature) -> None:
        self._latest = places_mm.copy(), signature
        self._memory.remember(*self._latest)

    def _matches(self, places_mm: Array, signature: Signature, beyond_mm: float) -> Array:
        beyond_mm = max(beyond_mm, self._harmless_mm)
        older_mm = max(beyond_mm, OLDER_BEYOND * self._instrument.wavelength_mm)
        return self._memory.matches(places_mm, signature, beyond_mm, older_mm)

    def _watched(self) -> Iterable[int]:
        return (table for table in self._fleet.active if self.sees_moves[table])

    def _follow_up(self, matches: Array) -> bool:
        return any(
            matches[table, 0] > ALWAYS_BEYOND * self._harmless_mm
            or (matches[table, kind] and sum(self._doubts[table][kind]) < most)
            for table in self._watched()
            for kind, (most, _) in enumerate(FALSE_DOUBTS)
        )

    def _can_resume(self, matches: Array) -> bool:
        """Whether a table's steps show again, so that an excursion would let its captures count as fresh."""
        return any(
            not self.fresh[table] and not matches[table, 0] and not any(self._doubts[table][0])
            for table in self._watched()
        )

    def _count_false(self, matches: Array) -> None:
        for doubts, alike in zip(self._doubts, matches.tolist(), strict=True):
            for history, matched in zip(doubts, alike, strict=True):
                history.append(bool(matched))

    def _note_lapse(self, message: str) -> None:
        self.lapses += 1
        self._report(Event.STATION_FAULT, message)
