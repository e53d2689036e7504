"""More captures at each stop, for a radio whose single capture is too noisy to show a small shift.

The sample stays the first capture, as it came. Only the audit uses the mean.
"""

from collections.abc import Callable

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.audit.mean_captures import keep_means
from ...labelling.audit.outcome import largest_step_mm
from ...labelling.dsp.features import Features, squared
from ...labelling.dsp.fingerprint import CAPTURES, average
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..planning.estimate import MORE_CAPTURES_S
from ..slips.provisional import Unconfirmed

LOCKED_SHARE = 0.99  # of the power, that is left in the plain mean of a radio whose phase holds


class MoreCaptures:
    def __init__(self, run: Run, sees_little: Callable[[int], bool]) -> None:
        self._run, self._sees_little = run, sees_little
        step_mm = run.store.setup.step_mm or np.inf
        self._useful = run.follows_tables and step_mm <= largest_step_mm(run.rig.station.carrier_hz)
        self._capture_s = 0.0
        self._means: dict[int, dict[int, tuple[int, Features]]] = {}  # by table and point

    def take(self, measurement: Measurement) -> None:
        """While the tables still stand where it was taken."""
        run, csi, began_s = self._run, [measurement.csi], clock.monotonic()
        if not (self._useful and (tables := list(filter(self._sees_little, run.fleet.active)))):
            return
        while len(csi) < CAPTURES and len(csi) * self._capture_s < MORE_CAPTURES_S:
            csi.append(run.instrument.capture(clock.monotonic_ns())[1])
            self._capture_s = (clock.monotonic() - began_s) / (len(csi) - 1)
        self._capture_s *= 0.99  # so that one slow reply does not end them for good
        if len(run.instrument.stations_in_use) < len(run.instrument.stations):  # means hold every antenna
            self._means.clear()
            return
        for table in tables:
            mean = self._mean(table, np.array([each[table] for each in csi]))
            self._means.setdefault(table, {})[measurement.point] = len(csi), mean

    def keep(self, table: int, leg: list[Unconfirmed]) -> None:
        """Stores the means of these samples, and forgets the table's others."""
        means = self._means.pop(table, {})
        if leg := [entry for entry in leg if entry.point in means]:
            captures, features = zip(*(means[entry.point] for entry in leg), strict=True)
            sample_ids = np.array([entry.sample_id for entry in leg])
            keep_means(self._run.store, table, sample_ids, np.array(captures), Features.join([*features]))

    def _mean(self, table: int, csi: Array) -> Features:
        band, csi = self._run.instrument.bands[table], np.nan_to_num(csi, posinf=0, neginf=0)
        plain, aligned = csi.mean(0), average(csi, band)
        locked = squared(plain).sum() > LOCKED_SHARE * squared(aligned).sum()
        return band.features((plain if locked else aligned)[None])
