import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.acquisition.queue.windows import Timetable, Window, parse_start, parse_timetable, parse_window
from csirig.common.errors import InputError
from csirig.common.times import parse_zone

BRUSSELS = ZoneInfo("Europe/Brussels")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BRUSSELS).timestamp()


def nights(*windows, days=""):
    return parse_timetable(windows, days, "Europe/Brussels")


@pytest.mark.parametrize(
    "text",
    ["22:00-06:00", "22-6", " 22.00 \u2013 06.00 ", "10pm-6AM", "2200-0600", "22h to 6h", "22:00:00-6:00:00"],
)
def test_a_window_as_people_type_it(text):
    assert str(parse_window(text)) == "22:00-06:00"


@pytest.mark.parametrize("days", ["fri-mon", "Friday, Sat; sun MON", "fr \u2013 mo", "weekends,mon,fri"])
def test_days_as_people_type_them(days):
    assert parse_window("22-6", days) == parse_window(f"{days} 22-6") == parse_window(f"22-6 {days}")
    assert parse_window("22-6", days).days == (0, 4, 5, 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("22:00", "write it as"),
        ("", "write it as"),
        ("25:00-06:00", "25:00 is not a time"),
        ("22:60-06:00", "22:60 is not a time"),
        ("22:00-22:00", "opens and closes at once"),
        ("10-6am", "am or pm for both"),
        ("mon-fry 22-6", "'fry' is not a day"),
    ],
)
def test_a_malformed_window_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_window(text)


def test_zones():
    assert parse_zone("america/new york").key == "America/New_York"
    for typed in ("Europe/Brusels", "Brussels"):
        with pytest.raises(InputError, match="did you mean Europe/Brussels"):
            parse_zone(typed)


@pytest.mark.parametrize(("evening", "hours"), [("2027-03-27", 7), ("2027-10-30", 9), ("2027-06-05", 8)])
def test_a_daylight_saving_night_runs_once(evening, hours):
    opens_s, closes_s = nights("22:00-06:00").span_at(at(f"{evening} 12:00"))
    assert (opens_s, closes_s - opens_s) == (at(f"{evening} 22:00"), hours * 3600)
    assert nights("22:00-06:00").span_at(closes_s)[0] == closes_s + 16 * 3600


def test_an_edge_in_the_repeated_hour_takes_the_shorter_window():
    assert nights("22:00-02:30").left_s(at("2027-10-30 22:00")) == 4.5 * 3600
    opens_s, closes_s = nights("02:30-06:00").span_at(at("2027-10-30 22:00"))
    assert closes_s - opens_s == 3.5 * 3600


def test_windows_that_touch_are_one_span():
    week = nights("mon-fri 22:00-06:00", "sat,sun 00:00-24:00", "sun 22:00-06:00")
    assert week.span_at(at("2027-01-08 12:00")) == (at("2027-01-08 22:00"), at("2027-01-11 06:00"))
    assert nights("00:00-24:00").left_s(0) == nights().left_s(0) == math.inf
    assert nights(days="sat").left_s(at("2027-01-08 23:00")) == 0


@st.composite
def windows(draw):
    opens_min = draw(st.integers(0, 1439))
    days = draw(st.sets(st.integers(0, 6), min_size=1))
    return Window(opens_min, opens_min + draw(st.integers(1, 1439)), tuple(sorted(days)))


@given(windows())
def test_a_window_reads_back(window):
    assert parse_window(str(window)) == window


@given(windows(), st.sampled_from(["2027-03-27", "2027-10-30", "2027-07-01"]), st.integers(0, 2 * 86400))
def test_the_wall_clock_is_inside_the_window_throughout_a_span(window, day, after_s):
    opens_s, closes_s = Timetable((window,), BRUSSELS).span_at(at(day) + after_s)
    assert at(day) + after_s <= opens_s < closes_s
    for time_s in [*range(int(opens_s), int(closes_s), 600), closes_s - 1]:
        local = datetime.fromtimestamp(time_s, BRUSSELS)
        assert any(
            (local.weekday() - back) % 7 in window.days
            and window.opens_min <= back * 1440 + local.hour * 60 + local.minute < window.closes_min
            for back in (0, 1)
        )


@given(st.text("0123456789:-. amonpfri,", max_size=20))
def test_any_text_is_a_window_or_a_clear_error(text):
    try:
        assert 0 < parse_window(text).closes_min - parse_window(text).opens_min <= 1440
    except InputError as error:
        assert "--window" in str(error) or "days" in str(error)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("22:00", "2027-01-04 22:00"),
        ("6am", "2027-01-05 06:00"),
        ("2027-02-03 22:00", "2027-02-03 22:00"),
        ("26.03.2027 22:00", "2027-03-26 22:00"),
        ("3 Feb 2027", "2027-02-03 00:00"),
        ("fri 22:00", "2027-01-08 22:00"),
        ("2027-02-03T21:00Z", "2027-02-03 22:00"),
    ],
)
def test_start_times(text, meant):
    assert parse_start(text, BRUSSELS, at("2027-01-04 17:00")) == at(meant)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("03/02/2027", "not clear"), ("22", "a date or a time"), ("2026-01-05", "past"), ("soon", "not a date")],
)
def test_a_doubtful_start_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_start(text, BRUSSELS, at("2027-01-04 17:00"))
