"""The last resort against slips: whether homing changes the CSI at one place near the switches.

Only seconds lie between the captures before and after, so this sees what a baseline of hours ago cannot. It
suits a board whose hard limits forbid touching the switches.
"""

import math
from collections import defaultdict

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import Slip
from ...labelling.dsp.short_term_shift import ShiftGauge
from ..engine.run import Run
from .baseline import EDGE_MM, first_allowed, on_all_axes, stencil_around
from .references import SIGMAS_TO_SHOW

CAPTURES = 32
PLACES_MM = (50, 20, EDGE_MM, 0)  # the first is far enough for a table that has slipped towards its switches
NULL_TESTS = 4  # homings of a table that is in place, which show what drift alone does
NULL_MARGIN = 1.3  # as they are few


class HomingGauge:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._nulls: defaultdict[int, list[Array]] = defaultdict(list)  # in sigmas
        self.finest_mm: dict[int, float] = {}  # the smallest slip that it rules out, once it has been tried

    def serves(self, table: int, limit_mm: float) -> bool:
        return not self._run.fleet.manual(table) and self.finest_mm.get(table, 0) < limit_mm

    def measure(self, tables: list[int]) -> dict[int, Slip]:
        """Homes them, and gives how far that moved each."""
        run = self._run
        place_mm = first_allowed(run, np.array([on_all_axes(run, mm) for mm in PLACES_MM]))
        with run.watch.phase("comparing across homing"):
            before = self._home_after_capturing(tables, place_mm)
            gauges = self._gauges(tables, place_mm)
            slips = {table: (gauges[table], before[:, table]) for table in tables}
            while untested := [
                t
                for t in tables
                if len(self._nulls[t]) < NULL_TESTS and np.isfinite(gauges[t].sigmas_mm).any()
            ]:
                before = self._home_after_capturing(untested, place_mm)
                gauges = gauges | self._gauges(untested, place_mm)
                for table in untested:
                    self._nulls[table].append(
                        gauges[table].along_mm(before[:, table]) / gauges[table].sigmas_mm
                    )
        for table, (gauge, _) in slips.items():
            self.finest_mm[table] = SIGMAS_TO_SHOW * float((gauge.sigmas_mm * self._doubt(table)).max())
        return {table: gauge.slip(csi, self._doubt(table)) for table, (gauge, csi) in slips.items()}

    def _doubt(self, table: int) -> Array:
        scores = self._nulls[table] or [np.full(1, math.inf)]
        return (NULL_MARGIN * np.sqrt(np.mean(np.square(scores), axis=0))).clip(min=1)

    def _home_after_capturing(self, tables: list[int], place_mm: Array) -> Array:
        csi = self._captures(place_mm)
        self._run.home(tables)
        return csi

    def _gauges(self, tables: list[int], place_mm: Array) -> dict[int, ShiftGauge]:
        run = self._run
        places_mm = stencil_around(run, place_mm)[:-1]
        csi, offsets_mm = np.array([self._captures(mm) for mm in places_mm]), places_mm[1:] - places_mm[0]
        axes = {table: run.fleet.stages[table].axes for table in tables}
        return {
            t: ShiftGauge(csi[: 1 + len(own), :, t], offsets_mm[: len(own), t, own], run.instrument.bands[t])
            for t, own in axes.items()
        }

    def _captures(self, place_mm: Array) -> Array:
        """(captures, tables, antennas, subcarriers)."""
        return self._run.instrument.burst(self._run.fleet.everyone(place_mm), CAPTURES)
