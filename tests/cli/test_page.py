import os

import pytest
from fastapi.testclient import TestClient
from store_data import write_dataset

from csirig.acquisition.engine.control import (
    RunStatus,
    TableStatus,
    announce_run,
    publish_status,
    take_requests,
)
from csirig.acquisition.live_page import run_key
from csirig.acquisition.queue.jobs import JobQueue
from csirig.cli.web.access import token_file, token_for
from csirig.cli.web.app import make_app
from csirig.common.errors import InputError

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
    html = page.get("/").text
    assert all(text in html for text in ("The room has changed", address, "35.0% of 40", "weak: 2"))
    assert page.post(address, headers=COMMAND).status_code == 200
    assert take_requests(plain_run) == ["accept-change"]
    assert page.post("/api/runs/unknown/stop", headers=COMMAND).status_code == 409
    assert "Where the time went" in page.get(f"/report/{run_key(plain_run)}").text


def test_the_slow_panels_are_sent_once(plain_run, monkeypatch):
    monkeypatch.setattr("csirig.acquisition.live_page.SHARE_OF_A_CORE", 1e-9)
    page = client()
    first = page.get("/api/panels").json()
    second = page.get("/api/panels", params={"drawn": first["drawn"]}).json()
    assert set(first["panels"]) - set(second["panels"]) == {"room", "checks", "errors", "drift"}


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
