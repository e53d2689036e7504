"""Where the radio puts a table whose axes are right: its origin, rotation and scale, with error bars."""

import math
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ..rig_file import TableEntry
from .direct_path_fit import Stands, TableFit, least_squares

# What is assumed beforehand, as standard deviations about the rig file: x, y and z in mm, the rotation in
# radians, the array's size and the two scales as shares. The radio hardly sees the height and the size.
ASSUMED = np.array([1000, 1000, 80, np.radians(25), 0.01, 0.2, 0.2])
LEARNED = 0.3  # a figure is given only if the radio has narrowed it to this share
SIGMAS = 3  # for 95%, since the floor's echo bends all loops alike
ITERATIONS = 10


@dataclass(frozen=True)
class Figure:
    values: Array
    errors: Array  # the truth is within these of the values, at least 19 times in 20

    def covers(self, values: Array) -> bool:
        return bool((np.abs(values - self.values) <= self.errors).all())


@dataclass(frozen=True)
class Estimate:
    """Under the rig file's names. What the radio cannot tell is None."""

    origin_mm: Figure | None  # x and y
    rotation_deg: Figure | None
    scale: Figure | None

    def contradicts(self, entry: TableEntry) -> list[str]:
        """The keys whose stated values lie outside the error bars."""
        stated = {"origin_mm": entry.origin_mm[:2], "rotation_deg": entry.rotation_deg, "scale": entry.scale}
        figures: dict[str, Figure | None] = vars(self)
        return [key for key, each in figures.items() if each and not each.covers(np.array(stated[key]))]

    def __str__(self) -> str:
        parts: list[str] = []
        for name, figure, unit, decimals in (
            ("origin", self.origin_mm, " mm", 0),
            ("rotation", self.rotation_deg, " degrees", 1),
            ("scale", self.scale, "", 2),
        ):
            if figure:
                errors = np.ceil(figure.errors * 10**decimals) / 10**decimals
                pairs = zip(figure.values.round(decimals) + 0.0, errors, strict=True)
                values = " and ".join(
                    f"{value:.{decimals}f} +/- {error:.{decimals}f}" for value, error in pairs
                )
                parts.append(f"{name} {values}{unit}")
        return "; ".join(parts)


def estimate_placement(fit: TableFit) -> Estimate:
    entry = fit.entry

    def residuals(shares: Array) -> Array:
        shifts = shares * ASSUMED
        stands = Stands.near(entry, np.zeros(2), np.eye(2) * (1 + shifts[..., None, 5:]), shifts)
        return np.concatenate([fit.misses(stands), shares], -1)

    (shares,), (cost,), (covariance,) = least_squares(residuals, np.zeros((1, len(ASSUMED))), ITERATIONS)
    sigmas = np.sqrt(np.diag(covariance) * max(1, cost / fit.readings))
    shifts, errors = shares * ASSUMED, SIGMAS * sigmas * ASSUMED

    def figure(unknowns: slice, stated: Array, unit: Array | float = 1) -> Figure | None:
        known = sigmas[unknowns].max() < LEARNED
        return Figure(stated + shifts[unknowns] * unit, errors[unknowns] * unit) if known else None

    return Estimate(
        figure(slice(0, 2), np.array(entry.origin_mm[:2])),
        figure(slice(3, 4), np.array([entry.rotation_deg]), math.degrees(1)),
        figure(slice(5, 7), np.array(entry.scale), np.array(entry.scale)),
    )
