"""Runs with further users on a carriage, users that stand still, and a station that moves."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from campaigns import after_samples, assert_whole, injecting, label_errors_mm, rejected_reasons, true_records
from further_users import MATE, STILL, moving_station, rig_with
from memory_lab import small_rig
from sessions import before_slots, small_session
from simulated_runs import quick_lab, settled_campaign

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.engine.instrument import Instrument
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.rig.twin.faults import Fault

GRIDS = {
    "rail": {"area_mm": [[0], [200]], "step_mm": 10},
    "table": {"area_mm": [[0, 0], [80, 20]], "step_mm": 10},
    "gantry": {"area_mm": [[0, 0, 0], [80, 40, 40]], "step_mm": 40},
    "turntable": {"range_deg": [0, 200], "step_deg": 10},
}
SECOND_ARM = MATE | {"offset_mm": (0, 100, 0)}  # on a turntable
SWAPPED = {"twin_tables": {"t1": {"user": 1}}, "twin_users": {"mate": {"user": 0}}}


def campaign_on(stage="table", **grid):
    checks = {"disturbance_s": 10, "recovery_s": 5}
    return CampaignFile(name="test", grid=GRIDS[stage] | grid, validation={"model": "none"}, checks=checks)


def labels_of(folder):
    with open_dataset(folder) as data:
        return data.labels


def assert_honest(folder, truth):
    labels = labels_of(folder)
    assert (label_errors_mm(folder, truth) <= labels["uncertainty_mm"]).all()
    assert labels["uncertainty_mm"][labels["evidence"] & Claim.POSITION > 0].max() <= 0.5


def claims_of(folder, claim):
    return {table.name: table.claims[claim].result for table in judge(folder).tables}


@pytest.mark.parametrize(
    ("stage", "slip"),
    [("rail", {"x_mm": 1}), ("table", {"y_mm": 1}), ("gantry", {"z_mm": 1}), ("turntable", {"angle_deg": 1})],
)
def test_every_user_is_retaken_after_its_table_slips(tmp_path, stage, slip):
    with quick_lab(rig_with(stage, [SECOND_ARM if stage == "turntable" else MATE, STILL])) as (rig, lab):
        with injecting(lab, {5: {"kind": "slip", "table": "t1", **slip}}):
            assert run_campaign(campaign_on(stage), rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth())
        assert_honest(tmp_path, lab.truth())
        assert not lab.misuses()
    assert all(table.counts.retaken for table in judge(tmp_path).tables)
    assert set(claims_of(tmp_path, Claim.FRESH).values()) == {Result.PASSED}
    assert list(claims_of(tmp_path, Claim.POSITION).values()) == [Result.PASSED] * 2 + [Result.CANNOT_TELL]
    assert "moved by its offset_mm" in judge(tmp_path).tables[1].claims[Claim.GEOMETRY].detail.lower()


def test_each_user_follows_its_own_table_in_flight(tmp_path):
    users = MATE | {"on": "t2", "user": 3}, STILL
    with quick_lab(small_rig(2, 64, users=users)) as (rig, lab):
        with injecting(lab, {2: {"kind": "slip", "table": "t2", "y_mm": 1}}):
            outcome = run_campaign(settled_campaign((200, 10), motion={"mode": "fly"}), rig, tmp_path)
        assert outcome.state == "complete"
        assert_whole(tmp_path, lab.truth())
    labels = labels_of(tmp_path)
    assert (
        labels["speed_mm_s"][labels["table"] == 2].max()
        > 0
        == labels["speed_mm_s"][labels["table"] == 3].max()
    )
    assert [bool(table.counts.retaken) for table in judge(tmp_path).tables][1:3] == [True, True]


@pytest.mark.parametrize(
    ("rig", "grid", "said"),
    [
        (rig_with(users=[MATE], antennas=1, **SWAPPED), {}, r"users\[0\].user.*each where the other"),
        (  # no move brings one to the other's place, so only the direct path tells
            rig_with(users=[MATE | {"offset_mm": (0, 0, 100)}], antennas=64, **SWAPPED),
            {"area_mm": [[0, 0], [200, 200]]},
            "each where the other",
        ),
        (
            rig_with(
                users=[STILL, STILL | {"name": "wall", "user": 1, "position_mm": (-500, 3000, 1500)}],
                antennas=64,
                twin_users={"door": {"user": 1}, "wall": {"user": 2}},
            ),
            {},
            r"user 2 \(door\) and user 1 \(wall\) are each where",
        ),
        (rig_with(twin_users={"mate": {"position_mm": (500, 3000, 900)}}), {}, r"\(mate\) stays as it is"),
        (
            rig_with(twin_users={"door": {"on": "t1", "offset_mm": (0, 90, 0)}}),
            {},
            r"\(door\) follows table t1",
        ),
    ],
)
def test_users_that_are_not_as_the_rig_file_says_are_refused(tmp_path, rig, grid, said):
    with quick_lab(rig) as (rig, _), pytest.raises(InputError, match=said):
        run_campaign(campaign_on(**grid), rig, tmp_path)
    assert not judge(tmp_path).counts.recorded


def test_where_nothing_tells_two_users_apart_a_survey_does_not_pass_either(tmp_path):
    surveyed = {"survey_accuracy_mm": 1}
    users = [MATE | surveyed | {"offset_mm": (0, 0, 100)}]
    with quick_lab(small_rig(1, 2, users=users, table=surveyed, **SWAPPED)) as (rig, _):
        assert "geometry" in run_campaign(campaign_on(), rig, tmp_path).message
    assert set(claims_of(tmp_path, Claim.GEOMETRY).values()) == {Result.CANNOT_TELL}
    assert not (labels_of(tmp_path)["evidence"] & Claim.GEOMETRY).any()


@pytest.mark.parametrize(("name", "by_mm"), [("mate", (2, 0, 0)), ("door", (6, -6, 6))])
def test_a_knocked_user_is_given_up_alone_and_resumes_once_it_is_put_back(tmp_path, name, by_mm):
    with quick_lab(rig_with(antennas=64)) as (rig, lab):
        with injecting(lab, {10: {"kind": "knocked_user", "table": name, "by_mm": by_mm}}):
            outcome = run_campaign(campaign_on(), rig, tmp_path)
        assert list(outcome.missing) == [name] and "Put it back" in outcome.message
        assert f"user {name} is lost" in judge(tmp_path).line
        assert_honest(tmp_path, lab.truth())
        assert list(run_campaign(campaign_on(), rig, tmp_path).missing) == [name]
        lab.mend("knocked_user")
        assert run_campaign(campaign_on(), rig, tmp_path).state == "complete"
        assert_whole(tmp_path, lab.truth())


def test_a_still_users_small_move_is_within_its_stated_uncertainty(tmp_path):
    with quick_lab(rig_with()) as (rig, lab):
        with injecting(lab, {10: {"kind": "knocked_user", "table": "door", "by_mm": (1, 1, 0)}}):
            assert "position" in run_campaign(campaign_on(), rig, tmp_path).message
        assert label_errors_mm(tmp_path, lab.truth()).max() > 1
        assert_honest(tmp_path, lab.truth())


def test_a_table_s_own_user_and_its_mate_that_change_slots_cannot_be_accepted_as_a_room(tmp_path):
    with quick_lab(rig_with("turntable", [MATE | {"offset_mm": (0, 100, 40)}], antennas=2)) as (rig, lab):
        refused = pytest.raises(InputError, match="have changed slots")
        with injecting(lab, {10: {"kind": "swapped_users", "users": (0, 1)}}), refused:
            run_campaign(campaign_on("turntable"), rig, tmp_path)
        lab.inject(Fault(kind="restart"))
        lab.inject(Fault(kind="room_door"))
        with pytest.raises(InputError, match="have changed slots"):
            run_campaign(campaign_on("turntable"), rig, tmp_path, accept_change=True)
        lab.mend("swapped_users")
        assert run_campaign(campaign_on("turntable"), rig, tmp_path, accept_change=True).state == "complete"
        assert_whole(tmp_path, lab.truth())


def test_two_followers_that_change_slots_give_no_label(tmp_path):
    with (
        quick_lab(rig_with()) as (rig, lab),
        injecting(lab, {10: {"kind": "swapped_users", "users": (1, 2)}}),
    ):
        assert list(run_campaign(campaign_on(), rig, tmp_path).missing) == ["mate", "door"]
    labels = labels_of(tmp_path)
    assert np.bincount(labels["table"], minlength=3)[1:].max() <= 10


@pytest.mark.parametrize(
    ("kind", "captures", "missing", "reason"),
    [("silent_user", 3, [], "silent user"), ("leaked_pilot", 10**6, ["mate"], "another user's pilot")],
)
def test_a_silent_mate_is_retaken_alone_and_costs_the_others_nothing(
    tmp_path, kind, captures, missing, reason
):
    with quick_lab(rig_with()) as (rig, lab):
        with injecting(lab, {10: {"kind": kind, "table": "mate", "duration_captures": captures}}):
            assert list(run_campaign(campaign_on(), rig, tmp_path).missing) == missing
        assert_honest(tmp_path, lab.truth())
    assert reason in rejected_reasons(tmp_path)
    assert judge(tmp_path).tables[1].counts.rejected and not judge(tmp_path).tables[0].counts.missing


def test_a_mates_slot_that_freezes_alone_is_retaken(tmp_path):
    original, held, rng = Instrument.capture, [], np.random.default_rng(0)
    stale_ns = []

    def capture(instrument, *arguments):
        frame, csi = original(instrument, *arguments)
        if len(held) == 1:
            held.append(frame.raw[1].copy())
        elif held and len(stale_ns) < 12:
            raw = frame.raw.copy()
            raw[1] = held[1] + rng.integers(-2, 3, raw[1].shape)
            frame = replace(frame, raw=raw)
            stale_ns.append(frame.station_time_ns)
        return frame, csi

    with (
        quick_lab(rig_with(users=[MATE], antennas=2)) as (rig, _),
        after_samples({5: lambda: held.append(None)}),
        mock.patch.object(Instrument, "capture", capture),
    ):
        campaign = campaign_on(area_mm=[[0, 0], [200, 40]], step_mm=40)
        outcome = run_campaign(campaign, rig, tmp_path)
    assert outcome.state == "complete", outcome.message
    labels = labels_of(tmp_path)
    assert "stale frame" in rejected_reasons(tmp_path)
    assert np.isin(labels["station_time_ns"][labels["table"] == 1], stale_ns).sum() <= 1  # where it froze


def test_a_still_user_is_checked_by_the_stations_that_are_there(tmp_path):
    with quick_lab(rig_with(antennas=4, stations=2)) as (rig, lab):
        with injecting(lab, {10: {"kind": "restart", "station": "b"}}):
            assert run_campaign(campaign_on(), rig, tmp_path).state == "complete"
        assert_honest(tmp_path, lab.truth())


@pytest.mark.parametrize(("stage", "slip"), [("gantry", {"x_mm": 1}), ("turntable", {"angle_deg": 1})])
def test_a_moving_station_is_labelled_with_its_own_pose(tmp_path, stage, slip):
    with quick_lab(moving_station(stage)) as (rig, lab):
        with injecting(lab, {5: {"kind": "slip", "table": "t1", **slip}}):
            assert run_campaign(campaign_on(stage), rig, tmp_path).state == "complete"
        with open_dataset(tmp_path) as data:
            setup, labels = data.setup, data.labels
        truth = true_records(labels, lab.truth())
    users_mm, antennas_mm = map(np.array, zip(*map(setup.link_mm, labels), strict=True))
    np.testing.assert_allclose(users_mm, truth["position_mm"][np.arange(len(labels)), labels["user"]])
    assert np.linalg.norm(antennas_mm.mean(1) - truth["array_mm"], axis=1).max() < 0.5
    assert (labels["evidence"] & Claim.POSITION).all() and rejected_reasons(tmp_path)


@pytest.mark.parametrize("rig", [*map(rig_with, ("rail", "gantry", "turntable")), moving_station("table")])
def test_a_walk_through_redoes_the_take_in_which_its_table_was_bumped(tmp_path, rig):
    bump = {"angle_deg": 2} if rig.tables[0].travel_deg else {"x_mm": 2}
    with quick_lab(rig) as (rig, lab):
        with before_slots({0.2: lambda: lab.inject(Fault(kind="slip", table="t1", **bump))}):
            assert run_session(small_session(), rig, tmp_path).state == "complete"
        if not rig.station_moves:
            assert_honest(tmp_path, lab.truth())
        assert not lab.misuses()
    assert all(table.counts.recorded == 8 and table.counts.rejected for table in judge(tmp_path).tables)


def test_a_walk_through_keeps_no_take_in_which_a_still_user_was_knocked(tmp_path):
    session = small_session(checks={"disturbance_s": 10})
    knock = Fault(kind="knocked_user", table="door", by_mm=(20, 0, 0))
    with quick_lab(rig_with()) as (rig, lab), before_slots({0.2: lambda: lab.inject(knock)}):
        assert "Put it back" in run_session(session, rig, tmp_path).message
    assert [table.counts.recorded for table in judge(tmp_path).tables] == [0] * 3
