"""Both published layouts of the KU Leuven dataset: one .npy for each sample, and a file of labels."""

import hashlib
import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ...records import Setup
from ..encoding import as_complex
from ..lattice import lattice_of
from ..parts import Part, file_stem
from ..tables import ExportedPlacement
from .extras import SAME_PLACE_MM, Extras
from .kuleuven_folder import (
    MAX_USERS,
    PER_SCENARIO,
    PER_USER,
    POINTS_PER_TABLE,
    Release,
    centre_row,
    sample_name,
)

STILL_NAMES = ("static", "still", "reference")


class _Writer:
    def __init__(self, folder: Path, parts: list[Part], release: Release) -> None:
        self.folder, self.release = folder, release
        self.placements = {part.name: ExportedPlacement() for part in parts}
        self._taken = {part.name.lower() for part in parts}

    def grid_scenes(self, parts: list[Part]) -> list[tuple[str, Part, Array]]:
        """A folder holds one room in one state, so each scenario of a grid is a scene."""
        scenes: list[tuple[str, Part, Array]] = []
        for part in parts:
            numbers = part.counts("scenario") if part.setup.kind == "grid" else {}
            for number in numbers:
                name = part.name
                if len(numbers) > 1:
                    name = file_stem(f"{name}_{part.setup.scenarios[number].name}", self._taken)
                scenes.append((name, part, np.flatnonzero(part.column("scenario") == number)))
        return scenes

    def session_folder(self, part: Part) -> str:
        if self.release == "dataport":
            return f"nomadic_dataset/{part.name}"
        named = part.name.endswith("_nomadic")
        return f"data/{part.name if named else file_stem(f'{part.name}_nomadic', self._taken)}"

    def scene(self, name: str, part: Part, rows: Array, sidecar: Extras) -> Path:
        samples = f"{name}/{'samples' if self.release == 'dataport' else 'CSI_samples'}"
        (self.folder / samples).mkdir(parents=True)
        files = [f"{samples}/{sample_name(number)}" for number in sidecar.keys.tolist()]
        placement = self.placements[part.name]
        placement.files += files
        placement.starts += rows.tolist()
        each_csi = (csi for piece in part.pieces(rows) for csi in as_complex(piece))
        for file, csi in zip(files, each_csi, strict=True):
            content = io.BytesIO()
            np.save(content, csi)
            (self.folder / file).write_bytes(content.getbuffer())
            placement.checksums[file] = hashlib.sha256(content.getbuffer()).hexdigest()
        np.save(self.folder / name / "antenna_positions.npy", part.setup.antenna_positions_mm)
        sidecar.write(self.folder / name)
        return self.folder / name


def write_kuleuven(folder: Path, parts: list[Part], release: Release) -> dict[str, ExportedPlacement]:
    writer = _Writer(folder, parts, release)
    grids = writer.grid_scenes(parts)
    sessions = [(part, _session(part, release), _user_positions(part)) for part in parts if _is_session(part)]
    if release == "paper":
        _write_paper_grids(writer, grids, [users_mm for _, _, users_mm in sessions])
    for name, part, rows in grids if release == "dataport" else ():
        labels = part.labels(rows)
        numbers = _dataport_numbers(labels, part.setup)
        scene = writer.scene(f"ultra_dense/{name}", part, rows, Extras(part.setup, numbers, labels))
        np.save(scene / "user_positions.npy", _whole_if_exact(labels["position_mm"][np.argsort(numbers)]))
    for part, sidecar, users_mm in sessions:
        scene = writer.scene(writer.session_folder(part), part, np.arange(len(part)), sidecar)
        np.save(scene / "user_positions.npy", _whole_if_exact(users_mm))
    return writer.placements


def _is_session(part: Part) -> bool:
    return part.setup.kind == "nomadic"


def _whole_if_exact(positions_mm: Array) -> Array:
    return positions_mm.astype(np.int64) if (positions_mm == positions_mm.round()).all() else positions_mm


def _dataport_numbers(labels: Array, setup: Setup) -> Array:
    """Table by table, with y running fastest. That layout has no list of bad samples, so it has no gaps."""
    walk = np.arange(len(labels))
    if setup.scene.get("imported_from") == "kuleuven-dataport":
        return walk
    for table in np.unique(labels["table"]):
        on_table = labels["table"] == table
        if lattice := lattice_of(labels[on_table], setup.step_mm):
            walk[on_table] = lattice.serpentine(lattice.cells, fastest=1)
    return np.argsort(np.lexsort((walk, labels["table"])))


def _paper_walk(scenes: list[Array], step_mm: float | None) -> tuple[list[Array], Array]:
    """For one table: the numbers of each scene's samples, and (points, 2) labels, also for the gaps."""
    counts = [len(labels) for labels in scenes]
    if lattice := lattice_of(np.concatenate(scenes), step_mm):
        numbers = np.split(lattice.serpentine(lattice.cells, fastest=0), np.cumsum(counts)[:-1])
        if [len(np.unique(own)) for own in numbers] == counts:
            cells = np.indices(tuple(lattice.shape)).reshape(2, -1).T
            cells = cells[np.argsort(lattice.serpentine(cells, fastest=0))]
            return numbers, (lattice.corner_mm + cells @ lattice.steps_mm).round(6)
    return [np.arange(count) for count in counts], np.full((max(counts), 2), np.nan)


def _write_paper_grids(writer: _Writer, grids: list[tuple[str, Part, Array]], sessions: list[Array]) -> None:
    """Table by table, with x running fastest. A point with no sample keeps its number, listed as bad."""
    scenes = [part.labels(rows) for _, part, rows in grids]
    for (_, part, _), labels in zip(grids, scenes, strict=True):
        on_gantry = labels[np.isfinite(labels["commanded_z_mm"])]
        if len(np.unique(on_gantry[["table", "commanded_z_mm"]])) > len(np.unique(on_gantry["table"])):
            raise InputError(
                f"{part.data.path}: its samples lie at several heights, and the paper's layout has only "
                "x and y; export it with --layout dataport, or as hdf5"
            )
    numbers = [np.zeros(len(labels), np.int64) for labels in scenes]
    shared_mm = np.empty((0, 2))
    for table in sorted({table for labels in scenes for table in np.unique(labels["table"]).tolist()}):
        step_mm = min(part.setup.step_mm or 0 for _, part, _ in grids)
        walks, points_mm = _paper_walk([labels[labels["table"] == table] for labels in scenes], step_mm)
        for own, labels, walk in zip(numbers, scenes, walks, strict=True):
            own[labels["table"] == table] = len(shared_mm) + walk
        shared_mm = np.vstack([shared_mm, points_mm])
    claims = [(own, labels["position_mm"][:, :2]) for own, labels in zip(numbers, scenes, strict=True)]
    if not grids:
        shared_mm = np.full((POINTS_PER_TABLE * max(map(len, sessions)), 2), np.nan)
    for users_mm in sessions if len(shared_mm) % POINTS_PER_TABLE == 0 else ():
        rows = centre_row(np.arange(len(users_mm)))
        present = np.isfinite(users_mm[:, 0]) & (rows < len(shared_mm))
        claims.append((rows[present], users_mm[present, :2]))
    _share(shared_mm, claims)
    (writer.folder / "data").mkdir()
    np.save(writer.folder / "data/labels.npy", shared_mm)
    for (name, part, rows), own, labels in zip(grids, numbers, scenes, strict=True):
        scene = writer.scene(f"data/{name}", part, rows, Extras(part.setup, own, labels))
        np.save(scene / "bad_channels.npy", np.setdiff1d(np.arange(len(shared_mm)), own))


def _share(shared_mm: Array, claims: list[tuple[Array, Array]]) -> None:
    for rows, positions_mm in reversed(claims):
        shared_mm[rows] = positions_mm
    if any((np.abs(shared_mm[rows] - positions_mm) > SAME_PLACE_MM).any() for rows, positions_mm in claims):
        raise InputError(
            "the paper's layout has one labels.npy for all scenes, and these datasets' positions differ; "
            "export them one by one, or with --layout dataport"
        )


def _session(part: Part, release: Release) -> Extras:
    """The still scenario is the first in the paper's layout, and the last in DataPort's."""
    scenarios, labels = part.setup.scenarios, part.labels(np.arange(len(part)))
    if labels["point"].max() >= PER_USER or labels["user"].max() >= MAX_USERS:
        raise InputError(
            f"{part.data.path}: KU Leuven's file numbers have room for {PER_USER} time steps and "
            f"{MAX_USERS} users; export this session as hdf5"
        )
    order = list(range(len(scenarios)))
    pathless = [number for number in order if not scenarios[number].path_mm]
    still = pathless if len(pathless) == 1 else [n for n in pathless if scenarios[n].name in STILL_NAMES]
    if still:
        order.remove(still[0])
        order.insert(0 if release == "paper" else len(order), still[0])
    labels["scenario"] = np.argsort(order)[labels["scenario"]]
    numbers = labels["scenario"].astype(np.int64) * PER_SCENARIO + labels["user"] * PER_USER + labels["point"]
    if len(np.unique(numbers)) < len(numbers):
        raise InputError(f"{part.data.path}: two of its tables have the same user; export it as hdf5")
    return Extras(replace(part.setup, scenarios=tuple(scenarios[n] for n in order)), numbers, labels)


def _user_positions(part: Part) -> Array:
    """(users, 3); NaN for a user who is left out."""
    users, positions_mm = part.column("user"), part.column("position_mm")
    users_mm = np.full((users.max() + 1, 3), np.nan)
    users_mm[users] = positions_mm
    if np.abs(users_mm[users] - positions_mm).max() > SAME_PLACE_MM:
        raise InputError(
            f"{part.data.path}: its users move, and a KU Leuven session has one position for each; "
            "choose one --scenario, or export it as hdf5"
        )
    return users_mm
