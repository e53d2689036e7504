"""A label counts only with evidence: rigs that show little, and faults that once passed unseen."""

import re

import numpy as np
import pytest
from campaigns import after_samples, event_kinds, injecting, label_errors_mm, rejected_reasons, true_records
from memory_lab import small_rig
from simulated_runs import (
    assert_right,
    assert_supported,
    epoch_reasons,
    messages,
    quick_lab,
    settled_campaign,
)

from csirig.acquisition.campaign.audit_worker import AuditWorker
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.planning import plan as plans
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.slips.decision import Observation
from csirig.acquisition.slips.references import References
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.dsp.fingerprint import Slip
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.faults import Fault

HARD_LIMITS = {"settings": {21: 1}}
SLIP = {"kind": "slip", "x_mm": 0.42, "y_mm": -0.42}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def coarse(area_mm=(100, 60), step_mm=10, **keys):
    return settled_campaign(area_mm, grid={"step_mm": step_mm}, **keys)


def in_changed_room(out, truth):
    with open_dataset(out) as data:
        return true_records(data.labels, truth)["door_opened"] > 0, data.epoch


@pytest.mark.parametrize(
    ("antennas", "twin"),
    [
        (1, {"synchronised": False}),
        (1, {"room": "anechoic"}),
        (4, {"clock_groups": "each", "drift_sources": 512}),
        (16, {"has_phase": False}),
        (16, {"clock_groups": [list(range(8)), list(range(8, 16))], "drift_sources": 0}),
        (64, {"drift_sources": 512}),
        (64, {"room": "anechoic"}),
    ],
    ids=str,
)
def test_any_radio_s_small_slip_is_mended_where_the_switches_can_be_touched(out, antennas, twin):
    with quick_lab(small_rig(1, antennas, **twin)) as (rig, lab), injecting(lab, {40: SLIP}):
        assert run_campaign(coarse(), rig, out).state == "complete"
        assert_right(out, lab.truth())
    assert len(messages(out, "slip")) == 1
    assert "disturbance" not in event_kinds(out)
    assert "slips that cancel between two checks" in judge(out).claims[Claim.POSITION].unchecked


@pytest.mark.parametrize("faults", [{}, {40: SLIP}], ids=["no slip", "a slip"])
def test_drift_that_outlives_homing_does_not_excuse_what_the_switches_measured(out, faults, monkeypatch):
    drift = Observation.SUSPECT, Slip(np.array([3.0, -2.0]), 1.0)
    monkeypatch.setattr(References, "observe", lambda *_: drift)
    with quick_lab(small_rig(1, 4)) as (rig, lab), injecting(lab, faults):
        assert run_campaign(coarse(), rig, out).state == "complete"
        assert_right(out, lab.truth())
    assert len(messages(out, "slip")) == len(faults)


@pytest.mark.parametrize(
    "twin", [{}, {"has_phase": False}, {"clock_groups": "each"}, {"drift_sources": 512}], ids=str
)
def test_with_hard_limits_a_large_array_needs_no_switches(out, twin):
    with quick_lab(small_rig(1, **twin), table=HARD_LIMITS) as (rig, lab), injecting(lab, {40: SLIP}):
        assert run_campaign(coarse(), rig, out).state == "complete"
        assert_right(out, lab.truth())


@pytest.mark.parametrize(
    "rig",
    [
        small_rig(1, 4, room="anechoic", synchronised=False),
        small_rig(1, 1, synchronised=False, snr_db=20, subcarriers=52, bandwidth_hz=16.25e6),
    ],
    ids=["no echoes", "one antenna"],
)
def test_a_rig_that_can_show_no_slip_is_refused_until_its_user_accepts_that(out, rig):
    with quick_lab(rig, table=HARD_LIMITS) as (rig, _):
        with pytest.raises(InputError, match=r"(?s)slip_mm = 0\.5.*more antennas.*slip_mm = ") as refusal:
            run_campaign(coarse(), rig, out)
        assert "$21" not in str(refusal.value)
        assert not judge(out).counts.recorded
        assert run_campaign(coarse(slip_mm="Unchecked"), rig, out).state == "complete"
    with open_dataset(out) as data, Metadata(out) as metadata:
        assert np.isnan(data.labels["uncertainty_mm"]).all()
        assert not (data.labels["evidence"] & Claim.POSITION).any()
        visits = metadata.references()
    assert "in place" not in visits["verdict"][np.isinf(visits["sigma_mm"])]
    assert judge(out).claims[Claim.POSITION].result == Result.CANNOT_TELL


def test_a_small_array_records_with_the_line_that_its_refusal_gives(out):
    rig = small_rig(1, 4, synchronised=False)
    with quick_lab(rig, table=HARD_LIMITS) as (rig, lab):
        with pytest.raises(InputError) as refusal:
            run_campaign(coarse((200, 200), 20), rig, out)
        slip_mm = float(re.fullmatch(r"(?s).*\n +slip_mm = (.*)", str(refusal.value))[1])
        with injecting(lab, {50: {"kind": "slip", "x_mm": 2}}):
            assert run_campaign(coarse((200, 200), 20, slip_mm=slip_mm), rig, out).state == "complete"
        assert_right(out, lab.truth(), within_mm=slip_mm)


@pytest.mark.parametrize(
    ("antennas", "twin", "table"),
    [(64, {}, {}), (64, {}, HARD_LIMITS), (4, {}, {}), (1, {"room": "anechoic", "synchronised": False}, {})],
    ids=str,
)
def test_backlash_that_the_rig_file_does_not_state_is_found(out, antennas, twin, table):
    with quick_lab(small_rig(1, antennas, **twin), table={"backlash_mm": 0.6, **table}) as (rig, lab):
        assert run_campaign(coarse(), rig, out).state == "complete"
        assert_right(out, lab.truth(), within_mm=0.2 if antennas > 1 else 0.5)
    assert any("backlash" in message for message in messages(out, "surveyed"))


def test_a_small_array_finds_a_pulled_point_along_its_row_and_again_in_the_next_run(out):
    campaign = settled_campaign((70, 25), grid={"order": "serpentine"})
    with quick_lab(small_rig(1, 1)) as (rig, lab):
        lab.inject(Fault(kind="pulled_aside", at_x_mm=30, at_y_mm=20, x_mm=3, y_mm=0))
        for _ in range(2):
            outcome = run_campaign(campaign, rig, out)
            assert outcome.missing == {"t1": 1} and "table t1 at (30, 20) mm" in outcome.message
            assert_supported(out, lab.truth())
        lab.tables[0].board.carriage.pulls.clear()
        assert run_campaign(campaign, rig, out).state == "complete"
        assert_right(out, lab.truth())


@pytest.mark.parametrize(
    ("antennas", "twin", "slip"),
    [
        (1, {"drift_sources": 512}, {"x_mm": -1.5, "y_mm": 1, "moves": 7}),
        (4, {"synchronised": False}, {"x_mm": 0, "y_mm": 1.5, "moves": 25}),
        (4, {"room": "anechoic"}, {"x_mm": 1, "y_mm": -1, "moves": 4}),
    ],
    ids=str,
)
def test_slips_that_cancel_are_mended_where_the_antennas_shapes_show_little(out, antennas, twin, slip):
    faults = {52: {"kind": "cancelling_slips", **slip}}
    with quick_lab(small_rig(1, antennas), **twin) as (rig, lab), injecting(lab, faults):
        assert run_campaign(settled_campaign((80, 30)), rig, out).state == "complete"
        assert_right(out, lab.truth())
    assert judge(out).counts.retaken > 0


@pytest.mark.parametrize("x_mm", [0, 70])
@pytest.mark.parametrize("y_mm", [15, 20])
def test_a_faintly_pulled_point_at_the_end_of_a_row_is_left_empty(out, x_mm, y_mm):
    with quick_lab(small_rig(1, 1)) as (rig, lab):
        lab.inject(Fault(kind="pulled_aside", at_x_mm=x_mm, at_y_mm=y_mm, x_mm=1.5, y_mm=-1))
        outcome = run_campaign(settled_campaign((70, 45)), rig, out)
        assert outcome.missing == {"t1": 1} and f"table t1 at ({x_mm}, {y_mm}) mm" in outcome.message
        assert_supported(out, lab.truth())


def test_a_small_arrays_dataset_that_began_with_a_lattice_goes_on_in_that_order(out, monkeypatch):
    campaign, left_s = settled_campaign((40, 20)), [np.inf]
    with quick_lab(small_rig(1, 4)) as (rig, lab):
        with monkeypatch.context() as earlier, after_samples({20: left_s.clear}):
            earlier.setattr(plans, "is_fine_for_few_antennas", lambda *_: False)
            began = run_campaign(campaign, rig, out, time_left_s=lambda: sum(left_s))
        assert 0 < began.missing["t1"] < 45
        assert Metadata(out).setup.identity["plan"] != plans.make_plan(campaign, rig).digest()
        assert run_campaign(campaign, rig, out).state == "complete"
        assert_right(out, lab.truth())
    with open_dataset(out) as data:
        assert len(np.unique(data.labels["commanded_mm"], axis=0)) == len(data) == 45


def test_an_antenna_of_a_small_array_that_dies_is_not_taken_for_a_slip(out):
    faults = {60: {"kind": "dead_antenna", "duration_s": float("inf")}}
    with quick_lab(small_rig(1, 4)) as (rig, lab), injecting(lab, faults):
        assert run_campaign(settled_campaign((80, 30)), rig, out).state == "complete"
        assert_right(out, lab.truth())
    assert judge(out).counts.retaken <= 2  # the samples on each side of the change


def test_a_pulled_point_on_a_flown_row_is_left_empty_in_a_room_with_no_echoes(out):
    with quick_lab(small_rig(1, room="anechoic")) as (rig, lab):
        lab.inject(Fault(kind="pulled_aside", at_x_mm=100, at_y_mm=5, x_mm=2, y_mm=-1))
        outcome = run_campaign(settled_campaign((200, 10), motion={"mode": "fly"}), rig, out)
        assert outcome.missing == {"t1": 1} and "table t1 at (100, 5) mm" in outcome.message
        assert_supported(out, lab.truth())


def test_a_point_that_fails_every_retake_is_rejected_and_named(out):
    with quick_lab(small_rig(1)) as (rig, lab):
        lab.inject(Fault(kind="pulled_aside", at_x_mm=30, at_y_mm=20, x_mm=3, y_mm=0))
        outcome = run_campaign(settled_campaign((60, 40)), rig, out)
        assert outcome.state == "incomplete"
        assert re.search(r"audit rejected every retake .* table t1 at \(30, 20\) mm", outcome.message)
        assert_supported(out, lab.truth())
        lab.tables[0].board.carriage.pulls.clear()
        assert run_campaign(settled_campaign((60, 40)), rig, out).state == "complete"
        assert_right(out, lab.truth())


def test_a_station_that_stays_one_frame_late_leaves_no_wrong_label(out):
    late = {"kind": "stale_frames", "behind": 1, "fresh_stamps": True, "duration_s": np.inf}
    with quick_lab(small_rig(2)) as (rig, lab), injecting(lab, {20: late}):
        assert run_campaign(settled_campaign((30, 30)), rig, out).state == "incomplete"
        assert_supported(out, lab.truth())


@pytest.mark.parametrize(("antennas", "step_mm", "shows"), [(64, 5, True), (64, 50, False), (4, 5, False)])
def test_a_dataset_says_whether_what_comes_and_goes_would_have_shown(out, antennas, step_mm, shows):
    with quick_lab(small_rig(1, antennas, drift_sources=0)) as (rig, _):
        assert run_campaign(coarse((6 * step_mm, 6 * step_mm), step_mm), rig, out).state == "complete"
    for claim in Claim.POSITION, Claim.SAME_ROOM:
        check = judge(out).claims[claim]
        assert (check.result, not check.unchecked) == (Result.PASSED, shows)


def test_an_interrupted_audit_is_owed_and_then_needs_no_transmitter(out, monkeypatch):
    step = AuditWorker.step

    def interrupted(worker, final, also):
        if final:
            raise KeyboardInterrupt
        return step(worker, final, also)

    with quick_lab(small_rig(1)) as (rig, lab):
        with monkeypatch.context() as patch:
            patch.setattr(AuditWorker, "step", interrupted)
            assert run_campaign(settled_campaign((40, 30)), rig, out).state == "stopped"
        assert judge(out).verdict == "unaudited"
        lab.inject(Fault(kind="silent_user", duration_s=np.inf))
        homings = event_kinds(out).count("homed")
        assert run_campaign(settled_campaign((40, 30)), rig, out).state == "complete"
    assert event_kinds(out).count("homed") == homings
    with Metadata(out) as metadata:
        assert metadata.fact("audit")["t1"]["samples"] == 63


@pytest.mark.parametrize(("antennas", "twin"), [(64, {}), (4, {"synchronised": False}), (1, {})], ids=str)
def test_new_antenna_phases_open_an_epoch(out, antennas, twin):
    began = []
    with quick_lab(small_rig(2, antennas, **twin)) as (rig, lab):
        with after_samples(
            {45: lambda: (began.append(len(lab.truth())), lab.inject(Fault(kind="new_phases")))}
        ):
            assert run_campaign(coarse((400, 400), 50), rig, out).state == "complete"
        assert_right(out, lab.truth())
        with open_dataset(out) as data:
            assert ((true_records(data.labels, lab.truth())["capture"] >= began[0]) == data.epoch).all()
    assert epoch_reasons(out) == ["started", "radio-changed"]


@pytest.mark.parametrize("seed", range(2))
def test_a_door_ends_the_run_and_an_accepted_change_opens_an_epoch(out, seed):
    campaign, rig = coarse((140, 140), pause_s=0, disturbance_s=5), load_rig("twin-demo")
    with quick_lab(rig, seed=seed) as (wired, lab), injecting(lab, {30 + 80 * seed: {"kind": "room_door"}}):
        outcome = run_campaign(campaign, wired, out)
        assert outcome.state == "incomplete" and "--accept-change" in outcome.message
        assert not in_changed_room(out, lab.truth())[0].any()
        before = judge(out).counts.recorded
    with quick_lab(rig, seed=seed + 10) as (wired, lab):
        lab.inject(Fault(kind="room_door"))
        assert "--accept-change" in run_campaign(campaign, wired, out).message
        assert judge(out).counts.recorded == before
        assert run_campaign(campaign, wired, out, accept_change=True).state == "complete"
    assert epoch_reasons(out)[-1] == "room-changed"
    assert len(messages(out, "surveyed")) == 2
    with open_dataset(out) as data:
        assert np.sum(data.epoch == 0) >= 0.98 * before > 0


def test_a_flown_campaign_finishes_its_other_tables_when_one_is_lost(out):
    campaign = settled_campaign((200, 30), motion={"mode": "fly"}, recovery_s=0)
    with quick_lab(small_rig(2)) as (rig, lab), injecting(lab, {2: {"kind": "dead", "table": 1}}):
        assert list(run_campaign(campaign, rig, out).missing) == ["t2"]
        assert label_errors_mm(out, lab.truth()).max() < 0.5


def captures_in_means(out, table):
    with Metadata(out) as metadata:
        names = metadata.query("SELECT name FROM arrays WHERE name LIKE ?", f"means/{table}/%")
        return np.concatenate([metadata.arrays(name)["captures"] for (name,) in names])


@pytest.mark.parametrize(
    ("antennas", "twin", "captures"),
    [
        (1, {"synchronised": False}, 64),
        (1, {"synchronised": False, "capture_s": 0.025}, 64),
        (1, {"synchronised": False, "room": "anechoic"}, 8),
        (1, {}, 32),
        (4, {"room": "anechoic"}, 32),
        (4, {"synchronised": False}, 32),
        (4, {}, 8),
        (1, {"capture_s": 0.3}, 8),
        (1, {"synchronised": False, "capture_s": 0.3}, 8),
    ],
    ids=str,
)
def test_a_small_array_takes_many_captures_only_where_they_show_more(antennas, twin, captures, out):
    with quick_lab(small_rig(1, antennas, **twin)) as (rig, _):
        run_campaign(settled_campaign((20, 10)), rig, out)
    assert np.median(captures_in_means(out, 0)) == captures


def test_a_radio_with_hardly_any_noise_needs_one_capture_to_find_slips_that_cancel(out, monkeypatch):
    monkeypatch.setattr("csirig.rig.twin.propagation.receiver.JITTER_RAD", np.radians(0.05))
    fault = {"kind": "cancelling_slips", "x_mm": 2, "y_mm": 1, "moves": 6}
    with (
        quick_lab(small_rig(1, 1, snr_db=60, dtype="float32")) as (rig, lab),
        injecting(lab, {70: fault}),
    ):
        assert run_campaign(settled_campaign((70, 45)), rig, out).state == "complete"
        assert label_errors_mm(out, lab.truth()).max() < 0.5
    assert judge(out).counts.retaken
    assert 1 < captures_in_means(out, 0).mean() < 1.3


@pytest.mark.parametrize("kind", ["leaked_pilot", "silent_user", "empty", "clipping", "dead_antenna"])
def test_a_fault_among_a_stop_s_further_captures_is_left_out_of_their_mean(kind, out):
    with (
        quick_lab(small_rig(2, 4, room="anechoic")) as (rig, lab),
        injecting(lab, {70: {"kind": kind, "duration_captures": 3}}),
    ):
        assert run_campaign(settled_campaign((70, 45)), rig, out).state == "complete"
    assert judge(out).counts.retaken == 0
    assert sorted(captures_in_means(out, 0)) == [29] + [32] * 149


def test_another_table_s_retake_leaves_a_sample_the_mean_of_its_own_stop(out):
    faults = {
        13: {"kind": "silent_user", "table": 1, "duration_captures": 41},  # spoils its sample at stop 14
        14: {"kind": "silent_user", "table": 0, "duration_captures": 3},  # marks the mean of that stop
    }
    with quick_lab(small_rig(2, 4, room="anechoic")) as (rig, lab), injecting(lab, faults):
        assert run_campaign(settled_campaign((30, 20)), rig, out).state == "complete"
    assert rejected_reasons(out) == ["silent user"]
    assert captures_in_means(out, 0).min() == 29
