import socket
import struct
import time
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.common import clock
from csirig.common.errors import InputError
from csirig.rig import conformance
from csirig.rig.trackers.client import VrpnTracker, host_and_port
from csirig.rig.trackers.tracker import PoseReport, TrackerError, TrackerLink
from csirig.rig.trackers.vrpn import VrpnStream
from csirig.rig.twin.fault_schedule import Spell
from csirig.rig.twin.tracker.cameras import Cameras
from csirig.rig.twin.tracker.server import VrpnServer
from csirig.rig.twin.tracker.spec import Body, TrackerTruth


def cameras(**truth):
    def sight(body, times_s):
        return np.tile([250.0, -1500, 875], (len(times_s), 1)), np.zeros(len(times_s))

    exact = TrackerTruth(noise_mm=0, noise_deg=0, distortion_mm=0, **truth)
    return Cameras(exact, [Body("hat"), Body("wand ü", (0, 0, 100))], sight, 0)


def stream_of(source):
    return source.greeting() + b"".join(data for _, data in source.due(clock.monotonic() + 0.1))


STREAM = stream_of(cameras())
WHOLE = VrpnStream().feed(STREAM, 0)


def test_the_real_server_s_stream_gives_what_it_was_told_to_report(reference_data):
    reports = VrpnStream().feed((reference_data / "data/captures/vrpn/server_stream.bin").read_bytes(), 7)
    own = [report for report in reports if report.body == "body"]
    assert {report[2:] for report in own} == {(7, (250, -1500, 875), (0, 0, 0, 1))}
    spinning = [report for report in reports if report.body == "Tracker0"]
    assert len(own) > 20 and len(spinning) > 20 and len(own) + len(spinning) == len(reports)
    assert np.linalg.norm([report.orientation for report in spinning], axis=1) == pytest.approx(1)
    assert 1.7e18 < own[0].stamp_ns < 1.9e18 and (np.diff([each.stamp_ns for each in own]) > 0).all()


def test_the_twin_s_stream_is_in_the_tracker_s_own_frame():
    hat, wand = VrpnStream().feed(stream_of(cameras(up="y", origin_mm=(50, 0, 0))), 0)[:2]
    assert (hat.body, wand.body) == ("hat", "wand ü")
    assert hat.position_mm == pytest.approx((200, 875, 1500))
    assert wand.position_mm == pytest.approx((200, 775, 1500))


@given(st.lists(st.integers(0, len(STREAM)), max_size=30))
def test_it_does_not_matter_where_the_stream_is_cut(cuts):
    stream, ends = VrpnStream(), [0, *sorted(cuts), len(STREAM)]
    parts = [STREAM[start:end] for start, end in pairwise(ends)]
    assert [report for part in parts for report in stream.feed(part, 0)] == WHOLE != []


@given(st.integers(0, len(STREAM) - 1), st.binary(min_size=1, max_size=9))
def test_damage_gives_a_clear_error_or_spoils_only_its_own_message(at, junk):
    try:
        reports = VrpnStream().feed(STREAM[:at] + junk + STREAM[at + len(junk) :], 0)
    except TrackerError:
        return
    sound = {report[1:] for report in WHOLE}  # a name has no checksum either
    assert sum(report[1:] not in sound for report in reports) <= 1


def test_another_sensor_is_another_body():
    at = STREAM.index(struct.pack("!d", 0.25)) - 8
    first = VrpnStream().feed(STREAM[:at] + struct.pack("!i", 3) + STREAM[at + 4 :], 0)[0]
    assert first.body == "hat/3"


@pytest.mark.parametrize("begins", [b"HTTP/1.1 400", b"vrpn: ver. 08.00"])
def test_what_is_no_vrpn_is_named(begins):
    with pytest.raises(TrackerError, match="no VRPN server of version 7"):
        VrpnStream().feed(begins, 0)


def test_addresses():
    assert host_and_port("mocap") == ("mocap", 3883)
    assert host_and_port("tcp://[::1]:3884") == ("::1", 3884)
    for wrong in ("", "Wand@mocap", "mocap:port"):
        with pytest.raises(InputError, match="HOST or HOST:PORT"):
            host_and_port(wrong)


def test_a_server_that_says_nothing_is_an_error_with_a_fix():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        link = TrackerLink(address=f"127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.05)
        with closing(VrpnTracker(link)) as tracker, pytest.raises(TrackerError, match="switch on VRPN"):
            tracker.connect()


def test_the_driver_comes_back_by_itself_after_the_server_has_dropped_it():
    source = cameras()
    with closing(VrpnServer(source)) as server:
        with closing(VrpnTracker(TrackerLink(address=server.address, timeout_s=60))) as tracker:
            tracker.connect()
            first = tracker._socket
            while tracker._socket is first:
                source.suffer(Spell("tracker_disconnect", None, 0, 0, 0.1, 0))
                time.sleep(0.05)
            since_ns = clock.monotonic_ns()
            while not (reports := [each for each in tracker.read() if each.received_ns > since_ns]):
                time.sleep(0.01)
        assert reports[0].position_mm[:2] == pytest.approx((250, -1500))


def test_conformance_passes_the_driver_and_names_a_plug_in_s_mistakes(monkeypatch):
    class Lazy:
        connect = close = staticmethod(lambda: None)

        def read(self):
            return [PoseReport("hat", time.time_ns() // 10**6, clock.monotonic_ns(), (1, 2, 3), (0, 0, 0, 0))]

    with closing(VrpnServer(cameras())) as server:
        assert conformance.tracker_problems(TrackerLink(address=server.address, timeout_s=60)) == []
    monkeypatch.setattr(conformance, "open_tracker", lambda link: Lazy())
    monkeypatch.setattr(conformance, "UNREAD_S", 0.05)
    problems = " ".join(conformance.tracker_problems(TrackerLink()))
    assert "as they arrive" in problems and "nanoseconds" in problems and "unit quaternion" in problems
