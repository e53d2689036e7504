"""After a person's stop or pause, no job moves that rig until a person releases it."""

import itertools
import os

import pytest
from scheduler_bench import HOUR, scripted_bench

from csirig.acquisition.queue.steering import steer
from csirig.acquisition.queue.tasks import Result
from csirig.common.errors import InputError

ENDINGS = ("stopped", "paused", "failed", "incomplete", "complete", "latched")
SERVER = ("lives", "is stopped", "is killed")


@pytest.fixture
def bench(tmp_path):
    with scripted_bench(tmp_path) as bench:
        bench.add("a")
        bench.add("b")
        yield bench


def stays_still(bench):
    nights = len(bench.nights)
    for wait_s in (0, 1000, 24 * HOUR):
        bench.clock.utc_s += wait_s
        bench.scheduler.tick()
    bench.restart_server()
    return len(bench.nights) == nights


@pytest.mark.parametrize(
    ("order", "ending", "server"), list(itertools.product(("stop", "pause"), ENDINGS, SERVER))
)
def test_it_holds_however_the_run_and_the_server_end(bench, order, ending, server):
    bench.scheduler.tick()
    bench.publish("a")
    steer(bench.folder / "a", order)
    bench.publish("a", state="ended")
    bench.nights[0].result = Result(state=ending)
    {"lives": bench.scheduler.tick, "is stopped": bench.stop_server, "is killed": bench.restart_server}[
        server
    ]()
    assert stays_still(bench) and len(bench.nights) == 1
    assert bench.queue.get(2).state == "held" and "csirig queue release 2" in bench.queue.get(2).message
    bench.queue.release(2)
    assert bench.states()[1] == "running" and [night.job.name for night in bench.nights] == ["a", "b"]


def test_releasing_the_stopped_job_frees_those_behind_it_but_not_one_held_by_hand(bench):
    bench.add("by hand")
    bench.add("elsewhere", rig_name="other", start_s=100 * HOUR)
    bench.queue.hold(3)
    bench.states()
    bench.publish("a")
    steer(bench.folder / "a", "stop")
    bench.publish("a", state="ended")
    assert bench.end("stopped") == ["held", "held", "held", "waiting"]
    assert [kind for kind, _ in bench.sent] == ["paused"] and "queue release 1" in bench.sent[0][1]
    bench.queue.release(1)
    assert bench.states() == ["running", "waiting", "held", "waiting"]


def test_a_job_released_while_its_report_is_written_keeps_its_turn(bench):
    bench.chores_result = None
    bench.states()
    bench.publish("a")
    steer(bench.folder / "a", "stop")
    bench.publish("a", state="ended")
    assert bench.end("stopped") == ["held", "held"]
    bench.queue.release(1)
    assert bench.states() == ["running", "waiting"] and bench.queue.get(1).chores_due


def test_a_pause_that_was_resumed_holds_nothing(bench):
    bench.states()
    bench.publish("a")
    for order in ("pause", "resume"):
        steer(bench.folder / "a", order)
    bench.publish("a", state="ended")
    assert bench.end("failed") == ["waiting", "running"]


def test_resume_does_not_undo_a_stop(bench):
    bench.states()
    bench.publish("a")
    for order in ("stop", "resume"):
        steer(bench.folder / "a", order)
    bench.publish("a", state="ended")
    assert bench.end("failed") == ["held", "held"]


@pytest.mark.parametrize("command", ["hold", "cancel"])
def test_ending_a_paused_job_does_not_start_the_next(bench, command):
    bench.states()
    bench.publish("a")
    steer(bench.folder / "a", "pause")
    getattr(bench.queue, command)(1)
    bench.scheduler.tick()
    bench.publish("a", state="ended")
    assert bench.states()[1] == "held" and stays_still(bench)


def test_a_job_can_be_stopped_while_it_starts_and_between_tries(bench):
    bench.states()
    assert "Job 1 is held" in steer(bench.folder / "a", "stop")
    assert bench.states() == ["held", "held"] and bench.nights[0].told_to_end and stays_still(bench)
    bench.queue.release(1)
    bench.states()
    assert bench.end("busy") == ["waiting", "running"]
    steer(bench.folder / "a", "stop")
    assert bench.states() == ["held", "held"] and stays_still(bench)
    with pytest.raises(InputError, match="no run is recording"):
        steer(bench.folder / "neither", "stop")


@pytest.mark.parametrize(
    ("order", "status", "state"),
    [
        (None, {"state": "ended", "ending": "stopped"}, "held"),  # Ctrl-C
        ("stop", {"state": "failed"}, "held"),
        ("pause", {"state": "failed"}, "held"),
        (None, {"state": "ended", "ending": "complete"}, "running"),
    ],
)
def test_a_job_follows_a_plain_run_unless_a_person_stopped_that(bench, order, status, state):
    bench.publish("plain", pid=os.getpid())
    assert bench.states() == ["waiting", "waiting"]
    if order:
        steer(bench.folder / "plain", order)
    bench.publish("plain", **status)
    bench.restart_server()
    assert bench.states()[0] == state


def test_stopping_a_plain_run_by_day_costs_no_night(bench):
    bench.clock.utc_s = 12 * HOUR
    bench.publish("plain")
    bench.states()
    steer(bench.folder / "plain", "stop")
    bench.publish("plain", state="ended", ending="stopped")
    bench.states()
    bench.clock.utc_s = 22 * HOUR
    assert bench.states() == ["running", "waiting"]
