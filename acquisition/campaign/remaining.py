"""What is left to do: the plan, less what the store holds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.records import State
from ...labelling.store.writer import Store
from ..planning.plan import LEG_STOPS, Plan


@dataclass(frozen=True)
class Unconfirmed:
    sample_id: int
    stop: int
    readback_mm: Array


class Remaining:
    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self.missing = plan.wanted.copy()
        for table, stops in enumerate(store.done()):
            self.missing[stops, table] = False
        self.recorded: list[int] = (plan.wanted & ~self.missing).sum(0).tolist()
        self.tails: list[list[Unconfirmed]] = [[] for _ in self.recorded]  # provisional, oldest first
        for label in store.labels(State.PROVISIONAL):
            entry = Unconfirmed(int(label["sample_id"]), int(label["point"]), label["readback_mm"].copy())
            self.tails[label["table"]].append(entry)
        self.confirmed: Counter[int] = Counter()  # by this run
        self._leg = 0

    def next_leg(self, tables: list[int]) -> list[int]:
        """Stops to record before the next reference. Earlier gaps wait until the plan comes round again."""
        ends, stops = self._plan.leg_ends, list[int]()
        for leg in [*range(self._leg, len(ends)), *range(self._leg)]:
            start = ends[leg - 1] if leg else 0
            left = start + np.flatnonzero(self.missing[start : ends[leg], tables].any(1))
            if stops and len(stops) + len(left) > 1.6 * LEG_STOPS:
                break
            if len(left) and not stops:
                self._leg = leg
            stops += left.tolist()
            if len(stops) >= (ends[leg] - start) / 2:
                break
        return stops

    def needed(self, stop: int, tables: list[int]) -> list[int]:
        missing = self.missing[stop].tolist()
        return [table for table in tables if missing[table]]

    def add(self, table: int, entry: Unconfirmed, state: State) -> None:
        self.missing[entry.stop, table] = False
        self.recorded[table] += 1
        if state == State.PROVISIONAL:
            self.tails[table].append(entry)
        else:
            self.confirmed[table] += 1

    def confirm(self, table: int) -> None:
        tail, self.tails[table] = self.tails[table], []
        if tail:
            self._store.confirm([entry.sample_id for entry in tail])
            self.confirmed[table] += len(tail)

    def cut_tail(self, table: int, kept: int, reason: str) -> None:
        """Rejects a table's provisional samples, but for the first `kept`."""
        self.tails[table], cut = self.tails[table][:kept], self.tails[table][kept:]
        self._store.reject([entry.sample_id for entry in cut], reason)
        self.reopen(table, [entry.stop for entry in cut])

    def reopen(self, table: int, stops: list[int]) -> None:
        self.missing[stops, table] = True
        self.recorded[table] -= len(stops)

    def unfinished(self) -> list[int]:
        """By table: samples that are missing or provisional."""
        return (self.missing.sum(0) + [len(tail) for tail in self.tails]).tolist()
