"""Scoring positions that some other program has estimated, beside the same simple methods as a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.npy_files import read_npy
from ...labelling.reading.dataset import Dataset
from ..core.compatibility import setup_misfit
from ..core.options import Options
from ..core.poses import in_order, varied_axes
from ..core.sample_pool import Pool, Progress, quietly
from ..training.train import describe_rig
from .score import Scores, baseline_errors, distance_note, errors_of, own_centre_errors

UNITS_MM = {"metres": 1000, "centimetres": 10}


def holds_estimates(path: Path) -> bool:
    """A model may have any name, so the file's first bytes decide."""
    if not path.is_file():
        return path.suffix.lower() == ".npy"
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def read_estimates(path: Path) -> Array:
    values = read_npy(path)
    if values.dtype.kind not in "fiu" or values.ndim != 2 or values.shape[1] not in (2, 3):
        raise InputError(
            f"{path}: holds {values.dtype} shaped {values.shape}; "
            "give real numbers shaped (samples, 2 or 3), in mm"
        )
    return np.array(values, float)


def _test_part(path: Path, found_mm: Array, data: Dataset, split: str | None) -> tuple[Array, Dataset]:
    """The estimates to score, and their samples."""
    if split and split not in data.splits:
        raise InputError(f"{data.path}: has too few places for a {split} split; leave --split out")
    chosen = np.isin(data.sample_id, data.splits[split].test) if split else np.ones(len(data), bool)
    if len(found_mm) not in (len(data), chosen.sum()):
        part = f", of which {chosen.sum():,} are the test part" if split else ""
        fix = "" if split else ", or name with --split the test part that they are for"
        raise InputError(
            f"{path}: holds {len(found_mm):,} positions, and {data.path} has {len(data):,} samples{part}. "
            f"Give one for each, in the reader's order{fix}"
        )
    return found_mm[chosen] if len(found_mm) == len(data) else found_mm, data.subset(chosen)


def evaluate_estimates(
    path: Path,
    data: Dataset,
    training: Sequence[Dataset] = (),
    split: str | None = None,
    progress: Progress = quietly,
) -> Scores:
    """The amplitude neighbour learns from `training`, or else from the training part of `split`."""
    found_mm, scored = _test_part(path, read_estimates(path), data, split)
    axes = in_order(["z"] * (found_mm.shape[1] > 2 and "z" in varied_axes(data.labels)))
    found_mm = found_mm[:, : len(axes)]
    notes, placed = list[str](), np.isfinite(found_mm).all(axis=1)
    if not placed.any():
        raise InputError(f"{path}: holds no finite position")
    if not placed.all():
        notes.append(f"{(~placed).sum():,} samples have no finite estimate, and are left out.")
    found_mm, scored = found_mm[placed], scored.subset(placed)
    errors_mm = {"estimates": errors_of(found_mm, scored, axes)}
    for unit, size_mm in UNITS_MM.items():
        if errors_of(size_mm * found_mm, scored, axes).mean() < errors_mm["estimates"].mean() / 2:
            raise InputError(f"{path}: these positions seem to be in {unit}; multiply them by {size_mm}")
    card = describe_rig(data, Options())
    card.axes, card.has_phase = axes, False  # only amplitudes are compared
    for other in training:
        if other.uid == data.uid:
            raise InputError(f"--training {other.path}: these are the scored samples; use --split")
        if problem := setup_misfit(card, other.setup):
            raise InputError(f"{other.path}: not from the rig of {data.path}, which has {problem}")
    if split and not training:
        training = [data.select(sample_id=data.splits[split].train)]
    if any(map(len, training)):
        known = Pool(training, progress)
        errors_mm |= baseline_errors(card, scored, known)
        notes.append(distance_note(known.poses_mm(axes), scored, axes))
    else:
        errors_mm["centre"] = own_centre_errors(scored, axes)
        notes.append("--training DIR or --split adds the amplitude neighbour.")
    notes.append("csirig cannot tell whether these samples were used to make the estimates.")
    selection = f"the test part of its {split} split" if split else "all samples"
    return Scores(scored, selection, errors_mm, notes, axes, found_mm)
