"""Each user's deviation, live: a model in a side process estimates whichever frame is newest."""

from concurrent.futures import BrokenExecutor, Future
from pathlib import Path

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...common.errors import CsirigError, InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ...models.core.model_file import read_model
from ...models.model import Estimates, load_model
from ..engine.events import Event
from ..engine.instrument import PROBE
from ..engine.run import Run
from ..engine.side_process import SideProcess

STILL_CAPTURES = 8
LOADING_S = 300
ESTIMATE_EVERY_S = 0.2  # nobody reads faster, and the model would compete with the recorder


class Estimator:
    def __init__(self, path: Path) -> None:
        self._model = load_model(path)

    def step(self, csi: Array) -> Estimates:
        return self._model.estimate(csi)


class LiveDeviation:
    def __init__(self, run: Run, path: Path) -> None:
        self._run, self._path, self._card = run, path, read_model(path).card
        self._process = SideProcess(__name__, "Estimator", path)
        self._process.step(np.empty((0, *self._card.shape), np.complex64))  # it loads while the tables home
        self._corrections: Array = np.ones((1, 1), np.complex64)
        self._still_mm: Array | None = None  # (tables, 2): the estimates with nobody moving
        self._pending: tuple[Future[Estimates], dict[int, int]] | None = None
        self._next_s = 0.0

    def check_fit(self, users_mm: Array, corrections: Array) -> None:
        """Refuses a model that does not find the parked users. Deviations count from what it finds."""
        run, self._corrections = self._run, corrections[:, None]
        csi = np.concatenate([run.instrument.capture(0, PROBE)[1] for _ in range(STILL_CAPTURES)])
        try:
            with run.watch.phase("checking the model"):
                found: Estimates = self._process.step(csi * self._corrections).result(LOADING_S)
        except (TimeoutError, BrokenExecutor) as error:
            raise CsirigError(f"{self._path}: its process died or hung; leave out --model") from error
        xy_mm = found.xy_mm.reshape(STILL_CAPTURES, -1, 2)
        errors_mm = np.median(np.linalg.norm(xy_mm - users_mm[:, :2], axis=2), axis=0)
        wave_mm = wavelength_mm(self._card.carrier_hz)
        limit_mm = np.clip(5 * (self._card.validation_error_mm or wave_mm), wave_mm / 4, wave_mm)
        if off := [f"{run.name_of(t)} by {mm:.0f} mm" for t, mm in enumerate(errors_mm) if not mm < limit_mm]:
            raise InputError(
                f"{self._path}: misplaces {', '.join(off)} with nobody moving. The room or the radio "
                "has changed since it was trained, or it never saw these places; train it again, or leave "
                "out --model"
            )
        self._still_mm = np.median(xy_mm, axis=0)

    def offer(self, csi: Array, sample_ids: dict[int, int]) -> None:
        """Never waits: a frame that comes while the model is busy is left to the analysis."""
        if self._pending and self._pending[0].done():
            self._show(*self._pending)
            self._pending = None
        due = self._pending is None and clock.monotonic() >= self._next_s
        if due and self._still_mm is not None and sample_ids:
            self._next_s = clock.monotonic() + ESTIMATE_EVERY_S
            self._pending = self._process.step(csi[list(sample_ids)] * self._corrections), sample_ids

    def end_take(self) -> None:
        """Between takes there is no deviation to show."""
        self._pending = None
        for status in self._run.watch.status.tables:
            status.deviation_mm = status.confidence = None

    def close(self) -> None:
        self._process.close()

    def _show(self, step: Future[Estimates], sample_ids: dict[int, int]) -> None:
        run = self._run
        if step.exception() or self._still_mm is None:
            self._still_mm = None
            self.end_take()
            run.log(Event.WORKER_FAULT, f"the model failed, and is left out: {step.exception()!r}")
            return
        found = step.result()
        for table, xy_mm, confidence in zip(sample_ids, found.xy_mm, found.confidence.tolist(), strict=True):
            status = run.watch.status.tables[table]
            status.deviation_mm = float(np.hypot(*(xy_mm - self._still_mm[table])))
            status.confidence = None if np.isnan(confidence) else confidence
        run.store.add_predictions(list(sample_ids.values()), found.xy_mm)
