"""What a radio's CSI can show. The checks, the audit and the models all take these facts from here."""

from dataclasses import dataclass

from ..common.arrays import Array

ClockGroups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class StationSetup:
    """One of several stations that were captured together."""

    name: str
    antennas: tuple[int, ...]  # its own, in the dataset's numbering


@dataclass(frozen=True)
class RadioTraits:
    frequencies_hz: Array  # (subcarriers,), rising; they may be uneven, or only one
    # Every antenna is in one group. A group's antennas share a phase and a timing, which may be new in
    # every sample; nothing ties one group's phase or timing to another's.
    clock_groups: ClockGroups
    has_phase: bool = True  # False if the radio gives amplitudes alone

    @property
    def antennas(self) -> int:
        return sum(map(len, self.clock_groups))

    @classmethod
    def on_one_clock(cls, antennas: int, frequencies_hz: Array) -> "RadioTraits":
        return cls(frequencies_hz, (tuple(range(antennas)),))
