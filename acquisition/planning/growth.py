"""What a campaign with `grid.until_db` may come to measure, and in which order.

It begins with rows that are just close enough for the channel map. The ground between two of these is a band,
and each halving of a band puts a row into each of its gaps. Each round of rows ends with test points.
"""

import math
from itertools import pairwise

import numpy as np

from ...common.arrays import Array

FIRST_GAP = 0.4  # wavelengths; from 0.5 on, no map can tell the waves apart
ROUNDS = 5
TESTS_PER_BAND, FEWEST_TESTS, MOST_TESTS = 2, 24, 120
FEWEST_COUNTED = 8  # test samples of a table, for its test to count
NO_TEST = -1
# Of a point: its band; the halvings of that band which bring it in, or else the round that it tests.
ROLE = np.dtype([("band", "i4"), ("halvings", "i1"), ("test", "i1")])
GOLDEN = (math.sqrt(5) - 1) / 2


def first_rows(last_rows: list[int], most_apart: int) -> Array:
    """Evenly spread, and with the last row of each table. Where it can, an even number: they end at x = 0."""
    edges = list(pairwise(sorted({0, *last_rows})))
    gaps = [math.ceil((high - low) / most_apart) for low, high in edges]
    if gaps and sum(gaps) % 2 == 0:
        gaps[0] += 1
    spans = [np.linspace(low, high, count + 1) for (low, high), count in zip(edges, gaps, strict=True)]
    return np.unique(np.rint(np.concatenate([[0], *spans]))).astype(int)


def row_passes(first: Array) -> list[list[int]]:
    """Every other one of the first rows from home, the rest of them back, and then those of each halving."""
    passes, rows = [first[::2].tolist(), first[1::2].tolist()], first
    while len(passes) <= ROUNDS and len(middles := np.setdiff1d((rows[1:] + rows[:-1]) // 2, rows)):
        passes.append(middles.tolist())
        rows = np.union1d(rows, middles)
    return [own[:: -1 if number else 1] for number, own in enumerate(passes)]


def places_to_test(first: Array, last: Array, number: int, *, from_zero: bool) -> Array:
    """(points, 2) in steps, for the round with this number, on a table whose last column and row are `last`.

    They go up a diagonal, which is the shortest way past every x and every y, and may start `from_zero` in
    x. Their distances from the rows are spread evenly, as the error depends most on that.
    """
    rows = first[first <= last[1]]
    count = int(np.clip(TESTS_PER_BAND * (len(rows) - 1), FEWEST_TESTS, MOST_TESTS))
    turn = np.arange(count) + count * number + 0.5
    bands = (np.arange(count) + 0.5) / count * (len(rows) - 1) // 1
    y = np.interp(bands + turn * GOLDEN % 1, np.arange(len(rows)), rows)
    x = (np.arange(count) + turn * math.sqrt(2) % 1) / count * last[0]
    return np.column_stack([x[:: 1 if from_zero else -1], np.sort(y)])


def roles(first: Array, rows: Array, halvings: int = 0, test: int = NO_TEST) -> Array:
    """Of points in these rows, which may lie between two."""
    found = np.empty(len(rows), ROLE)
    found["band"], found["halvings"], found["test"] = np.searchsorted(first[1:-1], rows), halvings, test
    return found


def is_asked(role: Array, halvings: Array, rounds: int) -> Array:
    """Which points are to be measured, once each band has had its `halvings` and these rounds have begun."""
    is_test = role["test"] != NO_TEST
    return np.where(is_test, role["test"] < rounds, role["halvings"] <= halvings[role["band"]])
