"""Which consecutive samples were all shifted alike.

A fit gives a sample's error less a weighted mean of its neighbours' errors, so one shifted row also shows,
reversed and weaker, in the rows beside it. For every run of consecutive samples this finds the shift that
best explains all the fits, and how much of them it explains.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ...common.arrays import Array

LONGEST_RUN = 256  # a longer one is found piece by piece
LEAST_SHIFT_MM = 0.5
HARMLESS_MM = 0.15  # backlash and belt lag shift whole rows by up to this
SIGMAS, SIGMAS_IF_DOUBTED = 4.0, 2.5  # by which a shift must exceed what is harmless
DOUBT = 12.0  # a run that explains this much less than the best may as well be the true one,
MARGIN = 3  # if it is longer by no more than this at either end
MISFIT_SHARE = 1 / 3  # of a run's evidence, that the errors of faint slopes may give or take
SHORT_RUN, SIGMAS_PER_DOUBLING = 16, 0.4  # a longer run rests less on its ends, and more on a model of drift
FIT_BIAS_MM = 0.15  # by which all the fits along a row may be off alike
# In a volume, drift and interpolation mislead the fits of a whole plane alike. So a run of more samples than
# this is no surer.
ALIKE_IN_A_PLANE = 48
GROSS_MM = 2.0  # a sample that is further off spoils the fits around it, and so hides its own guilt
# By this share more is such a sample believed alone. Where only steps show, it may be one end of a run.
LONE_FAVOUR, LONE_FAVOUR_AT_A_STEP = 1.0, 0.2
BEYOND_ENDS = 2  # samples; where a row turns, the last of a run may show next to nothing of its shift
LOOSE = 0.01  # per square mm: holds a run that no fit sees


@dataclass(frozen=True)
class ShiftedRun:
    first: int
    stop: int
    shift_mm: tuple[float, ...]
    evidence: float  # the fall in chi-square
    likeliest: range  # without the samples that may as well be in it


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
        self._upper = np.triu_indices(found_mm.shape[1])
        self._information = information[:, *self._upper].T.copy()
        self._pull: Array = self._effects @ (information @ found_mm[..., None])[..., 0]

    def hold(self, samples: Array) -> None:
        """Takes the samples in this mask to be in place, also where they lie within a run."""
        self._effects = csr_array(self._effects.multiply(~samples[:, None]))
        self._pull = self._pull * ~samples[:, None]

    def _stiffness(self, span: slice) -> Iterator[Array]:
        """How firmly the fits hold each run [first, stop) in place: xx, xy and yy, or the six with z."""
        effects = self._effects[span]
        transposed, lower = effects.T.tocsr(), np.tri(effects.shape[0], dtype=bool)
        for information in self._information:
            weighted = effects.copy()
            weighted.data = weighted.data * information[weighted.indices]
            pairs = (weighted @ transposed).toarray()
            whole = np.append(0, 2 * pairs.sum(1, where=lower) - pairs.diagonal()).cumsum()
            sums = np.pad(pairs[: LONGEST_RUN - 1], (1, 0)).cumsum(1).cumsum(0)
            yield (whole[:LONGEST_RUN, None] + whole - 2 * sums).astype(np.float32)

    def _candidates(self, window: int, least_mm: float) -> tuple[Array, Array, Array, Array]:
        """Of each run with a larger shift: its first and stop, and as (axes, runs) the shift and its pull."""
        span = _span(window)
        pulled = np.pad(self._pull[span].T, [(0, 0), (1, 0)]).cumsum(1).astype(np.float32)
        pull = pulled[:, None] - pulled[:, :LONGEST_RUN, None]
        shifts_mm = _shifts_mm(list(self._stiffness(span)), pull)
        first, stop = np.nonzero(np.triu((shifts_mm**2).sum(0) > least_mm**2, 1))
        return span.start + first, span.start + stop, shifts_mm[:, first, stop], pull[:, first, stop]

    def best(self, window: int, slack_mm: float, doubted: Array | None = None) -> ShiftedRun | None:
        """Among the runs that begin in this window of LONGEST_RUN samples, and end in it or the next.

        `slack_mm` is how far off the labels say themselves that they may be. A run of samples that other
        evidence has `doubted` is not one of thousands tried, and needs less.
        """
        first, stop, shifts_mm, pull = self._candidates(window, LEAST_SHIFT_MM + slack_mm / 2)
        shift_mm, evidence = np.linalg.norm(shifts_mm, axis=0), (shifts_mm * pull).sum(0)
        others = np.append(0, ~doubted).cumsum() if doubted is not None else np.arange(len(self._pull) + 1)
        sigmas = np.where(others[stop] == others[first], SIGMAS_IF_DOUBTED, SIGMAS)
        needed = sigmas**2 * _overcounted(stop - first, len(pull))
        clear = evidence * np.maximum(1 - (HARMLESS_MM + slack_mm) / shift_mm, 0) ** 2 > needed
        return _widened(first, stop, shifts_mm, evidence, clear, MARGIN, DOUBT, LONE_FAVOUR)

    def clearest(self, window: int, row_of: Array, harmless_mm: float, sigmas: float) -> ShiftedRun | None:
        """As `best`, for fits that may see one direction only, and one end of a run only.

        A shift counts by the part that is seen, and the run reaches as far as it may. A step between two
        rows may not show, and one within a row does not say on which side the labels are wrong. So the run
        takes in any other nearby that fits as well. `row_of` numbers the samples' rows, with -1 for none.
        """
        first, stop, shifts_mm, pull = self._candidates(window, harmless_mm)
        evidence = (shifts_mm * pull).sum(0)
        needed = sigmas + SIGMAS_PER_DOUBLING * np.log2(np.maximum((stop - first) / SHORT_RUN, 1))
        needed *= np.sqrt(_overcounted(stop - first, len(pull)))
        # Where the fits hardly see a run, as an edge row, a slight bias of theirs passes for a large shift.
        sums = np.pad(self._effects[_span(window)] @ self._information.T, [(1, 0), (0, 0)]).cumsum(0)
        start, firmness = window * LONGEST_RUN, np.zeros((len(pull), *pull.shape))
        firmness[self._upper] = firmness[self._upper[::-1]] = (sums[stop - start] - sums[first - start]).T
        by_bias = FIT_BIAS_MM * np.linalg.norm((firmness * shifts_mm).sum(1), axis=0)
        excused = np.maximum(harmless_mm * np.linalg.norm(pull, axis=0), by_bias)
        clear = evidence - excused > needed * np.sqrt(np.abs(evidence))
        run = _widened(
            first, stop, shifts_mm, evidence, clear, LONGEST_RUN, 1.5 * DOUBT, LONE_FAVOUR_AT_A_STEP
        )
        if not run:
            return None
        doubt = DOUBT if len(run.likeliest) == 1 else max(DOUBT, MISFIT_SHARE * run.evidence)
        rivals = evidence > max(run.evidence - doubt, run.evidence / 2)
        rivals &= (first <= run.likeliest.stop) & (stop >= run.likeliest.start)
        rivals &= (near := _in_rows_around(run.likeliest, row_of))[first] & near[stop - 1]
        margin = BEYOND_ENDS * (run.stop - run.first > 1)
        return replace(
            run,
            first=int(first[rivals].min(initial=max(run.first - margin, 0))),
            stop=int(stop[rivals].max(initial=min(run.stop + margin, len(self._pull)))),
        )


def _in_rows_around(run: range, row_of: Array) -> Array:
    """A mask of the run's own rows, and of the one before and the one after."""
    own = row_of[run.start : run.stop]
    return np.isin(row_of, own[own >= 0, None] + [-1, 0, 1]) & (row_of >= 0)


def _overcounted(lengths: Array, axes: int) -> Array | int:
    """How many times the evidence for runs of these lengths is."""
    return np.maximum(lengths / ALIKE_IN_A_PLANE, 1) if axes > 2 else 1


def _shifts_mm(stiffness: list[Array], pull: Array) -> Array:
    """By Cramer's rule, since a library call for each of so many small systems takes ten times as long."""
    if len(pull) == 2:
        xx, xy, yy = stiffness
        xx, yy = xx + LOOSE, yy + LOOSE
        adjugate = [[yy, -xy], [-xy, xx]]
    else:
        xx, xy, xz, yy, yz, zz = stiffness
        xx, yy, zz = xx + LOOSE, yy + LOOSE, zz + LOOSE
        of_xy, of_xz, of_yz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        of_x, of_y, of_z = yy * zz - yz**2, xx * zz - xz**2, xx * yy - xy**2
        adjugate = [[of_x, of_xy, of_xz], [of_xy, of_y, of_yz], [of_xz, of_yz, of_z]]
    determinant = sum(a * b for a, b in zip([xx, *stiffness[1 : len(pull)]], adjugate[0], strict=True))
    scaled = np.array([sum(a * b for a, b in zip(row, pull, strict=True)) for row in adjugate])
    return scaled / np.maximum(determinant, LOOSE ** len(pull))


def _span(window: int) -> slice:
    return slice(window * LONGEST_RUN, (window + 2) * LONGEST_RUN)


def _widened(
    first: Array,
    stop: Array,
    shifts_mm: Array,
    evidence: Array,
    clear: Array,
    margin: int,
    doubt: float,
    lone_favour: float,
) -> ShiftedRun | None:
    """The best of the `clear` runs, with up to `margin` samples at each end that may as well be in it."""
    if not clear.any():
        return None
    # Where a shifted run and a shift of all the rest fit alike, the shorter is believed.
    gross = np.linalg.norm(shifts_mm, axis=0) > GROSS_MM
    favour = 1 - 0.02 * np.log2(stop - first) + lone_favour * ((stop - first == 1) & gross)
    best = (evidence * favour * clear).argmax()
    alike = (evidence * favour > evidence[best] * favour[best] - doubt) & (first < stop[best])
    alike &= (stop > first[best]) & (first >= first[best] - margin) & (stop <= stop[best] + margin)
    shift_mm = tuple(shifts_mm[:, best].tolist())
    ends = int(first[alike].min()), int(stop[alike].max())
    return ShiftedRun(*ends, shift_mm, float(evidence[best]), range(first[best], stop[best]))


def apart(runs: Iterable[ShiftedRun], nearest: Array, trusted: Array) -> list[ShiftedRun]:
    """The strongest that cannot be echoes of one another. `nearest` are each sample's neighbours."""
    runs = sorted(runs, key=lambda run: -run.evidence)
    runs = [run for run in runs if trusted[run.first : run.stop].any()]
    claimed, chosen = np.zeros(len(trusted) + 1, bool), list[ShiftedRun]()
    for run in (run for run in runs if run.evidence > runs[0].evidence / 4):
        around = np.union1d(np.arange(run.first, run.stop), nearest[run.first : run.stop])
        if not claimed[around[around >= 0]].any():
            chosen.append(run)
        claimed[around] = True
    return chosen
