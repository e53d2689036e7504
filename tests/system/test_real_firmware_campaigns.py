"""Whole campaigns through the command, with real firmware driving the carriage that the twin's radio sees."""

import pytest
from campaigns import (
    assert_whole,
    event_kinds,
    label_errors_mm,
    small_campaign,
    start_run,
    wait_until,
    write_settings,
)
from real_board import FAST_HOMING, grblhal_board, real_board
from twin_data import twin_rig

from csirig.acquisition.engine.control import read_status
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import running_twin
from csirig.labelling import open_dataset
from csirig.rig.twin.faults import Fault
from csirig.rig.twin.truth import read_truth

pytestmark = pytest.mark.timeout(900)


def write_files(folder, board, **twin):
    rig = twin_rig(
        1,
        table_keys={"port": board.port},
        truth={"t1": {"position_file": board.truth_file}},
        realtime=True,
        powered_s=3600,
        truth_log=folder / "truth",
        **twin,
    )
    campaign = small_campaign((40, 30))
    return write_settings(folder / "campaign.toml", campaign), write_settings(folder / "rig.toml", rig)


@pytest.mark.parametrize("firmware", ["Grbl", "grblHAL"])
def test_a_campaign_homes_and_records(csirig, reference_data, tmp_path, firmware):
    out = tmp_path / "out"
    with (
        real_board(reference_data, tmp_path, *FAST_HOMING)
        if firmware == "Grbl"
        else grblhal_board(tmp_path, "$24=200", native_usb=True)
    ) as board:
        campaign, rig = write_files(tmp_path, board)
        print(csirig("run", campaign, "--rig", rig, "--out", out).stdout)
    print(f"largest error {label_errors_mm(out, read_truth(tmp_path / 'truth')).max():.3f} mm")
    assert_whole(out, read_truth(tmp_path / "truth"), within_mm=0.1)
    assert "homed" in event_kinds(out) and "table-fault" not in event_kinds(out)


@pytest.mark.parametrize(
    ("end", "settings", "heights_mm"),
    [("bottom", (), {400, 405, 410}), ("top", ("$23=3", "$3=4"), {400, 395, 390})],
)
def test_the_stock_build_records_a_volume(csirig, reference_data, tmp_path, end, settings, heights_mm):
    """The rig file does not say where z homes: only the board does, and the twin that sees its carriage."""
    out = tmp_path / "out"
    with real_board(reference_data, tmp_path, *FAST_HOMING, *settings, stock=True, xyz=True) as board:
        rig = twin_rig(
            1,
            travel_mm=(400, 400, 300),
            table_keys={"port": board.port},
            truth={"t1": {"position_file": board.truth_file, "z_homes_at": end}},
            realtime=True,
            powered_s=3600,
            truth_log=tmp_path / "truth",
        )
        campaign = small_campaign(grid={"area_mm": [[0, 0, 0], [15, 10, 10]]})
        files = (
            write_settings(tmp_path / "campaign.toml", campaign),
            write_settings(tmp_path / "rig.toml", rig),
        )
        print(csirig("run", files[0], "--rig", files[1], "--out", out).stdout)
    print(f"largest error {label_errors_mm(out, read_truth(tmp_path / 'truth')).max():.3f} mm")
    assert_whole(out, read_truth(tmp_path / "truth"), within_mm=0.05)
    with open_dataset(out) as data:
        assert len(data) == 4 * 3 * 3 and set(data.positions_mm[:, 2].round(1)) == heights_mm
    assert "table-fault" not in event_kinds(out)


def recorded(out):
    status = read_status(out)
    return status.tables[0].recorded if status else 0


def test_lost_steps_and_a_late_station_leave_no_wrong_label(reference_data, tmp_path):
    out = tmp_path / "out"
    with real_board(reference_data, tmp_path, *FAST_HOMING, seconds=900) as board:
        campaign, rig = write_files(tmp_path, board)
        with running_twin(load_rig(rig)) as (wired, twin):
            with start_run(campaign, write_settings(tmp_path / "wired.toml", wired), out) as run:
                try:
                    wait_until(lambda: recorded(out) >= 10, 400)
                    board.lose_steps()
                    wait_until(lambda: "slip" in event_kinds(out), 200)
                    before = recorded(out)
                    wait_until(lambda: recorded(out) > before, 200)
                    twin.inject(Fault(kind="stale_frames", behind=1, fresh_stamps=True, duration_captures=12))
                    printed = run.communicate(timeout=400)[0]
                finally:
                    run.kill()
            assert run.returncode == 0, printed
            print(printed, f"largest error {label_errors_mm(out, twin.truth()).max():.3f} mm")
            assert_whole(out, twin.truth(), within_mm=0.1)
    assert "a frame from an earlier place" in printed
