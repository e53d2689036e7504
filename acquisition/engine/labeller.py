"""From a capture and where the carriages were, to labelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...common.arrays import Array
from ...labelling.records import LABELS, Samples
from ...rig.radio import Frame
from ..rig_file import RigFile


@dataclass(frozen=True)
class Shot:
    """One capture. Positions are (tables, 2) in table coordinates, NaN for a table that is lost."""

    point: int
    frame: Frame
    csi: Array  # complex64 (tables, antennas, subcarriers)
    time_ns: int  # UTC
    commanded_mm: Array
    readback_mm: Array
    carriages_mm: Array  # where the carriages are taken to have been: the label
    uncertainty_mm: Array  # (tables,)
    side_channels: dict[str, float] = field(default_factory=dict[str, float])


class Labeller:
    def __init__(self, rig: RigFile) -> None:
        self.users = np.array([table.user for table in rig.tables])
        self._origins_mm = np.array([table.origin_mm for table in rig.tables])
        self._axes = np.array([table.to_room(np.eye(2)) - table.origin_mm for table in rig.tables])

    def to_room(self, carriages_mm: Array) -> Array:
        """(tables, 2) to (tables, 3)."""
        return (carriages_mm[:, None] @ self._axes)[:, 0] + self._origins_mm

    def samples(
        self, shot: Shot, tables: Sequence[int], epoch: int, scenario: int, flags: Sequence[int]
    ) -> Samples:
        chosen, frame = np.array(tables), shot.frame
        labels = np.zeros(len(chosen), LABELS)
        labels["table"], labels["user"] = chosen, self.users[chosen]
        labels["scenario"], labels["point"], labels["epoch"] = scenario, shot.point, epoch
        labels["time_ns"], labels["station_time_ns"], labels["seq"] = (
            shot.time_ns,
            frame.station_time_ns,
            frame.seq,
        )
        labels["position_mm"] = self.to_room(shot.carriages_mm)[chosen]
        labels["commanded_mm"], labels["readback_mm"] = shot.commanded_mm[chosen], shot.readback_mm[chosen]
        labels["uncertainty_mm"], labels["flags"] = shot.uncertainty_mm[chosen], flags
        tables_mm = shot.carriages_mm[None].repeat(len(chosen), 0)
        return Samples(
            labels, frame.raw[labels["user"]], frame.scale, tables_mm, frame.gain_db, shot.side_channels
        )
