"""Have two users changed slots? At a place seen before, each then shows what the other showed there.

One antenna in a room without echoes hears only a level, which is enough if the two levels differ.
"""

import numpy as np

from ...common.arrays import Array
from .channel_distance import ChannelDistance, Signature
from .freshness import CLEARLY

PLACES = 512  # remembered
NEARER = 16  # times, that each must be to the other's earlier channel than to its own


class SwapCheck:
    def __init__(self, distance: ChannelDistance) -> None:
        self._distance = distance
        self._seen: dict[bytes, Signature] = {}

    def swapped(self, places_mm: Array, now: Signature) -> list[int]:
        """Of a capture with the tables at (tables, width)."""
        key = places_mm.round(1).tobytes()
        before = self._seen.pop(key, now)
        apart = self._distance.between(before[:, None], now)  # (users then, users now)
        own = apart.diagonal()
        taken_over = (apart * NEARER < own) & (own > 2 * CLEARLY) & now.heard
        found = np.flatnonzero((taken_over & taken_over.T).any(0)).tolist()
        self._seen[key] = before if found else now
        if len(self._seen) > PLACES:
            del self._seen[next(iter(self._seen))]
        return found
