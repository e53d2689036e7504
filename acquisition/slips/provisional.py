"""Samples that are stored, but stay hidden until a check shows that their table was in place."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.evidence import Claim
from ...labelling.records import State
from ...labelling.store.writer import Store
from ..engine.labeller import Labeller


@dataclass(frozen=True)
class Unconfirmed:
    sample_id: int
    point: int
    readback_mm: Array  # a place


class Provisional:
    def __init__(self, store: Store, labeller: Labeller) -> None:
        self._store = store
        self.unconfirmed: list[list[Unconfirmed]] = [[] for _ in store.setup.tables]  # oldest first
        labels = store.labels(State.PROVISIONAL)
        for label, readback_mm in zip(labels, labeller.read_back_mm(labels), strict=True):
            entry = Unconfirmed(int(label["sample_id"]), int(label["point"]), readback_mm)
            self.unconfirmed[label["table"]].append(entry)
        self.confirmed: Counter[int] = Counter()  # by this run

    def newest_id(self) -> int:
        """Of all tables; -1 if there is none."""
        return max((entries[-1].sample_id for entries in self.unconfirmed if entries), default=-1)

    def confirm(self, table: int, last_id: int, evidence: Claim, added_mm: float) -> int:
        """Of the samples up to `last_id`, whose uncertainty grows by `added_mm`. Gives their number."""
        entries = self.unconfirmed[table]
        if not (ids := [entry.sample_id for entry in entries if entry.sample_id <= last_id]):
            return 0
        labels = self._store.labels(sample_ids=ids)
        uncertainty_mm = np.hypot(labels["uncertainty_mm"], added_mm)
        self._store.confirm(labels["sample_id"], evidence=evidence, uncertainty_mm=uncertainty_mm)
        self.unconfirmed[table] = entries[len(ids) :]
        self.confirmed[table] += len(ids)
        return len(ids)

    def reject(self, table: int, first_id: int, reason: str) -> list[Unconfirmed]:
        """Of the samples from `first_id` on, which it gives."""
        entries = self.unconfirmed[table]
        if rejected := [entry for entry in entries if entry.sample_id >= first_id]:
            self._store.reject([entry.sample_id for entry in rejected], reason)
            self.unconfirmed[table] = entries[: -len(rejected)]
        return rejected

    def keep_first(self, table: int, count: int, reason: str) -> None:
        """Rejects all that was taken after so many of its own user's samples."""
        if count < len(entries := self.unconfirmed[table]):
            self.reject(table, entries[count].sample_id, reason)

    def reject_these(self, table: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        """Without `retake`, a campaign leaves their points empty."""
        ids = {entry.sample_id for entry in entries}
        self._store.reject(sorted(ids), reason)
        self.unconfirmed[table] = [entry for entry in self.unconfirmed[table] if entry.sample_id not in ids]
