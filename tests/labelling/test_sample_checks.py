import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_samples import real_line, real_session
from twin_data import TwinRadio

from csirig.labelling.checks.checker import NEVER_THE_CHANNEL, Finding, SampleChecker

ROW_MM = [(5.0 * step, 300.0) for step in range(130)]
NEXT_MM = (650.0, 300.0)


def judge(checker, csi, position_mm, **options):
    return checker.judge(csi[None], np.array([position_mm], float), **options)[0]


def findings_along(checker, radio, places_mm):
    found = [judge(checker, radio.csi([at], 900 + 0.3 * stop)[0], at) for stop, at in enumerate(places_mm)]
    return {stop: finding for stop, finding in enumerate(found) if finding}


def noise_like(csi, rms, seed=0):
    return rms / 2**0.5 * np.random.default_rng(seed).normal(size=(*csi.shape, 2)).view(complex)[..., 0]


@pytest.fixture(scope="module")
def along_a_row():
    checker, radio = SampleChecker(1), TwinRadio(1, array="distributed", synchronised=False)
    assert not findings_along(checker, radio, ROW_MM)
    return checker, radio


@pytest.fixture
def row(along_a_row):
    """A checker that has followed a row, and a way to capture the next stop."""
    checker, radio = copy.deepcopy(along_a_row)
    return checker, lambda shift_mm=(0, 0), **scene: radio.csi([np.add(NEXT_MM, shift_mm)], 939, **scene)[0]


def with_antenna(csi, values):
    strongest = np.abs(csi).sum(1).argmax()
    csi[strongest] = values(csi[strongest])
    return csi


FAULTS = {
    Finding.NON_FINITE: lambda csi: with_antenna(csi, lambda row: np.where(np.arange(100) == 7, np.nan, row)),
    Finding.EMPTY: np.zeros_like,
    Finding.SILENT: lambda csi: noise_like(csi, 0.017),
    Finding.CLIPPED: lambda csi: (
        csi.view("f4").clip(*np.array([-0.7, 0.7], "f4") * np.abs(csi).max()).view("c8")
    ),
    Finding.LOW_SNR: lambda csi: csi + noise_like(csi, 0.05),
    Finding.DEAD_ANTENNA: lambda csi: with_antenna(csi, lambda row: noise_like(row, 0.017)),
    Finding.JUMPING_ANTENNA: lambda csi: with_antenna(csi, lambda row: row * np.exp(0.6j)),
}


@pytest.mark.parametrize("finding", FAULTS, ids=lambda finding: finding.name)
def test_each_fault_is_named_and_its_retake_passes(row, finding):
    checker, capture = row
    assert judge(checker, FAULTS[finding](capture()), NEXT_MM) == finding
    assert not checker.repeats(0)
    assert not judge(checker, capture(), NEXT_MM)


@pytest.mark.parametrize("finding", [f for f in FAULTS if f not in Finding.LOW_SNR | Finding.JUMPING_ANTENNA])
def test_gross_faults_show_in_the_very_first_sample(row, finding):
    assert judge(SampleChecker(1), FAULTS[finding](row[1]()), NEXT_MM) == finding


def test_an_old_frame_is_frozen_unless_the_csi_is_a_replay(row):
    checker, capture = row
    replay, old = SampleChecker(1, follows_tables=False), capture()
    frames = (old, capture(), old)
    assert [judge(checker, csi, NEXT_MM) for csi in frames] == [0, 0, Finding.FROZEN]
    assert not any(judge(replay, csi, NEXT_MM) for csi in frames)
    assert Finding.FROZEN in NEVER_THE_CHANNEL


def test_the_stations_overload_counts_as_clipping(row):
    assert judge(row[0], row[1](), NEXT_MM, overload=True) == Finding.CLIPPED


@pytest.mark.parametrize("shift_mm", [(1, 0), (-1, 0), (0, 1), (0, -1), (200, 0)])
def test_a_slip_is_a_break_that_repeats_until_it_is_accepted(row, shift_mm):
    checker, capture = row
    assert [judge(checker, capture(shift_mm), NEXT_MM) for _ in range(2)] == [Finding.BREAK] * 2
    assert checker.repeats(0)
    checker.accept(0)
    assert not judge(checker, capture(np.add(shift_mm, (5, 0))), np.add(NEXT_MM, (5, 0)))


def test_a_walking_person_is_a_break_that_does_not_repeat(row):
    checker, capture = row
    for person_mm in [(1500, 3000), (1200, 2800)]:
        assert judge(checker, capture(person_mm=person_mm), NEXT_MM) == Finding.BREAK
    assert not checker.repeats(0)


def test_people_may_move_in_a_session():
    checker, radio = SampleChecker(1, still_room=False), TwinRadio(1)
    for slot in range(80):
        person_mm = (-1500 + 60 * (slot - 30), 700) if slot > 30 else None
        assert not judge(checker, radio.csi([NEXT_MM], 900 + slot / 2, person_mm)[0], NEXT_MM)


def test_a_shadow_on_a_distributed_array_is_no_jump_but_one_antenna_s_turn_is():
    checker, radio = SampleChecker(1, still_room=False), TwinRadio(1, array="distributed")
    for slot in range(60):
        csi = radio.csi([(625, 625)], 900 + slot / 2, (-1500 + 500 * slot % 2900, 700))[0]
        assert not judge(checker, csi, NEXT_MM)
    for _ in range(12):
        judge(checker, radio.csi([(625, 625)], 930)[0], NEXT_MM)
    csi = radio.csi([(625, 625)], 930)[0]
    csi[antenna := np.abs(csi).sum(1).argsort()[32]] *= 1j
    assert judge(checker, csi, NEXT_MM) == Finding.JUMPING_ANTENNA
    assert checker.antennas_at_fault(0, Finding.JUMPING_ANTENNA) == {"jumping antenna": [antenna]}


def test_an_accepted_dead_antenna_is_flagged_without_retakes_until_it_returns(row):
    checker, capture = row
    dead = FAULTS[Finding.DEAD_ANTENNA]
    assert [judge(checker, dead(capture()), NEXT_MM) for _ in range(2)] == [Finding.DEAD_ANTENNA] * 2
    assert checker.repeats(0)
    checker.accept(0)
    assert not judge(checker, dead(capture()), NEXT_MM)
    assert checker.standing(0) == Finding.DEAD_ANTENNA
    checker.restart_track()
    assert not judge(checker, capture(), NEXT_MM)
    assert not checker.standing(0)


def test_a_new_epoch_may_have_other_gains(row):
    checker, capture = row
    checker.restart_radio()
    assert not judge(checker, capture() * 0.05, NEXT_MM)


def test_a_table_at_nan_is_skipped():
    findings = SampleChecker(2).judge(np.zeros((2, 4, 32), "c8"), np.array([[np.nan] * 2, [0, 0]]))
    assert [finding.describe() for finding in findings] == ["good", "empty CSI"]


@pytest.mark.parametrize(
    "options",
    [
        {"room": "lab-nlos", "synchronised": False},
        {"array": (1, 1)},
        {"array": (2, 2), "subcarriers": 16},
        {"array": (4, 4), "subcarriers": 1},
    ],
    ids=str,
)
def test_lattice_gaps_turns_uneven_steps_and_retakes_raise_no_alarm(options):
    jitter_mm = np.random.default_rng(0).normal(0, 0.2, 100)
    places_mm = [(40.0 * step, 0) for step in range(30)]
    places_mm += [(5.0 * step, 40) for step in range(100) if step % 8]
    places_mm += [(5.0 * step + jitter_mm[step], 45) for step in reversed(range(100))]
    places_mm += [(0, 50), (5, 50), (10, 50), (10, 50), (15, 50), *[(15, 55)] * 30]
    assert not findings_along(SampleChecker(1), TwinRadio(1, **options), places_mm)


def two_rows_the_same_way(checker, radio):
    """The findings, up to (245, 5). The signal is strongest where the rows start."""
    places_mm = [(5.0 * step, y_mm) for y_mm in (0, 5) for step in range(250)][:300]
    return [
        judge(checker, (1.5 - at[0] / 1250) * radio.csi([at], 900 + stop / 10)[0], at)
        for stop, at in enumerate(places_mm)
    ]


@pytest.mark.parametrize("room", ["anechoic", "lab-los", "lab-nlos"])
def test_a_row_that_starts_far_from_the_last_one_s_end_raises_no_alarm(room):
    assert not any(two_rows_the_same_way(SampleChecker(1), TwinRadio(1, room=room, array=(8, 8))))


def test_a_slip_in_such_a_row_is_still_a_break():
    checker, radio = SampleChecker(1), TwinRadio(1, array="distributed")
    assert not any(two_rows_the_same_way(checker, radio))
    assert judge(checker, 1.3 * radio.csi([(250, 6)], 930)[0], (250, 5)) == Finding.BREAK


@pytest.mark.parametrize("antennas", [1, 8])
@pytest.mark.parametrize("step", [0, 1 / 256])
def test_free_space_without_noise_raises_no_alarm(antennas, step):
    checker, wavenumbers = SampleChecker(1), 2 * np.pi * np.linspace(2.59e9, 2.63e9, 100) / 2.998e11
    for x_mm in range(-401, 400, 5):
        distances_mm = np.hypot(x_mm - 70 * np.arange(antennas), 1200)[:, None]
        csi = 1e3 / distances_mm * np.exp(-1j * wavenumbers * distances_mm)
        assert not judge(checker, np.round(csi / step) * step if step else csi, (x_mm, 0))


def test_a_channel_that_looks_like_noise_passes_once_it_repeats():
    checker, channel = SampleChecker(1), noise_like(np.zeros((8, 64)), 1)
    found = [judge(checker, channel + noise_like(channel, 0.001, seed), (0, 0)) for seed in range(1, 5)]
    assert found == [Finding.SILENT, 0, 0, 0]


@given(
    st.integers(1, 9),
    st.integers(1, 40),
    st.lists(st.sampled_from([0, 1, 1e-30, 1e30, np.inf, np.nan]), max_size=8),
)
def test_any_values_get_a_verdict(antennas, subcarriers, levels):
    checker = SampleChecker(1)
    for stop, level in enumerate(levels):
        with np.errstate(invalid="ignore"):
            csi = level * (1 + noise_like(np.zeros((antennas, subcarriers)), 0.1, stop))
        finding = judge(checker, csi, (5 * stop, 0))
        assert (finding == Finding.NON_FINITE) == (not level < 1e30)
        checker.accept(0)


@pytest.mark.parametrize("array", ["ULA", "URA", "DIS"])
def test_real_rows_pass(reference_data, array):
    checker = SampleChecker(1)
    assert not any(judge(checker, csi, (0, 5 * n)) for n, csi in enumerate(real_line(reference_data, array)))


@pytest.mark.parametrize("still_room", [True, False])
def test_the_real_session_passes(reference_data, still_room):
    checker = SampleChecker(4, still_room=still_room)
    assert not any(
        any(checker.judge(csi, np.zeros((4, 2)))) for csi in real_session(reference_data).swapaxes(0, 1)
    )


def test_a_step_that_noise_hides_spoils_no_limit():
    alarms = 0
    for seed in range(4):
        checker, radio = SampleChecker(4), TwinRadio(4, array=(2, 2), room="anechoic", seed=seed)
        for stop in range(60):
            at_mm = np.tile([5.0 * (stop % 15), 5.0 * (stop // 15)], (4, 1))
            alarms += np.count_nonzero(checker.judge(radio.csi(at_mm, 900 + stop), at_mm))
    assert not alarms


def test_fine_steps_that_a_small_array_sees_through_noise_are_no_breaks():
    checker, radio = SampleChecker(4), TwinRadio(4, array=(4, 4), subcarriers=32)
    places_mm = [np.tile([1.5 * stop, 300], (4, 1)) for stop in range(800)]
    found = [checker.judge(radio.csi(at, 0.3 * stop), at) for stop, at in enumerate(places_mm)]
    assert np.count_nonzero(found) <= 1


def test_the_turns_of_a_lattice_are_no_breaks_on_one_antenna():
    """Its channel can change far faster along y than along the row that set the limits."""
    alarms, radio = 0, TwinRadio(4, array=(1, 1))
    for origins_mm in np.random.default_rng(0).uniform(0, 1000, (10, 4, 2)):
        checker = SampleChecker(4)
        for stop in range(18):
            row, column = divmod(stop, 8)
            at_mm = origins_mm + 10.0 * np.array([7 - column if row % 2 else column, row])
            alarms += np.count_nonzero(checker.judge(radio.csi(at_mm, 900 + stop), at_mm))
    assert not alarms


def test_a_step_that_the_antennas_jitter_hides_is_no_break():
    alarms, radio, rng = 0, TwinRadio(4, array=(2, 2), room="anechoic", snr_db=40), np.random.default_rng(0)
    for origins_mm in rng.uniform(0, 1000, (4, 4, 2)):
        checker = SampleChecker(4)
        for stop in range(64):
            at_mm = origins_mm + 10.0 * np.array([stop % 8, stop // 8])
            alarms += np.count_nonzero(checker.judge(radio.csi(at_mm, 900 + stop), at_mm))
    assert not alarms
