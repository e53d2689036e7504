"""What kind of radio a rig has: as its rig file says, else as its station says, else one clock."""

from itertools import accumulate

from ...labelling.radio_traits import ClockGroups, RadioTraits, StationSetup
from ...rig.radio import StationError, StationFacts
from ...rig.station.protocol import read_clock_groups
from ..rig_file import RigFile


def clock_groups(rig: RigFile, station: StationFacts) -> ClockGroups:
    """Empty if all antennas are on one clock."""
    given = rig.station.clock_groups
    try:
        groups = station.clock_groups if given is None else read_clock_groups(given, station.antennas)
    except StationError as error:
        raise rig.error(
            "station.clock_groups", str(error).removeprefix("clock_groups").lstrip(": ")
        ) from error
    return groups if len(groups) > 1 else ()


def radio_traits(rig: RigFile, station: StationFacts, user: int) -> RadioTraits:
    groups = clock_groups(rig, station) or (tuple(range(station.antennas)),)
    stations = tuple(each.antennas for each in station_setups(rig))
    step_deg = station.antenna_step_deg
    return RadioTraits(station.frequencies_hz[user], groups, station.has_phase, stations, step_deg)


def station_setups(rig: RigFile) -> tuple[StationSetup, ...]:
    """Empty for one station."""
    ends = [0, *accumulate(len(entry.array.positions_mm()) for entry in rig.stations)]
    return tuple(
        StationSetup(each.name, tuple(range(*ends[n : n + 2]))) for n, each in enumerate(rig.stations)
    )
