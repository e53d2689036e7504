"""A trained model, ready to place samples."""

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
from .core.protocols import Network
from .core.sample_pool import Pool, Progress, quietly


@dataclass(frozen=True)
class Estimates:
    xy_mm: Array  # (samples, 2); NaN for a sample that is empty or not finite
    confidence: Array  # the chance of being within the model's `tolerance_mm`; NaN from the paper's CNN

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

    def predict(self, csi: Array) -> Array:
        """Positions (samples, 2) in mm, from complex (samples, antennas, subcarriers)."""
        return self.estimate(csi).xy_mm

    def estimate(self, csi: Array) -> Estimates:
        if csi.shape[1:] != self.card.shape:
            wanted = "(samples, {}, {})".format(*self.card.shape)
            raise InputError(f"{self.path}: this model takes CSI shaped {wanted}, not {csi.shape}")
        size = self.network.batch
        return _joined([self._estimate(csi[start : start + size]) for start in range(0, len(csi), size)])

    def estimate_dataset(
        self, data: Dataset, progress: Progress = quietly, *, anywhere: bool = False
    ) -> Estimates:
        """Every sample, in the reader's order. With `anywhere`, the array may have moved since training."""
        check_setup_fits(self.path, self.card, data.setup, anywhere=anywhere)
        pool = Pool([data], progress)
        piece = min(self.network.batch, 2 * pool.piece)
        parts = pool.stream("Predicting", pool.rows, lambda rows: self._estimate(pool.csi(rows)), piece)
        return _joined([part for _, part in parts])

    def _estimate(self, csi: Array) -> Estimates:
        csi = np.asarray(csi, np.complex64)
        if self.gains is not None:
            with np.errstate(invalid="ignore"):
                csi = csi * self.gains[:, None]
        xy_mm, evidence = self.network.locate(self.network.prepare(self.card.chosen(csi)))
        if self._confidence is None:
            return Estimates(xy_mm, np.full(len(xy_mm), np.nan))
        believed = np.isfinite(xy_mm[:, 0]) & (not self.card.near_chance)
        return Estimates(xy_mm, np.where(believed, self._confidence(evidence), 0))


def _joined(parts: list[Estimates]) -> Estimates:
    parts = [Estimates(np.empty((0, 2)), np.empty(0)), *parts]
    return Estimates(np.vstack([p.xy_mm for p in parts]), np.concatenate([p.confidence for p in parts]))


def load_model(path: str | PathLike[str]) -> Model:
    """A file from `csirig train`, or one of the paper's authors' .h5 files."""
    path = Path(path).expanduser()
    return Model(read_model(path), path)
