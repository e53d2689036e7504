"""Questions and answers with one board, kept in step.

GRBL's answers carry no ids, and its lines no checksums. So answers are counted, anything odd puts the
dialogue out of step until `resynchronise`, and what cannot be checked otherwise is read twice.

Patience is counted in tries, each ending with a look at the port, so that a stall of this computer
costs one try and not the whole wait.
"""

import re
from collections.abc import Callable

from ...common import clock
from ...common.arrays import Place
from ...common.errors import InputError, SafetyStopError
from ..table import PositionLostError, TableError, TableLink
from .alarms import alarm_error
from .port import Port
from .replies import Alarm, Answer, Banner, Info, Reply, ReplyParser, Status
from .restarts import Restart

TRY_S = 0.25
TRIES = 12
RESET = b"\x18"
# "*" spoils any half-sent line, which would otherwise run. `$G` has an answer like no other.
FENCE = b"*\n$G\n"
STOP_PINS = {"E": "emergency stop", "R": "reset or emergency stop", "D": "door", "F": "motor fault"}
EEPROM_UNREADABLE = 7


class Dialogue:
    def __init__(self, link: TableLink) -> None:
        self.name, self._link = f"table {link.name}", link
        self.port = Port(link)
        self._parser = ReplyParser()
        self.owed = 0  # answers still to come
        self.error = 0  # the first `error:N` among those that came
        self.status: Status | None = None
        self.status_ns = 0  # when it came
        self.info: dict[str, str] = {}
        self.work_offset: Place = (0, 0)
        self.in_step = False
        self.settings_lost = False
        # Set until the next `open`; while `watching`, either raises.
        self.alarm: int | None = None
        self.restarted = False
        self.watching = False
        self.firmware = "Grbl"
        self.silent = False  # it has stopped answering, though its port is open
        self.silent_s = 0.0  # the longest gap between bytes since its last reply, or before its banner
        self.boot_s = 0.0
        self.heard_s = 0.0
        self.counters_mm: Place = (0, 0)  # where they stand, or will when the move has ended
        self._silences = 0

    def open(self) -> None:
        self.watching = self.in_step = self.restarted = False
        self.alarm, self.owed, self._silences = None, 0, 0
        self._parser, self.work_offset = ReplyParser(), (0, 0)
        self.port.open()
        self.silent_s, self.heard_s = 0, clock.monotonic()

    def watch(self, columns: list[int]) -> None:
        """From now on reports hold these axes of the board, and an alarm or a restart raises."""
        self._parser.columns = columns
        self.work_offset = self.counters_mm = (0,) * len(columns)
        self.status, self.alarm, self.watching = None, None, True

    def send(self, data: bytes) -> None:
        self.owed += data.count(b"\n")
        self.port.write(data)

    def _take(self, reply: Reply) -> None:
        if isinstance(reply, Answer):
            self.in_step &= self.owed > 0
            self.owed = max(self.owed - 1, 0)
            self.error = self.error or reply.error
            self.settings_lost |= reply.error == EEPROM_UNREADABLE
        elif isinstance(reply, Status):
            self.status, self.status_ns = reply, clock.monotonic_ns()
            self.work_offset = reply.work_offset or self.work_offset
        elif isinstance(reply, Info):
            self.info[reply.key] = reply.value
            if reply.key == "GC":  # the fence: its own `ok` is all that is still to come
                self.owed, self.error = 1, 0
        elif isinstance(reply, Alarm):
            self.alarm = reply.code
        elif isinstance(reply, Banner):
            self.restarted = True
        else:
            self.in_step = False

    def listen(self, wait_s: float = 0) -> None:
        if data := self.port.read(wait_s):
            now_s, replies = clock.monotonic(), self._parser.feed(data)
            if not self.restarted:
                self.silent_s = max(self.silent_s, now_s - self.heard_s)
            self.heard_s = now_s
            for reply in replies:
                self._take(reply)
            if not self.restarted and any(isinstance(reply, Status | Answer) for reply in replies):
                self.silent_s, self.silent = 0, False
        if self.watching and (self.alarm or self.restarted):
            self.watching = False
            raise alarm_error(self._link, self.firmware, self.alarm) if self.alarm else self.restart_error()

    def wait(self, done: Callable[[], object], wait_s: float = TRY_S) -> bool:
        deadline = clock.monotonic() + wait_s
        while not done():
            left_s = deadline - clock.monotonic()
            self.listen(max(left_s, 0))
            if left_s <= 0:
                return bool(done())
        return True

    def restart_error(self) -> Exception:
        self.watching, self.silent, self.restarted = False, False, True
        status = self.agreed_status()
        self.check_inputs(status)
        booted = status.state in ("Alarm", "Starting") or self.settings_lost
        counters = status.machine_position(self.work_offset)
        return Restart(self.silent_s, self.boot_s, self.counters_mm, counters, booted).error(self.name)

    def check_inputs(self, status: Status) -> None:
        if status.state == "Door":
            raise SafetyStopError(f"{self.name}: its door input opened")
        for pin in status.pins:
            if pin in STOP_PINS:
                raise SafetyStopError(f"{self.name}: its {STOP_PINS[pin]} input was active")

    def try_status(self) -> Status | None:
        self.status = None
        self.send(b"?")
        self.wait(lambda: self.status)
        return self.status

    def ask_status(self) -> Status:
        for _ in range(TRIES):
            if status := self.try_status():
                self._silences = 0
                return status
        raise self._silence()

    def agreed_status(self) -> Status:
        """A state and a machine position that were read twice alike, work offset and all."""
        seen: list[object] = []
        for _ in range(150):  # the offset comes in every 10th or 30th report
            status = self.ask_status()
            if status.in_work_frame and status.work_offset is None:
                continue
            reading = status.state, status.machine_position(self.work_offset)
            if reading in seen or status.state in ("Run", "Jog"):
                return status
            seen.append(reading)
        if not seen:
            raise InputError(f"{self.name}: the board reports work positions with no offset; set $10=1")
        raise TableError(f"{self.name}: its reports disagree; check the USB cable for interference")

    def _silence(self) -> TableError:
        self.in_step = False
        self._silences += 1
        return self.silence_error(TableError if self._silences == 1 else PositionLostError)

    def silence_error(self, kind: type[TableError]) -> TableError:
        self.silent = True
        return kind(
            f"{self.name}: no answer from the board; check the emergency stop, its power and its cable"
        )

    def resynchronise(self) -> list[str]:
        """Forget the answers that are owed. Gives the board's G-code modes. The board must be at rest."""
        for attempt in range(TRIES):
            self.info.pop("GC", None)
            self.send(FENCE)
            if self.wait(lambda: "GC" in self.info and not self.owed):
                if attempt:  # an earlier fence may only have been slow
                    self.wait(lambda: False)
                self.owed, self.error, self.in_step, self._silences = 0, 0, True, 0
                return self.info["GC"].split()
        raise self._silence()

    def command(self, line: bytes) -> int:
        """Send a line that is safe to repeat. Gives its error code, and leaves what it printed in `info`."""
        for attempt in range(TRIES):
            if self.owed or not self.in_step:
                self.resynchronise()
            self.info, self.error = {}, 0
            self.send(line + b"\n")
            if self.wait(lambda: not self.owed, TRY_S * (1 + attempt)):
                return self.error
        raise self._silence()

    def query(self, line: bytes, keys: re.Pattern[str]) -> dict[str, str]:
        """What a `$` command prints, once it has printed it twice alike."""
        seen: list[dict[str, str]] = []
        for _ in range(TRIES):
            self.command(line)
            printed = {key: value for key, value in self.info.items() if keys.fullmatch(key)}
            if printed in seen:
                return printed
            seen.append(printed)
        raise TableError(f"{self.name}: its answers to {line.decode()} disagree; check the USB cable")

    def brake_and_reset(self) -> None:
        """Drop all that is queued. A reset in mid-move loses steps, so come to rest first."""
        for _ in range(4 * TRIES):
            status = self.ask_status()
            braking = status.state == "Hold" and status.substate == 1
            if status.state in ("Run", "Jog"):
                self.send(b"!")
            elif not (braking or (status.state == "Door" and (status.substate or 0) > 1)):
                break
            self.wait(lambda: False, TRY_S / 4)
        watching, self.watching, self.restarted = self.watching, False, False
        self.send(RESET)
        self.wait(lambda: self.restarted, 4 * TRY_S)  # FluidNC's banner can be changed beyond recognition
        self.check_inputs(self.ask_status())  # with its door open, a board reads no lines
        self.resynchronise()
        self.watching, self.restarted, self.silent_s = watching, False, 0
