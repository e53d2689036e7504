"""Fitting each table's place in the room to surveyed points."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.spreadsheet import Sheet, read_sheet
from ...labelling.geometry import Placement
from ..rig_file import RigFile, TableEntry
from ..stage import Stage, stages
from .edit_toml import rewrite
from .survey_solution import (
    Solution,
    allowed_mm,
    refuse_gearing,
    refuse_worst_point,
    require_millimetres,
    require_same_labels,
    require_spread,
    solve,
    travel_ends,
)

ON_TABLE = {"x": "table_x_mm", "y": "table_y_mm", "z": "table_z_mm", "angle": "table_angle_deg"}
IN_ROOM, HEIGHT = ("room_x_mm", "room_y_mm"), "room_z_mm"
SURVEYORS_NAMES = {
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "elev"),
}
ALIASES = {
    "table": ("table_name", "name"),
    **{f"table_{a}_mm": (f"{a}_table", f"commanded_{a}", f"{a}_commanded") for a in "xyz"},
    "table_angle_deg": [
        name + unit for name in ("table_angle", "commanded_angle", "angle") for unit in ("", "deg", "degrees")
    ],
    **{
        f"room_{a}_mm": (f"{a}_room", f"measured_{a}", f"{a}_measured", f"surveyed_{a}", a, *surveyors)
        for a, surveyors in SURVEYORS_NAMES.items()
    },
}
TAPE_ACCURACY_MM = 1.0
MAX_POINTS = 100_000
WIDEST_ROOM_MM = 200_000
USUAL_SCALE_ERROR = 0.01


@dataclass(frozen=True)
class PlacementFit:
    table: str
    placement: Placement
    lines: list[int]  # of the survey
    table_mm: Array  # (points, axes): the table's own numbers, so an angle is in degrees
    residuals_mm: Array  # (points, 3): surveyed minus fitted
    moved_mm: float  # the most by which a label differs from what the rig file gave
    notes: list[str]
    axes: tuple[str, ...]
    keys: list[str]  # of the placement, that the survey could tell


def check_accuracy(accuracy_mm: float | None) -> None:
    if accuracy_mm is not None and not 0 < accuracy_mm <= 100:
        raise InputError("--accuracy-mm must be above 0 and at most 100")


def calibrate(rig: RigFile, survey: Path, accuracy_mm: float | None = None) -> list[PlacementFit]:
    """Of the tables that the survey has. `accuracy_mm` is the instrument's, as a standard deviation."""
    check_accuracy(accuracy_mm)
    needed = [ON_TABLE[axis] for axis in ON_TABLE if all(axis in table.axes for table in rig.tables)]
    others = [name for name in ON_TABLE.values() if name not in needed]
    sheet = read_sheet(survey, (*needed, *IN_ROOM), ("table", HEIGHT, *others), ALIASES)
    if len(sheet.lines) > MAX_POINTS:
        raise InputError(f"{survey}: more than the limit of {MAX_POINTS:,} points")
    owners, lines = _owners(rig, sheet), np.array(sheet.lines)
    names = [*ON_TABLE.values(), *IN_ROOM, HEIGHT]
    present = list(filter(sheet.has, names))
    values = np.full((len(lines), len(names)), np.nan)
    # One call, so that any column can show the others which mark is the decimal one.
    values[:, list(map(names.index, present))] = sheet.numbers(*present, blank=math.nan)
    measured = ~np.isnan(values[:, -3:-1]).all(1)
    if not measured.any():
        raise InputError(f"{survey}: no row has {' and '.join(IN_ROOM)}; fill in what you measured")
    fits: list[PlacementFit] = []
    for index, stage in enumerate(stages(rig)):
        entry, own = stage.entry, measured & (owners == index)
        wanted = [*(ON_TABLE[axis] for axis in entry.axes), *IN_ROOM, *[HEIGHT] * ("z" in entry.axes)]
        given = values[own][:, list(map(names.index, wanted))]
        for row, column in np.argwhere(np.isnan(given))[:1].tolist():
            if not sheet.has(name := wanted[int(column)]):
                raise InputError(f"{survey}: table {entry.name} needs a column {name}; add it")
            raise InputError(f"{survey}, line {lines[own][row]}: {name} has no value; fill it in")
        if own.any():
            accuracy = accuracy_mm or entry.survey_accuracy_mm or TAPE_ACCURACY_MM
            try:
                fits.append(_fit(stage, given[:, : len(entry.axes)], values[own, -3:], lines[own], accuracy))
                _require_in_the_room(fits[-1].placement, rig.array.positions_mm())
            except InputError as error:
                raise InputError(f"{survey}: table {entry.name}: {error}") from error
    return fits


def save(rig: RigFile, calibrations: list[PlacementFit]) -> None:
    names = [table.name for table in rig.tables]
    changes = {
        ("tables", names.index(fit.table), key): getattr(fit.placement, key)
        for fit in calibrations
        for key in fit.keys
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


def _fit(stage: Stage, own: Array, room_mm: Array, lines: Array, accuracy_mm: float) -> PlacementFit:
    entry, linear = stage.entry, len(stage.entry.travel_mm)
    require_spread(entry, own, lines)
    heights_mm = room_mm[:, 2]
    height_mm = entry.origin_mm[2] if np.isnan(heights_mm).all() else float(np.nanmean(heights_mm))
    room_mm = np.nan_to_num(room_mm, nan=height_mm)
    stated = -1 if entry.clockwise else 1
    senses = {sense: solve(entry, own, room_mm, sense) for sense in (stated, -stated)}
    fitting = [sense for sense, each in senses.items() if each.agrees(accuracy_mm)]
    sense = fitting[0] if fitting else min(senses, key=lambda sense: (senses[sense].misses_mm ** 2).sum())
    found = senses[sense]
    require_millimetres(entry, found)
    if 0.01 < abs(height_mm) < 3 and abs(entry.origin_mm[2]) > 50:
        raise InputError(
            f"room_z is {height_mm:g}: is it in metres? If not, put it in the rig file's origin_mm first"
        )
    if not fitting:
        refuse_gearing(entry, own, room_mm, accuracy_mm)
        refuse_worst_point(found, lines, accuracy_mm)

    origin = complex(found.ground_mm[-1])
    if "z" in entry.axes:
        height_mm = float(room_mm[:, 2].mean() - own[:, 2].mean() * found.heights_mm[2])
    keys: dict[str, Any] = {"origin_mm": (round(origin.real, 3), round(origin.imag, 3), round(height_mm, 3))}
    keys |= _linear_keys(entry, found) if linear else {}
    notes = _notes(entry, keys, found, accuracy_mm)
    if entry.travel_deg and len(fitting) == 1:
        keys |= _arm_keys(entry, complex(found.ground_mm[linear]), keys) | {"clockwise": sense < 0}
    elif entry.travel_deg:
        require_same_labels(entry, senses, accuracy_mm)
        if max(abs(arm_mm := complex(found.ground_mm[linear])), entry.arm_mm) > allowed_mm(accuracy_mm):
            keys |= _arm_keys(entry, arm_mm, keys)
        notes.append(
            "the antenna moves too little to show which way it turns, so `clockwise` stays; check that, and "
            "where it points at 0 degrees, by eye"
        )

    def labels_mm(table: TableEntry, at: Array) -> Array:
        return replace(stage, entry=table).to_room(stage.place(at))

    fitted = entry.model_copy(update=keys)
    residuals_mm = room_mm - labels_mm(fitted, own)
    residual_mm = round(math.sqrt((residuals_mm**2).sum() / (len(lines) - len(found.ground_mm))), 3)
    keys |= {"survey_accuracy_mm": accuracy_mm, "residual_mm": residual_mm}
    placement = Placement.model_validate(entry.model_dump(include=set(Placement.model_fields)) | keys)
    before, ends = (
        entry.model_copy(update={"z_homes_at": entry.z_homes_at or fitted.z_homes_at}),
        travel_ends(entry),
    )
    moved_mm = float(np.linalg.norm(labels_mm(fitted, ends) - labels_mm(before, ends), axis=1).max())
    return PlacementFit(
        entry.name, placement, lines.tolist(), own, residuals_mm, moved_mm, notes, entry.axes, list(keys)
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


def _linear_keys(entry: TableEntry, found: Solution) -> dict[str, Any]:
    x_axis = complex(found.ground_mm[0])
    keys: dict[str, Any] = {"rotation_deg": round(math.degrees(np.angle(x_axis)), 5) + 0.0}
    scale = [abs(x_axis), 1.0]
    if "y" in entry.axes:
        y_axis = complex(found.ground_mm[1])
        between_deg, scale[1] = math.degrees(np.angle(y_axis / x_axis)), abs(y_axis)
        keys |= {"mirrored": between_deg < 0, "skew_deg": round(90 - abs(between_deg), 5) + 0.0}
    if "z" in entry.axes:
        scale.append(abs(float(found.heights_mm[2])))
        keys["z_homes_at"] = "top" if found.heights_mm[2] < 0 else "bottom"
    keys["scale"] = tuple(round(each, 6) for each in scale)
    try:
        Placement(origin_mm=(0, 0, 0), **keys)
    except ValueError as error:
        linear = entry.axes[: len(entry.travel_mm)]
        lengths = " and ".join(f"{mm:.4g} mm along {axis}" for axis, mm in zip(linear, scale, strict=False))
        skew = f", with the axes {keys['skew_deg']:.1f} degrees out of square" if "skew_deg" in keys else ""
        raise InputError(
            f"a commanded mm comes out as {lengths}{skew}. "
            f"Check the survey's units, and the board's steps/mm ({_steps_settings(entry)})"
        ) from error
    return keys


def _arm_keys(entry: TableEntry, arm_mm: complex, linear_keys: dict[str, Any]) -> dict[str, Any]:
    """A turntable that stands by itself has no x axis but its arm at home."""
    key, other_deg = (
        ("arm_deg", linear_keys["rotation_deg"]) if entry.travel_mm else ("rotation_deg", entry.arm_deg)
    )
    heading_deg = math.remainder(math.degrees(np.angle(arm_mm)) - other_deg, 360)
    return {"arm_mm": round(abs(arm_mm), 3), key: round(heading_deg, 5) + 0.0}


def _steps_settings(entry: TableEntry) -> str:
    return ", ".join(f"${100 + axis}" for axis in range(len(entry.travel_mm)))


def _notes(entry: TableEntry, keys: dict[str, Any], found: Solution, accuracy_mm: float) -> list[str]:
    notes: list[str] = []
    if any(abs(scale - 1) > USUAL_SCALE_ERROR for scale in keys.get("scale", ())):
        settings = _steps_settings(entry)
        notes.append(f"its scale is off by over 1%: labels allow for that, but check steps/mm ({settings})")
    if found.tilt_mm > allowed_mm(accuracy_mm):
        notes.append(
            f"it is {found.tilt_mm:.1f} mm out of level: labels take it as level, so the residual counts this"
        )
    if "z" in entry.axes:
        if (lean_mm := abs(found.ground_mm[2]) * entry.travel_mm[2]) > allowed_mm(accuracy_mm):
            notes.append(f"its z axis is {lean_mm:.1f} mm out of plumb: the residual counts this")
        if entry.z_homes_at not in (None, keys["z_homes_at"]):
            notes.append(f"its z axis homes at the {keys['z_homes_at']}, and not as the rig file said")
    return notes


def as_data(fit: PlacementFit) -> dict[str, Any]:
    uncertainty = {"relative_mm": fit.placement.relative_mm, "absolute_mm": fit.placement.absolute_mm}
    return vars(fit) | {"placement": fit.placement.model_dump()} | uncertainty


def describe(fit: PlacementFit) -> str:
    placed, linear = fit.placement, [axis for axis in fit.axes if axis != "angle"]
    shape = [f"scale {' x '.join(f'{scale:.5f}' for scale in placed.scale[: len(linear)])}"] * bool(linear)
    shape += [f"skew {placed.skew_deg:.3f} degrees"] * ("y" in linear)
    shape += [f"z homes at the {placed.z_homes_at}"] * ("z" in linear)
    if "angle" in fit.axes:
        shape.append(f"an arm of {placed.arm_mm:.2f} mm" + f" at {placed.arm_deg:.3f} degrees" * bool(linear))
        shape.append("turning " + ("clockwise" if placed.clockwise else "counter-clockwise"))
    headings = "".join(f"{axis if axis == 'angle' else f'table {axis}':>10}" for axis in fit.axes)
    lines = [
        f"Table {fit.table}: origin {list(placed.origin_mm)} mm, turned {placed.rotation_deg:.3f} degrees"
        + (", mirrored" if placed.mirrored else ""),
        f"  {', '.join(shape)}; labels move by up to {fit.moved_mm:.2f} mm",
        f"  line{headings}   residual x       y       z",
        *(
            f"  {line:4d}{''.join(f'{value:10.1f}' for value in own)}{dx:13.2f}{dy:8.2f}{dz:8.2f}"
            for line, own, (dx, dy, dz) in zip(fit.lines, fit.table_mm, fit.residuals_mm, strict=True)
        ),
        f"  RMS residual {placed.residual_mm:.2f} mm, from a survey good to {placed.survey_accuracy_mm:g} mm",
        f"  label uncertainty: relative {placed.relative_mm:.2f} mm, absolute {placed.absolute_mm:.2f} mm",
        *(f"  Note: {note}" for note in fit.notes),
    ]
    return "\n".join(lines)
