"""Samples that are stored, but stay hidden until a check shows that their table was in place."""

from collections import Counter, defaultdict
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
    """Lists are by rider. What is decided of a table holds for its followers' samples too."""

    def __init__(self, store: Store, labeller: Labeller) -> None:
        self._store = store
        self.unconfirmed: list[list[Unconfirmed]] = [[] for _ in store.setup.tables]  # oldest first
        labels = store.labels(State.PROVISIONAL)
        for label, readback_mm in zip(labels, labeller.read_back_mm(labels), strict=True):
            entry = Unconfirmed(int(label["sample_id"]), int(label["point"]), readback_mm)
            self.unconfirmed[label["table"]].append(entry)
        self.confirmed: Counter[int] = Counter()  # by this run
        table_of: list[int] = labeller.table_of.tolist()
        self._followers = [
            [rider for rider, table in enumerate(table_of) if table == leader != rider]
            for leader in range(len(table_of))
        ]
        # By follower: the last id, the evidence and the added uncertainty of each check that awaits its own.
        self._cleared: defaultdict[int, list[tuple[int, Claim, float]]] = defaultdict(list)

    def newest_id(self) -> int:
        """Of all riders; -1 if there is none."""
        return max((entries[-1].sample_id for entries in self.unconfirmed if entries), default=-1)

    def confirm(self, table: int, last_id: int, evidence: Claim, added_mm: float) -> int:
        """Of the samples up to `last_id`, whose uncertainty grows by `added_mm`. Gives their number.

        Its followers' samples are only cleared, and wait for `release`.
        """
        for rider in self._followers[table]:
            self._cleared[rider].append((last_id, evidence, added_mm))
        return self._confirm(table, last_id, evidence, added_mm)

    def cleared(self, rider: int) -> bool:
        """Whether a follower has samples that wait only for the check of its own antenna."""
        entries = self.unconfirmed[rider]
        return bool(entries) and any(entries[0].sample_id <= last_id for last_id, *_ in self._cleared[rider])

    def release(self, rider: int, own: tuple[float, bool] | None = None) -> Claim:
        """Confirms a follower's cleared samples, and gives the evidence of the last.

        `own` replaces its table's evidence of position: how far off it may be, and whether that is a pass.
        """
        evidence = Claim(0)
        for last_id, evidence, added_mm in self._cleared.pop(rider):
            if own:
                evidence, added_mm = evidence & ~Claim.POSITION | Claim(own[1] * Claim.POSITION), own[0]
            self._confirm(rider, last_id, evidence, added_mm)
        return evidence

    def reject(self, rider: int, first_id: int, reason: str) -> list[Unconfirmed]:
        """Of its and its followers' samples from `first_id` on, which it gives."""
        rejected: list[Unconfirmed] = []
        for each in rider, *self._followers[rider]:
            if entries := [entry for entry in self.unconfirmed[each] if entry.sample_id >= first_id]:
                self._discard(each, entries, reason, retake=True)
                rejected += entries
        return rejected

    def keep_first(self, table: int, count: int, reason: str) -> None:
        """Rejects all that was taken after so many of its own user's samples."""
        self.reject(table, self.unconfirmed[table][count - 1].sample_id + 1 if count else 0, reason)

    def reject_these(self, table: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        """The table was not where they say. Without `retake`, a campaign leaves their points empty."""
        self._discard(table, entries, reason, retake=retake)

    def _confirm(self, rider: int, last_id: int, evidence: Claim, added_mm: float) -> int:
        entries = self.unconfirmed[rider]
        if not (ids := [entry.sample_id for entry in entries if entry.sample_id <= last_id]):
            return 0
        labels = self._store.labels(sample_ids=ids)
        uncertainty_mm = np.hypot(labels["uncertainty_mm"], added_mm)
        self._store.confirm(labels["sample_id"], evidence=evidence, uncertainty_mm=uncertainty_mm)
        self.unconfirmed[rider] = entries[len(ids) :]
        self.confirmed[rider] += len(ids)
        return len(ids)

    def _discard(self, rider: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        ids = {entry.sample_id for entry in entries}
        self._store.reject(sorted(ids), reason)
        self.unconfirmed[rider] = [entry for entry in self.unconfirmed[rider] if entry.sample_id not in ids]
