"""Stepped, flown and growing campaigns on rails, gantries and turntables, on the simulated clock."""

import numpy as np
import pytest
from campaigns import after_samples
from memory_lab import memory_lab, small_rig
from simulated_runs import assert_right, assert_supported, quick_lab

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.devices.open_rig import open_tables
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.rig.twin.faults import Fault

TURNTABLE = {"travel_deg": 350, "arm_mm": 100}
WALL = (60, 0, 50), (70, 200, 200)  # it stands on the floor, and z counts down from the top


def campaign(mode="step", **grid):
    keys = {"motion": {"mode": mode}, "validation": {"model": "none"}, "checks": {"warm_up_s": 0}}
    return CampaignFile(name="test", grid=grid, **keys)


def rig_of(travel_mm, **table):
    return small_rig(1, 64, travel_mm=travel_mm, table=table, subcarriers=32)


@pytest.mark.parametrize(
    ("travel_mm", "table", "grid"),
    [
        ((300,), {}, {"area_mm": [[0], [100]], "repeats": 2}),
        ((200, 200, 200), {"backlash_mm": 0.2}, {"area_mm": [[0, 0], [80, 5]], "z_mm": [0, 35]}),
        ((300,), TURNTABLE, {"area_mm": [[0], [80]], "range_deg": [340, 350], "step_deg": 10}),
    ],
    ids=["rail", "planes", "rail and turntable"],
)
def test_rows_are_flown(tmp_path, travel_mm, table, grid):
    board = {"backlash_mm": table.get("backlash_mm", 0.03)}
    with quick_lab(rig_of(travel_mm, **table), table=board) as (rig, lab):
        assert run_campaign(campaign("fly", **grid), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth())
        assert not lab.misuses()
    with open_dataset(tmp_path) as data:
        assert np.mean(data.labels["speed_mm_s"] > 0) > 0.7


def test_a_gantry_measures_on_both_sides_of_a_wall_and_mends_a_slip_behind_it(tmp_path):
    grid = {"area_mm": [[45, 20, 60], [85, 30, 70]], "step_mm": [5, 5, 10]}
    with quick_lab(rig_of((200, 200, 200), keep_out=[{"area_mm": WALL}])) as (rig, lab):
        Interlock(rig).mark_zeroed("t1")
        path_mm = [lab.carriages_mm()[0]]
        lab.tables[0].board.carriage.watch = path_mm.append
        with after_samples({20: lambda: lab.inject(Fault(kind="slip", table="t1", z_mm=-2))}):
            assert run_campaign(campaign(**grid), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth())
    along_mm = np.linspace(path_mm[:-1], path_mm[1:], 200)
    assert not ((along_mm >= WALL[0]) & (along_mm <= WALL[1])).all(-1).any()


def test_a_rail_and_a_turntable_record_side_by_side_with_repeats(tmp_path):
    rig = small_rig(2, 64, travel_mm=(300,), subcarriers=32)
    turning = rig.tables[1].model_copy(update={"travel_mm": (), **TURNTABLE})
    grid = {"area_mm": [[0], [100]], "range_deg": [310, 350], "repeats": 3}
    with quick_lab(rig.model_copy(update={"tables": (rig.tables[0], turning)})) as (rig, lab):
        assert run_campaign(campaign(**grid), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth())
        assert not lab.misuses()
    with open_dataset(tmp_path) as data:
        assert np.bincount(data.table).tolist() == [3 * 21, 3 * 9]


def test_a_rail_is_measured_until_its_map_is_good_enough(tmp_path):
    with quick_lab(rig_of((1000,))) as (rig, lab):
        outcome = run_campaign(campaign(until_db=-22, step_mm=2), rig, tmp_path)
        assert outcome.state == "complete" and "against a target of -22" in outcome.message
        assert_supported(tmp_path, lab.truth())
    with open_dataset(tmp_path) as data:
        assert len(data) < 501 / 3


def test_nothing_moves_along_a_lacking_axis_or_past_the_travel():
    with memory_lab(rig_of((300,), **TURNTABLE)) as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        for target_mm, cause in ((5, 1, 0, 0), "it has no y axis"), ((5, 0, 0, 620), "350 degrees"):
            with pytest.raises(InputError, match=cause):
                fleet.move({0: target_mm})
        assert lab.carriages_mm()[0] == pytest.approx([0, 0], abs=0.1)
        fleet.move({0: fleet.stages[0].travel_mm})
        assert lab.carriages_mm()[0] == pytest.approx([300, 350], abs=0.1) and not lab.misuses()
