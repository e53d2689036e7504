"""Points in order, from a grid or a list, before the keep-out zones have taken any away."""

from collections.abc import Sized
from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array
from .campaign_file import CampaignFile

MAX_POINTS = 4_000_000
MAX_SAMPLES = 16_000_000  # points times tables; so that any plan fits in 2 GB of memory
COARSE_POINTS = 1024  # about so many make the first pass


@dataclass(frozen=True)
class Points:
    targets_mm: Array  # (points, tables, width)
    wanted: Array
    rows: Array  # a number for each run of points that a batch should not divide
    coarse: int
    role: Array | None = None

    def without_rows(self) -> "Points":
        return replace(self, rows=np.arange(len(self.rows)))

    def repeated(self, times: int) -> "Points":
        """Each point so often before the next."""
        if times == 1:
            return self
        targets_mm, wanted, rows = (own.repeat(times, 0) for own in (self.targets_mm, self.wanted, self.rows))
        return Points(targets_mm, wanted, rows, self.coarse * times)


def side_by_side(parts: list[Points], tables: list[list[int]]) -> Points:
    """Each part is for its own tables. A table that has finished waits at its last point."""
    longest = max(parts, key=lambda part: len(part.rows))
    if len(parts) == 1:
        return longest
    count, width = len(longest.rows), int(longest.targets_mm.shape[-1])
    targets_mm = np.zeros((count, sum(map(len, tables)), width))
    wanted = np.zeros(targets_mm.shape[:2], bool)
    for part, own in zip(parts, tables, strict=True):
        if len(part.rows):
            targets_mm[:, own] = part.targets_mm.take(np.arange(count), axis=0, mode="clip")
            wanted[: len(part.rows), own] = part.wanted
    return Points(targets_mm, wanted, longest.rows, max(part.coarse for part in parts))


def refuse_if_too_large(campaign: CampaignFile, key: str, places: int, tables: Sized) -> None:
    points = places * campaign.grid.repeats
    gives = f"gives {points:,} points" + " with the repeats" * (points > places)
    if points > MAX_POINTS:
        raise campaign.error(key, f"{gives}, past the limit of {MAX_POINTS:,}; is it in mm?")
    if points * len(tables) > MAX_SAMPLES:
        raise campaign.error(
            key,
            f"{gives} on each of {len(tables)} tables, past the limit of {MAX_SAMPLES:,} in all; "
            "divide the area among several campaigns",
        )
