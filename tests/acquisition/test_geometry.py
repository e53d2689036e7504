"""Geometry by radio, on channels that are computed directly. tests/system has whole campaigns."""

import re

import numpy as np
import pytest
from geometry_rooms import (
    FAULTS,
    HIDDEN,
    ORIGIN_MM,
    SEEN,
    WAVELENGTH_MM,
    TwinRadio,
    radio_in,
    random_table,
    square_array,
    try_table,
)
from memory_lab import small_rig
from real_samples import real_line

from csirig.acquisition.devices.keep_out import FreeArea
from csirig.acquisition.geometry.check import with_survey
from csirig.acquisition.geometry.evidence import SUSPICIOUS, Verdict
from csirig.acquisition.geometry.fading import block_powers, excess
from csirig.acquisition.geometry.forecast import forecast_geometry
from csirig.acquisition.geometry.ground import Ground, choose_loops
from csirig.acquisition.geometry.loops import STEPS, Loop
from csirig.acquisition.geometry.mistakes import MISTAKES, Mistake
from csirig.acquisition.geometry.parts import parts_of
from csirig.acquisition.rig_file import TableEntry
from csirig.acquisition.stage import Stage
from csirig.labelling.evidence import Result
from csirig.labelling.geometry import AntennaArray

NAMED = {
    "mirrored": ("its y axis is mirrored", "mirrored = true"),
    "exchanged": ("x and y axes are exchanged", "rotation_deg = 90 and mirrored = true"),
    "halved": ("both its axes move half as far", "double the board's steps per mm ($100 and $101)"),
    "doubled": ("both its axes move twice as far", "halve the board's steps per mm ($100 and $101)"),
}


def entry_with(**keys):
    return TableEntry(name="t1", user=0, **{"origin_mm": ORIGIN_MM, "travel_mm": (400, 300)} | keys)


@pytest.mark.parametrize("fault", NAMED)
@pytest.mark.parametrize(
    ("room", "antennas", "locked"), [("boardroom", 1, True), ("still", 4, True), ("anechoic", 16, False)]
)
def test_a_wrong_axis_is_refused_with_its_cure(fault, room, antennas, locked):
    verdict = try_table(radio_in(room, antennas, synchronised=locked), true=FAULTS[fault]).verdict
    assert verdict.result is Result.FAILED
    assert NAMED[fault][0] in verdict.text
    assert NAMED[fault][1] in verdict.fix


@pytest.mark.parametrize(
    ("true", "named", "setting"),
    [
        ({"scale": (0.5, 1)}, "its x axis moves half", "($100)"),
        ({"scale": (1, 2)}, "its y axis moves twice", "($101)"),
        ({"mirrored": True, "rotation_deg": 180}, "its x axis is mirrored", "rotation_deg = 180 and"),
        ({"mirrored": True, "origin_mm": (-1437, 2405, 400)}, "y axis", "origin_mm = [-1437, 2405, 400]"),
    ],
)
def test_one_axis_alone_is_named(true, named, setting):
    verdict = try_table(radio_in("boardroom", 16), true=true).verdict
    assert verdict.result is Result.FAILED
    assert named in verdict.text
    assert setting in verdict.fix


@pytest.mark.parametrize("stated", [{}, {"rotation_deg": 37, "mirrored": True}])
def test_every_cure_for_a_turned_table_gives_its_true_places(stated):
    entry, places_mm = entry_with(**stated), np.array([(0, 0), (100, 0), (30, 200.0)])
    for mistake in MISTAKES:
        if mistake.turned and mistake.scales == (1, 1):
            cure = mistake.cure(entry)
            keys = {"rotation_deg": float(re.search(r"rotation_deg = (\S+?),? ", cure)[1])}
            keys["mirrored"] = "mirrored = true" in cure
            if origin := re.search(r"origin_mm = \[(.*)\]", cure):
                keys["origin_mm"] = tuple(map(float, origin[1].split(",")))
            true_mm = entry.to_room(mistake.home_mm(entry) + places_mm @ mistake.matrix.T)
            np.testing.assert_allclose(entry_with(**keys).to_room(places_mm), true_mm, atol=0.6)


@pytest.mark.parametrize("room", SEEN + HIDDEN)
def test_a_right_rig_with_a_rough_origin_is_not_refused(room):
    rng = np.random.default_rng(0)
    for seed, (antennas, locked) in enumerate([(1, True), (1, True), (4, True), (4, False), (16, False)]):
        radio = radio_in(room, antennas, seed=seed, synchronised=locked)
        trial = try_table(radio, area_mm=rng.uniform(20, 400, 2), **random_table(rng))
        assert trial.verdict.result is not Result.FAILED, trial.verdict


def test_a_right_rig_passes_on_its_first_loop_and_only_with_evidence():
    trial = try_table(radio_in("lab-los", 64))
    assert (trial.verdict.result, len(trial.walked_mm)) == (Result.PASSED, 1)
    for radio, reason in (
        (radio_in("lab-nlos", 16), "no direct path stands out"),
        (radio_in("lab-los", 1, synchronised=False), "not phase-locked"),
        (radio_in("lab-los", 4, clock_groups=[[0], [1], [2], [3]]), "no two antennas share a clock"),
        (radio_in("lab-los", 4, has_phase=False), "no phase"),
        (radio_in("lab-los", 4, synchronised=False), "would also if"),
    ):
        verdict = try_table(radio).verdict
        assert verdict.result is Result.CANNOT_TELL
        assert reason in verdict.text


@pytest.mark.parametrize(
    "keys",
    [{"tones": 1}, {"clock_groups": [range(0, 64, 2), range(1, 64, 2)]}],
    ids=["one tone", "two clocks"],
)
def test_other_radios_show_a_mirrored_table(keys):
    radio = radio_in("boardroom", 64, **keys)
    assert try_table(radio).verdict.result is Result.PASSED
    assert try_table(radio, true=FAULTS["mirrored"]).verdict.result is Result.FAILED


@pytest.mark.parametrize("array", [AntennaArray(rows=4, columns=4), square_array(16, line_of_sight=False)])
def test_with_no_direct_path_to_go_by_only_a_doubled_axis_is_refused(array):
    radio = radio_in("lab-los", 16)
    assert try_table(radio, true=FAULTS["mirrored"], array=array).verdict.result is Result.CANNOT_TELL
    assert "faster than any wave" in try_table(radio, true=FAULTS["doubled"], array=array).verdict.text


@pytest.mark.parametrize("radio", [("lab-nlos", {}), ("lab-los", {"has_phase": False})])
def test_a_doubled_axis_shows_with_no_line_of_sight_and_with_no_phase(radio):
    verdict = try_table(radio_in(radio[0], 16, **radio[1]), true={"scale": (2, 1)}).verdict
    assert verdict.result is Result.FAILED
    assert "its x axis moves twice" in verdict.text


@pytest.mark.parametrize("seed", range(3))
def test_the_room_s_drift_between_two_walks_does_not_hide_a_doubled_table_on_a_small_area(seed):
    radio = radio_in("lab-los", 4, seed=seed, synchronised=False)
    trial = try_table(radio, true=FAULTS["doubled"], area_mm=(70, 45))
    assert "faster than any wave" in trial.verdict.text


def test_roughly_placed_antennas_refuse_no_table():
    stated = square_array(16, centre_mm=(300, -200, 900), spacing_mm=75, rotation_deg=6)
    for locked in True, False:
        assert try_table(radio_in("lab-los", 16, synchronised=locked), array=stated).verdict.agrees


def gain_control(csi):
    """Steps of 2 dB, which are the same at each visit."""
    level_db = 10 * np.log10(np.mean(np.abs(csi) ** 2, axis=(1, 2, 3), keepdims=True))
    return csi * 10 ** (-2 * np.round(level_db / 2) / 20)


def passer_by(csi, rng=np.random.default_rng(0)):  # noqa: B008 (each walk meets another)
    csi = csi.copy()
    csi[rng.integers(2, 20) :][:8] *= rng.uniform(0.2, 1.5, (8, 1, csi.shape[2], 1))
    return csi


def late_station(csi):
    return np.roll(csi, STEPS, axis=0)


def drifting_phase(csi):
    """One whole turn, so that the last capture is like the first."""
    return csi * np.exp(2j * np.pi * np.linspace(0, 1, len(csi)))[:, None, None, None]


@pytest.mark.parametrize("spoil", [None, gain_control])
def test_the_fading_of_one_antenna_with_a_random_phase_shows_a_doubled_axis(spoil):
    radio = radio_in("lab-los", 1, synchronised=False)
    assert "faster than any wave" in try_table(radio, true=FAULTS["doubled"], spoil=spoil).verdict.text
    right = try_table(radio, spoil=spoil).verdict
    assert (right.result, right.mistakes) == (Result.CANNOT_TELL, ())


@pytest.mark.parametrize("spoil", [gain_control, passer_by, late_station, drifting_phase])
def test_a_troubled_radio_refuses_no_right_table(spoil):
    for room, antennas in ("lab-los", 1), ("lab-nlos", 4), ("boardroom", 16):
        assert try_table(radio_in(room, antennas), spoil=spoil).verdict.result is not Result.FAILED


def test_a_doubled_table_is_refused_before_it_leaves_its_ground():
    zone = {"area_mm": [[120, 60], [200, 150]]}
    trial = try_table(radio_in("lab-los", 16), true=FAULTS["doubled"], said={"keep_out": [zone]})
    assert trial.verdict.result is Result.FAILED
    assert FreeArea((400, 400), [zone["area_mm"]]).allows(2 * np.vstack(trial.walked_mm)).all()


def test_loops_keep_to_the_ground_and_out_of_zones():
    rng = np.random.default_rng(0)
    for _ in range(30):
        corners_mm = rng.uniform(5, 500, (rng.integers(4), 1, 2))
        floor = FreeArea((600.3, 500.1), (corners_mm + [[0], [1]] * rng.uniform(5, 150, 2)).tolist())
        area_mm = np.sort(rng.uniform(0, 700, (2, 2)).clip(max=floor.travel_mm), axis=0)
        ground = Ground.around(area_mm, floor, WAVELENGTH_MM)
        first, *others = choose_loops(*parts_of(Stage.alone(entry_with())), ground, WAVELENGTH_MM, 600)
        for places_mm in (first.places_mm, 2 * first.places_mm, *(loop.places_mm for loop in others)):
            assert floor.allows(places_mm).all()
            assert not floor.blocks(places_mm[:-1], places_mm[1:]).any()
            assert (places_mm <= np.maximum(area_mm[1], WAVELENGTH_MM / 4)).all()
        for loop in others:
            assert (loop.places_mm > np.minimum(area_mm[0], area_mm[1] - WAVELENGTH_MM) - 0.2).all()


def test_a_survey_stands_unless_the_radio_speaks_against_it():
    surveyed, blind = entry_with(survey_accuracy_mm=1), Verdict(Result.CANNOT_TELL, "no phase")
    assert with_survey(blind, surveyed) == Verdict(Result.PASSED, "it was surveyed, to 1 mm")
    assert with_survey(blind, entry_with()).result is Result.CANNOT_TELL
    for result in Result.CANNOT_TELL, Result.FAILED:
        assert with_survey(Verdict(result, "halved", "", (Mistake((0.5, 1)),)), surveyed).result is result


def test_the_forecast_says_what_the_check_needs():
    assert "t1, t2: will be tested" in forecast_geometry(small_rig())[0]
    assert "phase-locked" in forecast_geometry(small_rig(antennas=4))[0]
    assert "surveyed, to 2 mm" in forecast_geometry(small_rig(table={"survey_accuracy_mm": 2}))[0]
    assert "stay unchecked" in forecast_geometry(small_rig().model_copy(update={"array": AntennaArray()}))[0]


def along_a_loop(csi, step_mm):
    """A measured line, as if it were every side of a loop."""
    loop = Loop(np.zeros(2), np.full(2, STEPS * step_mm))
    there_and_back = np.r_[0:STEPS, STEPS:0:-1, 0:STEPS, STEPS:-1:-1]
    return loop, block_powers(csi[there_and_back, None])


def test_measured_csi_fades_no_faster_than_its_wavelength_allows(reference_data):
    csi, wavenumbers = real_line(reference_data, "ULA"), np.full(2, 2 * np.pi / WAVELENGTH_MM)
    noise = 1.2e-4  # from the noise that the delay profile shows
    assert excess(*along_a_loop(csi, 5), noise, wavenumbers).max() < SUSPICIOUS
    assert excess(*along_a_loop(csi, 5 / 2), noise, wavenumbers).min() > SUSPICIOUS


@pytest.mark.parametrize("layout", ["ULA", "DIS"])
@pytest.mark.parametrize("locked", [True, False])
def test_wide_arrays_in_their_real_places(reference_data, layout, locked):
    positions = reference_data / f"data/kuleuven-grid/{layout}_lab_LoS/antenna_positions.npy"
    radio = TwinRadio("lab-los", AntennaArray(kind="custom", positions=positions), synchronised=locked)
    rough = {"origin_mm": (-1237, 1355, 400), "rotation_deg": 4}
    assert try_table(radio, said=rough).verdict.result is Result.PASSED
    assert try_table(radio, true=FAULTS["mirrored"]).verdict.result is Result.FAILED


def test_an_echo_that_hides_in_the_direct_path_refuses_no_small_array():
    """The wall behind the antennas bends their bearings as a doubled axis would."""
    true = {"origin_mm": (52, 1628, 400), "rotation_deg": 93.4}
    said = {"origin_mm": (77, 1619, 352), "rotation_deg": 90.7}
    for seed in range(3):
        trial = try_table(radio_in("still", 4, seed=seed), true=true, said=said, area_mm=(70, 45))
        assert trial.verdict.result is not Result.FAILED


def test_a_steep_echo_in_place_of_the_direct_path_is_not_taken_for_a_halved_table():
    true = {"origin_mm": (-96, 1379.3, 700), "rotation_deg": 142.8}
    said = {"origin_mm": (148.8, 1299.8, 794), "rotation_deg": 145.6}
    trial = try_table(radio_in("still-nlos", 16, seed=1967407975), true=true, said=said, area_mm=(50, 50))
    assert trial.verdict.result is not Result.FAILED
