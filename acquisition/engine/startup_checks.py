"""Before any label: the station is on time, each table carries its user, and the radio is warm."""

from collections.abc import Callable

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...labelling.dsp.features import Band
from ...labelling.evidence import Claim, Result
from ..stations.part import StationPart
from .events import Event
from .run import Run
from .user_check import UserCheck

WARM_DEG = 1.5  # RMS over the antennas; a warm radio's phases scatter by about 0.6 degrees
WARM_UP_WINDOW_S = 10


def prove_users(run: Run) -> None:
    """Raises if the station is late, or a table fails the user check."""
    run.instrument.fresh.start()
    for station in run.instrument.stations:
        if station.in_use:
            with run.instrument.fresh.checking(station):
                _prove_users_to(run, station)


def _prove_users_to(run: Run, station: StationPart) -> None:
    check, fresh = UserCheck(run.instrument, station), run.instrument.fresh.of[station]
    for table in run.fleet.active:
        rider = check.rider(table, run.checks.disturbance_s / 10)
        said = f"table {run.name_of(table)} {rider.text}"
        # At the start the rig file is wrong, and the run is refused. Later the station is.
        if rider.result == Result.FAILED and fresh.proved and station.set_aside(said):
            fresh.lapses += 1
            return
        rider.raise_if_failed(run.rig, table, station.prefix)
        run.log(Event.PROVED, station.prefix + said, table)
        fresh.own_user[table] = rider.identified
        if not (rider.identified and fresh.sees_moves[table]):
            detail = "this radio hardly sees the table move; more antennas or a phase-locked user would"
            run.log.claim(Claim.FRESH, table, Result.CANNOT_TELL, detail)
        elif run.log.result(Claim.FRESH, table) is None:
            detail = "its user's channel follows the table at once, and was new at each place"
            run.log.claim(Claim.FRESH, table, Result.PASSED, detail)
    fresh.proved = True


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
    if any(radio.has_phase and len(radio.clock_groups) < radio.antennas for radio in run.instrument.radios):
        run.log(Event.WARMED_UP, f"the antennas' phases hold within {drift_deg:.1f} degrees")


def radio_drift_deg(run: Run, before: Array, after: Array) -> float:
    """How far the antennas' phases have moved apart within their clock groups, as an RMS.

    Of two (tables, antennas, subcarriers). It is the least over the users, since the radio's drift is in all,
    and the most over the stations.
    """
    before, after = np.nan_to_num(before[run.fleet.active]), np.nan_to_num(after[run.fleet.active])
    return max(
        _drift_deg(each.band, before[:, each.antennas], after[:, each.antennas])
        for each in run.instrument.stations
    )


def _drift_deg(band: Band, before: Array, after: Array) -> float:
    if not band.has_phase:
        return 0.0
    turns = np.vecdot(before, band.aligned(after, before)).astype(complex)
    scatter = np.average(np.angle(turns) ** 2, axis=1, weights=np.abs(turns) + 1e-300)
    return float(np.degrees(np.sqrt(scatter.min())))
