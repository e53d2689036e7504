"""Real firmware: GRBL on a simulated chip, and grblHAL in its maker's simulator.

Tests skip unless CSIRIG_GRBL_IMAGE, CSIRIG_GRBL_IMAGE_STOCK or CSIRIG_GRBLHAL names a build; docs/tables.md
says how to make each.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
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
        return tuple(np.fromfile(self.truth_file).tolist())

    def reboot(self):
        self.process.send_signal(signal.SIGUSR1)

    def lose_steps(self):
        """The next 1 mm of x steps moves nothing."""
        self.process.send_signal(signal.SIGUSR2)


@contextmanager
def real_board(reference_data, folder, *settings, seconds=600, stock=False, xyz=False):
    """`settings` are GRBL's, such as "$13=1". For switches at the + end, give "$23=0" and "$3=3".

    The `stock` build homes Z too. With `xyz` the board has the settings of a gantry, and its truth has z.
    """
    variable = "CSIRIG_GRBL_IMAGE_STOCK" if stock else "CSIRIG_GRBL_IMAGE"
    image = os.environ.get(variable)
    if not image:
        pytest.skip(f"{variable} does not name a GRBL image; see docs/tables.md")
    link = Path(folder, f"board-{time.monotonic_ns()}")
    serve = reference_data / "grbl" / "board" / "serve"
    options = [f"--seconds={seconds}", *["--xyz"] * xyz]
    with subprocess.Popen([sys.executable, serve, image, link, *settings, *options]) as process:
        try:
            board, deadline = RealBoard(process, link), time.monotonic() + 120
            while not (link.exists() and board.truth_file.stat().st_size):
                assert process.poll() is None and time.monotonic() < deadline, "the board did not start"
                time.sleep(0.05)
            yield board
        finally:
            process.terminate()


GRBLHAL_TABLE = [
    "$1=255",
    "$22=1",
    "$23=3",
    "$27=5",
    "$44=3",
    "$45=0",
    "$100=57.143",
    "$101=57.143",
    "$110=5000",
    "$111=5000",
    "$120=500",
    "$121=500",
    "$130=1260",
    "$131=1260",
]


@contextmanager
def grblhal_board(folder, *settings, native_usb=False):
    program = os.environ.get("CSIRIG_GRBLHAL")
    if not program:
        pytest.skip("CSIRIG_GRBLHAL does not name grblHAL's simulator; see docs/tables.md")
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    truth_file = Path(folder, f"grblhal-{number}.truth")
    truth_file.write_bytes(struct.pack("2d", 5.25, 3.5))
    usb = {"SIM_USB": "1", "SIM_BAUD": "1000000"} if native_usb else {}
    command = [program, "-p", str(number), "-e", truth_file.with_suffix(".eeprom")]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=os.environ | usb | {"SIM_TRUTH": str(truth_file)}, **quiet) as process:
        try:
            _enter_settings(number, [*GRBLHAL_TABLE, *FAST_HOMING, *settings])
            board = RealBoard(process, f"socket://127.0.0.1:{number}")
            board.truth_file = truth_file
            yield board
        finally:
            process.kill()


def _enter_settings(port_number, settings):
    deadline = time.monotonic() + 60
    while True:
        try:
            link = socket.create_connection(("127.0.0.1", port_number), timeout=60)
            break
        except ConnectionRefusedError:
            assert time.monotonic() < deadline, "the simulator did not start"
            time.sleep(0.05)
    with link, link.makefile("rb") as replies:
        for setting in ["$I", *settings]:  # a new board's error:7 comes before the first answer
            link.sendall(f"{setting}\n".encode())
            while (line := replies.readline().strip()) != b"ok":
                assert setting == "$I" or not line.startswith(b"error"), f"{setting}: {line}"
        time.sleep(0.3)  # it ends if it prints a banner to a closed socket
