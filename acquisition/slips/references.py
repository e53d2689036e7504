"""Visits to reference points, and what their CSI shows of each table, the room and the radio.

One visit seldom rules out half a millimetre, as the room's drift looks partly like a shift. But different
points err independently, and a slip stays until the table is homed. So the visits after a sample can be
pooled, even if batches lie between them: in a restless room a batch is confirmed a few batches later, and the
tables travel no farther for it.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.dsp.features import SHAPES
from ...labelling.dsp.fingerprint import (
    CAPTURES,
    CHANGED,
    SIGMAS_TO_BLAME,
    SIGMAS_TO_CLEAR,
    Comparison,
    Fingerprint,
    Slip,
    antenna_corrections,
    phase_steps_rad,
)
from ..engine.run import Run
from ..planning.plan import APART_MM
from ..stations.part import StationPart
from . import room_and_radio
from .baseline import Baseline
from .decision import Observation
from .room_and_radio import PhaseHistory

MOST_POOLED = 10  # reference points
SIGMAS_TO_SUSPECT = 3.5
SIGMAS_TO_SHOW = SIGMAS_TO_CLEAR + 1.5  # with the displacement that noise alone gives
DRIFT_REACH = 2  # times the limit: a smaller shift may be the room's drift
DOUBT_DECAY = 0.95  # for each check that finds the table in place
MANY_ANTENNAS = 16
SLIGHT_MM = 0.12  # as far as a homing or a belt may leave a table off
NEAR_MM = 2  # beyond this a shift leaves more unexplained, as a changed room does


@dataclass(frozen=True)
class Visit:
    reference: int
    last_id: int  # of the samples before it
    age_s: float  # of the baseline
    found: dict[int, Comparison]  # by table

    @property
    def drift_discounted(self) -> bool:
        return all(each.drift_discounted for each in self.found.values())


class References:
    def __init__(self, run: Run, baseline: Baseline) -> None:
        self._run, self.baseline = run, baseline
        self.round: list[Visit] = []  # since the tables last recorded, waited or homed
        self.corrections: Array | None = None  # from the antennas' gains now to those of the baseline
        self.on_alert = False  # after a sign of a change in the room, until a visit finds none
        self.room_limit = math.inf  # the least share of the power that the last visit would call a change
        values = run.instrument.radios[0].antennas * run.instrument.bands[0].shapes
        self.few_antennas = values < MANY_ANTENNAS * SHAPES  # or so few tones that it comes to the same
        self._pools: defaultdict[int, dict[int, Visit]] = defaultdict(dict)  # by table and site
        # (references, tables): the first reference at which the table stands about there. In a rig of mixed
        # kinds it may not move between two, whose visits would then share their errors.
        apart_mm = np.abs(baseline.centres_mm[:, None] - baseline.centres_mm).max(3)
        self._sites: Array = (apart_mm < APART_MM / 2).argmax(0)
        self._unlearned: defaultdict[int, deque[Visit]] = defaultdict(lambda: deque(maxlen=4 * MOST_POOLED))
        self._confirmed_id: dict[int, int] = {}  # by table: the last sample that was shown to be in place
        self._doubt: defaultdict[int, float] = defaultdict(lambda: 1.0)  # true errors over stated sigmas
        self._phases: defaultdict[tuple[int, int], PhaseHistory] = defaultdict(PhaseHistory)  # station, table
        self._last_heard: dict[int, tuple[int, Visit]] = {}  # by station: as `_last`, with its own epoch
        self.new_phases: list[int] = []  # the stations that had them at the last visit
        self._last: tuple[int, Visit] | None = None  # the epoch, and the last visit that found no change
        self._csi = np.empty(0)

    @property
    def sees_room(self) -> bool:
        """Whether even a distant door would show."""
        few, many = room_and_radio.FAINT_DOOR_WITH_FEW_ANTENNAS, room_and_radio.FAINT_DOOR
        return self.room_limit <= (few if self.few_antennas else many)

    def adopt(self, visits: list[dict[int, Comparison]]) -> None:
        """Learns what is usual from the visits that ended a new baseline."""
        for found in visits:
            self._accept(Visit(0, -1, self._age_s(), found))
        # At one point alone, steps of the radio's phases take more visits to learn.
        for _ in range(4 - len(visits)):
            self.round = []
            self.visit(-1)

    def visit(self, last_id: int) -> dict[int, Observation]:
        """Goes to the nearest point that this round has not seen, if any. Gives what is not as it was."""
        run, baseline, seen = self._run, self.baseline, [visit.reference for visit in self.round]
        distances_mm = np.abs(baseline.centres_mm - run.fleet.target_mm)[:, run.fleet.active].max((1, 2))
        reference = min(range(len(distances_mm)), key=lambda each: (each in seen, distances_mm[each]))
        targets_mm = run.fleet.everyone(baseline.centres_mm[reference])
        self._csi = run.instrument.observe(targets_mm, captures=CAPTURES).csi
        prints = baseline.fingerprints[reference]
        found = {table: prints[table].compare(self._csi[table], baseline.drift) for table in run.fleet.active}
        self.round.append(visit := Visit(reference, last_id, self._age_s(), found))
        changes = self._room_changes(visit)
        self.on_alert = Observation.ROOM_DIFFERS in changes.values()
        if not changes and self._has_new_phases(visit):
            changes = dict.fromkeys(found, Observation.RADIO_DIFFERS)
        if not changes:
            self._accept(visit)
        for table in found.keys() - changes.keys():
            site = int(self._sites[reference, table])
            self._pools[table].pop(site, None)
            self._pools[table][site] = visit
            self._unlearned[table].append(visit)
        return changes

    def observe(self, table: int, limit_mm: float) -> tuple[Observation, Slip]:
        """What this round shows of a table whose channel is the baseline's."""
        pool = self._pool(table)
        fresh = [found for visit, found in pool if any(visit is each for each in self.round)]
        slip = _consensus(fresh)
        if self._rules_out(table, limit_mm, slip, len(fresh)):
            return Observation.IN_PLACE, slip
        agreed = _agree(fresh[:2]) or self._site_count(table) == 1  # parked users have only their own place
        if agreed and slip.size_mm > max(DRIFT_REACH * limit_mm, SIGMAS_TO_BLAME * slip.sigma_mm):
            return Observation.SHIFTED, slip
        for count in range(len(fresh), len(pool) + 1):
            pooled = _consensus([found for _, found in pool[:count]])
            if pooled.size_mm > max(0.6 * limit_mm, SIGMAS_TO_SUSPECT * pooled.sigma_mm):
                return Observation.SUSPECT, pooled
        return Observation.CANNOT_TELL, slip

    def last_shown(self, table: int, limit_mm: float) -> tuple[int, Slip] | None:
        """The id of the last sample that the visits since show to be in place, and how well."""
        pool = self._pool(table)
        for count in range(1, len(pool) + 1):
            if self._rules_out(table, limit_mm, slip := Slip.of([found for _, found in pool[:count]]), count):
                return pool[count - 1][0].last_id, slip
        return None

    def _rules_out(self, table: int, limit_mm: float, slip: Slip, points: int) -> bool:
        """One point's drift can hide a creep, so alone it needs a sigma more, if there are others."""
        alone = points == 1 and self._site_count(table) > 1
        return slip.is_within(limit_mm) and (not alone or slip.largest_mm() + slip.sigma_mm < limit_mm)

    def usual_sigma_mm(self, table: int) -> float:
        sigmas_mm = self.baseline.sigmas_mm[:, table]
        return median(sigmas_mm.tolist()) if len(sigmas_mm) else math.inf  # at each stop: NumPy's is slow

    def finest_mm(self, table: int, points: int = MOST_POOLED) -> float:
        """The smallest slip that visits to so many points could usually rule out."""
        points = min(points, self._site_count(table))
        return SIGMAS_TO_SHOW * self._doubt[table] * self.usual_sigma_mm(table) / math.sqrt(points)

    def compare(self, table: int, fingerprint: Fingerprint, csi: Array) -> Comparison:
        return self._widened(table, fingerprint.compare(csi, self.baseline.drift))

    def users_look_swapped(self) -> bool:
        """Whether, at the last visit, a table's channel was another's baseline and not its own."""
        visit = self.round[-1]
        strangers = [table for table, found in visit.found.items() if not found.mismatch <= CHANGED]
        prints = self.baseline.fingerprints[visit.reference]
        return any(
            prints[other].compare(self._csi[table]).mismatch <= CHANGED
            for table in strangers
            for other in strangers
            if other != table
        )

    def in_place(self, table: int, last_id: int, slip: Slip, *, by_gauge: bool) -> None:
        """What the visits up to that sample showed was the room's drift, and is learned as such.

        Later visits to the same point would overlook a slip that was learned with it. So a clear one is not
        learned, and the CSI must find the table in place once more, by when a creep has grown.
        """
        waiting, sure_id = self._unlearned[table], last_id if by_gauge else self._confirmed_id.get(table, -1)
        self._confirmed_id[table] = last_id
        while waiting and waiting[0].last_id <= sure_id:
            change = waiting.popleft().found[table].change
            if slip.size_mm < max(SLIGHT_MM, SIGMAS_TO_CLEAR * slip.sigma_mm):
                self.baseline.drift.learn(change)
        self._doubt[table] = max(1, self._doubt[table] * DOUBT_DECAY)

    def distrust(self, table: int, mistaken: Slip) -> None:
        """Widens its sigmas, so that this shift of a table that was in place would raise no alarm."""
        self._doubt[table] *= max(1, mistaken.size_mm / mistaken.sigma_mm / SIGMAS_TO_CLEAR)

    def forget(self, table: int) -> None:
        """After homing, earlier visits say nothing of where it is."""
        self._pools[table].clear()
        self._unlearned[table].clear()

    def _site_count(self, table: int) -> int:
        return len(set(self._sites[:, table].tolist()))

    def _room_limit(self, visit: Visit) -> float:
        """The share of the power by which the room may seem to differ from the baseline."""
        step = room_and_radio.STEP_WITH_FEW_ANTENNAS if self.few_antennas else room_and_radio.STEP
        if self._last is None and not self.on_alert:
            step = max(step, room_and_radio.STEP_BETWEEN_RUNS)
        return self.baseline.history.limit(visit.age_s, step, visit.drift_discounted)

    def _age_s(self) -> float:
        return abs(clock.time_ns() / 1e9 - self.baseline.taken_s)

    def _pool(self, table: int) -> list[tuple[Visit, Comparison]]:
        """The latest visit to each point, newest first."""
        visits = list(self._pools[table].values())[::-1][:MOST_POOLED]
        return [(visit, self._widened(table, visit.found[table])) for visit in visits]

    def _widened(self, table: int, found: Comparison) -> Comparison:
        """A sigma from the few values of a small array can be far too small by chance."""
        if self.few_antennas:
            found = found.no_finer_than(self.usual_sigma_mm(table))
        return replace(found, sigma_mm=self._doubt[table] * found.sigma_mm)

    def _room_changes(self, visit: Visit) -> dict[int, Observation]:
        strangers = [table for table, found in visit.found.items() if not found.mismatch <= CHANGED]
        limit = self._room_limit(visit) * (room_and_radio.CALM_AGAIN if self.on_alert else 1)
        # One changed channel among many is a far slip; several are a person or a door.
        if len(strangers) >= min(2, len(visit.found)) or (not strangers and _room_change(visit) > limit):
            return dict.fromkeys(visit.found, Observation.ROOM_DIFFERS)
        return dict.fromkeys(strangers, Observation.OTHER_CHANNEL)

    def _phase_steps_rad(self, visit: Visit, station: StationPart) -> dict[int, tuple[float, float]]:
        """Since the last visit of that station's epoch."""
        epoch, before = self._last_heard.get(station.index, (None, None))
        if not before or epoch != self._run.log.station_epochs[station.index]:
            return {}
        own = partial(station.own_comparison, joined=self._run.instrument.bands[0])
        return {
            t: phase_steps_rad(own(before.found[t]), own(now), station.band) for t, now in visit.found.items()
        }

    def _has_new_phases(self, visit: Visit) -> bool:
        """Every user sees a change of the radio."""
        self.new_phases = [
            station.index
            for station in self._run.instrument.stations_in_use
            if (steps_rad := self._phase_steps_rad(visit, station))
            and all(self._phases[station.index, t].is_new(*step) for t, step in steps_rad.items())
        ]
        return bool(self.new_phases)

    def _accept(self, visit: Visit) -> None:
        run, baseline = self._run, self.baseline
        for station in run.instrument.stations_in_use:
            for table, step_rad in self._phase_steps_rad(visit, station).items():
                self._phases[station.index, table].steps_rad.append(step_rad)
            self._last_heard[station.index] = run.log.station_epochs[station.index], visit
        self.corrections = antenna_corrections(list(visit.found.values()), run.instrument.bands[0])
        if not self._last or self._last[0] != run.epoch:
            run.store.set_corrections(run.epoch, self.corrections * baseline.corrections)
        self._last = run.epoch, visit
        if change := _room_change(visit):
            baseline.history.entries.append((visit.age_s, change, visit.drift_discounted))
        self.room_limit = self._room_limit(visit)
        sigmas_mm = [
            visit.found[t].sigma_mm if t in visit.found else math.inf for t in range(len(run.rig.tables))
        ]
        baseline.sigmas_mm = np.vstack([baseline.sigmas_mm, sigmas_mm])[-MOST_POOLED:]


def _room_change(visit: Visit) -> float:
    """The geometric mean over the tables that are near their points; 0 if none is."""
    changes = [
        found.room_change + room_and_radio.FAINTEST / 10
        for found in visit.found.values()
        if math.hypot(*found.displacement_mm) < max(NEAR_MM, SIGMAS_TO_CLEAR * found.sigma_mm)
    ]
    return float(np.exp(np.mean(np.log(changes)))) if changes else 0


def _agree(visits: list[Comparison]) -> bool:
    """One reference point alone never blames a table: the fault may be the point's."""
    if len(visits) < 2:
        return False
    first, second = visits
    apart_mm = math.hypot(*(first.displacement_mm - second.displacement_mm))
    size_mm = math.hypot(*first.displacement_mm)  # a large slip is measured less well than its sigma says
    return apart_mm <= SIGMAS_TO_BLAME * math.hypot(first.sigma_mm, second.sigma_mm) / 1.4 + 0.3 * size_mm


def _consensus(visits: list[Comparison]) -> Slip:
    """Of three or more, those that agree with none of the others are left out."""
    agreed = [
        visit for visit in visits if any(other is not visit and _agree([visit, other]) for other in visits)
    ]
    return Slip.of(agreed or visits)
