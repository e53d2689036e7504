"""A dataset's estimated positions, written as .npy files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.files import write_whole
from ...labelling.reading.dataset import Dataset
from ..core.poses import FLOOR, Axes, columns_of
from ..core.sample_pool import Pool, Progress, quietly
from ..model import Model
from .local_fit import refine
from .score import training_pool


def _write(path: Path, values: Array) -> None:
    content = io.BytesIO()
    np.save(content, values)
    write_whole(path, content.getvalue())


def predict_to_file(
    model: Model,
    data: Dataset,
    out: Path,
    training: Sequence[Dataset] = (),
    confidence_out: Path | None = None,
    progress: Progress = quietly,
    axes: Axes = FLOOR,
) -> dict[str, Any]:
    """(samples, axes) in mm and degrees, in the reader's order. `training` adds the local fit."""
    model.require(axes)
    if confidence_out and model.tolerance_mm is None:
        raise InputError(f"{model.path}: the paper's CNN gives no confidence; leave --confidence out")
    if confidence_out and confidence_out.resolve() == out.resolve():
        raise InputError(f"{out}: give --out and --confidence different files")
    for path in filter(None, (out, confidence_out)):
        if path.is_dir() or (path.exists() and path.suffix.lower() != ".npy"):
            raise InputError(f"{path}: exists, and is not an .npy file; give another name")
        path.parent.mkdir(parents=True, exist_ok=True)
    known = training_pool(model, training, progress) if training else None
    estimates = model.estimate_dataset(data, progress)
    poses_mm = (
        refine(model.card, estimates.poses_mm, Pool([data], progress), known) if known else estimates.poses_mm
    )
    _write(out, columns_of(poses_mm, model.card.axes, axes))
    if confidence_out:
        _write(confidence_out, estimates.confidence)
    return {
        "out": out,
        "samples": len(data),
        "axes": axes,
        "further_axes": [axis for axis in model.card.axes if axis not in axes],
        "source": data.setup.source,
        "refined": int((np.abs(poses_mm - estimates.poses_mm) > 0).any(axis=1).sum()) if known else None,
        "untrusted": None if model.tolerance_mm is None else int((~estimates.trusted).sum()),
    }
