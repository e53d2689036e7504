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
from ..core.baselines import Baselines, amplitude_neighbour, amplitudes_of
from ..core.card import Card, ErrorComparison
from ..core.compatibility import check_setup_fits
from ..core.nearest_points import NearestPoints, thinned
from ..core.poses import Axes, axis_errors, headings_deg, linear, poses_of, require_labelled, varied_axes
from ..core.sample_pool import Pool, Progress, quietly, some_of
from ..model import Model
from .local_fit import refine
from .nearest_neighbour import nearest_neighbour

MOST_SEARCHED = 4000  # a neighbour search compares each with every training sample
METHODS = {
    "estimates": "These estimates",
    "network": "Model",
    "refined": "Model and local fit",
    "nearest_neighbour": "Correlation neighbour",
    "amplitude_neighbour": "Amplitude neighbour",
    "centre": "Guessing the centre",
}


def score(errors_mm: Array, carrier_hz: float) -> dict[str, float]:
    figures = {"mean": errors_mm.mean(), "median": np.median(errors_mm), "p95": np.percentile(errors_mm, 95)}
    units = {"mm": 1, "wavelengths": wavelength_mm(carrier_hz)}
    scaled = {
        f"{name}_{unit}": float(mm / size) for unit, size in units.items() for name, mm in figures.items()
    }
    return {"samples": len(errors_mm), **scaled}


@dataclass(frozen=True)
class Scores:
    """One method's errors, first in `errors_mm`, beside those of the others."""

    scored: Dataset
    selection: str  # which samples these are, in words
    errors_mm: dict[str, Array]  # by method
    notes: list[str]
    axes: Axes  # over which the errors are taken
    found_mm: Array  # the first method's poses

    @property
    def _own_mm(self) -> Array:
        return next(iter(self.errors_mm.values()))

    @property
    def near_chance(self) -> bool:
        own_mm, centre_mm = float(self._own_mm.mean()), float(self.errors_mm["centre"].mean())
        return ErrorComparison(samples=len(self.scored), model_mm=own_mm, centre_mm=centre_mm).near_chance

    def summary(self) -> dict[str, Any]:
        setup = self.scored.setup
        return {
            "dataset": setup.name,
            "source": setup.source,
            "simulated": setup.source == "simulated",
            "samples": len(self.scored),
            "selection": self.selection,
            **{method: score(errors, setup.carrier_hz) for method, errors in self.errors_mm.items()},
            "axes": self.axes,
            "axis_errors": axis_errors(self.found_mm, poses_of(self.scored.labels, self.axes), self.axes),
            "near_chance": self.near_chance,
            "notes": self.notes,
        }

    def draw(self, folder: Path) -> list[Path]:
        from .figures import plot_cdf, plot_error_map

        folder.mkdir(parents=True, exist_ok=True)
        cdf, error_map, setup = folder / "cdf.png", folder / "error-map.png", self.scored.setup
        plot_cdf({METHODS[method]: errors for method, errors in self.errors_mm.items()}, setup, cdf)
        angles_deg = headings_deg(self.scored.orientations) % 360 if "angle" in self.axes else None
        true_mm = self.scored.positions_mm[:, : linear(self.axes)]
        plot_error_map(true_mm, self._own_mm, setup, error_map, angles_deg)
        return [cdf, error_map]


@dataclass(frozen=True)
class Evaluation(Scores):
    model: Model
    trusted: Array

    def summary(self) -> dict[str, Any]:
        card, tolerance_mm, summary = self.model.card, self.model.tolerance_mm, super().summary()
        trusted_mm = self._own_mm[self.trusted]
        return {
            "model": self.model.path,
            "kind": card.kind,
            "method": card.method if card.kind == "default" else None,
            "split": card.split if self.model.split_of(self.scored) else None,
            **summary,
            "simulated": summary["simulated"] or card.simulated,
            "tolerance_mm": tolerance_mm,
            "trusted_share": None if tolerance_mm is None else float(self.trusted.mean()),
            "trusted_within_tolerance": float(np.mean(trusted_mm <= tolerance_mm))
            if len(trusted_mm)
            else None,
        }


def errors_of(found_mm: Array, data: Dataset, axes: Axes) -> Array:
    return np.linalg.norm(found_mm - poses_of(data.labels, axes), axis=1)


def own_centre_errors(data: Dataset, axes: Axes) -> Array:
    return errors_of(poses_of(data.labels, axes).mean(axis=0), data, axes)


def searched_part(scored: Dataset) -> Dataset:
    return scored.subset(some_of(np.arange(len(scored)), MOST_SEARCHED))


def baseline_errors(card: Card, scored: Dataset, known: Pool) -> dict[str, Array]:
    """Those of the two simple methods, when they learn from `known`."""
    some = Pool([searched_part(scored)])
    found_mm = amplitude_neighbour(card, amplitudes_of(card, some, some.rows), known, known.rows)
    return {
        "amplitude_neighbour": errors_of(found_mm, some.datasets[0], card.axes),
        "centre": errors_of(known.poses_mm(card.axes).mean(axis=0), scored, card.axes),
    }


def distance_note(known_mm: Array, scored: Dataset, axes: Axes) -> str:
    """An error means little without it."""
    places = NearestPoints(known_mm[thinned(known_mm, 0.01)])
    apart_mm = np.median(places.nearest(poses_of(searched_part(scored).labels, axes))[0])
    return f"The scored samples lie a median of {apart_mm:.1f} mm from the nearest training sample."


def _kept_baseline_errors(model: Model, scored: Dataset, notes: list[str]) -> dict[str, Array]:
    """From what the model's file keeps of its training samples."""
    axes = model.card.axes
    if not (kept := Baselines.load(model.saved)):
        notes.append("--training DIR adds the local fit and the nearest neighbours.")
        return {"centre": own_centre_errors(scored, axes)}
    if kept.is_whole:
        notes += [
            distance_note(kept.poses_mm, scored, axes),
            "--training DIR adds the local fit and the correlation neighbour.",
        ]
    else:
        notes.append(
            f"The amplitude neighbour searched {len(kept.poses_mm):,} of {kept.training_samples:,} training "
            "samples. --training DIR searches all, and adds the local fit and the correlation neighbour."
        )
    some = Pool([searched_part(scored)], gains=model.gains)
    found_mm = kept.neighbour_mm(amplitudes_of(model.card, some, some.rows))
    return {
        "amplitude_neighbour": errors_of(found_mm, some.datasets[0], axes),
        "centre": errors_of(kept.centre_mm, scored, axes),
    }


def training_pool(model: Model, datasets: Sequence[Dataset], progress: Progress = quietly) -> Pool:
    """What the model has learned from, of each dataset that it was trained on; the whole of any other."""
    parts: list[Dataset] = []
    for data in datasets:
        check_setup_fits(model.path, model.card, data.setup)
        require_labelled(data, model.card.axes)
        split = model.split_of(data)
        learned = ("train", "validation") if model.card.method == "fingerprints" else ("train",)
        parts.append(
            data.select(sample_id=np.concatenate([split[part] for part in learned])) if split else data
        )
        if not len(parts[-1]):
            raise InputError(f"{data.path}: holds no training samples to compare with")
    return Pool(parts, progress)


def _choose(
    model: Model, data: Dataset, everything: bool, progress: Progress
) -> tuple[Dataset, str, list[str]]:
    split, card, chosen, selection = model.split_of(data), model.card, data, "all samples"
    if split and not everything:
        held_out = f"{card.tile_mm:g} mm tiles" if card.tile_mm else card.held_out
        if len(split["test"]):
            chosen = data.subset(np.isin(data.sample_id, split["test"]))
            selection = f"the test part of the model's {card.split} split of {held_out}"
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
    """The local fit and the neighbours search `training`, or `data` if the model is from it."""
    check_setup_fits(model.path, model.card, data.setup)
    require_labelled(data, axes := model.card.axes)
    if not len(data):
        raise InputError(f"{data.path}: has no recorded samples yet")
    training = training or ([data] if model.split_of(data) else [])
    known = training_pool(model, training, progress) if training else None
    scored, selection, notes = _choose(model, data, everything, progress)
    if not len(scored):
        raise InputError(f"{data.path}: holds none of the model's test samples; --all scores the others")
    estimates = model.estimate_dataset(scored, progress)
    if not (placed := np.isfinite(estimates.poses_mm).all(axis=1)).any():
        raise InputError(f"{data.path}: every sample is empty or not finite")
    if not placed.all():
        notes.append(f"{(~placed).sum():,} samples that are empty or not finite are left out.")
    scored, found_mm = scored.subset(placed), estimates.poses_mm[placed]
    errors_mm = {"network": errors_of(found_mm, scored, axes)}
    if lacking := [axis for axis in varied_axes(data.labels) if axis not in axes]:
        notes.append(
            f"The samples also differ in {' and '.join(lacking)}, which this model does not estimate."
        )
    if known:
        some = searched_part(scored)
        errors_mm["refined"] = errors_of(
            refine(model.card, found_mm, Pool([scored], progress), known), scored, axes
        )
        errors_mm["nearest_neighbour"] = errors_of(
            nearest_neighbour(model.card, Pool([some]), known), some, axes
        )
        errors_mm |= baseline_errors(model.card, scored, known)
        notes.append(distance_note(known.poses_mm(axes), scored, axes))
        if any(each.uid == data.uid and not model.split_of(each) for each in training):
            notes.append("The neighbours search the scored samples themselves, so their errors mean nothing.")
    else:
        errors_mm |= _kept_baseline_errors(model, scored, notes)
    return Evaluation(scored, selection, errors_mm, notes, axes, found_mm, model, estimates.trusted[placed])
