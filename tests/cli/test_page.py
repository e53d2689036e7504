import html
import os
import re
import shutil

import judged_nights
import pytest
from fastapi.testclient import TestClient
from night_helpers import small_twin, write_rig
from staged_runs import StagedRun, ended_run, staged_job
from store_data import write_dataset
from typer.testing import CliRunner

from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.engine.control import (
    RunStatus,
    TableStatus,
    announce_run,
    publish_status,
    run_key,
    take_requests,
)
from csirig.acquisition.monitoring.unattended_run import unattended
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.rig_file import load_rig
from csirig.cli import bringup
from csirig.cli.web.access import token_file, token_for
from csirig.cli.web.app import make_app
from csirig.common.errors import DeviceError, InputError, SafetyStopError
from csirig.labelling.store.writer import Store

COMMAND = {"X-Csirig": "1"}
TOKEN = "a-long-enough-token"


def client(token=None):
    return TestClient(make_app(JobQueue(), token), "http://localhost:8610")


@pytest.fixture
def plain_run(tmp_path):
    """As a `csirig run` in this process would show itself."""
    announce_run(write_dataset(tmp_path))
    tables = [TableStatus(name=name, planned=20, recorded=7, position_mm=(5, 5)) for name in ("t1", "t2")]
    radio = {"antenna_level_db": [0, 1, -40], "csi_db": [[[0, 5]] * 3] * 2}
    publish_status(tmp_path, RunStatus(name="bench", rig="rig", state="room-changed", tables=tables, **radio))
    return tmp_path


def test_a_plain_run_is_shown_and_its_changed_room_accepted(plain_run):
    page, address = client(), f"/api/runs/{run_key(plain_run)}/accept-change"
    shown = page.get("/").text
    assert all(text in shown for text in ("The room has changed", address, "35.0% of 40", "weak: 2"))
    assert page.post(address, headers=COMMAND).status_code == 200
    assert take_requests(plain_run) == ["accept-change"]
    assert page.post("/api/runs/unknown/stop", headers=COMMAND).status_code == 409
    assert "Can I trust this data?" in page.get(f"/report/{run_key(plain_run)}").text


def panels(run=""):
    """As text, from a server that has just started."""
    drawn = client().get("/api/panels", params={"run": run}).json()["panels"]
    return {
        name: " ".join(html.unescape(re.sub("<[^>]+>", " ", text)).split()) for name, text in drawn.items()
    }


def test_every_run_is_listed_with_its_state_by_a_server_that_never_saw_it(tmp_path):
    ended_run(tmp_path / "whole", judged_nights.clean)
    ended_run(tmp_path / "pressed", judged_nights.latched, "failed")
    StagedRun(tmp_path / "live", state="paused")
    shutil.rmtree(ended_run(tmp_path / "deleted", judged_nights.clean).folder)
    (ended_run(tmp_path / "broken", judged_nights.clean).folder / "metadata.sqlite").write_bytes(b"x" * 999)
    with pytest.raises(DeviceError), unattended(tmp_path / "refused", "refused"):
        raise DeviceError("the station does not answer")
    shown = panels("all")
    tabs = "live Paused refused Did not start broken Cannot be read pressed Safety stop whole Complete"
    assert shown["runs"] == tabs and "deleted Gone" in shown["list"]
    assert "station does not answer" in panels(run_key(tmp_path / "refused"))["about"]
    assert "restore it" in panels(run_key(tmp_path / "broken"))["about"]


def test_a_run_that_a_safety_stop_refused_asks_for_clear_until_then(tmp_path):
    rig = load_rig(write_rig(tmp_path / "rig.toml", small_twin()))
    Interlock(rig).latch("the door opened")
    with pytest.raises(SafetyStopError), unattended(tmp_path / "a", "a"):
        Interlock(rig).refuse_if_latched()
    assert f"csirig clear --rig {rig.path}" in panels()["about"]
    assert CliRunner().invoke(bringup.app, ["clear", "--rig", str(rig.path)]).exit_code == 0
    assert "has been cleared" in panels()["about"]


def test_an_open_job_keeps_its_tab_and_one_finished_by_hand_has_no_button(tmp_path, monkeypatch):
    monkeypatch.setattr("csirig.acquisition.live_page.views.TABS", 1)
    for name, state in (("old", "held"), ("older", "held"), ("by hand", "cancelled")):
        (run := ended_run(tmp_path / name, judged_nights.clean)).show(state="ended", ending="complete")
        staged_job(run.folder, state=state)
    assert panels("all")["runs"] == "older Complete old Complete"
    assert panels(run.key)["controls"] == "Report"


def test_a_run_can_be_stopped_when_its_dataset_or_the_queue_cannot_be_read(tmp_path):
    run, page = StagedRun(tmp_path / "a"), client()
    (run.folder / "metadata.sqlite").write_bytes(b"x" * 999)
    assert (stop := f"/api/runs/{run.key}/stop") in page.get("/").text
    JobQueue().path.write_bytes(b"x" * 999)
    assert page.post(stop, headers=COMMAND).status_code == 200 and take_requests(run.folder) == ["stop"]


def test_a_link_never_shows_another_run(tmp_path):
    first, second = (ended_run(tmp_path / name / "night", judged_nights.clean) for name in "ab")
    assert client().get("/").url.params["run"] == second.key
    assert panels(first.key)["runs"] == "b/night Complete a/night Complete"
    assert str(first.folder) in panels(first.key)["folder"]
    assert client().post(f"/api/runs/{first.key}/forget", headers=COMMAND).status_code == 409
    shutil.rmtree(first.folder)
    assert "moved or deleted" in panels(first.key)["about"]
    assert client().post(f"/api/runs/{first.key}/forget", headers=COMMAND).status_code == 200
    assert "No such run" in panels(first.key)["about"] and "controls" not in panels(first.key)


def test_a_long_list_fills_over_several_requests_and_follows_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("csirig.acquisition.live_page.views.READ_BYTES", 1)
    runs, page = [ended_run(tmp_path / name, judged_nights.clean) for name in "ab"], client()

    def unread():
        return page.get("/api/panels?run=all").json()["panels"]["list"].count("Being read")

    assert [unread(), unread()] == [1, 0]
    with Store.open_existing(runs[0].folder) as store:
        store.reject([1], "a cable")
    assert "39 of 40 samples" in page.get("/api/panels?run=all").json()["panels"]["list"]


@pytest.mark.parametrize(
    ("fields", "words", "button"),
    [
        ({"state": "held"}, "press Carry on, or run: csirig queue release 1", "Carry on"),
        ({"state": "cancelled"}, "Job 1 is cancelled", "Carry on"),
        ({"state": "failed", "message": "no disk"}, "Job 1 has failed: no disk.", "Carry on"),
        ({"state": "held", "safety_stop": True}, "has been cleared", "Carry on"),
        ({"state": "running"}, "Keep clear of the tables", "Stop"),
        ({"state": "waiting"}, "carries on by itself: should finish", ""),
    ],
)
def test_a_queued_dataset_is_finished_by_its_job_and_not_by_hand(tmp_path, fields, words, button):
    (run := StagedRun(tmp_path / "a")).stop()
    staged_job(run.folder, **fields)
    shown = panels(run.key)
    assert words in shown["answers"] and "csirig run" not in shown["answers"]
    assert shown["controls"] == f"{button} Report".strip()


def test_a_walk_through_names_its_scenario(tmp_path):
    StagedRun(tmp_path / "walk", night=judged_nights.gapped, scenario="along the wall (2 of 7)")
    shown = panels()
    assert "along the wall (2 of 7)" in shown["title"] and "coarse" not in " ".join(shown.values())


def test_the_slow_panels_are_sent_once(plain_run, monkeypatch):
    monkeypatch.setattr("csirig.acquisition.live_page.views.SHARE_OF_A_CORE", 1e-9)
    page = client()
    first = page.get("/api/panels").json()
    second = page.get("/api/panels", params={"drawn": first["drawn"]}).json()
    assert set(first["panels"]) - set(second["panels"]) == {"room", "close_ups", "checks", "errors", "drift"}


@pytest.mark.parametrize(
    "headers",
    [
        {},
        COMMAND | {"Origin": "http://other.example"},
        COMMAND | {"Origin": "http://localhost:9999"},
        COMMAND | {"Origin": "null"},
        COMMAND | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        COMMAND | {"Host": "rebound.example:8610", "Origin": "http://rebound.example:8610"},
    ],
)
def test_other_sites_can_move_nothing(plain_run, headers):
    assert client().post(f"/api/runs/{run_key(plain_run)}/resume", headers=headers).status_code == 403
    assert take_requests(plain_run) == []


def test_other_sites_can_link_to_the_page_but_not_read_or_frame_it():
    page = client()
    linked = page.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert "Nothing is recording" in linked.text
    assert "frame-ancestors 'none'" in linked.headers["Content-Security-Policy"]
    assert (
        page.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}).status_code == 403
    )
    assert page.get("/", headers={"Host": "rebound.example"}).status_code == 403


def test_off_loopback_there_is_always_a_token(monkeypatch):
    monkeypatch.delenv("CSIRIG_TOKEN", raising=False)
    assert token_for("127.0.0.1") is None
    assert token_for("0.0.0.0") == token_for("") == token_file().read_text()
    assert os.name == "nt" or token_file().stat().st_mode & 0o077 == 0
    monkeypatch.setenv("CSIRIG_TOKEN", "short")
    with pytest.raises(InputError, match="at least 16"):
        token_for("0.0.0.0")


def test_the_token_opens_the_page_and_leaves_the_address(plain_run):
    page, pause = client(TOKEN), f"/api/runs/{run_key(plain_run)}/pause"
    for address in ("/", "/api/panels", f"/report/{run_key(plain_run)}", "/?token=wröng"):
        assert page.get(address).status_code == 401
    assert page.post(pause, headers=COMMAND).status_code == 401
    assert page.get("/", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    opened = page.get("/", params={"token": TOKEN})
    assert "bench" in opened.text and TOKEN not in str(opened.url) + opened.text
    assert page.post(pause, headers=COMMAND | {"Origin": "http://other.example"}).status_code == 403
    assert page.post(pause, headers=COMMAND).status_code == 200


def test_a_link_with_a_token_keeps_its_run_and_drops_the_token(plain_run):
    page, run = client(TOKEN), run_key(plain_run)
    refused = page.get("/", params={"run": run, "token": "nearly-the-token"})
    assert "That is not the token" in refused.text and "nearly" not in str(refused.url)
    assert page.get("/", params={"run": run, "token": f" {TOKEN} "}).url.query.decode() == f"run={run}"
    assert page.post("/api/sign-out", headers=COMMAND).status_code == 200
    assert page.get("/").status_code == 401
