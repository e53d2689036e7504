"""One twin table with its driver."""

import time
from contextlib import closing, contextmanager

from memory_lab import memory_lab, small_rig

from csirig.rig.drivers import open_table
from csirig.rig.table import TableLink
from csirig.rig.twin.boards.server import TwinTables
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.faults import Fault

QUICK_HOMING = {24: 5000, 25: 5000, 26: 0}


def home(table):
    facts = table.connect()
    table.start_homing()
    table.wait_for_stop()
    return facts


def read_back(table):
    table.request_position()
    return table.read_position()


def visit(table, target_mm, speed_mm_s=None):
    table.start_move(target_mm, speed_mm_s)
    table.wait_for_stop()
    return read_back(table)


class Bench:
    def __init__(self, twin, table):
        self.twin, self.table, self.board = twin, table, twin.tables[0].board

    def truth_mm(self):
        return tuple(self.twin.carriages_mm(time.monotonic_ns())[0])

    def inject(self, kind, **parameters):
        self.twin.inject(kind, 0, **parameters)


@contextmanager
def bench(*, realtime=False, homed=True, rig_keys=(), seed=0, **options):
    spec = TwinTableSpec(**options)
    with TwinTables([spec], realtime, seed) as twin:
        keys = {"name": "t1", "port": twin.ports[0], "homing": spec.homing, "travel_mm": spec.travel_mm}
        keys |= (
            {"travel_deg": spec.travel_deg, "turntable_axis": spec.axes()[-1].letter.lower()}
            if spec.travel_deg
            else {}
        )
        table = open_table(TableLink(**keys | dict(rig_keys)))
        try:
            if homed:
                home(table)
            yield Bench(twin, table)
        finally:
            table.close()


class MemoryBench:
    def __init__(self, lab, table):
        self.lab, self.table, self.board = lab, table, lab.tables[0].board

    def truth_mm(self):
        self.lab.carriages_mm()
        return self.board.carriage.steady_mm(self.board.now_s)

    def inject(self, kind, **parameters):
        self.lab.inject(Fault(kind=kind, table="t1", **parameters))


@contextmanager
def memory_bench(*, homed=True, rig_keys=(), travel_mm=(400, 400), **options):
    """As `bench` in real time, but on a simulated clock."""
    rig = small_rig(1, 1, travel_mm=travel_mm, table=rig_keys)
    with memory_lab(rig, table=options) as (wired, lab), closing(open_table(wired.tables[0])) as table:
        if homed:
            home(table)
        yield MemoryBench(lab, table)
