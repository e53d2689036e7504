"""A rig file's `[[stations]]`: several stations in one band, whose antennas are numbered in one series."""

from collections.abc import Sequence, Set

import numpy as np
from pydantic import Field

from ..common.arrays import Array
from ..labelling.geometry import MAX_ANTENNAS, AntennaArray
from ..rig.radio import StationLink

MAX_STATIONS = 16  # the bits of a label's `missing_stations`


class StationEntry(StationLink):
    name: str = Field(pattern=r"^[\w.-]{1,64}$")
    array: AntennaArray


class JoinedArray(AntennaArray):
    parts: tuple[AntennaArray, ...]

    def positions_mm(self) -> Array:
        return np.concatenate([part.positions_mm() for part in self.parts])


def as_one_station(
    stations: Sequence[StationEntry], given_keys: Set[str], twin: bool
) -> dict[str, StationLink | AntennaArray]:
    """What stands for `[station]` and `[array]`: the carrier, and all antennas. Its link leads nowhere."""
    if both := sorted(given_keys & {"station", "array"}):
        raise ValueError(f"give [[stations]], each with its array, or [{both[0]}]; one rig cannot have both")
    if len(stations) < 2:
        raise ValueError("stations: for one station, write [station] and [array]")
    if "carried" in given_keys:
        raise ValueError(
            "stations: a carried user is labelled by the moment of a capture, and several stations do not "
            "capture at one moment. Use one [station], which may have several clock_groups"
        )
    for index, station in enumerate(stations):
        earlier = stations[:index]
        if station.name in [each.name for each in earlier]:
            raise ValueError(f"stations[{index}].name: {station.name!r} is used twice; give each its own")
        if not twin and station.driver == "zeromq" and station.endpoint in [e.endpoint for e in earlier]:
            raise ValueError(f"stations[{index}].endpoint: is used twice; give each station its own")
        if station.carrier_hz != stations[0].carrier_hz:
            raise ValueError(
                f"stations[{index}].carrier_hz: differs from {stations[0].name}'s. The stations of a rig "
                "share one band; record another band as a campaign of its own"
            )
    parts = tuple(station.array for station in stations)
    antennas_mm = np.concatenate([part.positions_mm() for part in parts])
    if len(antennas_mm) > MAX_ANTENNAS:
        raise ValueError(f"stations: more than the limit of {MAX_ANTENNAS} antennas in all")
    array = JoinedArray.model_construct(
        kind="custom",
        parts=parts,
        centre_mm=tuple(antennas_mm.mean(0).tolist()),
        line_of_sight=all(part.line_of_sight for part in parts),
    )
    return {"station": StationLink(endpoint="", carrier_hz=stations[0].carrier_hz), "array": array}
