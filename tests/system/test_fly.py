"""Flown campaigns."""

import itertools
import json
import time
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from campaigns import assert_whole, event_kinds, label_errors_mm, small_campaign, write_hooks, write_settings
from real_board import FAST_HOMING, real_board
from simulated_runs import assert_right, quick_lab
from table_helpers import QUICK_HOMING, home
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
from csirig.rig.drivers import open_table
from csirig.rig.grbl.table import GrblTable
from csirig.rig.station.client import ZmqStation
from csirig.rig.table import TableLink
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


@pytest.fixture(scope="module")
def idle_twin():
    with running_twin(twin_rig(1)) as running:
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


def test_tables_that_do_not_move_as_their_settings_say_are_stepped(tmp_path):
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
        arguments = ["plan", str(campaign), "--rig", "paper-ura", "--picture", str(tmp_path / "plan.png")]
        return CliRunner().invoke(app, [*arguments, *options]).stdout

    stepped = json.loads(plan("paper-grid", "--json"))
    assert 251 * 15.17 < stepped["flying_s"] < stepped["duration_s"] / 4
    campaign = small_campaign((1250, 1250), motion={"mode": "fly", "settle_s": 0.1})
    text = plan(write_settings(tmp_path / "fly.toml", campaign))
    assert f"Time     {stepped['flying_s'] / 3600:.2f} hours" in text
    assert "saves 4." in text


def test_the_profile_fits_the_real_firmware_s_reports(reference_data, tmp_path):
    """The simulated chip may fall behind the wall clock; then the fit must say so."""
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board:
        table, reports, truth = open_table(TableLink(name="t1", port=board.port)), [], []
        profile = Profile((0, 0), 200, *home(table).along_x)
        table.start_move((200, 0))
        while len(reports) < 3 or reports[-1].moving:
            reports += filter(None, [table.poll_motion(0.2)])
            time.sleep(0.02)
            before_s, x_mm = time.monotonic(), np.fromfile(board.truth_file)[0]
            truth += [(before_s, x_mm)] * (time.monotonic() - before_s < 0.001)
            time.sleep(0.015)
        table.close()
    course, (times_s, true_mm) = fit_course(profile, reports), np.array(truth).T
    sure = course.sigma_s(times_s) < 0.0018 if course else np.zeros(0, bool)
    if sure.sum() < 20:
        pytest.skip("the simulated chip did not keep time, and the fit says so")
    errors_mm = (profile.motor_mm(course.elapsed_s(times_s)) - true_mm)[sure]

    assert np.quantile(np.abs(errors_mm - np.median(errors_mm)), 0.8) < 0.3
