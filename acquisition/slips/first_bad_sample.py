"""Which provisional samples to keep after a homing, which has erased the evidence of a slip.

Their own CSI remains. With the table in place, a sample's point is measured anew and the sample is placed
against that. A slip stays once it has happened, so a bisection finds the last sample that is still right.
"""

import bisect
import math
from functools import cache

import numpy as np

from ...labelling.dsp.fingerprint import CHANGED, Slip
from ..engine.events import Event
from ..engine.run import Run
from ..planning.plan import Plan
from .baseline import Site
from .provisional import Provisional, Unconfirmed
from .references import References

FEWEST_WORTH_A_SEARCH = 24  # fewer are retaken sooner than a few places are measured


def keep_those_in_place(
    run: Run, plan: Plan, samples: Provisional, references: References, limits_mm: dict[int, float]
) -> dict[int, float]:
    """Rejects each table's samples from the first that is not shown to be within its limit.

    Gives by how much those that it keeps may be off.
    """

    @cache
    def site_at(point: int) -> Site:
        return Site.measure(run, plan.targets_mm[point])

    @cache
    def slip_of(table: int, index: int) -> Slip:
        sample: Unconfirmed = samples.unconfirmed[table][index]
        site, csi = site_at(sample.point), run.store.read_csi([sample.sample_id])[0]
        found = references.compare(table, site.fingerprint(run, table, references.corrections), csi)
        if not found.mismatch <= CHANGED:
            return Slip(np.full(1, math.inf), 0)
        axes = run.fleet.stages[table].axes
        displacement_mm = found.displacement_mm - sample.readback_mm[axes] + site.readback_mm[0, table, axes]
        return Slip(displacement_mm, found.sigma_mm)

    def count_kept(table: int, limit_mm: float) -> int:
        count = len(samples.unconfirmed[table])
        if count < FEWEST_WORTH_A_SEARCH or references.finest_mm(table, 1) > limit_mm:
            return 0
        if slip_of(table, count - 1).is_within(limit_mm):
            return count
        return bisect.bisect(range(count - 1), False, key=lambda i: not slip_of(table, i).is_within(limit_mm))

    off_mm: dict[int, float] = {}
    for table, limit_mm in limits_mm.items():
        entries, kept = samples.unconfirmed[table], count_kept(table, limit_mm)
        if kept:
            off_mm[table] = slip_of(table, kept - 1).uncertainty_mm()
        if retaken := len(entries) - kept:
            message = f"table {run.name_of(table)}: retaking {retaken} of {len(entries)} unconfirmed samples"
            run.log(Event.RETAKE, message, table, first_sample_id=entries[kept].sample_id)
            run.watch.status.retaken += retaken
        samples.keep_first(table, kept, "not shown to be in place after a fault")
    return off_mm
