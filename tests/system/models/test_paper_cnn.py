import json
import shutil

import h5py
import numpy as np
import pytest
from twin_data import CARRIER_HZ, antenna_positions_mm, frequencies_hz

from csirig.common.errors import InputError
from csirig.models.core.compatibility import check_model_fits
from csirig.models.core.options import Options
from csirig.models.evaluation.score import evaluate
from csirig.models.model import load_model
from csirig.models.training.train import train_to_file


@pytest.fixture
def authors_file(reference_data):
    return reference_data / "data/paper-cnn/lab_URA_LoS.weights-only.h5"


def test_the_authors_weights_give_the_expected_positions(reference_data, authors_file, lab):
    expected = json.loads((reference_data / "data/paper-cnn/expected_mm.json").read_text())
    model = load_model(authors_file)
    assert model.network.model.count_params() == 183_506
    estimates = model.estimate(np.array([np.load(reference_data / "data" / name) for name in expected]))
    assert np.abs(estimates.xy_mm - list(expected.values())).max() < 0.05
    assert np.isnan(estimates.confidence).all()
    assert "does not say what it was trained on" in evaluate(model, lab.subset(slice(4))).notes[0]


def test_the_authors_weights_fit_only_their_kind_of_array(authors_file):
    check_model_fits(authors_file, antenna_positions_mm("ura"), frequencies_hz(), CARRIER_HZ)
    with pytest.raises(InputError, match="8 x 8 array"):
        check_model_fits(authors_file, antenna_positions_mm("ula"), frequencies_hz(), CARRIER_HZ)


def test_the_structure_in_a_file_is_ignored_and_a_missing_layer_is_refused(authors_file, tmp_path):
    path = shutil.copyfile(authors_file, tmp_path / "authors.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = "not even JSON"
    assert load_model(path).card.kind == "paper"
    with h5py.File(path, "r+") as file:
        del file["model_weights/model_1/conv2d_7"]
    with pytest.raises(InputError, match=r"authors\.h5: damaged"):
        load_model(path)


def test_it_trains_on_a_subset_from_a_model_of_another_array(lab, tmp_path):
    from csirig.models.core.card import Saved
    from csirig.models.core.model_file import write_model
    from csirig.models.paper_cnn import PaperNetwork
    from csirig.models.training.train import describe_rig

    card = describe_rig(lab, Options(), "paper")
    parent = Saved(card, PaperNetwork(card).arrays())
    write_model(tmp_path / "parent.model", parent)
    options = Options(antennas="0-1", subcarriers="0-59:2", epochs=1)
    saved = train_to_file([lab], tmp_path / "paper.model", options, tmp_path / "parent.model")
    assert (saved.card.kind, saved.card.steps) == ("paper", 17)
    # Adam moves a weight by about its rate in a step, which is far less than a new start would.
    assert 0 < np.abs(saved.arrays["weights/0"] - parent.arrays["weights/0"]).max() < 0.03
    held_out = lab.select(sample_id=saved.arrays[f"split/{lab.uid}/validation"])
    misses_mm = load_model(tmp_path / "paper.model").predict(held_out.csi[:]) - held_out.positions_mm[:, :2]
    assert np.linalg.norm(misses_mm, axis=1).mean() == pytest.approx(saved.card.validation_error_mm, rel=1e-4)
