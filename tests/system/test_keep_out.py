"""No command, on any path, takes a carriage into a keep-out zone."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from campaigns import assert_whole, injecting, small_campaign, write_settings
from hypothesis import assume, given
from hypothesis import strategies as st
from memory_lab import memory_lab, small_rig
from terminal import in_terminal

from csirig.acquisition.bringup.guided_moves import run_round_edges
from csirig.acquisition.bringup.jog import jog_table
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices.fleet import TablesFailedError
from csirig.acquisition.devices.interlock import Interlock, Whereabouts
from csirig.acquisition.devices.keep_out import FreeArea
from csirig.acquisition.devices.open_rig import open_tables
from csirig.acquisition.nomadic.session_file import SessionFile
from csirig.acquisition.twin_rig import rig_text, with_twin
from csirig.common import clock
from csirig.common.errors import InputError
from csirig.rig.twin.faults import Fault

# Over the middle, across an edge, over a corner, and on the way from home to all else.
ZONES = [((85, 85), (115, 115)), ((60, -10), (70, 12)), ((180, 180), (200, 200)), ((22, 22), (33, 33))]


def assert_kept_out(path_mm, zones=ZONES):
    along_mm = np.linspace(path_mm[:-1], path_mm[1:], 500)
    for low, high in zones:
        assert not ((along_mm > low) & (along_mm < high)).all(-1).any(), f"it entered {low}, {high}"


def rig_with(zones=ZONES, table=()):
    keys = {"keep_out": [{"area_mm": zone} for zone in zones], **dict(table)}
    return small_rig(1, 64, travel_mm=(200, 200), table=keys)


@contextmanager
def watched(zones=ZONES, table=(), board=()):
    """Fails if the carriage was ever in a zone, by the twin's own record of every stroke."""
    with memory_lab(rig_with(zones, table), table=dict(board)) as (rig, lab):
        Interlock(rig).mark_zeroed("t1")
        path_mm = [lab.carriages_mm()[0]]
        lab.tables[0].board.carriage.watch = path_mm.append
        yield rig, lab
        clock.sleep(10)
        assert_kept_out([*path_mm, lab.carriages_mm()[0]], zones)


def campaign(mode="step", **grid):
    grid = {"area_mm": [[75, 75], [125, 125]], "step_mm": 10} | grid
    return small_campaign(grid=grid, motion={"mode": mode, "settle_s": 0.1})


def press(rig, *keys, free=False):
    keys, shown = iter([*keys, "q"]), []
    jog_table(
        rig, None, free, lambda wait_s: next(keys) if wait_s else None, lambda _, text: shown.append(text)
    )
    return shown


def jog_in_a_terminal(folder):
    right, up, left, down = (f"\x1b[{letter}" for letter in "CADB")
    with in_terminal("jog", "--rig", "rig.toml", cwd=folder) as terminal:
        terminal.type("h", "4", up, right, up, right, down, left, "h", up, "0", "q")
    assert "keep-out zone" in terminal.shown


COMMANDS = {
    "step": "run step.toml --out data",
    "fly": "run fly.toml --out data",
    "nomadic": "nomadic walk.toml --out data",
    "doctor": "doctor --move",
    "edge": "edge --speed-mm-s 80 --wait-s 0",
    "survey": "survey sheet.csv --wait-s 0",
    "pilot": "pilot step.toml --seconds 0",
}
TIMED = ("fly", "pilot")  # these need moves that take time


@pytest.mark.parametrize("command", [*COMMANDS, "jog"])
def test_no_command_enters_a_zone_of_the_rig(command, csirig, tmp_path):
    log = tmp_path / "path.csv"
    (tmp_path / "rig.toml").write_text(
        rig_text(with_twin(rig_with(), realtime=command in TIMED, path_log=log))
    )
    write_settings(tmp_path / "step.toml", campaign())
    write_settings(tmp_path / "fly.toml", campaign("fly", area_mm=[[0, 80], [200, 90]], step_mm=5))
    session = SessionFile(
        name="s", duration_s=1, interval_s=0.25, countdown_s=0, scenarios=[{"name": "still"}]
    )
    write_settings(tmp_path / "walk.toml", session)
    if command == "jog":
        jog_in_a_terminal(tmp_path)
    else:
        csirig(*COMMANDS[command].split(), "--rig", "rig.toml", cwd=tmp_path)
    path_mm = np.loadtxt(log, delimiter=",")[:, 1:]
    assert_kept_out(path_mm)
    assert path_mm.max() > 60


@pytest.mark.parametrize(
    ("fault", "table", "board"),
    [
        ({"kind": "reboot"}, {}, {}),
        ({"kind": "alarm", "during_move": True}, {}, {}),
        ({"kind": "lost_command"}, {"backlash_mm": 0.3}, {"backlash_mm": 0.3}),
        ({"kind": "slip", "x_mm": 0.7}, {}, {}),
        ({"kind": "slip", "x_mm": 0.7}, {}, {"settings": {21: 1}}),
    ],
)
def test_no_recovery_enters_a_zone(fault, table, board, tmp_path):
    with watched(table=table, board=board) as (rig, lab), injecting(lab, {4: fault | {"table": "t1"}}):
        outcome = run_campaign(campaign(), rig, tmp_path / "out")
        if fault["kind"] in ("reboot", "alarm"):  # behind a zone, so only a person can bring it home
            assert outcome.state == "incomplete" and "could cross a keep-out zone" in outcome.message
        else:
            assert outcome.state == "complete"
            assert_whole(tmp_path / "out", lab.truth())


@pytest.mark.parametrize(("homing", "first"), [("switches", []), ("manual", ["f"])])
def test_free_jogging_keeps_out_of_the_zones_too(homing, first):
    with watched(table={"homing": homing}, board={"start_mm": (0, 0)}) as (rig, lab):
        shown = press(rig, *first, "3", "up", *["right"] * 8, free=not first)
        assert "keep-out zone" in shown[-1] and lab.carriages_mm()[0] == pytest.approx((50, 10), abs=0.1)


def test_only_the_carriage_commands_a_driver():
    """So that a move which is added anywhere else is guarded too."""
    commands = re.compile(r"(?<!fleet)\.(start_move|start_homing|creep_to_switches|measure_slip_mm)\(")
    root = Path(__file__).parents[2]
    sources = [*root.glob("acquisition/**/*.py"), *root.glob("cli/**/*.py")]
    users = {path.name for path in sources if commands.search(path.read_text(encoding="utf-8"))}
    assert users == {"carriage.py", "fleet.py"}


def test_a_carriage_behind_a_zone_neither_homes_nor_creeps_to_its_switches():
    with watched() as (rig, _), open_tables(rig) as fleet:
        fleet.home()
        fleet.move({0: (150, 150)})
        with pytest.raises(InputError, match="keep-out"):
            fleet.carriages[0].start_homing()
        with pytest.raises(InputError, match="keep-out"):
            next(fleet.carriages[0].measure_at_switches(play=False))


def test_the_watch_sees_an_entry():
    with pytest.raises(AssertionError, match="it entered"), watched() as (rig, _):
        blind = rig.model_copy(update={"tables": (rig.tables[0].model_copy(update={"keep_out": ()}),)})
        run_round_edges(blind, [], 80, print, print)


def test_a_campaign_adds_zones_to_the_rigs(tmp_path):
    more = ((118, 70), (130, 80))
    with watched([*ZONES, more]) as (rig, _):
        table = rig.tables[0].model_copy(update={"keep_out": rig.tables[0].keep_out[:-1]})
        own = rig.model_copy(update={"tables": (table,)})
        assert run_campaign(campaign(keep_out=[{"area_mm": more}]), own, tmp_path / "out").state == "complete"


def test_a_flight_through_a_zone_is_refused():
    with watched() as (rig, _), open_tables(rig) as fleet:
        fleet.home()
        fleet.move({0: (0, 100)})
        with pytest.raises(InputError, match="keep-out"):
            fleet.launch(0, (200, 100), 50)
        with pytest.raises(InputError, match="keep-out"):
            fleet.move({0: (100, 100)})


def test_a_damaged_move_is_routed_again_from_where_it_ended():
    with watched([((60, 90), (80, 110))], {"homing": "manual"}) as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        fleet.move({0: (0, 150)})
        lab.tables[0].command_damage.append(lambda sent: "G53G1X0Y100\nG4P0\n" if "X1" in sent else None)
        fleet.move({0: (150, 100)})
        assert fleet.readback_mm[0] == pytest.approx((150, 100), abs=0.02)


def test_a_table_that_lost_its_position_behind_a_zone_waits_for_a_person():
    with watched() as (rig, lab):
        with open_tables(rig) as fleet:
            fleet.home()
            fleet.move({0: (150, 150)})
            lab.inject(Fault(kind="reboot", table="t1"))
            with pytest.raises(TablesFailedError):
                fleet.check_still()
        with pytest.raises(InputError, match="could cross a keep-out zone"), open_tables(rig) as fleet:
            fleet.home()
        assert lab.carriages_mm()[0] == pytest.approx((150, 150), abs=0.1)


def test_a_table_that_lost_its_position_clear_of_the_zones_homes_alone():
    with watched() as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        fleet.move({0: (10, 150)})
        lab.inject(Fault(kind="reboot", table="t1"))
        with pytest.raises(TablesFailedError):
            fleet.check_still()
        fleet.connect(0)
        fleet.home()
        assert fleet.homed == {0}


@pytest.mark.parametrize("way_home_clear", [False, True])
def test_an_unknown_place_needs_a_person_unless_the_way_home_is_clear(way_home_clear):
    with watched(table={"way_home_clear": way_home_clear}) as (rig, _):
        Interlock(rig).note("t1", Whereabouts())
        with open_tables(rig) as fleet:
            assert (fleet.needs_person(0) is None) == way_home_clear


def test_jog_takes_a_table_that_was_left_behind_a_zone_home_round_it():
    with watched() as (rig, lab):
        with open_tables(rig) as fleet:
            fleet.home()
            fleet.move({0: (116, 100)})
        assert "keep-out zone" in press(rig, "3", "left", "0")[3]
        with open_tables(rig) as fleet:
            fleet.home()
        assert lab.tables[0].board.carriage.homings == 2


@pytest.mark.parametrize(
    ("zone", "words"),
    [(((-5, -5), (9, 9)), "where homing ends"), (((-900, 1200), (-800, 1300)), "not the room's")],
)
def test_a_zone_that_cannot_be_meant_is_refused(zone, words):
    with pytest.raises(ValueError, match=words):
        small_rig(1, 1, table={"keep_out": [{"area_mm": zone}]})


place = st.tuples(st.integers(1, 90), st.integers(1, 90))
zone = st.builds(lambda low, size: (low, (low[0] + size[0] // 3, low[1] + size[1] // 3)), place, place)


@given(st.lists(zone, min_size=1, max_size=4), place)
def test_homing_that_is_called_clear_is_so_in_any_order_of_axes(zones, at_mm):
    area = FreeArea((125, 125), zones)
    assume(not area.blocks_homing(at_mm))
    x_mm, y_mm = at_mm
    for bend_mm in [(0, y_mm), (x_mm, 0), np.subtract(at_mm, min(at_mm))]:
        assert area.allows(np.linspace([at_mm, bend_mm], [bend_mm, (0, 0)], 200)).all()


@given(st.lists(zone, min_size=1, max_size=4), place)
def test_the_nearest_free_place_can_be_reached(zones, at_mm):
    area = FreeArea((125, 125), zones)
    assert area.reaches(area.nearest(at_mm, 3))
