import json
import os
import shutil
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import zmq
from station_helpers import ANY_PORT, EXAMPLES, OutsideStation, capture_now, connected, link_to, listening

from csirig.common.errors import InputError
from csirig.rig.bridges.function import FunctionSource
from csirig.rig.radio import StationError, StationFacts, StationRestartedError
from csirig.rig.station.check import check_station
from csirig.rig.station.keys import make_keys
from csirig.rig.station.protocol import MAX_HEADER_BYTES
from csirig.rig.station.server import StationServer, is_local

CSI = (np.arange(24) * (1 - 2j)).reshape(2, 3, 4)
FACTS = StationFacts(2, 3, 1e9 + np.arange(4.0)[None])


def serving(capture=lambda: CSI, keys=None, buffered_frames=0, **options):
    source = FunctionSource(capture, FACTS, buffered_frames)
    return StationServer(source, ANY_PORT, keys, **options).in_background()


@contextmanager
def dealer(endpoint):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(endpoint)
        yield socket


def test_any_function_is_a_station(csirig):
    script = (
        "import numpy as np; from csirig.rig import serve_station;"
        f"serve_station(lambda: np.random.rand(3, 2) + 1j, [1e9, 2e9], "
        f"endpoint='{ANY_PORT}', settings={{'a': 1}})"
    )
    with listening(sys.executable, "-c", script) as endpoint:
        with connected(endpoint) as station:
            assert station.facts.settings == {"a": 1}
            assert np.array_equal(capture_now(station).csi().imag, np.ones((1, 3, 2)))
        result = json.loads(csirig("station", "check", endpoint, "--clock-s", 0, "--json").stdout)
    assert result["passed"] and result["figures"]["discarded_frames"] == 0


def test_a_failing_function_does_not_end_serving():
    results = iter([CSI.real, CSI[:1], None, np.asfortranarray(CSI)])
    with serving(lambda: next(results).view()) as server, connected(server.endpoint) as station:
        for cause in ("must return complex", r"shape \(1, 3, 4\)", "AttributeError"):
            with pytest.raises(StationError, match=cause):
                capture_now(station)
        assert np.array_equal(capture_now(station).csi(), CSI)
        server.restart()
        with pytest.raises(StationRestartedError):
            capture_now(station)


def test_buffered_frames_are_flushed():
    results = iter([CSI * 0, CSI * 0, CSI])
    with serving(lambda: next(results), buffered_frames=2) as server, connected(server.endpoint) as station:
        assert np.array_equal(capture_now(station).csi(), CSI)


def test_bad_requests_are_refused_and_serving_goes_on():
    malformed = [
        b"",
        b"\xff",
        b"[]",
        b"[" * 100_000,
        b'{"op": "clock"}',
        b'{"id": 1}',
        b'{"id": 1, "op": []}',
    ]
    requests = [[b"", text] for text in (*malformed, b" " * (MAX_HEADER_BYTES + 1))]
    with serving() as server, dealer(server.endpoint) as socket:
        for request in (*requests, [b'{"id": 1, "op": "clock"}'], [b"", b"{}", b"extra"]):
            socket.send_multipart(request)
            assert json.loads(socket.recv_multipart()[-1])["error"]
        socket.send_multipart([b"", bytes(3 * MAX_HEADER_BYTES)])
        with connected(server.endpoint) as station:
            assert np.array_equal(capture_now(station).csi(), CSI)


def test_a_late_copy_of_a_reply_is_not_taken_for_the_next():
    with serving(reply_delays_s=lambda op: (0, 0, 0.002)) as server, connected(server.endpoint) as station:
        assert [station.capture(time.monotonic_ns() + 10**6).seq for _ in range(9)] == list(range(9))


def test_only_loopback_is_served_without_keys():
    assert all(map(is_local, ["tcp://127.0.0.1:1", "tcp://localhost:1", "tcp://[::1]:1", "ipc://a"]))
    assert not any(map(is_local, ["tcp://*:1", "tcp://0.0.0.0:1", "tcp://eth0:1", "tcp://127.0.0.1.lab:1"]))
    with pytest.raises(InputError, match="needs keys"):
        StationServer(FunctionSource(lambda: CSI, FACTS), "tcp://no-such-interface:5555")


def test_a_second_station_on_a_port_is_told_so():
    with serving() as server, pytest.raises(InputError, match="stop the station that has it"):
        StationServer(FunctionSource(lambda: CSI, FACTS), server.endpoint)


@contextmanager
def keyed_station(kind, keys):
    if kind == "ours":
        with serving(keys=keys) as server:
            yield server.endpoint
    else:
        with listening(sys.executable, EXAMPLES / "standalone_station.py", ANY_PORT, keys) as endpoint:
            yield endpoint


@pytest.mark.parametrize("kind", ["ours", "standalone"])
def test_a_client_without_the_key_gets_nothing(kind, tmp_path):
    theirs, ours = make_keys(tmp_path / "lab")
    stranger = make_keys(tmp_path / "other")[1]
    shutil.copy(ours / "station.key", stranger)  # the station's public key is no secret
    with keyed_station(kind, theirs) as endpoint:
        for keys in (None, stranger):
            with pytest.raises(StationError, match="no reply"), connected(endpoint, keys=keys, timeout_s=0.3):
                pass
        assert check_station(link_to(endpoint, keys=ours), captures=2, clock_s=0).passed


def test_keys_are_private_and_never_overwritten(tmp_path):
    make_keys(tmp_path)
    secret = tmp_path / "station" / "station.key_secret"
    assert os.name == "nt" or secret.stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match="never overwritten"):
        make_keys(tmp_path)
    with pytest.raises(InputError, match=r"station\.key_secret: missing"):
        serving(keys=tmp_path / "controller")


@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda op, reply, csi: [(reply, [bytes(48)] if csi else [])], "all zeros"),
        (lambda op, reply, csi: [(reply | {"error": None}, csi)], "unknown op"),
        (lambda op, reply, csi: [(reply, [part[2:] for part in csi])], "46 bytes"),
    ],
)
def test_the_check_names_what_a_station_does_wrong(alter, cause):
    radio = OutsideStation()
    radio.alter = alter
    with radio.running() as endpoint:
        result = check_station(link_to(endpoint), captures=2, clock_s=0)
    assert not result.passed and cause in result.text()
