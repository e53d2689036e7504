"""Look at, check, correct and copy datasets."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import Folder, Json, report

app = typer.Typer()


@app.command()
def info(folder: Folder, as_json: Json = False) -> None:
    """Show what a dataset holds, and how far its labels can be trusted."""
    from ..labelling.curation.summary import summarise
    from ..labelling.curation.summary_text import describe

    summary = summarise(folder)
    report(summary, describe(summary), as_json)


@app.command()
def verify(
    folder: Folder,
    complete: Annotated[
        bool, typer.Option("--complete", help="Also fail unless the dataset is judged complete.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="First finish what a killed run left undone.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check every file of a dataset or an export. Exits 1 if any is damaged."""
    from ..acquisition.monitoring.report import refresh_report
    from ..labelling.curation.verification import verify_dataset

    result = verify_dataset(folder, repair=repair)
    if repair:
        refresh_report(folder)
    report(vars(result), result.text, as_json)
    if not result.sound or (complete and not result.complete):
        raise typer.Exit(1)


@app.command()
def reject(
    folder: Folder,
    reason: Annotated[str, typer.Option(help="Why. It is kept with the data.")],
    since: Annotated[
        str | None, typer.Option("--from", "--since", metavar="TIME", help="As 2027-03-26 22:15, or 22:15.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--to", metavar="TIME", help="Through that second, minute or day."),
    ] = None,
    zone: Annotated[str | None, typer.Option(help="Of those times; by default this computer's.")] = None,
    table: Annotated[list[str] | None, typer.Option(metavar="NAME", help="May be repeated.")] = None,
    scenario: Annotated[list[str] | None, typer.Option(metavar="NAME", help="May be repeated.")] = None,
    area: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y", help="Two corners in the room, in mm; z may follow y.")
    ] = None,
    table_area: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y", help="Two corners in table coordinates, in mm.")
    ] = None,
    angles: Annotated[str | None, typer.Option(metavar="FROM,TO", help="Of a turntable, in degrees.")] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="IDS", help="As 7,12,100-200.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="FILE", help="Every sample of a damaged shard.")
    ] = None,
    flagged: Annotated[bool, typer.Option("--flagged", help="Those with a flag of poor signal.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: Json = False,
) -> None:
    """Reject the samples that meet every condition. The next run retakes only those."""
    from ..acquisition.monitoring.report import refresh_report
    from ..labelling.curation.judgement import judge
    from ..labelling.curation.rejection import Choice, describe_rejection, reject_samples

    choice = Choice(
        since, until, zone, table or (), scenario or (), area, table_area, ids or (), shard, flagged, angles
    )
    result = reject_samples(folder, choice, reason, dry_run=dry_run)
    lines = [describe_rejection(result, dry_run=dry_run)]
    if not dry_run:
        refresh_report(folder)
        judgement = judge(folder)
        lines += [*judgement.next_steps, judgement.line]
    report(result, "\n".join(lines), as_json)


@app.command()
def mirror(
    folder: Folder,
    target: Annotated[Path, typer.Argument(help="The copy's folder. It may be on a network drive.")],
    as_json: Json = False,
) -> None:
    """Bring a verified second copy of a dataset up to date."""
    from ..acquisition.monitoring.report import refresh_report
    from ..labelling.store.mirror import mirror as update_mirror

    done = update_mirror(folder, target)
    refresh_report(target, original=folder)
    copied = f"{done.copied_files:,} of {done.files:,} files ({done.copied_bytes / 1e6:,.1f} MB)"
    report(vars(done), f"{target} is up to date: copied the database and {copied}.", as_json)
