"""Walk-throughs, on the simulated clock: no slot is missed because the computer is busy."""

import time

import numpy as np
import pytest
from campaigns import event_kinds, label_errors_mm, rejected_reasons, true_records, wait_until, write_settings
from sessions import FRONT, Person, before_slots, small_session
from simulated_runs import assert_supported, quick_lab
from twin_data import twin_rig

from csirig.acquisition.devices.replay_station import Replay
from csirig.acquisition.engine.control import request
from csirig.acquisition.nomadic.operator import Operator
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.nomadic.session_file import is_session, load_session
from csirig.acquisition.twin_rig import rig_text
from csirig.common import clock
from csirig.common.errors import DeviceError, InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.curation.summary import summarise
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import read_takes
from csirig.rig.twin.faults import Fault
from csirig.rig.twin.propagation.walker import walker_mm


@pytest.fixture
def lab():
    with quick_lab(twin_rig(2, powered_s=1e4)) as found:
        yield found


def test_the_seven_scenarios_give_7_x_4_x_240_samples_and_the_walker_follows_each_path(tmp_path):
    paper = load_session("paper-walks")
    assert (len(paper.scenarios), paper.slots) == (7, 240)
    session = small_session(240, 0.02, paper.scenarios)
    with quick_lab(twin_rig(4, array={"rows": 4, "columns": 4}, subcarriers=32)) as (rig, twin):
        assert run_session(session, rig, tmp_path).state == "complete"
        truth = twin.truth()
    with open_dataset(tmp_path) as data:
        assert len(set(zip(data.scenario, data.user, data.point, strict=True))) == len(data) == 7 * 4 * 240
        assert np.allclose(data.labels["commanded_mm"], 625)
        last = data.labels[(data.point == 239) & (data.user == 0)]
    expected_mm = [walker_mm(s.path_mm, 239 * 0.02) if s.path_mm else (np.nan,) * 2 for s in paper.scenarios]
    assert np.allclose(true_records(last, truth)["person_mm"], expected_mm, equal_nan=True)
    assert label_errors_mm(tmp_path, truth).max() < 0.1
    assert not rejected_reasons(tmp_path)


def test_clock_steps_and_a_stall_shift_no_sample(lab, tmp_path):
    (rig, twin), steps_s = lab, []
    actions = {
        0.2: lambda: steps_s.append(-3600),
        0.6: lambda: twin.inject(Fault(kind="late_reply", delay_s=0.7)),
        1.6: lambda: steps_s.append(7200),
    }

    def wall_ns():
        return clock.time_ns() + sum(steps_s) * 10**9

    with before_slots(actions):
        session = small_session(12, 0.2, [FRONT])
        assert (
            run_session(session, rig, tmp_path, operator=Person().operator, wall_ns=wall_ns).state
            == "complete"
        )
    with open_dataset(tmp_path) as data:
        (take,), labels = read_takes(data), data.select(table=0).labels
    began_s = true_records(labels, twin.truth())["monotonic_ns"] / 1e9
    elapsed_s = (labels["time_ns"] - take.record.start_ns) / 1e9
    assert sorted([*labels["point"], *take.gaps["t1"]]) == list(range(12))
    assert len(take.gaps["t1"]) >= 3
    assert np.array_equal(np.rint(elapsed_s / 0.2), labels["point"])
    assert np.ptp(began_s - elapsed_s) < 0.05
    assert np.diff(began_s).min(initial=1) > 0.1  # no burst
    assert summarise(tmp_path)["complete"] and judge(tmp_path).complete


def test_the_operator_marks_redoes_interrupts_and_resumes(lab, tmp_path):
    rig, session = lab[0], small_session(interval_s=0.02)

    def interrupt():
        raise KeyboardInterrupt

    person = Person("r", {1: lambda: "a", 2: lambda: "b", 3: lambda: actions.update({0.04: interrupt})})
    with before_slots(actions := {}):
        assert run_session(session, rig, tmp_path, operator=person.operator).state == "stopped"
    with open_dataset(tmp_path) as data:
        kept = data.sample_id
    assert len(kept) == 8 and person.bells == 5
    assert any("S****" in text for text in person.heard)

    lab[1].inject(Fault(kind="restart", duration_s=0))
    again = Person()
    outcome = run_session(
        session.model_copy(update={"countdown_s": 1}), rig, tmp_path, operator=again.operator
    )
    assert (outcome.state, again.takes) == ("complete", 1)
    assert "Recording starts in 1" in again.heard and again.heard[-1].startswith("Stand clear")
    with open_dataset(tmp_path) as data:
        assert np.array_equal(data.select(scenario="reference").sample_id, kept)
        assert [[mark.key for mark in take.marks] for take in read_takes(data)] == [["b"], []]
        before, after = (data.select(table=0, epoch=epoch).csi[0] for epoch in (0, 1))
    assert set(rejected_reasons(tmp_path)) == {"the operator chose to redo it", "its take was not finished"}

    def likeness(csi):
        return abs(np.vdot(csi, before)) / np.linalg.norm(csi) / np.linalg.norm(before)

    assert (
        likeness(after) < 0.5 < 0.9 < likeness(after * Metadata(tmp_path).epochs()[1]["corrections"][:, None])
    )

    with Store.open_existing(tmp_path) as store:
        store.reject(kept[:1], "a door slammed")
    assert not judge(tmp_path).complete
    assert run_session(session, rig, tmp_path).state == "complete"
    with open_dataset(tmp_path) as data:
        assert len(data) == 16 and not np.isin(kept, data.sample_id).any()


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "slip", "table": 1, "x_mm": 4, "y_mm": 0},
        {"kind": "slip", "table": 1, "x_mm": 0.6, "y_mm": 0},
        {"kind": "reboot", "table": 0},
        {"kind": "slip", "table": 0, "x_mm": 30, "y_mm": 0},
        {"kind": "restart", "duration_s": 0},
        {"kind": "new_phases"},
    ],
    ids=lambda fault: f"{fault['kind']}{fault.get('x_mm', '')}",
)
def test_a_take_that_a_fault_has_spoilt_is_taken_again(lab, fault, tmp_path):
    (rig, twin), session = lab, small_session(interval_s=0.02, positions_mm={"t2": (100, 200)})
    with before_slots({0.04: lambda: twin.inject(Fault(**fault))}):
        assert run_session(session, rig, tmp_path).state == "complete"
    with open_dataset(tmp_path) as data:
        assert len(data) == 16
        assert np.allclose(data.select(table="t2").positions_mm, (207, 1355, 400), atol=0.02)
    assert rejected_reasons(tmp_path)
    assert_supported(tmp_path, twin.truth(), within_mm=0.2)


def test_hardware_checks_still_apply_and_leave_a_gap_for_that_user(lab, tmp_path):
    rig, twin = lab
    with before_slots({0.04: lambda: twin.inject(Fault(kind="silent_user", table=1))}):
        outcome = run_session(small_session(6, 0.02, [FRONT]), rig, tmp_path)
    assert "11 samples; 1 gap" in outcome.message
    assert summarise(tmp_path)["takes"][0]["gaps"] == {"t1": [], "t2": [2]}


def test_an_antenna_that_dies_during_a_walk_costs_one_slot_and_is_flagged(lab, tmp_path):
    rig, twin = lab
    session = small_session(8, 0.1, [FRONT, FRONT | {"name": "again"}])
    with before_slots({0.15: lambda: twin.inject(Fault(kind="dead_antenna", duration_s=1e9))}):
        run_session(session, rig, tmp_path)
    summary = summarise(tmp_path)
    assert [take["gaps"]["t1"] for take in summary["takes"]] == [[2], []]
    assert summary["oddities"] == {"dead antenna": 2 * 13}


def test_with_nobody_there_a_take_that_keeps_failing_ends_the_session(lab, tmp_path):
    def stall_each_take(text):
        if text.startswith("Recording for"):
            lab[1].inject(Fault(kind="late_reply", delay_s=0.5))

    listener = Operator(stall_each_take)
    with pytest.raises(DeviceError, match="3 takes of reference failed: most of a user's slots were missed"):
        run_session(small_session(), lab[0], tmp_path, operator=listener)


def test_a_pause_ends_the_take_and_it_starts_again(lab, tmp_path):
    def on_status(status):
        if status.state == "paused":
            request(tmp_path, "resume")

    def pause():
        request(tmp_path, "pause")
        wait_until(lambda: not (tmp_path / "live" / "pause").exists())
        time.sleep(0.05)

    with before_slots({0: pause}):
        assert (
            run_session(small_session(5, 0.1, [FRONT]), lab[0], tmp_path, on_status=on_status).state
            == "complete"
        )
    assert set(rejected_reasons(tmp_path)) == {"a pause cut its take short"}
    assert "resumed" in event_kinds(tmp_path)


def test_an_interval_that_the_station_cannot_serve_is_refused_with_the_figure(csirig, tmp_path):
    (rig := tmp_path / "rig.toml").write_text(rig_text(twin_rig(1, realtime=True, readout_s=0.03)))
    file = write_settings(tmp_path / "fast.toml", small_session(interval_s=0.02))
    error = csirig("nomadic", file, "--rig", rig, "--out", tmp_path / "out", status=1).stderr
    assert "fast.toml: interval_s: is 0.02" in error
    assert float(error.split("the station takes ")[1].split()[0]) >= 0.03
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("duration_s = 0.1", "gives 0 slots"),
        ("intervall_s = 1", "nearest known key is 'interval_s'"),
        ("scenarios = [{name = 'a'}, {name = 'A'}]", "two are named"),
        ("scenarios = [{name = 'a', path_mm = [[-1.5, 0.7], [1.5, 0.7]]}]", "looks like metres"),
        ("positions_mm = {t9 = [0, 0]}", "no table 't9'; the rig has t1"),
        ("positions_mm = {t1 = [0, 2000]}", "positions_mm.t1: is past the travel"),
    ],
)
def test_a_wrong_session_file_is_refused_before_anything_starts(text, problem, tmp_path):
    (file := tmp_path / "walks.toml").write_text(f"name = 'walks'\n{text}")
    with pytest.raises(InputError, match=f"walks.toml.*{problem}"):
        run_session(load_session(file), twin_rig(1), tmp_path / "out")


def test_a_session_file_is_told_from_a_campaign_file():
    assert is_session("paper-walks") and not is_session("paper-grid")


def test_a_replayed_real_session_is_stored_bit_for_bit(reference_data, tmp_path, monkeypatch):
    source = reference_data / "data/kuleuven-static/static_ula16.npz"
    replay, rig = Replay(source), twin_rig(4, array={"kind": "ula", "columns": 16})
    with quick_lab(rig) as (wired, twin):
        monkeypatch.setattr(replay, "clock", clock.monotonic_ns)
        monkeypatch.setattr(twin._lab.server, "_source", replay)
        assert (
            run_session(small_session(240, 0.5, [{"name": "reference"}]), wired, tmp_path).state == "complete"
        )
    with open_dataset(tmp_path) as data, np.load(source) as real:
        assert data.csi[np.lexsort((data.point, data.user))].tobytes() == real["csi"].tobytes()
    assert not rejected_reasons(tmp_path)
