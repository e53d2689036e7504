"""The Table protocol on a GRBL board.

Each point takes an absolute move in machine coordinates, `G4 P0` on its own line, and a report that must
say Idle at the target. Moves carry no feed rate: a board that has restarted unseen has none, and so
refuses to move from a wrong origin. Names in mm hold degrees on the axis of a turntable.
"""

import math
from contextlib import suppress

from ...common import clock
from ...common.arrays import Place
from ...common.errors import CsirigError, InputError, SafetyStopError
from ..motion import move_time_s
from ..table import (
    LimitAlarmError,
    MotionReport,
    PositionLostError,
    Steps,
    StrayedError,
    TableError,
    TableFacts,
    TableLink,
    as_text,
    unit,
)
from .dialogue import TRIES, TRY_S, Dialogue
from .greeting import greet, refuse_contradictions
from .homing import MARK, Homing, move_line, set_modes
from .machine import ACCELERATION, RATE, Machine, is_xy_table
from .replies import Status
from .restarts import HELD_IN_RESET
from .switches import APPROACH_MM, CREEP_PAST_MM, SwitchCreep

HOLD_PATIENCE_S = 20.0
STRAY_MM = 1.0
BEHIND_SWITCH_DEG = 315  # from here on, the cam of a turntable may close its switch from behind


class GrblTable:
    def __init__(self, link: TableLink) -> None:
        self._link = link
        self._board = Dialogue(link)
        self._first: Machine | None = None
        self.machine = Machine({}, link)
        self._home_mm: Place = (0,) * len(link.axes)
        self._origin_mm: Place | None = None  # home in machine coordinates
        self._from_mm = self._target_mm = self._home_mm
        self._homes_all = is_xy_table(link)  # every stock build homes X and Y
        self._feed_mm_min = 0.0  # 0: the board's is not known
        self._top_feed_mm_min = 0.0
        self._homing: Homing | None = None
        self._moving = False
        self._asked_ns: int | None = None
        self._wired_switches = ""  # an input with no switch on it may read as closed
        self._met_while_stopping: str | None = None

    def connect(self) -> TableFacts:
        self._origin_mm, self._homing, self._moving = None, None, False
        self.machine = greet(self._board, self._link, self._first)
        refuse_contradictions(self._board, self.machine, self._first)
        self._first = self._first or self.machine
        self._top_feed_mm_min = math.ceil(math.hypot(*self.machine.each(RATE)))  # the board caps each axis
        self._board.watch(self.machine.columns)
        return self.machine.facts()

    def start_homing(self, at_mm: Place = ()) -> None:
        board = self._board
        self._origin_mm = None
        if not board.watching:
            raise self._lost("it must be connected before it is homed")
        if self._moving or self._homing:
            board.brake_and_reset()
        self._refuse_to_home_a_turn_off()
        self._target_mm = at_mm if at_mm and self._link.homing == "manual" else self._home_mm
        self._homing = Homing(board, self.machine, prove=not self._homes_all)
        self._homing.start()

    def _refuse_to_home_a_turn_off(self) -> None:
        """Homing backs off a closed switch forwards. From behind it, that ends a whole turn from home."""
        link = self._link
        if link.homing == "manual" or not self._meets_switch_from_behind(link.axes[-1], link.travel[-1]):
            return
        if self._homes_all and max(self._from_mm[-1], self._target_mm[-1]) < 180:
            return
        if any(link.letters[-1] in self._board.ask_status().pins for _ in range(2)):  # one may be damaged
            raise SafetyStopError(
                f"{self._board.name}: the turntable stands on its switch, perhaps at the far end, so homing "
                "could wind its cable by a turn. Turn it to the middle of its travel, by hand or with "
                "`csirig jog --free`. If this recurs, lower travel_deg"
            )

    def _meets_switch_from_behind(self, axis: str, at_deg: float) -> bool:
        return axis == "angle" and at_deg > BEHIND_SWITCH_DEG and not self._link.switch_closes_once

    def _finish_homing(self, homing: Homing) -> None:
        counters_mm = self._board.counters_mm = homing.finish()
        axes = zip(counters_mm, self.machine.away_from_switches, self._target_mm, strict=True)
        self._origin_mm, self._homes_all = tuple(counter - sign * at for counter, sign, at in axes), True
        self._feed_mm_min, self._homing, self._moving = 0, None, False
        closed = self._board.status.pins if self._board.status and self._link.homing == "manual" else ""
        self._wired_switches = "".join(axis for axis in self._link.letters if axis not in closed)

    def start_move(self, target_mm: Place, speed_mm_s: float | None = None) -> None:
        self._link.check_target(target_mm)
        if speed_mm_s is not None and not speed_mm_s >= 0.01:
            raise InputError(f"{self._board.name}: a speed of {speed_mm_s:g} mm/s is too low")
        self._send_move(tuple(map(float, target_mm)), speed_mm_s)

    def _send_move(self, target_mm: Place, speed_mm_s: float | None = None) -> None:
        board, origin_mm = self._board, self._origin()
        if self._moving:
            self._halt()
        feed_mm_min = min(60 * (speed_mm_s or math.inf) * self.machine.feed_per_speed, self._top_feed_mm_min)
        if board.owed or not board.in_step or feed_mm_min != self._feed_mm_min:
            self._resynchronise()
            if board.command(b"F%.2f" % feed_mm_min):
                raise TableError(f"{board.name}: the board refused a feed rate (error:{board.error})")
            self._feed_mm_min = feed_mm_min
        axes = zip(origin_mm, self.machine.away_from_switches, target_mm, strict=True)
        wanted_mm = tuple([origin + sign * at for origin, sign, at in axes])
        if (machine_mm := self.machine.inside_soft_limits(wanted_mm)) != wanted_mm:
            target_mm = self._from_home_mm(machine_mm)
        self._from_mm, self._target_mm, self._moving, self._asked_ns = self._target_mm, target_mm, True, None
        board.listen()  # a restart must be judged by the place at which it happened
        board.counters_mm = machine_mm
        board.send(move_line(self.machine, machine_mm))

    def wait_for_stop(self) -> None:
        if self._homing:
            self._finish_homing(self._homing)
            return
        board = self._board
        self._origin()
        if not board.wait(lambda: not board.owed):
            self._watch_move()
        self._moving = False
        if error := board.error:
            self._resynchronise()
            raise self._refusal(board.agreed_status(), f"the board refused a move (error:{error})")

    def _watch_move(self) -> None:
        """The move is long, or its answers are lost, or it is held, or it is not the move that was sent."""
        board, machine = self._board, self.machine
        distance_mm = math.dist(self._from_mm, self._target_mm)
        speed_mm_s = min(*machine.each(RATE), self._feed_mm_min) / 60 / machine.feed_per_speed
        expected_s = float(move_time_s(distance_mm, speed_mm_s, min(machine.each(ACCELERATION))))
        tries = math.ceil(1.5 * expected_s / TRY_S) + TRIES
        at_rest = astray = 0
        for _ in range(tries):
            status = self._checked(board.ask_status())
            self._check_switches(status)
            at_rest = at_rest + 1 if status.state == "Idle" else 0
            astray = astray + 1 if self._is_astray(self._table_mm(status)) else 0
            if board.owed and at_rest > 1:
                self._resynchronise()
                return
            if board.wait(lambda: not board.owed, TRY_S / 4 if at_rest or astray else TRY_S):
                return
            if astray > 1 and not status.in_work_frame:  # where one bad offset would spoil ten reports
                break
        raise self._refusal(None, "the move went astray or did not end in time")

    def _is_astray(self, at_mm: Place) -> bool:
        ends = zip(at_mm, self._from_mm, self._target_mm, strict=True)
        return any(not min(a, b) - STRAY_MM <= at <= max(a, b) + STRAY_MM for at, a, b in ends)

    def poll_motion(self, wait_s: float = 0) -> MotionReport | None:
        board = self._board
        self._origin()
        if self._asked_ns is None:
            board.listen()
            board.status, self._asked_ns = None, clock.monotonic_ns()
            board.send(b"?")
        if not board.wait(lambda: board.status, wait_s):
            if clock.monotonic_ns() - self._asked_ns < TRY_S * 1e9:
                return None
            board.ask_status()  # the first question may yet be the one answered, so its time stands
        assert board.status
        status, asked_ns, received_ns, self._asked_ns = board.status, self._asked_ns, board.status_ns, None
        self._check_switches(status)
        moving = self._checked(status).state != "Idle" or status.state != "Idle"
        wire_ns = status.size_bytes * 10_000_000_000 // self._link.baud
        return MotionReport(asked_ns, received_ns, self._table_mm(status), moving, wire_ns)

    def request_position(self) -> None:
        # The empty line's `ok` shows that the board was well after this moment, however old a report may be.
        self._origin()
        self._board.status = self._asked_ns = None
        self._board.send(b"?\n")

    def read_position(self) -> Place:
        board = self._board
        self._origin()
        board.wait(lambda: (board.status and not board.owed) or not board.in_step)
        status = board.status
        if status and board.in_step and not board.owed and (at_mm := self._on_target(status)):
            return at_mm
        status = self._checked(board.ask_status())
        if status.state == "Idle":
            self._resynchronise()
            status = self._checked(board.agreed_status())
        if at_mm := self._on_target(status):
            return at_mm
        raise self._refusal(status if status.state == "Idle" else None, "it is not at rest on its target")

    def _on_target(self, status: Status) -> Place | None:
        if status.pins:
            self._board.check_inputs(status)
            self._check_switches(status)
        at_mm = self._table_mm(status)
        axes = zip(at_mm, self._target_mm, self.machine.tolerances_mm, strict=True)
        arrived = all(abs(at - target) <= tolerance for at, target, tolerance in axes)
        return at_mm if status.state == "Idle" and arrived else None

    def _check_switches(self, status: Status) -> None:
        """With hard limits off, the board itself drives on through a closed switch."""
        if not self._closed_away_from_edge(status):
            return
        if not (found := self._closed_away_from_edge(self._board.ask_status())):  # a report may be damaged
            return
        axis, at_mm = found
        if self._moving:
            self._halt()
        self._origin_mm = None
        where = f"{at_mm:.0f} {unit(self._link.axes[self._link.letters.index(axis)])} from home"
        text = f"{self._board.name}: its {axis} limit switch is closed {where}"
        if at_mm <= APPROACH_MM:
            raise LimitAlarmError(f"{text}, so it has slipped")
        raise SafetyStopError(f"{text}; look for an obstacle or a broken wire, and check $3 and $23")

    def _closed_away_from_edge(self, status: Status) -> tuple[str, float] | None:
        link = self._link
        for letter, axis, at_mm, travel_mm in zip(
            link.letters, link.axes, self._table_mm(status), link.travel, strict=True
        ):
            closed = letter in status.pins and letter in self._wired_switches
            away = CREEP_PAST_MM + STRAY_MM < at_mm < travel_mm - CREEP_PAST_MM
            if closed and away and not self._meets_switch_from_behind(axis, at_mm):
                return letter, at_mm
        return None

    def _refusal(self, at_rest: Status | None, reason: str) -> TableError:
        """It is braked first, unless a report shows it at rest."""
        sent_to = as_text(self._target_mm)
        at_mm = self._table_mm(self._checked(at_rest or self._halt()))
        text = f"{reason}: sent to {sent_to}, it reads {as_text(at_mm, '.3f')}"
        if not self._is_within_travel(at_mm):
            self._origin_mm = None
            return StrayedError(f"{self._board.name}: {text}, and may have hit the end of its rails")
        self._target_mm = at_mm
        return TableError(f"{self._board.name}: {text}")

    def _is_within_travel(self, at_mm: Place) -> bool:
        ranges = zip(at_mm, self._link.travel, strict=True)
        return all(-STRAY_MM <= at <= travel + STRAY_MM for at, travel in ranges)

    def _checked(self, status: Status) -> Status:
        """Raises for a state that is not work, and sits out a hold that someone else began."""
        board = self._board
        deadline = clock.monotonic() + HOLD_PATIENCE_S
        while True:
            board.check_inputs(status)
            if status.state in ("Idle", "Run"):
                return status
            if status.state == "Jog":  # csirig sends no jogs
                raise SafetyStopError(f"{board.name}: someone is moving it from the board's own controls")
            if status.state != "Hold":
                raise self._lost(f"the board is in the state {status.state}")
            late = clock.monotonic() > deadline
            board.wait(lambda: False, TRY_S / 4)
            status = board.ask_status()
            if late and status.state == "Hold":
                raise SafetyStopError(f"{board.name}: its feed hold was pressed and not released")

    def _resynchronise(self) -> None:
        board = self._board
        self._checked(board.ask_status())
        self._feed_mm_min = 0
        if MARK not in board.resynchronise() and MARK not in board.resynchronise():
            raise board.restart_error()

    def start_stopping(self) -> None:
        with suppress(CsirigError):
            if self._homing:
                self._homing.abort()
            elif self._moving:
                self._board.send(b"!")

    def _halt(self) -> Status:
        board = self._board
        origin_mm, self._origin_mm = self._origin_mm, None  # unless all of this succeeds
        board.brake_and_reset()
        self._moving, self._feed_mm_min = False, 0
        set_modes(board)
        status = board.agreed_status()
        self._origin_mm = origin_mm
        self._target_mm = self._table_mm(status)
        return status

    def stop(self) -> Place | None:
        try:
            if self._homing:
                self.start_stopping()
                self._homing = None
            elif self._moving and self._board.watching:  # else an alarm or a restart has stopped it
                self._halt()
            self._origin()
            self._resynchronise()
            self._target_mm = self._table_mm(self._board.agreed_status())
        except CsirigError as error:
            self._origin_mm = None
            if isinstance(error, SafetyStopError):
                self._met_while_stopping = str(error)
            return None
        return self._target_mm if self._is_within_travel(self._target_mm) else None

    def poll_inputs(self) -> None:
        board = self._board
        board.listen()
        if board.status:
            board.check_inputs(board.status)
        board.status = None
        board.send(b"?")

    def suspected_stop(self) -> str | None:
        silence = f"{self._board.name}: the board has fallen silent, {HELD_IN_RESET}"
        return self._met_while_stopping or (silence if self._board.silent else None)

    def measure_slip_mm(self) -> Place | None:
        steps = self.creep_to_switches()
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value

    def creep_to_switches(self, *, play: bool = False) -> Steps[Place | None]:
        if self._link.homing == "manual" or not self.machine.touches_switches:
            return None
        creep = SwitchCreep(self._closed_switches_at, self.machine)
        return (yield from creep.measure_mm(self._target_mm, play=play))

    def _closed_switches_at(self, target_mm: Place) -> Steps[str]:
        self._send_move(target_mm)
        yield
        self.wait_for_stop()
        first = self._board.ask_status().pins
        return first if first == self._board.ask_status().pins else self._board.ask_status().pins

    def close(self) -> None:
        self._origin_mm, self._board.watching = None, False
        self._board.port.close()

    def _origin(self) -> Place:
        if self._origin_mm is None or not self._board.watching:
            raise self._lost("its position is not known; home it first")
        return self._origin_mm

    def _table_mm(self, status: Status) -> Place:
        return self._from_home_mm(self.machine.position_mm(status, self._board.work_offset))

    def _from_home_mm(self, machine_mm: Place) -> Place:
        axes = zip(machine_mm, self.machine.away_from_switches, self._origin(), strict=True)
        return tuple([sign * (at - origin) + 0.0 for at, sign, origin in axes])

    def _lost(self, reason: str) -> PositionLostError:
        self._origin_mm = None
        return PositionLostError(f"{self._board.name}: {reason}")
