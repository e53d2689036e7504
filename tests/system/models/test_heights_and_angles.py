"""Models of what a gantry and a turntable record, through the commands."""

import numpy as np
import pytest
from stage_data import grid, record_stage, span, write_stage_dataset

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.models.model import load_model
from csirig.models.training.live_validation import LiveValidation

RADIO = {"subcarriers": 24}
CUBE = grid(*[span(90, 15)] * 3)


def test_a_user_is_placed_in_a_cube_and_predict_writes_z_only_on_request(tmp_path, run):
    write_stage_dataset(tmp_path / "cube", CUBE, **RADIO)
    between = np.random.default_rng(0).random((60, 4)) * (90, 90, 90, 0)
    true_mm = open_dataset(write_stage_dataset(tmp_path / "between", between, **RADIO)).positions_mm
    assert run("train", "cube", "--out", "m", "--epochs", 10, "--json")["axes"] == ["x", "y", "z"]
    scores = run("evaluate", "m", "cube", "--json")
    assert scores["network"]["mean_mm"] < 2 and scores["refined"]["mean_mm"] < 2
    assert scores["trusted_share"] > 0.9 and 0 < scores["axis_errors"]["z_mm"] < 2

    assert "--axes x,y,z adds z" in run("predict", "m", "between", "--out", "xy.npy")
    run("predict", "m", "between", "--out", "xyz.npy", "--axes", "x,y,z")
    xy_mm, xyz_mm = (np.load(tmp_path / name) for name in ("xy.npy", "xyz.npy"))
    error_mm = np.linalg.norm(xyz_mm - true_mm, axis=1).mean()
    assert np.array_equal(xy_mm, xyz_mm[:, :2]) and error_mm < 2.5
    assert run("evaluate", "xyz.npy", "between", "--json")["estimates"]["mean_mm"] == pytest.approx(error_mm)
    with pytest.raises(InputError, match="estimates x, y, z, not angle"):
        run("predict", "m", "between", "--out", "no.npy", "--axes", "angle")


@pytest.mark.parametrize(("arm_mm", "within_deg"), [(100, 2.5), (0, 8)])
def test_the_angle_is_estimated_also_across_360_degrees(tmp_path, run, arm_mm, within_deg):
    turntable = {"arm_mm": arm_mm, "directional": True, "clockwise": True, **RADIO}
    write_stage_dataset(tmp_path / "circle", grid(deg=span(358, 2)), **turntable)
    between = open_dataset(write_stage_dataset(tmp_path / "between", grid(deg=(1, 91, 359)), **turntable))
    run("train", "circle", "--out", "m")
    assert "a degree counts as a mm" in run("evaluate", "m", "circle")
    assert run("evaluate", "m", "circle", "--json")["axis_errors"]["angle_deg"] < 2
    estimates = load_model(tmp_path / "m").estimate_dataset(between)
    assert np.abs((estimates.angle_deg - [359, 269, 1] + 180) % 360 - 180).max() < within_deg
    assert np.isnan(estimates.z_mm).all()


def test_axes_that_cannot_be_learned_are_refused(tmp_path, run):
    write_stage_dataset(tmp_path / "import", grid(span(300, 5)), planned=False, **RADIO)
    for axes, words in (
        ("x,y,angle", "no orientation"),
        ("x,y,height", "name some of"),
        ("z,z", "each once"),
    ):
        with pytest.raises(InputError, match=words):
            run("train", "import", "--out", "m", "--axes", axes)


def test_live_validation_gives_heights(tmp_path):
    stops = grid(span(60, 10), span(60, 10), span(60, 10))
    for store in record_stage(tmp_path / "cube", stops, **RADIO):
        store.flush()
    ids, found_mm, compared = LiveValidation(tmp_path / "cube", "auto").step(True)
    errors_mm = np.linalg.norm(found_mm - open_dataset(tmp_path / "cube").positions_mm[ids], axis=1)
    assert errors_mm.mean() < 10 and compared["model_mm"] == pytest.approx(errors_mm.mean(), rel=0.2)
