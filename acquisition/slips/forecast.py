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
from ..rig_file import RigFile
from ..stage import ANGLE, Stage, stages
from .by_limit_switch import SIGMAS_TO_RULE_OUT, switch_sigma_mm

ONE_ANTENNA_MM = 3.2  # that reference points rule out in a simulated lab; it falls with the antennas' root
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
        _forecast(stage, slip_mm, csi_mm, _touches_switches(rig, stage, (switches or {}).get(index)))
        for index, stage in enumerate(stages(rig))
    ]


def _touches_switches(rig: RigFile, stage: Stage, board_can: bool | None) -> bool | None:
    table = stage.entry
    if table.homing == "manual" or FreeArea.of(stage).blocks_switches:
        return False
    if board_can is None and rig.twin and not table.port:
        own = rig.twin.tables.get(table.name)
        settings = (own and own.settings) or rig.twin.table.settings
        return not any(settings.get(number) for number in GRBL_LIMITS)
    return board_can


def _forecast(stage: Stage, slip_mm: float, csi_mm: float, touches: bool | None) -> Forecast:
    table, slips = stage.entry, f"slips of {slip_mm:g} mm"
    if ANGLE in stage.axes:
        slips += f", or {slip_mm / stage.mm_per_deg:.2g} degrees,"
        # A turn shows only by moving the antenna, and then looks like a slip of x and y.
        csi_mm *= stage.mm_per_deg / math.radians(table.arm_mm) if table.arm_mm else math.inf
        csi_mm = csi_mm if len(stage.axes) < 3 else math.inf
    if slip_mm < SIGMAS_TO_RULE_OUT * switch_sigma_mm(stage):
        touches = False
    if table.body and not touches:
        text = (
            f"{slips} will be ruled out by the tracker, if it is steady enough. The run measures that first"
        )
        return Forecast(table.name, Result.CANNOT_TELL, text, "if a run refuses, raise checks.slip_mm")
    if touches:
        text = f"{slips} will be ruled out, by the CSI or else by the limit switches"
        if csi_mm > slip_mm:
            needy = "A small array" if math.isfinite(csi_mm) else "Its turntable"
            text += f". {needy} needs the switches, and the trips to them add a few percent"
        return Forecast(table.name, Result.PASSED, text)
    outlook = "which should do" if csi_mm <= slip_mm else "which is too coarse"
    by_csi = f"With this array and a room with echoes it shows about {csi_mm:.1g} mm, {outlook}"
    if math.isinf(csi_mm):
        by_csi = "It hardly shows this turntable's angle"
    if touches is None:
        text = (
            f"{slips} will be ruled out by the limit switches, if the board lets csirig touch them "
            f"(`csirig doctor` tells). If it does not, only the CSI is left. {by_csi}"
        )
    else:
        text = (
            f"only the CSI can rule out {slips.rstrip(',')}. {by_csi}. "
            "The run measures that before it records, and refuses if it falls short"
        )
    gauge = FIT_SWITCHES if table.homing == "manual" else FIT_ENCODER
    fix = f"if a run refuses, any of these helps: {gauge}; {BETTER_RADIO}; a larger checks.slip_mm"
    return Forecast(table.name, Result.CANNOT_TELL, text, fix)
