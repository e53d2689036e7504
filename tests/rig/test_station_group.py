"""Several stations as one, on real threads."""

import threading
import time

import numpy as np
import pytest

from csirig.rig.radio import Frame, StationError, StationFacts, StationLink, StationRestartedError
from csirig.rig.station import group as module
from csirig.rig.station.group import StationGroup

TONES_HZ = 2.4e9 + 1e6 * np.arange(3)[None]


class Stub:
    def __init__(self, antennas=2, dtype="int16", scale=1.0, users=1, tones_hz=TONES_HZ, **facts):
        self.facts = StationFacts(users, antennas, tones_hz.repeat(users, 0), **facts)
        self.raw, self.scale = np.full((*self.facts.shape, 2), 3, dtype), scale
        self.before_capture, self.closed = lambda: None, False

    def connect(self):
        return self.facts

    def capture(self, not_before_ns, context=None):
        self.before_capture()
        return Frame(self.raw, self.scale, 1, 2, time.monotonic_ns())

    def fail(self, *errors):
        left = list(errors)

        def fail():
            if left:
                raise left.pop(0)

        self.before_capture = fail

    def close(self):
        self.closed = True


@pytest.fixture
def joined(monkeypatch):
    monkeypatch.setattr(module, "PROBE_EVERY_S", 0)
    monkeypatch.setattr(module, "QUICK_S", 600)
    groups = []

    def join(*stubs, **link):
        named = {"ab"[n]: (StationLink(carrier_hz=2.4e9, **link), stub) for n, stub in enumerate(stubs)}
        groups.append(StationGroup(named))
        groups[-1].connect()
        return groups[-1]

    yield join
    for group in groups:
        group.close()
        assert all(member.station.closed for member in group.members)


def wait_until(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.001)


def test_all_are_asked_at_once(joined):
    stubs, meeting = (Stub(), Stub()), threading.Barrier(2, timeout=60)
    for stub in stubs:
        stub.before_capture = meeting.wait
    assert all(joined(*stubs).capture(0).parts)


def test_scales_types_and_clock_groups_are_joined(joined):
    group = joined(Stub(2, scale=0.5, users=2), Stub(3, "float32", 1e-3, clock_groups=((0, 2), (1,))))
    assert (group.facts.shape, group.facts.clock_groups) == ((1, 5, 3), ((0, 1), (2, 4), (3,)))
    np.testing.assert_allclose(group.capture(0).csi()[0, :, 0].real, [1.5, 1.5, 3e-3, 3e-3, 3e-3], rtol=1e-6)
    alike = joined(Stub(scale=0.5), Stub(scale=0.5), clock_groups="each")
    assert len(alike.facts.clock_groups) == 4
    assert (alike.capture(0).raw.dtype, alike.capture(0).scale) == (np.int16, 0.5)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (Stub(tones_hz=TONES_HZ + 5e3), "a and b measure different tones"),
        (Stub(tones_hz=TONES_HZ[:, :2]), r"different tones \(3 from 2400 to 2402 MHz, and 2 from"),
        (Stub(has_phase=False), "only one of a and b measures phase"),
        (Stub(source="simulated"), "measured and simulated"),
    ],
)
def test_stations_that_are_unlike_are_refused(joined, other, said):
    with pytest.raises(StationError, match=said):
        joined(Stub(), other)


def test_one_quick_error_costs_nothing(joined):
    group = joined(Stub(), stub := Stub())
    stub.fail(StationError("no pilot"))
    assert all(group.capture(0).parts) and not group.missing


def test_one_that_restarts_is_missing_until_it_is_taken_back(joined):
    group = joined(stub := Stub(), Stub())
    stub.fail(StationRestartedError("a new boot_id"))
    frame = group.capture(0)
    assert frame.missing_stations == group.missing == 1
    assert np.isnan(frame.raw[:, :2]).all() and not frame.csi()[:, :2].any() and frame.csi()[:, 2:].all()
    wait_until(group.returning)
    assert group.capture(0).missing_stations == 1 and group.members[0].restarted
    group.take_back(group.members[0])
    assert group.capture(0).missing_stations == 0


def test_one_that_restarts_with_other_tones_stays_away(joined):
    group = joined(Stub(), stub := Stub())
    stub.fail(StationRestartedError("a new boot_id"))
    stub.facts = Stub(tones_hz=TONES_HZ + 1e6).facts
    group.capture(0)
    wait_until(lambda: group.returning() or "other users, antennas, clocks, tones" in group.members[1].away)
    assert not group.returning()


def test_one_that_fails_again_at_once_must_rest(joined):
    group = joined(Stub(), stub := Stub())
    for _ in range(2):
        group.take_back(group.members[1])
        stub.fail(StationRestartedError("a new boot_id"))
        group.capture(0)
        wait_until(lambda: group.returning(rested=False))
    assert group.members[1]._rest_s >= 2 * module.FIRST_REST_S


def test_a_timed_capture_neither_waits_for_a_late_station_nor_takes_its_old_frame(joined):
    group, release = joined(Stub(), stub := Stub()), threading.Event()
    group.capture(0)
    group.most_late_s, stub.before_capture = 0.001, lambda: release.wait(60)
    assert [group.capture(0).missing_stations for _ in range(2)] == [2, 2]
    release.set()
    wait_until(group.members[1].job.done)
    group.most_late_s, asked_ns = None, time.monotonic_ns()
    assert group.capture(0).parts[1].monotonic_ns >= asked_ns
