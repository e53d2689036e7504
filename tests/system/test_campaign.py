import json
import signal
import socket
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from campaigns import (
    after_samples,
    assert_whole,
    kill_repeatedly,
    small_campaign,
    start_run,
    wait_until,
    write_hooks,
    write_settings,
)
from simulated_runs import quick_lab, settled_campaign
from twin_data import twin_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.devices.open_rig import RigBusyError, open_tables
from csirig.acquisition.engine import control
from csirig.acquisition.twin_rig import running_twin
from csirig.common.errors import CsirigError, InputError, StoreError
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.writer import Store
from csirig.rig.grbl.table import GrblTable


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def files_for(tmp_path, campaign, rig):
    return write_settings(tmp_path / "campaign.toml", campaign), write_settings(tmp_path / "rig.toml", rig)


def recorded(out):
    status = control.read_status(out)
    return status.recorded if status else 0


def test_labels_follow_turned_and_mirrored_tables_of_different_sizes(out):
    rig = twin_rig(3)
    changes = [
        {"rotation_deg": 30},
        {"mirrored": True, "travel_mm": (60, 200)},
        {"scale": (1.01, 0.99), "skew_deg": 1},
    ]
    tables = tuple(table.model_copy(update=change) for table, change in zip(rig.tables, changes, strict=True))
    campaign = settled_campaign(grid={"table_areas_mm": {"t2": [[10, 0], [60, 40]]}})
    with quick_lab(rig.model_copy(update={"tables": tables})) as (wired, twin):
        assert run_campaign(campaign, wired, out).state == "complete"
        assert_whole(out, twin.truth(), within_mm=0.06)
        assert np.abs(twin.carriages_mm()).max() < 0.1  # parked
        captures = len(twin.truth())
        assert run_campaign(campaign, wired, out).state == "complete"
        assert len(twin.truth()) == captures
    with Metadata(out) as metadata:
        assert [table.planned for table in metadata.setup.tables] == [273, 99, 273]
        assert metadata.provenance()[0]["tables"]["t1"]
        assert metadata.fact("slip_sensitivity_mm") == {"t1": 0.5, "t2": 0.5, "t3": 0.5}
        assert len(metadata.references())
        assert metadata.epochs()[0]["corrections"].shape == (64,)


def test_no_capture_or_path_lies_in_a_keep_out_zone(out, monkeypatch):
    zone = [[32, 12], [68, 48]]
    targets = []
    original = GrblTable.start_move
    monkeypatch.setattr(GrblTable, "start_move", lambda *given: targets.append(given[1]) or original(*given))
    with quick_lab(twin_rig(1)) as (rig, twin):
        Interlock(rig).mark_zeroed("t1")
        assert (
            run_campaign(settled_campaign(grid={"keep_out": [{"area_mm": zone}]}), rig, out).state
            == "complete"
        )
        assert_whole(out, twin.truth(), within_mm=0.1)
    path_mm = np.linspace(targets[:-1], targets[1:], 100)
    assert not ((path_mm > zone[0]) & (path_mm < zone[1])).all(-1).any()


def test_backlash_is_taken_up_from_one_side(out):
    rig = twin_rig(1, table_keys={"backlash_mm": 0.4}, table={"backlash_mm": 0.4})
    with quick_lab(rig) as (wired, twin):
        run_campaign(settled_campaign((60, 40)), wired, out)
        assert_whole(out, twin.truth(), within_mm=0.06)


def test_rejected_samples_alone_are_retaken(csirig, out):
    with quick_lab(twin_rig(2)) as (rig, twin):
        run_campaign(settled_campaign(), rig, out)
        with open_dataset(out) as data:
            before, doomed = data.sample_id, data.sample_id[(data.table == 1) & (data.point < 30)]
        with Store.open_existing(out) as store:
            store.reject(doomed, "the cleaner came")
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_whole(out, twin.truth(), within_mm=0.1)
    with open_dataset(out) as data:
        assert set(before) - set(data.sample_id) == set(doomed)


def test_resuming_with_another_plan_or_geometry_says_what_differs(out):
    with running_twin(twin_rig(1)) as (rig, _):
        assert run_campaign(small_campaign(), rig, out).state == "complete"
        with pytest.raises(CsirigError, match="step_mm"):
            run_campaign(small_campaign(grid={"step_mm": 10}), rig, out)
        moved = rig.tables[0].model_copy(update={"rotation_deg": 90})
        with pytest.raises(CsirigError, match="rotation_deg"):
            run_campaign(small_campaign(), rig.model_copy(update={"tables": (moved,)}), out)
        with Store.open_existing(out), pytest.raises(StoreError, match="another"):
            run_campaign(small_campaign(), rig, out)
        with open_tables(rig), pytest.raises(RigBusyError):
            run_campaign(small_campaign(), rig, out)


def test_bad_input_is_refused_before_anything_moves(out, monkeypatch):
    with running_twin(twin_rig(2)) as (rig, twin), socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        first, second = rig.tables
        start_mm = twin.carriages_mm()
        for change, message in [
            (
                {"station": rig.station.model_copy(update={"endpoint": endpoint, "timeout_s": 0.2})},
                "station.endpoint",
            ),
            ({"station": rig.station.model_copy(update={"carrier_hz": 5e9})}, "station.carrier_hz"),
            ({"array": rig.array.model_copy(update={"rows": 4})}, "array: has 32 antennas"),
            ({"tables": (first, second.model_copy(update={"user": 7}))}, r"tables\[1\].user"),
            (
                {"tables": (first, second.model_copy(update={"port": str(out / "no-port")}))},
                r"tables\[1\].*no-port",
            ),
            (
                {"tables": (first, second.model_copy(update={"travel_mm": (2000, 2000)}))},
                r"tables\[1\].*travel",
            ),
        ]:
            with pytest.raises(InputError, match=message):
                run_campaign(small_campaign(), rig.model_copy(update=change), out)
        with pytest.raises(InputError, match=r"validation\.model"):
            run_campaign(small_campaign(model="missing.model"), rig, out)
        monkeypatch.setattr(psutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        with pytest.raises(InputError, match="GB are free"):
            run_campaign(small_campaign(), rig, out)
        assert (twin.carriages_mm() == start_mm).all()
    assert not out.exists()


def test_a_night_cut_short_is_confirmed_parked_and_resumed(out):
    clock = SimpleNamespace(left_s=1e6)
    with quick_lab(twin_rig(2)) as (rig, twin):
        with after_samples({100: lambda: setattr(clock, "left_s", 45)}):
            outcome = run_campaign(settled_campaign(), rig, out, time_left_s=lambda: clock.left_s)
        assert outcome.state == "paused"
        assert outcome.missing == {"t1": 173, "t2": 173}
        assert np.abs(twin.carriages_mm()).max() < 0.1
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_whole(out, twin.truth(), within_mm=0.1)
    with open_dataset(out) as data:
        assert set(data.epoch) == {0, 1}


def test_a_run_is_paused_resumed_and_stopped_from_outside(csirig, tmp_path, out):
    with running_twin(twin_rig(1)) as (rig, twin):
        files = files_for(tmp_path, small_campaign((1000, 1000)), rig)
        with start_run(*files, out) as process:
            wait_until(lambda: recorded(out))
            assert control.active_runs() == [out]
            csirig("control", out, "pause")
            wait_until(lambda: control.read_status(out).state == "paused")
            captures = len(twin.truth())
            time.sleep(0.3)
            assert len(twin.truth()) == captures
            control.request(out, "resume")
            wait_until(lambda: len(twin.truth()) > captures)
            control.request(out, "stop")
            assert process.wait() == 1
            assert "stopped on request" in process.stdout.read()
    assert control.active_runs() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_brakes_every_table_in_mid_move(tmp_path, out, number):
    quick_homing = {"settings": {24: 3000, 25: 5000, 26: 0}}
    campaign = small_campaign((1200, 1200), grid={"area_mm": [[1100, 1100], [1200, 1200]]})
    with running_twin(twin_rig(2, realtime=True, table=quick_homing)) as (rig, twin):
        with start_run(*files_for(tmp_path, campaign, rig), out) as process:
            wait_until(lambda: len(twin.truth()) and twin.carriages_mm().min() > 60)
            process.send_signal(number)
            assert process.wait() == 1
            assert "Traceback" not in process.stdout.read()
        stopped_mm = twin.carriages_mm()
        time.sleep(0.3)
        assert stopped_mm.max() < 1000
        np.testing.assert_allclose(twin.carriages_mm(), stopped_mm, atol=0.2)


def test_kills_at_random_moments_leave_every_point_once(csirig, tmp_path, out):
    with running_twin(twin_rig(2)) as (rig, twin):
        campaign_path, rig_path = files_for(tmp_path, small_campaign((200, 150)), rig)
        assert kill_repeatedly(campaign_path, rig_path, out, twin, kills=5, longest_captures=500, seed=1) >= 3
        done = csirig("run", campaign_path, "--rig", rig_path, "--out", out, "--json")
        assert json.loads(done.stdout)["state"] == "complete"
        assert_whole(out, twin.truth(), within_mm=0.06)


def test_hooks_are_called_and_side_channels_stored(tmp_path, out):
    hooks = write_hooks(
        tmp_path,
        f"""
        def note(word):
            with open({str(tmp_path / "calls")!r}, "a") as file:
                print(word, file=file)
        def on_start(folder): note("start")
        def after_move(positions_mm): note("move")
        def side_channels(): return {{"temperature_c": 21.5}}
        def on_complete(message): note("complete")
        """,
    )
    run_campaign(small_campaign((20, 10)), twin_rig(1).model_copy(update={"hooks": hooks}), out)
    calls = (tmp_path / "calls").read_text().split()
    assert (calls[0], calls[-1]) == ("start", "complete")
    assert calls.count("move") >= 15
    with open_dataset(out) as data:
        assert (data.samples(np.arange(len(data))).side_channels["temperature_c"] == 21.5).all()


def test_a_misspelt_hook_is_refused(tmp_path, out):
    hooks = write_hooks(tmp_path, "def on_faliure(message): pass")
    with pytest.raises(InputError, match="nearest is on_failure"):
        run_campaign(small_campaign(), twin_rig(1).model_copy(update={"hooks": hooks}), out)
