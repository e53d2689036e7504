"""Stops a queued job at random moments, under a real `csirig serve`, and watches the twin's tables."""

import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
from night_helpers import has_ended, small_twin, until, write_campaign, write_rig

from csirig.acquisition.engine.control import read_status
from csirig.acquisition.queue.jobs import JobQueue, server_is_running
from csirig.acquisition.queue.scheduler import TICK_S
from csirig.acquisition.queue.steering import steer
from csirig.acquisition.queue.submit import Order, submit
from csirig.acquisition.twin_rig import running_twin


class Server:
    def __init__(self, log):
        self._log, self.process = log, None

    def start(self):
        command = [sys.executable, "-m", "csirig.cli", "serve", "--port", "0", "--log", self._log]
        self.process = subprocess.Popen(command)

    def end(self, how):
        getattr(self.process, how)()
        self.process.wait()

    def is_working(self):
        assert self.process.poll() is None, self._log.read_text()
        return server_is_running()


def stop_at_random(folder, stops, seed, on_stop=lambda *_: None):
    """Gives what was tried, as counts, and a line for each stop that was followed by a start or by motion.

    A stop first visits a reference point and parks, so the watch begins when the stopped run has ended.
    """
    chance, queue, server = random.Random(seed), JobQueue(), Server(folder / "serve.log")
    tried, faults = Counter(), []
    with running_twin(small_twin()) as (wired, twin):
        rig = write_rig(folder / "rig.toml", wired)
        for name in ("first", "second"):
            submit(queue, Order(write_campaign(folder / f"{name}.toml", None, 200, 1), rig, folder / name))
        server.start()
        try:
            for number in range(stops):
                order, fate = chance.choice(
                    [("stop", None)] * 6 + [("stop", "kill"), ("stop", "terminate"), ("pause", "kill")]
                )
                tried[f"during: {_stop_once(queue, server, chance, order, fate)}"] += 1
                tried[f"{order}, server: {fate or 'lives'}"] += 1
                if fault := _watch(queue, server, twin):
                    faults.append(f"{order} {number}, server: {fate}: {fault}")
                    break
                on_stop(number, tried)
                if number < stops - 1:
                    queue.release(1)
        finally:
            server.end("terminate")
    return tried, faults


def _stop_once(queue, server, chance, order, fate):
    job = until(lambda: (job := queue.get(1)).state == "running" and job.worker_pid and job)
    try:
        worker = psutil.Process(job.worker_pid)
    except psutil.NoSuchProcess:  # the last night's chores have just ended
        return _stop_once(queue, server, chance, order, fate)

    def phase():
        status = read_status(job.out)
        return status.phase if status and status.pid == worker.pid else ""

    awaited = chance.choice(
        [lambda: True, phase, lambda: phase() == "recording", lambda: phase() == "recording"]
    )
    until(lambda: awaited() or has_ended(worker))
    time.sleep(chance.uniform(0, 1))
    assert not has_ended(worker), queue.get(1).message
    during = phase() or "its process's start"
    steer(job.out, order)
    if fate:
        time.sleep(chance.uniform(0, 0.5))
        server.end(fate)
        server.start()
    until(lambda: has_ended(worker))
    return during


def _watch(queue, server, twin):
    def motion():
        return len(twin.truth()), twin.carriages_mm().round(3).tolist()

    before, first_pid = motion(), queue.get(1).worker_pid
    until(server.is_working)
    with suppress(AssertionError):
        until(lambda: (job := queue.get(1)).state != "running" and job.worker_pid != (first_pid or -1), 30)
    deadline_s = time.monotonic() + 2.5 * TICK_S
    while time.monotonic() < deadline_s:
        if (states := [job.state for job in queue.jobs()]) != ["held", "held"]:
            return f"the jobs are {states}"
        if motion() != before:
            return "a table moved"
        time.sleep(0.05)
    return None
