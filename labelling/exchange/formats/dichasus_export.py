"""TFRecords as DICHASUS publishes them: metres, and subcarriers in the order of an FFT's output."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ....common.arrays import Array
from ...analysis.levels import power_and_noise, snr_db
from ..collection import Collection, collections_of
from ..encoding import as_complex
from ..parts import Part
from ..source import bandwidth_of
from ..tables import ExportedPlacement
from .array_spec import spec_from_positions
from .extras import write_sidecar
from .hdf5_export import file_rows
from .tfrecord import Value, write_records

SPEC = "spec.json"


def write_dichasus(folder: Path, parts: list[Part]) -> dict[str, ExportedPlacement]:
    placements = {part.name: ExportedPlacement() for part in parts}
    collections, rows_of = collections_of(parts), file_rows(parts)
    for collection in collections:
        home = folder / collection.name if len(collections) > 1 else folder
        home.mkdir(exist_ok=True)
        files: list[dict[str, Any]] = []
        for part in collection.parts:
            start_ns = int(part.ends("time_ns")[0])
            for number, rows in enumerate(_by_calibration(part, rows_of[part.name])):
                path = home / f"{part.name}-{number:03d}.tfrecords"
                write_records(path, _records(part, rows, start_ns))
                _write_offsets(path, part, int(part.labels(rows[:1])["epoch"][0]))
                placements[part.name].add(path.relative_to(folder).as_posix(), int(rows[0]))
                files.append({"filename": path.name, "name": path.stem, "datapoints": len(rows)})
        spec = _spec(collection) | {"tfrecords": files}
        (home / SPEC).write_text(json.dumps(spec, indent=1), encoding="utf-8")
        ids = (labels["sample_id"] for labels in collection.blocks())
        write_sidecar(home, collection.setup, len(collection), ids, collection.blocks())
    return placements


def _by_calibration(part: Part, files: Iterator[Array]) -> Iterator[Array]:
    """A file has one set of offsets."""
    if not part.calibrations:
        return files
    return (
        run
        for rows in files
        for run in np.split(rows, np.flatnonzero(np.diff(part.labels(rows)["epoch"])) + 1)
    )


def _records(part: Part, rows: Array, start_ns: int) -> Iterator[dict[str, Value]]:
    unmeasured = np.full(len(part.antennas), np.nan, np.float32)
    for piece in part.pieces(rows):
        csi = as_complex(piece)
        snrs_db = snr_db(*power_and_noise(csi)).astype(np.float32)
        pairs = np.fft.ifftshift(csi, axes=-1)[..., None].view(np.float32)
        for label, values, snr in zip(piece.labels, pairs, snrs_db, strict=True):
            yield {
                "csi": values,
                "pos-tachy": label["position_mm"] / 1000,
                "gt-interp-age-tachy": 0.0,
                "time": (int(label["time_ns"]) - start_ns) / 1e9,
                "snr": snr,
                "cfo": unmeasured,
                "sample-id": int(label["sample_id"]),
            }


def _write_offsets(records: Path, part: Part, epoch: int) -> None:
    if calibration := part.calibrations.get(epoch):
        offsets = {"sto": [0.0] * len(part.antennas), "cpo": (-np.angle(calibration.offsets)).tolist()}
        records.with_name(f"reftx-offsets-{records.stem}.json").write_text(json.dumps(offsets), "utf-8")


def _spec(collection: Collection) -> dict[str, Any]:
    setup = collection.setup
    centre_mm = np.sum([labels["position_mm"].sum(axis=0) for labels in collection.blocks()], 0) / len(
        collection
    )
    antennas, subcarriers = len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1]
    features: dict[str, tuple[str, list[int], str]] = {
        "csi": ("tensor", [antennas, subcarriers, 2], "Real and imaginary parts; fftshift the subcarriers"),
        "pos-tachy": ("tensor64", [3], "The user's antenna in m, from the table's own position"),
        "gt-interp-age-tachy": ("float32", [], "Always 0"),
        "time": ("float32", [], "Seconds from the dataset's first sample"),
        "snr": ("tensor", [antennas], "In dB, estimated from the CSI; NaN where that is not possible"),
        "cfo": ("tensor", [antennas], "Not measured: NaN"),
        "sample-id": ("int64", [], "As in index.csv"),
    }
    return {
        "identifier": collection.name,
        "name": setup.name,
        "source": setup.source,
        "frequency": setup.carrier_hz,
        "bandwidth": bandwidth_of(setup.frequencies_hz[0]),
        # DICHASUS has no keys for these three: its own radio has even subcarriers, phase and one clock.
        "subcarrierFrequencies": setup.frequencies_hz[0].tolist(),
        "clockGroups": setup.radio().clock_groups,
        "hasPhase": setup.has_phase,
        "antennaCount": antennas,
        "subcarriers": subcarriers,
        "datapoints": len(collection),
        "antennas": spec_from_positions(setup.antenna_positions_mm, centre_mm),
        "format": {
            name: dict(zip(("type", "dimension", "description"), about, strict=True))
            for name, about in features.items()
        },
    }
