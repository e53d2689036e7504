"""Which consecutive samples were all shifted alike.

A fit gives a sample's error less a weighted mean of its neighbours' errors, so one shifted row also shows,
reversed and weaker, in the rows beside it. For every run of consecutive samples this finds the shift that
best explains all the fits, and how much of them it explains.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ...common.arrays import Array

LONGEST_RUN = 256  # a longer one is found piece by piece
LEAST_SHIFT_MM = 0.5
HARMLESS_MM = 0.15  # backlash and belt lag shift whole rows by up to this
SIGMAS = 4.0  # by which a shift must exceed what is harmless
DOUBT = 12.0  # a run that explains this much less than the best may as well be the true one,
MARGIN = 3  # if it is longer by no more than this at either end
GROSS_MM = 2.0  # a sample that is further off spoils the fits around it, and so hides its own guilt
LOOSE = 0.01  # per square mm: holds a run that no fit sees


@dataclass(frozen=True)
class ShiftedRun:
    first: int
    stop: int
    shift_mm: tuple[float, float]
    evidence: float  # the fall in chi-square


class ShiftedRuns:
    """From fits: the sample of each, its neighbours and their weights, what it found, and its covariance."""

    def __init__(
        self, count: int, samples: Array, nearest: Array, weights: Array, found_mm: Array, covariance: Array
    ) -> None:
        entries = np.column_stack([np.ones(len(samples), np.float32), -weights * (nearest >= 0)])
        columns = np.column_stack([samples, np.where(nearest >= 0, nearest, samples[:, None])])
        starts = np.arange(len(samples) + 1) * columns.shape[1]
        self._effects = csr_array((entries.ravel(), columns.ravel(), starts), (len(samples), count)).T.tocsr()
        self._effects.eliminate_zeros()
        information = np.linalg.inv(covariance)
        self._information = information[:, [0, 0, 1], [0, 1, 1]].T.copy()
        self._pull: Array = self._effects @ (information @ found_mm[..., None])[..., 0]

    def _stiffness(self, span: slice) -> Iterator[Array]:
        """How firmly the fits hold each run [first, stop) in place: xx, xy and yy."""
        effects = self._effects[span]
        transposed, lower = effects.T.tocsr(), np.tri(effects.shape[0], dtype=bool)
        for information in self._information:
            weighted = effects.copy()
            weighted.data = weighted.data * information[weighted.indices]
            pairs = (weighted @ transposed).toarray()
            whole = np.append(0, 2 * pairs.sum(1, where=lower) - pairs.diagonal()).cumsum()
            sums = np.pad(pairs[: LONGEST_RUN - 1], (1, 0)).cumsum(1).cumsum(0)
            yield (whole[:LONGEST_RUN, None] + whole - 2 * sums).astype(np.float32)

    def best(self, window: int, slack_mm: float) -> ShiftedRun | None:
        """Among the runs that begin in this window of LONGEST_RUN samples, and end in it or the next.

        `slack_mm` is how far off the labels say themselves that they may be.
        """
        span = slice(window * LONGEST_RUN, (window + 2) * LONGEST_RUN)
        xx, xy, yy = self._stiffness(span)
        pulled = np.pad(self._pull[span].T, [(0, 0), (1, 0)]).cumsum(1).astype(np.float32)
        pull_x, pull_y = pulled[:, None] - pulled[:, :LONGEST_RUN, None]
        xx, yy = xx + LOOSE, yy + LOOSE
        determinant = np.maximum(xx * yy - xy**2, LOOSE**2)
        x_mm, y_mm = (yy * pull_x - xy * pull_y) / determinant, (xx * pull_y - xy * pull_x) / determinant
        first, stop = np.nonzero(np.triu(x_mm**2 + y_mm**2 > (LEAST_SHIFT_MM + slack_mm / 2) ** 2, 1))
        x_mm, y_mm = x_mm[first, stop], y_mm[first, stop]
        shift_mm = np.hypot(x_mm, y_mm)
        evidence = x_mm * pull_x[first, stop] + y_mm * pull_y[first, stop]
        clear = evidence * np.maximum(1 - (HARMLESS_MM + slack_mm) / shift_mm, 0) ** 2 > SIGMAS**2
        if not clear.any():
            return None
        # Where a shifted run and a shift of all the rest fit alike, the shorter is believed.
        favour = 1 - 0.02 * np.log2(stop - first) + ((stop - first == 1) & (shift_mm > GROSS_MM))
        best = (evidence * favour * clear).argmax()
        alike = (
            (evidence * favour > evidence[best] * favour[best] - DOUBT)
            & (first < stop[best])
            & (stop > first[best])
        )
        alike &= (first >= first[best] - MARGIN) & (stop <= stop[best] + MARGIN)
        ends = span.start + int(first[alike].min()), span.start + int(stop[alike].max())
        return ShiftedRun(*ends, (float(x_mm[best]), float(y_mm[best])), float(evidence[best]))
