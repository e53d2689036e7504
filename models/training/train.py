"""From datasets to a model. The command, the experiments and live validation all come through here."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.number_lists import parse_numbers
from ...labelling.radio_traits import ClockGroups
from ...labelling.reading.dataset import Dataset
from ...labelling.splits import TEST, TRAIN, VALIDATION, Draw, Splitter
from ..core.baselines import Baselines, amplitudes_of, mean_error_mm
from ..core.card import VERSION, Card, ErrorComparison, Kind, Saved, TrainingData
from ..core.compatibility import check_setup_fits, known_antennas_mm, setup_misfit
from ..core.installed import require_tensorflow
from ..core.model_file import read_model, write_model
from ..core.options import Options
from ..core.poses import Axes, in_order, parse_axes, require_labelled, varied_axes
from ..core.sample_pool import Pool, Progress, quietly, some_of
from ..core.vectors import is_usable
from ..model import Model
from .carry_over import LEAST_CARRYING, carry_over
from .checkpoints import Checkpoint

LEAST_SAMPLES = 50
PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}


def _subset(text: str | None, count: int, option: str) -> list[int]:
    if not (chosen := list(range(count)) if text is None else sorted(parse_numbers(option, text, count))):
        raise InputError(f"{option}: is empty; write it like 0-7,16,24")
    return chosen


def _shared_clocks(datasets: Sequence[Dataset]) -> ClockGroups:
    """Antennas share a clock if they do in every dataset. Empty if all do."""
    groups = datasets[0].setup.radio().clock_groups
    for data in datasets[1:]:
        shared = (set(own) & set(other) for own in groups for other in data.setup.radio().clock_groups)
        groups = tuple(tuple(sorted(group)) for group in shared if group)
    return groups if len(groups) > 1 else ()


def describe_rig(data: Dataset, options: Options, kind: Kind = "default") -> Card:
    antennas, subcarriers = data.csi.shape[1:]
    return Card(
        kind=kind,
        carrier_hz=data.setup.carrier_hz,
        shape=(antennas, subcarriers),
        antennas=_subset(options.antennas, antennas, "--antennas"),
        subcarriers=_subset(options.subcarriers, subcarriers, "--subcarriers"),
        antenna_positions_mm=known_antennas_mm(data.setup).tolist(),
        frequencies_hz=data.frequencies_hz.mean(axis=0).tolist(),
    )


def plan_training(datasets: Sequence[Dataset], options: Options, parent: Saved | None = None) -> Card:
    """The card of the model to be. Refuses what cannot be trained, before anything slow is done."""
    require_tensorflow()
    kind = options.kind or (parent.card.kind if parent else "default")
    if parent and parent.card.kind != kind:
        raise InputError(f"--from: that model is of the kind {parent.card.kind!r}; leave --model out")
    if options.robust and kind == "paper":
        raise InputError("--robust is for the default model; the paper's CNN is trained only as in the paper")
    least = LEAST_CARRYING if parent and kind == "default" else LEAST_SAMPLES
    if (count := sum(map(len, datasets))) < least:
        raise InputError(
            f"{_names(datasets)}: {count} samples, and training needs at least {least}; record more"
        )
    card = describe_rig(datasets[0], options, kind)
    card.has_phase = all(data.setup.has_phase for data in datasets)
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
    card.clock_groups, card.axes = _shared_clocks(datasets), _axes(datasets, options, parent)
    card.robust, card.tile_mm, card.seed = options.robust, options.tile_mm, options.seed
    card.csirig_version = version("csirig")
    return card


def _axes(datasets: Sequence[Dataset], options: Options, parent: Saved | None) -> Axes:
    if options.axes is None:
        varied = [axis for data in datasets for axis in varied_axes(data.labels)]
        axes = in_order([*varied, *(parent.card.axes if parent else ())])
    else:
        axes = in_order(parse_axes(options.axes))
    for data in datasets:
        require_labelled(data, axes)
    return axes


def _names(datasets: Sequence[Dataset]) -> str:
    return ", ".join(str(data.path) for data in datasets)


def _draw(card: Card, datasets: Sequence[Dataset]) -> Draw:
    splitter = Splitter.of(datasets)
    draw = splitter.random(card.seed) if card.tile_mm is None else splitter.blocked(card.tile_mm, card.seed)
    if VALIDATION not in draw.parts:
        raise InputError(
            f"{_names(datasets)}: the samples are from fewer than 3 {draw.held_out}, "
            "so none can be held out to test a model; record more"
        )
    return draw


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
    shown = {"kind", "method", "robust", "datasets", "tile_mm", "held_out", "seed", "steps", "carried_over"}
    shown |= {"axes", "validation_error_mm", "winner", "candidates_mm"}
    return {
        "model": path,
        "simulated": card.simulated,
        "split": card.split,
        **card.model_dump(include=shown),
        **counts,
        "comparison": card.validation and card.validation.model_dump(),
        "near_chance": card.near_chance,
        "tolerance_mm": Model(saved, path).tolerance_mm,
    }


def train(
    datasets: Sequence[Dataset],
    options: Options,
    *,
    parent: Saved | None = None,
    draw: Draw | None = None,
    checkpoint_path: Path | None = None,
    progress: Progress = quietly,
) -> Saved:
    """`draw` stands in for the split that `options` names."""
    card, pool = plan_training(datasets, options, parent), Pool(datasets, progress)
    if parent and len(pool.rows) < LEAST_SAMPLES:
        return _only_carried_over(card, pool, Model(parent, Path("--from")))
    draw = draw or _draw(card, datasets)
    card.held_out, taught = draw.held_out, pool.rows[draw.parts <= VALIDATION]
    if is_usable(card.chosen(pool.csi(some_of(taught, 64)))).mean() < 0.5:
        raise InputError(
            f"{_names(datasets)}: most samples are empty or not finite, so nothing can be learned"
        )
    checkpoint = checkpoint_path and Checkpoint(checkpoint_path, recipe_of(card, options, parent))
    if checkpoint:
        checkpoint.read()  # one that does not fit is refused before the slow part
    records = _records(pool, draw.parts, parent)

    from ..core.backend import strategy
    from .candidates import Training

    strategy()  # several hosts must meet before TensorFlow does anything else
    if parent and parent.card.takes_the_same(card) and not setup_misfit(parent.card, datasets[0].setup):
        carried = carry_over(Model(parent, Path("--from")), pool, pool.rows[draw.parts == TRAIN])
        if carried and carried.holds and carried.gains is not None:
            pool, records = Pool(datasets, progress, carried.gains), records | {"gains": carried.gains}
    with threadpool_limits(1, "blas"):  # the matrices are small, and waiting threads spin
        best = Training(card, pool, draw, parent, options, checkpoint).best()
    return Saved(best.card, best.arrays | records)


def _records(pool: Pool, parts: Array, parent: Saved | None) -> dict[str, Array]:
    """The split, and the digests of all that this model and its parents have learned from."""
    seen = pool.digests(pool.rows[parts <= VALIDATION])
    if parent and "seen" in parent.arrays:
        seen = np.concatenate([seen, parent.arrays["seen"]])
    split = {
        f"split/{data.uid}/{name}": pool.sample_id[(pool.source == index) & (parts == part)]
        for index, data in enumerate(pool.datasets)
        for name, part in PARTS.items()
    }
    return split | {"seen": np.unique(seen)}


def _only_carried_over(card: Card, pool: Pool, parent: Model) -> Saved:
    """Too few samples to learn the room from can still give the gains of a restarted radio."""
    check_setup_fits(parent.path, parent.card, pool.datasets[0].setup)
    names, carried = _names(pool.datasets), carry_over(parent, pool, pool.rows)
    if not carried:
        raise InputError(
            f"{names}: fewer than {LEAST_CARRYING} of these samples lie on ground that the model knows; "
            "record some where it was trained"
        )
    true_mm = pool.poses_mm(parent.card.axes)[carried.rows]
    error_mm = mean_error_mm(carried.found_mm, true_mm)
    if not carried.holds:
        raise InputError(
            f"{names}: the model misses these samples by {error_mm:.0f} mm even with new antenna gains, "
            f"so more than the radio has changed. Record at least {LEAST_SAMPLES} samples, and train on those"
        )
    if baselines := Baselines.load(parent.saved):
        wanted = amplitudes_of(parent.card, Pool(pool.datasets, gains=carried.gains), carried.rows)
        compared = baselines.beside(error_mm, baselines.neighbour_mm(wanted), true_mm)
    else:
        centre_mm = mean_error_mm(true_mm.mean(axis=0), true_mm)
        compared = ErrorComparison(samples=len(true_mm), model_mm=error_mm, centre_mm=centre_mm)
    known = {data.uid for data in card.datasets}
    update = {
        "version": VERSION,
        "datasets": [*(data for data in parent.card.datasets if data.uid not in known), *card.datasets],
        "carried_over": compared,
        "csirig_version": card.csirig_version,
    }
    arrays = parent.saved.arrays | _records(pool, np.full(len(pool.rows), TRAIN), parent.saved)
    gains = {} if carried.gains is None else {"gains": carried.gains}
    return Saved(parent.card.model_copy(update=update), arrays | gains)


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
