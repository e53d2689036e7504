"""A cable that pulls the antenna aside at one place of a rail, a turntable or a gantry, with one antenna."""

import pytest
from campaigns import label_errors_mm, rejected_reasons
from memory_lab import small_rig
from simulated_runs import quick_lab

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.row_check import JUMPS_THERE
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.rig.twin.faults import Fault

STAGES = {  # the rig, the grid, the pull, and the place as the outcome names it
    "rail with repeats": (
        {"travel_mm": (400,)},
        {"area_mm": [[0], [200]], "step_mm": 5, "repeats": 2},
        {"at_x_mm": 150, "x_mm": 3},
        "(150) mm",
    ),
    "turntable": (
        {"travel_mm": (), "table": {"travel_deg": 350, "arm_mm": 100}},
        {"range_deg": [0, 160], "step_deg": 4, "order": "serpentine"},
        {"at_angle_deg": 120, "angle_deg": 2},
        "120 degrees",
    ),
    "upright line": (
        {"travel_mm": (300, 300, 300)},
        {"area_mm": [[20, 20, 0], [20, 20, 200]], "step_mm": 5},
        {"at_x_mm": 20, "at_y_mm": 20, "at_z_mm": 150, "x_mm": 3},
        "(20, 20, 150) mm",
    ),
}


@pytest.mark.parametrize("stage", STAGES)
def test_the_pulled_place_is_left_empty_and_at_most_one_beside_it(tmp_path, stage):
    (keys, grid, pull, place), out = STAGES[stage], tmp_path / "out"
    campaign = CampaignFile(name="pulled", grid=grid, validation={"model": "none"})
    with quick_lab(small_rig(1, 1, **keys)) as (rig, lab):
        lab.inject(Fault(kind="pulled_aside", **pull))
        outcome = run_campaign(campaign, rig, out)
        assert (
            outcome.missing["t1"] / grid.get("repeats", 1) in (1, 2) and f"t1 at {place}" in outcome.message
        )
        assert JUMPS_THERE in rejected_reasons(out)
        assert label_errors_mm(out, lab.truth()).max() < 0.5 and not lab.misuses()
