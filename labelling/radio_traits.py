"""What a radio's CSI can show. The checks, the audit and the models all take these facts from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..common.arrays import Array

ClockGroups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class StationSetup:
    """One of several stations that were captured together."""

    name: str
    antennas: tuple[int, ...]  # its own, in the dataset's numbering


def station_of_antenna(stations: Sequence[StationSetup]) -> Array:
    """(antennas,): an index into `stations`."""
    numbers = np.repeat(np.arange(len(stations)), [len(station.antennas) for station in stations])
    return numbers[np.argsort([antenna for station in stations for antenna in station.antennas])]


def heard_by(labels: Array, stations: Sequence[StationSetup]) -> Array:
    """(samples, stations): whether the station gave its CSI."""
    return labels["missing_stations"][:, None] >> np.arange(len(stations)) & 1 == 0


def missing_antennas(labels: Array, stations: Sequence[StationSetup]) -> Array:
    """(samples, antennas), or (samples, 1) with one station: those that hold NaN in place of CSI."""
    if not stations:
        return np.zeros((len(labels), 1), bool)
    return ~heard_by(labels, stations)[:, station_of_antenna(stations)]


@dataclass(frozen=True)
class RadioTraits:
    frequencies_hz: Array  # (subcarriers,), rising; they may be uneven, or only one
    # Every antenna is in one group. A group's antennas share a phase and a timing, which may be new in
    # every sample; nothing ties one group's phase or timing to another's.
    clock_groups: ClockGroups
    has_phase: bool = True  # False if the radio gives amplitudes alone
    stations: ClockGroups = ()  # the antennas of each of several stations, whose scales may differ
    antenna_step_deg: float = 0  # by which its own gain controls may turn one antenna against another

    @property
    def antennas(self) -> int:
        return sum(map(len, self.clock_groups))

    def only(self, heard: Array) -> "RadioTraits":
        """With the antennas in this mask, numbered anew."""
        numbers = np.cumsum(heard) - 1

        def kept(sets: ClockGroups) -> ClockGroups:
            return tuple(filter(None, (tuple(int(numbers[n]) for n in each if heard[n]) for each in sets)))

        return replace(self, clock_groups=kept(self.clock_groups), stations=kept(self.stations))

    @classmethod
    def on_one_clock(cls, antennas: int, frequencies_hz: Array) -> "RadioTraits":
        return cls(frequencies_hz, (tuple(range(antennas)),))
