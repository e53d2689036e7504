"""Reading many lists of whole numbers at once. One list at a time takes five times as long."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array

MOST_DIGITS = 5
_PADDING = b" " * (MOST_DIGITS + 1)


class NumberLines(NamedTuple):
    numbers: Array  # of all lists, one after another
    firsts: Array  # (lists,): where each begins among them
    counts: Array  # (lists,); 0 for one that printf could not have written


def read_number_lines(lists: list[bytes]) -> NumberLines:
    """A comma, a space or both part two numbers."""
    text = np.frombuffer(b" ".join([_PADDING, *lists, _PADDING]), np.uint8)
    edges = len(_PADDING) + np.cumsum([0, *map(len, lists)]) + np.arange(len(lists) + 1)
    digits = text - ord("0")
    is_digit, is_minus, is_comma, is_space = digits < 10, *(text == ord(mark) for mark in "-, ")
    is_gap = is_comma | is_space
    digits *= is_digit.view(np.uint8)
    leading = digits > 0
    before, here, after = np.s_[:-2], np.s_[1:-1], np.s_[2:]
    sound = (
        (is_digit[here] & (leading[here] | is_digit[before] | (is_gap[before] & is_gap[after])))
        | (is_minus[here] & is_gap[before] & leading[after])
        | (is_gap[here] & is_digit[before])
        | (is_space[here] & is_comma[before] & ~is_gap[after])
    )
    # Most numbers have one or two digits. At each byte: the one that would end there.
    negative = is_minus[here] | (is_minus[before] & is_digit[here])
    short = (digits[after] + 10 * digits[here]).view(np.int8) * (1 - 2 * negative.view(np.int8))
    is_end = is_digit[2:-1] & ~is_digit[3:]
    ends = np.flatnonzero(is_end)
    numbers = short.take(ends).astype(np.int32)
    longer = np.searchsorted(ends, np.flatnonzero(is_end & is_digit[1:-2] & is_digit[:-3]))
    for place in range(2, MOST_DIGITS):
        numbers[longer] += 10**place * digits[ends[longer] + 2 - place].astype(np.int32)
        ahead = ends[longer] + 1 - place
        numbers[longer[is_minus[ahead]]] *= -1
        longer = longer[is_digit[ahead]]
    sound[ends[longer]] = False
    bounds = np.searchsorted(ends + 2, edges)
    counts = np.diff(bounds) * is_digit[edges[1:] - 1]
    faults = np.flatnonzero(~sound[edges[0] : edges[-1]]) + edges[0] + 1
    counts[np.searchsorted(edges, faults) - 1] = 0
    return NumberLines(numbers, bounds[:-1], counts)
