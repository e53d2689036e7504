"""Whole campaigns on the twin's tables, with each bridge in place of the twin's radio.

These radios know nothing of the tables, so the bridges declare their CSI as replayed.
"""

import numpy as np
import pytest
from station_helpers import (
    EXAMPLES,
    bridge,
    excess_over_bound_db,
    gnu_radio_rehearsal,
    octave_testbed,
)
from twin_data import twin_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.twin_rig import running_twin
from csirig.labelling import open_dataset
from csirig.rig.bridges.pilots import Pilot

CAMPAIGN = {
    "name": "bridged",
    "grid": {"step_mm": 5, "area_mm": [[0, 0], [10, 5]]},
    "motion": {"settle_s": 0},
    "validation": {"model": "none"},
}


def record(folder, tables, rows, columns, *arguments):
    """(users, stops, antennas, subcarriers), as stored."""
    simulated = twin_rig(tables=tables, array={"rows": rows, "columns": columns})
    with (
        bridge(*arguments, "--source", "replayed", "--timeout-s", 60) as endpoint,
        running_twin(simulated) as (rig, _),
    ):
        link = rig.station.model_copy(update={"endpoint": endpoint, "timeout_s": 70})
        rig = rig.model_copy(update={"station": link})
        assert run_campaign(CampaignFile.model_validate(CAMPAIGN), rig, folder / "out").state == "complete"
    with open_dataset(folder / "out") as data:
        assert len(data) == 6 * tables
        return np.array([data.csi[np.flatnonzero(data.user == user)] for user in range(tables)])


def test_gnu_radio_carries_four_users_within_1_db_of_the_bound(tmp_path):
    with gnu_radio_rehearsal(tmp_path) as options:
        csi = record(tmp_path, 4, 2, 2, "iq", *options)
    taps = np.load(tmp_path / "taps.npy")
    assert abs(excess_over_bound_db(csi.swapaxes(0, 1), taps, Pilot(4, 100), 0.01)) < 1


def test_octave_writes_the_files(tmp_path):
    with octave_testbed(tmp_path) as options:
        csi = record(tmp_path, 4, 8, 8, "folder", *options)
    user, _, antenna, subcarrier = np.indices(csi.shape)
    assert np.abs(csi - np.exp(1j * (user + 1) * (0.3 * antenna - 0.02 * subcarrier))).max() < 0.2
    assert len(np.unique(csi[0, :, 0, 0])) == 6


def test_pyvisa_sim_is_recorded(tmp_path):
    pytest.importorskip("pyvisa_sim")
    options = ["--visa-library", f"{EXAMPLES / 'simulated_vna.yaml'}@sim", "--switch", "TCPIP::switch::INSTR"]
    csi = record(tmp_path, 1, 2, 2, "vna", "TCPIP::vna::INSTR", *options, "--antennas", 4)
    assert csi.shape == (1, 6, 4, 16) and np.allclose(csi, 0.01 + 0.01j, atol=3e-4)
