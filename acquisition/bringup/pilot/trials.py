"""The pilot's experiments. All tables do each at once.

The room drifts by tenths of a mm in a minute, as the gauge sees it. So every figure comes from readings
that are a second or two apart, combined so that a steady drift cancels.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ....common import clock
from ....common.arrays import Array
from ....labelling.dsp.fingerprint import channel_change
from ....rig.motion import move_time_s
from .csi_position import Gauge
from .ringing_fit import RESTED, WINDOWS_S, Ringing, fit_ringing

SAMPLING = 0.01  # captures are this share of the time since the stop apart, or of the first window
GANTRY_ROUNDS = 3
CORNERS = np.array([(1, 1, 1, 1), (-1, 1, -1, -1), (-1, -1, 1, 1), (1, -1, -1, -1)])


def _rounds(seconds: float, least: int) -> Iterator[int]:
    deadline_s, count = clock.monotonic() + seconds, 0
    while count < least or clock.monotonic() < deadline_s:
        yield count
        count += 1


def _against_neighbours(series: Array) -> Array:
    return series[1:-1] - (series[:-2] + series[2:]) / 2


def measure_ringing(gauge: Gauge, step_mm: Array, tolerance_mm: float, seconds: float) -> list[Ringing]:
    """Each table's worst axis after a move of one step. A first look tells how long each stop is watched."""
    for window_s in WINDOWS_S[:-1]:
        if all(
            table.settle_s < math.inf for table in _ring(gauge, step_mm, tolerance_mm, window_s, seconds / 15)
        ):
            found = _ring(gauge, step_mm, tolerance_mm, window_s, seconds)
            if all(table.settle_s < math.inf for table in found):
                return found
    return _ring(gauge, step_mm, tolerance_mm, WINDOWS_S[-1], seconds)


def _ring(
    gauge: Gauge, step_mm: Array, tolerance_mm: float, window_s: float, seconds: float
) -> list[Ringing]:
    rng = np.random.default_rng(0)
    by_axis: list[list[Ringing]] = []
    for direction in gauge.directions:
        axis = int(direction.argmax())
        traces: list[tuple[Array, Array]] = []
        for count in _rounds(seconds / len(gauge.directions), least=2):
            sign = 1 if count % 2 else -1
            gauge.go(-sign * step_mm * direction)
            clock.sleep(window_s / 2)
            gauge.go()
            times_s, places_mm = _trace(gauge, window_s, rng)
            traces.append((times_s, sign * places_mm[..., axis]))
        times_s, sway_mm = map(np.concatenate, zip(*traces, strict=True))
        by_axis.append(
            [
                fit_ringing(times_s, table_mm, tolerance_mm, window_s) if read else Ringing(0)
                for table_mm, read in zip(sway_mm.T, gauge.reads[:, axis], strict=True)
            ]
        )
    return slowest(by_axis)


def slowest(by_axis: list[list[Ringing]]) -> list[Ringing]:
    """For each table."""
    return [
        replace(
            max(axes, key=lambda ringing: (ringing.settle_s, ringing.amplitude_mm)),
            hidden_s=max(ringing.hidden_s for ringing in axes),
        )
        for axes in zip(*by_axis, strict=True)
    ]


def _trace(gauge: Gauge, window_s: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Times, and places against where the antennas came to rest."""
    times_s: list[float] = []

    def captures() -> Iterator[Array]:
        # A random start spreads even a slow station's captures over the window.
        due_s = rng.uniform(0, max(SAMPLING * WINDOWS_S[0], gauge.capture_s))
        while len(times_s) < 3 or times_s[-1] < window_s:
            time_s, csi = gauge.capture(due_s)
            times_s.append(time_s)
            due_s = time_s + SAMPLING * max(time_s, WINDOWS_S[0])
            yield csi

    places_mm = gauge.read(captures())
    at_rest = max(2, sum(time_s > RESTED * window_s for time_s in times_s))
    return np.array(times_s), places_mm - places_mm[-at_rest:].mean(0)


def measure_backlash(gauge: Gauge, run_up_mm: float, seconds: float) -> tuple[Array, Array]:
    """(tables, width) and its standard error: how much further out an antenna stops, coming from above."""
    series: list[Array] = []
    for count in _rounds(seconds, least=6):
        gauge.go(run_up_mm if count % 2 else -run_up_mm)
        gauge.go()
        series.append(gauge.read_at_rest().mean(0))
    gaps_mm = _against_neighbours(np.array(series))
    gaps_mm[1::2] *= -1
    # Neighbouring gaps share readings, which makes their mean less sure than their number suggests.
    return gaps_mm.mean(0), gaps_mm.std(0, ddof=1) * np.sqrt(8 / 3 / len(gaps_mm))


def measure_repeatability(gauge: Gauge, reach_mm: float, seconds: float) -> tuple[Array, Array]:
    """(tables,) twice: the RMS scatter of returns that end from below, and the gauge's noise."""
    bursts: list[Array] = []
    for count in _rounds(seconds, least=5):
        gauge.go(reach_mm * CORNERS[count % 4, : gauge.fleet.width])
        gauge.go(one_sided=True)
        bursts.append(gauge.read_at_rest())
    scatter = (_against_neighbours(np.array([burst.mean(0) for burst in bursts])) ** 2).sum(-1).mean(0) / 1.5
    noise = np.mean([burst.var(0, ddof=1).sum(-1) / len(burst) for burst in bursts], axis=0)
    return np.sqrt(scatter), np.sqrt(noise)


def measure_gantries(gauge: Gauge, reach_mm: float) -> tuple[Array, Array]:
    """(moved, watching) twice: the apparent shift in mm, and the changed share of the channel's power."""
    tables = len(gauge.sites_mm)
    shifts_mm, changes = np.zeros((2, tables, tables))
    for moved in range(tables if tables > 1 else 0):
        places: list[Array] = []
        captures: list[Array] = []
        for count in range(2 * GANTRY_ROUNDS + 1):
            offsets_mm = np.zeros(gauge.along.shape)
            offsets_mm[moved] = reach_mm * (count % 2)
            gauge.go(offsets_mm)
            places.append(gauge.read_at_rest().mean(0))
            captures.append(gauge.capture(0)[1])
        shifts_mm[moved] = np.linalg.norm(_against_neighbours(np.array(places))[::2].mean(0), axis=-1)
        pairs = pairwise(captures)
        changes[moved] = np.mean(
            [list(map(channel_change, first, second)) for first, second in pairs], axis=0
        )
    others = 1 - np.eye(tables)
    return shifts_mm * others, changes * others


def measure_exchange_s(gauge: Gauge, step_mm: Array, settle_s: float, seconds: float) -> float:
    """What a stop takes besides its move and its settling: the capture, and the talk with the boards."""
    fleet, extra_s = gauge.fleet, list[float]()
    shifts_mm = np.eye(fleet.width)[gauge.along.argmax(1)] * step_mm  # along each table's first axis
    move_s = max(
        float(move_time_s(shifts_mm[table].sum(), facts.speed_mm_s, facts.acceleration_mm_s2))
        for table, facts in fleet.facts.items()
    )
    gauge.go()
    for count in _rounds(seconds, least=4):
        began_s = clock.monotonic()
        gauge.go(0 if count % 2 else shifts_mm)
        gauge.capture(settle_s)
        fleet.check_still()
        extra_s.append(clock.monotonic() - began_s - move_s - settle_s)
    return max(float(np.mean(extra_s)), 0)  # an instant twin beats its own moves
