"""What the tests of unattended work share: a patient wait, an inbox on loopback, and a clock in a file."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import psutil
import tomlkit

from csirig.common import clock
from csirig.common.files import write_whole


def until(condition, timeout_s=150):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.03)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Inbox(ThreadingHTTPServer):
    SECRET = "s3cret-t0ken"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Letterbox)
        self.alerts, self.beats, self.refusals = [], [], 0
        self.url = f"json://127.0.0.1:{self.server_port}/{self.SECRET}"
        self.heartbeat_url = f"http://127.0.0.1:{self.server_port}/{self.SECRET}"

    def bodies(self, title):
        return [alert["message"] for alert in self.alerts if alert["title"] == f"csirig: {title}"]


class Letterbox(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.server.beats, self.path)

    def do_POST(self):
        self.answer(self.server.alerts, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, received, content):
        refused = self.server.refusals > 0
        self.server.refusals -= refused
        if not refused:
            received.append(content)
        self.send_response(500 if refused else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening_inbox():
    # Apprise would keep its threads for as long as the process lives.
    with Inbox() as inbox, ThreadPoolExecutor() as pool, mock.patch("apprise.apprise._shared_executor", pool):
        threading.Thread(target=inbox.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield inbox
        finally:
            inbox.shutdown()


@dataclass
class FileClock(clock.SystemClock):
    """One wall clock for the test, the server and its workers."""

    path: Path

    def __call__(self):
        return float(self.path.read_text())

    def time_ns(self):
        return round(self() * 1e9)

    def set(self, now_s):
        write_whole(self.path, repr(now_s).encode(), durable=False)


class SetClock:
    """Stands still at whatever the test sets."""

    def __init__(self, utc_s):
        self.utc_s, self.monotonic_s = utc_s, 0

    def time_ns(self):
        return round(self.utc_s * 1e9)

    def monotonic_ns(self):
        return round(self.monotonic_s * 1e9)

    def sleep(self, duration_s):
        time.sleep(min(duration_s, 0.001))


def write_rig(path, rig, **keys):
    path.write_text(tomlkit.dumps(rig.model_dump(mode="json", exclude_none=True) | keys))
    return path


def write_campaign(path, name=None, side_mm=60, step_mm=5):
    path.write_text(
        f"name = {json.dumps(name or path.stem)}\n"
        f"[grid]\nstep_mm = {step_mm}\narea_mm = [[0, 0], [{side_mm}, {side_mm}]]\n"
        f"[motion]\nsettle_s = 0\n[validation]\nmodel = 'none'\n[checks]\nwarm_up_s = 0\n"
    )
    return path


def small_twin(**options):
    from twin_data import twin_rig

    array = {"rows": 4, "columns": 4, "centre_mm": (70, 0, 1035)}
    return twin_rig(2, travel_mm=(200, 200), array=array, subcarriers=32, powered_s=3600, **options)


def serve_queue(clock_path):
    """`csirig serve` with no page, by the clock in this file."""
    from csirig.acquisition.monitoring.alerts import Alerts, load_channels
    from csirig.acquisition.queue import scheduler
    from csirig.acquisition.queue.jobs import JobQueue, only_server

    scheduler.TICK_S = 0.05
    with only_server(), clock.using(FileClock(Path(clock_path))), Alerts(load_channels()) as alerts:
        scheduler.Scheduler(JobQueue(), alerts).run(threading.Event())
