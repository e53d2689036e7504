"""One dataset, as the explorer's page asks about it. It only reads, and sees the dataset as it was opened."""

import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import CsirigError, InputError
from ...labelling.analysis.source import source_of, takes_of
from ...labelling.evidence import TITLES
from ...labelling.reading.dataset import Dataset, open_dataset
from ...labelling.reading.selection import indices_of
from ...labelling.store import layout
from ...labelling.store.metadata import Metadata
from ..monitoring.rendering import render
from ..monitoring.room_map import RoomMap
from .layers import Marks, layers_of
from .places import FIRST_PLACES, places_of, rows_at
from .sample_view import AngleViews, sample_view

MOST_VALUES = 50_000  # in one answer


class Exploration:
    def __init__(
        self,
        path: Path,
        estimates: Path | None = None,
        is_calibrated: bool = False,
        station: str | None = None,
    ) -> None:
        """With a `station`, it shows only that one's antennas, and every sample that it heard."""
        data = (
            open_dataset(path)
            if station is None
            else open_dataset(path, partial=True).select(station=station)
        )
        if not np.isfinite(data.positions_mm[:, :2]).all(1).any():
            raise InputError(f"{path}: has no recorded samples yet")
        self.data, self.setup, self._source, self.places = data, data.setup, source_of(data), places_of(data)
        self.stations = [each.name for each in data.setup.stations]
        if station is not None:
            chosen = data.setup.stations[indices_of(station, self.stations, "station")[0]]
            self._source, self.stations = self._source.with_antennas(chosen.antennas), [chosen.name]
        self._estimates_mm = _given_estimates_mm(estimates, data) if estimates else _stored_estimates_mm(data)
        self._layers = layers_of(data, self._source, self._estimates_mm, self.places)
        self._angles = AngleViews(self._source, is_calibrated, self.stations)
        # What the page asks for first: a coarse map of the first layer.
        self._opening = (next(iter(self._layers)), 0, min(self.places.levels[0].first, FIRST_PLACES))
        self._opening_lock = threading.Lock()
        firsts = [self.places.rows[level.start : level.first] for level in self.places.levels]
        spread = data.labels[np.concatenate(firsts)]  # enough to frame the room
        self.room = RoomMap(data.setup, lambda: [spread], spread[:0], np.empty(0, bool), None)

    def page(self) -> str:
        origin, step = self.room.place(np.array([(0, 0), (1, 0)]))
        facts = {
            "places": len(self.places.rows),
            "levels": list(map(asdict, self.places.levels)),
            "opening": self._opening[2],
            "columns": list(self._columns),
            "size_mm": self.places.size_mm,
            "on_grid": self.places.on_grid,
            "origin": origin.tolist(),
            "units_per_mm": step[0] - origin[0],
            "antennas": self.room.antennas,
            "areas": [list(map(float, area.view_box.split())) for area in self.room.areas],
            "tables": [table.name for table in self.setup.tables],
            "takes": self._takes(),
            "slider_unit": self.places.slider and self.places.slider.unit,
            "claims": [(int(claim), title) for claim, title in TITLES.items()],
            "layers": {
                name: {"title": own.title, "unit": own.unit, "meaning": own.meaning, "lacking": own.lacking}
                for name, own in self._layers.items()
            },
        }
        return render(
            "explorer.html", explored=self, radio=self._source.radio, facts=facts, layers=self._layers
        )

    def _takes(self) -> list[dict[str, Any]]:
        """Each is a run of places."""
        if not self.places.slider:
            return []
        marks = {take.scenario: take.marks for take in takes_of(self.data)}
        walks = [number for number, scenario in enumerate(self.setup.scenarios) if scenario.path_mm]
        found = np.unique(self.data.scenario[self.places.rows], return_index=True, return_counts=True)
        return [
            {
                "name": self.setup.scenarios[scenario].name,
                "start": start,
                "stop": start + count,
                "walk": walks.index(scenario) if scenario in walks else None,
                "marks": [(mark.elapsed_s, mark.key) for mark in marks.get(scenario, ())],
            }
            for scenario, start, count in np.transpose(found).tolist()
        ]

    @cached_property
    def _columns(self) -> dict[str, Array]:
        """Of each place. Positions are in the map's units."""
        rows = self.places.rows
        x, y = self.room.place(self.data.positions_mm[rows, :2]).T
        if not self.places.slider:
            return {"x": x, "y": y, "stand_in": self.places.stand_ins}
        walker_x, walker_y = self.room.place(self._source.labels["walker_mm"][rows]).T
        return {"x": x, "y": y, "table": self.data.table[rows], "time": self.places.slider.values} | {
            "walker_x": walker_x,
            "walker_y": walker_y,
        }

    def columns(self) -> bytes:
        return np.array(list(self._columns.values()), "<f4").tobytes()

    def values(self, layer: str, start: int, stop: int, marks: Marks) -> bytes:
        """float32, for these places."""
        if layer not in self._layers:
            raise InputError(f"there is no such layer; the layers are {', '.join(self._layers)}")
        if lacking := self._layers[layer].lacking:
            raise InputError(lacking)
        if not 0 <= start < stop <= min(len(self.places.rows), start + MOST_VALUES):
            raise InputError(f"ask for 1 to {MOST_VALUES:,} of the {len(self.places.rows):,} places")
        if layer in ("focus", "correlation") and not marks:
            raise InputError("choose a sample first")
        if (layer, start, stop) != self._opening:
            return self._values(layer, start, stop, marks)
        with self._opening_lock:
            return self._opening_values

    def _values(self, layer: str, start: int, stop: int, marks: Marks) -> bytes:
        return np.asarray(self._layers[layer].values(self.places.rows[start:stop], marks), "<f4").tobytes()

    @cached_property
    def _opening_values(self) -> bytes:
        return self._values(*self._opening, ())

    def prepare(self) -> None:
        """Works out the first map, which can be done while the browser loads the page."""
        with suppress(CsirigError):  # the page will ask again, and show the reason
            self.values(*self._opening, ())

    def sample(self, place: int, turn: int) -> dict[str, Any]:
        """`turn` steps through the samples that share the place."""
        if not 0 <= place < len(self.places.rows):
            raise InputError(f"there is no place {place}")
        rows = rows_at(self.data, self.places, place)
        row = int(rows[turn % len(rows)])
        view = sample_view(self.data, self._source, row, self._estimates_mm[row])
        return view | {"turn": turn % len(rows), "turns": len(rows)}

    def angles(self, row: int, panel: int) -> dict[str, Any]:
        return self._angles.view(self._source.row_at(row), panel)

    @cached_property
    def judgement(self) -> dict[str, str]:
        from ...labelling.curation.judgement import judge

        found = judge(self.data.path)
        return {"title": found.title, "tone": found.tone, "line": found.line}


def _stored_estimates_mm(data: Dataset) -> Array:
    if not (data.path / layout.DATABASE).exists():
        return np.full((len(data), 2), np.nan)
    return Metadata(data.path).predicted_mm().take(data.sample_id, axis=0, mode="clip")


def _given_estimates_mm(path: Path, data: Dataset) -> Array:
    from ...models.evaluation.given_estimates import read_estimates

    if len(found_mm := read_estimates(path)) != len(data):
        raise InputError(
            f"{path}: holds {len(found_mm):,} positions, and {data.path} has {len(data):,} samples. "
            "Give one for each, in the reader's order, and NaN where there is none"
        )
    return found_mm
