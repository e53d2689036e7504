import pytest
from night_helpers import SetClock, small_twin, write_rig
from scheduler_bench import HOUR, scripted_bench
from staged_runs import StagedRun
from store_data import make_setup, write_dataset

from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.engine.control import RunStatus, announce_run, publish_status
from csirig.acquisition.queue.jobs import Job, only_server
from csirig.acquisition.queue.tasks import Result, TimeLeft, do_chores
from csirig.acquisition.queue.windows import parse_timetable
from csirig.acquisition.rig_file import load_rig
from csirig.common import clock
from csirig.common.errors import InputError, StoreError
from csirig.labelling.curation.judgement import judge
from csirig.labelling.store.writer import Store


@pytest.fixture
def bench(tmp_path):
    with scripted_bench(tmp_path) as bench:
        yield bench


def test_a_rig_takes_one_job_at_a_time_by_priority(bench):
    bench.add("low")
    bench.add("high", priority=1)
    bench.add("elsewhere", rig_name="other")
    bench.add("later", rig_name="third", start_s=25 * HOUR)
    assert bench.states() == ["waiting", "running", "running", "waiting"]
    bench.nights.reverse()
    assert bench.end("complete") == ["running", "done", "running", "waiting"]


def test_a_failing_job_has_three_tries_and_blocks_nobody(bench):
    bench.add("failing")
    bench.add("next")
    assert bench.states() == ["running", "waiting"]
    assert bench.end("failed") == ["waiting", "running"]
    assert bench.end("complete") == ["waiting", "done"]
    for expected in ("waiting", "failed"):
        bench.clock.utc_s += 900
        assert bench.states() == ["running", "done"]
        assert bench.end("incomplete") == [expected, "done"]
    assert [kind for kind, _ in bench.sent] == ["warning", "complete", "warning", "failed"]


def test_a_clock_set_far_back_stalls_no_retry(bench):
    bench.clock.utc_s += 365 * 24 * HOUR
    bench.add("a")
    bench.states()
    assert bench.end("failed") == ["waiting"]
    bench.clock.utc_s -= 365 * 24 * HOUR
    assert bench.states() == ["running"]


def test_a_safety_stop_is_never_retried_and_bars_the_rig(bench):
    bench.add("a")
    bench.add("b")
    bench.states()
    rig = write_rig(bench.queue.get(2).files / "rig.toml", small_twin())
    interlock = Interlock(load_rig(rig))
    interlock.latch("the door opened")
    assert bench.end("latched") == ["held", "waiting"]
    bench.clock.utc_s += 24 * HOUR
    assert bench.states() == ["held", "waiting"] and len(bench.nights) == 1
    assert [kind for kind, _ in bench.sent] == ["safety-stop", "warning"]
    assert "the door opened" in bench.sent[1][1] and str(rig) in bench.sent[1][1]
    interlock.clear()
    assert bench.states() == ["held", "running"]


def test_a_plain_run_keeps_the_rig_at_no_cost_in_tries(bench, tmp_path):
    entry = announce_run(tmp_path)
    publish_status(tmp_path, RunStatus(name="by hand", rig="rig"))
    bench.add("a")
    assert bench.states() == ["waiting"] and "busy with by hand" in bench.sent[0][1]
    entry.unlink()
    assert bench.states() == ["running"]
    assert bench.end("busy") == ["waiting"] and bench.queue.get(1).failures == 0


def test_a_plain_run_that_was_killed_gets_its_alert_and_report_once(bench, tmp_path):
    run = StagedRun(tmp_path / "plain")
    with Store.open_existing(run.folder):
        bench.clock.monotonic_s += 1000
        bench.states()
        assert not bench.sent  # it is silent, but holds its dataset
    bench.states()
    assert bench.sent == [("failed", f"plain: the run was killed\n{judge(run.folder).line}")]
    assert "was killed" in (run.folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("order", "state"), [("hold", "held"), ("cancel", "cancelled")])
def test_holding_or_cancelling_ends_the_night(bench, order, state):
    bench.add("a")
    bench.states()
    getattr(bench.queue, order)(1)
    assert bench.states() == [state] and bench.nights[0].told_to_end


def test_what_a_person_stopped_or_paused_only_a_person_starts(bench, tmp_path):
    bench.add("a")
    bench.states()
    assert bench.end("stopped") == ["held"]
    bench.queue.release(1)
    assert bench.states() == ["running"]
    with Store.open(tmp_path / "a", make_setup()) as store:
        store.log("paused", "paused on request")
    assert bench.end("paused") == ["held"]


def test_failing_chores_are_retried_without_the_rig_or_a_window(bench):
    bench.add("a")
    bench.states()
    bench.clock.utc_s, bench.chores_result = 36 * HOUR, Result(state="failed", message="not mirrored")
    assert bench.end("complete") == ["waiting"]
    bench.clock.utc_s, bench.chores_result = 37 * HOUR, Result(state="complete")
    assert bench.states() == ["done"] and len(bench.nights) == 1


def test_chores_go_on_without_the_mirror_but_not_with_a_damaged_dataset(tmp_path):
    (tmp_path / "file").touch()
    out, export = write_dataset(tmp_path / "data"), tmp_path / "export"
    job = Job(
        name="a", rig_name="rig", files=tmp_path, out=out, state="running", recorded=True, export=export
    )
    assert (
        "not mirrored" in do_chores(job.model_copy(update={"mirror": tmp_path / "file" / "mirror"})).message
    )
    assert (out / "report.html").exists() and (export / "SHA256SUMS").exists()
    assert do_chores(job).message.startswith(judge(out).line)
    next(out.glob("shards/*.h5")).unlink()
    with pytest.raises(StoreError, match="does not verify"):
        do_chores(job)


@pytest.mark.parametrize(("state", "kind"), [("complete", "complete"), ("incomplete", "warning")])
def test_the_last_alert_is_the_judgement(bench, state, kind):
    bench.add("a")
    bench.states()
    bench.chores_result = Result(state=state, message="The judgement.")
    assert bench.end("complete") == ["done"] and bench.queue.get(1).message == "The judgement."
    assert bench.sent[-1][0] == kind and "a: The judgement." in bench.sent[-1][1]


def test_a_clock_step_never_lengthens_a_night():
    with clock.using(now := SetClock(29 * HOUR)):
        time_left_s = TimeLeft(parse_timetable(["22-6"], zone="UTC"))
        for now.utc_s, now.monotonic_s, expected_s in [
            (29 * HOUR, 0, HOUR),
            (24 * HOUR, 600, 3000),
            (21 * HOUR, 600, 0),
        ]:
            assert time_left_s() == expected_s
        now.utc_s = 47 * HOUR  # inside the next window
        assert time_left_s() < 0


def test_one_server_works_a_queue():
    with only_server(), pytest.raises(InputError, match="another `csirig serve`"), only_server():
        pass


def test_a_job_left_running_by_a_dead_server_waits_again(bench):
    bench.add("a", state="running")
    bench.clock.utc_s = 12 * HOUR
    bench.restart_server()
    assert bench.queue.get(1).state == "waiting" and "server had died" in bench.sent[0][1]


def test_the_computer_stays_awake_while_a_job_waits_for_its_night(bench):
    bench.clock.utc_s = 12 * HOUR
    bench.restart_server()
    bench.add("a")
    bench.restart_server()
    bench.queue.hold(1)
    bench.restart_server()
    assert bench.awake_in_tick == [False, True, False] and not bench.awake
