"""The parts of flying that need no clock: lines, the fit of status reports, and the fit of lag and sway."""

import random

import numpy as np
import pytest
from campaigns import small_campaign
from hypothesis import given, settings
from hypothesis import strategies as st
from twin_data import twin_rig

from csirig.acquisition.campaign.fly.lag_and_sway import Readings, fit_response
from csirig.acquisition.campaign.fly.trajectory_fit import Profile, fit_course
from csirig.acquisition.planning.fly_lines import find_lines, tour
from csirig.acquisition.planning.fly_speed import rate_limit_mm_s, tolerance_limit_mm_s
from csirig.acquisition.planning.plan import make_plan
from csirig.rig.table import MotionReport
from csirig.rig.twin.boards.carriage import Carriage
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.boards.stroke import Stroke

SPEED, ACCELERATION, START_S = 5000 / 60, 500, 1000.0
ROW = Profile((0, 20), 600, SPEED, ACCELERATION)


def motor(rate=1.0, hold_at_s=None, hold_s=0.0):
    """The twin's own arithmetic for ROW, as a function of time."""
    first = Stroke(START_S, (600, 0), SPEED * rate, ACCELERATION * rate**2)
    if hold_at_s is None:
        return np.vectorize(lambda t: first.progress(t)[0], otypes=[float])
    first.cut(START_S + hold_at_s, gently=True)
    held_mm = first.progress(first.end_s)[0]
    rest = Stroke(first.end_s + hold_s, (600 - held_mm, 0), SPEED, ACCELERATION)
    return np.vectorize(lambda t: first.progress(t)[0] + rest.progress(t)[0], otypes=[float])


def reports(x_mm, seed=0, question_s=0.001, damaged=0.0):
    """Questions take up to `question_s`, and answers up to 16 ms."""
    rng = np.random.default_rng(seed)
    asked_s = START_S + np.arange(0, 9, 0.04)
    read_s = asked_s + rng.uniform(0, question_s, len(asked_s))
    read_mm = np.round(x_mm(read_s) * 57.143) / 57.143
    read_mm += (rng.random(len(read_mm)) < damaged) * rng.integers(-90, 90, len(read_mm))
    received_s = read_s + rng.uniform(0, 0.016, len(read_s))
    rows = zip(asked_s, received_s, read_mm, strict=True)
    return [MotionReport(int(asked * 1e9), int(received * 1e9), (x, 20), True) for asked, received, x in rows]


def vouched_errors_mm(course, x_mm):
    """At those of 400 moments in the row whose uncertainty meets the default tolerance."""
    times_s = START_S + np.linspace(0.05, 7.3, 400)
    if course is None:
        return times_s[:0]
    times_s = times_s[2 * SPEED * course.sigma_s(times_s) <= 0.3]
    return np.abs(course.profile.motor_mm(course.elapsed_s(times_s)) - x_mm(times_s))


@pytest.mark.parametrize("rate", [1, 1.005, 0.995])
def test_late_answers_damaged_numbers_and_a_board_s_own_clock_do_not_move_the_course(rate):
    course = fit_course(ROW, reports(motor(rate), damaged=0.05))
    errors_mm = vouched_errors_mm(course, motor(rate))
    assert len(errors_mm) == 400
    assert errors_mm.max() < 0.05
    assert course.rate == pytest.approx(rate, abs=1e-4)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.floats(0.01, 7.2), st.floats(0, 1.5), st.sampled_from([0, 0.1, 0.5]), st.integers(0, 99))
def test_no_moment_of_a_feed_hold_is_vouched_for_wrongly(at_s, hold_s, damaged, seed):
    held = motor(hold_at_s=at_s, hold_s=hold_s)
    assert vouched_errors_mm(fit_course(ROW, reports(held, seed, damaged=damaged)), held).max(initial=0) < 0.5


@pytest.mark.parametrize("shown", ["nothing", "zero", "the last position"])
def test_nothing_is_vouched_for_once_the_reports_fail(shown):
    def counter(times_s):
        return np.where(times_s < START_S + 6.5, motor()(times_s), motor()(START_S + 6.5) * (shown != "zero"))

    until_ns = 1e9 * (START_S + (6.5 if shown == "nothing" else 7.4))
    course = fit_course(ROW, [report for report in reports(counter) if report.asked_ns < until_ns])
    assert np.isfinite(course.sigma_s(START_S + np.array([1, 6.55, 7]))).tolist() == [True, False, False]


def test_a_table_that_jumps_to_its_target_has_no_course():
    assert fit_course(ROW, reports(lambda times_s: np.full(len(times_s), 600))) is None
    assert fit_course(ROW, []) is None


def test_known_backlash_is_taken_up_before_the_carriage_follows():
    back = Profile((100, 0), 0, SPEED, ACCELERATION, backlash_mm=0.4)
    assert back.carriage_mm(back.elapsed_s(np.array([99.8, 50])))[:, 0] == pytest.approx([100, 50.4])
    assert back.carriage_mm(back.crossings_s(np.array([50.0])))[0, 0] == pytest.approx(50)


def antenna_ahead_mm(profile, elapsed_s, **mechanics):
    carriage = Carriage(TwinTableSpec(start_mm=profile.start_mm, backlash_mm=0, **mechanics), random.Random())
    carriage.follow(Stroke(1, (profile.end_x_mm - profile.start_mm[0], 0), SPEED, ACCELERATION))
    return np.array([carriage.swaying_mm(1 + s)[0] for s in elapsed_s]) - profile.motor_mm(elapsed_s)


def readings(headings, slip_mm=0.0, seed=1, noise_mm=0.08, **mechanics):
    """With noise, and with references that have drifted by far more than that."""
    rng = np.random.default_rng(seed)
    drift_mm, sweeps = rng.normal(0.2, 0.1, 16), []
    for number, heading in enumerate(headings):
        profile = Profile((35 - 35 * heading, 0), 35 + 35 * heading, SPEED, ACCELERATION)
        elapsed_s = np.sort(rng.uniform(0, profile.total_s, 100))
        reference = np.rint(profile.motor_mm(elapsed_s) / 5).astype(int)
        ahead_mm = antenna_ahead_mm(profile, elapsed_s, **mechanics) + slip_mm * (number > 2)
        sweeps.append(
            Readings(
                profile, elapsed_s, ahead_mm + drift_mm[reference] + rng.normal(0, noise_mm, 100), reference
            )
        )
    return sweeps


@pytest.mark.parametrize(("lag_s", "hz"), [(0.002, 11), (0.012, 5), (0, 30)])
def test_lag_and_sway_of_a_short_stretch_hold_for_a_whole_row(lag_s, hz):
    mechanics = {"belt_lag_s": lag_s, "ringing_hz": hz}
    sweeps = readings([1, -1] * 3, **mechanics)
    response = fit_response(sweeps, fit_response(sweeps).lag_s)
    assert response.lag_s == pytest.approx(lag_s, abs=2e-4)
    elapsed_s = np.linspace(0, ROW.total_s, 500)
    left_mm = np.abs(response.ahead_mm(ROW, elapsed_s) - antenna_ahead_mm(ROW, elapsed_s, **mechanics))
    assert left_mm.max() < 0.1
    assert (left_mm < 2 * response.sigma_mm(ROW, elapsed_s) + 0.02).mean() > 0.95


def test_sway_that_a_noisy_radio_hardly_shows_stays_within_its_stated_sigma():
    """At a row's last point, where the sway is largest and the readings show it least."""
    end_s = np.array([ROW.total_s])
    responses = [fit_response(readings([1, -1] * 3, seed=seed, noise_mm=0.4)) for seed in range(10)]
    left_mm = np.abs([each.ahead_mm(ROW, end_s) - antenna_ahead_mm(ROW, end_s) for each in responses])
    sigmas_mm = np.array([each.sigma_mm(ROW, end_s) for each in responses])
    assert (left_mm < 2 * sigmas_mm).all()
    assert np.median(sigmas_mm) < 0.15


def test_a_slip_between_the_sweeps_shows_in_the_lag_s_uncertainty():
    response = fit_response(readings([1, -1] * 3, slip_mm=1))
    assert 0.05 < SPEED * abs(response.lag_s - 0.002) < 2 * SPEED * response.lag_sigma_s


def test_sweeps_in_one_direction_give_no_lag():
    assert fit_response(readings([1, 1, 1, -1])) is None


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(4, 30), st.integers(1, 28), st.floats(0.2, 12), st.sets(st.integers(0, 154), max_size=6))
def test_along_a_line_every_table_stands_or_moves_evenly_and_keeps_out(columns, zone_at, zone_mm, done):
    zone = {"area_mm": [[5 * zone_at + 1, 4], [5 * zone_at + 1 + zone_mm, 11]], "tables": ["t1"]}
    grid = {"table_areas_mm": {"t2": [[10, 0], [10 + 5 * columns, 10]]}, "keep_out": [zone]}
    plan = make_plan(small_campaign((150, 20), grid=grid, motion={"mode": "fly"}), twin_rig(2))
    stops = np.setdiff1d(np.arange(len(plan)), list(done))
    lines = find_lines(plan, stops, [0, 1], 5, 20)
    flown = np.concatenate(lines)
    assert len(set(flown)) == len(flown) > len(stops) / 2
    assert set(flown) <= set(stops)
    for line in lines:
        places_mm = plan.targets_mm[line]
        steps_mm = np.diff(places_mm, axis=0)
        assert (steps_mm == steps_mm[0]).all()
        assert set(np.abs(steps_mm[0, :, 0])) <= {0, 5}
        assert not steps_mm[..., 1].any()
        assert not plan.floors[0].blocks(places_mm[0, 0], places_mm[-1, 0])


def test_scattered_retakes_are_toured_and_not_taken_in_the_plan_s_order():
    plan = make_plan(small_campaign((1250, 1250), motion={"mode": "fly"}), twin_rig(1))
    stops = sorted(np.random.default_rng(0).choice(len(plan), 100, replace=False).tolist())
    toured = tour(plan, stops, np.zeros((1, 2)))
    in_order_mm, toured_mm = (np.abs(np.diff(plan.targets_mm[s], axis=0)).sum() for s in (stops, toured))
    assert sorted(toured) == stops
    assert toured_mm < in_order_mm / 3


def test_speed_follows_from_the_station_and_the_tolerance():
    usual, strict = small_campaign(), small_campaign(motion={"tolerance_mm": 0.1})
    assert rate_limit_mm_s(usual, 0.01, 0.001) > SPEED > 5 / 0.1 > rate_limit_mm_s(usual, 0.1)
    assert rate_limit_mm_s(usual, 0.01, jitter_s=0.02) < 5 / 3 / 0.02
    assert tolerance_limit_mm_s(usual, 0.001, 1e-5) > SPEED > tolerance_limit_mm_s(strict, 0.001, 1e-5)
    assert tolerance_limit_mm_s(usual, capture_s=0.01) == pytest.approx(30)
