"""Limits that follow a campaign's own data."""

import math

MEMORY = 200  # values
SIGMAS = 4.4


class Learned:
    """The usual level and spread of a figure, and how far above them is odd.

    The spread starts at `prior_spread`, which counts as a few values, so that limits begin wide.
    """

    def __init__(self, least_margin: float, prior_spread: float, memory: int = MEMORY) -> None:
        self.count = 0
        self.mean = 0.0
        self._variance = prior_spread**2
        self._least_margin = least_margin
        self._memory = memory
        self.margin = math.inf

    def exceeded_by(self, value: float) -> bool:
        return value - self.mean > self.margin

    def learn(self, value: float) -> None:
        """An outlier counts as if it lay on the limit."""
        margin = self.margin
        deviation = min(max(value - self.mean, -margin), margin)
        self.count += 1
        self.mean += deviation / min(self.count, self._memory)
        if self.count > 1:
            self._variance += (deviation**2 - self._variance) / min(self.count + 1, self._memory)
        self.margin = max(self._least_margin, SIGMAS * math.sqrt(self._variance) * (1 + 4 / self.count))
