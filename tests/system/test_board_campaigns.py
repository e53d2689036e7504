"""Whole campaigns on boards that misbehave, or are built otherwise."""

import pytest
from campaigns import assert_whole, small_campaign
from memory_lab import memory_lab, small_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.interlock import Interlock
from csirig.labelling import open_dataset
from csirig.rig.twin.faults import Fault


@pytest.mark.parametrize(("kind", "duration_s"), [("reset_pin", 0.2), ("vanish", 20), ("mute", 20)])
def test_a_brown_out_a_replugged_cable_and_a_mute_board_recover_alone(tmp_path, kind, duration_s):
    campaign = small_campaign((20, 10), motion={"settle_s": 0.1})
    with memory_lab(small_rig(2, 16)) as (rig, lab):
        lab.inject(Fault(kind=kind, table="t1", duration_s=duration_s, at_capture=40))
        assert run_campaign(campaign, rig, tmp_path / "out").state == "complete"
        assert lab.clock.elapsed_s > duration_s and not Interlock(rig).latched()


def test_a_corexy_table_flies(tmp_path):
    campaign = small_campaign((200, 15), motion={"mode": "fly", "settle_s": 0.1})
    with memory_lab(small_rig(1, 64), table={"corexy": True}) as (rig, lab):
        assert run_campaign(campaign, rig, tmp_path / "out").state == "complete"
        assert_whole(tmp_path / "out", lab.truth())
    with open_dataset(tmp_path / "out") as data:
        assert (data.labels["speed_mm_s"] > 0).mean() > 0.5
