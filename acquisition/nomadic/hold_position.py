"""Where each table's user stands during a walk-through."""

import numpy as np

from ...common.arrays import XY
from ..devices.keep_out import FreeArea
from ..planning.plan import Plan
from ..rig_file import RigFile
from ..stage import stages
from .session_file import SessionFile

MARGIN_MM = 10  # from a keep-out zone, for the small moves of the checks


def parking_plan(session: SessionFile, rig: RigFile) -> Plan:
    """A plan of one point."""
    rig.require_tables()
    if problem := rig.unknown_table(session.positions_mm):
        raise session.error("positions_mm", problem)
    floors = tuple(FreeArea.of(stage) for stage in stages(rig))
    places_mm: list[XY] = []
    for table, floor in zip(rig.tables, floors, strict=True):
        centre_mm = table.travel_mm[0] / 2, table.travel_mm[1] / 2
        place_mm = session.positions_mm.get(table.name) or floor.nearest(centre_mm, MARGIN_MM)
        if not floor.reaches(place_mm):
            problem = "is in one of the rig file's keep-out zones, or cut off by them; choose another place"
            if not all(0 <= mm <= most_mm for mm, most_mm in zip(place_mm, table.travel_mm, strict=True)):
                problem = f"is past the travel of {list(table.travel_mm)} mm; give table coordinates"
            raise session.error(f"positions_mm.{table.name}", problem)
        places_mm.append(place_mm)
    return Plan(np.array([places_mm], float), np.ones((1, len(floors)), bool), np.array([1]), 0, floors)
