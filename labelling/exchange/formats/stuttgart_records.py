"""What the records of DICHASUS and ESPARGOS hold, read as their authors' own loaders read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from .tfrecord import Record, read_records

Dialect = Literal["dichasus", "espargos"]
POSITION_KEYS = ("pos-tachy", "pos", "pos-lidar")  # the most precise first
LATEST_S = 9e9
MOST_KEPT, MOST_KEPT_BYTES = 5000, 100_000_000  # of the first samples, to find the clock groups from
CLEARLY_ROUGHER = 2
SEEN = np.dtype(
    [
        ("file", "i4"),
        ("address", "i4"),  # index into Scan.addresses
        ("id", "i8"),  # only csirig's exports have one
        ("time_ns", "i8"),
        ("mm", "f8", 3),
        ("age_s", "f8"),  # to the nearest true position, between which the label was interpolated
        ("lidar_mm", "f8", 2),
    ]
)


@dataclass(frozen=True)
class Scan:
    """What a first pass over the records finds."""

    dialect: Dialect
    files: list[Path]
    seen: Array  # SEEN, one for each record
    addresses: list[bytes]  # of the transmitters
    first_csi: Array  # complex (samples, antennas, subcarriers), by rising frequency
    lowest_tone: int  # where a record has its lowest frequency
    position_key: str
    has_height: bool
    has_rssi: bool

    def each_csi(self, kept: Array) -> Iterator[Array]:
        """(antennas, subcarriers) by rising frequency, of the records in the mask `kept`."""
        for record, keep in zip(_records(self.files), kept, strict=False):
            if keep:
                yield np.roll(
                    _stored_csi(record, self.dialect, self.first_csi.shape[1:]), -self.lowest_tone, 1
                )


def _records(files: list[Path]) -> Iterator[Record]:
    return (record for file in files for record in read_records(file))


def scan_records(files: list[Path], dialect: Dialect, height_mm: float) -> Scan:
    if not (first := next(read_records(files[0]), None)):
        raise InputError(f"{files[0]}: is empty")
    shape = _stored_csi(first, dialect).shape
    if not (key := next((key for key in POSITION_KEYS if key in first), None)):
        raise InputError(
            f"{files[0]}: has no positions, and csirig holds only labelled samples; move it away"
        )
    columns, addresses, kept = first.tensor(key).size, dict[bytes, int](), list[Array]()
    most_kept = max(1, min(MOST_KEPT, MOST_KEPT_BYTES // (8 * shape[0] * shape[1])))

    def rows() -> Iterator[tuple[object, ...]]:
        for number, file in enumerate(files):
            for record in read_records(file):
                if len(kept) < most_kept:
                    kept.append(_stored_csi(record, dialect, shape))
                address = addresses.setdefault(record.text("mac") if "mac" in record else b"", len(addresses))
                age_key = key.replace("pos", "gt-interp-age")
                yield (
                    number,
                    address,
                    *_stamps(record),
                    _place_mm(record, key, columns, height_mm),
                    record.number(age_key) if age_key in record else np.nan,
                    _place_mm(record, "pos-lidar", 2, 0)[:2] if "pos-lidar" in record else [np.nan] * 2,
                )

    seen, stored = np.fromiter(rows(), SEEN), np.array(kept)
    lowest = (shape[1] + 1) // 2 if dialect == "dichasus" else _lowest_espargos_tone(stored)
    has_rssi = dialect == "espargos" and "rssi" in first
    rising = np.roll(stored, -lowest, axis=2)
    return Scan(dialect, files, seen, list(addresses), rising, lowest, key, columns == 3, has_rssi)


def _lowest_espargos_tone(stored: Array) -> int:
    """The band's halves are stored exchanged, and the authors undo that by `ifftshift` or by `fftshift`.

    For an odd count the two differ by one tone. The CSI jumps where the band's two ends meet, and so
    shows which is right. `ifftshift` is that of their newer loader.
    """
    half = stored.shape[2] // 2
    if stored.shape[2] % 2 == 0 or half == 0:
        return half
    levels = np.abs(stored[..., half - 1 : half + 2])
    before, after = np.nan_to_num(np.abs(np.diff(levels, axis=2)), posinf=0).mean(axis=(0, 1))
    return half + 1 if after > CLEARLY_ROUGHER * before else half


def _stored_csi(record: Record, dialect: Dialect, shape: tuple[int, ...] | None = None) -> Array:
    """complex64 (antennas, subcarriers), with the subcarriers in the record's order."""
    csi = record.tensor("csi")
    if dialect == "espargos" and csi.dtype.kind == "c" and csi.ndim >= 2 and csi.size:
        csi = csi.reshape(-1, csi.shape[-1]).astype(np.complex64, copy=False)
        if "rssi" in record:  # each receiver scales its CSI to about one level; the RSSI has the true one
            if len(rssi_db := record.reals("rssi")) != len(csi):
                raise InputError(f"{record.place}: has {len(rssi_db)} RSSIs for {len(csi)} antennas")
            with np.errstate(over="ignore", invalid="ignore"):  # such a sample is set aside as not finite
                csi = csi * (10 ** (rssi_db[:, None] / 20)).astype(np.float32)
    elif dialect == "dichasus" and csi.dtype.kind == "f" and csi.shape[2:] == (2,) and csi.size:
        csi = csi.astype(np.float32, copy=False).view(np.complex64)[..., 0]
    else:
        other = "espargos" if dialect == "dichasus" else "dichasus"
        raise InputError(
            f"{record.place}: its CSI, {csi.dtype} {csi.shape}, is not {dialect}; is it {other}?"
        )
    if shape and csi.shape != shape:
        raise InputError(f"{record.place}: shaped {csi.shape}, where the other samples are {shape}")
    return csi


def _stamps(record: Record) -> tuple[float, int]:
    time_s = record.number("time") if "time" in record else 0
    sample_id = record.number("sample-id") if "sample-id" in record else -1
    return sample_id, round(time_s * 1e9) if abs(time_s) < LATEST_S else 0


def _place_mm(record: Record, key: str, columns: int, height_mm: float) -> list[float]:
    position_m = record.reals(key)
    if (
        columns not in (2, 3)
        or len(position_m) < columns
        or (key != "pos-lidar" and len(position_m) > columns)
    ):
        raise InputError(f"{record.place}: {key!r} is not a position like the first record's")
    # Rounding undoes the error of a figure's trip from mm to metres and back.
    return [*(position_m * 1000).round(9).tolist(), height_mm][:3]
