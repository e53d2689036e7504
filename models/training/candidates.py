"""Training the methods that suit a radio, and keeping the one with the least validation error.

The map CNN wins where an array has sampled the floor finely, as it places samples between the training
samples. Fingerprints win along paths, on coarse grids and with small radios, and they alone estimate the
angle.
"""

from dataclasses import dataclass

from ...common.arrays import Array
from ...labelling.radio_traits import RadioTraits
from ...labelling.splits import TRAIN, VALIDATION, Draw
from ..core.backend import keras, strategy
from ..core.baselines import Baselines, amplitude_neighbour, amplitudes_of, mean_error_mm
from ..core.card import Card, ErrorComparison, Saved
from ..core.nearest_points import NearestPoints
from ..core.options import Options
from ..core.sample_pool import Pool, some_of
from ..fingerprints.selection import select_fingerprints
from ..map_cnn.trainer import MapTrainer
from ..paper_cnn import PaperTrainer
from .checkpoints import Checkpoint
from .loop import TrainingLoop

MOST_VALIDATED = 2000
MOST_MAP_GROUPS = 8
MAP_NAME, PAPER_NAME = "map CNN", "the paper's CNN"


@dataclass(frozen=True)
class Training:
    card: Card
    pool: Pool
    draw: Draw
    parent: Saved | None
    options: Options
    checkpoint: Checkpoint | None

    def best(self) -> Saved:
        train, validation = (self.pool.rows[self.draw.parts == part] for part in (TRAIN, VALIDATION))
        validation = some_of(validation, MOST_VALIDATED)
        baselines, tried = Baselines.of(self.card, self.pool, train), list[Saved]()
        if self.card.kind == "paper" or ("angle" not in self.card.axes and _suits_a_map(self.card.radio())):
            tried.append(self._cnn(train, validation, baselines))
        if not tried or not (
            self.card.kind == "paper" or self._beats_any_neighbour(tried[0], train, validation)
        ):
            tried.append(self._fingerprints())
        best = min(tried, key=lambda each: each.card.validation_error_mm or 0)
        if best.card.method == "fingerprints":  # which have learned from the validation samples too
            baselines = Baselines.of(self.card, self.pool, self.pool.rows[self.draw.parts <= VALIDATION])
        candidates_mm = {name: mm for each in tried for name, mm in each.card.candidates_mm.items()}
        return Saved(
            best.card.model_copy(update={"candidates_mm": candidates_mm}), best.arrays | baselines.arrays()
        )

    def _parent(self, method: str) -> Saved | None:
        return self.parent if self.parent and self.parent.card.method == method else None

    def _result(self, arrays: dict[str, Array], validation: ErrorComparison, **facts: object) -> Saved:
        facts |= {"validation": validation, "validation_error_mm": validation.model_mm}
        return Saved(self.card.model_copy(update=facts), arrays)

    def _cnn(self, train: Array, validation: Array, baselines: Baselines) -> Saved:
        card, pool, options = self.card, self.pool, self.options
        kind, name = (PaperTrainer, PAPER_NAME) if card.kind == "paper" else (MapTrainer, MAP_NAME)
        with strategy().scope():
            keras.utils.set_random_seed(options.seed)
            trainer = kind(card, pool, train, validation, self._parent("map"), options)
        limit_s = options.minutes and 60 * options.minutes
        state = TrainingLoop(trainer, options.seed, limit_s, self.checkpoint).run(pool.progress)
        true_mm = pool.poses_mm(card.axes)[validation]
        arrays = trainer.finish(mean_error_mm(baselines.centre_mm, true_mm))
        error_mm, wanted = trainer.validation_error_mm(), amplitudes_of(card, pool, validation)
        nearest_mm = (
            baselines.neighbour_mm(wanted)
            if baselines.is_whole
            else amplitude_neighbour(card, wanted, pool, train)
        )
        compared = baselines.beside(error_mm, nearest_mm, true_mm)
        return self._result(arrays, compared, steps=state.step, winner=name, candidates_mm={name: error_mm})

    def _beats_any_neighbour(self, cnn: Saved, train: Array, validation: Array) -> bool:
        """Whether it is nearer the truth than the nearest training sample is. No search can be."""
        poses_mm = self.pool.poses_mm(self.card.axes)
        apart_mm = NearestPoints(poses_mm[train]).nearest(poses_mm[validation])[0]
        return not cnn.card.near_chance and (cnn.card.validation_error_mm or 0) < apart_mm.mean()

    def _fingerprints(self) -> Saved:
        rows = self.pool.rows[self.draw.parts <= VALIDATION]
        found = select_fingerprints(
            self.card, self.pool, rows, self.draw.groups, self._parent("fingerprints")
        )
        return self._result(
            found.arrays,
            found.validation,
            method="fingerprints",
            winner=found.name,
            candidates_mm=found.candidates_mm,
        )


def _suits_a_map(radio: RadioTraits) -> bool:
    """Its filters match phases, within clock groups that are few and have more than one value each."""
    groups = len(radio.clock_groups)
    has_arrays = groups <= min(MOST_MAP_GROUPS, radio.antennas / 2)
    return radio.has_phase and (has_arrays or (groups == 1 and len(radio.frequencies_hz) > 2))
