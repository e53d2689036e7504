"""The instrument alone, in the memory lab: frames that are not from this moment, or not this user's."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from memory_lab import memory_lab, small_rig
from odd_stations import Delay

from csirig.acquisition.devices.open_rig import open_hardware
from csirig.acquisition.engine.errors import StationBehindError, UnusableCsiError
from csirig.acquisition.engine.events import Event
from csirig.acquisition.engine.instrument import Instrument, Supervision
from csirig.acquisition.engine.user_check import UserCheck
from csirig.acquisition.engine.utc_stamps import UtcStamps
from csirig.common import clock
from csirig.labelling.evidence import Result
from csirig.rig.twin.faults import Fault

LATE = {"kind": "stale_frames", "fresh_stamps": True}
FREE_SPACE = {"room": "anechoic", "synchronised": False}


@contextmanager
def bench(antennas=16, tables=1, patience_s=5, **twin):
    with memory_lab(small_rig(tables, antennas, **twin)) as (rig, lab), open_hardware(rig) as hardware:
        hardware.tables.home()
        events = []
        supervision = Supervision(report=lambda *event: events.append(event), patience_s=patience_s)
        instrument = Instrument(hardware, None, supervision)

        def walk(step_mm, stops):
            """Gives the largest error of a label."""
            errors_mm = []
            for _ in range(stops):
                x_mm, y_mm = hardware.tables.target_mm[0]
                hardware.tables.move(dict.fromkeys(range(tables), (x_mm + step_mm, y_mm + step_mm / 2)))
                measurement, truth = instrument.measure(0), lab.truth()
                (true_mm,) = truth["carriage_mm"][truth["seq"] == measurement.frame.seq]
                errors_mm.append(np.abs(true_mm - measurement.carriages_mm).max())
            return max(errors_mm)

        def faults():
            return [message for kind, message in events if kind == Event.STATION_FAULT]

        yield SimpleNamespace(
            lab=lab, instrument=instrument, fresh=instrument.fresh, walk=walk, faults=faults
        )


def test_steps_that_show_are_fresh_for_no_rig_time():
    with bench() as rig:
        began_s = rig.lab.clock.elapsed_s
        rig.walk(10, 10)
        unchecked_s = rig.lab.clock.elapsed_s - began_s
        rig.fresh.start()
        began_s = rig.lab.clock.elapsed_s
        rig.walk(10, 10)
        assert rig.lab.clock.elapsed_s - began_s < 1.01 * unchecked_s
        assert rig.fresh.fresh.all() and not rig.faults()


@pytest.mark.parametrize(
    "fault",
    [
        {**LATE, "behind": 1, "duration_captures": 40},
        {**LATE, "behind": 6, "duration_captures": 40},
        {"kind": "frozen_estimate", "duration_captures": 5},
        {"kind": "frozen_estimate", "duration_captures": 100},
    ],
    ids=str,
)
def test_a_stale_frame_is_reported_and_never_measured(fault):
    with bench() as rig:
        rig.fresh.start()
        rig.lab.inject(Fault(**fault))
        assert rig.walk(50, 3) < 0.1
        assert rig.faults() and rig.fresh.fresh.all()


@pytest.mark.parametrize("behind", [1, 20])
def test_a_station_that_stays_behind_is_named_with_its_count(behind):
    with bench(4) as rig:
        rig.instrument.capture(0)
        rig.lab.inject(Fault(**LATE, behind=behind, duration_s=np.inf))
        with pytest.raises(StationBehindError, match=f"runs {behind} capture"):
            rig.fresh.start()


def test_an_estimate_that_stays_frozen_gives_up_its_table():
    with bench() as rig:
        rig.fresh.start()
        rig.lab.inject(Fault(kind="frozen_estimate", duration_s=np.inf))
        with pytest.raises(UnusableCsiError, match="stale"):
            rig.walk(50, 1)


@pytest.mark.parametrize("delay_s", [0.2, 0.25, 0.5])
def test_a_frame_from_mid_move_is_never_measured(delay_s):
    with bench() as rig:
        delay = Delay(rig.lab)
        assert rig.walk(50, 1) < 0.1
        delay.seconds = delay_s
        assert rig.walk(50, 1) > 1, "without the check"
        delay.seconds = 0
        rig.fresh.start()
        delay.seconds = delay_s
        with pytest.raises(StationBehindError):
            rig.walk(50, 1)


@pytest.mark.parametrize(
    "fault", [{**LATE, "behind": 4, "duration_s": 9}, {"kind": "frozen_estimate", "duration_s": 2}], ids=str
)
def test_a_radio_that_cannot_see_a_move_still_measures_no_stale_frame(fault):
    with bench(1, snr_db=15, **FREE_SPACE) as rig:
        rig.fresh.start()
        rig.walk(5, 1)
        rig.lab.inject(Fault(**fault))
        assert rig.walk(5, 4) < 0.1
        assert not rig.fresh.fresh.any()


@pytest.mark.parametrize(("antennas", "reach_mm"), [(1, 30), (4, 60)])
def test_a_radio_that_hardly_sees_a_move_is_not_called_frozen_on_little_ground(antennas, reach_mm):
    with bench(antennas, 2, **FREE_SPACE) as rig:
        rig.instrument.reach_mm[:] = reach_mm
        rig.fresh.start()
        for _ in range(5):
            rig.walk(5, 1)
            rig.fresh.check()
        assert not rig.faults()


def test_a_fade_on_a_narrow_band_is_no_leak_but_a_leak_is():
    with bench(1, 2, bandwidth_hz=2e5, subcarriers=32, patience_s=0) as rig:
        rig.fresh.start()
        instrument = rig.instrument

        def capture_at(place_mm):
            instrument.fleet.move({0: (place_mm, place_mm)})
            return instrument.capture(instrument.settled_ns())

        power = {place_mm: np.linalg.norm(capture_at(place_mm)[1][0]) for place_mm in range(0, 200, 6)}
        for _ in range(40):
            assert not instrument.leaked(*capture_at(max(power, key=power.get)))
        (leaked,) = instrument.leaked(*capture_at(min(power, key=power.get))).values()
        assert list(leaked) == [0]
        assert len(instrument.burst({}, 2)) == 2
    with bench(1, 2, bandwidth_hz=2e5, subcarriers=32, patience_s=0) as rig:
        rig.fresh.start()
        rig.lab.inject(Fault(kind="leaked_pilot", level_db=-25, duration_s=np.inf))
        with pytest.raises(UnusableCsiError, match="another user's pilot"):
            rig.instrument.burst({}, 2)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("antennas", "twin"), [(16, {}), (1, {}), (4, {"room": "anechoic"})], ids=str)
def test_the_user_check_names_a_dead_axis(antennas, twin, axis):
    with bench(antennas, **twin) as rig:
        rig.lab.inject(Fault(kind="dead_motor", axis=axis))
        rider = UserCheck(rig.instrument).rider(0)
    assert (rider.result, rider.text) == (
        Result.FAILED,
        f"does not move its user along its {'xy'[axis]} axis",
    )


@pytest.mark.parametrize(
    ("table", "axis", "name"),
    [
        ({"travel_mm": (300, 300, 300), "homing": "manual", "z_homes_at": "top"}, 2, "z"),
        ({"travel_mm": 400, "travel_deg": 350, "arm_mm": 100}, 1, "angle"),
    ],
)
def test_the_user_check_names_a_dead_motor_of_a_gantry_or_a_turntable(table, axis, name):
    with bench(table=table, subcarriers=24) as rig:
        assert UserCheck(rig.instrument).rider(0).result == Result.PASSED
        rig.lab.inject(Fault(kind="dead_motor", axis=axis))
        assert UserCheck(rig.instrument).rider(0).text == f"does not move its user along its {name} axis"


@pytest.mark.parametrize("antennas", [1, 4])
@pytest.mark.parametrize("synchronised", [True, False])
def test_the_user_check_refuses_no_right_rig_in_free_space(antennas, synchronised):
    with bench(antennas, 2, room="anechoic", synchronised=synchronised) as rig:
        check = UserCheck(rig.instrument)
        assert Result.FAILED not in [check.rider(table).result for table in range(2)]


def test_utc_never_runs_backwards_and_each_step_is_reported():
    wall, steps = SimpleNamespace(offset_ns=10**18), []
    stamps = UtcStamps(lambda: clock.monotonic_ns() + wall.offset_ns, steps.append)
    found = []
    for step_s in 0, -3600, 0, 3600, 60:
        wall.offset_ns += step_s * 10**9
        found.append(stamps.at(0) - 10**18)
    assert np.array(found) / 1e9 == pytest.approx([0, 0, 0, 0, 60], abs=0.4)
    assert len(steps) == 3 and "-3600.0 s" in steps[0]


def test_a_doubt_that_small_steps_have_made_usual_is_still_settled_before_a_flight():
    with bench(4, synchronised=False) as rig:
        rig.fresh.start()
        rig.walk(0.6, 8)
        assert not rig.instrument.measure(0).fresh.any()
        assert rig.instrument.measure(0, before_flight=True).fresh.all()
