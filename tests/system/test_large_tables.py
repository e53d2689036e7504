"""Tables so large that the way across them counts: the start of a run, and rows flown in pairs."""

import itertools
from unittest import mock

import numpy as np
import pytest
from campaigns import small_campaign
from memory_lab import small_rig
from simulated_runs import assert_right, messages, quick_lab
from store_data import make_setup

from csirig.acquisition.campaign.fly import flyer
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.remaining import Remaining
from csirig.acquisition.planning.campaign_file import CampaignFile, load_campaign
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.slips import baseline
from csirig.common.errors import DeviceError
from csirig.labelling.store.writer import Store
from csirig.rig.twin.faults import Fault

SLIP = {"kind": "slip", "x_mm": 0.42, "y_mm": -0.42}


class Reached(BaseException):
    pass


def large_rig(antennas=64, **twin):
    return small_rig(1, antennas, travel_mm=(500, 900), **twin)


def flown_in_pairs():
    motion = {"mode": "fly", "settle_s": 0.1}
    return small_campaign((500, 900), grid={"step_mm": 50}, motion=motion, warm_up_s=0)


def before_call(owner, name, number, action):
    original, count = getattr(owner, name), itertools.count(1)

    def counting(*arguments):
        if next(count) == number:
            action()
        return original(*arguments)

    return mock.patch.object(owner, name, counting)


@pytest.mark.parametrize("name", ["paper-grid", "paper-map"])
def test_the_papers_rig_begins_its_first_flown_row_within_two_minutes_of_simulated_time(name, tmp_path):
    campaign = CampaignFile(
        name=name, grid=load_campaign(name).grid, motion={"mode": "fly"}, validation={"model": "none"}
    )
    with (
        quick_lab(load_rig("twin-lab-los")) as (rig, lab),
        mock.patch.object(flyer, "sweep", side_effect=Reached),
        mock.patch("csirig.acquisition.engine.run.require_room"),
    ):
        with pytest.raises(Reached):
            run_campaign(campaign, rig, tmp_path)
        assert lab.clock.elapsed_s < 120


@pytest.mark.parametrize("row", [5, 6], ids=["out", "back"])
def test_a_slip_in_either_row_of_a_pair_leaves_no_wrong_label(row, tmp_path):
    with quick_lab(large_rig()) as (rig, lab):
        slip = lambda: lab.inject(Fault(**SLIP, at_capture=len(lab.truth()) + 4))  # noqa: E731
        with before_call(flyer, "sweep", row, slip):
            assert run_campaign(flown_in_pairs(), rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth(), within_mm=0.3)
    assert len(messages(tmp_path, "slip")) == 1


@pytest.mark.parametrize(("step", "number"), [("stencil_around", 4), ("_revisit", 3)], ids=["out", "back"])
@pytest.mark.parametrize("antennas", [4, 64])
def test_a_slip_on_the_baselines_way_has_it_taken_again(step, number, antennas, tmp_path):
    campaign = small_campaign((20, 900), grid={"step_mm": 20, "order": "serpentine"}, warm_up_s=0)
    with quick_lab(large_rig(antennas)) as (rig, lab):
        with before_call(baseline, step, number, lambda: lab.inject(Fault(**SLIP))):
            assert run_campaign(campaign, rig, tmp_path).state == "complete"
        assert_right(tmp_path, lab.truth(), within_mm=0.3)
    again = [text for text in messages(tmp_path, "surveyed") if "again" in text]
    assert len(again) == 1 and "the switches show" in again[0]


def test_a_homing_that_does_not_repeat_is_refused_though_no_reference_follows_it(tmp_path):
    campaign = small_campaign((20, 900), grid={"step_mm": 20, "order": "serpentine"}, warm_up_s=0)
    with (
        quick_lab(large_rig(1), table={"homing_scatter_mm": 1}) as (rig, _),
        pytest.raises(DeviceError, match="do not repeat"),
    ):
        run_campaign(campaign, rig, tmp_path)
    assert "homing moves" in next(text for text in messages(tmp_path, "surveyed") if "again" in text)


def test_a_crossing_that_was_missed_waits_until_every_row_is_flown(tmp_path):
    campaign = small_campaign((500, 500), grid={"step_mm": 2}, motion={"mode": "fly"})
    plan = make_plan(campaign, large_rig())
    with Store.open(tmp_path, make_setup(tables=1, points=len(plan))) as store:
        remaining = Remaining(plan, store, mock.Mock(table_of=np.array([0]), read_back_mm=list))
    remaining.missing[np.delete(remaining.next_batch([0]), 100)] = False
    assert remaining.next_batch([0]) == [100, *range(*plan.leg_ends[:2])]
