"""The limit on a room's change follows its drift, and stays below a distant door."""

from csirig.acquisition.slips.room_and_radio import CALM_AGAIN, FAINT_DOOR, FAINTEST, STEP, RoomHistory


def limit_after(changes, discounted=False):
    history = RoomHistory((100 + 15 * visit, change, discounted) for visit, change in enumerate(changes))
    return history.limit(400, STEP, discounted)


def test_visits_to_quiet_points_do_not_make_usual_drift_a_change():
    assert limit_after([3.5e-4, 2.4e-4, 1.7e-4, 2.0e-4, 1.7e-4, 1.9e-4]) > 7e-4


def test_old_drift_never_hides_a_distant_door():
    assert limit_after([9e-4, *[2e-4] * 4]) < FAINT_DOOR


def test_a_room_with_no_drift_shows_the_faintest_change():
    assert limit_after([2e-5] * 8) == FAINTEST


def test_drift_that_grows_with_the_square_of_a_young_baselines_age_is_no_change():
    history = RoomHistory([(13, 8e-5, False)] * 4)
    assert 8e-5 * (22 / 13) ** 2 < CALM_AGAIN * history.limit(22, STEP, False) < 1e-3


def test_first_visits_that_show_only_noise_set_no_limit_below_usual_drift():
    assert 3e-4 < CALM_AGAIN * limit_after([2e-5] * 2) < limit_after([2e-5] * 3) < FAINT_DOOR


def test_nor_do_any_number_of_them_in_one_moment():
    history = RoomHistory((11 + 0.2 * visit, 1.5e-5, False) for visit in range(5))
    assert 3e-4 < CALM_AGAIN * history.limit(24, STEP, False) < FAINT_DOOR
