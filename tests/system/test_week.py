"""Three jobs on one twin, in the week that holds Europe's spring change and Australia's autumn one."""

import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil
import pytest
from night_helpers import FileClock, listening_inbox, small_twin, until, write_campaign, write_rig

from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.queue.submit import Order, submit
from csirig.acquisition.twin_rig import running_twin
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.labelling.store.verify import verify

# A move takes 0.3 s of the clock. At a gate the run stands still, so that the test acts at a known moment.
HOOKS = """
import time
from pathlib import Path
from night_helpers import FileClock

folder, moves = Path({folder!r}), 0
clock = FileClock(folder / "clock")

def after_move(targets_mm):
    global moves
    moves += 1
    with (folder / "moves").open("a") as log:
        print(clock(), file=log)
    clock.set(clock() + 0.3)
    if moves == 130 and (folder / "gate").exists():
        (folder / "gate").rename(folder / "waiting")
        while (folder / "waiting").exists():
            time.sleep(0.01)
"""
NIGHTS_UTC = [
    ("03-27 21:00", "03-28 04:00"),  # Brussels, 7 hours
    ("03-28 20:00", "03-29 04:00"),
    ("03-29 20:00", "03-30 04:00"),
    ("03-31 20:00", "04-01 04:00"),
    ("04-03 11:00", "04-03 20:00"),  # Sydney, 9 hours
]


def utc(text):
    return datetime.fromisoformat(f"2027-{text}Z").timestamp()


class Lab:
    def __init__(self, folder, twin, stack):
        self.folder, self.twin, self._stack = folder, twin, stack
        self.clock, self.queue = FileClock(folder / "clock"), JobQueue()

    def start_server(self):
        code = f"import night_helpers; night_helpers.serve_queue({str(self.clock.path)!r})"
        server = subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[1] / "support")
        self._stack.callback(lambda: (server.kill(), server.wait()))
        return server

    def run_to_gate(self, when):
        (self.folder / "gate").touch()
        self.clock.set(utc(when))
        self.until((self.folder / "waiting").exists)

    def until(self, condition):
        def failures():
            return [job.message for job in self.queue.jobs() if job.failures]

        until(lambda: condition() or failures())
        assert not failures()

    def open_gate(self, when):
        self.clock.set(utc(when))
        (self.folder / "waiting").unlink()

    def settled(self, job_id, state):
        until(
            lambda: (
                (job := self.queue.get(job_id)).state != "running" and not (job.chores_due or job.worker_pid)
            )
        )
        job = self.queue.get(job_id)
        assert (job.state, job.failures) == (state, 0), job.message
        return job

    def motion(self):
        return len(self.twin.truth()), self.twin.carriages_mm().round(1).tolist()

    def stays_still(self, *moments):
        before = self.motion()
        for when in moments:
            self.clock.set(utc(when))
            time.sleep(0.2)
            assert all(job.state == "waiting" for job in self.queue.jobs()), when
        assert self.motion() == before


@pytest.mark.timeout(900)
def test_a_week_of_nights(tmp_path, monkeypatch):
    with running_twin(small_twin()) as (wired, twin), listening_inbox() as inbox, ExitStack() as stack:
        monkeypatch.setenv("CSIRIG_ALERTS", inbox.url)
        monkeypatch.setenv("CSIRIG_HEARTBEAT", inbox.heartbeat_url)
        lab = Lab(tmp_path, twin, stack)
        lab.clock.set(utc("03-27 16:00"))
        (tmp_path / "hooks.py").write_text(HOOKS.format(folder=str(tmp_path)))
        rig = write_rig(tmp_path / "rig.toml", wired, hooks="hooks.py")
        jobs = {
            "a": (100, {"zone": "Europe/Brussels", "mirror": tmp_path / "mirror"}),
            "b": (
                60,
                {"zone": "Europe/Brussels", "start": "2027-03-31 12:00", "export": tmp_path / "export"},
            ),
            "c": (60, {"zone": "Australia/Sydney", "days": "sat", "start": "2027-03-29"}),
        }
        for name, (side_mm, options) in jobs.items():
            campaign = write_campaign(tmp_path / f"{name}.toml", side_mm=side_mm)
            with clock.using(lab.clock):
                submit(lab.queue, Order(campaign, rig, tmp_path / name, ["22:00-06:00"], **options))
            campaign.unlink()
        server = lab.start_server()
        until(lambda: inbox.beats)
        lab.stays_still("03-27 16:00", "03-27 20:59")

        # The short night ends with the checks done, the tables parked, a report and a mirror.
        lab.run_to_gate("03-27 21:00")
        lab.open_gate("03-28 03:59:40")
        assert 0 < lab.settled(1, "waiting").measured < 1
        assert lab.clock() < utc("03-28 04:00") and np.abs(twin.carriages_mm()).max() < 0.1
        with open_dataset(tmp_path / "mirror") as mirrored:
            assert len(mirrored) == round(lab.queue.get(1).measured * 2 * 21**2)
        assert "Incomplete:" in (tmp_path / "a" / "report.html").read_text()
        lab.stays_still("03-28 03:59:55", "03-28 04:30", "03-28 19:59")

        # The clock steps forward, out of the window.
        lab.run_to_gate("03-28 20:00")
        before = lab.motion()[1]
        lab.open_gate("03-29 10:00")
        lab.settled(1, "waiting")
        assert lab.motion()[1] == before

        # The server is killed. Its worker follows it, and the next server carries on.
        lab.run_to_gate("03-29 20:00")
        before, worker = lab.motion(), psutil.Process(lab.queue.get(1).worker_pid)
        server.kill()
        until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        assert lab.motion() == before
        lab.open_gate("03-29 23:00")
        lab.start_server()
        lab.settled(1, "done")
        lab.stays_still("03-30 22:00")

        # The clock steps back, out of the window.
        lab.run_to_gate("03-31 20:00")
        before = lab.motion()[1]
        lab.open_gate("03-31 17:00")
        lab.settled(2, "waiting")
        assert lab.motion()[1] == before
        lab.clock.set(utc("03-31 20:30"))
        lab.until(lambda: lab.queue.get(2).ended)
        lab.stays_still("04-02 12:00", "04-03 10:59")

        # The long night has a ninth hour.
        lab.run_to_gate("04-03 11:00")
        lab.open_gate("04-03 19:30")
        lab.until(lambda: len(inbox.bodies("complete")) == 3)
        truth = twin.truth()

    moves_s = np.loadtxt(tmp_path / "moves")
    by_night = [np.sum((moves_s >= utc(opens)) & (moves_s < utc(closes))) for opens, closes in NIGHTS_UTC]
    assert all(by_night) and sum(by_night) == len(moves_s)
    assert moves_s.max() > utc("04-03 19:30")
    for name, side in {"a": 21, "mirror": 21, "b": 13, "export": 13, "c": 13}.items():
        assert verify(tmp_path / name) == []
        with open_dataset(tmp_path / name) as data:
            assert len(data) == len(np.unique(data.positions_mm.round(1), axis=0)) == 2 * side**2
            captures = np.searchsorted(truth["station_time_ns"], data.labels["station_time_ns"])
            assert np.abs(truth["position_mm"][captures, data.user] - data.positions_mm).max() < 0.5
    assert len(inbox.bodies("paused")) == 3 and not inbox.bodies("failed")
    assert any("server had died" in body for body in inbox.bodies("needs attention"))
    assert not any(
        inbox.SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )
