"""The chance that an estimate is right, learned from held-out samples and how well each matched."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ...common.arrays import Array

TRUSTED = 0.9
RIDGE = 0.01
LEAST_TOLERANCE = 0.25  # wavelengths
USUAL_ERRORS = 4  # medians; twice the 95th percentile of errors that have no outliers
MOST_TOLERANCE = 0.25  # of the error of guessing the centre


def tolerance_for(errors_mm: Array, wavelength_mm: float, centre_mm: float) -> float:
    """How near an estimate must be to count as right. A bad model cannot widen this to cover its errors."""
    usual_mm = max(LEAST_TOLERANCE * wavelength_mm, USUAL_ERRORS * float(np.nanmedian(errors_mm)))
    return max(min(usual_mm, MOST_TOLERANCE * centre_mm), 1e-3)


def _terms(evidence: Array) -> Array:
    return np.column_stack([np.ones(len(evidence)), evidence])


@dataclass(frozen=True)
class Confidence:
    tolerance_mm: float  # an estimate this close is right
    weights: Array

    @classmethod
    def fit(cls, evidence: Array, errors_mm: Array, tolerance_mm: float) -> "Confidence":
        """Logistic regression, by Newton's method. If it trusts too many wrong estimates, it is lowered."""
        terms, right = _terms(evidence), errors_mm <= tolerance_mm
        weights = np.zeros(terms.shape[1])
        for _ in range(25):
            chance: Array = expit(terms @ weights)
            curvature = (terms.T * (chance * (1 - chance))) @ terms + RIDGE * np.eye(len(weights))
            weights += np.linalg.solve(curvature, terms.T @ (right - chance) - RIDGE * weights)
        while (trusted := expit(terms @ weights) >= TRUSTED).any() and right[trusted].mean() < TRUSTED:
            weights[0] -= 0.1
        return cls(tolerance_mm, weights)

    @classmethod
    def load(cls, arrays: dict[str, Array]) -> "Confidence":
        return cls(float(arrays["tolerance_mm"]), arrays["weights"])

    def arrays(self) -> dict[str, Array]:
        return {"tolerance_mm": np.array(self.tolerance_mm), "weights": self.weights}

    def __call__(self, evidence: Array) -> Array:
        return expit(_terms(evidence) @ self.weights)
