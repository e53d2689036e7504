import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.common.errors import InputError
from csirig.common.number_lists import parse_numbers, parse_ranges, show_numbers


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("4-6,1", [4, 5, 6, 1]),
        ("[4 \u2013 6; 1 5]", [4, 5, 6, 1]),
        (":4", [0, 4]),
        ("1..7:3", [1, 4, 7]),
        ("", []),
    ],
)
def test_spellings(text, numbers):
    assert parse_numbers("--antennas", text, 8) == numbers


@pytest.mark.parametrize("text", ["7-4", "-1", "a", "1.5", ":0", "8", "0-99999999999999999"])
def test_what_is_wrong_is_refused_at_once(text):
    with pytest.raises(InputError, match="--antennas"):
        parse_numbers("--antennas", text, 8)


def test_a_huge_range_is_not_expanded():
    assert parse_ranges("--id", "5-999999999999") == [range(5, 10**12)]
    with pytest.raises(InputError, match="limit"):
        parse_numbers("--id", "5-999999999999")


@given(st.lists(st.integers(0, 40), unique=True))
def test_what_is_shown_reads_back(numbers):
    assert parse_numbers("--id", show_numbers(numbers)) == numbers
