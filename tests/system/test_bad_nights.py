"""What the installed command tells a person who is away: by alert, and on the page afterwards."""

import html
import json
import re
import shlex
import subprocess
import sys

import pytest
import requests
from browser import csirig_serve
from fastapi.testclient import TestClient
from night_helpers import listening_inbox, small_twin, until, write_campaign, write_rig

from csirig.acquisition.engine.control import read_status, run_key
from csirig.acquisition.queue.jobs import JobQueue
from csirig.cli.web.app import make_app

PATIENCE_S = 600  # for a whole job, on a very busy computer

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def inbox(monkeypatch):
    with listening_inbox() as inbox:
        monkeypatch.setenv("CSIRIG_ALERTS", inbox.url)
        yield inbox


def night(folder, name, *faults, side_mm=30):
    """The arguments of a run on a rig of its own."""
    campaign = write_campaign(folder / f"{name}.toml", side_mm=side_mm)
    campaign.write_text(f"{campaign.read_text()}recovery_s = 1\n")
    rig = write_rig(folder / f"{name}-rig.toml", small_twin(faults=faults), name=f"{name} rig")
    return campaign, "--rig", rig, "--out", folder / name


def fault(kind):
    return {"kind": kind, "table": "t2", "at_capture": 150}


def shown(address, run, panel):
    with requests.Session() as session:
        session.trust_env = False
        panels = session.get(f"{address}api/panels", params={"run": run}, timeout=150).json()["panels"]
    return html.unescape(re.sub(r"<[^>]+>", "", re.sub("</?code[^>]*>", "`", panels[panel])))


def command_in(text, verb):
    return shlex.split(re.search(rf"`csirig ({verb} [^`]+)`", text)[1])


def test_plain_runs_send_alerts_and_are_listed_by_a_server_that_never_saw_them(csirig, inbox, tmp_path):
    empty_page = TestClient(make_app(JobQueue(), None), "http://localhost").get("/").text
    example = re.search("<code[^>]*>csirig (run .*?)</code>", empty_page)[1].split()
    csirig("run", *night(tmp_path, "pressed", fault("estop"), side_mm=60), status=1)
    (alert,) = inbox.bodies("safety stop")
    csirig("run", *night(tmp_path, "lost", fault("dead"), side_mm=60), status=1)
    assert "table t2 is given up" in inbox.bodies("needs attention")[0]
    assert "table t2 is lost" in inbox.bodies("failed")[0]
    command = [sys.executable, "-m", "csirig.cli", "run", *night(tmp_path, "killed", side_mm=200)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
        until(lambda: (status := read_status(tmp_path / "killed")) and status.recorded)
        killed.kill()
    with csirig_serve() as (address, _):
        until(lambda: inbox.bodies("failed")[-1].startswith("killed: the run was killed\nIncomplete"))
        assert "was killed" in (tmp_path / "killed/report.html").read_text("utf-8")
        assert csirig(*example, cwd=tmp_path).stdout.splitlines()[-1] in inbox.bodies("complete")[0]
        listed = " ".join(shown(address, "all", "list").split())
        assert re.search("first-tryComplete.*killedInterrupted.*lostIncomplete.*pressedSafety stop", listed)
        advice = shown(address, run_key(tmp_path / "pressed"), "answers")
        assert command_in(advice, "clear") == command_in(alert, "clear")
        assert "Cleared: table t2" in csirig(*command_in(advice, "clear")).stdout
        for text in (
            shown(address, run_key(tmp_path / "pressed"), "answers"),
            (tmp_path / "pressed/report.html").read_text("utf-8"),
        ):
            assert "csirig clear" not in text and "is active" not in text


def test_a_queued_job_meets_a_safety_stop_and_another_completes(csirig, inbox, tmp_path):
    csirig("queue", "add", *night(tmp_path, "pressed", fault("estop"), side_mm=60))
    with csirig_serve() as (address, _):
        (alert,) = until(lambda: inbox.bodies("safety stop"), PATIENCE_S)
        assert "`csirig queue release 1`" in alert
        advice = shown(address, run_key(tmp_path / "pressed"), "answers")
        assert command_in(advice, "clear") == command_in(alert, "clear")
        (job,) = json.loads(csirig("queue", "list", "--json").stdout)
        assert (job["standing"], job["forecast"]) == ("safety stop", None)
        assert "csirig queue release 1" in csirig("clear", "--rig", "pressed rig").stdout
        assert "has been cleared" in shown(address, run_key(tmp_path / "pressed"), "answers")
        csirig("queue", "cancel", 1)
        csirig(*command_in(shown(address, "all", "queue"), "queue add"), cwd=tmp_path)
        assert until(lambda: inbox.bodies("complete"), PATIENCE_S)[0].startswith("small-grid: Complete")
