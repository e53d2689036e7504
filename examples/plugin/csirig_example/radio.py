"""csirig.rig.radio.Station for a radio on this computer."""

import itertools
import time

from csirig.common.clock import sleep_until
from csirig.common.errors import InputError
from csirig.rig.radio import Frame, StationError, StationFacts
from csirig.rig.station.protocol import as_pairs

from . import vendor


class ExampleRadio:
    def __init__(self, link):
        """`link` is the rig file's `[station]`; its `options` are yours."""
        if "stage" not in link.options:
            raise InputError("station.options: no stage is named; add options = { stage = PORT }")
        self._link, self._sounder, self._seq = link, None, itertools.count()

    def connect(self):
        self._sounder = vendor.Sounder(self._link.options["stage"], self._link.carrier_hz)
        # A real radio leaves `source` at "measured".
        return StationFacts(1, vendor.ANTENNAS, self._sounder.tones_hz[None], source="simulated")

    def capture(self, not_before_ns, context=None):
        sleep_until(not_before_ns)  # a radio that buffers must also drop what it heard until now
        began_ns = time.monotonic_ns()
        try:
            csi = self._sounder.sound()
        except vendor.VendorError as error:
            raise StationError(f"the radio failed: {error}") from error
        return Frame(as_pairs(csi[None]), 1.0, next(self._seq), began_ns, began_ns)

    def close(self):
        self._sounder = None
