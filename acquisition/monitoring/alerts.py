"""Alerts through Apprise, and a heartbeat. Their URLs hold passwords, so nothing here ever quotes one."""

import logging
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import tomlkit

from ...common import clock
from ...common.errors import InputError
from ...common.home import state_folder
from ...common.settings import Settings, load_settings

log = logging.getLogger(__name__)

Kind = Literal["paused", "warning", "failed", "safety-stop", "complete"]
HEADINGS: dict[Kind, tuple[str, str]] = {  # the title, and Apprise's type
    "paused": ("csirig: paused", "info"),
    "warning": ("csirig: needs attention", "warning"),
    "failed": ("csirig: failed", "failure"),
    "safety-stop": ("csirig: safety stop", "failure"),
    "complete": ("csirig: complete", "success"),
}
QUIET_S = 3600
MAX_ALIKE = 4  # alerts of one kind within QUIET_S
RETRY_AFTER_S = (5, 60, 600)
HEARTBEAT_S = 60
MAX_TEXT = 1500

_Outbox = queue.SimpleQueue[tuple[Kind, str] | None]


class Channels(Settings):
    urls: tuple[str, ...] = ()
    heartbeat_url: str = ""


def channels_file() -> Path:
    return state_folder() / "alerts.toml"


def _saved_channels() -> Channels:
    path = channels_file()
    try:
        return load_settings(Channels, path) if path.exists() else Channels()
    except InputError:  # its text may quote a URL
        raise InputError(f"{path}: not readable; write it again with `csirig alerts set`") from None


def load_channels() -> Channels:
    """The environment, or else the private file."""
    saved = _saved_channels()
    return Channels(
        urls=tuple(os.environ.get("CSIRIG_ALERTS", "").split()) or saved.urls,
        heartbeat_url=os.environ.get("CSIRIG_HEARTBEAT") or saved.heartbeat_url,
    )


def save_channels(channels: Channels) -> Path:
    check_channels(channels)
    path = channels_file()
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(tomlkit.dumps(channels.model_dump(mode="json")), encoding="utf-8")
    return path


def share_with_service() -> bool:
    """Adds the environment's URLs to the file, as a service has no shell. Says whether any was new."""
    saved, used = _saved_channels(), load_channels()
    both = Channels(urls=tuple(dict.fromkeys(saved.urls + used.urls)), heartbeat_url=used.heartbeat_url)
    if both != saved:
        save_channels(both)
    return both != saved


def check_channels(channels: Channels) -> None:
    for number, url in enumerate(channels.urls, 1):
        if not _service(url):
            raise InputError(
                f"alert URL {number} is not one that Apprise knows; an example is ntfys://HOST/TOPIC"
            )
    if channels.heartbeat_url and not channels.heartbeat_url.lower().startswith(("http://", "https://")):
        raise InputError("the heartbeat URL must begin with http:// or https://")


def _mute_libraries() -> None:
    for name in ("apprise", "urllib3"):  # both log URLs
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [logging.NullHandler()], False


def _service(url: str):
    import apprise

    _mute_libraries()
    return apprise.Apprise(url)


def deliver(url: str, kind: Kind, text: str) -> bool:
    # Users' text stays out of the title, which becomes a header; a zero-width space defuses "@everyone".
    body = text[:MAX_TEXT].replace("@", "@\u200b")
    try:
        return bool(_service(url).notify(body, *HEADINGS[kind], "text"))
    except Exception:
        return False


def ping(url: str) -> bool:
    import requests

    _mute_libraries()
    try:
        with requests.get(url, timeout=10, stream=True) as reply:
            return reply.ok
    except Exception:
        return False


def try_channels() -> dict[str, bool]:
    channels = load_channels()
    check_channels(channels)
    results = {
        f"alert URL {number}": deliver(url, "complete", "This is a test.")
        for number, url in enumerate(channels.urls, 1)
    }
    results |= {"heartbeat": ping(channels.heartbeat_url)} if channels.heartbeat_url else {}
    if not results:
        raise InputError("no alerts are set up; see `csirig alerts set --help`")
    return results


class Alerts:
    """Calls return at once and never raise. Each service has a thread, so a dead one delays no other."""

    def __init__(self, channels: Channels, monotonic: Callable[[], float] = clock.monotonic) -> None:
        self._channels, self._monotonic = channels, monotonic
        self._sent: deque[tuple[float, Kind, str]] = deque()
        self._held_back = 0
        self._next_beat_s = monotonic()
        self._heart_answers = True
        self._closing = threading.Event()
        self._outboxes: dict[str, _Outbox] = {}  # by URL
        self._senders: list[threading.Thread] = []
        self._lock = threading.Lock()

    def _current_channels(self) -> Channels:
        return self._channels

    def _outbox(self, url: str, number: int) -> _Outbox:
        with self._lock:
            if url not in self._outboxes:
                arguments = (self._outboxes.setdefault(url, _Outbox()), url, number)
                sender = threading.Thread(target=self._send_all, args=arguments, name="alerts", daemon=True)
                self._senders.append(sender)
                sender.start()
            return self._outboxes[url]

    def send(self, kind: Kind, text: str) -> None:
        now_s = self._monotonic()
        while self._sent and self._sent[0][0] < now_s - QUIET_S:
            self._sent.popleft()
        alike = [sent_text for _, sent_kind, sent_text in self._sent if sent_kind == kind]
        if text in alike or len(alike) >= MAX_ALIKE:
            self._held_back += 1
            return
        self._sent.append((now_s, kind, text))
        if self._held_back:
            text, self._held_back = f"{text}\n({self._held_back} more held back since the last alert)", 0
        for number, url in enumerate(self._current_channels().urls, 1):
            self._outbox(url, number).put((kind, text))

    def beat(self) -> None:
        """Call it from the loop whose life it shows, as often as you like."""
        if self._monotonic() >= self._next_beat_s:
            self._next_beat_s = self._monotonic() + HEARTBEAT_S
            if url := self._current_channels().heartbeat_url:
                threading.Thread(target=self._ping, args=(url,), name="heartbeat", daemon=True).start()

    def _ping(self, url: str) -> None:
        answered = ping(url)
        if self._heart_answers and not answered:
            log.warning("the heartbeat URL does not answer")
        self._heart_answers = answered

    def _send_all(self, outbox: _Outbox, url: str, number: int) -> None:
        while alert := outbox.get():
            waits_s = list(RETRY_AFTER_S)
            while not deliver(url, *alert):
                if self._closing.is_set() or not waits_s:
                    log.warning("alert URL %d took no alert; try `csirig alerts test`", number)
                    break
                self._closing.wait(waits_s.pop(0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Gives the last alerts a short while to leave."""
        self._closing.set()
        deadline_s = clock.monotonic() + 20
        for outbox in self._outboxes.values():
            outbox.put(None)
        for sender in self._senders:
            sender.join(max(0, deadline_s - clock.monotonic()))


class ServiceAlerts(Alerts):
    """For a server, which runs for months: it follows changes to the private file."""

    def _current_channels(self) -> Channels:
        with suppress(InputError, OSError):  # the URLs that it has are better than none
            self._channels = load_channels()
        return self._channels
