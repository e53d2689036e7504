"""From a capture and where the users were, to labelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...common.arrays import Array
from ...labelling.columns import CARRIAGE_COLUMNS, STATION_COLUMNS
from ...labelling.evidence import Claim
from ...labelling.poses import Poses
from ...labelling.records import Samples, blank_labels
from ...rig.radio import Frame
from ..mount import mounts
from ..rig_file import RigFile
from ..stage import ANGLE, Z


@dataclass(frozen=True)
class Measurement:
    """One capture. Positions are places, (tables, width), NaN for a table that is lost."""

    point: int
    frame: Frame
    csi: Array  # complex64 (tables, antennas, subcarriers), of each table's own user
    time_ns: int  # UTC
    commanded_mm: Array
    readback_mm: Array
    carriages_mm: Array  # where the carriages are taken to have been: the label
    uncertainty_mm: Array  # (tables,)
    side_channels: dict[str, float] = field(default_factory=dict[str, float])
    speed_mm_s: Array | float = 0.0  # (tables,), if any was moving
    fresh: Array | bool = False  # (tables,): whether the CSI was shown to be this user's, from this moment
    poses: Poses | None = None  # from a tracker, in place of the carriages'

    @property
    def fresh_by_table(self) -> Array:
        return np.zeros(len(self.csi), bool) | self.fresh


class Labeller:
    """Arrays that it is given are by table. Those that it gives are by rider."""

    def __init__(self, rig: RigFile) -> None:
        self.users = np.array([rider.user for rider in rig.riders])
        self.table_of = np.array(rig.table_of)
        self.mounts = mounts(rig)
        width = self.mounts[0].stage.width if self.mounts else 2
        self._turning = [rider for rider, mount in enumerate(self.mounts) if mount.turns]
        self._still = [rider for rider, mount in enumerate(self.mounts) if not mount.moves]
        # All but the turning ones are linear, and one product labels them in a tenth of the time.
        corners_mm = np.vstack([np.zeros(width), np.eye(width)])
        room_mm = np.reshape([mount.label_mm(corners_mm) for mount in self.mounts], (-1, width + 1, 3))
        self._origins_mm, self._axes = room_mm[:, 0], room_mm[:, 1:] - room_mm[:, :1]
        self._at_home = np.reshape([mount.orientation(corners_mm[0]) for mount in self.mounts], (-1, 4))
        # What a column of a place is divided by to give the stored number; NaN where none is stored.
        self._units_mm = np.ones((len(self.users), width))
        for units_mm, mount in zip(self._units_mm, self.mounts, strict=False):
            units_mm[Z:] = [1 if Z in mount.stage.axes else np.nan, mount.stage.mm_per_deg][: width - Z]
            units_mm[ANGLE:] *= 1 if ANGLE in mount.stage.axes else np.nan
        self._units_mm[self._still] = np.nan

    def to_room(self, carriages_mm: Array) -> Array:
        """(tables, width) to the labels, (riders, 3)."""
        if not self.mounts:
            return self._origins_mm
        places_mm = carriages_mm[self.table_of]
        room_mm = (places_mm[:, None] @ self._axes)[:, 0] + self._origins_mm
        for rider in self._turning:
            room_mm[rider] = self.mounts[rider].label_mm(places_mm[rider])
        for rider in self._still:
            room_mm[rider] = self._origins_mm[rider]
        return room_mm

    def read_back_mm(self, labels: Array) -> Array:
        """(samples, width): the places at which stored samples were read back."""
        stored = np.column_stack([labels["readback_mm"], labels["readback_z_mm"], labels["readback_deg"]])
        places_mm = stored[:, : self._units_mm.shape[1]] * self._units_mm[labels["table"]]
        places_mm[:, Z:] = np.nan_to_num(places_mm[:, Z:])
        return places_mm

    def _on_tables(self, measurement: Measurement) -> Poses:
        """At rest or in flight."""
        carriages_mm, orientation = measurement.carriages_mm, self._at_home.copy()
        for rider in self._turning:
            orientation[rider] = self.mounts[rider].orientation(carriages_mm[self.table_of[rider]])
        uncertainty_mm = measurement.uncertainty_mm[self.table_of]
        speed_mm_s = (np.zeros(len(carriages_mm)) + measurement.speed_mm_s)[self.table_of]
        for rider in self._still:
            uncertainty_mm[rider] = speed_mm_s[rider] = 0
        return Poses(self.to_room(carriages_mm), orientation, uncertainty_mm, speed_mm_s)

    def samples(
        self, measurement: Measurement, riders: Sequence[int], epoch: int, scenario: int, flags: Sequence[int]
    ) -> Samples:
        chosen, frame = np.array(riders), measurement.frame
        tables, units_mm = self.table_of[chosen], self._units_mm[chosen]
        labels = blank_labels(len(chosen))
        labels["table"], labels["user"] = chosen, self.users[chosen]
        labels["scenario"], labels["point"], labels["epoch"] = scenario, measurement.point, epoch
        labels["time_ns"], labels["station_time_ns"], labels["seq"] = (
            measurement.time_ns,
            frame.station_time_ns,
            frame.seq,
        )
        (measurement.poses or self._on_tables(measurement)).label(labels, chosen)
        for kind, places_mm in ("commanded", measurement.commanded_mm), ("readback", measurement.readback_mm):
            stored = places_mm[tables] / units_mm
            labels[f"{kind}_mm"] = stored[:, :Z]
            for column, units in zip(range(Z, stored.shape[1]), ("z_mm", "deg"), strict=False):
                labels[f"{kind}_{units}"] = stored[:, column]
        labels["flags"] = flags
        labels["evidence"] = measurement.fresh_by_table[tables] * Claim.FRESH.value
        stood = (measurement.carriages_mm[self.table_of] / self._units_mm)[None].repeat(len(chosen), 0)
        further = zip(CARRIAGE_COLUMNS.values(), range(Z, stood.shape[2]), strict=False)
        return Samples(
            labels,
            frame.raw[labels["user"]],
            frame.scale,
            stood[..., :Z],
            frame.gain_db,
            measurement.side_channels,
            {column.name: stood[..., axis] for column, axis in further},
        )


def with_stations(samples: Samples, measurement: Measurement, epochs: Sequence[int]) -> Samples:
    """Adds each of several stations' stamps and epoch, and marks those that are missing."""
    frame = measurement.frame
    if not frame.parts:
        return samples
    zero_ns = measurement.time_ns - frame.monotonic_ns
    stamps = [
        (zero_ns + part.monotonic_ns, part.station_time_ns, part.seq, epoch) if part else (-1,) * 4
        for part, epoch in zip(frame.parts, epochs, strict=True)
    ]
    columns = np.array(stamps, np.int64).T[:, None].repeat(len(samples.labels), 1)
    samples.labels["missing_stations"] = frame.missing_stations
    own = {column.name: values for column, values in zip(STATION_COLUMNS, columns, strict=True)}
    return replace(samples, context={**samples.context, **own})
