"""Plan, record and steer campaigns."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .shared import Folder, Json, Rig, report

app = typer.Typer()

Campaign = Annotated[
    str, typer.Argument(metavar="CAMPAIGN", help="A campaign file, or the name of a shipped one.")
]


class Action(StrEnum):
    PAUSE = "pause"
    RESUME = "resume"
    STOP = "stop"
    ACCEPT_CHANGE = "accept-change"


@app.command()
def demo(folder: Folder = Path("csirig-demo"), as_json: Json = False) -> None:
    """Record, validate and verify a campaign on the twin."""
    from ..acquisition.demo import run_demo
    from .progress import showing_progress

    with showing_progress() as show:
        done = run_demo(folder, show)
    text = (
        f"Recorded and verified {done.samples:,} simulated samples in {folder}.\n"
        f"The positioning model placed {done.predicted:,} of them before training on them, "
        f"with a mean error of {done.mean_error_mm:.1f} mm (simulated).\n"
        f"Picture: {done.picture}\n"
        f"{done.judgement}\n"
        f"Open the report in a browser: {done.report.absolute().as_uri()}"
    )
    report(asdict(done), text, as_json)


@app.command()
def plan(
    campaign: Campaign,
    rig: Rig,
    picture: Annotated[
        Path | None, typer.Option(help="Where to draw it.  [default: CAMPAIGN-plan.png]")
    ] = None,
    subcarriers: Annotated[
        int | None, typer.Option(ge=1, help="For the disk estimate.  [default: ask the station]")
    ] = None,
    capture_s: Annotated[
        float | None, typer.Option(ge=0, help="How long a capture takes.  [default: ask the station]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a campaign's points, hours, disk and checks. Moves nothing."""
    from ..acquisition.geometry.forecast import forecast_geometry
    from ..acquisition.planning.advice import on_audit, on_flying, on_steps
    from ..acquisition.planning.campaign_file import load_campaign
    from ..acquisition.planning.estimate import estimate
    from ..acquisition.planning.picture import draw_plan
    from ..acquisition.planning.plan import make_plan
    from ..acquisition.planning.station_speed import station_speed
    from ..acquisition.rig_file import load_rig
    from ..acquisition.slips.forecast import forecast_checks
    from ..labelling.curation.wording import counted

    campaign_file, rig_file = load_campaign(campaign), load_rig(rig)
    planned = make_plan(campaign_file, rig_file)
    speed = station_speed(rig_file, capture_s)
    subcarriers = subcarriers or speed.subcarriers
    per_capture = subcarriers, speed.exchange_s, speed.capture_s
    cost = estimate(campaign_file, rig_file, planned, *per_capture)
    flying = on_flying(campaign_file, rig_file, planned, speed, cost.duration_s)
    picture = picture or Path(f"{Path(campaign).stem}-plan.png")
    draw_plan(campaign_file, rig_file, planned, picture)
    forecasts = forecast_checks(rig_file, campaign_file.checks.slip_mm)
    tables_by_text = {each.text: [f.table for f in forecasts if f.text == each.text] for each in forecasts}
    slips = "".join(f"Slips    {', '.join(names)}: {text}\n" for text, names in tables_by_text.items())
    if cost.excursions_s:
        slips += (
            "Fresh    this small array may not see single steps. The tables then move aside to show that "
            f"each frame is new, which adds up to about {cost.excursions_s / 3600:.2f} hours\n"
        )
    geometry = forecast_geometry(rig_file)
    axes = "".join(f"Geometry {line}\n" for line in geometry)
    steps, audit = on_steps(campaign_file, rig_file, planned), on_audit(campaign_file, rig_file, planned)
    growing, most_s = "", None
    if planned.growth:
        most_s = estimate(campaign_file, rig_file, planned.growth.whole, *per_capture).duration_s
        growing = (
            f"Target   {campaign_file.grid.until_db:g} dB. These figures are for the first rows and their "
            f"test; with every further row it would take {most_s / 3600:.2f} hours\n"
        )
    text = (
        f"{campaign_file.name} on {rig_file.name}\n"
        f"Points   {counted(cost.stops, 'point')}, {counted(cost.samples, 'sample')} "
        f"on {counted(len(rig_file.tables), 'table')}\n"
        f"Time     {cost.duration_s / 3600:.2f} hours, of which {cost.checks_s / 60:.1f} minutes are checks\n"
        f"{growing}Station  {speed}\n"
        f"Step     {steps}\n"
        f"Flying   {flying.text}\n"
        f"Disk     {max(cost.disk_bytes / 1e9, 0.01):.2f} GB as float32, about half as int16\n"
        f"{slips}{axes}Audit    {audit}\n"
        f"Picture  {picture}"
    )
    more = {"hours": cost.duration_s / 3600, "picture": picture, "longest_s": most_s, "step": steps}
    more |= {"stepping_s": flying.stepping_s, "flying_s": flying.flying_s}
    checks = {"slips": [asdict(each) for each in forecasts], "geometry": geometry, "audit": audit}
    report(asdict(cost) | more | {"checks": checks, "station": asdict(speed)}, text, as_json)


@app.command()
def run(
    campaign: Campaign,
    rig: Rig,
    out: Annotated[Path, typer.Option(help="The dataset's folder.")],
    accept_change: Annotated[
        bool, typer.Option("--accept-change", help="Take a changed room as a new epoch.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Record a campaign. The same command resumes it."""
    from ..acquisition.campaign.loop import run_campaign
    from ..acquisition.monitoring.unattended_run import unattended
    from ..acquisition.planning.campaign_file import load_campaign
    from ..acquisition.rig_file import load_rig
    from .progress import finish, showing_progress

    campaign_file, rig_file = load_campaign(campaign), load_rig(rig)
    with unattended(out, campaign_file.name) as watched, showing_progress() as show:
        outcome = run_campaign(campaign_file, rig_file, out, on_status=show, accept_change=accept_change)
        watched.outcome = outcome
    finish(outcome, out, watched.report, as_json)


@app.command()
def control(folder: Folder, action: Action) -> None:
    """Pause, resume or stop a run, or accept a changed room."""
    from ..acquisition.queue.steering import steer

    if note := steer(folder, action.value):
        typer.echo(note)
