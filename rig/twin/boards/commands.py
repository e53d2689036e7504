"""What each line does to a twin's board. A command is a generator of the times that it waits for."""

import math
import re
from collections.abc import Iterator
from operator import add, mul, sub
from typing import TYPE_CHECKING

from ....common.arrays import Place
from .carriage import PULL_OFF_MM
from .firmware import BUILD_INFO
from .gcode import START_MODES, Block, RefusedError, parse_block
from .spec import LETTERS
from .steppers import PLANNER_SLOTS

if TYPE_CHECKING:
    from .board import Board

Waits = Iterator[float]
UNTIL_A_CHANGE = math.inf
MAX_LINE = 79
DWELL_SLICE_S = 0.05
_IGNORED = re.compile(r"[\x00- /]|\([^)]*\)?|;.*")


class Interpreter:
    """The state that a reset clears."""

    def __init__(self, board: "Board") -> None:
        self._board = board
        self._modes = dict(START_MODES)
        self._feed_mm_min = 0.0
        self._temporary_offset_mm = board.carriage.zero
        self._planned_mm = board.steppers.position_mm(board.now_s)
        self._repeating_error = 0

    @property
    def offset_mm(self) -> Place:
        return tuple(map(add, self._board.firmware.stored_offset_mm, self._temporary_offset_mm))

    def run(self, typed: str, echo: str = "") -> Waits:
        board, line, error = self._board, _IGNORED.sub("", typed).upper(), 0
        try:
            if len(line) > MAX_LINE:
                raise RefusedError(11)
            if line.startswith("$"):
                yield from self._system(line)
            elif line and (board.state == "Alarm" or self._repeating_error):
                raise RefusedError(self._repeating_error or 9)
            elif line:
                yield from self._block(line)
        except RefusedError as refusal:
            error = refusal.code
            if board.firmware.dialect == "fluidnc" and not line.startswith("$"):
                board.say(f"[MSG:ERR: Bad GCode: {line}]")
        self._repeating_error = error if board.firmware.dialect == "grblhal" else 0
        board.say(echo + (f"error:{error}" if error else "ok"))

    def run_startup_lines(self) -> Waits:
        for line in filter(None, self._board.firmware.startup_lines):
            yield from self.run(line, f">{line}:")

    def _system(self, line: str) -> Waits:
        board, firmware = self._board, self._board.firmware
        fluid = firmware.dialect == "fluidnc"
        if line == "$":
            board.say("[HLP:$$ $# $G $I $N $x=val $Nx=line $J=line $SLP $C $X $H ~ ! ? ctrl-x]")
        elif line == "$G":
            modes = " ".join(f"G{code}" for code in self._modes.values())
            board.say(f"[GC:{modes} M5 M9 T0 F{self._feed_mm_min:.0f} S0]")
        elif line == "$X":
            if board.state == "Alarm":
                if firmware.grblhal_bit(22, 2) and not firmware.grblhal_bit(22, 6) and not board.homed:
                    raise RefusedError(46)
                board.say("[MSG:Caution: Unlocked]")
                board.state = "Idle"
        elif board.state not in ("Idle", "Alarm"):
            raise RefusedError(8)
        elif line.startswith("$J="):
            yield from self._jog(line[3:])
        elif line.startswith("$H"):
            yield from self._home(line[2:])
        elif line == "$$":
            board.say(*firmware.listing())
        elif line == "$I":
            board.say(*map(firmware.words, BUILD_INFO[firmware.dialect]))
        elif line == "$#":
            board.say(*firmware.offsets(self._temporary_offset_mm))
        elif line == "$N" and not fluid:
            board.say(*(f"$N{index}={text}" for index, text in enumerate(firmware.startup_lines)))
        elif line == "$13" and fluid:
            if firmware.is_fluidnc_before(3, 9, 4):
                raise RefusedError(3)
            board.say(f"$13={firmware.settings[13]:.0f}")
        else:
            firmware.store(line)
            if line.startswith("$13="):
                board.reporter.until_offset = 0
            board.lose_input()  # interrupts are off while the EEPROM is written

    def _home(self, letters: str) -> Waits:
        board, firmware = self._board, self._board.firmware
        if not firmware.settings[22]:
            raise RefusedError(5)
        if firmware.dialect == "grbl":
            board.state = "Home"  # and it stays so, if the letters are refused
        cycles = firmware.homing_cycles(letters)
        board.state, board.answers_reports = "Home", firmware.dialect == "fluidnc"
        board.carriage.misuses += [
            f"sent $H{letters}, but has no {a} axis" for a in letters if a not in firmware.wired
        ]
        before_mm = board.steppers.position_mm(board.now_s)
        for cycle in cycles:
            yield from self._seek(cycle)
        homed = "".join(cycles)
        board.carriage.finish_homing(board.now_s, homed)
        axes = zip(firmware.wired, before_mm, strict=True)
        board.steppers.set_position(
            tuple(firmware.home_mm(axis) if axis in homed else mm for axis, mm in axes)
        )
        board.homed = True
        self._planned_mm = board.steppers.position_mm(board.now_s)
        board.answer_reports()
        board.state = "Idle"
        yield from self.run_startup_lines()

    def _seek(self, cycle: str) -> Waits:
        """Find the switches of these axes, fast and then slowly, and pull off."""
        board, steppers, settings = self._board, self._board.steppers, self._board.firmware.settings
        if missing := set(cycle) - set(board.firmware.wired):
            longest_mm = max(settings.get(130 + LETTERS.index(letter), 0) for letter in missing)
            yield board.now_s + 1.5 * longest_mm / (settings[25] / 60)
            board.alarm(9)
            yield UNTIL_A_CHANGE
        signs = [
            sign * (axis in cycle) for sign, axis in zip(steppers.outwards, board.firmware.wired, strict=True)
        ]
        from_home_mm = map(sub, board.carriage.steady_mm(board.now_s), board.carriage.homes_mm(board.now_s))
        to_switches = [-max(mm + PULL_OFF_MM, 0) for mm in from_home_mm]
        back, forth = [-PULL_OFF_MM] * len(signs), [PULL_OFF_MM] * len(signs)
        for leg, (shift_mm, rate) in enumerate(((to_switches, 25), (forth, 25), (back, 24), (forth, 25))):
            steppers.set_position(board.carriage.zero)
            target_mm: Place = tuple(map(mul, signs, shift_mm))
            all_axes = math.hypot(*target_mm) / (max(map(abs, target_mm)) or 1)
            yield steppers.start(board.now_s, target_mm, all_axes * settings[rate] / 60 or 1).end_s
            steppers.halt(board.now_s)
            if leg == 1 and (code := self._homing_failure(cycle)):
                board.alarm(code)
                yield UNTIL_A_CHANGE
            yield board.now_s + settings[26] / 1000

    def _homing_failure(self, cycle: str) -> int | None:
        board = self._board
        if board.homing_failures:
            return board.homing_failures.pop()
        if any(
            axis in cycle and not on
            for axis, on in zip(board.firmware.wired, board.carriage.powered, strict=True)
        ):
            return 9
        return 8 if set(cycle) & set(board.stuck_switches) else None

    def _drain(self) -> Waits:
        while self._board.steppers.queue or self._board.state in ("Run", "Hold", "Door"):
            yield UNTIL_A_CHANGE

    def _parse(self, line: str) -> Block:
        firmware = self._board.firmware
        block = parse_block(line, firmware.letters)
        for letter in firmware.letters:
            if letter in block.words and letter not in firmware.wired:
                self._board.carriage.misuses.append(f"sent {line}, but has no {letter} axis")
        return block

    def _target_mm(self, words: dict[str, float], modes: dict[str, int], once: int | None) -> Place:
        zero, target_mm = self._board.carriage.zero, list(self._planned_mm)
        base_mm = zero if once == 53 else self._planned_mm if modes["distance"] == 91 else self.offset_mm
        per_unit_mm = 25.4 if modes["units"] == 20 else 1
        for axis, letter in enumerate(self._board.firmware.wired):
            if letter in words:
                target_mm[axis] = base_mm[axis] + words[letter] * per_unit_mm
        return tuple(target_mm)

    def _breaks_soft_limits(self, target_mm: Place) -> bool:
        firmware = self._board.firmware
        return bool(firmware.settings[20]) and not all(map(firmware.allows, firmware.wired, target_mm))

    def _jog(self, line: str) -> Waits:
        block = self._parse(line)
        target_mm = self._target_mm(block.words, self._modes | block.codes, block.codes.get("once"))
        if not block.words.get("F"):
            raise RefusedError(22)
        if self._breaks_soft_limits(target_mm):
            raise RefusedError(15)
        yield from self._queue(target_mm, block.words["F"] / 60)

    def _block(self, line: str) -> Waits:
        block = self._parse(line)
        words, once = block.words, block.codes.pop("once", None)
        modes = self._modes | block.codes
        feed_mm_min = (
            words["F"] * (25.4 if modes["units"] == 20 else 1) if "F" in words else self._feed_mm_min
        )
        moves = once not in (10, 92) and not words.keys().isdisjoint(LETTERS)
        if modes["motion"] == 1 and (moves or "motion" in block.codes) and not feed_mm_min:
            raise RefusedError(22)
        self._modes, self._feed_mm_min = modes, feed_mm_min
        skips_dwell = once == 4 and not words["P"] and self._board.firmware.is_fluidnc_before(3, 9, 5)
        if once in (4, 10, 92) and not skips_dwell:
            yield from self._drain()
        if once == 4:
            for _ in range(math.ceil(min(words["P"], 600) / DWELL_SLICE_S)):
                self._board.answers_reports = False
                yield self._board.now_s + DWELL_SLICE_S
                self._board.answer_reports()
        elif once in (10, 92):
            self._set_offset(words, once)
        if moves:
            speed_mm_s = feed_mm_min / 60 if modes["motion"] == 1 else math.inf
            yield from self._queue(self._target_mm(words, modes, once), speed_mm_s)

    def _set_offset(self, words: dict[str, float], once: int) -> None:
        firmware = self._board.firmware
        old_mm = self._temporary_offset_mm if once == 92 else firmware.stored_offset_mm
        new_mm = list(old_mm)
        for axis, letter in enumerate(firmware.wired):
            if letter in words:
                here_mm = self._planned_mm[axis] - self.offset_mm[axis] + old_mm[axis]
                new_mm[axis] = words[letter] if words.get("L") == 2 else here_mm - words[letter]
        if once == 92:
            self._temporary_offset_mm = tuple(new_mm)
        else:
            firmware.stored_offset_mm = tuple(new_mm)
            firmware.writes += 1
        self._board.reporter.until_offset = 0

    def _queue(self, target_mm: Place, speed_mm_s: float) -> Waits:
        board = self._board
        if self._breaks_soft_limits(target_mm):
            yield from self._drain()
            board.alarm(2)
            yield UNTIL_A_CHANGE
        while len(board.steppers.queue) >= PLANNER_SLOTS:
            yield UNTIL_A_CHANGE
        self._planned_mm = target_mm
        board.steppers.queue.append((target_mm, speed_mm_s))
        board.start_cycle()
