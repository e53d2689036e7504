"""Finds where provisional samples began to be wrong, from their own CSI."""

import bisect
import math
from functools import cache, partial

import numpy as np

from ...labelling.dsp.fingerprint import CHANGED, SIGMAS_TO_CLEAR, Slip
from ..engine.events import Event
from ..engine.run import Run
from ..planning.plan import Plan
from ..slips.reference_survey import Site, survey_site
from ..slips.reference_visits import References
from .remaining import Remaining, Unconfirmed

LARGEST_RULED_OUT = 1.6  # times checks.slip_mm


def cut_tails(
    run: Run, plan: Plan, ledger: Remaining, references: References, seen_mm: dict[int, float]
) -> None:
    """With the tables in place: surveys samples' places anew, and rejects from the first misplaced on.

    A sample that cannot be shown to be in place counts as misplaced, since a retake is only time.
    It is enough to rule out the slip that a reference has `seen_mm`, up to a limit.
    """

    @cache
    def site_at(stop: int) -> Site:
        return survey_site(run, plan.targets_mm[stop])

    def slip_of(table: int, sample: Unconfirmed) -> Slip:
        site, csi = site_at(sample.stop), run.store.read_csi([sample.sample_id])[0]
        found = references.compare(site.fingerprint(run, table, references.corrections), csi)
        expected_mm = np.subtract(sample.readback_mm, site.readback_mm[0, table])
        off_mm = found.displacement_mm - expected_mm if found.mismatch <= CHANGED else np.full(2, math.inf)
        return Slip(off_mm, found.sigma_mm if found.mismatch <= CHANGED else 0)

    def misplaced(table: int, smallest_mm: float, sample: Unconfirmed) -> bool:
        return slip_of(table, sample).verdict(smallest_mm) != "in place"

    for table in run.fleet.active:
        tail, slip_mm = ledger.tails[table], run.checks.slip_mm
        smallest_mm = min(max(slip_mm, seen_mm.get(table, 0)), LARGEST_RULED_OUT * slip_mm)
        is_misplaced = partial(misplaced, table, smallest_mm)
        if tail and is_misplaced(tail[-1]):
            last = slip_of(table, tail[-1])
            too_noisy = (
                last.verdict(smallest_mm) == "unsure" and SIGMAS_TO_CLEAR * last.sigma_mm > smallest_mm
            )
            good = 0 if too_noisy else bisect.bisect_left(tail, True, hi=len(tail) - 1, key=is_misplaced)
            message = (
                f"table {run.name_of(table)}: retaking {len(tail) - good} of {len(tail)} unconfirmed samples"
            )
            run.log(Event.RETAKE, message, table, first_sample_id=tail[good].sample_id)
            run.watch.status.retaken += len(tail) - good
            ledger.cut_tail(table, good, "not shown to be in place after a fault")
