"""Fitting each table's place in the room to surveyed points."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from ...labelling.geometry import Placement
from ..rig_file import RigFile, TableEntry
from .edit_toml import rewrite

ON_TABLE, IN_ROOM, HEIGHT = ("table_x_mm", "table_y_mm"), ("room_x_mm", "room_y_mm"), "room_z_mm"
SURVEYORS_NAMES = {
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "elev"),
}
ALIASES = {
    "table": ("table_name", "name"),
    **{f"table_{a}_mm": (f"{a}_table", f"commanded_{a}", f"{a}_commanded") for a in "xy"},
    **{
        f"room_{a}_mm": (f"{a}_room", f"measured_{a}", f"{a}_measured", f"surveyed_{a}", a, *surveyors)
        for a, surveyors in SURVEYORS_NAMES.items()
    },
}
FITTED_KEYS = (
    "origin_mm",
    "rotation_deg",
    "mirrored",
    "scale",
    "skew_deg",
    "survey_accuracy_mm",
    "residual_mm",
)
TAPE_ACCURACY_MM = 1.0
MIN_POINTS = 4  # three always fit exactly, so a mistake would not show
MAX_POINTS = 100_000
WIDEST_ROOM_MM = 200_000
MAX_MAGNIFICATION = 4  # of the survey's error, at the worst corner of the travel
MECHANICS_MM = 0.3  # what backlash and a belt's unevenness may add to a point's miss
OUTLIER_SIGMAS = 4.5
USUAL_SCALE_ERROR = 0.01
UNITS_MM = {"metres": 1000, "centimetres": 10, "inches": 25.4}


@dataclass(frozen=True)
class PlacementFit:
    table: str
    placement: Placement
    lines: list[int]  # of the survey
    table_mm: Array  # (points, 2)
    residuals_mm: Array  # (points, 3): surveyed minus fitted
    moved_mm: float  # the most by which a label differs from what the rig file gave
    notes: list[str]


def check_accuracy(accuracy_mm: float | None) -> None:
    if accuracy_mm is not None and not 0 < accuracy_mm <= 100:
        raise InputError("--accuracy-mm must be above 0 and at most 100")


def calibrate(rig: RigFile, survey: Path, accuracy_mm: float | None = None) -> list[PlacementFit]:
    """Of the tables that the survey has. `accuracy_mm` is the instrument's, as a standard deviation."""
    check_accuracy(accuracy_mm)
    sheet = read_sheet(survey, (*ON_TABLE, *IN_ROOM), ("table", HEIGHT), ALIASES)
    if len(sheet.lines) > MAX_POINTS:
        raise InputError(f"{survey}: more than the limit of {MAX_POINTS:,} points")
    owners, lines = _owners(rig, sheet), np.array(sheet.lines)
    heights = sheet.has(HEIGHT) and any(sheet.text(HEIGHT))
    # One call, so that any column can show the others which mark is the decimal one.
    values = sheet.numbers(*ON_TABLE, *IN_ROOM, *[HEIGHT] * heights, blank=math.nan)
    table_mm, room_mm = values[:, :2], values[:, 2:]
    room_mm = room_mm if heights else np.column_stack([room_mm, np.full(len(lines), np.nan)])
    missing = np.isnan(values[:, :4])
    measured = ~(missing[:, 2] & missing[:, 3])
    for row, column in np.argwhere(missing & measured[:, None])[:1].tolist():
        raise InputError(
            f"{survey}, line {lines[row]}: {(*ON_TABLE, *IN_ROOM)[column]} has no value; fill it in"
        )
    if not measured.any():
        raise InputError(f"{survey}: no row has {' and '.join(IN_ROOM)}; fill in what you measured")
    fits: list[PlacementFit] = []
    for index, entry in enumerate(rig.tables):
        if (own := measured & (owners == index)).any():
            accuracy = accuracy_mm or entry.survey_accuracy_mm or TAPE_ACCURACY_MM
            try:
                fits.append(_fit(entry, table_mm[own], room_mm[own], lines[own], accuracy))
                _require_in_the_room(fits[-1].placement, rig.array.positions_mm())
            except InputError as error:
                raise InputError(f"{survey}: table {entry.name}: {error}") from error
    return fits


def save(rig: RigFile, calibrations: list[PlacementFit]) -> None:
    names = [table.name for table in rig.tables]
    changes = {
        ("tables", names.index(fit.table), key): getattr(fit.placement, key)
        for fit in calibrations
        for key in FITTED_KEYS
    }
    rewrite(rig, changes)


def _owners(rig: RigFile, sheet: Sheet) -> Array:
    names = [table.name for table in rig.tables]
    if not sheet.has("table"):
        if len(names) > 1:
            raise InputError(
                f"{sheet.path}: add a column `table`, with one of {', '.join(names)} in each row"
            )
        return np.zeros(len(sheet.lines), int)
    known = {name.casefold(): at for at, name in enumerate(names)} | {
        name: at for at, name in enumerate(names)
    }
    owners: list[int] = []
    for line, name in zip(sheet.lines, sheet.text("table"), strict=True):
        owners.append(known.get(name, known.get(name.removeprefix("'").casefold(), -1)))
        if owners[-1] < 0:
            raise InputError(f"{sheet.path}, line {line}: {rig.unknown_table([name])}")
    return np.array(owners)


def _fit(
    entry: TableEntry, table_mm: Array, room_mm: Array, lines: Array, accuracy_mm: float
) -> PlacementFit:
    corners_mm = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * entry.travel_mm
    _require_spread(table_mm, lines, corners_mm)
    design, heights_mm = _design(table_mm), room_mm[:, 2]
    solver = np.linalg.pinv(design)
    height_mm = entry.origin_mm[2] if np.isnan(heights_mm).all() else float(np.nanmean(heights_mm))
    room_mm = np.nan_to_num(room_mm, nan=height_mm)
    fitted = solver @ room_mm
    _require_millimetres(fitted[:2, :2].T)
    if 0.01 < abs(height_mm) < 3 and abs(entry.origin_mm[2]) > 50:
        raise InputError(
            f"room_z is {height_mm:g}: is it in metres? If not, put it in the rig file's origin_mm first"
        )
    leverage = (design * solver.T).sum(1)
    _require_agreement(room_mm - design @ fitted, leverage, lines, accuracy_mm)

    origin_mm = (round(float(fitted[2, 0]), 3), round(float(fitted[2, 1]), 3), round(height_mm, 3))
    placement = _decompose(fitted[:2, :2].T, origin_mm)
    residuals_mm = room_mm - placement.to_room(table_mm)
    residual_mm = round(math.sqrt((residuals_mm**2).sum() / (len(lines) - 3)), 3)
    stated = {"survey_accuracy_mm": accuracy_mm, "residual_mm": residual_mm, "backlash_mm": entry.backlash_mm}
    placement = placement.model_copy(update=stated)
    moved_mm = float(np.linalg.norm(placement.to_room(corners_mm) - entry.to_room(corners_mm), axis=1).max())
    notes = _notes(placement, float(np.ptp(_design(corners_mm) @ fitted[:, 2])), accuracy_mm)
    return PlacementFit(entry.name, placement, lines.tolist(), table_mm, residuals_mm, moved_mm, notes)


def _design(table_mm: Array) -> Array:
    return np.column_stack([table_mm, np.ones(len(table_mm))])


def _require_spread(table_mm: Array, lines: Array, corners_mm: Array) -> None:
    travel_mm = corners_mm.max(0)
    if (count := len(np.unique(table_mm, axis=0))) < MIN_POINTS:
        raise InputError(
            f"too few points: {count} different ones; survey at least {MIN_POINTS}, and better 9"
        )
    if (table_mm.max(0) < travel_mm / 500).all():
        raise InputError(
            "table_x and table_y are tiny: are they in metres? Write mm, or head them `table_x [m]`"
        )
    for row in np.flatnonzero(((table_mm < -1) | (table_mm > travel_mm + 1)).any(1))[:1]:
        raise InputError(
            f"line {lines[row]}: {table_mm[row].tolist()} is past the travel of {travel_mm.tolist()} mm; "
            "table_x and table_y are where the table was sent, and room_x and room_y what was measured"
        )
    width, length = np.sort(np.linalg.svd((table_mm - table_mm.mean(0)) / travel_mm, compute_uv=False))
    if width < 0.05 * length:
        raise InputError("the points are collinear, or nearly so; add points far from that line")
    magnification = np.linalg.norm(_design(corners_mm) @ np.linalg.pinv(_design(table_mm)), axis=1).max()
    if magnification > MAX_MAGNIFICATION:
        raise InputError(
            f"the points are so close together that their error grows {magnification:.0f} times by the far "
            "corner; write them in mm, and add points near the corners"
        )


def _require_millimetres(matrix: Array) -> None:
    longest, shortest = np.linalg.svd(matrix, compute_uv=False)
    for unit, unit_mm in UNITS_MM.items():
        if abs(longest * unit_mm - 1) < 0.25:
            raise InputError(
                f"room_x and room_y are {unit_mm:g} times too small: are they in {unit}? "
                "Write mm, or put the unit in the header, like `room_x [m]` or `Easting [m]`"
            )
    if shortest < 0.05 * longest or not longest:
        raise InputError(
            "the room's points are collinear, though the table's are not; check room_x and room_y"
        )


def _require_in_the_room(placement: Placement, antennas_mm: Array) -> None:
    """A total station may give national coordinates, while the array's are the room's."""
    distance_mm = float(np.linalg.norm(antennas_mm - placement.origin_mm, axis=1).min())
    if distance_mm > WIDEST_ROOM_MM:
        shown = f"{distance_mm / 1e6:,.0f} km" if distance_mm > 1e7 else f"{distance_mm / 1e3:,.0f} m"
        raise InputError(
            f"it would stand {shown} from the array, and no room is over {WIDEST_ROOM_MM // 1000} m across. "
            "Give the survey in the frame of the rig file's [array]: if these are a map's coordinates, "
            "subtract those of the room's origin"
        )


def _require_agreement(misses_mm: Array, leverage: Array, lines: Array, accuracy_mm: float) -> None:
    """A mistyped point would bend the whole fit, and with it every label."""
    freedom = np.maximum(1 - leverage, 1e-6)
    distances_mm = np.linalg.norm(misses_mm, axis=1)
    worst = int((distances_mm / np.sqrt(freedom)).argmax())
    if distances_mm[worst] / math.sqrt(freedom[worst]) > OUTLIER_SIGMAS * accuracy_mm + MECHANICS_MM:
        which = f"line {lines[worst]}" if len(lines) > MIN_POINTS + 1 else "one of its points"
        raise InputError(
            f"{which} is {distances_mm[worst] / freedom[worst]:.1f} mm from where the others put it, "
            f"too far for a survey good to {accuracy_mm:g} mm. Measure it again, "
            "or state a rougher survey with --accuracy-mm"
        )


def _decompose(matrix: Array, origin_mm: tuple[float, float, float]) -> Placement:
    x_axis, y_axis = (complex(*column) for column in matrix.T.tolist())
    between_deg = math.degrees(np.angle(y_axis / x_axis))
    scale, skew_deg = (round(abs(x_axis), 6), round(abs(y_axis), 6)), round(90 - abs(between_deg), 5)
    try:
        return Placement(
            origin_mm=origin_mm,
            rotation_deg=round(math.degrees(np.angle(x_axis)), 5) + 0.0,
            mirrored=between_deg < 0,
            scale=scale,
            skew_deg=skew_deg + 0.0,
        )
    except ValueError as error:
        raise InputError(
            f"a commanded mm comes out as {scale[0]:.4g} mm along x and {scale[1]:.4g} mm along y, "
            f"with the axes {skew_deg:.1f} degrees out of square. "
            "Check the survey's units, and the board's steps/mm ($100, $101)"
        ) from error


def _notes(placement: Placement, tilt_mm: float, accuracy_mm: float) -> list[str]:
    notes: list[str] = []
    if max(abs(scale - 1) for scale in placement.scale) > USUAL_SCALE_ERROR:
        notes.append("its scale is off by over 1%: labels allow for that, but check steps/mm ($100, $101)")
    if tilt_mm > OUTLIER_SIGMAS * accuracy_mm + MECHANICS_MM:
        notes.append(
            f"it is {tilt_mm:.1f} mm out of level: labels have one height, so the residual counts this"
        )
    return notes


def as_data(fit: PlacementFit) -> dict[str, Any]:
    uncertainty = {"relative_mm": fit.placement.relative_mm, "absolute_mm": fit.placement.absolute_mm}
    return vars(fit) | {"placement": fit.placement.model_dump()} | uncertainty


def describe(fit: PlacementFit) -> str:
    placed = fit.placement
    lines = [
        f"Table {fit.table}: origin {list(placed.origin_mm)} mm, turned {placed.rotation_deg:.3f} degrees"
        + (", mirrored" if placed.mirrored else ""),
        f"  scale {placed.scale[0]:.5f} x {placed.scale[1]:.5f}, skew {placed.skew_deg:.3f} degrees; "
        f"labels move by up to {fit.moved_mm:.2f} mm",
        "  line   table x   table y   residual x       y       z",
        *(
            f"  {line:4d}{x:10.1f}{y:10.1f}{dx:13.2f}{dy:8.2f}{dz:8.2f}"
            for line, (x, y), (dx, dy, dz) in zip(fit.lines, fit.table_mm, fit.residuals_mm, strict=True)
        ),
        f"  RMS residual {placed.residual_mm:.2f} mm, from a survey good to {placed.survey_accuracy_mm:g} mm",
        f"  label uncertainty: relative {placed.relative_mm:.2f} mm, absolute {placed.absolute_mm:.2f} mm",
        *(f"  Note: {note}" for note in fit.notes),
    ]
    return "\n".join(lines)
