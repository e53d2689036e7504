"""Whole campaigns whose CSI is late, frozen, another user's or from a table with a dead axis."""

import numpy as np
import pytest
from campaigns import after_samples, event_kinds, injecting, label_errors_mm, rejected_reasons
from memory_lab import small_rig
from odd_stations import Delay, with_wifi_tones
from simulated_runs import assert_right, messages, quick_lab, settled_campaign

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import estimate
from csirig.acquisition.planning.plan import make_plan
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.rig.twin.faults import Fault

LATE = {"kind": "stale_frames", "behind": 1, "fresh_stamps": True}
FOR_GOOD = {"duration_s": np.inf}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def grid(step_mm, points=5, **keys):
    return settled_campaign((step_mm * (points - 1),) * 2, grid={"step_mm": step_mm}, **keys)


def assert_right_and_fresh(out, truth):
    assert_right(out, truth)
    assert judge(out).claims[Claim.FRESH].result == Result.PASSED


@pytest.mark.parametrize(("step_mm", "settle_s"), [(5, 0.1), (50, 0.1), (50, 0)])
def test_a_station_that_falls_behind_for_good_ends_the_run_and_is_named(out, step_mm, settle_s):
    campaign = grid(step_mm, 7, motion={"settle_s": settle_s}, recovery_s=10)
    with quick_lab(small_rig(2)) as (rig, lab):
        with injecting(lab, {20: LATE | FOR_GOOD}):
            outcome = run_campaign(campaign, rig, out)
        assert outcome.state == "incomplete" and "runs 1 capture behind" in outcome.message
        assert label_errors_mm(out, lab.truth()).max(initial=0) < 0.5
        lab.mend()
        assert run_campaign(campaign, rig, out).state == "complete"
        assert_right_and_fresh(out, lab.truth())


@pytest.mark.parametrize(
    "fault",
    [LATE | {"duration_captures": 40}, {"kind": "frozen_estimate", "duration_captures": 5}],
    ids=lambda fault: fault["kind"],
)
@pytest.mark.parametrize("antennas", [1, 64])
def test_stale_frames_on_a_coarse_grid_are_reported_and_retaken(out, fault, antennas):
    with quick_lab(small_rig(2, antennas)) as (rig, lab), injecting(lab, {12: fault}):
        assert run_campaign(grid(50), rig, out).state == "complete"
        assert_right_and_fresh(out, lab.truth())
    assert len(messages(out, "station-fault")) == 1


def test_a_backlog_that_comes_and_goes_between_two_checks_leaves_no_wrong_label(out):
    with quick_lab(small_rig(1, 16)) as (rig, lab):
        delay = Delay(lab)

        def fall_behind():
            delay.seconds, delay.until_s = 0.3, lab.clock.elapsed_s + 4

        with after_samples({12: fall_behind}):
            assert run_campaign(grid(50), rig, out).state == "complete"
        assert_right_and_fresh(out, lab.truth())


def test_a_slot_that_holds_another_user_s_pilot_gives_no_sample(out):
    with quick_lab(small_rig(2)) as (rig, lab):
        with injecting(lab, {12: {"kind": "leaked_pilot", "level_db": -20, **FOR_GOOD}}):
            outcome = run_campaign(grid(50, recovery_s=5), rig, out)
        assert list(outcome.missing) == ["t1"] and "leaks in from another user" in outcome.message
        assert "station-fault" not in event_kinds(out)
        assert label_errors_mm(out, lab.truth()).max() < 0.5
        assert "leaks in from another user" in run_campaign(grid(50, recovery_s=5), rig, out).message
        lab.mend()
        assert run_campaign(grid(50, recovery_s=5), rig, out).state == "complete"
        assert_right_and_fresh(out, lab.truth())


@pytest.mark.parametrize("synchronised", [False, True])
def test_users_that_change_slots_are_told_apart_by_one_antenna_in_free_space(out, synchronised):
    with quick_lab(small_rig(2, 1, room="anechoic", synchronised=synchronised)) as (rig, lab):
        with injecting(lab, {20: {"kind": "swapped_users"}}):
            if synchronised:
                with pytest.raises(InputError, match="carries user 1, not 0"):
                    run_campaign(grid(5, 7), rig, out)
            else:
                assert "another table's channel" in run_campaign(grid(5, 7), rig, out).message
        assert "station-fault" not in event_kinds(out)
        lab.mend()
        assert run_campaign(grid(5, 7), rig, out).state == "complete"
        assert_right(out, lab.truth())


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_without_switches_and_with_a_dead_motor_is_refused(out, axis):
    with quick_lab(small_rig(2, table={"homing": "manual"})) as (rig, lab):
        for table in rig.tables:
            Interlock(rig).mark_zeroed(table.name)
        lab.inject(Fault(kind="dead_motor", table=1, axis=axis))
        with pytest.raises(InputError, match=f"table t2 does not move its user along its {'xy'[axis]} axis"):
            run_campaign(grid(50), rig, out)
    assert not judge(out).counts.recorded


def test_a_step_back_of_the_computer_s_clock_is_an_event_and_keeps_the_samples_in_order(out):
    with quick_lab(small_rig(1, 16)) as (rig, lab), after_samples({12: lambda: lab.clock.step_utc(-3600)}):
        assert run_campaign(grid(50), rig, out).state == "complete"
    with open_dataset(out) as data:
        gaps_s = np.diff(data.labels["time_ns"][data.sample_id.argsort()]) / 1e9
    assert gaps_s.min() > 0 and gaps_s.max() < 60
    (message,) = messages(out, "clock-stepped")
    assert "-3600.0 s" in message


RADIOS = {
    "two receivers": (64, {"clock_groups": [list(range(32)), list(range(32, 64))]}),
    "one tone": (16, {"subcarriers": 1}),
    "one tone, no phase lock": (16, {"subcarriers": 1, "synchronised": False}),
    "amplitudes": (16, {"has_phase": False}),
    "four Wi-Fi links": (4, {"subcarriers": 30, "clock_groups": "each"}),
    "four antennas in free space": (4, {"room": "anechoic", "synchronised": False}),
}


@pytest.mark.parametrize("radio", RADIOS)
def test_no_kind_of_radio_raises_a_false_alarm(out, radio):
    antennas, twin = RADIOS[radio]
    lab = quick_lab(small_rig(1, antennas, **twin))
    with with_wifi_tones(lab) if "Wi-Fi" in radio else lab as (rig, lab):
        outcome = run_campaign(settled_campaign((100, 45)), rig, out)
        assert outcome.state == "complete", outcome.message
        assert_right(out, lab.truth())
    assert not rejected_reasons(out)
    assert not {"disturbance", "station-fault", "slip"} & set(event_kinds(out))


def test_the_plan_foresees_the_time_of_a_radio_that_sees_no_step(out):
    rows = {"area_mm": [[0, 0], [100, 5]], "order": "serpentine"}
    campaign = CampaignFile(name="c", grid=rows, validation={"model": "none"})
    with quick_lab(small_rig(2, 4, room="anechoic")) as (rig, _):
        assert run_campaign(campaign, rig, out).state == "complete"
    with open_dataset(out) as data:
        stop_s = np.median(np.diff(np.unique(data.labels["time_ns"]))) / 1e9
    plan = make_plan(campaign, rig)
    cost = estimate(campaign, rig, plan)
    usual_s, excursion_s = (cost.duration_s - cost.checks_s) / cost.stops, cost.excursions_s / cost.stops
    assert excursion_s / 2 < stop_s - usual_s < excursion_s
    assert not estimate(campaign, small_rig(2), plan).excursions_s
