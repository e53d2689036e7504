"""The page in Chromium and Firefox, on a laptop and a phone: on staged runs, and then on a real one."""

import math
import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import judged_nights
import pytest
from browser import csirig_serve
from browser_tabs import SIZES, tab_opener
from night_helpers import small_twin, until, write_campaign, write_rig
from staged_runs import StagedRun, ended_run, staged_job

from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.engine import control
from csirig.acquisition.engine.control import read_status, take_requests
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.rig_file import load_rig
from csirig.cli.web.app import make_app
from csirig.cli.web.listening import serving_page

TOKEN = "a-long-enough-token"
QUESTIONS = "#answers h2"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def open_tab(request):
    with tab_opener(request.param) as opener:
        yield opener


@pytest.fixture(params=SIZES)
def tab(request, open_tab, monkeypatch):
    monkeypatch.setattr(control, "SILENT_S", math.inf)  # nothing renews a staged status
    with open_tab(request.param) as tab:
        yield tab
        assert not tab.errors


@contextmanager
def page_server(token=None):
    with serving_page(make_app(JobQueue(), token), "127.0.0.1", 0) as address:
        yield address


def test_the_page_stays_on_its_run_and_steers_only_that(tab, tmp_path):
    with page_server() as address:
        tab.goto(address)
        tab.sees("h1", "Nothing is recording")
        first = StagedRun(tmp_path / "first", "east")
        tab.refresh()
        tab.sees("#standing", "Recording")
        second = StagedRun(tmp_path / "second", "west", state="room-changed")
        tab.refresh()
        tab.sees(f"#tab-{second.key}", "The room has changed")
        assert tab.js("location.href") == f"{address}?run={first.key}" and tab.on_first_screen("#runs a")

        tab.click("#steer", "Pause")
        tab.sees("#standing", "Pausing")
        first.show(state="paused")
        tab.sees("#standing", "Paused")
        assert (take_requests(first.folder), take_requests(second.folder)) == (["pause"], [])
        tab.wait("document.activeElement.matches('#steer:not([aria-disabled])')")
        tab.type("\n")
        assert until(lambda: take_requests(first.folder)) == ["resume"]
        first.show()
        tab.sees("#steer", "Pause")

        tab.agrees = False
        tab.click("#stop")
        until(lambda: tab.listen() and tab.questions)
        assert re.match(r"Stop .*first.* on rig east\?", tab.questions[0]) and not take_requests(first.folder)
        tab.agrees = True
        tab.click("#stop")
        tab.sees("#steps", "Keep clear until it has ended")
        assert (take_requests(first.folder), take_requests(second.folder)) == (["stop"], [])
        first.stop()
        tab.sees("#steps", "csirig run")

        tab.click(f"#tab-{second.key}")
        tab.click("#steer", "Accept the change")
        assert until(lambda: tab.listen() and take_requests(second.folder)) == ["accept-change"]
        assert re.match(r"Let .*second.* on rig west", tab.questions[-1])
        assert all(url.startswith(address) for url in tab.requests)
    tab.refresh()
    tab.sees("#notice", "may be out of date")


def test_the_first_screen_answers_the_three_questions(tab, tmp_path):
    lost = StagedRun(tmp_path / "lost", lost="its port is gone")
    latched = ended_run(tmp_path / "latched", judged_nights.latched, "failed", "west")
    job = staged_job(latched.folder, "west", state="held", safety_stop=True)
    Interlock(load_rig(job.files / "rig.toml")).latch("t1: its door input opened")
    flagged = ended_run(tmp_path / "flagged", judged_nights.flagged)
    expected = {
        lost: ("lost", "its port is gone", "repair t2"),
        latched: ("Safety stop", "emergency stop is pressed", f"csirig clear --rig {job.files / 'rig.toml'}"),
        flagged: ("Complete, with warnings", "dead antenna", "data.flags"),
    }
    with page_server() as address:
        for run, (standing, trouble, step) in expected.items():
            tab.goto(f"{address}?run={run.key}")
            assert standing in tab.text(".hero") and not tab.count("#title .good")
            assert trouble in tab.text("#troubles") and step in tab.text("#steps")
            assert tab.count(QUESTIONS) == 3 and tab.js("document.documentElement.scrollWidth") <= tab.width
            for selector in ("#controls", "#troubles", "#steps li"):
                assert tab.on_first_screen(selector), (run.folder.name, selector)


def test_the_queue_is_reordered_and_a_cancelled_job_released(tab, tmp_path):
    queue = JobQueue()
    for name in ("a", "<b>b", "c"):
        staged_job(tmp_path / name, start_s=4_102_444_800 * (name == "c"), note="<img src=x>")

    def order_is(*ids):
        shown = "[...document.querySelectorAll('#queue li:not(.ended)')].map(row => row.id).join()"
        tab.wait(f"{shown} === '{','.join(f'job-{each}' for each in ids)}'")
        assert tuple(job.id for job in queue.jobs()) == ids

    with page_server() as address:
        tab.goto(address)
        assert "from Fri 01 Jan 2100 00:00" in tab.text("#job-3") and "<img src=x>" in tab.text("#job-2")
        tab.click("#job-1-down")
        order_is(2, 1, 3)
        tab.wait("document.activeElement.matches('#job-1-down:not([aria-disabled])')")
        tab.type("\n")
        order_is(2, 3, 1)
        tab.click("#job-1-first")
        order_is(1, 2, 3)
        tab.click("#job-2-cancel")
        order_is(1, 3)
        tab.click("#job-2-hold", "Release")
        order_is(1, 2, 3)
        tab.click("#job-2-hold", "Hold")
        tab.sees("#job-2 .badge", "Held")
        asked = [question.partition("?")[0] for question in tab.questions]
        assert asked == [f"{verb} job 2, <b>b, on rig bench" for verb in ("Cancel", "Release", "Hold")]
        assert tab.js("document.documentElement.scrollWidth") <= tab.width


def test_signing_in_keeps_the_link_and_hides_the_token(tab, tmp_path):
    wanted = StagedRun(tmp_path / "wanted")
    StagedRun(tmp_path / "later")

    def sign_in(token):
        tab.click("#token")
        tab.type(f"{token}\n")

    with page_server(TOKEN) as address:
        tab.goto(link := f"{address}?run={wanted.key}")
        sign_in("wrong")
        tab.sees("form", "That is not the token")
        assert "wrong" not in tab.js("location.href")
        sign_in(f"{TOKEN} ")
        tab.sees("#runs [aria-current]", "wanted")
        assert tab.js("location.href") == link and not any(TOKEN in url for url in tab.requests)
        tab.click("#sign-out")
        sign_in(TOKEN)
        tab.sees("#standing", "Recording")

        tab.js("Object.defineProperty(document, 'hidden', {value: true}) && 0")  # no poll notices first
        tab.refresh()
        tab.delete_cookies()
        tab.click("#steer", "Pause")
        tab.sees("#notice", "refused")
        assert tab.text("#notice") == "“Pause” was refused. You are not signed in, so nothing was done."
        assert not take_requests(wanted.folder)


def test_a_queued_job_is_paused_stopped_and_carried_on_across_a_restart(open_tab, csirig, tmp_path):
    name, out, queue = "<img src=x onerror=alert(1)>", tmp_path / "out", JobQueue()
    (tmp_path / "hooks.py").write_text("import time\ndef after_move(_):\n time.sleep(0.05)")
    rig = write_rig(tmp_path / "rig.toml", small_twin(), hooks="hooks.py")
    campaign = write_campaign(tmp_path / "a.toml", name, side_mm=200, step_mm=1)
    csirig("queue", "add", campaign, "--rig", rig, "--out", out)

    def recorded():
        return int(tab.text("#recorded").replace(",", ""))

    with open_tab("phone") as tab:
        with csirig_serve() as (address, _):
            tab.goto(address)
            tab.text("#recorded")
            until(recorded)
            tab.click("#steer", "Pause")
            tab.sees("#standing", "Paused")
            tab.sees("#job-1 .badge", "Paused")
            assert "should finish" not in tab.text("#job-1") and recorded() == read_status(out).recorded
            assert tab.text("h1") == name and tab.count(".carriage") == tab.count("#csi img") == 2
            paused_at = recorded()
            tab.click("#steer", "Resume")
            until(lambda: recorded() > paused_at)
            tab.click("#stop")
            tab.sees("#steps", "csirig queue release 1")
            stopped = read_status(out)
        with csirig_serve(urlsplit(address).port) as (_, server):
            tab.goto(address)
            assert queue.get(1).state == "held" and read_status(out) == stopped
            tab.click("#steer", "Carry on")
            tab.sees("#standing", "Recording")
        assert server.returncode == 0 and queue.get(1).state == "waiting" and not tab.errors
        assert [name in question for question in tab.questions] == [True, True]
