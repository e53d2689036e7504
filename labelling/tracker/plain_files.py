"""Trajectories with one pose to a row: CSV with any headings that csirig knows, TUM and EuRoC."""

import itertools
from contextlib import closing
from pathlib import Path
from unicodedata import normalize

import numpy as np

from ...common.errors import InputError
from ...common.spreadsheet import TITLE_ROWS, Column, NoHeaderError, Sheet, read_rows, read_sheet, sheet_of
from .columns import POSITION, QUATERNION, TrackerRows, choose_body
from .row_times import TIME_ALIASES, TIME_COLUMNS

TUM_COLUMNS = ("time_s", *POSITION, *QUATERNION)
# A file with several bodies names them in one of these. The last two may instead number rows or laps.
BODY_COLUMNS = ("body", "tag", "address", "marker", "device", "name", "id")
_ROS = ("pose", "field pose", "pose pose", "field pose pose")
ALIASES = {
    **TIME_ALIASES,
    **{
        f"{a}_mm": [
            *(f"pos {a}", f"position {a}", f"{a} pos", f"{a} position", f"p{a}", f"t{a}", f"p_RS_R_{a}"),
            *(f"{prefix} position {a}" for prefix in _ROS),
        ]
        for a in "xyz"
    },
    **{
        f"q{a}": [f"quat {a}", f"quaternion {a}", f"orientation {a}", f"q_RS_{a}"]
        + [f"{prefix} orientation {a}" for prefix in _ROS]
        for a in "xyzw"
    },
    "status": ["valid", "tracked", "tracking"],
    "body": ["body id", "body name", "rigid body", "object", "subject", "child frame id"],
    "tag": ["tag id", "tag name"],
    "address": ["mac", "hedgehog", "hedge id"],
    "marker": ["marker id", "marker name"],
    "device": ["device id", "tracker", "tracker id"],
}


def read_plain_file(path: Path, body: str | None) -> TrackerRows:
    optional = ["z_mm", "status", *QUATERNION, *TIME_COLUMNS, *BODY_COLUMNS]
    try:
        sheet = read_sheet(path, ["x_mm", "y_mm"], optional, ALIASES, ragged=True)
    except NoHeaderError:
        sheet = _headless_tum(path)
    sheet, name = _one_body(sheet, body)
    heading = sheet.columns["x_mm"].heading.casefold()
    if sheet.states_unit("x_mm"):
        return TrackerRows(sheet, "EuRoC" if heading.startswith("p_rs_r") else "CSV", name)
    if "pose" in heading:  # ROS is always in metres
        return TrackerRows(sheet, "ROS", name, 1000.0)
    if heading in ("tx", "") and all(map(sheet.has, QUATERNION)):
        return TrackerRows(sheet, "TUM", name, 1000.0)
    return TrackerRows(sheet, "CSV", name, None)


def _headless_tum(path: Path) -> Sheet:
    """Time, position and a quaternion of length 1, with spaces between them."""
    with closing(read_rows(path, " ")) as rows:
        poses = (row for row in rows if not row[1][0].startswith("#"))
        first = list(itertools.islice(poses, TITLE_ROWS))
        try:
            values = np.array([cells for _, cells in first], float, ndmin=2)
        except ValueError:
            values = np.empty((0, 0))
        if values.shape[1] != 8 or not (np.abs(np.linalg.norm(values[:, 4:], axis=1) - 1) < 0.01).any():
            raise InputError(
                f"{path}: found no header that names the columns time, x and y, and it is not a Motive, "
                "Vicon, Qualisys, TUM or EuRoC file; add such a row"
            )
        columns = {name: Column(at) for at, name in enumerate(TUM_COLUMNS)}
        return sheet_of(path, itertools.chain(first, poses), columns, " ")


def _one_body(sheet: Sheet, wanted: str | None) -> tuple[Sheet, str]:
    columns = [column for column in BODY_COLUMNS if sheet.has(column)]
    for column in columns:
        names = [normalize("NFKC", name).casefold() for name in sheet.text(column)]
        bodies = dict.fromkeys(filter(None, names))
        changes = sum(one != other for one, other in itertools.pairwise(filter(None, names)))
        in_turn = changes >= len(bodies) and len(bodies) <= len(names) / 2
        if wanted is None:
            tells = len(bodies) > 1 and (in_turn or column not in ("name", "id"))
        else:
            tells = column == columns[-1] or wanted.strip().casefold() in bodies
        if tells:
            name, _ = choose_body(sheet.path, bodies, wanted)
            return sheet.only([own == name for own in names]), name
    if wanted is not None:
        raise InputError(f"{sheet.path}: has no column that names bodies or tags; leave out --body")
    return sheet, ""
