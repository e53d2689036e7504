"""Where each recorded user is, and how it faces, at any place of its table."""

import math
from dataclasses import dataclass

import numpy as np

from ..common.arrays import XY, Array
from ..labelling.poses import quaternions, seen_from_station
from .rig_file import XYZ, RigFile, TableEntry, UserEntry
from .stage import ANGLE, Stage, stages


@dataclass(frozen=True)
class Mount:
    """Places are its table's, (..., width)."""

    entry: TableEntry | UserEntry
    stage: Stage
    still_mm: XYZ | None  # where the user stands, if it stands still

    @property
    def station_moves(self) -> bool:
        return self.stage.entry.carries == "station"

    @property
    def moves(self) -> bool:
        """Whether either end of its link does."""
        return self.still_mm is None or self.station_moves

    @property
    def turns(self) -> bool:
        return self.moves and ANGLE in self.stage.axes

    @property
    def offset_mm(self) -> XYZ:
        """Of the labelled point, along the carriage's axes."""
        given_mm = self.entry.offset_mm if isinstance(self.entry, UserEntry) else None
        return given_mm or (self.stage.entry.arm_mm, 0, 0)

    @property
    def absolute_mm(self) -> float | None:
        """A label's uncertainty in the room; None unless all that it depends on was surveyed."""
        parts_mm = [self.stage.entry.absolute_mm] if self.moves else []
        if isinstance(self.entry, UserEntry) and not self.station_moves:
            parts_mm.append(self.entry.survey_accuracy_mm)
        known_mm = [mm for mm in parts_mm if mm is not None]
        return math.hypot(*known_mm) if known_mm == parts_mm else None

    @property
    def outline_mm(self) -> tuple[XY, ...]:
        """A polygon round all of its labels, seen from above."""
        table, (along_mm, left_mm, _) = self.stage.entry, self.offset_mm
        if self.still_mm and not self.moves:
            return (self.still_mm[:2],) * 4
        if self.turns:
            arm_deg = table.arm_deg + math.degrees(math.atan2(left_mm, along_mm))
            own_arm = table.model_copy(update={"arm_mm": math.hypot(along_mm, left_mm), "arm_deg": arm_deg})
            return own_arm.outline_mm(table.travel_mm, table.travel_deg)
        shift_mm = (self.label_mm(np.zeros(self.stage.width)) - table.origin_mm)[:2]
        return tuple((x, y) for x, y in (shift_mm + table.outline_mm(table.travel_mm)).tolist())

    def label_mm(self, place_mm: Array) -> Array:
        """(..., 3) in the room: the end of the link that moves, or else the user."""
        if self.still_mm and not self.moves:
            return np.full((*place_mm.shape[:-1], 3), self.still_mm, float)
        return self.stage.to_room(place_mm, self.offset_mm)

    def orientation(self, place_mm: Array) -> Array:
        """(..., 4), NaN if unknown. A station's is its turn since home."""
        entry, heading_deg = self.entry, self.stage.heading_deg(place_mm)
        if self.station_moves:
            return quaternions(heading_deg - self.stage.heading_deg(np.zeros(self.stage.width)))
        facing_deg = entry.facing_deg if entry.facing_deg is not None else 0 if self.turns else np.nan
        return quaternions(facing_deg + heading_deg * self.moves, entry.tilt_deg, entry.roll_deg)

    def seen_mm(self, place_mm: Array) -> Array:
        """(..., 3): where the user is, relative to an array that stays where the rig file puts it.

        It gives the direct path, whichever end moves.
        """
        label_mm = self.label_mm(place_mm)
        if self.still_mm is None or not self.station_moves:
            return label_mm
        home_mm = self.label_mm(np.zeros(self.stage.width))
        return seen_from_station(self.still_mm, label_mm, self.orientation(place_mm), home_mm)


def mounts(rig: RigFile) -> tuple[Mount, ...]:
    """One for each rider of a rig with tables."""
    by_table, entries = stages(rig), (*rig.tables, *rig.users)
    return tuple(
        Mount(entry, by_table[rig.table_of[rider]], rig.still_mm(rider))
        for rider, entry in enumerate(entries)
    )
