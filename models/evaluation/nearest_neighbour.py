"""A baseline that uses phases: a sample is where the training sample that correlates best with it was."""

import numpy as np

from ...common.arrays import Array
from ..core.card import Card
from ..core.sample_pool import Pool
from ..map_cnn.front_end import FrontEnd


def nearest_neighbour(card: Card, queries: Pool, known: Pool) -> Array:
    """Poses, by an exhaustive search. The correlation is blind to common phase, gain and timing."""
    radio = card.radio(known.datasets[0].frequencies_hz.mean(axis=0))
    front_end = FrontEnd.fit(card.chosen(known.some_csi(known.rows)), radio, floor=None)

    def features(pool: Pool, rows: Array) -> Array:
        return front_end.features(front_end.shapes(card.chosen(pool.csi(rows))))

    parts = queries.stream("Reading", queries.rows, lambda rows: features(queries, rows))
    wanted = np.concatenate([part for _, part in parts]).conj()

    def best_of(rows: Array) -> tuple[Array, Array]:
        others = features(known, rows)
        likeness = np.sum(
            [np.abs(wanted[:, g.features] @ others[:, g.features].T) for g in front_end.groups], axis=0
        )
        best = likeness.argmax(axis=1)
        return rows[best], likeness[queries.rows, best]

    nearest, highest = np.zeros(len(wanted), int), np.zeros(len(wanted))
    for _, (rows, likeness) in known.stream(
        "Finding nearest neighbours", known.rows, best_of, min(known.piece, 512)
    ):
        nearest, highest = np.where(likeness > highest, rows, nearest), np.maximum(likeness, highest)
    return known.poses_mm(card.axes)[nearest]
