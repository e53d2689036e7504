"""The installed command in a pseudo-terminal, as a person at the keyboard meets it."""

import os
import select
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from campaigns import wait_until

PROMPT = "\r\x1b[K"  # `jog` starts its status line so, after each key


class Terminal:
    def __init__(self, ours, process):
        self._ours, self.process, self.shown, self._typed = ours, process, "", 0

    def _is_prompted(self):
        assert self.process.poll() is None, self.shown
        while select.select([self._ours], [], [], 0)[0]:
            self.shown += os.read(self._ours, 4096).decode()
        return self.shown.count(PROMPT) > self._typed

    def type(self, *keys):
        """Each once the command has answered the one before, as it drops what is typed ahead."""
        for key in keys:
            wait_until(self._is_prompted)
            os.write(self._ours, key.encode())
            self._typed += 1


@contextmanager
def in_terminal(*arguments, cwd=None):
    """Fails unless the command ends well, and leaves the terminal as it found it."""
    import termios

    ours, theirs = os.openpty()
    before, command = termios.tcgetattr(theirs), [Path(sysconfig.get_path("scripts"), "csirig"), *arguments]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, cwd=cwd) as process:
        try:
            yield Terminal(ours, process)
            assert process.wait(120) == 0
            assert termios.tcgetattr(theirs) == before
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
