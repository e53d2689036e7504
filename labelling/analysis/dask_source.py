# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false, reportPrivateImportUsage=false
# pyright: reportCallIssue=false
"""An xarray view as a Source. Its coordinates hold the radio's facts, so any selection from it works."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import dask
import dask.array
import numpy as np
import xarray

from ...common.arrays import Array
from ...common.errors import InputError
from ..radio_traits import RadioTraits
from .source import ROW, Block, Columns, Reader, Result, Source, column_type, phasors

AXES = ("sample", "antenna", "subcarrier")
GROUPS_AT_ONCE = 512  # their results wait in memory


@dataclass(frozen=True)
class DaskSource(Source):
    view: Any

    def subset(self, rows: Array) -> Source:
        return source_of_view(self.view.isel(sample=rows)).times(self.turns)

    def results(self, work: Callable[[Block], Result], groups: Iterable[Array]) -> Iterator[Result]:
        task, groups = dask.delayed(Reader(self.radios, self.turns).results), list(groups)
        shared = dask.delayed(work, traverse=False)
        for start in range(0, len(groups), GROUPS_AT_ONCE):
            chosen = groups[start : start + GROUPS_AT_ONCE]
            tasks = [task(*self.read(rows), self.labels[rows], shared) for rows in chosen]
            yield from chain.from_iterable(dask.compute(*tasks))

    def columns(self, work: Callable[[Block], Columns], *names: str) -> Any:
        """An xarray.Dataset. Nothing is read until it is computed."""
        csi, gain_db = self.read(np.arange(len(self)))
        task, kind = dask.delayed(Reader(self.radios, self.turns).columns), column_type(names)
        shared, chunks = dask.delayed(work, traverse=False), csi.to_delayed().ravel()
        gains = [None] * len(chunks) if gain_db is None else gain_db.to_delayed().ravel()
        bounds = pairwise(np.cumsum([0, *csi.chunks[0]]).tolist())
        parts = [
            dask.array.from_delayed(task(*stored, self.labels[start:end], shared, kind), (end - start,), kind)
            for *stored, (start, end) in zip(chunks, gains, bounds, strict=True)
        ]
        found = dask.array.concatenate(parts)
        kept = {name: values for name, values in self.view.coords.items() if "sample" in values.dims}
        return xarray.Dataset({name: ("sample", found[name]) for name in names}, kept, self.view.attrs)


def source_of_view(view: Any) -> Source:
    if "csi" not in view or set(view.csi.dims) != set(AXES) or "clock_group" not in view.coords:
        raise InputError(
            f"a view needs `csi` along {', '.join(AXES)}, and the coordinates that to_xarray() gave it. "
            "To keep an axis, select with a list, as in isel(sample=[7])"
        )
    csi = view.csi.transpose(*AXES).astype(np.complex64).chunk({"antenna": -1, "subcarrier": -1}).data
    gain_db = None
    if "gain_db" in view:
        gain_db = view.gain_db.transpose(*AXES[:2]).chunk({"sample": csi.chunks[0], "antenna": -1}).data

    def read(rows: Array) -> tuple[Any, Any]:
        chosen = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
        return csi[chosen], None if gain_db is None else gain_db[chosen]

    corrections: dict[int, Array] = {}
    if "correction" in view.coords:
        corrections = dict(zip(view.corrected_epoch.values.tolist(), view.correction.values, strict=True))
    antennas_mm = view.antenna_position_mm.values if view.attrs["antennas_known"] else None
    return DaskSource(_labels(view), _radios(view), antennas_mm, phasors(corrections), read, view)


def _labels(view: Any) -> Array:
    labels, tables = np.empty(view.sizes["sample"], ROW), view.carriage.values
    labels["table"] = (view.table.values[:, None] == tables).argmax(1)
    labels["scenario"] = np.unique(view.scenario.values, return_inverse=True)[1]
    labels["epoch"], labels["position_mm"] = view.epoch.values, view.position_mm.values
    labels["seen_mm"] = view.coords.get("user_seen_mm", view.position_mm).values
    labels["still"] = view.still.values
    labels["time_s"] = view.point.values * view.attrs["interval_s"]
    labels["walker_mm"] = view.walker_mm.values[:, :2] if "walker_mm" in view.coords else np.nan
    return labels


def _radios(view: Any) -> tuple[RadioTraits, ...]:
    numbers = view.clock_group.values
    groups = tuple(tuple(np.flatnonzero(numbers == number).tolist()) for number in np.unique(numbers))
    bands_hz = np.broadcast_to(view.frequency_hz.values, (view.sizes["carriage"], view.sizes["subcarrier"]))
    if (np.diff(bands_hz) <= 0).any():
        raise InputError("a view's subcarriers must stay in rising order")
    return tuple(RadioTraits(tones_hz, groups, bool(view.attrs["has_phase"])) for tones_hz in bands_hz)
