"""The pieces in which a dataset is audited, so that each fits the memory however large the whole is."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ..dsp.features import Band
from ..records import Setup
from ..store import layout
from ..store.metadata import Metadata
from .neighbours import REACH

NEW_ROOM = "room-changed"  # the reason of an epoch whose samples cannot be compared with earlier ones
STRIP_SAMPLES = 2**16
MARGIN_STEPS = 8  # twice the distance of a sample's farthest neighbour

Scan = Callable[[Callable[[Array], Array]], Array]  # applies a function to all LABELS


@dataclass(frozen=True)
class Strips:
    """Of one table. Each takes in a margin of the next, where it sees what that one sees."""

    axis: int = 1
    cuts_mm: tuple[float, ...] = ()
    margin_mm: float = 0

    @classmethod
    def over(cls, places_mm: Array, wavelength_mm: float) -> "Strips":
        places_mm = places_mm[np.isfinite(places_mm).all(axis=1)]
        if (count := math.ceil(len(places_mm) / STRIP_SAMPLES)) < 2:
            return cls()
        sides_mm = np.ptp(places_mm, axis=0)
        axis = int(sides_mm[0] < 2 * sides_mm[1])  # between the rows, unless there are few
        spots = len(np.unique(places_mm @ [1, 1j]))  # heights, angles and repeats share theirs
        step_mm = max(math.sqrt(sides_mm.prod() / spots), sides_mm.max() / spots)
        cuts_mm = np.unique(np.quantile(places_mm[:, axis], np.arange(1, count) / count))
        return cls(axis, tuple(cuts_mm.tolist()), min(MARGIN_STEPS * step_mm, 2 * REACH * wavelength_mm))


@dataclass(frozen=True)
class Patch:
    """Samples that can vouch for each other: of one table, scenario, room, set of stations and strip."""

    key: tuple[int, int]
    table: int
    rows: Array
    own: Array  # a mask; every sample is one patch's own
    # Half the margin too. Where either of two rows may be the wrong one, no strip can leave it to the next.
    judged: Array
    missing_stations: int = 0


def places_mm(labels: Array) -> Array:
    """On the table, where the rows run along x; in the room if the source does not say."""
    return np.where(np.isfinite(labels["commanded_mm"]), labels["commanded_mm"], labels["position_mm"][:, :2])


def _without_typos(along_mm: Array, margin_mm: float) -> Array:
    """A single label far from those before and after it stays in their strip, where it can be found out."""
    before, own, after = along_mm[:-2], along_mm[1:-1], along_mm[2:]
    typos = np.flatnonzero((np.abs(before - after) < margin_mm / 2) & (np.abs(own - before) > 2 * margin_mm))
    if len(typos) < len(along_mm) / 100:  # or users take turns
        along_mm[typos + 1] = before[typos]
    return along_mm


def patches(
    path: Path, setup: Setup, scan: Scan, strips_of: Callable[[int, Array], Strips]
) -> Iterator[Patch]:
    """`strips_of` is given a table, and the places of its samples in one scenario and room."""
    epochs = Metadata(path).epochs() if (path / layout.DATABASE).exists() else []
    changes = [epoch["epoch"] for epoch in epochs if epoch["reason"] == NEW_ROOM]
    # With next to no subcarriers, all that tells places apart is the antennas' gains, which an epoch renews.
    by_epoch = Band.of_radio(setup.radio()).steady_gains

    def areas(labels: Array) -> Array:
        rooms = (
            labels["epoch"].astype(int) if by_epoch else np.searchsorted(changes, labels["epoch"], "right")
        )
        missing = labels["missing_stations"].astype(int)
        return rooms * 2**48 + missing * 2**32 + labels["scenario"].astype(int) * 2**16 + labels["table"]

    for area in np.unique(scan(lambda labels: np.unique(areas(labels)))).tolist():
        if not setup.tables[table := area % 2**16].moves:
            continue
        rows = np.flatnonzero(scan(lambda labels, area=area: areas(labels) == area))
        found_mm = scan(lambda labels, area=area: places_mm(labels[areas(labels) == area]))
        strips = strips_of(table, found_mm)
        along_mm = _without_typos(np.nan_to_num(found_mm[:, strips.axis]), strips.margin_mm)
        for strip, (low_mm, high_mm) in enumerate(pairwise((-math.inf, *strips.cuts_mm, math.inf))):
            inside = (along_mm >= low_mm - strips.margin_mm) & (along_mm < high_mm + strips.margin_mm)
            own, judged = (
                (along_mm[inside] >= low_mm - more_mm) & (along_mm[inside] < high_mm + more_mm)
                for more_mm in (0, strips.margin_mm / 2)
            )
            if own.any():
                yield Patch((area, strip), table, rows[inside], own, judged, area >> 32 & 0xFFFF)
