"""jog, edge and survey on rails, gantries and turntables."""

from contextlib import nullcontext

import numpy as np
import pytest
from memory_lab import memory_lab, small_rig
from table_helpers import QUICK_HOMING

from csirig.acquisition.bringup.fit_placement import calibrate
from csirig.acquisition.bringup.guided_moves import run_round_edges, visit_survey_points
from csirig.acquisition.bringup.jog import jog_table
from csirig.acquisition.devices.carriage import Carriage
from csirig.acquisition.stage import Stage
from csirig.acquisition.twin_rig import with_twin
from csirig.cli.keyboard import key_named

TURNS = {"travel_deg": 350, "arm_mm": 100}
STAGES = {
    "rail": ((400,), {}),
    "gantry": ((400, 300, 200), {}),
    "turntable": ((), TURNS),
    "rail and turntable": ((400,), TURNS),
    "gantry and turntable": ((400, 300, 200), TURNS),
}


def rig_of(name, **keys):
    travel_mm, own = STAGES[name]
    return small_rig(1, 1, travel_mm=travel_mm, table=own | keys)


def jogged(name, *keys, free=False, **truth):
    """What was shown, and where the carriage ended."""
    keys, shown = iter([*keys, "q"]), []
    with memory_lab(rig_of(name), table={"settings": QUICK_HOMING, **truth}) as (rig, lab):
        jog_table(
            rig, None, free, lambda wait_s: next(keys) if wait_s else None, lambda *both: shown.append(both)
        )
        lab.clock.sleep(2)  # until the mast is still
        assert not lab.misuses()
        return "\n".join(f"{message} {status}" for status, message in shown), lab.carriages_mm()[0]


@pytest.mark.parametrize(("end", "away", "back"), [("top", "d", "pageup"), ("bottom", "u", "pagedown")])
def test_jog_raises_and_lowers_in_the_room_and_turns_in_degrees(end, away, back):
    keys = "h", "3", back, away, away, ".", ".", ".", "2", back, ",", "right"
    shown, at = jogged("gantry and turntable", *keys, z_homes_at=end)
    assert at == pytest.approx((1, 0, 19, 29), abs=0.06)
    assert "end of its travel" in shown and "x 1.0  y 0.0  z 19.0 mm  angle 29.0 degrees" in shown


def test_jog_offers_a_rail_no_other_axis():
    shown, at = jogged("rail", "h", "up", "u", ".", "right")
    assert at == pytest.approx([1], abs=0.05) and "+y" not in shown
    assert all(f"It has no {axis} axis" in shown for axis in ("y", "z", "angle"))


def test_jog_turns_a_turntable_freely_to_its_zero():
    shown, at = jogged("turntable", "4", ",", ",", "z", "2", ".", free=True, start_mm=(20,))
    assert at == pytest.approx([1], abs=0.05) and "This is now (0)." in shown


def test_the_keys_that_raise_and_lower():
    assert list(map(key_named, ["\x1b[5~", "\x1b[6~\x1b[6~", "U"])) == ["pageup", "pagedown", "u"]


def edge_stops(rig, monkeypatch):
    """Where the carriage truly came to rest, in its own numbers."""
    stops, go_on = [], Carriage.go_on
    with memory_lab(rig, table={"settings": QUICK_HOMING}) as (wired, lab):
        monkeypatch.setattr(
            Carriage, "go_on", lambda *given: (stops.append(lab.carriages_mm()[0]), go_on(*given))
        )
        run_round_edges(wired, [], 1000, print, print)
    return np.array(stops)


@pytest.mark.parametrize("name", ["rail", "turntable", "gantry and turntable"])
def test_edge_reaches_every_corner_and_goes_home(name, monkeypatch):
    rig = rig_of(name)
    shares = (edge_stops(rig, monkeypatch) / rig.tables[0].travel).round(2)
    assert set(map(tuple, shares)) == set(np.ndindex((2,) * shares.shape[1])) and not shares[-1].any()


def test_edge_ends_before_a_zone_on_a_rail(monkeypatch):
    rig = rig_of("rail", keep_out=[{"area_mm": [[300], [350]]}], way_home_clear=True)
    assert edge_stops(rig, monkeypatch).max() == pytest.approx(299, abs=0.1)


@pytest.mark.parametrize("name", STAGES)
def test_a_rehearsed_survey_places_any_table(name, tmp_path, monkeypatch):
    truth = {"origin_mm": (-1400, 1100, 410), "rotation_deg": 2, "settings": QUICK_HOMING}
    truth |= {"arm_mm": 104, "clockwise": True} if "turntable" in name else {}
    rig = with_twin(
        rig_of(name, z_homes_at="top") if "gantry" in name else rig_of(name), tables={"t1": truth}
    )
    with memory_lab(rig) as (wired, lab):
        monkeypatch.setattr("csirig.acquisition.devices.open_rig._fresh_twin", lambda _: nullcontext(wired))
        visit_survey_points(rig, [], tmp_path / "s.csv", print, rehearse=True)
    found = calibrate(rig, tmp_path / "s.csv", 0.2)[0]
    stage = Stage.alone(
        rig.tables[0].model_copy(update={key: getattr(found.placement, key) for key in found.keys})
    )
    for own in np.random.default_rng(0).uniform(0, stage.entry.travel, (20, len(stage.axes))):
        assert stage.to_room(stage.place(own)) == pytest.approx(lab.floor.users_mm(own[None])[0], abs=0.7)
