"""What a board's alarm means, and so what must follow. Above 9, each firmware has its own codes."""

from ...common.errors import CsirigError, SafetyStopError
from ..table import LimitAlarmError, PositionLostError, TableLink
from .machine import homing_fix

_Meaning = tuple[type[CsirigError], str]
NO_SWITCH = 9
_COMMON: dict[int, _Meaning] = {
    1: (LimitAlarmError, "a limit switch tripped"),
    2: (PositionLostError, "a move past the soft limits"),
    3: (SafetyStopError, "a reset or emergency stop in mid-move"),
    4: (PositionLostError, "a probe failed"),
    5: (PositionLostError, "a probe failed"),
    6: (SafetyStopError, "homing was interrupted"),
    7: (SafetyStopError, "the door opened during homing"),
    8: (SafetyStopError, "a limit switch stays closed"),
    NO_SWITCH: (SafetyStopError, "homing found no switch. Check the switches and the motors' power"),
}
_OWN: dict[str, dict[int, _Meaning]] = {
    "Grbl": {
        10: (SafetyStopError, "a second motor's switch was not found in homing"),
    },
    "grblHAL": {
        10: (SafetyStopError, "an emergency stop"),
        11: (PositionLostError, "it must be homed"),
        12: (LimitAlarmError, "a limit switch is closed"),
        13: (SafetyStopError, "its probe input tripped"),
        14: (SafetyStopError, "a spindle fault"),
        15: (SafetyStopError, "a second motor's switch was not found in homing"),
        16: (SafetyStopError, "its self-test failed"),
        17: (SafetyStopError, "a motor fault"),
        18: (SafetyStopError, "homing failed"),
        22: (PositionLostError, "its input buffer overflowed"),
    },
    "FluidNC": {
        10: (SafetyStopError, "a spindle fault"),
        11: (SafetyStopError, "a control or limit input was active at its start"),
        12: (SafetyStopError, "a limit switch that serves both ends is closed"),
        13: (SafetyStopError, "a hard stop by the emergency stop or fault input"),
        14: (PositionLostError, "it must be homed"),
        15: (PositionLostError, "it has just started"),
        17: (PositionLostError, "a G-code error"),
    },
}


def alarm_error(link: TableLink, firmware: str, code: int) -> CsirigError:
    """An alarm that is not known to be harmless waits for a person."""
    kind, text = (_COMMON | _OWN[firmware]).get(code, (SafetyStopError, f"see the manual of {firmware}"))
    if code == NO_SWITCH and not set(link.letters) >= set("XYZ"):
        text += (
            ". The board may also home an axis that this table lacks, as stock builds home Z first and then "
            f"X and Y. If so, {homing_fix(firmware, link)}"
        )
    return kind(f"table {link.name}: ALARM:{code}, {text}")
