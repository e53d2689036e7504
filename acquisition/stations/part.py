"""One station's part of the joined CSI. A rig with one station has one part, which is all of it.

Whatever a station can get wrong by itself is checked on its part alone. In the joined CSI, a station that
is late, frozen or silent would hide behind those that are not.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array
from ...labelling.checks.channel_distance import ChannelDistance, Signature
from ...labelling.dsp.features import Band
from ...labelling.dsp.fingerprint import Comparison, clock_groups
from ...labelling.radio_traits import RadioTraits
from ...rig.radio import Frame
from ...rig.station.group import Member, StationGroup
from ..engine.labeller import Measurement

# A station that gave bad CSI answers at once, so only time can tell that it is worth trying again.
FAULTY_REST_S = 600


class StationAwayError(Exception):
    """It left in the middle of a check of its own."""


@dataclass(frozen=True, eq=False)
class StationPart:
    index: int
    antennas: slice
    radio: RadioTraits
    band: Band
    group: StationGroup | None = None

    @property
    def member(self) -> Member | None:
        return self.group and self.group.members[self.index]

    @property
    def in_use(self) -> bool:
        return not (self.member and self.member.away)

    @property
    def prefix(self) -> str:
        """For a message about it."""
        return f"station {self.member.name}: " if self.member else ""

    def own_frame(self, frame: Frame) -> Frame | None:
        return frame.parts[self.index] if frame.parts else frame

    def set_aside(self, reason: str) -> bool:
        """False if no other station is left, so that the fault is the rig's."""
        if not (self.group and self.member) or sum(not each.away for each in self.group.members) < 2:
            return False
        if self.in_use:
            self.group.set_aside(self.member, reason, FAULTY_REST_S)
        return True

    def own_comparison(self, found: Comparison, joined: Band) -> Comparison:
        """What a visit to a reference point shows of its antennas' gains."""
        if not self.group:
            return found
        clocks = np.unique(clock_groups(joined, len(found.antenna_gains)).of_antenna[self.antennas])
        energy = found.antenna_energy[self.antennas]
        return replace(
            found,
            antenna_gains=found.antenna_gains[self.antennas],
            antenna_energy=energy / (energy.sum() or 1),
            clock_phases_rad=found.clock_phases_rad[clocks],
        )


class PartDistance(ChannelDistance):
    """Is given the joined CSI, and compares one station's part."""

    def __init__(self, part: StationPart) -> None:
        super().__init__(part.band)
        self._part = part

    def signature(self, csi: Array) -> Signature:
        if not self._part.in_use:
            raise StationAwayError
        return super().signature(csi[:, self._part.antennas])


def station_parts(radio: RadioTraits, group: StationGroup | None) -> list[StationPart]:
    if not group:
        return [StationPart(0, slice(0, radio.antennas), radio, Band.of_radio(radio))]
    parts, first = list[StationPart](), 0
    for index, member in enumerate(group.members):
        own = replace(radio, clock_groups=member.facts.clock_groups, stations=())
        parts.append(StationPart(index, slice(first, first + own.antennas), own, Band.of_radio(own), group))
        first += own.antennas
    return parts


def without(measurement: Measurement, stations: Collection[StationPart]) -> Measurement:
    """As if those of several stations had given no frame. At least one other has."""
    group, before = next(iter(stations)).group, measurement.frame
    assert group
    left_out = {station.index for station in stations}
    frame = group.join([None if index in left_out else part for index, part in enumerate(before.parts)])
    time_ns = measurement.time_ns + frame.monotonic_ns - before.monotonic_ns
    return replace(measurement, frame=frame, time_ns=time_ns)
