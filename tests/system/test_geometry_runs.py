"""Campaigns, walk-throughs and the doctor test each table's geometry."""

import numpy as np
import pytest
from campaigns import assert_whole, small_campaign, write_settings
from geometry_rooms import FAULTS, SEEN, radio_in, random_estimate, random_table, try_table
from memory_lab import memory_lab, small_rig
from sessions import small_session

from csirig.acquisition.bringup.doctor.checks import examine
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.twin_rig import with_twin
from csirig.common import clock
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result

CAMPAIGN = small_campaign((60, 40), grid={"step_mm": 10})


def geometry_of(folder):
    with open_dataset(folder) as data:
        return judge(folder).claims[Claim.GEOMETRY], data.labels["evidence"] & Claim.GEOMETRY.value > 0


def test_the_command_refuses_a_mirrored_table_and_its_cure_works(csirig, tmp_path):
    rig = with_twin(small_rig(1, 64), realtime=False, tables={"t1": FAULTS["mirrored"]})
    path, campaign = write_settings(tmp_path / "rig.toml", rig), write_settings(tmp_path / "c.toml", CAMPAIGN)
    refusal = csirig("run", campaign, "--rig", path, "--out", tmp_path / "data", status=1).stderr
    assert "y axis is mirrored" in " ".join(refusal.split())
    assert "mirrored = true" in " ".join(refusal.split())
    path.write_text(path.read_text().replace('name = "t1"', 'name = "t1"\nmirrored = true'))
    csirig("run", campaign, "--rig", path, "--out", tmp_path / "data")
    check, shown = geometry_of(tmp_path / "data")
    assert check.result is Result.PASSED
    assert shown.all()


def test_every_wrong_table_is_named_and_a_doubled_one_keeps_to_the_area(tmp_path):
    truth = {"t1": FAULTS["doubled"], "t2": FAULTS["exchanged"]}
    with memory_lab(small_rig(2, 16), tables=truth) as (rig, lab):
        with pytest.raises(InputError, match=r"(?s)t1: .*twice as far.*t2: .*exchanged"):
            run_campaign(small_campaign((200, 200), grid={"step_mm": 50}), rig, tmp_path / "data")
        assert lab.truth()["carriage_mm"][:, 0].max() < 101
    assert not len(geometry_of(tmp_path / "data")[1])


@pytest.mark.parametrize(
    ("survey", "result"), [({}, Result.CANNOT_TELL), ({"survey_accuracy_mm": 1}, Result.PASSED)]
)
def test_with_no_line_of_sight_only_a_survey_shows_the_geometry(tmp_path, survey, result):
    with memory_lab(small_rig(1, 16, table=survey, room="lab-nlos")) as (rig, lab):
        assert run_campaign(CAMPAIGN, rig, tmp_path / "data").state == "complete"
        assert_whole(tmp_path / "data", lab.truth())
    check, shown = geometry_of(tmp_path / "data")
    assert check.result is result
    assert shown.all() if survey else not shown.any()
    assert "survey" in check.detail


def test_a_jumper_that_changes_between_nights_is_found_although_the_table_was_surveyed(tmp_path):
    rig, campaign = small_rig(1, 16, table={"survey_accuracy_mm": 1}), small_campaign((100, 100))
    with memory_lab(rig) as (wired, _):
        end_s = clock.monotonic() + 150
        run_campaign(campaign, wired, tmp_path / "data", time_left_s=lambda: end_s - clock.monotonic())
    recorded = len(geometry_of(tmp_path / "data")[1])
    with (
        memory_lab(rig, tables={"t1": FAULTS["halved"]}) as (wired, _),
        pytest.raises(InputError, match="axes move half as far"),
    ):
        run_campaign(campaign, wired, tmp_path / "data", accept_change=True)
    assert 0 < recorded == len(geometry_of(tmp_path / "data")[1])


def test_a_walk_through_refuses_a_mirrored_table(tmp_path):
    with (
        memory_lab(small_rig(1, 16), tables={"t1": FAULTS["mirrored"]}) as (rig, _),
        pytest.raises(InputError, match="mirrored = true"),
    ):
        run_session(small_session(), rig, tmp_path / "data")


def test_the_doctor_refuses_one_table_and_places_the_other(tmp_path):
    truth = {"t1": {"origin_mm": (-1137, 1355, 400), "rotation_deg": 6}, "t2": FAULTS["halved"]}
    with memory_lab(small_rig(2, 64, travel_mm=(1250, 1250)), tables=truth) as (rig, _):
        found = [str(each) for each in examine(rig, tmp_path, lambda: True)]
    assert any(line.startswith("FAIL  t2") and "half as far" in line for line in found)
    assert any(line.startswith("ok    t1") and "no axis is mirrored" in line for line in found)
    (placed,) = (line for line in found if "the radio puts it at" in line)
    assert placed.startswith("warn  t1")
    assert "origin_mm" in placed.partition("fix:")[2]


def test_the_doctors_error_bars_cover_the_truth_and_are_worth_having():
    rng = np.random.default_rng(0)
    found = [random_estimate(rng, radio_in(SEEN[seed % 4], 16, seed=seed), 400) for seed in range(20)]
    assert np.mean([covers for figures in found for _, covers in figures.values()]) >= 0.95
    for key, widest in (
        ("origin_mm", 900),
        ("rotation_deg", 24),
        ("scale", 0.15),
        ("rotation_at_origin_deg", 4),
    ):
        errors = [figures[key][0].errors.max() for figures in found if key in figures]
        assert len(errors) >= 5
        assert np.median(errors) < widest


def test_the_traced_room_refuses_no_right_table_and_shows_a_mirrored_one():
    pytest.importorskip("sionna.rt")
    rng = np.random.default_rng(0)
    for seed in range(10):
        trial = try_table(radio_in("traced", 4, seed=seed, synchronised=seed < 7), **random_table(rng))
        assert trial.verdict.result is not Result.FAILED
    true = {"origin_mm": (-400, 2300, 400)}
    trial = try_table(radio_in("traced", 4), said=true, true=true | FAULTS["mirrored"])
    assert trial.verdict.result is Result.FAILED
