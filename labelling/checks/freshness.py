"""Is a capture's CSI from this moment, whatever its time stamp says?

A station may queue its frames and so run behind, or repeat its last estimate with fresh noise. Either way
the first wrong frame shows a place that was already seen. So a capture that is unlike those of the latest
places is fresh, as long as all before it were. One that is like them is only in doubt, since a small step
can leave the channel as it was. A move aside and back then decides.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ...common.arrays import Array
from .channel_distance import ChannelDistance, Signature

PLACES = 16  # remembered
CLEARLY = 3.0  # times the limit at rest


class Timing(Enum):
    ON_TIME = auto()
    LATE = auto()  # the first captures after a move differ from the later ones
    UNCHANGED = auto()  # moving changes nothing
    UNSTEADY = auto()  # the channel changes by itself, as when someone walks about


@dataclass(frozen=True)
class Excursion:
    """What a move aside and back showed of one user."""

    timing: Timing
    change: float  # what the move did, over the limit at rest
    behind: int  # captures after a move that did not yet show the new place


def judge_excursion(
    distance: ChannelDistance, here: Signature, aside: Sequence[Signature], back: Sequence[Signature]
) -> list[Excursion]:
    """By user, from the last capture before it and the captures at rest after each of the two moves."""
    out, home = distance.between(here, aside[-1]), distance.between(aside[-1], back[-1])
    change, drift = np.minimum(out, home), distance.between(here, back[-1])
    unlike_last = np.array([[distance.between(each, visit[-1]) for each in visit] for visit in (aside, back)])
    wrong = unlike_last > CLEARLY / 2  # (visits, captures, users)
    found: list[Excursion] = []
    for user in range(len(change)):
        behind = int(wrong[..., user].cumprod(1).sum(1).max())
        if max(out[user], home[user], unlike_last[..., user].max()) < CLEARLY:
            timing = Timing.UNCHANGED
        elif drift[user] > max(CLEARLY, change[user] / 4) or change[user] < CLEARLY / 2:
            timing = Timing.UNSTEADY
        elif not behind:
            timing = Timing.ON_TIME
        else:  # the last captures agree with each other, unless the room is astir
            timing = Timing.UNSTEADY if wrong[:, -3:, user].any() else Timing.LATE
        found.append(Excursion(timing, float(change[user]), behind))
    return found


class PlaceMemory:
    """The last capture of each table at each of the latest places."""

    def __init__(self, distance: ChannelDistance) -> None:
        self._distance = distance
        self._places: deque[tuple[Array, Signature]] = deque(maxlen=PLACES)

    def remember(self, places_mm: Array, signature: Signature) -> None:
        """`places_mm` is (tables, 2), NaN for a table that is lost."""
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
        away_mm = np.linalg.norm([places for places, _ in newest_first] - places_mm, axis=-1)
        columns = zip(*((each.shapes, each.energy, each.noise) for _, each in newest_first), strict=True)
        known = Signature(*map(np.array, columns))
        alike = (self._distance.between(known, signature) <= 1) & known.heard & signature.heard
        other = away_mm > last_beyond_mm
        last = other & (other.cumsum(0) == 1)
        kinds = np.array([last, ~last & (away_mm > older_beyond_mm)])
        return np.where(kinds & alike, away_mm, 0).max(1).T
