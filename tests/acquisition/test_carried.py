import numpy as np
import pytest
from campaigns import small_campaign, write_settings
from tracked_lab import carried_rig, carried_session, tracked_lab

from csirig.acquisition.bringup import fit_tracker
from csirig.acquisition.devices.live_tracker import LiveTracker
from csirig.acquisition.engine.control import RunStatus, TableStatus
from csirig.acquisition.live_page.carried import carried_panel
from csirig.acquisition.nomadic.coverage import Coverage
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.nomadic.wave import WAVING
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.labelling.records import Setup

START = 'name = "r"\nstation = {carrier_hz = 2.4e9}\n'
TRACKER, WAND = "[tracker]\naccuracy_mm = 1\n", '[[carried]]\nname = "a"\nuser = 0\nbody = "Wand"\n'
TABLE = '[[tables]]\nname = "t"\nuser = 1\nport = "none"\norigin_mm = [0, 0, 0]\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "tables: missing"),
        (WAND, "tracker: missing"),
        (TABLE + 'body = "Carriage"', "tracker: missing"),
        (TRACKER + TABLE, "follows nothing"),
        (TRACKER + WAND + TABLE, "cannot have both"),
        ("[tracker]\n" + WAND, "accuracy_mm: missing"),
        (TRACKER + WAND + WAND.replace('"a"', '"b"'), "body 'Wand' is used twice"),
        (TRACKER + "latency_s = 0.01\n" + WAND, "with latency_error_s"),
        (TRACKER + 'walker = "Hat"\n' + WAND, "only a walk-through"),
    ],
)
def test_a_rig_file_s_mistakes_are_named(tmp_path, text, problem):
    (tmp_path / "rig.toml").write_text(START + text)
    with pytest.raises(InputError, match=problem):
        load_rig(tmp_path / "rig.toml")


def test_what_needs_a_table_or_a_parked_user_is_refused(tmp_path):
    with pytest.raises(InputError, match="record carried users with `csirig nomadic`"):
        make_plan(small_campaign(), carried_rig())
    with pytest.raises(InputError, match="--model"):
        run_session(carried_session(), carried_rig(), tmp_path / "walk", model=tmp_path)
    with pytest.raises(InputError, match="limited to 7,200"):
        run_session(carried_session(8000), carried_rig(), tmp_path / "walk")


def test_a_body_that_is_not_seen_is_named_beside_those_that_are():
    rig = carried_rig({"timeout_s": 0.2}, array={"rows": 1, "columns": 1})
    with tracked_lab(rig) as (rig, _), pytest.raises(InputError, match="see 'wand', and it has sent 'Wand'"):
        LiveTracker(rig).follow(["wand"])


def test_a_rehearsed_survey_gives_the_twin_s_frame(tmp_path):
    true = {"up": "z", "tilt_deg": (0.5, 0), "rotation_deg": -40, "origin_mm": (300, 200, -10)}
    path = write_settings(tmp_path / "rig.toml", carried_rig(truth=true))
    fit_tracker.survey_tracker(load_rig(path), None, tmp_path / "points.csv", 6, print, rehearse=True)
    fit_tracker.save(load_rig(path), fit_tracker.calibrate(load_rig(path), tmp_path / "points.csv"))
    fitted = load_rig(path).tracker
    assert fitted.up == "z" and fitted.origin_mm == pytest.approx(true["origin_mm"], abs=1.5)
    assert (*fitted.tilt_deg, fitted.rotation_deg) == pytest.approx((0.5, 0, -40), abs=0.05)
    with pytest.raises(InputError, match="may hold a survey"):
        fit_tracker.survey_tracker(load_rig(path), None, tmp_path / "points.csv", 6, print)


def test_following_the_advice_covers_the_area_with_little_waste():
    coverage, here_mm, walked_mm = Coverage.of(((0, 0), (4000, 3000))), np.array([-500.0, 100]), 0
    while (next_mm := coverage.next_mm(tuple(here_mm))) is not None:
        step_mm = (next_mm - here_mm) * min(1, 200 / np.linalg.norm(next_mm - here_mm))
        here_mm, walked_mm = here_mm + step_mm, walked_mm + np.linalg.norm(step_mm)
        coverage.add(here_mm[None])
        assert walked_mm < 1.6 * 16 * 12 * 250  # the shortest way is one side of each square
    assert coverage.grid()[0].shape == (16, 12)


def test_the_panel_says_what_is_covered_and_where_to_go(tmp_path):
    setup = Setup("walk", "nomadic", "simulated", 2.4e9, np.ones((1, 1)), np.zeros((1, 3)), ())
    live = RunStatus(name="walk", rig="r", tables=[TableStatus(name="<b>", position_mm=(100, 1100))])
    assert carried_panel(tmp_path, setup, live) == ""
    coverage = Coverage.of(((0, 1000), (2000, 3000)))
    coverage.add(np.array([(x, y) for x in range(100, 1000, 250) for y in range(1100, 3000, 250)]))
    (tmp_path / "live").mkdir()
    coverage.publish(tmp_path)
    html = carried_panel(tmp_path, setup, live)
    assert "32 of 64 squares" in html and "&lt;b&gt;</bdi> to x = 1.4 m, y = 1.4 m" in html
    waving = carried_panel(tmp_path, setup, live.model_copy(update={"phase": WAVING}))
    assert "Wave each antenna" in waving and "Take " not in waving
    assert carried_panel(tmp_path, setup, None) == ""
    Coverage().publish(tmp_path)
    assert "names no" in carried_panel(tmp_path, setup, live)
