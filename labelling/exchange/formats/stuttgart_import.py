"""The TFRecords of DICHASUS and ESPARGOS, both from the University of Stuttgart, as a source of samples."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from ....common.arrays import Array
from ....common.errors import InputError
from ....common.settings import explain, read_text
from ...records import Scenario, Setup, blank_labels
from ..additions import NOMINAL_ANTENNAS
from ..source import ImportSource, Supplied, assume, even_band, in_blocks, nominal_antennas, table_around
from .array_spec import positions_from_spec
from .extras import Extras
from .tfrecord import Record, read_records

Dialect = Literal["dichasus", "espargos"]
SPEC_NAMES = ("spec.json", "metadata.json")
POSITION_KEYS = ("pos-tachy", "pos", "pos-lidar")  # the most precise first
MAX_TRANSMITTERS = 32
LATEST_S = 9e9
_SEEN = np.dtype([("file", "i4"), ("transmitter", "i4"), ("id", "i8"), ("time_ns", "i8"), ("mm", "f8", 3)])


class Spec(BaseModel):
    """The part of a dataset's description that an import uses."""

    identifier: str = ""
    frequency: float | None = Field(default=None, ge=1e6, allow_inf_nan=False)
    bandwidth: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    antennas: list[dict[str, Any]] = []
    doi: str = ""
    source: Literal["measured", "simulated", "replayed"] = "measured"  # only csirig writes this
    warnings: list[str] = []
    target: str = Field(default="", alias="targetType")


@dataclass(frozen=True)
class _Survey:
    """What a first pass over the records finds."""

    seen: Array  # _SEEN
    shape: tuple[int, ...]
    position_key: str
    has_height: bool


def stuttgart_source(path: Path, dialect: Dialect, supplied: Supplied) -> ImportSource:
    files = _record_files(path)
    folder = files[0].parent
    spec, sidecar = _spec(folder), Extras.read(folder)
    carrier_hz, bandwidth_hz = spec.frequency or supplied.carrier_hz, spec.bandwidth or supplied.bandwidth_hz
    if not sidecar and not (carrier_hz and bandwidth_hz):
        raise InputError(
            f"{path}: the records do not give the band; put the dataset's spec.json beside them, "
            "or add --carrier-hz and --bandwidth-hz"
        )
    survey = _survey(files, dialect, supplied.height_mm or 0.0)
    if sidecar:
        setup, labels = sidecar.setup, sidecar.labels_of(survey.seen["id"], survey.seen["mm"], folder)
    else:
        labels = _labels(survey.seen)
        spec = spec.model_copy(update={"frequency": carrier_hz, "bandwidth": bandwidth_hz})
        setup = _noted(_setup(files, dialect, spec, survey, labels), dialect, spec, survey, supplied)
    shape = (len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1])
    return ImportSource(setup, labels, in_blocks(labels, _each_csi(files, dialect, shape), shape))


def _record_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for pattern in ("*", "*/*")
        for file in path.glob(pattern)
        if file.suffix.lower() in (".tfrecords", ".tfrecord") and not file.name.startswith(".")
    )
    if not files:
        raise InputError(f"{path}: holds no .tfrecords files")
    if len(folders := sorted({str(file.parent) for file in files})) > 1:
        raise InputError(f"{path}: holds several datasets; name one of them: {', '.join(folders)}")
    return files


def _spec(folder: Path) -> Spec:
    homes = [folder, folder.parent] if folder.name == "tfrecords" else [folder]
    for path in (home / name for home in homes for name in SPEC_NAMES):
        try:
            if path.is_file():
                return Spec.model_validate(json.loads(read_text(path)))
        except ValidationError as error:
            raise InputError(f"{path}: {explain(error)}") from error
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON: {error}") from error
    return Spec()


def _csi(record: Record, dialect: Dialect) -> Array:
    """(antennas, subcarriers), by rising frequency."""
    csi = record.tensor("csi")
    if dialect == "espargos" and csi.dtype.kind == "c" and csi.ndim >= 2 and csi.size:
        return csi.reshape(-1, csi.shape[-1])
    if dialect == "dichasus" and csi.dtype.kind == "f" and csi.shape[2:] == (2,) and csi.size:
        return np.fft.fftshift(csi.astype(np.float32, copy=False).view(np.complex64)[..., 0], axes=1)
    other = "espargos" if dialect == "dichasus" else "dichasus"
    raise InputError(f"{record.place}: its CSI, {csi.dtype} {csi.shape}, is not {dialect}; is it {other}?")


def _each_csi(files: list[Path], dialect: Dialect, shape: tuple[int, ...]) -> Iterator[Array]:
    for record in (record for file in files for record in read_records(file)):
        if (csi := _csi(record, dialect)).shape != shape:
            raise InputError(f"{record.place}: shaped {csi.shape}, where the other samples are {shape}")
        yield csi


def _survey(files: list[Path], dialect: Dialect, height_mm: float) -> _Survey:
    if not (first := next(read_records(files[0]), None)):
        raise InputError(f"{files[0]}: is empty")
    shape = _csi(first, dialect).shape
    if not (key := next((key for key in POSITION_KEYS if key in first), None)):
        raise InputError(
            f"{files[0]}: has no positions, and csirig holds only labelled samples; move it away"
        )
    columns, transmitters = first.tensor(key).size, dict[bytes, int]()
    rows = (
        (
            number,
            _transmitter(record, transmitters),
            *_stamps(record),
            _place(record, key, columns, height_mm),
        )
        for number, file in enumerate(files)
        for record in read_records(file)
    )
    seen = np.fromiter(rows, _SEEN)
    # Transmitters are numbered by address, so that every file of a dataset numbers them alike.
    ranks = [sorted(transmitters).index(address) for address in transmitters]
    seen["transmitter"] = np.take(ranks, seen["transmitter"])
    return _Survey(seen, shape, key, columns == 3)


def _transmitter(record: Record, known: dict[bytes, int]) -> int:
    number = known.setdefault(record.text("mac") if "mac" in record else b"", len(known))
    if number >= MAX_TRANSMITTERS:
        raise InputError(f"{record.place}: more than the limit of {MAX_TRANSMITTERS} transmitters")
    return number


def _stamps(record: Record) -> tuple[float, int]:
    """The id, which only csirig's exports have, and the time in ns."""
    time_s = record.number("time") if "time" in record else 0
    sample_id = record.number("sample-id") if "sample-id" in record else -1
    return sample_id, round(time_s * 1e9) if abs(time_s) < LATEST_S else 0


def _place(record: Record, key: str, columns: int, height_mm: float) -> list[float]:
    position_m = record.reals(key)
    if columns not in (2, 3) or len(position_m) != columns:
        raise InputError(f"{record.place}: {key!r} is not a position like the first record's")
    # Rounding undoes the error of a figure's trip from mm to metres and back.
    return [*(position_m * 1000).round(9).tolist(), height_mm][:3]


def _labels(seen: Array) -> Array:
    labels = blank_labels(len(seen))
    labels["table"] = labels["user"] = seen["transmitter"]
    labels["scenario"], labels["time_ns"], labels["position_mm"] = seen["file"], seen["time_ns"], seen["mm"]
    labels["point"] = labels["seq"] = np.arange(len(seen)) - np.searchsorted(seen["file"], seen["file"])
    return labels


def _setup(files: list[Path], dialect: Dialect, spec: Spec, survey: _Survey, labels: Array) -> Setup:
    assert spec.frequency and spec.bandwidth
    (antennas, subcarriers), users = survey.shape, range(labels["user"].max() + 1)
    antennas_mm = positions_from_spec(spec.antennas, antennas)
    band_hz = even_band(spec.frequency, spec.bandwidth, subcarriers, centre=subcarriers // 2)
    credit = (
        f"Imported from the {dialect.upper()} format. If these are the published samples, cite their authors "
        f"at the University of Stuttgart{f' ({spec.doi})' if spec.doi else ''} and keep to their licence."
    )
    setup = Setup(
        name=spec.identifier or files[0].stem,
        kind="grid",
        source=spec.source,
        carrier_hz=spec.frequency,
        frequencies_hz=np.tile(band_hz, (len(users), 1)),
        antenna_positions_mm=nominal_antennas(antennas, spec.frequency)
        if antennas_mm is None
        else antennas_mm,
        tables=tuple(
            table_around(f"tx{u + 1}", u, labels["position_mm"][labels["user"] == u]) for u in users
        ),
        scenarios=tuple(Scenario(file.stem) for file in files),  # the room may differ from file to file
        scene={"imported_from": dialect, "credit": credit},
    )
    return assume(setup, NOMINAL_ANTENNAS) if antennas_mm is None else setup


def _noted(setup: Setup, dialect: Dialect, spec: Spec, survey: _Survey, supplied: Supplied) -> Setup:
    notes = [f"The source warns: {warning}" for warning in spec.warnings]
    if not survey.has_height and supplied.height_mm is None:
        notes.append(f"The labels ({survey.position_key}) had no z; it is set to 0.")
    if dialect == "dichasus":
        notes.append("The CSI is as published: the reference transmitter's offsets are not removed.")
    if spec.target == "passive":
        notes.append("The labels are the positions of a passive target, not of the transmitter.")
    return assume(setup, *notes)
