"""The mean of the captures at one stop, of those that show the same as the first.

Only the first is stored and checked. A fault in another would pass for a shift. A slip among them would
spread its step over two samples, where drift hides it.
"""

from collections import defaultdict, deque

import numpy as np

from ...common.arrays import Array
from .features import Band, Features, squared

LOCKED_SHARE = 0.99  # of the power, that is left in the plain mean of a radio whose phase holds
RECENT_STOPS = 15  # from which the usual noise is learned
MOST_DIFFERENCE = 3  # in power, over the usual
ROUNDING = 1e-6  # of the power


class StopAverager:
    """For one user's stops, in their order."""

    def __init__(self) -> None:
        self._recent = defaultdict[str, deque[float]](lambda: deque(maxlen=RECENT_STOPS))

    def mean(self, csi: Array, band: Band) -> tuple[int, Features]:
        """Of (captures, antennas, subcarriers), and how many of them are in it."""
        plain, aligned = with_aligned(csi, band)
        alike = self._like_the_first(aligned)
        plain, aligned = plain[alike], aligned[alike]
        shapes = band.project_like(aligned, aligned[:1])[0]  # in a fade, each one's own delay would scatter
        count = self._count_before_step("shapes", shapes.reshape(len(shapes), -1))
        if held := phase_held(plain, aligned):
            turns = np.sign((plain * aligned.conj()).sum((1, 2)))
            count = min(count, self._count_before_step("phase", turns[:, None]))
        return count, band.features((plain if held else aligned)[:count].mean(0, keepdims=True))

    def _like_the_first(self, aligned: Array) -> Array:
        if len(aligned) == 1:
            return np.ones(1, bool)
        differences = squared(aligned - aligned[0]).sum((1, 2))
        usual = self._usual("captures", np.median(differences[1:])) + ROUNDING * squared(aligned[0]).sum()
        # Few values scatter more by chance.
        return differences <= MOST_DIFFERENCE * (1 + 8 / aligned[0].size) * usual

    def _count_before_step(self, kind: str, values: Array) -> int:
        """Of (captures, values): how many come before their mean changes, or all."""
        count, size = len(values), len(values[0])
        if count == 1:
            return 1
        own = squared(np.diff(values, axis=0)).sum(1).mean() / 2
        noise = max(own, self._usual(kind, own)) + ROUNDING * squared(values[0]).sum()
        before: Array = np.arange(1, count)
        explained = squared((values - values.mean(0)).cumsum(0)[:-1]).sum(1) / (before - before**2 / count)
        steps = explained.max() > MOST_DIFFERENCE * (1 + 4 / size) * noise
        return int(before[explained.argmax()]) if steps else count

    def _usual(self, kind: str, latest: float | np.floating) -> float:
        self._recent[kind].append(float(latest))
        return float(np.median(self._recent[kind]))


def with_aligned(csi: Array, band: Band) -> tuple[Array, Array]:
    """The captures as they came, but finite, and with the phase and timing of the first."""
    csi = np.nan_to_num(csi, posinf=0, neginf=0)
    return csi, band.aligned(csi, csi[0])


def phase_held(plain: Array, aligned: Array) -> bool:
    return bool(squared(plain.mean(0)).sum() > LOCKED_SHARE * squared(aligned.mean(0)).sum())
