"""What a run writes into its dataset: samples, epochs, events, and what its checks have shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...labelling.evidence import Claim, Result
from ...labelling.records import State
from ...labelling.store.writer import Store
from ..rig_file import RigFile
from .control import RunStatus
from .events import Event
from .labeller import Labeller, Measurement, with_stations


class RunLog:
    def __init__(self, store: Store, status: RunStatus, rig: RigFile) -> None:
        self._store, self._status = store, status
        self.labeller = Labeller(rig)
        self.epoch = 0
        self.station_epochs = [0] * len(rig.each_station)  # in which each station's phases began
        self.missed_an_epoch: set[int] = set()  # the stations that were away when the latest began
        self._results: dict[tuple[Claim, int], tuple[Result, str]] = {}

    def __call__(self, kind: Event, message: str, table: int | None = None, **details: Any) -> None:
        """Stores an event, and shows it as the run's latest message."""
        self._status.message = message
        self._store.log(kind.value, message, table, **details)

    def start_epoch(self, reason: str, settings: dict[str, Any], stations: Sequence[int]) -> None:
        """The other stations' own epochs go on."""
        names = [each.name for n, each in enumerate(self._store.setup.stations) if n in stations]
        self.epoch = self._store.start_epoch(
            reason, settings=settings, **({"stations": names} if names else {})
        )
        for station in stations:
            self.station_epochs[station] = self.epoch

    def claim(self, claim: Claim, table: int, result: Result, detail: str) -> None:
        """Stores what a check has shown of a table, if that is news."""
        if self._results.get((claim, table)) != (result, detail):
            self._results[claim, table] = result, detail
            self._store.record_claim(claim, table, result, detail)

    def result(self, claim: Claim, table: int) -> Result | None:
        """The latest of this run."""
        return self._results.get((claim, table), (None,))[0]

    def save(
        self,
        measurement: Measurement,
        tables: Sequence[int],
        state: State,
        *,
        reason: str = "",
        flags: Sequence[int] = (0,),
        scenario: int = 0,
    ) -> list[int]:
        """Stores these tables' samples, and gives their ids."""
        samples = self.labeller.samples(measurement, tables, self.epoch, scenario, flags)
        samples = with_stations(samples, measurement, self.station_epochs)
        placed = [self.result(Claim.GEOMETRY, table) == Result.PASSED for table in tables]
        samples.labels["evidence"][placed] |= Claim.GEOMETRY.value
        for index, rider in enumerate(tables):
            if rider >= len(measurement.csi) and self.result(Claim.FRESH, rider) != Result.PASSED:
                # Only the frame is known to be new.
                samples.labels["evidence"][index] &= ~np.uint16(Claim.FRESH)
        return np.asarray(self._store.append(samples, state, reason)).tolist()
