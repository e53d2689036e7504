"""Homing, whose `ok` proves nothing: a failed homing gets one too, and so does a damaged `$H`."""

from ...common import clock
from ...common.arrays import XY
from ...common.errors import InputError, SafetyStopError
from ..table import PositionLostError
from .dialogue import RESET, Dialogue
from .machine import Machine

MARK = "G19"  # a plane that straight moves ignore, and that a restart forgets
MODES = ("G21", "G90", "G94", MARK)
HOMING_REQUIRED = 46  # grblHAL's answer to `$X`


def set_modes(board: Dialogue) -> None:
    """Over whatever the startup lines set. They are read back, since a damaged G21 can be G20."""
    for _ in range(3):
        board.command("".join(MODES).encode())
        if set(MODES) <= set(board.resynchronise()):
            return
    raise PositionLostError(f"{board.name}: the board is locked, and takes no G-code")


class Homing:
    def __init__(self, board: Dialogue, machine: Machine, *, manual: bool) -> None:
        self._board, self._machine, self._manual = board, machine, manual
        self._before_mm: XY = (0, 0)
        self._seen_under_way = False

    def start(self) -> None:
        self._before_mm = self._counters_mm()
        self._board.resynchronise()
        self._board.send(b"$X\n" if self._manual else b"$H\n")

    def abort(self) -> None:
        """A feed hold does not stop a homing."""
        if not self._manual:
            self._board.watching = False
            self._board.send(RESET)

    def finish(self) -> XY:
        """Gives the machine position where it ended."""
        board = self._board
        try:
            self._wait()
            if not (self._manual or self._seen_under_way) and self._counters_mm() == self._before_mm:
                self.start()  # either it stood at home, or the command was damaged
                self._wait()
        except PositionLostError as error:
            if board.alarm:
                raise SafetyStopError(f"{error}; homing failed") from error
            raise
        set_modes(board)
        return self._counters_mm()

    def _counters_mm(self) -> XY:
        status = self._board.agreed_status()
        self._board.check_inputs(status)
        return self._machine.position_mm(status, self._board.work_offset)

    def _wait(self) -> None:
        """Grbl says nothing until it ends, and then answers all `?` with one report."""
        board = self._board
        deadline = clock.monotonic() + self._machine.longest_homing_s
        reports_at_rest = 0
        board.wait(lambda: not board.owed)
        while board.owed:
            late = clock.monotonic() > deadline
            board.status = None
            board.send(b"?")
            board.wait(lambda: not board.owed)
            if status := board.status:
                board.check_inputs(status)
                reports_at_rest += status.state != "Home"
                self._seen_under_way |= status.state == "Home"
            if board.owed and reports_at_rest > 1:
                raise PositionLostError(f"{board.name}: the homing command or its answer was lost")
            if board.owed and late:
                self.abort()
                raise SafetyStopError(
                    f"{board.name}: homing did not end in time; check its switches and belts"
                )
        if board.error == HOMING_REQUIRED and self._manual:
            raise InputError(
                f"{board.name}: the board stays locked until it is homed; {self._machine.unlock_fix}"
            )
        if board.error:
            raise PositionLostError(f"{board.name}: the board refused to home (error:{board.error})")
