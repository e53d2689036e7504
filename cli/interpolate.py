"""`csirig interpolate`."""

from pathlib import Path
from typing import Annotated

import typer

from .positioning import showing_work
from .shared import Folder, Json, report

app = typer.Typer()


@app.command()
def interpolate(
    folder: Folder,
    points: Annotated[Path, typer.Argument(metavar="POINTS.npy", help="Room positions (points, 3), in mm.")],
    out: Annotated[
        Path, typer.Option(metavar="CSI.npy", help="For complex64 (points, antennas, subcarriers).")
    ],
    error_out: Annotated[
        Path | None, typer.Option(metavar="ERROR.npy", help="For each point's expected error, in dB.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="Use only this table's samples.")] = None,
    scenario: Annotated[str | None, typer.Option(help="Use only this scenario's samples.")] = None,
    epoch: Annotated[int | None, typer.Option(help="Use only this epoch's samples.")] = None,
    as_json: Json = False,
) -> None:
    """Compute the CSI between the samples. It is NaN where the data cannot tell."""
    from ..labelling.channel_map.files import interpolate_file
    from ..labelling.reading.dataset import open_dataset

    with open_dataset(folder) as data, showing_work() as progress:
        chosen = data.select(table=table, scenario=scenario, epoch=epoch)
        written = interpolate_file(chosen, points, out, error_out, progress)
    report(vars(written), written.text, as_json)
