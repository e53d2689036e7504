"""What a model says about itself: the rig that it is for, and what it has learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ...common.arrays import Array
from ...labelling.radio_traits import ClockGroups, RadioTraits
from .poses import FLOOR, Axes

VERSION = 2  # of the file. Version 1 knew one clock, only x and y, no fingerprints and no carried-over gains
NEAR_CHANCE = 2 / 3  # of the error of guessing the centre

Kind = Literal["default", "paper"]


class ErrorComparison(BaseModel):
    """A model's mean error on samples that it has not learned from, beside those of two simple methods."""

    samples: int
    model_mm: float
    centre_mm: float
    amplitude_neighbour_mm: float | None = None  # None without training samples to search

    @property
    def near_chance(self) -> bool:
        return not self.model_mm < NEAR_CHANCE * self.centre_mm

    def __str__(self) -> str:
        text = f"mean error {self.model_mm:.2f} mm; guessing the centre gives {self.centre_mm:.1f} mm"
        if self.amplitude_neighbour_mm is not None:
            text += f" and the amplitude neighbour {self.amplitude_neighbour_mm:.1f} mm"
        return text + (". That is near chance" if self.near_chance else "")


class TrainingData(BaseModel):
    name: str
    uid: str  # stays the same as the dataset grows
    identity: str  # of the samples that it had then
    source: str
    samples: int


class Card(BaseModel):
    version: int = VERSION
    kind: Kind
    method: Literal["map", "fingerprints"] = "map"  # of the default kind
    axes: Axes = FLOOR  # that it estimates
    robust: bool = False
    carrier_hz: float
    shape: tuple[int, int]  # antennas and subcarriers of the CSI that it takes
    antennas: list[int]  # those that it uses
    subcarriers: list[int]
    antenna_positions_mm: list[tuple[float, float, float]] | None = None  # the authors' files do not say
    frequencies_hz: list[float] | None = None
    clock_groups: ClockGroups = ()  # see RadioTraits; empty if all antennas are on one clock
    has_phase: bool = True
    datasets: list[TrainingData] = []
    held_out: str = "samples"  # what its split kept together: see splits.Draw
    tile_mm: float | None = None  # of a blocked split
    seed: int = 0
    steps: int = 0
    validation_error_mm: float | None = None
    validation: ErrorComparison | None = None
    winner: str = ""
    candidates_mm: dict[str, float] = {}  # the validation error of each method that was tried
    carried_over: ErrorComparison | None = None  # on the few samples that carried it over a restart
    csirig_version: str = ""

    @property
    def split(self) -> str:
        return "random" if self.tile_mm is None else "blocked"

    @property
    def simulated(self) -> bool:
        return any(data.source == "simulated" for data in self.datasets)

    @property
    def near_chance(self) -> bool:
        return self.validation is not None and self.validation.near_chance

    def radio(self, frequencies_hz: Array | None = None) -> RadioTraits:
        """As the model sees it, through `chosen`. The authors' files need the band's `frequencies_hz`."""
        band_hz = (
            np.array(self.frequencies_hz) if self.frequencies_hz or frequencies_hz is None else frequencies_hz
        )
        whole = RadioTraits(
            band_hz[self.subcarriers], self.clock_groups or (tuple(range(self.shape[0])),), self.has_phase
        )
        return part_of(whole, self.antennas)

    def takes_the_same(self, other: "Card") -> bool:
        inputs = ("shape", "antennas", "subcarriers", "clock_groups", "has_phase")
        return all(getattr(self, name) == getattr(other, name) for name in inputs)

    def can_go_on_as(self, other: "Card") -> bool:
        return self.takes_the_same(other) and self.axes == other.axes

    def chosen(self, csi: Array) -> Array:
        """The antennas and subcarriers that the model uses, of (samples, *shape)."""
        if len(self.antennas) < self.shape[0]:
            csi = csi.take(self.antennas, axis=1)
        return csi.take(self.subcarriers, axis=2) if len(self.subcarriers) < self.shape[1] else csi


def part_of(radio: RadioTraits, antennas: Sequence[int]) -> RadioTraits:
    """A radio of these antennas alone, numbered anew."""
    number = {antenna: index for index, antenna in enumerate(antennas)}
    groups = (tuple(number[each] for each in group if each in number) for group in radio.clock_groups)
    return replace(radio, clock_groups=tuple(filter(None, groups)))


@dataclass(frozen=True)
class Saved:
    """A model as plain numbers."""

    card: Card
    arrays: dict[str, Array]

    def group(self, name: str) -> dict[str, Array]:
        """The arrays called `name/key`, by key."""
        start = f"{name}/"
        return {key.removeprefix(start): part for key, part in self.arrays.items() if key.startswith(start)}


def grouped(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {f"{name}/{key}": values for key, values in arrays.items()}


def numbered(name: str, arrays: list[Array]) -> dict[str, Array]:
    """`Saved.group` gives these back in order."""
    return {f"{name}/{index}": values for index, values in enumerate(arrays)}
