"""Sessions and campaigns under a live tracker, on the simulated clock."""

import csv

import numpy as np
import pytest
from campaigns import (
    after_samples,
    assert_whole,
    rejected_reasons,
    small_campaign,
    true_records,
    write_settings,
)
from memory_lab import small_rig
from scipy.spatial.transform import Rotation
from sessions import Person, before_slots, small_session
from tracked_lab import carried_rig, carried_session, label_errors_mm, tracked_lab

from csirig.acquisition.bringup import fit_tracker
from csirig.acquisition.bringup.doctor.checks import examine
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.nomadic import wave
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.acquisition.twin_rig import with_twin
from csirig.common import clock
from csirig.common.errors import DeviceError, InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.store.verify import verify
from csirig.labelling.takes import Tracking, read_takes, walker_positions_mm
from csirig.rig.twin.faults import Fault

STATED = {"latency_s": 0.02, "latency_error_s": 0.001}


@pytest.fixture(autouse=True)
def short_waves(monkeypatch):
    monkeypatch.setattr(wave, "ROUND_S", 3)
    monkeypatch.setattr(wave, "ROUNDS", 2)


def cheap_rig(tracker=(), truth=(), twin=(), **keys):
    truth = {"dropouts_per_minute": 0, "wobble_mm": 2, **dict(truth)}
    twin = {"subcarriers": 16, "drift_sources": 0, **dict(twin)}
    return carried_rig(tracker, truth, twin, **{"array": {"rows": 2, "columns": 2}} | keys)


def injecting(lab, faults):
    return before_slots({at_s: lambda keys=keys: lab.inject(Fault(**keys)) for at_s, keys in faults.items()})


def test_a_walk_has_true_labels_through_every_fault_of_the_tracker_and_a_queue_of_the_station(tmp_path):
    kinds = ("misplaced", "flipped", "backlog", "lost", "frozen", "zeros", "disconnect", "clock_step")
    faults = {4 + 4 * n: {"kind": f"tracker_{kind}"} for n, kind in enumerate(kinds)}
    faults[36] = {"kind": "stale_frames", "fresh_stamps": True, "duration_s": 1}
    with tracked_lab(cheap_rig(truth={"latency_s": 0.035})) as (rig, lab), injecting(lab, faults):
        assert run_session(carried_session(42), rig, tmp_path / "walk").state == "complete"
        labels, errors_mm = label_errors_mm(tmp_path / "walk", lab.truth())
        moments_s = true_records(labels, lab.truth())["monotonic_ns"] / 1e9
        headings = lab._lab.bodies.carriers[0].states(moments_s)[:, 3]
    assert errors_mm.max() < 3 and (errors_mm <= labels["uncertainty_mm"]).all()
    assert np.median(labels["uncertainty_mm"]) < 5 and 155 < len(labels) < 185
    assert np.median(labels["speed_mm_s"]) == pytest.approx(1000, rel=0.1)
    assert len(set(rejected_reasons(tmp_path / "walk"))) == 4 and not verify(tmp_path / "walk")
    judgement = judge(tmp_path / "walk")
    assert judgement.counts.gaps == 210 - len(labels)
    assert judgement.inputs.tracker["offset_s"] == pytest.approx(-0.035, abs=0.002)
    passed = {claim for claim, check in judgement.claims.items() if check.result == Result.PASSED}
    assert passed == {Claim.FRESH, Claim.POSITION}
    true = Rotation.from_rotvec(np.outer(headings, (0, 0, 1)))
    assert np.degrees((Rotation.from_quat(labels["orientation"]) * true.inv()).magnitude()).max() < 1


def test_one_antenna_in_a_narrow_band_keeps_no_label_from_a_queue_in_mid_take(tmp_path):
    twin = {"subcarriers": 52, "synchronised": False, "bandwidth_hz": 20e6, "snr_db": 20}
    faults = {10: {"kind": "stale_frames", "fresh_stamps": True, "duration_s": 6}}
    one_antenna = cheap_rig(STATED, twin=twin, array={"rows": 1, "columns": 1})
    with tracked_lab(one_antenna) as (rig, lab), injecting(lab, faults):
        run_session(carried_session(30), rig, tmp_path / "walk")
        labels, errors_mm = label_errors_mm(tmp_path / "walk", lab.truth())
    assert errors_mm.max() < 3 and len(labels) > 100


def test_a_take_during_which_the_latency_changes_is_taken_again(tmp_path):
    with tracked_lab(cheap_rig()) as (rig, lab), injecting(lab, {1: {"kind": "tracker_latency"}}):
        run_session(carried_session(3), rig, tmp_path / "walk")
        labels, errors_mm = label_errors_mm(tmp_path / "walk", lab.truth())
    assert len(labels) == 15 and errors_mm.max() < 3
    assert "latency against the station changed by +" in rejected_reasons(tmp_path / "walk")[-1]


def test_users_that_are_swapped_or_a_station_that_queues_are_refused_before_the_take(tmp_path):
    carried = [{"name": name, "user": user, "body": name} for user, name in enumerate("ab")]
    for faults, keys, refusal in (
        ([{"kind": "swapped_users"}], {"carried": carried}, "user 0 did not follow the body 'a'"),
        ([{"kind": "stale_frames", "fresh_stamps": True, "at_s": 0.5, "duration_s": 99}], {}, "old frames"),
    ):
        with tracked_lab(cheap_rig(twin={"faults": faults}, **keys)) as (rig, _):
            with pytest.raises(DeviceError, match=refusal):
                run_session(carried_session(3), rig, tmp_path / refusal[:3])
            assert not judge(tmp_path / refusal[:3]).counts.recorded


def test_a_stated_latency_needs_no_wave_and_is_not_called_checked(tmp_path):
    person = Person("r")
    with tracked_lab(cheap_rig(STATED)) as (rig, lab):
        run_session(carried_session(4), rig, tmp_path / "walk", operator=person.operator)
        labels, errors_mm = label_errors_mm(tmp_path / "walk", lab.truth())
    assert person.takes == 2 and wave.WAVE not in person.heard and len(labels) == 20 and errors_mm.max() < 3
    assert judge(tmp_path / "walk").claims[Claim.FRESH].result == Result.CANNOT_TELL


def test_a_survey_finds_the_tracker_s_true_frame(tmp_path):
    true = {"up": "x", "tilt_deg": (1, -2), "rotation_deg": 130, "origin_mm": (400, -900, 30)}
    path, sheet = write_settings(tmp_path / "rig.toml", cheap_rig(STATED, true)), tmp_path / "points.csv"
    with tracked_lab(load_rig(path)) as (rig, lab):
        carrier, places_mm = lab._lab.bodies.carriers[0], []

        def rest_somewhere(message):
            corner_mm = [(-1400, 1000), (1400, 1200), (1000, 3900), (-1200, 3500), (0, 2000)][len(places_mm)]
            carrier.heed({"scenario": message, "path_mm": [corner_mm]}, clock.monotonic())
            clock.sleep(8)
            places_mm.append(carrier.states(np.array([clock.monotonic() + 0.5]))[0, :3])

        fit_tracker.survey_tracker(rig, None, sheet, 5, rest_somewhere)
        assert "not been fitted" in " ".join(each.text for each in examine(rig, tmp_path, lambda: False))
    head, *rows = csv.reader(sheet.read_text().splitlines())

    def fill_in(wrong_mm):
        filled = [[*row[:3], *mm] for row, mm in zip(rows, places_mm + wrong_mm, strict=True)]
        sheet.write_text("\n".join(",".join(map(str, row)) for row in [head, *filled]))

    fill_in(np.outer(np.arange(5) == 4, (0, 15, 0)))
    with pytest.raises(InputError, match="line 6 misses by"):
        fit_tracker.calibrate(load_rig(path), sheet)
    fill_in(np.zeros((5, 3)))
    fit_tracker.save(load_rig(path), fit_tracker.calibrate(load_rig(path), sheet))
    with tracked_lab(load_rig(path)) as (rig, lab):
        run_session(carried_session(4), rig, tmp_path / "walk")
        labels, errors_mm = label_errors_mm(tmp_path / "walk", lab.truth())
    assert (errors_mm <= labels["uncertainty_mm"]).all() and errors_mm.max() < 3
    assert judge(tmp_path / "walk").claims[Claim.GEOMETRY].result == Result.PASSED


def with_tracker(rig, body=None, **tracker):
    given = rig.model_dump(exclude_unset=True)
    given["tables"][0]["body"] = body
    return RigFile(**given, tracker={"accuracy_mm": 1, "up": "y", **tracker})


def test_the_walker_of_a_walk_through_is_followed_live(tmp_path):
    rig = with_tracker(small_rig(1, 16, subcarriers=16), walker="Hat")
    with tracked_lab(rig) as (rig, lab), injecting(lab, {2: {"kind": "tracker_frozen"}}):
        session = small_session(20, 0.25, [{"name": "front", "path_mm": [[-1500, 700], [1400, 700]]}])
        assert run_session(session, rig, tmp_path / "walks").state == "complete"
        with open_dataset(tmp_path / "walks") as data:
            seen_mm, (take,) = walker_positions_mm(data), read_takes(data)
            errors_mm = np.hypot(*(seen_mm[:, :2] - true_records(data.labels, lab.truth())["person_mm"]).T)
    assert len(seen_mm) == 20 and np.nanmedian(errors_mm) == pytest.approx(20, abs=5)  # the latency
    assert np.sum(take.walker["tracking"] == Tracking.FROZEN) in (4, 5)


def watched_rig(homing="manual", **keys):
    """One antenna, so that without switches nothing but the tracker could rule out a slip."""
    table, truth = {"homing": homing, "backlash_mm": 0, **keys}, {"rate_hz": 30, "noise_mm": 0.1}
    return with_tracker(
        small_rig(1, 1, table=table, subcarriers=16, drift_sources=0, tracker=truth), "Carriage"
    )


def test_a_tracker_lets_a_rig_record_that_could_not_check_its_table(tmp_path):
    campaign = small_campaign((40, 20), grid={"step_mm": 10}, motion={"settle_s": 0.15}, warm_up_s=0)
    with tracked_lab(watched_rig()) as (rig, lab):
        assert run_campaign(campaign, rig, tmp_path / "grid").state == "complete"
        assert_whole(tmp_path / "grid", lab.truth())
    position = judge(tmp_path / "grid").claims[Claim.POSITION]
    assert position.result == Result.PASSED and "a tracker" in position.detail


def test_a_tracker_catches_a_slip_that_is_undone_before_the_next_check_and_one_that_stays(tmp_path):
    rig = watched_rig("switches")
    campaign = small_campaign((60, 20), grid={"step_mm": 10}, motion={"settle_s": 0.15}, warm_up_s=0)
    with tracked_lab(rig) as (rig, lab):
        slips_mm = {3: 1.0, 5: -1.0, 17: 1.0}
        slips = {n: lambda mm=mm: lab.inject(Fault(kind="slip", x_mm=mm)) for n, mm in slips_mm.items()}
        with after_samples(slips):
            assert run_campaign(campaign, rig, tmp_path / "grid").state == "complete"
        assert_whole(tmp_path / "grid", lab.truth())
    assert "the tracker saw its table elsewhere" in rejected_reasons(tmp_path / "grid")


@pytest.mark.parametrize(
    ("travel_mm", "far_mm", "key"), [((400,), (100,), "x_mm"), ((99, 99, 99), (10, 10, 20), "z_mm")]
)
def test_a_tracker_watches_a_rail_and_a_gantry_s_height(travel_mm, far_mm, key, tmp_path):
    grid = {"step_mm": 10, "area_mm": [[0] * len(far_mm), far_mm]}
    campaign = small_campaign(grid=grid, motion={"settle_s": 0.15}, warm_up_s=0)
    with tracked_lab(watched_rig("switches", travel_mm=travel_mm)) as (rig, lab):
        slips = {
            n: lambda mm=mm: lab.inject(Fault(kind="slip", during_move=True, **{key: mm}))
            for n, mm in ((3, 1), (5, -1))
        }
        with after_samples(slips):
            assert run_campaign(campaign, rig, tmp_path / "grid").state == "complete"
        assert_whole(tmp_path / "grid", lab.truth())
    assert "the tracker saw its table elsewhere" in rejected_reasons(tmp_path / "grid")


def test_a_table_that_moves_otherwise_than_its_rig_file_says_is_refused(tmp_path):
    campaign = small_campaign((300, 20), grid={"step_mm": 20}, warm_up_s=0)
    rig, refused = (
        with_twin(watched_rig(), tables={"t1": {"scale": (1.02, 1)}}),
        "otherwise than the rig file says",
    )
    with tracked_lab(rig) as (rig, _), pytest.raises(InputError, match=refused):
        run_campaign(campaign, rig, tmp_path / "grid")
