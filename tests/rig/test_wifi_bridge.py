"""The age of packets, and the bridge on the twin's boards. All on simulated clocks."""

import socket
from contextlib import closing

import numpy as np
import pytest
from esp32_lab import esp32_lab, esp32_rig, packets_of
from wifi_streams import feitcsi_record, nexmon_datagram, rippled, with_lengths

from csirig.common import clock
from csirig.common.errors import DeviceError, InputError
from csirig.common.wifi.feitcsi import FeitCsiDecoder
from csirig.common.wifi.nexmon import NexmonUdpDecoder
from csirig.rig.radio import StationError, StationRestartedError
from csirig.rig.station.client import ZmqStation
from csirig.rig.twin.faults import Fault
from csirig.rig.wifi.arrivals import RadioClock
from csirig.rig.wifi.links import DATAGRAMS_AT_ONCE, UdpLink
from csirig.rig.wifi.radios import NexmonOptions
from csirig.rig.wifi.receiver import Piece, Receiver

MS = 10**6


def errors_ms(radio, heard_s, waited_s, clock_s):
    """How much later than it was heard each packet is said to be due; NaN if that is unknown."""
    arrived_ns = np.maximum.accumulate((heard_s + waited_s) * 1e9).astype(int).tolist()
    stamps = (np.rint(clock_s * 1e6).astype(int) % 2**32).tolist()
    due_ns = [radio.due_ns(*each) for each in zip(stamps, arrived_ns, strict=True)]
    return np.array(due_ns, float) / MS - heard_s * 1000


@pytest.mark.parametrize("drift", [-60e-6, 0, 60e-6])
def test_no_backlog_makes_a_packet_seem_newer_in_three_hours_of_wraps_and_drift(drift):
    rng, heard_s = np.random.default_rng(0), np.arange(0, 3 * 3600, 0.2)
    waited_s = rng.uniform(0.001, 0.017, len(heard_s))
    waited_s[5000:8000] += 2  # for ten minutes
    waited_s[20000:21000] += np.linspace(0, 5, 1000)
    waited_s[30000:30500] += 0.05
    errors = errors_ms(radio := RadioClock(), heard_s, waited_s, 4000 + heard_s * (1 + drift))[20:]
    assert radio.restarts == 0 and errors.max() < 17 and errors.min() > -120 and errors[-100:].min() > 0


def test_a_backlog_at_the_start_is_not_taken_for_the_present():
    heard_s = np.arange(0, 20, 0.02)
    errors = errors_ms(RadioClock(), heard_s, np.maximum(6 - heard_s / 2, 0.001), heard_s)
    assert np.nanmax(errors) < 30 and np.isfinite(errors[-100:]).all()


@pytest.mark.parametrize("uptime_s", [10, 3000])
def test_a_reboot_is_a_restart_and_a_damaged_stamp_is_not(uptime_s):
    heard_s = np.arange(0, 10, 0.02)
    clock_s = np.where(heard_s < 6, uptime_s + heard_s, heard_s - 6)
    clock_s[[100, 150, 200]] += [-5, 70, 0.06]
    errors = errors_ms(radio := RadioClock(), heard_s, 0.002, clock_s)
    assert radio.restarts == 1 and np.nanmax(errors) < 2.1 and errors[220:300].min() > 1 and errors[-1] > 1


def test_datagrams_that_waited_in_the_socket_are_as_old_as_its_last_empty_moment():
    receiver = Receiver(NexmonUdpDecoder)
    datagrams = [with_lengths(nexmon_datagram(np.full(64, 9 + n), sequence=n)) for n in range(5)]
    for datagram in datagrams[:2]:
        receiver.take(Piece(datagram, 10 * MS, 5 * MS))
    ((sender, kind),) = receiver.tally
    receiver.keep((sender,), kind)
    for datagram in datagrams[2:]:
        receiver.take(Piece(datagram, 3000 * MS, 12 * MS))
    assert receiver.latest[sender].due_ns == 12 * MS


def test_a_socket_that_is_never_idle_still_tells_when_it_was_last_empty():
    with socket.socket(type=socket.SOCK_DGRAM) as chip:
        chip.bind(("127.0.0.1", 0))
        with closing(UdpLink(*chip.getsockname(), b"start")) as link:
            link.open()
            _, address = chip.recvfrom(16)
            times_ns, pieces = [], []
            for count in (1, 1, DATAGRAMS_AT_ONCE + 1, 0):
                times_ns.append(clock.monotonic_ns())
                for _ in range(count):
                    chip.sendto(b"x", address)
                pieces.append(link.read())
    assert times_ns[0] < pieces[1].empty_ns < times_ns[1] < pieces[2].empty_ns < times_ns[2]
    assert pieces[3].empty_ns == pieces[2].empty_ns  # one was left waiting


def test_a_port_alone_is_on_loopback():
    assert NexmonOptions(stream="5500").radios()[0].link.name == "127.0.0.1:5500"


def fresh_frame(station, lab):
    asked_ns = clock.monotonic_ns()
    frame = station.capture(asked_ns)
    (true,) = packets_of(frame.seq, lab.truth())
    assert true["monotonic_ns"] > asked_ns
    return frame, true


@pytest.mark.parametrize(
    ("firmware", "width_mhz", "tones"),
    [("esp-csi", 40, 104), ("esp-csi", 20, 51), ("esp-csi-c6", 40, 114), ("csi-tool", 40, 52)],
)
def test_the_bridge_gives_the_rooms_channel_and_an_honest_time(firmware, width_mhz, tones):
    rig = esp32_rig(firmware=firmware, width_mhz=width_mhz, uptime_s=4292, twin={"snr_db": 40})
    with esp32_lab(rig) as (wired, lab):
        facts = (station := ZmqStation(wired.station)).connect()
        assert facts.shape == (1, 1, tones) and facts.source == "simulated"
        for _ in range(10):  # across the clock's wrap
            frame, true = fresh_frame(station, lab)
            assert abs(frame.monotonic_ns - true["monotonic_ns"]) <= frame.uncertainty_ns < 16 * MS
        assert frame.seq > 2**32
        # A room's channel is smooth: no tone is out of place, and no half of the band is turned.
        offsets_hz = facts.frequencies_hz[0] - 2452e6
        echoes, csi = (
            np.exp(-2j * np.pi * np.outer(offsets_hz, np.arange(-100, 150, 20) * 1e-9)),
            frame.csi()[0, 0],
        )
        assert np.linalg.norm(csi - echoes @ np.linalg.lstsq(echoes, csi)[0]) < 0.05 * np.linalg.norm(csi)


def test_a_backlog_is_waited_out_and_a_reboot_or_a_pulled_cable_is_told():
    with esp32_lab(esp32_rig(rate_hz=20)) as (wired, lab):
        (station := ZmqStation(wired.station)).connect()
        lab.inject(Fault(kind="backlog", delay_s=1, duration_s=5))
        clock.sleep(3)
        fresh_frame(station, lab)
        lab.inject(Fault(kind="backlog", delay_s=6, duration_s=11))
        clock.sleep(6.5)
        with pytest.raises(StationError, match=r"6\.0 s late"):
            fresh_frame(station, lab)
        for fault in (Fault(kind="restart"), Fault(kind="unplug", duration_s=0.5)):
            lab.inject(fault)
            with pytest.raises(StationRestartedError):
                fresh_frame(station, lab)
            station.connect()
            fresh_frame(station, lab)


def test_boards_are_clock_groups_and_senders_are_users():
    with esp32_lab(esp32_rig(boards=2, tables=2, rate_hz=30, neighbour_hz=10)) as (wired, lab):
        facts = (station := ZmqStation(wired.station)).connect()
        assert facts.shape == (2, 2, 104) and facts.clock_groups == ((0,), (1,))
        assert "02:74" not in str(facts.settings) and "RSSI" in str(facts.settings["changes"])
        fresh_frame(station, lab)
        lab.inject(Fault(kind="silent_user", table="t2"))
        with pytest.raises(StationError, match="no fresh packet from 02:74:77:69:6e:01"):
            fresh_frame(station, lab)


def test_a_sender_that_overfills_the_serial_line_is_refused(monkeypatch):
    monkeypatch.setattr("csirig.rig.twin.esp32.QUEUED_LINES", 16)
    with pytest.raises(DeviceError, match="50 a second"), esp32_lab(esp32_rig(rate_hz=15, baud=115200)):
        pass


def test_the_twin_refuses_what_its_boards_cannot_be():
    with pytest.raises(InputError, match="at most 8"), esp32_lab(esp32_rig(boards=9)):
        pass
    faulty = esp32_rig(twin={"faults": [{"kind": "nan"}]})
    with pytest.raises(InputError, match="nan needs a twin without"), esp32_lab(faulty):
        pass


def test_a_station_evens_out_a_rate_as_soon_as_the_sender_turns_to_it():
    receiver, rng = Receiver(FeitCsiDecoder), np.random.default_rng(0)
    channel, served = rippled(rng, (2, 1, 56), 2000), []
    for n, rate in enumerate([0] * 60 + [7, 7, 0, 5, 7] * 4):
        values = channel * (1 + rate / 14 * np.linspace(-1, 1, 56)) + rng.normal(0, 10, channel.shape)
        receiver.take(Piece(feitcsi_record(np.round(values), 50_000 * n, rate=0x200 | rate), 50 * MS * n))
        if n == 50:
            ((sender, kind),) = receiver.tally
            receiver.keep((sender,), kind)
        served += [np.abs(heard.csi) for heard in receiver.latest.values()]
    assert len(served) == 29 and np.abs(np.array(served) / served[0] - 1).max() < 0.1
