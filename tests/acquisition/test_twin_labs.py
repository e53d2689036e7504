"""The twin's further users, moving arrays, antenna patterns, several stations and sweeps."""

from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from channel_statistics import correlation
from memory_lab import memory_lab, small_rig
from table_helpers import home, visit

from csirig.acquisition.rig_file import RigFile
from csirig.acquisition.twin_rig import lab_layout, running_twin
from csirig.common import clock
from csirig.common.errors import InputError
from csirig.rig.drivers import open_station, open_table
from csirig.rig.radio import StationError, StationRestartedError
from csirig.rig.twin.faults import Fault
from csirig.rig.twin.placement import quaternions
from csirig.rig.twin.propagation.channel import Channel, Scene
from csirig.rig.twin.propagation.pattern import Pattern
from csirig.rig.twin.truth import TruthLog, read_truth, truth_dtype

TURNTABLE = {"travel_mm": (), "table": {"travel_deg": 350}}
ARRAY_MM = np.array([(0, 0, 1000), (60, 0, 1000), (120, 0, 1000)], float)
USER_MM, BAND_HZ = np.array([(300.0, 2000, 1000)]), np.linspace(2.59e9, 2.63e9, 8)


@contextmanager
def connected(wired):
    with ExitStack() as stack:
        stations = [stack.enter_context(closing(open_station(each.station))) for each in wired.each_station]
        for station in stations:
            station.connect()
        yield stations


def capture(station):
    return station.capture(clock.monotonic_ns())


def visited(rig, *places):
    """The CSI at each of the first table's places, and the truth."""
    with memory_lab(rig) as (wired, lab), connected(wired) as [station]:
        with closing(open_table(wired.tables[0])) as table:
            home(table)
            csi = [(visit(table, place), clock.sleep(1), capture(station).csi())[2] for place in places]
        assert not lab.misuses()
        return csi, lab.truth()


def alike(first, second):
    return correlation(first, second) > 0.99


def test_the_channel_follows_a_gantrys_height():
    (top, low), truth = visited(small_rig(1, 16, travel_mm=(99, 99, 99)), (9, 9, 0), (9, 9, 60))
    assert truth["position_mm"][:, 0, 2] == pytest.approx([400, 340], abs=0.05) and not alike(top, low)


@pytest.mark.parametrize(("pattern", "shows"), [("isotropic", False), ("dipole", False), ("patch", True)])
def test_a_turn_on_the_spot_shows_only_with_a_pattern(pattern, shows):
    (before, after), truth = visited(small_rig(1, 16, **TURNTABLE, user_pattern=pattern), (0,), (90,))
    assert alike(before, after) != shows and np.ptp(truth["position_mm"], axis=0).max() == 0
    assert truth["orientation"][1, 0] == pytest.approx((0, 0, 0.5**0.5, 0.5**0.5), abs=1e-3)


def level(pattern, facing_deg=0, roll_deg=0):
    scene = Scene(USER_MM * (0, 1, 1), pattern=Pattern(pattern, quaternions([facing_deg], 0, roll_deg)))
    channel = Channel("anechoic", ARRAY_MM[:1], BAND_HZ, USER_MM)
    return np.abs(channel.response(scene) / channel.response(Scene(scene.users_mm))).mean()


def test_a_pattern_is_strongest_towards_the_array_and_upright():
    levels = [level("patch", -90), level("patch", 90), level("dipole", -90, 90), level("whip", -90)]
    assert levels == pytest.approx([1, 0.3, 0.15, 1.1], abs=0.02)


def test_an_echo_leaves_the_user_towards_its_wall():
    """Facing away from the array, and at the wall behind it, whose echo then keeps all its strength."""
    channel = Channel("boardroom", ARRAY_MM[:1], np.linspace(2e9, 3e9, 256), USER_MM)
    user_mm, wall_mm = np.array([(0.0, 2000, 1000)]), channel.room.high_mm[1]

    def strengths(pattern):
        response = channel.response(Scene(user_mm, pattern=pattern))[0, 0] * np.hanning(256)
        paths_mm = np.array([2000, 2 * wall_mm - 2000])
        return np.abs(
            np.exp(2j * np.pi * np.outer(paths_mm / 299_792_458e3, channel.frequencies_hz)) @ response
        )

    gains = strengths(Pattern("patch", quaternions([90]))) / strengths(None)
    assert gains == pytest.approx([0.3, 1], abs=0.15)


def test_further_users_ride_or_stand():
    users = [
        {"name": "left", "user": 3, "on": "t1", "offset_mm": (0, 60, 0)},
        {"name": "still", "user": 1, "position_mm": (900, 2000, 700)},
    ]
    rig = small_rig(1, 16, users=users, twin_users={"left": {"offset_mm": (0, 65, 0)}})
    (before, after), truth = visited(rig, (0, 0), (50, 0))
    assert alike(before, after)[[0, 1, 3]].tolist() == [False, True, False]
    expected_mm = [(-1387, 1155, 400), (900, 2000, 700), (np.nan,) * 3, (-1387, 1220, 400)]
    assert truth["position_mm"][1] == pytest.approx(np.array(expected_mm), abs=0.05, nan_ok=True)


def test_a_knock_shifts_one_user():
    users = [{"name": "still", "user": 1, "position_mm": (900, 2000, 700)}]
    knock = {"kind": "knocked_user", "table": "still", "at_capture": 1, "by_mm": (0, 0, 40)}
    (before, after), truth = visited(small_rig(1, 16, users=users, faults=[knock]), (0, 0), (0, 0))
    assert alike(before, after).tolist() == [True, False]
    assert np.diff(truth["position_mm"], axis=0)[0] == pytest.approx(np.array([(0, 0, 0), (0, 0, 40)]))


def test_an_array_rides_on_a_turntable():
    keys = {
        "travel_deg": 350,
        "carries": "station",
        "user_at_mm": (500, 2000, 900),
        "origin_mm": (-30, 0, 400),
    }
    (before, after), truth = visited(small_rig(1, 16, travel_mm=(), table=keys), (0,), (90,))
    assert not alike(before, after) and (truth["position_mm"] == (500, 2000, 900)).all()
    assert (*truth["array_mm"][1], truth["array_turned_deg"][1]) == pytest.approx(
        (-30, 100, 1035, 90), abs=0.05
    )


def test_a_moved_array_hears_what_one_built_there_would():
    there_mm = np.array([(-2000, 2300, 900), (-2000, 2240, 900), (-2000, 2180, 900)], float)  # facing +x
    moving, built = (Channel("lab-los", mm, BAND_HZ, USER_MM, drift_sources=0) for mm in (ARRAY_MM, there_mm))
    expected = built.response(Scene(USER_MM))
    assert moving.response(Scene(USER_MM, array=(there_mm, -90))) == pytest.approx(expected, rel=1e-3)


def test_stations_share_the_room():
    both_mm, scene = np.vstack([ARRAY_MM, np.add(ARRAY_MM, (4000, 0, 0))]), Scene(USER_MM)
    whole = Channel("lab-nlos", both_mm, BAND_HZ, USER_MM, drift_sources=0).response(scene)
    first = Channel("lab-nlos", both_mm, BAND_HZ, USER_MM, drift_sources=0, heard=slice(3)).response(scene)
    assert first == pytest.approx(whole[:, :3], rel=1e-3)


def test_each_station_has_its_own_clock_format_and_faults():
    rig = small_rig(1, 4, stations=2, twin_stations={"b": {"dtype": "float32", "gain_db": -40}})
    with memory_lab(rig) as (wired, lab), connected(wired) as (a, b):
        first, second = capture(a), capture(b)
        assert abs(first.station_time_ns - second.station_time_ns) > 1e12
        assert second.raw.dtype == np.float32 and np.abs(second.csi()).max() < np.abs(first.csi()).max() / 20
        lab.inject(Fault(kind="dead_antenna", antenna=5))
        assert np.abs(capture(b).csi()[0]).mean(1).argmin() == 1 and lab.truth(1)["damaged"][-1]
        lab.inject(Fault(kind="restart", station="b"))
        with pytest.raises(StationRestartedError):
            capture(b)
        lab.inject(Fault(kind="hang", station="b", duration_s=60))
        with pytest.raises(StationError):
            b.connect()
        assert alike(first.csi(), capture(a).csi()) and not lab.truth()["damaged"].any()


def test_each_station_has_an_endpoint_of_its_own():
    with running_twin(small_rig(1, 4, stations=2, realtime=False)) as (wired, twin), connected(wired) as pair:
        stamps_ns = [capture(station).station_time_ns for station in pair]
        assert [twin.truth(n)["station_time_ns"].tolist() for n in (0, 1)] == [[ns] for ns in stamps_ns]
        assert twin.misuses() == []


@pytest.mark.parametrize("swept", [False, True])
def test_a_sweep_sees_a_change_only_in_its_later_subcarriers(swept):
    rig = small_rig(
        1, 1, travel_mm=(400,), swept=swept, capture_s=2, subcarriers=64, snr_db=50, bandwidth_hz=1e9
    )
    with memory_lab(rig) as (wired, lab), connected(wired) as [station]:
        before, board = capture(station).csi()[0, 0], lab.tables[0].board
        board.carriage.slip(clock.monotonic() + 1.5, 30)
        change = np.abs(capture(station).csi()[0, 0] - before) / np.abs(before).mean()
    assert change[:48].max() < 0.2 and (change[48:].mean() > 0.4) == swept


def test_the_truth_log_of_a_plain_rig_keeps_its_format(tmp_path):
    record = np.zeros(1, truth_dtype(4, 2))
    (path := tmp_path / "truth").write_bytes(np.array([4, 2], "<i8").tobytes() + record.tobytes())
    assert not lab_layout(small_rig(), tmp_path).has_poses
    with closing(TruthLog(path, 4, 2, 0)) as log:
        log.write(record)
    assert len(read_truth(path)) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"faults": [{"kind": "slip", "z_mm": 1}]}, "z_mm = 1, but the table's axes are x, y"),
        ({"faults": [{"kind": "hang", "station": "c"}]}, "no station 'c'"),
        ({"faults": [{"kind": "person", "station": "a"}]}, "no fault of one station"),
        ({"faults": [{"kind": "nan", "station": "b", "antenna": 4}]}, "they are 0 to 3"),
        ({"stations": {"c": {}}}, "none named 'c'"),
        ({"users": {"c": {}}}, "none named 'c'"),
        ({"stations": {"b": {"clock_groups": [[0], [1]]}}}, "twin.stations.b.clock_groups"),
        ({"table": {"start_mm": [1]}}, "start_mm needs one for each of the axes x, y"),
        ({"table": {"letters": "XA"}}, "GRBL has only the axes"),
    ],
)
def test_a_twin_that_cannot_be_is_refused(keys, message):
    given = small_rig(1, 4, stations=2).model_dump(exclude_unset=True) | {"twin": keys}
    with pytest.raises(InputError, match=message):
        lab_layout(RigFile.model_validate(given), Path())
