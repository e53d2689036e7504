"""Where each table's user stands during a walk-through."""

import numpy as np

from ...common.arrays import Place
from ...labelling.curation.wording import counted
from ..devices.keep_out import FreeArea
from ..planning.plan import Plan
from ..rig_file import RigFile
from ..stage import Stage, stages
from .session_file import SessionFile

MARGIN_MM = 10  # from a keep-out zone, for the small moves of the checks


def parking_plan(session: SessionFile, rig: RigFile) -> Plan:
    """A plan of one point."""
    rig.require_tables()
    for key in "positions_mm", "angles_deg":
        if problem := rig.unknown_table(getattr(session, key)):
            raise session.error(key, problem)
    floors = tuple(FreeArea.of(stage) for stage in stages(rig))
    places_mm = [_place_mm(session, stage, floor) for stage, floor in zip(stages(rig), floors, strict=True)]
    return Plan(np.array([places_mm], float), np.ones((1, len(floors)), bool), np.array([1]), 0, floors)


def _place_mm(session: SessionFile, stage: Stage, floor: FreeArea) -> Place:
    """The middle of each axis for which the session gives nothing."""
    table, linear = stage.entry, len(stage.entry.travel_mm)
    given_mm, given_deg = session.positions_mm.get(table.name), session.angles_deg.get(table.name)
    own = np.divide(table.travel, 2)
    if given_mm is not None:
        key = f"positions_mm.{table.name}"
        if len(given_mm) != linear:
            fix = f"give {', '.join(table.axes[:linear])}" if linear else "give its angle under angles_deg"
            raise session.error(key, f"has {counted(len(given_mm), 'number')}; for this table, {fix}")
        if not all(0 <= mm <= most_mm for mm, most_mm in zip(given_mm, table.travel_mm, strict=True)):
            raise session.error(
                key, f"is past the travel of {list(table.travel_mm)} mm; give table coordinates"
            )
        own[:linear] = given_mm
    if given_deg is not None:
        if not (table.travel_deg and 0 <= given_deg <= table.travel_deg):
            problem = (
                f"is past the travel of {table.travel_deg:g} degrees"
                if table.travel_deg
                else "is no turntable"
            )
            raise session.error(f"angles_deg.{table.name}", problem)
        own[linear] = given_deg
    place_mm = tuple(stage.place(own).tolist())
    if given_mm is None and given_deg is None:
        return floor.nearest(place_mm, MARGIN_MM)
    if not floor.reaches(place_mm):
        problem = "is in one of the rig file's keep-out zones, or cut off by them; choose another place"
        raise session.error(f"{'positions_mm' if given_mm else 'angles_deg'}.{table.name}", problem)
    return place_mm
