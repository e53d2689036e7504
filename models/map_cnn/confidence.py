"""The chance that an estimate is right, from the network's map and the channel measured at its peak."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ...common.arrays import Array

TRUSTED = 0.9
RIDGE = 0.01


class Resemblance:
    """How much of a sample is a mixture of the `channels` at the nodes `around` (nodes, few) a node."""

    def __init__(self, channels: Array, around: Array) -> None:
        self._channels, self._around = channels, around
        parts = np.array_split(around, len(around) // 1024 + 1)
        overlaps = np.concatenate([channels[part].conj() @ channels[part].swapaxes(1, 2) for part in parts])
        self._inverses = np.linalg.inv(overlaps + RIDGE * np.eye(around.shape[1])).astype(np.complex64)

    def __call__(self, features: Array, node: Array) -> Array:
        """About 4 for a perfect fit, and 0 for none."""
        amounts = np.vecdot(self._channels[self._around[node]], features[:, None])
        explained = np.vecdot(amounts, (self._inverses[node] @ amounts[..., None])[..., 0])
        return -np.log(1 + RIDGE - np.real(explained))


def _terms(evidence: Array) -> Array:
    return np.column_stack([np.ones(len(evidence)), evidence])


@dataclass(frozen=True)
class Confidence:
    tolerance_mm: float  # an estimate this close is right
    weights: Array

    @classmethod
    def fit(cls, evidence: Array, errors_mm: Array, tolerance_mm: float) -> "Confidence":
        """Logistic regression, by Newton's method."""
        terms, right = _terms(evidence), errors_mm <= tolerance_mm
        weights = np.zeros(terms.shape[1])
        for _ in range(25):
            chance: Array = expit(terms @ weights)
            curvature = (terms.T * (chance * (1 - chance))) @ terms + RIDGE * np.eye(len(weights))
            weights += np.linalg.solve(curvature, terms.T @ (right - chance) - RIDGE * weights)
        return cls(tolerance_mm, weights)

    @classmethod
    def load(cls, arrays: dict[str, Array]) -> "Confidence":
        return cls(float(arrays["tolerance_mm"]), arrays["weights"])

    def arrays(self) -> dict[str, Array]:
        return {"tolerance_mm": np.array(self.tolerance_mm), "weights": self.weights}

    def __call__(self, evidence: Array) -> Array:
        return expit(_terms(evidence) @ self.weights)
