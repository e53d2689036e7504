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
    from ..acquisition.planning.campaign_file import load_campaign
    from ..acquisition.planning.estimate import estimate, other_mode_s
    from ..acquisition.planning.picture import draw_plan
    from ..acquisition.planning.plan import make_plan
    from ..acquisition.planning.station_speed import station_speed
    from ..acquisition.rig_file import load_rig
    from ..acquisition.slips.forecast import forecast_checks
    from ..labelling.audit.outcome import why_not_auditable
    from ..labelling.curation.wording import counted

    campaign_file, rig_file = load_campaign(campaign), load_rig(rig)
    planned = make_plan(campaign_file, rig_file)
    speed = station_speed(rig_file, capture_s)
    subcarriers = subcarriers or speed.subcarriers
    per_capture = subcarriers, speed.exchange_s, speed.capture_s
    cost = estimate(campaign_file, rig_file, planned, *per_capture)
    picture = picture or Path(f"{Path(campaign).stem}-plan.png")
    draw_plan(campaign_file, rig_file, planned, picture)
    other_s = other_mode_s(campaign_file, rig_file, speed.exchange_s, speed.capture_s)
    step_s, fly_s = (other_s, cost.duration_s) if planned.flown else (cost.duration_s, other_s)
    flying = "is not for a list of points, which is always stepped"
    if step_s and fly_s:
        saving = f"{(step_s - fly_s) / 3600:.2f} hours of stepping's {step_s / 3600:.2f}"
        flying = f"saves {saving}" if planned.flown else f'would save {saving}, with motion.mode = "fly"'
        flying = flying if fly_s < step_s else "saves no time here"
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
    audit = "will compare each sample with its neighbours"
    if planned.growth:
        audit += " in its row"
    if campaign_file.grid.points:
        audit += ", where the list has some close enough"
    else:
        audit = why_not_auditable(campaign_file.grid.steps_mm[0], rig_file.station.carrier_hz) or audit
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
        f"Flying   {flying}\n"
        f"Disk     {cost.disk_bytes / 1e9:.2f} GB as float32, about half as int16\n"
        f"{slips}{axes}Audit    {audit}\n"
        f"Picture  {picture}"
    )
    more = {"hours": cost.duration_s / 3600, "stepping_s": step_s, "flying_s": fly_s, "picture": picture}
    more["longest_s"] = most_s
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
