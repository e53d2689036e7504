import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.acquisition.bringup.fit_placement import ON_TABLE, calibrate, describe, save
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.rig.twin.placement import Stand, TablePlacement

RIG = """# Our lab
name = "lab"
[station]
carrier_hz = 2.61e9  # band 38

[[tables]]
name = "Left"
port = "a"
user = 0
Origin_mm = [0, 0, 400]  # by eye

# The one by the window
[[tables]]
name = "right"
port = "b"
user = 1
origin_mm = [2000, 0, 400]
"""
HEADER = "table,table_x_mm,table_y_mm,room_x_mm,room_y_mm"
POINTS = np.array([(x, y) for x in (0, 600, 1200) for y in (0, 600, 1200)], float)
SHIFT = np.array([100.5, 1500.25])


def sheet_text(table_mm, room_mm, header=HEADER):
    return "\n".join([header, *("left," + ",".join(map(str, row)) for row in np.hstack([table_mm, room_mm]))])


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    (folder / "rig.toml").write_text(RIG)

    def run(text, accuracy_mm=0.2):
        (folder / "survey.csv").write_text(text, encoding="utf-8")
        return calibrate(load_rig(folder / "rig.toml"), folder / "survey.csv", accuracy_mm)[0]

    return run


@given(st.floats(-179, 179), st.booleans(), st.floats(0.9, 1.1), st.floats(-5, 5))
def test_any_placement_is_found(fit, rotation_deg, mirrored, scale, skew_deg):
    floor = TablePlacement(
        [Stand((100, -50, 400), (1250, 1250), rotation_deg, mirrored, (scale, 1), skew_deg)] * 9
    )
    found = fit(sheet_text(POINTS, floor.users_mm(POINTS)[:, :2])).placement
    assert found.mirrored == mirrored
    assert (found.rotation_deg, found.skew_deg, *found.scale) == pytest.approx(
        (rotation_deg, skew_deg, scale, 1), abs=1e-4
    )
    assert found.to_room(POINTS) == pytest.approx(floor.users_mm(POINTS), abs=0.003)


def test_a_spreadsheets_survey_gives_the_same_fit(fit):
    rows = [f"{x / 10:g};{y / 10:g};LEFT;{(x + SHIFT[0]) / 1e3};{(y + SHIFT[1]) / 1e3}" for x, y in POINTS]
    text = (
        "\ufeffSurvey of 3 May\r\n\r\nTable X (cm);Table Y (cm);Table;X [m];Y [m]\r\n"
        + "\r\n;;;;\r\n".join(rows)
    )
    unmeasured = "\r\n5;5;right;;"
    assert (
        fit(text.replace(".", ",") + unmeasured).placement
        == fit(sheet_text(POINTS, POINTS + SHIFT)).placement
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sheet_text(POINTS[:3], POINTS[:3]), "too few points: 3"),
        (sheet_text(POINTS[[0, 1, 3, 3]], POINTS[[0, 1, 3, 3]]), "too few points: 3"),
        (sheet_text(np.outer(range(5), (200, 100)), np.outer(range(5), (200, 100))), "collinear"),
        (sheet_text(POINTS / 20, POINTS / 20), "close together"),
        (sheet_text(POINTS, (POINTS + SHIFT) / 1000), "room_x and room_y .* in metres"),
        (sheet_text(POINTS / 1000, (POINTS + SHIFT) / 1000), "table_x and table_y .* in metres"),
        (sheet_text(POINTS, (POINTS + SHIFT) / 10), "centimetres"),
        (sheet_text(POINTS, POINTS * (1, 2)), "steps/mm"),
        (sheet_text(POINTS, POINTS * (1, 0)), "collinear"),
        (sheet_text(POINTS + SHIFT, POINTS), "line 2: .* past the travel"),
        (sheet_text(POINTS, POINTS + np.eye(9, 2, -5) * (9, 0)), "line 7 is 9.0 mm from"),
        (sheet_text(POINTS, POINTS).replace("left", "middle", 1), "line 2: no table 'middle'"),
        (sheet_text(POINTS, POINTS).replace("table,", "note,"), "add a column `table`"),
        (f"{HEADER}\nleft,0,0,,", "no row has"),
        (f"{HEADER}\nleft,0,0,3,", "line 2: room_y_mm has no value"),
        (sheet_text(POINTS, np.insert(POINTS, 2, 0.4, axis=1), f"{HEADER},z"), "room_z .* in metres"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_bad_survey_is_refused_with_its_cause(fit, text, message):
    with pytest.raises(InputError, match=f"survey.csv.*{message}"):
        fit(text)


def test_a_tilt_counts_in_the_residual(fit):
    room_mm = np.column_stack([POINTS, 400 + POINTS[:, 0] / 300])
    found = fit(sheet_text(POINTS, room_mm, f"{HEADER},room_z_mm"))
    assert found.placement.origin_mm == (0, 0, 402)
    assert found.placement.residual_mm == 2
    assert "out of level" in found.notes[0]


def test_the_command_writes_the_rig_file_and_keeps_its_comments(csirig, tmp_path):
    rig, survey = tmp_path / "rig.toml", tmp_path / "survey.csv"
    rig.write_text(RIG)
    survey.write_text(sheet_text(POINTS, POINTS + SHIFT + np.random.default_rng(0).normal(0, 0.2, (9, 2))))
    assert "relative" in csirig("calibrate", survey, "--rig", rig, "--dry-run").stdout
    assert rig.read_text() == RIG
    result = json.loads(csirig("calibrate", survey, "--rig", rig, "--accuracy-mm", 0.2, "--json").stdout)
    left, right = load_rig(rig).tables
    assert left.origin_mm == pytest.approx((*SHIFT, 400), abs=0.4)
    assert 0.1 < left.residual_mm < 0.5
    assert result["tables"][0]["absolute_mm"] == left.absolute_mm > left.relative_mm
    assert (result["not_surveyed"], right.survey_accuracy_mm) == (["right"], None)
    for kept in ("# Our lab", "2.61e9  # band 38", "]  # by eye", "\n\n# The one by the window\n[[tables]]"):
        assert kept in rig.read_text()


def test_a_shipped_rig_is_never_rewritten():
    with pytest.raises(InputError, match="ships with csirig"):
        save(load_rig("paper-ura"), [])


def test_nothing_moves_for_a_watcher_who_is_not_there(csirig):
    assert "--wait-s" in csirig("edge", "--rig", "twin-demo", status=1).stderr


def survey_of(folder, keys, axes, own, room_mm):
    """Calibrates one table with these keys, and gives the fit and the rewritten table."""
    rig, sheet = folder / "rig.toml", folder / "survey.csv"
    rig.write_text(RIG.partition("# The one")[0].replace("[0, 0, 400]", "[0, 1000, 400]") + keys)
    header = ",".join([*(ON_TABLE[axis] for axis in axes.split()), "room_x_mm", "room_y_mm", "room_z_mm"])
    np.savetxt(sheet, np.column_stack([own, room_mm]), "%.4f", ",", header=header, comments="")
    fits = calibrate(load_rig(rig), sheet, 0.2)
    save(load_rig(rig), fits)
    assert "RMS residual" in describe(fits[0])
    return fits[0], load_rig(rig).tables[0]


def circle_mm(centre_mm, radius_mm, angles_deg):
    angles = np.radians(angles_deg)
    return centre_mm + radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


ALONG = np.linspace(4, 496, 5)
ANGLES = np.array([2.0, 31, 77, 130, 171, 228, 290, 341])
HALF_TURNS = 180.0 * np.arange(4)
CORNERS = np.array([(x, y, z) for x in (4, 296) for y in (4, 296) for z in (4, 196)], float)
CENTRE = np.array([50, 1200, 900])
RAIL, GANTRY, TURNTABLE = "travel_mm = 500", "travel_mm = [300, 300, 200]", "travel_deg = 360\narm_mm = 140"


def test_a_rails_direction_is_found(tmp_path):
    _, rail = survey_of(tmp_path, RAIL, "x", ALONG, CENTRE + np.outer(ALONG, (-0.6, 0.8, 0)) * 1.002)
    assert (*rail.origin_mm, rail.rotation_deg, *rail.scale) == pytest.approx(
        (*CENTRE, 126.87, 1.002, 1), abs=1e-3
    )
    assert "mirrored" not in (tmp_path / "rig.toml").read_text()


@pytest.mark.parametrize(("rise", "end"), [(-1.004, "top"), (0.997, "bottom")])
def test_a_gantrys_heights_and_its_home_are_found(tmp_path, rise, end):
    found, gantry = survey_of(
        tmp_path, GANTRY + '\nz_homes_at = "bottom"', "x y z", CORNERS, CENTRE + CORNERS * (1, -1, rise)
    )
    assert (gantry.z_homes_at, gantry.mirrored, gantry.residual_mm) == (end, True, 0)
    assert (*gantry.origin_mm, gantry.rise) == pytest.approx((*CENTRE, rise), abs=1e-3)
    assert bool(found.notes) == (end == "top")


@pytest.mark.parametrize("sense", [1, -1])
def test_a_turntables_centre_arm_and_sense_are_found(tmp_path, sense):
    _, table = survey_of(tmp_path, TURNTABLE, "angle", ANGLES, circle_mm(CENTRE, 151, 40 + sense * ANGLES))
    assert (*table.origin_mm, table.arm_mm, table.rotation_deg) == pytest.approx((*CENTRE, 151, 40), abs=1e-3)
    assert (table.clockwise, table.residual_mm) == (sense < 0, 0)


def test_a_turntable_on_a_rail_has_its_own_zero(tmp_path):
    along_mm = np.tile([4, 250, 496, 100], 2)
    room_mm = circle_mm(CENTRE + np.outer(along_mm, (0, 1, 0)), 120, 100 - ANGLES)
    _, table = survey_of(tmp_path, f"{RAIL}\n{TURNTABLE}", "x angle", np.c_[along_mm, ANGLES], room_mm)
    assert (table.rotation_deg, table.arm_deg, table.arm_mm) == pytest.approx((90, 10, 120), abs=1e-3)
    assert (table.clockwise, table.residual_mm) == (True, 0)


def test_an_antenna_on_the_axis_does_not_show_the_sense(tmp_path):
    room_mm = np.random.default_rng(0).normal(CENTRE, 0.2, (8, 3))
    found, table = survey_of(tmp_path, "travel_deg = 360\nclockwise = true", "angle", ANGLES, room_mm)
    assert (table.clockwise, table.arm_mm, table.rotation_deg) == (True, 0, 0)
    assert "which way it turns" in found.notes[0]


@pytest.mark.parametrize(
    ("keys", "axes", "own", "room_mm", "message"),
    [
        (RAIL, "x", ALONG, CENTRE + np.outer(ALONG, (0, 0, 1)), "must be level"),
        (RAIL, "x", ALONG, CENTRE + np.outer(ALONG, (2, 0, 0)), r"2 mm along x\. .*\(\$100\)"),
        (RAIL, "x", ALONG / 20, CENTRE + np.outer(ALONG / 20, (1, 0, 0)), "close together"),
        (GANTRY, "x y z", CORNERS * (1, 1, 0), CENTRE + CORNERS, "too few points"),
        (GANTRY, "x y z", POINTS[:, [0, 1, 1]] / 6, CENTRE + POINTS[:, [0, 1, 1]] / 6, "in one plane"),
        (GANTRY, "x y z", CORNERS, CENTRE + CORNERS * (1, 1, np.nan), "line 2: room_z_mm has no value"),
        (GANTRY, "x y z", CORNERS, CENTRE + CORNERS * (1, 1, 0.5), r"0.5 mm along z.*\$102"),
        (GANTRY, "x y", CORNERS[:, :2], CENTRE + CORNERS, "table_z_mm"),
        (TURNTABLE, "angle", ANGLES, circle_mm(CENTRE, 140, -0.9 * ANGLES), "turns 0.900 degrees"),
        ("travel_deg = 540", "angle", HALF_TURNS, circle_mm(CENTRE, 140, HALF_TURNS), "which way it turns"),
        (TURNTABLE, "angle", ANGLES, circle_mm(CENTRE, 140, ANGLES) / 1000, "in metres"),
        (TURNTABLE, "angle", np.radians(ANGLES), circle_mm(CENTRE, 140, ANGLES), "mm and degrees"),
        (TURNTABLE, "angle", ANGLES, circle_mm(CENTRE, 140, ANGLES) + 9 * np.eye(8, 3, -5)[:, :1], "line 7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_survey_of_any_stage_is_refused(tmp_path, keys, axes, own, room_mm, message):
    with pytest.raises(InputError, match=message):
        survey_of(tmp_path, keys, axes, own, room_mm)
