"""The text exports of Motive (OptiTrack), Vicon and Qualisys, which put many bodies side by side."""

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ...common.errors import InputError
from ...common.spreadsheet import TITLE_ROWS, Column, Row, mm_per_unit, read_rows, sheet_of
from .columns import ANGLES, MATRIX, POSITION, QUATERNION, TrackerRows, choose_body

VICON_POSES = ("objects", "segments", "trajectories")
VICON_SECTIONS = (*VICON_POSES, "devices", "joints", "model outputs", "events")
VICON_COLUMNS = {
    **dict(zip(("X", "Y", "Z", "TX", "TY", "TZ"), POSITION * 2, strict=True)),
    **dict(zip(("RX", "RY", "RZ", "RW"), QUATERNION, strict=True)),
}
QUALISYS_MATRIX_AT = 7  # after x, y, z, three angles and the residual
QUALISYS_BODY_WIDTH = 16
MOST_HEADER_ROWS = 10_000  # Qualisys lists its events there
Bodies = dict[str, dict[str, Column]]


def read_motion_capture(path: Path, body: str | None) -> TrackerRows | None:
    """None if the file is not one of these."""
    for separator in ",;\t":  # a spreadsheet may have saved it again
        with closing(read_rows(path, separator)) as rows:
            for _, cells in itertools.islice(rows, TITLE_ROWS):
                first = cells[0].casefold()
                if first == "format version":
                    return _motive(path, cells, rows, separator, body)
                if first in ("no_of_frames", "file_version"):
                    return _qualisys(path, rows, separator, body)
                if first in VICON_SECTIONS and not any(cells[1:]):
                    if sections := _vicon_sections(path, separator):
                        return _vicon(path, sections, separator, body)
                    break
    return None


def _rate_hz(path: Path, text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}([.,][0-9]*)?", text) or not float(text.replace(",", ".")):
        raise InputError(f"{path}: gives {text[:40]!r} as its frame rate; export it again, with times")
    return float(text.replace(",", "."))


def _unit_mm(path: Path, word: str) -> float:
    if not (factor := mm_per_unit(word)):
        raise InputError(f"{path}: gives {word[:40]!r} as its unit of length; export it in m or mm")
    return factor


def _motive(
    path: Path, first: list[str], rows: Iterator[Row], separator: str, body: str | None
) -> TrackerRows:
    """Under the settings, rows give each column's type, name, id and quantity, and then its axis."""
    settings = {key.casefold(): value for key, value in itertools.pairwise(first)}
    header: list[list[str]] = []
    for _, cells in itertools.islice(rows, 8):
        header.append(cells)
        if cells[0].casefold() == "frame":
            break
    if len(header) < 4 or header[-1][0].casefold() != "frame":
        raise InputError(f"{path}: Motive's header is not whole; export it again, with header information")
    bodies: Bodies = {}
    rigid: dict[str, None] = {}
    columns = itertools.zip_longest(header[0], header[1], header[-2], header[-1], fillvalue="")
    for at, (kind, name, quantity, axis) in enumerate(columns):
        column = {"position": f"{axis.lower()}_mm", "rotation": f"q{axis.lower()}"}.get(quantity.casefold())
        if column:  # a marker comes twice, as its body places it and then as it was seen
            bodies.setdefault(name, {})[column] = Column(at)
            rigid |= {name: None} if kind.casefold() == "rigid body" else {}
    name, chosen = choose_body(path, _with_positions(bodies), body, list(rigid))
    times = [at for at, cell in enumerate(header[-1]) if re.fullmatch(r"time( \(.*\))?", cell.casefold())]
    if not times:
        raise InputError(f"{path}: has no column of times; export it again")
    # As in 2023-06-02 12.09.45.344 PM.
    started = re.sub(r" (\d\d?)\.(\d\d)\.(\d\d)", r" \1:\2:\3", settings.get("capture start time", ""))
    return TrackerRows(
        sheet_of(path, rows, chosen | {"time_s": Column(times[0])}, separator),
        "Motive",
        name,
        _unit_mm(path, settings["length units"]) if "length units" in settings else None,
        up="y",
        started=started or None,
    )


def _with_positions(bodies: Bodies) -> Bodies:
    return {name: columns for name, columns in bodies.items() if set(POSITION) <= set(columns)}


def _vicon_sections(path: Path, separator: str) -> list[list[Row]]:
    """The five rows that head each section: its title, the frame rate, names, axes and units."""
    sections: list[list[Row]] = []
    with closing(read_rows(path, separator)) as rows:
        for line, cells in rows:
            if cells[0].casefold() in VICON_SECTIONS:
                sections.append([])
            if sections and len(sections[-1]) < 5:
                sections[-1].append((line, cells))
    return [rows for rows in sections if len(rows) == 5 and rows[3][1][0].casefold() == "frame"]


def _vicon(path: Path, sections: list[list[Row]], separator: str, body: str | None) -> TrackerRows:
    bodies: Bodies = {}
    homes: dict[str, list[Row]] = {}
    for section in sections:
        title, _, names, axes, units = (cells for _, cells in section)
        name = ""
        for at, (named, axis, unit) in enumerate(itertools.zip_longest(names, axes, units, fillvalue="")):
            name = re.sub(r"^Global Angle( \(.*?\))? ", "", named) or name  # it stands over its first column
            column = VICON_COLUMNS.get(axis.upper())
            if column and title[0].casefold() in VICON_POSES and homes.setdefault(name, section) is section:
                factor = _unit_mm(path, unit) if column in POSITION else 1.0
                if column in QUATERNION and unit.casefold() in ("deg", "rad"):
                    column, factor = f"r{column[1]}", math.pi / 180 if unit.casefold() == "deg" else 1.0
                bodies.setdefault(name, {}).setdefault(column, Column(at, factor))
    bodies = _with_positions(bodies)
    rigid = [name for name, columns in bodies.items() if {QUATERNION[0], ANGLES[0]} & set(columns)]
    name, chosen = choose_body(path, bodies, body, rigid)
    with closing(read_rows(path, separator)) as rows:
        below = itertools.dropwhile(lambda row: row[0] <= homes[name][4][0], rows)
        own = itertools.takewhile(lambda row: row[1][0].casefold() not in VICON_SECTIONS, below)
        sheet = sheet_of(path, own, chosen | {"frame": Column(0)}, separator)
    return TrackerRows(sheet, "Vicon", name, frame_rate_hz=_rate_hz(path, homes[name][1][1][0]))


def _qualisys(path: Path, rows: Iterator[Row], separator: str, body: str | None) -> TrackerRows:
    """Lines of KEY and values, then perhaps a row of headings, then frames with or without their times."""
    settings: dict[str, list[str]] = {}
    headings: list[str] = []
    for first in itertools.islice(rows, MOST_HEADER_ROWS):
        cells = first[1]
        if re.fullmatch(r"(?i)[-+.,0-9e]*|nan|null", cells[0]):
            break
        if re.fullmatch(r"[A-Z]+(_[A-Z]+)+|FREQUENCY|DESCRIPTION|EVENT", cells[0]):
            settings[cells[0]] = [cell for cell in cells[1:] if cell]
        else:
            headings = cells
    else:
        raise InputError(f"{path}: no rows under the header")
    rigid = "BODY_NAMES" in settings
    names = settings.get("BODY_NAMES") or settings.get("MARKER_NAMES") or []
    starts = [at for at, cell in enumerate(headings) if re.fullmatch(r"(.* )?X", cell)]
    if len(starts) != len(names):  # older versions head only the first body
        step = QUALISYS_BODY_WIDTH + 1 if rigid else 3  # an empty cell follows each body
        lead = starts[0] if starts else 2 * (len(first[1]) > step * len(names) + (not rigid))
        starts = [lead + step * number for number in range(len(names))]
        if names and not 0 <= len(first[1]) - starts[-1] - (step - rigid) <= 1:
            raise InputError(
                f"{path}: its columns do not fit its header; export it again, with column headers"
            )
    name, start = choose_body(path, dict(zip(names, starts, strict=True)), body)
    columns = {column: Column(start + at) for at, column in enumerate(POSITION)}
    if rigid:  # Rot[0] to Rot[8] go down the matrix's columns
        columns |= {
            c: Column(start + QUALISYS_MATRIX_AT + at % 3 * 3 + at // 3) for at, c in enumerate(MATRIX)
        }
    frames, rate_hz = itertools.chain([first], rows), None
    if starts[0] >= 2:
        columns["time_s"] = Column(1)
    else:
        rate_hz = _rate_hz(path, "".join(settings.get("FREQUENCY", [])))
        frames = ((line, [*cells, str(line - first[0] + 1)]) for line, cells in frames)
        columns["frame"] = Column(-1)
    started = re.match(r"(\d{4}-\d\d-\d\d),? ([0-9:.]+)", " ".join(settings.get("TIME_STAMP", [])))
    sheet = sheet_of(path, frames, columns, separator)
    return TrackerRows(
        sheet, "Qualisys", name, frame_rate_hz=rate_hz, started=started and " ".join(started.groups())
    )
