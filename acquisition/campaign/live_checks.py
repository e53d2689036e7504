"""The CNN and the audit, which read the dataset from processes of their own while it grows."""

from collections import Counter, deque
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...common.errors import CsirigError
from ...labelling.records import State
from ..engine.control import RunStatus
from ..engine.events import Event
from ..engine.run import Run
from ..engine.side_process import SideProcess
from .remaining import Remaining

DEATHS = 3
HUNG_S = 1800
AUDIT_RETAKES = 2  # a point that is still odd after these is the channel
SUSPICIOUS_ERROR = 5  # times the median CNN error
RECENT_ERRORS = 1000


class _Reviewer:
    """One step at a time, with a rest as long as the step took, and a bounded number of restarts."""

    def __init__(self, run: Run, title: str, sidecar: SideProcess) -> None:
        self._run, self._title, self._sidecar = run, title, sidecar
        self._step: Future[Any] | None = None
        self._began_s = self._due_s = 0.0
        self._deaths = 0
        self.last_error = ""

    @property
    def ready(self) -> bool:
        return self._step is None and self._deaths < DEATHS and clock.monotonic() >= self._due_s

    def start(self, *arguments: object) -> None:
        self._began_s = clock.monotonic()
        self._step = self._sidecar.step(*arguments)

    def collect(self) -> list[Any]:
        """The finished step's result, if there is one."""
        step, taken_s = self._step, clock.monotonic() - self._began_s
        if step is None or not (step.done() or taken_s > HUNG_S):
            return []
        self._step, self._due_s = None, clock.monotonic() + min(taken_s, 60)
        try:
            return [step.result(timeout=0)]
        except Exception as error:
            self._deaths += 1
            self.last_error = str(error) or repr(error)
            self._run.log(Event.WORKER_FAULT, f"the {self._title} failed: {self.last_error}")
            self._sidecar.close()
            return []

    def await_step(self) -> list[Any]:
        results: list[Any] = []
        while self._step:
            wait([self._step], timeout=0.2)
            self._run.watch.end_if_due()
            results = self.collect()
        return results

    def last_step(self, *arguments: object) -> list[Any]:
        """Empty only if it keeps dying."""
        self._deaths = min(self._deaths, DEATHS - 1)
        while self._deaths < DEATHS:
            self.start(*arguments)
            if results := self.await_step():
                return results
        return []

    def close(self) -> None:
        self._sidecar.close()


class LiveChecks:
    def __init__(self, run: Run, ledger: Remaining, model: str) -> None:
        self._run, self._ledger = run, ledger
        folder = run.watch.folder
        self._audit = self._cnn = None
        if run.follows_tables:
            self._audit = _Reviewer(
                run, "audit", SideProcess("csirig.labelling.audit.live", "LiveAudit", folder)
            )
        if model != "none":
            self._cnn = _Reviewer(
                run,
                "validator",
                SideProcess("csirig.models.training.live_validation", "LiveValidation", folder, model),
            )
        self._errors_mm = [deque[float](maxlen=RECENT_ERRORS) for _ in run.rig.tables]
        self._mean_errors_mm: dict[int, float] = {}
        self._doubted: list[int] = []  # by the CNN, which only ever calls for an audit
        self._retakes: Counter[tuple[int, int]] = Counter()
        run.watch.refreshers.append(self._refresh)

    def exchange(self) -> None:
        """Between legs: takes in what is finished, and sets the idle ones to work. Never waits."""
        if self._cnn:
            self._keep_predictions(self._cnn.collect())
            if self._cnn.ready:
                self._cnn.start(False)
        if self._audit:
            self._reject_suspects(self._audit.collect())
            if self._audit.ready:
                self._audit.start(False, self._take_doubted())

    def final_audit(self) -> bool:
        """Whether every sample has passed. Those that have not are missing again."""
        if not self._audit:
            return True
        with self._run.watch.phase("auditing"):
            if self._reject_suspects(self._audit.await_step()):
                return False
            self._run.store.flush()
            if not (results := self._audit.last_step(True, self._take_doubted())):
                raise CsirigError(
                    f"the audit keeps failing ({self._audit.last_error}), so the labels are unchecked"
                )
        return not self._reject_suspects(results)

    def final_validation(self) -> None:
        if self._cnn:
            with self._run.watch.phase("validating"):
                self._run.store.flush()
                self._keep_predictions(self._cnn.await_step())
                self._keep_predictions(self._cnn.last_step(True))

    def close(self) -> None:
        for reviewer in filter(None, (self._audit, self._cnn)):
            reviewer.close()

    def _take_doubted(self) -> list[int]:
        doubted, self._doubted = self._doubted, []
        return doubted

    def _keep_predictions(self, results: list[tuple[Array, Array] | None]) -> None:
        for sample_ids, predicted_mm in filter(None, results):
            self._run.store.add_predictions(sample_ids, predicted_mm)
            recent = slice(-RECENT_ERRORS * len(self._errors_mm), None)
            labels = self._run.store.labels(State.CONFIRMED, sample_ids=sample_ids[recent])
            order = np.argsort(sample_ids)
            rows = order[np.searchsorted(sample_ids, labels["sample_id"], sorter=order)]
            errors_mm = np.linalg.norm(predicted_mm[rows] - labels["position_mm"][:, :2], axis=1)
            tables: list[int] = np.unique(labels["table"]).tolist()
            for table in tables:
                own = labels["table"] == table
                self._errors_mm[table].extend(errors_mm[own].tolist())
                self._mean_errors_mm[table] = float(np.mean(self._errors_mm[table]))
                large = errors_mm > SUSPICIOUS_ERROR * np.median(self._errors_mm[table])
                self._doubted += labels["sample_id"][own & large].tolist()

    def _reject_suspects(self, results: list[dict[int, str]]) -> int:
        run, retaken, kept = self._run, 0, list[int]()
        for reasons in filter(None, results):
            by_reason: dict[str, list[int]] = {}
            suspects = run.store.labels(State.CONFIRMED, sample_ids=np.array(list(reasons)))
            for sample_id, table, stop in suspects[["sample_id", "table", "point"]].tolist():
                self._retakes[table, stop] += 1
                if self._retakes[table, stop] > AUDIT_RETAKES:
                    kept.append(sample_id)
                    continue
                by_reason.setdefault(reasons[sample_id], []).append(sample_id)
                self._ledger.reopen(table, [stop])
                retaken += 1
            for reason, sample_ids in by_reason.items():
                run.store.reject(sample_ids, reason)
        if retaken:
            run.watch.status.retaken += retaken
            run.log(Event.AUDIT, f"the audit doubts {retaken} samples; they will be retaken")
        if kept:
            run.log(
                Event.ODDITY,
                f"{len(kept)} samples differ from their neighbours in every retake, and are kept",
                sample_ids=kept,
            )
        return retaken

    def _refresh(self, status: RunStatus) -> None:
        for table, entry in enumerate(status.tables):
            entry.model_error_mm = self._mean_errors_mm.get(table)
