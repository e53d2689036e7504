"""Homing, whose `ok` proves nothing: a failed homing gets one too, and so does a damaged `$H`."""

import math

from ...common import clock
from ...common.arrays import Place
from ...common.errors import InputError, SafetyStopError
from ..table import PositionLostError
from .dialogue import RESET, TRIES, TRY_S, Dialogue
from .machine import STEPS, Machine, homing_fix

MARK = "G19"  # a plane that straight moves ignore, and that a restart forgets
MODES = ("G21", "G90", "G94", MARK)
HOMING_REQUIRED = 46  # grblHAL's answer to `$X`
SOFT_LIMIT = 2
NUDGE_STEPS = 8


def set_modes(board: Dialogue) -> None:
    """Over whatever the startup lines set. They are read back, since a damaged G21 can be G20."""
    for _ in range(3):
        board.command("".join(MODES).encode())
        if set(MODES) <= set(board.resynchronise()):
            return
    raise PositionLostError(f"{board.name}: the board is locked, and takes no G-code")


def move_line(machine: Machine, machine_mm: Place) -> bytes:
    """It names the table's axes and no others. The second line is answered when the move has ended."""
    words = "".join(f"{letter}{at:.3f}" for letter, at in zip(machine.link.letters, machine_mm, strict=True))
    return f"G53G1{words}\nG4P0\n".encode()


class Homing:
    def __init__(self, board: Dialogue, machine: Machine, *, prove: bool) -> None:
        """With `prove`, it is not yet known that this board homes every axis of the table."""
        self._board, self._machine, self._manual = board, machine, machine.link.homing == "manual"
        self._prove = prove and not self._manual
        self._commands = [b"$X"] if self._manual else machine.homing_commands
        self._first_mm: Place = ()  # the counters before the first command, and before the latest
        self._before_mm: Place = ()
        self._seen_under_way = False

    def start(self) -> None:
        self._send(self._commands[0])
        self._first_mm = self._before_mm

    def _send(self, command: bytes) -> None:
        self._before_mm, self._seen_under_way = self._counters_mm(), False
        self._board.resynchronise()
        self._board.send(command + b"\n")

    def abort(self) -> None:
        """A feed hold does not stop a homing."""
        if not self._manual:
            self._board.watching = False
            self._board.send(RESET)

    def finish(self) -> Place:
        """Gives the machine position where it ended."""
        home_mm = self._finish_commands()
        if self._prove and self._unchanged(home_mm):
            # Homing sets the counters of the axes that it homes, but one may have stood at home before.
            self._nudge(home_mm)
            self.start()
            if self._unchanged(home_mm := self._finish_commands()):
                raise self._not_homed(home_mm)
        return home_mm

    def _finish_commands(self) -> Place:
        board = self._board
        try:
            for index, command in enumerate(self._commands):
                if index:
                    self._send(command)
                self._wait()
                if not (self._manual or self._seen_under_way) and self._counters_mm() == self._before_mm:
                    self._send(command)  # either it stood at home, or the command was damaged
                    self._wait()
        except PositionLostError as error:
            if board.alarm:
                raise SafetyStopError(f"{error}; homing failed") from error
            raise
        set_modes(board)
        return self._counters_mm()

    def _unchanged(self, now_mm: Place) -> list[str]:
        counters = zip(self._machine.link.letters, self._first_mm, now_mm, strict=True)
        return [letter for letter, before, now in counters if before == now]

    def _nudge(self, home_mm: Place) -> None:
        """A few steps away from the switches."""
        board, machine = self._board, self._machine
        axes = zip(home_mm, machine.away_from_switches, machine.each(STEPS), strict=True)
        target_mm = tuple(at + sign * max(NUDGE_STEPS / steps, 0.02) for at, sign, steps in axes)
        board.command(b"F300")
        board.send(move_line(machine, target_mm))
        try:
            ended = board.wait(lambda: not board.owed, TRIES * TRY_S)
        except PositionLostError as error:
            if board.alarm == SOFT_LIMIT:  # which a homed axis would be far from
                raise self._not_homed(home_mm) from error
            raise
        if not ended or math.dist(self._counters_mm(), target_mm) > math.dist(home_mm, target_mm) / 2:
            raise PositionLostError(f"{board.name}: a move that checks its homing was lost")

    def _not_homed(self, now_mm: Place) -> InputError:
        return InputError(
            f"{self._board.name}: the board's homing leaves out {' and '.join(self._unchanged(now_mm))}; "
            f"{homing_fix(self._machine.firmware, self._machine.link)}"
        )

    def _counters_mm(self) -> Place:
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
