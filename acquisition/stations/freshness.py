"""Keeps watch that every station is on time. One that stays late or frozen is set aside, if others remain."""

from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ...common.arrays import Array
from ..engine.errors import StationBehindError, UnusableCsiError
from ..engine.events import Event
from ..engine.fresh_frames import FreshFrames
from .part import StationAwayError, StationPart

if TYPE_CHECKING:
    from ..engine.instrument import Instrument


class FreshStations:
    """As FreshFrames, of which it has one for each station."""

    def __init__(
        self, instrument: "Instrument", report: Callable[[Event, str], None], tolerance_mm: float
    ) -> None:
        def reporter(part: StationPart) -> Callable[[Event, str], None]:
            return lambda kind, message: report(kind, part.prefix + message)

        self._instrument, self._fleet = instrument, instrument.fleet
        self.of = {p: FreshFrames(instrument, p, reporter(p), tolerance_mm) for p in instrument.stations}
        self._watched = instrument.stations_in_use
        self._left_in_doubt = 0
        self._accepted: tuple[bytes, list[StationPart]] = b"", []  # a place, and who accepted a capture there

    @property
    def _in_use(self) -> list[FreshFrames]:
        """The last to leave still counts, as nothing is measured without any."""
        return [each for part, each in self.of.items() if part.in_use] or list(self.of.values())

    @property
    def started(self) -> bool:
        return all(each.started for each in self._in_use)

    @property
    def lapses(self) -> int:
        return self._left_in_doubt + sum(each.lapses for each in self.of.values())

    @property
    def sees_moves(self) -> Array:
        return reduce(np.logical_or, (each.sees_moves for each in self._in_use))

    @property
    def fresh(self) -> Array:
        return reduce(np.logical_and, (each.fresh for each in self._in_use))

    @property
    def may_miss_a_stale_frame(self) -> bool:
        return any(each.may_miss_a_stale_frame for each in self._in_use)

    def forget_doubts(self) -> None:
        self._accepted = b"", []
        for each in self.of.values():
            each.forget_doubts()

    def start(self) -> None:
        """Those that have started are checked."""
        for part, each in self._each():
            with self.checking(part):
                each.check() if each.started else each.start()

    def stop(self) -> None:
        for each in self.of.values():
            each.started = False

    def check(self, one_sided: bool = False) -> bool:
        told = True
        for part, each in self._each():
            with self.checking(part, one_sided):
                told &= each.check(one_sided)
        self.note_departures()
        return told

    def accepts(
        self, csi: Array, one_sided: bool = False, just_before: Array | None = None, *, insist: bool = False
    ) -> bool:
        """Each station refuses one capture at a place at most. A station's leaving refuses one too."""
        self.note_departures()
        here = self._fleet.readback_mm.tobytes() if len(self.of) > 1 else b""
        accepted = self._accepted[1] if self._accepted[0] == here else []
        self._accepted = here, accepted
        for part, each in self._each():
            if part not in accepted:
                with self.checking(part, one_sided):
                    if not each.accepts(csi, one_sided, just_before, insist=insist):
                        return False
                    accepted.append(part)
        if self.note_departures():
            return False
        self._accepted = b"", []
        return True

    def accepts_in_flight(self, places_mm: Array, csi: Array) -> bool:
        return all([each.accepts_in_flight(places_mm, csi) for each in self._in_use])  # noqa: C419 (all must see it)

    def see_excursion(self, making: FreshFrames, first: Array, last: Array) -> None:
        """One station's excursion has taken these captures at a place. The others must know it too."""
        for _, each in self._each():
            if each is not making and each.started:
                each.accepts_in_flight(self._fleet.readback_mm, first)
                each.remember(last)

    def remember(self, csi: Array) -> None:
        for _, each in self._each():
            each.remember(csi)

    def swapped(self) -> list[int]:
        return sorted({table for _, each in self._each() for table in each.swapped()})

    def frozen(self, before: Array, after: Array) -> dict[StationPart, list[int]]:
        return {part: tables for part, each in self._each() if (tables := each.frozen(before, after))}

    def holds_still(self, move_s: float) -> bool:
        for _, each in self._each():
            with suppress(StationAwayError):
                if not each.holds_still(move_s):
                    return False
        return True

    def note_departures(self) -> bool:
        """Whether a station has left since the last call.

        If its latest frames were not shown to be new, nothing can show that any more. That counts as a lapse.
        """
        before, self._watched = self._watched, self._instrument.stations_in_use
        left = [self.of[part] for part in before if not part.in_use]
        self._left_in_doubt += any(each.in_doubt for each in left)
        return bool(left)

    @contextmanager
    def checking(self, part: StationPart, one_sided: bool = False) -> Generator[None]:
        """If the station leaves, or proves to be of no use, the tables go back and the others carry on."""
        if not part.group:
            yield
            return
        here_mm = self._fleet.everyone(np.array(self._fleet.target_mm))
        try:
            yield
            return
        except StationAwayError:
            pass
        except (StationBehindError, UnusableCsiError) as error:
            if not part.set_aside(str(error)):
                raise
        self._fleet.move(here_mm, one_sided=one_sided)

    def _each(self) -> Generator[tuple[StationPart, FreshFrames]]:
        """Those that are in use when their turn comes."""
        return ((part, each) for part, each in self.of.items() if part.in_use)
