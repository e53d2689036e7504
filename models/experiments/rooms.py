"""The paper's Table I and Experiment I, on any datasets."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.reading.dataset import Dataset
from ...labelling.splits import random_split
from ..core.compatibility import Move, setup_misfit
from ..core.options import Options
from ..core.sample_pool import Progress, quietly
from ..evaluation.score import evaluate, score
from ..model import Model, load_model
from ..training.train import plan_training, recipe_of, train_to_file

GUESSES = 200_000


def model_for(data: Dataset, options: Options, folder: Path, progress: Progress) -> Model:
    """Named after its data and options, so that a repeated or interrupted experiment trains nothing twice."""
    card = plan_training([data], options)
    digest = hashlib.sha256(str(recipe_of(card, options)).encode()).hexdigest()
    path = folder / f"{card.kind}-{digest[:12]}.model"
    if not path.exists():
        train_to_file([data], path, options, progress=progress)
    return load_model(path)


def compare_rooms(
    datasets: Sequence[Dataset], options: Options, folder: Path, progress: Progress = quietly
) -> list[dict[str, Any]]:
    """Table I: a model for each dataset, scored on that dataset's test part."""
    for data in datasets:
        plan_training([data], options)
    results: list[dict[str, Any]] = []
    for number, data in enumerate(datasets, 1):
        evaluation = evaluate(model_for(data, options, folder, progress), data, progress=progress)
        results.append(evaluation.summary() | {"pictures": evaluation.draw(folder / f"room-{number}")})
    return results


def _guessing_mm(guesses_mm: Array, true_mm: Array) -> float:
    rng = np.random.default_rng(0)
    return float(
        np.linalg.norm(rng.choice(guesses_mm, GUESSES) - rng.choice(true_mm, GUESSES), axis=1).mean()
    )


def cross_rooms(
    trained_in: Dataset, tested_in: Dataset, options: Options, folder: Path, progress: Progress = quietly
) -> dict[str, Any]:
    """Experiment I: a model of one room, scored in another, with positions taken from the array."""
    from ..evaluation.figures import plot_cdf, plot_error_map

    if trained_in.uid == tested_in.uid:
        raise InputError(f"{tested_in.path}: the same dataset as {trained_in.path}; give two rooms")
    if problem := setup_misfit(plan_training([trained_in], options), tested_in.setup, anywhere=True):
        raise InputError(f"{tested_in.path}: not from the radio of {trained_in.path}, which has {problem}")
    if len(tested_in) < 3:
        raise InputError(f"{tested_in.path}: {len(tested_in)} samples are too few to test on; record more")
    model = model_for(trained_in, options, folder, progress)
    home = trained_in.select(sample_id=model.split_of(trained_in)["test"])
    away = tested_in.select(sample_id=random_split(tested_in, options.seed).test)
    # The model answers in its own room's coordinates. The array's frame carries the other room into them.
    into_home = Move.between(tested_in.antenna_positions_mm, trained_in.antenna_positions_mm)
    true_mm, estimates = into_home(away.positions_mm), model.estimate_dataset(away, progress, anywhere=True)
    placed = np.isfinite(estimates.xy_mm).all(axis=1)
    misses_mm = (estimates.xy_mm - true_mm)[placed]
    home_mm = np.linalg.norm(model.estimate_dataset(home, progress).xy_mm - home.positions_mm[:, :2], axis=1)
    errors_mm = {"own_room": home_mm[np.isfinite(home_mm)], "other_room": np.linalg.norm(misses_mm, axis=1)}
    pictures = [folder / "cross-room-cdf.png", folder / "cross-room-error-map.png"]
    plot_cdf({name.replace("_", " "): errors for name, errors in errors_mm.items()}, away.setup, pictures[0])
    plot_error_map(away.positions_mm[placed, :2], errors_mm["other_room"], away.setup, pictures[1])
    return {
        "model": model.path,
        "trained_in": trained_in.setup.name,
        "tested_in": tested_in.setup.name,
        "simulated": model.card.simulated or tested_in.setup.source == "simulated",
        **{name: score(errors, model.card.carrier_hz) for name, errors in errors_mm.items()},
        "mean_error_vector_mm": misses_mm.mean(axis=0).tolist(),
        "random_guess_mm": _guessing_mm(trained_in.positions_mm[:, :2], true_mm),
        "centre_guess_mm": _guessing_mm(trained_in.positions_mm[:, :2].mean(axis=0, keepdims=True), true_mm),
        "trusted_share": None if model.tolerance_mm is None else float(estimates.trusted.mean()),
        "pictures": pictures,
    }
