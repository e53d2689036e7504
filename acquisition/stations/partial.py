"""Samples that a station missed. They are kept, and replaced once more stations can hear their point."""

import math

from ...labelling.records import State
from ..campaign.remaining import Remaining
from ..engine.run import Run
from .absence import await_any

REPLACED = "replaced by a sample that more stations heard"


class PartialSamples:
    def __init__(self, run: Run, remaining: Remaining) -> None:
        self._run, self._remaining = run, remaining
        self._stored: dict[tuple[int, int], tuple[int, int]] = {}  # by point and rider: id, missing stations
        self._left_at_last_wait = math.inf

    def reopen(self) -> None:
        """Makes those confirmed ones due again that the stations now in use would improve, and no others."""
        run = self._run
        if not (group := run.hardware.group):
            return
        run.store.flush()
        sql = "SELECT point, table_index, sample_id, missing_stations FROM samples"
        rows = run.store.metadata.query(f"{sql} WHERE missing_stations AND state = ?", State.CONFIRMED)
        self._stored = {(point, rider): (sample_id, missing) for point, rider, sample_id, missing in rows}
        for point, rider in self._stored:
            self._remaining.missing[point, rider] = self._improves(point, rider, group.missing)

    def worth_taking(self, point: int, tables: list[int], missing: int) -> list[int]:
        """Of the tables that are due there, given the stations that a capture lacks."""
        futile = [t for t in tables if (point, t) in self._stored and not self._improves(point, t, missing)]
        if futile:
            self._remaining.missing[point, futile] = False
        return [table for table in tables if table not in futile]

    def make_room(self, point: int, riders: list[int]) -> None:
        """Only now that their new samples have passed."""
        if replaced := [rider for rider in riders if (point, rider) in self._stored]:
            self._run.store.reject([self._stored.pop((point, rider))[0] for rider in replaced], REPLACED)
            for rider in replaced:
                self._remaining.recorded[rider] -= 1

    def await_station(self) -> bool:
        """When nothing else is left to do. False if none comes back, or if its last return mended nothing."""
        run = self._run
        self.reopen()
        left = sum(missing.bit_count() for _, missing in self._stored.values())
        if not (run.hardware.group and run.hardware.group.missing and 0 < left < self._left_at_last_wait):
            return False
        self._left_at_last_wait = left
        return bool(run.fleet.active) and await_any(run)

    def _improves(self, point: int, rider: int, missing: int) -> bool:
        before = self._stored[point, rider][1]
        return missing != before and not missing & ~before
