"""From a new rig to its first campaign, mostly through the commands."""

import json
import os
import re

import numpy as np
import pytest
from campaigns import assert_whole, label_errors_mm, small_campaign
from misplaced_lab import misplaced_rig, with_users_put_right
from terminal import in_terminal

from csirig.acquisition.bringup.fit_placement import calibrate, save
from csirig.acquisition.bringup.guided_moves import run_round_edges, visit_survey_points
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import rig_text, running_twin
from csirig.common.settings import find_file
from csirig.rig.twin.truth import read_truth


@pytest.mark.parametrize(("lab", "points"), [("", 36), ("--stage turntable --radio vna", 41)])
def test_the_rehearsal_of_the_manual_ends_with_true_labels(csirig, tmp_path, lab, points):
    def command(line):
        return csirig(*line.split(), cwd=tmp_path).stdout

    command(f"init --twin {lab}")
    rig = tmp_path / "rig.toml"
    rig.write_text(rig.read_text().replace("realtime = true", 'truth_log = "truth"\nrealtime = false'))
    campaign = tmp_path / "campaign.toml"  # a sixteenth of its points, and no model, for the test's time
    campaign.write_text(campaign.read_text().replace("100, 100", "25, 25") + '[validation]\nmodel = "none"\n')
    assert "Failures: 0" in command("doctor --rig rig.toml --test-stop --move")
    command("edge --rig rig.toml --wait-s 0")
    command("survey survey.csv --rig rig.toml --rehearse --wait-s 0")
    command("calibrate survey.csv --rig rig.toml --accuracy-mm 0.2")
    command("pilot campaign.toml --rig rig.toml --write --seconds 0")
    assert f"{points} points" in command("plan campaign.toml --rig rig.toml")
    command("run campaign.toml --rig rig.toml --out first-night")
    assert_whole(tmp_path / "first-night", read_truth(tmp_path / "truth"))


def test_plan_tells_of_a_slow_station_and_of_a_grid_too_coarse_to_audit(csirig, tmp_path):
    rig = find_file("twin-small").read_text().replace("2.61e9", "28e9")
    (tmp_path / "rig.toml").write_text(rig.replace("[twin]\n", "[twin]\ncapture_s = 2\n"))
    (tmp_path / "c.toml").write_text('name = "c"\n[grid]\narea_mm = [[0, 0], [150, 150]]\n')
    text = csirig("plan", "c.toml", "--rig", "rig.toml", cwd=tmp_path).stdout
    assert float(text.partition("Time")[2].split()[0]) > 961 * 2 / 3600
    assert "Flying   is not possible" in text and "at most 1.1 mm apart" in text


def test_from_misplaced_tables_to_true_labels(tmp_path):
    rig, survey = tmp_path / "rig.toml", tmp_path / "survey.csv"
    with running_twin(misplaced_rig()) as (wired, twin):
        corners = []
        run_round_edges(wired, ["t2"], 25, lambda _: corners.append(twin.carriages_mm()[1]), print)
        assert np.round(corners).tolist() == [[0, 0], [1250, 0], [1250, 1250], [0, 1250]]

        rng, measured = np.random.default_rng(1), []
        visit_survey_points(
            wired, [], survey, lambda _: measured.extend(twin.floor.users_mm(twin.carriages_mm()))
        )
        header, *rows = survey.read_text().splitlines()
        filled = [
            row.rstrip(",") + "".join(f",{value:.2f}" for value in rng.normal(at_mm, 0.2))
            for row, at_mm in zip(rows, measured, strict=True)
        ]
        survey.write_text("\n".join([header, *filled]))
        rig.write_text(rig_text(with_users_put_right(wired)))
        save(load_rig(rig), calibrate(load_rig(rig), survey, 0.2))
        campaign = small_campaign((1250, 1250), grid={"step_mm": 625})
        assert run_campaign(campaign, load_rig(rig), tmp_path / "data").state == "complete"
        assert label_errors_mm(tmp_path / "data", twin.truth()).max() < 0.5


@pytest.mark.skipif(os.name == "nt", reason="needs ptys")
def test_jog_reads_a_real_terminal_and_restores_it(csirig):
    assert "terminal" in csirig("jog", "--rig", "twin-demo", status=1).stderr
    with in_terminal("jog", "--rig", "twin-demo", "--table", "t1") as terminal:
        terminal.type("H", "\x1b[C", "q")
    assert re.search("not homed.*x 0.0.*x 1.0", terminal.shown, re.DOTALL)


def test_the_plan_command_reports_and_draws(csirig, tmp_path):
    reported = json.loads(csirig("plan", "paper-grid", "--rig", "paper-ura", "--json", cwd=tmp_path).stdout)
    assert (reported["stops"], reported["samples"]) == (63_001, 252_004)
    assert 5.25 < reported["hours"] < 6.5
    assert reported["checks_s"] < 0.05 * reported["duration_s"]
    assert (tmp_path / reported["picture"]).read_bytes().startswith(b"\x89PNG")
