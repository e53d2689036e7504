"""The twin's less kind rooms, radios and faults do what they say."""

from contextlib import closing, contextmanager

import numpy as np
import pytest
from memory_lab import memory_lab, small_rig

from csirig.common import clock
from csirig.rig.drivers import open_station, open_table
from csirig.rig.twin.faults import Fault
from csirig.rig.twin.propagation.channel import Channel, Scene, subcarrier_frequencies_hz

USERS_MM = np.array([(x, y, 400.0) for x in (-1200, -300, 800) for y in (1300, 2100, 3300)])


def channel(room="lab-los", **keys):
    frequencies_hz = subcarrier_frequencies_hz(2.61e9, 40e6, 32)
    return Channel(room, small_rig(antennas=16).array.positions_mm(), frequencies_hz, USERS_MM, **keys)


def drift_power(channel):
    responses = np.array([channel.response(Scene(USERS_MM, time_s=t)) for t in np.arange(0, 30_000, 700.0)])
    return np.mean(np.abs(responses - responses[0]) ** 2) / np.mean(np.abs(responses) ** 2)


def likeness(a, b):
    return abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)


@contextmanager
def capturing(**keys):
    with (
        memory_lab(small_rig(antennas=4, snr_db=40, **keys)) as (rig, lab),
        closing(open_station(rig.station)) as station,
    ):
        facts = station.connect()
        yield lambda: station.capture(clock.monotonic_ns()).csi(), lab, facts


def test_more_drift_sources_share_the_same_power():
    assert drift_power(channel(drift_sources=512)) == pytest.approx(drift_power(channel()), rel=0.4)
    assert drift_power(channel(drift_sources=0)) == 0


def test_an_anechoic_room_has_one_path_and_no_drift():
    room = channel("anechoic")
    amplitudes = np.abs(room.response(Scene(USERS_MM)))
    assert (np.ptp(amplitudes, axis=2) / amplitudes.mean(2)).max() < 0.03
    assert drift_power(room) == 0


def test_each_clock_group_has_its_own_phase_and_timing():
    with capturing(clock_groups=[[0, 1], [2, 3]]) as (capture, _, facts):
        first, *later = (capture()[0] for _ in range(9))
    assert facts.clock_groups == ((0, 1), (2, 3))
    turns = np.array([np.angle(csi * first.conj()) for csi in later])
    assert np.abs(np.exp(1j * (turns[:, 0] - turns[:, 1])).mean()) > 0.98
    assert np.abs(np.exp(1j * (turns[:, 0] - turns[:, 2])).mean()) < 0.6


def test_a_radio_without_phase_gives_amplitudes():
    with capturing(has_phase=False) as (capture, _, facts):
        csi = capture()
    assert not facts.has_phase and not csi.imag.any() and (csi.real >= 0).all() and csi.real.any()


def test_new_phases_turn_each_antenna_and_announce_nothing():
    with capturing() as (capture, lab, _):
        before = capture()[0]
        lab.inject(Fault(kind="new_phases"))
        after = capture()[0]
    assert min(map(likeness, before, after)) > 0.99 and likeness(before, after) < 0.9


def test_a_leaked_pilot_is_the_other_users_channel():
    with capturing() as (capture, lab, _):
        lab.inject(Fault(kind="leaked_pilot", table=0))
        csi = capture()
        true_mm = lab.truth()["position_mm"][-1]
    assert likeness(csi[0], csi[1]) > 0.95 and (true_mm[0] == true_mm[1]).all()
    assert np.linalg.norm(csi[0]) / np.linalg.norm(csi[1]) == pytest.approx(0.1, rel=0.1)


def test_a_frozen_estimate_has_fresh_noise_on_the_old_channel():
    with capturing() as (capture, lab, _):
        before = capture()[0]
        lab.inject(Fault(kind="slip", x_mm=50, y_mm=50))
        lab.inject(Fault(kind="frozen_estimate"))
        frozen, thawed = capture()[0], capture()[0]
    assert (frozen != before).any() and likeness(frozen, before) > 0.999 and likeness(thawed, before) < 0.95


@pytest.mark.parametrize(
    ("fault", "true_mm"),
    [
        (Fault(kind="dead_motor", axis=1), [(20, 0), (40, 0)]),
        (Fault(kind="pulled_aside", at_x_mm=20, at_y_mm=20), [(23, 20), (40, 40)]),
    ],
)
def test_the_board_notices_no_mechanical_fault(fault, true_mm):
    with memory_lab(small_rig(1, 1)) as (rig, lab), closing(open_table(rig.tables[0])) as table:
        table.connect()
        table.start_homing()
        table.wait_for_stop()
        lab.inject(fault)
        for target_mm, expected_mm in zip([(20, 20), (40, 40)], true_mm, strict=True):
            table.start_move(target_mm)
            table.wait_for_stop()
            table.request_position()
            assert table.read_position() == pytest.approx(target_mm, abs=0.02)
            clock.sleep(1)
            assert lab.carriages_mm()[0] == pytest.approx(expected_mm, abs=0.05)
