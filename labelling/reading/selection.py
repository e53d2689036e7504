"""Choosing samples by their labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError
from ..radio_traits import heard_by
from ..records import Setup

Names = int | str | Sequence[int | str] | Array
EDGE_MM = 1e-6  # a point on an area's edge is inside, whatever rounding did to it


def indices_of(given: Names, names: Sequence[str], what: str) -> list[int]:
    """Text is a name, in any letter case. A number is an index."""
    indices: list[int] = []
    for one in np.atleast_1d(np.asarray(given, object)).tolist():
        if isinstance(one, str):
            found = [i for i, name in enumerate(names) if name == one] or [
                i for i, name in enumerate(names) if name.casefold() == one.strip().casefold()
            ]
        else:
            found = [int(one)] if one in range(len(names)) else []
        if len(found) != 1:
            raise InputError(f"there is no {what} {one!r}; the {what}s are {', '.join(names)}")
        indices += found
    return indices


def inside(points_mm: Array, area_mm: ArrayLike) -> Array:
    corners = np.asarray(area_mm, float)
    if corners.shape not in ((2, 2), (2, 3)) or np.isnan(corners).any():
        raise InputError(
            f"an area is two corners, [[x, y], [x, y]] in mm, with or without z, not {corners.tolist()}"
        )
    low, high = corners.min(axis=0) - EDGE_MM, corners.max(axis=0) + EDGE_MM
    within = [(points_mm[:, n] >= low[n]) & (points_mm[:, n] <= high[n]) for n in range(len(low))]
    return np.all(within, axis=0)


def matching(
    labels: Array,
    setup: Setup,
    area_mm: ArrayLike | None = None,
    table: Names | None = None,
    scenario: Names | None = None,
    station: Names | None = None,
    **values: ArrayLike | None,
) -> Array:
    """A mask of the labels that meet every condition. `values` are those allowed for other fields."""
    if table is not None:
        values["table"] = indices_of(table, [each.name for each in setup.tables], "table")
    if scenario is not None:
        values["scenario"] = indices_of(scenario, [each.name for each in setup.scenarios], "scenario")
    mask = np.ones(len(labels), bool) if area_mm is None else inside(labels["position_mm"], area_mm)
    if station is not None:
        if not setup.stations:
            raise InputError("this dataset has one station, so there is none to choose")
        chosen = indices_of(station, [each.name for each in setup.stations], "station")
        mask &= heard_by(labels, setup.stations)[:, chosen].all(axis=1)
    for name, allowed in values.items():
        if allowed is not None:
            mask &= np.isin(labels[name], allowed)
    return mask
