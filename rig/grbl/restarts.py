"""Why a board has restarted: may the table home again by itself, or did a person stop it?

Emergency stops are wired to one of two resets. GRBL's reset input keeps the step counters. The chip's own
reset pin clears them, as a brown-out does, but it holds the board silent for as long as the button is down.
Where the signs cannot tell, a person is assumed.
"""

from dataclasses import dataclass

from ...common.arrays import Place
from ...common.errors import CsirigError, SafetyStopError
from ..table import PositionLostError

HELD_S = 1.0  # a silence so much longer than the board's boot is no brown-out
HELD_IN_RESET = "as when an emergency stop holds its chip in reset"


def _are_zero(counters: Place) -> bool:
    return max(map(abs, counters)) <= 0.01


@dataclass(frozen=True)
class Restart:
    silent_s: float  # before its banner; it includes any time in which nothing was asked
    boot_s: float  # the same, when opening the port last rebooted it
    counters_before: Place
    counters_after: Place
    booted: bool  # it shows a sign that only a boot leaves, such as the lock of a board that can home

    def error(self, table: str) -> CsirigError:
        if not _are_zero(self.counters_after):
            return SafetyStopError(f"{table}: its reset or emergency stop button was pressed")
        if self.silent_s > self.boot_s + HELD_S:
            return SafetyStopError(
                f"{table}: the board rebooted after {self.silent_s:.1f} s of silence, {HELD_IN_RESET}"
            )
        if _are_zero(self.counters_before) and not self.booted:
            return SafetyStopError(
                f"{table}: its reset or emergency stop button was pressed, or it rebooted; where its "
                "counters read zero, the two look alike"
            )
        return PositionLostError(f"{table}: the board rebooted")
