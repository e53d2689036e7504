import pytest
from twin_data import twin_rig

from csirig.acquisition.bringup.fit_placement import calibrate
from csirig.acquisition.bringup.guided_moves import visit_survey_points
from csirig.common.errors import InputError


def test_a_rehearsed_survey_finds_where_the_twins_table_really_stands(tmp_path):
    rig, sheet = (
        twin_rig(1, truth={"t1": {"origin_mm": (-1400, 1100, 410), "rotation_deg": 2}}),
        tmp_path / "s.csv",
    )
    visit_survey_points(rig, [], sheet, print, rehearse=True)
    found = calibrate(rig, sheet, 0.2)[0].placement
    assert found.origin_mm == pytest.approx((-1400, 1100, 410), abs=0.5)
    assert found.rotation_deg == pytest.approx(2, abs=0.05)
    for given, path in [(rig, sheet), (rig.model_copy(update={"twin": None}), tmp_path / "real.csv")]:
        with pytest.raises(InputError, match="invents measurements"):
            visit_survey_points(given, [], path, print, rehearse=True)
