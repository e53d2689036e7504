"""Training the fingerprint network: every candidate is tried by cross-validation, and the best is kept.

The folds are made of the split's groups, so a sample is never placed by its own place, take or stretch of
time. The amplitude neighbour is one of the candidates, so the winner is never worse than it.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.places import spacing_mm
from ..core.baselines import mean_error_mm
from ..core.card import NEAR_CHANCE, Card, ErrorComparison, Saved, grouped
from ..core.confidence import Confidence, tolerance_for
from ..core.nearest_points import thinned
from ..core.sample_pool import Pool, some_of
from ..core.vectors import is_usable
from .decision import GIVING_UP, Decision, Matches
from .metric import Neighbourhood, fit_metric
from .network import FingerprintNetwork, ViewLayer, best_matches
from .views import BARE, View, fit_views

FOLDS = 10
LUCK = 1.1  # errors near chance that differ by less than this are alike
MOST_KNOWN = 50_000
SPOT = 1 / 30  # wavelengths
MOST_AT_A_SPOT = 4  # from one visit; more would only crowd out the other matches
MOST_COMPARISONS = 4e7
LEAST_QUERIES, MOST_QUERIES = 1000, 4000
UNSEEN_SHARE = (
    0.2  # of the confidence's examples, which stand for samples from ground that was never measured
)


@dataclass(frozen=True)
class Candidate:
    kinds: tuple[str, ...]
    learned: bool  # its metric

    def __str__(self) -> str:
        return f"fingerprints ({' + '.join(self.kinds)}; {'learned' if self.learned else 'plain'} metric)"


AMPLITUDE_NEIGHBOUR = Candidate((BARE,), learned=False)


@dataclass(frozen=True)
class Fingerprints:
    """The known samples."""

    views: list[View]
    features: list[Array]  # by view
    poses_mm: Array
    groups: Array


@dataclass(frozen=True)
class Selection:
    arrays: dict[str, Array]
    validation: ErrorComparison
    name: str
    candidates_mm: dict[str, float]


def _worth_keeping(poses_mm: Array, groups: Array, spot_mm: float, seed: int) -> Array:
    order = np.random.default_rng(seed).permutation(len(poses_mm))
    visits = np.column_stack([np.round(poses_mm / spot_mm), groups])[order]
    _, visit, counts = np.unique(visits, axis=0, return_inverse=True, return_counts=True)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return some_of(order[np.argsort(visit, kind="stable")[rank < MOST_AT_A_SPOT]], MOST_KNOWN, seed)


def _still_serves(earlier: FingerprintNetwork, card: Card, pool: Pool, rows: Array) -> bool:
    rows = some_of(rows, earlier.batch)
    found_mm, _ = earlier.locate(earlier.prepare(card.chosen(pool.csi(rows))))
    errors_mm: Array = np.linalg.norm(found_mm - pool.poses_mm(card.axes)[rows], axis=1)
    return bool(np.mean(errors_mm < earlier.decision.apart_mm) > 0.5)


def _gather(card: Card, pool: Pool, rows: Array, groups: Array, parent: Saved | None) -> Fingerprints:
    """An earlier model that still places these samples keeps its views, and adds what it knows."""
    earlier = FingerprintNetwork.load(parent) if parent and parent.card.can_go_on_as(card) else None
    kept = earlier if earlier and _still_serves(earlier, card, pool, rows) else None
    rows = rows[
        _worth_keeping(
            pool.poses_mm(card.axes)[rows], groups[rows], SPOT * wavelength_mm(card.carrier_hz), card.seed
        )
    ]
    views = kept.views if kept else fit_views(card.chosen(pool.some_csi(rows)), card.radio())

    def read(some: Array) -> list[Array]:
        usable = is_usable(csi := card.chosen(pool.csi(some)))
        return [some[usable], *(view.features(csi[usable]) for view in views)]

    rows, *features = map(
        np.concatenate, zip(*(part for _, part in pool.stream("Reading", rows, read)), strict=True)
    )
    if not kept:
        return Fingerprints(views, features, pool.poses_mm(card.axes)[rows], groups[rows])
    old = some_of(np.arange(len(kept.poses_mm)), max(MOST_KNOWN - len(rows), MOST_KNOWN // 2))
    features = [np.vstack([new, layer.known[old]]) for new, layer in zip(features, kept.layers, strict=True)]
    poses_mm = np.vstack([pool.poses_mm(card.axes)[rows], kept.poses_mm[old]])
    return Fingerprints(views, features, poses_mm, np.concatenate([groups[rows], np.full(len(old), -1)]))


def _candidates(views: list[View]) -> list[Candidate]:
    kinds = list(dict.fromkeys(view.kind for view in views))
    joinable = [kind for kind in kinds if kind != BARE]
    sets = [each for count in range(1, len(joinable) + 1) for each in combinations(joinable, count)]
    candidates = [Candidate(each, learned) for each in sets for learned in (True, False)]
    return [*candidates, AMPLITUDE_NEIGHBOUR] if BARE in kinds else candidates


def _layers(
    known: Fingerprints, near: Neighbourhood, mask: Array, candidates: list[Candidate]
) -> dict[tuple[int, bool], ViewLayer]:
    """By view and metric: all that these candidates need, from the samples of the mask."""
    needed = {
        (i, each.learned)
        for each in candidates
        for i, view in enumerate(known.views)
        if view.kind in each.kinds
    }
    return {
        (index, learned): ViewLayer(
            fit_metric(known.features[index], near, mask, learned=learned), known.features[index][mask]
        )
        for index, learned in sorted(needed)
    }


def _cross_validate(
    known: Fingerprints, near: Neighbourhood, pool: Pool, seed: int
) -> tuple[dict[Candidate, Matches], Array, Array]:
    """Each candidate's matches for held-out samples, their true positions, and the centres of the rest."""
    own = np.flatnonzero(known.groups >= 0)  # an earlier model's samples are never held out
    numbers, group = np.unique(known.groups[own], return_inverse=True)
    folds = np.full(len(known.poses_mm), -1)
    folds[own] = (np.random.default_rng(seed).permutation(len(numbers)) % FOLDS)[group]
    queries = some_of(own, int(np.clip(MOST_COMPARISONS / len(folds), LEAST_QUERIES, MOST_QUERIES)), seed)
    found: dict[Candidate, list[Matches]] = {candidate: [] for candidate in _candidates(known.views)}
    true_mm, centres_mm = list[Array](), list[Array]()
    for fold in np.unique(folds[queries]):
        mask, rows = folds != fold, queries[folds[queries] == fold]
        costs = {
            key: layer(known.features[key[0]][rows])
            for key, layer in _layers(known, near, mask, list(found)).items()
        }
        for candidate, matches in found.items():
            used = [
                cost
                for (index, learned), cost in costs.items()
                if learned == candidate.learned and known.views[index].kind in candidate.kinds
            ]
            matches.append(best_matches(used, known.poses_mm[mask]))
        true_mm.append(known.poses_mm[rows])
        centres_mm.append(np.tile(known.poses_mm[mask].mean(axis=0), (len(rows), 1)))
        pool.progress("Comparing fingerprints", len(true_mm), FOLDS)
    return (
        {each: Matches.join(parts) for each, parts in found.items()},
        np.vstack(true_mm),
        np.vstack(centres_mm),
    )


def _confidence(decision: Decision, matches: Matches, true_mm: Array, tolerance_mm: float) -> Confidence:
    unseen, usable = matches.without(true_mm, 2 * tolerance_mm)
    rows = np.concatenate(
        [
            np.arange(len(true_mm)),
            len(true_mm) + some_of(np.flatnonzero(usable), int(UNSEEN_SHARE * len(true_mm))),
        ]
    )
    cases = Matches.join([matches, unseen])
    found_mm = decision.positions_mm(cases)
    errors_mm = np.linalg.norm(found_mm - np.tile(true_mm, (2, 1)), axis=1)
    return Confidence.fit(decision.evidence(cases, found_mm)[rows], errors_mm[rows], tolerance_mm)


def select_fingerprints(
    card: Card, pool: Pool, rows: Array, groups: Array, parent: Saved | None
) -> Selection:
    """Learns from these rows. `groups` holds the split's group of every row of the pool."""
    known, wavelength = _gather(card, pool, rows, groups, parent), wavelength_mm(card.carrier_hz)
    near = Neighbourhood.of(known.poses_mm, known.groups)
    matches, true_mm, centres_mm = _cross_validate(known, near, pool, card.seed)
    spots_mm = known.poses_mm[thinned(known.poses_mm, SPOT * wavelength)]
    spacing = spacing_mm(spots_mm) if len(spots_mm) > 1 else SPOT * wavelength
    nearest = Decision(spacing, max(wavelength / 2, 2 * spacing), known.poses_mm.mean(axis=0).tolist())
    tuned = {candidate: nearest.tuned(own, true_mm) for candidate, own in matches.items()}
    best = min(tuned, key=lambda candidate: tuned[candidate][0])
    error_mm, decision = tuned[best]
    if error_mm > NEAR_CHANCE * (centre_mm := mean_error_mm(centres_mm, true_mm)):
        # The winner won by luck. New places cannot be placed, but the measured ones can be known again.
        fullest = max(matches, key=lambda candidate: (candidate.learned, len(candidate.kinds)))
        cautious = nearest.only_for(matches[fullest], min(GIVING_UP))
        if (cautious_mm := float(cautious.errors_mm(matches[fullest], true_mm).mean())) < LUCK * error_mm:
            best, decision, error_mm = fullest, cautious, cautious_mm
    simple = matches.get(AMPLITUDE_NEIGHBOUR)
    validation = ErrorComparison(
        samples=len(true_mm),
        model_mm=error_mm,
        centre_mm=centre_mm,
        amplitude_neighbour_mm=simple and mean_error_mm(simple.poses_mm[:, 0], true_mm),
    )
    tolerance_mm = tolerance_for(decision.errors_mm(matches[best], true_mm), wavelength, validation.centre_mm)
    confidence = _confidence(decision, matches[best], true_mm, tolerance_mm)
    layers = _layers(known, near, np.ones(len(known.poses_mm), bool), [best])
    network = FingerprintNetwork(
        [known.views[index] for index, _ in layers], list(layers.values()), known.poses_mm, decision
    )
    arrays = network.arrays() | grouped("confidence", confidence.arrays())
    return Selection(
        arrays, validation, str(best), {str(candidate): mm for candidate, (mm, _) in tuned.items()}
    )
