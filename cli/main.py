"""The `csirig` command. Command modules import their libraries late, so that it starts fast."""

import gc
import io
import sys

import typer

from ..common.errors import CsirigError
from . import (
    audit,
    bringup,
    campaign,
    datasets,
    exchange,
    explore,
    interpolate,
    nomadic,
    placement,
    positioning,
    queue,
    station,
    twin,
)

app = typer.Typer(
    help="Measure spatially labelled CSI datasets. Start with `csirig demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (
    campaign,
    nomadic,
    datasets,
    explore,
    audit,
    positioning,
    interpolate,
    exchange,
    queue,
    bringup,
    placement,
    station,
    twin,
):
    app.add_typer(commands.app)


def main() -> None:
    gc.set_threshold(20_000)  # at its default, collecting takes a quarter of the time of loading libraries
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a file or a pipe gets an encoding that lacks most alphabets.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="csirig")
    except (CsirigError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
