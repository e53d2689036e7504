"""Reads one scene of the KU Leuven dataset: either release, whole or partly downloaded."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Literal

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError

Release = Literal["dataport", "paper"]
Kind = Literal["grid", "nomadic"]

SAMPLE_NAME = re.compile(r"channel_measurement_([0-9]{1,9})\.npy", re.IGNORECASE)
SAMPLE_FOLDERS = ("samples", "csi_samples", "channel_measurements")
POINTS_PER_TABLE = 251 * 251
# A nomadic file's number is 10000 scenario + 1000 user + time step.
PER_SCENARIO, PER_USER = 10_000, 1000
MAX_USERS = PER_SCENARIO // PER_USER
MAX_FILE_BYTES = 500_000_000


def sample_name(number: int) -> str:
    return f"channel_measurement_{number:06d}.npy"


def centre_row(user: Array) -> Array:
    """Where the paper's `labels.npy` has the place of a nomadic user: the middle of its table."""
    return POINTS_PER_TABLE * user + POINTS_PER_TABLE // 2


def read_array(path: Path, kinds: str) -> Array:
    """The numbers in an .npy file, of one of NumPy's dtype `kinds`. Never unpickles."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB")
        with path.open("rb") as file:
            values = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, MemoryError, TokenError) as error:
        raise InputError(
            f"{path}: not a whole .npy file of plain numbers ({error}); fetch it again, or remove it"
        ) from error
    if values.dtype.kind not in kinds:
        raise InputError(f"{path}: holds {values.dtype}, not {'complex' if kinds == 'c' else 'real'} numbers")
    return values


def read_sample(path: Path) -> Array:
    """complex64 (antennas, subcarriers)."""
    csi = read_array(path, "c")
    if csi.ndim != 2 or not csi.size:
        raise InputError(f"{path}: shaped {csi.shape}, where a sample is (antennas, subcarriers)")
    return np.ascontiguousarray(csi, np.complex64)


def read_positions(path: Path) -> Array:
    """(rows, 2 or 3) in mm, from an .npy or a CSV."""
    if path.suffix.lower() != ".npy":
        from ....common.spreadsheet import read_sheet

        sheet = read_sheet(path, ("x_mm", "y_mm"), ("z_mm",))
        return sheet.numbers(*(("x_mm", "y_mm", "z_mm") if sheet.has("z_mm") else ("x_mm", "y_mm")))
    positions = read_array(path, "iuf")
    if positions.ndim != 2 or positions.shape[1] not in (2, 3) or not len(positions):
        raise InputError(f"{path}: shaped {positions.shape}, where positions are (rows, 2) or (rows, 3)")
    return positions.astype(float)


@dataclass(frozen=True)
class SampleFiles:
    """The sample files of one scene, by rising number. Needs no labels."""

    folder: Path
    numbers: Array
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> Path:
        return self.folder / self.names[index]

    def read(self, index: int) -> Array:
        return read_sample(self.path(index))

    @property
    def scene_folder(self) -> Path:
        return self.folder.parent if self.folder.name.lower().startswith(SAMPLE_FOLDERS) else self.folder

    @property
    def suffix(self) -> str:
        """The oldest folders name their scene so: `channel_measurements_<scene>`."""
        return self.folder.name.partition("channel_measurements")[2]

    @property
    def scene_name(self) -> str:
        return self.suffix.lstrip("_") or self.scene_folder.name


def find_samples(source: Path) -> SampleFiles:
    """`source` is a scene, its folder of samples, or a folder above exactly one scene."""
    source = source.resolve()
    if not source.is_dir():
        raise InputError(f"{source}: not a folder; unpack the download and name a scene's folder")
    found = _folders_with_samples(source, depth=3)
    if not found:
        raise InputError(f"{source}: holds no files named like {sample_name(0)}")
    if len(found) > 1:
        listed = ", ".join(str(folder.relative_to(source)) for folder in found)
        raise InputError(f"{source}: holds several scenes; name one of them: {listed}")
    folder = found[0]
    matches = filter(None, map(SAMPLE_NAME.fullmatch, os.listdir(folder)))  # noqa: PTH208
    files = sorted((int(match[1]), match[0]) for match in matches)
    numbers = np.array([number for number, _ in files])
    if len(twice := np.flatnonzero(np.diff(numbers) == 0)):
        raise InputError(f"{folder}: {files[twice[0]][1]} and {files[twice[0] + 1][1]} have the same number")
    return SampleFiles(folder, numbers, [name for _, name in files])


def _folders_with_samples(folder: Path, depth: int) -> list[Path]:
    below: list[Path] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if SAMPLE_NAME.fullmatch(entry.name):
                return [folder]
            if depth and entry.is_dir() and not entry.name.startswith("."):
                below.append(Path(entry.path))
    return [found for child in sorted(below) for found in _folders_with_samples(child, depth - 1)]


@dataclass(frozen=True)
class SceneFolder:
    """Sample files with their labels. The arrays but `all_positions_mm` have one row per file."""

    files: SampleFiles
    release: Release
    kind: Kind
    all_positions_mm: Array  # the whole label file, (rows, 2 or 3)
    positions_mm: Array
    user: Array
    scenario: Array
    point: Array
    bad: Array  # listed in bad_channels.npy
    antenna_file: Path | None


def open_scene(source: Path, labels: Path | None = None, kind: Kind | None = None) -> SceneFolder:
    files = find_samples(source)
    labels = labels or _label_file(files)
    positions_mm, numbers = read_positions(labels), files.numbers
    kind = kind or _kind(files, labels, len(positions_mm))
    if kind == "nomadic":
        scenario, user, point = (
            numbers // PER_SCENARIO,
            numbers % PER_SCENARIO // PER_USER,
            numbers % PER_USER,
        )
        rows = user if len(positions_mm) <= MAX_USERS else centre_row(user)
    else:
        whole_tables = len(positions_mm) % POINTS_PER_TABLE == 0
        user, point = np.divmod(numbers, POINTS_PER_TABLE if whole_tables else len(positions_mm))
        scenario, rows = np.zeros_like(numbers), numbers
    known = rows < len(positions_mm)
    known[known] = np.isfinite(positions_mm[rows[known]]).all(axis=1)
    if not known.all():
        first = int(np.argmin(known))
        raise InputError(
            f"{labels}: its {len(positions_mm)} rows have no position for {files.names[first]} (row "
            f"{rows[first]}), so these labels do not match the samples; give the right ones with --labels"
        )
    is_paper = files.folder.name.lower().startswith(SAMPLE_FOLDERS[1:]) or labels.name == "labels.npy"
    antennas = files.scene_folder / "antenna_positions.npy"
    return SceneFolder(
        files,
        "paper" if is_paper else "dataport",
        kind,
        positions_mm,
        positions_mm[rows],
        user,
        scenario,
        point,
        np.isin(numbers, _bad_numbers(files, len(positions_mm) if kind == "grid" else np.inf)),
        antennas if antennas.is_file() else None,
    )


def _label_file(files: SampleFiles) -> Path:
    scene = files.scene_folder
    places = [scene / "user_positions.npy", scene / "labels.npy"]
    # The two releases have different coordinates, so DataPort's samples never borrow the paper's labels.
    if files.folder.name.lower() != "samples":
        places.append(scene.parent / "labels.npy")
    for place in places:
        if place.is_file():
            return place
    raise InputError(f"{scene}: no user_positions.npy or labels.npy; name the label file with --labels")


def _kind(files: SampleFiles, labels: Path, rows: int) -> Kind:
    numbers = files.numbers
    per_user = rows <= MAX_USERS
    if labels.name == "user_positions.npy" and not per_user:
        return "grid"
    if "nomadic" in files.scene_name.lower() or files.scene_folder.parent.name.lower().startswith("nomadic"):
        return "nomadic"
    in_blocks = len(np.unique(numbers // PER_USER)) > 1 and (numbers % PER_USER).max() < PER_USER - 1
    if per_user:
        return "nomadic" if in_blocks else "grid"
    like_published = in_blocks and (numbers % PER_SCENARIO).max() < 4 * PER_USER and numbers.max() < 70_000
    if like_published and not files.scene_name.lower().endswith("los"):
        raise InputError(
            f"{files.folder}: these file numbers fit a nomadic set and part of a grid, whose labels differ; "
            "say which with --kind grid or --kind nomadic"
        )
    return "grid"


def _bad_numbers(files: SampleFiles, rows: float) -> Array:
    path = files.scene_folder / f"bad_channels{files.suffix}.npy"
    if not path.is_file():
        return np.array([])
    bad = read_array(path, "iuf").ravel()
    if not ((bad == np.round(bad)) & (bad >= 0) & (bad < rows)).all():
        raise InputError(f"{path}: not a list of sample numbers that fits the labels")
    return bad
