import logging
import os

import pytest
from night_helpers import listening_inbox, until

from csirig.acquisition.monitoring import alerts as module
from csirig.acquisition.monitoring.alerts import Alerts, Channels, channels_file, load_channels, save_channels
from csirig.common.errors import InputError


@pytest.fixture
def inbox():
    with listening_inbox() as inbox:
        yield inbox


def test_alerts_arrive_as_text(inbox):
    with Alerts(Channels(urls=[inbox.url, f"{inbox.url}?format=html"])) as alerts:
        alerts.send("failed", "<b>lab</b>@everyone")
    assert sorted(inbox.bodies("failed")) == [
        "&lt;b&gt;lab&lt;/b&gt;@\u200beveryone",
        "<b>lab</b>@\u200beveryone",
    ]
    assert inbox.alerts[0]["type"] == "failure"


def test_a_flood_is_held_back_but_hides_no_other_kind(inbox):
    now_s = [0]
    with Alerts(Channels(urls=[inbox.url]), lambda: now_s[0]) as alerts:
        for number in range(100):
            alerts.send("warning", f"fault {number // 2}")
        alerts.send("failed", "the end")
        now_s[0] = 3601
        alerts.send("warning", "fault 0")
    assert [body.splitlines()[0] for body in inbox.bodies("needs attention")] == [
        f"fault {n}" for n in (0, 1, 2, 3, 0)
    ]
    assert inbox.bodies("failed") == ["the end\n(93 more held back since the last alert)"]


def test_a_refused_alert_is_sent_again(inbox, monkeypatch):
    monkeypatch.setattr(module, "RETRY_AFTER_S", (0, 0))
    inbox.refusals = 2
    with Alerts(Channels(urls=[inbox.url])) as alerts:
        alerts.send("complete", "done")
        assert until(lambda: inbox.bodies("complete")) == ["done"]


def test_the_heart_beats_once_a_minute(inbox):
    now_s = [0]
    with Alerts(Channels(heartbeat_url=inbox.heartbeat_url), lambda: now_s[0]) as alerts:
        for now_s[0] in range(150):
            alerts.beat()
        assert until(lambda: len(inbox.beats) >= 3 and inbox.beats) == [f"/{inbox.SECRET}"] * 3


def test_failures_are_logged_without_their_secrets(inbox, caplog):
    caplog.set_level(logging.DEBUG)
    inbox.refusals = 99
    with Alerts(
        Channels(urls=[inbox.url, f"nothing://{inbox.SECRET}"], heartbeat_url=inbox.heartbeat_url)
    ) as alerts:
        alerts.send("failed", "text")
        alerts.beat()
        until(lambda: "heartbeat" in caplog.text)
    assert "URL 1 took no alert" in caplog.text and "URL 2 took no alert" in caplog.text
    assert inbox.SECRET not in caplog.text


def test_urls_are_kept_privately_and_the_environment_wins(inbox, monkeypatch):
    path = save_channels(Channels(urls=[inbox.url], heartbeat_url=inbox.heartbeat_url))
    assert os.name == "nt" or path.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("CSIRIG_ALERTS", f"{inbox.url}/a {inbox.url}/b")
    assert load_channels() == Channels(
        urls=[f"{inbox.url}/a", f"{inbox.url}/b"], heartbeat_url=inbox.heartbeat_url
    )


def test_errors_quote_no_url():
    channels_file().write_text('urls = "json://secret"')
    for attempt in (load_channels, lambda: save_channels(Channels(urls=["nothing://secret"]))):
        with pytest.raises(InputError) as raised:
            attempt()
        assert "secret" not in str(raised.value)
