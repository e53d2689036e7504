"""A run's progress: a live display on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..acquisition.engine.control import Outcome, RunStatus
from .shared import report

LOG_EVERY_S = 30

console = Console(stderr=True)


def _summary(status: RunStatus) -> str:
    parts = [f"{status.recorded:,} of {status.planned:,} samples", status.ending or status.phase]
    if status.time_left_s:
        parts.append(f"{timedelta(seconds=round(status.time_left_s))} left")
    if status.retaken:
        parts.append(f"{status.retaken:,} rejected in this run")
    return f"{status.name}{' (simulated)' if status.simulated else ''}: {', '.join(parts)}"


def _display(status: RunStatus) -> Group:
    rows = Table.grid(padding=(0, 2))
    for table in status.tables:
        error = "" if table.model_error_mm is None else f"model error {table.model_error_mm:.1f} mm"
        if table.deviation_mm is not None:
            error = f"deviation {table.deviation_mm:4.0f} mm"
            error += "" if table.confidence is None else f", confidence {table.confidence:.0%}"
        bar = ProgressBar(max(table.planned, 1), table.recorded, width=30)
        rows.add_row(
            Text(table.name), bar, f"{table.recorded:,}", Text("lost", "red") if table.lost else error
        )
    return Group(Text(_summary(status), "bold"), rows)


@contextmanager
def showing_progress() -> Generator[Callable[[RunStatus], None]]:
    shown_message, logged_s = "", time.monotonic()
    live = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)

    def show(status: RunStatus) -> None:
        nonlocal shown_message, logged_s
        if status.message != shown_message and status.state not in ("ended", "failed"):
            shown_message = status.message
            console.print(Text(f"{time.strftime('%H:%M:%S')} {status.message}"), soft_wrap=True)
        if console.is_terminal:
            live.start()
            live.update(_display(status), refresh=True)
        elif time.monotonic() - logged_s > LOG_EVERY_S or status.ending:
            logged_s = time.monotonic()
            errors = [
                f"{t.name} {t.model_error_mm:.1f} mm" for t in status.tables if t.model_error_mm is not None
            ]
            moved = [f"{t.name} {t.deviation_mm:.0f} mm" for t in status.tables if t.deviation_mm is not None]
            parts = [f"; {k} {', '.join(v)}" for k, v in (("model error", errors), ("deviation", moved)) if v]
            console.print(Text(_summary(status) + "".join(parts)), soft_wrap=True)

    try:
        yield show
    finally:
        live.stop()


def finish(outcome: Outcome, folder: Path, page: Path | None, as_json: bool) -> None:
    """Says how a run ended. The last line and the exit status are the dataset's judgement."""
    from ..labelling.curation.judgement import judge
    from ..labelling.store.layout import DATABASE
    from ..labelling.store.metadata import Metadata

    result = asdict(outcome) | {"report": page}
    if not (folder / DATABASE).exists():  # it was interrupted before it had made one
        report(result, outcome.message, as_json)
        raise typer.Exit(1)
    with Metadata(folder) as metadata:
        judgement, validation = judge(metadata), metadata.fact("validation")
    own_account = outcome.state != "complete" and not outcome.message.startswith(judgement.title)
    lines = [
        *([f"The run ended: {outcome.message}"] if own_account else []),
        *([f"Positioning model: {validation['line']}"] if validation else []),
        *judgement.warnings,
        *judgement.next_steps,
        *([f"Report: {page}"] if page else []),
        judgement.line,
    ]
    report(result | {"judgement": judgement.as_json()}, "\n".join(lines), as_json)
    raise typer.Exit(0 if judgement.complete else 1)
