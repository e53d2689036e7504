"""The positioning model and the audit, which read the dataset from processes of their own while it grows."""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...common.errors import CsirigError
from ...labelling.audit.outcome import AUDIT_FACT
from ...labelling.curation.wording import counted
from ...labelling.records import State
from ..engine.control import RunStatus
from ..engine.events import Event
from ..engine.run import Run
from ..engine.side_process import SideProcess
from .remaining import Remaining

DEATHS = 3
HUNG_S = 1800
AUDIT_RETAKES = 2  # a point that the audit still doubts after these is left empty
SUSPICIOUS_ERROR = 5  # times the model's median error
RECENT_ERRORS = 1000


class _Worker:
    """One step at a time, with a rest as long as the step took, and a bounded number of restarts."""

    def __init__(self, run: Run, title: str, process: SideProcess) -> None:
        self._run, self._title, self._process = run, title, process
        self._step: Future[Any] | None = None
        self._began_s = self._due_s = 0.0
        self._deaths = 0
        self.last_error = ""

    @property
    def ready(self) -> bool:
        return self._step is None and self._deaths < DEATHS and clock.monotonic() >= self._due_s

    def start(self, *arguments: object) -> None:
        self._began_s = clock.monotonic()
        self._step = self._process.step(*arguments)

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
            self._process.close()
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
        self._process.close()


class LiveChecks:
    def __init__(
        self, run: Run, remaining: Remaining, model: str, on_doubt: Callable[[int, list[int]], None]
    ) -> None:
        """`on_doubt` is told a table, and those of its points that the audit has rejected."""
        self._run, self._remaining, self._on_doubt = run, remaining, on_doubt
        folder = run.watch.folder
        self._audit = self._model = None
        if run.follows_tables:
            self._audit = _Worker(
                run, "audit", SideProcess("csirig.acquisition.campaign.audit_worker", "AuditWorker", folder)
            )
        if model != "none":
            self._model = _Worker(
                run,
                "validator",
                SideProcess("csirig.models.training.live_validation", "LiveValidation", folder, model),
            )
        self._errors_mm = [deque[float](maxlen=RECENT_ERRORS) for _ in run.rig.riders]
        self._mean_errors_mm: dict[int, float] = {}
        self._doubted: list[int] = []  # by the model, which only ever calls for an audit
        self._retakes: Counter[tuple[int, int]] = Counter()
        self._left_empty: dict[tuple[int, int], tuple[str, str]] = {}  # by table and point: where, and why
        run.watch.refreshers.append(self._refresh)

    def exchange(self) -> None:
        """Between batches: takes in what is finished, and sets the idle ones to work. Never waits."""
        if self._model:
            self._keep_predictions(self._model.collect())
            if self._model.ready:
                self._model.start(False)
        if self._audit:
            self._reject_suspects(self._audit.collect())
            if self._audit.ready:
                self._audit.start(False, self._take_doubted())

    def final_audit(self) -> bool:
        """Whether it doubts no sample. Those that it does are rejected, and it is due again."""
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
        if self._reject_suspects(results):
            return False
        self._run.store.set_fact(AUDIT_FACT, results[0][1])
        return True

    def cause_of_loss(self) -> str:
        """Why points are left empty, if any are."""
        if not self._left_empty:
            return ""
        places, reasons = zip(*self._left_empty.values(), strict=True)
        return (
            f"the audit rejected every retake of {counted(len(places), 'point')} "
            f"({Counter(reasons).most_common(1)[0][0]}; the first is {places[0]}). "
            "Look there for a cable that pulls at the antenna, or something in the carriage's way. "
            "If there is none, check with a ruler that no axis moves twice or half as far as told"
        )

    def final_validation(self) -> None:
        if self._model:
            with self._run.watch.phase("validating"):
                self._run.store.flush()
                self._keep_predictions(self._model.await_step())
                self._keep_predictions(self._model.last_step(True))

    def close(self) -> None:
        for worker in filter(None, (self._audit, self._model)):
            worker.close()

    def _take_doubted(self) -> list[int]:
        doubted, self._doubted = self._doubted, []
        return doubted

    def _keep_predictions(self, results: list[tuple[Array, Array, dict[str, Any]] | None]) -> None:
        for sample_ids, predicted_mm, *comparison in filter(None, results):
            if comparison:
                self._run.store.set_fact("validation", comparison[0])
            self._run.store.add_predictions(sample_ids, predicted_mm[:, :2])
            recent = slice(-RECENT_ERRORS * len(self._errors_mm), None)
            labels = self._run.store.labels(State.CONFIRMED, sample_ids=sample_ids[recent])
            order = np.argsort(sample_ids)
            rows = order[np.searchsorted(sample_ids, labels["sample_id"], sorter=order)]
            true_mm = labels["position_mm"][:, : predicted_mm.shape[1]]
            errors_mm = np.linalg.norm(predicted_mm[rows] - true_mm, axis=1)
            tables: list[int] = np.unique(labels["table"]).tolist()
            for table in tables:
                own = labels["table"] == table
                self._errors_mm[table].extend(errors_mm[own].tolist())
                self._mean_errors_mm[table] = float(np.mean(self._errors_mm[table]))
                large = errors_mm > SUSPICIOUS_ERROR * np.median(self._errors_mm[table])
                if not (comparison and comparison[0]["near_chance"]):
                    self._doubted += labels["sample_id"][own & large].tolist()

    def _reject_suspects(self, results: list[tuple[dict[int, str], Any]]) -> int:
        run, rejected, retaken = self._run, 0, 0
        for reasons in (reasons for reasons, _ in results if reasons):
            by_reason: dict[str, list[int]] = {}
            labels = run.store.labels(State.CONFIRMED, sample_ids=np.array(list(reasons)))
            for table in range(len(run.rig.tables)):
                self._on_doubt(table, labels["point"][labels["table"] == table].tolist())
            for label in labels:
                sample_id, table, point = label[["sample_id", "table", "point"]].tolist()
                self._retakes[table, point] += 1
                retake = self._retakes[table, point] <= AUDIT_RETAKES
                if not retake:
                    self._left_empty[table, point] = self._place_of(label), reasons[sample_id]
                self._remaining.reopen(table, [point], retake=retake)
                by_reason.setdefault(reasons[sample_id], []).append(sample_id)
                rejected, retaken = rejected + 1, retaken + retake
            for reason, sample_ids in by_reason.items():
                run.store.reject(sample_ids, reason)
        if rejected:
            run.watch.status.retaken += retaken
            fate = f"{retaken} to retake" + (f", {rejected - retaken} out of retakes" * (retaken < rejected))
            run.log(Event.AUDIT, f"the audit doubts {counted(rejected, 'sample')}; {fate}")
        return rejected

    def _place_of(self, label: Array) -> str:
        table = self._run.store.setup.tables[int(label["table"])]
        name = table.follows or table.name
        stage = next(stage for stage in self._run.fleet.stages if stage.entry.name == name)
        stored = [*label["commanded_mm"], label["commanded_z_mm"], label["commanded_deg"]]
        return f"on table {name} at {stage.named(stage.place(np.take(stored, stage.axes)))}"

    def _refresh(self, status: RunStatus) -> None:
        for table, entry in enumerate(status.tables):
            entry.model_error_mm = self._mean_errors_mm.get(table)
