"""The analyses on the twin and on measured samples, and the manual's recipes word for word."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from known_channels import dataset
from real_samples import real_line, real_session
from sessions import write_walks
from twin_data import ORIGINS_MM, antenna_positions_mm, frequencies_hz, twin_csi, write_twin_dataset

from csirig.labelling import analysis, open_dataset
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.records import Scenario

MANUAL = Path(__file__).parents[3] / "docs" / "analysis.md"
LEUVEN_HZ = 2.61e9 + (np.arange(100) - 49.5) * 180e3


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    write_twin_dataset(folder / "lab-los", step_mm=125, area_mm=((0, 0), (1250, 1250)), synchronised=False)
    write_walks(
        folder / "walks", (Scenario("still"), Scenario("front", ((-1500, 700), (1400, 700)))), slots=8
    )
    return folder


def test_the_recipes_run_and_the_last_does_on_a_cluster(lab, monkeypatch, capsys):
    from distributed import Client

    monkeypatch.chdir(lab)
    matplotlib.use("agg")
    *recipes, on_dask = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    for recipe in recipes:
        exec(recipe, names)
    assert len(names["plt"].get_fignums()) == 6
    names["plt"].close("all")
    printed = capsys.readouterr().out
    assert all(f"analysis.{name}(" in "".join(recipes) for name in analysis.__all__)
    assert 4 < float(re.search(r"spread: (\S+) ns", printed)[1]) < 15
    assert "Gain: 18.1 dB at best" in printed and float(re.search(r"fade: (\S+) dB", printed)[1]) < -2
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        exec(on_dask, names)
        view, calibration = names["view"].isel(sample=slice(3)), analysis.calibrate(names["view"])
        angles = analysis.arrival_angles(view, calibration).compute()
        assert analysis.angle_delay_spectrum(view, calibration).samples == 3
    assert np.abs(angles.azimuth_deg - angles.label_azimuth_deg).max() < 1
    streamed = analysis.delay_spread(names["data"].select(table="t2")).spread_ns.mean()
    assert float(names["by_table"].sel(table="t2")) == pytest.approx(streamed, rel=1e-3)
    assert float(names["half_array"].max()) == pytest.approx(10 * np.log10(32), abs=0.01)


def test_the_twins_direct_path_is_found_within_a_degree_at_places_that_calibration_has_not_seen(lab):
    with open_dataset(lab / "lab-los") as data:
        unseen = np.arange(len(data)) % 5 == 0
        found = analysis.arrival_angles(data.subset(unseen), analysis.calibrate(data.subset(~unseen)))
    assert np.abs(found.azimuth_deg - found.label_azimuth_deg).max() < 1
    assert np.abs(found.elevation_deg - found.label_elevation_deg).max() < 1


def test_so_it_is_at_each_line_of_the_twins_distributed_array(tmp_path):
    places_mm = ORIGINS_MM + np.random.default_rng(0).uniform(0, (1250, 1250, 0), (100, 4, 3))
    csi = twin_csi(places_mm, array="distributed", synchronised=False).reshape(-1, 64, 100)
    antennas_mm = antenna_positions_mm("distributed")
    with dataset(tmp_path / "data", csi, places_mm.reshape(-1, 3), antennas_mm, frequencies_hz()) as data:
        unseen, calibration = data.subset(slice(300, None)), analysis.calibrate(data.subset(slice(300)))
        for line in np.arange(64).reshape(8, 8):
            found = analysis.arrival_angles(unseen, calibration, antennas=line)
            assert np.abs(found.azimuth_deg - found.label_azimuth_deg).max() < 1


@pytest.mark.parametrize(("array", "room"), [("ura", "lab-los"), ("distributed", "lab-nlos")])
def test_a_second_capture_at_the_twins_target_gains_what_theory_says(tmp_path, array, room):
    positions_mm = np.repeat([(-1400, 4000, 400), (200, 1200, 400)], 2, axis=0)
    csi = twin_csi(positions_mm, array=array, room=room, synchronised=False, interval_s=60)
    data = dataset(tmp_path, csi, positions_mm, antenna_positions_mm(array), frequencies_hz())
    for target in (0, 2):
        gain_db = analysis.precoding_map(data, target).gain_db
        assert gain_db[target + 1] == pytest.approx(10 * np.log10(64), abs=0.5) and gain_db[2 - target] < 8


def test_a_measured_line_has_the_correlations_and_the_snr_that_plain_numpy_gives(tmp_path, reference_data):
    csi = real_line(reference_data, "ULA")
    data, flat = dataset(tmp_path, csi, tones_hz=LEUVEN_HZ), csi.reshape(len(csi), -1)
    plain = np.abs(flat @ flat[0].conj()) / np.linalg.norm(flat, axis=1) / np.linalg.norm(flat[0])
    assert analysis.correlation_map(data, 0).correlation == pytest.approx(plain, abs=0.002)
    assert analysis.signal_levels(data).snr_db == pytest.approx(31, abs=1)
    assert np.ptp(analysis.delay_spread(data).spread_ns) < 1


def test_measured_users_are_served_nulled_and_left_unblocked_for_two_minutes(tmp_path, reference_data):
    csi = real_session(reference_data).swapaxes(0, 1).reshape(960, 16, 100)
    labels = {"table": np.tile(range(4), 240), "point": np.repeat(range(240), 4)}
    keys = {"labels": labels, "kind": "nomadic", "interval_s": 0.5}
    data = dataset(tmp_path, csi, (0, 2000, 400), tones_hz=np.tile(LEUVEN_HZ, (4, 1)), **keys)
    assert analysis.precoding_map(data, 400).gain_db[::4] == pytest.approx(10 * np.log10(16), abs=0.1)
    forced_db = analysis.precoding_map(data, 400, [401, 402, 403]).gain_db.reshape(240, 4).mean(0)
    assert forced_db[0] > 10 and forced_db[1:].max() < -25
    assert np.abs(analysis.blockage(data).level_db).max() < 0.2


def test_a_measured_users_angle_comes_from_a_calibration_on_the_other_three(tmp_path, reference_data):
    stored = np.load(reference_data / "data/kuleuven-static/static_ula16.npz")
    antennas_mm = np.load(reference_data / "data/kuleuven-grid/ULA_lab_LoS/antenna_positions.npy")[::4]
    csi, users = stored["csi"][:, ::20].reshape(48, 16, 100), np.repeat(range(4), 12)
    data = dataset(tmp_path, csi, stored["position_mm"][users], antennas_mm, LEUVEN_HZ)
    for user in range(4):
        calibration = analysis.calibrate(data.subset(users != user))
        found = analysis.arrival_angles(data.subset(users == user), calibration, antennas=range(16))
        assert np.abs(found.azimuth_deg - found.label_azimuth_deg).max() < 0.5


def test_measured_wifi_links_with_their_own_clocks_and_uneven_tones(tmp_path, reference_data):
    import_dataset(reference_data / "data/wsr/los-a-test.npz", tmp_path / "wsr")
    with open_dataset(tmp_path / "wsr") as data:
        curve, profile = analysis.correlation_by_distance(data, 30), analysis.delay_profile(data)
        assert 5 < np.median(analysis.delay_spread(data).spread_ns) < 30
    assert curve.correlation[0] > 0.97 and 1 - curve.correlation[-1] > 3 * (1 - curve.correlation[0])
    assert profile.delay_ns[profile.power.argmax()] == 0
    assert profile.power[profile.delay_ns > 300].max() < 1e-3 * profile.power.max()
