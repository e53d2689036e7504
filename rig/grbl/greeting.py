"""From a port to a board at rest whose settings are known, whatever state it was left in."""

import re

from ...common import clock
from ...common.errors import InputError, SafetyStopError
from ..table import PositionLostError, TableLink
from .contradictions import BoardRefusedError, contradictions
from .dialogue import RESET, TRY_S, Dialogue
from .machine import Machine
from .restarts import HELD_IN_RESET

SETTING = re.compile(r"VER|OPT|FIRMWARE|\$(N[01]|\d{1,3})")
BOOT_TRIES = 40  # an ESP32 that joins a network takes several seconds
BANNER_WAIT_S = 2.5  # opening a serial port reboots most boards, and any byte keeps a Mega in its bootloader
USB_BANNER_S = 0.5  # grblHAL on native USB prints its banner 0.2 s after the port opens, with no restart


def greet(dialogue: Dialogue, link: TableLink, first: Machine | None) -> Machine:
    """`first` is what the board said when this process first connected."""
    if dialogue.silent:
        _await_end_of_silence(dialogue)
    dialogue.open()
    opened_s = clock.monotonic()
    if not link.port.lower().startswith("socket:"):
        _await_boot(dialogue)
    if not _wake(dialogue):
        dialogue.silent = first is not None
        kind = PositionLostError if first else InputError
        raise kind(
            f"{dialogue.name}: no GRBL 1.1 board answers on port = {link.port!r} at baud = {link.baud}; "
            "check both, the board's power and the emergency stop"
        )
    dialogue.brake_and_reset()
    settings = dialogue.query(b"$I", SETTING) | dialogue.query(b"$$", SETTING)
    dialogue.firmware = Machine(settings, link).firmware
    # FluidNC has no `$N`, and leaves the unit of its reports out of `$$`.
    settings |= dialogue.query(b"$13" if dialogue.firmware == "FluidNC" else b"$N", SETTING)
    if dialogue.firmware == "grblHAL":
        dialogue.wait(lambda: False, opened_s + USB_BANNER_S - clock.monotonic())
    dialogue.restarted, dialogue.silent_s = False, 0
    return Machine(settings, link)


def _await_boot(dialogue: Dialogue) -> None:
    """Sends nothing, and notes how long this board is silent when it boots."""
    dialogue.status, latest_s = None, clock.monotonic() + BOOT_TRIES * TRY_S
    # An ESP32 prints a log while it boots, which prolongs the wait.
    while (left_s := min(dialogue.heard_s + BANNER_WAIT_S, latest_s) - clock.monotonic()) > 0:
        if dialogue.wait(lambda: dialogue.restarted or dialogue.status, left_s):
            break
    dialogue.boot_s = dialogue.silent_s if dialogue.restarted else 0


def _wake(dialogue: Dialogue) -> bool:
    """A board is silent while it boots or homes, and after a limit alarm. A reset ends the last two."""
    for attempt in range(BOOT_TRIES):
        if attempt % 3 == 1:
            dialogue.send(RESET)
        status = dialogue.try_status()
        if status and status.state != "Starting":
            return True
        if status:
            dialogue.wait(lambda: False)
    return False


def _await_end_of_silence(dialogue: Dialogue) -> None:
    """On the port as it is: opening it again would reboot the board, and hide whether it had been held."""
    dialogue.watching = False
    try:
        dialogue.wait(lambda: dialogue.restarted, 4 * TRY_S)
        answered = dialogue.restarted or dialogue.try_status()
    except PositionLostError:  # the port has gone since, so nothing can show how the silence ended
        answered = dialogue.restarted = True
    if not answered:
        raise dialogue.silence_error(PositionLostError)
    dialogue.silent = False
    if dialogue.restarted:
        raise SafetyStopError(f"{dialogue.name}: the board fell silent and then restarted, {HELD_IN_RESET}")


def refuse_contradictions(dialogue: Dialogue, now: Machine, first: Machine | None) -> None:
    problems = [*now.changes_since(first or now), *contradictions(now)]
    if dialogue.settings_lost:
        problems = ["the board lost its settings (error:7) and fell back to defaults; enter them again"]
        dialogue.settings_lost = False
    if problems:
        raise BoardRefusedError(dialogue.name, problems)
