"""What the twin's station cannot do by itself, added to a memory lab."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

WIFI_TONES = np.r_[-28:-1:2, -1, 1:28:2, 28] / 64  # of the bandwidth, as an Intel 5300 reports them
LOG_EVERY_S = 0.01


class Delay:
    """Frames show the tables as they stood `seconds` ago, with fresh stamps, as in a backlog."""

    def __init__(self, lab):
        self.seconds, self.until_s = 0.0, np.inf
        self._log = [(0, lab.carriages_mm())]
        sleep = lab.clock.sleep

        def logged_sleep(duration_s):
            slices = int(max(duration_s, 0) / LOG_EVERY_S) + 1
            for _ in range(slices):
                sleep(duration_s / slices)
                self._log.append((lab.clock.monotonic_ns(), lab.carriages_mm()))

        def carriages_mm(now_ns):
            if not self.seconds or lab.clock.elapsed_s > self.until_s:
                return lab.carriages_mm()
            return next(at_mm for at_ns, at_mm in reversed(self._log) if at_ns <= now_ns - self.seconds * 1e9)

        lab.clock.sleep, lab._lab._radio._carriages_mm = logged_sleep, carriages_mm


@contextmanager
def with_wifi_tones(open_lab):
    """`open_lab` is a memory lab that is not yet entered, with 30 subcarriers."""

    def frequencies_hz(carrier_hz, bandwidth_hz, _):
        return carrier_hz + bandwidth_hz * WIFI_TONES

    with (
        mock.patch("csirig.rig.twin.station.subcarrier_frequencies_hz", frequencies_hz),
        open_lab as (rig, lab),
    ):
        lab._lab._radio._receiver._band = WIFI_TONES
        yield rig, lab
