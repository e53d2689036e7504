"""The choices that go into a training."""

from dataclasses import dataclass

from .card import Kind


@dataclass(frozen=True)
class Options:
    kind: Kind | None = None  # that of the starting model, or else the default
    tile_mm: float | None = None  # of a blocked split; None for a random one
    seed: int = 0
    epochs: int | None = None
    minutes: float | None = None
    robust: bool = False
    antennas: str | None = None
    subcarriers: str | None = None
    axes: str | None = None  # as in "x,y,z"; else those that the samples went through
    brief: bool = False  # without `epochs`, train for a fraction of the usual time
