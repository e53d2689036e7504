"""Before any label: the station is on time, each table carries its user, and the radio is warm."""

from collections.abc import Callable

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.evidence import Claim, Result
from .events import Event
from .run import Run
from .user_check import UserCheck

WARM_DEG = 1.5  # RMS over the antennas; a warm radio's phases scatter by about 0.6 degrees
WARM_UP_WINDOW_S = 10


def prove_users(run: Run) -> None:
    """Raises if the station is late, or a table fails the user check."""
    instrument, fresh = run.instrument, run.instrument.fresh
    if fresh.started:
        fresh.check()
    else:
        fresh.start()
    check = UserCheck(instrument)
    for table in run.fleet.active:
        rider = check.rider(table, run.checks.disturbance_s / 10)
        rider.raise_if_failed(run.rig, table)
        run.log(Event.PROVED, f"table {run.name_of(table)} {rider.text}", table)
        fresh.own_user[table] = rider.identified
        if not (rider.identified and fresh.sees_moves[table]):
            detail = "this radio hardly sees the table move; more antennas or a phase-locked user would"
            run.log.claim(Claim.FRESH, table, Result.CANNOT_TELL, detail)
        elif run.log.result(Claim.FRESH, table) is None:
            detail = "its user's channel follows the table at once, and was new at each place"
            run.log.claim(Claim.FRESH, table, Result.PASSED, detail)


def wait_until_warm(run: Run, meanwhile: Callable[[], None]) -> None:
    """Waits while the antennas' phases drift apart. The first wait is spent on `meanwhile`."""
    began_s = clock.monotonic()
    before = run.instrument.observe({}).csi
    meanwhile()
    while True:
        after = run.instrument.observe({}).csi
        drift_deg = radio_drift_deg(run, before, after)
        if drift_deg < WARM_DEG or clock.monotonic() - began_s >= run.checks.warm_up_s:
            break
        before = run.instrument.observe({}).csi
        if drift_deg < 2 * radio_drift_deg(run, after, before):
            break  # this radio's phases scatter as much from one capture to the next
        with run.watch.phase("warming up"):
            run.watch.sleep(min(WARM_UP_WINDOW_S, clock.monotonic() - began_s))
    run.log(Event.WARMED_UP, f"the antennas' phases hold within {drift_deg:.1f} degrees")


def radio_drift_deg(run: Run, before: Array, after: Array) -> float:
    """How far the antennas' phases have moved apart within their clock groups, as an RMS.

    Of two (tables, antennas, subcarriers). It is the least over the users, since the radio's drift is in all.
    """
    band, tables = run.instrument.bands[0], run.fleet.active
    before = np.nan_to_num(before[tables])
    if not band.has_phase:
        return 0.0
    turns = np.vecdot(before, band.aligned(np.nan_to_num(after[tables]), before)).astype(complex)
    scatter = np.average(np.angle(turns) ** 2, axis=1, weights=np.abs(turns) + 1e-300)
    return float(np.degrees(np.sqrt(scatter.min())))
