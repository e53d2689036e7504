"""Campaigns that measure until their channel map is good enough, on the simulated clock."""

import numpy as np
from campaigns import after_samples
from memory_lab import small_rig
from simulated_runs import assert_supported, messages, quick_lab
from true_channel import decibels, errors, lab_truth

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.labelling import open_dataset
from csirig.labelling.channel_map import ChannelMap
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim
from csirig.rig.twin.faults import Fault

SIDE_MM = 135


def until(error_db, mode="fly", step_mm=9):
    grid = {"step_mm": step_mm, "area_mm": ((0, 0), (SIDE_MM, SIDE_MM)), "until_db": error_db}
    return CampaignFile(name="map", grid=grid, motion={"mode": mode}, validation={"model": "none"})


def true_error_db(lab, folder, own_clocks=False):
    places_mm = np.random.default_rng(0).uniform(0, SIDE_MM, (40, 2))
    points_mm, truth = lab_truth(lab, places_mm, lab.truth()["lab_time_s"])
    with open_dataset(folder) as data:
        found, radio = ChannelMap(data).at(points_mm), data.setup.radio()
    return decibels(errors(found.csi, truth, radio if own_clocks else None))


def test_a_flown_campaign_mends_a_slip_and_ends_when_the_target_holds(tmp_path):
    with quick_lab(small_rig(subcarriers=32)) as (rig, lab):
        with after_samples({3: lambda: lab.inject(Fault(kind="slip", table="t2", y_mm=2))}):
            outcome = run_campaign(until(-25), rig, tmp_path)
        assert outcome.state == "complete" and "against a target of -25" in outcome.message
        assert true_error_db(lab, tmp_path) < -25
        assert_supported(tmp_path, lab.truth())
        judgement = judge(tmp_path)
        assert judgement.counts.recorded <= 2 * (7 * 16 + 2 * 24) and judgement.counts.retaken
        assert judgement.claims[Claim.POSITION].unchecked  # rows so far apart do not vouch for each other

        captures = len(lab.truth())
        hopeless = run_campaign(until(-50), rig, tmp_path)
        assert (
            hopeless.state == "incomplete"
            and "out of reach (The room and the radio drift" in hopeless.message
        )
        assert run_campaign(until(-20), rig, tmp_path).state == "complete"
        assert len(lab.truth()) == captures and judge(tmp_path).counts == judgement.counts


def test_rows_are_added_until_the_target_holds_although_the_run_is_cut_short(tmp_path):
    """Antennas with a clock each need rows twice as close."""

    def interrupt():
        raise KeyboardInterrupt

    campaign, first = until(-22, "step"), 4 * 16 + 24
    with quick_lab(small_rig(1, 4, subcarriers=32, clock_groups="each")) as (rig, lab):
        with after_samples({first + 30: interrupt}):
            assert run_campaign(campaign, rig, tmp_path).state == "stopped"
        cut_short = judge(tmp_path)
        assert not cut_short.complete and cut_short.counts.planned > first and cut_short.counts.missing
        assert any("where it is poor" in message for message in messages(tmp_path, "surveyed"))
        lab.inject(Fault(kind="restart"))
        assert run_campaign(campaign, rig, tmp_path).state == "complete"
        assert_supported(tmp_path, lab.truth())
        assert judge(tmp_path).counts.recorded == cut_short.counts.planned < 16 * 16
        rounds = judge(tmp_path).inputs.map_target.rounds
        assert rounds[0]["t1"].error_db > -22 > rounds[1]["t1"].error_db
        assert true_error_db(lab, tmp_path, own_clocks=True) < -22


def test_a_target_that_needs_rows_closer_than_the_step_is_reported(tmp_path):
    with quick_lab(small_rig(1, 4, subcarriers=32, clock_groups="each")) as (rig, _):
        outcome = run_campaign(until(-25, "step", 45), rig, tmp_path)
    assert outcome.state == "incomplete" and "out of reach" in outcome.message
    assert judge(tmp_path).counts.recorded == 16 + 24


def test_a_few_first_rows_are_not_taken_for_drift(tmp_path):
    grid = {"step_mm": 9, "area_mm": ((0, 0), (90, 90)), "until_db": -25}
    campaign = CampaignFile(name="map", grid=grid, validation={"model": "none"})
    with quick_lab(small_rig(1, 16, subcarriers=16)) as (rig, _):
        outcome = run_campaign(campaign, rig, tmp_path)
    assert outcome.state == "complete", outcome.message
