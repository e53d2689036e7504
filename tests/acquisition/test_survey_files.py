import pytest

from csirig.acquisition.bringup.fit_placement import calibrate
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError

RIG = """
name = "one"
[station]
carrier_hz = 2.61e9
[array]
centre_mm = [70, 0, 1035]
[[tables]]
name = "t1"
port = "/dev/null"
user = 0
travel_mm = [1250, 1250]
origin_mm = [-1400, 1100, 400]
"""


def fit(folder, header, corner_m):
    (folder / "rig.toml").write_text(RIG)
    east, north, up = corner_m
    rows = [
        f"{x},{y},{east + x / 1e3:.4f},{north + y / 1e3:.4f},{up}" for x in (4, 625, 1246) for y in (4, 1246)
    ]
    (folder / "survey.csv").write_text("\n".join([f"table_x,table_y,{header}", *rows]))
    return calibrate(load_rig(folder / "rig.toml"), folder / "survey.csv")[0].placement


def test_a_surveyors_headings_are_known_and_their_unit_is_asked_for(tmp_path):
    placed = fit(tmp_path, "Easting [m],Northing [m],Elevation [m]", (-1.437, 1.155, 0.4))
    assert placed.origin_mm == pytest.approx((-1437, 1155, 400))
    with pytest.raises(InputError, match=r"are they in metres.*Easting \[m\]"):
        fit(tmp_path, "Easting,Northing,Elevation", (-1.437, 1.155, 0.4))


def test_a_survey_in_national_coordinates_is_refused(tmp_path):
    with pytest.raises(InputError, match="5,427 km from the array"):
        fit(tmp_path, "room_x [m],room_y [m],room_z [m]", (512298.5, 5403201.1, 240.4))


@pytest.mark.parametrize(
    ("name", "message"), [("national-grid", "km from the array"), ("easting-northing", "metres")]
)
def test_the_reference_surveys(reference_data, name, message):
    with pytest.raises(InputError, match=message):
        calibrate(
            load_rig(reference_data / "cases/survey-rig.toml"), reference_data / f"cases/survey-{name}.csv"
        )
