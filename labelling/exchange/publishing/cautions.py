"""What an export's files would not tell a reader who knows only their layout."""

from collections.abc import Iterator

import numpy as np

from ...curation.wording import counted, listed
from ..parts import Part
from ..tables import INDEX, STATION_STAMPS


def layout_cautions(part: Part, format: str) -> Iterator[str]:
    """For the command's output and the top of the data card."""
    setup = part.setup
    if partial := len(part) - part.counts("missing_stations").get(0, 0):
        yield (
            f"{part.name}: a station is missing from {counted(partial, 'sample')}, in which its antennas "
            f"hold NaN. The column missing_stations of {INDEX} marks them"
        )
    if setup.moving_end == "station":
        yield (
            f"{part.name}: the station's array moved and the users stood still. Each position is the "
            "array's, and the antennas' positions hold for its home"
        )
    if format == "hdf5":
        return
    lacking: dict[str, str] = {}
    if any(np.isfinite(labels["orientation"]).any() for labels in part.blocks()):
        lacking["the orientation"] = INDEX
    if len(setup.stations) > 1:
        lacking["each station's times and epochs"] = STATION_STAMPS
    if lacking:
        yield (
            f"{part.name}: this layout has no place for {listed(list(lacking))}; "
            f"see {listed(list(lacking.values()))}"
        )
