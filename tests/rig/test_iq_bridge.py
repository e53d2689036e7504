import struct
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from station_helpers import (
    ANY_PORT,
    excess_over_bound_db,
)

from csirig.common.errors import DeviceError
from csirig.rig.bridges import iq
from csirig.rig.bridges.iq import IqOptions, IqSource
from csirig.rig.bridges.iq_stream import Feed, Pace, Samples
from csirig.rig.bridges.pilots import Pilot


def received(pilot, taps, noise_rms, start, seed=0):
    period = np.fft.ifft(np.einsum("un,uan->an", np.fft.fft(pilot.waveforms), np.fft.fft(taps, pilot.period)))
    samples = np.roll(np.tile(period, 2), start, axis=1)
    noise = np.random.default_rng(seed).normal(0, noise_rms / 2**0.5, (*samples.shape, 2)).view(complex)
    return (samples + noise[..., 0]).astype(np.complex64)


@given(st.integers(1, 8), st.integers(32, 130), st.integers(0, 10_000), st.sampled_from([0.003, 0.1]))
def test_estimates_reach_the_least_squares_bound(users, subcarriers, start, noise_rms):
    pilot = Pilot(users, subcarriers)
    taps = (
        np.random.default_rng(start).normal(0, 0.2, (users, 16, pilot.prefix // 4, 2)).view(complex)[..., 0]
    )
    estimate = pilot.estimate(received(pilot, taps, noise_rms, start) + 0.1)  # with a DC spike
    assert abs(excess_over_bound_db(estimate.csi, taps, pilot, noise_rms)) < 1


def test_a_near_count_of_subcarriers_still_gives_the_channel():
    samples = received(Pilot(4, 100), np.ones((4, 2, 1)), 1e-4, 50)
    assert np.allclose(Pilot(4, 97).estimate(samples).csi, 1, atol=0.05)


def test_the_delay_reference_holds_when_another_path_becomes_strongest():
    pilot, taps = Pilot(4, 100), np.zeros((4, 2, 9), complex)
    taps[..., 0], taps[..., 8] = 0.5, 1
    samples = received(pilot, taps, 0.01, 300)
    assert (pilot.estimate(samples).start, pilot.estimate(samples, 300).start) == (308, 300)


@pytest.mark.parametrize(
    ("gains", "delay", "cause"), [(0, 0, "no pilot"), (1, 128, "user 3's pilot is \\+128")]
)
def test_missing_or_scattered_pilots_are_refused(gains, delay, cause):
    pilot, taps = Pilot(4, 100), np.zeros((4, 2, 200), complex)
    taps[:3, :, 0], taps[3, :, delay] = gains, gains
    with pytest.raises(DeviceError, match=cause):
        pilot.estimate(received(pilot, taps, 0.01, 7))


def paced(arrivals):
    """`arrivals` are (when a block of 1 kHz samples came, when its last one was taken by the count)."""
    pace = Pace(1000)
    for now_s, counted_s in arrivals:
        pace.arrived(now_s, round(counted_s * 1000), waited=True)
    return pace


def test_a_backlog_is_not_taken_for_the_present():
    steps = np.arange(0, 3, 0.01)
    assert paced(zip(steps, steps * 5, strict=True)).origin_s is None
    assert paced(zip(steps, steps * 0.9, strict=True)).origin_s is None
    stall = [*zip(steps, steps, strict=True), *zip(6 + steps, 3 + steps * 1.5, strict=True)]
    assert paced(stall).origin_s == pytest.approx(0, abs=0.005)


def test_dropped_samples_do_not_delay_later_captures():
    steps = np.arange(0, 3, 0.01)
    overflow = [*zip(steps, steps, strict=True), *zip(6 + steps, 3 + steps, strict=True)]
    assert paced(overflow).origin_s == pytest.approx(3, abs=0.005)


def numbered(first, samples, tags=0):
    return memoryview(struct.pack("<HBQQ", 0x5FF0, 1, first, tags) + np.asarray(samples, "<c8").tobytes())


def test_a_run_never_spans_a_gap_and_a_restart_is_counted():
    feed = Feed("a", 1, 1000, 4)
    for message in (numbered(0, [1, 2]), numbered(2, [3, 4]), numbered(6, [7, 8])):
        feed.add(message, 0, waited=True)
    assert feed.items(3, 8) is None and feed.items(7, 8).tolist() == [[8]]
    feed.add(memoryview(b"odd"), 0, waited=True)
    assert "not whole vectors" in feed.why_not_fresh()
    feed.add(numbered(0, [1]), 0, waited=True)
    assert feed.restarts == 1


def test_a_tag_counts_as_a_restart_although_the_numbers_run_on():
    feed = Feed("a", 1, 1000, 4)
    for message in (numbered(0, [1, 2]), numbered(2, [3, 4], tags=1), numbered(4, [5, 6])):
        feed.add(message, 0, waited=True)
    assert feed.restarts == 1 and feed.items(1, 6) is None


@pytest.mark.parametrize(("lost", "tags", "epochs"), [(0, 0, 0), (3, 1, 1), (0, 1, 1), (200, 0, 1)])
def test_an_overflow_opens_an_epoch_and_leaves_no_false_delay(monkeypatch, lost, tags, epochs):
    pilot, taps = Pilot(4, 100), np.ones((4, 2, 1))
    runs = [
        Samples(first, received(pilot, taps, 1e-4, 500 - first - missing), restarts)
        for first, missing, restarts in [(0, 0, 0), (7000, lost, tags), (9000, lost, tags)]
    ]
    monkeypatch.setattr(iq, "IqStream", lambda *_: SimpleNamespace(taken_after=lambda *_: runs.pop(0)))
    source = IqSource(IqOptions(streams=["a"], antennas=2, carrier_hz=1e9, sample_rate_hz=1e6))
    frames = [source.capture({}) for _ in range(3)]
    assert [frame.radio_restarts for frame in frames] == [0, epochs, epochs]
    assert all(np.allclose(frame.raw, [1, 0], atol=0.01) for frame in frames)


@contextmanager
def two_sinks(pilot, rate_hz, stalled):
    """The channel's gain is the time at which the samples were taken. A stall leaves a backlog."""
    stopping = threading.Event()

    def send(sockets):
        began_s, count = time.perf_counter(), 0
        while not stopping.is_set():
            taken_s = began_s + count / rate_hz
            if stalled.is_set() or time.perf_counter() < taken_s + pilot.period / rate_hz:
                time.sleep(0.001)
                continue
            for sign, socket in zip((1, -1), sockets, strict=True):
                socket.send(numbered(count, pilot.waveforms[0] * sign * (taken_s - zero_s)))
            count += pilot.period
            time.sleep(0.002)

    zero_s = time.perf_counter() - 10
    with zmq.Context() as context, ExitStack() as stack:
        sockets = [stack.enter_context(context.socket(zmq.PUB)) for _ in range(2)]
        for socket in sockets:
            socket.linger = 0
            socket.bind(ANY_PORT)
        endpoints = [socket.last_endpoint.decode() for socket in sockets]
        thread = threading.Thread(target=send, args=(sockets,))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        yield endpoints, zero_s


def test_samples_from_before_the_request_are_never_used():
    stalled = threading.Event()
    options = {"users": 1, "subcarriers": 16, "antennas": 2, "carrier_hz": 1e9, "sample_rate_hz": 1e4}
    with (
        two_sinks(Pilot(1, 16), 1e4, stalled) as (endpoints, zero_s),
        closing(IqSource(IqOptions(streams=endpoints, latency_s=0.1, timeout_s=60, **options))) as source,
    ):
        source.capture({})
        stalled.set()
        time.sleep(0.8)
        asked_s = time.perf_counter() - zero_s
        stalled.clear()
        gains = source.capture({}).raw[0, :, :, 0].mean(axis=1)
    assert gains[0] > asked_s and gains[1] == -gains[0]
