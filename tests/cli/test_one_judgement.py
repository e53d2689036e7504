"""`info`, `verify`, the report, the page and the data card say the same of every kind of night."""

import json
import re

import judged_nights as nights
import pytest
from fastapi.testclient import TestClient
from judged_nights import plain, visible, write_night
from typer.testing import CliRunner

from csirig.acquisition.engine.control import remember_run
from csirig.acquisition.monitoring.report import report_html
from csirig.acquisition.queue.jobs import JobQueue
from csirig.cli.datasets import app
from csirig.cli.web.app import make_app
from csirig.labelling.exchange.export import export_datasets

# By night: its title, its COUNTS, and words that it must show.
EXPECTED = {
    "clean": ("Complete", (40, 0, 0, 0, 0, 0), "every check passed"),
    "flagged": ("Complete, with warnings", (40, 0, 0, 0, 0, 0), "dead antenna in 24 samples (antenna 2)"),
    "coarse": ("Complete, with warnings", (40, 0, 0, 0, 0, 0), "too coarse to audit"),
    "suspect": ("Suspect", (40, 0, 0, 0, 0, 0), "the audit doubts 3 labels"),
    "unaudited": ("Not audited", (40, 0, 0, 0, 0, 0), "the final audit has not run"),
    "rejected": ("Incomplete", (33, 7, 0, 0, 7, 0), "33 of 40 samples"),
    "gapped": ("Complete, with warnings", (36, 0, 0, 4, 4, 0), "4 gaps"),
    "killed": ("Incomplete", (24, 16, 4, 0, 0, 0), "killed"),
    "resumed": ("Complete", (40, 0, 0, 0, 4, 4), "1 killed run"),
    "lost": ("Incomplete", (25, 15, 0, 0, 0, 0), "table t2 is lost"),
    "latched": ("Incomplete", (10, 30, 0, 0, 0, 0), "safety stop"),
    "mirrored": ("Incomplete", (10, 30, 0, 0, 0, 0), "safety stop"),
}
COUNTS = ("recorded", "missing", "unconfirmed", "gaps", "rejected", "retaken")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def shown_counts(text):
    """From the figures of the first screen."""

    def number(pattern):
        return int(found[1]) if (found := re.search(pattern, text)) else 0

    patterns = (r"Recorded (\d+)", r"Missing (\d+)", r"Missing \d+ (\d+) unconfirmed", r"Gaps (\d+)")
    return tuple(map(number, (*patterns, r"Rejected (\d+)", r"Rejected \d+ (\d+) retaken")))


def stated_counts(text):
    """From the row that every view has."""
    pattern = r"planned: (\d+) recorded, (\d+) missing(?: \((\d+) unconfirmed\))?(?:, (\d+) gaps)?; "
    return tuple(map(int, re.search(pattern + r"(\d+) rejected(?: \((\d+) retaken\))?", text).groups(0)))


def page_of(folder):
    remember_run(folder)
    return TestClient(make_app(JobQueue(), None), "http://localhost:8610").get("/").text


@pytest.mark.parametrize("name", EXPECTED)
def test_every_view_prints_the_one_judgement(tmp_path, name):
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
    screens = [visible(report_html(folder)), visible(page_of(folder))]
    assert [shown_counts(screen) for screen in screens] == [counts] * 2
    for text in (*screens, plain(command("info", folder).output), plain(verified.output)):
        for sentence in (judgement["line"], *judgement["problems"], *judgement["next_steps"]):
            assert plain(sentence) in text
    export_datasets([folder], tmp_path / "export")
    card = plain((tmp_path / "export" / "README.md").read_text(encoding="utf-8"))
    assert plain(judgement["line"]) in card
    for text in (card, *screens, plain(command("info", folder).output)):
        assert words in text and stated_counts(text) == counts
        assert all(plain(row.partition(". ")[2] or row) in text for row in judgement["rows"].values())
