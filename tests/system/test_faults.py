"""Each fault of docs/faults.md, injected into a twin while it records."""

import math
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from campaigns import (
    after_samples,
    event_kinds,
    injecting,
    label_errors_mm,
    mixed_faults_by_point,
    rejected_reasons,
    true_records,
)
from memory_lab import memory_lab
from simulated_runs import assert_right, assert_supported, messages, quick_lab, settled_campaign
from twin_data import twin_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.engine import control
from csirig.common.errors import DeviceError, InputError, SafetyStopError, StoreError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.faults import Fault

STOPS = 21 * 13  # of settled_campaign()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def impatient(rig):
    return rig.model_copy(update={"station": rig.station.model_copy(update={"timeout_s": 1.0})})


def warm_rig(tables):
    return twin_rig(tables, powered_s=3600)


def record_with(out, faults, /, *, tables=2, campaign=None, **options):
    with quick_lab(warm_rig(tables)) as (rig, twin), injecting(twin, faults):
        outcome = run_campaign(campaign or settled_campaign(), impatient(rig), out, **options)
        assert not any(table.command_damage or table.reply_damage for table in twin.tables)  # each has hit
        return outcome, twin.truth()


def one_after_another(*kinds):
    spacing = STOPS // (len(kinds) + 1)
    keys = [kind if isinstance(kind, dict) else {"kind": kind} for kind in kinds]
    return {spacing * (number + 1): fault for number, fault in enumerate(keys)}


FAULTS = {
    "serial commands": (
        one_after_another("false_idle", "dropped_digit", "lost_command", "frozen_position", "hold", "mute"),
        "table-fault",
    ),
    "boards": (
        one_after_another(
            {"kind": "reboot", "during_move": True}, "silent_reboot", "alarm", "vanish", "blocked_writes"
        ),
        "table-fault",
    ),
    "station link": (
        one_after_another(
            "drop_reply",
            {"kind": "late_reply", "delay_s": 1.5},
            "repeat_reply",
            "error_reply",
            "short_frame",
            {"kind": "stale_frames", "duration_captures": 12},
            {"kind": "hang", "duration_s": 1.5},
            "lost_lock",
            "clock_step",
        ),
        "station-fault",
    ),
    "creep": ({20: {"kind": "creep", "x_mm": 2, "y_mm": 1, "moves": 200}}, "slip"),
    "far slip": ({150: {"kind": "slip", "x_mm": 25, "y_mm": 10}}, "slip"),
    "slip on the last stop": ({STOPS - 1: {"kind": "slip", "x_mm": 0, "y_mm": 0.6}}, "slip"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_run_recovers_and_no_label_is_wrong(out, name):
    faults, event = FAULTS[name]
    outcome, truth = record_with(out, faults)
    assert outcome.state == "complete"
    assert_right(out, truth)
    # The station's client drops a repeated reply and stale frames, and follows a clock, without an event.
    assert event_kinds(out).count(event) >= len(faults) - 3 * (name == "station link")


def test_no_sample_is_kept_with_a_passer_by(out):
    walk = {"kind": "person", "path_mm": [(-600, 700), (400, 700)], "duration_s": 30}
    outcome, truth = record_with(out, {150: walk})
    assert outcome.state == "complete"
    assert_right(out, truth)
    assert np.isfinite(truth["person_mm"]).any()
    with open_dataset(out) as data:
        assert np.isfinite(true_records(data.labels, truth)["person_mm"][:, 0]).sum() == 0


def test_the_driver_gets_over_damaged_replies_alone(out):
    kinds = "garbled_reply", "wrong_number", "spliced_reply", "junk", "split_replies", "lost_reply"
    with quick_lab(warm_rig(1)) as (rig, twin), injecting(twin, one_after_another(*kinds)):
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_right(out, twin.truth())
        assert not twin.tables[0].reply_damage  # each has hit a reply
    assert len(messages(out, "homed")) == 2  # at the start, and for the baseline


def test_bad_frames_are_kept_as_rejected_and_retaken(out):
    kinds = ["nan", "empty", "silent_user", "clipping", "low_snr", "dead_antenna", "jumping_antenna"]
    frozen = {"kind": "frozen_frame", "fresh_stamps": True}
    # A stop has a capture halfway through its settling, and then the sample's.
    faults = {
        stop: keys | {"duration_captures": 2} for stop, keys in one_after_another(*kinds, frozen).items()
    }
    _, truth = record_with(out, faults)
    assert_right(out, truth)
    with open_dataset(out) as data:
        assert not true_records(data.labels, truth)["damaged"][np.arange(len(data)), data.user].any()
    assert len(set(rejected_reasons(out))) >= 7


def test_an_oddity_that_repeats_is_accepted_and_flagged(out):
    _, truth = record_with(out, {200: {"kind": "dead_antenna", "duration_s": math.inf}})
    assert_right(out, truth)
    with open_dataset(out) as data:
        assert data.labels["flags"][data.point > 200].all()
    assert len(rejected_reasons(out)) < 20


def test_slips_that_cancel_within_the_coarse_pass_are_found_by_the_audit(out):
    faults = {35: {"kind": "cancelling_slips", "x_mm": 1.5, "y_mm": 1, "moves": 4}}
    _, truth = record_with(out, faults)
    assert_right(out, truth)


def test_a_restarted_radio_opens_an_epoch_with_its_corrections(out):
    _, truth = record_with(out, {120: {"kind": "restart", "duration_s": 0.5}})
    assert_right(out, truth)
    with Metadata(out) as metadata:
        first, second = metadata.epochs()
    assert second["reason"] == "radio-restarted"
    assert np.angle(first["corrections"]).std() < 0.1 < np.angle(second["corrections"]).std()
    assert (
        sum("carries user" in message for message in messages(out, "proved")) == 2 * 2
    )  # each table, in each epoch


def test_a_slip_just_before_a_crash_is_caught_after_it(out):
    def crash():
        raise KeyboardInterrupt

    with quick_lab(warm_rig(2)) as (rig, twin):
        slip = Fault(kind="slip", x_mm=0.6)
        with after_samples({30: lambda: twin.inject(slip), 36: crash}):
            assert run_campaign(settled_campaign(), rig, out).state == "stopped"
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_right(out, twin.truth(), within_mm=0.5)


def test_swapped_users_never_yield_a_label(out):
    with (
        quick_lab(warm_rig(2), tables={"t1": {"user": 1}, "t2": {"user": 0}}) as (rig, _),
        pytest.raises(InputError, match="table t1 carries user 1, not 0"),
    ):
        run_campaign(settled_campaign(), rig, out)
    with open_dataset(out) as data:
        assert len(data) == 0


def test_ports_that_come_back_swapped_never_yield_a_wrong_label(out):
    with quick_lab(warm_rig(2)) as (rig, twin), injecting(twin, {100: {"kind": "swap_ports", "other": 1}}):
        with pytest.raises(InputError, match=r"carries user 1, not 0.*port"):
            run_campaign(settled_campaign(), rig, out)
        assert label_errors_mm(out, twin.truth()).max() < 0.1


@pytest.mark.parametrize(
    "fault", [{"kind": "dead"}, {"kind": "settings_lost"}, {"kind": "silent_user", "duration_s": math.inf}]
)
def test_when_one_table_is_lost_the_others_finish(out, fault):
    outcome, truth = record_with(out, {100: {**fault, "table": 1}}, campaign=settled_campaign(recovery_s=0))
    assert outcome.state == "incomplete"
    assert list(outcome.missing) == ["t2"]
    assert label_errors_mm(out, truth).max() < 0.1


def test_a_station_that_stays_away_ends_the_run(out):
    with pytest.raises(DeviceError, match="did not come back"):
        record_with(
            out, {100: {"kind": "hang", "duration_s": math.inf}}, campaign=settled_campaign(recovery_s=0)
        )
    counts = judge(out).counts
    assert counts.recorded and counts.recorded + counts.unconfirmed == 2 * 100


@pytest.mark.parametrize(
    "faults",
    [
        {50: {"kind": "estop"}},
        {50: {"kind": "door"}},
        {49: {"kind": "failed_homing"}, 50: {"kind": "reboot"}},
        {50: {"kind": "snag", "every": 20}},
        {50: {"kind": "alarm", "times": 20}},
    ],
    ids=lambda faults: next(iter(faults.values()))["kind"],
)
def test_a_safety_stop_holds_until_a_person_clears_it(out, faults):
    with quick_lab(warm_rig(1)) as (rig, twin), injecting(twin, faults):
        with pytest.raises(SafetyStopError):
            run_campaign(settled_campaign(), rig, out)
        assert_supported(out, twin.truth())
        with pytest.raises(SafetyStopError, match="csirig clear"):
            run_campaign(settled_campaign(), rig, out)
    assert Interlock(rig).clear()
    assert not Interlock(rig).latched()


def test_a_lasting_change_pauses_until_it_is_accepted_as_an_epoch(out):
    def operator(status):
        if status.state == "room-changed":
            control.request(out, "accept-change")

    campaign = settled_campaign((100, 100), disturbance_s=0)
    outcome, truth = record_with(out, {250: {"kind": "room_door"}}, campaign=campaign, on_status=operator)
    assert outcome.state == "complete"
    assert_right(out, truth)
    with open_dataset(out) as data:
        changed = true_records(data.labels, truth)["door_opened"] > 0
        assert (changed == (data.epoch == 1)).all()


def test_a_table_without_switches_waits_for_a_person_and_its_zero_is_checked(out):
    rig = warm_rig(2)
    tables = (rig.tables[0].model_copy(update={"homing": "manual"}), rig.tables[1])
    with quick_lab(rig.model_copy(update={"tables": tables})) as (rig, twin):

        def zero_by_hand(off_mm):
            x_mm, y_mm = off_mm - twin.carriages_mm()[0]
            twin.inject(Fault(kind="slip", x_mm=x_mm, y_mm=y_mm))
            Interlock(rig).mark_zeroed("t1")

        Interlock(rig).mark_zeroed("t1")
        with injecting(twin, {100: {"kind": "reboot"}}):
            assert list(run_campaign(settled_campaign(), rig, out).missing) == ["t1"]
        with pytest.raises(InputError, match="--zeroed t1"):
            run_campaign(settled_campaign(), rig, out)
        zero_by_hand(np.array([2.0, 0]))
        assert "mm off" in run_campaign(settled_campaign(), rig, out).message
        zero_by_hand(np.zeros(2))
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_right(out, twin.truth(), within_mm=0.2)


def test_a_filling_disk_stops_the_run_with_room_to_close_it(out, monkeypatch):
    def fill():
        monkeypatch.setattr(psutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))

    with quick_lab(warm_rig(1)) as (rig, twin):
        with after_samples({100: fill}), pytest.raises(StoreError, match="nearly full"):
            run_campaign(settled_campaign(), rig, out)
        monkeypatch.undo()
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
        assert_right(out, twin.truth())


def test_a_dead_worker_is_replaced_and_recording_goes_on(out):
    def kill_workers():
        for child in psutil.Process().children():
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()

    with memory_lab(warm_rig(1)) as (rig, _), after_samples({100: kill_workers}):
        assert run_campaign(settled_campaign(), rig, out).state == "complete"
    assert "worker-fault" in event_kinds(out)


@pytest.mark.parametrize("synchronised", [True, False])
def test_a_short_soak(out, synchronised):
    with (
        quick_lab(warm_rig(4), synchronised=synchronised) as (rig, twin),
        after_samples(mixed_faults_by_point(twin, 13, 1300, seed=synchronised)),
    ):
        assert run_campaign(settled_campaign((250, 150)), impatient(rig), out).state == "complete"
        assert_right(out, twin.truth())
