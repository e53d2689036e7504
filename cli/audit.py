"""Audit labels."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import Folder, Json, report

app = typer.Typer()


@app.command()
def audit(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every sample's estimate to a .csv or .npy.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a map to a .png, .pdf or .svg.")
    ] = None,
    reject: Annotated[
        bool, typer.Option("--reject", help="Hide the suspects, and mark them for retake.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Place each sample by its neighbours' CSI, against its label. Exits 1 unless every table passes."""
    from rich.console import Console
    from rich.progress import Progress

    from ..acquisition.monitoring.report import refresh_report
    from ..labelling.audit import report as audit_report
    from ..labelling.audit.whole_dataset import audit_if_possible, require_audited
    from ..labelling.evidence import Result
    from ..labelling.reading.dataset import open_dataset

    console = Console(stderr=True)
    with open_dataset(folder, partial=True) as dataset:
        audit_report.check_request(dataset.path, out, picture, reject)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Auditing", total=len(dataset))
            result = audit_if_possible(dataset, lambda samples: progress.advance(task, samples))
    if audit_report.store_outcome(dataset.path, result, reject and bool(result.suspects)):
        refresh_report(dataset.path)
    require_audited(dataset, result)
    if out:
        audit_report.write_samples(dataset, result, out)
    if picture:
        audit_report.draw_audit(dataset, result, picture)
    summary = audit_report.summarise_audit(dataset, result)
    report(summary, audit_report.describe_audit(summary, reject), as_json)
    if summary["result"] != Result.PASSED:
        raise typer.Exit(1)
