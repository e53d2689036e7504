"""TensorFlow has no build for some computers. They must still record."""

import os

from night_helpers import small_twin, write_campaign, write_rig

from csirig.labelling.store.metadata import Metadata


def test_a_campaign_is_recorded_and_training_says_why_it_cannot(csirig, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules.update(tensorflow=None, keras=None)")
    campaign = write_campaign(tmp_path / "grid.toml", side_mm=80)
    campaign.write_text(campaign.read_text().replace("model = 'none'", "model = 'auto'"))
    rig, data = write_rig(tmp_path / "rig.toml", small_twin()), tmp_path / "data"
    without = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    csirig("run", campaign, "--rig", rig, "--out", data, **without)
    assert any("TensorFlow is not installed" in event["message"] for event in Metadata(data).events())
    refusal = csirig("train", data, "--out", tmp_path / "model", status=1, **without)
    assert "TensorFlow is not installed" in refusal.stderr
