"""Least squares on one table's surveyed points, and the surveys that it must refuse.

Seen from above, a point of the room is a complex number. An antenna is then at the origin, plus a step for
each mm of each linear axis, plus an arm that a turntable turns. All of those enter linearly.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import METRES_BELOW
from ..rig_file import TableEntry

MIN_POINTS = 4  # on an XY table three always fit exactly, so a mistake would not show
MAX_MAGNIFICATION = 4  # of the survey's error, at the worst corner of the travel
MECHANICS_MM = 0.3  # what backlash and a belt's unevenness may add to a point's miss
OUTLIER_SIGMAS = 4.5
TRIED_GEARINGS = np.geomspace(0.2, 5, 3001)  # true degrees per commanded degree
UNITS_MM = {"metres": 1000, "centimetres": 10, "inches": 25.4}


@dataclass(frozen=True)
class Solution:
    """Least squares, for one way in which a turntable may turn."""

    ground_mm: Array  # complex: the step of each linear axis, any arm, and the origin
    heights_mm: Array  # likewise
    misses_mm: Array  # (points,)
    freedom: Array  # (points,): the share of a point's error that its miss shows
    tilt_mm: float  # by how much the height changes along x and y, or with the angle

    @property
    def worst(self) -> int:
        return int((self.misses_mm / np.sqrt(self.freedom)).argmax())

    def agrees(self, accuracy_mm: float) -> bool:
        return self.misses_mm[self.worst] / math.sqrt(self.freedom[self.worst]) <= allowed_mm(accuracy_mm)


def allowed_mm(accuracy_mm: float) -> float:
    return OUTLIER_SIGMAS * accuracy_mm + MECHANICS_MM


def travel_ends(entry: TableEntry) -> Array:
    """(points, axes): the corners of the travel, at angles all along it."""
    angles = [np.linspace(0, min(entry.travel_deg, 360), 13)] if entry.travel_deg else []
    return np.array(list(product(*((0, length_mm) for length_mm in entry.travel_mm), *angles)), float)


def _design(entry: TableEntry, own: Array, gearing: float = 1) -> Array:
    """Complex (points, axes + 1). A `gearing` of -1 turns clockwise."""
    linear = len(entry.travel_mm)
    return np.column_stack(
        [own[:, :linear], np.exp(1j * gearing * np.radians(own[:, linear:])), np.ones(len(own))]
    )


def solve(entry: TableEntry, own: Array, room_mm: Array, gearing: float) -> Solution:
    design, ground_mm = _design(entry, own, gearing), room_mm[:, :2] @ (1, 1j)
    solver = np.linalg.pinv(design)

    def sloping(at: Array) -> Array:
        """A turntable that leans raises its antenna by a cosine and a sine of the angle."""
        columns = _design(entry, at, gearing)
        return np.column_stack([np.real(columns), np.imag(columns)[:, len(entry.travel_mm) : -1]])

    slopes = np.linalg.pinv(sloping(own)) @ room_mm[:, 2]
    misses_mm = np.hypot(
        abs(ground_mm - design @ (solver @ ground_mm)), room_mm[:, 2] - sloping(own) @ slopes
    )
    level = travel_ends(entry) * [axis != "z" for axis in entry.axes]
    freedom = np.maximum(1 - (design * solver.T).sum(1).real, 1e-6)
    return Solution(solver @ ground_mm, slopes, misses_mm, freedom, float(np.ptp(sloping(level) @ slopes)))


def require_spread(entry: TableEntry, own: Array, lines: Array) -> None:
    travel, linear, fewest = (
        np.array(entry.travel),
        len(entry.travel_mm),
        max(MIN_POINTS, len(entry.axes) + 2),
    )
    columns = " and ".join(f"table_{axis}" for axis in entry.axes)
    if (count := len(np.unique(own, axis=0))) < fewest:
        raise InputError(f"too few points: {count} different ones; survey at least {fewest}, and better 9")
    if linear and (own.max(0) < travel / 500)[:linear].all():
        raise InputError(f"{columns} are tiny: are they in metres? Write mm, or head them `table_x [m]`")
    for row in np.flatnonzero(((own < -1) | (own > travel + 1)).any(1))[:1]:
        raise InputError(
            f"line {lines[row]}: {own[row].tolist()} is past the travel of {travel.tolist()}; "
            f"{columns} are where the table was sent, and room_x and room_y what was measured"
        )
    widths = np.linalg.svd(((own - own.mean(0)) / travel)[:, :linear], compute_uv=False)
    if linear > 1 and widths[-1] < 0.05 * widths[0]:
        shape, name = ("collinear", "line") if widths[1] < 0.05 * widths[0] else ("in one plane", "plane")
        raise InputError(f"the points are {shape}, or nearly so; add points far from that {name}")
    design = _design(entry, own)
    magnification = np.linalg.norm(_design(entry, travel_ends(entry)) @ np.linalg.pinv(design), axis=1).max()
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"the points do not tell the axes apart; vary each of {columns} by itself")
    if magnification > MAX_MAGNIFICATION:
        raise InputError(
            f"the points are so close together that their error grows {magnification:.0f} times by the far "
            f"end of the travel; write them in mm{' and degrees' * bool(entry.travel_deg)}, and add points "
            "near its ends"
        )


def require_millimetres(entry: TableEntry, found: Solution) -> None:
    steps = found.ground_mm[: min(len(entry.travel_mm), 2)]
    advice = "Write mm, or put the unit in the header, like `room_x [m]` or `Easting [m]`"
    if not len(steps):
        arm_mm, origin_mm = abs(found.ground_mm)
        if arm_mm < entry.arm_mm / 4 or origin_mm < METRES_BELOW < math.hypot(*entry.origin_mm[:2]) / 4:
            raise InputError(
                f"the antenna turns on a circle of {arm_mm:.3g} mm radius, {origin_mm:.3g} mm from the "
                "room's origin, far less than the rig file says. If that is right, put it in its arm_mm and "
                f"origin_mm first. If not, are room_x and room_y in metres? {advice}"
            )
        return
    longest, *_, shortest = np.linalg.svd([np.real(steps), np.imag(steps)], compute_uv=False).repeat(2)
    if abs(found.heights_mm[0]) > max(longest, 0.5):
        raise InputError("its x axis runs up or down; a rail, or a table's x and y, must be level")
    for unit, unit_mm in UNITS_MM.items():
        if abs(longest * unit_mm - 1) < 0.25:
            raise InputError(
                f"room_x and room_y are {unit_mm:g} times too small: are they in {unit}? {advice}"
            )
    if shortest < 0.05 * longest or not longest:
        raise InputError(
            "the room's points are collinear, though the table's are not; check room_x and room_y"
        )


def require_same_labels(entry: TableEntry, senses: dict[int, Solution], accuracy_mm: float) -> None:
    """If both ways of turning fit, as they do for points half a turn apart, it must not matter which."""
    one_mm, other_mm = (_design(entry, travel_ends(entry), way) @ senses[way].ground_mm for way in (1, -1))
    if abs(one_mm - other_mm).max() > MAX_MAGNIFICATION * allowed_mm(accuracy_mm):
        raise InputError("the points do not show which way it turns; add points at angles between them")


def refuse_gearing(entry: TableEntry, own: Array, room_mm: Array, accuracy_mm: float) -> None:
    """If the points agree once a turntable turns more or less than it is told."""
    if not entry.travel_deg:
        return
    some = slice(None, None, -(-len(own) // 50))
    ground_mm, gearings = room_mm[some, :2] @ (1, 1j), np.outer(TRIED_GEARINGS, (1, -1)).ravel()
    designs = np.array([_design(entry, own[some], gearing) for gearing in gearings])
    misses_mm = abs(ground_mm - designs @ np.linalg.pinv(designs) @ ground_mm)
    gearing = float(gearings[(misses_mm**2).sum(1).argmin()])
    if len(own) > len(entry.axes) + 3 and solve(entry, own, room_mm, gearing).agrees(accuracy_mm):
        raise InputError(
            f"it turns {abs(gearing):.3f} degrees for each degree that it is told; divide the board's steps "
            "per degree by that, and survey it again"
        )


def refuse_worst_point(found: Solution, lines: Array, accuracy_mm: float) -> None:
    """A mistyped point would bend the whole fit, and with it every label."""
    which = f"line {lines[found.worst]}" if len(lines) > len(found.ground_mm) + 2 else "one of its points"
    raise InputError(
        f"{which} is {found.misses_mm[found.worst] / found.freedom[found.worst]:.1f} mm from where the "
        f"others put it, too far for a survey good to {accuracy_mm:g} mm. Measure it again, "
        "or state a rougher survey with --accuracy-mm"
    )
