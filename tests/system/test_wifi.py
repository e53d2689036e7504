"""Wi-Fi stations through real ports, pipes and sockets, and campaigns on the twin's ESP32."""

import itertools
import os
import re
import socket
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from campaigns import event_kinds, injecting
from esp32_lab import esp32_lab, esp32_rig, label_errors_mm, packets_of
from station_helpers import ANY_PORT, bridge, capture_now, connected, listening
from tracked_lab import carried_rig, carried_session, tracked_lab
from wifi_streams import PCAP_HEADER, UNIX_US, feitcsi_record, nexmon_datagram, pcap_record

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.rig_file import RigFile
from csirig.acquisition.twin_rig import running_twin
from csirig.common.settings import load_settings
from csirig.labelling import open_dataset
from csirig.rig.radio import StationRestartedError
from csirig.rig.twin.faults import Fault
from csirig.rig.wifi.bridge import WifiSource
from csirig.rig.wifi.radios import FeitCsiOptions, NexmonOptions

PAGE = Path(__file__).parents[2] / "docs" / "wifi.md"
PATIENT = {"timeout_s": 100, "listen_s": 150}
PATIENTLY = ("--timeout-s", 100, "--listen-s", 150)


def test_the_manuals_files_give_no_wrong_label_after_a_slip_a_backlog_and_a_reboot(tmp_path):
    for name, text in zip(
        ("rig", "campaign"), re.findall(r"```toml\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL), strict=True
    ):
        (tmp_path / f"{name}.toml").write_text(text.replace("[120, 120]", "[72, 60]"))
    rig = load_settings(RigFile, tmp_path / "rig.toml").model_copy(
        update={"twin": esp32_rig(rate_hz=20).twin}
    )
    faults = {
        8: {"kind": "slip", "x_mm": 3},
        18: {"kind": "backlog", "delay_s": 1.5},
        30: {"kind": "restart"},
    }
    with esp32_lab(rig) as (wired, lab), injecting(lab, faults):
        outcome = run_campaign(
            load_settings(CampaignFile, tmp_path / "campaign.toml"), wired, tmp_path / "out"
        )
        errors_mm = label_errors_mm(tmp_path / "out", lab.truth())
    assert outcome.state == "complete" and len(errors_mm) == 42 and errors_mm.max() < 0.5
    assert {"slip", "station-fault"} <= set(event_kinds(tmp_path / "out"))
    with open_dataset(tmp_path / "out") as data:
        assert data.labels["epoch"].max() == 1 and "RSSI" in " ".join(data.setup.scene["changes"])


def test_a_carried_esp32_is_labelled_within_its_stated_uncertainty(tmp_path):
    array = {"rows": 1, "columns": 1, "centre_mm": (0, 0, 1000)}
    rig = carried_rig(twin={"esp32": {}}, station={"carrier_hz": 2452e6}, array=array)
    with tracked_lab(rig, esp32_lab) as (wired, lab):
        outcome = run_session(carried_session(15, 0.3), wired, tmp_path / "out")
        errors_mm = label_errors_mm(tmp_path / "out", lab.truth())
    with open_dataset(tmp_path / "out") as data:
        stated_mm = data.labels["uncertainty_mm"]
    assert outcome.state == "complete" and len(errors_mm) >= 40
    assert np.mean(errors_mm <= stated_mm) >= 0.95 and np.median(stated_mm) < 25


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_the_command_serves_the_twins_serial_port(tmp_path):
    with (
        running_twin(esp32_rig(ports=[tmp_path / "esp32"], rate_hz=30)) as (rig, twin),
        bridge("esp32", tmp_path / "esp32", *PATIENTLY) as endpoint,
        connected(endpoint, timeout_s=110) as station,
    ):
        assert rig.station.endpoint == "tcp://127.0.0.1:5555"
        assert station.facts.shape == (1, 1, 104) and station.facts.source == "simulated"
        for fault in (Fault(kind="backlog", delay_s=0.5, duration_s=1), Fault(kind="unplug", duration_s=1)):
            twin.inject(fault)
            time.sleep(0.6)
            asked_ns = time.monotonic_ns()
            try:
                frame = station.capture(asked_ns)
            except StationRestartedError:
                station.connect()
                frame = station.capture(asked_ns)
            assert packets_of(frame.seq, twin.truth())["monotonic_ns"] > asked_ns


@contextmanager
def sending(send, packet):
    """`packet(values, clock_us)` a hundred times a second. Gives when each number was sent."""
    sent_ns, done = [], threading.Event()

    def keep_sending():
        for number in itertools.count():
            if done.wait(0.01):
                return
            sent_ns.append(time.monotonic_ns())
            values = np.full(64, 100 + 0j)
            values[10] += number * 1j
            with suppress(OSError):  # nobody listens yet, or any longer
                send(packet(values, sent_ns[-1] // 1000))

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        yield sent_ns
    finally:
        done.set()
        thread.join()


def number_in(raw):
    return round(100 * np.abs(raw[0, 0, :, 1]).max() / np.abs(raw[0, 0, :, 0]).max())


def assert_fresh(options, sent_ns):
    with closing(WifiSource(options)) as source:
        for _ in range(3):
            time.sleep(0.1)
            asked_ns = time.monotonic_ns()
            assert sent_ns[number_in(source.capture({}).raw)] > asked_ns


def feitcsi(values, clock_us):
    return feitcsi_record(np.array([[values[:56]]] * 2), clock_us)


def own_socket():
    own = socket.socket(type=socket.SOCK_DGRAM)
    own.bind(("127.0.0.1", 0))
    return own


def test_nexmon_over_udp():
    with own_socket() as reserved:
        address = reserved.getsockname()
    with (
        own_socket() as chip,
        sending(lambda data: chip.sendto(data, address), lambda v, _: nexmon_datagram(v)) as sent,
    ):
        assert_fresh(NexmonOptions(stream=str(address[1]), latency_s=1, **PATIENT), sent)


def test_nexmon_through_a_pipe_to_the_command():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    os.write(writing, PCAP_HEADER)
    command = [
        sys.executable,
        "-m",
        "csirig.cli",
        "station",
        "nexmon",
        "-",
        "--endpoint",
        ANY_PORT,
        *PATIENTLY,
    ]
    with (
        os.fdopen(reading) as stdin,
        os.fdopen(writing, "wb", 0) as pipe,
        sending(pipe.write, lambda values, us: pcap_record(nexmon_datagram(values), UNIX_US + us)) as sent_ns,
        listening(*command, stdin=stdin) as endpoint,
        connected(endpoint, timeout_s=110) as station,
    ):
        asked_ns = time.monotonic_ns()
        assert sent_ns[number_in(capture_now(station).raw)] > asked_ns


def test_feitcsi_from_its_growing_file(tmp_path):
    (path := tmp_path / "live.csi").write_bytes(b"".join(feitcsi(np.ones(64), n) for n in range(50)))
    with path.open("ab", 0) as file, sending(file.write, feitcsi) as sent_ns:
        assert_fresh(FeitCsiOptions(stream=str(path), carrier_hz=5180e6, **PATIENT), sent_ns)


def test_feitcsi_is_started_and_stopped_over_udp():
    requests, peers = [], []

    def send(data):
        with suppress(BlockingIOError):
            request, peer = server.recvfrom(1024)
            requests.append(request)
            peers.append(peer)
        if peers:
            server.sendto(data, peers[-1])

    with own_socket() as server:
        server.setblocking(False)
        with sending(send, feitcsi) as sent_ns:
            port = str(server.getsockname()[1])
            assert_fresh(
                FeitCsiOptions(stream=port, carrier_hz=5180e6, command="-f 5180", **PATIENT), sent_ns
            )
            while requests[-1] != b"stop":
                time.sleep(0.01)
    assert requests[0] == b"feitcsi -f 5180"


def test_a_station_that_cannot_start_says_why(csirig, tmp_path):
    (tmp_path / "old.pcap").write_bytes(PCAP_HEADER + pcap_record(nexmon_datagram(np.ones(64)), UNIX_US))
    for arguments, cause in [
        (("esp32", tmp_path / "absent"), "csirig init --list"),
        (("feitcsi", tmp_path / "old.pcap"), "--carrier-hz"),
        (("nexmon", tmp_path / "old.pcap", "--listen-s", 1.5), "nothing arrives"),
    ]:
        assert cause in csirig("station", *arguments, status=1).stderr
