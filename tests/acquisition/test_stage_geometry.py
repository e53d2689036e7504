"""Geometry by radio for rails, gantries and turntables, on channels that are computed directly."""

import re
import tomllib

import numpy as np
import pytest
from geometry_rooms import HIDDEN, ORIGIN_MM, SEEN, STAGES, radio_in, random_stage, try_stage
from memory_lab import small_rig

from csirig.acquisition.geometry.forecast import forecast_geometry
from csirig.acquisition.geometry.parts import parts_of
from csirig.acquisition.rig_file import TableEntry
from csirig.acquisition.stage import Stage
from csirig.labelling.evidence import Result


@pytest.mark.parametrize(
    ("kind", "fault", "cure"),
    [
        ("rail", "reversed", "set rotation_deg = 180 for it"),
        ("rail", "other end", "also origin_mm = [-837, 1155, 400]"),
        ("rail", "doubled", "halve the board's steps per mm ($100)"),
        ("gantry", "reversed", 'set z_homes_at = "top" for it'),
        ("gantry", "other end", "also origin_mm = [-1437, 1155, 700]"),
        ("gantry", "halved", "double the board's steps per mm ($102)"),
        ("gantry", "doubled", "halve the board's steps per mm ($102)"),
        ("turntable", "reversed", "set clockwise = true for it"),
        ("turntable", "half the arm", "set arm_mm, which would be about 50"),
        ("turntable", "twice the arm", "set arm_mm, which would be about 200"),
        ("turntable", "arm backwards", "set arm_deg = 180 for it"),
    ],
)
def test_a_wrong_stage_is_refused_with_its_cure(kind, fault, cure):
    room = "anechoic" if fault == "halved" else "boardroom"  # among echoes, it takes a larger array
    verdict = try_stage(radio_in(room, 16), kind, fault).verdict
    assert verdict.result is Result.FAILED and cure in verdict.fix


@pytest.mark.parametrize("kind", STAGES)
def test_a_right_stage_passes_and_moves_only_on_its_own_ground(kind):
    trial = try_stage(radio_in("anechoic", 16), kind)
    assert trial.verdict.result is Result.PASSED
    travel_mm = Stage.alone(TableEntry(name="t1", user=0, origin_mm=ORIGIN_MM, **STAGES[kind])).travel_mm
    walked_mm = np.vstack(trial.walked_mm)
    assert ((walked_mm >= 0) & (walked_mm <= travel_mm)).all()
    assert (2 * trial.walked_mm[0] <= travel_mm).all()  # even if it is doubled


@pytest.mark.parametrize("kind", STAGES)
def test_a_right_stage_with_a_rough_origin_is_not_refused(kind):
    rng = np.random.default_rng(0)
    for seed, room in enumerate(SEEN + HIDDEN):
        radio = radio_in(room, (1, 4)[seed % 2], seed=seed)
        assert try_stage(radio, kind, **random_stage(rng, kind)).verdict.result is not Result.FAILED


def test_a_directional_antenna_is_judged_where_it_faces_the_array():
    right, wrong = (
        try_stage(radio_in("lab-los", 16), "turntable", fault, patch_deg=0) for fault in ("none", "reversed")
    )
    assert right.verdict.agrees and wrong.verdict.result is Result.FAILED


@pytest.mark.parametrize("fault", ["halved", "doubled"])
def test_a_turntable_with_a_wrong_gear_never_passes(fault):
    assert try_stage(radio_in("anechoic", 16), "turntable", fault).verdict.result is not Result.PASSED


def test_what_cannot_be_told_of_one_part_leaves_the_table_unchecked():
    radio = radio_in("boardroom", 16)
    shallow = try_stage(radio, "gantry", "halved", area=(300, 300, 5)).verdict
    assert shallow.result is not Result.PASSED and "z axis" in shallow.text
    on_axis = try_stage(radio, "turntable", said={"arm_mm": 0})
    assert on_axis.verdict.result is Result.CANNOT_TELL and not on_axis.walked_mm
    rig = small_rig(1, travel_mm=(), table={"travel_deg": 90})
    assert "stay unchecked" in forecast_geometry(rig)[0]


def test_a_gantry_that_stays_at_the_height_of_home_needs_no_test_of_z():
    trial = try_stage(radio_in("boardroom", 16), "gantry", area=(300, 300, 0))
    assert trial.verdict.result is Result.PASSED and not np.vstack(trial.walked_mm)[:, 2].any()


@pytest.mark.parametrize("stated", [{}, {"rotation_deg": 37, "clockwise": True, "z_homes_at": "top"}])
@pytest.mark.parametrize("kind", STAGES)
def test_every_cure_by_keys_gives_the_true_places(kind, stated):
    own = {key: value for key, value in stated.items() if key != "clockwise" or kind == "turntable"}
    own = {key: value for key, value in own.items() if key != "z_homes_at" or kind == "gantry"}
    keys = {"name": "t1", "user": 0, "origin_mm": ORIGIN_MM} | STAGES[kind] | own
    stage = Stage.alone(TableEntry(**keys))
    part = parts_of(stage)[-1]
    loop = part.loop(np.zeros(stage.width), np.full(len(part.axes), 90.0))
    said_mm = loop.centre_mm + loop.points_mm @ loop.directions.T
    for mistake in part.mistakes:
        if mistake.turned and mistake.scales == (1, 1):
            lines = re.findall(r"\w+ = (?:\[.*\]|[^ ,]+)", mistake.cure(stage.entry))
            lines = [line for line in lines if mistake.in_place or "origin_mm" not in line]
            cured = Stage.alone(TableEntry(**keys | tomllib.loads("\n".join(lines))))
            true_mm = ORIGIN_MM + (mistake.home_mm(stage.entry) + said_mm @ mistake.matrix.T) @ part.frame.T
            np.testing.assert_allclose(cured.to_room(loop.places_mm[:-1]), true_mm, atol=0.6)
