"""init, doctor and jog."""

import errno
import json
import os
from contextlib import contextmanager

import pytest
import serial
import serial.tools.list_ports
from memory_lab import memory_lab, small_rig
from serial.tools.list_ports_common import ListPortInfo
from twin_data import twin_rig

from csirig.acquisition.bringup import init
from csirig.acquisition.bringup.doctor import checks
from csirig.acquisition.bringup.doctor.checks import examine
from csirig.acquisition.bringup.jog import jog_table
from csirig.acquisition.devices.interlock import Interlock, Whereabouts
from csirig.acquisition.devices.open_rig import claim_rig
from csirig.acquisition.planning.campaign_file import load_campaign
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import running_twin, with_twin
from csirig.common.errors import InputError, SafetyStopError
from csirig.common.home import state_folder
from csirig.rig.twin.boards.server import TwinTables
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.faults import Fault

needs_ptys = pytest.mark.skipif(os.name == "nt", reason="needs ptys and symbolic links")


def usb(device, serial_number, location):
    port = ListPortInfo(str(device), skip_link_detection=True)
    port.vid, port.pid, port.serial_number, port.location = 0x0403, 0x6001, serial_number, location
    port.apply_usb_info()
    port.description = 'A "board"\nname = 1'
    return port


def test_init_names_each_port_by_what_tells_it_apart(tmp_path, monkeypatch):
    ports = [
        usb("COM3", "A&1", "1-1"),
        usb("COM4", "A&10", "1-3"),
        usb("COM5", None, "1-2"),
        usb("COM6", "", "1-2.1"),
    ]
    built_in = ListPortInfo("COM1", skip_link_detection=True)
    monkeypatch.setattr(serial.tools.list_ports, "comports", lambda *_, **__: [built_in, *ports[::-1]])
    init.write_rig_file(tmp_path / "my lab.toml", init.list_ports())
    rig = load_rig(tmp_path / "my lab.toml")
    found = [serial.serial_for_url(table.port, do_not_open=True).port for table in rig.tables]
    assert (rig.name, found) == ("my lab", ["COM3", "COM4", "COM5", "COM6"])


@needs_ptys
def test_init_prefers_the_links_of_linux(tmp_path, monkeypatch):
    ports = [
        usb(tmp_path / f"tty{n}", number, f"1-{n}") for n, number in enumerate(["own", "clone", "clone"])
    ]
    for folder in ("by-id", "by-path"):
        (tmp_path / folder).mkdir()
        for n, port in enumerate(ports):
            (tmp_path / folder / str(n)).symlink_to(port.device)
    monkeypatch.setattr(serial.tools.list_ports, "comports", lambda: ports)
    monkeypatch.setattr("csirig.rig.grbl.port.SERIAL_LINKS", tmp_path)
    assert [port.port for port in init.list_ports()] == [
        str(tmp_path / name) for name in ("by-id/0", "by-path/1", "by-path/2")
    ]


def test_init_overwrites_nothing(csirig, tmp_path):
    assert json.loads(csirig("init", "--json", cwd=tmp_path).stdout)["file"] == "rig.toml"
    assert load_campaign(tmp_path / "campaign.toml").grid.area_mm == ((0, 0), (100, 100))
    (tmp_path / "campaign.toml").write_text("mine")
    assert json.loads(csirig("init", "other.toml", "--json", cwd=tmp_path).stdout)["campaign"] is None
    assert (tmp_path / "campaign.toml").read_text() == "mine"
    (tmp_path / "rig.toml").write_text("mine")
    assert "exists already" in csirig("init", cwd=tmp_path, status=1).stderr
    assert (tmp_path / "rig.toml").read_text() == "mine"


def troubles(rig, out, move):
    found = [finding for finding in examine(rig, out, lambda: move) if finding.verdict != "ok"]
    assert all(finding.cure for finding in found)
    return "\n".join(f"{f.verdict} {f.subject}: {f.text} -> {f.cure}" for f in found if f.subject != "disk")


def test_doctor_passes_a_sound_rig_and_moves_only_with_consent(tmp_path):
    with memory_lab(twin_rig(2, table_keys={"steps_per_mm": 57.143})) as (rig, twin):
        before_mm = twin.carriages_mm()
        assert troubles(rig, tmp_path, False).startswith("warn users: not checked")
        assert (twin.carriages_mm() == before_mm).all()
        assert troubles(rig, tmp_path, True) == ""

        first, second = rig.tables
        swapped = (first.model_copy(update={"user": 1}), second.model_copy(update={"user": 0}))
        assert "t1: it carries user 0, not 1" in troubles(
            rig.model_copy(update={"tables": swapped}), tmp_path, True
        )
        with claim_rig(rig):
            assert "FAIL rig: rig test-twin is busy" in troubles(rig, tmp_path, True)


def test_doctor_finds_every_fault_in_one_go(tmp_path):
    boards = {"t1": {"settings": {22: 0, 130: 800}}, "t2": {"settings": {1: 25, 27: 1, 110: 2000}}}
    with running_twin(with_twin(twin_rig(3), tables=boards)) as (rig, twin):
        twin.inject(Fault(kind="dead_antenna", antenna=17, duration_s=float("inf")))
        twin.inject(Fault(kind="silent_user", table="t2", duration_s=float("inf")))
        twin.inject(Fault(kind="dead", table="t3"))
        Interlock(rig).latch("a door opened")
        text = troubles(rig, tmp_path, True)
    for words in [
        "csirig clear",
        "$22=1",
        "$130=1255",
        "$1=255",
        "$27=5",
        "speed_mm_s = 33.33",
        "steps_per_mm = 57.143",
        "FAIL t3: port",
        "1 of 64 are far below the median: 17",
        "user 1: silent user",
        "users: not checked",
    ]:
        assert words in text


def test_doctor_exits_with_its_verdict(csirig, tmp_path):
    init.write_rig_file(
        tmp_path / "rig.toml", [init.ListedPort("", str(tmp_path / "absent"), "", None, "", "board")]
    )
    text = (tmp_path / "rig.toml").read_text().replace("[station]", '[station]\ndriver = "none"')
    (tmp_path / "rig.toml").write_text(text)
    done = csirig(
        "doctor", "--rig", tmp_path / "rig.toml", "--out", tmp_path / "rig.toml" / "x", "--json", status=1
    )
    failed = [found["subject"] for found in json.loads(done.stdout)["findings"] if found["verdict"] == "FAIL"]
    assert failed == ["t1", "station", "disk"]


def test_doctor_says_that_a_new_group_needs_a_reboot_and_the_queue_a_local_folder(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise serial.SerialException(errno.EACCES, "could not open port")

    with memory_lab(small_rig(1, 1)) as (rig, _), monkeypatch.context() as patch:
        patch.setattr(serial, "serial_for_url", refuse)
        patch.setattr(checks, "network_drive", lambda path: "nfs4" if path == state_folder() else None)
        cures = [finding.cure for finding in examine(rig, tmp_path, lambda: False)]
    assert any("CSIRIG_HOME" in cure for cure in cures)
    assert os.name == "nt" or any("dialout" in cure and "reboot" in cure for cure in cures)


@contextmanager
def jogged(**options):
    """A rig of two tables, of which only the second is plugged in."""
    spec = TwinTableSpec(backlash_mm=0, **options)
    with TwinTables([spec], realtime=False) as twin:
        rig = twin_rig(2, table_keys={"homing": spec.homing})
        tables = (rig.tables[0], rig.tables[1].model_copy(update={"port": twin.ports[0]}))
        yield rig.model_copy(update={"tables": tables, "twin": None}), twin


def type_into(rig, *keys, free=False):
    keys, shown = iter([*keys, "q"]), []

    def read_key(wait_s):
        key = next(keys) if wait_s else None
        return key() if callable(key) else key

    jog_table(rig, "t2", free, read_key, lambda status, message: shown.append(f"{message} {status}"))
    return "\n".join(shown)


def test_jog_homes_steps_and_keeps_to_the_travel():
    with jogged() as (rig, twin):
        shown = type_into(rig, "right", "h", "left", "3", "right", "right", "2", "up", "x")
        assert twin.carriages_mm(0)[0] == pytest.approx((20, 1), abs=0.03)
    assert (
        "Press h" in shown and "end of its travel" in shown and shown.endswith("x 20.0  y 1.0 mm; step 1 mm")
    )


def test_jog_zeroes_a_table_that_has_lost_its_position():
    with jogged(homing="manual", start_mm=(20, 1)) as (rig, twin):
        Interlock(rig).note("t2", Whereabouts())
        type_into(rig, "4", "left")
        assert Interlock(rig).whereabouts("t2").at_mm is None
        type_into(rig, "3", "left", "2", "down", "z", "up")
        assert Interlock(rig).whereabouts("t2").at_mm == pytest.approx((0, 1), abs=0.03)
        assert twin.carriages_mm(0)[0] == pytest.approx((0, 1), abs=0.03)
        assert "rebooted" in type_into(rig, "up", lambda: twin.inject("reboot", 0), "up")
        assert Interlock(rig).whereabouts("t2").at_mm is None


def test_free_jogging_follows_the_table_axes_without_homing():
    with jogged(switches="positive", start_mm=(300, 300)) as (rig, twin):
        type_into(rig, "3", "left", "up", free=True)
        assert twin.carriages_mm(0)[0] == pytest.approx((290, 310), abs=0.03)


def test_jog_latches_a_safety_stop_and_obeys_one():
    with jogged() as (rig, twin):
        with pytest.raises(SafetyStopError, match="door"):
            type_into(rig, "h", lambda: twin.inject("door", 0, duration_s=0), "up")
        with pytest.raises(SafetyStopError, match="is stopped"):
            type_into(rig)
        with pytest.raises(InputError, match="t1, t2"):
            jog_table(rig, None, False, None, None)
