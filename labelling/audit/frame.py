"""The coordinates in which one user's samples are audited.

Usually those are the room's x and y, and samples at another height are no neighbours. Where the heights lie
close enough to interpolate between, z is estimated too. A turntable's circle is unrolled into a line, along
which a slip is the same shift everywhere. If the table also scans the floor, each angle is audited by itself,
since an antenna that has turned has another channel.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ...common.arrays import Array
from ..geometry import arc_mm_per_deg
from ..places import SAME_MM, height_step_mm, spacing_mm, squares
from .outcome import LARGEST_STEP

LEVEL_WEIGHT = 8  # where the fit is flat, a neighbour at another height counts as far away
HEIGHT_WEIGHTS = (1 / 6, 3)  # otherwise a step in height counts like one along the floor, within these
SLICES_APART_MM = 1e5


@dataclass(frozen=True)
class Frame:
    """Frames are equal if what was estimated in one holds in the other."""

    axes: int = 2  # that are estimated
    unrolled: bool = False  # the first axis is the turntable's angle
    turns: bool = False
    rises: bool = field(default=False, compare=False)
    height_weight: float = field(default=LEVEL_WEIGHT, compare=False)
    # The antenna is at arm_mm * exp(j * sense * angle) from the turntable's axis, with the floor as x + jy.
    arm_mm: complex = field(default=0, compare=False)
    sense: int = field(default=1, compare=False)

    @classmethod
    def of(cls, labels: Array, wavelength_mm: float) -> "Frame":
        """For these LABELS, of one table."""
        labels = labels[np.isfinite(labels["position_mm"]).all(1)]
        largest_mm, frame = 1.05 * LARGEST_STEP * wavelength_mm, cls()
        if len(labels) and np.ptp(labels["commanded_deg"]) > 0:
            frame = cls(turns=True)
            if _spacing_mm(np.nan_to_num(labels["commanded_mm"])) > largest_mm:
                arm_mm, sense = _arm(labels)
                frame = cls(unrolled=True, turns=True, arm_mm=arm_mm, sense=sense)
        if (rise_mm := height_step_mm(labels)) > largest_mm:
            return replace(frame, rises=rise_mm < np.inf)
        level_mm = _spacing_mm(frame.positions_mm(labels) * [1, 1, 2 * largest_mm / rise_mm])
        weight = float(np.clip(level_mm / rise_mm, *HEIGHT_WEIGHTS)) if level_mm <= largest_mm else 1
        return replace(frame, axes=3, rises=True, height_weight=weight)

    @property
    def mm_per_deg(self) -> float:
        return arc_mm_per_deg(abs(self.arm_mm))

    def slices(self, labels: Array) -> Array:
        """A number for each sample, shared by those that may be compared."""
        if not self.turns:
            return np.zeros(len(labels), int)
        apart = labels["commanded_mm"] if self.unrolled else labels["commanded_deg"][:, None]
        return squares(np.nan_to_num(apart), SAME_MM, SAME_MM / 2)[1]

    def positions_mm(self, labels: Array) -> Array:
        """(samples, 3), with the slices far above one another."""
        positions_mm = np.nan_to_num(labels["position_mm"])
        if self.unrolled:
            positions_mm[:, 0], positions_mm[:, 1] = self.mm_per_deg * _angles_deg(labels), 0
        positions_mm[:, 2] += SLICES_APART_MM * self.slices(labels)
        return positions_mm

    def in_the_room(self, labels: Array, offsets_mm: Array) -> Array:
        """(samples, axes) in this frame to (samples, 4): x, y and z in mm, and the turntable's degrees.

        What is not estimated is NaN.
        """
        found = np.full((len(labels), 4), np.nan)
        found[:, : self.axes] = offsets_mm[:, : self.axes]
        if self.unrolled:
            found[:, 3] = offsets_mm[:, 0] / self.mm_per_deg
            labelled, estimated = (
                self.arm_mm * np.exp(1j * self.sense * np.radians(_angles_deg(labels) + more_deg))
                for more_deg in (0, found[:, 3])
            )
            found[:, 0], found[:, 1] = np.real(estimated - labelled), np.imag(estimated - labelled)
        return found


def _angles_deg(labels: Array) -> Array:
    read_deg = labels["readback_deg"]
    return np.nan_to_num(np.where(np.isfinite(read_deg), read_deg, labels["commanded_deg"]))


def _spacing_mm(positions_mm: Array) -> float:
    """Infinite for fewer than three places."""
    places_mm = positions_mm[squares(positions_mm, 10 * SAME_MM, 5 * SAME_MM)[0]]
    return spacing_mm(places_mm) if len(places_mm) > 2 else np.inf


def _arm(labels: Array) -> tuple[complex, int]:
    """The arm and the sense that best give the positions, from the angles at each place of the carriage."""
    place = Frame(unrolled=True, turns=True).slices(labels)
    first = np.unique(place, return_index=True)[1][place]
    floor_mm = labels["position_mm"][:, :2] @ [1, 1j]
    fits: list[tuple[float, complex, int]] = []
    for sense in (1, -1):
        turned = np.exp(1j * sense * np.radians(_angles_deg(labels)))
        turned, moved_mm = turned - turned[first], floor_mm - floor_mm[first]
        arm_mm = complex(np.vdot(turned, moved_mm) / (np.vdot(turned, turned) + 1e-12))
        fits.append((float(np.abs(moved_mm - arm_mm * turned).sum()), arm_mm, sense))
    return min(fits, key=lambda fit: fit[0])[1:]
