"""Visits to reference points, which show whether each table still stands where its counter says."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import (
    CAPTURES,
    CHANGED,
    SIGMAS_TO_BLAME,
    SIGMAS_TO_CLEAR,
    Comparison,
    Fingerprint,
    Slip,
    antenna_corrections,
    average,
)
from ..engine.run import Run
from .by_homing import HomingGauge
from .by_limit_switch import Gauges
from .reference_survey import Baseline, survey_name

SIGMAS_TO_SUSPECT = 3.5
MOST_VISITS = 5  # for one verdict
DRIFT_REACH = 2  # times checks.slip_mm: a smaller shift may be the room's drift
# Drift is gradual, so a mismatch that leaps on most tables at once is the room, however small it is.
LEAP, LEAP_MISMATCH = 4.5, 0.8
LEAP_AFTER_BREAK = 2.5  # a break along a row has already shown that something happened
DOUBT_DECAY = 0.95  # for each look that finds all in place


@dataclass(frozen=True)
class Look:
    slips: dict[int, Slip]
    shifted: frozenset[int]  # tables that stand a little off
    changed: frozenset[int]  # tables whose channel is another: a changed room, or a far slip

    @property
    def astray(self) -> frozenset[int]:
        return self.shifted | self.changed

    def how_far(self, table: int) -> str:
        return "far" if table in self.changed else f"{math.hypot(*self.slips[table].displacement_mm):.2f} mm"


class References:
    def __init__(self, run: Run, survey: Baseline) -> None:
        self._run, self.survey = run, survey
        self._gauges, self._homing_gauge = Gauges(run), HomingGauge(run)
        self.corrections: Array | None = None  # from the antennas' gains now to those of the survey
        self._corrected_epoch: int | None = None
        self._mismatches = deque[dict[int, float]](maxlen=8)  # of the last looks that found all in place
        self.alert = False  # since a break or a leap, until a look finds all in place
        self._doubt = 1.0  # by how much the CSI's errors have lately exceeded its own sigma
        self._sensitivity_mm: dict[str, float | None] = run.store.fact("slip_sensitivity_mm") or {}

    @property
    def outdated(self) -> bool:
        return self.survey.name != survey_name(self._run)

    def look(self) -> Look:
        """Visits the nearest reference and, while a table is in doubt, the next ones and the gauges."""
        run, tables = self._run, self._run.fleet.active
        distances_mm = np.abs(self.survey.centres_mm - run.fleet.target_mm)[:, tables].max((1, 2))
        nearest: list[int] = distances_mm.argsort()[:MOST_VISITS].tolist()
        visits: list[dict[int, Comparison]] = []
        slips: dict[int, Slip] = {}
        with run.watch.phase("references"):
            for reference in nearest:
                visits.append(self._visit(reference))
                slips = {table: _consensus([visit[table] for visit in visits]) for table in tables}
                if changed := self._changed(visits[-1], first=len(visits) == 1):
                    return self._conclude(nearest, visits, Look(slips, frozenset(), frozenset(changed)))
                if not any(
                    self._worth_a_visit([visit[table] for visit in visits], slips[table]) for table in tables
                ):
                    break
            doubted = [
                t for t in tables if self._verdict(slips[t]) != "in place" and self._within_drift(slips[t])
            ]
            for table, gauged in self._gauges.measure(doubted).items():
                if self._verdict(gauged) == "in place":
                    self.doubt(slips[table])
                slips[table] = gauged
            unsure = {table: slip for table, slip in slips.items() if self._verdict(slip) == "unsure"}
            slips |= self._homing_gauge.measure(unsure, self.survey.centres_mm[nearest[0]])
        shifted = frozenset(table for table in tables if self._blames(slips[table]))
        return self._conclude(nearest, visits, Look(slips, shifted, frozenset()))

    def compare(self, fingerprint: Fingerprint, csi: Array) -> Comparison:
        found = fingerprint.compare(csi, self.survey.drift)
        return replace(found, sigma_mm=self._doubt * found.sigma_mm)

    def was_drift(self, before: Slip, after: Slip) -> bool:
        """Whether a small shift outlived homing unchanged, and so was never the table's."""
        moved_mm = math.hypot(*(after.displacement_mm - before.displacement_mm))
        return self._within_drift(after) and moved_mm < self._run.checks.slip_mm / 2

    def doubt(self, mistaken: Slip) -> None:
        """Widens every sigma, so that this shift of a table that was in place would raise no alarm."""
        self._doubt *= max(1, math.hypot(*mistaken.displacement_mm) / mistaken.sigma_mm / SIGMAS_TO_CLEAR)

    def _changed(self, visit: dict[int, Comparison], first: bool) -> set[int]:
        if first and self._has_leapt(visit):
            self.alert = True
            return set(visit)
        return {table for table, found in visit.items() if not found.mismatch <= CHANGED}

    def _has_leapt(self, visit: dict[int, Comparison]) -> bool:
        if len(self._mismatches) < 3:
            return False
        usual = np.median([[look[table] for table in visit] for look in self._mismatches], axis=0)
        limits = LEAP_AFTER_BREAK * (usual + 0.02) if self.alert else np.maximum(LEAP * usual, LEAP_MISMATCH)
        # One table alone may have slipped, which its displacement will show.
        return bool(np.sum([found.mismatch for found in visit.values()] > limits) >= max(2, len(visit) / 2))

    def _within_drift(self, slip: Slip) -> bool:
        size_mm = math.hypot(*slip.displacement_mm)
        return size_mm < max(DRIFT_REACH * self._run.checks.slip_mm, SIGMAS_TO_BLAME * slip.sigma_mm)

    def _blames(self, slip: Slip) -> bool:
        """When nothing more can be measured, a likely slip is worth a retake."""
        likely_mm = max(self._run.checks.slip_mm, SIGMAS_TO_SUSPECT * slip.sigma_mm)
        return self._verdict(slip) == "slipped" or math.hypot(*slip.displacement_mm) > likely_mm

    def _verdict(self, slip: Slip) -> str:
        return slip.verdict(self._run.checks.slip_mm)

    def _visit(self, reference: int) -> dict[int, Comparison]:
        run, targets_mm = self._run, self._run.fleet.everyone(self.survey.centres_mm[reference])
        csi = run.observe(targets_mm, captures=CAPTURES).csi
        prints = self.survey.fingerprints[reference]
        visit = {table: self.compare(prints[table], csi[table]) for table in run.fleet.active}
        if not any(map(self._worth_more_captures, visit.values())):
            return visit
        thrice = np.stack([csi, *(run.observe(targets_mm, captures=CAPTURES).csi for _ in range(2))], axis=1)
        return {t: self.compare(prints[t], average(thrice[t], run.frequencies_hz(t))) for t in visit}

    def _worth_more_captures(self, found: Comparison) -> bool:
        """They cost less than the way to the next reference, and take up to a third off the sigma."""
        within_reach = SIGMAS_TO_CLEAR * found.sigma_mm < self._run.checks.slip_mm
        return within_reach and self._verdict(Slip.of([found])) == "unsure"

    def _worth_a_visit(self, visits: list[Comparison], slip: Slip) -> bool:
        """One reference alone never blames a table: the fault may be the reference's."""
        if self._verdict(slip) == "unsure":
            return SIGMAS_TO_CLEAR * visits[-1].sigma_mm / math.sqrt(MOST_VISITS) < self._run.checks.slip_mm
        return self._verdict(slip) == "slipped" and (self._within_drift(slip) or not _agree(visits[-2:]))

    def _conclude(self, references: list[int], visits: list[dict[int, Comparison]], look: Look) -> Look:
        run = self._run
        for table, slip in look.slips.items():
            verdict = (
                "changed" if table in look.changed else "shifted" if table in look.shifted else "in place"
            )
            stop, mismatch = self.survey.stops[references[0]], visits[-1][table].mismatch
            run.store.add_reference(
                run.wall_ns(), run.epoch, table, stop, slip.displacement_mm, slip.sigma_mm, mismatch, verdict
            )
        if not look.astray:
            self._learn(visits, look)
        return look

    def _learn(self, visits: list[dict[int, Comparison]], look: Look) -> None:
        run = self._run
        for table, slip in look.slips.items():
            if self._verdict(slip) == "in place":
                for visit in visits:
                    self.survey.drift.learn(visit[table].change)
            self._note_sensitivity(run.name_of(table), max(run.checks.slip_mm, slip.largest_mm()))
        self._doubt, self.alert = max(1, self._doubt * DOUBT_DECAY), False
        self._mismatches.append({table: found.mismatch for table, found in visits[0].items()})
        self.corrections = antenna_corrections(list(visits[-1].values()))
        if self._corrected_epoch != run.epoch:
            self._corrected_epoch = run.epoch
            run.store.set_corrections(run.epoch, self.corrections)

    def _note_sensitivity(self, name: str, slip_mm: float) -> None:
        """The dataset states the largest slip that a confirmation could have missed; None is any."""
        stated_mm = self._sensitivity_mm.get(name, 0)
        if stated_mm is not None and slip_mm > stated_mm:
            self._sensitivity_mm[name] = slip_mm if math.isfinite(slip_mm) else None
            self._run.store.set_fact("slip_sensitivity_mm", self._sensitivity_mm)


def _agree(visits: list[Comparison]) -> bool:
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
