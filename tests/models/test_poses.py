import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from csirig.labelling.records import blank_labels
from csirig.models.core.poses import ALL_AXES, axis_errors, columns_of, poses_of, varied_axes


def labels_at(positions_mm, headings_deg=0):
    labels = blank_labels(len(positions_mm))
    turns = [(heading, 20, -35) for heading in np.broadcast_to(headings_deg, len(labels))]
    labels["position_mm"] = positions_mm
    labels["orientation"] = Rotation.from_euler("ZYX", turns, degrees=True).as_quat()
    return labels


def test_a_tilted_user_s_pose_gives_back_its_position_and_heading():
    poses_mm = poses_of(labels_at([(1, 2, 3), (4, 5, 6)], [-10, 200]), ALL_AXES)
    assert columns_of(poses_mm, ALL_AXES, ["angle", "z"]).round(3).tolist() == [[350, 3], [200, 6]]


def test_an_error_of_the_angle_goes_the_short_way_round():
    found_mm, true_mm = (poses_of(labels_at([(0, 0, 0)], deg), ALL_AXES) for deg in (359, 1))
    assert axis_errors(found_mm, true_mm, ALL_AXES)["angle_deg"] == pytest.approx(2, abs=1e-3)
    assert np.linalg.norm(found_mm - true_mm) == pytest.approx(2, abs=1e-3)


def test_heights_count_in_a_volume_but_not_for_a_carried_radio_or_tables_at_two_heights():
    cube_mm, rng = 10.0 * np.array(list(np.ndindex(4, 4, 4))), np.random.default_rng(0)
    assert varied_axes(labels_at(cube_mm)) == ("x", "y", "z")
    assert varied_axes(labels_at(rng.normal(0, 5, (500, 3)).cumsum(0))) == ("x", "y")
    floor_mm = cube_mm[cube_mm[:, 2] == 0]
    assert varied_axes(labels_at(np.vstack([floor_mm, np.add(floor_mm, (1500, 0, 300))]))) == ("x", "y")
