"""Single keys from the terminal, without Enter."""

import os
import re
import select
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

from ..common.errors import InputError

# Waits up to so many seconds. Gives a lower-case character, an arrow such as "up", "pageup", or None.
# Of keys that were typed ahead it gives only the first, so that a held key never queues up.
ReadKey = Callable[[float], str | None]

_ESCAPE = re.compile(r"\x1b[\[O]([A-D]|[56]~)")
_ESCAPES = {"A": "up", "B": "down", "C": "right", "D": "left", "5~": "pageup", "6~": "pagedown"}
_WINDOWS_KEYS = {"H": "up", "P": "down", "M": "right", "K": "left", "I": "pageup", "Q": "pagedown"}


def key_named(typed: str) -> str:
    return _ESCAPES[found[1]] if (found := _ESCAPE.match(typed)) else typed[0].lower()


if sys.platform == "win32":
    import msvcrt

    def _read_key(wait_s: float) -> str | None:
        deadline = time.monotonic() + wait_s
        while not msvcrt.kbhit():
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)
        typed = ""
        while msvcrt.kbhit():
            typed += msvcrt.getwch()
        return _WINDOWS_KEYS.get(typed[1:2]) if typed[0] in "\x00\xe0" else key_named(typed)

    @contextmanager
    def _unbuffered() -> Generator[None]:
        yield

else:
    import termios
    import tty

    def _read_key(wait_s: float) -> str | None:
        if not select.select([sys.stdin], [], [], wait_s)[0]:
            return None
        if not (typed := os.read(sys.stdin.fileno(), 4096)):
            raise InputError("the terminal has closed")
        return key_named(typed.decode(errors="replace"))

    @contextmanager
    def _unbuffered() -> Generator[None]:
        before = termios.tcgetattr(sys.stdin)
        tty.setcbreak(sys.stdin)  # Ctrl-C still interrupts
        try:
            yield
        finally:
            with suppress(termios.error):  # it has hung up
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


@contextmanager
def single_keys() -> Generator[ReadKey]:
    if not sys.stdin.isatty():
        raise InputError("this command reads the keyboard; run it in a terminal")
    with _unbuffered():
        yield _read_key
