"""From a capture and where the users were, to labelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...common.arrays import Array
from ...labelling.evidence import Claim
from ...labelling.poses import Poses
from ...labelling.records import Samples, blank_labels
from ...rig.radio import Frame
from ..rig_file import RigFile


@dataclass(frozen=True)
class Measurement:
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
    speed_mm_s: Array | float = 0.0  # (tables,), if any was moving
    fresh: Array | bool = False  # (tables,): whether the CSI was shown to be this user's, from this moment
    poses: Poses | None = None  # from a tracker, in place of the carriages'


class Labeller:
    def __init__(self, rig: RigFile) -> None:
        self.users = np.array([rider.user for rider in rig.riders])
        self._origins_mm = np.reshape([table.origin_mm for table in rig.tables], (-1, 3))
        self._axes = np.reshape([each.to_room(np.eye(2)) - each.origin_mm for each in rig.tables], (-1, 2, 3))

    def to_room(self, carriages_mm: Array) -> Array:
        """(tables, 2) to (tables, 3)."""
        return (carriages_mm.reshape(-1, 1, 2) @ self._axes)[:, 0] + self._origins_mm

    def _on_tables(self, measurement: Measurement) -> Poses:
        """At rest or in flight."""
        count = len(self.users)
        unknown, speed_mm_s = np.full((count, 4), np.nan), np.broadcast_to(measurement.speed_mm_s, count)
        return Poses(self.to_room(measurement.carriages_mm), unknown, measurement.uncertainty_mm, speed_mm_s)

    def samples(
        self, measurement: Measurement, tables: Sequence[int], epoch: int, scenario: int, flags: Sequence[int]
    ) -> Samples:
        chosen, frame = np.array(tables), measurement.frame
        labels = blank_labels(len(chosen))
        labels["table"], labels["user"] = chosen, self.users[chosen]
        labels["scenario"], labels["point"], labels["epoch"] = scenario, measurement.point, epoch
        labels["time_ns"], labels["station_time_ns"], labels["seq"] = (
            measurement.time_ns,
            frame.station_time_ns,
            frame.seq,
        )
        (measurement.poses or self._on_tables(measurement)).label(labels, chosen)
        labels["commanded_mm"], labels["readback_mm"] = (
            measurement.commanded_mm[chosen],
            measurement.readback_mm[chosen],
        )
        labels["flags"] = flags
        labels["evidence"] = np.broadcast_to(measurement.fresh, len(self.users))[chosen] * Claim.FRESH
        tables_mm = measurement.carriages_mm[None].repeat(len(chosen), 0)
        return Samples(
            labels,
            frame.raw[labels["user"]],
            frame.scale,
            tables_mm,
            frame.gain_db,
            measurement.side_channels,
        )
