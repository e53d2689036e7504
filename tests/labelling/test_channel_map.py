"""The channel map of a phase-locked radio, and its command. Other radios are among the system tests."""

import json
from dataclasses import replace

import numpy as np
import pytest
from store_data import make_samples, make_setup
from true_channel import Room, decibels, errors, places_mm, rows_mm
from twin_data import ORIGINS_MM
from typer.testing import CliRunner

from csirig.cli.main import app
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.channel_map import ChannelMap
from csirig.labelling.channel_map.channel_map import mean_db
from csirig.labelling.channel_map.neighbourhoods import Neighbourhoods
from csirig.labelling.channel_map.slow_drift import slow_drift
from csirig.labelling.channel_map.tones import Tones
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store

ORIGIN_MM = ORIGINS_MM[0]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    room = Room()
    with open_dataset(room.write(tmp_path_factory.mktemp("plane"), rows_mm(200, step_mm=20))) as data:
        yield room, data, ChannelMap(data)


def test_rows_a_third_of_a_wavelength_apart_give_the_channel_between_them(plane):
    room, _, channel = plane
    points_mm = places_mm((200, 200, 0))
    found, truth = channel.at(points_mm), room.truth(points_mm)
    assert found.csi.dtype == np.complex64 and found.csi.shape == (40, 4, 32)
    assert decibels(errors(found.csi, truth)) < -26
    assert mean_db(found.error_db) == pytest.approx(decibels(errors(found.csi, truth)), abs=2)
    assert np.abs(np.angle((found.csi * truth.conj()).sum((1, 2)), deg=True)).max() < 12  # the phase is kept


def test_it_gives_nothing_outside_the_ground(plane):
    away_mm = [(-30, 100, 0), (100, 230, 0), (225, 225, 0), (100, 100, 40), (5e3, 0, 0), (1e300, 0, 0)]
    found = plane[2].at(
        np.add(ORIGIN_MM, [*away_mm, (np.nan, 0, 0), (0, np.inf, 0), (0, 0, 0), (200, 200, 0)])
    )
    assert np.isnan(found.csi[:-2].view(np.float32)).all() and np.isnan(found.error_db[:-2]).all()
    assert np.isfinite(found.csi[-2:]).all()


def test_a_hole_raises_the_expected_error_and_then_gives_nothing(plane):
    room, data, _ = plane
    from_middle_mm = np.linalg.norm(data.positions_mm - ORIGIN_MM - (100, 100, 0), axis=1)
    middle_mm = np.add(ORIGIN_MM, [(100, 100, 0)])
    small, large = (ChannelMap(data.subset(from_middle_mm > mm)).at(middle_mm) for mm in (50, 115))
    assert small.error_db[0] > plane[2].at(middle_mm).error_db[0] + 3
    assert decibels(errors(small.csi, room.truth(middle_mm))) < small.error_db[0] + 4
    assert np.isnan(large.csi).all()


def test_a_points_answer_does_not_depend_on_the_others(plane):
    points_mm = places_mm((200, 200, 0), 12)
    together = plane[2].at(points_mm)
    assert np.allclose(plane[2].at(points_mm[7:8, :2]).csi, together.csi[7], atol=1e-4)
    assert plane[2].at(np.empty((0, 3))).csi.shape == (0, 4, 32)


def test_the_answer_is_the_same_when_no_sample_is_kept_in_memory(plane, monkeypatch):
    points_mm = places_mm((200, 200, 0), 12)
    expected = plane[2].at(points_mm)
    monkeypatch.setattr("csirig.labelling.channel_map.kept_samples.KEPT_BYTES", 0)
    assert np.allclose(plane[2].at(points_mm).csi, expected.csi, atol=1e-4)
    assert not plane[2].grounds[0]._samples._kept


def test_chance_is_seldom_taken_for_slow_drift():
    noises = np.random.default_rng(4).normal(size=(300, 6, 4, 2)).view(complex)[..., 0]
    assert np.mean([slow_drift([(patch, 1) for patch in noise]) > 0 for noise in noises]) < 0.06
    assert slow_drift([(patch / 100 + 0.1, 1) for patch in noises[0]]) == pytest.approx(4 * 0.15**2, rel=0.2)


def test_the_edge_of_turned_ground_is_found():
    rng = np.random.default_rng(1)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    square = np.array([(x, y, 0) for x in np.linspace(0, 2, 21) for y in np.linspace(0, 2, 3)])
    targets = rng.uniform(-0.6, 2.6, (400, 3)) * (1, 1, 0.1)
    away = np.linalg.norm(targets - targets.clip(0, (2, 2, 0)), axis=1)
    outside = Neighbourhoods(square @ turn).outside(np.array([1, 1, 0]) @ turn, 330, targets @ turn, 0.2)
    assert outside[away > 0.23].all() and not outside[away <= 0.2].any()


def test_a_band_that_echoes_fill_is_not_cut():
    rng = np.random.default_rng(2)
    csi = rng.normal(size=(400, 2, 32, 2)).astype(np.float32).view(np.complex64)[..., 0]
    csi[..., :4] *= 2
    tones = Tones.of(csi, 2.6e9 + 1e6 * np.arange(32))
    assert np.allclose(tones.expand(tones.compact(csi)), csi)


def test_broken_samples_are_passed_over_and_each_table_has_its_own_map(tmp_path):
    room, points_mm = Room(), places_mm((200, 0, 0), 10)
    good = room.samples(rows_mm(200, step_mm=5)[:1])
    raw = good.raw.astype(np.float32)
    raw[7, 1, 3], raw[20] = np.nan, 0
    other = good.labels.copy()
    other["table"], other["position_mm"] = 1, other["position_mm"] + (0, 30, 0)
    setup = room.setup(41)
    tables = (*setup.tables, replace(setup.tables[0], name="t2", user=1))
    with Store.open(
        tmp_path, replace(setup, tables=tables, frequencies_hz=setup.frequencies_hz[[0, 0]])
    ) as store:
        store.append(replace(good, raw=raw), State.CONFIRMED)
        store.append(replace(good, labels=other, raw=-3 * raw), State.CONFIRMED)
    with open_dataset(tmp_path) as data:
        first, second = (ChannelMap(data).at(np.add(points_mm, (0, y, 0))).csi for y in (0, 30))
    assert decibels(errors(first, room.truth(points_mm))) < -27
    assert np.allclose(second, -3 * first, atol=0.02)


def test_scenarios_are_not_mixed_and_one_sample_is_a_map_of_its_place(tmp_path):
    setup = make_setup(tables=1)
    with Store.open(tmp_path, setup) as store:
        for scenario in 0, 1:
            store.append(make_samples(setup, [3], scenario=scenario), State.CONFIRMED)
    with open_dataset(tmp_path) as data:
        with pytest.raises(InputError, match="choose one of still, front"):
            ChannelMap(data)
        with pytest.raises(InputError, match="no sample"):
            ChannelMap(data.subset([]))
        found = ChannelMap(data.select(scenario="front")).at(
            np.add(data.positions_mm, [(0, 0, 0), (40, 0, 0)])
        )
        assert np.allclose(found.csi[0], data.csi[1], rtol=0.05) and np.isnan(found.csi[1]).all()


def interpolate(*arguments):
    return CliRunner().invoke(app, ["interpolate", *map(str, arguments)], catch_exceptions=False).stdout


def test_the_command_writes_what_python_gives_and_leaves_the_dataset_alone(plane, tmp_path):
    _, data, channel = plane
    points_mm = np.vstack([places_mm((200, 200, 0), 5), [(0, 0, 0)]]).astype(">f4")
    np.save(tmp_path / "points.npy", np.asfortranarray(points_mm))
    files = tmp_path / "points.npy", "--out", tmp_path / "new/csi.npy", "--error-out", tmp_path / "error.npy"
    said, expected = interpolate(data.path, *files), channel.at(points_mm)
    assert "computed and not measured" in said and "NaN at 1 point" in said
    assert f"Expected error: {mean_db(expected.error_db[:5]):.1f} dB" in said
    np.testing.assert_array_equal(np.load(tmp_path / "new/csi.npy"), expected.csi, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "error.npy"), expected.error_db)
    np.save(tmp_path / "points.npy", points_mm / 1000)
    assert json.loads(interpolate(data.path, *files, "--json"))["unknown"] == 6
    with open_dataset(data.path) as again:
        assert again.identity == data.identity


@pytest.mark.parametrize(
    ("points", "out", "said"),
    [
        (np.zeros(3), "csi.npy", r"shaped \(3,\)"),
        (np.zeros((2, 3), complex), "csi.npy", "real numbers"),
        (np.zeros((0, 3)), "csi.npy", "no point"),
        (np.array([{}]), "csi.npy", "not an array of numbers"),
        (np.zeros((2, 3)), "points.npy", "different files"),
        (np.zeros((2, 3)), "metadata.sqlite", "ends in .npy"),
    ],
)
def test_bad_files_are_refused_and_nothing_is_written(plane, tmp_path, points, out, said):
    np.save(tmp_path / "points.npy", points)
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match=said):
        interpolate(plane[1].path, tmp_path / "points.npy", "--out", tmp_path / out)
    assert set(tmp_path.iterdir()) == before
