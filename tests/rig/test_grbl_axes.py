"""The driver on rails, gantries and turntables."""

import math
import re
from contextlib import closing

import numpy as np
import pytest
from pydantic import ValidationError
from table_helpers import QUICK_HOMING, home, memory_bench, visit

from csirig.common import clock
from csirig.common.errors import InputError, SafetyStopError
from csirig.rig.drivers import open_table
from csirig.rig.grbl.port import Port
from csirig.rig.grbl.replies import Noise, parse_line
from csirig.rig.table import LimitAlarmError, TableLink

RAIL, GANTRY = (400,), (400, 400, 300)
TURNS = {"travel_deg": 350}
STAGES = {
    "rail": ("X", RAIL, {}, "grbl"),
    "gantry": ("XYZ", GANTRY, {}, "grbl"),
    "turntable on x": ("X", (), TURNS | {"turntable_axis": "x"}, "grbl"),
    "rail and turntable on z": ("XZ", RAIL, TURNS | {"turntable_axis": "z"}, "grbl"),
    "turntable": ("A", (), TURNS, "fluidnc"),
    "gantry and turntable": ("XYZA", GANTRY, TURNS, "grblhal"),
}


def stage(name, *, keys=(), settings=(), **options):
    _, travel_mm, own_keys, dialect = STAGES[name]
    options = {"dialect": dialect, "backlash_mm": 0, "backlash_deg": 0} | options
    return memory_bench(
        travel_mm=travel_mm, rig_keys=own_keys | dict(keys), settings=QUICK_HOMING | dict(settings), **options
    )


@pytest.fixture
def sent(monkeypatch):
    lines, write = [], Port.write
    monkeypatch.setattr(
        Port, "write", lambda port, data: (lines.extend(data.decode().split()), write(port, data))
    )
    return lines


@pytest.mark.parametrize("traits", [{}, {"inches": True, "reports": "work", "switches": "positive"}])
@pytest.mark.parametrize("name", STAGES)
def test_each_axis_goes_where_it_is_sent_and_no_other_is_named(name, traits, sent):
    letters = STAGES[name][0]
    offset = {"work_offset_mm": (7, -9, 3, 11)[: len(letters)]} if traits else {}
    with stage(name, **traits, **offset) as rig:
        for target in np.random.default_rng(0).uniform(0, 60, (3, len(letters))).tolist():
            assert visit(rig.table, tuple(target)) == pytest.approx(target, abs=0.02)
            assert rig.truth_mm() == pytest.approx(target, abs=0.04)
        rig.table.start_move((200,) * len(letters))
        clock.sleep(0.3)
        assert rig.table.stop() == pytest.approx(rig.truth_mm(), abs=0.04)
    assert set(re.findall("[XYZABC]", "".join(sent))) == set(letters)


@pytest.mark.parametrize("name", ["rail", "turntable on x", "gantry and turntable"])
def test_a_target_past_any_travel_or_with_other_axes_moves_nothing(name, sent):
    with stage(name) as rig:
        link, count = rig.table.machine.link, len(STAGES[name][0])
        past = [*np.diag(np.add(link.travel, 0.01)), *-0.01 * np.eye(count), [1] * (count + 1)]
        sent.clear()
        for target in past:
            with pytest.raises(InputError, match="is past travel_"):
                rig.table.start_move(tuple(target))
    assert not sent


def test_slips_and_play_are_measured_on_every_axis():
    with stage("gantry and turntable", backlash_mm=(0, 0, 0.4), backlash_deg=0.2) as rig:
        steps = rig.table.creep_to_switches(play=True)
        with pytest.raises(StopIteration) as end:
            while True:
                next(steps)
        assert end.value.value == pytest.approx((0.05, 0.05, 0.4, 0.2), abs=0.06)
    with stage("gantry and turntable") as rig:
        visit(rig.table, (8, 8, 8, 8))
        rig.inject("slip", x_mm=0.5, z_mm=-1, angle_deg=1.5)
        assert rig.table.measure_slip_mm() == pytest.approx((0.5, 0, -1, 1.5), abs=0.06)
        visit(rig.table, (8, 8, 8, 8))
        rig.inject("slip", z_mm=9)
        assert rig.table.measure_slip_mm() == (math.inf,) * 4


def test_a_turntable_that_meets_its_switch_away_from_home_has_slipped():
    with stage("turntable") as rig:
        visit(rig.table, (40,))
        rig.inject("slip", angle_deg=-26)
        with pytest.raises(LimitAlarmError, match="A limit switch is closed 20 deg from home"):
            visit(rig.table, (20,))


def test_a_slow_z_has_its_own_limits_and_the_time_that_it_needs():
    slow = {"z_speed_mm_s": 1, "z_acceleration_mm_s2": 20, "steps_per_mm": (80, 80, 400)}
    with stage("gantry", homed=False, start_mm=(5, 5, 290), **slow) as rig:
        facts = home(rig.table)
        assert facts.limits("z")[:2] == (1, 20) and facts.limits("y") == (5000 / 60, 500, 1 / 80)
        assert visit(rig.table, (1, 1, 30.001)) == pytest.approx((1, 1, 30.001), abs=0.002)


@pytest.mark.parametrize("homing", ["switches", "manual"])
@pytest.mark.parametrize(("end", "sign"), [("top", -1), ("bottom", 1)])
def test_z_counts_down_the_boards_axis_from_the_top_and_up_it_from_the_bottom(end, sign, homing, sent):
    """Only a board that homes can tell the end."""
    keys = {"homing": homing} | ({"z_homes_at": end} if homing == "manual" else {})
    with stage("gantry", keys=keys, z_homes_at=end, homed=False) as rig:
        assert home(rig.table).z_homes_at == end
        visit(rig.table, (0, 0, 0))
        before_mm = rig.truth_mm()[2]
        visit(rig.table, (0, 0, 10))
        assert rig.truth_mm()[2] - before_mm == pytest.approx(10, abs=0.03)
    first, second = (float(line.partition("Z")[2]) for line in sent if line.startswith("G53"))
    assert second - first == pytest.approx(10 * sign)


@pytest.mark.parametrize(
    ("name", "commands"), [("rail", ["$HX"]), ("rail and turntable on z", ["$HZ", "$HX"])]
)
def test_a_stock_build_with_single_axis_commands_homes_only_the_tables_axes(name, commands, sent):
    with stage(name, homing_cycles=("Z", "XY"), single_axis_homing=True) as rig:
        assert rig.truth_mm() == pytest.approx([0] * len(commands), abs=0.03)
    assert [line for line in sent if line.startswith("$H")] == commands


@pytest.mark.parametrize(
    ("name", "options", "kind", "cure"),
    [
        ("rail", {"homing_cycles": ("XY",)}, SafetyStopError, "HOMING_SINGLE_AXIS_COMMANDS to home X alone"),
        ("turntable on x", {"homing_cycles": ("Z", "XY")}, SafetyStopError, 'or set homing = "manual"'),
        ("rail", {"dialect": "grblhal", "homing_cycles": ("XY",)}, InputError, r"also homes Y.*\$44=1 "),
        ("gantry", {"dialect": "grblhal", "homing_cycles": ("XY",)}, InputError, r"leave out Z.*\$44=4 "),
        ("gantry", {"dialect": "grblhal", "homing_cycles": ("XYZ",)}, InputError, "Z before X and Y"),
        ("gantry", {"homing_cycles": ("XY",)}, InputError, "leaves out Z; flash GRBL's stock build"),
        ("gantry", {"homing_cycles": ("XY",), "homing_sets_origin": True}, InputError, "leaves out Z"),
        (
            "gantry",
            {"homing_cycles": ("XY",), "settings": {20: 1}, "z_homes_at": "bottom"},
            InputError,
            "out Z;",
        ),
        ("gantry", {"dialect": "fluidnc", "homing_cycles": ("XY",)}, InputError, "leaves out Z.*its YAML"),
        (
            "gantry",
            {"settings": {102: 250, 112: 500, 122: 10, 132: 200}},
            InputError,
            "factory settings for Z",
        ),
        ("gantry", {"settings": {132: 200}}, InputError, r"set \$132=305"),
        ("gantry", {"startup_line": "G0Z-1"}, InputError, "moves the table at each reset"),
        ("gantry", {"keys": {"steps_per_mm": (80, 80, 400)}, "steps_per_mm": 80}, InputError, r"\$102=80"),
        ("turntable", {"dialect": "grbl", "letters": "X"}, InputError, "no A axis.*set turntable_axis"),
        ("turntable on x", {"keys": {"travel_deg": 360}}, InputError, "wind the cable; lower it to 350"),
        ("turntable", {"settings": {133: 180}}, InputError, "travel_deg has 350"),
    ],
)
def test_a_board_that_does_not_suit_is_refused_with_the_cure(name, options, kind, cure):
    with stage(name, homed=False, **options) as rig, pytest.raises(kind, match=cure):
        home(rig.table)


def test_an_axis_that_stands_where_its_counter_starts_is_not_taken_for_unhomed():
    with stage("gantry", homing_sets_origin=True) as rig:
        assert visit(rig.table, (5, 5, 5)) == pytest.approx(rig.truth_mm(), abs=0.04)


@pytest.mark.parametrize("keys", [{"homing": "manual"}, {"switch_closes_once": True}])
def test_a_turntable_may_go_round_twice_if_homing_cannot_miscount(keys):
    with stage("turntable on x", keys=keys | {"travel_deg": 720}) as rig:
        before = rig.truth_mm()[0]
        visit(rig.table, (700,))
        assert rig.truth_mm()[0] - before == pytest.approx(700, abs=0.04)


@pytest.mark.parametrize("new_process", [False, True])
def test_a_turntable_on_the_back_of_its_switch_works_on_but_is_not_homed_from_there(new_process):
    with stage("turntable on x") as rig:
        for angle in (344, 346, 348):
            assert visit(rig.table, (angle,)) == pytest.approx([angle], abs=0.02)
        if new_process:
            rig.table.close()
        table = open_table(rig.table.machine.link) if new_process else rig.table
        with closing(table), pytest.raises(SafetyStopError, match="wind its cable by a turn"):
            home(table)
        assert rig.truth_mm() == pytest.approx([348], abs=0.04) and not rig.lab.misuses()


def test_a_turntable_that_has_slipped_onto_its_switch_near_home_is_homed():
    with stage("turntable on x") as rig:
        rig.inject("slip", angle_deg=-6)
        home(rig.table)
        assert rig.truth_mm() == pytest.approx([0], abs=0.04)


def test_a_report_that_has_lost_an_axis_is_noise():
    assert parse_line("<Idle|MPos:1.000,2.000,3.000,4.000|FS:0,0>", (0, 3)).position == (1, 4)
    assert isinstance(parse_line("<Idle|MPos:1.000,2.000,4.000|FS:0,0>", (0, 3)), Noise)
    assert isinstance(parse_line("<Idle|WPos:1.000,2.000,3.000|WCO:0.000,0.000>", (0, 1, 2)), Noise)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"travel_mm": (400, 400), "turntable_axis": "Y"} | TURNS, "name a spare axis"),
        ({"travel_mm": GANTRY, "steps_per_mm": (80, 80)}, "one number for each of x, y, z"),
    ],
)
def test_keys_that_do_not_suit_the_axes_are_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        TableLink(name="t1", **keys)
