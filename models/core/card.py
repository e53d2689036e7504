"""What a model says about itself: the rig that it is for, and what it has learned from."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from ...common.arrays import Array
from ...labelling.records import Setup

Kind = Literal["default", "paper"]


class TrainingData(BaseModel):
    name: str
    uid: str  # stays the same as the dataset grows
    identity: str  # of the samples that it had then
    source: str
    samples: int


class Card(BaseModel):
    version: int = 1
    kind: Kind
    robust: bool = False
    carrier_hz: float
    shape: tuple[int, int]  # antennas and subcarriers of the CSI that it takes
    antennas: list[int]  # those that it uses
    subcarriers: list[int]
    antenna_positions_mm: list[tuple[float, float, float]] | None = None  # the authors' files do not say
    frequencies_hz: list[float] | None = None
    datasets: list[TrainingData] = []
    tile_mm: float | None = None  # of a blocked split
    seed: int = 0
    steps: int = 0
    validation_error_mm: float | None = None
    csirig_version: str = ""

    @property
    def split(self) -> str:
        return "random" if self.tile_mm is None else "blocked"

    @property
    def simulated(self) -> bool:
        return any(data.source == "simulated" for data in self.datasets)

    def chosen_frequencies_hz(self, setup: Setup) -> Array:
        return setup.frequencies_hz.mean(axis=0)[self.subcarriers]

    def chosen(self, csi: Array) -> Array:
        """The antennas and subcarriers that the model uses, of (samples, *shape)."""
        if len(self.antennas) < self.shape[0]:
            csi = csi.take(self.antennas, axis=1)
        return csi.take(self.subcarriers, axis=2) if len(self.subcarriers) < self.shape[1] else csi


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
