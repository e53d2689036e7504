"""The report in Chromium: on a phone, on a laptop and on paper."""

import itertools

import judged_nights as nights
import pytest
from browser import CHROMIUM, chromium
from judged_nights import write_night

from csirig.acquisition.monitoring.report import write_report

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

PHONE, LAPTOP = {"width": 390, "height": 750}, {"width": 1280, "height": 720}
A4 = {"width": 703, "height": 1032}  # within the margins
GOOD, WARN, BAD = "rgb(11, 125, 85)", "rgb(154, 98, 0)", "rgb(201, 50, 43)"
BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(150_000)
        yield page


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Reports, by their number of tables."""
    return {
        tables: write_report(
            write_night(tmp_path_factory.mktemp("crowded"), nights.crowded, nights.crowded_setup(tables))
        )
        for tables in (2, 8, 32)
    }


def show(page, report, size, media="screen"):
    page.emulate_media(media=media)
    page.set_viewport_size(size)
    page.goto(report.as_uri())


def boxes(page, selector):
    return page.locator(selector).evaluate_all(BOXES)


def styles(page, selector, name):
    return page.locator(selector).evaluate_all(f"all => all.map(each => getComputedStyle(each)['{name}'])")


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


@pytest.mark.parametrize(
    ("night", "colour", "wrong", "step"),
    [
        ("clean", GOOD, "Nothing", "csirig export"),
        ("flagged", WARN, "dead antenna in 24 samples (antenna 2)", "--flagged"),
        ("coarse", WARN, "Nothing", "csirig survey"),
        ("suspect", BAD, "contradicts 3 labels", "--reject"),
        ("rejected", BAD, nights.REASON, "csirig run"),
        ("gapped", WARN, "4 gaps", "csirig export"),
        ("resumed", GOOD, "1 killed run", "csirig export"),
        ("lost", BAD, "it does not answer", "csirig doctor"),
        ("latched", BAD, "the emergency stop is pressed", "csirig clear"),
    ],
)
def test_the_first_screen_answers_three_questions(page, tmp_path_factory, night, colour, wrong, step):
    report = write_report(write_night(tmp_path_factory.mktemp("n"), getattr(nights, night)))
    for size in (PHONE, LAPTOP):
        show(page, report, size)
        answers = boxes(page, "#trust, #wrong, #now")
        assert len(answers) == 3 and max(box["bottom"] for box in answers) <= size["height"]
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert styles(page, "#verdict b", "color") == [colour] and "0.25 mm" in page.inner_text("#trust")
    assert wrong in page.inner_text("#wrong") and step in page.inner_text("#now")


@pytest.mark.parametrize("tables", [2, 8, 32])
@pytest.mark.parametrize(("size", "media"), [(PHONE, "screen"), (LAPTOP, "screen"), (A4, "print")])
def test_long_names_in_any_script_neither_overprint_nor_run_off(page, crowded, tables, size, media):
    show(page, crowded[tables], size, media)
    assert max(box["right"] for box in boxes(page, "td, dd, figure, .badge, .legend span")) <= size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    names = boxes(page, ".room .name")
    assert len(names) == tables and not any(itertools.starmap(overlap, itertools.combinations(names, 2)))
    assert page.locator(".tables tbody tr").count() == tables
    assert page.locator(".tables .lost").count() == min(tables, 5)
    lines = "all => all.map(each => each.getClientRects().length)"
    assert page.locator("#set-up dt bdi").evaluate_all(lines) == [1, 1, 1], "no key breaks in mid-word"


def test_eight_tables_have_eight_colours(page, crowded):
    show(page, crowded[8], LAPTOP)
    keys = styles(page, "#drift .legend .key", "backgroundColor")
    assert len(set(keys)) == 8 and keys == styles(page, "#drift .chart .dots", "stroke")


def test_a_small_area_is_shown_from_close_by(page, crowded):
    show(page, crowded[2], PHONE)
    assert all(box["width"] < 20 for box in boxes(page, ".room .bed"))
    assert [box["width"] > 150 for box in boxes(page, ".close-ups .bed")] == [True] * 2


def test_on_paper_the_keys_keep_their_colours_and_no_list_is_cut(page, crowded):
    is_cut = "all => all.map(each => each.scrollHeight > each.clientHeight + 1)"
    show(page, crowded[32], LAPTOP)
    assert any(page.locator(".long").evaluate_all(is_cut)), "a screen scrolls them"
    show(page, crowded[32], A4, "print")
    assert not any(page.locator(".long").evaluate_all(is_cut)) and not page.locator("details").count()
    assert set(styles(page, ".key", "printColorAdjust")) == {"exact"}
    assert 2 <= page.pdf(format="A4").count(b"/Type /Page\n") <= 6
