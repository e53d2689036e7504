import json

from PIL import Image

from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge


def test_the_demo_records_validates_and_draws(csirig, tmp_path):
    done = json.loads(csirig("demo", "--json", cwd=tmp_path).stdout)
    with open_dataset(tmp_path / "csirig-demo") as data:
        assert len(data) == done["samples"] == 4 * 61 * 61
        assert data.setup.source == "simulated"
    assert judge(tmp_path / "csirig-demo").counts.retaken < 0.005 * done["samples"]  # it has no fault
    assert done["predicted"] > done["samples"] / 2
    assert done["mean_error_mm"] < 10
    assert Image.open(tmp_path / done["picture"]).format == "PNG"
    assert done["judgement"].startswith("Complete")
    assert done["judgement"] in csirig("info", "csirig-demo", cwd=tmp_path).stdout
    assert "Complete" in (tmp_path / done["report"]).read_text(encoding="utf-8")
    *_, judgement, last = csirig("demo", cwd=tmp_path).stdout.splitlines()  # it has nothing left to record
    assert judgement == done["judgement"] and last.endswith((tmp_path / done["report"]).resolve().as_uri())
