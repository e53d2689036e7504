"""Where the radio puts a table whose axes are right: its origin, rotation and scale, with error bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ..rig_file import TableEntry
from .direct_path_fit import Stands, TableFit, least_squares

# What is assumed beforehand, as standard deviations about the rig file: x, y and z in mm, the rotation in
# radians, the array's size and the two scales as shares. The radio hardly sees the height and the size.
ASSUMED = np.array([1000, 1000, 80, np.radians(25), 0.01, 0.2, 0.2])
MEASURED_MM = 20  # an origin that is taken as right
ORIGIN_FITS = 8  # the most that this may add to chi-squared
LEARNED = 0.4  # a figure is given only if the radio has narrowed it to this share
SIGMAS = 3  # for 95%, since the floor's echo bends all loops alike
ALONG_AN_ARC = 1.35  # more for origin and rotation, whose errors lie on a curve round the antennas
ITERATIONS = 10


@dataclass(frozen=True)
class Figure:
    values: Array
    errors: Array  # the truth is within these of the values, at least 19 times in 20

    def covers(self, values: Array | Sequence[float] | float) -> bool:
        return bool((np.abs(self.values - values) <= self.errors).all())


@dataclass(frozen=True)
class Estimate:
    """Under the rig file's names. What the radio cannot tell is None."""

    origin_mm: Figure | None  # x and y
    rotation_deg: Figure | None
    scale: Figure | None
    rotation_at_origin_deg: Figure | None  # if origin_mm is right
    origin_fits: bool

    def contradicts(self, entry: TableEntry) -> list[str]:
        """The keys whose stated values lie outside the error bars, or fit clearly worse than others."""
        pairs = (
            ("origin_mm", self.origin_mm, entry.origin_mm[:2]),
            ("rotation_deg", self.rotation_deg, entry.rotation_deg),
            ("scale", self.scale, entry.scale[:2]),
            ("origin_mm", self.rotation_at_origin_deg, entry.rotation_deg),
            ("rotation_deg", self.rotation_at_origin_deg, entry.rotation_deg),
        )
        outside = [key for key, each, stated in pairs if each and not each.covers(stated)]
        return list(dict.fromkeys(outside + ["origin_mm"] * (not self.origin_fits)))

    def __str__(self) -> str:
        parts: list[str] = []
        for name, figure, unit, decimals in (
            ("origin", self.origin_mm, " mm", 0),
            ("rotation", self.rotation_deg, " degrees", 1),
            ("scale", self.scale, "", 2),
            ("if origin_mm is right, rotation", self.rotation_at_origin_deg, " degrees", 1),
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
    """Turning a table about the antennas hardly shows, so the rotation is far surer once the origin is."""
    entry, degrees = fit.part.stage.entry, math.degrees(1)
    free, pinned = _Posterior(fit, ASSUMED), _Posterior(fit, np.r_[[MEASURED_MM] * 3, ASSUMED[3:]])
    rotation = slice(3, 4), np.array([entry.rotation_deg]), degrees
    origin_fits = pinned.cost < free.cost + ORIGIN_FITS
    return Estimate(
        free.figure(slice(0, 2), np.array(entry.origin_mm[:2]), 1, ALONG_AN_ARC),
        free.figure(*rotation, ALONG_AN_ARC),
        free.figure(slice(5, 7), np.array(entry.scale[:2]), np.array(entry.scale[:2])),
        pinned.figure(*rotation) if origin_fits else None,
        origin_fits,
    )


class _Posterior:
    def __init__(self, fit: TableFit, assumed: Array) -> None:
        def residuals(shares: Array) -> Array:
            shifts = shares * assumed
            stands = Stands.near(fit.part, np.zeros(2), np.eye(2) * (1 + shifts[..., None, 5:]), shifts)
            return np.concatenate([fit.misses(stands), shares], -1)

        (shares,), (cost,), (covariance,) = least_squares(residuals, np.zeros((1, len(assumed))), ITERATIONS)
        self.cost = float(cost)
        self._narrowed = np.sqrt(np.diag(covariance) * max(1, cost / fit.readings))
        self._shifts, self._errors = shares * assumed, SIGMAS * self._narrowed * assumed

    def figure(self, unknowns: slice, stated: Array, unit: Array | float, wider: float = 1) -> Figure | None:
        if wider * self._narrowed[unknowns].max() > LEARNED:
            return None
        return Figure(stated + self._shifts[unknowns] * unit, self._errors[unknowns] * unit * wider)
