"""From where the neighbours place each sample, to which samples are to blame."""

import numpy as np

from ...common.arrays import Array
from .mismatch import ENOUGH_TO_LEARN, Limits, mismatch_limits, roughness
from .neighbours import Track
from .position_estimates import LOPSIDED_MM, OTHER_PASSES, OWN_PASS
from .shifted_runs import (
    GROSS_MM,
    HARMLESS_MM,
    LEAST_SHIFT_MM,
    LONGEST_RUN,
    SIGMAS,
    ShiftedRun,
    ShiftedRuns,
    apart,
)

FOREIGN = "its CSI does not fit among its neighbours': the room was disturbed, or it was taken elsewhere"
SHIFTED = "its neighbours place it away from its label"
JUMPED = "its label jumps off the path, but its CSI stays on it"
ELSEWHERE = "its label is far from all others, but its CSI is that of a place among them"

UPPER_QUARTILE = {2: 2.77, 3: 4.11}  # of chi-square, by its degrees of freedom
ROUNDEST = 0.05  # keeps the best direction's variance from being trusted below this share of the worst's
LEAST_SIGMA_MM = 0.03  # what a table repeats to
LONGEST_LULL = 16  # samples between two disturbed ones that count as disturbed too
SHARP = 0.0175  # wavelengths of blur, beyond which interpolation's own error leads
LARGE_ARRAY = 64  # antennas; a smaller one sees fewer echoes, so its errors run longer and fades show more
SMALL_ARRAY_POWER = 0.45  # by which the variance allowed to a smaller one grows
DRIFT_LENGTH = 0.3  # wavelengths along a pass over which drift misleads in the same way
# One sample's noise shows in five fits along its pass, which together count it this many times.
SHARED_NOISE = 2.6
# While rows are missing, a standing wave between the others passes for a shift or a disturbance.
EARLY_SLACK_MM, EARLY_RATIO = 0.7, 2.0


class Blame:
    """Weighs the views of LABELS. Each call gives the clearest suspects that are left.

    While it is `early`, and more neighbours are to come, only plain cases count. Other shifts are marked in
    the mask `doubted`, for the end: the nearer neighbours come later, when the room has drifted.
    """

    def __init__(
        self, labels: Array, track: Track, antennas: int, doubted: Array, *, gains_count: bool, early: bool
    ) -> None:
        self._gains_count, self._axes, self._doubted = gains_count, track.axes, doubted
        self._early, wavelength_mm = early, track.wavelength_mm
        self._smallness, self._sharp_mm = max(LARGE_ARRAY / antennas, 1), SHARP * wavelength_mm
        self._alike = np.maximum(DRIFT_LENGTH * wavelength_mm / (track.step_mm + 1e-3), 1)
        self._repeats = np.minimum(track.repeats, LONGEST_RUN)
        self._label_sigma_mm = np.nan_to_num(labels["uncertainty_mm"]) / 2
        stated_mm = labels["uncertainty_mm"][np.isfinite(labels["uncertainty_mm"])]
        self._stated_mm = float(np.median(stated_mm)) if len(stated_mm) else None
        self._runs: dict[int, ShiftedRun | None] = {}  # the best in each window
        self._unscanned: set[int] = set()

    def suspects(
        self, nearest: Array, views: Array, trusted: Array, changed: Array
    ) -> list[tuple[Array, str]]:
        """Rows and reasons. `changed` marks the samples that were placed since the last call."""
        touched = np.append(np.flatnonzero(changed), nearest[changed])
        windows = np.unique(touched[touched >= 0] // LONGEST_RUN)
        self._unscanned |= {*windows.tolist(), *(windows - 1).clip(min=0).tolist()}
        seen = np.isfinite(views["sigma_mm"]) & trusted[:, None]
        rough = roughness(nearest, views, trusted)
        limits = self._limits(rough, views, trusted)
        foreign = (views["mismatch"] > limits.most) & trusted[:, None]
        # A foreign sample spoils its neighbours' fits too, though less than its own.
        misfit = (views["misfit"] / limits.usual).max(1) * trusted
        # So does a sample that is plainly elsewhere, and that one goes first.
        off_mm = np.linalg.norm(views["displacement_mm"], axis=2) * seen
        elsewhere = ~foreign.any(1) & (off_mm > GROSS_MM).any(1)
        rival = np.append(misfit * (1 + elsewhere), 0)[nearest].max(1)
        worst = np.asarray(foreign.any(1) & (misfit >= 0.7 * rival))
        if not worst.any():
            if runs := self._shifted(nearest, views, seen & ~foreign, trusted, rough):
                return [(_with_creep(run, views[:, OTHER_PASSES]), SHIFTED) for run in runs]
            worst = np.asarray(foreign.any(1))
        if not worst.any():
            return []
        rows = _grown(worst, trusted & _raised(views, limits) & (misfit >= 0.5 * rival))
        rows = np.union1d(rows, _at_the_edge(rows, nearest, views[:, OTHER_PASSES]))
        return [(_bridged(rows), FOREIGN)]

    def sees_mm(self, nearest: Array, views: Array, trusted: Array) -> Array:
        """For each sample, about the smallest shift of it alone that would be found; inf if none would."""
        rows, kinds = np.nonzero(np.isfinite(views["sigma_mm"]) & trusted[:, None])
        if not len(rows):
            return np.full(len(views), np.inf)
        used = views[rows, kinds]
        covariance = self._covariance(rows, kinds, used, roughness(nearest, views, trusted))
        # It also shows in the fits of its neighbours, about as much as they weigh in its own.
        shown = 1 + (used["weights"].astype(float) ** 2).sum(1).clip(max=1)
        worst = np.linalg.eigvalsh(covariance)[:, -1] / self._repeats[rows]
        information, slack_mm = np.bincount(rows, shown / worst, len(views)), self._slack_mm(used)
        weakness = _weakness(used).max()
        with np.errstate(divide="ignore"):
            clear_mm = (HARMLESS_MM + slack_mm) * weakness + SIGMAS / np.sqrt(information)
        return np.maximum(clear_mm, (LEAST_SHIFT_MM + slack_mm / 2) * weakness)

    def _covariance(self, rows: Array, kinds: Array, used: Array, rough: Array) -> Array:
        """As if the fits were independent, and no smaller than this dataset's scatter shows it to be."""
        spread = used["spread"].astype(float) + ROUNDEST * np.eye(self._axes)
        covariance = spread * used["sigma_mm"][:, None, None] ** 2
        found_mm = used["displacement_mm"][..., None]
        scores = (found_mm * np.linalg.solve(covariance, found_mm)).sum((1, 2))
        for kind in (OTHER_PASSES, OWN_PASS):
            fair = scores[(kinds == kind) & (used["bias_mm"] < LOPSIDED_MM)]
            scatter = (
                np.quantile(fair, 0.75) / UPPER_QUARTILE[self._axes] if len(fair) >= ENOUGH_TO_LEARN else 2
            )
            covariance[kinds == kind] *= np.clip(scatter, 1, 4)
        alike = np.where(kinds == OTHER_PASSES, self._alike[rows], 1)
        shared = np.where(kinds == OTHER_PASSES, 1, SHARED_NOISE) * np.minimum(rough[rows], 5) ** 2
        shared *= self._smallness**SMALL_ARRAY_POWER * self._axes / 2  # more axes, more ways to err by chance
        blur_mm = used["blur_mm"].astype(float)
        bias_mm = np.maximum(used["bias_mm"], 0.15 * blur_mm * (blur_mm > self._sharp_mm))
        others = self._label_sigma_mm[rows] ** 2 + LEAST_SIGMA_MM**2 + (alike * bias_mm) ** 2
        covariance = covariance * (alike * shared)[:, None, None] + others[:, None, None] * np.eye(self._axes)
        return covariance * self._repeats[rows, None, None]

    def _slack_mm(self, used: Array) -> float:
        """How far off right labels may be: as they state, or else as most of them seem to be."""
        if self._stated_mm is not None:
            return self._stated_mm
        return max(2 * float(np.median(np.linalg.norm(used["displacement_mm"], axis=1))) - LEAST_SHIFT_MM, 0)

    def _shifted(
        self, nearest: Array, views: Array, seen: Array, trusted: Array, rough: Array
    ) -> list[ShiftedRun]:
        """The strongest runs that cannot be echoes of one another."""
        rows, kinds = np.nonzero(seen)
        if not len(rows):
            return []
        used = views[rows, kinds]
        weakness = _weakness(used)
        covariance = self._covariance(rows, kinds, used, rough) / np.outer(weakness, weakness)
        scan = ShiftedRuns(
            len(views), rows, nearest[rows], used["weights"], used["displacement_mm"] / weakness, covariance
        )
        slack_mm = self._slack_mm(used)
        for window in self._unscanned:
            run = scan.best(window, slack_mm, None if self._early else self._doubted)
            if run and self._early:
                self._doubted[run.first : run.stop] = True
                run = scan.best(window, slack_mm + EARLY_SLACK_MM)
            self._runs[window] = run
        self._unscanned.clear()
        return apart(filter(None, self._runs.values()), nearest, trusted)

    def _limits(self, rough: Array, views: Array, trusted: Array) -> Limits:
        usual, most = mismatch_limits(views, trusted, self._sharp_mm, self._smallness, self._gains_count)
        return Limits(usual * rough[:, None], most * rough[:, None] * (EARLY_RATIO if self._early else 1))

    def raised(self, nearest: Array, views: Array, trusted: Array) -> Array:
        """Whether the mismatch against other passes is half way to its limit."""
        return trusted & _raised(views, self._limits(roughness(nearest, views, trusted), views, trusted))


def _weakness(used: Array) -> Array:
    """For each axis, the shift that changes the CSI as much as a mm along the floor does; at least 1.

    Most waves travel nearly level, so the same drift of the room passes for a larger shift in height.
    """
    variances = np.median(used["spread"].diagonal(axis1=1, axis2=2), axis=0).astype(np.float32)
    return np.append(
        np.ones(2, np.float32), np.sqrt(variances[2:] / (variances[:2].mean() + 1e-3)).clip(min=1)
    )


def _raised(views: Array, limits: Limits) -> Array:
    return (views["mismatch"] > np.sqrt(limits.usual * limits.most))[:, OTHER_PASSES]


def _with_creep(run: ShiftedRun, across: Array) -> Array:
    """A slip that crept in has no sharp beginning, so adjoining samples that are off the same way count."""
    first = max(run.first - LONGEST_RUN, 0)
    views, rows = (
        across[first : run.stop + LONGEST_RUN],
        np.arange(first, run.stop + LONGEST_RUN)[: len(across) - first],
    )
    along_mm = views["displacement_mm"] @ run.shift_mm / np.linalg.norm(run.shift_mm)
    off = (along_mm > np.maximum(1.5 * views["sigma_mm"], LEAST_SHIFT_MM)) & (views["bias_mm"] < LOPSIDED_MM)
    return rows[_grown((rows >= run.first) & (rows < run.stop), off)]


def _at_the_edge(rows: Array, nearest: Array, across: Array) -> Array:
    """Edge samples on which these lean. Either may be at fault, and nothing else vouches for the edge."""
    leaned_on = nearest[rows][np.abs(across["weights"][rows]) > 0.1]
    return leaned_on[across["bias_mm"][leaned_on] > LOPSIDED_MM]


def _bridged(rows: Array) -> Array:
    """A person does not leave for a few seconds, though their echo may fade."""
    gaps = np.flatnonzero((np.diff(rows) > 1) & (np.diff(rows) <= LONGEST_LULL))
    lulls: list[Array] = [np.arange(rows[gap], rows[gap + 1]) for gap in gaps]
    return np.unique(np.concatenate([rows, *lulls]))


def _grown(seeds: Array, raised: Array) -> Array:
    """The rows of each stretch of consecutive raised samples that holds a seed."""
    stretch = np.cumsum(~(raised | seeds))
    return np.flatnonzero((raised | seeds) & np.isin(stretch, stretch[seeds]))
