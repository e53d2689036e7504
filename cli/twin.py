"""Run the twin, or replay recorded CSI."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import Rig

app = typer.Typer()


@app.command()
def twin(
    rig: Rig = "twin-lab-los",
    instant: Annotated[bool, typer.Option("--instant", help="Moves take no time.")] = False,
    seed: Annotated[int | None, typer.Option(ge=0, help="Of noise, drift and faults.")] = None,
    truth_log: Annotated[Path | None, typer.Option(help="Log what really happened, for tests.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the rig file here.")] = None,
) -> None:
    """Run a simulated lab until Ctrl-C, and print a rig file for it."""
    from ..acquisition.rig_file import load_rig
    from ..acquisition.twin_rig import serve_twin, with_twin

    changes = {"realtime": False if instant else None, "seed": seed, "truth_log": truth_log}
    simulated = with_twin(
        load_rig(rig), **{key: value for key, value in changes.items() if value is not None}
    )

    def announce(rig_text: str) -> None:
        typer.echo(rig_text)
        typer.echo("The twin is running. Ctrl-C ends it.", err=True)

    serve_twin(simulated, out, announce)


def replay(
    source: Annotated[Path, typer.Argument(help="A KU Leuven folder, an .npz with `csi`, or a dataset.")],
    endpoint: Annotated[str, typer.Option(help="Where to listen.")] = "tcp://127.0.0.1:5555",
    keys: Annotated[Path | None, typer.Option(help="The station's folder of CURVE keys.")] = None,
    users: Annotated[
        int | None, typer.Option(ge=1, help="Serve the first so many users, or split one user's samples.")
    ] = None,
    carrier_hz: Annotated[
        float | None, typer.Option(help="If the source has none. [default: 2.61e9]")
    ] = None,
    bandwidth_hz: Annotated[
        float | None, typer.Option(help="If the source has none. [default: 40e6]")
    ] = None,
    loop: Annotated[bool, typer.Option("--loop", help="At the end, start again and do not fail.")] = False,
) -> None:
    """Serve recorded CSI, one frame for each capture, whatever the tables do."""
    from contextlib import suppress

    from ..acquisition.devices.replay_station import Replay
    from ..rig.station.server import StationServer

    recording = Replay(source, users=users, carrier_hz=carrier_hz, bandwidth_hz=bandwidth_hz, loop=loop)
    with StationServer(recording, endpoint, keys) as server, suppress(KeyboardInterrupt):
        shape = " x ".join(map(str, recording.describe().shape))
        left_out = f", leaving out {recording.left_out:,} samples" if recording.left_out else ""
        typer.echo(f"Replaying {len(recording.frames):,} frames of {shape}{left_out}, at {server.endpoint}")
        server.serve_forever()
