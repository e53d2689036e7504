"""A run's plan, which may grow.

With `grid.until_db`, the channel map is tested after each round of rows, and more are asked for where it is
poor.
"""

import math
from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ...labelling.curation.map_target import MAP_FACT, MapTarget, TableTest
from ...labelling.curation.wording import counted
from ...labelling.reading.dataset import Dataset, open_dataset
from ..engine.events import Event
from ..engine.run import Run
from ..planning.growth import FEWEST_COUNTED, NO_TEST, ROUNDS, is_asked
from ..planning.plan import Growth, Plan

POOR_DB = -1.5  # from the target: a band with more error gets more rows
NEAR_DRIFT_DB = 6  # an error this near to the drift is no matter of rows
FIRST_DRIFT_DOUBT_DB = 8  # the first rows are so far apart that some of the channel passes for drift
FEWEST_BANDS = 3  # with fewer between the first rows, all of it may
LEAST_GAIN_DB = 1  # of a halving that was worth its time


class RunPlan:
    """This one stays as it is."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self.plan = plan  # every point that may come to be measured; those asked for so far are wanted
        self.planned = [table.planned for table in run.store.setup.tables]  # samples, by rider

    def grow(self) -> Array | None:
        """Once all that was asked for is recorded and audited. Gives what is wanted besides, if anything."""
        return None


def run_plan(run: Run, plan: Plan) -> RunPlan:
    return Refinement(run, plan.growth) if plan.growth else RunPlan(run, plan)


class Refinement(RunPlan):
    def __init__(self, run: Run, growth: Growth) -> None:
        super().__init__(run, growth.whole)
        self._run, self._whole, self._role, until_db = run, growth.whole, growth.role, growth.until_db
        if fact := run.store.fact(MAP_FACT):
            self._target = MapTarget.of_fact(fact)
        else:
            self._target = MapTarget(until_db, self.planned, [0] * (int(self._role["band"].max()) + 1))
        self._keep(replace(self._target, until_db=until_db, out_of_reach=""))

    def grow(self) -> Array | None:
        run = self._run
        run.store.flush()
        with run.watch.phase("testing the map"), open_dataset(run.watch.folder) as data:
            found = {table.name: self._test(data, index) for index, table in enumerate(run.rig.tables)}
        tests = {name: test for name, test in found.items() if test}
        target = replace(self._target, rounds=[*self._target.rounds[:-1], tests])
        # A lost table may only lack rows that the others have.
        failing = [
            test for name, test in target.failing().items() if name in map(run.name_of, run.fleet.active)
        ]
        if not failing:
            return self._keep(target)
        poor = self._poor_bands(failing)
        halvings, halved = (target.halvings + poor).tolist(), np.flatnonzero(poor).tolist()
        grown = replace(target, halvings=halvings, last_halved=halved, rounds=[*target.rounds, {}])
        more = self._wanted(grown) & ~self._wanted(target)
        if reason := _why_out_of_reach(target, bool(more[self._role["test"] == NO_TEST].any())):
            return self._keep(replace(target, out_of_reach=reason))
        self._keep(replace(grown, planned=self._wanted(grown).sum(0)[run.rig.table_of].tolist()))
        worst_db = max(test.error_db for test in failing)
        added = counted(int(more[:, run.rig.table_of].sum()), "sample")
        run.log(
            Event.SURVEYED, f"the channel map is off by {worst_db:.1f} dB; adding {added} where it is poor"
        )
        return more

    def _keep(self, target: MapTarget) -> None:
        self._target, self.planned = target, target.planned
        self.plan = replace(self._whole, wanted=self._wanted(target))
        self._run.store.set_fact(MAP_FACT, target.as_fact())

    def _wanted(self, target: MapTarget) -> Array:
        return (
            self._whole.wanted & is_asked(self._role, np.array(target.halvings), len(target.rounds))[:, None]
        )

    def _test(self, data: Dataset, table: int) -> TableTest | None:
        from ...labelling.channel_map.held_out import hold_out  # late: other campaigns need none of it

        self._run.watch.end_if_due()
        own = data.select(table=table)
        role = self._role[own.point]
        unseen = role["test"] == len(self._target.rounds) - 1
        if unseen.sum() < FEWEST_COUNTED or unseen.all():
            return None
        found = hold_out(own, unseen)
        errors, bands = found.errors, role["band"][unseen]
        return TableTest(
            len(errors),
            _db(errors.mean()),
            _db(errors.mean() + 2 * errors.std(ddof=1) / math.sqrt(len(errors))),
            _db(found.drift),
            [
                _db(errors[bands == band].mean()) if band in bands else None
                for band in range(len(self._target.halvings))
            ],
            int(own.sample_id.max()),
            _db(errors.mean() + found.slow_drift),
        )

    def _poor_bands(self, failing: list[TableTest]) -> Array:
        """A mask. A band with no test of its own goes with those beside it."""
        poor = np.zeros(len(self._target.halvings), bool)
        for test in failing:
            errors_db = np.array(test.bands_db, float)
            tested = np.flatnonzero(~np.isnan(errors_db))
            errors_db = np.interp(np.arange(len(poor)), tested, errors_db[tested], right=-np.inf)
            poor |= errors_db >= min(self._target.until_db + POOR_DB, errors_db.max())
        return poor


def _why_out_of_reach(target: MapTarget, has_rows_left: bool) -> str:
    bearable_db = target.until_db
    if len(target.rounds) == 1:
        bearable_db += FIRST_DRIFT_DOUBT_DB if len(target.halvings) >= FEWEST_BANDS else math.inf
    for name, test in target.failing().items():
        if test.drift_db > bearable_db and test.error_db < test.drift_db + NEAR_DRIFT_DB:
            return (
                f"The room and the radio drift by {test.drift_db:.0f} dB, and more rows would not undo that."
            )
        before = target.rounds[-2].get(name) if len(target.rounds) > 1 else None
        if before and _gain_db(before, test, target.last_halved) < LEAST_GAIN_DB:
            return "The last rows did not make it better, so the room may be changing."
    if not has_rows_left:
        return "Where it is poor, the rows are as close as grid.step_mm allows."
    return (
        f"That is after {ROUNDS} rounds of rows, which is the limit." if len(target.rounds) >= ROUNDS else ""
    )


def _gain_db(before: TableTest, after: TableTest, bands: list[int]) -> float:
    pairs = np.array([before.bands_db, after.bands_db], float)[:, bands]
    was, now = (10 ** (pairs[:, ~np.isnan(pairs).any(0)] / 10)).sum(1)
    return _db(was / now) if now else math.inf


def _db(share: float) -> float:
    return round(10 * math.log10(max(share, 1e-12)), 2)
