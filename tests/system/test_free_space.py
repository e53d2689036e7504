"""With no echoes the references are blind, and with hard limits on the switches cannot measure either."""

import time

import numpy as np
import pytest
from campaigns import event_kinds, injecting, small_campaign
from twin_data import frequencies_hz, twin_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.twin_rig import running_twin
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.rig.radio import StationFacts
from csirig.rig.station.protocol import Measurement, as_pairs
from csirig.rig.station.server import StationServer


class FreeSpace:
    def __init__(self, rig, twin, subcarriers):
        self.antennas_mm, self.twin, self.band_hz = (
            rig.array.positions_mm(),
            twin,
            frequencies_hz(subcarriers),
        )
        self.true_mm, self.rng = {}, np.random.default_rng(0)

    def describe(self):
        return StationFacts(1, len(self.antennas_mm), self.band_hz[None], "simulated")

    def clock(self):
        return time.monotonic_ns()

    def capture(self, context):
        now_ns = self.clock()
        self.true_mm[now_ns] = self.twin.floor.users_mm(self.twin.carriages_mm())[0]
        distances_mm = np.linalg.norm(self.true_mm[now_ns] - self.antennas_mm, axis=1)
        csi = np.exp(-2j * np.pi * np.outer(distances_mm, self.band_hz) / 299_792_458e3)
        return Measurement(as_pairs(csi[None] + self.rng.normal(0, 0.01, (*csi.shape, 2)) @ [1, 1j]), now_ns)


@pytest.mark.parametrize(("rows", "columns", "subcarriers", "slip_mm"), [(8, 8, 100, 0.5), (2, 4, 16, 1.5)])
def test_a_slip_is_still_caught(tmp_path, rows, columns, subcarriers, slip_mm):
    rig = twin_rig(1, array={"rows": rows, "columns": columns}, table={"settings": {21: 1}})
    with running_twin(rig) as (rig, twin), injecting(twin, {25: {"kind": "slip", "x_mm": slip_mm + 0.7}}):
        source = FreeSpace(rig, twin, subcarriers)
        with StationServer(source, "tcp://127.0.0.1:*").in_background() as server:
            rig = rig.model_copy(
                update={"station": rig.station.model_copy(update={"endpoint": server.endpoint})}
            )
            if slip_mm > 0.5:  # its noise hides a slip of half a millimetre across the line of sight
                with pytest.raises(InputError, match=r"cannot show .*slip_mm = 0\.5"):
                    run_campaign(small_campaign((30, 30)), rig, tmp_path / "refused")
            assert (
                run_campaign(small_campaign((30, 30), slip_mm=slip_mm), rig, tmp_path / "out").state
                == "complete"
            )
    with open_dataset(tmp_path / "out") as data:
        true_mm = [source.true_mm[stamp] for stamp in data.labels["station_time_ns"].tolist()]
        assert np.abs(data.positions_mm - true_mm).max() < 0.1
    assert "slip" in event_kinds(tmp_path / "out")
