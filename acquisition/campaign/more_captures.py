"""More captures at each stop, for a radio whose single capture is too noisy to show a small shift.

The sample stays the first capture, as it came. Only the audit uses the mean.
"""

from collections import defaultdict, deque

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.audit.mean_captures import keep_means
from ...labelling.audit.outcome import largest_step_mm
from ...labelling.dsp.features import Features, squared
from ...labelling.dsp.fingerprint import CAPTURES
from ..engine.labeller import Measurement
from ..engine.run import Run
from ..planning.estimate import LONE_CAPTURES, LONE_CAPTURES_S, MORE_CAPTURES_S
from ..slips.position_check import PositionCheck
from ..slips.provisional import Unconfirmed

LOCKED_SHARE = 0.99  # of the power, that is left in the plain mean of a radio whose phase holds
RECENT_STOPS = 15  # from which the usual difference between two captures is learned
MOST_DIFFERENCE = 3  # in power, over the usual
ROUNDING = 1e-6  # of the power


class MoreCaptures:
    def __init__(self, run: Run, check: PositionCheck) -> None:
        self._run, self._check = run, check
        step_mm = run.store.setup.step_mm or np.inf
        self._useful = run.follows_tables and step_mm <= largest_step_mm(run.rig.station.carrier_hz)
        self._capture_s = 0.0
        self._locked: dict[int, bool] = {}  # by table, of a single antenna
        self._means: dict[int, dict[int, tuple[int, Features]]] = {}  # by table and point
        self._differences = defaultdict[int, deque[float]](lambda: deque(maxlen=RECENT_STOPS))

    def take(self, measurement: Measurement, needed: list[int]) -> None:
        """While the tables still stand where it was taken. Only the `needed` ones get a sample from it."""
        run, csi, began_s = self._run, [measurement.csi], clock.monotonic()
        if not (self._useful and (tables := list(filter(self._check.sees_little, run.fleet.active)))):
            return

        def capture_up_to(most: int, longest_s: float) -> None:
            while len(csi) < most and len(csi) * self._capture_s < longest_s:
                csi.append(run.instrument.capture(clock.monotonic_ns())[1])
                self._capture_s = (clock.monotonic() - began_s) / (len(csi) - 1)

        capture_up_to(CAPTURES, MORE_CAPTURES_S)
        if any(self._has_only_a_shape(table, csi) for table in tables):
            capture_up_to(LONE_CAPTURES, LONE_CAPTURES_S)
        self._capture_s *= 0.99  # so that one slow reply does not end them for good
        if len(run.instrument.stations_in_use) < len(run.instrument.stations):  # means hold every antenna
            self._means.clear()
            return
        for table in set(tables) & set(needed):
            plain, aligned = self._captures_of(table, csi)
            alike = self._like_the_first(table, aligned)
            plain, aligned = plain[alike].mean(0), aligned[alike].mean(0)
            mean = run.instrument.bands[table].features((plain if _held(plain, aligned) else aligned)[None])
            self._means.setdefault(table, {})[measurement.point] = int(alike.sum()), mean

    def keep(self, table: int, leg: list[Unconfirmed]) -> None:
        """Stores the means of these samples, and forgets the table's others."""
        means = self._means.pop(table, {})
        if leg := [entry for entry in leg if entry.point in means]:
            captures, features = zip(*(means[entry.point] for entry in leg), strict=True)
            sample_ids = np.array([entry.sample_id for entry in leg])
            keep_means(self._run.store, table, sample_ids, np.array(captures), Features.join([*features]))

    def _has_only_a_shape(self, table: int, captures: list[Array]) -> bool:
        """One antenna with no steady phase, among echoes. A shift along their fronts barely changes it."""
        if len(captures[0][table]) > 1 or not self._check.hears_echoes(table):
            return False
        if len(captures) > 1:  # a slow station gives so many only now and then
            plain, aligned = self._captures_of(table, captures)
            has_phase = self._run.instrument.bands[table].has_phase
            self._locked[table] = has_phase and _held(plain.mean(0), aligned.mean(0))
        return not self._locked.get(table, True)

    def _captures_of(self, table: int, captures: list[Array]) -> tuple[Array, Array]:
        """As they came, and with the phase and timing of the first."""
        csi = np.nan_to_num(np.array([each[table] for each in captures]), posinf=0, neginf=0)
        return csi, self._run.instrument.bands[table].aligned(csi, csi[0])

    def _like_the_first(self, table: int, aligned: Array) -> Array:
        """Only the first goes through the checks, and a fault in another would pass for a shift."""
        differences = squared(aligned - aligned[0]).sum((1, 2))
        if len(aligned) > 1:
            self._differences[table].append(float(np.median(differences[1:])))
        usual = np.median(self._differences[table] or 0) + ROUNDING * squared(aligned[0]).sum()
        # Few values scatter more by chance.
        return differences <= MOST_DIFFERENCE * (1 + 8 / aligned[0].size) * usual


def _held(plain_mean: Array, aligned_mean: Array) -> bool:
    """Whether the captures had one phase."""
    return bool(squared(plain_mean).sum() > LOCKED_SHARE * squared(aligned_mean).sum())
