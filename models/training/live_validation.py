"""Validation during a campaign: each confirmed sample is placed once, by a model that has not seen it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.reading.dataset import open_samples
from ...labelling.splits import TEST, TRAIN, VALIDATION, Splitter
from ...labelling.store.metadata import Metadata
from ..core.baselines import Baselines, amplitudes_of, mean_error_mm
from ..core.card import ErrorComparison, Saved
from ..core.model_file import write_model
from ..core.options import Options
from ..core.poses import linear, poses_of
from ..core.sample_pool import Pool, some_of
from ..model import Model, load_model
from .train import LEAST_SAMPLES, train

MODEL_NAME = "validation.model"
GROWTH = 4  # it learns anew when the dataset has grown so many times, which bounds the cost of a point
LEAST_GROWTH = 12_000  # samples; fewer do not pay for a training
MOST_TAUGHT = 40_000
TAUGHT_LISTS = (("split", "train"), ("split", "validation"), ("live", "earlier"))
TAUGHT_ON_NEW_GROUND = 4  # one sample in so many
AWAITED_SHARE = 0.5  # of the coarse pass: so many later samples wait for a table that is behind
BATCH_SHARE = 0.005  # each step reads all labels, so it waits until the dataset has grown by this much
PIECE_SAMPLES = 2**15
# A search for amplitude neighbours costs more than a step, so it waits for new samples, and takes a few.
COMPARED_AFTER_SHARE, COMPARED_AFTER_AT_MOST = 0.25, 4000
COMPARED_AT_ONCE, RECENT = 200, 2000  # samples

COMMANDED = ("commanded_mm", "commanded_z_mm", "commanded_deg")

# What a step holds of every recorded sample.
INDEX = np.dtype(
    [("sample_id", "<i8"), ("table", "<i2"), ("on_table", "<f4", 4), ("coarse", "?"), ("scored", "?")]
)


class LiveValidation:
    """`model` is a file, or "auto" to learn the room as it is measured."""

    def __init__(self, folder: Path, model: str) -> None:
        for pool in ("INTRAOP", "INTEROP"):  # the other cores are the recorder's
            os.environ.setdefault(f"TF_NUM_{pool}_THREADS", "1")
        self._metadata, self._learns = Metadata(folder), model == "auto"
        self._path = Path(folder) / MODEL_NAME
        self._model = None if self._learns else load_model(model)
        if self._learns:
            with suppress(InputError):  # there is none yet, or a damaged one, which is learned again
                self._model = load_model(self._path)
        self._scored = self._metadata.predictions()["sample_id"].copy()
        self._next_count = 0
        self._recent_mm = list[Array]()  # of each sample: the label, the estimate and the amplitude neighbour
        self._uncompared: list[tuple[Array, Array]] = []  # ids and estimates
        self._comparison: dict[str, Any] = {}

    def step(self, final: bool) -> tuple[Array, Array, dict[str, Any]] | None:
        """The ids and estimates (samples, 2 or 3) of the samples not yet placed, and how it is doing."""
        if (count := self._metadata.stored_count()) < self._next_count and not final:
            return None
        self._next_count = (1 + BATCH_SHARE) * count
        index = self._read_index()
        waiting = ~index["scored"] & ~self._taught(index)
        if self._learns:
            waiting &= self._learn_if_due(index, waiting, final) & ~self._taught(index)
        if not self._model or not len(wanted := index["sample_id"][waiting]):
            return None
        self._scored = np.concatenate([self._scored, wanted])
        pieces = np.split(wanted, range(PIECE_SAMPLES, len(wanted), PIECE_SAMPLES))
        ids, poses_mm = zip(*(self._place(self._model, piece) for piece in pieces), strict=True)
        ids, poses_mm = np.concatenate(ids), np.vstack(poses_mm)
        if not len(ids):
            return None
        self._uncompared.append((ids, poses_mm))
        new = sum(len(each) for each, _ in self._uncompared)
        enough = min(COMPARED_AFTER_SHARE * len(self._scored), COMPARED_AFTER_AT_MOST)
        if final or new >= enough or not self._comparison:
            self._comparison = self._compare(self._model)
        return ids, poses_mm[:, : linear(self._model.card.axes)], self._comparison

    def _compare(self, model: Model) -> dict[str, Any]:
        """The model's recent errors beside those of the two simple methods, on some of the same samples."""
        ids, poses_mm = map(np.concatenate, zip(*self._uncompared, strict=True))
        self._uncompared.clear()
        rows, kept = some_of(np.arange(len(ids)), COMPARED_AT_ONCE), Baselines.load(model.saved)
        rows = rows[np.argsort(ids[rows])]
        with open_samples(self._metadata, ids[rows]) as data:
            rows, true_mm = rows[np.isin(ids[rows], data.sample_id)], poses_of(data.labels, model.card.axes)
            pool, unknown_mm = Pool([data], gains=model.gains), np.full_like(true_mm, np.nan)
            nearest_mm = kept.neighbour_mm(amplitudes_of(model.card, pool, pool.rows)) if kept else unknown_mm
        self._recent_mm = [*self._recent_mm, *np.stack([true_mm, poses_mm[rows], nearest_mm], 1)][-RECENT:]
        true_mm, found_mm, nearest_mm = np.reshape(self._recent_mm, (-1, 3, poses_mm.shape[1])).swapaxes(0, 1)
        compared = ErrorComparison(
            samples=len(true_mm),
            model_mm=mean_error_mm(found_mm, true_mm),
            centre_mm=mean_error_mm(kept.centre_mm if kept else true_mm.mean(axis=0), true_mm),
            amplitude_neighbour_mm=mean_error_mm(nearest_mm, true_mm) if kept else None,
        )
        return compared.model_dump() | {"near_chance": compared.near_chance, "line": str(compared)}

    def _read_index(self) -> Array:
        blocks = [np.empty(0, INDEX)]
        moves = np.array([table.moves for table in self._metadata.setup.tables])
        self._scored.sort(kind="stable")
        for labels, _ in self._metadata.confirmed_blocks():
            block, ids = np.empty(len(labels), INDEX), labels["sample_id"]
            block["sample_id"], block["table"] = ids, labels["table"]
            block["on_table"] = np.column_stack([labels[name] for name in COMMANDED])
            block["coarse"] = labels["point"] < self._metadata.setup.coarse_points
            block["scored"] = self._scored.searchsorted(ids) < self._scored.searchsorted(ids, "right")
            blocks.append(block[moves[labels["table"]]])
        return np.concatenate(blocks)

    def _place(self, model: Model, ids: Array) -> tuple[Array, Array]:
        with open_samples(self._metadata, ids) as data:
            poses_mm = model.estimate_dataset(data).poses_mm
        placed = np.isfinite(poses_mm).all(axis=1)
        return data.sample_id[placed], poses_mm[placed]

    def _taught(self, index: Array) -> Array:
        """Which samples the model, or one before it in this campaign, has learned from."""
        arrays = self._model.saved.arrays if self._model else {}
        names = (f"{name}/{self._metadata.uid}/{part}" for name, part in TAUGHT_LISTS)
        ids = np.concatenate([arrays.get(name, []) for name in names]).astype(np.int64)
        return np.isin(index["sample_id"], ids, kind="table")

    def _learn_if_due(self, index: Array, waiting: Array, final: bool) -> Array:
        """Gives which samples the model can then be asked about."""
        taught, coarse = self._taught(index), index["coarse"]
        if self._model is None and not coarse.all() and coarse.sum() >= LEAST_SAMPLES:
            if not final and _awaits_coarse_samples(index):
                return np.zeros(len(index), bool)
            self._learn(index, taught := coarse)
        known = _inside(index, taught)
        ahead, size = waiting & ~known, int(self._model.saved.arrays["live/size"]) if self._model else 0
        # A serpentine, or a list of points, leaves the ground that the model knows.
        is_ahead = not coarse.all() and ahead.sum() >= max(size // 2, TAUGHT_ON_NEW_GROUND * LEAST_SAMPLES)
        has_grown = self._model is not None and len(index) >= max(GROWTH * size, size + LEAST_GROWTH)
        if not (ahead.any() if final else is_ahead or has_grown):
            return known
        lessons = taught | index["scored"]
        count = max(int(ahead.sum()) // TAUGHT_ON_NEW_GROUND, LEAST_SAMPLES - int(lessons.sum()))
        if count >= ahead.sum() > 0:  # none would be left to score
            return known
        lessons[some_of(np.flatnonzero(ahead), count)] = True
        self._learn(index, lessons)
        return waiting

    def _learn(self, index: Array, lessons: Array) -> None:
        with open_samples(self._metadata, some_of(index["sample_id"][lessons], MOST_TAUGHT)) as data:
            # None are held out for a test: every later sample is one.
            draw = Splitter.of([data]).random()
            if VALIDATION not in draw.parts:  # fewer than three places
                return
            draw.parts[draw.parts == TEST] = TRAIN
            saved = train([data], Options(brief=True), draw=draw)
        notes = {
            f"live/{data.uid}/earlier": index["sample_id"][self._taught(index)],
            "live/size": np.array(len(index)),
        }
        saved = Saved(saved.card, saved.arrays | notes)
        write_model(self._path, saved)
        if self._model and self._model.card.axes != saved.card.axes:
            self._recent_mm.clear()
        self._model = Model(saved, self._path)
        self._uncompared.clear()  # its amplitude neighbour would find these samples themselves


def _awaits_coarse_samples(index: Array) -> bool:
    """One table's may be confirmed later than the others', and a model without them would have a hole there.

    A table that stays behind for long is not waited for.
    """
    coarse, tables = index["coarse"], index["table"]
    behind = np.setdiff1d(tables, tables[~coarse])
    return bool(len(behind) and (~coarse).sum() < AWAITED_SHARE * coarse.sum())


def _inside(index: Array, taught: Array) -> Array:
    """Which samples lie within the box that the taught ones span on their table."""
    on_table, inside = index["on_table"], np.zeros(len(index), bool)
    for table in np.unique(index["table"][taught]):
        own = index["table"] == table
        spanned = on_table[own & taught]
        outside = (on_table[own] < spanned.min(axis=0)) | (on_table[own] > spanned.max(axis=0))
        inside[own] = ~outside.any(axis=1)
    return inside
