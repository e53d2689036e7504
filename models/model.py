"""A trained model, ready to place samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..labelling.reading.dataset import Dataset
from .core.card import Saved
from .core.compatibility import check_setup_fits
from .core.confidence import TRUSTED, Confidence
from .core.model_file import damaged, read_model
from .core.poses import FLOOR, Axes, columns_of, width
from .core.protocols import Network
from .core.sample_pool import Pool, Progress, quietly


@dataclass(frozen=True)
class Estimates:
    poses_mm: Array  # as core/poses.py defines them; NaN for a sample that is empty or not finite
    confidence: Array  # the chance of being within the model's `tolerance_mm`; NaN from the paper's CNN
    axes: Axes

    @property
    def xy_mm(self) -> Array:
        return self.poses_mm[:, :2]

    @property
    def z_mm(self) -> Array:
        """NaN unless the model estimates it."""
        return self._column("z")

    @property
    def angle_deg(self) -> Array:
        """Where the user points, from the room's x towards its y, 0 to 360. NaN unless it is estimated."""
        return self._column("angle")

    def _column(self, axis: str) -> Array:
        if axis not in self.axes:
            return np.full(len(self.poses_mm), np.nan)
        return columns_of(self.poses_mm, self.axes, [axis])[:, 0]

    @property
    def trusted(self) -> Array:
        return self.confidence >= TRUSTED


class Model:
    def __init__(self, saved: Saved, path: Path) -> None:
        self.saved, self.card, self.path = saved, saved.card, path
        self._confidence = Confidence.load(arrays) if (arrays := saved.group("confidence")) else None
        self.gains = saved.arrays.get("gains")  # of each antenna, if it was carried over a restart
        self.tolerance_mm = self._confidence.tolerance_mm if self._confidence else None

    @cached_property
    def network(self) -> Network:
        """Built at first use, which imports TensorFlow."""
        from .fingerprints.network import FingerprintNetwork
        from .map_cnn.network import MapNetwork
        from .paper_cnn import PaperNetwork

        default = MapNetwork if self.card.method == "map" else FingerprintNetwork
        try:
            return (PaperNetwork if self.card.kind == "paper" else default).load(self.saved)
        except (KeyError, ValueError, TypeError, IndexError) as error:
            raise damaged(self.path) from error

    def split_of(self, data: Dataset) -> dict[str, Array]:
        """The ids of `train`, `validation` and `test`; empty unless the model was trained on this dataset."""
        return self.saved.group(f"split/{data.uid}")

    def require(self, axes: Sequence[str]) -> None:
        if lacking := [axis for axis in axes if axis not in self.card.axes]:
            raise InputError(
                f"{self.path}: this model estimates {', '.join(self.card.axes)}, not {', '.join(lacking)}. "
                "Train one on samples in which that varies"
            )

    def predict(self, csi: Array, axes: Sequence[str] = FLOOR) -> Array:
        """(samples, axes) in mm and degrees, from complex (samples, antennas, subcarriers)."""
        self.require(axes)
        return columns_of(self.estimate(csi).poses_mm, self.card.axes, axes)

    def estimate(self, csi: Array) -> Estimates:
        if csi.shape[1:] != self.card.shape:
            wanted = "(samples, {}, {})".format(*self.card.shape)
            raise InputError(f"{self.path}: this model takes CSI shaped {wanted}, not {csi.shape}")
        size = self.network.batch
        return self._joined([self._estimate(csi[start : start + size]) for start in range(0, len(csi), size)])

    def estimate_dataset(
        self, data: Dataset, progress: Progress = quietly, *, anywhere: bool = False
    ) -> Estimates:
        """Every sample, in the reader's order. With `anywhere`, the array may have moved since training."""
        check_setup_fits(self.path, self.card, data.setup, anywhere=anywhere)
        pool = Pool([data], progress)
        piece = min(self.network.batch, 2 * pool.piece)
        parts = pool.stream("Predicting", pool.rows, lambda rows: self._estimate(pool.csi(rows)), piece)
        return self._joined([part for _, part in parts])

    def _estimate(self, csi: Array) -> Estimates:
        csi = np.asarray(csi, np.complex64)
        if self.gains is not None:
            with np.errstate(invalid="ignore"):
                csi = csi * self.gains[:, None]
        poses_mm, evidence = self.network.locate(self.network.prepare(self.card.chosen(csi)))
        if self._confidence is None:
            return Estimates(poses_mm, np.full(len(poses_mm), np.nan), self.card.axes)
        believed = np.isfinite(poses_mm[:, 0]) & (not self.card.near_chance)
        return Estimates(poses_mm, np.where(believed, self._confidence(evidence), 0), self.card.axes)

    def _joined(self, parts: list[Estimates]) -> Estimates:
        poses_mm = np.vstack([np.empty((0, width(self.card.axes))), *(part.poses_mm for part in parts)])
        confidence = np.concatenate([np.empty(0), *(part.confidence for part in parts)])
        return Estimates(poses_mm, confidence, self.card.axes)


def load_model(path: str | PathLike[str]) -> Model:
    """A file from `csirig train`, or one of the paper's authors' .h5 files."""
    path = Path(path).expanduser()
    return Model(read_model(path), path)
