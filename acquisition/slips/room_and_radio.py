"""Whether room and radio are as they were, judged by what visits to the reference points usually show.

A still room drifts, and so do a radio's phases, but gradually. A door or a relocked oscillator is a step. So
each visit is compared with the last few, and not with a fixed limit.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

RECENT, REMEMBERED = 4, 16  # visits
STEP = 1.9  # times the most that the last visits showed
STEP_WITHIN_DRIFT = 3  # up to MOST_DRIFT
STEP_WITH_FEW_ANTENNAS = 6  # their visits differ more by chance
STEP_BETWEEN_RUNS = 4  # hours of drift may lie between
CALM_AGAIN = 0.7  # of the limit; a change near it must not come and go
FAINTEST = 1.5e-4  # share of the power; less is no change to speak of, even in a room that never drifts
MOST_DRIFT = 1e-3  # twice what a still room showed at KU Leuven
LEFT_BY_LEARNING = 0.5  # of that, at most, once its first patterns are known
SETTLED_S = 60  # after which drift has stopped growing
ONE_MOMENT_S = 5  # within which visits all see the same drift
# A rig whose limit is higher could miss a distant door, and so cannot tell.
FAINT_DOOR = 1.3e-3
FAINT_DOOR_WITH_FEW_ANTENNAS = 3e-4
LEAST_PHASE_STEP_RAD = math.radians(15)
LEAST_CLOCK_STEP_RAD = math.radians(30)


class RoomHistory:
    def __init__(self, entries: Iterable[Sequence[float]] = ()) -> None:
        # Of the last visits to an unchanged room: the baseline's age in seconds, the change since it, and
        # whether learned drift was discounted.
        self.entries = deque(entries, maxlen=REMEMBERED)

    def limit(self, age_s: float, step: float, discounted: bool) -> float:
        """The share of the power by which an unchanged room may differ from a baseline of this age."""
        if not self.entries:
            return math.inf
        then_s, changes, were_discounted = np.transpose(self.entries)
        most = MOST_DRIFT * (LEFT_BY_LEARNING if discounted else 1)
        # Drift shows twice as much at some points as at others, and the last few visits may all be to quiet
        # ones. So older visits count too, as far as a still room could explain the change.
        drift = min(STEP_WITHIN_DRIFT * changes[were_discounted == discounted].max(initial=0), most)
        # The first visits may have come before any drift rose out of the noise.
        if len(changes) < RECENT or np.ptp(then_s) < ONE_MOMENT_S:
            drift = max(drift, most / 2)
        then_s, changes, were_discounted = then_s[-RECENT:], changes[-RECENT:], were_discounted[-RECENT:]
        changes = changes * np.where(were_discounted < discounted, LEFT_BY_LEARNING, 1)
        # Drift is smooth, so at first its power grows with the square of the time. A larger step covers that.
        growth = min(age_s, SETTLED_S) / then_s.clip(min=1)
        grown = (changes * growth * np.maximum(growth * STEP / step, 1)).max()
        return float(max(step * changes.max(), step * min(grown, most / STEP), drift, FAINTEST))


class PhaseHistory:
    """Steps of the radio's phases from visit to visit, as `phase_steps_rad` gives them."""

    def __init__(self) -> None:
        self.steps_rad = deque[tuple[float, float]](maxlen=8)

    def is_new(self, within_rad: float, whole_rad: float) -> bool:
        """A clock whose phase is new in every capture sets itself a limit that no step reaches."""
        usual_rad = np.sqrt(np.mean(np.square(self.steps_rad or [(0, 0)]), axis=0))
        whole_is_known = len(self.steps_rad) >= 3
        return bool(
            within_rad > max(LEAST_PHASE_STEP_RAD, 5 * usual_rad[0])
            or (whole_is_known and whole_rad > max(LEAST_CLOCK_STEP_RAD, 8 * usual_rad[1]))
        )
