"""The driver on sound boards of every kind."""

import os
import socket
import threading
import time
from types import SimpleNamespace

import pytest
import serial
import serial.rfc2217
from table_helpers import QUICK_HOMING, bench, home, read_back, visit

from csirig.common.errors import InputError
from csirig.rig.drivers import open_table
from csirig.rig.grbl import greeting
from csirig.rig.grbl import port as port_module
from csirig.rig.grbl.port import Port, UsbPort
from csirig.rig.table import MeasuresSlip, PositionLostError, ReportsMotion, TableLink
from csirig.rig.twin.boards.server import TwinTables
from csirig.rig.twin.boards.spec import TwinTableSpec

ODD = {"inches": True, "reports": "work", "work_offset_mm": (-100, 37.5), "switches": "positive"}


@pytest.fixture
def no_banner(monkeypatch):
    """For a board that opening its port does not reboot."""
    monkeypatch.setattr(greeting, "BANNER_WAIT_S", 0)


@pytest.mark.parametrize("dialect", ["grbl", "grblhal", "fluidnc"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        ODD,
        {"startup_line": "G20 G91", "settings": {20: 1, 21: 1, 1: 25, 10: 50, 130: 1261, 131: 1261}},
        {"startup_line": "G92 X5 Y5", "reports": "work", "reboots_on_connect": False},
        {"homing": "manual", "link": "socket", "steps_per_mm": 400},
        {"homing": "manual", "settings": {22: 1}},
    ],
)
def test_read_back_is_where_the_carriage_is(dialect, options, request):
    if "reboots_on_connect" in options:
        request.getfixturevalue("no_banner")
    with bench(dialect=dialect, backlash_mm=0, **options) as rig:
        for target_mm in [(5, 0), (1250, 1250), (0.00001, 617.3), (0, 0)]:
            assert visit(rig.table, target_mm) == pytest.approx(rig.truth_mm(), abs=0.015)
            assert read_back(rig.table) == pytest.approx(target_mm, abs=0.012)
        assert rig.board.firmware.writes == 0


def test_facts_come_from_the_board():
    with bench(homed=False, dialect="grblhal", speed_mm_s=50, acceleration_mm_s2=200, steps_per_mm=80) as rig:
        rig.board.firmware.settings[75] = 12345678  # the Wi-Fi password
        facts = rig.table.connect()
    assert (facts.speed_mm_s, facts.acceleration_mm_s2, facts.resolution_mm) == (50, 200, 1 / 80)
    assert facts.settings["firmware"] == "grblHAL" and facts.settings["$1"] == "255"
    assert "$75" not in facts.settings


def test_a_manual_table_takes_the_position_that_it_is_given():
    with bench(homed=False, homing="manual", start_mm=(100, 50)) as rig:
        rig.table.connect()
        rig.table.start_homing((100, 50))
        rig.table.wait_for_stop()
        assert read_back(rig.table) == pytest.approx((100, 50))
        assert visit(rig.table, (0, 70)) == pytest.approx(rig.truth_mm(), abs=0.05)


@pytest.mark.parametrize("target_mm", [(-0.1, 0), (0, 1250.1), (float("nan"), 0)])
def test_a_target_past_the_travel_moves_nothing(target_mm):
    with bench() as rig:
        with pytest.raises(InputError, match="travel_mm"):
            rig.table.start_move(target_mm)
        assert rig.truth_mm() == pytest.approx((0, 0), abs=0.02)


def test_nothing_moves_before_homing():
    with bench(homed=False, homing="manual") as rig:
        rig.table.connect()
        with pytest.raises(PositionLostError, match="home it first"):
            rig.table.start_move((5, 5))


@pytest.mark.parametrize(
    ("options", "rig_keys", "words"),
    [
        ({"settings": {22: 0}}, {}, r"\$22=1"),
        ({"settings": {130: 800}}, {}, r"travel_mm.*\$130=1255"),
        ({"settings": {20: 1, 131: 1252}}, {}, r"\$131"),
        ({"settings": {20: 1}}, {"homing": "manual"}, r"\$20=0"),
        ({}, {"steps_per_mm": 80}, r"steps_per_mm = 80.*57.143"),
        ({"startup_line": "G0 X0"}, {}, "startup line"),
        ({"homing": "manual", "settings": {100: 250, 110: 500, 120: 10, 130: 200}}, {}, "factory"),
        ({}, {"port": "no-such-port"}, "no-such-port.*csirig init"),
        ({}, {"port": "telepathy://x"}, "telepathy"),
    ],
)
def test_a_board_that_contradicts_the_rig_file_is_refused(options, rig_keys, words):
    with bench(homed=False, rig_keys=rig_keys, **options) as rig, pytest.raises(InputError, match=words):
        rig.table.connect()


@pytest.mark.parametrize("left", [b"G1X600F600\n", b"G1X600F600\n!", b"G0X9", b"$HX\n", b"$H\n", b"G20G91\n"])
def test_it_recovers_from_what_a_killed_process_left(left, no_banner):
    with bench(homed=False, realtime=True, reboots_on_connect=False, settings=QUICK_HOMING) as rig:
        with serial.serial_for_url(rig.twin.ports[0], timeout=10) as port:
            port.write(b"$X\n" + left)
            assert b"ok" in port.read_until(b"ok")
        rig.table.connect()
        at_rest_mm = rig.board.steppers.position_mm(rig.board.now_s)
        assert rig.board.state in ("Idle", "Alarm") and not rig.board.steppers.queue
        assert at_rest_mm[0] < 500 and (left != b"G0X9" or at_rest_mm[0] == 0)


def test_a_move_can_be_followed_and_stopped(no_banner):
    with bench(realtime=True, homing="manual", reboots_on_connect=False, usb_jitter_s=0.016) as rig:
        assert isinstance(rig.table, ReportsMotion)
        rig.table.start_move((1200, 600), 20)
        reports = []
        while len(reports) < 8:
            reports += filter(None, [rig.table.poll_motion(0.001)])
        rig.table.start_stopping()
        stopped_mm = rig.table.stop()
        for report in reports:
            earliest, latest = (
                rig.board.carriage.steady_mm(time_ns / 1e9)[0]
                for time_ns in (report.asked_ns, report.received_ns - report.wire_ns)
            )
            assert earliest - 0.02 <= report.position_mm[0] <= latest + 0.02
        assert reports[-1].moving and 0 < stopped_mm[0] < 1200
        assert stopped_mm == pytest.approx(rig.board.carriage.steady_mm(time.monotonic()), abs=0.02)
        assert visit(rig.table, (1, 1)) == pytest.approx((1, 1), abs=0.01)


def test_homing_can_be_stopped(no_banner):
    with bench(realtime=True, homed=False, reboots_on_connect=False, start_mm=(1000, 1000)) as rig:
        rig.table.connect()
        rig.table.start_homing()
        while rig.board.state != "Home":
            time.sleep(0.01)
        rig.table.start_stopping()
        assert rig.table.stop() is None
        rig.table.connect()
        assert rig.board.steppers.stroke is None and rig.truth_mm()[0] > 100


def test_the_homing_deadline_covers_the_whole_travel():
    with bench(start_mm=(1250, 1250)) as rig:
        assert 75 < rig.twin.skipped_s < rig.table.machine.longest_homing_s < 400


@pytest.mark.parametrize("slip_mm", [(0, 0), (0.5, -0.3), (-5.7, 3)])
@pytest.mark.parametrize("options", [{}, ODD])
def test_the_switches_measure_a_slip(slip_mm, options):
    with bench(backlash_mm=0, **options) as rig:
        assert isinstance(rig.table, MeasuresSlip)
        visit(rig.table, (20, 20))
        rig.inject("slip", x_mm=slip_mm[0], y_mm=slip_mm[1])
        assert rig.table.measure_slip_mm() == pytest.approx(slip_mm, abs=0.05)
        assert read_back(rig.table) == pytest.approx((0, 0), abs=0.01)


@pytest.mark.parametrize("options", [{"settings": {20: 1}}, {"settings": {21: 1}}, {"homing": "manual"}])
def test_no_creeping_where_the_board_forbids_it(options):
    with bench(**options) as rig:
        at_mm = visit(rig.table, (20, 20))
        assert rig.table.measure_slip_mm() is None and read_back(rig.table) == at_mm


@pytest.mark.skipif(os.name == "nt", reason="needs ptys")
@pytest.mark.parametrize("serial_numbers", [("A", "B"), (None, None), ("same", "same")])
def test_a_renamed_port_is_found_and_its_old_name_left_alone(monkeypatch, serial_numbers):
    def plug(*devices):
        listed = zip(devices, serial_numbers, ("1-1", "1-2"), strict=False)
        ports = [
            UsbPort(device, 0x1A86, 0x7523, number, place, "") for device, number, place in listed if device
        ]
        monkeypatch.setattr(port_module, "usb_ports", lambda: ports)

    monkeypatch.setattr(port_module, "RETURN_WAIT_S", 0)
    with TwinTables([TwinTableSpec(start_mm=(9, 9))] * 2, realtime=False) as twin:
        plug(*twin.ports)
        table = open_table(TableLink(name="t1", port=twin.ports[0]))
        table.connect()
        before_s = twin.tables[0].skipped_s
        plug(None, twin.ports[0])
        with pytest.raises(PositionLostError, match="no longer plugged in"):
            table.connect()
        plug(*reversed(twin.ports))
        home(table)
        table.close()
        assert twin.tables[0].skipped_s == before_s  # opening it would have rebooted it
        assert twin.carriages_mm(0).round(1).tolist() == [[9, 9], [0, 0]]


@pytest.mark.skipif(os.name == "nt", reason="needs ptys")
def test_a_port_in_use_is_refused():
    with bench() as rig, pytest.raises(InputError, match="close the program"):
        Port(TableLink(name="again", port=rig.twin.ports[0])).open()


def test_a_table_behind_an_rfc2217_server(no_banner):
    def relay(listener, port):
        with listener.accept()[0] as host:
            host.settimeout(0.002)
            manager = serial.rfc2217.PortManager(port, SimpleNamespace(write=host.sendall))
            while True:
                try:
                    if not (data := host.recv(4096)):
                        return
                    port.write(b"".join(manager.filter(data)))
                except TimeoutError:
                    host.sendall(b"".join(manager.escape(port.read(4096))))

    with (
        TwinTables([TwinTableSpec(link="socket")], realtime=False) as twin,
        serial.serial_for_url(twin.ports[0], timeout=0) as port,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        server = threading.Thread(target=relay, args=(listener, port), daemon=True)
        server.start()
        table = open_table(TableLink(name="far", port=f"rfc2217://127.0.0.1:{listener.getsockname()[1]}"))
        home(table)
        assert visit(table, (30, 40)) == pytest.approx(twin.carriages_mm(0)[0], abs=0.03)
        table.close()
        server.join(10)
