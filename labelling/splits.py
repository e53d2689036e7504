"""Training, validation and test sets of 85, 5 and 10 per cent.

On a dense grid, a random split leaves every test sample between training samples, and so measures
interpolation. A blocked split holds out whole squares of the floor.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from .reading.dataset import Dataset

TRAIN, VALIDATION, TEST = range(3)
VALIDATION_SHARE, TEST_SHARE = 0.05, 0.10


@dataclass(frozen=True)
class Split:
    """Ascending sample ids."""

    train: Array
    validation: Array
    test: Array

    @classmethod
    def of(cls, sample_id: Array, parts: Array) -> "Split":
        return cls(*(np.sort(sample_id[parts == part]) for part in (TRAIN, VALIDATION, TEST)))


def random_parts(count: int, seed: int) -> Array:
    """TRAIN, VALIDATION or TEST for each of `count` things. From three things on, no part is empty."""
    least = 1 if count >= 3 else 0
    test, validation = (max(least, round(count * share)) for share in (TEST_SHARE, VALIDATION_SHARE))
    parts = np.array([TRAIN, VALIDATION, TEST], np.uint8).repeat(
        [count - validation - test, validation, test]
    )
    return np.random.default_rng(seed).permutation(parts)


def blocked_parts(positions_mm: Array, tile_mm: float, seed: int) -> Array:
    """As `random_parts`, with the same part for all positions in one square of the floor."""
    return streamed_blocked_parts(lambda: [positions_mm], tile_mm, seed)


def streamed_blocked_parts(blocks_mm: Callable[[], Iterable[Array]], tile_mm: float, seed: int) -> Array:
    """`blocked_parts` of positions that come a block at a time, anew from each call."""
    if not 0 < tile_mm < np.inf:
        raise InputError(f"the tile size must be above 0 mm, not {tile_mm}")
    corner_mm = np.min([block[:, :2].min(axis=0, initial=np.inf) for block in blocks_mm()], axis=0)
    # Read-back jitter must not scatter a grid line that lies on a tile's edge over both tiles.
    margin_mm = min(0.25, tile_mm / 100)

    def cells() -> Iterator[Array]:
        return (np.floor((block[:, :2] - corner_mm + margin_mm) / tile_mm) @ [1, 1j] for block in blocks_mm())

    tiles = np.unique(np.concatenate([np.unique(block) for block in cells()]))
    if len(tiles) < 3:
        raise InputError(
            f"the samples lie in {len(tiles)} tile(s) of {tile_mm:g} mm, and a blocked split needs 3; "
            "choose smaller tiles"
        )
    parts = random_parts(len(tiles), seed)
    return np.concatenate([parts[np.searchsorted(tiles, block)] for block in cells()])


def random_split(dataset: Dataset, seed: int = 0) -> Split:
    return Split.of(dataset.sample_id, random_parts(len(dataset.sample_id), seed))


def blocked_split(dataset: Dataset, tile_mm: float = 100, seed: int = 0) -> Split:
    return Split.of(dataset.sample_id, blocked_parts(dataset.positions_mm, tile_mm, seed))
