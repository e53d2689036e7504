"""Campaigns on real samples and, where an image is given, on the real firmware."""

import numpy as np
import pytest
from campaigns import after_samples, assert_whole, event_kinds, rejected_reasons, small_campaign
from real_board import FAST_HOMING, real_board
from twin_data import twin_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.replay_station import Replay
from csirig.acquisition.twin_rig import running_twin, with_twin
from csirig.labelling import open_dataset
from csirig.rig.station.server import StationServer

ULA = {"kind": "ula"}


@pytest.fixture
def ula_line(reference_data):
    folder = reference_data / "data/kuleuven-grid/ULA_lab_LoS"
    with StationServer(Replay(folder), "tcp://127.0.0.1:*").in_background() as server:
        yield server.endpoint, np.array([np.load(file) for file in sorted(folder.glob("samples/*.npy"))])


def rewired(rig, **changes):
    station = rig.station.model_copy(update={"endpoint": changes.pop("endpoint", rig.station.endpoint)})
    return rig.model_copy(update={"station": station, "tables": (rig.tables[0].model_copy(update=changes),)})


def line_campaign():
    return small_campaign((0, 50), grid={"order": "serpentine"})


def test_real_samples_are_stored_bit_for_bit_and_none_is_rejected(ula_line, tmp_path):
    endpoint, real = ula_line
    with running_twin(twin_rig(1, array=ULA)) as (rig, _):
        assert (
            run_campaign(line_campaign(), rewired(rig, endpoint=endpoint), tmp_path / "out").state
            == "complete"
        )
    with open_dataset(tmp_path / "out") as data:
        assert data.csi[:].tobytes() == real.tobytes()
        assert data.setup.source == "replayed"
    assert not rejected_reasons(tmp_path / "out")


def test_labels_match_the_real_firmware_s_carriage(ula_line, reference_data, tmp_path):
    (endpoint, real), true_mm = ula_line, []
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board:
        rig = rewired(twin_rig(1, array=ULA), endpoint=endpoint, port=board.port).model_copy(
            update={"twin": None}
        )
        with after_samples({n + 1: lambda: true_mm.append(board.truth_mm()) for n in range(11)}):
            assert run_campaign(line_campaign(), rig, tmp_path / "out").state == "complete"
    with open_dataset(tmp_path / "out") as data:
        assert data.csi[:].tobytes() == real.tobytes()
        errors_mm = np.abs(data.positions_mm[:, :2] - (-1437, 1155) - true_mm)
    print(f"largest error {errors_mm.max():.4f} mm")
    assert errors_mm.max() < 0.05


@pytest.mark.timeout(900)
def test_a_reboot_and_lost_steps_on_the_real_firmware_leave_no_wrong_label(reference_data, tmp_path):
    with real_board(reference_data, tmp_path, *FAST_HOMING, seconds=900) as board:
        rig = rewired(twin_rig(1), port=board.port)
        rig = with_twin(rig, realtime=True, tables={"t1": {"position_file": board.truth_file}})
        with running_twin(rig) as (wired, twin), after_samples({25: board.reboot, 60: board.lose_steps}):
            assert run_campaign(small_campaign((50, 40)), wired, tmp_path / "out").state == "complete"
            assert_whole(tmp_path / "out", twin.truth(), within_mm=0.05)
    assert {"table-fault", "slip"} <= set(event_kinds(tmp_path / "out"))
