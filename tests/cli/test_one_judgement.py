"""`info`, `verify`, the report, the page and the data card say the same of every kind of night."""

import html
import json
import re

import judged_nights as nights
import pytest
from fastapi.testclient import TestClient
from judged_nights import REASON, write_night
from typer.testing import CliRunner

from csirig.acquisition.live_page import LiveViews, run_key
from csirig.acquisition.monitoring.report import report_html, write_report
from csirig.acquisition.queue.jobs import JobQueue
from csirig.cli.datasets import app
from csirig.cli.web.app import make_app
from csirig.common.errors import InputError
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.store.writer import Store

# By night: its title, its COUNTS, and words that it must show.
EXPECTED = {
    "clean": ("Complete", (40, 0, 0, 0, 0, 0), "every check passed"),
    "flagged": ("Complete, with warnings", (40, 0, 0, 0, 0, 0), "dead antenna in 24"),
    "coarse": ("Complete, with warnings", (40, 0, 0, 0, 0, 0), "too coarse to audit"),
    "suspect": ("Suspect", (40, 0, 0, 0, 0, 0), "the audit doubts 3 labels"),
    "unaudited": ("Not audited", (40, 0, 0, 0, 0, 0), "the final audit has not run"),
    "rejected": ("Incomplete", (33, 7, 0, 0, 7, 0), "33 of 40 samples"),
    "gapped": ("Complete, with warnings", (36, 0, 0, 4, 4, 0), "4 gaps"),
    "killed": ("Incomplete", (24, 16, 4, 0, 0, 0), "killed"),
    "resumed": ("Complete", (40, 0, 0, 0, 4, 4), "every check passed"),
    "lost": ("Incomplete", (25, 15, 0, 0, 0, 0), "table t2 is lost"),
    "latched": ("Incomplete", (10, 30, 0, 0, 0, 0), "safety stop"),
    "mirrored": ("Incomplete", (10, 30, 0, 0, 0, 0), "safety stop"),
}
COUNTS = ("recorded", "missing", "unconfirmed", "gaps", "rejected", "retaken")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def plain(text):
    """The words of a text, whatever marks or wraps them."""
    return " ".join(re.sub(r"[`\\]", "", html.unescape(text)).split())


def visible(page):
    page = re.sub(r"<style>.*?</style>|</?code>", "", page, flags=re.DOTALL)
    return plain(re.sub(r"<[^>]+>", " ", page))


def shown_counts(text):
    """From the figures of the first screen."""

    def number(pattern):
        return int(found[1]) if (found := re.search(pattern, text)) else 0

    patterns = (r"Recorded (\d+)", r"Missing (\d+)", r"Missing \d+ (\d+) not yet", r"Gaps (\d+)")
    return tuple(map(number, (*patterns, r"Rejected (\d+)", r"Rejected \d+ (\d+) retaken")))


def page_of(folder, monkeypatch):
    monkeypatch.setattr(LiveViews, "folders", lambda *_: {run_key(folder): folder})
    return TestClient(make_app(JobQueue(), None), "http://localhost:8610").get("/").text


@pytest.mark.parametrize("name", EXPECTED)
def test_every_view_prints_the_one_judgement(tmp_path, monkeypatch, name):
    title, counts, words = EXPECTED[name]
    folder = write_night(tmp_path / "night", getattr(nights, name.replace("mirrored", "latched")))
    if name == "mirrored":
        folder = nights.mirror_of(folder, tmp_path / "mirror")
    summary = json.loads(command("info", folder, "--json").output)
    judgement = summary["judgement"]
    assert (judgement["title"], tuple(judgement["counts"][key] for key in COUNTS)) == (title, counts)
    assert tuple(summary[key] for key in ("samples", "missing", "provisional", *COUNTS[3:])) == counts
    assert summary["complete"] == title.startswith("Complete")

    verified = command("verify", folder, "--complete")
    assert verified.exit_code == (not summary["complete"]) and command("verify", folder).exit_code == 0
    screens = [visible(report_html(folder)), visible(page_of(folder, monkeypatch))]
    assert [shown_counts(screen) for screen in screens] == [counts] * 2
    for text in (*screens, plain(command("info", folder).output), plain(verified.output)):
        for sentence in (judgement["line"], *judgement["problems"], *judgement["next_steps"]):
            assert plain(sentence) in text
    export_datasets([folder], tmp_path / "export")
    card = plain((tmp_path / "export" / "README.md").read_text(encoding="utf-8"))
    assert plain(judgement["line"]) in card
    for text in (card, screens[0], plain(command("info", folder).output)):
        assert words in text
        assert all(plain(row.partition(". ")[2] or row) in text for row in judgement["rows"].values())


def test_a_report_follows_what_changes_its_dataset(tmp_path):
    folder = write_night(tmp_path / "night", nights.clean)
    report = write_report(folder)
    command("reject", folder, "--id", "0-5", "--reason", REASON, "--dry-run")
    assert "Complete: 40 samples" in visible(report.read_text(encoding="utf-8"))
    command("reject", folder, "--id", "0-5", "--reason", REASON)
    command("reject", folder, "--id", "6", "--reason", REASON.replace("47", "48"))
    command("mirror", folder, tmp_path / "mirror")
    for path in (report, tmp_path / "mirror" / report.name):
        page = path.read_text(encoding="utf-8")
        assert "Incomplete: 33 of 40" in visible(page) and "Complete:" not in visible(page)
        assert f"{REASON} 6 {REASON.replace('47', '48')} 1" in visible(page)
        assert 'class="rejected bad"' in page and 'class="rejected calm"' not in page


def test_a_killed_run_is_a_fault_and_its_time_counts(tmp_path, monkeypatch):
    now_ns = iter(range(nights.START_NS - 600 * 10**9, 2**62, 10**9))
    with Store.open(tmp_path, nights.SETUP) as store, monkeypatch.context() as patch:
        patch.setattr("csirig.common.clock.time_ns", lambda: next(now_ns))
        nights.killed(store)  # its last confirmed sample is 611 s after its start
    with Store.open(tmp_path, nights.SETUP) as store:
        nights.begin(store)
        store.log("ended", "stopped on request", state="stopped")
    text = visible(report_html(tmp_path))
    assert "1 \N{MULTIPLICATION SIGN} killed run" in text and "Killed runs 10 min" in text


def test_a_lost_table_is_marked_in_its_row(tmp_path):
    assert "t1 20 0 0 t2 lost 5 15 0" in visible(report_html(write_night(tmp_path, nights.lost)))


def test_a_check_that_could_not_tell_is_not_shown_as_in_place(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.clean)) as store:
        for sigma_mm, verdict in ((float("inf"), "in place"), (4, "cannot tell"), (0.1, "in place")):
            store.add_reference(nights.START_NS, 0, 0, 0, [0, 0], sigma_mm, 1, verdict)
    assert "1 in place, 0 found a slip or a change, 2 could not tell" in visible(report_html(tmp_path))


def test_a_report_needs_its_folder(tmp_path):
    with pytest.raises(InputError, match="there is no folder"):
        write_report(write_night(tmp_path, nights.clean), tmp_path / "absent" / "report.html")
