"""From datasets to a model. The command, the experiments and live validation all come through here."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.reading.dataset import Dataset
from ...labelling.splits import TEST, TRAIN, VALIDATION, blocked_parts, random_parts
from ..core.card import Card, Kind, Saved, TrainingData
from ..core.compatibility import setup_misfit
from ..core.index_ranges import parse_subset
from ..core.model_file import read_model, write_model
from ..core.options import Options
from ..core.sample_pool import Pool, Progress, quietly
from .checkpoints import Checkpoint

LEAST_SAMPLES = 50
PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}


def describe_rig(data: Dataset, options: Options, kind: Kind = "default") -> Card:
    antennas, subcarriers = data.csi.shape[1:]
    return Card(
        kind=kind,
        carrier_hz=data.setup.carrier_hz,
        shape=(antennas, subcarriers),
        antennas=parse_subset(options.antennas, antennas, "--antennas"),
        subcarriers=parse_subset(options.subcarriers, subcarriers, "--subcarriers"),
        antenna_positions_mm=data.antenna_positions_mm.tolist(),
        frequencies_hz=data.frequencies_hz.mean(axis=0).tolist(),
    )


def plan_training(datasets: Sequence[Dataset], options: Options, parent: Saved | None = None) -> Card:
    """The card of the model to be. Refuses what cannot be trained, before anything slow is done."""
    kind = options.kind or (parent.card.kind if parent else "default")
    if parent and parent.card.kind != kind:
        raise InputError(f"--from: that model is of the kind {parent.card.kind!r}; leave --model out")
    if options.robust and kind == "paper":
        raise InputError("--robust is for the default model; the paper's CNN is trained only as in the paper")
    if (count := sum(map(len, datasets))) < LEAST_SAMPLES:
        names = ", ".join(str(data.path) for data in datasets)
        raise InputError(
            f"{names}: {count} samples, and training needs at least {LEAST_SAMPLES}; record more"
        )
    card = describe_rig(datasets[0], options, kind)
    for index, data in enumerate(datasets):
        if any(data.uid == other.uid for other in datasets[:index]):
            raise InputError(f"{data.path}: this dataset is given twice; give it once")
        if problem := setup_misfit(card, data.setup):
            raise InputError(f"{data.path}: not from the rig of {datasets[0].path}, which has {problem}")
        card.datasets.append(
            TrainingData(
                name=data.setup.name,
                uid=data.uid,
                identity=data.identity,
                source=data.setup.source,
                samples=len(data),
            )
        )
    card.robust, card.tile_mm, card.seed = options.robust, options.tile_mm, options.seed
    card.csirig_version = version("csirig")
    return card


def _parts(card: Card, pool: Pool) -> Array:
    if card.tile_mm is None:
        return random_parts(len(pool.rows), card.seed)
    return blocked_parts(pool.xy_mm, card.tile_mm, card.seed)


def recipe_of(card: Card, options: Options, parent: Saved | None = None) -> dict[str, str]:
    """All that decides what a training gives, by names to show."""
    weights = b"".join(values.tobytes() for values in parent.group("weights").values()) if parent else b""
    return {
        "samples": str([(data.uid, data.identity) for data in card.datasets]),
        "starting model": hashlib.sha256(weights).hexdigest(),
        "version of csirig": card.csirig_version,
        **{name: str(value) for name, value in (vars(options) | {"kind": card.kind}).items()},
    }


def summarise_training(saved: Saved, path: Path) -> dict[str, Any]:
    card = saved.card
    counts = {
        part: sum(len(saved.arrays[f"split/{data.uid}/{part}"]) for data in card.datasets) for part in PARTS
    }
    shown = {"kind", "robust", "datasets", "tile_mm", "seed", "steps", "validation_error_mm"}
    return {
        "model": path,
        "simulated": card.simulated,
        "split": card.split,
        **card.model_dump(include=shown),
        **counts,
    }


def train(
    datasets: Sequence[Dataset],
    options: Options,
    *,
    parent: Saved | None = None,
    parts: Array | None = None,
    checkpoint_path: Path | None = None,
    progress: Progress = quietly,
) -> Saved:
    """`parts` gives each sample's part, in place of the split that `options` names."""
    card, pool = plan_training(datasets, options, parent), Pool(datasets, progress)
    parts = _parts(card, pool) if parts is None else parts
    checkpoint = checkpoint_path and Checkpoint(checkpoint_path, recipe_of(card, options, parent))
    if checkpoint:
        checkpoint.read()  # one that does not fit is refused before the slow part
    seen = pool.digests(pool.rows[parts != TEST])
    if parent and "seen" in parent.arrays:
        seen = np.concatenate([seen, parent.arrays["seen"]])

    from ..core.backend import keras, strategy
    from ..map_cnn.trainer import MapTrainer
    from ..paper_cnn import PaperCourse
    from .loop import Fitting

    with strategy().scope():
        keras.utils.set_random_seed(options.seed)
        rows = pool.rows[parts == TRAIN], pool.rows[parts == VALIDATION]
        course = (PaperCourse if card.kind == "paper" else MapTrainer)(card, pool, *rows, parent, options)
    standing = Fitting(course, options.seed, options.minutes and 60 * options.minutes, checkpoint).run(
        progress
    )
    card.steps, card.validation_error_mm = standing.step, standing.error_mm
    split = {
        f"split/{data.uid}/{name}": pool.sample_id[(pool.source == index) & (parts == part)]
        for index, data in enumerate(datasets)
        for name, part in PARTS.items()
    }
    return Saved(card, course.finish() | split | {"seen": np.unique(seen)})


def train_to_file(
    datasets: Sequence[Dataset],
    out: Path,
    options: Options,
    parent: Path | None = None,
    progress: Progress = quietly,
) -> Saved:
    """Until it is done, a checkpoint lies beside `out`, and the same call goes on from it."""
    if out.exists():
        try:
            replaceable = bool(read_model(out).card.datasets)
        except InputError:
            replaceable = False
        if not replaceable:
            raise InputError(f"{out}: exists, and is not a model from `csirig train`; give --out a new name")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"{out.parent}: cannot be written to; give --out another place")
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    start = read_model(parent) if parent else None
    saved = train(datasets, options, parent=start, checkpoint_path=checkpoint, progress=progress)
    write_model(out, saved)
    checkpoint.unlink(missing_ok=True)
    return saved
