"""Limit switches as gauges: the counter's reading where a switch closes gives the net slip since homing.

They need nothing of the radio, but each reading costs the way to the corner and back.
"""

import math

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import Slip
from ...rig.motion import move_time_s
from ..engine.run import Run
from ..stage import ANGLE, Stage

SIGMA_MM = 0.05
SIGMA_DEG = 0.02
SIGMAS_TO_RULE_OUT = 4
NEAR_MM = 3
TOUCHING_S = 9


def switch_sigma_mm(stage: Stage, step_deg: float = 0) -> float:
    """Of a reading. A long arm magnifies a turntable's, and so does a motor with steps of `step_deg`."""
    return max(SIGMA_MM, max(SIGMA_DEG, step_deg / 2) * stage.mm_per_deg * (ANGLE in stage.axes))


class SwitchGauge:
    def __init__(self, run: Run) -> None:
        """The tables have just homed. A switch need not close where the board's settings say."""
        self._run = run
        self._zeros_mm = self._read(list(filter(run.fleet.touches_switches, run.fleet.active)), near=True)
        # A slip just now would otherwise pass for the switch's place.
        if offset := [
            t for t, mm in self._zeros_mm.items() if np.hypot.reduce(np.abs(mm)) > self._sigma_mm(t)
        ]:
            run.home(offset)
            self._zeros_mm |= self._read(offset, near=True)
        self._zeros_mm = {table: mm for table, mm in self._zeros_mm.items() if np.isfinite(mm).all()}

    def serves(self, table: int) -> bool:
        return table in self._zeros_mm

    def finest_mm(self, table: int) -> float:
        """The smallest slip that it rules out."""
        return SIGMAS_TO_RULE_OUT * self._sigma_mm(table) if self.serves(table) else math.inf

    def cost_s(self) -> float:
        """Of a reading, and of the way back to where the tables are."""
        return 2 * self.way_s() + TOUCHING_S

    def way_s(self) -> float:
        """From where the tables are."""
        fleet = self._run.fleet
        return max(
            float(move_time_s(max(fleet.target_mm[t]), facts.speed_mm_s, facts.acceleration_mm_s2))
            for t, facts in fleet.facts.items()
        )

    def measure(self, tables: list[int], *, near: bool = False) -> dict[int, Slip]:
        """Of those that can. A far slip is infinite. `near` is quicker, if none is over NEAR_MM off."""
        tables = list(filter(self.serves, tables))
        readings_mm = self._read(tables, near=near)
        for table in set(tables) - readings_mm.keys():  # its board no longer allows it
            del self._zeros_mm[table]
        return {t: Slip(mm - self._zeros_mm[t], self._sigma_mm(t)) for t, mm in readings_mm.items()}

    def _sigma_mm(self, table: int) -> float:
        fleet = self._run.fleet
        turning = fleet.facts[table].turning
        return switch_sigma_mm(fleet.stages[table], turning[2] if turning else 0)

    def _read(self, tables: list[int], *, near: bool) -> dict[int, Array]:
        if not tables:
            return {}
        self._run.checkpoint(TOUCHING_S)
        with self._run.watch.phase("touching the switches"):
            readings_mm = self._run.fleet.measure_slips_mm(tables, near=near)
        stages = self._run.fleet.stages
        return {t: np.array(mm)[stages[t].axes] for t, mm in readings_mm.items() if mm is not None}
