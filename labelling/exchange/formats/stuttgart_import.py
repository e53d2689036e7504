"""The TFRecords of DICHASUS and ESPARGOS, both from the University of Stuttgart, as a source of samples."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from ....common.arrays import Array
from ....common.errors import InputError
from ....common.settings import explain, read_text
from ...radio_traits import ClockGroups
from ...records import NOMINAL_ANTENNAS, Scenario, Setup, blank_labels
from ...tracker.track import LONGEST_BRIDGED_S, longest_interval_s
from ..source import ImportSource, Supplied, assume, even_band, in_blocks, nominal_antennas, table_around
from .array_spec import ESPARGOS_BOARD, positions_from_spec
from .extras import Extras, read_station_columns
from .stuttgart_records import Dialect, Scan, scan_records

SPEC_NAMES = ("spec.json", "metadata.json")
MAX_TRANSMITTERS = 32
AUTHORS_PREFIX = bytes.fromhex("0aeef5")  # of the addresses that ESPARGOS's authors give their transmitters
PASSING_SHARE = 0.02  # an address with fewer of the records was only passing by
LIDAR_MOVED_MM = 100
TACHYMETER_GAP = "tracking gap: the tachymeter had lost its target"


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
    boards_in_phase: bool = Field(default=True, alias="synchronization-across-arrays")
    transmitters: list[dict[str, Any]] = []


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
    scan = scan_records(files, dialect, supplied.height_mm or 0.0)
    shape = scan.first_csi.shape[1:]
    if sidecar:
        setup, labels = sidecar.setup, sidecar.labels_of(scan.seen["id"], scan.seen["mm"], folder)
        if shape != (len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1]):
            raise InputError(f"{files[0]}: shaped {shape}, unlike the export that it lies in; move it away")
        pieces = in_blocks(labels, scan.each_csi(np.ones(len(labels))), shape)
        stamps = read_station_columns(folder.absolute(), labels, len(setup.stations))
        return ImportSource(setup, labels, pieces, station_columns=stamps)
    users = _users(scan, spec, supplied.transmitters)
    kept = users >= 0
    labels, first_csi = _labels(scan.seen[kept], users[kept]), scan.first_csi[kept[: len(scan.first_csi)]]
    spec = spec.model_copy(update={"frequency": carrier_hz, "bandwidth": bandwidth_hz})
    others = len(scan.addresses) - (int(users.max()) + 1)
    left_out = f"Left out {np.sum(~kept):,} records of {others:,} other transmitters; --transmitter chooses."
    return ImportSource(
        _noted(_setup(scan, spec, labels), scan, spec, supplied),
        labels,
        in_blocks(labels, scan.each_csi(kept), shape),
        read_rows=first_csi.__getitem__,
        readable_rows=len(first_csi),
        set_aside={TACHYMETER_GAP: _in_gaps(scan)[kept]},
        known_groups=_known_groups(spec, shape[0]),
        found=(left_out,) if others else (),
    )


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


def _address(text: str) -> bytes:
    return (
        bytes.fromhex(digits)
        if re.fullmatch(r"[0-9a-fA-F]{12}", digits := re.sub(r"[:.\s-]", "", text))
        else b""
    )


def _users(scan: Scan, spec: Spec, typed: tuple[str, ...]) -> Array:
    """Each record's user, or -1 for a foreign transmitter: ESPARGOS hears any Wi-Fi on its channel.

    Users are numbered by address, so that every file of a dataset numbers them alike.
    """
    heard = [_address(raw.decode("latin-1")) or raw for raw in scan.addresses]
    counts = np.bincount(scan.seen["address"])
    most = sorted(zip(counts.tolist(), heard, strict=True), reverse=True)[:8]
    listing = ", ".join(f"{address.hex(':')} ({count:,} records)" for count, address in most)
    for text in typed:
        if not _address(text) or _address(text) not in heard:
            raise InputError(
                f"--transmitter {text!r}: no record has this address; the commonest are {listing}"
            )
    described = {_address(str(entry.get("mac", ""))) for entry in spec.transmitters}
    own = sorted(
        set(map(_address, typed))
        or described.intersection(heard)
        or {address for address in heard if address.startswith(AUTHORS_PREFIX)}
        or {address for address, n in zip(heard, counts, strict=True) if n >= PASSING_SHARE * counts.sum()}
    )
    if not 0 < len(own) <= MAX_TRANSMITTERS:
        raise InputError(
            f"{scan.files[0]}: choose up to {MAX_TRANSMITTERS} of its {len(heard):,} transmitters with "
            f"--transmitter; the commonest are {listing}"
        )
    return np.array([own.index(address) if address in own else -1 for address in heard])[scan.seen["address"]]


def _in_gaps(scan: Scan) -> Array:
    """The labels were interpolated between the tachymeter's fixes, however far apart those were."""
    seen, age_s = scan.seen, np.abs(scan.seen["age_s"])
    recent_s = age_s[age_s <= LONGEST_BRIDGED_S / 2]
    # A sample is typically a quarter of a period from the nearest fix, and at most half of one.
    gaps = age_s > longest_interval_s(4 * float(np.median(recent_s)) if len(recent_s) else 0) / 2
    if scan.position_key == "pos-lidar":
        return gaps
    # Some sets give no age. There the label stands still while the robot's own LiDAR moves on.
    repeated = np.append(False, ~np.diff(seen["mm"], axis=0).any(axis=1) & (np.diff(seen["file"]) == 0))
    starts, run = np.flatnonzero(~repeated), np.cumsum(~repeated) - 1
    moved_mm = np.nan_to_num(np.linalg.norm(seen["lidar_mm"] - seen["lidar_mm"][starts][run], axis=1))
    return gaps | (repeated & (np.maximum.reduceat(moved_mm, starts)[run] > LIDAR_MOVED_MM))


def _known_groups(spec: Spec, antennas: int) -> ClockGroups:
    size = antennas if spec.boards_in_phase else ESPARGOS_BOARD.size
    return tuple(tuple(range(first, min(first + size, antennas))) for first in range(0, antennas, size))


def _labels(seen: Array, users: Array) -> Array:
    labels = blank_labels(len(seen))
    labels["table"] = labels["user"] = users
    labels["scenario"], labels["time_ns"], labels["position_mm"] = seen["file"], seen["time_ns"], seen["mm"]
    labels["point"] = labels["seq"] = np.arange(len(seen)) - np.searchsorted(seen["file"], seen["file"])
    return labels


def _setup(scan: Scan, spec: Spec, labels: Array) -> Setup:
    assert spec.frequency and spec.bandwidth
    (antennas, subcarriers), users = scan.first_csi.shape[1:], range(labels["user"].max() + 1)
    antennas_mm = positions_from_spec(spec.antennas, antennas)
    band_hz = even_band(spec.frequency, spec.bandwidth, subcarriers, centre=subcarriers // 2)
    credit = (
        f"Imported from the {scan.dialect.upper()} format. If these are the published samples, cite "
        "their authors "
        f"at the University of Stuttgart{f' ({spec.doi})' if spec.doi else ''} and keep to their licence."
    )
    setup = Setup(
        name=spec.identifier or scan.files[0].stem,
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
        scenarios=tuple(Scenario(file.stem) for file in scan.files),  # the room may differ from file to file
        scene={"imported_from": f"{scan.dialect}-tfrecords", "credit": credit},
    )
    return assume(setup, NOMINAL_ANTENNAS) if antennas_mm is None else setup


def _noted(setup: Setup, scan: Scan, spec: Spec, supplied: Supplied) -> Setup:
    notes = [f"The source warns: {warning}" for warning in spec.warnings]
    if not scan.has_height and supplied.height_mm is None:
        notes.append(f"The labels ({scan.position_key}) had no z; it is set to 0.")
    if scan.dialect == "dichasus":
        notes.append("The CSI is as published: the reference transmitter's offsets are not removed.")
    if scan.has_rssi:
        notes.append("Each antenna's CSI is multiplied by 10 ** (rssi / 20), as its authors do.")
    if spec.target == "passive":
        notes.append("The labels are the positions of a passive target, not of the transmitter.")
    return assume(setup, *notes)
