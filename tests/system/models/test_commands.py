from dataclasses import replace

import numpy as np
import pytest
from model_fixtures import copy_of

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store


def test_evaluate_gives_each_method_on_the_test_part(run, model, lab, tmp_path):
    result = run("evaluate", model.path, lab.path, "--json")
    assert (result["samples"], result["split"], result["simulated"]) == (62, "random", True)
    network, refined, nearest = (result[method] for method in ("network", "refined", "nearest_neighbour"))
    assert refined["mean_mm"] < 0.5 and refined["mean_mm"] < network["mean_mm"] < 3
    assert 10 <= result["amplitude_neighbour"]["mean_mm"] < result["centre"]["mean_mm"]
    assert result["trusted_within_tolerance"] == 1 and not result["near_chance"]
    assert nearest["median_mm"] == pytest.approx(10)
    assert network["p95_wavelengths"] == pytest.approx(network["p95_mm"] / 114.863, rel=1e-4)
    assert sorted(path.name for path in (tmp_path / "lab-on-lab").iterdir()) == ["cdf.png", "error-map.png"]


def test_training_samples_are_never_scored_unannounced(run, model, lab, tmp_path):
    text = run("evaluate", model.path, lab.path, "--all")
    assert "563 of these were used in training" in text and "(simulated)" in text
    result = run("evaluate", model.path, copy_of(lab, tmp_path / "copy"), "--json")
    assert (
        result["samples"] == 62 and "563 samples that were used in training are left out." in result["notes"]
    )


def test_predict_writes_positions_in_the_readers_order(run, model, lab):
    run("predict", model.path, lab.path, "--out", "rough.npy", "--confidence", "confidence.npy")
    assert (
        run("predict", model.path, lab.path, "--out", "fine.npy", "--refine", lab.path, "--json")["refined"]
        > 600
    )
    rough, fine = (
        np.linalg.norm(np.load(f"{n}.npy") - lab.positions_mm[:, :2], axis=1) for n in ("rough", "fine")
    )
    assert 0.05 < fine.mean() < 0.5 < rough.mean() < 3  # a sample that found itself would give 0
    assert np.load("confidence.npy").shape == (625,)


def test_a_model_for_another_array_is_refused_before_anything_is_written(run, model, small_room, tmp_path):
    other = small_room("other", array=(2, 2), area_mm=((0, 0), (80, 80)))
    with pytest.raises(InputError, match="64 antennas x 100 subcarriers, not 4 x 100"):
        run("predict", model.path, other.path, "--out", "x.npy")
    assert not list(tmp_path.iterdir())


def test_a_restart_of_the_radio_is_undone_by_its_stored_corrections(model, lab, tmp_path):
    gains = np.exp(1j * np.random.default_rng(0).uniform(0, 7, 64)).astype(np.complex64)
    with Store.open(tmp_path / "restarted", lab.setup) as store:
        store.start_epoch("start")
        samples = lab.samples(slice(20))
        samples.labels["epoch"] = epoch = store.start_epoch("restart")
        store.set_corrections(epoch, 1 / gains)
        raw = (lab.csi[:20] * gains[:, None])[..., None].view(np.float32)
        store.append(replace(samples, raw=raw, scale=1.0), State.CONFIRMED)
    found_mm = model.estimate_dataset(open_dataset(tmp_path / "restarted")).xy_mm
    assert np.abs(found_mm - model.predict(lab.csi[:20])).max() < 0.01


def test_without_tensorflow_training_says_why_not(run, lab, monkeypatch):
    monkeypatch.setattr("csirig.models.core.installed.find_spec", lambda name: None)
    with pytest.raises(InputError, match="TensorFlow is not installed"):
        run("train", lab.path, "--out", "m")
