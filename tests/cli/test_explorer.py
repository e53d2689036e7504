"""The explorer's server. tests/system/test_explorer_in_a_browser.py has its page."""

import html
import json
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient
from known_channels import TONES_HZ, dataset, gaussian, panel_mm, volume, wave

from csirig.acquisition.explorer.exploration import Exploration
from csirig.acquisition.explorer.places import places_of, rows_at
from csirig.cli.web.explorer import explorer_app
from csirig.common.errors import InputError
from csirig.labelling.radio_traits import StationSetup
from csirig.labelling.records import NOMINAL_ANTENNAS, Scenario

TOKEN = "a-token-of-some-length"
GRID_MM = np.insert(np.indices((9, 8)).reshape(2, -1).T * 60.0 + (-200, 1500), 2, 400, axis=1)


def opened(data, token=None, **options):
    app = explorer_app(Exploration(data.path, **options), token)
    return TestClient(app, base_url="http://localhost")


def facts_of(client):
    return json.loads(html.unescape(re.search(r'data-facts="(.*?)"', client.get("/").text)[1]))


def values(client, layer, **query):
    reply = client.get("/api/values", params={"layer": layer, "start": 0, "stop": len(GRID_MM), **query})
    return np.frombuffer(reply.content, "<f4") if reply.is_success else reply.text


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    csi = wave(GRID_MM, panel_mm()) * np.exp(1j * np.arange(24) ** 2)[:, None]
    csi += 0.003 * gaussian(np.random.default_rng(0), *csi.shape)
    csi[5] = np.nan
    labels = {"evidence": np.arange(len(csi)) % 16}
    return dataset(tmp_path_factory.mktemp("grid"), csi, GRID_MM, panel_mm(), labels=labels, step_mm=60)


def test_every_layer_has_the_value_of_the_place_that_the_map_draws(grid, tmp_path):
    np.save(tmp_path / "estimates.npy", GRID_MM[:, :2] + np.array([3, 4]))
    client = opened(grid, estimates=tmp_path / "estimates.npy")
    facts = facts_of(client)
    x, y, _ = np.frombuffer(client.get("/api/places").content, "<f4").reshape(3, -1)
    drawn_mm = (np.column_stack([x, y]) - facts["origin"]) / facts["units_per_mm"] * (1, -1)
    assert np.allclose(drawn_mm, GRID_MM[:, :2], atol=0.01)
    free_space_db = 20 * np.log10(1000 / np.linalg.norm(GRID_MM - (0, 0, 1000), axis=1))
    free_space_db[5] = np.nan
    assert values(client, "power") == pytest.approx(free_space_db, abs=0.05, nan_ok=True)
    assert values(client, "snr") == pytest.approx(free_space_db + 50.5, abs=1.2, nan_ok=True)
    assert np.nanmax(values(client, "spread")) < 2 and np.allclose(values(client, "error"), 5)
    assert np.array_equal(values(client, "evidence"), grid.evidence)
    assert np.nanargmax(values(client, "correlation", mark=30)) == 30
    forced_db = values(client, "focus", mark=[30, 70])
    assert forced_db[30] == 0 and forced_db[70] < -60 and values(client, "focus", mark=30)[70] > -15


def test_a_sample_has_its_angles_and_a_broken_one_says_so(grid):
    client = opened(grid)
    sample, angles = client.get("/api/sample?place=40").json(), client.get("/api/angles?row=40").json()
    assert sample["position_mm"] == GRID_MM[40].tolist() and dict(sample["claims"])["Same room"]
    assert np.allclose(sample["csi"]["phase_deg"], np.angle(grid.csi[40], deg=True), atol=0.51)
    assert angles["arrival"]["azimuth_deg"] == pytest.approx(np.degrees(np.arctan2(1500, 100)), abs=0.3)
    for address in ("sample?place=5", "angles?row=5"):
        assert "empty or not finite" in client.get(f"/api/{address}").text
    assert client.get("/api/judgement").json()["line"].startswith("Complete")


@pytest.mark.parametrize(
    ("keys", "lacking", "why_no_angles"),
    [
        ({"has_phase": False}, {"spread", "focus"}, "amplitudes alone"),
        ({"tones_hz": TONES_HZ[:1]}, {"snr", "spread"}, "--calibrated"),
        ({"clock_groups": ((0,), (1,), (2,))}, {"focus"}, "share a clock"),
        ({"scene": {"assumed": [NOMINAL_ANTENNAS]}}, set(), "--antennas"),
    ],
)
def test_each_radio_gets_what_it_can_show_and_a_reason_for_the_rest(tmp_path, keys, lacking, why_no_angles):
    csi = 1 + gaussian(np.random.default_rng(0), 3, 3, len(keys.get("tones_hz", TONES_HZ))) / 9
    client = opened(dataset(tmp_path, csi, **keys))
    for name, layer in facts_of(client)["layers"].items():
        found = values(client, name, stop=3, mark=0)
        assert found == layer["lacking"] if name in {*lacking, "error"} else np.isfinite(found).all()
    assert client.get("/api/sample?place=0").json()["figures"]
    assert why_no_angles in client.get("/api/angles?row=0").json()["lacking"]


def test_csi_that_is_calibrated_already_has_angles_from_one_sample(tmp_path):
    data = dataset(tmp_path, wave((1000, 1000, 1000), panel_mm()), [(0, 1414, 1000)], panel_mm())
    arrival = opened(data, is_calibrated=True).get("/api/angles?row=0").json()["arrival"]
    assert (arrival["azimuth_deg"], arrival["label_azimuth_deg"]) == (45, 90)


def test_wrong_requests_and_files_are_refused_with_a_reason(grid, tmp_path):
    client = opened(grid)
    assert "no such layer" in values(client, "colour") and "choose a sample" in values(client, "focus")
    assert "of the 72 places" in values(client, "power", stop=73)
    assert "no sample at index 72" in values(client, "focus", mark=72)
    statuses = [client.get(path).status_code for path in ("/api/sample?place=72", "/explorer/other.js")]
    assert statuses == [409, 404]
    assert "whole number" in values(client, "focus", mark="here")
    np.save(tmp_path / "few.npy", GRID_MM[:9])
    with pytest.raises(InputError, match="holds 9 positions"):
        Exploration(grid.path, tmp_path / "few.npy")
    with pytest.raises(InputError, match="csirig import"):
        Exploration(tmp_path)


def test_nothing_is_shown_without_the_token(grid):
    client = opened(grid, TOKEN)
    for path in ("/", "/api/places", "/api/sample?place=0", "/api/judgement", "/explorer/explorer.js"):
        reply = client.get(path)
        assert reply.status_code == 401 and "theory" not in reply.text
    assert "theory" in client.get(f"/?token={TOKEN}").text and client.get("/api/places").is_success


@pytest.mark.parametrize(("turn_deg", "step_mm"), [(0, 5), (0.7, 5), (45, None)])
def test_each_point_of_a_grid_is_drawn_once_and_the_first_cover_it(tmp_path, monkeypatch, turn_deg, step_mm):
    monkeypatch.setattr("csirig.acquisition.explorer.places.FIRST_PLACES", 40)
    points = 5 * (np.arange(900) % 30 + 1j * (np.arange(900) // 30)) * np.exp(1j * np.radians(turn_deg))
    floor_mm = np.column_stack([points.real, points.imag])
    positions_mm = np.tile(np.insert(floor_mm, 2, 400, axis=1), (2, 1))
    keys = {"scenarios": (Scenario("a"), Scenario("b")), "labels": {"scenario": np.repeat([1, 0], 900)}}
    data = dataset(
        tmp_path, np.ones((1800, 1, 1)), positions_mm, tones_hz=TONES_HZ[:1], step_mm=step_mm, **keys
    )
    places = places_of(data)
    assert sorted(places.rows) == list(range(900, 1800)) and places.on_grid and not places.thinned
    first = places.levels[0].first
    assert places.size_mm == pytest.approx(5) and first <= 40
    assert rows_at(data, places, 77).tolist() == [places.rows[77], places.rows[77] - 900]
    drawn_mm, stand_ins = positions_mm[places.rows], places.stand_ins
    assert (stand_ins[first:] < np.arange(first, 900)).all()
    assert np.linalg.norm(drawn_mm[:, None] - drawn_mm[:first], axis=2).min(1).max() < 50
    monkeypatch.setattr("csirig.acquisition.explorer.places.MOST_PLACES", 300)
    assert 150 < len((fewer := places_of(data)).rows) <= 300 and fewer.thinned


def test_each_height_and_each_user_of_a_carriage_is_a_level_of_its_own(tmp_path):
    places = places_of(data := volume(tmp_path))
    assert sorted(places.rows) == list(range(180))
    assert len(places.levels) == 6
    for level in places.levels:
        rows = places.rows[level.start : level.stop]
        (table,), (z_mm,) = set(data.table[rows]), set(data.positions_mm[rows, 2])
        assert level.name == f"{data.setup.tables[table].name} \u00b7 z {z_mm:g} mm"
        assert rows_at(data, places, level.start).tolist() == [rows[0]]


def test_an_imported_volume_has_levels_and_an_uneven_floor_has_none(tmp_path):
    rough_mm = np.random.default_rng(0).uniform(0, 0.4, (3 * len(GRID_MM), 1)) * (0, 0, 1)
    stacked_mm = np.vstack([GRID_MM + np.array([0, 0, up_mm]) for up_mm in (100, 0, 50)]) + rough_mm
    csi, keys = np.ones((len(stacked_mm), 1, 1)), {"tones_hz": TONES_HZ[:1]}
    places = places_of(dataset(tmp_path / "volume", csi, stacked_mm, **keys))
    assert [level.name[:5] for level in places.levels] == ["z 400", "z 450", "z 500"]
    assert places.rows.tolist() == [*range(72, 216), *range(72)]
    uneven = places_of(dataset(tmp_path / "floor", csi[:72], GRID_MM + 500 * rough_mm[:72], **keys))
    assert len(uneven.levels) == 1 and len(uneven.rows) == 72


@pytest.mark.parametrize(
    ("labels", "unit", "along"),
    [
        ({}, "slot", [0, 1, 2]),
        ({"time_ns": 10**18 + np.array([0, 1, 5]) * 10**8}, "s", [0, 0.1, 0.5]),
        ({"commanded_deg": [0, 90, 45]}, "deg", [0, 45, 90]),
    ],
)
def test_samples_from_one_place_get_a_slider(tmp_path, labels, unit, along):
    client = opened(
        dataset(tmp_path, np.ones((3, 1, 64)) * [[[1]], [[10]], [[1]]], GRID_MM[0], labels=labels)
    )
    facts = facts_of(client)
    columns = np.frombuffer(client.get("/api/places").content, "<f4").reshape(-1, 3)
    assert facts["slider_unit"] == unit and columns[facts["columns"].index("time")] == pytest.approx(along)
    assert values(client, "power", stop=3) == pytest.approx([0, 0, 20] if unit == "deg" else [0, 20, 0])
    assert ("blockage" in facts["layers"]) == (unit != "deg")


def test_a_radio_that_is_carried_gets_a_map_of_its_whole_path(tmp_path):
    keys = {"kind": "nomadic", "interval_s": 0.1, "scene": {"labelled_by": "tracker"}}
    places = places_of(dataset(tmp_path, np.ones((72, 1, 64)), GRID_MM, **keys))
    assert not places.slider and len(places.rows) == 72


def test_one_of_several_stations_is_shown_alone_with_all_that_it_heard(tmp_path):
    antennas_mm = np.vstack([panel_mm(1, 4), panel_mm(1, 4) + np.array([900, 0, 0])])
    csi, groups = wave(GRID_MM, antennas_mm), ((0, 1, 2, 3), (4, 5, 6, 7))
    csi[:, 4:] /= 1000
    csi[3, :4] = np.nan
    stations = tuple(map(StationSetup, ("loud", "faint"), groups))
    keys = {"stations": stations, "clock_groups": groups, "labels": {"missing_stations": np.arange(72) == 3}}
    data = dataset(tmp_path, csi, GRID_MM, antennas_mm, **keys)
    both, faint = opened(data), opened(data, station="Faint")
    assert (facts_of(both)["places"], facts_of(faint)["places"]) == (71, 72)
    assert both.get("/api/angles?row=0").json()["panels"][1] == "faint: 4 antennas, from 4"
    assert values(faint, "power") == pytest.approx(
        10 * np.log10((abs(csi[:, 4:]) ** 2).mean((1, 2))), abs=0.01
    )
    assert faint.get("/api/sample?place=3").json()["csi"]["antennas"] == 4
    arrival = faint.get("/api/angles?row=3").json()["arrival"]
    assert arrival["azimuth_deg"] == pytest.approx(arrival["label_azimuth_deg"], abs=0.2)
    with pytest.raises(InputError, match="the stations are loud, faint"):
        Exploration(data.path, station="other")
