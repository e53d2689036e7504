"""Real GRBL firmware on a simulated chip. Tests that use it skip unless CSIRIG_GRBL_IMAGE names an image."""

import os
import signal
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

FAST_HOMING = ("$24=1000", "$25=3000", "$26=10")


class RealBoard:
    def __init__(self, process, link):
        self.process = process
        self.port = str(link)
        self.truth_file = Path(f"{link}.truth")  # serves as a twin table's `position_file`

    def truth_mm(self):
        """The carriage, from where homing leaves it."""
        time.sleep(0.01)
        return struct.unpack("2d", self.truth_file.read_bytes())

    def reboot(self):
        self.process.send_signal(signal.SIGUSR1)

    def lose_steps(self):
        """The next 1 mm of x steps moves nothing."""
        self.process.send_signal(signal.SIGUSR2)


@contextmanager
def real_board(reference_data, folder, *settings, seconds=600):
    """`settings` are GRBL's, such as "$13=1". For switches at the + end, give "$23=0" and "$3=3"."""
    image = os.environ.get("CSIRIG_GRBL_IMAGE")
    if not image:
        pytest.skip("CSIRIG_GRBL_IMAGE does not name a GRBL image; see docs/tables.md")
    link = Path(folder, f"board-{time.monotonic_ns()}")
    serve = reference_data / "grbl" / "board" / "serve"
    with subprocess.Popen([sys.executable, serve, image, link, *settings, f"--seconds={seconds}"]) as process:
        try:
            board, deadline = RealBoard(process, link), time.monotonic() + 120
            while not (link.exists() and board.truth_file.stat().st_size):
                assert process.poll() is None and time.monotonic() < deadline, "the board did not start"
                time.sleep(0.05)
            yield board
        finally:
            process.terminate()
