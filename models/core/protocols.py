"""What the training loop and a loaded model need of a network."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ...common.arrays import Array


class Network(Protocol):
    batch: int  # samples to locate in one call

    def prepare(self, csi: Array) -> Any:
        """The network's input, from the chosen antennas and subcarriers."""
        ...

    def locate(self, inputs: Any) -> tuple[Array, Array]:
        """Poses (samples, width), and the evidence (samples, any) for trusting each."""
        ...

    def expected_csi(self, poses_mm: Array) -> Array:
        """What it expects of the chosen antennas and subcarriers at these places; zero on unknown ground."""
        ...

    def arrays(self) -> dict[str, Array]:
        """All that is needed to build it again."""
        ...


@dataclass(frozen=True)
class Schedule:
    batch: int
    epochs: int
    rate: float  # of Adam
    anneals: bool  # the rate warms up, and falls to 0 by the end
    patience: int | None  # epochs without a better validation error; the best weights are then kept


class Trainer(Protocol):
    """A network with the material that it learns from."""

    size: int  # samples in an epoch
    schedule: Schedule

    @property
    def model(self) -> Any:
        """A keras.Model."""
        ...

    def batch(self, indices: Array, rng: np.random.Generator) -> tuple[Array, ...]: ...

    def losses(self, *batch: Any) -> Any:
        """A tensor with each sample's loss."""
        ...

    def validation_error_mm(self) -> float: ...
