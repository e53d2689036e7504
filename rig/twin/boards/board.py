"""A GRBL board without I/O, on a clock that its caller advances."""

import heapq
import itertools
import math
import random
import re
from collections.abc import Callable

from .carriage import Carriage
from .commands import UNTIL_A_CHANGE, Interpreter, Waits
from .firmware import BANNERS, Firmware, Reporter
from .spec import TwinTableSpec
from .steppers import PLANNER_SLOTS, Steppers
from .stroke import Stroke

ALARM_PAUSE_S = 0.5
BOOTLOADER_S = 0.3
MEGA_BOOTLOADER_S = 1.0
MEGA_PATIENCE_S = 4.0  # after a byte, its bootloader waits so long for the next
USB_BANNER_S = 0.2
SEGMENT_BUFFER_S = 0.038  # of steps that are already worked out, and that a hold cannot change
_PIECES = re.compile(r"[?!~\x18]|[^?!~\x18\x80-\xff]+")
_LINE_END = {"grbl": re.compile(r"[\r\n]")} | dict.fromkeys(
    ("grblhal", "fluidnc"), re.compile(r"\r\n|[\r\n]")
)


class Board:
    def __init__(self, spec: TwinTableSpec, scatter: random.Random, now_s: float = 0) -> None:
        self.now_s, self._spec = now_s, spec
        self.homed = False
        self.stuck_switches = ""
        self._resets_held = 0
        self._in_bootloader = False
        self.firmware = Firmware(spec)
        self.carriage = Carriage(spec, scatter)
        self.steppers = Steppers(spec, self.firmware, self.carriage)
        self.reporter = Reporter(self.firmware)
        self.said: list[tuple[float, str]] = []  # lines for the caller to take, with their times
        self.state = "Idle"
        self.inputs = ""  # the control pins that are active
        self.answers_reports = True
        self.homing_failures: list[int] = []  # alarm codes
        self.move_watchers: list[Callable[[Stroke], bool]] = []  # each stays while it returns True
        self._interpreter = Interpreter(self)
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._input = ""
        self._task: Waits | None = None
        self._task_wakes_s = UNTIL_A_CHANGE
        self._stroke_ends_s = self._switch_closes_s = math.inf
        self._report_is_due = self._awaits_reset = self._deaf = self._braked = False
        self.reboot(0)

    def say(self, *lines: str) -> None:
        self.said += [(self.now_s, line) for line in lines]

    def at(self, time_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time_s, next(self._order), action))

    @property
    def next_event_s(self) -> float:
        timer_s = self._timers[0][0] if self._timers else math.inf
        return min(timer_s, self._task_wakes_s, self._stroke_ends_s, self._switch_closes_s)

    def advance(self, until_s: float) -> None:
        self._work()
        while (event_s := self.next_event_s) <= until_s:
            self.now_s = max(self.now_s, event_s)
            if event_s == self._switch_closes_s:
                self.alarm(1)
            elif event_s == self._stroke_ends_s:
                self._end_stroke()
            elif event_s == self._task_wakes_s:
                self._task_wakes_s = UNTIL_A_CHANGE
            else:
                heapq.heappop(self._timers)[2]()
            self._work()
        self.now_s = max(self.now_s, until_s)

    def receive(self, data: bytes) -> None:
        """Real-time characters act at once, before any line that came with them."""
        if self._in_bootloader and self._spec.bootloader == "mega":
            self.reboot(MEGA_PATIENCE_S)
        for piece in _PIECES.findall(data.decode("latin-1")):
            if self._deaf:
                return
            if piece == "?":
                self._report_is_due = True
                if self.answers_reports:
                    self.answer_reports()
            elif piece == "!":
                self.hold("Hold")
            elif piece == "~":
                self.resume()
            elif piece == "\x18":
                self.reset()
            else:
                waiting = self._task or self.state in ("Hold", "Door")
                self._input = (self._input + piece)[: self.firmware.rx_bytes if waiting else 4096]
        self._work()

    def lose_input(self) -> None:
        self._input = ""

    def _work(self) -> None:
        while self._task_wakes_s == UNTIL_A_CHANGE and not self._awaits_reset:
            if self._task is None:
                if self.state in ("Hold", "Door"):
                    return
                line, *rest = _LINE_END[self.firmware.dialect].split(self._input, 1)
                if not rest:
                    return
                self._input, self._task = rest[0], self._interpreter.run(line)
            task = self._task
            wakes_s = next(task, None)
            if self._task is not task:  # it raised an alarm, which took its place
                continue
            if wakes_s is not None:
                self._task_wakes_s = wakes_s
                return
            self._task = None

    def _replace_task(self, task: Waits | None) -> None:
        self._task, self._task_wakes_s = task, UNTIL_A_CHANGE

    def answer_reports(self) -> None:
        self.answers_reports = True
        if self._report_is_due:
            self._report_is_due = False
            self.say(self.report())

    def report(self) -> str:
        steppers, now_s, state = self.steppers, self.now_s, self.state
        if state == "Hold":
            state = "Hold:1" if steppers.stroke else "Hold:0"
        elif state == "Door":
            state = "Door:2" if steppers.stroke else "Door:1" if "D" in self.inputs else "Door:0"
        speed_mm_s = steppers.stroke.progress(now_s)[1] if steppers.stroke else 0
        pins = self.carriage.closed_switches(now_s) + self.stuck_switches + self.inputs
        free = PLANNER_SLOTS - len(steppers.queue), max(self.firmware.rx_bytes - len(self._input), 0)
        at_mm, offset_mm = steppers.position_mm(now_s), self._interpreter.offset_mm
        return self.reporter.report(state, at_mm, offset_mm, speed_mm_s, pins, free)

    def start_cycle(self) -> None:
        if self.state not in ("Idle", "Run") or self.steppers.stroke or not self.steppers.queue:
            return
        stroke = self.steppers.start(self.now_s, *self.steppers.queue[0])
        self.state, self._stroke_ends_s, self._braked = "Run", stroke.end_s, False
        if self.firmware.settings[21]:
            self._switch_closes_s = self.steppers.switch_closes_s(self.now_s)
        if self.move_watchers and stroke.end_s > self.now_s:
            self.move_watchers = [watch for watch in self.move_watchers if watch(stroke)]

    def _end_stroke(self) -> None:
        self._stroke_ends_s = self._switch_closes_s = math.inf
        was_moving = self.steppers.stroke is not None
        self.steppers.halt(self.now_s)
        if was_moving and not self._braked:
            self.steppers.queue.popleft()
        if self.state != "Run":
            return
        if self.steppers.queue:
            self.start_cycle()
        elif was_moving and 0 < (idle_ms := self.firmware.settings[1]) < 255:
            self.answers_reports, self._stroke_ends_s = False, self.now_s + idle_ms / 1000
        else:
            self.answer_reports()
            self.state = "Idle"

    def hold(self, state: str) -> None:
        if self.state == "Home" and state == "Door":
            self.alarm(7)
        elif self.state in ("Idle", "Run", "Hold"):
            self.state, self.answers_reports = state, True
            if (stroke := self.steppers.stroke) and not self._braked:
                stroke.cut(self.now_s + SEGMENT_BUFFER_S, gently=True)
                self._stroke_ends_s, self._switch_closes_s, self._braked = stroke.end_s, math.inf, True

    def resume(self) -> None:
        if self.state in ("Hold", "Door") and not self.steppers.stroke and "D" not in self.inputs:
            self.state = "Idle"
            self.start_cycle()

    def _stop_dead(self) -> None:
        self.steppers.halt(self.now_s)
        self.steppers.queue.clear()
        self._stroke_ends_s = self._switch_closes_s = math.inf

    def alarm(self, code: int) -> None:
        # Stopping the motors blocks the chip for `$1` ms, even at 255.
        late_s = self.firmware.settings[1] / 1000 if self.state == "Run" else 0
        self._stop_dead()
        self.state, self.answers_reports = "Alarm", False
        if not self._deaf and not self._awaits_reset:
            self._deaf = True
            self._replace_task(self._sound_alarm(code, late_s, interrupted=self._task is not None))

    def _sound_alarm(self, code: int, late_s: float, interrupted: bool) -> Waits:
        yield self.now_s + late_s
        self.say(f"ALARM:{code}")
        yield self.now_s + ALARM_PAUSE_S
        self._deaf = False
        if code in (1, 2, 10):
            self.say("[MSG:Reset to continue]")
            self._awaits_reset = True
            self.answers_reports = self.firmware.dialect != "grbl"
            yield UNTIL_A_CHANGE
        yield from self._restart(interrupted)

    def reset(self) -> None:
        if self._awaits_reset:
            self._awaits_reset = False
        elif self.state == "Home" or self.steppers.stroke:
            self.alarm(6 if self.state == "Home" else 3)
        elif not self._deaf:
            self._stop_dead()
            self._replace_task(self._restart(interrupted=self._task is not None))

    def _restart(self, interrupted: bool) -> Waits:
        if interrupted:
            self.say("ok")  # an aborted command is answered like a finished one
        self._interpreter, self.reporter = Interpreter(self), Reporter(self.firmware)
        self._input, self._report_is_due, self.answers_reports = "", False, True
        self.say("", self.firmware.words(BANNERS[self.firmware.dialect]))
        if self.state == "Alarm":
            self.say("[MSG:'$H'|'$X' to unlock]")
        else:
            self.state = "Door" if "D" in self.inputs else "Idle"
            yield from self._interpreter.run_startup_lines()

    def port_opened(self) -> None:
        if self._spec.native_usb:
            self.at(self.now_s + USB_BANNER_S, lambda: self.say("", self.firmware.words(BANNERS["grblhal"])))
        elif self._spec.reboots_on_connect:
            self.reboot()

    def hold_reset_pin(self, held: bool) -> None:
        """The chip's own pin: it does nothing at all until the release, and then boots."""
        self._resets_held += 1 if held else -1
        self.reboot()

    def reboot(self, bootloader_s: float | None = None) -> None:
        self._stop_dead()
        self.steppers.set_position(self.carriage.zero)
        self._deaf, self._awaits_reset, self.state = True, False, "Alarm"
        self.homed, self._in_bootloader = False, not self._resets_held
        if bootloader_s is None:
            bootloader_s = MEGA_BOOTLOADER_S if self._spec.bootloader == "mega" else BOOTLOADER_S
        self._input = ""
        self._replace_task(None if self._resets_held else self._boot(bootloader_s))

    def _boot(self, bootloader_s: float) -> Waits:
        yield self.now_s + bootloader_s
        firmware, self._in_bootloader = self.firmware, False
        damaged, firmware.damaged = firmware.damaged, False
        if damaged:
            firmware.forget()
            self.say("error:7", *firmware.listing())
        self._deaf, self.state = False, "Alarm" if firmware.settings[22] else "Idle"
        yield from self._restart(interrupted=False)
        if damaged:
            self.say(">:error:7", ">:error:7")
