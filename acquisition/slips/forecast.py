"""What a run will be able to check on a rig, said beforehand from its rig file.

How much the CSI shows depends on the room, so that part is an estimate. The run measures it before it
records, and refuses if it falls short.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ...labelling.evidence import Result
from ..devices.keep_out import FreeArea
from ..rig_file import RigFile, TableEntry
from ..stage import Stage

SWITCHES_MM = 0.2  # the smallest slip that limit switches rule out
ONE_ANTENNA_MM = 3.2  # and that reference points do in a simulated lab; it falls with the antennas' root
GRBL_LIMITS = 20, 21  # the settings with which a touch of a switch is an alarm
FIT_SWITCHES = 'limit switches, with homing = "switches" in the rig file'
FIT_ENCODER = "a driver that measures slip, as from an encoder (docs/plugins.md)"
BETTER_RADIO = "more antennas on one clock, a wider band, a stronger signal or more echoes"


@dataclass(frozen=True)
class Forecast:
    table: str
    result: Result  # PASSED if the check is sure to be possible; CANNOT_TELL if the run must find out
    text: str
    fix: str = ""  # in case it refuses


def forecast_checks(
    rig: RigFile, slip_mm: float | Literal["unchecked"], switches: Mapping[int, bool] | None = None
) -> list[Forecast]:
    """`switches` says, by table, whether its board can touch its switches; None if no board was asked."""
    if slip_mm == "unchecked":
        text = 'slips are not ruled out, as checks.slip_mm is "unchecked"; labels state no uncertainty'
        return [Forecast(table.name, Result.CANNOT_TELL, text) for table in rig.tables]
    csi_mm = ONE_ANTENNA_MM / math.sqrt(len(rig.array.positions_mm()))
    return [
        _forecast(table, slip_mm, csi_mm, _touches_switches(rig, table, (switches or {}).get(index)))
        for index, table in enumerate(rig.tables)
    ]


def _touches_switches(rig: RigFile, table: TableEntry, board_can: bool | None) -> bool | None:
    if table.homing == "manual" or FreeArea.of(Stage.alone(table)).blocks_switches:
        return False
    if board_can is None and rig.twin and not table.port:
        own = rig.twin.tables.get(table.name)
        settings = (own and own.settings) or rig.twin.table.settings
        return not any(settings.get(number) for number in GRBL_LIMITS)
    return board_can


def _forecast(table: TableEntry, slip_mm: float, csi_mm: float, touches: bool | None) -> Forecast:
    slips = f"slips of {slip_mm:g} mm"
    if slip_mm < SWITCHES_MM:
        touches = False
    if table.body and not touches:
        text = (
            f"{slips} will be ruled out by the tracker, if it is steady enough. The run measures that first"
        )
        return Forecast(table.name, Result.CANNOT_TELL, text, "if a run refuses, raise checks.slip_mm")
    if touches:
        text = f"{slips} will be ruled out, by the CSI or else by the limit switches"
        if csi_mm > slip_mm:
            text += ". A small array needs the switches, and the trips to them add a few percent"
        return Forecast(table.name, Result.PASSED, text)
    outlook = "which should do" if csi_mm <= slip_mm else "which is too coarse"
    by_csi = f"With this array and a room with echoes it shows about {csi_mm:.1g} mm, {outlook}"
    if touches is None:
        text = (
            f"{slips} will be ruled out by the limit switches, if the board lets csirig touch them "
            f"(`csirig doctor` tells). If it does not, only the CSI is left. {by_csi}"
        )
    else:
        text = (
            f"only the CSI can rule out {slips}. {by_csi}. "
            "The run measures that before it records, and refuses if it falls short"
        )
    gauge = FIT_SWITCHES if table.homing == "manual" else FIT_ENCODER
    fix = f"if a run refuses, any of these helps: {gauge}; {BETTER_RADIO}; a larger checks.slip_mm"
    return Forecast(table.name, Result.CANNOT_TELL, text, fix)
