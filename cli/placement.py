"""From tables that move to tables whose labels can be trusted: edge, survey, calibrate, pilot."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import InputError
from .shared import Json, Rig, report

app = typer.Typer()
Tables = Annotated[list[str] | None, typer.Option("--table", help="Only this table; may be repeated.")]
Wait = Annotated[float | None, typer.Option(ge=0, le=3600, help="Wait this long in place of Enter.")]


def _waiter(wait_s: float | None) -> Callable[[str], None]:
    if wait_s is None and not sys.stdin.isatty():
        raise InputError("there is no terminal to press Enter in; give --wait-s SECONDS")

    def wait(message: str) -> None:
        if wait_s is None:
            typer.prompt(f"{message} Press Enter", default="", show_default=False)
        else:
            typer.echo(message)
            time.sleep(wait_s)

    return wait


@app.command()
def edge(
    rig: Rig,
    table: Tables = None,
    speed_mm_s: Annotated[float, typer.Option(ge=1, le=1000)] = 25,
    wait_s: Wait = None,
) -> None:
    """Drive each table slowly round its edge, while you watch its cables."""
    from ..acquisition.bringup.guided_moves import run_round_edges
    from ..acquisition.rig_file import load_rig

    run_round_edges(load_rig(rig), table or [], speed_mm_s, typer.echo, _waiter(wait_s))
    typer.echo("Done. If a cable grew taut or anything touched, fix that before the first night.")


@app.command()
def survey(
    sheet: Annotated[Path, typer.Argument(help="The CSV to fill in; made if it is absent.")],
    rig: Rig,
    table: Tables = None,
    wait_s: Wait = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="On a twin: fill in simulated measurements.")
    ] = False,
    body: Annotated[
        str | None, typer.Option(help="Survey the tracker's frame with this body. The default with no table.")
    ] = None,
    points: Annotated[int, typer.Option(ge=4, le=1000, help="For the tracker's frame.")] = 6,
) -> None:
    """Take the tables to nine points each, or note where the tracker sees a body, for you to measure."""
    from ..acquisition.bringup.fit_tracker import survey_tracker
    from ..acquisition.bringup.guided_moves import visit_survey_points
    from ..acquisition.rig_file import load_rig

    loaded = load_rig(rig)
    if table or (loaded.tables and not body):
        visit_survey_points(loaded, table or [], sheet, _waiter(wait_s), rehearse=rehearse)
    else:
        survey_tracker(loaded, body, sheet, points, _waiter(wait_s), rehearse=rehearse)
    first = f"{sheet} holds simulated measurements. Now" if rehearse else f"Fill in {sheet}, then"
    typer.echo(f"{first} run `csirig calibrate {sheet} --rig {rig}`.")


@app.command()
def calibrate(
    sheet: Annotated[Path, typer.Argument(help="The CSV of `csirig survey`, filled in.")],
    rig: Rig,
    accuracy_mm: Annotated[
        float | None, typer.Option(help="The survey's standard error. By default the rig file's, or 1.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the rig file as it is.")] = False,
    as_json: Json = False,
) -> None:
    """Fit each table's place, or the tracker's frame, to surveyed points, and write it to the rig file."""
    from ..acquisition.bringup import fit_placement as fitting
    from ..acquisition.bringup import fit_tracker
    from ..acquisition.rig_file import load_rig

    loaded = load_rig(rig)
    ending = "Nothing was written." if dry_run else f"Written to {loaded.path}."
    if frame := fit_tracker.calibrate(loaded, sheet, accuracy_mm):
        if not dry_run:
            fit_tracker.save(loaded, frame)
        text = f"{fit_tracker.describe(frame)}\n\n{ending}"
        return report({"tracker": asdict(frame), "written": not dry_run}, text, as_json)
    fits = fitting.calibrate(loaded, sheet, accuracy_mm)
    if not dry_run:
        fitting.save(loaded, fits)
    left = [table.name for table in loaded.tables if table.name not in {fit.table for fit in fits}]
    lines = [f"Not in the survey: {', '.join(left)}."] if left else []
    result = {"tables": list(map(fitting.as_data, fits)), "not_surveyed": left, "written": not dry_run}
    return report(result, "\n\n".join([*map(fitting.describe, fits), *lines, ending]), as_json)


@app.command()
def pilot(
    campaign: Annotated[str, typer.Argument(help="A campaign file, or the name of a shipped one.")],
    rig: Rig,
    write: Annotated[bool, typer.Option("--write", help="Put the settings in both files.")] = False,
    tolerance_mm: Annotated[float, typer.Option(ge=0.005, le=5, help="Sway that counts as still.")] = 0.02,
    seconds: Annotated[float, typer.Option(ge=0, le=7200, help="For the trials; more is more exact.")] = 360,
    as_json: Json = False,
) -> None:
    """Measure settling, backlash and repeatability with the radio, and predict a campaign's duration."""
    from ..acquisition.bringup.edit_toml import own_path
    from ..acquisition.bringup.pilot import procedure as piloting
    from ..acquisition.planning.campaign_file import load_campaign
    from ..acquisition.rig_file import load_rig

    files = load_campaign(campaign), load_rig(rig)
    for file in files if write else ():
        own_path(file)  # refused now, and not after the trials
    result = piloting.run_pilot(
        *files, tolerance_mm=tolerance_mm, seconds=seconds, say=lambda step: typer.echo(step, err=True)
    )
    if write:
        piloting.save(result, *files)
    ending = "Both files are updated." if write else "Set them by hand, or run this again with --write."
    report(asdict(result), f"{piloting.describe(result)}\n{ending}", as_json)
