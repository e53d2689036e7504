"""The fingerprint network: it compares a sample with every training sample, and weighs the best matches.

A view's cost grows with the logarithm of its distance, as for noise with heavy tails. One disturbed link then
costs about the same everywhere, and the other links decide.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..core.backend import tf
from ..core.card import Saved, grouped
from ..core.nearest_points import NearestPoints
from ..core.vectors import as_pairs, is_usable
from .decision import Decision, Matches
from .metric import Metric
from .views import ALIGNED, CORRELATION, View

MATCHES = 48
CLOSEST = 0.1  # of a place's scale; a smaller distance is luck, and no better
SCALE_COST = 0.7  # a place that varies much matches everything a little, and pays for that
COSTS_AT_ONCE = 2**20


class ViewLayer(tf.Module):
    """The costs (samples, known) of one view's features against those of the known samples."""

    def __init__(self, metric: Metric, known: Array) -> None:
        super().__init__()
        self.metric, self.known = metric, known
        embedded = as_pairs(metric(known))
        self._embedded, self._energies = (
            tf.constant(-2 * embedded.T),
            tf.constant(np.vecdot(embedded, embedded)),
        )
        self._floors = tf.constant(CLOSEST * metric.scales)
        self._offsets = tf.constant((SCALE_COST - 1) * np.log(metric.scales))

    def __call__(self, features: Array) -> Any:
        embedded = self.metric(features)
        pairs = as_pairs(embedded)
        products = tf.matmul(pairs, self._embedded)
        if np.iscomplexobj(embedded):  # at the phase that fits each pair best
            products = -tf.sqrt(
                tf.square(products) + tf.square(tf.matmul(as_pairs(1j * embedded), self._embedded))
            )
        distances = tf.nn.relu(products + self._energies + np.vecdot(pairs, pairs)[:, None])
        return tf.math.log(distances + self._floors) + self._offsets


def best_matches(costs: list[Any], poses_mm: Array) -> Matches:
    """From each view's costs against the samples at `poses_mm`."""
    best, rows = tf.math.top_k(tf.add_n(costs) * (-1 / len(costs)), min(MATCHES, len(poses_mm)))
    return Matches(-best.numpy(), poses_mm[rows.numpy()])


@dataclass
class FingerprintNetwork:
    views: list[View]
    layers: list[ViewLayer]
    poses_mm: Array  # of the known samples
    decision: Decision

    def __post_init__(self) -> None:
        self.batch = int(np.clip(COSTS_AT_ONCE // len(self.poses_mm), 32, 1024))

    @classmethod
    def load(cls, saved: Saved) -> "FingerprintNetwork":
        own, views, layers = saved.group("fingerprints"), list[View](), list[ViewLayer]()
        for index in range(int(own["views"])):
            views.append(View.load(saved.group(f"views/{index}"), saved.card.radio()))
            weights = saved.group(f"weights/{index}")
            known = weights.pop("known")
            layers.append(ViewLayer(Metric(**weights), known))
        decision = Decision(**{name: each.tolist() for name, each in saved.group("decision").items()})
        return cls(views, layers, own["xy_mm"], decision)

    def arrays(self) -> dict[str, Array]:
        arrays = grouped("fingerprints", {"views": np.array(len(self.views)), "xy_mm": self.poses_mm})
        for index, (view, layer) in enumerate(zip(self.views, self.layers, strict=True)):
            arrays |= grouped(f"views/{index}", view.arrays())
            arrays |= grouped(f"weights/{index}", {**vars(layer.metric), "known": layer.known})
        return arrays | grouped(
            "decision", {name: np.array(each) for name, each in vars(self.decision).items()}
        )

    def prepare(self, csi: Array) -> tuple[list[Array], Array]:
        """Each view's features, and which samples are usable."""
        usable = is_usable(csi)
        csi = np.where(usable[:, None, None], csi, 0)
        return [view.features(csi) for view in self.views], usable

    def locate(self, inputs: tuple[list[Array], Array]) -> tuple[Array, Array]:
        features, usable = inputs
        matches = best_matches(
            [layer(own) for layer, own in zip(self.layers, features, strict=True)], self.poses_mm
        )
        poses_mm = self.decision.positions_mm(matches)
        return np.where(usable[:, None], poses_mm, np.nan), self.decision.evidence(matches, poses_mm)

    def expected_csi(self, poses_mm: Array) -> Array:
        """That of the nearest known sample."""
        apart_mm, nearest = NearestPoints(self.poses_mm).nearest(poses_mm)
        antennas = max(int(view.antennas.max()) for view in self.views) + 1
        csi = np.zeros((len(poses_mm), antennas, self.views[0].reference.shape[1]), np.complex64)
        # Views with phases come last, and so stand.
        order = sorted(
            zip(self.views, self.layers, strict=True),
            key=lambda each: (each[0].kind == ALIGNED, each[0].kind == CORRELATION),
        )
        for view, layer in order:
            csi[:, view.antennas] = view.csi_of(layer.known[nearest])
        return csi * (apart_mm <= self.decision.apart_mm)[:, None, None]
