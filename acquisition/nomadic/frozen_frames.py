"""Finds a channel estimate that freezes during a walk.

The users stand still, so only the walker changes the channel. One who has changed it greatly from slot to
slot does not leave it exactly as it is in the next.
"""

from collections import deque

from ...common.arrays import Array
from ...labelling.checks.channel_distance import ChannelDistance, Signature

GREATLY = 12  # times the limit at rest
LIVELY_SLOTS = 3
LONGEST_S = 5  # after this, the walker is taken to have stopped


class FrozenFrames:
    def __init__(self, distance: ChannelDistance) -> None:
        self._distance = distance
        self._changes = deque([0.0], maxlen=LIVELY_SLOTS)
        self._last: Signature | None = None
        self._changed_s = 0.0

    def repeats(self, csi: Array, elapsed_s: float) -> bool:
        """Give each slot's (tables, antennas, subcarriers), in order."""
        last, self._last = self._last, self._distance.signature(csi)
        if last is None:
            return False
        change = float(self._distance.between(last, self._last).max())
        if change <= 1 and min(self._changes) > GREATLY and elapsed_s - self._changed_s < LONGEST_S:
            return True
        self._changes.append(change)
        self._changed_s = elapsed_s
        return False
