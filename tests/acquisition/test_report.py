import re

import numpy as np
import pytest
from night_helpers import listening_inbox, until
from store_data import START_NS, make_samples, make_setup, write_dataset

from csirig.acquisition.engine.control import Outcome
from csirig.acquisition.monitoring import unattended_run
from csirig.acquisition.monitoring.charts import Timeline
from csirig.acquisition.monitoring.overview import Overview, Visits
from csirig.acquisition.monitoring.report import write_report
from csirig.acquisition.monitoring.unattended_run import unattended
from csirig.common.errors import DeviceError, InputError
from csirig.labelling.records import NOMINAL_ANTENNAS, State, TableSetup
from csirig.labelling.store.writer import Store

MARKUP = "<script>alert('{{7*7}}')</script>"


@pytest.fixture
def night(tmp_path):
    """Of 20 points on each of two tables, 12 are confirmed and 2 provisional; one was taken twice."""
    square = ((0, 0), (50, 0), (50, 50), (0, 50))
    tables = (TableSetup(MARKUP, 0, 20, square), TableSetup("t2", 1, 20, square))
    setup = make_setup(name=MARKUP, tables=2, scene={MARKUP: [MARKUP]})
    setup = type(setup)(**vars(setup) | {"tables": tables})
    with Store.open(tmp_path / "night", setup) as store:
        targets_mm = make_samples(setup, range(20)).labels["commanded_mm"].reshape(20, 2, 2)
        store.put_arrays("plan", {"targets_mm": targets_mm, "wanted": np.ones((20, 2), bool)})
        store.append(make_samples(setup, 3, take=1), State.REJECTED, MARKUP)
        samples = make_samples(setup, range(12))
        store.add_predictions(
            store.append(samples, State.CONFIRMED), samples.labels["position_mm"][:, :2] + np.array([3, 4])
        )
        store.append(make_samples(setup, [12, 13]))
        store.add_reference(START_NS, 0, 0, 0, np.array([0.03, 0.04]), 0.01, 1, "in place")
        store.add_reference(START_NS + 10**9, 0, 1, 0, np.array([2, 0]), 0.01, 1, "shifted")
        store.log("slip", MARKUP, 1)
        store.set_fact("time_spent_s", {"recording": 7200, "homing": 120})
    return tmp_path / "night"


def test_the_figures_are_the_stores(night):
    overview = Overview(night)
    counts = [row.counts for row in overview.judgement.tables]
    assert [(row.recorded, row.unconfirmed, row.missing, row.retaken) for row in counts] == [
        (12, 2, 8, 1)
    ] * 2
    assert (overview.error_mm, overview.predicted) == (pytest.approx(5), 24)
    assert overview.visits == Visits(in_place=1, cannot_tell=0, moved=1)
    table = overview.room.tables[0].area
    assert table.planned == "M0 0H10v1H0zM0 1H10v1H0z"
    assert [path for _, path in table.layers] == ["M0 0H10v1H0zM0 1H4v1H0z"]


def test_the_report_stands_alone_and_keeps_text_as_text(night, csirig):
    html = (night / csirig("report", night).stdout.strip()).read_text("utf-8")
    for expected in (
        "Incomplete:</b> 24 of 40 samples; 16 missing, of which 4 unconfirmed",
        "Simulated",
        "5.0 mm",
        "2 h 00 min",
        "1 slip",
    ):
        assert expected in html
    assert "<script" not in html and "&lt;script&gt;alert(&#39;{{7*7}}" in html
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="(.*?)"', html))
    assert "url(" not in html


def test_empty_and_whole_datasets_have_reports(tmp_path):
    Store.open(tmp_path / "empty", make_setup(kind="nomadic", step_mm=None)).close()
    assert "0.0% of 40" in write_report(tmp_path / "empty").read_text("utf-8")
    assert "Complete" in write_report(write_dataset(tmp_path / "whole")).read_text("utf-8")


def test_antennas_whose_places_an_import_made_up_are_not_drawn(tmp_path, night):
    Store.open(tmp_path / "import", make_setup(scene={"assumed": [NOMINAL_ANTENNAS]})).close()
    imported, measured = (write_report(folder).read_text("utf-8") for folder in (tmp_path / "import", night))
    for mark in ('class="antenna"', "▼ antenna"):
        assert mark in measured and mark not in imported
    assert "<dt>Assumed</dt>" in imported


def test_the_day_between_two_nights_takes_no_room_in_a_chart():
    night_ns = np.arange(0, 8 * 3600, 10) * 10**9 + START_NS
    timeline = Timeline(np.concatenate([night_ns, night_ns + 86400 * 10**9]))
    assert timeline.share(night_ns[[0, -1]]) == pytest.approx([0, 0.5], abs=0.01)


@pytest.fixture
def inbox(monkeypatch):
    with listening_inbox() as inbox:
        monkeypatch.setenv("CSIRIG_ALERTS", inbox.url)
        monkeypatch.setenv("CSIRIG_HEARTBEAT", inbox.heartbeat_url)
        monkeypatch.setattr(unattended_run, "LOOK_S", 0.02)
        yield inbox


def test_a_plain_run_gets_alerts_a_heartbeat_and_a_report(tmp_path, inbox):
    with Store.open(tmp_path, make_setup()) as store:
        store.log("paused", "of an earlier run")
    with unattended(tmp_path, "lab") as run, Store.open_existing(tmp_path) as store:
        store.log("room-changed", "the room has changed")
        assert until(lambda: inbox.bodies("needs attention")) == ["lab: the room has changed"]
        until(lambda: inbox.beats)
        run.outcome = Outcome("incomplete", "no table is left")
    assert inbox.bodies("failed") == [
        "lab: no table is left\nIncomplete: 0 of 40 samples; 40 missing."
    ] and not inbox.bodies("paused")
    assert inbox.SECRET not in run.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("error", "bodies"), [(DeviceError("no station"), ["lab: no station"]), (InputError("typo"), [])]
)
def test_a_failure_is_told_and_raised(tmp_path, inbox, error, bodies):
    with pytest.raises(type(error)), unattended(tmp_path / "out", "lab"):
        raise error
    assert inbox.bodies("failed") == bodies and not (tmp_path / "out").exists()


def test_a_failing_alert_stops_no_run(tmp_path, inbox):
    inbox.refusals = 99
    with unattended(tmp_path, "lab") as run:
        run.outcome = Outcome("complete", "all recorded")
    assert inbox.refusals < 99 and not inbox.alerts
