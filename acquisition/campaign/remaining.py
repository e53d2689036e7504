"""What is left to do: the plan, less what the store holds."""

import numpy as np

from ...common.arrays import Array
from ...labelling.records import LIVE, State
from ...labelling.store.writer import Store
from ..engine.labeller import Labeller
from ..planning.plan import LEG_STOPS, LEG_STRETCH, Plan
from ..slips.provisional import Provisional, Unconfirmed

__all__ = ["Remaining", "Unconfirmed"]

WITH_ITS_TABLE = "the sample of its table's own user at this point was rejected"


class Remaining(Provisional):
    def __init__(self, plan: Plan, store: Store, labeller: Labeller) -> None:
        super().__init__(store, labeller)
        self._plan = plan
        self._table_of = labeller.table_of
        wanted = plan.wanted[:, self._table_of]
        self.missing = wanted.copy()  # (points, riders): what this run is still to record
        for rider, points in enumerate(store.done()):
            self.missing[points, rider] = False
        self.recorded: list[int] = (wanted & ~self.missing).sum(0).tolist()
        # By follower and point, the id of its sample, or -1.
        self._sample_ids = {rider: np.full(len(plan), -1) for riders in self._followers for rider in riders}
        for rider, sample_ids in self._sample_ids.items():
            for state in LIVE:
                labels = store.labels(state, rider)
                sample_ids[labels["point"]] = labels["sample_id"]
        self._batch = 0
        self._recent: list[list[Unconfirmed]] = [[] for _ in self.recorded]

    def next_batch(self, tables: list[int]) -> list[int]:
        """Points to record before the next check. Earlier gaps wait until the plan comes round again."""
        ends, points = self._plan.leg_ends, list[int]()
        for batch in [*range(self._batch, len(ends)), *range(self._batch)]:
            start = ends[batch - 1] if batch else 0
            left = start + np.flatnonzero(self.missing[start : ends[batch], tables].any(1))
            usual = max(LEG_STOPS, len(left)) if self._plan.paired else LEG_STOPS
            if points and len(points) + len(left) > LEG_STRETCH * usual:
                break
            if len(left) and not points:
                self._batch = batch
            points += left.tolist()
            if len(points) >= (ends[batch] - start) / 2:
                break
        return points

    def extend(self, more: Array) -> None:
        """The plan has grown by these (points, tables)."""
        self.missing |= more[:, self._table_of]
        self._batch = 0

    def needed(self, point: int, tables: list[int]) -> list[int]:
        missing = self.missing[point].tolist()
        return [table for table in tables if missing[table]]

    def add(self, table: int, entry: Unconfirmed, state: State) -> None:
        self.missing[entry.point, table] = False
        self.recorded[table] += 1
        if table in self._sample_ids:
            self._sample_ids[table][entry.point] = entry.sample_id
        else:
            self._recent[table].append(entry)
        if state == State.PROVISIONAL:
            self.unconfirmed[table].append(entry)
        else:
            self.confirmed[table] += 1

    def take_recent(self, table: int) -> list[Unconfirmed]:
        """The samples since the last call that have not been rejected, confirmed or not."""
        recent, self._recent[table] = self._recent[table], []
        return recent

    def reject_these(self, table: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        super().reject_these(table, entries, reason, retake=retake)
        self._reject_followers(table, [entry.point for entry in entries], retake=retake)

    def reopen(self, rider: int, points: list[int], *, retake: bool = True) -> None:
        """Their confirmed samples have been rejected, since their labels are in doubt."""
        self._reopen(rider, points, retake=retake)
        self._reject_followers(rider, points, retake=retake)

    def has_work(self, tables: list[int]) -> bool:
        return bool(self.missing[:, tables].any()) or any(self.unconfirmed[table] for table in tables)

    def _discard(self, rider: int, entries: list[Unconfirmed], reason: str, *, retake: bool) -> None:
        super()._discard(rider, entries, reason, retake=retake)
        ids = {entry.sample_id for entry in entries}
        self._recent[rider] = [entry for entry in self._recent[rider] if entry.sample_id not in ids]
        self._reopen(rider, [entry.point for entry in entries], retake=retake)

    def _reject_followers(self, table: int, points: list[int], *, retake: bool) -> None:
        for rider in self._followers[table]:
            sample_ids = zip(self._sample_ids[rider][points].tolist(), points, strict=True)
            if entries := [Unconfirmed(each, point, np.empty(0)) for each, point in sample_ids if each >= 0]:
                self._discard(rider, entries, WITH_ITS_TABLE, retake=retake)
            self.missing[points, rider] &= retake

    def _reopen(self, rider: int, points: list[int], *, retake: bool) -> None:
        if (sample_ids := self._sample_ids.get(rider)) is not None:  # some may have gone with its table's
            points = [point for point in points if sample_ids[point] >= 0]
            sample_ids[points] = -1
        self.missing[points, rider] = retake
        self.recorded[rider] -= len(points)
