from pathlib import Path

import numpy as np
import pytest
from model_fixtures import dataset_of
from twin_data import ORIGINS_MM, frequencies_hz, twin_csi

from csirig.common.errors import InputError
from csirig.models.model import load_model

SHARES = np.random.default_rng(0).random((120, 2))
PLACES_MM = ORIGINS_MM[0, :2] + 240 * SHARES


def error_mm(model, csi, true_mm):
    return np.linalg.norm(model.predict(csi) - true_mm, axis=1).mean()


@pytest.mark.parametrize("version", [1, 2])
def test_twenty_samples_carry_a_model_over_a_restart(run, model, tmp_path, version):
    radio, places_mm = {"synchronised": False}, PLACES_MM
    if version == 1:
        model = load_model(Path(__file__).with_name("data") / "version-1.model")
        radio, places_mm = radio | {"array": (2, 4), "subcarriers": 16}, ORIGINS_MM[0, :2] + 160 * SHARES
    before, after = (twin_csi(places_mm, boot=boot, **radio) for boot in (0, 5))
    few = dataset_of(tmp_path / "few", after[:20], places_mm[:20], frequencies_hz(after.shape[2]))
    assert "carried over" in run("train", few.path, "--from", model.path, "--out", "carried")
    carried, old_mm = load_model("carried"), error_mm(model, before[20:], places_mm[20:])
    assert error_mm(carried, after[20:], places_mm[20:]) < 2 * old_mm < error_mm(model, after, places_mm) / 3
    assert carried.estimate(after).trusted.mean() > 0.9


def test_a_radio_that_has_not_restarted_keeps_its_gains(run, model, tmp_path):
    few = dataset_of(tmp_path / "few", twin_csi(PLACES_MM[:20]), PLACES_MM[:20], frequencies_hz())
    run("train", few.path, "--from", model.path, "--out", "carried")
    assert load_model("carried").gains is None


@pytest.mark.parametrize(
    ("count", "shift_mm", "room", "words"),
    [
        (4, 0, "lab-los", "4 samples, and training needs at least 5"),
        (20, 900, "lab-los", "ground that the model knows"),
        (20, 0, "boardroom", "more than the radio has changed"),
    ],
)
def test_what_new_gains_cannot_mend_is_refused(run, model, tmp_path, count, shift_mm, room, words):
    xy_mm = PLACES_MM[:count] + shift_mm
    few = dataset_of(tmp_path / "few", twin_csi(xy_mm, room=room, boot=5), xy_mm, frequencies_hz())
    with pytest.raises(InputError, match=words):
        run("train", few.path, "--from", model.path, "--out", "carried")
