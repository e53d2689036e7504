"""The twin's ESP32 boards and the real bridge on `memory_lab`'s simulated clock, with no thread.

Whenever anyone waits, the boards play up to the end of the wait, and what they print goes to the bridge.
"""

import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
from memory_lab import memory_lab

from csirig.acquisition.rig_file import RigFile
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.rig.twin.esp32_lab import Esp32Lab
from csirig.rig.wifi.bridge import WifiSource
from csirig.rig.wifi.receiver import Piece


def esp32_rig(boards=1, tables=1, twin=(), **esp32):
    return RigFile(
        name="boards",
        station={"carrier_hz": 2452e6},
        array={"rows": 1, "columns": boards, "centre_mm": (0, 0, 1000)},
        tables=[
            {
                "name": f"t{n + 1}",
                "user": n,
                "origin_mm": (-800 + 900 * n, 1500, 400),
                "travel_mm": (400, 400),
            }
            for n in range(tables)
        ],
        twin={"powered_s": 3600, "esp32": esp32, **dict(twin)},
    )


class _Cable:
    def __init__(self, link):
        self.name, self.receiver, self.plugged = str(link), None, True

    def write(self, data):
        if self.receiver and self.plugged:
            self.receiver.take(Piece(data, clock.monotonic_ns()))

    def plug(self):
        self.plugged = True

    def unplug(self):
        self.plugged = False
        self.receiver.lose_link("unplugged")

    def close(self):
        pass


def _play_while_waiting(lab, stack):
    simulated, owner = clock.current(), threading.get_ident()
    pass_time = simulated.sleep

    def sleep(duration_s):
        end_ns = simulated.monotonic_ns() + duration_s * 1e9
        while threading.get_ident() == owner and (due_ns := lab.next_ns) <= end_ns:
            pass_time((due_ns - simulated.monotonic_ns()) / 1e9)
            lab.play()
        pass_time(max(end_ns - simulated.monotonic_ns(), 0) / 1e9)

    stack.enter_context(mock.patch.object(simulated, "sleep", sleep))


@contextmanager
def esp32_lab(rig):
    cables = {}

    def connect(source, radio, receiver, stack):
        cables[radio.link.name].receiver = receiver

    with (
        mock.patch("memory_lab.Lab", Esp32Lab),
        mock.patch(
            "csirig.rig.twin.esp32_lab._new_wire", lambda link: cables.setdefault(str(link), _Cable(link))
        ),
        mock.patch.object(Esp32Lab, "_start_playing", _play_while_waiting),
        mock.patch.object(WifiSource, "_start_reading", connect),
        memory_lab(rig) as opened,
    ):
        yield opened


def packets_of(seq, truth):
    """The truth's records, by the board's own stamp, so that nothing rests on the bridge's idea of time."""
    row_of = {time_ns // 1000 % 2**32: row for row, time_ns in enumerate(truth["station_time_ns"].tolist())}
    return truth[[row_of[each % 2**32] for each in np.ravel(seq).tolist()]]


def label_errors_mm(folder, truth):
    with open_dataset(folder) as data:
        labels = data.labels
    true_mm = packets_of(labels["seq"], truth)["position_mm"][np.arange(len(labels)), labels["user"]]
    return np.linalg.norm(labels["position_mm"] - true_mm, axis=1)
