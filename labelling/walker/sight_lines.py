"""Which direct paths, from a user to each antenna, a person stands in. Geometry alone."""

import numpy as np

from ...common.arrays import Array

BODY_RADIUS_MM = 200
BODY_HEIGHT_MM = 1800
STRIDE_MM = 25
MOST_PLACES = 4000


def distances_mm(points_mm: Array, starts_mm: Array, ends_mm: Array) -> Array:
    """(points, segments), on the floor."""
    along = ends_mm - starts_mm
    towards = points_mm[:, None] - starts_mm
    share = (np.vecdot(towards, along) / np.maximum(np.vecdot(along, along), 1e-9)).clip(0, 1)
    return np.linalg.norm(towards - share[..., None] * along, axis=-1)


def blocked(people_mm: Array, user_mm: Array, antennas_mm: Array) -> Array:
    """(people, antennas), for people at (x, y). Only the part of a path below head height counts."""
    rise_mm = np.maximum(np.abs(antennas_mm[:, 2:] - user_mm[2]), 1e-9)
    climbs = antennas_mm[:, 2:] > user_mm[2]
    low_mm, high_mm = np.where(climbs, user_mm, antennas_mm), np.where(climbs, antennas_mm, user_mm)
    headroom_mm = BODY_HEIGHT_MM - low_mm[:, 2:]
    ends_mm = low_mm + (high_mm - low_mm) * (headroom_mm / rise_mm).clip(0, 1)
    return (distances_mm(people_mm, low_mm[:, :2], ends_mm[:, :2]) < BODY_RADIUS_MM) & (headroom_mm[:, 0] > 0)


def places_along(corners_mm: Array) -> Array:
    """(places, 2), a small stride apart."""
    reached_mm = np.concatenate([[0], np.linalg.norm(np.diff(corners_mm, axis=0), axis=1).cumsum()])
    length_mm = float(reached_mm[-1])
    at_mm = np.linspace(0, length_mm, min(int(length_mm / STRIDE_MM) + 2, MOST_PLACES))
    axes_mm: list[Array] = [np.interp(at_mm, reached_mm, axis) for axis in corners_mm.T]
    return np.column_stack(axes_mm)
