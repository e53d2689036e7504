"""Looking at a dataset in a browser."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def explore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset, or an HDF5 export.")],
    estimates: Annotated[
        Path | None, typer.Option(metavar="POSITIONS.npy", help="Map the error of these estimates, in mm.")
    ] = None,
    calibrated: Annotated[
        bool, typer.Option("--calibrated", help="The antennas' phases are calibrated already.")
    ] = False,
    station: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of several stations, show only this one.")
    ] = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(ge=0, le=65535, help="0 picks a free one.")] = 8611,
    with_token: Annotated[
        bool, typer.Option("--with-token", help="Ask for a token on loopback too.")
    ] = False,
) -> None:
    """Show a dataset on a web page: its map, any sample's CSI, delays and angles, and the array's focus."""
    from ..acquisition.explorer.exploration import Exploration
    from .web.explorer import serve_explorer

    serve_explorer(Exploration(folder, estimates, calibrated, station), host, port, with_token)
