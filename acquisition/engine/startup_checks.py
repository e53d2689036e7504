"""Before any label: each table carries the user that the rig file says, and the radio is warm."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import InputError
from ...labelling.dsp.fingerprint import channel_change
from ..devices.fleet import Fleet
from .events import Event

if TYPE_CHECKING:
    from .run import Run

WAVELENGTH_MM_HZ = 299_792_458e3
MARGIN = 4  # the moved user's channel must change this many times more than any other's
WARM_DEG = 1.5  # RMS over the antennas; a warm radio's phases scatter by about 0.6 degrees
WARM_UP_WINDOW_S = 10


def who_moved(
    fleet: Fleet, table: int, carrier_hz: float, observe: Callable[[Mapping[int, XY]], Array]
) -> int | None:
    """Moves one table and back. Gives the user whose channel alone changed and returned, if there is one.

    `observe` moves the given tables and returns the CSI of all the station's users.
    """
    here_mm = fleet.target_mm[table]
    before = observe({table: here_mm})
    away = observe({table: _aside_mm(fleet, table, WAVELENGTH_MM_HZ / carrier_hz / 4)})
    back = observe({table: here_mm})
    moved = np.array([_change(a, b) for a, b in zip(before, away, strict=True)])
    # What differs after the way back is noise or a passer-by. A station's idle users are all noise.
    noise = np.array([_change(a, b) for a, b in zip(before, back, strict=True)])
    excess = np.nan_to_num(moved - 2 * noise).clip(min=0)
    user = int(excess.argmax())
    others = np.delete(excess, user).max(initial=0)
    return user if excess[user] > max(MARGIN * others, noise[user], 1e-6) else None


def _aside_mm(fleet: Fleet, table: int, distance_mm: float) -> XY:
    floor = fleet.floors[table]
    directions = np.array([(1, 1), (-1, -1), (1, -1), (-1, 1), (1, 0), (0, 1), (-1, 0), (0, -1)])
    lengths_mm = float(np.clip(distance_mm, 2, 100)) / 2.0 ** np.arange(10)
    places_mm = (fleet.target_mm[table] + lengths_mm[:, None, None] * directions).reshape(-1, 2).round(3)
    clear = floor.allows(places_mm) & ~floor.blocks(np.array(fleet.target_mm[table]), places_mm)
    x_mm, y_mm = places_mm[clear.argmax()].tolist()
    return x_mm, y_mm


def _change(before: Array, after: Array) -> float:
    """Over seconds the antennas' phases hold, and in free space they are all that a move changes."""
    if before.size == 1:
        return float(np.abs(after - before).sum() ** 2 / (np.abs(before).sum() ** 2 + 1e-30))
    return max(channel_change(before, after), phase_scatter_rad(before, after) ** 2)


def phase_scatter_rad(before: Array, after: Array) -> float:
    """How far the antennas' phases have moved apart between two (antennas, subcarriers), as an RMS."""
    products = np.nan_to_num(after * before.conj()).astype(complex)
    # Each subcarrier's common phase holds any timing offset.
    per_antenna = (products * np.exp(-1j * np.angle(products.sum(0)))).sum(1)
    weights = np.abs(per_antenna) + 1e-300
    return float(np.sqrt(np.average(np.angle(per_antenna) ** 2, weights=weights)))


def prove_users(run: "Run") -> None:
    def observe(targets_mm: Mapping[int, XY]) -> Array:
        return run.observe(targets_mm, one_sided=False).frame.csi()

    for table in run.fleet.active:
        entry, seen = run.rig.tables[table], list[int | None]()
        for _ in run.attempts(run.checks.disturbance_s / 10):
            seen.append(who_moved(run.fleet, table, run.rig.station.carrier_hz, observe))
            if seen[-1] == entry.user or (seen[-1] is not None and seen[-3:].count(seen[-1]) == 3):
                break
        if seen[-1] != entry.user:
            raise _wrong_user(run, table, seen[-1])
    run.log(Event.PROVED, "each table carries its user")


def _wrong_user(run: "Run", table: int, user: int | None) -> InputError:
    entry = run.rig.tables[table]
    if user is None:
        problem = (
            "changed no single user's channel. Check that its user transmits, "
            "its motors have power and the room is still"
        )
    else:
        problem = f"changed the channel of user {user}, not {entry.user}. Correct the swapped ports or users"
    return run.rig.error(f"tables[{table}].user", f"moving table {entry.name} {problem}")


def wait_until_warm(run: "Run", meanwhile: Callable[[], None]) -> None:
    """Waits while the antennas' phases drift apart. The first wait is spent on `meanwhile`."""
    began_s = clock.monotonic()
    before = run.observe({}).csi
    meanwhile()
    while True:
        after = run.observe({}).csi
        drift_deg = radio_drift_deg(before, after, run.fleet.active)
        if drift_deg < WARM_DEG or clock.monotonic() - began_s >= run.checks.warm_up_s:
            break
        before = run.observe({}).csi
        if drift_deg < 2 * radio_drift_deg(after, before, run.fleet.active):
            break  # this radio's phases scatter as much from one capture to the next
        with run.watch.phase("warming up"):
            run.watch.sleep(min(WARM_UP_WINDOW_S, clock.monotonic() - began_s))
    run.log(Event.WARMED_UP, f"the antennas' phases hold within {drift_deg:.1f} degrees")


def radio_drift_deg(before: Array, after: Array, tables: list[int]) -> float:
    """The least over the users, since the radio's drift is in all of them."""
    return float(np.degrees(min(phase_scatter_rad(before[table], after[table]) for table in tables)))
