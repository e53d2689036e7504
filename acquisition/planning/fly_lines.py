"""Which stops can be taken in one sweep, and in what order to step through the others."""

from itertools import pairwise

import numpy as np

from ...common.arrays import Array
from .plan import Plan

FEWEST_STOPS = 4
SHORTEST_S = 0.5  # a briefer sweep gives too few reports to time it by


def find_lines(plan: Plan, stops: Array, tables: list[int], step_mm: float, speed_mm_s: float) -> list[Array]:
    """Runs of `stops` along which each table either stands or moves one step in x at every stop.

    So a line ends where a smaller table does, and at a keep-out zone.
    """
    places_mm = plan.targets_mm[stops][:, tables]
    steps = np.diff(places_mm, axis=0) / step_mm
    headings = np.rint(steps[..., 0])
    even = (np.abs(steps[..., 0] - headings) + np.abs(steps[..., 1]) < 1e-4) & (np.abs(headings) <= 1)
    for column, table in enumerate(tables):
        even[:, column] &= ~plan.floors[table].blocks(places_mm[:-1, column], places_mm[1:, column])
    headings *= (even.all(1) & (np.diff(stops) == 1))[:, None]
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
    left, order = list(stops), list[int]()
    while left:
        order.append(left.pop(int(((plan.targets_mm[left] - here_mm) ** 2).sum(2).max(1).argmin())))
        here_mm = plan.targets_mm[order[-1]]
    return order
