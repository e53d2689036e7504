"""What the GRBL driver adds to a stop: four twin tables, each moved, synchronised and read back twice."""

import time
from contextlib import ExitStack, closing

from harness import benchmark, figure

from table_helpers import QUICK_HOMING, home

from csirig.rig.drivers import open_table
from csirig.rig.motion import move_time_s
from csirig.rig.table import TableLink
from csirig.rig.twin.boards.server import TwinTables
from csirig.rig.twin.boards.spec import TwinTableSpec

STEP_MM = 5


def time_stops(count, stops, realtime):
    """Seconds a stop: on the clock, and of the driver's CPU."""
    with TwinTables([TwinTableSpec(settings=QUICK_HOMING)] * count, realtime) as twin, ExitStack() as stack:
        tables = [stack.enter_context(closing(open_table(TableLink(name="t", port=p)))) for p in twin.ports]
        for table in tables:
            home(table)
        for stop in range(stops + 1):
            if stop == 1:  # the first move also sets the feed rate
                began_s, cpu_s = time.perf_counter(), time.thread_time()
            for table in tables:
                table.start_move((STEP_MM * abs(stop % 400 - 200) if not realtime else STEP_MM * stop, 0))
            for table in tables:
                table.wait_for_stop()
            for _ in range(2):
                for table in tables:
                    table.request_position()
                for table in tables:
                    table.read_position()
        return (time.perf_counter() - began_s) / stops, (time.thread_time() - cpu_s) / stops


with benchmark(__doc__) as arguments:
    figure(
        "Driver's CPU a stop, four tables",
        1000 * time_stops(4, 100 if arguments.quick else 5000, False)[1],
        "ms",
    )
    limit_s = float(move_time_s(STEP_MM, 5000 / 60, 500))
    for count in (1, 4):
        wall_s, _ = time_stops(count, 3 if arguments.quick else 40, True)
        figure(f"Real-time 5 mm stop over the motion alone, {count} table(s)", wall_s / limit_s, "x")
