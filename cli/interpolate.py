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
    angle_deg: Annotated[float | None, typer.Option(help="Use only this angle of a turntable.")] = None,
    as_json: Json = False,
) -> None:
    """Compute the CSI between the samples. It is NaN where the data cannot tell."""
    from ..labelling.channel_map.channel_map import at_angle
    from ..labelling.channel_map.files import interpolate_file
    from ..labelling.reading.dataset import open_dataset

    with open_dataset(folder) as data, showing_work() as progress:
        chosen = data.select(table=table, scenario=scenario, epoch=epoch)
        chosen = chosen if angle_deg is None else at_angle(chosen, angle_deg)
        written = interpolate_file(chosen, points, out, error_out, progress)
    report(vars(written), written.text, as_json)
