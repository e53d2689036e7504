# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
"""The default format: compressed shards in one flat folder, as Zenodo keeps no subfolders."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ....common.arrays import Array
from ...records import Samples
from ...store import layout
from ...store.shards import write_shard
from ...takes import walker_at
from ..collection import Collection, collections_of
from ..encoding import as_int16, lossless_scale
from ..parts import Part
from ..tables import ExportedPlacement, has_walker

ZENODO_FILES, ZENODO_BYTES = 100, 50_000_000_000
FILE_BYTES = 1_000_000_000  # as complex64; Octave can only load a shard whole
FILE_SAMPLES = 2**16  # their labels are held until the shard is written
PREVIEW_BYTES = 10_000_000
PREVIEW_SAMPLES = 200
PREVIEW_ONE_IN = 25
LOADERS = ("load_csi.py", "load_csi.m")
SPLITS = "0 for training, 1 for validation, 2 for test, 3 for the guard band, 255 if there is no such split"

Choice = list[tuple[Part, Array]]  # some rows of some parts


def file_rows(parts: list[Part]) -> dict[str, Iterator[Array]]:
    """Each part's rows, cut into files that stay within Zenodo's count with the card and the rest."""
    most_files = max(1, ZENODO_FILES - 14 - sum(6 + len(p.setup.scene.get("photos", ())) for p in parts))
    wanted = [len(part) * max(8 * part.values_per_sample / FILE_BYTES, 1 / FILE_SAMPLES) for part in parts]
    share = min(1, most_files / sum(wanted))
    return {
        part.name: _even_runs(len(part), min(len(part), math.ceil(files * share)))
        for part, files in zip(parts, wanted, strict=True)
    }


def _even_runs(count: int, runs: int) -> Iterator[Array]:
    return (np.arange(count * run // runs, count * (run + 1) // runs) for run in range(runs))


def write_hdf5(folder: Path, parts: list[Part]) -> dict[str, ExportedPlacement]:
    placements = {part.name: ExportedPlacement() for part in parts}
    collections, rows_of = collections_of(parts), file_rows(parts)
    for collection in collections:
        shards: list[dict[str, Any]] = []
        for part in collection.parts:
            for number, rows in enumerate(rows_of[part.name]):
                name = f"{part.name}-{number:03d}.h5"
                _write(folder / name, collection, [(part, rows)])
                placements[part.name].add(name, int(rows[0]))
                shards.append({"file": name, "samples": len(rows)})
        prefix = f"{collection.name}." if len(collections) > 1 else ""
        _write(folder / f"{prefix}preview.h5", collection, _preview(collection))
        manifest: dict[str, Any] = {"format": "csirig-export", "version": layout.MANIFEST_VERSION}
        manifest["uid"] = collection.uid
        manifest |= {"shards": shards, "setup": json.loads(layout.to_json(collection.setup))}
        manifest["sources"] = [part.judgement.for_export() for part in collection.parts]
        (folder / f"{prefix}{layout.MANIFEST}").write_text(json.dumps(manifest), encoding="utf-8")
    for name in LOADERS:
        source = (resources.files(__package__ or "") / "templates" / name).read_bytes()
        (folder / name).write_bytes(source)
    return placements


def _preview(collection: Collection) -> Choice:
    fitting = PREVIEW_BYTES // (8 * collection.parts[0].values_per_sample)
    each = max(1, min(PREVIEW_SAMPLES, fitting) // len(collection.parts))
    return [
        (part, part.some_rows(min(each, math.ceil(len(part) / PREVIEW_ONE_IN)))) for part in collection.parts
    ]


def _pieces(collection: Collection, choice: Choice) -> Iterator[Samples]:
    """All in one dtype and scale: int16 wherever that loses nothing."""

    def stored() -> Iterator[Samples]:
        return (piece for part, rows in choice for piece in collection.pieces(part, rows))

    def floats() -> Iterator[Samples]:
        return (replace(piece, raw=piece.raw * np.float32(piece.scale), scale=1.0) for piece in stored())

    firsts = [next(part.pieces(rows)) for part, rows in choice]
    if all(first.raw.dtype == np.int16 and first.scale == firsts[0].scale for first in firsts):
        return stored()
    scale = lossless_scale(piece.raw for piece in floats())
    return (as_int16(piece, scale) for piece in floats())


def _write(path: Path, collection: Collection, choice: Choice) -> None:
    count = sum(len(rows) for _, rows in choice)
    write_shard(path, collection.setup, _pieces(collection, choice), count, uid=collection.uid, compress=True)
    with path.open("r+b") as stream, h5py.File(stream, "r+") as file:
        file["csi_scale"] = float(np.asarray(file["csi"].attrs["scale"]))
        file["csi_scale"].attrs["description"] = "the `scale` of `csi` again, as Octave reads no attributes"
        for name in choice[0][0].splits:
            _add(file, name, np.concatenate([part.splits[name][rows] for part, rows in choice]), SPLITS)
        if any(has_walker(part) for part, _ in choice):
            walked_mm = np.concatenate([walker_at(part.takes, part.labels(rows)) for part, rows in choice])
            _add(
                file, "walker_mm", walked_mm, "the person who walked, in the room; NaN if not tracked", "xyz"
            )
        if any(part.calibrations for part, _ in choice):
            offsets = np.concatenate([_offsets(part, rows) for part, rows in choice])
            description = "complex; divide `csi` by it to calibrate. NaN where the epoch has no estimate"
            _add(file, "antenna_offset", offsets[..., None].view(np.float32), description)


def _offsets(part: Part, rows: Array) -> Array:
    offsets = np.full((len(rows), len(part.antennas)), complex(np.nan, np.nan), np.complex64)
    epochs = part.labels(rows)["epoch"]
    for epoch, calibration in part.calibrations.items():
        offsets[epochs == epoch] = calibration.offsets
    return offsets


def _add(file: Any, name: str, values: Array, description: str, second_axis: str = "antenna") -> None:
    packed = {"compression": "gzip", "chunks": (min(len(values), 256), *values.shape[1:])}
    variable = file.create_dataset(name, data=values, **(packed if values.ndim > 1 else {}))
    variable.attrs["description"] = description
    for dimension, axis in zip(variable.dims, ("sample", second_axis, "part"), strict=False):
        dimension.attach_scale(file[axis])
