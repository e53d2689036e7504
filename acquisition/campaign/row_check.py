"""Looks along each stepped row for a jump of the CSI, on rigs whose audit sees little.

The position checks see only what lasts until the end of a leg. A cable that pulls the antenna aside at one
point, or a slip that is soon undone, shows as a jump. One capture leaves doubt, so the table goes back and
looks across that point more precisely. A jump that is there every time is the point's, and no retake helps.
The audit finds what is fainter, and flown rows are left to it. The points that it doubts get the same look.
"""

from collections import defaultdict, deque
from itertools import groupby

import numpy as np

from ...common.arrays import Array
from ...labelling.curation.wording import counted
from ...labelling.dsp.features import Band
from ...labelling.dsp.fingerprint import CAPTURES, average
from ...labelling.dsp.row_jumps import LONGEST_STEP, SIDE, RowJumps, straight_rows
from ...labelling.findings import Finding
from ..engine.events import Event
from ..engine.run import Run
from ..planning.plan import Plan
from ..slips.provisional import Unconfirmed
from .remaining import Remaining

PULLED = "pulled_points"  # a fact: a later run records such a point alone, with no row to show a jump
FEWEST_TO_LEARN, FLOWN_TO_LEARN, MEMORY = 16, 100, 2000  # samples
CHANCE_TO_LOOK, CHANCE_TO_RETAKE = 2e-3, 1e-9  # that noise alone gives such a jump
HARMLESS_SHARE = 0.4  # of checks.slip_mm
LEAST_SEEN = 6  # the chi-square of a look, whose own noise is an eighth of a capture's
LOOKS, LOOKS_AGREE = 3, 2.5  # those that differ by a larger factor saw a person, or the radio
MOST_DOUBTS = 3  # that are looked at in one table's leg
MOST_ALONE = 6  # consecutive places
JUMPED = "the CSI jumped along a row"
JUMPS_THERE = "its CSI jumps away from its row on every visit"


class RowCheck:
    def __init__(self, run: Run, plan: Plan, remaining: Remaining) -> None:
        self._run, self._plan, self._remaining = run, plan, remaining
        # By table, and the antennas that were heard.
        self._learned: defaultdict[tuple[int, bytes], deque[Array]] = defaultdict(
            lambda: deque(maxlen=MEMORY)
        )
        self._retaken: set[tuple[int, int]] = set()  # tables and points
        self._doubted: set[tuple[int, int]] = set()
        # By table's name and point, the units in which it was judged; None is infinite.
        self._pulled: dict[str, dict[str, list[float | None]]] = run.store.fact(PULLED) or {}
        self._left_empty: list[str] = []
        self._visits: dict[int, list[Unconfirmed]] = {}  # of the leg in hand, by each one's first point

    def doubt(self, table: int, points: list[int]) -> None:
        """Of points that the audit has rejected. A few alone are retaken with no row, so they get a look.

        In a longer stretch, so do the ends of rows: a step beside one may be that point's own. On a rail or a
        turntable, the stretch is the row.
        """
        ordered = np.sort(points)
        for group in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1):
            places_mm = self._plan.targets_mm[group.astype(int), table]
            visits_mm = np.array([place_mm for place_mm, _ in groupby(places_mm.tolist())])
            if len(visits_mm) <= MOST_ALONE:
                self._doubted |= {(table, point) for point in group.tolist()}
                continue
            rows = [np.arange(len(visits_mm))]
            if len(self._run.fleet.stages[table].axes) > 1:
                rows = straight_rows(visits_mm, self._run.instrument.wavelength_mm)
            for row in rows:
                ends = (places_mm[:, None] == visits_mm[row[[0, -1]]]).all(2).any(1)
                self._doubted |= {(table, point) for point in group[ends].tolist()}

    def check(self, table: int, leg: list[Unconfirmed]) -> None:
        """Rejects what it finds among these samples, which are in the order of recording.

        Repeats at one place share the fate of the first.
        """
        by_place = groupby(leg, lambda entry: self._plan.targets_mm[entry.point, table].tolist())
        self._visits = {visit[0].point: visit for visit in (list(entries) for _, entries in by_place)}
        leg = [first for first, *_ in self._visits.values() if not self._is_pulled_again(table, first)]
        run, jumps, learned = self._run, self._jumps(table), self._misses(table)
        if self._plan.flown and len(learned) >= FLOWN_TO_LEARN:  # going back would cost more than a row
            return
        rows, heard = self._rows(leg), run.instrument.antennas_heard
        misses = [
            jumps.misses(run.store.read_csi(_ids(row)).compress(heard, 1), _read_back_mm(row)) for row in rows
        ]
        learned.extend(miss for row in misses for miss in row if np.isfinite(miss).all())
        if len(learned) < FEWEST_TO_LEARN or self._plan.flown:
            return
        units, looked = jumps.units(np.array(learned)), 0
        for row, scores in zip(rows, (np.nan_to_num(each) / units for each in misses), strict=True):
            doubts = (scores / jumps.limits(CHANCE_TO_LOOK)).max(1)
            while looked < MOST_DOUBTS and doubts[worst := int(doubts.argmax())] > 1:
                around, looked = slice(max(worst - SIDE - 1, 0), worst + SIDE + 2), looked + 1
                culprit = self._culprit(table, row[around], units)
                if culprit and self._reject_if_pulled(table, culprit, units):
                    leg = [each for each in leg if each is not culprit]
                elif (scores[worst] > jumps.limits(CHANCE_TO_RETAKE)).any():
                    self._retake(table, leg, row[worst])
                    return
                doubts[around] = 0

    def cause_of_loss(self) -> str:
        """Why points are left empty, if any are."""
        if not self._left_empty:
            return ""
        return (
            f"at {counted(len(self._left_empty), 'point')} the CSI jumps away from its row on every visit "
            f"(the first is {self._left_empty[0]}). "
            "Look there for a cable that pulls at the antenna, or something in the carriage's way. "
            "If there is none, check with a ruler that no axis moves twice or half as far as told"
        )

    def _is_pulled_again(self, table: int, entry: Unconfirmed) -> bool:
        """Rejects it if so. Only a point that the audit doubted, or that was found pulled, is looked at."""
        if known := self._pulled.get(self._run.name_of(table), {}).get(str(entry.point)):
            return self._reject_if_pulled(table, entry, np.array([unit or np.inf for unit in known]))
        if (table, entry.point) not in self._doubted or len(self._misses(table)) < FEWEST_TO_LEARN:
            return False
        return self._reject_if_pulled(table, entry, self._jumps(table).units(np.array(self._misses(table))))

    def _rows(self, leg: list[Unconfirmed]) -> list[list[Unconfirmed]]:
        """Each ends where an antenna dies or revives, which is a jump too, but no shift.

        With several stations, each lies in one epoch, and has all those that are in use now.
        """
        if not leg:
            return []
        run, labels = self._run, self._run.store.labels(sample_ids=_ids(leg))
        epochs = np.zeros(len(leg), int)
        if group := run.hardware.group:
            epochs = np.where(labels["missing_stations"].astype(int) & ~group.missing, -1, labels["epoch"])
        kinds = zip(epochs.tolist(), (labels["flags"] & Finding.DEAD_ANTENNA).tolist(), strict=True)
        alike = groupby(zip(kinds, leg, strict=True), lambda pair: pair[0])
        stretches = [[entry for _, entry in pairs] for (epoch, _), pairs in alike if epoch >= 0]
        return [
            entries[row[0] : row[-1] + 1]
            for entries in stretches
            for row in straight_rows(_read_back_mm(entries), run.instrument.wavelength_mm)
        ]

    def _misses(self, table: int) -> deque[Array]:
        return self._learned[table, self._run.instrument.antennas_heard.tobytes()]

    def _jumps(self, table: int) -> RowJumps:
        run, antennas_mm = self._run, np.array(self._run.store.setup.antenna_positions_mm)
        harmless_mm = HARMLESS_SHARE * run.checks.limit_mm
        heard = run.instrument.antennas_heard
        band = (
            run.instrument.bands[table]
            if heard.all()
            else Band.of_radio(run.instrument.radios[table].only(heard))
        )
        return RowJumps(band, antennas_mm[heard], run.instrument.wavelength_mm, harmless_mm)

    def _places_mm(self, table: int, entries: list[Unconfirmed]) -> Array:
        return self._plan.targets_mm[[entry.point for entry in entries], table]

    def _retake(self, table: int, leg: list[Unconfirmed], jump: Unconfirmed) -> None:
        """A jump may be either end of a stretch, so the leg is retaken. If it jumps again, the radio does."""
        run, firsts = self._run, [jump] if (table, jump.point) in self._retaken else leg
        entries = [entry for first in firsts for entry in self._visits[first.point]]
        self._remaining.reject_these(table, entries, JUMPED, retake=True)
        self._retaken |= {(table, entry.point) for entry in leg}
        run.watch.status.retaken += len(entries)
        message = f"table {run.name_of(table)}: retaking {counted(len(entries), 'sample')}, as {JUMPED}"
        run.log(Event.RETAKE, message, table)

    def _culprit(self, table: int, stretch: list[Unconfirmed], units: Array) -> Unconfirmed | None:
        """A sample that is off spoils its neighbours' predictions as much, so each gets a look of its own."""
        if self._look(table, self._places_mm(table, stretch), units).max() < 1:
            return None
        return max(stretch, key=lambda entry: self._look_across(table, entry, units).max())

    def _reject_if_pulled(self, table: int, entry: Unconfirmed, units: Array) -> bool:
        run, point_mm, looks = self._run, self._plan.targets_mm[entry.point, table], list[Array]()
        for _ in range(LOOKS):
            looks.append(self._look_across(table, entry, units))
            lowest, highest = np.min(looks, axis=0), np.max(looks, axis=0)
            if not ((lowest > 1) & (highest < LOOKS_AGREE * lowest)).any():
                return False
        self._remaining.reject_these(table, self._visits[entry.point], JUMPS_THERE, retake=False)
        own = self._pulled.setdefault(run.name_of(table), {})
        own[str(entry.point)] = [unit if unit < np.inf else None for unit in units.tolist()]
        run.store.set_fact(PULLED, self._pulled)
        self._left_empty.append(f"on table {run.name_of(table)} at {run.fleet.stages[table].named(point_mm)}")
        run.log(Event.AUDIT, f"the point {self._left_empty[-1]} is left empty: {JUMPS_THERE}", table)
        return True

    def _look_across(self, table: int, entry: Unconfirmed, units: Array) -> Array:
        """(3,): the point's own, in a short and fine row within the plan's area."""
        run, all_mm = self._run, self._plan.targets_mm[:, table]
        step_mm = round(LONGEST_STEP / 2 * run.instrument.wavelength_mm, 2)
        ways = np.eye(all_mm.shape[1])[run.fleet.stages[table].axes, None]
        rows_mm = all_mm[entry.point] + step_mm * np.arange(-SIDE, SIDE + 1)[:, None] * ways
        inside = ((rows_mm >= all_mm.min(0)) & (rows_mm <= all_mm.max(0))).all(2)
        inside &= np.array([[run.fleet.floors[table].reaches(tuple(at)) for at in row] for row in rows_mm])
        axis = int(inside.sum(1).argmax())
        return self._look(table, rows_mm[axis, inside[axis]], units)[inside[axis, :SIDE].sum()]

    def _look(self, table: int, places_mm: Array, units: Array) -> Array:
        """(places, 3): the misses of means of several captures, over the least that counts as a jump."""
        run, jumps, locked = self._run, self._jumps(table), np.isfinite(units[0])
        heard = run.instrument.antennas_heard
        with run.watch.phase("looking at a jump"):
            bursts = [
                run.instrument.burst({table: tuple(at)}, CAPTURES)[:, table] for at in places_mm.tolist()
            ]
        csi = [burst.mean(0) if locked else average(burst, run.instrument.bands[table]) for burst in bursts]
        if not np.array_equal(heard, run.instrument.antennas_heard):  # a station has left meanwhile
            return np.zeros((len(places_mm), 3))
        misses = np.nan_to_num(jumps.misses(np.array(csi).compress(heard, 1), places_mm, CAPTURES))
        return misses / units / np.maximum(jumps.degrees, LEAST_SEEN)


def _ids(entries: list[Unconfirmed]) -> list[int]:
    return [entry.sample_id for entry in entries]


def _read_back_mm(entries: list[Unconfirmed]) -> Array:
    return np.array([entry.readback_mm for entry in entries])
