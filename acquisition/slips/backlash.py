"""Backlash: after a move down an axis, the carriage stands beyond where it does after a move up.

Reference points are always approached from below, so they never show it. Each run therefore measures it, and
approaches every point from below if that is needed. A limit switch gives an upper bound: it opens only once
the backlash and its own hysteresis are taken up. The CSI, at one place from both sides, gives the value.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, Place
from ...labelling.dsp.fingerprint import CAPTURES, SIGMAS_FOR_95, STENCIL_STEP
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.dsp.short_term_shift import ShiftGauge
from ..engine.events import Event
from ..engine.run import Run
from ..stage import Stage
from .baseline import on_all_axes
from .by_limit_switch import SwitchGauge

NEGLIGIBLE_MM = 0.15  # less is stated as uncertainty, since taking it up lengthens half of all moves
SWITCH_STEP_MM = 0.03
RUN_MM = 5.0  # from which a place is approached; more backlash than this is a broken table
FEWEST_ROUNDS, MOST_ROUNDS = 3, 8


@dataclass(frozen=True)
class Bounds:
    """On one axis's backlash."""

    least_mm: float = 0
    most_mm: float = math.inf

    def choose(self, stated_mm: float | None, limit_mm: float) -> tuple[float, float]:
        """The backlash to take up, and by how much a label may still be off."""
        if stated_mm is not None and self.least_mm - NEGLIGIBLE_MM < stated_mm < self.most_mm + NEGLIGIBLE_MM:
            return stated_mm * (stated_mm >= 0.1), 0  # labels carry the uncertainty of what is stated
        shown = self.least_mm > 0 and self.most_mm > NEGLIGIBLE_MM
        if math.isfinite(self.most_mm) and (shown or self.most_mm > limit_mm / 2):
            return (self.least_mm + self.most_mm) / 2, (self.most_mm - self.least_mm) / 2
        return 0, self.most_mm


def take_up_backlash(run: Run, switches: SwitchGauge, near_mm: Array) -> dict[int, float]:
    """Measures near these (tables, width), and tells the fleet. Gives by how much labels may still be off."""
    fleet = run.fleet
    with run.watch.phase("measuring backlash"):
        plays_mm = fleet.measure_plays_mm(list(filter(switches.serves, fleet.active)))
        bounds = {table: _by_switches(fleet.stages[table], plays_mm.get(table)) for table in fleet.active}
        runs_mm, travels_mm = on_all_axes(run, RUN_MM), np.array([floor.travel_mm for floor in fleet.floors])
        inside_mm = np.minimum(near_mm.clip(min=runs_mm), travels_mm - runs_mm).clip(min=0).tolist()
        place_mm = np.array(
            [floor.nearest(tuple(mm), RUN_MM + 1) for mm, floor in zip(inside_mm, fleet.floors, strict=True)]
        )
        for axis in range(place_mm.shape[1]):
            if doubted := [table for table in fleet.active if bounds[table][axis].most_mm > NEGLIGIBLE_MM]:
                for table, (backlash_mm, sigma_mm) in _by_csi(run, doubted, place_mm, axis).items():
                    most = min(bounds[table][axis].most_mm, max(backlash_mm, 0) + SIGMAS_FOR_95 * sigma_mm)
                    bounds[table][axis] = Bounds(
                        min(max(backlash_mm - SIGMAS_FOR_95 * sigma_mm, 0), most), most
                    )
    return {table: _assume(run, table, bounds[table]) for table in fleet.active}


def _by_switches(stage: Stage, plays_mm: Place | None) -> list[Bounds]:
    """For each column of a place. An axis that the table lacks has no backlash."""
    most_mm = np.zeros(stage.width)
    most_mm[stage.axes] = np.array(plays_mm)[stage.axes] + SWITCH_STEP_MM if plays_mm else math.inf
    return [Bounds(0, mm) for mm in most_mm.tolist()]


def _assume(run: Run, table: int, bounds: list[Bounds]) -> float:
    entry, stage = run.rig.tables[table], run.fleet.stages[table]
    stated_mm = entry.backlash_mm if "backlash_mm" in entry.model_fields_set else None
    taken_mm, doubts_mm = np.zeros((2, stage.width))
    for axis in stage.axes:
        taken_mm[axis], doubts_mm[axis] = bounds[axis].choose(stated_mm, run.checks.limit_mm)
    run.fleet.assume_backlash(table, tuple(taken_mm.tolist()))
    if np.logical_and(taken_mm, doubts_mm).any():
        found = " and ".join(f"{bounds[n].least_mm:.2f} to {bounds[n].most_mm:.2f} mm" for n in stage.axes)
        found += f" in {' and '.join(entry.axes)}"
        message = f"table {entry.name} has a backlash of {found}; points are approached from below"
        run.log(Event.SURVEYED, message, table)
    return math.hypot(*doubts_mm)


def _by_csi(run: Run, tables: list[int], place_mm: Array, axis: int) -> dict[int, tuple[float, float]]:
    """Each table's backlash on this axis and its sigma, where the CSI can tell. They end from below."""
    fleet, along = run.fleet, np.eye(place_mm.shape[1])[axis]
    step_mm = min(round(STENCIL_STEP * wavelength_mm(run.rig.station.carrier_hz), 2), RUN_MM)

    def go(offset_mm: Array) -> None:
        targets_mm = fleet.everyone(place_mm + offset_mm)
        fleet.move({t: targets_mm[t] for t in tables if fleet.floors[t].reaches(targets_mm[t])})

    def captures(offset_mm: float) -> Array:
        go(offset_mm * along)
        return run.instrument.burst({}, 2 * CAPTURES, one_sided=False)

    for table in tables:
        fleet.assume_backlash(table, fleet.stages[table].home_mm)
    go(on_all_axes(run, -RUN_MM))
    below = captures(0)
    readings: dict[int, list[tuple[float, float]]] = {table: [] for table in tables}
    for count in range(1, MOST_ROUNDS + 1):
        beyond = captures(step_mm)
        go(RUN_MM * along)
        above = captures(0)
        go(-RUN_MM * along)
        before, below = below, captures(0)
        for table in tables:
            csi = np.array([before[:, table], beyond[:, table]])
            gauge = ShiftGauge(csi, np.array([[step_mm]]), run.instrument.bands[table])
            if math.isfinite(sigma_mm := float(gauge.sigmas_mm[0])):
                # Half of the change from below to below is drift.
                shift_mm = gauge.shift_mm(above[:, table]) - gauge.shift_mm(below[:, table]) / 2
                readings[table].append((float(shift_mm[0]), sigma_mm))
        found = {table: _mean(own) for table, own in readings.items() if len(own) >= FEWEST_ROUNDS}
        if count >= FEWEST_ROUNDS and all(sigma_mm < NEGLIGIBLE_MM / 4 for _, sigma_mm in found.values()):
            break
    return {table: _mean(own) for table, own in readings.items() if len(own) >= FEWEST_ROUNDS}


def _mean(readings: list[tuple[float, float]]) -> tuple[float, float]:
    """With the larger of the sigma that noise gives, and the one that their scatter shows."""
    columns: Array = np.array(readings)
    values_mm, sigmas_mm = columns[:, 0], columns[:, 1]
    scatter_mm = float(np.std(values_mm, ddof=1)) * (1 + 1.5 / len(readings))
    mean_mm = float(np.mean(values_mm))
    sigma_mm = max(float(np.sqrt(np.mean(sigmas_mm**2))), scatter_mm) / math.sqrt(len(readings))
    return mean_mm, math.hypot(sigma_mm, 0.03 * mean_mm)  # the channel is not quite linear
