# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false, reportPrivateImportUsage=false
# pyright: reportCallIssue=false
"""An xarray view as a Source. Its coordinates hold the radio's facts, so any selection from it works."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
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

Stored = tuple[Any, Any]  # CSI, and the station's gains or None

AXES = ("sample", "antenna", "subcarrier")
GROUPS_AT_ONCE = 512  # their results wait in memory


@dataclass(frozen=True)
class DaskSource(Source):
    view: Any

    def subset(self, rows: Array) -> Source:
        return source_of_view(self.view.isel(sample=rows)).times(self.turns)

    def _chunks(self) -> tuple[list[Stored], Array]:
        """Each chunk's delayed CSI and gains, and the rows at which the chunks begin and end."""
        csi, gain_db = self.read(np.arange(len(self)))
        chunks = csi.to_delayed().ravel()
        gains = [None] * len(chunks) if gain_db is None else gain_db.to_delayed().ravel()
        return list(zip(chunks, gains, strict=True)), np.cumsum([0, *csi.chunks[0]])

    def results(self, work: Callable[[Block], Result], groups: Iterable[Array]) -> Iterator[Result]:
        """One task takes all that is wanted from a chunk. Indexing for each group would cost far more."""
        (chunks, bounds), groups = self._chunks(), list(groups)
        shared = dask.delayed(partial(Reader(self.radios, self.turns).results, work=work), traverse=False)
        for start in range(0, len(groups), GROUPS_AT_ONCE):
            chosen, tasks = groups[start : start + GROUPS_AT_ONCE], list[Any]()
            wanted = _by_chunk(np.unique(np.concatenate(chosen)), bounds)
            taken = {number: dask.delayed(_rows_of)(chunks[number], rows) for number, rows in wanted.items()}
            for rows in chosen:
                own = _by_chunk(np.sort(rows), bounds)
                parts = [(taken[number], wanted[number].searchsorted(own[number])) for number in own]
                tasks.append(
                    dask.delayed(_joined)(shared, parts, rows.argsort().argsort(), self.labels[rows])
                )
            yield from chain.from_iterable(dask.compute(*tasks))

    def columns(self, work: Callable[[Block], Columns], *names: str) -> Any:
        """An xarray.Dataset. Nothing is read until it is computed."""
        task, kind = dask.delayed(Reader(self.radios, self.turns).columns), column_type(names)
        shared, (chunks, bounds) = dask.delayed(work, traverse=False), self._chunks()
        parts = [
            dask.array.from_delayed(task(*stored, self.labels[start:end], shared, kind), (end - start,), kind)
            for stored, (start, end) in zip(chunks, pairwise(bounds.tolist()), strict=True)
        ]
        found = dask.array.concatenate(parts)
        kept = {name: values for name, values in self.view.coords.items() if "sample" in values.dims}
        return xarray.Dataset({name: ("sample", found[name]) for name in names}, kept, self.view.attrs)


def _by_chunk(rows: Array, bounds: Array) -> dict[int, Array]:
    """Rising rows, counted from the start of each chunk that has any."""
    numbers = bounds.searchsorted(rows, "right") - 1
    return {number: rows[numbers == number] - bounds[number] for number in np.unique(numbers).tolist()}


def _index(rows: Array) -> Array | slice:
    """A slice copies nothing."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _rows_of(stored: Stored, rows: Array) -> Stored:
    (csi, gain_db), index = stored, _index(rows)
    return csi[index], None if gain_db is None else gain_db[index]


def _joined(
    work: Callable[[Any, Any, Array], Result], parts: list[tuple[Stored, Array]], order: Array, labels: Array
) -> Result:
    csi, gains = zip(*(_rows_of(*part) for part in parts), strict=True)
    gain_db = None if gains[0] is None else np.concatenate(gains)[order]
    return work(np.concatenate(csi)[_index(order)], gain_db, labels)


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

    def read(rows: Array) -> Stored:
        return _rows_of((csi, gain_db), rows)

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
