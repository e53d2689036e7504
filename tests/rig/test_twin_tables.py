"""The twin's mechanics, and the motion formulas that plans use."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import bench, home, visit

from csirig.rig.drivers import open_table
from csirig.rig.motion import distance_at, move_time_s, time_at
from csirig.rig.table import LimitAlarmError, TableLink
from csirig.rig.twin.boards.carriage import Carriage
from csirig.rig.twin.boards.faults import check_table_fault
from csirig.rig.twin.boards.server import TwinTables
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.boards.stroke import Stroke


def test_move_times():
    assert move_time_s([0, 5, -5, 1250], 5000 / 60, 500) == pytest.approx([0, 0.2, 0.2, 15 + 1 / 6])


@given(st.floats(0.1, 2000), st.floats(1, 200), st.floats(10, 3000), st.floats(0, 1))
def test_the_formulas_agree_with_the_twin_and_invert_each_other(length_mm, speed, acceleration, share):
    stroke, profile = Stroke(0, (length_mm, 0), speed, acceleration), (length_mm, speed, acceleration)
    time_s = share * stroke.end_s
    assert move_time_s(*profile) == pytest.approx(stroke.end_s)
    assert distance_at(time_s, *profile) == pytest.approx(stroke.progress(time_s)[0], abs=1e-6)
    assert time_at(distance_at(time_s, *profile), *profile) == pytest.approx(time_s, abs=1e-4)
    assert stroke.time_at(stroke.progress(time_s)[0]) == pytest.approx(time_s, abs=1e-4)


def test_the_antenna_lags_sways_and_settles():
    carriage = Carriage(TwinTableSpec(homing="manual", belt_lag_s=0.004), random.Random(0))
    carriage.follow(stroke := Stroke(10, (500, 0), 80, 500))
    assert carriage.steady_mm(13)[0] - carriage.swaying_mm(13)[0] == pytest.approx(80 * 0.004, abs=1e-4)
    ringing_mm = np.array([carriage.swaying_mm(stroke.end_s + t)[0] - 500 for t in np.arange(0, 1, 0.002)])
    assert (
        ringing_mm[:50].max() > 0.05 and ringing_mm[:50].min() < -0.02 and abs(ringing_mm[-100:]).max() < 1e-4
    )


def test_backlash_shows_only_after_moving_inwards():
    with bench(backlash_mm=0.4, homing_scatter_mm=0) as rig:
        errors_mm = [-visit(rig.table, (x_mm, 0))[0] + rig.truth_mm()[0] for x_mm in (50, 40, 45)]
    assert errors_mm == pytest.approx([0, 0.4, 0], abs=0.002)


@pytest.mark.parametrize(
    ("kind", "parameters", "errors_mm"),
    [
        ("slip", {"x_mm": 2}, [2, 2, 2, 2]),
        ("creep", {"x_mm": 1.5, "moves": 3}, [0.5, 1, 1.5, 1.5]),
        ("cancelling_slips", {"x_mm": 2, "moves": 3}, [2, 2, 0, 0]),
        ("snag", {"x_mm": 1, "every": 2, "times": 2}, [1, 1, 2, 2]),
    ],
)
def test_slips_move_the_carriage_and_not_the_counter_until_homing(kind, parameters, errors_mm):
    with bench(homing_scatter_mm=0) as rig:
        rig.inject(kind, **parameters)
        found_mm = [-visit(rig.table, (x_mm, 0))[0] + rig.truth_mm()[0] for x_mm in (10, 20, 30, 40)]
        assert found_mm == pytest.approx(errors_mm, abs=0.002)
        home(rig.table)
        assert rig.truth_mm() == pytest.approx((0, 0))


def test_a_slipped_table_runs_into_its_switch():
    with bench(settings={21: 1}) as rig:
        visit(rig.table, (50, 0))
        rig.inject("slip", x_mm=-10)
        with pytest.raises(LimitAlarmError):
            visit(rig.table, (0, 0))
        assert rig.truth_mm()[0] == pytest.approx(rig.board.carriage.switch_mm[0], abs=0.001)


def test_instant_moves_count_the_time_that_they_save():
    with bench() as rig:
        before_s = rig.twin.skipped_s
        visit(rig.table, (1250, 0))
        assert rig.twin.skipped_s - before_s == pytest.approx(15 + 1 / 6, abs=0.01)


def test_swapped_ports_lead_to_the_other_table():
    with TwinTables([TwinTableSpec(start_mm=(9, 9))] * 2, realtime=False) as twin:
        table = open_table(TableLink(name="t1", port=twin.ports[0]))
        table.connect()
        twin.inject("swap_ports", 0, other=1)
        home(table)
        table.close()
        assert twin.carriages_mm(0).round(1).tolist() == [[9, 9], [0, 0]]


@pytest.mark.parametrize(
    ("kind", "parameters", "words"),
    [("slop", {}, "slip, creep"), ("slip", {"x": 1}, "x_mm"), ("slip", {"x_mm": "far"}, "number")],
)
def test_a_mistyped_fault_is_explained(kind, parameters, words):
    with pytest.raises(ValueError, match=words):
        check_table_fault(kind, parameters)
