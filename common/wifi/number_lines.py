"""Reading many lists of whole numbers at once. One list at a time takes several times as long.

The numbers are read without a look at what else the text holds. A list is sound if printing them again
would fill it exactly, since any fault takes up bytes of its own.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array

MOST_DIGITS = 5
_PADDING = b"," * MOST_DIGITS
_LONG, _NEGATIVE = 127, 128  # in a byte that otherwise holds a number of one or two digits


class NumberLines(NamedTuple):
    numbers: Array  # int16, of all lists, one after another
    firsts: Array  # (lists,): where each begins among them
    counts: Array  # (lists,); 0 for one that printf could not have written of such numbers


def read_number_lines(lists: list[bytes]) -> NumberLines:
    """A comma, a space or both part two numbers."""
    text = np.frombuffer(b"\0".join([_PADDING, *lists, b""]), np.uint8)
    sizes = np.fromiter(map(len, lists), int, len(lists)) + 1
    edges = np.append(0, sizes.cumsum()) + len(_PADDING) + 1
    is_gap, is_space = text == ord(","), text == ord(" ")
    doubled = is_gap[3:-1] & is_space[4:]
    is_gap |= is_space
    is_gap[edges - 1] = True
    digits = text - ord("0")
    is_digit, is_minus = digits < 10, text == ord("-")
    digits *= is_digit.view(np.uint8)
    # At each byte but the first three: the number that would end just before it.
    ones, tens, hundreds = np.s_[2:-1], np.s_[1:-2], np.s_[:-3]
    codes = digits[tens] * 10
    codes += digits[ones]
    codes |= (is_digit[tens] & is_digit[hundreds]).view(np.uint8) * _LONG
    codes |= (is_minus[tens] | (is_minus[hundreds] & is_digit[tens])).view(np.uint8) * _NEGATIVE
    ends = np.flatnonzero(is_digit[ones] & is_gap[3:])
    codes = codes.take(ends, mode="clip")
    magnitudes, negative = codes & _LONG, codes > _NEGATIVE
    numbers = (magnitudes.view(np.int8) * (1 - 2 * negative.view(np.int8))).astype(np.int16)
    printed = negative.view(np.uint8) + (magnitudes > 9).view(np.uint8) + 2  # bytes, with one gap
    if len(long := np.flatnonzero(magnitudes == _LONG)):
        numbers[long], printed[long] = _long_numbers(digits, is_digit, is_minus, ends[long] + 2)
    if doubled.any():
        printed += doubled.take(ends, mode="clip") & ~is_gap.take(ends + 5, mode="clip")
    bounds = np.searchsorted(ends, edges - 3)
    counts = np.diff(bounds)
    filled = np.add.reduceat(np.append(printed, np.uint8(0)), bounds, dtype=np.int32)[:-1]
    return NumberLines(numbers, bounds[:-1], counts * (filled == sizes))


def _long_numbers(digits: Array, is_digit: Array, is_minus: Array, lasts: Array) -> tuple[Array, Array]:
    """Those whose last digits lie there, and their printed bytes with one gap: 0 if beyond int16."""
    values, starts = digits[lasts].astype(np.int32), lasts
    for place in range(1, MOST_DIGITS):
        starts = starts - (goes_on := is_digit[starts - 1])
        values += goes_on * digits[starts] * np.int32(10**place)
    sizes = 2 + np.searchsorted(10 ** np.arange(1, MOST_DIGITS), values, "right")
    values[is_minus[starts - 1]] *= -1
    return values, (sizes + (values < 0)) * (values == values.astype(np.int16))
