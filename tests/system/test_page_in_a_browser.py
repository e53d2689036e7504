"""The page in Chromium, with a real server and a queued job."""

import time

import pytest
from browser import CHROMIUM, chromium, csirig_serve
from night_helpers import small_twin, until, write_campaign, write_rig

from csirig.acquisition.engine.control import read_status
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.queue.submit import Order, submit


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_a_phone_watches_a_campaign_pauses_it_and_resumes_it(tmp_path):
    name, out, queue = "<img src=x onerror=alert(1)>", tmp_path / "out", JobQueue()
    (tmp_path / "hooks.py").write_text("import time\ndef after_move(_):\n time.sleep(0.005)")
    rig = write_rig(tmp_path / "rig.toml", small_twin(), hooks="hooks.py")
    campaign = write_campaign(tmp_path / "a.toml", name, side_mm=200, step_mm=1)
    submit(queue, Order(campaign, rig, out, note="<b>note</b>"))
    with csirig_serve() as (address, server), chromium() as browser:
        page, errors, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
        page.set_default_timeout(150_000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)

        def shown():
            return int(page.inner_text("#recorded").replace(",", ""))

        until(lambda: shown() > 0)
        page.get_by_role("button", name="Pause").click()
        page.wait_for_selector("#standing:text-is('Paused')")
        paused_at = shown()
        time.sleep(1)
        assert read_status(out).recorded == paused_at
        assert page.inner_text("h1") == name and "<b>note</b>" in page.inner_text("#queue")
        assert page.locator(".carriage").count() == page.locator("#csi img").count() == 2
        assert page.locator(".cells").count() >= 2
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("button", name="Resume").click()
        until(lambda: shown() > paused_at)
        assert not errors and all(url.startswith(address) for url in requests)
    assert server.returncode == 0 and not read_status(out).alive
    assert queue.get(1).state == "waiting"
