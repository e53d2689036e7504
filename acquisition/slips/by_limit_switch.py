"""Limit switches as gauges: the counter's reading where a switch closes gives the net slip since homing.

They need nothing of the radio, but each reading costs the way to the corner and back.
"""

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import Slip
from ...rig.motion import move_time_s
from ..engine.run import Run

SIGMA_MM = 0.05
NEAR_MM = 3
TOUCHING_S = 9


class SwitchGauge:
    def __init__(self, run: Run) -> None:
        """The tables have just homed. A switch need not close where the board's settings say."""
        self._run = run
        self._zeros_mm = self._read(list(filter(run.fleet.touches_switches, run.fleet.active)), near=True)
        # A slip just now would otherwise pass for the switch's place.
        if offset := [table for table, mm in self._zeros_mm.items() if np.hypot(*mm) > SIGMA_MM]:
            run.home(offset)
            self._zeros_mm |= self._read(offset, near=True)
        self._zeros_mm = {table: mm for table, mm in self._zeros_mm.items() if np.isfinite(mm).all()}

    def serves(self, table: int) -> bool:
        return table in self._zeros_mm

    def cost_s(self) -> float:
        """Of a reading, and of the way back to where the tables are."""
        fleet = self._run.fleet
        way_s = max(
            float(move_time_s(max(fleet.target_mm[t]), facts.speed_mm_s, facts.acceleration_mm_s2))
            for t, facts in fleet.facts.items()
        )
        return 2 * way_s + TOUCHING_S

    def measure(self, tables: list[int], *, near: bool = False) -> dict[int, Slip]:
        """Of those that can. A far slip is infinite. `near` is quicker, if none is over NEAR_MM off."""
        tables = list(filter(self.serves, tables))
        readings_mm = self._read(tables, near=near)
        for table in set(tables) - readings_mm.keys():  # its board no longer allows it
            del self._zeros_mm[table]
        return {table: Slip(mm - self._zeros_mm[table], SIGMA_MM) for table, mm in readings_mm.items()}

    def _read(self, tables: list[int], *, near: bool) -> dict[int, Array]:
        if not tables:
            return {}
        self._run.checkpoint(TOUCHING_S)
        with self._run.watch.phase("touching the switches"):
            readings_mm = self._run.fleet.measure_slips_mm(tables, near=near)
        return {table: np.array(mm) for table, mm in readings_mm.items() if mm is not None}
