"""Export and import."""

from datetime import UTC
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from . import tracker
from .shared import Json, report
from .station import Chip, Packets

app = typer.Typer()
app.add_typer(tracker.app)

ExportFormat = Literal["hdf5", "kuleuven", "dichasus"]
ImportFormat = Literal[
    "arrays", "hdf5", "kuleuven", "dichasus", "espargos", "esp32", "nexmon", "feitcsi", "intel5300"
]
Layout = Literal["dataport", "paper"]
Kind = Literal["grid", "nomadic"]


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, case_sensitive=False)


@app.command()
def export(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Campaigns, sessions or imports.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    format: Annotated[ExportFormat, _option("What to write.")] = "hdf5",
    layout: Annotated[
        Layout | None, _option("Which KU Leuven release to follow; by default dataport.")
    ] = None,
    metadata: Annotated[Path | None, _option("A TOML file with title, authors and license.")] = None,
    title: Annotated[str, _option("The title to publish under.")] = "",
    author: Annotated[list[str] | None, _option('"Family, Given". Repeat for each.')] = None,
    license: Annotated[str, _option("Such as CC-BY-4.0.", "--license", "--licence")] = "",
    url: Annotated[str, _option("Where the export will be published.")] = "",
    doi: Annotated[str, _option("Its DOI, if one is reserved.")] = "",
    publish: Annotated[
        list[str] | None,
        _option("Also publish this scene key, station setting or photo, or all: scene, station, photos."),
    ] = None,
    name: Annotated[list[str] | None, _option("What to call each DIR in the export.")] = None,
    table: Annotated[list[str] | None, _option("Only this table. May be repeated.")] = None,
    scenario: Annotated[list[str] | None, _option("Only this scenario. May be repeated.")] = None,
    area_mm: Annotated[
        tuple[float, float, float, float] | None, _option("Only this part of the room.", metavar="X Y X Y")
    ] = None,
    z_mm: Annotated[tuple[float, float] | None, _option("Only the samples between two heights.")] = None,
    step_mm: Annotated[float | None, _option("Thin a grid to this multiple of its step.")] = None,
    antennas: Annotated[str, _option("Only these antennas, such as 0-7,16, or :4 for every fourth.")] = "",
    station: Annotated[
        list[str] | None, _option("Of several stations, only this one, with all that it heard. Repeatable.")
    ] = None,
    calibrate: Annotated[
        bool, _option("Add the antennas' offsets. Needs line of sight.", "--calibrate")
    ] = False,
    seed: Annotated[int, typer.Option(ge=0, help="Of the splits.")] = 0,
    tile_mm: Annotated[float | None, _option("The squares of the blocked split; by default 100.")] = None,
    as_json: Json = False,
) -> None:
    """Write recorded samples for others to use and cite."""
    from ..labelling.exchange.export import export_datasets
    from ..labelling.exchange.parts import Filters
    from ..labelling.exchange.publishing.publication import load_publication

    if layout and format != "kuleuven":
        raise typer.BadParameter("it goes with --format kuleuven", param_hint="--layout")
    corners_mm = (area_mm[:2], area_mm[2:]) if area_mm else None
    if z_mm:
        corners_mm = [(*xy, z) for xy, z in zip(corners_mm or ((-inf, -inf), (inf, inf)), z_mm, strict=True)]
    done = export_datasets(
        folders,
        out,
        format,
        publication=load_publication(
            metadata, title=title, authors=author, license=license, url=url, doi=doi, publish=publish
        ),
        filters=Filters(table or (), scenario or (), corners_mm, step_mm, antennas, station or ()),
        names=name or (),
        release=layout or "dataport",
        calibrated=calibrate,
        seed=seed,
        tile_mm=tile_mm,
    )
    size = f"{done.files:,} files, {done.size_bytes / 1e6:,.1f} MB"
    lines = [f"Exported {done.samples:,} samples to {out} ({size}). README.md is the data card."]
    lines += [f"{note}." for note in done.notes]
    if done.publishing_needs:
        lines.append(
            f"Publishing needs {', '.join(done.publishing_needs)}, as flags or in a --metadata file. "
            "Export again with them to complete CITATION.cff, zenodo.json and croissant.json."
        )
    report(vars(done), "\n".join(lines), as_json)


@app.command("import")
def import_(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A file of arrays, a Wi-Fi log, or a folder.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new dataset.")],
    format: Annotated[ImportFormat | None, _option("What SOURCE is; arrays and exports need none.")] = None,
    labels: Annotated[Path | None, _option("Each sample's or log's position: .npy in mm, or CSV.")] = None,
    position_mm: Annotated[
        tuple[float, float, float] | None, _option("Where a whole Wi-Fi log was taken.", metavar="X Y Z")
    ] = None,
    times: Annotated[
        Path | None, _option("Each sample's Unix time, .npy or CSV, if SOURCE lacks it.")
    ] = None,
    trajectory: Annotated[Path | None, _option("A tracker's file, to label the samples by time.")] = None,
    carrier_hz: Annotated[float | None, _option("Such as 2.61e9.")] = None,
    bandwidth_hz: Annotated[float | None, _option("The subcarriers' count times their spacing.")] = None,
    antennas: Annotated[Path | None, _option("The antennas' positions, .npy or CSV, in mm.")] = None,
    height_mm: Annotated[float | None, _option("z for labels that have only x and y.")] = None,
    clock_groups: Annotated[
        str | None, _option("Antennas that share a clock: one, each or 0-3/4-7. Else found from the data.")
    ] = None,
    phase: Annotated[
        bool | None, _option("Whether the CSI's phase means anything.", "--phase/--no-phase")
    ] = None,
    array: Annotated[
        list[str] | None, _option("An array's name in the file, as in csi=H.", metavar="OURS=YOURS")
    ] = None,
    axes: Annotated[str | None, _option("The order of csi's axes, as in subcarrier,antenna,sample.")] = None,
    kind: Annotated[Kind | None, _option("KU Leuven: needed only if the folder does not show it.")] = None,
    transmitter: Annotated[
        list[str] | None,
        _option(
            "Wi-Fi and ESPARGOS: keep this sender. May be repeated.", "--user", "--transmitter", metavar="MAC"
        ),
    ] = None,
    packets: Packets = None,
    chip: Chip = None,
    log_start: Annotated[
        str | None, _option("When a Wi-Fi log's first packet was heard.", metavar="TIME")
    ] = None,
    check: Annotated[
        bool, _option("Flag samples as a run would, if nobody moved in the room. Slower.", "--check")
    ] = False,
    body: tracker.Body = None,
    offset_s: tracker.Offset = None,
    clock_error_s: Annotated[
        float | None, _option("How far the tracker's clock and the radio's may still differ.")
    ] = None,
    start: Annotated[
        str | None, _option("For tracker times that count from 0: that moment, or `first` (sample).")
    ] = None,
    zone: tracker.Zone = None,
    unit: tracker.Unit = None,
    up: tracker.Up = None,
    rotation_deg: tracker.Rotation = 0,
    origin_mm: tracker.Origin = (0, 0, 0),
    room_points: tracker.RoomPoints = None,
    lever_mm: tracker.Lever = (0, 0, 0),
    keep_frozen: tracker.KeepFrozen = False,
    name: Annotated[str | None, _option("What to call the dataset.")] = None,
    credit: Annotated[str | None, _option("Who measured it. The data card of every export says so.")] = None,
    as_json: Json = False,
) -> None:
    """Make a dataset from plain arrays, Wi-Fi logs, KU Leuven, DICHASUS or ESPARGOS files, or an export."""
    from ..common.times import parse_zone
    from ..labelling.exchange.importing import import_dataset
    from ..labelling.exchange.source import Supplied

    supplied = Supplied(
        carrier_hz=carrier_hz,
        bandwidth_hz=bandwidth_hz,
        labels=labels,
        antennas=antennas,
        height_mm=height_mm,
        kind=kind,
        name=name,
        credit=credit,
        clock_groups=clock_groups,
        has_phase=phase,
        arrays=tuple(array or ()),
        axes=axes,
        times=times,
        trajectory=trajectory,
        transmitters=tuple(transmitter or ()),
        position_mm=position_mm,
        log_start=log_start,
        packets=packets,
        chip=chip,
        check=check,
        tracker=tracker.options_among(
            locals(), parse_zone(zone) if zone or trajectory or times or labels or log_start else UTC
        ),
    )
    done = import_dataset(source, folder, format, supplied)
    lines = [f"Imported {done.samples:,} samples into {folder}."]
    lines += [f"Set aside {count:,}: {reason}." for reason, count in done.rejected.items()]
    report(vars(done), "\n".join([*lines, *done.found, *done.assumed]), as_json)
