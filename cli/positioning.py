"""Train and evaluate positioning models."""

from collections.abc import Generator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common import clock
from .shared import Folder, Json, report

if TYPE_CHECKING:
    from ..labelling.reading.dataset import Dataset
    from ..models.core.sample_pool import Progress

app = typer.Typer()
experiments = typer.Typer(help="The paper's experiments, on any datasets.", no_args_is_help=True)
app.add_typer(experiments, name="experiment")
LOG_INTERVAL_S = 30


class NetworkName(StrEnum):
    default = "default"
    paper = "paper"


class Splitting(StrEnum):
    random = "random"
    blocked = "blocked"


Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="One or more datasets.")]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="From `csirig train`, or an .h5 of the paper's authors.")
]
Kind = Annotated[
    NetworkName | None, typer.Option("--model", case_sensitive=False, help="The network to train.")
]
Split = Annotated[
    Splitting,
    typer.Option(
        case_sensitive=False, help="Hold out single places (for a moving radio, stretches of time), or tiles."
    ),
]
Tile = Annotated[float | None, typer.Option(help="The side of a tile (100). Implies --split blocked.")]
Seed = Annotated[int, typer.Option(ge=0, le=2**32 - 1, help="Sets the split and the training.")]
Epochs = Annotated[int | None, typer.Option(ge=1, help="Passes over the samples.")]
Minutes = Annotated[float | None, typer.Option(ge=0.001, help="Finish after at most this long in training.")]
Results = Annotated[Path, typer.Option("--out", help="A folder for the models and pictures.")]


@contextmanager
def showing_work() -> Generator["Progress"]:
    """A bar on a terminal, and elsewhere a line now and then."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = ("{task.description}", bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn())
    bar = bars.Progress(
        *columns, "{task.fields[note]}", console=console, transient=True, disable=not console.is_terminal
    )
    row, logged_s = bar.add_task("Starting", total=None, note=""), clock.monotonic()

    def show(task: str, done: float, total: float, note: str = "") -> None:
        nonlocal logged_s
        if task != bar.tasks[0].description:
            bar.reset(row)
        bar.update(row, description=task, completed=done, total=total, note=note)
        if not console.is_terminal and clock.monotonic() - logged_s > LOG_INTERVAL_S:
            logged_s = clock.monotonic()
            typer.echo(f"{task}: {done / total:.0%} {note}".rstrip(), err=True)

    with bar:
        yield show


def _open(folders: list[Path] | None) -> list["Dataset"]:
    from ..labelling.reading.dataset import open_dataset

    return [open_dataset(folder) for folder in folders or ()]


def _tile_mm(split: Splitting, tile_mm: float | None) -> float | None:
    return 100.0 if tile_mm is None and split is Splitting.blocked else tile_mm


@app.command()
def train(
    folders: Folders,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    kind: Kind = None,
    robust: Annotated[
        bool, typer.Option("--robust", help="Prepare for people who move in the room.")
    ] = False,
    parent: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Start from this model, or carry it over a restart."),
    ] = None,
    split: Split = Splitting.random,
    tile_mm: Tile = None,
    antennas: Annotated[str | None, typer.Option(help="Use only these, as in 0-15,32.")] = None,
    subcarriers: Annotated[str | None, typer.Option(help="Use only these, as in 0-99:4.")] = None,
    axes: Annotated[
        str | None, typer.Option(help="What to estimate, as in x,y,z,angle (what the stage went through).")
    ] = None,
    seed: Seed = 0,
    epochs: Epochs = None,
    minutes: Minutes = None,
    as_json: Json = False,
) -> None:
    """Train a positioning model. After an interruption, the same command goes on."""
    from ..models.core.options import Options
    from ..models.experiments.text import describe_training
    from ..models.training.train import summarise_training, train_to_file

    options = Options(
        kind.value if kind else None,
        _tile_mm(split, tile_mm),
        seed,
        epochs,
        minutes,
        robust,
        antennas,
        subcarriers,
        axes,
    )
    with showing_work() as progress:
        result = summarise_training(train_to_file(_open(folders), out, options, parent, progress), out)
    report(result, describe_training(result), as_json)


@app.command()
def evaluate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL|POSITIONS.npy", help="A model, or anyone's estimates in mm.")
    ],
    folder: Folder,
    training: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="The training data, if it is not DIR.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Score training samples too.")] = False,
    split: Annotated[
        Splitting | None,
        typer.Option(case_sensitive=False, help="Score POSITIONS.npy on this split's test part."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the pictures (MODEL-on-DIR, here).")] = None,
    as_json: Json = False,
) -> None:
    """Score a model, or a file of estimates, beside guessing the centre and the nearest neighbours."""
    from ..common.errors import InputError
    from ..models.evaluation import given_estimates, score
    from ..models.experiments.text import describe_evaluation
    from ..models.model import load_model

    with showing_work() as progress:
        data, known = _open([folder])[0], _open(training)
        if given_estimates.holds_estimates(model):
            found = given_estimates.evaluate_estimates(model, data, known, split and split.value, progress)
            named = {"positions": model}
        elif split:
            raise InputError("--split is for a file of estimates; a model is scored on its own split")
        else:
            found, named = (
                score.evaluate(load_model(model), data, known, everything=everything, progress=progress),
                {},
            )
    pictures = found.draw(out or Path(f"{model.stem}-on-{folder.resolve().stem}"))
    result = {**named, **found.summary(), "pictures": pictures}
    report(result, describe_evaluation(result), as_json)


@app.command()
def predict(
    model: ModelFile,
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.npy", help="For (samples, axes), in mm and degrees.")],
    axes: Annotated[str, typer.Option(help="The columns to write, of x, y, z and angle.")] = "x,y",
    refine: Annotated[
        list[Path] | None, typer.Option(metavar="TRAINING_DIR", help="Add a local fit among these samples.")
    ] = None,
    confidence: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="For each estimate's confidence, 0 to 1.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Estimate the position of every sample, in the reader's order."""
    from ..models.core.poses import parse_axes
    from ..models.evaluation.predict import predict_to_file
    from ..models.experiments.text import describe_prediction
    from ..models.model import load_model

    with showing_work() as progress:
        result = predict_to_file(
            load_model(model), _open([folder])[0], out, _open(refine), confidence, progress, parse_axes(axes)
        )
    report(result, describe_prediction(result), as_json)


@experiments.command()
def rooms(
    folders: Folders,
    out: Results = Path("experiments"),
    kind: Kind = None,
    split: Split = Splitting.random,
    tile_mm: Tile = None,
    seed: Seed = 0,
    epochs: Epochs = None,
    minutes: Minutes = None,
    as_json: Json = False,
) -> None:
    """The paper's Table I: train and score a model in each room."""
    from ..models.core.options import Options
    from ..models.experiments.rooms import compare_rooms
    from ..models.experiments.text import describe_rooms

    options = Options(kind.value if kind else None, _tile_mm(split, tile_mm), seed, epochs, minutes)
    with showing_work() as progress:
        results = compare_rooms(_open(folders), options, out, progress)
    report(results, describe_rooms(results), as_json)


@experiments.command()
def cross_room(
    trained_in: Annotated[Path, typer.Argument(metavar="TRAINING_DIR", help="The room to learn.")],
    tested_in: Annotated[Path, typer.Argument(metavar="TEST_DIR", help="Another room, with the same array.")],
    out: Results = Path("experiments"),
    kind: Kind = None,
    seed: Seed = 0,
    epochs: Epochs = None,
    minutes: Minutes = None,
    as_json: Json = False,
) -> None:
    """The paper's Experiment I: train in one room, and test in another."""
    from ..models.core.options import Options
    from ..models.experiments.rooms import cross_rooms
    from ..models.experiments.text import describe_crossing

    options, (home, away) = (
        Options(kind.value if kind else None, None, seed, epochs, minutes),
        _open([trained_in, tested_in]),
    )
    with showing_work() as progress:
        result = cross_rooms(home, away, options, out, progress)
    report(result, describe_crossing(result), as_json)
