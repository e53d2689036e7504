"""The queue, the server, alerts and reports."""

import os
from pathlib import Path
from typing import Annotated

import typer

from .shared import Folder, Json, Rig, report

app = typer.Typer()
queue = typer.Typer(help="Jobs that wait for their night. `csirig serve` works them.", no_args_is_help=True)
alerts = typer.Typer(help="Where to send word of pauses, failures and completion.", no_args_is_help=True)
app.add_typer(queue, name="queue")
app.add_typer(alerts, name="alerts")

JobId = Annotated[int, typer.Argument(metavar="JOB", help="The job's number.")]


@queue.command()
def add(
    file: Annotated[str, typer.Argument(help="A campaign or a still session, or the name of a shipped one.")],
    rig: Rig,
    out: Annotated[Path, typer.Option(help="The dataset's folder.")],
    window: Annotated[
        list[str] | None,
        typer.Option(help="When tables may move: 22:00-06:00, or 'sat,sun 00:00-24:00'. May be repeated."),
    ] = None,
    days: Annotated[str, typer.Option(help="On which the window opens, such as mon-fri.")] = "",
    zone: Annotated[
        str | None, typer.Option(help="Such as Europe/Brussels. Default: this computer's.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="Not before: 22:00, or '2027-03-26 22:00'.")] = None,
    priority: Annotated[int, typer.Option(ge=-1000, le=1000, help="Higher goes first.")] = 0,
    note: Annotated[str, typer.Option(help="Shown in the queue and on the page.")] = "",
    train: Annotated[Path | None, typer.Option(help="Afterwards, train a model and save it here.")] = None,
    export: Annotated[Path | None, typer.Option(help="Afterwards, export to this folder.")] = None,
    export_format: Annotated[str, typer.Option("--format", help="hdf5, kuleuven or dichasus.")] = "hdf5",
    metadata: Annotated[
        Path | None, typer.Option(help="The export's title, authors and license, in a TOML file.")
    ] = None,
    calibrate: Annotated[
        bool,
        typer.Option("--calibrate", help="Add the antennas' offsets to the export. Needs line of sight."),
    ] = False,
    mirror: Annotated[Path | None, typer.Option(help="After each night, mirror to this folder.")] = None,
    as_json: Json = False,
) -> None:
    """Check a job, keep a copy of its files, and say when it should finish."""
    from ..acquisition.queue.jobs import JobQueue
    from ..acquisition.queue.submit import Order, submit

    timing = (window or (), days, zone, start, priority)
    order = Order(file, rig, out, *timing, note, train, export, export_format, mirror, metadata, calibrate)
    _show(submit(JobQueue(), order).id, as_json)


@queue.command("list")
def list_jobs(
    everything: Annotated[
        bool, typer.Option("--all", help="All ended jobs, not only the last five.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the jobs in the order of their turns."""
    from ..acquisition.queue.jobs import JobQueue
    from ..acquisition.queue.listing import listing

    report(*listing(JobQueue().jobs(ended=-1 if everything else 5)), as_json)


@queue.command()
def move(
    job: JobId, position: Annotated[int, typer.Argument(help="1 is first.")], as_json: Json = False
) -> None:
    """Give a job another place in the queue."""
    from ..acquisition.queue.jobs import JobQueue

    JobQueue().move(job, position)
    list_jobs(as_json=as_json)


@queue.command()
def hold(job: JobId, as_json: Json = False) -> None:
    """Keep a job from running until it is released. A running job parks its tables."""
    from ..acquisition.queue.jobs import JobQueue

    _show(JobQueue().hold(job).id, as_json)


@queue.command()
def release(job: JobId, as_json: Json = False) -> None:
    """Let a held, failed or cancelled job carry on. After a stop or a pause, this frees its rig too."""
    from ..acquisition.queue.jobs import JobQueue

    _show(JobQueue().release(job).id, as_json)


@queue.command()
def cancel(job: JobId, as_json: Json = False) -> None:
    """End a job. What it has measured is kept."""
    from ..acquisition.queue.jobs import JobQueue

    _show(JobQueue().cancel(job).id, as_json)


def _show(job_id: int, as_json: bool) -> None:
    from ..acquisition.queue.jobs import JobQueue
    from ..acquisition.queue.listing import listing

    rows, text = listing(JobQueue().jobs(ended=-1), only=job_id)
    report(rows[0], text, as_json)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(ge=0, le=65535, help="0 picks a free one.")] = 8610,
    with_token: Annotated[
        bool, typer.Option("--with-token", help="Ask for a token on loopback too.")
    ] = False,
    home: Annotated[Path | None, typer.Option(help="The state folder, in place of CSIRIG_HOME.")] = None,
    log: Annotated[Path | None, typer.Option(help="Append all output to this file.")] = None,
    unit: Annotated[
        bool, typer.Option("--unit", help="Linux: print a systemd unit that starts this at boot, and end.")
    ] = False,
    task: Annotated[
        Path | None,
        typer.Option(metavar="FILE.xml", help="Windows: write a task that starts this at boot, and end."),
    ] = None,
) -> None:
    """Work the queue, and show every run on a web page."""
    from .web import at_boot, server

    if home:
        os.environ["CSIRIG_HOME"] = str(home.expanduser().absolute())
    if not (unit or task):
        server.serve(host, port, with_token, log)
        return
    arguments, notes = at_boot.prepare_service(host, port, with_token)
    if task:
        notes.append(at_boot.write_windows_task(task, arguments, log))
    else:
        typer.echo(at_boot.systemd_unit(arguments, log), nl=False)
    for note in notes:
        typer.echo(note, err=True)


@app.command("report")
def write_report(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(help="Default: DIR/report.html.")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file: what was measured, what is missing, faults, drift and where the time went."""
    from ..acquisition.monitoring.report import write_report

    path = write_report(folder, out)
    report({"report": path}, str(path), as_json)


@alerts.command("set")
def set_alerts(
    urls: Annotated[
        list[str] | None, typer.Argument(help="Apprise URLs, such as ntfys://HOST/TOPIC.")
    ] = None,
    heartbeat: Annotated[str, typer.Option(help="A URL to fetch every minute.")] = "",
) -> None:
    """Keep these URLs, in place of any earlier ones, in a file that only you can read."""
    from ..acquisition.monitoring.alerts import Channels, save_channels

    path = save_channels(Channels(urls=tuple(urls or ()), heartbeat_url=heartbeat))
    typer.echo(f"Saved in {path}. Try them with `csirig alerts test`.")


@alerts.command("test")
def test_alerts(as_json: Json = False) -> None:
    """Send one alert to each URL, and one heartbeat. If all arrive, `csirig serve` will use them too."""
    from ..acquisition.monitoring.alerts import channels_file, share_with_service, try_channels

    results = try_channels()
    report(results, "\n".join(f"{name}: {'ok' if ok else 'FAILED'}" for name, ok in results.items()), as_json)
    if all(results.values()) and share_with_service():
        typer.echo(f"Added the URLs from the environment to {channels_file()}, for the service.", err=True)
    raise typer.Exit(0 if all(results.values()) else 1)
