"""How the default network learns: its filters start as the channel at their nodes, and Adam tunes them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.local_fit import wavelength_mm
from ..core.card import Card, Saved, grouped
from ..core.confidence import Confidence, tolerance_for
from ..core.nearest_points import NearestPoints, thinned
from ..core.options import Options
from ..core.protocols import Schedule
from ..core.sample_pool import Pool, some_of
from ..core.vectors import as_pairs, unit
from .augmentation import Disturbances, drifted
from .coverage import Coverage, sort_onto_sheets
from .feature_cache import ShapeCache
from .front_end import FrontEnd
from .holes import HoleMap
from .interpolation import KNOWN_SPACING, NUGGET, interpolate, nugget_of
from .lattice import Lattice, on_sheets
from .network import MapNetwork


@dataclass(frozen=True)
class Recipe:
    step: float  # of the lattice, in wavelengths
    pace: float  # of the filters' learning
    disturbed: float  # share of the samples
    epochs: int


# A still room needs only a coarse lattice, which keeps live validation cheap. A disturbed channel needs a
# lattice on which no sample lies far from a node, and filters that keep close to the measured channel.
PLAIN = Recipe(step=0.39, pace=0.3, disturbed=0, epochs=4)
ROBUST = Recipe(step=0.24, pace=0.05, disturbed=0.5, epochs=1)
# Filters that learned from a few noisy samples each would learn their noise.
NOISY = Recipe(step=0.15, pace=0.002, disturbed=0, epochs=1)
FEW_FOR_A_FILTER = 8  # samples
PATCHES, PATCH_SAMPLES = 8, 48  # from which the noise is judged
BATCH = 128
RATE = 0.01
LEAST_STEPS = 1000
BRIEF = 0.3
FLOOR_DENSE, FLOOR_SPARSE = 2e-3, 0.1  # between sparse samples, only the strong paths carry over
GAPS_AT_ONCE = 16_384


class MapTrainer:
    def __init__(
        self, card: Card, pool: Pool, train: Array, validation: Array, parent: Saved | None, options: Options
    ) -> None:
        self._card, self._pool, self._recipe = card, pool, ROBUST if card.robust else PLAIN
        self._brief, self._poses_mm = options.brief, pool.poses_mm(card.axes)
        self._wavelength_mm = wavelength_mm(card.carrier_hz)
        self._known_apart_mm = KNOWN_SPACING[len(card.axes)] * self._wavelength_mm
        self._coverage = Coverage.of(self._poses_mm[train], self._wavelength_mm, self._recipe.step)
        earlier = MapNetwork.load(parent) if parent and parent.card.axes == card.axes else None
        kept = earlier if parent and earlier and self._still_serves(parent.card, earlier, train) else None
        self._kept = kept
        floor = FLOOR_DENSE if self._coverage.dense else FLOOR_SPARSE
        self._front_end = (
            kept.front_end if kept else FrontEnd.fit(card.chosen(pool.some_csi(train)), card.radio(), floor)
        )
        self._nugget = self._noise(train) if self._coverage.dense else NUGGET
        filters = len(thinned(self._poses_mm[train], self._coverage.step_mm))
        if self._nugget > NUGGET and len(train) < FEW_FOR_A_FILTER * filters and not card.robust:
            self._recipe = NOISY
            if not options.brief:
                self._coverage = Coverage.of(self._poses_mm[train], self._wavelength_mm, NOISY.step)
        if kept:
            self._coverage = Coverage(kept.lattice.step_mm, self._coverage.dense)
        self._gather(train)
        self.network = self._first_network(earlier, kept)
        self.model = self.network.model
        self._validation = np.concatenate(
            [part for _, part in pool.stream("Reading", validation, self._read)]
        )
        self._validation_mm = self._poses_mm[validation]
        self.size = len(self._places_mm)
        usual = max(self._recipe.epochs, LEAST_STEPS / math.ceil(self.size / BATCH))
        epochs = options.epochs or math.ceil(usual * (BRIEF if options.brief else 1))
        self.schedule = Schedule(BATCH, epochs, RATE, anneals=True, patience=None)

    def _read(self, rows: Array) -> Array:
        return self._front_end.shapes(self._card.chosen(self._pool.csi(rows)))

    def _noise(self, train: Array) -> float:
        """Of the largest epoch, as two may differ by more than noise."""
        epochs = self._pool.source[train] + 1j * self._pool.epoch[train]
        names, counts = np.unique(epochs, return_counts=True)
        rows = train[epochs == names[counts.argmax()]]
        rows = rows[thinned(self._poses_mm[rows], self._known_apart_mm)]
        places = self._poses_mm[rows] / self._wavelength_mm
        middles = places[some_of(np.arange(len(rows)), PATCHES)]
        patches = NearestPoints(places).several(middles, min(PATCH_SAMPLES, len(rows)))[1]
        shapes = np.array([self._read(rows[patch]) for patch in patches])
        return nugget_of(self._front_end, shapes, places[patches])

    def _still_serves(self, card: Card, earlier: MapNetwork, train: Array) -> bool:
        """Whether an earlier model's filters hold here: the same radio and room, on a lattice fine enough."""
        if not card.takes_the_same(self._card):
            return False
        rows, step_mm = some_of(train, earlier.batch), earlier.lattice.step_mm
        found_mm, _ = earlier.locate(earlier.prepare(card.chosen(self._pool.csi(rows))))
        errors_mm: Array = np.linalg.norm(found_mm - self._poses_mm[rows], axis=1)
        knows_room = np.mean(errors_mm < step_mm / 2) > 0.5
        return bool(knows_room and step_mm <= 1.2 * self._coverage.step_mm)

    def _gather(self, train: Array) -> None:
        """Caches the training samples."""
        pool, wavelength = self._pool, self._wavelength_mm
        self._cache = ShapeCache(len(self._card.antennas), self._front_end.basis.shape[1])
        for _, shapes in pool.stream("Reading", train, self._read):
            self._cache.append(shapes)
        sheets = sort_onto_sheets(
            pool.source[train] + 1j * pool.epoch[train],
            self._poses_mm[train] / wavelength,
            lambda first, second: self._front_end.likeness(
                *(self._front_end.features(self._cache[rows]) for rows in (first, second))
            ),
        )
        measured_mm = on_sheets(self._poses_mm[train], sheets, self._coverage.step_mm)
        even = thinned(measured_mm, self._known_apart_mm)
        self._known, self._known_mm = self._cache[even], measured_mm[even]
        self._known_places = NearestPoints(self._known_mm)
        self._measured_mm = measured_mm

    def _fill_in(self, kept: MapNetwork | None) -> tuple[Lattice, Array]:
        """Caches interpolated samples for the gaps, and gives the lattice and the features at its nodes."""
        gaps_mm = self._coverage.gaps_mm(self._measured_mm, self._wavelength_mm)
        lattice = Lattice.around(np.vstack([self._measured_mm, gaps_mm]), self._coverage.step_mm, 0)
        lattice = lattice.joined(kept.lattice) if kept else lattice
        # Nodes and gaps that lie together share most of the work.
        targets_mm = np.vstack([lattice.places_mm, gaps_mm])
        order = np.argsort(targets_mm[:, 0], kind="stable")
        channels = np.empty((len(lattice), self._front_end.mixing.shape[1]), np.complex64)
        for piece in np.split(order, range(GAPS_AT_ONCE, len(order), GAPS_AT_ONCE)):
            shapes, is_node = self._channel_at(targets_mm[piece]), piece < len(lattice)
            channels[piece[is_node]] = self._front_end.features(shapes[is_node])
            self._cache.append(shapes[~is_node])
        self._places_mm = np.vstack([self._measured_mm, targets_mm[order[order >= len(lattice)]]])
        return lattice, channels

    def _channel_at(self, places_mm: Array) -> Array:
        if not self._coverage.dense:
            return self._known[self._known_places.nearest(places_mm)[1]]
        known, wanted = self._known_mm / self._wavelength_mm, places_mm / self._wavelength_mm
        holes = not self._brief and self._recipe is not NOISY
        return interpolate(self._front_end, self._known, known, wanted, holes=holes, nugget=self._nugget)

    def _first_network(self, earlier: MapNetwork | None, kept: MapNetwork | None) -> MapNetwork:
        lattice, channels = self._fill_in(kept)
        filters = channels.copy()
        if kept:
            nodes = lattice.nearest(kept.lattice.places_mm)
            channels[nodes], filters[nodes] = kept.channels, kept.filters()
        network = MapNetwork(self._front_end, lattice, channels, self._recipe.pace)
        network.set_filters(filters)
        if earlier:
            network.head.set_weights(earlier.head.get_weights())
        return network

    @cached_property
    def _disturbances(self) -> Disturbances:
        antennas_mm = np.array(self._card.antenna_positions_mm)[self._card.antennas]
        places = self._known_mm / self._wavelength_mm
        return Disturbances(self._front_end, antennas_mm, self._known, places, self._card.seed)

    def _between(self, shapes: Array, places_mm: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """What lies between sparse samples is unknown, but resembles a mixture of them."""
        count = len(shapes)
        scattered_mm = places_mm + rng.normal(0, self._coverage.step_mm, places_mm.shape)
        near = self._known_places.nearest(scattered_mm)[1]
        share = rng.uniform(0, 0.5, (count, 1))
        amounts = np.sqrt([1 - share, share]) * np.exp(2j * np.pi * rng.random((2, count, 1)))
        own, other = amounts.astype(np.complex64)[..., None]
        return own * shapes + other * self._known[near], places_mm + share * (
            self._known_mm[near] - places_mm
        )

    def batch(self, indices: Array, rng: np.random.Generator) -> tuple[Array, ...]:
        shapes, places_mm, lattice = self._cache[indices], self._places_mm[indices], self.network.lattice
        if not self._coverage.dense:
            shapes, places_mm = self._between(shapes, places_mm, rng)
        if (some := rng.random(len(shapes)) < self._recipe.disturbed).any():
            shapes[some] = self._disturbances(shapes[some], places_mm[some] / self._wavelength_mm, rng)
        # The strongest node is not always the nearest.
        node = lattice.nearest(places_mm + rng.normal(0, 0.15 * lattice.step_mm, places_mm.shape))
        offset = places_mm / lattice.step_mm - lattice.nodes[node]
        inputs = as_pairs(self._front_end.features(drifted(shapes, rng)))
        return inputs, node.astype(np.int32), offset.astype(np.float32)

    def losses(self, *batch: Any) -> Any:
        return self.network.losses(*batch)

    def _errors_mm(self, shapes: Array, true_mm: Array) -> tuple[Array, Array]:
        inputs, size = as_pairs(self._front_end.features(shapes)), self.network.batch
        parts = [self.network.locate(inputs[start : start + size]) for start in range(0, len(inputs), size)]
        found_mm, evidence = map(np.vstack, zip(*parts, strict=True))
        return np.linalg.norm(found_mm - true_mm, axis=1), evidence

    def validation_error_mm(self) -> float:
        return float(np.nanmean(self._errors_mm(self._validation, self._validation_mm)[0]))

    def _confidence(self, centre_mm: float) -> Confidence:
        """From the validation samples: as they are, disturbed once and twice, and with new antenna phases."""
        rng = np.random.default_rng(self._card.seed)
        rows = np.resize(np.arange(len(self._validation)), 600 if self._brief else 2000)
        cases, true_mm = [self._validation[rows]], self._validation_mm[rows]
        for _ in range(2):
            cases.append(unit(self._disturbances(cases[-1], true_mm / self._wavelength_mm, rng)))
        phases = rng.normal(size=(*cases[0].shape[:2], 1)) * rng.uniform(0, 2, (len(rows), 1, 1))
        cases.append(cases[0] * np.exp(1j * phases).astype(np.complex64))
        errors_mm, evidence = self._errors_mm(np.concatenate(cases), np.tile(true_mm, (len(cases), 1)))
        tolerance_mm = tolerance_for(errors_mm[: len(rows)], self._wavelength_mm, centre_mm)
        return Confidence.fit(evidence, errors_mm, tolerance_mm)

    def _map_holes(self) -> None:
        """Kept unless validation finds it worse. A fit would not bear people as robust filters do."""
        if self._brief or self._card.robust or not self._coverage.dense:
            return

        def features_at(places_mm: Array) -> Array:
            pieces = np.split(places_mm, range(GAPS_AT_ONCE, len(places_mm), GAPS_AT_ONCE))
            return np.vstack([self._front_end.features(self._channel_at(piece)) for piece in pieces])

        network, without_mm = self.network, self.validation_error_mm()
        if self._kept:  # what looks like a hole among the new samples may be ground that it knows
            network.holes = self._kept.holes
        else:
            floor = network.lattice, self._measured_mm, self._wavelength_mm
            network.holes = HoleMap.over(*floor, features_at, len(self._front_end.groups))
        if self.validation_error_mm() > without_mm:
            network.holes = None

    def finish(self, centre_mm: float) -> dict[str, Array]:
        """The arrays to save. `centre_mm` is the error of guessing the centre."""
        self._map_holes()
        return self.network.arrays() | grouped("confidence", self._confidence(centre_mm).arrays())
