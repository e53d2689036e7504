from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from csirig.labelling.takes import Tracking
from csirig.labelling.tracker.live_rows import REPORTS, live_track
from csirig.labelling.tracker.room_frame import RoomFrame, frame_keys, stated_frame
from csirig.labelling.tracker.stale_bursts import judge_bursts

FRAME = stated_frame("z", (0, 0), 0, (0, 0, 0))
TIMES_S, ASKED_S = np.arange(0, 60, 0.01), np.arange(0.503, 59.5, 0.1)


def circle_mm(time_s):
    """At 1 m/s."""
    return np.column_stack([1000 * np.cos(time_s), 1000 * np.sin(time_s), np.full(len(time_s), 1100.0)])


def reports(set_by_s=0, late_s=0):
    """From a clock that gains 100 ppm, over a network with jitter."""
    rng, rows = np.random.default_rng(0), np.zeros(len(TIMES_S), REPORTS)
    rows["stamp_ns"] = 1.7e18 + 1e9 * (TIMES_S * 1.0001 + set_by_s)
    rows["received_ns"] = 1e9 * np.maximum.accumulate(TIMES_S + late_s + rng.exponential(0.003, len(rows)))
    rows["position_mm"] = circle_mm(TIMES_S) + rng.normal(0, 0.1, (len(rows), 3))
    rows["orientation"] = (0, 0, 0, 1)
    return rows


def judged(rows, lever_mm=(0, 0, 0)):
    poses = live_track("wand", rows, FRAME, lever_mm, 0).poses_at(ASKED_S, 0.0005)
    return np.linalg.norm(poses.position_mm - lever_mm - circle_mm(ASKED_S), axis=1), poses


def during(begin_s, end_s):
    return (begin_s <= TIMES_S) & (end_s > TIMES_S)


@pytest.mark.parametrize(
    "mishap",
    [
        {},
        {"late_s": during(20, 23) * (23 - TIMES_S)},
        {"set_by_s": during(57, 99) * -3600},
        {"set_by_s": during(2, 99) * 0.05},
        {"set_by_s": during(30, 33) * -1},
    ],
)
def test_drift_backlogs_and_a_clock_that_is_set_shift_no_pose(mishap):
    errors_mm, poses = judged(reports(**mishap))
    assert np.nanmax(errors_mm) < 1.2 and np.isnan(errors_mm).sum() <= 1
    assert np.nanmedian(poses.uncertainty_mm) < 1
    assert np.nanmedian(poses.speed_mm_s) == pytest.approx(1000, abs=5)


def test_a_long_delay_that_may_be_the_clock_s_or_the_network_s_is_stated():
    errors_mm, poses = judged(reports(late_s=during(20, 40) * 0.03))
    assert np.nanmax(errors_mm) > 25 and np.mean(errors_mm <= poses.uncertainty_mm + 0.5) > 0.95


@pytest.mark.parametrize("fault", ["frozen", "zeros", "nan", "absent", "misplaced", "flipped"])
def test_half_a_second_of_false_poses_is_a_gap(fault):
    rows, wrong = reports(), during(30, 30.5)
    if fault == "flipped":
        rows["orientation"][wrong] = (1, 0, 0, 0)
    elif fault == "absent":
        rows = rows[~wrong]
    else:
        seen_mm = rows["position_mm"]
        false_mm = {"frozen": seen_mm[2999], "zeros": 0, "nan": np.nan, "misplaced": seen_mm[wrong] + 15}
        seen_mm[wrong] = false_mm[fault]
    errors_mm, _ = judged(rows, (0, 0, 50))
    assert np.nanmax(errors_mm) < 1.2 and np.isnan(errors_mm).sum() == 5


def test_a_body_that_was_never_seen_has_no_track():
    rows = reports()
    rows["position_mm"] = 0
    assert live_track("wand", rows, FRAME, (0, 0, 0), 0) is None


def test_stamps_that_stand_still_give_way_to_arrivals():
    rows = reports()
    rows["stamp_ns"] = 0
    errors_mm, poses = judged(rows)
    tracked = live_track("wand", rows, FRAME, (0, 0, 0), 0).at(ASKED_S)["tracking"] == Tracking.TRACKED
    assert tracked.mean() > 0.8 and np.mean(errors_mm[tracked] <= poses.uncertainty_mm[tracked]) > 0.95


@given(st.integers(0, 10**6))
def test_any_frame_can_be_written_as_a_rig_file_s_keys(seed):
    matrix = Rotation.random(random_state=seed).as_matrix()
    again = stated_frame(**frame_keys(RoomFrame(matrix, np.array([1.0, 2, 3]), matrix[2])))
    assert again.matrix == pytest.approx(matrix, abs=1e-6)


@pytest.mark.parametrize("behind", [0, 1, 2, 3, 5, 10])
def test_frames_from_a_queue_are_doubted_and_no_others(behind):
    sizes = [3 - burst.bit_count() % 2 for burst in range(280)]
    burst, rng = np.repeat(range(280), sizes), np.random.default_rng(0)
    time_s = 1 + 0.2 * burst + 0.004 * np.concatenate([range(size) for size in sizes])
    queued = (burst >= 100) & (burst < 120) & (behind > 0)
    true_mm = circle_mm(time_s[np.arange(len(burst)) - behind * queued])
    csi = np.sin(true_mm @ rng.normal(0, 0.03, (3, 24)) + rng.uniform(0, 7, 24))
    changes = np.append(np.nan, np.sum(np.diff(csi + rng.normal(0, 0.03, csi.shape), axis=0) ** 2, axis=1))
    track = live_track("wand", reports(), FRAME, (0, 0, 0), 0)
    doubted, tells = judge_bursts(track, time_s, changes[:, None], np.diff(burst, prepend=-1) > 0, 115)
    assert doubted[burst[queued]].all() and tells.mean() > 0.95
    assert not doubted[:90].any() and not doubted[130:].any()


def test_a_halt_shows_nothing_of_a_queue_and_so_is_not_doubted():
    sizes = [3 - burst.bit_count() % 2 for burst in range(280)]
    burst, rng = np.repeat(range(280), sizes), np.random.default_rng(0)
    time_s = 1 + 0.2 * burst + 0.004 * np.concatenate([range(size) for size in sizes])
    halting = SimpleNamespace(positions_at=lambda at_s: circle_mm(at_s - (at_s - 20).clip(0, 15)))
    csi = np.sin(halting.positions_at(time_s) @ rng.normal(0, 0.03, (3, 24))) + rng.normal(0, 0.03, (700, 24))
    changes = np.append(np.nan, np.sum(np.diff(csi, axis=0) ** 2, axis=1))
    doubted, tells = judge_bursts(halting, time_s, changes[:, None], np.diff(burst, prepend=-1) > 0, 115)
    assert not doubted.any() and tells[10:90].all() and not tells[100:165].any()
