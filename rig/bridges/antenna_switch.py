"""The switch between a network analyser and its antennas.

A switch that ignores a command looks, from the analyser, like one that obeyed: a trace comes either way, and
would be filed under the wrong antenna. So the switch is asked for its errors, and the traces are compared.
"""

import re
from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from ...common.errors import DeviceError
from .scpi import Instrument

_FIX = "check --select and --first-port; a Keysight 34980A wants 'ROUT:CLOS (@1{antenna:03});*OPC?'"
_PLAIN_CLOSE = re.compile(r":?ROUTE?:CLOSE? *\(@([\d, ]+)\)(?: *; *\*OPC\?)?", re.IGNORECASE)
_LEAST_POINTS = 8
_LEAST_SNR = 100  # below these, two antennas could agree by chance


class AntennaSwitch:
    def __init__(self, instrument: Instrument, commands: Sequence[str]) -> None:
        self.instrument, self._commands = instrument, commands
        answer = instrument.try_query("SYST:ERR?")
        self.reports_errors = answer is not None and answer.split(",")[0] == "0"
        if not self.reports_errors:
            instrument.close()  # a simple switch may have answered more than it was asked
        self._refuse_paths_that_stay_closed()

    def select(self, path: int) -> None:
        if self.reports_errors and not self.instrument.is_open:
            self.instrument.send("*CLS")
        self.instrument.finish(self._commands[path])
        if self.reports_errors:
            self.instrument.require_no_error(self._commands[path], _FIX)

    def _refuse_paths_that_stay_closed(self) -> None:
        """On a card of general relays, closing one leaves the others closed, and the antennas add up."""
        closes = [_PLAIN_CLOSE.fullmatch(command.strip()) for command in self._commands]
        channels = [set(re.findall(r"\d+", close[1])) for close in closes if close]
        if not self.reports_errors or len(channels) < len(closes):
            return
        for path in range(len(channels)):
            self.select(path)
            for channel in channels[path - 1] - channels[path]:
                if (closed := self.instrument.try_query(f"ROUT:CLOS? (@{channel})")) is None:
                    return
                if closed == "1" and path:
                    raise DeviceError(
                        f"the switch leaves channel {channel} closed after {self._commands[path]}, so "
                        "antennas would add up. Use ROUT:CLOS:EXCL in --select, or open the others in it"
                    )


def refuse_equal_paths(first: Array, second: Array) -> bool:
    """From two rounds of (paths, points) traces. Gives whether they were clear enough to tell."""
    noise = np.mean(np.abs(first - second) ** 2, axis=1)
    clear = (np.mean(np.abs(first) ** 2, axis=1) > _LEAST_SNR * noise) & (first.shape[1] >= _LEAST_POINTS)
    for path in np.flatnonzero(clear[:-1]):
        equal = np.mean(np.abs(first[path + 1 :] - first[path]) ** 2, axis=1) <= 3 * noise[path]
        if equal.any():
            raise DeviceError(
                f"paths {path + 1} and {path + 2 + equal.argmax()} of the switch give the same trace, but "
                f"for noise, so it does not switch between them; {_FIX}"
            )
    return bool(clear.all())
