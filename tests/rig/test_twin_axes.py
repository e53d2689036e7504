"""The twin's rails, gantries and turntables, spoken to in plain G-code, and where they put an antenna."""

import random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from csirig.rig.twin.boards.faults import inject_table_fault
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.boards.table import TwinTable
from csirig.rig.twin.placement import Mount, Stand, TablePlacement, quaternions

RAIL = {"travel_mm": (400,)}
GANTRY = {"travel_mm": (400, 400, 300)}
TURNTABLE = {"travel_mm": (), "travel_deg": 350, "letters": "X"}
ALL_AXES = GANTRY | {"travel_deg": 350, "dialect": "grblhal"}


class Console:
    """An instant table, and what it prints."""

    def __init__(self, **keys):
        self._printed = b""
        self.table = TwinTable(TwinTableSpec(**keys), self, False, "0", 0)
        self.misuses = self.table.board.carriage.misuses

    def write(self, data):
        self._printed += data

    def send(self, line):
        self._printed = b""
        self.table.take(line.encode() + b"\n" * (line not in "?\x18"), 0)
        self.table.serve(0)
        return self._printed.decode()

    def suffer(self, kind, **parameters):
        inject_table_fault(kind, self.table, [self.table], parameters)

    def is_at(self, *own):
        return self.table.carriage_mm(0) == pytest.approx(own, abs=0.05)


def homed(**keys):
    console = Console(**keys)
    assert console.send("$H") == "ok\r\n"
    return console


@pytest.mark.parametrize(("end", "home_mm", "away"), [("top", -5, "-"), ("bottom", -305, "")])
def test_a_stock_build_homes_a_gantry_in_z_first(end, home_mm, away):
    console, path = Console(**GANTRY, homes_z_first=True, z_homes_at=end, start_mm=(50, 60, 70)), []
    console.table.board.carriage.watch = path.append
    console.send("$H")
    assert path[1] == pytest.approx((50, 60, -5), abs=0.05) and console.is_at(0, 0, 0)
    assert f"$23={7 if end == 'bottom' else 3}\r" in console.send("$$")
    assert float(console.send("?").split("|")[1].split(",")[2]) == pytest.approx(home_mm, abs=0.01)
    console.send(f"G91G0Z{away}120")
    assert console.is_at(0, 0, 120)


def test_a_rail_notes_each_word_for_an_axis_that_it_lacks():
    console = homed(**RAIL)
    console.send("G91G0X30")
    assert console.is_at(30) and not console.misuses
    assert console.send("G0X5Y0") == "ok\r\n" and console.is_at(35)
    assert console.misuses == ["sent G0X5Y0, but has no Y axis"]
    assert console.send("G0A5") == "error:20\r\n"


def test_a_build_for_two_axes_cannot_home_a_rail_but_by_its_one_axis():
    assert "ALARM:9" in Console(**RAIL, homing_cycles=["XY"]).send("$H")
    assert Console(**RAIL, homing_cycles=["XY"]).send("$HX") == "error:3\r\n"
    console = Console(**RAIL, homing_cycles=["XY"], single_axis_homing=True)
    assert console.send("$HX") == "ok\r\n" and console.is_at(0)


def test_an_axis_that_the_build_does_not_home_keeps_its_place_and_its_count():
    console = homed(**GANTRY, homing_cycles=["XY"], start_mm=(5, 5, 40))
    assert console.is_at(0, 0, 40) and console.send("?").split("|")[1].endswith(",0.000")


def test_a_fourth_axis_counts_degrees_also_on_a_board_set_to_inches():
    console = homed(**ALL_AXES, inches=True, homing_sets_origin=True)
    console.send("G0X25.4A90")
    assert console.is_at(25.4, 0, 0, 90) and "[AXS:4:XYZA]" in console.send("$I")
    assert "MPos:0.9997,0.0000,0.0000,90.000|" in console.send("?")


@pytest.mark.parametrize(("homing", "turn_deg"), [("switches", 350.5), ("switches", -9), ("manual", -0.5)])
def test_winding_past_the_travel_is_noted(homing, turn_deg):
    console = (homed if homing == "switches" else Console)(**TURNTABLE, homing=homing)
    console.send("G91G0X350\nX-350")
    assert not console.misuses
    console.send(f"X{turn_deg}")
    assert len(console.misuses) == 1 and "past its travel of 350" in console.misuses[0]


@pytest.mark.parametrize(("once", "home_deg"), [(False, 360), (True, 0)])
def test_a_platters_switch_closes_in_every_turn(once, home_deg):
    console = homed(**TURNTABLE | {"travel_deg": 720}, switch_closes_once=once)
    console.send("G91G0X352")
    assert ("Pn:X" in console.send("?")) != once
    console.send("X100")
    console.send("$H")
    assert console.is_at(home_deg)


@pytest.mark.parametrize(("axis", "key"), list(enumerate(["x_mm", "y_mm", "z_mm", "angle_deg"])))
def test_each_axis_slips_and_dies_alone(axis, key):
    console, one = homed(**ALL_AXES), np.eye(4)[axis]
    console.suffer("slip", **{"x_mm": 0, key: 1})
    assert console.is_at(*one)
    console.suffer("dead_motor", axis=axis)
    console.send("G91G0X10Y10Z-10A10")
    assert console.is_at(*(10 - 9 * one)) and "ALARM:9" in console.send("$H")


def test_each_axis_has_its_own_backlash():
    console = homed(**ALL_AXES, backlash_mm=(0.1, 0.2, 0.4), backlash_deg=0.8)
    console.send("G91G0X20Y20Z-20A20\nX-10Y-10Z10A-10")
    assert console.is_at(10.1, 10.2, 10.4, 10.8)


def test_a_fault_is_along_the_first_axis_unless_it_says_otherwise():
    turntable, gantry = homed(**TURNTABLE), homed(**GANTRY)
    turntable.suffer("slip")
    gantry.suffer("slip", z_mm=2)
    assert turntable.is_at(1) and gantry.is_at(0, 0, 2)
    for parameters in {"kind": "slip", "x_mm": 1}, {"kind": "dead_motor", "axis": 1}:
        with pytest.raises(ValueError, match="the table's axes are angle"):
            turntable.suffer(**parameters)


@pytest.mark.parametrize(
    ("keys", "own", "room_mm"),
    [
        ({"travel_mm": (400,), "rotation_deg": 90}, [30], (0, 30, 0)),
        ({"travel_mm": (400, 400, 300)}, [1, 2, 30], (1, 2, -30)),
        (
            {"travel_mm": (400, 400, 300), "z_homes_at": "bottom", "scale": (1, 1, 1.1)},
            [1, 2, 30],
            (1, 2, 33),
        ),
        ({"travel_mm": (), "travel_deg": 350, "arm_mm": 100}, [90], (0, 100, 0)),
        ({"travel_mm": (), "travel_deg": 350, "arm_mm": 100, "clockwise": True}, [90], (0, -100, 0)),
        ({"travel_mm": (400,), "travel_deg": 350, "arm_mm": 100, "arm_deg": 90}, [30, 90], (-70, 0, 0)),
    ],
)
def test_where_each_kind_of_table_puts_its_antenna(keys, own, room_mm):
    floor = TablePlacement([Stand((0, 0, 0), **keys), Stand((0, 0, 0), (400, 400, 300), travel_deg=350)])
    carriages = np.array([[*own, 0, 0, 0][:4], [0] * 4])
    assert floor.users_mm(carriages)[0] == pytest.approx(room_mm)
    corners_mm = floor.corners_mm()[::2]
    assert (corners_mm.min(0) - 1e-9 <= room_mm).all() and (room_mm <= corners_mm.max(0) + 1e-9).all()


def test_users_turn_with_their_carriage_or_stand_still():
    stand = Stand((1000, 0, 400), (), travel_deg=350, mirrored=True)
    floor = TablePlacement([stand], [Mount(0, 0, (0, 50, 20), facing_deg=90), Mount(1, None, (7, 8, 9), 90)])
    assert floor.users_mm(np.array([[90]])) == pytest.approx(np.array([(950, 0, 420), (7, 8, 9)]))
    facing = Rotation.from_quat(floor.orientations(np.array([[90]]))).apply((1, 0, 0))
    assert facing == pytest.approx(np.array([(-1, 0, 0), (0, 1, 0)]))


def test_its_orientations_are_scipys():
    chance = random.Random(0)
    facing, tilt, roll = np.array([[chance.uniform(-90, 90) for _ in range(20)] for _ in range(3)])
    expected = Rotation.from_euler("ZYX", np.column_stack([facing, -tilt, roll]), degrees=True)
    assert (Rotation.from_quat(quaternions(facing, tilt, roll)).inv() * expected).magnitude().max() < 1e-9
