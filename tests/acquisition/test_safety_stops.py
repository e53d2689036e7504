"""What waits for a person, and what recovers alone."""

import hashlib
import os

import pytest
from campaigns import small_campaign, write_settings
from memory_lab import memory_lab, small_rig
from table_helpers import home, memory_bench, read_back, visit
from typer.testing import CliRunner

from csirig.acquisition.bringup.doctor.emergency_stop import examine_emergency_stop
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.devices import shared_state
from csirig.acquisition.devices.interlock import Interlock, Whereabouts
from csirig.acquisition.devices.open_rig import RigBusyError, claim_rig, open_tables
from csirig.acquisition.devices.shared_state import shared_folder
from csirig.acquisition.rig_file import RigFile
from csirig.cli.bringup import app
from csirig.common import clock
from csirig.common.errors import InputError, SafetyStopError
from csirig.common.home import state_folder
from csirig.rig.grbl.port import UsbPort
from csirig.rig.table import PositionLostError
from csirig.rig.twin.faults import Fault

MANUAL = {"homing": "manual"}


def campaign():
    return small_campaign(grid={"area_mm": [[0, 0], [20, 10]], "step_mm": 5}, motion={"settle_s": 0.1})


def note_homings_at(lab, fault):
    """Gives a list that holds each table's count of homings, from when the fault begins."""
    noted, begin = [], lab._lab.tables.inject

    def inject(*arguments, **parameters):
        noted[:] = [table.board.carriage.homings for table in lab.tables]
        begin(*arguments, **parameters)

    lab._lab.tables.inject = inject
    lab.inject(fault)
    return noted


@pytest.mark.parametrize("duration_s", [1.5, 4, 6.5, 20, 1000])
def test_a_stop_on_the_reset_pin_latches_however_long_it_is_held(tmp_path, duration_s):
    with memory_lab(small_rig(2, 16)) as (rig, lab):
        before = note_homings_at(
            lab, Fault(kind="reset_pin", table="t1", duration_s=duration_s, at_capture=40)
        )
        with pytest.raises(SafetyStopError, match="holds its chip in reset"):
            run_campaign(campaign(), rig, tmp_path / "out")
        clock.sleep(duration_s)
        with pytest.raises(SafetyStopError, match="is stopped"):
            run_campaign(campaign(), rig, tmp_path / "out")
        assert [table.board.carriage.homings for table in lab.tables] == before


def test_a_press_while_nothing_was_asked_is_not_taken_for_a_brown_out():
    with memory_bench() as rig, pytest.raises(SafetyStopError, match="of silence"):
        rig.inject("reset_pin", duration_s=3)
        clock.sleep(60)
        read_back(rig.table)


def test_a_press_during_homing_is_a_safety_stop():
    with memory_bench(homed=False, start_mm=(300, 300)) as rig, pytest.raises(SafetyStopError):
        rig.lab.tables[0].later(5, lambda: rig.board.hold_reset_pin(True))
        rig.lab.tables[0].later(8, lambda: rig.board.hold_reset_pin(False))
        home(rig.table)


@pytest.mark.parametrize("options", [{"rig_keys": MANUAL}, {"homing_sets_origin": True}])
def test_a_short_press_of_the_soft_reset_at_machine_zero_is_a_safety_stop(options):
    with memory_bench(**options) as rig, pytest.raises(SafetyStopError, match="button was pressed"):
        rig.inject("estop", duration_s=0)
        clock.sleep(0.1)
        visit(rig.table, (20, 20))


def test_a_reboot_at_machine_zero_shows_by_the_boards_lock():
    with memory_bench(homing_sets_origin=True) as rig, pytest.raises(PositionLostError, match="rebooted"):
        rig.inject("reboot")
        read_back(rig.table)


@pytest.mark.parametrize(("kind", "duration_s"), [("reset_pin", 3), ("reset_pin", 1000), ("estop", 3)])
def test_a_press_that_only_the_last_braking_meets_is_latched(kind, duration_s):
    with memory_lab(small_rig(1, 1)) as (rig, lab):
        with open_tables(rig) as fleet:
            fleet.home()
            lab.inject(Fault(kind=kind, table="t1", duration_s=duration_s))
            clock.sleep(10)
        assert Interlock(rig).latched()


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ({"kind": "estop", "duration_s": 3}, "ok", "input was active"),
        ({"kind": "reset_pin", "duration_s": 3}, "ok", "holds its chip in reset"),
        ({"kind": "vanish", "duration_s": 3}, "FAIL", "passing fault"),
        ({"kind": "reset_pin", "duration_s": 0.2}, "FAIL", "rebooted"),
    ],
)
def test_doctor_says_how_a_press_was_understood(fault, verdict, words):
    with memory_lab(small_rig(2, 1)) as (rig, lab):
        first, second = examine_emergency_stop(rig, lambda _: lab.inject(Fault(table="t1", **fault)))
        assert (first.verdict, second.verdict) == (verdict, "FAIL")
        assert words in first.text and "showed no emergency stop" in second.text
        assert not Interlock(rig).latched() and not any(table.board.carriage.homings for table in lab.tables)


@pytest.mark.parametrize(("later_s", "action"), [(5, "capture"), (5, "move"), (0.2, "capture")])
def test_a_table_that_someone_drives_by_its_own_controls_is_a_safety_stop(later_s, action):
    with memory_lab(small_rig(2, 1)) as (rig, lab):
        with pytest.raises(SafetyStopError, match="own controls"), open_tables(rig) as fleet:
            fleet.home()
            fleet.move({0: (10, 10)})
            lab.tables[0].reply_damage.append(lambda _: "")  # a pendant's answer goes to the pendant
            lab.tables[0].take(b"$J=G91X30F3000\n", clock.monotonic())
            clock.sleep(later_s)
            fleet.check_still() if action == "capture" else fleet.move({0: (10, 50), 1: (10, 50)})
        assert Interlock(rig).latched() and lab.carriages_mm()[:, 1] == pytest.approx((10, 0), abs=0.1)


def test_a_press_on_one_table_during_a_pause_lets_no_other_start():
    with memory_lab(small_rig(2, 1)) as (rig, lab):
        with pytest.raises(SafetyStopError), open_tables(rig) as fleet:
            fleet.home()
            lab.inject(Fault(kind="estop", table="t2", duration_s=1))
            clock.sleep(60)
            fleet.move({0: (300, 300)})
        assert lab.carriages_mm() == pytest.approx(0, abs=0.05)


@pytest.fixture
def change_account(monkeypatch, tmp_path):
    return lambda name: monkeypatch.setenv("CSIRIG_HOME", str(tmp_path / name))


def test_a_table_without_switches_is_never_assumed_to_be_at_zero():
    with memory_lab(small_rig(1, 1, table=MANUAL), table={"start_mm": (70, 30)}) as (rig, lab):
        with pytest.raises(InputError, match="--zeroed t1"), open_tables(rig) as fleet:
            fleet.home()
        assert lab.carriages_mm()[0] == pytest.approx((70, 30))


def test_a_colleague_finds_the_carriage_where_it_was_left(change_account):
    with memory_lab(small_rig(1, 1, table=MANUAL)) as (rig, lab):
        with pytest.raises(KeyboardInterrupt), open_tables(rig) as fleet:
            fleet.home()
            fleet.start_move({0: (300, 200)})
            clock.sleep(1)
            assert Interlock(rig).whereabouts("t1").at_mm is None  # in case it is killed now
            raise KeyboardInterrupt
        change_account("colleague")
        with open_tables(rig.model_copy(update={"name": "my copy"})) as fleet:
            fleet.home()
            fleet.move({0: (10, 10)})
        clock.sleep(1)
        assert lab.carriages_mm()[0] == pytest.approx((10, 10), abs=0.06)


def test_a_safety_stop_on_one_table_loses_the_zero_of_all_that_have_no_switches():
    with memory_lab(small_rig(2, 1, table=MANUAL)) as (rig, lab):
        with pytest.raises(SafetyStopError), open_tables(rig) as fleet:
            fleet.home()
            lab.inject(Fault(kind="estop", table="t1", during_move=True))
            fleet.move({0: (100, 0), 1: (100, 0)})
        assert Interlock(rig).whereabouts("t2").at_mm is None


def test_clear_says_what_each_table_still_needs(tmp_path):
    tables = [{"homing": "manual"}, {"keep_out": [{"area_mm": [[50, 50], [60, 60]]}]}, {}]
    common = [{"name": f"t{n}", "user": n, "origin_mm": (0, 0, 0), "port": f"COM{n}"} for n in range(3)]
    rig = RigFile(name="lab", station={"carrier_hz": 2.61e9}, tables=list(map(dict.__or__, common, tables)))
    Interlock(rig).mark_zeroed("t1")
    Interlock(rig).latch("a door opened")
    path = write_settings(tmp_path / "rig.toml", rig)
    cleared, manual, zoned = CliRunner().invoke(app, ["clear", "--rig", str(path)]).output.splitlines()
    assert "a door opened" in cleared and "--zeroed t0" in manual and "--zeroed t1" in zoned


def rig_on(port, name="lab"):
    table = {"name": "t1", "user": 0, "origin_mm": (0, 0, 0), "port": str(port)}
    return RigFile(name=name, station={"carrier_hz": 2.61e9}, tables=[table])


def test_latches_and_locks_hold_for_every_account(change_account):
    Interlock(rig_on("COM3")).latch("a door opened")
    with claim_rig(rig_on("COM3")):
        change_account("colleague")
        with pytest.raises(RigBusyError), claim_rig(rig_on("COM3", "my copy")):
            pass
    assert not Interlock(rig_on("COM4", "another rig")).latched()
    assert Interlock(rig_on("COM3", "my copy")).clear() == "a door opened"


def test_a_latch_outlives_the_shared_folder_but_not_a_colleagues_release(change_account):
    rig = rig_on("COM3")
    change_account("mine")
    Interlock(rig).latch("a door opened")
    change_account("colleague")
    Interlock(rig).clear()
    change_account("mine")
    assert not Interlock(rig).latched()
    Interlock(rig).latch("the button was pressed")
    for file in shared_folder().iterdir():
        file.unlink()
    assert Interlock(rig).latched() == "the button was pressed"


def test_a_damaged_record_waits_for_a_person():
    interlock = Interlock(rig_on("COM3"))
    interlock.mark_zeroed("t1")
    for file in shared_folder().glob("*.json"):
        file.write_text("{")
    assert "damaged" in interlock.latched() and interlock.whereabouts("t1").at_mm is None
    interlock.clear()
    assert not interlock.latched()


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links and modes")
def test_a_record_follows_its_table_under_every_name_of_its_port(tmp_path, monkeypatch):
    monkeypatch.setenv("CSIRIG_SHARED", str(tmp_path / "shared"))
    first, second, link = tmp_path / "tty0", tmp_path / "tty1", tmp_path / "by-id" / "a"
    link.parent.mkdir()
    monkeypatch.setattr("csirig.rig.grbl.port.SERIAL_LINKS", tmp_path)
    monkeypatch.setattr(
        shared_state, "usb_ports", lambda: [UsbPort(str(link.resolve()), 1, 2, "a", "1-1", "")]
    )
    first.touch()
    second.touch()
    link.symlink_to(first)
    mask = os.umask(0o077)
    try:
        Interlock(rig_on(link)).mark_zeroed("t1")
    finally:
        os.umask(mask)
    assert all(path.stat().st_mode & 0o004 for path in shared_folder().iterdir())
    assert shared_folder().stat().st_mode & 0o777 == 0o777
    Interlock(rig_on(first)).note("t1", Whereabouts(at_mm=(5, 6)))
    assert Interlock(rig_on(link)).whereabouts("t1").at_mm == (5, 6)
    link.unlink()
    link.symlink_to(second)  # the computer has restarted
    assert Interlock(rig_on(link)).whereabouts("t1").at_mm == (5, 6)
    assert Interlock(rig_on(first)).whereabouts("t1").at_mm is None


def test_a_latch_of_the_first_release_holds():
    name = hashlib.sha256(b"lab").hexdigest()[:16]
    (state_folder("interlocks") / f"{name}.json").write_text(
        '{"latched": "a door", "left_at_mm": {"t1": null}}'
    )
    assert Interlock(rig_on("COM3")).clear() == "a door" and not Interlock(rig_on("COM3")).latched()
