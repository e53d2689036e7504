"""How well a model places a dataset's samples. Those that it has learned from are scored only on request."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.reading.dataset import Dataset
from ..core.compatibility import check_setup_fits
from ..core.sample_pool import Pool, Progress, quietly, some_of
from ..model import Model
from .local_fit import refine
from .nearest_neighbour import nearest_neighbour

MOST_SEARCHED = 4000  # the baseline compares each with every training sample
METHODS = {"network": "Network", "refined": "Network and local fit", "nearest_neighbour": "Nearest neighbour"}


def score(errors_mm: Array, carrier_hz: float) -> dict[str, float]:
    figures = {"mean": errors_mm.mean(), "median": np.median(errors_mm), "p95": np.percentile(errors_mm, 95)}
    units = {"mm": 1, "wavelengths": wavelength_mm(carrier_hz)}
    scaled = {
        f"{name}_{unit}": float(mm / size) for unit, size in units.items() for name, mm in figures.items()
    }
    return {"samples": len(errors_mm), **scaled}


@dataclass(frozen=True)
class Evaluation:
    model: Model
    scored: Dataset
    selection: str  # which samples these are, in words
    errors_mm: dict[str, Array]  # by method
    trusted_share: float | None
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        card, setup = self.model.card, self.scored.setup
        return {
            "model": self.model.path,
            "kind": card.kind,
            "dataset": setup.name,
            "source": setup.source,
            "simulated": setup.source == "simulated" or card.simulated,
            "split": card.split if self.model.split_of(self.scored) else None,
            "samples": len(self.scored),
            "selection": self.selection,
            **{method: score(errors, setup.carrier_hz) for method, errors in self.errors_mm.items()},
            "trusted_share": self.trusted_share,
            "tolerance_mm": self.model.tolerance_mm,
            "notes": self.notes,
        }

    def draw(self, folder: Path) -> list[Path]:
        from .figures import plot_cdf, plot_error_map

        folder.mkdir(parents=True, exist_ok=True)
        cdf, error_map, setup = folder / "cdf.png", folder / "error-map.png", self.scored.setup
        plot_cdf({METHODS[method]: errors for method, errors in self.errors_mm.items()}, setup, cdf)
        plot_error_map(self.scored.positions_mm[:, :2], self.errors_mm["network"], setup, error_map)
        return [cdf, error_map]


def training_pool(model: Model, datasets: Sequence[Dataset], progress: Progress = quietly) -> Pool:
    """The training part of each dataset that the model was trained on, and the whole of any other."""
    parts: list[Dataset] = []
    for data in datasets:
        check_setup_fits(model.path, model.card, data.setup)
        split = model.split_of(data)
        parts.append(data.subset(np.isin(data.sample_id, split["train"])) if split else data)
        if not len(parts[-1]):
            raise InputError(f"{data.path}: holds no training samples to compare with")
    return Pool(parts, progress)


def _choose(
    model: Model, data: Dataset, everything: bool, progress: Progress
) -> tuple[Dataset, str, list[str]]:
    split, card, chosen, selection = model.split_of(data), model.card, data, "all samples"
    if split and not everything:
        tiles = f" of {card.tile_mm:g} mm tiles" if card.tile_mm else ""
        if len(split["test"]):
            chosen = data.subset(np.isin(data.sample_id, split["test"]))
            selection = f"the test part of the model's {card.split} split{tiles}"
    if "seen" not in model.saved.arrays:
        return chosen, selection, ["This file does not say what it was trained on, so these may include it."]
    seen = np.isin(Pool([chosen], progress).digests(np.arange(len(chosen))), model.saved.arrays["seen"])
    if not seen.any():
        return chosen, selection, []
    if everything:
        return (
            chosen,
            selection,
            [f"{seen.sum():,} of these were used in training, so the errors are too low."],
        )
    if seen.all():
        raise InputError(
            f"{data.path}: {model.path} was trained on all of these samples; --all scores them anyway"
        )
    return (
        chosen.subset(~seen),
        selection,
        [f"{seen.sum():,} samples that were used in training are left out."],
    )


def evaluate(
    model: Model,
    data: Dataset,
    training: Sequence[Dataset] = (),
    *,
    everything: bool = False,
    progress: Progress = quietly,
) -> Evaluation:
    """The local fit and the baseline need training samples: `training`, or `data` if the model is from it."""
    check_setup_fits(model.path, model.card, data.setup)
    if not len(data):
        raise InputError(f"{data.path}: has no accepted samples yet")
    training = training or ([data] if model.split_of(data) else [])
    known = training_pool(model, training, progress) if training else None
    scored, selection, notes = _choose(model, data, everything, progress)
    if not len(scored):
        raise InputError(f"{data.path}: holds none of the model's test samples; --all scores the others")
    estimates = model.estimate_dataset(scored, progress)
    if not (placed := np.isfinite(estimates.xy_mm).all(axis=1)).any():
        raise InputError(f"{data.path}: every sample is empty or not finite")
    if not placed.all():
        notes.append(f"{(~placed).sum():,} samples that are empty or not finite are left out.")
    scored, found_mm = scored.subset(placed), estimates.xy_mm[placed]
    true_mm = scored.positions_mm[:, :2]
    misses_mm = {"network": found_mm - true_mm}
    if known:
        misses_mm["refined"] = refine(model.card, found_mm, Pool([scored], progress), known) - true_mm
        rows = some_of(np.arange(len(scored)), MOST_SEARCHED)
        misses_mm["nearest_neighbour"] = (
            nearest_neighbour(model.card, Pool([scored.subset(rows)]), known) - true_mm[rows]
        )
        if any(each.uid == data.uid and not model.split_of(each) for each in training):
            notes.append("The baseline searches the scored samples themselves, so its error means nothing.")
    else:
        notes.append("--training DIR adds the local fit and the nearest-neighbour baseline.")
    errors_mm = {method: np.linalg.norm(miss, axis=1) for method, miss in misses_mm.items()}
    trusted = None if model.tolerance_mm is None else float(estimates.trusted.mean())
    return Evaluation(model, scored, selection, errors_mm, trusted, notes)
