"""The driver on GRBL 1.1h and on grblHAL themselves."""

import signal
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from real_board import FAST_HOMING, grblhal_board, real_board
from table_helpers import home, read_back, visit

from csirig.common.errors import InputError, SafetyStopError
from csirig.rig.drivers import open_table
from csirig.rig.table import PositionLostError, TableLink


def driver(board, **keys):
    return closing(open_table(TableLink(name="real", port=board.port, **keys)))


@pytest.mark.parametrize("settings", [(), ("$13=1", "$10=2", "$1=25"), ("$23=0", "$3=3", "$20=1", "$21=1")])
def test_labels_match_the_carriage(reference_data, tmp_path, settings):
    stored = ("G10L2P1X7Y-9", "$N0=G20G91") if "$13=1" in settings else ()
    unlocked = ("$X", *stored) if stored else ()
    with (
        real_board(reference_data, tmp_path, *FAST_HOMING, *unlocked, *settings) as board,
        driver(board) as table,
    ):
        assert home(table).settings["VER"].startswith("1.1h")
        for target_mm in [(5, 0), (10, 5), (33.3, 12.5), (0, 0)]:
            assert visit(table, target_mm) == pytest.approx(board.truth_mm(), abs=0.05)
            assert read_back(table) == pytest.approx(target_mm, abs=0.02)


@pytest.mark.parametrize("homing", ["switches", "manual"])
def test_a_reboot_is_noticed(reference_data, tmp_path, homing):
    settings = ["$22=0"] if homing == "manual" else FAST_HOMING
    with real_board(reference_data, tmp_path, *settings) as board, driver(board, homing=homing) as table:
        home(table)
        table.start_move((60, 10))
        table.poll_motion(1)
        board.reboot()
        with pytest.raises(PositionLostError, match="rebooted"):
            table.wait_for_stop()
            read_back(table)
        home(table)
        before_mm = board.truth_mm()
        visit(table, (5, 5))
        assert board.truth_mm() == pytest.approx((before_mm[0] + 5, before_mm[1] + 5), abs=0.05)


def test_lost_steps_are_measured_and_a_stopped_move_keeps_its_position(reference_data, tmp_path):
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board, driver(board) as table:
        home(table)
        table.start_move((600, 300))
        while (report := table.poll_motion(1)) is None or report.position_mm[0] < 3:
            time.sleep(0.01)
        table.start_stopping()
        stopped_mm = table.stop()
        assert stopped_mm == pytest.approx(board.truth_mm(), abs=0.05) and 3 < stopped_mm[0] < 600
        board.lose_steps()
        visit(table, (stopped_mm[0] + 5, 5))
        assert table.measure_slip_mm() == pytest.approx((-1, 0), abs=0.06)


@pytest.mark.parametrize(
    "left", [b"G1X600F3000\n", b"G1X600F3000\n!", b"G0X9", b"$HX\n", b"$H\n", b"G20G91\n"]
)
def test_it_recovers_from_what_a_killed_process_left(reference_data, tmp_path, left):
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board:
        with Path(board.port).open("wb", buffering=0) as port:
            port.write(b"$X\n" + left)
        with driver(board) as table:
            home(table)
            assert visit(table, (5, 5)) == pytest.approx(board.truth_mm(), abs=0.05)


def test_a_chip_held_in_reset_is_a_safety_stop(reference_data, tmp_path):
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board, driver(board) as table:
        home(table)
        visit(table, (5, 5))
        board.process.send_signal(signal.SIGSTOP)
        board.reboot()  # which acts when it goes on
        release = threading.Timer(2, board.process.send_signal, [signal.SIGCONT])
        release.start()
        try:
            with pytest.raises(SafetyStopError, match="of silence"):
                read_back(table)
        finally:
            release.join()


GANTRY = {"travel_mm": (400, 400, 300)}
Z_HOMES_AT_THE_TOP = ("$23=3", "$3=4")  # the switch is at the board's +Z


@pytest.mark.parametrize(("end", "settings"), [("bottom", ()), ("top", (*Z_HOMES_AT_THE_TOP, "$13=1"))])
def test_the_stock_build_drives_a_gantry(reference_data, tmp_path, end, settings):
    slow_z = "$112=1500", "$122=200"
    with (
        real_board(reference_data, tmp_path, *FAST_HOMING, *slow_z, *settings, stock=True, xyz=True) as board,
        driver(board, **GANTRY) as table,
    ):
        facts = home(table)
        assert (facts.z_homes_at, facts.limits("z")[:2]) == (end, (25, 200))
        for target_mm in [(0, 0, 12.5), (10, 5, 3.3), (0, 0, 0)]:
            assert visit(table, target_mm) == pytest.approx(target_mm, abs=0.02)
            assert board.truth_mm() == pytest.approx(target_mm, abs=0.05)


def test_a_build_that_leaves_z_unhomed_is_refused_for_a_gantry(reference_data, tmp_path):
    with (
        real_board(reference_data, tmp_path, *FAST_HOMING, xyz=True) as board,
        driver(board, **GANTRY) as table,
        pytest.raises(InputError, match="homing leaves out Z; flash GRBL's stock build"),
    ):
        home(table)


def test_a_rail_with_a_turntable_on_the_boards_y(reference_data, tmp_path):
    keys = {"travel_mm": 400, "travel_deg": 350, "turntable_axis": "y"}
    with real_board(reference_data, tmp_path, *FAST_HOMING) as board, driver(board, **keys) as table:
        assert home(table).turning == pytest.approx((5000 / 60, 500, 1 / 57.143))
        board.lose_steps()
        visit(table, (4, 3))
        assert board.truth_mm() == pytest.approx((3, 3), abs=0.05)
        assert table.measure_slip_mm() == pytest.approx((-1, 0), abs=0.06)


def corners_match(board, table):
    home(table)
    home_mm = board.truth_mm()  # grblHAL's simulator sees a switch late when the computer is busy
    for target_mm in [(20, 20), (0, 20), (0, 0)]:
        assert visit(table, target_mm) == pytest.approx(np.subtract(board.truth_mm(), home_mm), abs=0.02)
        assert read_back(table) == pytest.approx(target_mm, abs=0.03)


def test_grbl_reaches_its_edges_with_soft_limits_as_advised(reference_data, tmp_path):
    settings = "$23=0", "$3=3", "$20=1", "$130=25", "$131=25"
    with (
        real_board(reference_data, tmp_path, *FAST_HOMING, *settings) as board,
        driver(board, travel_mm=(20, 20)) as table,
    ):
        corners_match(board, table)


@pytest.mark.parametrize(
    "settings", [("$130=30", "$131=30"), ("$130=115", "$131=115"), ("$22=9", "$130=25", "$131=25")]
)
def test_grblhal_on_native_usb_reaches_its_edges_with_both_limits(tmp_path, settings):
    with (
        grblhal_board(tmp_path, "$20=1", "$21=1", *settings, native_usb=True) as board,
        driver(board, travel_mm=(20, 20)) as table,
    ):
        corners_match(board, table)


@pytest.mark.parametrize(
    ("settings", "keys", "fix"),
    [
        (["$22=5"], {"homing": "manual"}, r"set \$22=1"),
        (["$10=1"], {}, r"set \$10=49"),
        (["$20=1", "$21=1", "$130=1255"], {}, r"set \$130=1260"),
        (["$44=1"], {}, r"set \$44=3"),
    ],
)
def test_grblhal_is_refused_with_the_fix(tmp_path, settings, keys, fix):
    with (
        grblhal_board(tmp_path, *settings) as board,
        driver(board, **keys) as table,
        pytest.raises(InputError, match=fix),
    ):
        table.connect()


def test_grblhal_that_homes_z_first_names_the_fix(tmp_path):
    with (
        grblhal_board(tmp_path, "$44=4", "$45=3", "$132=1", "$122=500") as board,
        driver(board) as table,
        pytest.raises(SafetyStopError, match=r"ALARM:9.*\$44=3"),
    ):
        home(table)
