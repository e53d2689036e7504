"""From a sample's best matches to one position, and the evidence for trusting it.

The matches often lie in two or three far-apart clusters. Their mean would be right for none, so the estimate
is their weighted geometric median, which has the least expected error.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array

SHARPNESSES = (np.inf, 24.0, 12.0, 6.0, 3.0)
MEDIAN_STEPS = 4
GIVING_UP = (0.5, 0.01)  # shares of the held-out samples that match well enough to be placed
LEAST_GAIN = 0.95  # giving up must lower the error at least this much


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


@dataclass(frozen=True)
class Matches:
    costs: Array  # (samples, matches), rising
    poses_mm: Array  # (samples, matches, width)

    @classmethod
    def join(cls, parts: list["Matches"]) -> "Matches":
        count = min(part.costs.shape[1] for part in parts)
        return cls(
            np.vstack([p.costs[:, :count] for p in parts]), np.vstack([p.poses_mm[:, :count] for p in parts])
        )

    def without(self, true_mm: Array, radius_mm: float) -> tuple["Matches", Array]:
        """As if nothing had been measured near the true places. Also which samples have any match left."""
        near = np.linalg.norm(self.poses_mm - true_mm[:, None], axis=2) < radius_mm
        left = (~near).sum(axis=1, keepdims=True)
        columns = np.arange(len(self.costs.T))
        order = np.argsort(near, axis=1, kind="stable")
        order = np.take_along_axis(order, np.minimum(columns, np.maximum(left - 1, 0)), 1)
        costs, poses_mm = (
            np.take_along_axis(self.costs, order, 1),
            np.take_along_axis(self.poses_mm, order[..., None], 1),
        )
        return Matches(costs, poses_mm), left[:, 0] > 1


@dataclass(frozen=True)
class Decision:
    spacing_mm: float  # of the known samples; matches this close are averaged
    apart_mm: float  # matches this far from an estimate are its rivals
    centre_mm: list[float]
    sharpness: float = np.inf  # with which a match's weight falls as its cost rises
    worst_cost: float = np.inf  # a sample that matches nothing better is put at the centre

    def positions_mm(self, matches: Matches) -> Array:
        points, found = matches.poses_mm, matches.poses_mm[:, 0]
        if self.sharpness < np.inf:
            weights = np.exp(self.sharpness * (matches.costs[:, :1] - matches.costs))
            starts = points[:, :8]
            risks = (_lengths(starts[:, :, None] - points[:, None]) @ weights[..., None])[..., 0]
            found = starts[np.arange(len(starts)), risks.argmin(axis=1)]
            for _ in range(MEDIAN_STEPS):
                pulls = weights / (_lengths(points - found[:, None]) + self.spacing_mm)
                found = (pulls[:, None] @ points)[:, 0] / pulls.sum(axis=1, keepdims=True)
        return np.where(matches.costs[:, :1] > self.worst_cost, self.centre_mm, found)

    def evidence(self, matches: Matches, found_mm: Array) -> Array:
        """The best cost, its lead over the best rival, and how widely the best few matches scatter."""
        apart_mm = np.linalg.norm(matches.poses_mm - found_mm[:, None], axis=2)
        rivals = np.where(apart_mm > self.apart_mm, matches.costs, matches.costs[:, -1:]).min(axis=1)
        spread = np.log(np.minimum(apart_mm[:, :4], 2 * self.apart_mm).mean(axis=1) / self.spacing_mm + 1)
        return np.column_stack([matches.costs[:, 0], np.sqrt(rivals - matches.costs[:, 0]), spread])

    def errors_mm(self, matches: Matches, true_mm: Array) -> Array:
        return np.linalg.norm(self.positions_mm(matches) - true_mm, axis=1)

    def only_for(self, matches: Matches, share: float) -> "Decision":
        """Places only what matches as well as this share of these samples do."""
        return replace(self, worst_cost=float(np.quantile(matches.costs[:, 0], share)))

    def tuned(self, matches: Matches, true_mm: Array) -> tuple[float, "Decision"]:
        """The least mean error on these held-out samples, and the decision that gives it."""

        def best(choices: list[Decision]) -> tuple[float, Decision]:
            errors_mm = [float(choice.errors_mm(matches, true_mm).mean()) for choice in choices]
            return min(errors_mm), choices[int(np.argmin(errors_mm))]

        placing = best([replace(self, sharpness=each) for each in SHARPNESSES])
        giving_up = best([placing[1].only_for(matches, share) for share in GIVING_UP])
        return giving_up if giving_up[0] < LEAST_GAIN * placing[0] else placing
