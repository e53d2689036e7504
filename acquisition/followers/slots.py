"""Is each follower's slot of a frame its own, and new? The table's own user vouches for the frame alone."""

from collections.abc import Mapping

import numpy as np

from ...common.arrays import Array
from ...labelling.checks.leaks import LeakCheck
from ...labelling.findings import Finding
from ..engine.instrument import Instrument
from ..engine.labeller import Measurement
from ..stations.part import StationPart
from .listening import LEAST_CHANGE, Trial, change

SHOWS = 10  # times what a mate's channel changes at rest, by which its leader's must have changed
NOISE_MARGIN = 3


class SlotCheck:
    """Needs `[[users]]`."""

    def __init__(self, instrument: Instrument) -> None:
        rig = instrument.rig
        self._instrument, self._first, self._table_of = instrument, len(rig.tables), np.array(rig.table_of)
        self._users = np.array([rider.user for rider in rig.riders])
        self._leaks = {each: LeakCheck(each.band, self._users[self._first :]) for each in instrument.stations}
        self._mates = np.array([mount.moves for mount in instrument.mounts])
        self._mates[: self._first] = False
        # The `change` between two captures at rest.
        self.noise = {station: np.zeros(len(self._users)) for station in instrument.stations}
        self._here: tuple[Array, Array] | None = None  # the places, and the CSI there
        self._before: tuple[Array, Array] | None = None
        self._dismissed: set[int] = set()  # at this place
        self._found: dict[StationPart, dict[int, Finding]] = {}  # in the last frame

    def judge(self, measurement: Measurement) -> tuple[Array, dict[StationPart, dict[int, Finding]]]:
        """The CSI by rider, and by station what is wrong with the followers' slots. Give each frame once."""
        everyone = measurement.frame.csi()
        csi = everyone[self._users]
        if not self._instrument.follows_tables:
            return csi, {}
        if self._here and not np.array_equal(self._here[0], measurement.commanded_mm):
            self._before, self._dismissed = self._here, set()
        self._here = measurement.commanded_mm, np.nan_to_num(csi, posinf=0, neginf=0)
        found: dict[StationPart, dict[int, Finding]] = {}
        for station, leaks in self._leaks.items():
            if station.own_frame(measurement.frame):
                leaked = [self._first + index for index in leaks.leaked(everyone[:, station.antennas])]
                stale = dict.fromkeys(self._stayed(station), Finding.STALE)
                found[station] = stale | dict.fromkeys(leaked, Finding.LEAKED)
        self._found = found
        return csi, found

    def dismiss(self, findings: Mapping[int, Finding]) -> None:
        """A fade can look like a leak, and a slow stretch like a frozen slot. But both follow their table."""
        for rider, finding in findings.items():
            if self._mates[rider] and finding in (Finding.STALE, Finding.LEAKED):
                table = int(self._table_of[rider])
                station = next(each for each, found in self._found.items() if rider in found)
                with self._instrument.listening_to(station):
                    trial = Trial.of(self._instrument, table, [rider])
                    if trial.follows(rider, table) and not trial.copies[rider]:
                        self._dismissed.add(rider)
                        self._leaks[station].forget_level(rider - self._first)

    def _stayed(self, station: StationPart) -> list[int]:
        """The mates whose channel is that of the last place, although their leader's is far from it."""
        if not (self._before and self._here and self._mates.any()):
            return []
        changed = change(station.band, *(csi[:, station.antennas] for _, csi in (self._before, self._here)))
        of_leader = (changed - NOISE_MARGIN * self.noise[station])[self._table_of]
        at_rest = NOISE_MARGIN * self.noise[station] + LEAST_CHANGE / 10
        stayed = self._mates & (changed < at_rest) & (of_leader > SHOWS * at_rest)
        return sorted(set(np.flatnonzero(stayed).tolist()) - self._dismissed)
