import math
import struct
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from channel_statistics import correlation
from twin_data import ORIGINS_MM, twin_rig

from csirig.acquisition.devices.open_rig import open_hardware, open_tables
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import running_twin, serve_twin
from csirig.common.errors import InputError
from csirig.rig.drivers import open_station
from csirig.rig.radio import StationError, StationRestartedError
from csirig.rig.station.protocol import ProtocolError
from csirig.rig.twin.boards.faults import TABLE_FAULTS
from csirig.rig.twin.faults import RADIO_FAULTS, Fault
from csirig.rig.twin.truth import read_truth


@pytest.fixture(scope="module")
def shared_twin():
    truth = {"t2": {"rotation_deg": 90, "origin_mm": (1400, 1200, 410)}}
    with running_twin(twin_rig(2, truth=truth, powered_s=3600)) as started:
        yield started


@pytest.fixture
def twin(shared_twin):
    yield shared_twin[1]
    shared_twin[1].mend()


@pytest.fixture
def station(shared_twin):
    station = open_station(shared_twin[0].station)
    station.connect()
    yield station
    station.close()


def capture(station, context=None):
    return station.capture(time.monotonic_ns(), context)


def test_the_channel_follows_the_true_carriage(shared_twin, twin, station):
    with open_tables(shared_twin[0]) as fleet:
        fleet.home()
        fleet.move({0: (100, 50), 1: (100, 50)})
        before = capture(station)
        twin.inject(Fault(kind="slip", table="t1", x_mm=0, y_mm=20))
        after = capture(station)
    first, second = twin.truth()[-2:]
    assert (first["seq"], second["station_time_ns"]) == (before.seq, after.station_time_ns)
    assert first["position_mm"] == pytest.approx(np.array([(-1337, 1205, 400), (1350, 1300, 410)]), abs=0.05)
    assert second["carriage_mm"][0] == pytest.approx((100, 70), abs=0.05)
    assert first["lab_time_s"] > 1.2  # the skipped moves count
    slipped, still = correlation(before.csi(), after.csi())
    assert slipped < 0.96 < 0.99 < still


def level(csi):
    return np.sqrt((np.abs(csi) ** 2).mean((1, 2)))


def turned_deg(good, bad):
    return np.degrees(np.angle((bad * good.conj()).sum((0, 2))))


DAMAGE = {
    "nan": (
        {"antenna": 2},
        lambda good, bad: np.isnan(bad[:, 2]).all() and np.allclose(bad[:, 3], good[:, 3], atol=0.2),
    ),
    "empty": ({}, lambda good, bad: not bad.any()),
    "silent_user": ({"table": "t2"}, lambda good, bad: level(bad)[1] < 0.02 < level(bad)[0]),
    "clipping": ({}, lambda good, bad: (np.abs(bad.real) == np.abs(bad.real).max()).mean() > 0.01),
    "low_snr": ({}, lambda good, bad: (level(bad - good) > 0.15).all()),
    "dead_antenna": ({"antenna": 5}, lambda good, bad: np.abs(bad[:, 5]).mean() < 0.02),
    "jumping_antenna": ({"antenna": 5}, lambda good, bad: 85 < turned_deg(good, bad)[5] < 95),
    "lost_lock": ({}, lambda good, bad: (correlation(good, bad) < 0.5).all()),
    "frozen_frame": ({"fresh_stamps": True}, lambda good, bad: (good == bad).all()),
    "swapped_users": ({}, lambda good, bad: (correlation(good, bad[::-1]) > 0.99).all()),
    "person": ({"path_mm": [(-600, 550)]}, lambda good, bad: correlation(good, bad)[0] < 0.9),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_fault_damages_as_many_captures_as_it_says(twin, station, kind):
    parameters, shows = DAMAGE[kind]
    good = capture(station).csi()
    twin.inject(Fault(kind=kind, duration_captures=2, **parameters))
    captures = [capture(station).csi() for _ in range(3)]
    assert [bool(shows(good, csi)) for csi in captures] == [True, True, False]


def test_reported_faults_are_flagged_and_the_truth_knows(twin, station):
    twin.inject(Fault(kind="clipping", reported=True))
    twin.inject(Fault(kind="lost_lock"))
    frames = [capture(station) for _ in range(2)]
    assert [(frame.overload, frame.locked) for frame in frames] == [(True, False), (False, True)]
    assert twin.truth()["damaged"][-2:].tolist() == [[True, True], [False, False]]


def test_a_door_stays_open_and_a_session_moves_the_walker(twin, station):
    twin.inject(Fault(kind="room_door"))
    capture(station, {"scenario": "front", "path_mm": [[-1500, 700], [1500, 700]], "elapsed_s": 4})
    capture(station)
    twin.mend("room_door")
    capture(station)
    truth = twin.truth()[-3:]
    assert truth["door_opened"].tolist() == [1, 1, 0]
    assert truth["person_mm"][0].tolist() == [500, 700]
    assert np.isnan(truth["person_mm"][1:]).all()


@pytest.mark.parametrize("kind", ["stale_frames", "frozen_frame"])
def test_old_frames_with_honest_stamps_are_passed_over(twin, station, kind):
    capture(station)
    twin.inject(Fault(kind=kind, duration_captures=3))
    asked_ns = time.monotonic_ns()
    capture(station)
    assert station.discarded == 3
    assert (twin.truth()["monotonic_ns"][-4:] > asked_ns).tolist() == [False, False, False, True]


def test_the_truth_sees_through_fresh_stamps(twin, station):
    capture(station)
    twin.inject(Fault(kind="stale_frames", behind=1, fresh_stamps=True))
    asked_ns = time.monotonic_ns()
    frame = capture(station)
    assert twin.truth()[-1]["station_time_ns"] == frame.station_time_ns
    assert twin.truth()[-1]["monotonic_ns"] < asked_ns


@pytest.mark.parametrize(
    "fault",
    [
        Fault(kind="drop_reply"),
        Fault(kind="late_reply", delay_s=30),
        Fault(kind="hang", duration_s=math.inf),
        Fault(kind="error_reply"),
    ],
    ids=lambda fault: fault.kind,
)
def test_no_reply_comes(shared_twin, twin, station, fault):
    station._link = shared_twin[0].station.model_copy(update={"timeout_s": 0.2})
    twin.inject(fault)
    with pytest.raises(StationError):
        capture(station)
    twin.mend()
    station._link = shared_twin[0].station
    assert capture(station).seq == twin.truth()[-1]["seq"]


def test_a_short_frame_breaks_the_protocol(twin, station):
    twin.inject(Fault(kind="short_frame"))
    with pytest.raises(ProtocolError, match="bytes"):
        capture(station)


@pytest.mark.parametrize(("announced", "evidence"), [(True, "boot_id"), (False, "clock fell")])
def test_a_restart_changes_the_antenna_phases(twin, station, announced, evidence):
    before = capture(station).csi()
    twin.inject(Fault(kind="restart", announced=announced))
    with pytest.raises(StationRestartedError, match=evidence):
        capture(station)
    station.connect()
    after = capture(station)
    assert after.seq == 0
    assert (correlation(before, after.csi()) < 0.5).all()
    assert (correlation(np.abs(before), np.abs(after.csi())) > 0.99).all()


def test_real_time_with_a_drifting_clock_scheduled_faults_and_an_outside_board(tmp_path):
    position, log = tmp_path / "board.truth", tmp_path / "truth"
    position.write_bytes(struct.pack("2d", 12.5, 40))
    options = {
        "truth": {"t1": {"position_file": position}},
        "table_keys": {"port": "its-own"},
        "truth_log": log,
    }
    faults = [{"kind": "empty", "at_capture": 1}, {"kind": "slip", "table": "t2", "at_s": 0, "x_mm": 3}]
    with running_twin(twin_rig(2, realtime=True, clock_drift_ppm=50, faults=faults, **options)) as (wired, _):
        assert [table.port == "its-own" for table in wired.tables] == [True, False]
        station = open_station(wired.station)
        facts = station.connect()
        frames = [capture(station) for _ in range(3)]
        station.close()
    assert (facts.source, facts.capture_ns, facts.time_uncertainty_ns) == ("simulated", 10**6, 10**4)
    assert [bool(frame.raw.any()) for frame in frames] == [True, False, True]
    truth = read_truth(log)
    assert truth["position_mm"][0, 0] == pytest.approx(ORIGINS_MM[0] + (12.5, 40, 0))
    assert truth["carriage_mm"][0, 1, 0] == pytest.approx(8)
    assert np.abs(truth["station_time_ns"] - 10**15 - truth["monotonic_ns"] * 1.00005).max() < 10_100
    assert np.diff(truth["monotonic_ns"]).min() >= 3e6


def test_the_command_prints_a_working_rig_file_and_its_twin_dies_with_it(tmp_path):
    out = tmp_path / "rig.toml"
    arguments = ["twin", "--rig", "twin-distributed", "--instant", "--out", out]
    with psutil.Popen(
        [sys.executable, "-m", "csirig.cli", *arguments], stdout=-1, stderr=-1, text=True
    ) as command:
        try:
            assert "running" in command.stderr.readline()
            children = command.children()
            with open_hardware(load_rig(out)) as hardware:
                assert hardware.radio.shape == (4, 64, 100)
        finally:
            command.kill()
        printed = command.communicate(timeout=60)[0]  # ends only once the twin has let go of stderr too
    assert printed.strip() == out.read_text().strip()
    assert children


@pytest.mark.parametrize(
    ("twin_keys", "message"),
    [
        (
            '[[twin.faults]]\nkind = "hung"',
            "twin.faults[0]: unknown kind 'hung'; the nearest known kind is 'hang'",
        ),
        ('[[twin.faults]]\nkind = "late_reply"\ndelay = 2', "nearest known key is 'delay_s'"),
        ('[[twin.faults]]\nkind = "empty"\nat_captures = 2', "unknown key 'at_captures'"),
        ('[[twin.faults]]\nkind = "slip"\ndx = 2', "no parameter 'dx'"),
        ('[[twin.faults]]\nkind = "slip"\ntable = "t9"', "twin.faults[0]: no table 't9'"),
        ('[[twin.faults]]\nkind = "nan"\nantenna = 64', "no antenna 64"),
        ("[twin.tables.t7]\nmirrored = true", "twin.tables: no table 't7'"),
        ("[twin.tables.t1]\nuser = 1", "same user"),
        ('[twin.tables.t1]\nposition_file = "absent"', "twin.tables.t1.position_file"),
    ],
)
def test_a_wrong_twin_section_is_named(tmp_path, twin_keys, message):
    path = tmp_path / "rig.toml"
    path.write_text(f"{load_rig('twin-demo').path.read_text()}\n{twin_keys}\n")
    with pytest.raises(InputError) as caught, running_twin(load_rig(path)):
        pass
    assert message in str(caught.value)
    assert "rig.toml" in str(caught.value)


def test_a_labs_own_rig_file_is_not_overwritten(tmp_path):
    (tmp_path / "rig.toml").write_text('name = "ours"')
    with pytest.raises(InputError, match="not a twin's"):
        serve_twin(twin_rig(), tmp_path / "rig.toml", print)


def test_every_radio_fault_has_its_own_name_and_is_in_the_manual():
    assert not RADIO_FAULTS.keys() & TABLE_FAULTS.keys()
    manual = (Path(__file__).parents[2] / "docs/twin.md").read_text()
    assert [kind for kind in RADIO_FAULTS if f"`{kind}`" not in manual] == []
