"""The boards that labs really have: each works, or is refused with its fix."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_lab import memory_lab, small_rig
from table_helpers import home, memory_bench, read_back, visit

from csirig.acquisition.devices.fleet import TablesFailedError
from csirig.acquisition.devices.open_rig import open_tables
from csirig.common import clock
from csirig.common.errors import InputError, SafetyStopError
from csirig.rig.grbl import greeting
from csirig.rig.grbl.machine import Machine
from csirig.rig.table import LimitAlarmError, PositionLostError, TableError, TableLink
from csirig.rig.twin.faults import Fault

MANUAL = {"homing": "manual"}


def test_a_late_banner_on_native_usb_is_no_restart():
    with memory_bench(dialect="grblhal", native_usb=True) as rig:
        assert visit(rig.table, (30, 5)) == pytest.approx(rig.truth_mm(), abs=0.05)
        rig.inject("reboot")  # its boot's banner then comes first, and the port's during the greeting
        clock.sleep(0.28)
        home(rig.table)
        assert visit(rig.table, (10, 5)) == pytest.approx(rig.truth_mm(), abs=0.05)


def test_a_mega_is_left_alone_until_its_bootloader_has_ended(monkeypatch):
    with memory_bench(bootloader="mega") as rig:
        assert visit(rig.table, (30, 5)) == pytest.approx(rig.truth_mm(), abs=0.05)
    monkeypatch.setattr(greeting, "BANNER_WAIT_S", 0)
    with memory_bench(homed=False, bootloader="mega") as rig, pytest.raises(InputError, match="no GRBL"):
        rig.table.connect()


@pytest.mark.parametrize("version", ["3.7.15", "3.9.1", "3.9.4"])
def test_an_old_fluidnc_is_refused(version):
    with (
        memory_bench(homed=False, dialect="fluidnc", fluidnc_version=version) as rig,
        pytest.raises(InputError, match=r"install v3\.9\.5"),
    ):
        rig.table.connect()


@pytest.mark.parametrize("version", ["3.9.5", "3.10.0", "4.0.3"])
def test_a_current_fluidnc_works(version):
    with memory_bench(dialect="fluidnc", fluidnc_version=version) as rig:
        assert visit(rig.table, (300, 5)) == pytest.approx(rig.truth_mm(), abs=0.05)


def test_a_board_that_hides_its_homing_direction_is_refused():
    with memory_bench(homed=False) as rig, pytest.raises(InputError, match=r"\$23"):
        del rig.board.firmware.settings[23]
        rig.table.connect()


@pytest.mark.parametrize("homing_sets_origin", [False, True])
@pytest.mark.parametrize("switches", ["negative", "positive"])
@pytest.mark.parametrize(("dialect", "hard"), [("grbl", 1), ("grblhal", 0), ("grblhal", 1), ("fluidnc", 1)])
def test_the_advised_soft_limits_allow_every_edge(dialect, hard, switches, homing_sets_origin):
    options = {"dialect": dialect, "switches": switches, "homing_sets_origin": homing_sets_origin}
    with memory_bench(
        homed=False, travel_mm=(100, 100), settings={20: 1, 21: hard, 130: 90}, **options
    ) as rig:
        with pytest.raises(InputError, match=r"set \$130=") as refusal:
            rig.table.connect()
        advised_mm = float(str(refusal.value).rpartition("=")[2])
        for length_mm in (advised_mm, advised_mm + 5, advised_mm + 5.01):  # home rounds either way
            rig.board.firmware.settings |= {130: length_mm, 131: length_mm}
            rig.table.close()
            rig.table = type(rig.table)(rig.table._link)
            home(rig.table)
            for target_mm in [(100, 100), (0, 100), (0, 0)]:
                assert visit(rig.table, target_mm) == pytest.approx(target_mm, abs=0.02)


@pytest.mark.parametrize("dialect", ["grbl", "grblhal"])
def test_corexy_moves_at_the_speed_that_was_asked(dialect):
    with memory_bench(dialect=dialect, corexy=True) as rig:
        began_s = clock.monotonic()
        visit(rig.table, (300, 0), 50)
        assert clock.monotonic() - began_s == pytest.approx(300 / 50 + 50 / 500, abs=0.05)
        visit(rig.table, (0, 0))
        assert visit(rig.table, (400, 400)) == pytest.approx(rig.truth_mm(), abs=0.05)  # on one motor


@pytest.mark.parametrize(
    ("dialect", "fix"), [("grbl", "HOMING_CYCLE_0"), ("grblhal", r"\$44=3"), ("fluidnc", "cycle: 0")]
)
def test_a_build_that_homes_z_first_names_its_fix(dialect, fix):
    with memory_bench(homed=False, dialect=dialect, homes_z_first=True) as rig:
        with pytest.raises(SafetyStopError, match=fix):
            home(rig.table)
        assert rig.truth_mm() == (5, 3.5)


@pytest.mark.parametrize(
    ("settings", "rig_keys", "fix"),
    [({22: 5}, MANUAL, r"set \$22=1"), ({10: 1}, {}, r"set \$10=49"), ({44: 2}, {}, r"set \$44=3")],
)
def test_grblhal_settings_that_cannot_work_are_refused(settings, rig_keys, fix):
    with (
        memory_bench(homed=False, dialect="grblhal", settings=settings, rig_keys=rig_keys) as rig,
        pytest.raises(InputError, match=fix),
    ):
        rig.table.connect()


@pytest.mark.parametrize(
    ("dialect", "code", "kind", "words"),
    [
        ("grblhal", 13, SafetyStopError, "probe"),
        ("fluidnc", 13, SafetyStopError, "hard stop"),
        ("grblhal", 17, SafetyStopError, "motor fault"),
        ("fluidnc", 17, PositionLostError, "G-code"),
        ("grbl", 77, SafetyStopError, "manual of Grbl"),
    ],
)
def test_an_alarm_is_read_by_its_own_firmware(dialect, code, kind, words):
    with memory_bench(dialect=dialect) as rig, pytest.raises(kind, match=words):
        rig.inject("alarm", code=code)
        read_back(rig.table)


def test_a_failed_move_names_the_target_that_was_sent():
    with memory_bench(rig_keys=MANUAL) as rig, pytest.raises(TableError, match=r"sent to \(5, 0\), it reads"):
        rig.lab.tables[0].command_damage.append(
            lambda sent: sent.replace(".", "", 1) if "X5" in sent else None
        )
        visit(rig.table, (5, 0))


@given(st.integers(0, 999), st.sampled_from([{}, {"FIRMWARE": "grblHAL"}]))
def test_only_settings_of_motion_are_kept(number, firmware):
    needed = dict.fromkeys(("$100", "$101", "$110", "$111", "$120", "$121"), "80")
    secrets = {f"${secret}": "secret" for secret in (*range(50, 100), *range(300, 481))}
    kept = Machine({f"${number}": "1"} | needed | secrets | firmware, TableLink(name="t1")).facts().settings
    assert "secret" not in kept.values() and needed.keys() <= kept.keys()


@pytest.mark.parametrize("target_mm", [(100, 0), (390, 0)])
def test_a_switch_that_closes_away_from_the_edge_stops_the_table(target_mm):
    with memory_bench() as rig:
        visit(rig.table, (100, 0))
        rig.inject("stuck_switch")
        with pytest.raises(SafetyStopError, match="X limit switch is closed"):
            visit(rig.table, target_mm)
        clock.sleep(10)
        assert rig.truth_mm()[0] < 140


def test_a_table_that_has_slipped_onto_its_switch_must_home():
    with memory_bench() as rig:
        visit(rig.table, (100, 100))
        rig.inject("slip", x_mm=0, y_mm=-26)
        with pytest.raises(LimitAlarmError, match="Y limit switch is closed 20 mm"):
            visit(rig.table, (20, 20))


def test_an_input_with_no_switch_on_it_is_ignored():
    with memory_bench(homed=False, rig_keys=MANUAL) as rig:
        rig.inject("stuck_switch")
        home(rig.table)
        assert visit(rig.table, (100, 0)) == pytest.approx((100, 0), abs=0.02)


@pytest.mark.parametrize("slip_mm", [(-30, 0), (0, -12), (8, 0), (0, 200)])
def test_a_far_slip_is_a_reading_and_does_not_reach_the_frame(slip_mm):
    with memory_bench(backlash_mm=0) as rig:
        visit(rig.table, (50, 50))
        rig.inject("slip", x_mm=slip_mm[0], y_mm=slip_mm[1])
        assert rig.table.measure_slip_mm() == (math.inf, math.inf)
        assert read_back(rig.table) == pytest.approx((50, 50), abs=0.02)
        assert rig.truth_mm() == pytest.approx((50 + slip_mm[0], 50 + slip_mm[1]), abs=0.05)  # no step lost


@pytest.mark.parametrize(("backlash_mm", "hysteresis_mm"), [(0, 0), (0.6, 0), (0.2, 0.5)])
def test_the_switches_bound_the_backlash(backlash_mm, hysteresis_mm):
    truth = {"backlash_mm": backlash_mm, "switch_hysteresis_mm": hysteresis_mm}
    with memory_lab(small_rig(1, 1), table=truth) as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        for play_mm in fleet.measure_plays_mm([0])[0]:
            assert -0.02 <= play_mm - backlash_mm - hysteresis_mm <= 0.12
        clock.sleep(1)
        assert lab.carriages_mm()[0] == pytest.approx((0, 0), abs=0.03)


def test_all_tables_creep_to_their_switches_at_once_and_one_may_fail():
    with memory_lab(small_rig(4, 1)) as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        lab.inject(Fault(kind="slip", table="t3", x_mm=1, y_mm=-0.5))
        times_s = [clock.monotonic()]
        for tables in ([2], [0, 1, 2, 3]):  # the one that slipped takes longest
            slips_mm = fleet.measure_slips_mm(tables)
            times_s.append(clock.monotonic())
        assert times_s[2] - times_s[1] < 2 * (times_s[1] - times_s[0])  # in simulated time
        assert slips_mm[2] == pytest.approx((1, -0.5), abs=0.06) and math.hypot(*slips_mm[3]) < 0.08
        lab.tables[1].later(0.5, lab.tables[1].board.reboot)
        with pytest.raises(TablesFailedError, match="t2"):
            fleet.measure_slips_mm([0, 1, 2, 3])
        assert fleet.homed == {0, 2, 3}
        fleet.check_still()


def test_tables_that_stand_at_home_are_homed_once_and_together():
    with memory_lab(small_rig(4, 1)) as (rig, lab), open_tables(rig) as fleet:
        fleet.home()
        before = [table.board.carriage.homings for table in lab.tables]
        fleet.home()
        assert [table.board.carriage.homings - 1 for table in lab.tables] == before
