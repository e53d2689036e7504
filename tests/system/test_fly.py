"""Flown campaigns, on the simulated clock: no crossing is missed because the computer is busy."""

import itertools
import json
import os
import re
import runpy
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from campaigns import assert_whole, event_kinds, label_errors_mm, small_campaign, write_hooks, write_settings
from memory_lab import small_rig
from simulated_runs import assert_right, assert_supported, messages, quick_lab
from table_helpers import QUICK_HOMING
from twin_data import twin_rig
from typer.testing import CliRunner

from csirig.acquisition.campaign.fly import flyer
from csirig.acquisition.campaign.fly.trajectory_fit import Profile, fit_course
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.twin_rig import running_twin
from csirig.cli.campaign import app
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.rig.grbl.table import GrblTable
from csirig.rig.station.client import ZmqStation
from csirig.rig.table import MotionReport
from csirig.rig.twin.faults import Fault


def flown(area_mm=(80, 15), **keys):
    return small_campaign(area_mm, motion={"mode": "fly", "settle_s": 0.1}, warm_up_s=0, **keys)


def changing(method, change):
    original = getattr(ZmqStation, method)
    return mock.patch.object(ZmqStation, method, lambda *arguments: change(original(*arguments)))


@contextmanager
def before_sweeps(actions):
    """Calls `actions[n]` just before the n-th line is swept."""
    original, count = flyer.sweep, itertools.count(1)

    def sweep(*arguments):
        actions.get(next(count), lambda: None)()
        return original(*arguments)

    with mock.patch.object(flyer, "sweep", sweep):
        yield


def in_mid_row(lab, captures, **keys):
    """For `before_sweeps`."""
    return lambda: lab.inject(Fault(**keys, at_capture=len(lab.truth()) + captures))


def flown_share(folder):
    """A row's two ends are at rest."""
    with open_dataset(folder) as data:
        return np.mean(data.labels["speed_mm_s"] > 0)


@pytest.fixture
def idle_twin():
    with quick_lab(twin_rig(1)) as running:
        yield running


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"capture_ns": None}, "does not state its capture_ns"),
        ({"time_uncertainty_ns": None}, "does not state its time_uncertainty_ns"),
        ({"capture_ns": 50_000_000}, "capture_ns of 50 ms"),
        ({"time_uncertainty_ns": 20_000_000}, "time_uncertainty_ns of 20 ms"),
        ({"source": "replayed"}, "replay"),
        ({}, "t1's driver cannot report its motion"),
    ],
)
def test_flying_is_refused_before_anything_moves(facts, cause, idle_twin, tmp_path, monkeypatch):
    rig, twin = idle_twin
    if not facts:
        monkeypatch.setattr("csirig.acquisition.planning.fly_speed.open_table", lambda entry: object())
    before_mm = twin.carriages_mm()
    with (
        changing("connect", lambda radio: replace(radio, **facts)),
        pytest.raises(InputError, match=f'motion.mode.*{cause}.*mode = "step"'),
    ):
        run_campaign(flown(), rig, tmp_path / "out")
    assert (twin.carriages_mm() == before_mm).all()
    assert not (tmp_path / "out").exists()


def test_a_hook_that_every_capture_must_wait_for_rules_flying_out(idle_twin, tmp_path):
    rig = idle_twin[0].model_copy(
        update={"hooks": write_hooks(tmp_path, "def after_move(positions_mm): ...")}
    )
    with pytest.raises(InputError, match="after_move"):
        run_campaign(flown(), rig, tmp_path / "out")
    assert "homed" not in event_kinds(tmp_path / "out")


def test_a_radio_that_cannot_tell_one_crossing_from_the_next_is_refused_before_recording(tmp_path):
    with (
        quick_lab(small_rig(1, 1), synchronised=False) as (rig, _),
        pytest.raises(InputError, match=r'motion.mode.*too little over 5 mm.*step_mm.*mode = "step"'),
    ):
        run_campaign(flown(), rig, tmp_path)
    with open_dataset(tmp_path) as data:
        assert not len(data)


@pytest.mark.parametrize("slip_mm", [30, "unchecked"])
def test_a_user_who_accepts_less_may_fly_a_weak_radio(slip_mm, tmp_path):
    with quick_lab(small_rig(1, 4), synchronised=False) as (rig, lab):
        assert run_campaign(flown((100, 10), slip_mm=slip_mm), rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth())
    assert flown_share(tmp_path) > 0.8


def test_a_station_that_turns_too_slow_in_mid_run_is_stepped_and_the_run_says_so(tmp_path):
    with quick_lab(small_rig(1)) as (rig, lab):

        def restart_slower():
            lab.inject(Fault(kind="restart", duration_s=0))
            lab.inject(Fault(kind="late_reply", delay_s=0.8, duration_s=1e9))

        with before_sweeps({3: restart_slower}):
            assert run_campaign(flown(), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth(), within_mm=0.3)
    assert any("stepping for now" in text and "pace" in text for text in messages(tmp_path, "retake"))
    assert 0.2 < flown_share(tmp_path) < 0.6


def test_a_frame_that_is_stale_in_mid_row_costs_the_rest_of_that_row_only(tmp_path):
    with quick_lab(small_rig(1)) as (rig, lab):
        late = {"kind": "stale_frames", "behind": 1, "fresh_stamps": True}
        faults = {
            1: in_mid_row(lab, 7, kind="frozen_estimate"),
            3: in_mid_row(lab, 8, **late, duration_captures=10),
            5: in_mid_row(lab, 5, **late, duration_captures=60),
        }
        with before_sweeps(faults):
            assert run_campaign(flown((150, 20)), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth(), within_mm=0.3)
    assert sum("may be stale" in text for text in messages(tmp_path, "retake")) == 3
    assert flown_share(tmp_path) > 0.75


def test_the_other_tables_fly_on_when_one_dies_in_mid_row(tmp_path):
    with quick_lab(small_rig(2)) as (rig, lab), before_sweeps({2: in_mid_row(lab, 5, kind="dead", table=1)}):
        assert list(run_campaign(flown((100, 20), recovery_s=0), rig, tmp_path).missing) == ["t2"]
        assert_supported(tmp_path, lab.truth(), within_mm=0.3)
    with open_dataset(tmp_path) as data:
        speeds_mm_s = data.select(table="t1").labels["speed_mm_s"]
    assert len(speeds_mm_s) == 21 * 5 and np.mean(speeds_mm_s > 0) > 0.8


def test_a_twin_with_instant_moves_is_stepped(tmp_path):
    with running_twin(twin_rig(2)) as (rig, twin):
        assert run_campaign(flown(), rig, tmp_path / "out").state == "complete"
        assert_whole(tmp_path / "out", twin.truth(), within_mm=0.1)
    with Metadata(tmp_path / "out") as metadata:
        assert any("stepping for now" in event["message"] for event in metadata.events())
        assert metadata.fact("flying") is None


def test_unequal_tables_late_stamps_and_faults_in_mid_row_leave_no_wrong_label(tmp_path):
    boards = {"usb_jitter_s": 0.016, "settings": QUICK_HOMING, "backlash_mm": 0.4}
    truth = {
        "t1": {"acceleration_mm_s2": 1500, "belt_lag_s": 0.009},
        "t2": {"acceleration_mm_s2": 900, "speed_mm_s": 100, "usb_latency_s": 0.008, "clock_error_ppm": 4000},
    }
    rig = twin_rig(
        2, table_keys={"backlash_mm": 0.4}, truth=truth, table=boards, realtime=True, clock_drift_ppm=50
    )
    campaign, out = flown((150, 25), grid={"table_areas_mm": {"t2": [[0, 0], [145, 25]]}}), tmp_path / "out"
    with (
        quick_lab(rig) as (wired, twin),
        changing("capture", lambda frame: replace(frame, monotonic_ns=frame.monotonic_ns + 4_000_000)),
    ):
        kinds = {1: "wrong_number", 2: "hold", 3: "reboot"}
        faults = {n: lambda k=kind: twin.inject(Fault(kind=k, during_move=True)) for n, kind in kinds.items()}
        with before_sweeps(faults):
            assert run_campaign(campaign, wired, out).state == "complete"
        assert_right(out, twin.truth(), within_mm=campaign.motion.tolerance_mm)
        errors_mm = label_errors_mm(out, twin.truth())
    with open_dataset(out) as data, Metadata(out) as metadata:
        labels, measured = data.labels, metadata.fact("flying")
    assert np.abs(labels["readback_mm"] - labels["commanded_mm"]).max() <= 1
    in_flight = labels["speed_mm_s"] > 0
    assert in_flight.mean() > 0.6
    assert "table-fault" in event_kinds(out)
    assert np.quantile(errors_mm[in_flight] / labels["uncertainty_mm"][in_flight], 0.95) < 1
    lags_s = [table["response"]["lag_s"] for table in measured[0]["tables"].values()]
    assert lags_s == pytest.approx([0.009 + 0.001 + 0.004, 0.002 + 0.008 + 0.004], abs=0.004)


def test_ctrl_c_in_flight_brakes_the_table(tmp_path):
    poll_motion = GrblTable.poll_motion

    def interrupt_far_out(table, *arguments):
        if 300 < twin.carriages_mm()[0, 0] < 900:
            raise KeyboardInterrupt
        return poll_motion(table, *arguments)

    with (
        quick_lab(twin_rig(1)) as (wired, twin),
        mock.patch.object(GrblTable, "poll_motion", interrupt_far_out),
    ):
        assert run_campaign(flown((1250, 0)), wired, tmp_path / "out").state == "stopped"
        stopped_mm = twin.carriages_mm()
        twin.clock.sleep(5)
        assert twin.carriages_mm() == pytest.approx(stopped_mm, abs=0.3)
    assert 280 < stopped_mm[0, 0] < 920


def test_plan_shows_what_flying_saves(tmp_path):
    def plan(campaign, *options):
        arguments = ["plan", str(campaign), "--rig", "twin-lab-los", "--picture", str(tmp_path / "plan.png")]
        return CliRunner().invoke(app, [*arguments, *options]).stdout

    stepped = json.loads(plan("paper-grid", "--json"))
    assert 251 * 15.17 < stepped["flying_s"] < stepped["duration_s"] / 4
    campaign = small_campaign((1250, 1250), motion={"mode": "fly", "settle_s": 0.1})
    text = plan(write_settings(tmp_path / "fly.toml", campaign))
    assert f"Time     {stepped['flying_s'] / 3600:.2f} hours" in text
    assert "saves 4." in text


def test_the_profile_fits_the_real_firmware_s_reports(reference_data):
    """On the simulated chip's own clock, a millisecond at a time."""
    if not (image := os.environ.get("CSIRIG_GRBL_IMAGE")):
        pytest.skip("CSIRIG_GRBL_IMAGE does not name a GRBL image; see docs/tables.md")
    served = runpy.run_path(str(reference_data / "grbl" / "board" / "serve"))
    board = served["Board"](Path(image).read_bytes())
    board.configure(served["SETTINGS"])
    board.exchange(b"", 300)
    board.exchange(b"$X\n", 20)
    start_steps, profile = board.carriage[0], Profile((0, 0), 200, 5000 / 60, 500)
    board.exchange(b"G0 X200\n", 1)
    reports, truth = [], []
    while not reports or reports[-1].moving:
        asked_ns, reply = round(board.chip.now_ms() * 1e6), b""
        for ms in range(40):
            reply += board.exchange(b"" if ms else b"?", 1)
            truth.append(
                (board.chip.now_ms() / 1e3, (board.carriage[0] - start_steps) / served["STEPS_PER_MM"])
            )
        x_mm = float(re.search(rb"MPos:([-.\d]+)", reply)[1])
        reports.append(MotionReport(asked_ns, asked_ns + 16_000_000, (x_mm, 0), x_mm < 199.98))
    course, (times_s, true_mm) = fit_course(profile, reports), np.array(truth).T
    sure = np.isfinite(course.sigma_s(times_s))
    errors_mm = (profile.motor_mm(course.elapsed_s(times_s)) - true_mm)[sure]
    assert sure.mean() > 0.95
    assert np.abs(errors_mm).max() < 0.1
