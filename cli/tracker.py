"""`csirig track`, and the options for a tracker's file that it shares with `csirig import`."""

from dataclasses import fields
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .shared import Folder, Json, report

if TYPE_CHECKING:
    from ..labelling.tracker.options import TrackerOptions

app = typer.Typer()

XYZ = tuple[float, float, float]
Body = Annotated[
    str | None, typer.Option(help="The tracker's body, marker, tag or topic, if it follows several.")
]
Offset = Annotated[float | None, typer.Option(help="Added to the tracker's times to give the recorder's.")]
Zone = Annotated[str | None, typer.Option(help="Of times that name none; by default this computer's.")]
Unit = Annotated[str | None, typer.Option(help="Of positions whose file names none: mm, cm, m or in.")]
Up = Annotated[
    Literal["x", "y", "z"] | None,
    typer.Option(case_sensitive=False, help="The tracker's upward axis; by default y for Motive, else z."),
]
Rotation = Annotated[float, typer.Option(help="Turns the tracker's frame counter-clockwise, into the room.")]
Origin = Annotated[XYZ, typer.Option(metavar="X Y Z", help="The tracker's origin, in the room.")]
RoomPoints = Annotated[
    Path | None, typer.Option(help="A CSV of points in both frames, to fit the tracker's to the room.")
]
Lever = Annotated[XYZ, typer.Option(metavar="X Y Z", help="From the body's origin, along its own axes.")]
KeepFrozen = Annotated[
    bool, typer.Option("--keep-frozen", help="Take a position that repeats exactly as a body at rest.")
]


def options_among(arguments: dict[str, Any], zone: tzinfo) -> "TrackerOptions":
    """From a command's arguments, which have the options' names."""
    from ..labelling.tracker.options import TrackerOptions

    given = {field.name: arguments[field.name] for field in fields(TrackerOptions) if field.name in arguments}
    given["zone"] = zone
    return TrackerOptions(**given)


@app.command()
def track(
    folder: Folder,
    file: Annotated[
        Path, typer.Argument(help="From Motive, Vicon or Qualisys; TUM; EuRoC; a ROS bag; a CSV.")
    ],
    body: Body = None,
    offset_s: Offset = None,
    start: Annotated[
        str | None, typer.Option(help="For times that count from 0: that moment, or a scenario's name.")
    ] = None,
    zone: Zone = None,
    unit: Unit = None,
    up: Up = None,
    rotation_deg: Rotation = 0,
    origin_mm: Origin = (0, 0, 0),
    room_points: RoomPoints = None,
    lever_mm: Lever = (0, 0, 0),
    keep_frozen: KeepFrozen = False,
    as_json: Json = False,
) -> None:
    """Attach the walker's position from a tracker to a session."""
    from ..acquisition.monitoring.report import refresh_report
    from ..common.times import parse_zone
    from ..labelling.walker.attachment import attach_tracker, describe_attachment

    result = attach_tracker(folder, file, options_among(locals(), parse_zone(zone)))
    refresh_report(folder)
    report(result, describe_attachment(result), as_json)
