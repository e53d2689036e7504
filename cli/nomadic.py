"""Record and analyse walk-through sessions."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from .positioning import Epochs, Results, Seed, experiments, showing_work
from .shared import Json, Rig, report

app = typer.Typer()


@app.command()
def nomadic(
    session: Annotated[str, typer.Argument(help="A session file, or the name of a shipped one.")],
    rig: Rig,
    out: Annotated[Path, typer.Option(help="The dataset's folder.")],
    model: Annotated[
        Path | None, typer.Option(help="Show each user's deviation, as this model sees it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Record walk-throughs. The same command resumes."""
    from ..acquisition.monitoring.unattended_run import unattended
    from ..acquisition.nomadic.operator import Operator
    from ..acquisition.nomadic.session import run_session
    from ..acquisition.nomadic.session_file import load_session
    from ..acquisition.rig_file import load_rig
    from .keyboard import single_keys
    from .progress import console, finish, showing_progress

    session_file, rig_file = load_session(session), load_rig(rig)
    keys = single_keys() if sys.stdin.isatty() else nullcontext()
    with unattended(out, session_file.name) as watched, keys as read_key, showing_progress() as show:
        operator = Operator(lambda text: console.out(text, highlight=False), console.bell, read_key)
        outcome = run_session(session_file, rig_file, out, model=model, operator=operator, on_status=show)
        watched.outcome = outcome
    finish(outcome, out, watched.report, as_json)


@experiments.command()
def walks(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Sessions: recorded, imported or exported.")
    ],
    models: Annotated[
        list[Path], typer.Option("--model", help="One for all, one for each session, or several for one.")
    ],
    out: Annotated[Path, typer.Option(help="A folder for the tables and pictures.")] = Path("experiments"),
    reference: Annotated[str | None, typer.Option(help="The scenario in which nobody moves.")] = None,
    paths: Annotated[
        str | None,
        typer.Option(metavar="SESSION", help="A session file with the paths that an import lacks."),
    ] = None,
    as_json: Json = False,
) -> None:
    """The paper's Experiment II: how far a walker moves each user's estimate."""
    from ..acquisition.nomadic.session_file import load_session
    from ..models.experiments.walk_report import describe_walks, report_walks

    given = load_session(paths).paths if paths else ()
    with showing_work() as progress:
        results = report_walks(folders, models, out, reference=reference, paths=given, progress=progress)
    report(results, describe_walks(results), as_json)


@experiments.command()
def arrays(
    rigs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RIG]...", help="Twins (twin-lab-los and twin-distributed)."),
    ] = None,
    out: Results = Path("experiments"),
    campaign: Annotated[
        str | None, typer.Option(help="What to train on (whole tables, every 10 mm).")
    ] = None,
    session: Annotated[str, typer.Option(help="The walks.")] = "paper-walks",
    seed: Seed = 0,
    epochs: Epochs = None,
    as_json: Json = False,
) -> None:
    """The paper's open question, on the twin: is a distributed array more robust to a walker?"""
    from ..acquisition.nomadic.compare_arrays import GRID, compare_arrays
    from ..acquisition.nomadic.session_file import load_session
    from ..acquisition.planning.campaign_file import load_campaign
    from ..acquisition.rig_file import load_rig
    from ..models.core.options import Options
    from ..models.experiments.walk_report import describe_walks

    twins = [load_rig(rig) for rig in rigs or ("twin-lab-los", "twin-distributed")]
    grid, options = load_campaign(campaign) if campaign else GRID, Options(seed=seed, epochs=epochs)
    with showing_work() as progress:
        results = compare_arrays(twins, grid, load_session(session), options, out, progress)
    report(results, describe_walks(results), as_json)
