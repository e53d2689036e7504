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
    reject: Annotated[bool, typer.Option("--reject", help="Mark the suspects for retake.")] = False,
    as_json: Json = False,
) -> None:
    """Place each sample by its neighbours' CSI, against its label. Exits 1 if any is suspect."""
    from rich.console import Console
    from rich.progress import Progress

    from ..labelling.audit import report as audit_report
    from ..labelling.audit.whole_dataset import audit as audit_dataset
    from ..labelling.reading.dataset import open_dataset

    console = Console(stderr=True)
    with open_dataset(folder) as dataset:
        audit_report.check_request(dataset.path, out, picture, reject)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Auditing", total=len(dataset))
            result = audit_dataset(dataset, lambda samples: progress.advance(task, samples))
    if out:
        audit_report.write_samples(dataset, result, out)
    if picture:
        audit_report.draw_audit(dataset, result, picture)
    if reject and result.suspects:
        audit_report.reject_suspects(dataset.path, result)
    summary = audit_report.summarise_audit(dataset, result)
    report(summary, audit_report.describe_audit(summary, reject), as_json)
    if result.suspects:
        raise typer.Exit(1)
