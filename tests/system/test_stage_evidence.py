"""Evidence on every axis: rails, gantries and turntables. `benchmarks/matrix.py --stages` has far more."""

import numpy as np
import pytest
from campaigns import after_samples, assert_whole, rejected_reasons
from fault_matrix import Cell, run_cell, shortfalls
from memory_lab import memory_lab, small_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.rig_file import RigFile
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim
from csirig.rig.twin.faults import Fault


def campaign_of(**grid):
    return CampaignFile(name="test", grid=grid, validation={"model": "none"}, checks={"warm_up_s": 0})


@pytest.mark.parametrize(
    "cell",
    [
        Cell(1, 5, "random", "drift512", "step", "slip", kind="rail"),
        Cell(4, 50, "locked", "drift32", "step", "slip-x", kind="gantry"),
        Cell(1, 50, "random", "anechoic", "step", "slip-y", kind="gantry"),
        Cell(64, 5, "locked", "drift32", "step", "slip", kind="gantry"),
        Cell(64, 5, "locked", "drift32", "step", "slip", kind="turntable"),
        Cell(4, 50, "random", "drift512", "step", "slip-back", kind="turntable"),
    ],
    ids=str,
)
def test_a_slip_of_a_mm_or_a_degree_ends_with_the_plan_complete_and_no_wrong_label(cell, tmp_path):
    seen = run_cell(cell, tmp_path / "data")
    assert seen.ending == "complete" and "slip" in seen.alarms and seen.retaken
    assert seen.worst_mm < 0.1 and not shortfalls(cell, seen)


@pytest.mark.parametrize("kind", ["rail", "gantry", "turntable"])
def test_a_stage_that_moves_the_other_way_is_refused_with_the_key(kind, tmp_path):
    seen = run_cell(Cell(64, 50, "locked", "drift32", "step", "mirrored", kind=kind), tmp_path / "data")
    key = {"rail": "rotation_deg = 180", "gantry": 'z_homes_at = "top"', "turntable": "clockwise = true"}
    assert (seen.ending, seen.samples) == ("refused", 0) and key[kind] in seen.message


def test_boards_that_forbid_touching_their_switches_in_a_rig_of_mixed_kinds(tmp_path):
    """The CSI alone must show each slip, and each table steps only along its own axes."""
    given = small_rig(3, 64, subcarriers=32).model_dump(exclude_unset=True)
    kinds = (
        {"travel_mm": (400,)},
        {"travel_mm": (300, 300, 200)},
        {"travel_mm": (), "travel_deg": 350, "arm_mm": 100},
    )
    given["tables"] = [table | kind for table, kind in zip(given["tables"], kinds, strict=True)]
    areas_mm = {"t1": [[0], [350]], "t2": [[0, 0, 0], [150, 100, 100]]}
    with memory_lab(RigFile(**given), table={"settings": {21: 1}}) as (rig, lab):

        def slip():
            for name, key in ("t1", "x_mm"), ("t2", "z_mm"), ("t3", "angle_deg"):
                lab.inject(Fault(kind="slip", table=name, **{key: 1}))

        with after_samples({5: slip}):
            campaign = campaign_of(step_mm=50, table_areas_mm=areas_mm, step_deg=20)
            assert run_campaign(campaign, rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth(), 0.2)
        assert not lab.misuses()
    assert "limit switches" not in judge(tmp_path).claims[Claim.POSITION].detail


def test_a_turn_that_x_and_y_make_up_for_is_found(tmp_path):
    """The antenna stays where it was, so only the switches can show that it faces another way."""
    rig = small_rig(1, 16, table={"travel_deg": 350, "arm_mm": 100}, subcarriers=16)
    with memory_lab(rig) as (rig, lab):
        slip = Fault(kind="slip", y_mm=-1.745, angle_deg=1)
        with after_samples({5: lambda: lab.inject(slip)}):
            campaign = campaign_of(area_mm=[[20, 20], [40, 30]], range_deg=[0, 0])
            assert run_campaign(campaign, rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth(), 0.2)
    assert len(rejected_reasons(tmp_path)) >= 10


@pytest.mark.parametrize("frozen", [False, True])
def test_repeats_are_shown_fresh_and_a_frozen_estimate_among_them_is_not_kept(frozen, tmp_path):
    rig = small_rig(1, 4, travel_mm=(400,), subcarriers=32)
    with memory_lab(rig, synchronised=False) as (rig, lab):
        freeze = Fault(kind="frozen_estimate", duration_captures=20)
        with after_samples({14: lambda: lab.inject(freeze)} if frozen else {}):
            assert run_campaign(campaign_of(step_mm=50, repeats=6), rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth())
    with open_dataset(tmp_path) as data:
        assert (data.labels["evidence"] & Claim.FRESH).all()
        csi = data.csi[np.argsort(data.point)].reshape(len(data), -1)
    change = np.linalg.norm(np.diff(csi, axis=0), axis=1) / np.linalg.norm(csi[1:], axis=1)
    assert change.min() > 0.1  # each has a phase and a timing of its own
    assert frozen or not rejected_reasons(tmp_path)
