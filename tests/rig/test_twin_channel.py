from functools import cache

import numpy as np
import pytest
from channel_statistics import (
    correlation,
    grid_statistics,
    real_grid,
    real_static,
    static_statistics,
    twin_grid,
    twin_static,
)
from hypothesis import given
from hypothesis import strategies as st
from twin_data import ORIGINS_MM, TwinRadio, antenna_positions_mm, frequencies_hz, twin_csi

from csirig.labelling.geometry import Placement
from csirig.rig.twin.placement import Stand, TablePlacement
from csirig.rig.twin.propagation.channel import Channel, Scene
from csirig.rig.twin.propagation.room import LIGHT_MM_S
from csirig.rig.twin.propagation.walker import walker_mm

CENTRES = np.full((4, 2), 625.0)
SHAPE_CHANGE = "change of shape in 10 mm, % of power"
SPREAD = "strongest minus weakest antenna, dB"
ECHOES = ("delay tap 2, dB", "delay tap 3, dB", "second singular value, dB")


@pytest.fixture(scope="module")
def statistics(reference_data):
    return cache(
        lambda array: (grid_statistics(real_grid(reference_data, array)), grid_statistics(twin_grid(array)))
    )


@pytest.mark.parametrize("array", ["ura", "ula", "distributed"])
def test_statistics_are_those_of_the_real_grid(statistics, array):
    real, twin = statistics(array)
    assert twin["noise RMS"] == pytest.approx(real["noise RMS"], rel=0.12)
    assert twin["SNR, dB"] == pytest.approx(real["SNR, dB"], abs=1.5)
    assert twin["lowest subcarrier, dB"] == pytest.approx(real["lowest subcarrier, dB"], abs=0.5)
    for name in (name for name in real if name.startswith("correlation")):
        assert 0.5 < (1 - twin[name]) / (1 - real[name]) < 1.7, name


def each_array(names, misses):
    """The room is fitted to the square array's recording. docs/twin.md gives where the others differ."""
    miss = pytest.mark.xfail(strict=True, raises=AssertionError, reason="the twin differs from the recording")
    cases = [(array, name) for array in ("ura", "ula", "distributed") for name in names]
    return pytest.mark.parametrize(
        ("array", "name"), [pytest.param(*case, marks=[miss] * (case in misses)) for case in cases]
    )


@each_array(
    [*ECHOES, SPREAD],
    misses={(array, name) for array in ("ula", "distributed") for name in ECHOES} | {("distributed", SPREAD)},
)
def test_its_levels_are_within_2_db_of_the_real_grid(statistics, array, name):
    real, twin = statistics(array)
    assert twin[name] == pytest.approx(real[name], abs=2)


@pytest.mark.parametrize("array", ["ula", "distributed"])
def test_where_its_echoes_differ_they_are_within_the_stated_gap(statistics, array):
    real, twin = statistics(array)
    assert max(abs(twin[name] - real[name]) for name in ECHOES) < 8.5


@each_array([SHAPE_CHANGE], misses={("ula", SHAPE_CHANGE)})
def test_a_move_changes_it_as_much_as_the_real_grid(statistics, array, name):
    real, twin = statistics(array)
    assert 0.7 < twin[name] / real[name] < 1.1


def test_a_still_room_is_no_steadier_than_the_real_one(reference_data):
    real, twin = static_statistics(real_static(reference_data)), static_statistics(twin_static())
    assert 0.998 < twin.pop("successive correlation") <= real["successive correlation"]
    for name, value in twin.items():
        assert 0.95 < value / real[name] < (2.5 if "fall" in name else 1.4), name


@pytest.mark.parametrize("array", ["ura", "ula", "distributed"])
def test_shipped_rigs_have_the_real_geometry(reference_data, array):
    from channel_statistics import FOLDERS

    from csirig.acquisition.rig_file import load_rig

    real_mm = np.load(reference_data / "data/kuleuven-grid" / FOLDERS[array] / "antenna_positions.npy")
    for name in (f"paper-{array}", "twin-lab-los" if array == "ura" else f"twin-{array}"):
        assert load_rig(name).array.positions_mm() == pytest.approx(real_mm, abs=0.01)
        assert [table.origin_mm for table in load_rig(name).tables] == list(map(tuple, ORIGINS_MM))


def test_the_direct_path_turns_the_phase_as_its_length_says():
    antennas_mm, user_mm = antenna_positions_mm(), np.array([[70, 700.0, 1035]])
    response = Channel("boardroom", antennas_mm, frequencies_hz(), user_mm).response(Scene(user_mm))[0]
    length_mm = np.linalg.norm(antennas_mm - user_mm, axis=1)[:, None]
    direct = np.exp(-2j * np.pi * frequencies_hz() * length_mm / LIGHT_MM_S) / length_mm
    assert correlation(direct, response) > 0.93
    assert abs(np.angle(np.vdot(direct, response))) < 0.2


def test_interpolation_across_the_band_is_far_below_the_noise():
    antennas_mm, band = antenna_positions_mm(), frequencies_hz()
    scene, chosen = Scene(ORIGINS_MM), [0, 13, 50, 86, 99]
    interpolated = Channel("lab-los", antennas_mm, band, ORIGINS_MM).response(scene)[..., chosen]
    exact = Channel("lab-los", antennas_mm, band[chosen], ORIGINS_MM).response(scene)
    assert np.linalg.norm(interpolated - exact) < 2e-3 * np.linalg.norm(exact)


def test_seeds_repeat_and_noise_does_not():
    still = np.tile(ORIGINS_MM[0], (12, 1))
    csi = twin_csi(still, seed=3)
    assert (csi == twin_csi(still, seed=3)).all()
    assert not (csi == twin_csi(still, seed=4)).all()
    assert (csi.view(np.float32) * 256 % 1 == 0).all()
    noise = np.fft.fft(csi * np.hanning(100))[..., 20:80]
    differences = (noise[::2] - noise[1::2]).reshape(6, -1)
    assert np.abs(np.corrcoef(differences) - np.eye(6)).max() < 0.08


def test_antenna_phases_follow_the_boot_and_warm_up():
    def capture(time_s, **options):
        return twin_csi(ORIGINS_MM[:1], start_s=time_s, **options)[0]

    def common_deg(first, second):
        return abs(np.degrees(np.angle(np.vdot(first, second))))

    assert correlation(capture(0), capture(0, seed=1)) > 0.99
    assert correlation(capture(0), capture(0, boot=1)) < 0.4
    assert common_deg(capture(0), capture(200)) > 4 > common_deg(capture(1000), capture(1200))


def test_an_unsynchronised_radio_keeps_only_the_magnitudes():
    csi = twin_csi(np.tile(ORIGINS_MM[0], (20, 1)), synchronised=False)
    assert np.median(correlation(csi[1:], csi[:-1])) < 0.8
    assert correlation(np.abs(csi[1:]), np.abs(csi[:-1])).min() > 0.995


def test_a_person_matters_most_in_the_direct_path():
    radio = TwinRadio()
    empty = radio.csi(CENTRES)

    def change(**scene):
        return 1 - correlation(empty, radio.csi(CENTRES, **scene))

    noise, blocking, behind = change(), change(person_mm=(-350, 850)), change(person_mm=(0, 4600))
    assert blocking[0] > 5 * blocking[1]
    assert blocking[0] > 20 * behind[0]
    assert behind[2] > 2 * noise[2]
    assert change(door_opened=1)[3] > 1.5 * noise[3]


def test_the_blocker_takes_the_direct_path_and_leaves_the_echoes():
    antennas_mm, users_mm = antenna_positions_mm(), ORIGINS_MM + np.array([625, 625, 0])
    length_mm = np.linalg.norm(antennas_mm - users_mm[:, None], axis=2)[..., None]
    direct = np.exp(-2j * np.pi * frequencies_hz() * length_mm / LIGHT_MM_S)
    clear, blocked = (
        Channel(room, antennas_mm, frequencies_hz(), users_mm).response(Scene(users_mm))
        for room in ("lab-los", "lab-nlos")
    )
    assert (correlation(direct, clear) > 0.6).all()
    assert (correlation(direct, blocked) < 0.35).all()
    assert np.linalg.norm(blocked) > 0.2 * np.linalg.norm(clear)


def test_a_gantry_scatters_the_other_users_a_little():
    radio = TwinRadio()
    moved = CENTRES + np.array([[0, 0], [40, 40], [0, 0], [0, 0]])
    before, after = (
        radio.channel.response(Scene(radio.floor.users_mm(at), radio.floor.gantries_mm(at)))[0]
        for at in (CENTRES, moved)
    )
    assert 0.003 < np.linalg.norm(after - before) / np.linalg.norm(before) < 0.06


@pytest.mark.parametrize(("array", "subcarriers"), [((1, 1), 1), ((2, 3), 7), ((16, 16), 256), ((4, 1), 30)])
@pytest.mark.parametrize("room", ["boardroom", "lab-nlos"])
def test_any_array_and_band(array, subcarriers, room):
    csi = TwinRadio(2, array=array, subcarriers=subcarriers, room=room).csi(CENTRES[:2], person_mm=(0, 900))
    assert csi.shape == (2, array[0] * array[1], subcarriers)
    assert 0.02 < np.abs(csi).mean() < 2


@given(st.floats(-360, 360), st.booleans(), st.floats(0.9, 1.1), st.floats(-5, 5))
def test_the_twin_and_the_labeller_agree_on_where_a_table_stands(rotation_deg, mirrored, scale, skew_deg):
    keys = {"rotation_deg": rotation_deg, "mirrored": mirrored, "scale": (scale, 1.01), "skew_deg": skew_deg}
    at_mm = np.array([[300.0, 1100.0]])
    labelled_mm = Placement(origin_mm=(10, -20, 400), **keys).to_room(at_mm)
    assert TablePlacement([Stand((10, -20, 400), **keys)]).users_mm(at_mm) == pytest.approx(
        labelled_mm, abs=1e-6
    )


def test_the_walker_goes_back_and_forth():
    path = [(0, 0), (1000, 0), (1000, 2000)]
    places = [walker_mm(path, elapsed_s) for elapsed_s in (0, 0.5, 2, 3, 4, 6)]
    assert places == [(0, 0), (500, 0), (1000, 1000), (1000, 2000), (1000, 1000), (0, 0)]
    assert walker_mm([(5, 6)], 17.3) == (5, 6)
