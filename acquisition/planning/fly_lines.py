"""Which points can be taken in one sweep, and in what order to step through the others."""

from itertools import pairwise

import numpy as np

from ...common.arrays import Array
from .plan import Plan, nearest_first

FEWEST_STOPS = 4
SHORTEST_S = 0.5  # a briefer sweep gives too few reports to time it by


def find_lines(plan: Plan, stops: Array, tables: list[int], step_mm: float, speed_mm_s: float) -> list[Array]:
    """Runs of `stops` along which each table either stands or moves one step in x at every point.

    So a line ends where a smaller table does, and at a keep-out zone.
    """
    headings, even = np.zeros((max(len(stops) - 1, 0), len(tables)), np.int8), np.diff(stops) == 1
    for column, table in enumerate(tables):
        places_mm = plan.targets_mm[stops, table]
        along, *across = np.diff(places_mm, axis=0).T / step_mm
        headings[:, column] = np.rint(along).clip(-1, 1)
        even &= np.abs(along - headings[:, column]) + np.abs(across).sum(0) < 1e-4
        if plan.floors[table].zones:
            even &= ~plan.floors[table].blocks(places_mm[:-1], places_mm[1:])
    headings *= even[:, None]
    edges = [0, *(np.flatnonzero(np.diff(headings, axis=0).any(1)) + 1).tolist(), len(headings)]
    lines: list[Array] = []
    fewest, taken = max(FEWEST_STOPS, 1 + SHORTEST_S * speed_mm_s / step_mm), 0
    for first, last in pairwise(edges):
        line = stops[max(first, taken) : last + 1]
        if len(line) >= fewest and headings[first].any():
            lines.append(line)
            taken = last + 1
    return lines


def tour(plan: Plan, stops: list[int], here_mm: Array) -> list[int]:
    """Always the nearest next, since what flying leaves is scattered."""
    return [stops[index] for index in nearest_first(plan.targets_mm[stops], here_mm)]
