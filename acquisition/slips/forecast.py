"""What a run will be able to check on a rig, said beforehand from its rig file.

How much the CSI shows depends on the room, so that part is an estimate. The run measures it before it
records, and refuses if it falls short.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ...labelling.evidence import Result
from ..rig_file import RigFile

SWITCHES_MM = 0.2  # the smallest slip that limit switches rule out
ONE_ANTENNA_MM = 3.2  # and that reference points do in a simulated lab; it falls with the antennas' root


@dataclass(frozen=True)
class Forecast:
    table: str
    result: Result  # PASSED if the check is sure to be possible; CANNOT_TELL if the run must find out
    text: str


def forecast_checks(
    rig: RigFile, slip_mm: float | Literal["unchecked"], switches: Mapping[int, bool] | None = None
) -> list[Forecast]:
    """`switches` says, by table, whether its board can touch its switches; None if no board was asked."""
    antennas = len(rig.array.positions_mm())
    csi_mm = ONE_ANTENNA_MM / math.sqrt(antennas)
    by_csi = f"the CSI, which shows about {csi_mm:.1g} mm with this array in a room with echoes"
    forecasts: list[Forecast] = []
    for index, table in enumerate(rig.tables):
        touches = False if table.homing == "manual" else (switches or {}).get(index)
        result = Result.CANNOT_TELL
        if slip_mm == "unchecked":
            text = 'slips are not ruled out, as checks.slip_mm is "unchecked"; labels state no uncertainty'
        elif touches and slip_mm >= SWITCHES_MM:
            result = Result.PASSED
            text = f"slips of {slip_mm:g} mm will be ruled out, by the CSI or else by the limit switches"
        else:
            outlook = "will probably refuse" if csi_mm > slip_mm else "refuses if it is not enough"
            measured = f"{by_csi}. The run measures that first, and {outlook}"
            text = f"slips of {slip_mm:g} mm must be ruled out by {measured}"
            if touches is None and slip_mm >= SWITCHES_MM:
                text = (
                    f"slips of {slip_mm:g} mm will be ruled out by the limit switches, if the board can "
                    f"touch them (`csirig doctor` tells). Otherwise by {measured}"
                )
        forecasts.append(Forecast(table.name, result, text))
    return forecasts
