"""Parts with the same array, radio and source, which a reader opens as one dataset."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ..columns import CARRIAGE_COLUMNS
from ..records import Samples, Scenario, TableSetup
from .parts import Part


class Collection:
    """The parts' scenarios become scenarios of the whole. A table that did not change stays one table."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts, self.name = parts, parts[0].name
        self.setup, self.uid = parts[0].setup, parts[0].data.uid
        self._tables = {self.name: np.arange(len(self.setup.tables))}
        self._first_scenario = {self.name: 0}
        if len(parts) > 1:
            self.uid = hashlib.sha256(" ".join(part.data.uid for part in parts).encode()).hexdigest()[:32]
            self._merge()

    def _merge(self) -> None:
        known: dict[tuple[TableSetup, bytes], int] = {}
        tables: list[TableSetup] = []
        scenarios: list[Scenario] = []
        for part in self.parts:
            numbers: list[int] = []
            for table, frequencies_hz in zip(part.setup.tables, part.setup.frequencies_hz, strict=True):
                number = known.setdefault((replace(table, planned=0), frequencies_hz.tobytes()), len(known))
                if number < len(tables):
                    tables[number] = replace(tables[number], planned=tables[number].planned + table.planned)
                else:
                    in_use = any(other.name == table.name for other in tables)
                    tables.append(replace(table, name=f"{part.name}/{table.name}") if in_use else table)
                numbers.append(number)
            self._tables[part.name], self._first_scenario[part.name] = np.array(numbers), len(scenarios)
            own = part.setup.scenarios
            scenarios += [replace(s, name=f"{part.name}/{s.name}" if own[1:] else part.name) for s in own]
        setups = [part.setup for part in self.parts]
        steps_mm = {setup.step_mm for setup in setups if setup.kind == "grid"}
        intervals_s = {setup.interval_s for setup in setups if setup.kind == "nomadic"}
        self.setup = replace(
            self.setup,
            name=" + ".join(part.name for part in self.parts),
            kind="grid" if steps_mm else "nomadic",
            frequencies_hz=np.array([np.frombuffer(frequencies) for _, frequencies in known]),
            tables=tuple(tables),
            scenarios=tuple(scenarios),
            step_mm=steps_mm.pop() if len(steps_mm) == 1 else None,
            interval_s=intervals_s.pop() if len(intervals_s) == 1 else None,
            scene={k: v for k, v in self.setup.scene.items() if all(s.scene.get(k) == v for s in setups)},
        )

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def blocks(self) -> Iterator[Array]:
        return (self._renumbered(part, labels) for part in self.parts for labels in part.blocks())

    def _renumbered(self, part: Part, labels: Array) -> Array:
        """A part's labels, with the collection's numbers for tables and scenarios."""
        labels = labels.copy()
        labels["table"] = self._tables[part.name][labels["table"]]
        labels["scenario"] += self._first_scenario[part.name]
        return labels

    def pieces(self, part: Part, rows: Array) -> Iterator[Samples]:
        for piece in part.pieces(rows):
            tables_mm = np.full((len(piece.labels), len(self.setup.tables), 2), np.nan)
            if piece.tables_mm is not None:
                tables_mm[:, self._tables[part.name]] = piece.tables_mm
            context = dict(piece.context)
            for name in context.keys() & {column.name for column in CARRIAGE_COLUMNS.values()}:
                context[name] = np.full(tables_mm.shape[:2], np.nan)
                context[name][:, self._tables[part.name]] = piece.context[name]
            labels = self._renumbered(part, piece.labels)
            yield replace(piece, labels=labels, tables_mm=tables_mm, context=context)


def collections_of(parts: list[Part]) -> list[Collection]:
    alike: dict[tuple[object, ...], list[Part]] = {}
    for part in parts:
        setup = part.setup
        antennas_mm = (setup.antenna_positions_mm + 0.0).tobytes()  # + 0.0: one zero, whatever its sign
        radio = (setup.carrier_hz, setup.frequencies_hz.shape[1], setup.clock_groups, setup.has_phase)
        key = (setup.source, radio, antennas_mm, setup.stations, setup.station_home_mm)
        alike.setdefault(key, []).append(part)
    return [Collection(members) for members in alike.values()]
