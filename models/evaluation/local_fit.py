"""A network's estimate, made finer by a local fit among the training samples round it."""

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import Band, Features
from ...labelling.dsp.local_fit import fit_positions, wavelength_mm
from ..core.card import Card
from ..core.nearest_points import NearestPoints
from ..core.poses import linear
from ..core.sample_pool import Pool

NEIGHBOURS = {2: 16, 3: 32}  # on a floor, and in a volume
# Lengths are in wavelengths.
FARTHEST = 0.25  # neighbour
# In a hole, or on a grid coarser than about an eighth of a wavelength, the network is the better guess.
NEAREST, SIXTH_NEAREST = 0.11, 0.21
LONGEST_MOVE = 0.15
TILE = 2.0
WORST_MISMATCH = 30
QUERIES = 1024


def refine(card: Card, guess_mm: Array, queries: Pool, known: Pool) -> Array:
    """The poses `guess_mm`, moved where a fit is possible. A sample is never its own neighbour."""
    wavelength = wavelength_mm(card.carrier_hz)
    band = Band.of_radio(card.radio(known.datasets[0].frequencies_hz.mean(axis=0)))
    known_mm, positions = known.poses_mm(card.axes), linear(card.axes)
    places, uids = NearestPoints(known_mm), np.array([data.uid for data in known.datasets])
    same_dataset = (uids == queries.datasets[0].uid)[known.source]

    def features(pool: Pool, rows: Array) -> Features:
        parts = np.array_split(rows, -(-len(rows) // pool.piece))
        return Features.join([band.features(card.chosen(pool.raw(part))) for part in parts])

    def refined(rows: Array) -> tuple[Array, Array]:
        rows = np.sort(rows)
        distances_mm, nearest = places.several(guess_mm[rows], NEIGHBOURS[positions])
        itself = same_dataset[nearest] & (known.sample_id[nearest] == queries.sample_id[rows, None])
        distances = np.where(itself, np.inf, distances_mm) / wavelength
        close = (distances.min(axis=1) < NEAREST) & ((distances < SIXTH_NEAREST).sum(axis=1) >= 6)
        rows, nearest, usable = rows[close], nearest[close], distances[close] < FARTHEST
        if not len(rows):
            return rows, guess_mm[rows]
        needed, index = np.unique(nearest, return_inverse=True)
        offsets_mm = known_mm[nearest] - guess_mm[rows, None]
        own, others = features(queries, rows), features(known, needed)
        fit = fit_positions(own, others, np.where(usable, index, -1), offsets_mm, band, card.carrier_hz)
        good = (fit.mismatch < WORST_MISMATCH) & (fit.sigma_mm < NEAREST * wavelength)
        # A fit puts the sample on its neighbours' line or plane. An area will do, if they share one angle.
        free = 1 - fit.held.diagonal(axis1=1, axis2=2)
        good &= (free.sum(axis=1) > 1.5) & (free[:, positions:].sum(axis=1) < 0.01)
        good &= np.linalg.norm(fit.displacement_mm, axis=1) < LONGEST_MOVE * wavelength
        return rows[good], fit.displacement_mm[good]

    # Queries that stand together share their neighbours, so each training sample is read about once.
    placed = np.flatnonzero(np.isfinite(guess_mm).all(axis=1))
    order = placed[np.lexsort((guess_mm[placed, 1], np.floor(guess_mm[placed, 0] / (TILE * wavelength))))]
    result_mm = guess_mm.copy()
    for _, (rows, moves_mm) in queries.stream("Refining", order, refined, QUERIES):
        result_mm[rows] += moves_mm
    return result_mm
