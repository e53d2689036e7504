"""From where the neighbours place each sample, to which samples are to blame."""

import numpy as np

from ...common.arrays import Array
from .position_estimates import LOPSIDED_MM, OTHER_PASSES, OWN_PASS
from .shifted_runs import GROSS_MM, LEAST_SHIFT_MM, LONGEST_RUN, ShiftedRun, ShiftedRuns

FOREIGN = "its CSI does not fit among its neighbours': the room was disturbed, or it was taken elsewhere"
SHIFTED = "its neighbours place it away from its label"

ENOUGH_TO_LEARN = 100  # fits
LEAST_LIMIT, MOST_LIMIT = 2.2, 30.0  # of the mismatch; the least is halved where drift is discounted
LEAST_RATIOS, MOST_RATIO = np.array([1.8, 3.5]), 6.0  # of the limit to the usual mismatch, by view
LIMIT_SPREADS = 6.0
UPPER_QUARTILE = 2.77  # of chi-square with two degrees of freedom
ROUNDEST = 0.05  # keeps the best direction's variance from being trusted below this share of the worst's
LEAST_SIGMA_MM = 0.03  # what a table repeats to
LONGEST_LULL = 16  # samples between two disturbed ones that count as disturbed too
SHARP = 0.0175  # wavelengths of blur, beyond which interpolation's own error leads
LARGE_ARRAY = 64  # antennas; a smaller one sees fewer echoes, so its errors run longer and fades show more
DRIFT_LENGTH = 0.3  # wavelengths along a pass over which drift misleads in the same way
# While rows are missing, a standing wave between the others passes for a shift or a disturbance.
EARLY_SLACK_MM, EARLY_RATIO = 0.7, 2.0


class Evidence:
    """Weighs the views of LABELS. Each call gives the clearest suspects that are left.

    While it is `early`, and more neighbours are to come, only plain cases count.
    """

    def __init__(self, labels: Array, wavelength_mm: float, antennas: int, early: bool) -> None:
        self._early = early
        self._smallness, self._sharp_mm = max(LARGE_ARRAY / antennas, 1), SHARP * wavelength_mm
        steps_mm = np.linalg.norm(np.diff(np.nan_to_num(labels["position_mm"]), axis=0), axis=1)
        step_mm = np.minimum(np.append(steps_mm, np.inf), np.append(np.inf, steps_mm))[: len(labels)]
        self._alike = np.maximum(DRIFT_LENGTH * wavelength_mm / (step_mm + 1e-3), 1)
        self._label_sigma_mm = np.nan_to_num(labels["uncertainty_mm"]) / 2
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
        usual, limits = self._mismatch_limits(views, trusted)
        foreign = (views["mismatch"] > limits) & trusted[:, None]
        # A foreign sample spoils its neighbours' fits too, though less than its own.
        misfit = (views["misfit"] / usual).max(1) * trusted
        # So does a sample that is plainly elsewhere, and that one goes first.
        off_mm = np.linalg.norm(views["displacement_mm"], axis=2) * seen
        elsewhere = ~foreign.any(1) & (off_mm > GROSS_MM).any(1)
        rival = np.append(misfit * (1 + elsewhere), 0)[nearest].max(1)
        worst = np.asarray(foreign.any(1) & (misfit >= 0.7 * rival))
        if not worst.any():
            if runs := self._shifted(nearest, views, seen & ~foreign, trusted):
                seeds = np.zeros(len(views), bool)
                for run in runs:
                    seeds[run.first : run.stop] = True
                # A slip that crept in has no sharp beginning.
                fair = views["bias_mm"][:, OTHER_PASSES] < LOPSIDED_MM
                return [(_grown(seeds, fair & (off_mm[:, OTHER_PASSES] > LEAST_SHIFT_MM)), SHIFTED)]
            worst = np.asarray(foreign.any(1))
        if not worst.any():
            return []
        rows = _grown(worst, self.raised(views, trusted) & (misfit >= 0.5 * rival))
        rows = np.union1d(rows, _at_the_edge(rows, nearest, views[:, OTHER_PASSES]))
        return [(_bridged(rows), FOREIGN)]

    def _covariance(self, rows: Array, kinds: Array, used: Array) -> Array:
        """As if the fits were independent, and no smaller than this dataset's scatter shows it to be."""
        spread = used["spread"].astype(float) + ROUNDEST * np.eye(2)
        covariance = spread * used["sigma_mm"][:, None, None] ** 2
        found_mm = used["displacement_mm"][..., None]
        scores = (found_mm * np.linalg.solve(covariance, found_mm)).sum((1, 2))
        for kind in (OTHER_PASSES, OWN_PASS):
            fair = scores[(kinds == kind) & (used["bias_mm"] < LOPSIDED_MM)]
            scatter = np.quantile(fair, 0.75) / UPPER_QUARTILE if len(fair) >= ENOUGH_TO_LEARN else 2
            covariance[kinds == kind] *= np.clip(scatter, 1, 4)
        alike = np.where(kinds == OTHER_PASSES, self._alike[rows], 1) * self._smallness
        blur_mm = used["blur_mm"].astype(float)
        bias_mm = np.maximum(used["bias_mm"], 0.15 * blur_mm * (blur_mm > self._sharp_mm))
        others = self._label_sigma_mm[rows] ** 2 + LEAST_SIGMA_MM**2 + (alike * bias_mm) ** 2
        return covariance * alike[:, None, None] + others[:, None, None] * np.eye(2)

    def _shifted(self, nearest: Array, views: Array, seen: Array, trusted: Array) -> list[ShiftedRun]:
        """The strongest runs that cannot be echoes of one another."""
        rows, kinds = np.nonzero(seen)
        if not len(rows):
            return []
        used = views[rows, kinds]
        covariance = self._covariance(rows, kinds, used)
        scan = ShiftedRuns(
            len(views), rows, nearest[rows], used["weights"], used["displacement_mm"], covariance
        )
        slack_mm = 2 * float(np.median(self._label_sigma_mm)) + EARLY_SLACK_MM * self._early
        self._runs |= {window: scan.best(window, slack_mm) for window in self._unscanned}
        self._unscanned.clear()
        runs = sorted(filter(None, self._runs.values()), key=lambda run: -run.evidence)
        runs = [run for run in runs if trusted[run.first : run.stop].any()]
        claimed, chosen = np.zeros(len(views) + 1, bool), list[ShiftedRun]()
        for run in (run for run in runs if run.evidence > runs[0].evidence / 4):
            around = np.union1d(np.arange(run.first, run.stop), nearest[run.first : run.stop])
            if not claimed[around[around >= 0]].any():
                chosen.append(run)
            claimed[around] = True
        return chosen

    def _mismatch_limits(self, views: Array, trusted: Array) -> tuple[Array, Array]:
        """For each view, the usual mismatch of its kind and the most that is not suspect."""
        usual, limits = np.ones(views.shape), np.full(views.shape, MOST_LIMIT / 3)
        blurred = views["blur_mm"] > self._sharp_mm
        kinds = 4 * blurred + 2 * views["discounted"] + [OTHER_PASSES, OWN_PASS]
        known = trusted[:, None] & (views["mismatch"] > 0)
        for kind in np.unique(kinds[known]).tolist():
            logs = np.log(views["mismatch"][known & (kinds == kind)])
            if len(logs) >= ENOUGH_TO_LEARN:
                low, middle = np.quantile(logs, [0.16, 0.5])  # faults only ever raise it
                ratio = np.clip(np.exp(LIMIT_SPREADS * (middle - low)), LEAST_RATIOS[kind % 2], MOST_RATIO)
                usual[kinds == kind], limits[kinds == kind] = np.exp(middle), np.exp(middle) * ratio
        least = np.where(views["discounted"] & ~blurred, LEAST_LIMIT / 2, LEAST_LIMIT)
        limits = np.minimum(np.maximum(limits, least) * (2 + self._smallness) / 3, MOST_LIMIT)
        return np.minimum(usual, limits / LEAST_RATIOS), limits * (EARLY_RATIO if self._early else 1)

    def raised(self, views: Array, trusted: Array) -> Array:
        """Whether the mismatch against other passes is half way to its limit."""
        usual, limits = self._mismatch_limits(views, trusted)
        return trusted & (views["mismatch"] > np.sqrt(usual * limits))[:, OTHER_PASSES]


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
