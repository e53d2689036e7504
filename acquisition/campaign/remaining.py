"""What is left to do: the plan, less what the store holds."""

import numpy as np

from ...common.arrays import Array
from ...labelling.records import State
from ...labelling.store.writer import Store
from ..engine.labeller import Labeller
from ..planning.plan import LEG_STOPS, Plan
from ..slips.provisional import Provisional, Unconfirmed

__all__ = ["Remaining", "Unconfirmed"]


class Remaining(Provisional):
    def __init__(self, plan: Plan, store: Store, labeller: Labeller) -> None:
        super().__init__(store, labeller)
        self._plan = plan
        self.missing = plan.wanted.copy()  # (points, tables): what this run is still to record
        for table, points in enumerate(store.done()):
            self.missing[points, table] = False
        self.recorded: list[int] = (plan.wanted & ~self.missing).sum(0).tolist()
        self._batch = 0
        self._recent: list[list[Unconfirmed]] = [[] for _ in self.recorded]

    def next_batch(self, tables: list[int]) -> list[int]:
        """Points to record before the next check. Earlier gaps wait until the plan comes round again."""
        ends, points = self._plan.leg_ends, list[int]()
        for batch in [*range(self._batch, len(ends)), *range(self._batch)]:
            start = ends[batch - 1] if batch else 0
            left = start + np.flatnonzero(self.missing[start : ends[batch], tables].any(1))
            if points and len(points) + len(left) > 1.6 * LEG_STOPS:
                break
            if len(left) and not points:
                self._batch = batch
            points += left.tolist()
            if len(points) >= (ends[batch] - start) / 2:
                break
        return points

    def extend(self, more: Array) -> None:
        """The plan has grown by these (points, tables)."""
        self.missing |= more
        self._batch = 0

    def needed(self, point: int, tables: list[int]) -> list[int]:
        missing = self.missing[point].tolist()
        return [table for table in tables if missing[table]]

    def add(self, table: int, entry: Unconfirmed, state: State) -> None:
        self.missing[entry.point, table] = False
        self.recorded[table] += 1
        self._recent[table].append(entry)
        if state == State.PROVISIONAL:
            self.unconfirmed[table].append(entry)
        else:
            self.confirmed[table] += 1

    def reject(self, table: int, first_id: int, reason: str) -> list[Unconfirmed]:
        rejected = super().reject(table, first_id, reason)
        ids = {entry.sample_id for entry in rejected}
        self._recent[table] = [entry for entry in self._recent[table] if entry.sample_id not in ids]
        self.reopen(table, [entry.point for entry in rejected])
        return rejected

    def take_recent(self, table: int) -> list[Unconfirmed]:
        """The samples since the last call that have not been rejected, confirmed or not."""
        recent, self._recent[table] = self._recent[table], []
        return recent

    def reject_these(self, table: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        super().reject_these(table, entries, reason, retake=retake)
        ids = {entry.sample_id for entry in entries}
        self._recent[table] = [entry for entry in self._recent[table] if entry.sample_id not in ids]
        self.reopen(table, [entry.point for entry in entries], retake=retake)

    def reopen(self, table: int, points: list[int], *, retake: bool = True) -> None:
        """Their samples have been rejected."""
        self.missing[points, table] = retake
        self.recorded[table] -= len(points)

    def has_work(self, tables: list[int]) -> bool:
        return bool(self.missing[:, tables].any()) or any(self.unconfirmed[table] for table in tables)
