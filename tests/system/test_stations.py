"""Two stations on the twin, of which one fails. Each station's labels are compared with its own truth."""

import math
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from campaigns import injecting, rejected_reasons, small_campaign, write_settings
from inline_process import inline_live_checks
from memory_lab import memory_lab
from sessions import before_slots, small_session
from several_stations import assert_labels_right, messages, own_epochs, two_stations

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.stations.partial import REPLACED
from csirig.acquisition.twin_rig import lab_layout
from csirig.common.errors import DeviceError, InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.rig.twin.faults import Fault
from csirig.rig.twin.truth import read_truth

POINTS, FAULT_AT = 63, 20
CAMPAIGN = small_campaign((40, 30), warm_up_s=0, recovery_s=4)
FOR_GOOD = {"duration_s": 1e9}


@contextmanager
def lab_of(**keys):
    with memory_lab(two_stations(**keys)) as (rig, lab), inline_live_checks():
        yield rig, lab


def record(rig, lab, out, faults):
    with injecting(lab, faults):
        outcome = run_campaign(CAMPAIGN, rig, out)
    assert_labels_right(out, lab)
    return outcome


@pytest.mark.parametrize(
    ("fault", "epochs"),
    [
        ({"kind": "restart", "station": "b"}, [1, 2]),
        ({"kind": "restart", "station": "a", "duration_s": 12, "announced": False}, [2, 1]),
        ({"kind": "hang", "station": "a", "duration_s": 12}, [1, 1]),
        ({"kind": "restart", "duration_s": 3}, [2, 2]),
    ],
)
def test_a_station_that_returns_costs_the_other_nothing(tmp_path, fault, epochs):
    with lab_of() as (rig, lab):
        assert record(rig, lab, tmp_path, {FAULT_AT: fault}).state == "complete"
    assert len(open_dataset(tmp_path)) == POINTS
    assert own_epochs(tmp_path) == epochs
    assert set(rejected_reasons(tmp_path)) <= {REPLACED}
    assert messages(tmp_path, "station-back")


def test_a_station_that_stays_away_is_named_and_a_later_run_retakes_what_it_missed(tmp_path):
    with lab_of() as (rig, lab):
        outcome = record(rig, lab, tmp_path, {FAULT_AT: {"kind": "hang", "station": "a", **FOR_GOOD}})
        judgement = judge(tmp_path)
        assert outcome.state == "incomplete" and "station a is away" in outcome.message
        assert f"station a is missing from {POINTS - FAULT_AT} samples" in judgement.line
        assert any("csirig run" in step for step in judgement.next_steps)
        assert not rejected_reasons(tmp_path)
        assert len(open_dataset(tmp_path, partial=True).select(station="b")) == POINTS
        assert len(open_dataset(tmp_path)) == FAULT_AT
        with pytest.raises(InputError, match=r"stations: a: .*no reply"):
            run_campaign(CAMPAIGN, rig, tmp_path)
        lab.mend()
        assert record(rig, lab, tmp_path, {}).state == "complete"
    assert rejected_reasons(tmp_path) == [REPLACED] * (POINTS - FAULT_AT)


def test_a_slip_is_found_by_the_station_that_is_left(tmp_path):
    faults = {10: {"kind": "hang", "station": "a", **FOR_GOOD}, 30: {"kind": "slip", "x_mm": 1}}
    with lab_of() as (rig, lab):
        record(rig, lab, tmp_path, faults)
    assert messages(tmp_path, "slip") and len(open_dataset(tmp_path, partial=True)) == POINTS
    assert not messages(tmp_path, "disturbance")


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "stale_frames", "fresh_stamps": True, "behind": 1, "duration_captures": 60},
        {"kind": "stale_frames", "fresh_stamps": True, "behind": 2, **FOR_GOOD},
        {"kind": "frozen_estimate", **FOR_GOOD},
        {"kind": "silent_user", **FOR_GOOD},
        {"kind": "swapped_users"},
    ],
    ids=["late", "late-for-good", "frozen", "deaf", "swapped"],
)
def test_bad_csi_of_the_fainter_station_gives_no_wrong_label(tmp_path, fault):
    tables = 1 + (fault["kind"] == "swapped_users")
    with lab_of(tables=tables) as (rig, lab):
        outcome = record(rig, lab, tmp_path, {FAULT_AT: fault | {"station": "b"}})
    assert len(open_dataset(tmp_path, partial=True).select(station="a")) == POINTS * tables
    assert (outcome.state == "complete") == ("duration_captures" in fault)
    assert outcome.state == "complete" or "station b is away" in outcome.message


def test_new_phases_that_nothing_announces_begin_an_epoch_of_that_station_alone(tmp_path):
    with lab_of() as (rig, lab):
        assert record(rig, lab, tmp_path, {50: {"kind": "new_phases", "station": "b"}}).state == "complete"
    assert own_epochs(tmp_path) == [1, 2]


def test_a_baseline_that_lacks_a_station_is_taken_again(tmp_path):
    with lab_of() as (rig, lab):
        lab.inject(Fault(kind="hang", station="b", at_s=10, duration_s=55))  # back in mid-run
        assert record(rig, lab, tmp_path, {}).state == "complete"
    assert len(messages(tmp_path, "surveyed")) == 2


def test_with_no_station_left_the_run_fails_and_names_them(tmp_path):
    with lab_of() as (rig, lab), pytest.raises(DeviceError, match=r"station a is away.*station b is away"):
        record(rig, lab, tmp_path, {FAULT_AT: {"kind": "hang", **FOR_GOOD}})


def test_a_station_that_numbers_the_users_in_another_way_is_refused(tmp_path):
    with lab_of(tables=2) as (rig, lab):
        lab.inject(Fault(kind="swapped_users", station="b"))
        with pytest.raises(InputError, match="station b: table t1 carries user 1, not 0"):
            run_campaign(CAMPAIGN, rig, tmp_path)


@pytest.mark.parametrize(
    ("fault", "back"),
    [
        ({"kind": "restart"}, False),
        ({"kind": "hang", **FOR_GOOD}, False),
        ({"kind": "late_reply", "delay_s": 0.7}, True),
        ({"kind": "nan", "duration_s": 0.7}, True),
    ],
)
def test_in_a_walk_through_the_other_station_misses_no_slot(tmp_path, fault, back):
    slots = 12
    with lab_of() as (rig, lab):
        with before_slots({0.7: lambda: lab.inject(Fault(**fault, station="b"))}):
            outcome = run_session(small_session(slots, 0.2), rig, tmp_path)
        assert_labels_right(tmp_path, lab)
    data = open_dataset(tmp_path, partial=True)
    heard = data.stations["heard"]
    assert outcome.state == "complete" and "station b is missing from" in outcome.message
    assert len(data) == 2 * slots and heard[:, 0].all() and not rejected_reasons(tmp_path)
    assert heard[:4, 1].all() and not heard[4, 1] and heard[slots - 1, 1] == back
    assert heard[slots:, 1].all() == (fault["kind"] != "hang")
    times_ns = data.stations["time_ns"][heard.all(1)]
    assert np.ptp(times_ns, axis=1).max() < 0.05e9
    assert math.isclose(np.diff(data.time_ns[:slots]).max(), 0.2e9, rel_tol=0.1)


def test_two_unsynchronised_receivers_through_the_command(csirig, tmp_path):
    """Real sockets and threads. One receiver restarts on the way."""
    restart = {"kind": "restart", "station": "b", "at_capture": 500}  # of 600 or more
    keys = {"synchronised": False, "realtime": False, "truth_log": tmp_path / "truth", "faults": [restart]}
    write_settings(tmp_path / "rig.toml", rig := two_stations(2, 16, **keys))
    write_settings(tmp_path / "campaign.toml", small_campaign((75, 75), warm_up_s=0))
    csirig("run", "campaign.toml", "--rig", "rig.toml", "--out", "out", cwd=tmp_path)
    out, layout = tmp_path / "out", lab_layout(rig, tmp_path)
    assert_labels_right(out, SimpleNamespace(truth=lambda station: read_truth(layout.truth_log(station))))
    assert len(open_dataset(out)) == 512
    assert sum(reason != REPLACED for reason in rejected_reasons(out)) < 0.005 * 512
    assert messages(out, "station-back") == ["station b is back, after a restart"]
    assert own_epochs(out)[0] == 1
