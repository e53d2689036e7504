import numpy as np
import pytest
from model_fixtures import copy_of

from csirig.labelling.geometry import rotation
from csirig.models.model import load_model


def test_train_stores_its_choices(run, lab):
    text = run(
        "train", lab.path, "--out", "new/m", "--split", "Blocked", "--antennas", "0-7", "--minutes", 0.001
    )
    card = load_model("new/m").card
    assert (card.tile_mm, card.antennas) == (100, list(range(8))) and card.steps < 1000
    assert "(simulated)" in text


def test_the_experiments_share_their_models_and_work_in_the_arrays_frame(run, lab, boardroom, tmp_path):
    table = run("experiment", "rooms", lab.path, boardroom.path, "--epochs", 6)
    assert table.splitlines()[0].split()[-4:] == ["lab", "(simulated)", "boardroom", "(simulated)"]
    crossed = run("experiment", "cross-room", lab.path, boardroom.path, "--epochs", 6, "--json")
    assert (
        crossed["other_room"]["mean_mm"]
        > 0.5 * crossed["random_guess_mm"]
        > 5 * crossed["own_room"]["mean_mm"]
    )
    assert crossed["random_guess_mm"] == pytest.approx(0.5214 * 250, rel=0.1)  # two points of a square
    assert crossed["trusted_share"] < 0.1

    def carry(points_mm):
        return np.column_stack([points_mm[:, :2] @ rotation(70).T + [900, -300], points_mm[:, 2]])

    carried = run(
        "experiment", "cross-room", lab.path, copy_of(lab, tmp_path / "c", carry), "--epochs", 6, "--json"
    )
    assert carried["other_room"]["mean_mm"] < 12 and np.hypot(*carried["mean_error_vector_mm"]) < 5
    assert len(list(tmp_path.glob("experiments/*.model"))) == 2
