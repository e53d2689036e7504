"""More captures at each stop, for a radio whose single capture is too noisy to show a small shift.

The sample stays the first capture, as it came. Only the audit uses the mean.
"""

from collections import defaultdict

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.audit.mean_captures import keep_means
from ...labelling.audit.outcome import largest_step_mm
from ...labelling.dsp.features import Features, squared
from ...labelling.dsp.fingerprint import CAPTURES
from ...labelling.dsp.row_jumps import MANY_ANTENNAS
from ...labelling.dsp.stop_mean import StopAverager, phase_held, with_aligned
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..planning.estimate import MANY_CAPTURES, most_captures, most_captures_s
from ..slips.position_check import PositionCheck
from ..slips.provisional import Unconfirmed

QUIET = 3e-5  # of the power, between two captures: a fifth of a degree of phase in each
QUIET_STOPS = 50  # until a quiet radio must show it again


class MoreCaptures:
    def __init__(self, run: Run, check: PositionCheck) -> None:
        self._run, self._check = run, check
        step_mm = run.store.setup.step_mm or np.inf
        self._useful = run.follows_tables and step_mm <= largest_step_mm(run.rig.station.carrier_hz)
        self._quiet_stops = 0  # still to come, at which one capture is enough
        self._means: dict[int, dict[int, tuple[int, Features]]] = {}  # by table and point
        self._averagers = defaultdict[int, StopAverager](StopAverager)

    def take(self, measurement: Measurement, needed: list[int]) -> None:
        """While the tables still stand where it was taken. Only the `needed` ones get a sample from it."""
        run = self._run
        tables = list(filter(self._check.sees_little, run.fleet.active)) if self._useful else []
        csi = self._capture(measurement.csi, tables) if tables and self._all_heard() else []
        if not (csi and self._all_heard()):
            self._means.clear()
            return
        for table in set(tables) & set(needed):
            self._means.setdefault(table, {})[measurement.point] = self._averagers[table].mean(
                np.array([each[table] for each in csi]), run.instrument.bands[table]
            )

    def keep(self, table: int, leg: list[Unconfirmed]) -> None:
        """Stores the means of these samples, and forgets the table's others."""
        means = self._means.pop(table, {})
        if leg := [entry for entry in leg if entry.point in means]:
            captures, features = zip(*(means[entry.point] for entry in leg), strict=True)
            sample_ids = np.array([entry.sample_id for entry in leg])
            keep_means(self._run.store, table, sample_ids, np.array(captures), Features.join([*features]))

    def _all_heard(self) -> bool:
        """A mean holds every antenna."""
        return len(self._run.instrument.stations_in_use) == len(self._run.instrument.stations)

    def _capture(self, first: Array, tables: list[int]) -> list[Array]:
        """However slow the station is: with fewer, slips of 2 mm pass."""
        if self._quiet_stops:
            self._quiet_stops -= 1
            return [first]
        csi, began_s = [first], clock.monotonic()
        csi += [self._one_more() for _ in range(CAPTURES - 1)]
        if all(_is_quiet(np.array([each[table] for each in csi])) for table in tables):
            self._quiet_stops = QUIET_STOPS
            return csi
        most = max(self._worth_taking(table, csi) for table in tables)
        while len(csi) < most and clock.monotonic() - began_s < most_captures_s(most):
            csi.append(self._one_more())
        return csi

    def _one_more(self) -> Array:
        return self._run.instrument.capture(clock.monotonic_ns())[1]

    def _worth_taking(self, table: int, captures: list[Array]) -> int:
        """A shift shows in the common phase, if that holds, and in the shapes that echoes give."""
        antennas, echoes = len(captures[0][table]), self._check.hears_echoes(table)
        if antennas >= MANY_ANTENNAS:
            return CAPTURES
        band = self._run.instrument.bands[table]
        if band.has_phase and phase_held(*with_aligned(np.array([each[table] for each in captures]), band)):
            return CAPTURES if echoes and antennas > 1 else MANY_CAPTURES
        return most_captures(antennas) if echoes else CAPTURES  # with neither, no number would show it


def _is_quiet(csi: Array) -> bool:
    """Whether more captures would add nothing, as with a network analyser. Equal ones are stale."""
    differences = squared(np.diff(csi, axis=0)).sum((1, 2))
    return bool(differences.all() and differences.mean() < QUIET * squared(csi[0]).sum())
