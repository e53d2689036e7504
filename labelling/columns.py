"""The columns of a label: what is known about each sample beside its CSI.

To add a column, add one entry to COLUMNS. The journal, the database and the shards follow, and data that
was stored without the column reads as its `fill`. A released column never changes its name, type or meaning.
"""

from math import nan
from typing import NamedTuple


class Column(NamedTuple):
    name: str
    dtype: str
    description: str
    units: str = ""
    parts: str = ""  # of a vector, one letter each, such as "xyz"
    fill: float = 0  # stands for "not known"


FIRST_RELEASE = (
    Column("sample_id", "<i8", "never reused; splits refer to it"),
    Column("table", "<i2", "index into the `table_names` attribute"),
    Column("user", "<i2", "the station's number for the user"),
    Column("scenario", "<i2", "index into the `scenario_names` attribute"),
    Column("point", "<i4", "the point of the plan, or the slot of a session"),
    Column("epoch", "<i4", "antenna phases and furniture may differ between epochs"),
    Column("time_ns", "<i8", "UTC, from 1970-01-01", "ns"),
    Column("station_time_ns", "<i8", "on the station's own clock", "ns"),
    Column("seq", "<i8", "the station's count of pilots"),
    Column("position_mm", "<f8", "the user's antenna in the room, right-handed, z up", "mm", "xyz", nan),
    Column("commanded_mm", "<f8", "on the table", "mm", "xy", nan),
    Column("readback_mm", "<f8", "on the table, as its controller reported", "mm", "xy", nan),
    Column("uncertainty_mm", "<f4", "95%, relative to the table's other samples", "mm", fill=nan),
    Column("flags", "<u2", "bits for findings of signal quality that repeated on a retake"),
)

COLUMNS = [
    *FIRST_RELEASE,
    Column(
        "evidence",
        "<u2",
        "bits for the claims that passed a check: 1 fresh CSI, 2 position, 4 geometry, 8 same room",
    ),
    Column("orientation", "<f4", "unit quaternion from the user's frame to the room's", "1", "xyzw", nan),
    Column("speed_mm_s", "<f4", "of the user during the capture; 0 at rest", "mm/s", fill=nan),
    Column("commanded_z_mm", "<f8", "on a gantry, from its home", "mm", fill=nan),
    Column("readback_z_mm", "<f8", "on a gantry, as its controller reported", "mm", fill=nan),
    Column("commanded_deg", "<f8", "on a turntable, from its home", "deg", fill=nan),
    Column("readback_deg", "<f8", "on a turntable, as its controller reported", "deg", fill=nan),
    Column("missing_stations", "<u2", "bit n: station n gave no CSI, and its antennas hold NaN"),
]


# What is stored with each sample beside its label, as one number for each carriage or for each station.
# A dataset has these only if it has such an axis, or several stations.
CARRIAGE_COLUMNS = {
    "z": Column("tables_z_mm", "<f8", "every gantry's z, from its home; NaN if unknown", "mm", fill=nan),
    "angle": Column("tables_deg", "<f8", "every turntable's angle; NaN if unknown", "deg", fill=nan),
}
STATION_COLUMNS = (
    Column("stations_time_ns", "<i8", "UTC of each station's capture; -1 if it is missing", "ns", fill=-1),
    Column("stations_clock_ns", "<i8", "the same on its own clock; -1 if it is missing", "ns", fill=-1),
    Column("stations_seq", "<i8", "each station's count of pilots; -1 if it is missing", fill=-1),
    Column("stations_epoch", "<i4", "in which each station's phases began; -1 if it is missing", fill=-1),
)
CONTEXT_COLUMNS = (*CARRIAGE_COLUMNS.values(), *STATION_COLUMNS)
