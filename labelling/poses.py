"""What a pose source says of users: a table at rest, a table in flight, or a tracker."""

from dataclasses import dataclass

from ..common.arrays import Array

POSE_COLUMNS = ("position_mm", "orientation", "uncertainty_mm", "speed_mm_s")


@dataclass(frozen=True)
class Poses:
    """The label's columns of these names, NaN where unknown."""

    position_mm: Array  # (poses, 3)
    orientation: Array  # (poses, 4)
    uncertainty_mm: Array
    speed_mm_s: Array

    def label(self, labels: Array, chosen: Array | slice = slice(None)) -> None:
        """Writes the chosen poses into as many LABELS."""
        for column in POSE_COLUMNS:
            labels[column] = getattr(self, column)[chosen]
