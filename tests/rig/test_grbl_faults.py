"""The driver on failing boards: whatever happens, a position that it accepts is the carriage's."""

import random
import time
from types import SimpleNamespace

import pytest
from table_helpers import bench, home, memory_bench, read_back, visit

from csirig.common.errors import InputError, SafetyStopError
from csirig.rig.grbl import dialogue, port, table
from csirig.rig.grbl.machine import Machine
from csirig.rig.table import LimitAlarmError, PositionLostError, TableError

LINK_FAULTS = [
    "lost_reply",
    "garbled_reply",
    "wrong_number",
    "spliced_reply",
    "junk",
    "false_idle",
    "dropped_digit",
    "lost_command",
]
WORK_FRAME = {"reports": "work", "work_offset_mm": (3, 4), "inches": True}


def visit_patiently(driver, target_mm):
    for _ in range(3):
        try:
            return visit(driver, target_mm)
        except PositionLostError:
            raise
        except TableError:
            continue
    return visit(driver, target_mm)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        *((kind, {}) for kind in LINK_FAULTS),
        ("wrong_number", {"times": 3}),
        ("split_replies", {"duration_s": 0.2}),
        ("frozen_position", {"duration_s": 0.001}),
        ("mute", {"duration_s": 0.3}),
        ("hold", {"duration_s": 0.3}),
        ("hold", {"duration_s": 0.3, "during_move": True}),
        ("blocked_writes", {"duration_s": 0.1}),
    ],
)
def test_a_bad_exchange_costs_no_homing(kind, parameters):
    with (bench if kind == "blocked_writes" else memory_bench)(backlash_mm=0) as rig:
        visit(rig.table, (20, 20))
        rig.inject(kind, **parameters)
        for target_mm in [(25, 20), (30, 20)]:
            assert visit_patiently(rig.table, target_mm) == pytest.approx(target_mm, abs=0.01)
            assert rig.truth_mm() == pytest.approx(target_mm, abs=0.03)


@pytest.mark.parametrize("during_move", [False, True])
@pytest.mark.parametrize("options", [{}, {"homing": "manual"}, {"dialect": "fluidnc", **WORK_FRAME}])
@pytest.mark.parametrize("kind", ["reboot", "silent_reboot", "vanish", "alarm"])
def test_a_lost_position_is_never_read_back(kind, options, during_move):
    with bench(**options) as rig:
        visit(rig.table, (20, 20))
        rig.inject(kind, during_move=during_move, **{"duration_s": 0.02} if kind == "vanish" else {})
        with pytest.raises(LimitAlarmError if kind == "alarm" else PositionLostError):
            visit(rig.table, (40, 20)) if during_move else read_back(rig.table)
        with pytest.raises(PositionLostError):
            rig.table.start_move((5, 5))
        assert rig.table.stop() is None
        if "homing" not in options:
            home(rig.table)
            assert visit(rig.table, (5, 5)) == pytest.approx(rig.truth_mm(), abs=0.03)


def test_a_board_that_restarted_unseen_does_not_move():
    with bench(homing="manual") as rig:
        visit(rig.table, (1200, 20))
        rig.inject("silent_reboot")
        with pytest.raises(PositionLostError, match="rebooted"):
            visit(rig.table, (1205, 20))
        assert rig.truth_mm() == pytest.approx((1200, 20), abs=0.02)


@pytest.mark.parametrize("during_move", [False, True])
@pytest.mark.parametrize("dialect", ["grbl", "grblhal"])
@pytest.mark.parametrize(("kind", "duration_s"), [("door", 60), ("door", 0), ("estop", 60), ("estop", 0)])
def test_a_safety_input_stops_the_table(kind, duration_s, dialect, during_move):
    with bench(dialect=dialect) as rig:
        visit(rig.table, (20, 20))
        rig.inject(kind, duration_s=duration_s, during_move=during_move)
        with pytest.raises(SafetyStopError):
            visit(rig.table, (400, 20))
        rig.table.stop()
        assert rig.truth_mm()[0] < 300 and not rig.board.steppers.queue
        if duration_s:
            with pytest.raises(SafetyStopError):
                rig.table.connect()


@pytest.mark.parametrize("code", [8, 9, 1])
def test_a_failed_homing_is_a_safety_stop_despite_its_ok(code):
    with bench(homed=False) as rig:
        rig.inject("failed_homing", code=code)
        with pytest.raises(SafetyStopError, match=f"ALARM:{code}"):
            home(rig.table)


def test_a_homing_that_does_not_end_is_cut_off(monkeypatch):
    monkeypatch.setattr(Machine, "longest_homing_s", 0)
    with (
        memory_bench(homed=False, start_mm=(400, 400)) as rig,
        pytest.raises(SafetyStopError, match="did not end"),
    ):
        home(rig.table)


@pytest.mark.parametrize("dialect", ["grbl", "fluidnc"])
@pytest.mark.parametrize("arrives", ["\n", "$\n", "$X\n"])
def test_an_ok_for_a_damaged_homing_command_sets_no_origin(arrives, dialect):
    with memory_bench(homed=False, dialect=dialect, start_mm=(30, 30)) as rig:
        rig.lab.tables[0].command_damage.append(lambda sent: arrives if "$H" in sent else None)
        home(rig.table)
        assert rig.truth_mm() == pytest.approx((0, 0), abs=0.02)


def test_modes_that_arrived_damaged_are_set_again():
    with bench(homed=False, homing="manual") as rig:
        rig.twin.tables[0].command_damage.append(lambda sent: "G20G90G94\n" if "G21" in sent else None)
        home(rig.table)
        assert visit(rig.table, (5, 5)) == pytest.approx(rig.truth_mm(), abs=0.02)


def test_a_lost_homing_command_is_not_waited_for():
    with memory_bench(homed=False) as rig, pytest.raises(PositionLostError, match="was lost"):
        rig.lab.tables[0].command_damage.append(lambda sent: "" if "$H" in sent else None)
        home(rig.table)


def test_a_hold_that_nobody_releases_is_a_safety_stop(monkeypatch):
    monkeypatch.setattr(table, "HOLD_PATIENCE_S", 0)
    with bench() as rig:
        rig.inject("hold", duration_s=600)
        with pytest.raises(SafetyStopError, match="feed hold"):
            read_back(rig.table)


@pytest.mark.parametrize("homing", ["switches", "manual"])
def test_lost_settings_are_refused(homing):
    with bench(homing=homing) as rig:
        rig.inject("settings_lost")
        with pytest.raises(PositionLostError):
            read_back(rig.table)
        for _ in range(2):
            with pytest.raises(InputError, match=r"error:7|\$100 was 57.143"):
                rig.table.connect()


def test_a_move_damaged_into_a_run_for_the_frame_is_braked():
    with memory_bench(rig_keys={"homing": "manual"}) as rig:
        rig.lab.tables[0].command_damage.append(
            lambda sent: sent.replace(".", "", 1) if "X5" in sent else None
        )
        with pytest.raises(TableError, match="astray"):
            visit(rig.table, (5, 0))
        assert rig.board.steppers.stroke is None


@pytest.mark.parametrize("kind", ["mute", "blocked_writes", "dead"])
def test_a_dead_link_fails_in_bounded_time(kind, monkeypatch):
    with bench() as rig:
        monkeypatch.setattr(dialogue, "TRIES", 1)
        monkeypatch.setattr(port, "WRITE_TIMEOUT_S", 0.05)
        rig.inject(kind, **{} if kind == "dead" else {"duration_s": 600})
        with pytest.raises(PositionLostError):
            visit_patiently(rig.table, (5, 5))
        rig.table.start_stopping()
        assert rig.table.stop() is None


def test_a_host_that_stalls_past_its_deadlines_sees_no_fault(monkeypatch):
    with bench() as rig:
        real = time.monotonic
        jumps = iter(range(0, 10**9, 100))
        rig.table.start_move((5, 5))
        while rig.truth_mm()[0] < 4:
            time.sleep(0.01)
        monkeypatch.setattr(
            dialogue, "clock", SimpleNamespace(monotonic=lambda: real() + next(jumps), monotonic_ns=int)
        )
        rig.table.wait_for_stop()


@pytest.mark.parametrize("options", [{}, {"dialect": "grblhal", **WORK_FRAME}])
def test_mixed_damage_at_any_moment_gives_no_wrong_position(options):
    chance = random.Random(1)
    with memory_bench(homed=False, backlash_mm=0, travel_mm=(1250, 1250), **options) as rig:
        accepted, homed = 0, False
        for _ in range(12):
            rig.inject(chance.choice([*LINK_FAULTS, "reboot", "wrong_number"]))
            target_mm = (chance.uniform(0, 1250), chance.uniform(0, 1250))
            try:
                homed = homed or home(rig.table)
                assert visit_patiently(rig.table, target_mm) == pytest.approx(rig.truth_mm(), abs=0.03)
                accepted += 1
            except PositionLostError:
                homed = False
        assert accepted >= 6
