"""The memory lab with a tracker: the twin's VRPN bytes reach the real parser, on the simulated clock."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from campaigns import true_records
from memory_lab import memory_lab

from csirig.acquisition.nomadic.session_file import SessionFile
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.rig.trackers.vrpn import VrpnStream

NETWORK_S = 0.001  # on average


class _Link:
    def __init__(self, cameras):
        self._cameras, self._rng = cameras, np.random.default_rng(0)
        self._stream, self._reports, self._arrived_s = None, [], 0

    def connect(self):
        self._cameras.due(clock.monotonic())
        self._stream = VrpnStream()
        self._stream.feed(self._cameras.greeting(), 0)

    def receive(self):
        for sent_s, data in self._cameras.due(clock.monotonic()) if self._stream else ():
            self._arrived_s = max(self._arrived_s, sent_s + self._rng.exponential(NETWORK_S))
            self._reports += self._stream.feed(data, round(1e9 * self._arrived_s))

    def read(self):
        self.receive()
        reports, self._reports = self._reports, []
        return reports

    def close(self):
        self._stream = None


@contextmanager
def tracked_lab(rig, opened=memory_lab, **twin_keys):
    """As `memory_lab`."""
    with mock.patch("csirig.rig.twin.lab.VrpnServer"), opened(rig, **twin_keys) as (wired, lab):
        link, sleep = _Link(lab._lab.cameras), lab.clock.sleep

        def sleep_frame_by_frame(duration_s):
            """The twin's tables remember only their latest move."""
            until_s = clock.monotonic() + duration_s
            while link._stream and (frame_s := lab._lab.cameras.next_frame_s) < until_s:
                before_s = clock.monotonic()
                sleep(max(frame_s - before_s, 0))
                if clock.monotonic() == before_s:  # another thread, whose sleep moves nothing
                    return
                link.receive()
            sleep(max(until_s - clock.monotonic(), 0))

        if any(table.body for table in rig.tables):
            lab.clock.sleep = sleep_frame_by_frame
        with mock.patch("csirig.acquisition.devices.live_tracker.open_tracker", lambda _: link):
            yield wired, lab


def carried_rig(tracker=(), truth=(), twin=(), **keys):
    """The shipped one, with these keys of `[tracker]`, `[twin.tracker]`, `[twin]` and the file changed."""
    given = load_rig("twin-carried").model_dump(exclude_unset=True) | keys
    given["tracker"] |= dict(tracker)
    given["twin"] |= dict(twin) | {"tracker": given["twin"]["tracker"] | dict(truth)}
    return RigFile(**given)


def carried_session(duration_s=20, interval_s=0.2, **keys):
    keys = {"scenarios": [{"name": "walk"}], "countdown_s": 0} | keys
    return SessionFile(name="walk", interval_s=interval_s, duration_s=duration_s, **keys)


def label_errors_mm(folder, truth):
    """The confirmed labels, and how far each is from where its CSI really comes from."""
    with open_dataset(folder) as data:
        labels = data.labels.copy()
    true_mm = true_records(labels, truth)["position_mm"][np.arange(len(labels)), labels["user"]]
    return labels, np.linalg.norm(labels["position_mm"] - true_mm, axis=1)
