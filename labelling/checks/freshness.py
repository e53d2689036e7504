"""Is a capture's CSI from this moment, whatever its time stamp says?

A station may queue its frames and so run behind, or repeat its last estimate with fresh noise. Either way
the first wrong frame shows a place that was already seen. So a capture that is unlike those of the latest
places is fresh, as long as all before it were. One that is like them is only in doubt, since a small step
can leave the channel as it was. A move aside and back then decides.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Band, squared
from .channel_distance import ChannelDistance, Signature

PLACES = 16  # remembered
CLEARLY = 3.0  # times the limit at rest
NOISE_ALIGNED_AWAY = 12  # values' worth, for each clock, that fitting a phase and a delay can take off


class Doubt(IntEnum):
    LAST_PLACE = 0  # the capture looks like the one from there
    OLDER_PLACE = 1
    STILL_MOVING = 2  # it differs from one that was taken just before it, at the same place


class Timing(IntEnum):
    ON_TIME = 0
    LATE = 1  # the first captures after a move differ from the later ones
    UNCHANGED = 2  # moving changes nothing
    UNSTEADY = 3  # the channel changes by itself, as when someone walks about


@dataclass(frozen=True)
class Excursion:
    """What a move aside and back showed, by user."""

    timing: Array
    change: Array  # what the move did, over the limit at rest
    behind: Array  # captures after a move that did not yet show the new place
    noise: Array  # share of the power

    @property
    def steady(self) -> Array:
        return (self.timing == Timing.ON_TIME) | (self.timing == Timing.UNCHANGED)


def judge_excursion(
    distance: ChannelDistance, here: Signature, aside: Sequence[Signature], back: Sequence[Signature]
) -> Excursion:
    """From the last capture before it, and the captures at rest after each of the two moves."""
    out, home = distance.between(here, aside[-1]), distance.between(aside[-1], back[-1])
    change, drift = np.minimum(out, home), distance.between(here, back[-1])
    unlike_last = np.array([distance.between(Signature.stack(visit), visit[-1]) for visit in (aside, back)])
    wrong = unlike_last > CLEARLY / 2  # (visits, captures, users)
    behind = wrong.cumprod(1).sum(1).max(0)
    # One odd capture makes no late station; and the last ones agree unless the room is astir.
    late = (wrong[:, 0].all(0) | (unlike_last[:, 0].max(0) > 2 * CLEARLY)) & ~wrong[:, -3:].any((0, 1))
    timing = np.select(
        [
            np.max([out, home, unlike_last.max((0, 1))], axis=0) < CLEARLY,
            (drift > np.maximum(CLEARLY, change / 4)) | (change < CLEARLY / 2),
            behind == 0,
            late,
        ],
        [Timing.UNCHANGED, Timing.UNSTEADY, Timing.ON_TIME, Timing.LATE],
        Timing.UNSTEADY,
    )
    return Excursion(timing, change, behind, np.maximum(here.noise, aside[-1].noise))


def repeated_users(band: Band, before: Array, after: Array) -> Array:
    """(users,): whether two captures at one place have the same phase and timing, to within their noise."""
    before, after = np.nan_to_num(before, posinf=0, neginf=0), np.nan_to_num(after, posinf=0, neginf=0)
    with np.errstate(invalid="ignore", over="ignore"):
        as_given, aligned, power = (
            squared(each).sum((1, 2))
            for each in (after - before, band.aligned(after, before) - before, before)
        )
        by_chance = NOISE_ALIGNED_AWAY * (band.groups.count if band.groups else 1) / before[0].size
        return (as_given < aligned * (1 + by_chance) + TINY) & (aligned < power / 2)


def excursion_directions(axes: Sequence[int], width: int) -> Array:
    """(directions, width) for a table that moves in these columns: two diagonals, then each axis alone."""
    each = np.eye(width)[list(axes)]
    return np.vstack([each[0] + each[1], each[0] - each[1], each]) if len(axes) > 1 else each


class ExcursionWays:
    """For each table and direction, how long an excursion must be to show well. Arrays are by table."""

    AIM = 5 * CLEARLY

    def __init__(self, directions: Sequence[Array], wavelength_mm: float) -> None:
        self._directions, self._wavelength_mm, tables = directions, wavelength_mm, len(directions)
        self._lengths_mm = np.full((tables, max(map(len, directions), default=0)), wavelength_mm / 4)
        self._needed_mm = self._lengths_mm.copy()  # which the lengths approach by halves
        self._measured = np.zeros(self._lengths_mm.shape, bool)  # the others are guesses
        self._noise = np.ones(tables)  # when an excursion last showed
        self.seen = np.zeros(tables, bool)

    @property
    def best_mm(self) -> Array:
        return np.where(self._measured, self._lengths_mm, np.inf).min(1)

    @property
    def sure_mm(self) -> Array:
        """A longer move would change the channel beyond doubt. A small area may have little more room."""
        return 1.9 * np.where(self._measured, self._needed_mm, np.inf).min(1)

    @property
    def short(self) -> Array:
        """Whether one is quick enough to be made at every stop."""
        return self.best_mm <= self._wavelength_mm / 4

    def must_show(self, noise: Array) -> Array:
        """A channel that is faint here, or hardly moves at all, proves nothing by staying as it is."""
        return (self.best_mm <= self._wavelength_mm / 2) & (noise < 4 * self._noise + 1e-3)

    def choose(self, table: int, attempt: int, longest: bool) -> tuple[Array, float]:
        """Directions, the best first, and a length in mm. Each further attempt takes another, and farther."""
        directions = self._directions[table]
        ways = np.roll(self._lengths_mm[table, : len(directions)].argsort(kind="stable"), -attempt)
        length_mm = np.inf if longest else self._lengths_mm[table, ways[0]] * 2 ** min(attempt, 4)
        return directions[ways], float(min(length_mm, self._wavelength_mm))

    def learn(self, table: int, moved_mm: Array, found: Excursion) -> None:
        """A small move's change grows with its square; a long one's may have stopped growing."""
        if not moved_mm.any():
            return
        directions, change = self._directions[table], found.change[table]
        way = table, (np.abs(directions @ moved_mm) / np.linalg.norm(directions, axis=1)).argmax()
        length_mm = np.abs(moved_mm).max()
        self._measured[way] = change > CLEARLY
        least_mm = self._wavelength_mm / 16 if self._measured[way] else self._lengths_mm[way]
        self._needed_mm[way] = max(length_mm * min(np.sqrt(self.AIM / (change + TINY)), 4), least_mm)
        self._lengths_mm[way] = max(self._needed_mm[way], length_mm / 2)
        if change > 2 * CLEARLY:
            self.seen[table], self._noise[table] = True, found.noise[table]


class ExcursionTally:
    """What successive excursions from one place have shown of some tables."""

    DIRECTIONS = 3  # that must all leave a channel unchanged; in free space, one may be blind

    def __init__(self, ways: ExcursionWays, tables: list[int]) -> None:
        self._ways, self._active = ways, np.isin(np.arange(len(ways.seen)), tables)
        self._unchanged = np.zeros(len(ways.seen), int)  # by moves that were long enough for sure
        self.moved = np.zeros(len(ways.seen), bool)
        self.steady = self.on_time = self._was_behind = False
        self.behind = 0  # captures
        self.frozen: list[int] = []

    def add(self, moves_mm: Array, found: Excursion) -> None:
        self.behind = int(found.behind[self._active & (found.timing == Timing.LATE)].max(initial=0))
        self.moved = (self.moved | (found.timing == Timing.ON_TIME)) & self._active & (not self.behind)
        long_enough = np.abs(moves_mm).max(1) > self._ways.sure_mm
        self._unchanged += long_enough & (found.timing == Timing.UNCHANGED)
        awaited = self._active & self._ways.must_show(found.noise) & ~self.moved
        self.steady = bool(found.steady[self._active].all())
        self._was_behind |= bool(self.behind)
        self.on_time = self.steady and not awaited.any() and (bool(self.moved.any()) or not self._was_behind)
        self.frozen = np.flatnonzero(awaited & (self._unchanged >= self.DIRECTIONS)).tolist()


class FalseDoubts:
    """How many doubts of each kind were raised for nothing lately. Arrays are by table.

    Where they are common, the steps are too small for the radio to see, or the room is restless.
    """

    KEPT = np.array([1 - 1 / 24, 1 - 1 / 48, 1 - 1 / 48])  # of the count, from one capture to the next
    MOST = np.array([2.5, 1.5, 1.5])

    def __init__(self, tables: int) -> None:
        self._counts = np.zeros((tables, len(Doubt)))

    def count(self, doubts: Array) -> None:
        """Of each capture: (tables, kinds), 0 where there was none."""
        self._counts = self._counts * self.KEPT + (doubts > 0)

    @property
    def rare(self) -> Array:
        """(tables, kinds)."""
        return self._counts < self.MOST

    @property
    def none_lately(self) -> Array:
        return self._counts[:, [Doubt.LAST_PLACE, Doubt.STILL_MOVING]].max(1) < 0.5

    @property
    def usual(self) -> bool:
        return bool(self._counts[:, Doubt.LAST_PLACE].max() > 2 * self.MOST[Doubt.LAST_PLACE])


class PlaceMemory:
    """The last capture of each table at each of the latest places."""

    def __init__(self, distance: ChannelDistance) -> None:
        self._distance = distance
        self._places: deque[tuple[Array, Signature]] = deque(maxlen=PLACES)

    def remember(self, places_mm: Array, signature: Signature) -> None:
        """`places_mm` is (tables, width), NaN for a table that is lost."""
        if self._places and np.array_equal(self._places[-1][0], places_mm, equal_nan=True):
            self._places.pop()
        self._places.append((places_mm, signature))

    def matches(
        self, places_mm: Array, signature: Signature, last_beyond_mm: float, older_beyond_mm: float
    ) -> Array:
        """(tables, 2): how far off the last other place is, and an older one, if it looks the same.

        0 if none is. Places that are nearer than those distances do not count.
        """
        if not self._places:
            return np.zeros((len(places_mm), 2))
        newest_first = list(reversed(self._places))
        known = Signature.stack([each for _, each in newest_first])
        if not (alike := self._distance.between(known, signature) <= 1).any():
            return np.zeros((len(places_mm), 2))
        alike &= known.heard & signature.heard
        away_mm = np.linalg.norm([places for places, _ in newest_first] - places_mm, axis=-1)
        other = away_mm > last_beyond_mm
        last = other & (other.cumsum(0) == 1)
        kinds = np.array([last, ~last & (away_mm > older_beyond_mm)])
        return np.where(kinds & alike, away_mm, 0).max(1).T
