from pathlib import Path

import numpy as np

from csirig.models.model import load_model

DATA = Path(__file__).with_name("data")


def test_a_model_says_what_it_learned_from(model, lab):
    (data,) = model.card.datasets
    assert (data.name, data.uid, data.identity, data.source) == ("lab", lab.uid, lab.identity, "simulated")
    assert [len(ids) for ids in model.split_of(lab).values()] == [532, 31, 62]


def test_a_model_of_version_1_predicts_as_it_did():
    """The first release trained this model on the twin, and gave these estimates."""
    then, model = np.load(DATA / "version-1-estimates.npz"), load_model(DATA / "version-1.model")
    now = model.estimate(then["csi"])
    assert model.card.version == 1
    assert np.allclose(now.xy_mm, then["xy_mm"], atol=0.005, rtol=0)
    assert np.allclose(now.confidence, then["confidence"], atol=1e-3)
