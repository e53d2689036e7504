"""The last resort against slips: whether homing changes the antennas' phases at one place."""

from collections import defaultdict

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import CAPTURES, Slip, stencil_mm
from ...labelling.dsp.phase_shift import PhaseSlopes
from ..engine.run import Run
from .reference_survey import beside

NULL_TESTS = 4  # homings of a table that is in place, which show what the radio's drift alone does


class HomingGauge:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._nulls: defaultdict[int, list[Array]] = defaultdict(list)
        self._useless = {table for table in run.fleet.active if run.fleet.manual(table)}

    def measure(self, doubts: dict[int, Slip], place_mm: Array) -> dict[int, Slip]:
        """Homes the tables in doubt, and gives the slips that it measured better than the references did."""
        run, tables = self._run, [table for table in doubts if table not in self._useless]
        if not tables:
            return {}
        before = self._captures(place_mm)
        run.home(tables)
        places_mm = np.array([beside(run, place_mm, mm) for mm in stencil_mm(run.rig.station.carrier_hz)[:3]])
        csi = np.array([self._captures(each_mm) for each_mm in places_mm])
        slopes = {t: PhaseSlopes(csi[:, :, t], places_mm[1:, t] - places_mm[0, t]) for t in tables}
        if untested := [table for table in tables if len(self._nulls[table]) < NULL_TESTS]:
            run.home(untested)
            again = self._captures(place_mm)
            for table in untested:
                self._nulls[table].append(slopes[table].scores(again[:, table]))
        slips = {table: slopes[table].shift(before[:, table], self._doubt(table)) for table in tables}
        better = {t: slip for t, slip in slips.items() if slip.sigma_mm < doubts[t].sigma_mm}
        self._useless |= {t for t in tables if t not in better and t not in untested}
        return better

    def _doubt(self, table: int) -> Array:
        return np.sqrt(np.mean(np.square(self._nulls[table]), axis=0)).clip(min=1)

    def _captures(self, place_mm: Array) -> Array:
        """(captures, tables, antennas, subcarriers)."""
        targets_mm = self._run.fleet.everyone(place_mm)
        return np.array([self._run.observe(targets_mm).csi for _ in range(CAPTURES)])
