"""Limit switches as gauges of net slip, for when the CSI cannot say."""

import math

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import Slip
from ...rig.table import MeasuresSlip
from ..engine.run import Run

SIGMA_MM = 0.05


class Gauges:
    def __init__(self, run: Run) -> None:
        self._run, fleet = run, run.fleet
        self._able = {
            t for t in fleet.active if isinstance(fleet.drivers[t], MeasuresSlip) and not fleet.manual(t)
        }
        self._zeros_mm: dict[int, Array] = {}

    def measure(self, tables: list[int]) -> dict[int, Slip]:
        """Of those tables that can."""
        readings_mm = self._read([table for table in tables if table in self._able])
        # A switch need not close where the board's settings say, so a first offset is measured again, homed.
        offset = [
            t for t, mm in readings_mm.items() if t not in self._zeros_mm and math.hypot(*mm) > 3 * SIGMA_MM
        ]
        if offset:
            self._run.home(offset)
            self._zeros_mm |= self._read(offset)
        return {table: Slip(mm - self._zeros_mm.get(table, 0), SIGMA_MM) for table, mm in readings_mm.items()}

    def _read(self, tables: list[int]) -> dict[int, Array]:
        if not tables:
            return {}
        self._run.checkpoint(2 * self._run.fleet.crossing_s())
        readings_mm = self._run.fleet.measure_slips_mm(tables)
        self._able -= {table for table in tables if readings_mm[table] is None}
        return {table: np.array(mm) for table, mm in readings_mm.items() if mm is not None}
